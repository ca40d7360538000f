"""One real load of a wheel. `load_wheel` shows every step, in order."""

import functools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.binaries import vendors
from gpuwheel.binaries.facts import ArtifactContents, Library
from gpuwheel.build.context import CellBuild
from gpuwheel.build.loading.installation import TrialInstallation, requirements_on
from gpuwheel.build.loading.outcomes import LoadCircumstances, LoadProblem, explain
from gpuwheel.build.loading.system import LibraryToLoad, LoadSystem, ProbeAnswer
from gpuwheel.checks.loading.audience import glibc_minor_of
from gpuwheel.checks.loading.installed_paths import installed_path, is_extension_module
from gpuwheel.checks.loading.platforms import matches_any
from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.library_names import LibraryName, exclusion_patterns
from gpuwheel.core.process import CommandError
from gpuwheel.core.text import comma_list, first_few
from gpuwheel.core.versions import Version
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.toolchains.load_files import ResolvedPackage, resolve_floors
from gpuwheel.toolchains.load_pins import is_tied_to_pytorch, sysroot_glibc_for
from gpuwheel.toolchains.pytorch_index import comes_with_pytorch
from gpuwheel.wheelhouse.records import LoadStatus, RecordedLoad

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadOutcome:
    """The account of a load, and what was wrong with each library that did not load."""

    account: RecordedLoad
    problems: Sequence[LoadProblem] = ()


def not_loaded(reason: str) -> LoadOutcome:
    """Return the outcome of a load that could not be tried, for a reason in whole sentences."""
    return LoadOutcome(RecordedLoad(status=LoadStatus.NOT_LOADED, reason=reason))


def load_wheel(build: CellBuild, contents: ArtifactContents) -> LoadOutcome:
    """Install a wheel and load its libraries. This raises if what that needs cannot be had."""
    if build.cell.os != "linux":
        return not_loaded("gpuwheel loads only wheels for Linux.")
    build.toolchain.install(build.source, build.report_line)

    with scratch_directory() as scratch:
        load = _WheelLoad(build, contents, scratch)
        # Requirements fill gigabytes, so at first only those that a library links are installed.
        load.install_linked_requirements()
        answer, problems = load.probe()
        if any(problem.may_be_supplied for problem in problems) and load.other_requirements():
            try:
                load.install_other_requirements()
            except GpuwheelError as error:
                # Any of them might have supplied what is missing.
                first = next(problem for problem in problems if problem.may_be_supplied)
                message = f"{first.library} needs more than it links ({first.cause}), and {error}"
                raise GpuwheelError(message) from None
            answer, problems = load.probe()
        return LoadOutcome(load.account(answer, problems), problems)


