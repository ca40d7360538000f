"""Write an ebuild's dependencies: DEPEND, RDEPEND and BDEPEND, each as a list of lines."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.backends import pytorch
from gpuwheel.core.findings import Finding
from gpuwheel.core.library_names import LibraryName
from gpuwheel.core.package_data import load_table
from gpuwheel.core.text import comma_list
from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.ebuild import gentoo, spelling
from gpuwheel.distros.ebuild.python_build import PythonBuild
from gpuwheel.distros.sources.requirements import DistroDependency
from gpuwheel.distros.switches import OfferedBackend
from gpuwheel.distros.system_packages import SystemPackages, system_packages

_MULTI_USEDEP = "${PYTHON_USEDEP}"
_SINGLE_USEDEP = "${PYTHON_SINGLE_USEDEP}"
# PEP 517 front ends take this for a project that states no build requirements.
_DEFAULT_REQUIREMENT = "setuptools>=40.8.0"
_UNPACKERS = {".zip": "app-arch/unzip", ".tar.zst": "app-arch/zstd"}
# What a row of names.toml gives when it is not there. An empty row says that no package is needed.
_NO_ROW = ["?"]


@dataclass(frozen=True)
class Dependencies:
    """The dependencies of one ebuild. Each line is bash, for double quotes."""

    recipe: DistroRecipe
    python: PythonBuild | None
    has_test_flag: bool

    @property
    def rdepend(self) -> list[str]:
        """What the installed package needs."""
        package = self.recipe.package
        lines = _escaped(
            [*self._system.libraries, *self._linked_by_all, *self.recipe.table.requires]
        )
        for_python = self.python_lines(package.dependencies, is_run_time=True)
        from_eclass = ["${PYTHON_DEPS}"] if package.runs_cmake else []
        lines += self._if_python(from_eclass + for_python)
        return [*lines, *self._by_backend(is_for_headers=False)]

    @property
    def depend(self) -> list[str]:
        """What it is built against, which is all that it needs and some headers besides."""
        lines = ["${RDEPEND}"] if self.rdepend else []
        if self.python and self.recipe.package.uses_pytorch:
            # Gentoo's PyTorch has no copy of these headers, which its own include.
            lines += self._if_python(self.python_lines([Requirement("pybind11")]))
        return [*lines, *self._by_backend(is_for_headers=True)]

    @property
    def bdepend(self) -> list[str]:
        """What the build runs."""
        recipe = self.recipe
        package = recipe.package
        tools = [*self._system.programs, *recipe.table.build_requires]
        if recipe.archive.suffix in _UNPACKERS:
            tools.append(_UNPACKERS[recipe.archive.suffix])
        if package.uses_cmake and not package.runs_cmake:
            # scikit-build-core brings CMake along.
            stated = {each.project for each in self._for_python(package.build_requires)}
            if stated.isdisjoint({"cmake", "scikit-build-core"}):
                tools += recipe.names("python:cmake")
        lines = _escaped(tools)

        from_eclass = ["${DISTUTILS_DEPS}", "${PYTHON_DEPS}"] if package.runs_cmake else []
        lines += self._if_python(from_eclass + self.python_lines(self._build_requires))
        if "rocm" in package.backends:
            lines += _under("rocm", [_rocm_atom(each) for each in recipe.names("rocm-compiler")])
        if self.has_test_flag:
            for_tests = ["${RDEPEND}"] if self.rdepend else []
            if not self.python:
                # python-any-r1.eclass takes any one Python that has all of these.
                atoms = _indented(self.any_python_atoms)
                for_tests += ["$(python_gen_any_dep '", *atoms, "')"]
            elif package.tests:
                for_tests += self.python_lines(package.test_requires)
            lines += _under("test", for_tests)
        return lines

    @property
    def any_python_atoms(self) -> list[str]:
        """What the smoke tests of a project with no Python package need of a Python."""
        atoms = []
        for dependency in self._for_python(self.recipe.package.test_requires):
            is_multi = spelling.package_of(dependency.package).startswith("dev-python/")
            flags = [_MULTI_USEDEP] if is_multi else []
            atoms += _bounded_atoms(dependency, flags, with_blockers=False)
        return _in_order(atoms)

    def python_lines(
        self, requirements: Iterable[Requirement], *, is_run_time: bool = False
    ) -> list[str]:
        """Spell Python requirements, with their bounds, for the Pythons that need them."""
        if not self.python:
            return []
        lines = []
        by_pythons: dict[tuple[str, ...], list[str]] = {}
        for dependency in self._for_python(requirements):
            needing = dependency.pythons or self.python.pythons
            pythons = tuple(each for each in self.python.pythons if each in needing)
            if not pythons:
                continue
            usedep = self._python_usedep(dependency)
            flags = [usedep] if usedep else []
            if is_run_time and dependency.project == "torch":
                flags += self._pytorch_flags
            atoms = _bounded_atoms(dependency, flags, with_blockers=is_run_time)
            is_for_all = len(pythons) == len(self.python.pythons)
            if is_for_all and not (self.python.is_single and usedep == _MULTI_USEDEP):
                lines += atoms
            else:
                by_pythons.setdefault(() if is_for_all else pythons, []).extend(atoms)

        lines = _in_order(lines)
        for pythons, atoms in sorted(by_pythons.items()):
            end = " ".join(["'", *pythons])
            lines += ["$(python_gen_cond_dep '", *_indented(_in_order(atoms)), f"{end})"]
        return lines

    def findings(self) -> list[Finding]:
        """Report what the ebuild should depend on and does not, and what Gentoo does not have."""
        return [*self._unnamed_libraries(), *self._absent_packages()]

    def _absent_packages(self) -> list[Finding]:
        """Look each dependency up in Gentoo's repository, if a copy with packages is at hand."""
        repositories = gentoo.repositories(self.recipe)
        if not any((path / "dev-lang/python").is_dir() for path in repositories):
            return []
        words = " ".join([*self.rdepend, *self.depend, *self.bdepend]).split()
        needed = {spelling.package_of(word) for word in words if not word.startswith("!")}
        absent = [
            name
            for name in sorted(filter(None, needed))
            if not any((path / name).is_dir() for path in repositories)
        ]
        if not absent:
            return []
        message = (
            f"The ebuild depends on {comma_list(absent)}, which neither Gentoo's repository nor "
            "the overlay has. Package that too, or give its name under [recipe.ebuild.names]."
        )
        return [Finding("warning", "distro-lacks", message)]

    def _unnamed_libraries(self) -> list[Finding]:
        """Report the libraries that a build has used, and for which no package is known."""
        tree = self.recipe.package.trees.everything
        stems = sorted({LibraryName.of(name).stem for name in tree.linked})
        system_table = load_table("gpuwheel.distros", "system_packages")
        named = {name for row in system_table.values() for name in row["names"]}
        unknown = [
            stem for stem in stems if stem not in named and self._row_for_library(stem) == _NO_ROW
        ]
        if not unknown:
            return []
        message = (
            f"The build links {comma_list(f'lib{stem}' for stem in unknown)}, and Gentoo's package "
            "for that is not known, so the ebuild does not depend on it. Name it under "
            f'[recipe.ebuild.names], as in "library:{unknown[0]}" = "category/package:=".'
        )
        return [Finding("warning", "recipe-unknown", message)]

    # Python packages.

    def _for_python(self, requirements: Iterable[Requirement]) -> list[DistroDependency]:
        return self.recipe.names.python_dependencies(requirements)

    @property
    def _build_requires(self) -> list[Requirement]:
        """The build requirements, less those that the eclass brings in any version."""
        implied = {"wheel", self.python.backend} if self.python else set()
        return [
            requirement
            for requirement in self.recipe.package.build_requires
            if canonicalize_name(requirement.name) not in implied
            or (requirement.specifier and str(requirement) != _DEFAULT_REQUIREMENT)
        ]

    def _python_usedep(self, dependency: DistroDependency) -> str:
        """Return what makes a package be built for our Python, or nothing if it is not Python's."""
        assert self.python
        name = spelling.package_of(dependency.package)
        if name in gentoo.facts()["single-python-packages"]:
            return _SINGLE_USEDEP if self.python.is_single else ""
        is_multi = name.startswith("dev-python/") or name in gentoo.facts()["multi-python-packages"]
        return _MULTI_USEDEP if is_multi else ""

    @property
    def _pytorch_flags(self) -> list[str]:
        """The flags by which PyTorch gets the same GPU back end, if it is Gentoo's own package."""
        if self.recipe.names("python:torch") != ["sci-ml/pytorch"]:
            return []
        return sorted(f"{offered.backend}(-)?" for offered in self._gpus)

    def _if_python(self, lines: list[str]) -> list[str]:
        if not self.python:
            return []
        return _under("python", lines) if self.recipe.package.runs_cmake else lines

    # Toolkits and other libraries.

    @functools.cached_property
    def _system(self) -> SystemPackages:
        return system_packages(self.recipe.package, self.recipe.distro.name)

    @property
    def _gpus(self) -> list[OfferedBackend]:
        return [each for each in self.recipe.package.backends.values() if each.backend != "cpu"]

    def _by_backend(self, *, is_for_headers: bool) -> list[str]:
        """Write each back end's packages under its flag: those of headers alone, or the others."""
        package = self.recipe.package
        names = self.recipe.names
        headers = gentoo.facts()["rocm-header-packages"]
        lines = []
        for offered in sorted(self._gpus, key=lambda each: each.backend):
            atoms = [
                _rocm_atom(atom) if offered.backend == "rocm" else spelling.bash_text(atom)
                for atom in self._packages_of(offered)
                if (spelling.package_of(atom) in headers) == is_for_headers
            ]
            needs_pytorch = package.needs_pytorch and package.shape == "python"
            if offered.backend == "rocm" and needs_pytorch and not is_for_headers:
                atoms += ["sci-ml/pytorch[${ROCM_USEDEP}]"] if self._pytorch_flags else []
            lines += _under(offered.backend, _in_order(atoms))
            if offered.has_switch and not is_for_headers:
                lines += _under("hipblaslt", [_rocm_atom(each) for each in names("hipblaslt")])
        if "cpu" in package.trees and not is_for_headers:
            own = [each for each in self._used_by("cpu") if each not in self._linked_by_all]
            own = _escaped(own)
            for offered in self._gpus:
                own = _under(f"!{offered.backend}", own)
            lines += own
        return lines

    def _packages_of(self, offered: OfferedBackend) -> list[str]:
        """List what one GPU back end needs, by the matrix, by the sources and by any build."""
        package = self.recipe.package
        names = self.recipe.names
        libraries = package.toolkit_libraries(offered.backend)
        if package.uses_pytorch:
            # Gentoo's PyTorch depends on those that only its own headers include.
            implied = set(pytorch.TOOLKIT_LIBRARIES) - set(offered.cell.listed_libraries)
            libraries = [name for name in libraries if name not in implied]
        atoms = names.toolkit(offered.backend, libraries)
        if package.uses_pytorch:
            atoms += names(f"{offered.backend}-pytorch")
        atoms += [
            each for each in self._used_by(offered.backend) if each not in self._linked_by_all
        ]
        if offered.backend == "rocm":
            atoms = [atom for atom in atoms if atom not in names("hipblaslt")]
            if offered.uses_hipblaslt and not offered.has_switch:
                atoms += names("hipblaslt")
        return atoms

    def _used_by(self, backend: str) -> list[str]:
        """List the packages of the libraries that a back end's build has linked or opens."""
        tree = self.recipe.package.trees.get(backend)
        libraries = [*tree.linked, *tree.opened] if tree else []
        rows = [self._row_for_library(LibraryName.of(name).stem) for name in libraries]
        return sorted({atom for row in rows if row != _NO_ROW for atom in row})

    @functools.cached_property
    def _linked_by_all(self) -> list[str]:
        """The packages that every build so far has needed, apart from those of a GPU vendor."""
        per_backend = [set(self._used_by(backend)) for backend in self.recipe.package.trees]
        if not per_backend:
            return []
        facts = gentoo.facts()
        of_vendors = [*facts["rocm-kernel-packages"], *facts["rocm-other-packages"]]
        of_vendors += facts["cuda-packages"]
        common = set.intersection(*per_backend)
        return sorted(atom for atom in common if spelling.package_of(atom) not in of_vendors)

    def _row_for_library(self, stem: str) -> list[str]:
        """Look a library up in names.toml. PyTorch's and the toolkits' own need no row."""
        row = self.recipe.names(f"library:{stem}", _NO_ROW)
        if row == _NO_ROW and stem.startswith(tuple(gentoo.facts()["libraries-named-otherwise"])):
            return []
        return row


