"""What Python's built-in functions and standard library would answer in a build."""

import itertools
import os
import posixpath
import re
import shlex
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from gpuwheel.project.init.tracing import values
from gpuwheel.project.init.tracing.cmake_text import compile_pattern
from gpuwheel.project.init.tracing.values import (
    UNKNOWN,
    LocalObject,
    OutsideName,
    ScriptError,
    as_text,
    is_known,
    items_of,
)

CONSTANTS: dict[str, Any] = {
    "sys.version_info": (3, 12, 0),
    "os.sep": "/",
    "os.path.sep": "/",
    "os.pathsep": ":",
    "os.path.pathsep": ":",
    "os.pardir": "..",
    "os.path.pardir": "..",
    "os.curdir": ".",
    "os.path.curdir": ".",
    "typing.TYPE_CHECKING": False,
}
# These need all of their arguments to be known.
_PURE: dict[str, Callable[..., Any]] = {
    "len": len,
    "min": min,
    "max": max,
    "round": round,
    "divmod": divmod,
    "shlex.split": shlex.split,
    "os.path.dirname": posixpath.dirname,
    "os.path.basename": posixpath.basename,
    "os.path.normpath": posixpath.normpath,
    "os.path.split": posixpath.split,
    "os.path.splitext": posixpath.splitext,
}
_VERSION_PARSER = re.compile(r"(.*\.)?(version\.parse|parse_version|(Loose|Strict|Torch)?Version)")
_MOST_ITEMS = 1000


def call_standard(name: str, arguments: list[Any], keywords: dict[str, Any], project: Path) -> Any:
    """Return what a function would, or raise ScriptError if it would refuse its arguments."""
    if name in _PURE:
        try:
            return _PURE[name](*arguments) if is_known(arguments) and not keywords else UNKNOWN
        except values.MISUSE:
            return UNKNOWN
    if name.startswith(("os.", "pathlib.")):
        return _call_with_paths(name, [as_text(argument) for argument in arguments], project)
    if name.startswith("re."):
        return _call_with_pattern(name, arguments)

    match (name, arguments):
        case ("str", [value]):
            return as_text(value)
        case ("bool", [value]):
            decision = values.truth(value)
            return UNKNOWN if decision is None else decision
        case ("int" | "float", [str() | int() | float() as value]) if is_known(value):
            try:
                return values.bounded(int(value) if name == "int" else float(value))
            except (ValueError, OverflowError):
                raise ScriptError(f"'{value}' is not a number") from None
        case ("list" | "set" | "tuple", []):
            return []
        case ("list" | "set" | "frozenset" | "reversed" | "sorted" | "tuple", [value]):
            return _collect(name, items_of(value))
        case ("dict", _):
            return _make_dictionary(arguments, keywords)
        case ("any" | "all", [value]):
            decisions = [values.truth(item) for item in items_of(value)]
            if (name == "any") in decisions:
                return name == "any"
            return UNKNOWN if None in decisions else name == "all"
        case ("enumerate", [value]):
            return [
                (index if item != UNKNOWN else UNKNOWN, item)
                for index, item in enumerate(items_of(value))
            ]
        case ("zip", _):
            return list(zip(*map(items_of, arguments), strict=False))
        case ("itertools.product", _):
            return list(itertools.islice(itertools.product(*map(items_of, arguments)), _MOST_ITEMS))
        case ("itertools.chain", _):
            return [item for argument in arguments for item in items_of(argument)]
        case ("range", [int() as count]) if count < _MOST_ITEMS:
            return list(range(count))
        case ("isinstance", [LocalObject() as value, LocalObject() as kind]):
            return kind in value.ancestors()
        case ("isinstance", [str() | list() | int() as value, OutsideName("str" | "list" as kind)]):
            return type(value).__name__ == kind
        case ("copy.copy" | "copy.deepcopy", [value]):
            return _copied(value)
        case (_, [str() as word]) if name.endswith("strtobool") and is_known(word):
            return word.lower() in ("1", "y", "yes", "t", "true", "on")
        case (_, [value]) if _VERSION_PARSER.fullmatch(name):
            return values.parse_version(value)
    return UNKNOWN


def _collect(kind: str, items: list[Any]) -> Any:
    if kind == "tuple":
        return tuple(items)
    if kind == "reversed":
        return items[::-1]
    if kind == "sorted":
        try:
            return sorted(items)
        except TypeError:
            return items
    return items


def _make_dictionary(arguments: list[Any], keywords: dict[str, Any]) -> Any:
    try:
        return dict(*arguments, **keywords)
    except values.MISUSE:
        return UNKNOWN


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: list(item) if isinstance(item, list) else item for key, item in value.items()}
    return list(value) if isinstance(value, list) else value


def _call_with_paths(name: str, paths: list[str], project: Path) -> Any:
    """Handle paths as text. Only the project's own surroundings are looked at on disk."""
    match (name.rpartition(".")[2], paths):
        case ("join", [first, *rest]):
            return posixpath.join(first, *rest)
        case ("Path" | "PurePath", _):
            return PurePosixPath(*paths)
        case ("getcwd", []):
            return str(project)
        case ("fspath" | "relpath" | "expanduser", [path]):
            return path
        case ("abspath" | "realpath", [path]) if is_known(path):
            return posixpath.normpath(posixpath.join(project, path))
        case ("exists" | "isdir" | "isfile", [path]) if is_known(path):
            # What is not there may be made during the build.
            is_near = not path.startswith("/") or path.startswith(str(project.parent.parent))
            if is_near and os.path.exists(project / path):  # noqa: PTH110
                return True
    return UNKNOWN


def _call_with_pattern(name: str, arguments: list[Any]) -> Any:
    if (
        not arguments
        or not is_known(arguments)
        or not all(isinstance(each, str) for each in arguments)
    ):
        return UNKNOWN
    pattern = compile_pattern(arguments[0])
    function = name.removeprefix("re.")
    if pattern and function in ("findall", "fullmatch", "match", "search", "split", "sub"):
        try:
            return values.bounded(getattr(pattern, function)(*arguments[1:]))
        except values.MISUSE:
            return UNKNOWN
    return UNKNOWN
