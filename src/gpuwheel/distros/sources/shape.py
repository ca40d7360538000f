"""Tell from a project's files, with no build, how it is built and what that build needs.

The build files are followed as `gpuwheel init` follows them, and never run.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.core.errors import InputError
from gpuwheel.core.package_data import load_table
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.recipe_table import Recipe
from gpuwheel.project.init.libraries import is_toolkit_library, used_libraries
from gpuwheel.project.init.remarks import Remarks
from gpuwheel.project.init.requirements import declared_needs, missing_build_requires
from gpuwheel.project.init.sources import SourceFacts, is_auxiliary, read_sources
from gpuwheel.project.init.tracing.build import Tracer
from gpuwheel.project.init.tracing.trace import BuildInput, Scenario, Trace, is_file
from gpuwheel.project.pyproject import Pyproject, read_pyproject

logger = logging.getLogger(__name__)

Shape = Literal["python", "cmake", "cmake-and-python"]
"""How a recipe builds a project.

- "python": its Python build back end builds everything, even if that runs CMake.
- "cmake": it is a plain CMake project, with no Python package.
- "cmake-and-python": CMake installs its libraries, and a pure Python package calls them.
"""

# These build back ends compile nothing unless a script or a plug-in tells them to.
_PLAIN_BACK_END = re.compile(r"(setuptools|hatchling|flit_core|poetry|pdm|uv_build)\b")
_COMPILING_REQUIREMENT = re.compile(r"cmake|scikit|ninja|meson|cython|bind|rust|cffi", re.I)


def shape_of(directory: Path, table: Recipe, cells: Sequence[Cell]) -> Shape:
    """Decide the shape of the project in a directory. Raise InputError if it has none."""
    settings = cells[0].settings
    pyproject = read_pyproject(directory)
    has_cmake = (directory / "CMakeLists.txt").exists()
    if settings.artifact == "archive":
        return "cmake"
    if not (_has_python_package(pyproject) or settings.artifact == "wheel"):
        if not (has_cmake or table.library):
            raise InputError(
                "the project has no Python package and no CMakeLists.txt",
                tip="A recipe builds at the top of the project. Check `path` under [project].",
            )
        return "cmake"
    if table.library:
        return "cmake-and-python"
    if has_cmake and not table.modules and _package_ignores_cmake(pyproject, cells):
        logger.debug("the Python package compiles nothing, so the CMake project is packaged")
        return "cmake"
    return "python"


def leaves_python_package_out(directory: Path, shape: Shape, cell: Cell) -> bool:
    """Say whether a Python package was taken for the project's tools, though no key says so."""
    is_guessed = shape == "cmake" and cell.settings.artifact is None
    return is_guessed and _has_python_package(read_pyproject(directory))


def _has_python_package(pyproject: Pyproject) -> bool:
    """Tell a package from a pyproject.toml that only holds the settings of tools."""
    if {"build-system", "project"} & pyproject.data.keys():
        return True
    return any(pyproject.path.with_name(name).exists() for name in ("setup.py", "PKG-INFO"))


def _package_ignores_cmake(pyproject: Pyproject, cells: Sequence[Cell]) -> bool:
    """Say whether building the Python package would certainly leave CMake out."""
    if any(cell.settings.artifact or cell.settings.before_build for cell in cells):
        return False
    # Whatever a script does, and whatever is published as an sdist, is a package in its own right.
    if any(pyproject.path.with_name(name).exists() for name in ("setup.py", "PKG-INFO")):
        return False
    if not _PLAIN_BACK_END.match(pyproject.build_backend):
        return False
    if _COMPILING_REQUIREMENT.search(str(pyproject.table("build-system").get("requires", ""))):
        return False
    trace = _trace(pyproject, cells[0], Recipe.empty(), is_cmake=False)
    return not (trace.scripts or trace.compiles)


@dataclass(frozen=True, kw_only=True)
class TracedNeeds:
    """What a project's build files and sources show that its build needs."""

    uses_pytorch: bool
    uses_cmake: bool
    """Whether it may run CMake. A CMakeLists.txt that is only for users of C++ does not count."""
    build_requires: list[Requirement]
    """The Python packages that the build imports, and that pyproject.toml does not declare."""
    dependencies: list[Requirement]
    """The Python packages that it requires at run time, wherever it states them."""
    libraries: dict[str, list[str]]
    """The values of `libraries` that it includes or links, by back end."""
    packages: list[str]
    """What else CMake or meson is certain to require, such as CURL."""
    linked: list[str]
    """The libraries that it is certain to link, its own among them, as in "numa"."""


