"""Keep track of what a macro is in every pass at once.

Each pass has one bit, and a *mask* is an int that stands for the set of passes whose bits it has.
So `a & b` is the passes in both sets, `a | b` those in either, and `a & ~b` those in only `a`.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from gpuwheel.guards.macros import DEFINED, UNDECIDED, Macro
from gpuwheel.guards.passes import CompilerPass

Mask = int
"""A set of passes. A mask of exactly one pass is called a bit."""


def lowest_bit(mask: Mask) -> Mask:
    """Return the first pass of a set."""
    return mask & -mask


def bits_of(mask: Mask) -> Iterator[Mask]:
    """Yield each pass of a set."""
    while mask:
        bit = lowest_bit(mask)
        yield bit
        mask ^= bit


class MacroState:
    """The definitions that one name has across all passes.

    `MacroStates` makes only one object for equal states. They therefore compare and hash by
    identity, which is what makes the caches that are keyed by them fast.
    """

    def __init__(self, parts: frozenset[tuple[Macro, Mask]]) -> None:
        self.parts = parts
        """Each definition, with the passes that have it. Every pass is in exactly one mask."""

    def part_at(self, bit: Mask) -> tuple[Macro, Mask]:
        """Return the definition in one pass, with all the passes that share it."""
        for macro, mask in self.parts:
            if mask & bit:
                return macro, mask
        raise LookupError(f"no pass has the bit {bit:#x}")

    def macro_at(self, bit: Mask) -> Macro:
        return self.part_at(bit)[0]


class MacroStates:
    """The passes of one walk, each with its bit, and the maker of all that walk's states."""

    def __init__(self, passes: Sequence[CompilerPass]) -> None:
        self.passes = {1 << index: compiler_pass for index, compiler_pass in enumerate(passes)}
        self.all_passes: Mask = (1 << len(passes)) - 1
        # The caches belong to the object, so that they are freed with it.
        self._intern = functools.cache(MacroState)
        self.initial = functools.cache(self._initial)
        self.assigned = functools.cache(self._assigned)

    def mask_where(self, is_wanted: Callable[[CompilerPass], bool]) -> Mask:
        return sum(bit for bit, compiler_pass in self.passes.items() if is_wanted(compiler_pass))

    def from_parts(self, parts: Iterable[tuple[Macro, Mask]]) -> MacroState:
        """Make a state, merging the masks of each definition and dropping the empty ones."""
        merged: dict[Macro, Mask] = {}
        for macro, mask in parts:
            if mask:
                merged[macro] = merged.get(macro, 0) | mask
        return self._intern(frozenset(merged.items()))

    def _initial(self, name: str) -> MacroState:
        """Return a macro's state before the first line of a file."""
        return self.from_parts(
            (compiler_pass.macro(name), bit) for bit, compiler_pass in self.passes.items()
        )

    def _assigned(self, state: MacroState, macro: Macro, surely: Mask, perhaps: Mask) -> MacroState:
        """Return the state after a directive that some passes surely obey, and others perhaps."""
        parts = [(macro, surely)]
        for old_macro, mask in state.parts:
            parts.append((old_macro, mask & ~(surely | perhaps)))
            parts.append((one_or_the_other(old_macro, macro), mask & perhaps))
        return self.from_parts(parts)


def one_or_the_other(old: Macro, new: Macro) -> Macro:
    """Return what is still known of a macro that has one of these two definitions."""
    if old.status != new.status or old.status == "unknown":
        return UNDECIDED
    if old.body == new.body and old.parameters == new.parameters:
        return old
    return DEFINED
