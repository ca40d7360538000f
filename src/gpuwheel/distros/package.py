"""Describe a project as every distro's recipe needs it."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.core.library_names import LibraryName
from gpuwheel.distros.sources.identity import PackageIdentity, checked_paths
from gpuwheel.distros.sources.implied_settings import calls_hipcc
from gpuwheel.distros.sources.modules import guess_modules
from gpuwheel.distros.sources.shape import Shape, TracedNeeds, shape_of, trace_needs
from gpuwheel.distros.switches import OfferedBackend, offered_backends
from gpuwheel.distros.trees.combining import InstallTrees, carried_over, combine_trees, typed_tree
from gpuwheel.distros.trees.model import BuiltTree, build_name
from gpuwheel.project.metadata import read_metadata
from gpuwheel.project.smoke_tests import find_pytest_settings

# PyTorch's other libraries, such as libshm, have names that any project might choose.
_PYTORCH_STEMS = ("torch", "torch_*", "c10", "c10_*")


@dataclass(frozen=True)
class Package(PackageIdentity):
    """All that a recipe says of a project, whatever the distro. Templates see it as `package`."""

    built: Mapping[str, BuiltTree] = field(default_factory=dict, kw_only=True)
    """What real builds have installed, by `build_name`. See `file_lists.gathering`."""
    unused_builds: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """Why the wheelhouse's artifact was not read, as a sentence, by `build_name`."""
    ignores_file_lists: bool = field(default=False, kw_only=True)
    """Whether `trees` is to be empty, whatever builds and keys say."""

    def provisional(self) -> Self:
        """Return the package as for a recipe that takes whatever its build installs."""
        return replace(self, ignores_file_lists=True)

    # What it installs.

    @functools.cached_property
    def shape(self) -> Shape:
        """Whether the recipe builds a Python package, a CMake project, or one after the other."""
        return shape_of(self.directory, self.table, self.cells)

    @property
    def has_python(self) -> bool:
        """Whether the project has a Python package."""
        return self.shape != "cmake"

    @property
    def runs_cmake(self) -> bool:
        """Whether the recipe itself runs CMake, and does not leave that to a build back end."""
        return self.shape != "python"

    @functools.cached_property
    def trees(self) -> InstallTrees:
        """What each back end installs, as far as builds or the matrix's keys say."""
        if self.ignores_file_lists:
            return combine_trees(self.cells, {}, None, self.table)
        typed = typed_tree(self.table, self._headers_without_build) if self.table.library else None
        built = {name: carried_over(each, str(self.version)) for name, each in self.built.items()}
        return combine_trees(self.cells, built, typed, self.table)

    @property
    def sonames(self) -> tuple[str, ...]:
        """The public libraries that plain CMake is known to install, for any back end."""
        if not self.runs_cmake:
            return ()
        return self.table.library or self.trees.everything.sonames

    @property
    def headers(self) -> list[str]:
        """The files and directories that CMake installs under include/."""
        if self.table.headers is None and self.trees:
            return [path.name for path in self.trees.everything.of("header")]
        return self._headers_without_build

    @property
    def _headers_without_build(self) -> list[str]:
        if self.table.headers is not None:
            return checked_paths(self.table.headers)
        return checked_paths(sorted(path.name for path in self.directory.glob("include/*")))

    @functools.cached_property
    def modules(self) -> list[str]:
        """The Python package's top-level modules. With no key and no build, they are a guess."""
        if self.table.modules:
            return checked_paths(self.table.modules)
        built = {name for known in self._built_trees for name in known.tree.modules}
        return checked_paths(
            sorted(built) or guess_modules(self.directory, self.info.name or self.name)
        )

    # What it needs.

    @functools.cached_property
    def dependencies(self) -> list[Requirement]:
        """The Python packages that the project needs at run time."""
        if not self.has_python:
            return []
        stated = self.info.dependencies or self._traced.dependencies
        # A script may compute more than can be seen without running it. The first build is the
        # default back end's, if that has been built.
        built = [
            Requirement(text) for known in self._built_trees[:1] for text in known.tree.requirements
        ]
        dependencies = _with_others(stated, built)
        if self.uses_pytorch:
            dependencies = _with_others(dependencies, [Requirement("torch")])
        return dependencies

    @functools.cached_property
    def build_requires(self) -> list[Requirement]:
        """The Python packages that the build needs, whether or not the project declares them."""
        requirements = self._stated_build_requires
        if self.has_python:
            requirements = _with_others(requirements, self._traced.build_requires)
        if self.uses_pytorch:
            requirements = _with_others(requirements, [Requirement("torch")])
        return requirements

    @property
    def _stated_build_requires(self) -> list[Requirement]:
        if not self.has_python:
            return []
        from_matrix = [Requirement(text) for text in self.default_cell.settings.build_requires]
        return [
            *read_metadata(self.directory).build_requires,
            *self.info.setup_requires,
            *from_matrix,
        ]

    @functools.cached_property
    def uses_pytorch(self) -> bool:
        """Whether the project is built against PyTorch, as an extension of it is."""
        if any(cell.torch_choice for cell in self.cells):
            return True
        if "torch" in _names_of(self._stated_build_requires) or self._traced.uses_pytorch:
            return True
        stems = [LibraryName.of(name).stem for name in self.linked_libraries]
        return any(fnmatchcase(stem, pattern) for stem in stems for pattern in _PYTORCH_STEMS)

    @property
    def needs_pytorch(self) -> bool:
        """Whether the installed package needs PyTorch, even if its build does not."""
        needed = [each for each in self.dependencies if "extra" not in str(each.marker)]
        return self.uses_pytorch or "torch" in _names_of(needed)

    @property
    def uses_hipblaslt(self) -> bool:
        """Whether the matrix or the sources ask for hipBLASLt, or a build has used it."""
        trees = [known.tree for known in self._built_trees]
        stems = {LibraryName.of(name).stem for tree in trees for name in tree.linked + tree.opened}
        return self.asks_for_hipblaslt or bool(stems & set(backends.get("rocm").libraries.lt_stems))

    def toolkit_libraries(self, backend: str) -> list[str]:
        """Return the values of `libraries` that a back end's build needs.

        To the matrix's own come those that the sources include, that a build has linked, and that
        PyTorch's headers include. The matrix's default is dropped once a build shows no use of it.
        """
        if not backends.get(backend).has_gpu:
            return []
        names = set(self._traced.libraries.get(backend, ()))
        if self.uses_pytorch:
            names.update(pytorch.TOOLKIT_LIBRARIES)

        used: list[str] = []
        for cell in self.cells:
            if cell.backend != backend:
                continue
            known = self.built.get(build_name(cell))
            if known:
                used += known.tree.linked
            is_settled = known and known.is_checked and not known.tree.opened
            if "libraries" in cell.settings.model_fields_set or not is_settled:
                names.update(cell.build_libraries)

        stems = [LibraryName.of(name).stem for name in used]
        for name, signs in backends.get(backend).toolkit.library_signs().items():
            if any(signs.is_linked_as(stem) for stem in stems):
                names.add(name)
        return sorted(names)

    @property
    def required_by_build_files(self) -> list[str]:
        """The other packages that CMake or meson must find. `system_packages` has their names."""
        return self._traced.packages

    @functools.cached_property
    def calls_hipcc(self) -> bool:
        """Whether the ROCm build may run hipcc itself, which then needs HCC_AMDGPU_TARGET."""
        rocm = self.backends.get("rocm")
        if not rocm:
            return False
        values = [setting.value for setting in rocm.settings]
        return calls_hipcc(self.directory, [*values, *rocm.cell.settings.before_build])

    @property
    def linked_by_build_files(self) -> list[str]:
        """The libraries that the build files link by name, other than those that it bundles."""
        bundled = {code.name.lower() for code in self.bundled}
        return [name for name in self._traced.linked if name not in bundled]

    @property
    def linked_libraries(self) -> list[str]:
        """The libraries from elsewhere that any build has linked, as in libcurl.so."""
        return sorted({name for known in self._built_trees for name in known.tree.linked})

    @property
    def _built_trees(self) -> list[BuiltTree]:
        """The trees of the settings that the recipe offers, the default's first."""
        names = [build_name(cell) for cell in self.cells]
        return [self.built[name] for name in names if name in self.built]

    @functools.cached_property
    def _traced(self) -> TracedNeeds:
        return trace_needs(self.directory, self.shape, self.table, self.cells)

    # How it is built.

    @functools.cached_property
    def backends(self) -> dict[str, OfferedBackend]:
        """The back ends that the recipe offers, by name. The first is the default."""
        return offered_backends(
            self.cells,
            self.table,
            uses_pytorch=self.uses_pytorch,
            uses_cmake=self.uses_cmake,
            uses_hipblaslt=self.uses_hipblaslt,
            directory=self.directory,
        )

    @property
    def uses_cmake(self) -> bool:
        """Whether the build needs CMake, directly or through a Python build back end."""
        return self.runs_cmake or self._traced.uses_cmake

    @property
    def python_env(self) -> dict[str, str]:
        """The environment variables for building the Python package.

        They make it leave the library, and the stripping of debug symbols, to the distro.
        """
        if self.table.python_env is not None:
            return self.table.python_env
        if self.info.backend != "scikit_build_core":
            return {}
        if self.runs_cmake:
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


def _names_of(requirements: Iterable[Requirement]) -> set[str]:
    return {canonicalize_name(requirement.name) for requirement in requirements}


def _with_others(first: list[Requirement], more: Iterable[Requirement]) -> list[Requirement]:
    """Add the requirements for packages that the first list needs at most for an extra."""
    present = _names_of(each for each in first if "extra" not in str(each.marker))
    return [*first, *(each for each in more if canonicalize_name(each.name) not in present)]
