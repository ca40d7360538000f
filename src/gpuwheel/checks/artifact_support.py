"""Work out how a whole artifact runs on a GPU.

A GPU does not need every library in an artifact. Projects ship one library in several builds, such
as libx_cuda118.so and libx_cuda128.so, and load whichever suits the machine. Those are called
alternatives here, and only the best of them counts.
"""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpuwheel import backends
from gpuwheel.backends import compatibility
from gpuwheel.backends.base.targets import Gpu, ImageChoice, Target, sort_targets
from gpuwheel.binaries import vendors
from gpuwheel.binaries.facts import ArtifactContents, DeviceCode, DeviceImage, DeviceModule, Library
from gpuwheel.checks import kernel_sources
from gpuwheel.checks.kernel_files import KernelFiles, MissingKernels
from gpuwheel.checks.library_support import (
    LibrarySupport,
    Runs,
    is_for_vendor_of,
    library_support,
    rank_of,
)
from gpuwheel.checks.toolkit_detection import ToolkitId, claimed_toolkit, detected_toolkit
from gpuwheel.checks.verdict import is_for_macos
from gpuwheel.core.text import first_few
from gpuwheel.core.versions import Version


@dataclass(frozen=True)
class ArtifactSupport:
    """What one GPU makes of an artifact."""

    gpu: Gpu
    libraries: tuple[LibrarySupport, ...]
    """One for each library that the GPU needs, which is the best of its alternatives."""
    cannot_tell: str = ""
    """Why the artifact may run on the GPU although it has no library for it, as a clause."""
    wrong_host: str = ""
    """Why the machine that has this GPU cannot load the artifact at all, as a clause."""
    missing_kernels: tuple[MissingKernels, ...] = ()
    """The vendor's libraries that it loads, and that may abort on this GPU."""

    @property
    def runs(self) -> Runs:
        """How the worst library runs, or "partial" if that one does not run and another does."""
        if self.cannot_tell:
            return "unknown"
        verdicts: list[Runs] = [support.runs for support in self.libraries]
        worst: Runs = max(verdicts, key=rank_of, default="none")
        if worst == "none" and any(support.loaded for support in self.libraries):
            return "partial"
        return worst

    @property
    def aborts(self) -> bool:
        """Whether a vendor's library that it loads is sure to lack kernel files for the GPU."""
        return any(missing.firm for missing in self.missing_kernels)

    @property
    def newest_image(self) -> ImageChoice:
        """The newest image that the GPU loads from the project's own libraries.

        Operations are judged by this. Which module holds an operation is not known, so the
        operation gets the benefit of the doubt.
        """
        loaded: list[Target] = []
        for support in self.libraries:
            if not support.library.is_vendor_library:
                loaded += [image.target for image in support.loaded]
        return ImageChoice(sort_targets(loaded)[-1] if loaded else None)

    @property
    def minimum_driver(self) -> Version | None:
        minimums = [support.minimum_driver for support in self.libraries]
        return max((minimum for minimum in minimums if minimum), default=None)


def gpu_libraries(contents: ArtifactContents) -> list[Library]:
    """Return the artifact's libraries that have device code.

    Projects ship loose files of device code as one for each target, so those of each vendor are
    merged into one library. The kernel files of a library such as rocBLAS have an audit rule of
    their own, and count only if the artifact has no other device code.
    """
    with_code = [library for library in contents.libraries if library.code]
    candidates = [library for library in with_code if not vendors.is_kernel_file(library.path)]
    candidates = candidates or with_code
    # nvcc's link step leaves a stub for its default target in libraries that have no kernel.
    candidates = [library for library in candidates if not _has_only_stubs(library)] or candidates

    libraries = [library for library in candidates if library.is_host_library]
    loose_files = [library for library in candidates if not library.is_host_library]
    for backend in backends.for_gpus():
        of_vendor = [file for file in loose_files if file.code.backends == {backend.name}]
        if of_vendor:
            libraries.append(_merge_loose_files(of_vendor))
    libraries += [file for file in loose_files if len(file.code.backends) != 1]
    return libraries


def _has_only_stubs(library: Library) -> bool:
    code = library.code
    return not code.relocatable and not code.unknown and all(each.is_stub for each in code.modules)


def _merge_loose_files(files: list[Library]) -> Library:
    """Make one library with one module out of loose files, of which a GPU needs any one."""
    if len(files) == 1:
        return files[0]
    images: list[DeviceImage] = []
    unknown: set[str] = set()
    for file in files:
        unknown.update(file.code.unknown)
        for module in file.code.modules:
            images += module.images
    cuda_versions = [file.code.cuda_version for file in files if file.code.cuda_version]
    return Library(
        path=f"{files[0].path} and {len(files) - 1} more",
        size=sum(file.size for file in files),
        format=files[0].format,
        code=DeviceCode(
            modules=(DeviceModule(tuple(images), embedded=True),),
            unknown=tuple(sorted(unknown)),
            cuda_version=max(cuda_versions, default=None),
        ),
    )


