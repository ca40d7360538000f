"""What the readers find.

An artifact holds libraries. A library's device code is a number of modules, typically one for each
source file. A module holds the same code several times over, as one image for each target, and a
driver picks one image from each module.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gpuwheel.backends.base.control_flow import KernelBody
from gpuwheel.backends.base.targets import Target, sort_targets
from gpuwheel.binaries import vendors
from gpuwheel.binaries.distribution import Distribution
from gpuwheel.binaries.linkage import ImportedSymbol, Linkage, SymbolTables
from gpuwheel.core.platforms import Os
from gpuwheel.core.versions import Version

# JSON documents show both of these as they are spelt here. "bundle" is clang's offload bundle.
FileFormat = Literal["elf", "pe", "fatbin", "bundle", "static", "unknown"]
PackageFormat = Literal["wheel", "folder", "rpm", "deb", "image", "conda", "archive", "file"]
DISTRO_FORMATS: tuple[PackageFormat, ...] = ("rpm", "deb", "image")
"""The formats of distro packages. An image is a zip of the files that an ebuild installs."""
DISTRO_SITE_PACKAGES = r"usr/lib[^/]*/python3[^/]*/(?:site|dist)-packages"
"""A pattern for the directory into which any distro's package installs Python's modules."""
UnreadKind = Literal["Mach-O", "static library", "package", "archive"]

_SYMBOL_VERSION = re.compile(r"(?P<family>[A-Z]+)_(?P<number>[0-9]{1,4}(?:\.[0-9]{1,4}){1,2})")
# This name holds no number, but only glibc 2.36 and later define it.
_SYMBOL_VERSION_ALIASES = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}
_BYTES_PER_KERNEL = 64


@dataclass(frozen=True, slots=True)
class ImageKernels:
    """The kernels of one image."""

    bodies: Mapping[str, KernelBody] = field(default_factory=dict)
    """What each kernel does, by its symbol."""
    texts: frozenset[str] = frozenset()
    """Which of the texts that the reader was asked to search for are in the image."""
    unreadable: str = ""
    """Why the kernels could not be read, as a clause."""

    @property
    def size_in_memory(self) -> int:
        """About how many bytes this takes, without the kernels' names."""
        messages = [text for body in self.bodies.values() for text in body.messages]
        return _BYTES_PER_KERNEL * len(self.bodies) + sum(map(len, messages))


@dataclass(frozen=True, slots=True)
class DeviceImage:
    """Device code for one target: a cubin, a piece of PTX or an AMD code object."""

    target: Target
    size: int
    """Its bytes as stored. In a compressed offload bundle, its share of the bundle's bytes."""
    zstd: bool = False
    """Whether the driver must decompress zstd to load it, which old NVIDIA drivers cannot."""
    ptx_toolkit: Version | None = None
    """For PTX, the oldest CUDA release that writes its ISA version."""
    code_object_version: int | None = None
    """For an AMD code object, the version of its format."""
    compression_version: int | None = None
    """If it is in a compressed offload bundle (CCOB), the version of that format."""
    kernels: ImageKernels | None = field(default=None, compare=False)
    """These are read only on request, and never in a vendor's library."""


@dataclass(frozen=True, slots=True)
class DeviceSymbols:
    """The global device symbols of a relocatable object."""

    defined: frozenset[str]
    undefined: frozenset[str]
    has_kernels: bool


@dataclass(frozen=True, slots=True)
class DeviceModule:
    """A fatbin or an offload bundle: the unit from which a driver picks one image."""

    images: tuple[DeviceImage, ...]
    embedded: bool = False
    """It lies in plain data, so only the project's own code can load it."""
    linked: bool = False
    """It was linked from the library's relocatable objects."""
    is_stub: bool = False
    """It has no kernel and no variable, so nothing ever needs it."""
    symbols: DeviceSymbols | None = None
    """These are read only where a library's relocatable objects differ in their targets."""
    offset: int = field(default=0, compare=False)
    """Where in its file it starts."""

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple(image.target for image in self.images)


@dataclass(frozen=True, kw_only=True)
class DeviceCode:
    """All the device code of one library. It is false if the library has none, in any form."""

    modules: tuple[DeviceModule, ...] = ()
    relocatable: tuple[DeviceModule, ...] = ()
    """The objects of separate compilation (nvcc -rdc), which a driver can link again."""
    unknown: tuple[str, ...] = ()
    """Descriptions of device code that is there in a form that cannot be read."""
    cuda_version: Version | None = None
    """The CUDA release that compiled it, which fatbins record."""
    vendor_texts: frozenset[str] = frozenset()
    """The names of vendors' compilers and runtimes in its data, by which it may open them."""

    def __bool__(self) -> bool:
        return bool(self.targets or self.relocatable or self.unknown)

    @functools.cached_property
    def targets(self) -> tuple[Target, ...]:
        """The targets that any module has."""
        return sort_targets(target for module in self.modules for target in module.targets)

    @functools.cached_property
    def relinkable(self) -> tuple[Target, ...]:
        """The PTX targets that every relocatable object has."""
        if not self.relocatable:
            return ()
        shared = {target for target in self.relocatable[0].targets if target.needs_jit}
        for module in self.relocatable[1:]:
            shared.intersection_update(module.targets)
        return sort_targets(shared)

    @functools.cached_property
    def needed_modules(self) -> tuple[DeviceModule, ...]:
        """The modules that a GPU must be able to load. Stubs count only if there is no other."""
        present = [module for module in self.modules if module.images or module.linked]
        with_code = [module for module in present if not module.is_stub]
        return tuple(with_code or present)

    @functools.cached_property
    def backends(self) -> frozenset[str]:
        """The names of the back ends whose GPUs the code is for."""
        modules = (*self.modules, *self.relocatable)
        return frozenset(target.backend for module in modules for target in module.targets)

    def bytes_per_target(self) -> dict[Target, int]:
        """Add up the stored size of the images of each target."""
        sizes: Counter[Target] = Counter()
        for module in (*self.modules, *self.relocatable):
            for image in module.images:
                sizes[image.target] += image.size
        return {target: sizes[target] for target in sort_targets(sizes)}


