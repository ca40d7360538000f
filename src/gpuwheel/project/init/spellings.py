"""The ways in which a project's own variable may want a list of targets to be written."""

from dataclasses import dataclass, replace
from typing import Self

from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.dialects import Dialects

# These spell the targets of every back end. The others are empty for all but one.
_SHARED_DIALECTS = ("cmake", "torch")


@dataclass(frozen=True)
class TargetSpelling:
    """One of the matrix's dialects, with replacements in its text."""

    dialect: str
    replacements: tuple[tuple[str, str], ...] = ()

    def template(self, *, only_for: str = "") -> str:
        """Return the template that gives this spelling, in every cell or in one back end's."""
        parts = [f"targets.{self.dialect}"]
        for old, new in self.replacements:
            parts.append(f"replace({old!r}, {new!r})")
        expression = " | ".join(parts)
        if only_for and self.dialect in _SHARED_DIALECTS:
            expression += f" if backend == {only_for!r} else ''"
        return f"{{{{ {expression} }}}}"

    def spell(self, targets: tuple[Target, ...]) -> str:
        """Return what the template would."""
        dialect = "torch_unchecked" if self.dialect == "torch" else self.dialect
        text: str = getattr(Dialects(targets), dialect)
        for old, new in self.replacements:
            text = text.replace(old, new)
        return text

    def replacing(self, old: str, new: str) -> Self:
        return replace(self, replacements=(*self.replacements, (old, new)))


def _with_each_separator(dialect: str) -> list[TargetSpelling]:
    spelling = TargetSpelling(dialect)
    return [spelling, spelling.replacing(";", ","), spelling.replacing(";", " ")]


_CODES = TargetSpelling("gencode").replacing("-gencode=", "").replacing(" ", ";")

SPELLINGS = {
    "cuda": [
        TargetSpelling("cmake"),
        *_with_each_separator("numbers"),
        *_with_each_separator("torch"),
        TargetSpelling("gencode"),
        _CODES,
        # For a list that CMake expands without quotes, where it takes only one argument.
        TargetSpelling("cmake").replacing(";", "\\;"),
    ],
    "rocm": _with_each_separator("gfx"),
}
"""The spellings to try for each back end, the most expressive first."""
