"""Work out the results of CMake's `string`, `list` and `get_filename_component`."""

import posixpath
import re
import warnings
from collections.abc import Callable, Sequence

from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT

Lookup = Callable[[str], str]
"""A function that gives a variable's value."""


def split_list(text: str) -> list[str]:
    """Split a CMake list at its semicolons, other than the escaped ones."""
    if "\\" not in text:
        return list(filter(None, text.split(";")))
    return [item.replace("\\;", ";") for item in re.split(r"(?<!\\);", text) if item]


def compile_pattern(text: str) -> re.Pattern[str] | None:
    """Compile a regular expression of a build file, if Python can."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(text)
    except (re.error, OverflowError):
        return None


def string_result(arguments: Sequence[str], lookup: Lookup) -> dict[str, str]:
    """Return the variable that a `string` command sets, with its value."""
    match arguments:
        case ["APPEND", name, *parts]:
            return {name: lookup(name) + "".join(parts)}
        case ["PREPEND", name, *parts]:
            return {name: "".join(parts) + lookup(name)}
        case ["CONCAT", name, *parts]:
            return {name: "".join(parts)}
        case ["JOIN", glue, name, *parts]:
            return {name: glue.join(parts)}
        case ["TOUPPER", text, name]:
            return {name: text.upper()}
        case ["TOLOWER", text, name]:
            return {name: text.lower()}
        case ["STRIP", text, name]:
            return {name: text.strip()}
        case ["REPLACE", old, new, name, *parts] if old:
            return {name: "".join(parts).replace(old, new)}
        case ["REGEX", "REPLACE", pattern, new, name, *parts]:
            return {name: _substitute(pattern, new, "".join(parts))}
        case ["REGEX", "MATCH" | "MATCHALL" as mode, pattern, name, *parts]:
            compiled = compile_pattern(pattern)
            text = "".join(parts)
            if compiled is None or UNKNOWN_TEXT in text:
                return {name: UNKNOWN_TEXT}
            found = [match[0] for match in compiled.finditer(text)]
            return {name: ";".join(found if mode == "MATCHALL" else found[:1])}
        case ["FIND", text, part, name] if UNKNOWN_TEXT not in text + part:
            return {name: str(text.find(part))}
        case ["TIMESTAMP" | "JSON" | "MD5" | "SHA1" | "SHA256", name, *_]:
            return {name: UNKNOWN_TEXT}
        case [*_, name]:
            return {name: UNKNOWN_TEXT}
    return {}


def list_result(arguments: Sequence[str], lookup: Lookup) -> dict[str, str]:
    """Return the variables that a `list` command sets, with their values."""
    if len(arguments) < 2:
        return {}
    operation, name, *rest = arguments
    value = lookup(name)
    items = split_list(value)
    is_known = UNKNOWN_TEXT not in value
    if rest[-2:-1] == ["OUTPUT_VARIABLE"]:
        *rest, _, name = rest
    match [operation, *rest]:
        case ["APPEND", *more]:
            items += more
        case ["PREPEND", *more] | ["INSERT", _, *more]:
            items = more + items
        case ["REMOVE_ITEM", *unwanted]:
            items = [item for item in items if item not in unwanted]
        case ["REMOVE_DUPLICATES"]:
            items = list(dict.fromkeys(items))
        case ["REVERSE"]:
            items.reverse()
        case ["SORT", *options]:
            is_natural = "NATURAL" in options
            items.sort(key=lambda item: (len(item) if is_natural else 0, item))
        case ["TRANSFORM", "APPEND", suffix]:
            items = [item + suffix for item in items]
        case ["TRANSFORM", "PREPEND", prefix]:
            items = [prefix + item for item in items]
        case ["TRANSFORM", "REPLACE", pattern, new]:
            items = [_substitute(pattern, new, item) for item in items]
        case ["FILTER", "INCLUDE" | "EXCLUDE" as mode, "REGEX", text] if is_known:
            compiled = compile_pattern(text)
            if compiled:
                items = [
                    item for item in items if bool(compiled.search(item)) == (mode == "INCLUDE")
                ]
        case ["JOIN", glue, output]:
            return {output: glue.join(items)}
        case ["LENGTH", output] if is_known:
            return {output: str(len(items))}
        case ["FIND", item, output] if is_known:
            return {output: str(items.index(item) if item in items else -1)}
        case ["GET", "0" | "-1" as index, output] if items:
            return {output: items[int(index)]}
        case ["POP_BACK" | "POP_FRONT", output] if items:
            taken = items.pop(-1 if operation == "POP_BACK" else 0)
            return {output: taken, name: ";".join(items)}
        case ["LENGTH" | "FIND" | "GET" | "SUBLIST", *_, output]:
            return {output: UNKNOWN_TEXT}
    return {name: ";".join(items)}


def filename_result(arguments: Sequence[str], directory: str) -> dict[str, str]:
    """Return the variable that a `get_filename_component` command sets, with its value."""
    match arguments:
        case [name, path, "ABSOLUTE" | "REALPATH", *_] if UNKNOWN_TEXT not in path:
            return {name: posixpath.normpath(posixpath.join(directory, path))}
        case [name, path, "DIRECTORY" | "PATH", *_]:
            return {name: posixpath.dirname(path) or UNKNOWN_TEXT}
        case [name, *_]:
            return {name: UNKNOWN_TEXT}
    return {}


def _substitute(pattern: str, new: str, text: str) -> str:
    compiled = compile_pattern(pattern)
    if compiled is None or UNKNOWN_TEXT in text:
        return UNKNOWN_TEXT
    try:
        return compiled.sub(re.sub(r"\\([0-9])", r"\\g<\1>", new), text)
    except (re.error, IndexError):
        return UNKNOWN_TEXT
