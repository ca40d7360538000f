"""Describe a project as every distro's recipe needs it."""

import functools
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.errors import InputError
from gpuwheel.distros.identity import PackageIdentity, checked_paths
from gpuwheel.distros.switches import OfferedBackend, offered_backends
from gpuwheel.project.metadata import read_metadata
from gpuwheel.project.smoke_tests import find_pytest_settings


@dataclass(frozen=True)
class Package(PackageIdentity):
    """All that a recipe says of a project, whatever the distro. Templates see it as `package`."""

    # What it installs.

    @property
    def sonames(self) -> tuple[str, ...]:
        """The libraries that plain CMake installs. With none, all is in the Python package."""
        if not self.table.library and not self.has_python:
            tip = 'Name what CMake installs under [recipe], as in library = "libfoo.so.1".'
            raise InputError("the project has no Python package", tip=tip)
        return self.table.library

    @property
    def headers(self) -> list[str]:
        """The files and directories that CMake installs under include/."""
        if self.table.headers is not None:
            return checked_paths(self.table.headers)
        return checked_paths(sorted(path.name for path in self.directory.glob("include/*")))

    @property
    def has_python(self) -> bool:
        """Whether the project has a Python package."""
        return self.info.is_python

    @property
    def modules(self) -> list[str]:
        """The Python package's top-level modules."""
        if self.table.modules:
            return checked_paths(self.table.modules)
        name = self.info.name or self.name
        return checked_paths([name.replace("-", "_")])

    @property
    def dependencies(self) -> list[Requirement]:
        """The Python packages that the project needs at run time."""
        return self.info.dependencies

    # How it is built.

    @functools.cached_property
    def backends(self) -> dict[str, OfferedBackend]:
        """The back ends that the recipe offers, by name. The first is the default."""
        names = [canonicalize_name(requirement.name) for requirement in self.build_requires]
        return offered_backends(self.cells, self.table, uses_pytorch="torch" in names)

    @property
    def uses_cmake(self) -> bool:
        """Whether the build needs CMake, directly or through a Python build back end."""
        return (self.directory / "CMakeLists.txt").exists()

    @functools.cached_property
    def build_requires(self) -> list[Requirement]:
        """The Python packages that the build needs, by pyproject.toml and by the matrix."""
        if not self.has_python:
            return []
        from_matrix = [Requirement(text) for text in self.default_cell.settings.build_requires]
        return [*read_metadata(self.directory).build_requires, *from_matrix]

    @property
    def python_env(self) -> dict[str, str]:
        """The environment variables for building the Python package.

        They make it leave the library, and the stripping of debug symbols, to the distro.
        """
        if self.table.python_env is not None:
            return self.table.python_env
        if self.info.backend != "scikit_build_core":
            return {}
        if self.sonames:
            return {"SKBUILD_WHEEL_CMAKE": "false"}
        return {"SKBUILD_CMAKE_BUILD_TYPE": "RelWithDebInfo", "SKBUILD_INSTALL_STRIP": "false"}

    # How it is tested.

    @functools.cached_property
    def tests(self) -> list[str]:
        """The smoke tests' files and directories, their conftest.py files and pytest's settings."""
        named = [Path(name) for name in self.default_cell.settings.smoke]
        tests = [path for path in named if (self.directory / path).exists()]
        paths = list(tests)
        for test in tests:
            for parent in test.parents:
                if (self.directory / parent / "conftest.py").exists():
                    paths.append(parent / "conftest.py")
        settings = find_pytest_settings(self.directory, tests)
        if settings:
            paths.append(Path(settings.file))
        return checked_paths([path.as_posix() for path in dict.fromkeys(paths)])

    @property
    def test_requires(self) -> list[Requirement]:
        """The Python packages that the smoke tests need."""
        texts = ["pytest", *self.default_cell.settings.smoke_requires]
        return [Requirement(text) for text in texts]
