"""Read the symbols and the strings of a cubin or an AMD code object, which are both ELF files."""

import sys
from typing import NamedTuple

from gpuwheel.binaries import elf_tables, limits
from gpuwheel.binaries.elf_tables import ElfFile, StringTable
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError

_LONGEST_TEXT = 300


class DeviceSymbol(NamedTuple):
    """An entry of the symbol table: st_name, st_info and so on."""

    name_offset: int
    info: int
    other: int
    section: int
    value: int
    size: int


class SymbolTable:
    """All of a file's symbols or, if those were stripped, its dynamic symbols."""

    def __init__(self, elf: ElfFile) -> None:
        table = elf.first_section(elf_tables.SHT_SYMTAB) or elf.first_section(elf_tables.SHT_DYNSYM)
        if not elf.is_64_bit or table is None or table.link >= len(elf.sections):
            raise CorruptError("it has no symbol table")
        layout = "IBBHQQ"
        limits.check(table.size // 24, limits.SYMBOLS, "the symbols")
        self.entries = list(map(DeviceSymbol._make, elf.records(layout, elf.content(table))))
        self._names = StringTable(elf.content(elf.sections[table.link]))
        self._name_bytes = 0

    def name_of(self, symbol: DeviceSymbol) -> str:
        """Return a symbol's name. Equal names share their memory, since each target has them."""
        name = self._names.at(symbol.name_offset)
        # One name may be the tail of another, so together they can be longer than their table.
        self._name_bytes += len(name)
        limits.check(self._name_bytes, 8 * self._names.region.size, "the bytes of the names")
        return sys.intern(name)


def text_at(region: FileRegion, offset: int) -> str:
    """Return the start of the C string at an offset, or "" if the bytes there are not text."""
    text = region.peek(offset, _LONGEST_TEXT).partition(b"\0")[0].decode(errors="replace")
    return text if "".join(text.split()).isprintable() else ""
