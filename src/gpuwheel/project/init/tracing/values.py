"""The values that the evaluator works with, and Python's operators and methods on them.

A value is plain data, such as a text or a list, or one of the classes here. Only the operations
that this module lists are ever applied, and none of them reaches outside its operands.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.version import Version as PackageVersion

from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT
from gpuwheel.project.init.tracing.trace import LONGEST_TEXT


@dataclass(frozen=True)
class OutsideName:
    """Something from outside the project, known only by its dotted name."""

    name: str


UNKNOWN = OutsideName("")


@dataclass(eq=False)
class NameScope:
    """The names of one module, class or call."""

    path: Path
    names: dict[str, Any] = field(default_factory=dict)
    parent: "NameScope | None" = None
    global_names: set[str] = field(default_factory=set)

    @property
    def module(self) -> "NameScope":
        return self.parent.module if self.parent else self


@dataclass(frozen=True, eq=False)
class LocalFunction:
    """A function of the project, with the object that it is a method of, if any."""

    node: ast.FunctionDef | ast.Lambda
    scope: NameScope
    owner: tuple[Any, ...] = ()


@dataclass(eq=False)
class LocalObject:
    """A class of the project, an instance of one, or a stand-in for another package's object."""

    attributes: dict[str, Any] = field(default_factory=dict)
    bases: Sequence[Any] = ()
    """A class's bases, or an instance's class."""
    is_class: bool = False

    def ancestors(self) -> list[Any]:
        found: list[Any] = [self]
        for base in self.bases:
            found += base.ancestors() if isinstance(base, LocalObject) else [base]
        return found

    def find(self, name: str) -> Any:
        for ancestor in self.ancestors():
            if isinstance(ancestor, LocalObject) and name in ancestor.attributes:
                return ancestor.attributes[name]
        return UNKNOWN


class ScriptError(Exception):
    """The script would raise an exception here."""


# What an operation raises for operands that it does not take.
MISUSE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, re.error)

_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
}
_ORDERINGS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_TEXT_METHODS = (
    "capitalize count endswith find index isdigit isnumeric lower lstrip partition removeprefix "
    "removesuffix replace rpartition rsplit rstrip split splitlines startswith strip upper"
)
_METHODS: dict[type, list[str]] = {
    str: _TEXT_METHODS.split(),
    list: ["append", "clear", "copy", "count", "index", "insert", "pop", "remove", "reverse"],
    dict: ["copy", "get", "items", "keys", "pop", "setdefault", "update", "values"],
    PurePosixPath: ["as_posix", "joinpath", "relative_to", "with_name", "with_suffix"],
    re.Match: ["group", "groups", "groupdict"],
}
_ATTRIBUTES: dict[type, list[str]] = {
    PurePosixPath: ["name", "parent", "parents", "parts", "stem", "suffix"],
    PackageVersion: ["base_version", "major", "minor", "micro", "release"],
}
_WIDE_FIELD = re.compile(r"[%:][-+#<>^ ]?\.?([0-9]{4}|\*|\{)")
_LARGEST_NUMBER = 10**12


def is_known(value: Any) -> bool:
    """Say whether a value is known through and through."""
    if isinstance(value, str | PurePosixPath):
        return UNKNOWN_TEXT not in str(value)
    if isinstance(value, list | tuple):
        return all(is_known(item) for item in value)
    return not isinstance(value, OutsideName)


def truth(value: Any) -> bool | None:
    if isinstance(value, str) and value.strip(UNKNOWN_TEXT):
        return True
    if isinstance(value, list | tuple) and any(item != UNKNOWN for item in value):
        return True
    return bool(value) if is_known(value) else None


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str | int | float | PurePosixPath | PackageVersion):
        return str(value)
    return UNKNOWN_TEXT


def items_of(value: Any) -> list[Any]:
    """Return what a loop over a value yields. One unknown item stands for any number of them."""
    if isinstance(value, list | tuple | dict) or (isinstance(value, str) and is_known(value)):
        return list(value)
    return [UNKNOWN]


def texts_in(value: Any, depth: int = 3) -> list[str]:
    """Return the texts in a value, and in the lists and dictionaries inside it."""
    if isinstance(value, str | PurePosixPath):
        return [str(value)]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple) and depth:
        return [text for item in value for text in texts_in(item, depth - 1)]
    return []


def one_of(first: Any, second: Any) -> Any:
    """Return a value for something that may be either. A collection keeps the items of both."""
    if first is second:
        return first
    if isinstance(first, list) and isinstance(second, list):
        return first + [item for item in second if item not in first]
    if isinstance(first, dict) and isinstance(second, dict):
        return second | first
    return first if first == second else UNKNOWN


def bounded(value: Any) -> Any:
    """Take a value for unknown if it has grown unreasonably."""
    if isinstance(value, str | list | tuple) and len(value) > LONGEST_TEXT:
        return UNKNOWN
    return UNKNOWN if isinstance(value, int) and abs(value) > _LARGEST_NUMBER else value


