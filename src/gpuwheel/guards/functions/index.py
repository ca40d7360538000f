"""Find the macros and the functions of a project by their names."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from gpuwheel.guards.functions.outline import Function, Outline, outline_of
from gpuwheel.guards.sources import MacroChange, SourceFile
from gpuwheel.guards.walk import Walk

Side = Literal["kernel", "device", "host", "both", "unknown"]
"""Where a function runs. It is "unknown" if a macro from outside the project may decide that."""

_NAME = re.compile(r"[A-Za-z_]\w*")
_IS_WITHIN_STATEMENT = re.compile(r"^\s*(\} ?else )?(if|for|while|switch)\b|(\w|\.|->)$")
_DEEPEST_MACRO = 4
# Macros from other libraries that stand for execution spaces, as CUTLASS_DEVICE does.
_SPACES_BY_PATTERN = {
    r"HOST_?DEV|_HD$|^HD|HDI$|KOKKOS_\w*FUNCTION": ("__host__", "__device__"),
    r"DEVICE|_DEV$|^DI(NLINE)?$": ("__device__",),
    r"GLOBAL|KERNEL": ("__global__",),
}
_SAYS_NOTHING_OF_SPACES = re.compile(r"API|EXPORT|IMPORT|DLL|EXTERN|PUBLIC|HIDDEN|NODISCARD|HOST$")


class ProjectIndex:
    """The definitions in all the files that some pass reads. Each is found when it is asked for."""

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self.outline = functools.cache(self._outline)
        self._files_defining = functools.cache(self._search_for_definitions)
        self.lines_with = functools.cache(self._lines_with)
        self.side_of = functools.cache(self._side_of)

    @functools.cached_property
    def macros(self) -> dict[str, list[tuple[SourceFile, MacroChange]]]:
        """Each #define that some pass may obey, with its file, by the macro's name."""
        macros = defaultdict(list)
        for source in self.walk.compiled:
            for change in source.changes:
                if change.kind == "define" and self.walk.may_compile(source, change.branch):
                    macros[change.name].append((source, change))
        return dict(macros)

    def files_with(self, text: str) -> Iterator[SourceFile]:
        return (source for source in self.walk.compiled if text in source.code)

    def _lines_with(self, name: str) -> list[tuple[SourceFile, int]]:
        """Return the number of each line that has a name outside a directive, with its file."""
        word = re.compile(rf"\b{re.escape(name)}\b")
        return [
            (source, number)
            for source in self.files_with(name)
            for number, line in enumerate(self.outline(source).lines, start=1)
            if name in line and word.search(line)
        ]

    def _outline(self, source: SourceFile) -> Outline:
        return outline_of(source, self.walk)

    def functions_named(self, short_name: str, *, most_files: int | None = None) -> list[Function]:
        """Return a name's definitions, or none if more files than `most_files` seem to have one."""
        sources = self._files_defining(short_name)
        if most_files is not None and len(sources) > most_files:
            return []
        functions = [function for source in sources for function in self.outline(source).functions]
        return [function for function in functions if function.short_name == short_name]

    def _search_for_definitions(self, short_name: str) -> list[SourceFile]:
        """Rule out the files that only call or declare a function, and are not worth an outline."""
        word = short_name.rpartition("(")[2].rstrip(")") or short_name
        occurrence = re.compile(rf"{re.escape(word)}\b[^;{{}}]*\{{")
        sources = []
        for source in self.files_with(word):
            starts = [match.start() for match in occurrence.finditer(source.code)]
            before = [source.code[source.code.rfind("\n", 0, each) + 1 : each] for each in starts]
            if not all(_IS_WITHIN_STATEMENT.search(text) for text in before):
                sources.append(source)
        return sources

    def _side_of(self, function: Function) -> Side:
        words = set(_NAME.findall(function.head)) - {function.short_name}
        has_foreign_macro = False
        pending = set(words)
        for _ in range(_DEEPEST_MACRO):
            found: set[str] = set()
            for word in pending:
                for _, change in self.macros.get(word, ()):
                    found.update(_NAME.findall(change.body))
                is_foreign = word.isupper() and len(word) > 1 and word not in self.macros
                if is_foreign and not _is_template_parameter(word, function):
                    spaces = _spaces_implied_by(word)
                    found.update(spaces)
                    has_foreign_macro |= not spaces and not _SAYS_NOTHING_OF_SPACES.search(word)
            pending = found - words
            words |= found

        if "__global__" in words:
            return "kernel"
        if "__device__" in words:
            return "both" if "__host__" in words else "device"
        if "constexpr" in words:
            return "both"
        return "unknown" if has_foreign_macro else "host"


def _spaces_implied_by(macro_name: str) -> tuple[str, ...]:
    for pattern, spaces in _SPACES_BY_PATTERN.items():
        if re.search(pattern, macro_name):
            return spaces
    return ()


def _is_template_parameter(word: str, function: Function) -> bool:
    return bool(re.search(rf"<[^<>]*\b{word}\b", function.head))
