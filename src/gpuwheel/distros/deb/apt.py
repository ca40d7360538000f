"""Install a build's dependencies on Debian.

The other distros use this too, since Debian stands in for any whose own image cannot be had.
"""

import shlex
from collections.abc import Iterable

from gpuwheel import backends
from gpuwheel.distros.base import ImageLayer, PackageBuild
from gpuwheel.matrix.cell import Cell

_COMPILERS = ["build-essential", "cmake", "ninja-build", "python3-dev"]


def debian_suite(cell: Cell) -> str:
    """Choose the Debian release in which to build a cell's packages."""
    # Writing a recipe needs no toolchain, and need not pay for importing the providers.
    from gpuwheel.toolchains.request import debian_suite_of

    if suite := debian_suite_of(cell):
        return suite
    # Only sid has hipBLASLt, but its glibc is too new for nvcc.
    return "sid" if cell.backend == "rocm" else "trixie"


def apt_layers(build: PackageBuild, tools: Iterable[str]) -> list[ImageLayer]:
    """Return the layers that install a build's dependencies, and a distro's packaging `tools`.

    The tools go into the last layer, so that all distros share the large ones before it.
    """
    groups = [_COMPILERS, *build.dependency_groups("deb"), ["ccache", *tools]]
    return [*_preferences_layers(build.cell), *(ImageLayer(apt_install(group)) for group in groups)]


def _preferences_layers(cell: Cell) -> list[ImageLayer]:
    """Have apt take the toolkit from a partial suite, such as experimental, as wheels do."""
    from gpuwheel.toolchains.debian import apt_preferences  # Only a build needs the toolchains.

    patterns = backends.get(cell.backend).toolkit.debian_patterns
    preferences = apt_preferences(debian_suite(cell), patterns)
    if not preferences:
        return []
    return [ImageLayer(f"printf %s {shlex.quote(preferences)} >/etc/apt/preferences.d/gpuwheel")]


def apt_install(packages: Iterable[str]) -> str:
    """Return the commands that install packages, which may have version bounds or alternatives."""
    words = shlex.join(sorted(set(packages)))
    return f"apt-get -q update; apt-get -qy satisfy --no-install-recommends {words}; apt-get clean"