def arithmetic(operation: ast.operator, left: Any, right: Any) -> Any:
    if isinstance(operation, ast.Add) and isinstance(left, OutsideName) != isinstance(
        right, OutsideName
    ):
        if isinstance(left, list) or isinstance(right, list):
            return items_of(left) + items_of(right)
        if isinstance(left, str) or isinstance(right, str):
            return as_text(left) + as_text(right)
    if isinstance(operation, ast.Mod) and isinstance(left, str):
        return _percent_format(left, right)
    if isinstance(operation, ast.Div) and isinstance(left, str):
        left = PurePosixPath(left)
    are_numbers = isinstance(left, int | float) and isinstance(right, int | float)
    if isinstance(operation, ast.Mult) and not are_numbers:
        return UNKNOWN
    try:
        return bounded(_ARITHMETIC[type(operation)](left, right))
    except MISUSE:
        return UNKNOWN


def compare(operation: ast.cmpop, left: Any, right: Any) -> bool | None:
    if isinstance(operation, ast.In | ast.NotIn):
        found = _contains(right, left)
        return None if found is None else found == isinstance(operation, ast.In)
    if right is None and not isinstance(left, OutsideName):
        return (left is None) == isinstance(operation, ast.Is | ast.Eq)
    if not is_known(left) or not is_known(right):
        return None
    if isinstance(left, PackageVersion) and isinstance(right, str | tuple):
        right = parse_version(".".join(map(as_text, right)) if isinstance(right, tuple) else right)
    try:
        return bool(_ORDERINGS[type(operation)](left, right))
    except MISUSE:
        return None


def subscript(value: Any, index: Any) -> Any:
    if isinstance(value, str) and not is_known(value):
        return UNKNOWN
    if isinstance(value, list) and UNKNOWN in value and not isinstance(index, slice):
        return UNKNOWN
    try:
        return value[index]
    except MISUSE:
        return UNKNOWN


def data_attribute(value: Any, name: str) -> Any:
    if name in _ATTRIBUTES.get(type(value), ()) and is_known(value):
        return getattr(value, name)
    return UNKNOWN


def call_method(value: Any, name: str, arguments: list[Any], keywords: Mapping[str, Any]) -> Any:
    """Call a method of plain data. A set is a list here, which keeps its order."""
    match (value, name, arguments):
        case (list(), "extend" | "update", [more]):
            value += items_of(more)[: max(LONGEST_TEXT - len(value), 0)]
            return None
        case (list(), "add", [item]):
            if item not in value:
                value.append(item)
            return None
        case (str(), "join", [parts]):
            return bounded(value.join(as_text(part) for part in items_of(parts)))
        case (str(), "format", _):
            return _format(value, arguments, keywords)
        case (str(), "decode" | "encode", _):
            return value
        case (PackageVersion(), _, _):
            return call_method(str(value), name, arguments, keywords)
        case (str() | dict(), _, [first, *_]) if not is_known(first):
            return UNKNOWN
    if name not in _METHODS.get(type(value), ()) or (
        isinstance(value, str) and not is_known(value)
    ):
        return UNKNOWN
    try:
        result = getattr(value, name)(*arguments, **keywords)
    except MISUSE:
        return UNKNOWN
    return list(result) if name in ("items", "keys", "values") else bounded(result)


def parse_version(value: Any) -> Any:
    try:
        return PackageVersion(as_text(value))
    except ValueError:
        return UNKNOWN


def _contains(container: Any, item: Any) -> bool | None:
    if isinstance(container, PackageVersion):
        container = str(container)
    if not is_known(item) or not isinstance(container, str | list | tuple | dict):
        return None
    try:
        return item in container or (False if is_known(container) else None)
    except MISUSE:
        return None


def _printable(value: Any) -> Any:
    return value if isinstance(value, int | float) else as_text(value)


def _format(text: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    # A field such as {0.name} would look into its argument.
    if _WIDE_FIELD.search(text) or re.search(r"\{\w*[.\[]", text):
        return UNKNOWN
    named = {name: _printable(value) for name, value in keywords.items()}
    try:
        return bounded(text.format(*map(_printable, arguments), **named))
    except MISUSE:
        return re.sub(r"\{[^{}]*\}", UNKNOWN_TEXT, text)


def _percent_format(text: str, operand: Any) -> Any:
    if _WIDE_FIELD.search(text):
        return UNKNOWN
    try:
        if isinstance(operand, dict):
            return bounded(text % {name: _printable(value) for name, value in operand.items()})
        operands = operand if isinstance(operand, tuple) else (operand,)
        return bounded(text % tuple(map(_printable, operands)))
    except MISUSE:
        return re.sub(r"%(\(\w+\))?[sdi]", UNKNOWN_TEXT, text)
