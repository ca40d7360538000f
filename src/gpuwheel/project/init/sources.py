"""Find the C, C++ and CUDA files that a build compiles, and the headers that they include."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.core.errors import Location
from gpuwheel.project.init.tracing.trace import is_file
from gpuwheel.project.listing import list_project

_AUXILIARY = re.compile(
    r"(?i)(unit_?)?test(s|ing)?|(example|sample|demo|doc|tutorial)s?|bench\w*|\..+"
)
_VENDORED = re.compile(
    r"(?i)(third|3rd)[-_]?party|extern(als?)?|vendor(ed)?|dep(s|endencies)|su(bprojects|bmodules)"
)
_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".pyx", ".pxd", ".pxi"}
_HEADERS = {".h", ".hh", ".hpp", ".cuh"}
_DIRECTIVE = re.compile(
    r"^[ \t]*(?:#[ \t]*(include|if|ifdef|ifndef|elif|else|endif)\b|cdef extern (from))(.*)",
    re.MULTILINE,
)
# The macros that only tell a GPU build from another, or one toolkit release from the next.
_PLATFORM_MACRO = re.compile(
    r"\w*(CUDA|CUDACC|CUDART|HIP|HIPCC|ROCM|GPU)(_VER\w*|_*)|defined|_?WIN32"
)
# After a quotation mark, such a word is in source code that is compiled at run time.
_KERNEL = re.compile(
    r'(?m)^[^"\n]{0,200}?(__global__|__device__|<<<|\b(thrust|cub|cutlass|Kokkos|RAJA)::)'
)
_LARGEST_FILE = 2_000_000


@dataclass
class SourceFacts:
    """What the sources of a build include."""

    headers: dict[str, tuple[Location, bool]] = field(default_factory=dict)
    """The headers from outside the project, each with whether a GPU build is certain to need it."""
    device_file: Path | None = None
    """A file that is written for the GPU's compiler."""
    has_kernels: bool = False
    """Whether any file defines or launches a kernel, or includes a library of them."""
    files: set[Path] = field(default_factory=set)


def is_auxiliary(file: Path) -> bool:
    """Say whether a file, given relative to its project, is of its tests, examples or manual."""
    return any(_AUXILIARY.fullmatch(part) for part in file.parts[:-1])


def is_vendored(file: Path) -> bool:
    return any(_VENDORED.fullmatch(part) for part in file.parts[:-1])


def read_sources(root: Path, package: Path, named: Collection[Path]) -> SourceFacts:
    """Follow the includes from the package's own sources, and from those that the build names.

    So vendored code counts as far as it is used.
    """
    files = list_project(root).files
    by_name: dict[str, list[Path]] = defaultdict(list)
    waiting: list[tuple[Path, bool]] = []
    # Where the build names its sources, the others may be of parts that it leaves out.
    names_sources = any(path.suffix == ".cu" for path in named)
    for file in files:
        path = root / file
        by_name[file.name].append(path)
        is_own = path.is_relative_to(package) and not is_vendored(file)
        if is_auxiliary(file):
            continue
        if file.suffix in _COMPILED and (path in named or path.parent in named):
            waiting.append((path, True))
        elif file.suffix in _COMPILED and is_own:
            waiting.append((path, file.suffix == ".pyx" or not names_sources))
        elif file.suffix in _HEADERS and is_own:
            waiting.append((path, False))

    facts = SourceFacts()
    certainty: dict[Path, bool] = {}
    waiting.reverse()
    while waiting:
        path, is_certain = waiting.pop()
        if certainty.get(path) in (True, is_certain):
            continue
        certainty[path] = is_certain
        text = _read(path)
        if path.suffix in (".cu", ".hip"):
            facts.device_file = facts.device_file or path
        facts.has_kernels = facts.has_kernels or bool(_KERNEL.search(text))
        for name, line, is_unconditional in _includes(text):
            is_needed = is_certain and is_unconditional
            included = _resolve(name, path, by_name)
            if included:
                waiting.append((included, is_needed))
            elif name not in facts.headers or is_needed > facts.headers[name][1]:
                facts.headers[name] = (Location(path, line), is_needed)
    facts.files = set(certainty)
    return facts


def _read(path: Path) -> str:
    if not is_file(path):
        return ""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.read(_LARGEST_FILE)
    except OSError:
        return ""


def _includes(text: str) -> Iterator[tuple[str, int, bool]]:
    """Yield each included name with its line, and whether no optional feature guards it."""
    guards: list[bool] = []
    line = 1
    counted_to = 0
    for index, match in enumerate(_DIRECTIVE.finditer(text)):
        directive = match[1] or "include"
        rest = re.split(r"//|/\*", match[3])[0]
        if directive == "include":
            name = re.match(r"""\s*['"<]+([^'">]+)""", rest)
            if name:
                line += text.count("\n", counted_to, match.start())
                counted_to = match.start()
                yield name[1], line, all(guards)
        elif directive == "endif":
            del guards[-1:]
        elif directive != "else":
            macros = re.findall(r"\b[A-Za-z_]\w*", rest)
            is_platform = bool(macros) and all(map(_PLATFORM_MACRO.fullmatch, macros))
            if directive != "elif":
                guards.append(is_platform or (index == 0 and directive == "ifndef"))
            elif guards:
                guards[-1] &= is_platform


def _resolve(name: str, includer: Path, by_name: dict[str, list[Path]]) -> Path | None:
    beside = Path(os.path.normpath(includer.parent / name))
    if beside != includer and is_file(beside):
        return beside
    # A project may have a file of its own with the name of one of the toolkit's headers.
    if re.fullmatch(r"(cu|nv|nccl|npp|hip|roc)[a-zA-Z]*(_v2)?\.h", name):
        return None
    candidates = [path for path in by_name.get(beside.name, []) if str(path).endswith(f"/{name}")]
    return max(candidates, key=lambda path: len(os.path.commonpath([path, includer])), default=None)
