"""Read as much of PTX, NVIDIA's portable assembly text, as it takes to follow a kernel's paths.

The syntax is that of NVIDIA's "Parallel Thread Execution ISA". An address is an offset in the text.
"""

import bisect
import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuwheel.backends.base.control_flow import FlowStep, StepBudget, StepKind
from gpuwheel.backends.cuda.sass import RUNTIME_FUNCTIONS

_NAME = rb"[A-Za-z_$%][\w$]*+"
_COMMENT = re.compile(rb"//[^\n]*")
# A function's name may follow its attributes and its result, as in `.func (.param .b32 r) name(`.
_FUNCTION = re.compile(
    rb"\.(?P<kind>entry|func)\s++(?:\.attribute\s*+\([^\n]{0,200}?\)\)\s*+)?"
    rb"(?:\([^()]{0,999}+\)\s*+)?(?P<name>" + _NAME + rb")"
)
_BODY_OR_END = re.compile(rb"[{;]")
# A pattern that starts with a few rare characters is searched for many times faster.
_STATEMENT_START = rb"[\n;{}:][ \t]*+"
_LABEL = re.compile(_STATEMENT_START + rb"(" + _NAME + rb")[ \t]*+(?=:[^:])")
_STRING = re.compile(rb"\.b8 (\$str[\w$]*+)\[[0-9]++\] = \{([0-9, ]*+)\}")
_STRING_NAME = re.compile(rb"\$str[\w$]*+")

# What is stored in these state spaces does not outlive the kernel. %SP points to its stack.
_STORE = (
    rb"(?:st|atom|red|wmma\.store)\.(?![\w.:]{0,80}?(?:local|param|shared))[\w.:]++(?!\s++\[%SP)"
    rb"|(?:sust|sured|multimem\.st|multimem\.red|tensormap)\."
    rb"|cp\.(?:reduce\.)?async\.bulk(?:\.tensor\.[1-5]d)?\.global"
)
_STEP = re.compile(
    _STATEMENT_START + rb"(?P<predicate>@!?[\w$%]{1,80}+\s++)?(?:"
    rb"(?P<store>" + _STORE + rb")"
    rb"|(?P<wait>nanosleep\.)"
    rb"|(?P<trap>trap|brkpt)\b"
    rb"|(?P<exit>exit)\b"
    rb"|(?P<return>ret)\b"
    rb"|bra(?:\.uni)?\s++(?P<jump>" + _NAME + rb")"
    rb"|call(?:\.uni)?\s++(?:\([^()]{0,999}+\)\s*+,\s*+)?(?P<call>" + _NAME + rb")"
    rb"|(?P<unknown>brx\.)"
    rb")"
)
_STEP_KINDS: tuple[StepKind, ...] = (
    *("store", "wait", "trap", "exit", "return", "jump", "call", "unknown"),
)
_POSSIBLE_TRAPS = (b"trap", b"brkpt", b"call")
_USUAL_STORE = b"\tst.global."
_LOAD = re.compile(rb"\sld\.(?!param|local|shared|const)")
_LONGEST_STRING = 64 * 1024
_FURTHEST_HEADER = 4096
_FURTHEST_SETUP = 1500  # The instructions that prepare a call come at most this far before it.


class _PtxFunction(NamedTuple):
    name: bytes
    start: int
    end: int
    """This is where the next function starts, since only declarations can come between."""


class _FunctionSteps(NamedTuple):
    addresses: list[int]
    steps: list[FlowStep]


