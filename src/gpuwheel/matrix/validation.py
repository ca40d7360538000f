"""Check a matrix file against the schema, and describe that schema to editors."""

import ast
import functools
import inspect
import itertools
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from gpuwheel.core.errors import InputError
from gpuwheel.matrix.document import Document, KeyPath, describe_key, normalize_key
from gpuwheel.matrix.schema import SCHEMA_VERSION, MatrixFile
from gpuwheel.matrix.table import MatrixTable

_TIPS_FOR_MISSING_KEYS = {
    "schema": "Start the file with: schema = 1",
    "build": "Add a [[build]] block.",
}


def validate(document: Document) -> MatrixFile:
    """Parse every table of a matrix, and raise an InputError for its first mistake."""
    # The version comes first, because errors about a newer file's keys would only mislead.
    _check_schema_version(document)
    try:
        return MatrixFile.model_validate(document.data)
    except ValidationError as error:
        raise _as_input_error(error, document) from None


def _check_schema_version(document: Document) -> None:
    top_level = {normalize_key(key): value for key, value in document.data.items()}
    version = str(top_level.get("schema"))
    if version.isdecimal() and int(version) > SCHEMA_VERSION:
        raise InputError(
            f"the matrix has schema {version}, and this gpuwheel reads schema {SCHEMA_VERSION}",
            tip="Upgrade gpuwheel.",
            where=document.locate("schema"),
        )


def _as_input_error(error: ValidationError, document: Document) -> InputError:
    """Reword pydantic's first complaint in TOML's terms, and find its line."""
    problem = error.errors()[0]
    context = problem.get("ctx", {})
    key: KeyPath = problem["loc"]
    message = problem["msg"]
    tip = context.get("tip", "")

    match problem["type"]:
        case "missing" | "too_short":
            missing_key = str(key[-1])
            key = key[:-1]
            message = f"'{missing_key}' is missing"
            tip = _TIPS_FOR_MISSING_KEYS.get(missing_key, "")
        case "list_type":
            message = "expected blocks"
            tip = f"Write [[{key[-1]}]], with double brackets."
        case "model_type" | "dict_type":
            message = "expected a table"

    if key:
        message = f"{describe_key(key)}: {message}"
    if "key" in context:
        # pydantic reports an unknown key as a fault of the whole table.
        key = (*key, context["key"])
    return InputError(message, tip=tip, where=document.locate(*key))


class _TomlSchemaGenerator(GenerateJsonSchema):
    """Leave out of a JSON schema what does not apply to a TOML file."""

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """Omit the defaults, which are parsed values that JSON cannot hold."""
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        """Omit null, which TOML does not have."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        """Describe each key of a table by its field's docstring.

        pydantic's `use_attribute_docstrings` would read the docstrings on import, which slows the
        start of every command for the sake of this one.
        """
        generated = super().model_schema(schema)
        table: type[BaseModel] = schema["cls"]
        for name, field in table.model_fields.items():
            for base in table.__mro__:  # The field may be inherited.
                if not issubclass(base, MatrixTable):
                    continue
                docstrings = _field_docstrings(Path(inspect.getfile(base)))
                if (base.__name__, name) in docstrings:
                    key = generated["properties"][field.alias]
                    key["description"] = docstrings[base.__name__, name]
                    break
        return generated


@functools.cache
def _field_docstrings(module: Path) -> dict[tuple[str, str], str]:
    """Read the docstring of each field from a module's source, by its class and its name."""
    source = module.read_text("utf-8")
    classes = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    docstrings = {}
    for table in classes:
        for statements in itertools.pairwise(table.body):
            match statements:
                case (ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text)))):
                    # Its lines are broken only to fit the source file.
                    docstrings[table.name, name] = " ".join(text.split())
    return docstrings


def json_schema() -> dict[str, Any]:
    """Return the JSON schema of a matrix file."""
    schema = MatrixFile.model_json_schema(schema_generator=_TomlSchemaGenerator)
    return {"$schema": _TomlSchemaGenerator.schema_dialect, **schema, "title": "gpuwheel matrix"}
