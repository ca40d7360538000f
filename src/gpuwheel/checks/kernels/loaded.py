"""Work out which code of each kernel a GPU gets, from the images that its driver picks."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuwheel.backends import compatibility
from gpuwheel.backends.base.control_flow import KernelBody
from gpuwheel.backends.base.targets import Gpu, Target, sort_targets
from gpuwheel.binaries.facts import ArtifactContents, DeviceImage, DeviceModule, Library
from gpuwheel.checks import kernel_sources
from gpuwheel.checks.artifact_support import artifact_support, gpu_libraries, gpus_named_by_targets
from gpuwheel.checks.kernels.families import KernelName, kernel_name, lasting_symbol
from gpuwheel.checks.library_support import LibrarySupport, is_for_vendor_of, library_support
from gpuwheel.checks.toolkit_detection import detected_toolkit
from gpuwheel.core.versions import Version


@dataclass(eq=False)
class ModuleKernel:
    """One kernel of one module, with its code for each target."""

    symbol: str
    module_number: int | None
    """It is None if the project loads the module by hand, and so may choose among several."""
    bodies: dict[Target, KernelBody] = field(default_factory=dict)

    @property
    def name(self) -> KernelName:
        return kernel_name(self.symbol)

    @functools.cached_property
    def real_on(self) -> tuple[Target, ...]:
        return sort_targets(target for target, body in self.bodies.items() if body.state == "real")


class LoadedKernel(NamedTuple):
    """What one GPU gets of a kernel."""

    kernel: ModuleKernel
    image: Target | None
    """The image that the GPU loads of the kernel's module, if it can load any."""
    body: KernelBody | None
    """It is None if the kernel is missing."""

    @property
    def is_real(self) -> bool:
        return self.body is not None and self.body.state == "real"


@dataclass(frozen=True, kw_only=True)
class LoadedLibrary:
    """What one GPU gets of one library's kernels."""

    library: Library
    gpu: Gpu
    is_preferred: bool
    """False if the artifact has another build of it, for another toolkit, that suits as well."""
    kernels: Sequence[LoadedKernel]
    images: Sequence[DeviceImage]
    """The images that the GPU loads."""


