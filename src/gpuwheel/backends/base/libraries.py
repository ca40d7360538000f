"""What a vendor's libraries and device code look like in a built artifact.

`inspect`, `audit` and `diff` ask this part whatever they cannot learn from a file format. A back
end whose compiler writes clang's offload bundles needs only `offload_bundle_sections` and
`target_of_bundle_entry` to be read and audited.

A *stem* is a library's name as `core.library_names.LibraryName` reduces it: "cublaslt" for both
libcublasLt.so.13 and cublasLt64_13.dll.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import ClassVar

from gpuwheel.backends.base.packages import DriverFloor, MissingPart, PackageFloor, VendorPackage
from gpuwheel.backends.base.targets import Target
from gpuwheel.core.library_names import LibraryName
from gpuwheel.core.platforms import Os
from gpuwheel.core.versions import Version


@dataclass(frozen=True)
class KernelFile:
    """One of the files in which a library keeps kernels, apart from the library itself."""

    library: str
    """The stem of the library that loads it."""
    targets: tuple[Target, ...]
    """The targets that its name mentions."""
    is_catalogue: bool = False
    """Whether it lists the other files. If catalogues name targets, no other target is served."""


@dataclass(frozen=True)
class KernelFileLibrary:
    """A vendor's library that does not work without its kernel files."""

    stem: str
    title: str
    """Its name in messages, as in "rocBLAS"."""
    directory: str
    """Where it looks for those files, relative to itself."""


class VendorLibraries:
    """Recognise a vendor's files. By default, nothing is recognised."""

    # Device code

    offload_bundle_sections: ClassVar[tuple[str, ...]] = ()
    """The sections that hold its clang offload bundles. PE cuts a name to eight characters."""
    unreadable_sections: ClassVar[Mapping[str, str]] = {}
    """Sections that stand for device code that gpuwheel cannot read, each with a description."""
    jit_code_name: ClassVar[str] = "intermediate code"
    """What messages call the code that its driver compiles on loading, as in "PTX"."""

    def target_of_bundle_entry(self, entry_id: str) -> Target | None:
        """Return the target of an offload bundle's entry, or None if it is not this vendor's.

        The ID is <kind>-<triple>-<target>, as in hipv4-amdgcn-amd-amdhsa--gfx90a. It comes from an
        untrusted file, so this must not raise.
        """
        return None

    def is_hardware_specific(self, target: Target) -> bool:
        """Say whether projects compile for this target only to use some GPUs' own instructions."""
        return False

    def is_specialised(self, targets: Sequence[Target], chip: Target) -> bool:
        """Say whether a module with these targets seems to leave out this processor on purpose.

        `audit` then warns of the module, where it would otherwise fail the artifact.
        """
        return False

    def minimum_driver_for_zstd(self) -> Version | None:
        """Return the oldest driver that loads images compressed with zstd, if older ones cannot."""
        return None

    # Libraries

    lt_stems: ClassVar[tuple[str, ...]] = ()
    """Its Lt library, which a cell that turns Lt off must not link."""
    kernel_file_libraries: ClassVar[tuple[KernelFileLibrary, ...]] = ()

    def library_patterns(self) -> Sequence[str]:
        """Return glob patterns for the stems of the vendor's own libraries."""
        return ()

    def is_vendor_library(self, file_name: str) -> bool:
        """Say whether a library is the vendor's own. Those pick code for the GPU by themselves."""
        stem = LibraryName.of(file_name).stem
        return any(fnmatchcase(stem, pattern) for pattern in self.library_patterns())

    def is_driver_library(self, file_name: str) -> bool:
        """Say whether a library is part of the GPU driver, and so must never be bundled."""
        return False

    def toolkit_majors_of(self, file_name: str) -> Sequence[int] | None:
        """Return the major versions of the toolkit that have a library with this file name.

        The result is None if linking the library does not tie a file to this toolkit, and empty if
        it does but gives no version away.
        """
        return None

    def shares_runtime(self, major: int, other: int) -> bool:
        """Say whether two different major versions of the toolkit have the same runtime library."""
        return False

    def probe_script(self) -> str:
        """Return Python that prints a line "name: value" for each of `probed_facts`.

        It runs in the toolchain, after the common script of `toolchains.probe`.
        """
        return ""

    def probed_facts(self) -> Sequence[str]:
        """Name what a stamp records of the toolchain's libraries, for the audit."""
        return ()

    def kernel_file(self, path: str) -> KernelFile | None:
        """Describe the file at this path in an artifact, if it is a kernel file."""
        return None

    def never_has_kernels(self, library: KernelFileLibrary, chip: Target) -> bool:
        """Say whether no release of the library has kernel files for this processor."""
        return False

    # The vendor's wheels, and its driver

    def packages_of(self, file_name: str) -> Sequence[VendorPackage]:
        """Return the vendor's wheels that supply a library file of this very name.

        Any one of them will do. The result is empty for a name that no wheel has, such as
        libcudart.so.10.2, and for the libraries of the driver.
        """
        return ()

    def minimum_version(
        self, package: str, file_name: str, symbols: Iterable[str]
    ) -> PackageFloor | None:
        """Say which versions of a vendor's wheel export all these symbols from this file.

        The result is None if there is no data on that file of that wheel. The data is read from
        the wheels for Linux on x86_64, and a DLL is taken to export what its counterpart does.
        """
        return None

    def minimum_driver(self, symbols: Iterable[str], os: Os = "linux") -> DriverFloor | None:
        """Return the oldest driver that has those of these symbols that are the driver's.

        The result is None if none of them is known to be missing from any driver.
        """
        return None

    def missing_parts(self, file_name: str, present: Collection[str]) -> Sequence[MissingPart]:
        """Return the files that a vendor's library opens by name, and that are not present.

        `present` holds file names without their directories. A part that a repair tool has
        renamed is missing, since the library still opens it by its own name.
        """
        return ()

    # Names of wheels and files

    label_prefixes: ClassVar[tuple[str, ...]] = ()
    """What precedes a toolkit version in a name, such as "cu", besides the back end's own name."""
    alternative_prefixes: ClassVar[tuple[str, ...]] = ()
    """Other words that, followed by a number, tell builds of one library apart, such as "sm"."""

    def version_in_label(self, digits: str, minor: str) -> Version | None:
        """Read the version in a label, or return None if it cannot be a version of this toolkit.

        For "cu128", `digits` is "128" and `minor` is empty. For "rocm6.4", they are "6" and "4".
        """
        return Version(f"{digits}.{minor}" if minor else digits)
