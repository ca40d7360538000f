"""Read what a recorded compiler command says of the file that it compiles."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuwheel.backends.base.macros import Language
from gpuwheel.guards.files import language_of, suffix_of
from gpuwheel.guards.macros import DEFINED, UNDEFINED, Macro, defined_as
from gpuwheel.guards.records import CellRecord, RecordedCompile
from gpuwheel.guards.states import one_or_the_other
from gpuwheel.guards.tree import SourceTree

# MSVC also takes a slash. An absolute path, such as /Data/a.c, has a second one before any "=".
_OPTION = re.compile(
    r"(?P<name>-[DUx]|/[DU](?![^=]*/)|-include(?![\w-])|[-/]FI"
    r"|--(?:(?:un)?define-macro|x|pre-include)(?![\w-]))=?(?P<value>.*)",
    re.DOTALL,
)
_LANGUAGES: dict[str, Language] = {"c": "c", "c++": "c++", "cu": "gpu", "cuda": "gpu", "hip": "gpu"}
_OF_A_DEPENDENCY = re.compile(r"(^|[/\\])(_deps|site-packages)[/\\]")
_CLANG = re.compile(r"clang|hipcc|icp?x")


@dataclass(frozen=True, eq=False)
class FileSettings:
    """What the build tells the compiler about one source file, in one cell."""

    macros: Mapping[str, Macro] = field(default_factory=dict)
    language: Language | None = None
    """The language, if the command overrides that of the file's suffix."""
    forced_includes: tuple[str, ...] = ()
    """The headers that are included before its first line."""


@dataclass(frozen=True)
class RecordedFiles:
    """A cell's record, in terms of the project's files."""

    settings: dict[str, FileSettings]
    is_whole: bool
    """Whether every source in the record was found. One that was generated may include any file."""


def read_record(record: CellRecord, tree: SourceTree) -> RecordedFiles:
    """Find the settings of each of the project's files that the build compiled."""
    by_file: dict[str, list[FileSettings]] = defaultdict(list)
    is_whole = True
    for recorded in record.compiles:
        if _OF_A_DEPENDENCY.search(recorded.source):
            continue  # It may have the name of one of the project's files.
        path = _find_source(recorded, tree)
        if path:
            by_file[path].append(read_command(recorded.arguments, path))
        else:
            is_whole = False
    return RecordedFiles({path: in_common(each) for path, each in by_file.items()}, is_whole)


def read_command(arguments: Sequence[str], source: str) -> FileSettings:
    """Read the options of gcc, clang, MSVC, nvcc and hipcc that the preprocessor sees."""
    compiler = re.split(r"[/\\]", arguments[0])[-1]
    macros: dict[str, Macro] = {}
    language: Language | None = None
    if compiler.startswith("hipcc") and language_of(source) == "c++":
        language = "gpu"
    forced_includes = []

    words = iter(_with_host_options(arguments[1:]))
    for word in words:
        option = _OPTION.fullmatch(word)
        if not option:
            continue
        value = option["value"] or next(words, "")
        match option["name"].lstrip("-/"):
            case "D" | "define-macro":
                name, equals, body = value.partition("=")
                is_function = "(" in name
                macro = DEFINED if is_function else defined_as(body if equals else "1")
                macros[name.partition("(")[0]] = macro
            case "U" | "undefine-macro":
                macros[value] = UNDEFINED
            case "x":
                language = _LANGUAGES.get(value, language)
            case _:
                forced_includes.append(re.split(r"[/\\]", value)[-1])

    if not compiler.startswith("nvcc"):  # nvcc leaves this to its host compiler.
        if _CLANG.search(compiler):
            macros["__clang__"] = defined_as("1")
        elif re.search(r"\b(gcc|g\+\+|cl)(\b|$)", compiler):
            macros["__clang__"] = UNDEFINED
    return FileSettings(macros, language, tuple(forced_includes))


def in_common(alternatives: Sequence[FileSettings]) -> FileSettings:
    """Return what holds for each of several commands, such as those of a file compiled twice."""
    first = alternatives[0]
    macros = dict(first.macros)
    for other in alternatives[1:]:
        for name in macros.keys() | other.macros.keys():
            mine = macros.get(name, UNDEFINED)
            macros[name] = one_or_the_other(mine, other.macros.get(name, UNDEFINED))
    return FileSettings(macros, first.language, first.forced_includes)


def _with_host_options(arguments: Sequence[str]) -> Iterable[str]:
    """Yield the words, with those that nvcc hands to its host compiler among them."""
    words = iter(arguments)
    for word in words:
        option, _, value = word.partition("=")
        if option in ("-Xcompiler", "--compiler-options"):
            yield from re.split(r"[ ,]+", (value or next(words, "")).strip("\"'"))
        elif word in ("-Xlinker", "-Xptxas", "-Xfatbin", "-o"):
            next(words, None)
        else:
            yield word


def _find_source(recorded: RecordedCompile, tree: SourceTree) -> str | None:
    """Return the project's file that a build compiled, from a copy that lay elsewhere.

    That is the file whose path has the longest ending in common with the recorded one.
    """
    path = posixpath.join(recorded.directory, recorded.source).replace("\\", "/")
    parts = posixpath.normpath(path).split("/")
    candidates = tree.named(parts[-1])
    if not candidates:
        # hipify compiles a translation, such as hip/a.hip of cuda/a.cu and a_hip.cpp of a.cpp.
        suffix = suffix_of(parts[-1])
        stem = parts[-1].removesuffix(suffix)
        for original in (stem, stem.replace("hip", "cuda"), stem.removesuffix("_hip")):
            candidates = candidates or tree.named(original + suffix.replace(".hip", ".cu"))
        parts = [part.replace("hip", "cuda") for part in parts]

    def closeness(candidate: str) -> tuple[int, int]:
        directories = candidate.split("/")[:-1]
        shared = 0
        for mine, theirs in zip(reversed(directories), reversed(parts[:-1]), strict=False):
            if mine != theirs:
                break
            shared += 1
        return shared, -len(directories)

    return max(candidates, key=closeness, default=None)
