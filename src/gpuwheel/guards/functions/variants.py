"""Give a function's body as a pass sees it, once for all the passes that see the same."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from gpuwheel.guards.functions.outline import Function, Outline, blank
from gpuwheel.guards.sources import Branch, Conditional
from gpuwheel.guards.states import Mask, lowest_bit
from gpuwheel.guards.walk import Walk

_MOST_VARIANTS = 32

Result = TypeVar("Result")


class PassGroup:
    """One pass, with all the others that have so far given the same answers to every question."""

    def __init__(self, passes: Mask) -> None:
        self.bit = lowest_bit(passes)
        self.mask = passes

    def is_in(self, passes: Mask) -> bool:
        """Say whether the pass is one of these, and drop from the group those that differ."""
        answer = bool(passes & self.bit)
        self.mask &= passes if answer else ~passes
        return answer


def in_groups(
    passes: Mask, compute: Callable[[PassGroup], Result]
) -> Iterator[tuple[Result, Mask]]:
    """Compute something in all these passes, and yield each result with the passes that have it."""
    while passes:
        group = PassGroup(passes)
        result = compute(group)
        yield result, group.mask
        passes &= ~group.mask


def bodies_of(
    function: Function, outline: Outline, walk: Walk, group: PassGroup
) -> tuple[list[str], bool]:
    """Return the bodies that a pass may compile, and whether those are all of them.

    There are several if a conditional in the body is undecided. Every line keeps its place.
    """
    # Each choice is the set of the branches that it takes.
    choices: list[frozenset[Branch]] = [frozenset()]
    are_all = True
    inner = {branch for conditional in function.conditionals for branch in conditional}
    for conditional in function.conditionals:
        parent = conditional[0].parent
        ways = None
        extended = []
        for choice in choices:
            if parent in inner and parent not in choice:
                extended.append(choice)
                continue
            ways = ways or _ways_through(conditional, walk, group)
            extended += [choice | way for way in ways]
        are_all &= len(extended) <= _MOST_VARIANTS
        choices = extended[:_MOST_VARIANTS]
    return [_body_with(function, outline, inner - choice) for choice in choices], are_all


def _ways_through(
    conditional: Conditional, walk: Walk, group: PassGroup
) -> list[frozenset[Branch]]:
    ways = [frozenset([branch]) for branch in conditional if group.is_in(walk.may_take(branch))]
    last = walk.outcomes.get(conditional[-1])
    if not ways or (last and group.is_in(last.passed_over)):
        ways.append(frozenset())
    return ways


def _body_with(function: Function, outline: Outline, left_out: set[Branch]) -> str:
    first_line, first_column = function.body_start
    last_line, last_column = function.body_end
    lines = outline.lines[first_line - 1 : last_line]
    lines[-1] = lines[-1][:last_column]
    lines[0] = lines[0][first_column:]
    for branch in left_out:
        blank(lines, branch.line - first_line, branch.end - first_line)
    return "\n".join(lines)
