"""Read the header, the segments and the sections of an ELF file.

An ELF file (see elf(5)) starts with a header that points to two tables. The program header table
lists the segments, which are what the dynamic loader maps into memory. The section header table
lists the sections, which are for linkers and may have been stripped. The header also says whether
addresses have 32 or 64 bits, and gives the byte order. Names here are those of <elf.h>.

pyelftools trusts the counts and sizes that a file states, and takes seconds over the symbols of a
large library, so the few records that are needed are unpacked directly.
"""

import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuwheel.binaries import limits
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError

MAGIC = b"\x7fELF"

ET_EXEC = 2
ET_DYN = 3

EM_CUDA = 190
EM_AMDGPU = 224

PT_LOAD = 1
PT_DYNAMIC = 2
PT_INTERP = 3

SHT_PROGBITS = 1
SHT_SYMTAB = 2
SHT_STRTAB = 3
SHT_RELA = 4
SHT_NOBITS = 8
SHT_REL = 9
SHT_DYNSYM = 11

SHF_ALLOC = 0x2
SHF_EXECINSTR = 0x4

SHN_UNDEF = 0
SHN_ABS = 0xFFF1
_SHN_XINDEX = 0xFFFF

STB_LOCAL = 0

_ELFCLASS32 = 1
_ELFCLASS64 = 2
_BYTE_ORDERS = {1: "<", 2: ">"}  # ELFDATA2LSB and ELFDATA2MSB
_EI_NIDENT = 16

# The values of e_machine, with the names that wheel tags give them.
_PROCESSOR_NAMES = {
    3: "i686",
    21: "ppc64le",
    22: "s390x",
    40: "armv7l",
    62: "x86_64",
    183: "aarch64",
}

_RECORDS_PER_READ = 8192
_USUAL_NAME_BYTES = 256
_LONGEST_NAME = 64 * limits.KIB
_LONGEST_SECTION_NAME = 32


class _ElfHeader(NamedTuple):
    """The fields of the ELF header that are needed, of those that follow e_ident."""

    e_type: int
    e_machine: int
    e_entry: int
    e_phoff: int
    e_shoff: int
    e_flags: int
    e_phentsize: int
    e_phnum: int
    e_shentsize: int
    e_shnum: int
    e_shstrndx: int


class ElfSection(NamedTuple):
    """An entry of the section header table. The fields are sh_name, sh_type and so on."""

    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


class ElfSegment(NamedTuple):
    """An entry of the program header table: p_type, p_offset, p_vaddr, p_filesz and so on."""

    type: int
    flags: int
    offset: int
    address: int
    size: int
    memory_size: int
    alignment: int


@dataclass(frozen=True)
class StringTable:
    """A series of NUL-terminated names, which other tables refer to by offset."""

    region: FileRegion

    def at(self, offset: int) -> str:
        """Return the name that starts at an offset."""
        for length in (_USUAL_NAME_BYTES, _LONGEST_NAME):
            name, terminator, _ = self.region.peek(offset, length).partition(b"\0")
            if terminator:
                return name.decode(errors="replace")
        raise CorruptError("a name lies outside its string table, so the file is corrupt")


