"""Find the kernels of an AMD code object.

A kernel is a function that has a descriptor, whose symbol is the kernel's name with ".kd" added.
"""

import functools
import io

from gpuwheel.backends.base.control_flow import KernelBody, KernelFollower, StepBudget
from gpuwheel.backends.rocm.instructions import AmdCode, Generation
from gpuwheel.binaries import amd_code_object, elf_tables, limits
from gpuwheel.binaries.elf_tables import ElfFile
from gpuwheel.binaries.kernels.symbols import SymbolTable, text_at
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError

_DESCRIPTOR_SUFFIX = ".kd"
_FIRST_VERSION_WITH_DESCRIPTORS = 3
_STT_OBJECT = 1
_STT_FUNC = 2


def kernels_of_code_object(
    data: bytes, generation: Generation, budget: StepBudget
) -> dict[str, KernelBody]:
    """Describe each kernel of a code object, by its name."""
    version = amd_code_object.version_of(data[: amd_code_object.IDENT_BYTES])
    if version is None or version < _FIRST_VERSION_WITH_DESCRIPTORS:
        raise CorruptError("it is not a code object of version 3 or later")
    elf = ElfFile(FileRegion.whole(io.BytesIO(data)))
    if elf.header.e_type != elf_tables.ET_DYN:
        raise CorruptError("it is not linked")
    symbols = SymbolTable(elf)
    budget.spend(len(elf.sections) + len(symbols.entries))

    functions: dict[int, bytes] = {}
    addresses_by_name = {}
    kernel_names = []
    code_bytes = 0
    for symbol in symbols.entries:
        if not 0 < symbol.section < len(elf.sections):
            continue
        symbol_type = symbol.info & 0xF
        if symbol_type == _STT_OBJECT:
            name = symbols.name_of(symbol)
            if name.endswith(_DESCRIPTOR_SUFFIX):
                kernel_names.append(name.removesuffix(_DESCRIPTOR_SUFFIX))
        elif symbol_type == _STT_FUNC:
            addresses_by_name[symbols.name_of(symbol)] = symbol.value
            if symbol.value not in functions:
                code_bytes += symbol.size
                limits.check(code_bytes, 2 * len(data), "the bytes of overlapping functions")
                section = elf.sections[symbol.section]
                offset = symbol.value - section.address
                code = elf.content(section).part(offset, symbol.size, "a function")
                functions[symbol.value] = code.read("a function")

    if not addresses_by_name.keys() >= set(kernel_names):
        raise CorruptError("a kernel has no code")
    constants = next((section for section in elf.sections if section.name == ".rodata"), None)
    read_text = functools.partial(_constant_text, elf, constants)
    follower = KernelFollower(AmdCode(generation, functions, read_text, budget), budget)
    wanted = set(kernel_names)
    return {
        name: follower.body_of(address)
        for name, address in addresses_by_name.items()
        if name in wanted
    }


def _constant_text(elf: ElfFile, constants: elf_tables.ElfSection | None, address: int) -> str:
    """Return the string at an address, or "" if none is there."""
    if constants is None:
        return ""
    return text_at(elf.content(constants), address - constants.address)
