"""Say what a spec must require that rpm does not find by itself, and what it must keep from rpm."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel import backends
from gpuwheel.core.library_names import LibraryName
from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.rpm.conditions import SwitchSetting
from gpuwheel.distros.rpm.named_libraries import named_libraries
from gpuwheel.distros.rpm.spelling import rpm_regex, rpm_text, spell_version
from gpuwheel.distros.sources import requirements
from gpuwheel.distros.system_packages import system_packages
from gpuwheel.distros.trees.model import build_name
from gpuwheel.project.metadata import read_metadata
from gpuwheel.project.pyproject import read_pyproject

# %pyproject_buildrequires asks the build back end for the run-time requirements, through a hook
# that is optional. These back ends have it.
_HAS_METADATA_HOOK = re.compile(
    r"(setuptools|scikit_build_core|skbuild|hatchling|flit_core|poetry|pdm|maturin)\b"
)
_DRIVER = "^lib(cuda|nvidia-ml)[.]so"


def tag(name: str, value: str) -> str:
    """Write a line of the preamble, with its value in the usual column."""
    return f"{name + ':':<15} {value}"


@dataclass(frozen=True)
class SpecDependencies:
    """The dependencies of one spec. Its template sees this as `spec.needs`."""

    recipe: DistroRecipe

    @property
    def system_build_requires(self) -> list[str]:
        """The packages of the ordinary libraries and programs that the build looks for."""
        return list(system_packages(self.recipe.package, "rpm").to_build)

    # Python packages.

    @property
    def python_macros(self) -> bool:
        """Whether the spec uses Python's macros, as even that of a CMake project may."""
        package = self.recipe.package
        installs_python = any(path.place == "python" for path in package.trees.everything.paths)
        runs_tests = bool(package.tests) and package.table.check_on_cpu
        return package.has_python or package.uses_pytorch or installs_python or runs_tests

    @property
    def generates_build_requires(self) -> bool:
        """Whether %pyproject_buildrequires can be used, as the guidelines ask.

        It cannot if it would ask for what Fedora never has, or if it would run setup.py before the
        `before-build` commands.
        """
        package = self.recipe.package
        if not package.has_python or package.default_cell.settings.before_build:
            return False
        return not requirements.unsatisfiable(self._declared_to_build)

    @property
    def generates_run_time_requires(self) -> bool:
        """Whether that macro can also install what the import check needs."""
        package = self.recipe.package
        backend = read_pyproject(package.directory).build_backend
        if not self.generates_build_requires or not _HAS_METADATA_HOOK.match(backend):
            return False
        return not requirements.unsatisfiable(package.dependencies)

    @property
    def python_build_requires(self) -> list[str]:
        """The Python packages to name, since the macro does not find them before setup.py runs."""
        package = self.recipe.package
        needed = list(package.build_requires)
        if self.generates_build_requires:
            declared = {str(requirement) for requirement in self._declared_to_build}
            needed = [requirement for requirement in needed if str(requirement) not in declared]
        elif package.has_python:
            needed.append(Requirement("pip"))
        if package.has_python and not self.generates_run_time_requires:
            needed += package.dependencies
        if package.needs_pytorch:
            needed.append(Requirement("torch"))
        return self._spelt(needed)

    @property
    def python_requires(self) -> list[str]:
        """The Python packages to name, since rpm does not find them in the wheel's metadata."""
        package = self.recipe.package
        needed = requirements.unsatisfiable(package.dependencies)
        stated = {canonicalize_name(each.name) for each in package.info.dependencies}
        if package.needs_pytorch and "torch" not in stated:
            needed.append(Requirement("torch"))
        return self._spelt(needed)

    @property
    def _declared_to_build(self) -> list[Requirement]:
        return list(read_metadata(self.recipe.package.directory).build_requires)

    def _spelt(self, needed: Iterable[Requirement]) -> list[str]:
        """Write requirements with their bounds. Several bounds must hold for a single package."""
        texts = []
        for dependency in self.recipe.names.python_dependencies(needed):
            if not dependency.applies_to_typical_python:
                continue
            name = dependency.package
            limits = [bound for bound in (dependency.lower, dependency.upper) if bound]
            if " " in name:
                limits = []  # The project's own name for it has a bound already.
            parts = [f"{name} {each.operator} {spell_version(each.version)}" for each in limits]
            if len(parts) > 1:
                texts.append(f"({' with '.join(parts)})")
            else:
                texts.append(parts[0] if parts else name)
        return texts

    # Shared libraries.

    def opened_libraries(self, setting: SwitchSetting) -> list[str]:
        """Return the tags for the vendor's libraries that one build opens at run time."""
        backend = setting.offered.backend
        vendor = backends.get(backend).libraries
        lines = []
        for name in _one_spelling_each(self._opened_by(setting)):
            if not vendor.is_vendor_library(name) or vendor.is_driver_library(name):
                continue
            stem = LibraryName.of(name).stem
            row = self._row_of(backend, stem, setting)
            if stem == "hipblaslt" and not setting.uses_hipblaslt:
                continue
            # Without an Lt library, or one that the build does not know, the code must manage.
            is_optional = row is None or stem in ("hipblaslt", "cublaslt")
            values = [f"%{{soname_of {name}}}()(64bit)"]
            if row is None:
                values = [f"{name}()(64bit)"] if LibraryName.of(name).number is not None else []
            elif f"{row}-runtime" in self.recipe.table.names:
                values = [rpm_text(package) for package in self.recipe.names(f"{row}-runtime")]
            lines += [tag("Recommends" if is_optional else "Requires", value) for value in values]
        return sorted(set(lines), reverse=True)

    def _row_of(self, backend: str, stem: str, setting: SwitchSetting) -> str | None:
        """Name the row of names.toml by which the build has a library, if it has it at all."""
        if stem == "hipblaslt":
            return "hipblaslt"
        if stem in ("amdhip64", "hiprtc", "hsa-runtime64", "amd_comgr", "cudart", "nvrtc"):
            return backend
        signs = backends.get(backend).toolkit.library_signs()
        for library in self.recipe.package.toolkit_libraries(backend):
            if library in signs and signs[library].is_linked_as(stem):
                return f"{backend}-{library}"
        return None

    def _opened_by(self, setting: SwitchSetting) -> Iterable[str]:
        """Take the names from a build, or with none from the sources."""
        package = self.recipe.package
        cell = setting.offered.cell
        if setting.tree is not None and build_name(cell) in package.built:
            return setting.tree.opened
        names = named_libraries(package.directory, cell.backend)
        return [name for name in names if not (cell.lt == "link" and "blaslt" in name.lower())]

    # Filters for rpm's automatic dependencies.

    @property
    def private_libraries(self) -> str:
        """A regular expression for the libraries that no other package may use, or ""."""
        globs = self.recipe.package.trees.everything.private_sonames
        # rpm makes no dependency of a library whose name starts otherwise.
        names = [rpm_regex(glob) for glob in globs if glob.startswith(("lib", "ld"))]
        return f"^({'|'.join(names)})[(]" if names else ""

    @property
    def excluded_requires(self) -> list[str]:
        """The alternatives of %__requires_exclude, other than the private libraries."""
        patterns = [_DRIVER] if "cuda" in self.recipe.package.backends else []
        if self.unmet_python_requires:
            # rpm's own requirement has the version of Python in it, and the spec's has not.
            names = "|".join(self.unmet_python_requires)
            patterns.append(f"python3[.][0-9]+dist[(]({names})[[)]")
        return patterns

    @property
    def unmet_python_requires(self) -> list[str]:
        """The Python packages that the wheel's metadata requires as no distro has them."""
        unmet = requirements.unsatisfiable(self.recipe.package.dependencies)
        return sorted({canonicalize_name(requirement.name) for requirement in unmet})


def _one_spelling_each(names: Iterable[str]) -> list[str]:
    """Name each library once, with its number if the code tries only one."""
    numbered: dict[str, set[str]] = {}
    for name in names:
        plain = f"{name.partition('.so')[0]}.so"
        numbered.setdefault(plain, set()).update({name} - {plain})
    return [min(found) if len(found) == 1 else plain for plain, found in numbered.items()]
