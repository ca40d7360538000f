"""Evaluate a condition in every pass at once, and remember the answers.

A header is included by many files, nearly always with the same macros. So a condition is evaluated
again only if a macro that it reads has a state that the condition has not met before.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from gpuwheel.guards.expressions import evaluate
from gpuwheel.guards.lexing import Tokens
from gpuwheel.guards.macros import Macro
from gpuwheel.guards.states import MacroState, MacroStates, Mask, lowest_bit

ChangedMacros = Callable[[str], MacroState | None]
"""A function that gives a macro's state, or None if that is still the initial one."""


@dataclass(eq=False)
class Answers:
    """What a condition comes to in each pass. It is false in the passes that neither mask has."""

    true: Mask = 0
    undecided: Mask = 0
    macros_read: dict[str, MacroState] = field(default_factory=dict)
    """The state of each macro that the evaluation looked up, in any pass."""

    def at(self, bit: Mask) -> bool | None:
        """Return the answer in one pass."""
        if self.undecided & bit:
            return None
        return bool(self.true & bit)


class Condition:
    """The text of a condition, with the answers that it has had so far."""

    def __init__(self, tokens: Tokens, states: MacroStates) -> None:
        self._tokens = tokens
        self._states = states
        # Every name that an evaluation has looked up, including those in other macros' bodies.
        self._names_read: tuple[str, ...] = ()
        # The key has the state of each of those names, or None where it is the initial one.
        self._cache: dict[tuple[MacroState | None, ...], Answers] = {}

    def answers(self, changed: ChangedMacros) -> Answers:
        """Return the answers, given the macros that have changed since the start of the file."""
        cached = self._cache.get(tuple(map(changed, self._names_read)))
        if cached is not None:
            return cached

        answers = self._evaluate_in_all_passes(changed)
        new_names = answers.macros_read.keys() - set(self._names_read)
        if new_names:
            # The old keys say nothing of these names, so they cannot be compared with new ones.
            self._names_read += tuple(new_names)
            self._cache.clear()
        self._cache[tuple(map(changed, self._names_read))] = answers
        return answers

    def _evaluate_in_all_passes(self, changed: ChangedMacros) -> Answers:
        """Evaluate the condition once for each group of passes that agree on what it reads."""
        answers = Answers()
        remaining = self._states.all_passes
        while remaining:
            answer, group = self._evaluate_in_first_pass(remaining, changed, answers.macros_read)
            if answer is None:
                answers.undecided |= group
            elif answer:
                answers.true |= group
            remaining &= ~group
        return answers

    def _evaluate_in_first_pass(
        self, passes: Mask, changed: ChangedMacros, macros_read: dict[str, MacroState]
    ) -> tuple[bool | None, Mask]:
        """Return the answer in the first of these passes, and those that must give the same.

        Each macro that is looked up is added to `macros_read`.
        """
        bit = lowest_bit(passes)
        agreeing = passes

        def lookup(name: str) -> Macro:
            nonlocal agreeing
            state = changed(name) or self._states.initial(name)
            macros_read[name] = state
            macro, sharing = state.part_at(bit)
            agreeing &= sharing
            return macro

        answer = evaluate(self._tokens, lookup)
        return answer, agreeing
