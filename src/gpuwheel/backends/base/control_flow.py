"""Follow the paths through a kernel's code, to find out whether it can do any work.

Each instruction set has a decoder, which hides all but the few instructions that matter here: those
that store a result, trap, print or transfer control. Values are not tracked, so both sides of every
branch count as possible. Whatever a decoder cannot follow counts as work. A kernel can therefore be
taken for real when it is not, and hardly ever the other way round.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, assert_never

from gpuwheel.core.errors import CorruptError

KernelState = Literal["real", "empty", "traps", "traps-in-loop", "checks", "prints"]
"""What a kernel's code for one target can do.

    real            some path stores a result and then ends, or the kernel is there to wait
    empty           it ends without any effect
    traps           it stores no result, and traps unless it leaves early
    traps-in-loop   it stores a result only by skipping a loop of which every round traps
    checks          it stores no result, reads memory and may trap, as a kernel of assertions does
    prints          it only prints
"""

StepKind = Literal["store", "wait", "print", "trap", "jump", "call", "return", "exit", "unknown"]
"""A store is one to memory that outlives the kernel. "unknown" is a jump or a call to anywhere."""

_DEEPEST_CALL = 40
_MOST_SITES_QUOTED = 4
_TRAPS_OF_AN_UNROLLED_LOOP = 16
_STEPS_TO_FIND_A_MESSAGE = 30


class FlowStep(NamedTuple):
    """An instruction that matters. Addresses are in whatever unit its decoder likes."""

    kind: StepKind
    address: int
    following: int
    """The address of the next instruction."""
    is_conditional: bool = False
    target: int = 0
    """Where a jump or a call goes."""


class StepBudget:
    """A bound on the steps that are decoded and followed, since crafted code can have billions."""

    def __init__(self, in_all: int, for_one_image: int) -> None:
        """The first bounds the time that a library takes, and the second the memory."""
        self._left_in_all = in_all
        self._for_one_image = for_one_image
        self._left_for_image = for_one_image

    def start_image(self) -> None:
        self._left_for_image = self._for_one_image

    def spend(self, steps: int) -> None:
        """Raise CorruptError if that was more than is left."""
        self._left_in_all -= steps
        self._left_for_image -= steps
        if self._left_in_all < 0 or self._left_for_image < 0:
            raise CorruptError("there are too many paths through the code to follow")


class DecodedCode(Protocol):
    """All the functions of one image, in one range of addresses."""

    def is_plainly_real(self, entry: int) -> bool:
        """Say whether a glance shows that a function does work, as it does for nearly all."""

    def next_step(self, address: int) -> FlowStep:
        """Return the first instruction that matters, at this address or after it."""

    def may_have_dead_loop(self, entry: int) -> bool:
        """Say whether it is worth following all of a function, to find a loop that always traps."""

    def reads_memory(self, entry: int) -> bool:
        """Say whether a function may read anything other than its arguments."""

    def texts_near(self, address: int) -> Sequence[str]:
        """Return the strings that the code prepares for the call or the trap at this address."""


class KernelBody(NamedTuple):
    """What one kernel's code for one target does."""

    state: KernelState
    messages: tuple[str, ...] = ()
    """What it prints or asserts, unless it is real."""


REAL = KernelBody("real")


@dataclass
class _Paths:
    """Where the paths from one entry lead, without passing a trap."""

    returns: bool = False
    returns_after_store: bool = False
    exits: bool = False
    exits_after_store: bool = False
    traps: bool = False
    prints: bool = False
    waits: bool = False
    message_sites: list[int] = field(default_factory=list)
    """The addresses at which it prints or traps, or calls something that does."""

    @property
    def does_work(self) -> bool:
        return self.returns_after_store or self.exits_after_store


class _FlowNode(NamedTuple):
    step: FlowStep
    successors: list[int]


_UNKNOWN_FUNCTION = _Paths(returns=True, returns_after_store=True)


