"""Find the kernels of a cubin, and what their calls refer to.

Each function has a section of its own, which may hold private copies of the functions that it
calls. Other calls, and all strings, are found through relocations: those of the code itself in a
relocatable cubin, and those of a table of addresses (.nv.constant4) in a linked one.
"""

import functools
import io

from gpuwheel.backends.base.control_flow import KernelBody, KernelFollower, StepBudget
from gpuwheel.backends.cuda.sass import CubinSymbol, Sass
from gpuwheel.binaries import cubin, elf_tables, limits
from gpuwheel.binaries.elf_tables import ElfFile
from gpuwheel.binaries.kernels.symbols import SymbolTable, text_at
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError

_RELOCATION_LAYOUTS = {elf_tables.SHT_REL: "QQ", elf_tables.SHT_RELA: "QQ8x"}
_ADDRESS_BANK_SECTION = ".nv.constant4"
# A group of Maxwell's instructions has this many bytes, which is a multiple of every other size.
_CODE_ALIGNMENT = 32


def kernels_of_cubin(
    data: bytes, encoding: type[Sass], budget: StepBudget
) -> dict[str, KernelBody]:
    """Describe each kernel of a cubin, by its name."""
    elf = ElfFile(FileRegion.whole(io.BytesIO(data)))
    if elf.header.e_machine != elf_tables.EM_CUDA:
        raise CorruptError("it is not a cubin")
    symbols = SymbolTable(elf)
    budget.spend(len(elf.sections) + len(symbols.entries))

    pieces = []
    offsets_by_section = {}
    size = 0
    for index, section in enumerate(elf.sections):
        if section.type == elf_tables.SHT_PROGBITS and section.flags & elf_tables.SHF_EXECINSTR:
            offsets_by_section[index] = size
            pieces.append(elf.content(section).read("a function"))
            pieces.append(bytes(-section.size % _CODE_ALIGNMENT))
            size += section.size + len(pieces[-1])
            limits.check(size, 2 * len(data), "the bytes of overlapping functions")

    references = _Relocations(elf, symbols, offsets_by_section, budget)
    code = encoding(b"".join(pieces), list(offsets_by_section.values()), references)
    follower = KernelFollower(code, budget)
    kernels = {}
    for symbol in symbols.entries:
        if symbol.other & cubin.STO_CUDA_ENTRY and symbol.section != elf_tables.SHN_UNDEF:
            if symbol.section not in offsets_by_section:
                raise CorruptError("a kernel lies outside the code")
            entry = offsets_by_section[symbol.section] // encoding.instruction_bytes
            kernels[symbols.name_of(symbol)] = follower.body_of(entry)
    return kernels


class _Relocations:
    """A cubin's relocations. Few cubins need them, so they are read on first use."""

    def __init__(
        self, elf: ElfFile, symbols: SymbolTable, code_offsets: dict[int, int], budget: StepBudget
    ) -> None:
        self._budget = budget
        self._elf = elf
        self._symbols = symbols
        self._code_offsets = code_offsets
        self._described: dict[int, CubinSymbol] = {}

    def in_code(self, offset: int) -> CubinSymbol | None:
        in_code, _ = self._symbol_indexes
        return self._describe(in_code.get(offset))

    def in_address_bank(self, offset: int) -> CubinSymbol | None:
        _, in_bank = self._symbol_indexes
        return self._describe(in_bank.get(offset))

    @functools.cached_property
    def _symbol_indexes(self) -> tuple[dict[int, int], dict[int, int]]:
        """The symbol that each offset refers to: in the code, and in the table of addresses."""
        elf = self._elf
        in_code: dict[int, int] = {}
        in_bank: dict[int, int] = {}
        bytes_read = 0
        for section in elf.sections:
            if section.type not in _RELOCATION_LAYOUTS or section.info >= len(elf.sections):
                continue
            if section.info in self._code_offsets:
                indexes = in_code
            elif elf.sections[section.info].name == _ADDRESS_BANK_SECTION:
                indexes = in_bank
            else:
                continue
            bytes_read += section.size
            limits.check(bytes_read, elf.region.size, "the bytes of overlapping relocations")
            self._budget.spend(section.size // 16)
            start = self._code_offsets.get(section.info, 0)
            layout = _RELOCATION_LAYOUTS[section.type]
            for r_offset, r_info in elf.records(layout, elf.content(section)):
                indexes[start + r_offset] = elf_tables.relocation_symbol(r_info)
        return in_code, in_bank

    def _describe(self, index: int | None) -> CubinSymbol | None:
        if index is None or index >= len(self._symbols.entries):
            return None
        if index not in self._described:
            symbol = self._symbols.entries[index]
            name = self._symbols.name_of(symbol)
            if symbol.section in self._code_offsets:
                described = CubinSymbol(name, self._code_offsets[symbol.section] + symbol.value)
            elif "$str" in name and symbol.section < len(self._elf.sections):
                content = self._elf.content(self._elf.sections[symbol.section])
                described = CubinSymbol(name, text=text_at(content, symbol.value))
            else:
                described = CubinSymbol(name)
            self._described[index] = described
        return self._described[index]
