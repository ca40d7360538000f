"""Read a cubin: NVIDIA's machine code (SASS) for one target.

A cubin is a 64-bit ELF file with conventions of its own, which depend on its EI_ABIVERSION:

                                before ABI version 8      from ABI version 8 on
    compute capability          bits 0-7 of e_flags       bits 8-15 of e_flags
    architecture-specific (a)   bit 11 of e_flags         bit 3 of e_flags
    the CUDA release            e_version, as in 128      the text of a note

The functions here take a cubin's bytes. Given anything else, they return None or False.
"""

import io
import re
import struct
from typing import NamedTuple, cast

from gpuwheel.backends.cuda.targets import Sm, Suffix
from gpuwheel.binaries import elf_tables, limits
from gpuwheel.binaries.elf_tables import ElfFile, StringTable
from gpuwheel.binaries.facts import DeviceSymbols
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.versions import Version

LARGEST_READ = 16 * limits.MIB
"""No more than this of a cubin is ever held in memory."""

_ELF64_MAGIC = elf_tables.MAGIC + b"\x02"
_ELF64_HEADER = struct.Struct("<8xB11xI24xI12x")  # EI_ABIVERSION, e_version and e_flags
_ELF64_SYMBOL = "IBBH16x"  # st_name, st_info, st_other and st_shndx

_ABI_WITH_NOTES = 8
# These three have the names that LLVM's ELF.h and NVIDIA's tools give them.
_EF_CUDA_ACCELERATORS_V1 = 0x800
_EF_CUDA_ACCELERATORS = 0x8
STO_CUDA_ENTRY = 0x10

_PLAUSIBLE_E_VERSIONS = range(80, 200)  # CUDA 8.0 to 19.9
_RELEASE_NOTE = re.compile(rb"Cuda compilation tools, release ([0-9]{1,2}\.[0-9]{1,2})")
_SECTION_WITH_CONTENT = re.compile(rb"\.text\.|\.nv\.global|\.nv\.constant[0-9]")


class _CubinHeader(NamedTuple):
    abi_version: int
    e_version: int
    e_flags: int


def _read_header(cubin: bytes) -> _CubinHeader | None:
    if len(cubin) < _ELF64_HEADER.size or not cubin.startswith(_ELF64_MAGIC):
        return None
    return _CubinHeader(*_ELF64_HEADER.unpack_from(cubin))


def is_stub(cubin: bytes) -> bool:
    """Say whether a cubin has no code and no variables, like the one that nvcc's link step adds."""
    return _read_header(cubin) is not None and not _SECTION_WITH_CONTENT.search(cubin)


def cuda_version_of(cubin: bytes) -> Version | None:
    """Return the CUDA release that compiled a cubin, if the cubin says."""
    header = _read_header(cubin)
    if header is None:
        return None
    if header.abi_version >= _ABI_WITH_NOTES:
        note = _RELEASE_NOTE.search(cubin)
        return Version(note[1].decode()) if note else None
    if header.e_version not in _PLAUSIBLE_E_VERSIONS:
        return None
    major, minor = divmod(header.e_version, 10)
    return Version(f"{major}.{minor}")


def target_of(cubin: bytes) -> Sm | None:
    """Return the target of a cubin, or None if its ABI version is newer than any known one."""
    header = _read_header(cubin)
    if header is None or header.abi_version > _ABI_WITH_NOTES:
        return None
    if header.abi_version < _ABI_WITH_NOTES:
        return Sm(header.e_flags & 0xFF, "a" if header.e_flags & _EF_CUDA_ACCELERATORS_V1 else "")

    number = (header.e_flags >> 8) & 0xFF
    # Only the note of the compiler's options tells a family target (sm_100f) from a plain one.
    note = re.search(rb"-arch sm_%d([af])" % number, cubin)
    if note:
        return Sm(number, cast(Suffix, note[1].decode()))
    return Sm(number, "a" if header.e_flags & _EF_CUDA_ACCELERATORS else "")


def symbols_of(cubin: bytes) -> DeviceSymbols | None:
    """Return the global and weak symbols that a relocatable cubin defines and refers to."""
    if _read_header(cubin) is None:
        return None
    elf = ElfFile(FileRegion.whole(io.BytesIO(cubin)))
    table = elf.first_section(elf_tables.SHT_SYMTAB)
    if table is None or table.link >= len(elf.sections):
        return None
    strings = StringTable(elf.content(elf.sections[table.link]))

    defined = set()
    undefined = set()
    has_kernels = False
    name_bytes = 0
    for st_name, st_info, st_other, st_shndx in elf.records(_ELF64_SYMBOL, elf.content(table)):
        is_defined = st_shndx != elf_tables.SHN_UNDEF
        if is_defined and st_other & STO_CUDA_ENTRY:
            has_kernels = True
        if elf_tables.symbol_binding(st_info) == elf_tables.STB_LOCAL:
            continue
        name = strings.at(st_name)
        name_bytes += len(name)
        limits.check(name_bytes, 4 * len(cubin), "the bytes of a cubin's names")
        if is_defined:
            defined.add(name)
        else:
            undefined.add(name)
    return DeviceSymbols(frozenset(defined), frozenset(undefined), has_kernels)