def _bounded_atoms(
    dependency: DistroDependency, flags: Sequence[str], *, with_blockers: bool
) -> list[str]:
    """Write one atom for each bound of a dependency. The first has the USE flags."""
    atom = spelling.bash_text(dependency.package)
    name = spelling.package_of(dependency.package)
    if not atom.startswith(name):  # The row has an operator of its own, or is a group.
        return [_with_flags(atom, flags) if name else atom]
    rest = atom.removeprefix(name)
    atoms = []
    blockers = []
    for bound in dependency.bounds:
        if bound.version.epoch:
            continue  # Gentoo has no epochs.
        versioned = f"{name}-{spelling.spell_version(bound.version)}"
        if bound.operator == "!=":
            blockers.append(f"!~{versioned}")
        elif bound.operator in ("<=", ">"):
            # Gentoo's revisions of a version sort after it, and are still that version.
            atoms.append(f"{bound.operator}{versioned}-r9999{rest}")
        else:
            atoms.append(f"{bound.operator}{versioned}{rest}")
    first, *others = atoms or [atom]
    others = [_with_flags(each, [f for f in flags if f.startswith("${")]) for each in others]
    return [_with_flags(first, flags), *others, *(blockers if with_blockers else [])]


def _with_flags(atom: str, flags: Sequence[str]) -> str:
    """Add USE dependencies to an atom, which may have some already."""
    if not flags:
        return atom
    joined = ",".join(flags)
    return f"{atom[:-1]},{joined}]" if atom.endswith("]") else f"{atom}[{joined}]"


