"""Decode as much of AMD's machine code as it takes to follow a kernel's paths.

An instruction is one to five 32-bit words, and its first word says how many. The names of the
encodings, such as SOPP and VOP3, are those of AMD's ISA manuals. The numbers were read off llvm-mc,
and the tests compare them with llvm-objdump. An address is a virtual address in the code object.
"""

import array
import bisect
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuwheel.backends.base.control_flow import FlowStep, StepBudget, StepKind

_WORD_BYTES = 4
_LITERAL = 255  # This operand stands for a further word.
_RETURN_ADDRESS = 30  # The calling convention keeps it in s[30:31].
_LARGEST_EMPTY_KERNEL = 1024
_BYTES_DECODED_PER_STEP = 32

# These are the top nine bits of a scalar instruction.
_SOPP = 0x17F
_SOPC = 0x17E
_SOP1 = 0x17D
_S_ADD_U32 = 0x100
_FIRST_SOPK = 0x160

# These are the top six bits of the longer encodings.
_VOPD = 0x32
_VOP3P = 0x33
_VOP3 = 0x35
_FLAT = 0x37
_MUBUF = 0x38
_MIMG = 0x3C
_VFLAT = 0x3B

_MOST_TEXTS = 4
_ASSERTION_FORMAT = "Device-side assertion"
_MSG_INTERRUPT = 1
# `printf` and `assert` ask the host for help. Each request starts and ends with a 64-bit
# compare-and-swap at this offset of the runtime's buffer, and sends an interrupt between them.
_HOSTCALL_STACK_OFFSET = 24


@dataclass(frozen=True, kw_only=True)
class Generation:
    """The numbers in which the generations of AMD's processors differ."""

    major: int
    control: Mapping[int, StepKind]
    """What each SOPP opcode that matters does."""
    s_branch: int
    s_trap: int
    s_sendmsg: int
    s_getpc: int
    """The opcodes of s_setpc_b64 and s_swappc_b64 follow it."""
    s_call: int
    """Its top nine bits."""
    scalar_with_constant: Collection[int]
    """The top nine bits of the scalar instructions that always have a further word."""
    vector_with_constant: Collection[int]
    """The VOP2 opcodes, such as v_fmaak_f32, that always have a further word."""
    further_word_operands: Collection[int]
    """The first operands that stand for a further word: a literal, DPP or SDWA."""
    buffer_encodings: Collection[int]
    """The top six bits of the buffer and image instructions, which are all taken for stores."""
    cache_controls: Collection[int]
    """The MUBUF opcodes that are excepted from that, since they only act on a cache."""
    flat_loads: Collection[int]
    flat_compare_and_swap: int


_GFX9 = Generation(
    major=9,
    control={1: "exit", 14: "wait", 18: "trap", **dict.fromkeys((2, *range(4, 10)), "jump")},
    s_branch=2,
    s_trap=18,
    s_sendmsg=16,
    s_getpc=0x1C,
    s_call=0x175,
    scalar_with_constant=(0x174,),
    vector_with_constant=(0x17, 0x18, 0x24, 0x25),
    further_word_operands=(249, 250, _LITERAL),
    buffer_encodings=(_MUBUF, 0x3A, _MIMG),
    cache_controls=(40, 41, 62, 63),
    flat_loads=(*range(16, 24), *range(32, 43)),
    flat_compare_and_swap=97,
)
_GFX10 = replace(
    _GFX9,
    major=10,
    s_getpc=0x1F,
    s_call=0x176,
    scalar_with_constant=(0x175,),
    vector_with_constant=(0x20, 0x21, 0x2C, 0x2D, 0x37, 0x38),
    further_word_operands=(233, 234, 249, 250, _LITERAL),
    cache_controls=(113, 114),
    flat_loads=(*range(8, 16), 22, *range(32, 38)),
    flat_compare_and_swap=81,
)
_GFX11 = replace(
    _GFX10,
    major=11,
    control={48: "exit", 3: "wait", 16: "trap", **dict.fromkeys(range(32, 39), "jump")},
    s_branch=32,
    s_trap=16,
    s_sendmsg=54,
    s_getpc=0x47,
    s_call=0x174,
    scalar_with_constant=(0x173, 0x145, 0x146),
    vector_with_constant=(0x2C, 0x2D, 0x37, 0x38),
    cache_controls=(43, 44),
    flat_loads=(*range(16, 24), *range(30, 36), 40),
    flat_compare_and_swap=66,
)
_GFX12 = replace(
    _GFX11,
    major=12,
    buffer_encodings=(0x31, 0x34, 0x39),
    flat_loads=(*_GFX11.flat_loads, 43, 44, 79),  # The last three only act on caches.
)
_GENERATIONS = (
    (re.compile(r"gfx[89][0-9][0-9a-f]|gfx9(-4)?-generic"), _GFX9),
    (re.compile(r"gfx10[13][0-9]|gfx10-[13]-generic"), _GFX10),
    (re.compile(r"gfx11[05][0-9]|gfx11-generic"), _GFX11),
    (re.compile(r"gfx120[0-9]|gfx12-generic"), _GFX12),
)


