"""Distro packages: recipes that are rendered from the matrix, and built in a container.

A recipe is the set of files from which a distro's own tool builds packages: an RPM spec, an ebuild
or a debian/ directory. Each distro is a package here, and `base.Distro` defines what it answers.

Start with `recipes` for the steps of `gpuwheel recipe`. The packages that are no distro's are:

- `sources`, for what the project's files say of it;
- `trees` and `file_lists`, for what a build installs, and for which builds a recipe may trust;
- `updates` and `merge`, for writing over an earlier recipe, and `v0_1` for one of gpuwheel 0.1.0;
- `builds`, for `--build`.
"""

import functools
from importlib import import_module

from gpuwheel.core import registry
from gpuwheel.distros.base import Distro


@functools.cache
def get(name: str) -> Distro:
    """Return the distro that is registered under this name."""
    if name not in registry.DISTROS:
        raise LookupError(f"no distro is registered as '{name}'")
    distro: Distro = import_module(f"{__name__}.{name}.distro").DISTRO
    return distro
