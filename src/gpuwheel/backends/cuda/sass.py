"""Decode as much of NVIDIA's machine code (SASS) as it takes to follow a kernel's paths.

NVIDIA does not publish the encodings. These were read off nvdisasm, and the tests compare the two.

    sm_50 to sm_62    64-bit instructions, with the opcode in the top 13 bits. Each group of three
                      follows a word of scheduling hints
    sm_70 to sm_12x   128-bit instructions, with the opcode in the low 12 bits

A large library has hundreds of millions of instructions. So the opcodes are first gathered into a
string, with a character for each instruction, in which regular expressions find those that matter.
An address is an index into that string.
"""

import abc
import bisect
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol

from gpuwheel.backends.base.control_flow import FlowStep, StepKind

RUNTIME_FUNCTIONS: Mapping[str, StepKind] = {"__assertfail": "trap", "vprintf": "print"}
"""The functions that the driver supplies for `assert` and `printf`, and what a call amounts to."""

_LARGEST_ALWAYS_FOLLOWED = 512
_LONGEST_SEARCH = 1024
_ALWAYS = 7  # The predicate PT.
_ZERO_REGISTER = 255
_ADDRESS_BANK = 4  # This bank of constants holds the addresses of functions and variables.
_FURTHEST_SETUP = 64  # The instructions that prepare a call come at most this far before it.


class CubinSymbol(NamedTuple):
    """What a relocation refers to."""

    name: str
    code_offset: int | None = None
    """Where in the code it starts, if it is a function of this cubin."""
    text: str = ""
    """Its value, if it is a string literal."""


class CubinReferences(Protocol):
    """The relocations of a cubin."""

    def in_code(self, offset: int) -> CubinSymbol | None:
        """Return the symbol that the instruction at this offset refers to."""

    def in_address_bank(self, offset: int) -> CubinSymbol | None:
        """Return the symbol whose address is at this offset of constant bank 4."""


def _bits(word: int, first: int, count: int) -> int:
    return (word >> first) & ((1 << count) - 1)


def _signed_bits(word: int, first: int, count: int) -> int:
    value = _bits(word, first, count)
    return value - (1 << count) if value >> (count - 1) else value


def _any_of(opcodes: Iterable[int]) -> re.Pattern[str]:
    return re.compile(f"[{re.escape(''.join(map(chr, opcodes)))}]")


def _trap_or_calls_in_a_row(trap: int, calls: Sequence[int], branch: int) -> re.Pattern[str]:
    """Match a trap instruction, or two calls with no branch between them."""
    any_trap = _any_of([trap, *calls]).pattern
    until_call = f"[^{chr(branch)}]{{0,{_FURTHEST_SETUP}}}?{_any_of(calls).pattern}"
    return re.compile(f"{any_trap}(?:(?<={chr(trap)})|{until_call})")


def _as_characters(low_bytes: bytes, high_bytes: bytes) -> str:
    """Pair the bytes into 16-bit characters."""
    pairs = bytearray(2 * len(low_bytes))
    pairs[0::2] = low_bytes
    pairs[1::2] = high_bytes
    return pairs.decode("utf-16-le")