class KernelFollower:
    """Find out what the kernels of one image do. What each function does is worked out once."""

    def __init__(self, code: DecodedCode, budget: StepBudget) -> None:
        self._code = code
        self._bodies_by_entry: dict[int, KernelBody] = {}
        self._paths_by_entry: dict[int, _Paths] = {}
        self._budget = budget

    def body_of(self, entry: int) -> KernelBody:
        """Describe the kernel at an address. Raise CorruptError if the budget runs out."""
        if entry not in self._bodies_by_entry:
            self._budget.spend(1)
            self._bodies_by_entry[entry] = self._describe(entry)
        return self._bodies_by_entry[entry]

    def _describe(self, entry: int) -> KernelBody:
        if self._code.is_plainly_real(entry):
            return REAL
        paths = self._paths_from(entry, depth=0)
        if paths.does_work:
            trap = self._trap_in_main_loop(entry) if self._code.may_have_dead_loop(entry) else None
            return REAL if trap is None else self._body("traps-in-loop", [trap])

        state: KernelState
        if paths.traps:
            can_end = paths.exits or paths.returns
            state = "checks" if can_end and self._code.reads_memory(entry) else "traps"
        elif paths.prints:
            state = "prints"
        else:
            return REAL if paths.waits else KernelBody("empty")
        return self._body(state, paths.message_sites)

    def _body(self, state: KernelState, message_sites: Sequence[int]) -> KernelBody:
        sites = list(dict.fromkeys(message_sites))[:_MOST_SITES_QUOTED]
        self._budget.spend(_STEPS_TO_FIND_A_MESSAGE * len(sites))
        messages = [text for site in sites for text in self._code.texts_near(site)]
        return KernelBody(state, tuple(dict.fromkeys(messages)))

    def _paths_from(self, entry: int, depth: int) -> _Paths:
        if depth > _DEEPEST_CALL:
            return _UNKNOWN_FUNCTION
        if entry not in self._paths_by_entry:
            self._paths_by_entry[entry] = _UNKNOWN_FUNCTION  # A recursive call finds this.
            self._paths_by_entry[entry] = self._follow(entry, depth)
        return self._paths_by_entry[entry]

    def _follow(self, entry: int, depth: int) -> _Paths:
        """Search depth first, and stop at the first path that stores a result and ends."""
        paths = _Paths()
        # Each item is an address, and whether the path to it has stored a result.
        pending = [(entry, False)]
        seen = set()
        while pending and not paths.does_work:
            address, has_stored = pending.pop()
            step = self._next_step(address)
            if (step.address, has_stored) in seen or (step.address, True) in seen:
                continue
            seen.add((step.address, has_stored))
            if step.is_conditional:
                pending.append((step.following, has_stored))

            match step.kind:
                case "store":
                    pending.append((step.following, True))
                case "wait":
                    paths.waits = True
                    pending.append((step.following, has_stored))
                case "print":
                    paths.prints = True
                    paths.message_sites.append(step.address)
                    pending.append((step.following, has_stored))
                case "trap":
                    paths.traps = True
                    paths.message_sites.append(step.address)
                case "jump":
                    paths.waits |= step.target <= step.address  # A loop takes time, if no more.
                    pending.append((step.target, has_stored))
                case "call":
                    callee = self._paths_from(step.target, depth + 1)
                    _add_call(paths, step, callee, has_stored)
                    if callee.returns:
                        pending.append((step.following, has_stored or callee.returns_after_store))
                case "return":
                    paths.returns = True
                    paths.returns_after_store |= has_stored
                case "exit":
                    paths.exits = True
                    paths.exits_after_store |= has_stored
                case "unknown":
                    paths.exits_after_store = True
                case _:
                    assert_never(step.kind)
        return paths

    def _trap_in_main_loop(self, entry: int) -> int | None:
        """Find a trap that every round of a loop meets, if the kernel has no other way to work.

        Libraries such as CUTLASS put a breakpoint in place of each instruction that the target
        lacks. The kernel around it is whole, and would store zeros if its loop had no rounds.
        """
        live = self._graph_from(entry, stop_at=self._always_traps)
        traps = [node.step for node in live.values() if self._always_traps(node.step)]
        seen = set(live)
        for trap in traps:
            # The compiler keeps the code behind a trap only if it takes the trap to return.
            behind = self._graph_from(trap.following, stop_at=lambda step: step.address in seen)
            jumps_back = [
                node.step
                for address, node in behind.items()
                if address not in seen and node.step.kind == "jump"
                if entry <= node.step.target <= trap.address < address
            ]
            seen.update(behind)
            if not jumps_back:
                continue
            from_loop_head = self._paths_from(jumps_back[0].target, depth=0)
            if from_loop_head.traps and not from_loop_head.does_work:
                # Many traps in a row are an unrolled computation, and then any other branch only
                # serves it, as the blocks do that add up the parts of a split product.
                count = sum(self._always_traps(node.step) for node in behind.values())
                if count >= _TRAPS_OF_AN_UNROLLED_LOOP or not self._has_alternative(live, trap):
                    return trap.address
                return None
        return None

    def _has_alternative(self, live: Mapping[int, _FlowNode], trap: FlowStep) -> bool:
        """Say whether some work lies neither before a trap nor after it, but on another branch."""
        after = self._graph_from(trap.following, stop_at=lambda step: False)
        predecessors: dict[int, list[int]] = {}
        for address, node in live.items():
            for successor in node.successors:
                predecessors.setdefault(successor, []).append(address)
        before = set()
        pending = [trap.address]
        while pending:
            address = pending.pop()
            if address not in before:
                before.add(address)
                pending += predecessors.get(address, [])

        others = [live[address].step for address in live.keys() - after.keys() - before]
        return any(
            step.kind in ("store", "call", "unknown")
            or (step.kind == "jump" and step.target <= step.address)
            for step in others
        )

    def _always_traps(self, step: FlowStep) -> bool:
        if step.is_conditional or step.kind not in ("trap", "call"):
            return False
        if step.kind == "trap":
            return True
        callee = self._paths_from(step.target, depth=1)
        return callee.traps and not (callee.returns or callee.exits or callee.does_work)

    def _graph_from(self, start: int, stop_at: Callable[[FlowStep], bool]) -> dict[int, _FlowNode]:
        """Map the address of each step that can be reached to its node. Calls are not entered."""
        graph = {}
        pending = [self._next_step(start)]
        while pending:
            step = pending.pop()
            if step.address in graph:
                continue
            addresses = []
            if not stop_at(step):
                if step.is_conditional or step.kind not in ("jump", "return", "exit", "unknown"):
                    addresses.append(step.following)
                if step.kind == "jump":
                    addresses.append(step.target)
            successors = [self._next_step(address) for address in addresses]
            graph[step.address] = _FlowNode(step, [successor.address for successor in successors])
            pending += successors
        return graph

    def _next_step(self, address: int) -> FlowStep:
        self._budget.spend(1)
        return self._code.next_step(address)


def _add_call(paths: _Paths, call: FlowStep, callee: _Paths, has_stored: bool) -> None:
    """Add to a function's paths those that end in a function which it calls."""
    paths.exits |= callee.exits
    paths.exits_after_store |= callee.exits_after_store or (callee.exits and has_stored)
    paths.traps |= callee.traps
    paths.prints |= callee.prints
    paths.waits |= callee.waits
    if callee.message_sites:
        paths.message_sites += [call.address, *callee.message_sites[:_MOST_SITES_QUOTED]]
