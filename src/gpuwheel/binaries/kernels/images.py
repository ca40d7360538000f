"""Read the kernels of every image of a library, one image at a time."""

import sys
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from gpuwheel.backends.base.control_flow import KernelFollower, StepBudget
from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.cuda import sass
from gpuwheel.backends.cuda.ptx import Ptx
from gpuwheel.backends.cuda.targets import Sm
from gpuwheel.backends.rocm import instructions
from gpuwheel.backends.rocm.targets import Gfx
from gpuwheel.binaries import elf_tables, fatbin, limits, offload_bundle, vendors
from gpuwheel.binaries.facts import DeviceImage, DeviceModule, ImageKernels, Library
from gpuwheel.binaries.kernels.code_objects import kernels_of_code_object
from gpuwheel.binaries.kernels.cubins import kernels_of_cubin
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError


def with_kernels(
    library: Library,
    file: FileRegion,
    texts: Collection[str] = (),
    stop: threading.Event | None = None,
) -> Library:
    """Return a library whose images say what their kernels do, and which of the texts they hold.

    An image that cannot be read says why, and does not stop the reading of the others. A vendor's
    library is left as it is, since it chooses among its kernels in ways of its own. Once `stop` is
    set, no further image is read.
    """
    if library.is_vendor_library or vendors.is_kernel_file(library.path):
        return library
    reader = _ImageReader(file, texts, stop or threading.Event())
    code = replace(
        library.code,
        modules=tuple(map(reader.read_module, library.code.modules)),
        relocatable=tuple(map(reader.read_module, library.code.relocatable)),
    )
    return replace(library, code=code)


class _ImageReader:
    """Read the images of one file, within a bound on how much they may inflate to in all."""

    def __init__(self, file: FileRegion, texts: Collection[str], stop: threading.Event) -> None:
        self._file = file
        self._stop = stop
        self._texts = [text for text in texts if text]
        self._most_bytes = max(limits.INFLATED_BYTES, limits.INFLATION_RATIO * file.size)
        self._bytes_read = 0
        self._budget = StepBudget(limits.STEPS + file.size // 8, limits.STEPS_OF_ONE_IMAGE)
        self._names: set[str] = set()
        self._kept_bytes = 0

    def read_module(self, module: DeviceModule) -> DeviceModule:
        if not module.images:
            return module
        pairs = zip(module.images, self._readers_of(module), strict=True)
        return replace(module, images=tuple(self._read_image(*pair) for pair in pairs))

    def _readers_of(self, module: DeviceModule) -> Iterator[Callable[[], bytes]]:
        """Yield, for each of a module's images in turn, a function that returns its bytes."""
        region = self._file.rest(module.offset, "device code")
        head = region.peek(0, len(fatbin.MAGIC))
        if head == elf_tables.MAGIC:
            yield lambda: region.read("an image")
        elif head == fatbin.MAGIC:
            for payload in fatbin.read_fatbin(region).payloads:
                yield payload.read
        else:
            yield from offload_bundle.code_object_readers(region, self._count_bytes)

    def _read_image(self, image: DeviceImage, read: Callable[[], bytes]) -> DeviceImage:
        if self._stop.is_set():
            raise CorruptError("reading was abandoned")
        try:
            self._count_bytes(0)  # Once a bound is passed, nothing more is decompressed.
            self._budget.start_image()
            self._budget.spend(1)
            data = read()
            self._count_bytes(len(data))
            kernels = self._kernels_of(image.target, data)
            self._count_kept(kernels)
        except CorruptError as error:
            kernels = ImageKernels(unreadable=str(error))
        return replace(image, kernels=kernels)

    def _kernels_of(self, target: Target, data: bytes) -> ImageKernels:
        if isinstance(target, Sm) and target.ptx:
            ptx = Ptx(data, self._budget)
            if not ptx.has_header:
                raise CorruptError("it is not PTX")
            follower = KernelFollower(ptx, self._budget)
            bodies = {sys.intern(name): follower.body_of(at) for name, at in ptx.kernels.items()}
            strings = b"\0".join(ptx.strings.values()) if self._texts else b""
            return ImageKernels(bodies, self._texts_in(strings))

        texts = self._texts_in(data)
        encoding = sass.encoding_of(target.number) if isinstance(target, Sm) else None
        if encoding:
            return ImageKernels(kernels_of_cubin(data, encoding, self._budget), texts)
        generation = (
            instructions.generation_of(target.processor) if isinstance(target, Gfx) else None
        )
        if generation:
            return ImageKernels(kernels_of_code_object(data, generation, self._budget), texts)
        return ImageKernels(texts=texts, unreadable="gpuwheel does not know its instruction set")

    def _texts_in(self, data: bytes) -> frozenset[str]:
        return frozenset(text for text in self._texts if text.encode() in data)

    def _count_bytes(self, size: int) -> None:
        self._bytes_read += size
        if self._bytes_read > self._most_bytes:
            raise CorruptError(
                f"the library's device code inflates beyond {self._most_bytes:,} bytes"
            )

    def _count_kept(self, kernels: ImageKernels) -> None:
        """Bound the memory that the results take. A name is held once, however often it occurs."""
        new_names = kernels.bodies.keys() - self._names
        self._kept_bytes += sum(map(len, new_names)) + kernels.size_in_memory
        if self._kept_bytes > 2 * limits.TABLE_BYTES:
            raise CorruptError("the library has too many kernels to hold in memory")
        self._names |= new_names
