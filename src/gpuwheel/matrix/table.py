"""The base of every table of a matrix file."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

from gpuwheel.core.errors import did_you_mean
from gpuwheel.matrix.document import normalize_key


class MatrixTable(BaseModel):
    """A table of a matrix, which takes its keys in any spelling and refuses unknown ones."""

    model_config = ConfigDict(
        alias_generator=normalize_key,
        defer_build=True,  # Only the outermost model validates, so the rest need no validator.
        extra="forbid",
        frozen=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data  # pydantic reports that it is no table.
        known = [field.alias or name for name, field in cls.model_fields.items()]
        normalized: dict[str, object] = {}
        for typed_key, value in data.items():
            key = normalize_key(typed_key)
            if key not in known:
                raise _key_error(typed_key, f"unknown key '{typed_key}'", did_you_mean(key, known))
            if key in normalized:
                raise _key_error(typed_key, f"'{typed_key}' is given twice, in different spellings")
            normalized[key] = value
        return normalized

    @classmethod
    def empty(cls) -> Self:
        """Return a table that sets no key.

        Calling the class would give the same, but would first build its validator, which slows the
        start of every command.
        """
        return cls.model_construct()

    def stated(self) -> dict[str, Any]:
        """Return the fields that the file sets, leaving out those that have their defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set}


def _key_error(key: str, text: str, tip: str = "") -> PydanticCustomError:
    """Make an error that `validation` will report at the line of one key of the table."""
    return PydanticCustomError("input", "{text}", {"text": text, "tip": tip, "key": key})
