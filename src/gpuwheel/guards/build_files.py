"""Learn from a project's build files which macros its build defines, without running them."""

import fnmatch
import functools
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwheel.backends import pytorch
from gpuwheel.core.errors import InputError
from gpuwheel.core.versions import Version
from gpuwheel.guards.tree import SourceTree
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.init.switches import Switch, find_switches
from gpuwheel.project.init.tracing.build import Tracer
from gpuwheel.project.init.tracing.trace import BuildInput, Scenario, Trace, TracedMacro
from gpuwheel.project.pyproject import read_pyproject

logger = logging.getLogger(__name__)

_MOST_SCRIPTS_TO_TRY_SWITCHES = 25  # Each try follows all of them again.
_DEFINE_OPTION = re.compile(r"""(?<![^\s;:"'(\[,=])[-/]D ?([A-Za-z]\w*)""")
_CMAKE_DEFINITIONS = re.compile(r"(?i:_compile_definitions\s*\(|\bcompile_definitions\s)([^)]*)")
_SETUPTOOLS_MACRO = re.compile(
    r"""\(\s*["']([A-Z][A-Z0-9_]+)["']\s*,\s*(?:None|["']?\d["']?)\s*\)"""
)
_WRITTEN_INTO_HEADER = re.compile(r"#\s*(?:cmake|meson)?define(?:01)?\s+(\w+)")


@dataclass(frozen=True, eq=False, kw_only=True)
class TracedBuild:
    """What following the build files for one cell gave."""

    macros: Mapping[str, TracedMacro] = field(default_factory=dict)
    is_whole: bool = False
    """Whether they were followed to their end, so that a macro which they lack means something."""
    misses_the_gpu: bool = False
    """Whether a GPU cell's build seems to use no GPU, which the matrix may yet put right."""
    uses_torch: bool = False
    scripts: frozenset[Path] = frozenset()
    """The build files that were read."""
    sources: frozenset[str] = frozenset()
    """The files that it may compile, as absolute paths or patterns."""

    @functools.cached_property
    def reached_cmake(self) -> bool:
        return any(script.name == "CMakeLists.txt" for script in self.scripts)

    @functools.cached_property
    def _patterns(self) -> re.Pattern[str]:
        globs = [fnmatch.translate(source) for source in self.sources if "*" in source]
        return re.compile("|".join(globs) or "(?!)")

    def may_compile(self, path: str) -> bool:
        return path in self.sources or bool(self._patterns.match(path))

    def is_comparable_with(self, other: "TracedBuild") -> bool:
        """Say whether this was followed as far as another, so that what it lacks is not there."""
        return self.is_whole and self.reached_cmake == other.reached_cmake


def macros_of_the_build(tree: SourceTree) -> set[str]:
    """Return the macros that the build files may put on a command line, and in no header.

    If a recorded command lacks one of these, the build has decided against it.
    """
    text = tree.text_of_build_files
    names = {*_DEFINE_OPTION.findall(text), *_SETUPTOOLS_MACRO.findall(text)}
    for arguments in _CMAKE_DEFINITIONS.findall(text):
        names.update(re.findall(r"""(?<![^\s:;"])([A-Z][A-Z0-9_]+)\b""", arguments))
    # Other libraries' headers define versions under the names that CMake's variables have.
    names = {name for name in names if "VERSION" not in name}
    return names - set(_WRITTEN_INTO_HEADER.findall(text))


def files_left_out(
    tree: SourceTree, trace: TracedBuild, others: Iterable[TracedBuild]
) -> frozenset[str]:
    """Return the sources that a build seems not to compile.

    Those are the ones that only the builds of other cells name, and those under a CMakeLists.txt
    that it never reaches.
    """
    if not trace.is_whole or not trace.sources:
        return frozenset()
    named_by_others: set[str] = set()
    for other in others:
        if trace.is_comparable_with(other):
            named_by_others |= other.sources

    is_entered = {}
    were_paths_named = tree.files.named_directories != (tree.files.root,)
    if trace.reached_cmake and not trace.misses_the_gpu and not were_paths_named:
        for path in tree.named("CMakeLists.txt"):
            is_entered[path.rpartition("/")[0]] = Path(path) in trace.scripts

    def is_in_skipped_directory(path: str) -> bool:
        while path and path not in is_entered:
            path = path.rpartition("/")[0]
        return not is_entered.get(path, True)

    return frozenset(
        path
        for path in tree.files.own_sources
        if (path in named_by_others or is_in_skipped_directory(path))
        and not trace.may_compile(path)
    )


class BuildFiles:
    """Follow one project's CMake files or setup.py, once for all the cells that would agree."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._traced: dict[object, TracedBuild] = {}
        self._switches: dict[object, list[Switch]] = {}

    def trace(self, cell: Cell) -> TracedBuild:
        settings = cell.settings
        environment = {"GPUWHEEL_BACKEND": cell.backend, "GPUWHEEL_LT": cell.lt, **settings.env}
        values = {BuildInput("env", name): value for name, value in environment.items()}
        values |= {BuildInput("cmake", name): value for name, value in settings.cmake.items()}
        newest_torch = max(pytorch.releases())
        scenario = Scenario(
            backend=cell.backend,
            toolkit=cell.toolkit or Version("0.0"),
            torch=cell.torch or newest_torch,
            targets=cell.targets,
            os=cell.os,
            arch=cell.arch,
        ).given(values)
        key = (cell.project_key, repr(scenario))
        if key not in self._traced:
            self._traced[key] = self._trace_anew(cell, scenario)
        return self._traced[key]

    def _trace_anew(self, cell: Cell, scenario: Scenario) -> TracedBuild:
        try:
            trace = self._follow(cell, scenario)
        except (InputError, RecursionError) as error:
            logger.debug("Not following the build files of %s: %s", cell.id, error)
            return TracedBuild()
        logger.debug("The build files of %s would define %s", cell.id, sorted(trace.macros))
        return TracedBuild(
            macros=trace.macros,
            is_whole=trace.compiles and not trace.unread,
            misses_the_gpu=bool(cell.targets) and not trace.signs_of(cell.backend),
            uses_torch=trace.uses_torch,
            scripts=frozenset(trace.scripts),
            sources=frozenset(trace.sources),
        )

    def _follow(self, cell: Cell, scenario: Scenario) -> Trace:
        directory = self._matrix.source_dir(cell)
        tracer = Tracer(
            directory=directory,
            pyproject=read_pyproject(directory),
            is_archive=self._matrix.builds_archive(cell),
            cmake_directories=[directory, self._matrix.source_root(cell)],
        )
        trace = tracer.trace(scenario)
        if not trace.compiles and (directory / "CMakeLists.txt").is_file():
            # The package only wraps a library, which a command of the matrix has CMake build first.
            tracer = replace(tracer, is_archive=True)
            trace = tracer.trace(scenario)
        if not cell.targets or trace.signs_of(cell.backend):
            return trace

        # A GPU cell's build is turned on somehow, even if not by a setting that is seen here.
        key = (cell.project_key, cell.backend)
        if key not in self._switches:
            is_quick = len(trace.scripts) <= _MOST_SCRIPTS_TO_TRY_SWITCHES
            self._switches[key] = find_switches(tracer, scenario) if is_quick else []
        return tracer.trace(scenario.given({each.key: each.on for each in self._switches[key]}))
