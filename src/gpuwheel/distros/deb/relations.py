"""Work out what a recipe needs from the rest of Debian, to build and to run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.deb import archive, build_habits, spelling
from gpuwheel.distros.deb.profiles import Profiles
from gpuwheel.distros.names import PackageNames
from gpuwheel.distros.sources.requirements import DistroDependency
from gpuwheel.distros.system_packages import system_packages

# Each is recommended or required as the cell's `lt` says, whatever a build has shown.
_LT_LINKS = {"rocm": "libhipblaslt.so", "cuda": "libcublasLt.so"}
_CUDA_MATH_LIBRARIES = ("blas", "fft", "rand", "solver", "sparse")
# The driver comes from outside the toolkit, under many names.
_DRIVER_LINK = re.compile(r"libcuda\.so|libnvidia-.*")
# libamdhip64-dev depends on these.
_COME_WITH_HIP = ("libamd-comgr-dev", "libhsa-runtime-dev")


@dataclass(frozen=True)
class OpenedLibraries:
    """The toolkit's libraries that a back end may open at run time, by their links' names.

    dpkg-shlibdeps sees only those that are linked. debian/rules asks dpkg which package has each
    of these, since that name holds a soname's number.
    """

    needed: list[str]
    optional: list[str]
    """Those that the project is not known to build against, and so can presumably do without."""
    unpackaged: list[str]
    """Those that Debian does not have."""


@dataclass(frozen=True)
class Relations:
    """A recipe's relations to other packages. Templates see it as `relations`."""

    recipe: DistroRecipe
    profiles: Profiles

    @property
    def build_depends(self) -> list[str]:
        """The entries of Build-Depends, apart from debhelper."""
        package = self.recipe.package
        names = self.recipe.names
        entries = self.unconditional_build_depends
        for backend, offered in package.backends.items():
            builds = self.profiles.builds_of(backend)
            entries += self.profiles.restricted(self._toolkit(backend), builds)
            if backend == "rocm" and offered.uses_hipblaslt:
                entries += self.profiles.restricted(names("hipblaslt"), [backend])
        if package.uses_pytorch:
            entries += self._for_each_pytorch(slice(None))
        return sorted(set(entries))

    @property
    def unconditional_build_depends(self) -> list[str]:
        """Those of them that do not depend on the back end."""
        package = self.recipe.package
        entries = [*self.recipe.table.build_requires, *system_packages(package, "deb").to_build]
        if package.uses_cmake:
            entries += self.recipe.names("cmake")
        if build_habits.may_leave_run_paths(package):
            entries.append("chrpath")
        return entries + self._python_build_depends()

    @property
    def python_depends(self) -> list[str]:
        """What the Python package depends on, with the bounds that dh_python3 would drop."""
        package = self.recipe.package
        entries = self.python(self._without_pytorch(package.dependencies))
        if package.uses_pytorch:
            return entries + self._for_each_pytorch(slice(1))
        if package.needs_pytorch:
            # PyTorch's flavours conflict with one another, and any of them will do.
            flavours = [self._pytorch(name)[:1] for name in ("cpu", *package.backends)]
            alternatives = dict.fromkeys(name for flavour in flavours for name in flavour)
            entries += [" | ".join(alternatives)] if alternatives else []
        return entries

    @property
    def upper_bounds(self) -> list[str]:
        """The project's upper bounds, which Debian leaves out so as not to hold up its updates."""
        package = self.recipe.package
        dependencies = self._applying([*package.build_requires, *package.dependencies])
        bounds = [
            f"{each.project} {each.upper.operator} {each.upper.version}"
            for each in dependencies
            if each.upper
        ]
        return list(dict.fromkeys(bounds))

    @property
    def named_by_hand(self) -> list[str]:
        """The requirements that dh_python3 must not translate, as `python_depends` names them."""
        package = self.recipe.package
        required = {canonicalize_name(each.name) for each in package.dependencies}
        return sorted(
            name
            for name in required
            if name == "torch" or f"python:{name}" in self.recipe.table.names
        )

    def python(self, requirements: Iterable[Requirement]) -> list[str]:
        """Spell Python requirements as relations, with their lower bounds."""
        return list(dict.fromkeys(map(_with_lower_bound, self._applying(requirements))))

    def opened(self, backend: str) -> OpenedLibraries:
        """List what a back end opens at run time or, if no build has shown that, what it might."""
        package = self.recipe.package
        links = self._links_of_toolkit(backend)
        if not any(name.partition("-")[0] == backend for name in package.built):
            return OpenedLibraries(links, [], [])

        tree = package.trees.get(backend)
        seen = {f"{name.partition('.so')[0]}.so" for name in tree.opened} if tree else set()
        if package.backends[backend].uses_hipblaslt or backend == "cuda":
            seen.discard(_LT_LINKS[backend])
        names = sorted(name for name in seen if not _DRIVER_LINK.fullmatch(name))
        if backend != "rocm":
            return OpenedLibraries(names, [], [])
        packaged = archive.rocm_links()
        built_with = {*_COME_WITH_HIP, *(packaged[link] for link in links)}
        return OpenedLibraries(
            needed=[name for name in names if packaged.get(name) in built_with],
            optional=[name for name in names if packaged.get(name) not in {None, *built_with}],
            unpackaged=[name for name in names if name not in packaged],
        )

    def _links_of_toolkit(self, backend: str) -> list[str]:
        libraries = self.recipe.package.toolkit_libraries(backend)
        if backend == "cuda":
            return [f"libcu{name}.so" for name in libraries if name in _CUDA_MATH_LIBRARIES]
        # A project may name other packages, but the libraries' own names stay.
        development = PackageNames("deb", {}).toolkit(backend, libraries)
        first_links = {name: link for link, name in reversed(archive.rocm_links().items())}
        return [first_links[name] for name in development if name in first_links]

    def _toolkit(self, backend: str) -> list[str]:
        names = self.recipe.names
        packages = names.toolkit(backend, self.recipe.package.toolkit_libraries(backend))
        if backend == "rocm":
            packages += names("rocm-tools")
            packages += [archive.rocm_links()[link] for link in self.opened(backend).optional]
        return packages

    def _python_build_depends(self) -> list[str]:
        package = self.recipe.package
        entries = self.python(self._without_pytorch(package.build_requires))
        tree = package.trees.everything
        if not package.has_python:
            return [*entries, "dh-sequence-python3", "python3-dev"] if tree.modules else entries

        is_compiled = package.shape == "python" or tree.extension_modules
        entries += ["dh-sequence-python3", "pybuild-plugin-pyproject"]
        entries.append("python3-dev" if is_compiled else "python3")
        if is_compiled and any(_name_of(entry) == "python3-numpy" for entry in entries):
            entries.append("dh-sequence-numpy3")  # It adds the dependency on NumPy's ABI.

        to_check = package.dependencies
        if package.uses_pytorch:
            to_check = self._without_pytorch(to_check)
        if package.tests and package.table.check_on_cpu:
            to_check = [*to_check, *package.test_requires]
        checking = [entry for entry in self.python(to_check) if entry not in entries]
        return entries + [spelling.unless_nocheck(entry) for entry in checking]

    def _for_each_pytorch(self, part: slice) -> list[str]:
        """Return relations on some of each back end's packages of PyTorch."""
        builds: dict[str, list[str]] = {}
        for backend in self.recipe.package.backends:
            for relation in self._pytorch(backend)[part]:
                builds.setdefault(relation, []).extend(self.profiles.builds_of(backend))
        return [
            entry
            for relation, needing in builds.items()
            for entry in self.profiles.restricted([relation], needing)
        ]

    def _pytorch(self, backend: str) -> list[str]:
        """List a back end's packages of PyTorch: the module first, then those to build with."""
        package = self.recipe.package
        names = self.recipe.names
        row = f"pytorch-{backend}"
        if row in names.overrides:
            return names(row)
        if "python:torch" in names.overrides:
            return names("python:torch")
        stated = self._applying([*package.build_requires, *package.dependencies])
        bounded = [each for each in stated if each.project == "torch" and each.lower]
        module, *others = names(row)
        return [_with_lower_bound(bounded[0], module) if bounded else module, *others]

    def _without_pytorch(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return [each for each in requirements if canonicalize_name(each.name) != "torch"]

    def _applying(self, requirements: Iterable[Requirement]) -> list[DistroDependency]:
        dependencies = self.recipe.names.python_dependencies(requirements)
        return [each for each in dependencies if each.applies_to_typical_python]


def _with_lower_bound(dependency: DistroDependency, package: str = "") -> str:
    package = package or dependency.package
    bound = dependency.lower
    if bound is None:
        return package
    epoch = archive.epoch_of(package)
    version = spelling.spell_bound(bound.version)
    # Every Debian revision of 1.0 is above 1.0, so `>>` would exclude nothing more.
    return f"{package} (>= {epoch}:{version})" if epoch else f"{package} (>= {version})"


def _name_of(relation: str) -> str:
    return relation.split()[0]