def _rocm_atom(atom: str) -> str:
    """Ask for ROCM_VERSION of one of ROCm's packages, and for kernels for the user's targets."""
    facts = gentoo.facts()
    name = spelling.package_of(atom)
    has_kernels = name in facts["rocm-kernel-packages"]
    is_rocm = has_kernels or name in (*facts["rocm-header-packages"], *facts["rocm-other-packages"])
    text = spelling.bash_text(atom)
    if not is_rocm or not atom.startswith(name):
        return text
    bounded = f">={name}-${{ROCM_VERSION}}{text.removeprefix(name)}"
    return _with_flags(bounded, ["${ROCM_USEDEP}"] if has_kernels else [])


def _in_order(atoms: Iterable[str]) -> list[str]:
    """Sort atoms by their packages, as Gentoo's style has it, and drop repeats."""
    return sorted(dict.fromkeys(atoms), key=lambda atom: spelling.package_of(atom).lower())


def _escaped(atoms: Iterable[str]) -> list[str]:
    return _in_order(spelling.bash_text(atom) for atom in atoms)


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"\t{line}" for line in lines]


def _under(flag: str, lines: Sequence[str]) -> list[str]:
    """Put lines under a USE flag."""
    if len(lines) <= 1:
        return [f"{flag}? ( {line} )" for line in lines]
    return [f"{flag}? (", *_indented(lines), ")"]