class _WheelLoad:
    """A wheel that is installed in a scratch directory, with some of its requirements."""

    def __init__(self, build: CellBuild, contents: ArtifactContents, scratch: Path) -> None:
        self._build = build
        self._contents = contents
        self._scratch = scratch
        self._installation = TrialInstallation(scratch, contents.path, build.toolchain)

        texts = contents.distribution.requirements if contents.distribution else ()
        self._requirements = requirements_on(build.toolchain.request.python, build.cell.arch, texts)
        self._images_torch: dict[str, str] = {}
        if build.cell.uses_images_torch:
            # The libraries are loaded in the image, which has these already.
            self._requirements = [r for r in self._requirements if not is_tied_to_pytorch(r)]
            self._images_torch["torch"] = (contents.stamp or {})["toolchain"]["torch"]
        self._required_names = {_name_of(requirement) for requirement in self._requirements}
        shared_objects = [
            library
            for library in contents.host_libraries
            if library.format == "elf" and library.linkage.role == "library"
        ]
        arch = build.cell.arch
        self._libraries = [library for library in shared_objects if library.machine == arch]
        self._foreign = [library.path for library in shared_objects if library.machine != arch]
        own_names = {name for library in shared_objects for name in (library.name, library.soname)}
        needed = {name for library in self._libraries for name in library.needed}
        self._outside_names = needed - own_names

    def install_linked_requirements(self) -> None:
        """Install the required wheels that supply a library which the wheel links."""
        suppliers = {name for file in self._outside_names for name in _suppliers_of(file)}
        # PyTorch requires the vendor's wheels, so a wheel that requires it need not.
        if not suppliers or not self._required_names & {*suppliers, "torch"}:
            return
        try:
            resolved = self._resolve(self._requirements)
        except GpuwheelError as error:
            # The others may be private, or have no wheels, and no library may need them.
            linked = [
                item for item in self._requirements if _name_of(item) in {*suppliers, "torch"}
            ]
            if linked == self._requirements:
                raise
            logger.debug("resolving only the linked requirements, since %s", error)
            resolved = self._resolve(linked)
        self._installation.add(suppliers, resolved)

    def other_requirements(self) -> set[str]:
        """Name the requirements that are not installed, but for the vendor's unlinked wheels."""
        cell = self._build.cell
        names = self._required_names - self._installation.packages.keys()
        if cell.version:
            wheels = backends.get(cell.backend).build.vendor_wheels(
                cell.version, named=cell.build_libraries, linked=()
            )
            names -= {_name_of(Requirement(wheel.requirement)) for wheel in wheels}
        return names

    def install_other_requirements(self) -> None:
        self._installation.add(self.other_requirements(), self._resolve(self._requirements))

    def probe(self) -> tuple[ProbeAnswer, list[LoadProblem]]:
        """Load every library with what is installed now."""
        jobs = [self._library_to_load(library) for library in self._libraries]
        system = self._choose_system()
        site_packages = self._installation.site_packages
        toolchains_glibc = self._build.toolchain.request.glibc
        try:
            answer = system.probe(site_packages, jobs)
        except CommandError as error:
            if not system.glibc or Version(system.glibc) >= Version(toolchains_glibc):
                raise
            logger.debug("the toolchain's Python does not run on glibc %s: %s", system.glibc, error)
            answer = replace(system, glibc=toolchains_glibc).probe(site_packages, jobs)

        circumstances = LoadCircumstances(
            has_gpu_code=backends.get(self._build.cell.backend).has_gpu,
            linked={name for library in self._libraries for name in library.needed},
            left_to_the_user=self._left_to_the_user(),
            programs=[item for item in self._contents.libraries if item.linkage.role == "program"],
        )
        problems = []
        for library, result in zip(self._libraries, answer.results, strict=True):
            logger.debug("%s: loading %s gave %s", self._build.name, library.path, result)
            if not result.loaded:
                problems.append(explain(library, result, circumstances))
        return answer, problems

    def account(self, answer: ProbeAnswer, problems: Sequence[LoadProblem]) -> RecordedLoad:
        """Sum up the last probe for the build record."""
        faults = [problem for problem in problems if problem.is_fault]
        toolchain = self._build.toolchain
        emulator = f"qemu {toolchain.describe()['qemu']}" if toolchain.request.cross_arch else None
        status = LoadStatus.SIMULATED if emulator else LoadStatus.LOADED
        if faults:
            status = LoadStatus.FAILED
        elif problems:
            status = LoadStatus.NOT_LOADED
        pairs = list(zip(self._libraries, answer.results, strict=True))
        packages = self._installation.packages
        versions = {name: packages[name].version for name in sorted(packages)}
        return RecordedLoad(
            status=status,
            reason=describe(faults or problems),
            emulator=emulator,
            glibc=answer.glibc,
            python=answer.python,
            libstdcxx=next((result.libstdcxx for _, result in pairs if result.libstdcxx), None),
            requirements=self._images_torch | versions,
            libraries=[library.path for library, result in pairs if result.loaded],
            caveats=self._caveats(answer),
        )

    def _resolve(self, requirements: Iterable[Requirement]) -> dict[str, ResolvedPackage]:
        self._build.report_step("fetching the wheel's oldest requirements")
        resolved = resolve_floors(requirements, self._build.toolchain)
        if self._images_torch:
            return {name: each for name, each in resolved.items() if not comes_with_pytorch(name)}
        return resolved

    def _left_to_the_toolkit(self) -> list[str]:
        """List the vendor's libraries that are linked, and that no requirement is to supply."""
        installation = self._installation
        drivers = [backend.libraries.is_driver_library for backend in backends.for_gpus()]
        return sorted(
            name
            for name in self._outside_names
            if vendors.is_vendor_library(name)
            and not any(is_driver_library(name) for is_driver_library in drivers)
            and name not in installation.shared_objects
            and not installation.packages.keys() & _suppliers_of(name)
        )

    def _left_to_the_user(self) -> list[str]:
        """List the linked libraries that are the user's toolkit's, or that the matrix excludes."""
        patterns = exclusion_patterns(self._build.cell.settings.exclude)
        excluded = [
            name
            for name in self._outside_names - self._installation.shared_objects.keys()
            if matches_any(name, patterns) and not _suppliers_of(name)
        ]
        return [*self._left_to_the_toolkit(), *excluded]

    def _choose_system(self) -> LoadSystem:
        """Choose the oldest glibc that the wheel and its installed requirements all admit."""
        toolchain = self._build.toolchain
        with_toolkit = bool(self._left_to_the_toolkit())
        tags_minor = _oldest_glibc_minor(self._contents.path.name)
        if self._images_torch or (with_toolkit and not toolchain.traits.lendable):
            glibc = None  # Such a PyTorch or toolkit needs the system that it came with.
        elif tags_minor is None:
            glibc = None if toolchain.traits.earns_platform_tag else toolchain.request.glibc
        else:
            minors = [tags_minor]
            for package in self._installation.packages.values():
                minors.append(min(_oldest_glibc_minor(name) or 0 for name in package.files))
            if with_toolkit:
                minors.append(Version(toolchain.request.glibc).minor)
            glibc = sysroot_glibc_for(max(minors))
        return LoadSystem(
            build=self._build, directory=self._scratch, glibc=glibc, with_toolkit=with_toolkit
        )

    def _library_to_load(self, library: Library) -> LibraryToLoad:
        installation = self._installation
        if self._contents.kind == "archive":
            # A program links such a library, so it must load by itself.
            needed = [name for name in library.needed if self._may_be_foreign(name)]
            path = installation.path_of(library.path)
            return LibraryToLoad(path=path, needed=needed, packages=[], frameworks=[], helpers=[])
        helpers = {
            other.name: installation.path_of(other.path)
            for other in self._libraries
            if other is not library and not is_extension_module(other)
        }
        for name in self._outside_names & installation.shared_objects.keys():
            helpers[name] = installation.shared_objects[name]
        # Nothing is loaded ahead of an extension module unless the package's Python code does it.
        if is_extension_module(library):
            helpers = {name: path for name, path in helpers.items() if self._is_mentioned(name)}
        return LibraryToLoad(
            path=installation.path_of(library.path),
            needed=[name for name in library.needed if self._may_be_foreign(name)],
            packages=self._packages_that_load(library),
            frameworks=["torch"] if self._images_torch or "torch" in installation.packages else [],
            helpers=sorted(helpers.values()),
        )

    def _may_be_foreign(self, name: str) -> bool:
        """Say whether another file of this name could hide a fault.

        It is no fault that Python has loaded its own copy of a library that is installed too.
        """
        is_installed = name not in self._outside_names or name in self._installation.shared_objects
        return not is_installed or vendors.is_vendor_library(name)

    def _is_mentioned(self, file_name: str) -> bool:
        stem = LibraryName.of(file_name).stem
        return stem.partition(".")[0].encode() in self._python_source

    @functools.cached_property
    def _python_source(self) -> bytes:
        names = [name for name in self._contents.file_names if name.endswith(".py")]
        return b"\n".join(self._installation.path_of(name).read_bytes() for name in names).lower()

    def _packages_that_load(self, library: Library) -> list[str]:
        """Name the package that a library lies in or, if there is none, all that the wheel has."""
        parts = installed_path(library.path).split("/")[:-1]
        if parts and parts[0].isidentifier():
            depths = range(1, len(parts) + 1)
            return [".".join(parts[:n]) for n in depths if all(map(str.isidentifier, parts[:n]))]
        paths = [installed_path(name) for name in self._contents.file_names if name.endswith(".py")]
        top_level = {path.partition("/")[0].removesuffix(".py") for path in paths}
        return sorted(name for name in top_level if name.isidentifier())

    def _caveats(self, answer: ProbeAnswer) -> list[str]:
        """Say where the load fell short of a user's oldest machine."""
        packages = self._installation.packages
        caveats = []
        if self._build.toolchain.request.cross_arch:
            caveats.append("The processor was emulated, and its memory pages were of 4 KiB.")
        tags_minor = _oldest_glibc_minor(self._contents.path.name)
        if self._images_torch:
            caveats.append("It was loaded in its image, with that image's Python and PyTorch.")
        if tags_minor is not None and Version(answer.glibc).minor != tags_minor:
            caveats.append(f"The tag names glibc 2.{tags_minor}, and {answer.glibc} served.")
        if any(result.libstdcxx for result in answer.results):
            caveats.append("libstdc++ was the toolchain's, and not the oldest that the tag admits.")
        if toolkit := self._left_to_the_toolkit():
            caveats.append(f"The toolchain's own toolkit was to supply {first_few(toolkit)}.")
        if unneeded := sorted(self._required_names - packages.keys()):
            caveats.append(
                f"Not installed, as no library needs them to load: {comma_list(unneeded)}."
            )
        if unlocked := sorted(name for name in packages if not packages[name].is_locked):
            caveats.append(f"The lock does not pin {first_few(unlocked)}.")
        if self._foreign:
            caveats.append(
                f"Not loaded, as they are for another processor: {first_few(self._foreign)}."
            )
        for library, result in zip(self._libraries, answer.results, strict=True):
            # The image's PyTorch is not beside the wheel here, as it is for users.
            if result.after and not self._images_torch:
                caveats.append(f"{library.path} loads only after {result.after}.")
        return caveats


def describe(problems: Sequence[LoadProblem]) -> str:
    """Write a sentence for each cause, which names the libraries that it stops."""
    libraries_by_cause: dict[str, list[str]] = {}
    for problem in problems:
        libraries_by_cause.setdefault(problem.cause, []).append(problem.library)
    return " ".join(f"{first_few(paths)}: {cause}." for cause, paths in libraries_by_cause.items())


def _name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _suppliers_of(file_name: str) -> set[str]:
    """Name the wheels that are known to have a library."""
    stem = LibraryName.of(file_name).stem
    if matches_any(stem, pytorch.LIBRARY_STEMS):
        return {"torch"}
    names: set[str] = set()
    for backend in backends.for_gpus():
        names.update(package.name for package in backend.libraries.packages_of(file_name))
    return names


def _oldest_glibc_minor(wheel_name: str) -> int | None:
    """Return the N of the oldest glibc 2.N that a wheel's tags name, if they name any."""
    if not wheel_name.endswith(".whl"):
        return None
    minors = [glibc_minor_of(platform) for platform in WheelName.parse(wheel_name).platforms]
    return min((minor for minor in minors if minor is not None), default=None)
