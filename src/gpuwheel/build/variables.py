"""The environment of a cell's build.

The user's own variables stay out, except for those that `pass-env` names and those by which the
`system` toolchain finds its compilers.
"""

import functools
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from gpuwheel import backends
from gpuwheel.backends.dialects import Dialects
from gpuwheel.core.reproducible import source_date_epoch
from gpuwheel.matrix.cell import Cell
from gpuwheel.toolchains.linux_cross.layout import meson_cross_file
from gpuwheel.toolchains.toolchain import Toolchain

# The matrix's `env` adds to these variables, with this separator, rather than replace them. A
# build cannot do without gpuwheel's own values.
_SEPARATORS = {"PATH": os.pathsep, "LDFLAGS": " ", "CMAKE_ARGS": " "}


def cell_variables(cell: Cell) -> dict[str, str]:
    """Return the variables that follow from the cell alone, whatever its toolchain."""
    backend = backends.get(cell.backend)
    spell_targets = functools.partial(backend.targets.spell, cell.targets)
    return {
        "GPUWHEEL_CELL": cell.id,
        "GPUWHEEL_BACKEND": cell.backend,
        "GPUWHEEL_VERSION": str(cell.version or ""),
        "GPUWHEEL_LT": cell.lt,
        "GPUWHEEL_TARGETS": str(Dialects(cell.targets)),
        "CMAKE_ARGS": _cmake_arguments(cell.settings.cmake),
        # These keep the machine, its user and the time out of the result.
        "SOURCE_DATE_EPOCH": str(source_date_epoch()),
        "LANG": "C.UTF-8",
        "PIP_NO_INDEX": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONNOUSERSITE": "1",
        "PYTHONUNBUFFERED": "1",
        "TZ": "UTC",
        **backend.build.target_environment(spell_targets),
    }


def build_variables(
    cell: Cell, toolchain: Toolchain, jobs: int, build_tree: Path
) -> dict[str, str]:
    """Return a build's whole environment. A variable whose value is empty is left unset."""
    variables = {
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs),
        "MAX_JOBS": str(jobs),
        # By default this directory's name is random or holds the Python version, and that name
        # would show in every file that is generated there.
        "SKBUILD_BUILD_DIR": str(build_tree),
        # CMake 4 refuses a project that asks for less, though nearly all of those still work.
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        **toolchain.variables(),
        **cell_variables(cell),
    }
    if cell.settings.conda:
        # CMake looks there by itself only if it is conda's own, and not one of PyPI's.
        prefix = toolchain.target_prefix
        if toolchain.request.on_windows_host:
            prefix /= "Library"
        prefixes = [variables.get("CMAKE_PREFIX_PATH"), str(prefix)]
        variables["CMAKE_PREFIX_PATH"] = os.pathsep.join(filter(None, prefixes))
    for name, value in cell.settings.env.items():
        if name not in _SEPARATORS or not variables.get(name):
            variables[name] = value
        elif value:
            variables[name] += _SEPARATORS[name] + value
    return {name: value for name, value in variables.items() if value}


def config_settings(
    cell: Cell, toolchain: Toolchain, back_end: str, jobs: int, build_tree: Path
) -> tuple[str, ...]:
    """Return the settings for a build back end, each as "name=value"."""
    settings = dict(cell.settings.config_settings)
    if back_end == "mesonpy":
        # It reads no variables. By default it builds in a directory with a random name, which it
        # deletes together with Meson's log.
        if "builddir" not in settings:
            settings.setdefault("build-dir", (str(build_tree),))
        settings["compile-args"] = (f"-j{jobs}", *settings.get("compile-args", ()))
        if toolchain.request.cross_arch:
            cross_file = f"--cross-file={meson_cross_file(toolchain)}"
            settings["setup-args"] = (cross_file, *settings.get("setup-args", ()))
    return tuple(f"{name}={value}" for name, values in settings.items() for value in values)


def _cmake_arguments(definitions: Mapping[str, str]) -> str:
    """Write the matrix's `cmake` table as -D options, leaving out those whose value is empty."""
    arguments = []
    for name, value in definitions.items():
        if not value:
            continue
        argument = f"-D{name}={value}"
        # Quote only where it is needed, since many a setup.py just splits CMAKE_ARGS on spaces.
        if re.search(r"""[\s'"\\#]""", value):
            argument = shlex.quote(argument)
        arguments.append(argument)
    return " ".join(arguments)