class Sass(abc.ABC):
    """The code of one cubin. A subclass knows one encoding."""

    instruction_bytes: ClassVar[int]
    _kinds: ClassVar[Mapping[int, StepKind]]
    """What each opcode that matters does. Opcodes of the kind "call" need `_call_step`."""
    _steps: ClassVar[re.Pattern[str]]
    _stores: ClassVar[re.Pattern[str]]
    _possible_traps: ClassVar[re.Pattern[str]]
    _unguarded_traps: ClassVar[re.Pattern[str]]
    _loads: ClassVar[re.Pattern[str]]

    def __init__(self, code: bytes, starts: Sequence[int], references: CubinReferences) -> None:
        """`code` is the cubin's code sections one after another, and `starts` their offsets."""
        self._code = code
        self._references = references
        self._opcodes = self._gather_opcodes()
        self._starts = [start // self.instruction_bytes for start in starts]
        self._starts.append(len(self._opcodes))

    def is_plainly_real(self, entry: int) -> bool:
        end = self._section_around(entry).stop
        if self._possible_traps.search(self._opcodes, entry, end):
            return False
        return self._stores.search(self._opcodes, entry, end) is not None

    def may_have_dead_loop(self, entry: int) -> bool:
        """Pass over a large kernel whose only traps are assertions that each follow a branch."""
        end = self._section_around(entry).stop
        if end - entry <= _LARGEST_ALWAYS_FOLLOWED:
            return True
        return self._unguarded_traps.search(self._opcodes, entry, end) is not None

    def reads_memory(self, entry: int) -> bool:
        end = self._section_around(entry).stop
        return self._loads.search(self._opcodes, entry, end) is not None

    def next_step(self, address: int) -> FlowStep:
        # Searching is bounded, so that crafted jumps cannot have one stretch searched many times.
        found = self._steps.search(self._opcodes, address, address + _LONGEST_SEARCH)
        if found and address >= 0:
            return self._decode(found.start(), ord(found[0]))
        if 0 <= address < len(self._opcodes):
            return FlowStep("jump", address, address, target=address + _LONGEST_SEARCH)
        return FlowStep("unknown", address, address)

    def texts_near(self, address: int) -> Sequence[str]:
        texts = []
        for earlier in reversed(self._addresses_before(address)):
            symbol = self._references.in_code(earlier * self.instruction_bytes)
            offset = self._address_bank_offset(earlier)
            if symbol is None and offset is not None:
                symbol = self._references.in_address_bank(offset)
            if symbol and symbol.text:
                texts.append(symbol.text)
        return texts

    def _word(self, address: int) -> int:
        start = address * self.instruction_bytes
        return int.from_bytes(self._code[start : start + self.instruction_bytes], "little")

    def _section_around(self, address: int) -> range:
        index = bisect.bisect_right(self._starts, address, hi=len(self._starts) - 1)
        return range(self._starts[index - 1], self._starts[index])

    def _addresses_before(self, address: int) -> range:
        """Return the addresses of the instructions that may prepare a call, the nearest first."""
        first = max(self._section_around(address).start, address - _FURTHEST_SETUP)
        return range(address - 1, first - 1, -1)

    def _call_of(self, symbol: CubinSymbol | None, address: int, is_conditional: bool) -> FlowStep:
        """Describe the call of a symbol. A function that is not in this cubin may do anything."""
        if symbol and symbol.code_offset is not None:
            target = symbol.code_offset // self.instruction_bytes
            return FlowStep("call", address, address + 1, is_conditional, target)
        kind = RUNTIME_FUNCTIONS.get(symbol.name, "store") if symbol else "store"
        return FlowStep(kind, address, address + 1, is_conditional)

    def _symbol_in_register(self, register: int, address: int) -> CubinSymbol | None:
        """Find the function that is called through a register.

        The compiler writes `MOV R0, offset; LDC R2, c[0x4][R0]` shortly before such a call.
        """
        offset = None
        for earlier in self._addresses_before(address):
            if offset is None:
                load = self._constant_load(earlier)
                if load and load.destination == register:
                    if load.bank != _ADDRESS_BANK:
                        return None
                    if load.index_register == _ZERO_REGISTER:
                        return self._references.in_address_bank(load.offset)
                    register = load.index_register
                    offset = load.offset
            else:
                value = self._immediate_moved_to(register, earlier)
                if value is not None:
                    return self._references.in_address_bank(offset + value)
        return None

    @abc.abstractmethod
    def _gather_opcodes(self) -> str:
        """Return a character for each instruction."""

    @abc.abstractmethod
    def _decode(self, address: int, opcode: int) -> FlowStep:
        """Decode an instruction whose opcode is one of `_kinds`."""

    @abc.abstractmethod
    def _constant_load(self, address: int) -> "_ConstantLoad | None":
        """Decode an instruction if it is LDC."""

    @abc.abstractmethod
    def _immediate_moved_to(self, register: int, address: int) -> int | None:
        """Return the number that an instruction moves into this register, if it does that."""

    @abc.abstractmethod
    def _address_bank_offset(self, address: int) -> int | None:
        """Return the offset that an instruction reads in bank 4, if it seems to read one."""


class _ConstantLoad(NamedTuple):
    destination: int
    bank: int
    index_register: int
    offset: int


class VoltaSass(Sass):
    """The encoding of sm_70 to sm_89."""

    instruction_bytes = 16

    _BRA = 0x947
    _BRA_IF_UNIFORM = 0x547
    _BPT = 0x95C
    _CALL_RELATIVE = 0x944
    _CALL_ABSOLUTE = 0x943
    _CALL_REGISTER = 0x343
    _LDC = 0xB82
    _LDCU = 0x7AC
    _MOVE_IMMEDIATE = (0x802, 0x424)  # MOV, and IMAD.MOV
    _STORE_OPCODES = (
        *(0x385, 0x985, 0x386, 0x986, 0x97F),  # ST and STG
        *(0x38A, 0x38B, 0x98A, 0x3A2, 0x9A2),  # ATOM
        *(0x3A3, 0x9A3, 0x3A8, 0x3A9, 0x9A8, 0x98E, 0x9A6),  # ATOMG, RED and REDG
        *(0x3B5, 0x3B6, 0x3BA, 0x3BB),  # UTMASTG, UTMAREDG, UBLKCP and UBLKRED
        *(0x394, 0x396, 0x593, 0x595, 0x793, 0x795, 0xF93, 0xF94, 0xF95, 0xF96),  # SUATOM
        *(0x79B, 0x79D, 0x99C, 0x99E, 0xB9B, 0xB9D, 0xF9B, 0xF9C, 0xF9D, 0xF9E),  # SUST
        *(0x3A0, 0x59F, 0x79F, 0xF9F, 0xFA0),  # SURED
    )
    _kinds: ClassVar[Mapping[int, StepKind]] = {
        **dict.fromkeys(_STORE_OPCODES, "store"),
        **dict.fromkeys((0x35D, 0x95D, 0xB5D, 0xD5D), "wait"),  # NANOSLEEP
        **dict.fromkeys((_BRA, _BRA_IF_UNIFORM), "jump"),
        **dict.fromkeys((_CALL_RELATIVE, _CALL_ABSOLUTE, _CALL_REGISTER), "call"),
        **dict.fromkeys((0x344, 0xB43, 0x949, 0x958), "unknown"),  # Other CALLs, BRX and BRXU
        **dict.fromkeys((0x54A, 0x74A, 0x94A, 0xB4A, 0x94C, 0x959), "unknown"),  # JMP and JMX
        _BPT: "trap",
        0x950: "return",
        0x94D: "exit",
    }
    _steps = _any_of(_kinds)
    _stores = _any_of(_STORE_OPCODES)
    _possible_traps = _any_of((_BPT, _CALL_ABSOLUTE, _CALL_REGISTER))
    _unguarded_traps = _trap_or_calls_in_a_row(_BPT, (_CALL_ABSOLUTE, _CALL_REGISTER), _BRA)
    _loads = _any_of((0x980, 0x381, 0x981, 0x97E))  # LD and LDG
    _LOW_NIBBLES = bytes(byte & 0xF for byte in range(256))

    def _gather_opcodes(self) -> str:
        return _as_characters(self._code[0::16], self._code[1::16].translate(self._LOW_NIBBLES))

    def _decode(self, address: int, opcode: int) -> FlowStep:
        kind = self._kinds[opcode]
        if kind == "store":
            return FlowStep(kind, address, address + 1)
        word = self._word(address)
        is_conditional = _bits(word, 12, 4) != _ALWAYS
        if kind in ("jump", "call", "return", "exit"):
            is_conditional |= _bits(word, 87, 4) != _ALWAYS  # These have a second predicate.
        if kind == "jump":
            # A mode such as BRA.DIV makes it depend on how the warp's threads have diverged.
            is_conditional |= opcode == self._BRA_IF_UNIFORM or _bits(word, 32, 2) != 0
        if kind == "jump" or opcode == self._CALL_RELATIVE:
            target = address + 1 + self._branch_distance(word) // self.instruction_bytes
            # For sm_8x, the compiler leaves a long loop by a call that only skips the branch back.
            if target == address + 2 and self._opcodes.startswith(chr(self._BRA), address + 1):
                kind = "jump"
            return FlowStep(kind, address, address + 1, is_conditional, target)
        if opcode == self._CALL_ABSOLUTE:
            symbol = self._references.in_code(address * self.instruction_bytes)
            return self._call_of(symbol, address, is_conditional)
        if opcode == self._CALL_REGISTER:
            symbol = self._symbol_in_register(_bits(word, 24, 8), address)
            return self._call_of(symbol, address, is_conditional)
        return FlowStep(kind, address, address + 1, is_conditional)

    def _branch_distance(self, word: int) -> int:
        """Return how many bytes after the next instruction a branch goes."""
        return _signed_bits(word, 34, 48) * 4

    def _constant_load(self, address: int) -> _ConstantLoad | None:
        if ord(self._opcodes[address]) != self._LDC:
            return None
        word = self._word(address)
        return _ConstantLoad(
            _bits(word, 16, 8), _bits(word, 54, 5), _bits(word, 24, 8), _bits(word, 38, 16)
        )

    def _immediate_moved_to(self, register: int, address: int) -> int | None:
        if ord(self._opcodes[address]) not in self._MOVE_IMMEDIATE:
            return None
        word = self._word(address)
        return _bits(word, 32, 32) if _bits(word, 16, 8) == register else None

    def _address_bank_offset(self, address: int) -> int | None:
        word = self._word(address)
        if _bits(word, 54, 10) != _ADDRESS_BANK:
            return None
        is_ldcu = ord(self._opcodes[address]) == self._LDCU
        return _bits(word, 37, 17) if is_ldcu else _bits(word, 38, 16)


class HopperSass(VoltaSass):
    """The encoding of sm_90 to sm_12x, which differs in how a branch gives its distance."""

    def _branch_distance(self, word: int) -> int:
        return ((_signed_bits(word, 34, 48) << 8) | _bits(word, 16, 8)) * 4


class MaxwellSass(Sass):
    """The encoding of sm_50 to sm_62. An opcode here is the top 16 bits, less the last three."""

    instruction_bytes = 8

    _JMX = 0xE200
    _JCAL = 0xE220
    _BRA = 0xE240
    _CAL = 0xE260
    _BPT = 0xE3A0
    _LDC = 0xEF90
    _MOV32I = 0x010
    _CONDITION_TRUE = 0xF
    # SSY, PBK and PCNT name the address to which a later SYNC, BRK or CONT goes. The first three
    # are taken to branch there at once, and the others to leave the kernel. That errs towards real.
    _PUSHES = (0xE290, 0xE2A0, 0xE2B0)
    _POPS = (0xF0F8, 0xE340, 0xE350)
    _STORE_OPCODES = (
        *range(0xA000, 0xC000, 8),  # ST
        *range(0xED00, 0xEE00, 8),  # ATOM
        *(0xEE60, 0xEE68, 0xEE70, 0xEE78, 0xEEF0, 0xEEF8),  # ATOM.CAS and its kin
        *(0xEED8, 0xEBF8),  # STG and RED
        *range(0xEA00, 0xEB00, 8),  # SUATOM
        *range(0xEB20, 0xEBC0, 8),  # SUST, SURED and SUATOM
    )
    _kinds: ClassVar[Mapping[int, StepKind]] = {
        **dict.fromkeys(_STORE_OPCODES, "store"),
        **dict.fromkeys((_BRA, *_PUSHES), "jump"),
        **dict.fromkeys((_CAL, _JCAL, _JMX), "call"),
        **dict.fromkeys((0xE250, 0xE210, 0xE310), "unknown"),  # BRX, JMP and LONGJMP
        **dict.fromkeys((0xE300, *_POPS), "exit"),
        _BPT: "trap",
        0xE320: "return",
    }
    _steps = _any_of(_kinds)
    _stores = _any_of(_STORE_OPCODES)
    _possible_traps = _any_of((_BPT, _JCAL, _JMX))
    _unguarded_traps = _trap_or_calls_in_a_row(_BPT, (_JCAL, _JMX), _BRA)
    _loads = _any_of((*range(0x8000, 0xA000, 8), 0xEEC8, 0xEED0))  # LD and LDG
    _WITHOUT_LAST_BITS = bytes(byte & 0xF8 for byte in range(256))
    # UTF-16 has no characters from 0xD800 to 0xDFFF, where only texture reads have their opcodes.
    _WITHOUT_SURROGATES = bytes(0 if 0xD8 <= byte <= 0xDF else byte for byte in range(256))

    def _gather_opcodes(self) -> str:
        high_bytes = bytearray(self._code[7::8].translate(self._WITHOUT_SURROGATES))
        high_bytes[0::4] = bytes(len(high_bytes[0::4]))  # These words are the scheduling hints.
        low_bytes = self._code[6::8].translate(self._WITHOUT_LAST_BITS)
        return _as_characters(low_bytes, bytes(high_bytes))

    def _decode(self, address: int, opcode: int) -> FlowStep:
        kind = self._kinds[opcode]
        if kind == "store":
            return FlowStep(kind, address, address + 1)
        word = self._word(address)
        target = address + 1 + _signed_bits(word, 20, 24) // self.instruction_bytes
        if opcode == self._JCAL:
            symbol = self._references.in_code(address * self.instruction_bytes)
            return self._call_of(symbol, address, is_conditional=False)
        if opcode in (self._CAL, self._BPT, *self._PUSHES):  # These have no predicate.
            return FlowStep(kind, address, address + 1, opcode in self._PUSHES, target)

        is_conditional = _bits(word, 16, 4) != _ALWAYS or _bits(word, 0, 5) != self._CONDITION_TRUE
        if opcode == self._JMX:
            # After PRET has pushed the address to return to, this calls a function.
            symbol = self._symbol_in_register(_bits(word, 8, 8), address)
            if symbol is None:
                return FlowStep("unknown", address, address + 1)
            return self._call_of(symbol, address, is_conditional)
        return FlowStep(kind, address, address + 1, is_conditional, target)

    def _constant_load(self, address: int) -> _ConstantLoad | None:
        if ord(self._opcodes[address]) != self._LDC:
            return None
        word = self._word(address)
        return _ConstantLoad(
            _bits(word, 0, 8), _bits(word, 36, 5), _bits(word, 8, 8), _bits(word, 20, 16)
        )

    def _immediate_moved_to(self, register: int, address: int) -> int | None:
        if ord(self._opcodes[address]) >> 4 != self._MOV32I:
            return None
        word = self._word(address)
        return _bits(word, 20, 32) if _bits(word, 0, 8) == register else None

    def _address_bank_offset(self, address: int) -> int | None:
        word = self._word(address)
        is_move_of_constant = ord(self._opcodes[address]) == 0x4C98
        if not is_move_of_constant or _bits(word, 34, 5) != _ADDRESS_BANK:
            return None
        return _bits(word, 20, 14) * 4


_ENCODINGS: Sequence[tuple[range, type[Sass]]] = (
    (range(50, 70), MaxwellSass),
    (range(70, 90), VoltaSass),
    (range(90, 130), HopperSass),
)


def encoding_of(number: int) -> type[Sass] | None:
    """Return the decoder for a compute capability, as in 90, or None if its encoding is unknown."""
    for numbers, encoding in _ENCODINGS:
        if number in numbers:
            return encoding
    return None