class ElfFile:
    """An ELF file of either class and either byte order. Its tables are read on first use.

    Methods that take `fields` expect a `struct` format without a byte order, in which W stands for
    an address or an offset: 4 bytes in a 32-bit file, and 8 in a 64-bit one.
    """

    def __init__(self, region: FileRegion) -> None:
        ei_class, ei_data, ei_abiversion = region.unpack("4xBB2xB", 0, "the ELF header")
        if ei_class not in (_ELFCLASS32, _ELFCLASS64) or ei_data not in _BYTE_ORDERS:
            raise CorruptError("the ELF header is corrupt")
        self.region = region
        self.is_64_bit: bool = ei_class == _ELFCLASS64
        self.abi_version: int = ei_abiversion
        self._byte_order = _BYTE_ORDERS[ei_data]
        fields = self.record("HH4xWWWI2xHHHHH", region, _EI_NIDENT, "the ELF header")
        self.header = _ElfHeader(*fields)

    @property
    def processor(self) -> str:
        """The host processor as wheel tags name it, or "machine N" if it is not a known one."""
        e_machine = self.header.e_machine
        return _PROCESSOR_NAMES.get(e_machine, f"machine {e_machine}")

    def layout(self, fields: str) -> str:
        """Turn `fields` into the `struct` format for this file's class and byte order."""
        return self._byte_order + fields.replace("W", "Q" if self.is_64_bit else "I")

    def record(self, fields: str, region: FileRegion, offset: int, what: str) -> tuple[Any, ...]:
        """Read one record."""
        return region.unpack(self.layout(fields), offset, what)

    def records(self, fields: str, region: FileRegion) -> Iterator[tuple[Any, ...]]:
        """Read a region as an array of records, and ignore an incomplete one at the end."""
        layout = self.layout(fields)
        for data in region.chunks(struct.calcsize(layout) * _RECORDS_PER_READ):
            yield from unpack_records(layout, data)

    @functools.cached_property
    def segments(self) -> list[ElfSegment]:
        header = self.header
        fields = "IIQQ8xQQQ" if self.is_64_bit else "III4xIIII"
        rows = self._read_table(
            fields, header.e_phoff, header.e_phnum, header.e_phentsize, "the segment table"
        )
        if self.is_64_bit:
            return [ElfSegment(*row) for row in rows]
        # A 32-bit file has p_flags further on.
        return [
            ElfSegment(p_type, p_flags, p_offset, p_vaddr, p_filesz, p_memsz, p_align)
            for p_type, p_offset, p_vaddr, p_filesz, p_memsz, p_flags, p_align in rows
        ]

    @functools.cached_property
    def sections(self) -> list[ElfSection]:
        """The sections. There are none if their table was stripped.

        Their names are empty if only the table of names was stripped.
        """
        header = self.header
        if not header.e_shoff:
            return []
        fields = "IIWWWWII16x" if self.is_64_bit else "IIWWWWII8x"
        what = "the section table"

        # Numbers that are too large for the ELF header are kept in the first section's entry.
        *_, first_sh_size, first_sh_link, _ = self.record(fields, self.region, header.e_shoff, what)
        count = header.e_shnum or first_sh_size
        names_index = first_sh_link if header.e_shstrndx == _SHN_XINDEX else header.e_shstrndx
        rows = self._read_table(fields, header.e_shoff, count, header.e_shentsize, what)

        names = self.region.empty()
        if 0 < names_index < len(rows):
            table = ElfSection("", *rows[names_index][1:])
            if table.type == SHT_STRTAB and table.size:
                names = self.region.part(table.offset, table.size, "the section names")

        sections = []
        for sh_name, *other_fields in rows:
            # Only short names mean anything here. A file can have a long one for every function,
            # and those would be slow to read in full.
            name = names.peek(sh_name, _LONGEST_SECTION_NAME).partition(b"\0")[0]
            sections.append(ElfSection(name.decode("latin-1"), *other_fields))
        return sections

    def first_section(self, sh_type: int) -> ElfSection | None:
        """Return the first section of a type, if there is one."""
        for section in self.sections:
            if section.type == sh_type:
                return section
        return None

    def content(self, section: ElfSection) -> FileRegion:
        """Return a section's bytes, and raise CorruptError if they are not within the file."""
        if section.type == SHT_NOBITS:
            return self.region.empty()
        return self.region.part(section.offset, section.size, f"the section {section.name!a}")

    def offset_of(self, address: int) -> int | None:
        """Turn a virtual address into an offset in the file, if a segment loads that address."""
        for segment in self.segments:
            if segment.type == PT_LOAD and 0 <= address - segment.address < segment.size:
                return segment.offset + address - segment.address
        return None

    def at_address(self, address: int, what: str) -> FileRegion:
        """Return the region from a virtual address to the end of the file."""
        offset = self.offset_of(address)
        if offset is None:
            raise CorruptError(f"{what} lies outside every segment, so the file is corrupt")
        return self.region.rest(offset, what)

    def _read_table(
        self, fields: str, offset: int, count: int, entry_size: int, what: str
    ) -> list[tuple[Any, ...]]:
        limits.check(count, limits.ENTRIES, what)
        if count and entry_size != struct.calcsize(self.layout(fields)):
            raise CorruptError(f"{what} has entries of the wrong size, so the file is corrupt")
        return list(self.records(fields, self.region.part(offset, count * entry_size, what)))


def symbol_binding(st_info: int) -> int:
    """Return a symbol's binding, such as STB_LOCAL, as the macro ELF64_ST_BIND does."""
    return st_info >> 4


def relocation_symbol(r_info: int) -> int:
    """Return the index of the symbol that a relocation refers to, as the macro ELF64_R_SYM does."""
    return r_info >> 32


def unpack_records(layout: str, data: bytes) -> Iterator[tuple[Any, ...]]:
    """Read bytes as an array of records, and ignore an incomplete one at the end."""
    whole_records = len(data) - len(data) % struct.calcsize(layout)
    return struct.iter_unpack(layout, memoryview(data)[:whole_records])
