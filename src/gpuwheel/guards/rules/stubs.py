"""Find the places at which a cell would compile an operation's `stub` text.

The text may be split over lines, or into several literals. It may also stand in a macro, in a
constant or in a function that only fails, and it is then compiled wherever that is used.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpuwheel.guards.files import language_of
from gpuwheel.guards.functions.judge import FunctionJudge
from gpuwheel.guards.functions.outline import Function
from gpuwheel.guards.sources import Branch, SourceFile
from gpuwheel.guards.tree import SourceTree

logger = logging.getLogger(__name__)

# A splice, or the end of one literal and the start of the next.
_JOINT = r'(?:\\\n|"(?:\s|\\\n)*+")'
_CONSTANT = re.compile(r"(\w+)\s*(?:\[\w*\]\s*)?[={(]\s*$")
_LITERAL = re.compile(r'"((?:[^"\\]|\\.)*)"')
_DEEPEST_USE = 3


@dataclass(frozen=True)
class Occurrence:
    """A place where a stub's text stands, or where something that holds it is used."""

    source: SourceFile
    line: int
    function: Function | None
    branches: tuple[Branch, ...]
    """The innermost branch around it, and that around each definition that leads to the text."""


def find_stubs(judge: FunctionJudge, text: str) -> list[Occurrence]:
    stubs = []
    pattern = _pattern_for(text)
    for source in judge.results.walk.compiled:
        if _may_hold(source, text):
            for match in pattern.finditer(source.code):
                stubs += _occurrences_from(judge, source, match.start(), (), depth=0)
    stubs = stubs or list(_completed_by_macros(judge, text))
    logger.debug("Places in the sources that have the stub %r: %d", text, len(stubs))
    return stubs


def occurs_anywhere(tree: SourceTree, text: str) -> bool:
    """Say whether any source has a stub's text, even one that no cell compiles."""
    pattern = _pattern_for(text)
    sources = (tree.read(path) for path in tree.files.everything if language_of(path))
    return any(_may_hold(source, text) and pattern.search(source.code) for source in sources)


def _completed_by_macros(judge: FunctionJudge, text: str) -> Iterator[Occurrence]:
    """Yield the uses of a macro that has part of a text, and is given the rest as an argument."""
    for name, definitions in judge.index.macros.items():
        for _, macro in definitions:
            literals = _LITERAL.findall(macro.body) if macro.parameters else []
            parts = [each.strip() for each in literals if len(each) > 3 and each.strip() in text]
            if not parts:
                continue
            rest = text.replace(max(parts, key=len), " ").split()
            for source, line in judge.index.lines_with(name):
                outline = judge.index.outline(source)
                words = re.findall(r"\w+", outline.lines[line - 1])
                if all(word.strip(":.,") in words for word in rest):
                    branches = tuple(filter(None, [source.branch_at(line), macro.branch]))
                    yield Occurrence(source, line, outline.function_at(line), branches)


def _pattern_for(text: str) -> re.Pattern[str]:
    words = [f"{_JOINT}*".join(map(re.escape, word)) for word in text.split()]
    return re.compile(rf"{_JOINT}*\s(?:\s|{_JOINT})*".join(words) or "(?!)")


def _may_hold(source: SourceFile, text: str) -> bool:
    """Rule most files out much faster than the pattern would."""
    words = text.split()
    return len(words) < 3 or any(word in source.code for word in sorted(words, key=len)[-2:])


def _occurrences_from(
    judge: FunctionJudge, source: SourceFile, offset: int, outer: tuple[Branch, ...], depth: int
) -> list[Occurrence]:
    """Return the place at this offset or, if it defines a name, the places that use the name."""
    line = source.code.count("\n", 0, offset) + 1
    branch = source.branch_at(line)
    branches = (branch, *outer) if branch else outer
    function = judge.index.outline(source).function_at(line)

    uses = []
    name = _name_defined_at(judge, source, offset, function) if depth < _DEEPEST_USE else None
    if name:
        for user, use_offset in _uses_of(judge, name, function):
            uses += _occurrences_from(judge, user, use_offset, branches, depth + 1)
    return uses or [Occurrence(source, line, function, branches)]


def _name_defined_at(
    judge: FunctionJudge, source: SourceFile, offset: int, function: Function | None
) -> str | None:
    """Return the macro, the constant or the failing helper whose definition an offset lies in."""
    code = source.code
    start = code.rfind("\n", 0, offset)
    while start > 0 and code[start - 1] == "\\":
        start = code.rfind("\n", 0, start)
    macro = re.match(r"(?:\s|\\\n)*#\s*define\s+(\w+)", code[start + 1 : offset])
    if macro:
        return macro[1]
    if function is None:
        constant = _CONSTANT.search(code[max(0, offset - 200) : offset].rpartition('"')[0])
        return constant[1] if constant else None
    if function.branch or function.conditionals:
        return None
    behaviours = [each for verdict, _ in judge.verdicts(function) for each in verdict.behaviours]
    always_fails = all(behaviour.kind in ("throws", "aborts", "errs") for behaviour in behaviours)
    return function.short_name if always_fails else None


def _uses_of(
    judge: FunctionJudge, name: str, helper: Function | None
) -> Iterator[tuple[SourceFile, int]]:
    """Yield the places in functions and in other macros that have a name."""
    for source in judge.index.files_with(name):
        outline = judge.index.outline(source)
        for match in re.finditer(rf"\b{re.escape(name)}\b", source.code):
            line = source.code.count("\n", 0, match.start()) + 1
            if name in outline.lines[line - 1]:
                user = outline.function_at(line)
                is_use = user is not None and (user is not helper or name != user.short_name)
            else:
                is_use = _name_defined_at(judge, source, match.start(), None) not in (None, name)
            if is_use:
                yield source, match.start()