def generation_of(processor: str) -> Generation | None:
    """Return the encoding of a processor such as gfx90a, or None if it is unknown."""
    for pattern, generation in _GENERATIONS:
        if pattern.fullmatch(processor):
            return generation
    return None


def instructions_in(code: bytes, generation: Generation) -> Iterator[tuple[int, int, int, int]]:
    """Yield each instruction's offset and its first three words, which may be the next one's."""
    count = len(code) // _WORD_BYTES
    words = array.array("I", code[: count * _WORD_BYTES] + bytes(2 * _WORD_BYTES))
    if sys.byteorder == "big":
        words.byteswap()
    index = 0
    while index < count:
        first = words[index]
        second = words[index + 1]
        yield index * _WORD_BYTES, first, second, words[index + 2]
        if first < 0x8000_0000:
            has_more = first & 0x1FF in generation.further_word_operands
            index += 2 if has_more or first >> 25 in generation.vector_with_constant else 1
        elif first < 0xC000_0000:
            index += 2 if _scalar_has_literal(first, generation) else 1
        else:
            index += _words_of_long_encoding(first, second, generation)


def _scalar_has_literal(word: int, generation: Generation) -> bool:
    top = word >> 23
    if top in generation.scalar_with_constant:
        return True
    if top == _SOP1:
        return word & 0xFF == _LITERAL
    has_two_operands = top == _SOPC or top < _FIRST_SOPK
    return has_two_operands and _LITERAL in (word & 0xFF, (word >> 8) & 0xFF)


def _words_of_long_encoding(first: int, second: int, generation: Generation) -> int:
    encoding = first >> 26
    if generation.major == 9:
        return 2
    if encoding in (_VOP3, _VOP3P):
        has_literal = _LITERAL in ((second >> 9) & 0x1FF, (second >> 18) & 0x1FF)
        return 3 if has_literal or second & 0x1FF in generation.further_word_operands else 2
    if encoding == _VOPD:
        has_constant = (first >> 22) & 0xF in (1, 2) or (first >> 17) & 0x1F in (1, 2)
        return 3 if has_constant or _LITERAL in (first & 0x1FF, second & 0x1FF) else 2
    if generation.major == 12:
        return 3 if encoding == _VFLAT or encoding in generation.buffer_encodings else 2
    if encoding == _MIMG:
        return 2 + ((first >> 1) & 3 if generation.major == 10 else first & 1)
    return 2


def _is_buffer_access(word: int, generation: Generation) -> bool:
    if word >> 26 == _MUBUF and (word >> 18) & 0x7F in generation.cache_controls:
        return False
    return word >> 26 in generation.buffer_encodings


class _FlatAccess(NamedTuple):
    opcode: int
    is_on_stack: bool
    offset: int


def _flat_access(first: int, third: int, generation: Generation) -> _FlatAccess | None:
    """Decode an instruction if it is of the flat, global or scratch kind."""
    if generation.major == 12:
        if first >> 26 != _VFLAT:
            return None
        return _FlatAccess((first >> 14) & 0xFF, (first >> 24) & 3 == 1, third >> 8)
    if first >> 26 != _FLAT:
        return None
    segment = (first >> (16 if generation.major == 11 else 14)) & 3
    return _FlatAccess((first >> 18) & 0x7F, segment == 1, first & 0xFFF)


@dataclass
class _DecodedFunction:
    steps: list[FlowStep] = field(default_factory=list)
    computed_addresses: list[int] = field(default_factory=list)
    """The addresses of the functions and the data that it refers to."""