class Ptx:
    """The functions of one piece of PTX."""

    def __init__(self, text: bytes, budget: StepBudget) -> None:
        budget.spend(text.count(b"//") // 4)
        self._text = _COMMENT.sub(b"", text)
        self._budget = budget
        self.has_header = b".version" in self._text[:_FURTHEST_HEADER]
        self.kernels: dict[str, int] = {}
        """The address of each kernel, by its name."""
        self._functions: list[_PtxFunction] = []
        self._steps_by_start: dict[int, _FunctionSteps] = {}

        headers = list(self._find(_FUNCTION, 0, len(self._text)))
        ends = [*(header.start() for header in headers[1:]), len(self._text)]
        for header, end in zip(headers, ends, strict=False):
            body = _BODY_OR_END.search(self._text, header.end(), end)
            if body and body[0] == b"{":
                self._functions.append(_PtxFunction(header["name"], body.start(), end))
                if header["kind"] == b"entry":
                    self.kernels[header["name"].decode()] = body.start()
        self._starts = [function.start for function in self._functions]
        self._starts_by_name = {function.name: function.start for function in self._functions}

    @functools.cached_property
    def strings(self) -> dict[bytes, bytes]:
        """The string literals by their names. PTX writes each as a list of numbers."""
        strings = {}
        for match in self._find(_STRING, 0, len(self._text)):
            numbers = re.findall(rb"[0-9]{1,3}", match[2][:_LONGEST_STRING])
            self._budget.spend(len(numbers) // 8)
            values = map(int, numbers)
            strings[match[1]] = bytes(value & 0xFF for value in values).rstrip(b"\0")
        return strings

    def is_plainly_real(self, entry: int) -> bool:
        end = self._function_around(entry).end
        if any(self._text.find(word, entry, end) >= 0 for word in _POSSIBLE_TRAPS):
            return False
        return self._text.find(_USUAL_STORE, entry, end) >= 0

    def may_have_dead_loop(self, entry: int) -> bool:
        return True

    def reads_memory(self, entry: int) -> bool:
        return _LOAD.search(self._text, entry, self._function_around(entry).end) is not None

    def next_step(self, address: int) -> FlowStep:
        function = self._function_around(address)
        if function.start not in self._steps_by_start:
            self._steps_by_start[function.start] = self._read_steps(function)
        addresses, steps = self._steps_by_start[function.start]
        return steps[bisect.bisect_left(addresses, address)]

    def texts_near(self, address: int) -> Sequence[str]:
        start = max(self._function_around(address).start, address - _FURTHEST_SETUP)
        names = _STRING_NAME.findall(self._text, start, address)
        return [
            self.strings[name].decode(errors="replace") for name in names if name in self.strings
        ]

    def _find(self, pattern: re.Pattern[bytes], start: int, end: int) -> Iterator[re.Match[bytes]]:
        for match in pattern.finditer(self._text, start, end):
            self._budget.spend(1)
            yield match

    def _function_around(self, address: int) -> _PtxFunction:
        return self._functions[bisect.bisect_right(self._starts, address) - 1]

    def _read_steps(self, function: _PtxFunction) -> _FunctionSteps:
        labels: dict[bytes, list[int]] = {}
        for label in self._find(_LABEL, function.start, function.end):
            labels.setdefault(label[1], []).append(label.end())
        matches = self._find(_STEP, function.start, function.end)
        steps = [self._step_of(match, labels) for match in matches]
        steps.append(FlowStep("return", function.end, function.end))
        return _FunctionSteps([step.address for step in steps], steps)

    def _step_of(self, match: re.Match[bytes], labels: dict[bytes, list[int]]) -> FlowStep:
        kind = next(kind for kind in _STEP_KINDS if kind == match.lastgroup)
        target = 0
        if kind == "jump":
            if match[kind] in labels:
                target = _nearest(labels[match[kind]], match.start())
            else:
                kind = "unknown"
        elif kind == "call":
            name = match[kind]
            if name in self._starts_by_name:
                target = self._starts_by_name[name]
            else:
                # A function that is not in this text may do anything.
                kind = RUNTIME_FUNCTIONS.get(name.decode(), "store")
        return FlowStep(kind, match.start(), match.end(), bool(match["predicate"]), target)


def _nearest(addresses: Sequence[int], address: int) -> int:
    """Choose among labels of one name, which each copy of some inline assembly has of its own."""
    index = bisect.bisect_left(addresses, address)
    neighbours = addresses[max(index - 1, 0) : index + 1]
    return min(neighbours, key=lambda neighbour: abs(neighbour - address))