def artifact_support(
    contents: ArtifactContents,
    libraries: Iterable[Library],
    gpu: Gpu,
    driver: Version | None = None,
) -> ArtifactSupport:
    """Work out how an artifact runs on a GPU. `libraries` is the result of `gpu_libraries`.

    With a `driver`, an alternative that this driver can load is preferred to one that it cannot.
    """
    wrong_host = _why_host_is_wrong(contents, gpu)
    if wrong_host:
        return ArtifactSupport(gpu, (), wrong_host=wrong_host)

    missing_kernels = tuple(KernelFiles(contents).missing_on(gpu))
    of_vendor = [library for library in libraries if is_for_vendor_of(library, gpu)]
    needed = [library for library in of_vendor if not kernel_sources.is_profiler(library)]
    if not needed:
        cannot_tell = _why_it_may_run(contents, gpu)
        if cannot_tell:
            return ArtifactSupport(gpu, (), cannot_tell, missing_kernels=missing_kernels)

    alternatives: dict[str, list[LibrarySupport]] = {}
    for library in needed or of_vendor:
        common_name = without_build_marker(library.path)
        alternatives.setdefault(common_name, []).append(library_support(library, gpu))
    preference = functools.partial(_preference, driver=driver)
    best = [min(supports, key=preference) for supports in alternatives.values()]

    # A file that is in no known format is no reason to doubt the libraries that are.
    readable = [support for support in best if support.library.format != "unknown"]
    chosen = _drop_worse_toolkits(contents, readable or best, driver)
    return ArtifactSupport(gpu, chosen, missing_kernels=missing_kernels)


def _why_host_is_wrong(contents: ArtifactContents, gpu: Gpu) -> str:
    if is_for_macos(contents) and not contents.libraries:
        return "the libraries are for macOS"
    processor = backends.get(gpu.backend).targets.host_processor(gpu)
    machines = {library.machine for library in contents.libraries if library.has_known_machine}
    if not processor or not machines or processor in machines:
        return ""
    return f"its host is {processor}, and the libraries are for {min(map(str, machines))}"


def _why_it_may_run(contents: ArtifactContents, gpu: Gpu) -> str:
    """Say why an artifact with no device code for a GPU's vendor may run there, if it may."""
    for stem, targets in contents.kernel_files.items():
        if compatibility.choose_image(gpu.chip, targets).image:
            return f"it has kernel files of {stem} for it, which were not read"
    # Code for the other vendor shows a build for that vendor, unless it has a compiler too.
    if any(not kernel_sources.is_profiler(each) for each in contents.libraries if each.code):
        return kernel_sources.compiles_at_run_time(contents, gpu.backend)
    reason = kernel_sources.why_no_code_is_needed(contents, gpu.backend)
    if reason:
        return reason
    # A library that needs device code has it linked in, so what lies beside it is no excuse.
    unread = [file.path for file in contents.unread]
    if unread and not contents.host_libraries:
        return f"gpuwheel did not read {first_few(unread)}"
    return ""


def without_build_marker(path: str) -> str:
    """Return what the paths of all the builds of one library have in common."""
    return _build_marker().sub("", path.lower())


@functools.cache
def _build_marker() -> re.Pattern[str]:
    """Match what tells one build of a library from another: libx_cuda128, cu12/libx, _x_sm90."""
    prefixes: list[str] = []
    for backend in backends.for_gpus():
        vendor = backend.libraries
        prefixes += [backend.name, *vendor.label_prefixes, *vendor.alternative_prefixes]
    return re.compile(rf"(?<![a-z])({'|'.join(prefixes)})[-_]?[0-9][0-9a-fx]*|[-_.][0-9]+")


def _preference(
    support: LibrarySupport, driver: Version | None
) -> tuple[bool, int, tuple[int, ...]]:
    """Rank alternatives by how they run, and then by the driver they need. Lower is better."""
    minimum = support.minimum_driver_for_images
    is_too_new = bool(driver and minimum and not driver.reaches(minimum))
    return is_too_new or not support.runs_fully, rank_of(support.runs), minimum or ()


def _drop_worse_toolkits(
    contents: ArtifactContents, supports: list[LibrarySupport], driver: Version | None
) -> tuple[LibrarySupport, ...]:
    """Leave out each library that runs worse than some library of another toolkit.

    Whatever their names, libraries that were built with different toolkits are alternatives.
    """
    toolkits = [_project_toolkit(contents, support.library) for support in supports]
    preferences = [_preference(support, driver) for support in supports]
    rivals = set(zip(toolkits, preferences, strict=True))

    kept = []
    for support, toolkit, preference in zip(supports, toolkits, preferences, strict=True):
        is_beaten = toolkit and any(
            rival and toolkit.differs_from(rival) and rival_preference < preference
            for rival, rival_preference in rivals
        )
        if not is_beaten:
            kept.append(support)
    return tuple(kept)


def _project_toolkit(contents: ArtifactContents, library: Library) -> ToolkitId | None:
    """Return the toolkit of one of the project's libraries, and None for a vendor's library."""
    if library.is_vendor_library:
        return None
    return detected_toolkit(library) or claimed_toolkit(contents, library)


def targets_of(libraries: Iterable[Library]) -> set[Target]:
    """Return every target that a driver could load from these libraries."""
    targets: set[Target] = set()
    for library in libraries:
        targets.update(library.code.targets, library.code.relinkable)
    return targets


def gpus_named_by_targets(targets: Iterable[Target]) -> list[Gpu]:
    """Return the GPUs that these targets are named after, oldest first."""
    chips = [chip for target in targets for chip in target.chips()]
    return [Gpu(chip) for chip in sort_targets(chips)]


def gpus_to_consider(libraries: Iterable[Library]) -> list[Gpu]:
    """Return every GPU on which some code of these libraries might run.

    That is each GPU that the code is named after, and more where a vendor's code carries forward.
    """
    targets = targets_of(libraries)
    chips = [gpu.chip.without_features() for gpu in gpus_named_by_targets(targets)]
    for backend in backends.for_gpus():
        of_vendor = [target for target in targets if target.backend == backend.name]
        chips += backend.targets.chips_to_consider(of_vendor)
    return [Gpu(chip) for chip in sort_targets(chips)]