@dataclass(frozen=True, kw_only=True)
class Library:
    """A host library or program, or a loose file of device code such as a .cubin."""

    path: str = ""
    """Its path within the artifact."""
    size: int = 0
    format: FileFormat
    machine: str | None = None
    """The host processor, such as x86_64. It is None for a loose file of device code."""
    code: DeviceCode = field(default_factory=DeviceCode)
    soname: str | None = None
    needed: tuple[str, ...] = ()
    """The libraries that it links, including those in `delayed`."""
    delayed: tuple[str, ...] = ()
    """The DLLs that Windows loads only when one of their functions is first called."""
    runpaths: tuple[str, ...] = ()
    """The directories of its RUNPATH or, if it has none, of its RPATH."""
    symbol_versions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The symbol versions that it needs, by the name of the library that must define them."""
    symbols: SymbolTables = field(default_factory=SymbolTables)
    linkage: Linkage = field(default_factory=Linkage)
    texts: frozenset[str] = frozenset()
    """Which of the texts that the reader was asked to search for are in its data."""
    stripped: bool = False
    """For an AMD code object, whether it lacks the tables that the runtime needs to load it."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def os(self) -> Os:
        return "windows" if self.format == "pe" else "linux"

    @property
    def is_host_library(self) -> bool:
        """Whether it holds code for the host, and is not just a file of device code."""
        return self.machine is not None

    @property
    def has_known_machine(self) -> bool:
        """Whether its processor has a name here. The readers call any other "machine <number>"."""
        return self.machine is not None and not self.machine.startswith("machine ")

    @functools.cached_property
    def is_vendor_library(self) -> bool:
        """Whether it is a GPU vendor's library, such as cuBLAS, that the project only bundles."""
        return vendors.is_vendor_library(self.soname or self.name)

    @functools.cached_property
    def exports(self) -> frozenset[str]:
        """The names of the symbols that it defines."""
        return frozenset(symbol.name for symbol in self.symbols.decode_definitions())

    @functools.cached_property
    def imports(self) -> tuple[ImportedSymbol, ...]:
        """The symbols that the loader must find for it. A DLL's delay imports are left out."""
        return tuple(self.symbols.decode_imports())

    @property
    def glibc(self) -> Version | None:
        """The oldest glibc that can load it."""
        return self.newest_symbol_versions().get("GLIBC")

    def newest_symbol_versions(self, bundled: Iterable[str] = ()) -> dict[str, Version]:
        """Return the newest version that it needs of each family, such as GLIBC or GLIBCXX.

        What it needs from the libraries named in `bundled` is left out, since the system does not
        have to provide that.
        """
        newest: dict[str, Version] = {}
        for provider in self.symbol_versions.keys() - set(bundled):
            for name in self.symbol_versions[provider]:
                match = _SYMBOL_VERSION.fullmatch(_SYMBOL_VERSION_ALIASES.get(name, name))
                if match:
                    family = match["family"]
                    version = Version(match["number"])
                    newest[family] = max(version, newest.get(family, version))
        return newest


def bytes_per_target(libraries: Iterable[Library]) -> dict[Target, int]:
    """Add up the stored size of each target's device code over several libraries."""
    sizes: Counter[Target] = Counter()
    for library in libraries:
        sizes += Counter(library.code.bytes_per_target())
    return {target: sizes[target] for target in sort_targets(sizes)}


@dataclass(frozen=True)
class UnreadFile:
    """A file in an artifact that can hold code, and whose content was not looked at."""

    path: str
    kind: UnreadKind


@dataclass(frozen=True, kw_only=True)
class ArtifactContents:
    """Everything that was read from a wheel, a distro package, a directory or a single file."""

    path: Path
    kind: PackageFormat
    """What the bytes turned out to be, whatever the file is called."""
    size: int
    sha256: str | None
    """It is None for a directory."""
    libraries: tuple[Library, ...]
    kernel_files: Mapping[str, tuple[Target, ...]]
    """For each library that keeps its kernels in files, such as rocblas, those files' targets."""
    stamp: Mapping[str, Any] | None
    """What gpuwheel recorded in the wheel, if gpuwheel built it."""
    file_names: tuple[str, ...] = ()
    """The path of every file and link in it, in order."""
    distribution: Distribution | None = None
    """A wheel's metadata."""
    unread: tuple[UnreadFile, ...] = ()
    has_read_kernels: bool = False
    """Whether the reader was asked for the kernels of each image."""
    inner_name: str | None = None
    """If the file is an archive around one wheel, that wheel's file name."""
    installed_in: Path | None = None
    """For a wheel that is installed, site-packages. `path` is then its .dist-info directory."""

    @property
    def file_name(self) -> str:
        """The name of the file that was really read."""
        return self.inner_name or self.path.name

    @property
    def host_libraries(self) -> list[Library]:
        return [library for library in self.libraries if library.is_host_library]

    @property
    def project_libraries(self) -> list[Library]:
        """The host libraries that the project built itself, as opposed to a vendor's."""
        return [library for library in self.host_libraries if not library.is_vendor_library]

    @property
    def glibc(self) -> Version | None:
        """The oldest glibc that can load all of its libraries."""
        versions = [library.glibc for library in self.libraries]
        return max((version for version in versions if version), default=None)