class AmdCode:
    """The functions of one code object."""

    def __init__(
        self,
        generation: Generation,
        functions: Mapping[int, bytes],
        text_at: Callable[[int], str],
        budget: StepBudget,
    ) -> None:
        """`functions` has each one's code by its address. `text_at` reads a string, or gives ""."""
        self._generation = generation
        self._functions = functions
        self._text_at = text_at
        self._starts = sorted(functions)
        self._decoded: dict[int, _DecodedFunction] = {}
        self._budget = budget
        # These are the last bytes of s_trap, of the interrupt that printing sends, and of a call.
        self._signs_of_traps = (
            bytes([0, generation.s_trap | 0x80, 0xBF]),
            bytes([_MSG_INTERRUPT, 0, generation.s_sendmsg | 0x80, 0xBF]),
            bytes([generation.s_getpc + 2, 0x80 | _RETURN_ADDRESS, 0xBE]),
        )

    def is_plainly_real(self, entry: int) -> bool:
        """Take a function of some size that neither traps, prints nor calls for real."""
        code = self._functions[entry]
        is_large = len(code) > _LARGEST_EMPTY_KERNEL
        return is_large and not any(sign in code for sign in self._signs_of_traps)

    def may_have_dead_loop(self, entry: int) -> bool:
        """Say no, since LLVM rearranges branches for AMD's GPUs until any may look like a loop."""
        return False

    def reads_memory(self, entry: int) -> bool:
        """Always say yes, since arguments and other memory are read by the same instructions."""
        return True

    def next_step(self, address: int) -> FlowStep:
        steps = self._function_around(address).steps
        index = bisect.bisect_left(steps, address, key=lambda step: step.address)
        return steps[index] if index < len(steps) else FlowStep("unknown", address, address)

    def texts_near(self, address: int) -> Sequence[str]:
        """Return the strings of the whole function, since an inlined `printf` is long."""
        addresses = self._function_around(address).computed_addresses[:_MOST_TEXTS]
        texts = [text for text in map(self._text_at, addresses) if text]
        # The function behind `assert` has the same text for every assertion.
        return [] if texts and _ASSERTION_FORMAT in texts[0] else texts

    def _function_around(self, address: int) -> _DecodedFunction:
        start = self._starts[max(bisect.bisect_right(self._starts, address) - 1, 0)]
        if start not in self._decoded:
            self._decoded[start] = self._decode(start)
        return self._decoded[start]

    def _decode(self, start: int) -> _DecodedFunction:
        generation = self._generation
        self._budget.spend(len(self._functions[start]) // _BYTES_DECODED_PER_STEP)
        function = _DecodedFunction()
        # A function or a string is found by s_getpc_b64, to whose result a distance is added.
        program_counters: dict[int, int] = {}
        pointers: dict[int, int] = {}
        hostcall_bounds = []
        for offset, first, second, third in instructions_in(self._functions[start], generation):
            if first < 0x8000_0000:
                continue
            address = start + offset
            following = address + _WORD_BYTES
            top = first >> 23
            destination = (first >> 16) & 0x7F
            step = None
            if top == _SOPP:
                step = self._control_step(first, address)
            elif top == _SOP1 and (first >> 8) & 0xFF == generation.s_getpc:
                program_counters[destination] = following
            elif top == _SOP1:
                step = self._indirect_step(first, address, pointers.get(first & 0xFF))
            elif top == _S_ADD_U32 and destination in program_counters:
                pointers[destination] = (program_counters.pop(destination) + second) & 0xFFFF_FFFF
                function.computed_addresses.append(pointers[destination])
            elif top == generation.s_call or _is_buffer_access(first, generation):
                step = FlowStep("store", address, following)
            else:
                access = _flat_access(first, third, generation)
                if access and not access.is_on_stack and access.opcode not in generation.flat_loads:
                    step = FlowStep("store", address, following)
                    is_swap = access.opcode == generation.flat_compare_and_swap
                    if is_swap and access.offset == _HOSTCALL_STACK_OFFSET:
                        hostcall_bounds.append(address)
            if step:
                self._budget.spend(1)
                function.steps.append(step)
        function.steps = _without_hostcall_stores(function.steps, hostcall_bounds)
        return function

    def _control_step(self, word: int, address: int) -> FlowStep | None:
        generation = self._generation
        following = address + _WORD_BYTES
        opcode = (word >> 16) & 0x7F
        operand = word & 0xFFFF
        if opcode == generation.s_sendmsg and operand == _MSG_INTERRUPT:
            return FlowStep("print", address, following)
        kind = generation.control.get(opcode)
        if kind != "jump":
            return FlowStep(kind, address, following) if kind else None
        distance = operand - 0x10000 if operand & 0x8000 else operand
        target = following + distance * _WORD_BYTES
        return FlowStep(kind, address, following, opcode != generation.s_branch, target)

    def _indirect_step(self, word: int, address: int, pointer: int | None) -> FlowStep | None:
        """Decode an instruction if it is s_setpc_b64 or s_swappc_b64."""
        following = address + _WORD_BYTES
        opcode = (word >> 8) & 0xFF
        if opcode == self._generation.s_getpc + 1:
            if word & 0xFF == _RETURN_ADDRESS:
                return FlowStep("return", address, following)
            if pointer is None or pointer < self._starts[0]:
                return FlowStep("unknown", address, following)
            return FlowStep("jump", address, following, target=pointer)
        if opcode == self._generation.s_getpc + 2:
            if pointer is None or pointer not in self._functions:
                return FlowStep("store", address, following)  # It may do anything.
            return FlowStep("call", address, following, target=pointer)
        return None


def _without_hostcall_stores(steps: list[FlowStep], bounds: Sequence[int]) -> list[FlowStep]:
    """Leave out the stores by which `printf` and `assert` pass their text to the host."""
    # These are the stretches between two bounds, by the index of the later, that hold an interrupt.
    requests = {bisect.bisect(bounds, step.address) for step in steps if step.kind == "print"}
    requests |= {index + 1 for index in requests}  # The last swap is tried again in a loop.
    requests -= {0, len(bounds)}
    if not requests:
        return steps
    at_bounds = set(bounds)
    return [
        step
        for step in steps
        if step.kind != "store"
        or not (step.address in at_bounds or bisect.bisect(bounds, step.address) in requests)
    ]
