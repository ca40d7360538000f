"""Matchers: the tables by which a matrix selects cells, as in `match = { cuda = "<13" }`.

A matcher is compared with a cell's `keys`, which are all text. What a value in a matcher means
depends on its key: a range for a version, a glob pattern for an id, and so on.
"""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated

from gpuwheel import backends
from gpuwheel.backends.parsing import parse_gpus
from gpuwheel.backends.ranges import TargetRange, is_range
from gpuwheel.core import registry
from gpuwheel.core.errors import InputError
from gpuwheel.core.versions import Version
from gpuwheel.matrix import values
from gpuwheel.matrix.document import normalize_key
from gpuwheel.matrix.external_table import parse_host_os
from gpuwheel.matrix.torch_axis import ImageTorch, Nightly
from gpuwheel.matrix.values import Parser, as_list, parse_table, parse_text

Predicate = Callable[[str], bool]
"""A test of the value that a cell has for one key."""

GPU_KEY = "gpu"
"""The one key that selects among a cell's GPUs. Only `except` and a waiver may use it."""

_COMPARISONS: dict[str, Callable[[tuple[int, ...], tuple[int, ...]], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
    "": operator.eq,
}
_VERSION_CLAUSE = re.compile(
    r"\s*(?P<sign><=|>=|==|!=|<|>|=|)\s*(?P<bound>[0-9][0-9.]*?)(?:\.[*x])?\s*"
)
_AFTER_EVERY_RELEASE = Version("9999")


def _parse_version_range(value: object) -> Predicate:
    """Read a version, or a range such as ">=12.4,<13".

    Only as many numbers are compared as the bound has, so "12" includes 12.8, and "<=12.8" includes
    12.8.1.
    """
    text = parse_text(value)
    if text.strip() == "*":
        return lambda actual: True

    clauses = []
    for clause in text.split(","):
        match = _VERSION_CLAUSE.fullmatch(clause)
        if not match:
            tip = 'Write it like "12.8", "<13" or ">=12.4,<13".'
            raise InputError(f"'{value}' is not a version or a range", tip=tip)
        clauses.append((_COMPARISONS[match["sign"]], Version(match["bound"])))

    def is_in_range(actual: str) -> bool:
        version = Version(actual.removesuffix("t"))  # 3.14t is the free-threaded Python 3.14.
        padded = (*version, 0, 0, 0)
        return all(compare(padded[: len(bound)], bound) for compare, bound in clauses)

    return is_in_range


def _parse_python_range(value: object) -> Predicate:
    """Read a range, or one Python. Unlike a range, "3.14" does not include 3.14t."""
    if re.match(r"\s*[<>=!*]", parse_text(value)):
        return _parse_version_range(value)
    wanted = values.parse_python(value)
    return lambda actual: actual == wanted


def _parse_torch_range(value: object) -> Predicate:
    """Read a range, or a value of the `torch` axis. "nightly" includes every dated nightly.

    For a range, a nightly is newer than every release unless the matrix gives its whole version.
    The version in an image is not known, so it lies in no range.
    """
    text = parse_text(value).strip()
    if text == "*":
        return lambda actual: True
    if re.match(r"[a-zA-Z]|[0-9.]+dev", text):
        wanted = values.parse_torch(text)

        def is_wanted(actual: str) -> bool:
            choice = values.parse_torch(actual)
            if isinstance(wanted, Nightly) and isinstance(choice, Nightly):
                return wanted.includes(choice)
            return wanted == choice

        return is_wanted

    includes_version = _parse_version_range(value)

    def is_in_range(actual: str) -> bool:
        choice = values.parse_torch(actual)
        if isinstance(choice, ImageTorch):
            return False
        if isinstance(choice, Nightly):
            choice = choice.release or _AFTER_EVERY_RELEASE
        return includes_version(str(choice))

    return is_in_range


def _parse_compiler_prefix(value: object) -> Predicate:
    """Read a compiler. "gcc" includes every gcc, and "gcc 13" includes gcc 13.2."""
    wanted = str(values.parse_host_compiler(value))
    return lambda actual: bool(re.match(rf"{re.escape(wanted)}\b", actual))


def _parse_gpu_range(value: object) -> Predicate:
    """Read a list of GPUs, or a range of NVIDIA's compute capabilities such as "<sm_80"."""
    text = parse_text(value)
    if is_range(text):
        return TargetRange.parse(text).includes_name

    chips = {str(gpu.chip) for gpu in parse_gpus(text)}
    # A chip that is named without features, such as gfx90a, includes gfx90a:xnack+.
    return lambda actual: actual in chips or actual.partition(":")[0] in chips


def _parse_glob(value: object) -> Predicate:
    pattern = parse_text(value).strip().lower()
    return lambda actual: fnmatchcase(actual.lower(), pattern)


def _equality(parse: Parser[object]) -> Parser[Predicate]:
    """Make the parser of a key that must equal one value, in any spelling that `parse` takes."""

    def parse_predicate(value: object) -> Predicate:
        wanted = parse_text(parse(value))
        return lambda actual: actual == wanted

    return parse_predicate


def _built_in_keys() -> dict[str, Parser[Predicate]]:
    """Return the parser of each key that a matcher may have, apart from the project's own axes."""
    parsers = {
        "id": _parse_glob,
        "label": _parse_glob,
        "os": _equality(parse_host_os),
        "arch": _equality(values.parse_arch),
        "backend": _equality(values.choice_parser(registry.BACKENDS, "a back end")),
        "version": _parse_version_range,
        "lt": _equality(values.parse_lt),
        "python": _parse_python_range,
        "torch": _parse_torch_range,
        "compiler": _parse_compiler_prefix,
        "driver": _parse_version_range,
        "toolchain": _parse_glob,
        GPU_KEY: _parse_gpu_range,
    }
    for backend in backends.every():
        if backend.has_gpu:
            parsers[backend.name] = _parse_version_range
        else:
            parsers[backend.name] = _equality(values.parse_switch)
        if backend.lt_key:
            parsers[backend.lt_key] = _equality(values.parse_lt)
    return parsers


_KEY_PARSERS = _built_in_keys()
CELL_KEYS = frozenset(_KEY_PARSERS) - {GPU_KEY}
"""The keys that every cell has."""


@dataclass(frozen=True)
class Matcher:
    """A selection of cells.

    A cell must match on every key, and matches on a key if it has any one of that key's values. A
    matcher with no keys therefore matches every cell.
    """

    predicates: Mapping[str, tuple[Predicate, ...]]
    text: str
    """The matcher as messages show it, such as "os = linux, cuda = 12.8 or 13.0"."""
    table: Mapping[str, object] = field(repr=False, compare=False)
    """What it was read from, with its keys normalised."""

    def __reduce__(self) -> tuple[object, ...]:
        """Have a pickle hold the table, since it cannot hold the predicates."""
        return (Matcher.parse, (dict(self.table),))

    @classmethod
    def parse(cls, value: object) -> "Matcher":
        """Read a matcher's table.

        An unknown key is taken for one of the project's own axes. `expand` checks that later, when
        the axes are known.
        """
        table = _with_normalized_keys(value)
        if isinstance(table.get("match"), dict):
            tip = "In this table, write the keys directly, without `match`."
            raise InputError("unknown key 'match'", tip=tip)
        if "axes" in table:
            # The project's own axes may be nested, as they are in a [[build]] block.
            table |= _with_normalized_keys(table.pop("axes"))

        predicates = {}
        descriptions = []
        for key, stated in table.items():
            parse_predicate = _KEY_PARSERS.get(key, _parse_glob)
            alternatives = as_list(stated)
            predicates[key] = tuple(parse_predicate(item) for item in alternatives)
            descriptions.append(f"{key} = {' or '.join(map(parse_text, alternatives))}")
        return cls(predicates, ", ".join(descriptions) or "every cell", table)

    def matches(self, keys: Mapping[str, str]) -> bool:
        """Say whether a cell's keys match. A key that does not apply to the cell never matches."""
        for key, predicates in self.predicates.items():
            actual = keys.get(key)
            if not actual or not any(predicate(actual) for predicate in predicates):
                return False
        return True

    def without(self, key: str) -> "Matcher":
        """Return a matcher that asks nothing about this key."""
        predicates = {name: tests for name, tests in self.predicates.items() if name != key}
        table = {name: stated for name, stated in self.table.items() if name != key}
        return Matcher(predicates, self.text, table)


def _with_normalized_keys(value: object) -> dict[str, object]:
    return {normalize_key(key): item for key, item in parse_table(value).items()}


EVERY_CELL = Matcher.parse({})

_JSON_SCHEMA: values.JsonSchema = {
    "type": "object",
    "properties": {key: values.one_or_many(values.SCALAR) for key in sorted(_KEY_PARSERS)},
}
Match = Annotated[Matcher, values.ParsedBy(Matcher.parse, _JSON_SCHEMA)]
Matches = Annotated[tuple[Matcher, ...], values.list_of(Matcher.parse, _JSON_SCHEMA)]
