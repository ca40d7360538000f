"""What AMD's libraries and device code look like in a built artifact."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from gpuwheel.backends.base.libraries import KernelFile, KernelFileLibrary, VendorLibraries
from gpuwheel.backends.base.packages import VendorPackage
from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.rocm import hipblaslt, packages, tables
from gpuwheel.backends.rocm.kernel_supply import HIPBLASLT, ROCBLAS
from gpuwheel.backends.rocm.targets import SPIRV, Gfx, only_gfx, parse_gfx
from gpuwheel.core.errors import InputError
from gpuwheel.core.library_names import LibraryName
from gpuwheel.core.versions import Version

_HIP_RUNTIME_STEMS = ("amdhip64", "amdhip")
_PLAUSIBLE_MAJORS = range(3, 30)

# The triple before the target has three parts or four, as in amdgcn-amd-amdhsa--gfx90a.
_TARGET_IN_ENTRY_ID = re.compile(r"-amdhsa-(?:\w*-)?(gfx.*)")
# Distros put a version between the two directories, as in rocblas/4.4.0/library/.
_KERNEL_FILE_PATH = re.compile(
    r"(?:^|/)(?P<library>hipblaslt|rocblas)(?:/[0-9][^/]*)?/library/(?P<name>.+)", re.IGNORECASE
)
_PROCESSOR_IN_NAME = re.compile(
    r"gfx[0-9]{1,2}(?:-[0-9])?-generic|gfx[0-9]{2,3}[0-9a-f](?![0-9a-z])"
)
# The file that a library opens first. It names the code objects, and without it they are no use.
_CATALOGUE_NAME = re.compile(r"TensileLibrary(_lazy)?(_gfx[\w+-]+)?\.(dat|yaml)")
_IN_KPACK_FILES = "device code in .kpack files"
# It prints the processors of a toolchain's kernel files, by the rules of `kernel_file`.
_PROBE_SCRIPT = r"""
def kernel_file_processors(stem, catalogue_name, processor_in_name):
    import glob
    hipcc = shutil.which("hipcc")
    homes = [os.environ.get("ROCM_PATH"), hipcc and os.path.dirname(os.path.dirname(hipcc))]
    for home in filter(None, [*homes, "/opt/rocm"]):
        directories = []
        for libraries in ("lib*", "lib/*-linux-gnu", "bin"):
            for below in ("library", "[0-9]*/library"):
                directories += glob.glob(os.path.join(glob.escape(home), libraries, stem, below))
        in_catalogues, in_any = set(), set()
        for directory in directories:
            for parent, _, names in os.walk(directory, followlinks=True):
                for name in names:
                    path = os.path.relpath(os.path.join(parent, name), directory)
                    found = re.findall(processor_in_name, path)
                    in_any.update(found)
                    in_catalogues.update(found if re.match(catalogue_name, name) else ())
        if os.path.isdir(os.path.join(home, "include", "hip")) or in_any:
            return " ".join(sorted(in_catalogues or in_any))
    return ""
"""


def kernel_files_fact(library: KernelFileLibrary) -> str:
    """Name the fact by which a stamp lists the processors of the toolchain's kernel files."""
    return f"{library.stem}_kernels"


class RocmVendorLibraries(VendorLibraries):
    """Recognise AMD's files."""

    offload_bundle_sections = (".hip_fatbin", ".hip_fat")
    unreadable_sections: ClassVar[Mapping[str, str]] = {
        ".rocm_kpack_ref": _IN_KPACK_FILES,
        ".rocm_kp": _IN_KPACK_FILES,
        ".kpackrf": _IN_KPACK_FILES,
    }
    jit_code_name = "SPIR-V"
    lt_stems = (HIPBLASLT.stem,)
    kernel_file_libraries = (HIPBLASLT, ROCBLAS)
    alternative_prefixes = ("hip", "gfx")

    def target_of_bundle_entry(self, entry_id: str) -> Target | None:
        if entry_id.endswith(f"-{SPIRV}"):
            return Gfx(SPIRV)
        match = _TARGET_IN_ENTRY_ID.search(entry_id)
        if not match:
            return None
        try:
            return parse_gfx(match[1])
        except InputError:
            return None

    def is_specialised(self, targets: Sequence[Target], chip: Target) -> bool:
        """Take code for a single processor to be a feature of that processor."""
        return len({gfx.processor for gfx in only_gfx(targets)}) == 1

    def library_patterns(self) -> Sequence[str]:
        return [pattern.lower() for pattern in packages.library_stems()]

    def is_vendor_library(self, file_name: str) -> bool:
        return packages.is_rocm_library(file_name)

    def packages_of(self, file_name: str) -> Sequence[VendorPackage]:
        return packages.packages_of(file_name)

    def toolkit_majors_of(self, file_name: str) -> Sequence[int] | None:
        """Go by the HIP runtime alone, since distros mix the releases of the other libraries."""
        name = LibraryName.of(file_name)
        if name.stem not in _HIP_RUNTIME_STEMS:
            return None
        if not name.number:
            return []
        # A later major version may keep the runtime, which `shares_runtime` allows for.
        majors = [each for each in _PLAUSIBLE_MAJORS if tables.runtime_number(each) == name.number]
        return majors[:1]

    def shares_runtime(self, major: int, other: int) -> bool:
        number = tables.runtime_number(major)
        return number is not None and number == tables.runtime_number(other)

    def kernel_file(self, path: str) -> KernelFile | None:
        """Go by the file's name, which is how the libraries themselves find it."""
        match = _KERNEL_FILE_PATH.search(path)
        if not match:
            return None
        targets = tuple(Gfx(processor) for processor in _PROCESSOR_IN_NAME.findall(match["name"]))
        is_catalogue = bool(_CATALOGUE_NAME.match(path.rpartition("/")[2]))
        return KernelFile(match["library"].lower(), targets, is_catalogue)

    def probe_script(self) -> str:
        patterns = f"{_CATALOGUE_NAME.pattern!r}, {_PROCESSOR_IN_NAME.pattern!r}"
        script = _PROBE_SCRIPT
        for known in self.kernel_file_libraries:
            processors = f"kernel_file_processors({known.stem!r}, {patterns})"
            script += f"print('{kernel_files_fact(known)}:', {processors})\n"
        return script

    def probed_facts(self) -> Sequence[str]:
        return [kernel_files_fact(known) for known in self.kernel_file_libraries]

    def never_has_kernels(self, library: KernelFileLibrary, chip: Target) -> bool:
        return library == HIPBLASLT and hipblaslt.lt_gap(chip.chip_name, None, "linux") is not None

    def version_in_label(self, digits: str, minor: str) -> Version | None:
        """Read "714" as 7.14, and "101" as 10.1."""
        major_length = 2 if digits.startswith("1") else 1
        major = digits[:major_length]
        if int(major) not in _PLAUSIBLE_MAJORS:
            return None
        return super().version_in_label(major, digits[major_length:] or minor)
