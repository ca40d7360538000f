"""The [recipe] table of a matrix file. Its docstrings go into the JSON schema."""

from typing import TYPE_CHECKING, Any

from pydantic import create_model

from gpuwheel.core import registry
from gpuwheel.matrix import values
from gpuwheel.matrix.matchers import EVERY_CELL, Match
from gpuwheel.matrix.table import MatrixTable


class DistroTable(MatrixTable):
    """The settings for one distro's package format."""

    names: dict[str, values.Packages] = {}
    """The distro's packages for each dependency, such as rocm, hipblaslt or "python:numpy"."""
    build_requires: values.Packages = ()
    """Extra packages that the build needs."""
    requires: values.Packages = ()
    """Extra packages that are needed at run time."""
    blocks: dict[str, values.Text] = {}
    """Jinja text that replaces a block of the recipe's template. {{ super() }} gives the block's
    original text."""
    image: values.Text | None = None
    """The container image in which `recipe --build` runs. By default it is the distro's own. Leave
    it empty for one that is made from Debian, with imitations of any other distro's files."""
    distro_files: values.Text = ""
    """A directory, relative to this file, that holds the distro's real macros or eclasses. With
    them, `recipe --build` runs on Debian and needs no image of the distro."""


class _CommonRecipeKeys(MatrixTable):
    """The keys of [recipe] that apply to every distro."""

    cells: Match = EVERY_CELL
    """The Linux cells whose back ends and targets the recipes offer. By default, all of them."""
    name: values.Text = ""
    """The name of the package."""
    version: values.Text = ""
    """The version of the package."""
    summary: values.Text = ""
    """A description of the package in one line."""
    description: values.Text = ""
    """A longer description. By default it is the README's first paragraph of prose."""
    license: values.Text = ""
    """The licence, as an SPDX expression."""
    homepage: values.Text = ""
    """The URL of the project's home page."""
    maintainer: values.Text = ""
    """The packager, as "Name <email address>". Debian demands one."""
    source: values.Text = ""
    """The URL of the release archive, in which {{ version }} is replaced. By default an archive is
    made from the project's files."""
    patches: values.Texts = ()
    """Patch files, relative to this file. They are applied with -p1."""
    library: values.Sonames = ()
    """The sonames of the libraries that a plain CMake build installs. By default there are none,
    and everything goes into the Python package."""
    headers: values.FileNames | None = None
    """What CMake installs under include/. By default it is what the project's include/ holds."""
    devel_files: values.FileNames = ()
    """Other development files that CMake installs under the library directory, such as
    "cmake/foo"."""
    modules: values.FileNames = ()
    """The top-level modules of the Python package. The default is the package's name."""
    category: values.Category = ""
    """The Gentoo category. The default is sci-libs if there is a library, and dev-python if not."""
    check_on_cpu: values.Switch = False
    """Whether a GPU build passes the smoke tests without a GPU, so that the distro's build machines
    can run them."""
    cmake: values.CmakeVariables = {}
    """CMake variables that replace those of the same name in [project.cmake]."""
    env: values.EnvVariables = {}
    """Environment variables that replace those of the same name in [project.env]."""
    python_env: values.EnvVariables | None = None
    """If `library` is set, the environment variables that make the Python package's build leave the
    library out."""

    def for_distro(self, name: str) -> DistroTable:
        """Return the [recipe.<name>] table of a registered distro."""
        table: DistroTable = getattr(self, name)
        return table


def _distro_fields() -> dict[str, Any]:
    """Define a [recipe.<name>] table for each registered distro."""
    return {name: (DistroTable, DistroTable.empty()) for name in registry.DISTROS}


# As with BuildTable, a type checker sees only the fixed keys.
if TYPE_CHECKING:
    Recipe = _CommonRecipeKeys
else:
    Recipe = create_model(
        "Recipe",
        __base__=_CommonRecipeKeys,
        __doc__="Distro packages. What is not given here comes from pyproject.toml.",
        **_distro_fields(),
    )
