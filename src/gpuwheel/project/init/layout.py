"""Find what is to be built in a directory, and how much around it the build needs."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.text import first_few
from gpuwheel.project.init.remarks import Remarks
from gpuwheel.project.init.sources import SourceFacts, is_auxiliary, is_vendored, read_sources
from gpuwheel.project.init.tracing.build import Tracer
from gpuwheel.project.init.tracing.trace import Scenario, Trace, is_file
from gpuwheel.project.listing import list_project
from gpuwheel.project.pyproject import read_pyproject
from gpuwheel.project.repository import repository_root

_DEEPEST_PACKAGE = 3
# Outside a repository, nothing marks the top of the sources.
_MOST_LEVELS_UP = 3


@dataclass(frozen=True)
class _Tree:
    top: Path
    files: tuple[Path, ...]

    def holders_of(self, *names: str) -> list[Path]:
        """Return the project's own directories that hold such a file, the shallowest first."""
        found = [
            file.parent
            for file in self.files
            if file.name in names and not is_auxiliary(file) and not is_vendored(file)
        ]
        ordered = sorted(set(found), key=lambda path: (len(path.parts), path))
        return [self.top / path for path in ordered if len(path.parts) <= _DEEPEST_PACKAGE]

    def tracer(self, directory: Path, *, is_archive: bool = False) -> Tracer:
        with_cmake = self.holders_of("CMakeLists.txt")
        return Tracer(
            directory=directory,
            pyproject=read_pyproject(directory),
            is_archive=is_archive,
            cmake_directories=[
                *(path for path in with_cmake if path.is_relative_to(directory)),
                *directory.parents[:_MOST_LEVELS_UP],
            ],
        )


def find_build(top: Path, scenario: Scenario, remarks: Remarks) -> Tracer:
    """Choose the directory's own package, else the one package below it, else its CMake project.

    A package that compiles nothing gives way to a CMake project that does.
    """
    if not top.is_dir():
        raise InputError("there is no such directory", where=Location(top))
    tree = _Tree(top, list_project(top).files)
    has_cmake = is_file(top / "CMakeLists.txt")
    if _is_package(top):
        package = tree.tracer(top)
        if not has_cmake or _may_compile(package, scenario):
            return package
        remarks.guessed(
            "The Python package compiles nothing, so the matrix builds the CMake project beside "
            "it, as an archive. For a wheel of the package, remove `artifact`.",
            Location(top / "CMakeLists.txt"),
        )
        return tree.tracer(top, is_archive=True)

    below = [path for path in tree.holders_of("pyproject.toml", "setup.py") if _is_package(path)]
    packages = [tree.tracer(path) for path in below]
    compiled = [package for package in packages if _may_compile(package, scenario)]
    if has_cmake:
        packages = [package for package in compiled if not _only_binds(package, scenario)]
    elif compiled:
        packages = compiled
    names = first_few([package.directory.relative_to(top).as_posix() for package in packages])
    if len(packages) == 1:
        remarks.guessed(f"The package to build is taken to be the one in {names}.", Location(top))
        return packages[0]
    if has_cmake:
        if below:
            names = first_few([path.relative_to(top).as_posix() for path in below])
            remarks.guessed(
                "The matrix builds the CMake project, as an archive. For a wheel, run "
                f"`gpuwheel init` in {names}.",
                Location(top),
            )
        return tree.tracer(top, is_archive=True)
    if packages:
        raise InputError(
            f"the directory holds several packages: {names}",
            tip="Name the one to build, as in `gpuwheel init DIRECTORY`.",
            where=Location(top),
        )
    if is_file(top / "pyproject.toml"):
        return tree.tracer(top)
    raise InputError(
        "the directory holds no pyproject.toml or setup.py, and no CMakeLists.txt",
        tip="Run `gpuwheel init` in the project's directory, or name that directory.",
        where=Location(top),
    )


def _is_package(directory: Path) -> bool:
    """Tell a package from a pyproject.toml that only holds the settings of tools."""
    pyproject = read_pyproject(directory)
    return is_file(directory / "setup.py") or bool(
        {"build-system", "project"} & set(pyproject.data)
    )


def _may_compile(package: Tracer, scenario: Scenario) -> bool:
    trace = package.trace(scenario)
    names_cmake = "scikit" in package.pyproject.build_backend
    return trace.compiles or trace.uses_torch or bool(trace.unread) or names_cmake


def _only_binds(package: Tracer, scenario: Scenario) -> bool:
    """Say whether a package seems to leave the GPU to a library that is built beforehand."""
    trace = package.trace(scenario)
    runs_cmake = any(script.name == "CMakeLists.txt" for script in trace.scripts)
    asks_for_gpu = any(re.search(r"(?i)cuda|gpu", key.name) for key in trace.inputs)
    return not (runs_cmake or asks_for_gpu or trace.gpu_signs or trace.uses_torch)


def find_sources(
    tracer: Tracer, traces: Sequence[Trace], remarks: Remarks
) -> tuple[Path, SourceFacts]:
    """Return the directory that must be copied for the build, and what its sources include."""
    package = tracer.directory
    named = {path for trace in traces for path in (*trace.paths(), *trace.scripts)}
    for text in re.findall(r"""["'](\.\./[^"'*]*)""", tracer.pyproject.text):
        path = Path(os.path.normpath(package / text))
        if os.path.exists(path):  # noqa: PTH110
            named.add(path)

    sources = read_sources(_source_root(package, named), package, named)
    root = _source_root(package, named | sources.files)
    if root != package:
        above = min(path for path in named | sources.files if _is_beside(path, package, root))
        remarks.guessed(
            f"The build uses {os.path.relpath(above, package)}, outside the package, so "
            "`source-root` is set."
        )
    return root, sources


def _is_beside(path: Path, package: Path, limit: Path) -> bool:
    """Say whether a path is outside the package. A directory above it is only on the way to one."""
    is_related = path.is_relative_to(package) or path in package.parents
    return path.is_relative_to(limit) and not is_related


def _source_root(directory: Path, used: Iterable[Path]) -> Path:
    """Return the lowest directory that holds the package and the files above it that it uses."""
    limit = repository_root(directory)
    if limit is None:
        limit = [directory, *directory.parents[:-1]][: _MOST_LEVELS_UP + 1][-1]
    outside = [path for path in used if _is_beside(path, directory, limit)]
    return Path(os.path.commonpath([directory, *outside]))