def trace_needs(directory: Path, shape: Shape, table: Recipe, cells: Sequence[Cell]) -> TracedNeeds:
    """Follow the project's build in each of a recipe's cells."""
    pyproject = read_pyproject(directory)
    traces = [_trace(pyproject, cell, table, is_cmake=shape != "python") for cell in cells]
    libraries: dict[str, list[str]] = {}
    for cell, trace in zip(cells, traces, strict=True):
        if cell.version and cell.backend not in libraries:
            sources = read_sources(directory, directory, {*trace.paths(), *trace.scripts})
            libraries[cell.backend] = used_libraries(cell.backend, trace, sources)
            if trace.torch_extensions and cell.backend == "rocm":
                libraries[cell.backend] += _libraries_after_hipify(trace, sources)

    build_requires: list[str] = []
    dependencies: list[Requirement] = []
    if shape == "python":
        declared = declared_needs(pyproject, traces[0])
        build_requires = missing_build_requires(traces, declared, Remarks())
        dependencies = declared.to_run
    needs = TracedNeeds(
        uses_pytorch=any(trace.uses_torch for trace in traces),
        uses_cmake=_may_run_cmake(pyproject, traces, cells),
        build_requires=[Requirement(text) for text in build_requires],
        dependencies=dependencies,
        libraries=libraries,
        packages=_required_packages(traces),
        linked=sorted({name for trace in traces for name in trace.linked if trace.linked[name]}),
    )
    logger.debug("the build files show %s", needs)
    return needs


def _libraries_after_hipify(trace: Trace, sources: SourceFacts) -> list[str]:
    """List what CUDA sources use of ROCm, once PyTorch has translated them during the build."""
    offered = backends.get("rocm").toolkit.library_signs()
    libraries = [name for name in used_libraries("cuda", trace, sources) if name in offered]
    if any(header.startswith("cub/") for header in sources.headers):
        libraries.append("cub")
    return libraries


def _required_packages(traces: Sequence[Trace]) -> list[str]:
    table = load_table("gpuwheel.project.init", "names")["packages"]
    # Every recipe has a compiler and what comes with it, and asks for Python's packages itself.
    supplied = {*table["present"], *table["pypi"]} - {"git", "pkgconfig"}
    names: set[str] = set()
    for trace in traces:
        names.update(name for name, (_, is_certain) in trace.packages.items() if is_certain)
    return sorted(
        name for name in names if name.lower() not in supplied and not is_toolkit_library(name)
    )


def _may_run_cmake(pyproject: Pyproject, traces: Sequence[Trace], cells: Sequence[Cell]) -> bool:
    if any(script.name == "CMakeLists.txt" for trace in traces for script in trace.scripts):
        return True
    if not pyproject.path.with_name("CMakeLists.txt").exists():
        return False
    # Only a plain setuptools build of extension modules is sure enough to do without.
    is_plain = all(trace.has_extension and not trace.unread for trace in traces)
    if not is_plain or any(cell.settings.before_build for cell in cells):
        return True
    texts = [path.read_bytes() for trace in traces for path in trace.scripts if is_file(path)]
    return any(b"cmake" in text.lower() for text in [*texts, pyproject.text.encode()])


def _trace(pyproject: Pyproject, cell: Cell, table: Recipe, *, is_cmake: bool) -> Trace:
    directory = pyproject.path.parent
    with_cmake = [path.parent.relative_to(directory) for path in directory.glob("*/CMakeLists.txt")]
    below = [directory / path for path in sorted(with_cmake) if not is_auxiliary(path / "file")]
    tracer = Tracer(
        directory=directory,
        pyproject=pyproject,
        is_archive=is_cmake,
        cmake_directories=[directory, *below],
    )
    values = {BuildInput("env", name): value for name, value in cell.settings.env.items()}
    values |= {BuildInput("cmake", name): value for name, value in cell.settings.cmake.items()}
    # A value under [recipe] is still a template. Only a plain one can be followed.
    values |= {BuildInput("env", name): text for name, text in table.env.items() if "{" not in text}
    values |= {
        BuildInput("cmake", name): text for name, text in table.cmake.items() if "{" not in text
    }
    newest = pytorch.releases()[max(pytorch.releases())]
    scenario = Scenario(
        backend=cell.backend,
        toolkit=cell.version or newest.pypi_cuda,
        torch=cell.torch or newest.version,
        targets=cell.targets,
        arch=cell.arch,
        sees_gpu=bool(cell.version),
    )
    return tracer.trace(scenario.given(values))
