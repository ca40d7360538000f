"""What `gpuwheel build` gives a cell unasked, and a recipe must therefore state."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuwheel import backends
from gpuwheel.distros.sources.project_copy import ProjectCopy
from gpuwheel.matrix.cell import Cell

_BUILD_FILES = ("setup.py", "pyproject.toml", "CMakeLists.txt", "cmake/*.cmake", "meson.build")
_OWN_VARIABLES = {
    "GPUWHEEL_BACKEND": "{{ backend }}",
    "GPUWHEEL_LT": "{{ lt }}",
    "GPUWHEEL_TARGETS": "{{ targets }}",
}
# HIP's package reads GPU_TARGETS, and any package that is built on HIP may load it.
_MAY_FIND_HIP = re.compile(r"(?i)\b(find_package|FetchContent_\w+)\s*\(|\bhip::")
# CMake 4 refuses a project that asks for less than 3.5, unless it also names a newer version.
_ASKS_FOR_OLD_CMAKE = re.compile(
    r"(?im)^\s*cmake_minimum_required\s*\(\s*VERSION\s+(2\.[0-9]+|3\.[0-4])(\.[0-9]+)*[\s)]"
)
_CMAKE_RUNS_HIPCC = re.compile(r"(?i)\b(set\s*\(\s*CMAKE_\w+_COMPILER|COMMAND)\s[^)]*hipcc")


@dataclass(frozen=True)
class ImpliedSettings:
    """Environment variables and CMake variables, as templates. A matrix may replace any."""

    env: dict[str, str]
    cmake: dict[str, str]


def implied_settings(
    cell: Cell, directory: Path | None, *, uses_pytorch: bool, uses_cmake: bool
) -> ImpliedSettings:
    """Return the variables that tell the project in `directory` its targets and its back end."""
    backend = backends.get(cell.backend)
    env = backend.build.target_environment(_template)
    if not uses_pytorch:
        for name in backend.build.pytorch_target_variables:
            del env[name]
    elif backend.has_gpu:
        # An extension's setup.py builds for the CPU alone if it sees no GPU, unless this is set.
        # PyTorch calls ROCm's devices CUDA too.
        env["FORCE_CUDA"] = "1"
    if directory is None:
        return ImpliedSettings(env, {})

    files = ProjectCopy(directory)
    text = "\n".join([files.texts_matching(*_BUILD_FILES), *cell.settings.before_build])
    env |= {name: template for name, template in _OWN_VARIABLES.items() if name in text}
    if not uses_cmake or not files.cmake_files:
        return ImpliedSettings(env, {})
    if _ASKS_FOR_OLD_CMAKE.search(files.text_of("CMakeLists.txt")):
        env["CMAKE_POLICY_VERSION_MINIMUM"] = "3.5"
    cmake_text = "\n".join([text, *(files.text_of(name) for name in files.cmake_files)])
    cmake = {
        name: _template(dialect)
        for name, dialect in backend.build.cmake_target_variables.items()
        if _may_read(name, cmake_text)
    }
    return ImpliedSettings(env, cmake)


def calls_hipcc(directory: Path, settings: Iterable[str]) -> bool:
    """Say whether a build may run hipcc itself, by its files or by these settings and commands.

    Such a build need not pass any targets, and hipcc then builds for gfx906 or for the builder's
    own GPU. `gpuwheel build` supplies the targets through its compiler shim.
    """
    files = ProjectCopy(directory)
    if any("hipcc" in text for text in [*settings, files.texts_matching("setup.py", "Makefile")]):
        return True
    return any(_CMAKE_RUNS_HIPCC.search(files.text_of(name)) for name in files.cmake_files)


def _may_read(variable: str, cmake_text: str) -> bool:
    """Say whether a CMake variable may be read, since Portage reports each one that is not."""
    if variable.startswith("CMAKE_") or re.search(rf"\b{variable}\b", cmake_text):
        return True
    return variable == "GPU_TARGETS" and bool(_MAY_FIND_HIP.search(cmake_text))


def _template(dialect: str) -> str:
    # Both of PyTorch's dialects share one symbol in a recipe.
    return f"{{{{ targets.{dialect.removesuffix('_unchecked')} }}}}"
