"""Work out how distutils-r1.eclass is to build a project's Python package."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpuwheel.core.errors import InputError
from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.ebuild import gentoo, spelling
from gpuwheel.distros.package import Package
from gpuwheel.distros.switches import SYMBOL_MARK, BuildSetting
from gpuwheel.project.pyproject import read_pyproject

# The eclass refuses to install packages of these names.
_FORBIDDEN_PACKAGES = ("examples", "test", "tests")


@dataclass(frozen=True, kw_only=True)
class PythonBuild:
    """The choices for distutils-r1.eclass."""

    backend: str
    """The value of DISTUTILS_USE_PEP517."""
    pythons: list[str]
    is_single: bool
    """Whether the package is built for one Python, as those that need PyTorch must be."""
    environment: dict[str, str]
    """The variables for the build back end, apart from those that the eclass sets itself."""
    lacks_setup_py: bool
    """Whether the eclass needs a setup.py to take setuptools for the default back end."""
    stray_packages: list[str]
    """The packages that the build installs by accident."""


def plan_python_build(recipe: DistroRecipe) -> PythonBuild:
    """Make the choices for a project that has a Python package."""
    package = recipe.package
    pyproject = read_pyproject(package.directory)
    build_system = pyproject.table("build-system")
    backend = "setuptools"
    if "build-backend" in build_system:
        backend = gentoo.facts()["build-backends"].get(pyproject.build_backend, "standalone")
        # The eclass passes a project's own config settings only to a standalone back end.
        if "backend-path" in build_system or config_settings(package):
            backend = "standalone"

    environment = package.python_env
    is_handled_by_eclass = backend == "scikit-build-core" and not package.runs_cmake
    if is_handled_by_eclass and package.table.python_env is None:
        environment = {}

    script = package.directory / "setup.py"
    strays = []
    takes_every_package = script.is_file() and b"find_packages()" in script.read_bytes()
    if takes_every_package and "packages" not in pyproject.table("tool", "setuptools"):
        strays = [
            name
            for name in _FORBIDDEN_PACKAGES
            if (package.directory / name / "__init__.py").exists()
        ]
    return PythonBuild(
        backend=backend,
        pythons=supported_pythons(recipe),
        is_single=_needs_single_python(recipe),
        environment=environment,
        lacks_setup_py="build-backend" not in build_system and not script.exists(),
        stray_packages=strays,
    )


def supported_pythons(recipe: DistroRecipe) -> list[str]:
    """List those of Gentoo's Pythons whose latest patch release the project accepts."""
    offered = gentoo.pythons(recipe)
    accepted = recipe.package.info.requires_python
    supported = [python for python in offered if f"{python}.99" in accepted]
    if not supported:
        raise InputError(
            f"the project requires Python {accepted}, and Gentoo has {', '.join(offered)}",
            tip="If Gentoo has more by now, name its repository with `distro-files` under "
            "[recipe.ebuild].",
        )
    return supported


def python_compat(pythons: Iterable[str]) -> str:
    """Spell the words of PYTHON_COMPAT, as a range if they have no gap."""
    minors = [int(version.partition(".")[2]) for version in pythons]
    if len(minors) > 1 and minors[-1] - minors[0] == len(minors) - 1:
        return f"python3_{{{minors[0]}..{minors[-1]}}}"
    return " ".join(f"python3_{minor}" for minor in minors)


def config_settings(package: Package) -> list[BuildSetting]:
    """List the config settings that any back end of the recipe has."""
    return [
        setting
        for offered in package.backends.values()
        for setting in (*offered.settings, *offered.with_lt, *offered.without_lt)
        if setting.table == "config"
    ]


def config_json(settings: Iterable[BuildSetting]) -> str:
    """Write the config settings among these as JSON, with their target symbols kept."""
    values: dict[str, list[str]] = {}
    for setting in settings:
        if setting.table == "config":
            values.setdefault(setting.name, []).append(setting.value)
    if not values:
        return ""
    text = json.dumps({name: each[0] if len(each) == 1 else each for name, each in values.items()})
    # The first alternative steps over an escaped backslash.
    return re.sub(r"(\\\\)|\\u0000", lambda match: match[1] or SYMBOL_MARK, text)


def _needs_single_python(recipe: DistroRecipe) -> bool:
    if not spelling.block_may_hold(recipe, "inherit", "DISTUTILS_SINGLE_IMPL"):
        return False
    package = recipe.package
    requirements = [*package.dependencies, *package.build_requires]
    if package.tests:
        requirements += package.test_requires
    needed = {spelling.package_of(atom) for atom in recipe.names.python(requirements)}
    return package.needs_pytorch or not needed.isdisjoint(gentoo.facts()["single-python-packages"])