class KernelIndex:
    """The kernels of an artifact that was read with its kernels."""

    def __init__(self, contents: ArtifactContents, driver: Version | None = None) -> None:
        self._contents = contents
        self._driver = driver
        self._libraries = gpu_libraries(contents)
        self._modules_by_path: dict[str, list[tuple[DeviceModule, list[ModuleKernel]]]] = {}

    @property
    def libraries(self) -> list[Library]:
        """The libraries whose kernels are judged, which are the project's own."""
        return [library for library in self._libraries if _is_judged(library)]

    @property
    def vendor_paths(self) -> list[str]:
        """The vendors' libraries and kernel files, whose kernels are not judged."""
        paths = [library.path for library in self._libraries if not _is_judged(library)]
        return [*paths, *(f"the kernel files of {name}" for name in self._contents.kernel_files)]

    def own_gpus(self) -> list[Gpu]:
        """Return the GPUs that the project's kernels are compiled for."""
        targets: set[Target] = set()
        for library in self.libraries:
            targets.update(library.code.relinkable)
            for module in library.code.needed_modules:
                targets.update(image.target for image in module.images if _may_have_code(image))
        return gpus_named_by_targets(targets)

    def kernels_of(self, library: Library) -> Iterator[ModuleKernel]:
        for _, kernels in self._modules_of(library):
            yield from kernels

    def loaded_on(self, gpu: Gpu) -> Iterator[LoadedLibrary]:
        """Yield each library that a GPU uses. There are none if nothing runs on it."""
        overall = artifact_support(self._contents, self._libraries, gpu, self._driver)
        if overall.runs == "none":
            return
        for support in overall.libraries:
            if _is_judged(support.library):
                yield self._load(support, is_preferred=True)

        # Which build of a library is used may depend on the user's toolkit, and not on the GPU.
        toolkits = [detected_toolkit(support.library) for support in overall.libraries]
        for library in self.libraries:
            toolkit = detected_toolkit(library)
            if toolkit and toolkit not in toolkits and is_for_vendor_of(library, gpu):
                support = library_support(library, gpu)
                if support.runs_fully:
                    yield self._load(support, is_preferred=False)

    def _load(self, support: LibrarySupport, *, is_preferred: bool) -> LoadedLibrary:
        # Images and modules are compared by identity, since many have equal contents.
        loaded_ids = {id(image) for image in support.loaded}
        failing_ids = {id(module) for module in support.failing}
        is_merged = self._is_merged(support.library)
        loaded = []
        images = []
        for module, kernels in self._modules_of(support.library):
            if is_merged:
                chosen = compatibility.choose_image(support.gpu.chip, module.targets).image
                image = next((each for each in module.images if each.target == chosen), None)
            else:
                image = next((each for each in module.images if id(each) in loaded_ids), None)
            if image is None:
                if is_merged or id(module) in failing_ids:
                    loaded += [LoadedKernel(kernel, None, None) for kernel in kernels]
                continue
            images.append(image)
            if image.kernels and not image.kernels.unreadable:
                target = image.target
                loaded += [LoadedKernel(each, target, each.bodies.get(target)) for each in kernels]
        return LoadedLibrary(
            library=support.library,
            gpu=support.gpu,
            is_preferred=is_preferred,
            kernels=loaded,
            images=images,
        )

    def _is_merged(self, library: Library) -> bool:
        """Say whether a library stands for several loose files, as `gpu_libraries` makes one."""
        return all(library is not other for other in self._contents.libraries)

    def _modules_of(self, library: Library) -> list[tuple[DeviceModule, list[ModuleKernel]]]:
        if library.path not in self._modules_by_path:
            modules = [*library.code.needed_modules, *library.code.relocatable]
            if self._is_merged(library):
                modules = _by_their_kernels(image for each in modules for image in each.images)
            self._modules_by_path[library.path] = [
                (module, _kernels_of(module, None if module.embedded else number))
                for number, module in enumerate(modules)
            ]
        return self._modules_by_path[library.path]


def _is_judged(library: Library) -> bool:
    code = library.code
    images = [image for module in (*code.modules, *code.relocatable) for image in module.images]
    was_read = not images or images[0].kernels is not None
    return was_read and not kernel_sources.is_profiler(library)


def _may_have_code(image: DeviceImage) -> bool:
    """Say no for an image without kernels, which often has the compiler's default target."""
    return image.kernels is not None and bool(image.kernels.bodies or image.kernels.unreadable)


def _by_their_kernels(images: Iterable[DeviceImage]) -> list[DeviceModule]:
    """Make a module of the loose images that have the same kernels, for a GPU to pick one."""
    groups: dict[frozenset[str], list[DeviceImage]] = {}
    for image in images:
        symbols = image.kernels.bodies if image.kernels else {}
        groups.setdefault(frozenset(map(lasting_symbol, symbols)), []).append(image)
    return [DeviceModule(tuple(group), embedded=True) for group in groups.values()]


def _kernels_of(module: DeviceModule, number: int | None) -> list[ModuleKernel]:
    """Collect a module's kernels from all of its images."""
    by_symbol: dict[str, ModuleKernel] = {}
    by_lasting_symbol: dict[str, ModuleKernel] = {}
    for image in module.images:
        for symbol, body in image.kernels.bodies.items() if image.kernels else ():
            if symbol not in by_symbol:
                lasting = lasting_symbol(symbol)
                namesake = by_lasting_symbol.get(lasting)
                # Within one image, two such symbols are two kernels, from two source files.
                if namesake is None or image.target in namesake.bodies:
                    by_lasting_symbol[lasting] = ModuleKernel(symbol, number)
                by_symbol[symbol] = by_lasting_symbol[lasting]
            by_symbol[symbol].bodies.setdefault(image.target, body)
    return list(dict.fromkeys(by_symbol.values()))
