"""Turn the masks of a walk into answers about cells: is a branch compiled there, and why?"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, assert_never

from gpuwheel.backends.base.targets import Gpu, Target
from gpuwheel.backends.compatibility import choose_image
from gpuwheel.guards.conditions import Answers
from gpuwheel.guards.expressions import evaluate
from gpuwheel.guards.lexing import Tokens, is_name, spell, tokenize
from gpuwheel.guards.macros import UNKNOWN, Macro
from gpuwheel.guards.passes import mentions_device_macro
from gpuwheel.guards.sources import Branch
from gpuwheel.guards.states import Mask, bits_of, lowest_bit
from gpuwheel.guards.terms import deciding_terms
from gpuwheel.guards.walk import Walk
from gpuwheel.matrix.cell import Cell

BranchStatus = Literal["on", "off", "undecided"]

# How many times an explanation goes from a macro to the condition under which it was defined.
_MAX_TRACE_DEPTH = 4


@dataclass(frozen=True)
class Term:
    """A part of a condition that helps to decide a branch, with its answer."""

    text: str
    holds: bool | None
    branch: Branch
    """The branch whose condition it is part of."""
    assumption: str | None = None
    """Where the value of one of its macros comes from, if that was assumed."""
    is_expansion: bool = False
    """Whether it comes from the body of a macro that the condition consists of."""

    @classmethod
    def for_choice_of_file(cls, path: Path, line: int) -> "Term":
        """Make the term for a definition that no #if chooses, but the build's list of files."""
        whole_file = Branch(path, line, directive="", condition=None, conditional=[], parent=None)
        whole_file.conditional.append(whole_file)
        return cls(f"the build takes it from {path.name}", True, whole_file)

    def __str__(self) -> str:
        if not self.branch.directive:
            return self.text
        answer = {True: "true", False: "false", None: "undecided"}[self.holds]
        if self.assumption:
            return f"`{self.text}` is {answer}, {self.assumption}"
        return f"`{self.text}` is {answer}"

    def as_json(self) -> dict[str, object]:
        fields: dict[str, object] = {
            "term": self.text,
            "holds": self.holds,
            "path": str(self.branch.path),
            "line": self.branch.line,
        }
        if self.assumption:
            fields["assumed"] = self.assumption
        return fields


def explain(terms: Sequence[Term]) -> str:
    """Join terms into one clause. Those of another line than the first's name their own lines."""
    reasons = []
    for term in terms:
        if term.branch is terms[0].branch:
            reasons.append(str(term))
        else:
            reasons.append(f"{term} ({term.branch.path.name}:{term.branch.line})")
    return "; ".join(dict.fromkeys(reasons))


def tests_the_target(terms: Iterable[Term]) -> bool:
    return any(mentions_device_macro(term.text) for term in terms)


@dataclass(frozen=True)
class RegionInCell:
    """What becomes of a region in one cell."""

    status: BranchStatus | Literal["partly"]
    """It is "partly" if the region is on for some of the cell's targets and off for others."""
    off_for: tuple[Target, ...] = ()
    """The targets for which a region that is "partly" on is off."""
    terms: Callable[[], tuple[Term, ...]] = tuple
    """A function that returns the reasons. They cost time, and most regions are never shown."""


@dataclass(frozen=True)
class GuardedRegion:
    """A branch that differs between cells or targets, or that is undecided."""

    branch: Branch
    is_undecided_everywhere: bool
    cells: Callable[[], dict[str, RegionInCell]]
    """A function that says what becomes of it in each cell that reaches it, by the cell's id."""


class GuardResults:
    """The answers for one project."""

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self.passes = walk.states.passes
        self.cell_masks: dict[str, Mask] = defaultdict(int)
        """The passes of each cell, by the cell's id."""
        for bit, compiler_pass in self.passes.items():
            self.cell_masks[compiler_pass.cell.id] |= bit
        self.device_passes = walk.states.mask_where(
            lambda compiler_pass: compiler_pass.target is not None
        )
        self.header_passes = walk.states.mask_where(
            lambda compiler_pass: compiler_pass.language == "header"
        )
        self._cached_condition_terms = functools.cache(self._condition_terms)

    def status(self, branch: Branch, mask: Mask) -> BranchStatus | None:
        """Say whether any of these passes compiles a branch.

        It is on if one of them does, and otherwise undecided if one of them may. Return None if
        none of them reads the branch's file.
        """
        outcomes = self.walk.outcomes
        outcome = outcomes.get(branch)
        if outcome and outcome.on & mask:
            return "on"
        if outcome and outcome.undecided & mask:
            return "undecided"
        # The walk does not enter a branch that is off, so a nested one may have no outcome.
        for enclosing in branch.with_ancestors():
            if enclosing in outcomes and outcomes[enclosing].off & mask:
                return "off"
        return None

    def terms(self, branch: Branch, bit: Mask, depth: int = 0) -> list[Term]:
        """Return every term that gives a branch its status in one pass, from the outside in.

        A term that tests one of the project's own macros is followed by the terms that decided how
        that macro was defined.
        """
        status = self.status(branch, bit)
        if status is None:
            return []
        terms = []
        for enclosing in reversed(list(branch.with_ancestors())):
            terms += self._terms_up_to(enclosing, status, bit, depth)
        return list(dict.fromkeys(terms))

    def terms_of_conditional(self, branch: Branch, bit: Mask) -> list[Term]:
        """Return the terms by which one pass takes a branch or not, once it is at its #if."""
        status: BranchStatus = "on" if self.walk.may_take(branch) & bit else "off"
        return self._terms_up_to(branch, status, bit, depth=0)

    def without_shared_terms(self, terms: list[Term], other_bit: Mask) -> list[Term]:
        """Drop the terms that another pass answers alike, since they explain no difference."""
        differing = [term for term in terms if not self._holds_alike(term, other_bit)]
        # The first term says where the guard is, so it must be one of the same conditional.
        if differing and differing[0].branch.conditional is terms[0].branch.conditional:
            return differing
        return terms

    def _holds_alike(self, term: Term, bit: Mask) -> bool:
        for answers in self._answers_given(term.branch, bit):
            macros: dict[str, Macro] = defaultdict(lambda: UNKNOWN)
            macros.update(
                (name, state.macro_at(bit)) for name, state in answers.macros_read.items()
            )
            if evaluate(tokenize(term.text), macros.__getitem__) is term.holds:
                return True
        return False

    def used_by(self, gpus: Iterable[Gpu], cell: Cell) -> Mask:
        """Return the cell's device passes whose code one of these GPUs would load."""
        images = [choose_image(gpu.chip, cell.targets).image for gpu in gpus]
        loaded_targets = {image.machine_code() for image in images if image}
        bits = bits_of(self.cell_masks[cell.id])
        return sum(bit for bit in bits if self.passes[bit].target in loaded_targets)

    def cells_of(self, mask: Mask) -> Iterator[tuple[Cell, Mask]]:
        """Yield each cell that has any of these passes, with those that it has."""
        while mask:
            cell = self.passes[lowest_bit(mask)].cell
            yield cell, mask & self.cell_masks[cell.id]
            mask &= ~self.cell_masks[cell.id]

    def targets_of(self, bits: list[Mask]) -> tuple[Target, ...]:
        """Return the targets of those of these passes that compile device code."""
        targets = [self.passes[bit].target for bit in bits]
        return tuple(target for target in targets if target)

    def _terms_up_to(
        self, branch: Branch, status: BranchStatus, bit: Mask, depth: int
    ) -> list[Term]:
        """Return the terms of a branch's own condition and of the earlier ones of its #if."""
        terms = []
        for tested in branch.with_earlier():
            # A branch is taken if its own condition is true and every earlier one is false.
            needed = tested is branch
            for answers in self._answers_given(tested, bit):
                if _explains(status, answers.at(bit), needed):
                    terms += self._cached_condition_terms(tested, answers, bit, depth)
        return terms

    def _answers_given(self, branch: Branch, bit: Mask) -> list[Answers]:
        """Return the answers that a branch's condition had whenever one pass tested it."""
        outcome = self.walk.outcomes.get(branch)
        if outcome is None:
            return []
        return [answers for answers, testing in outcome.tested.items() if testing & bit]

    def _condition_terms(
        self, branch: Branch, answers: Answers, bit: Mask, depth: int
    ) -> list[Term]:
        """Return the deciding terms of one condition, each followed by those of its macros."""
        macros = {name: state.macro_at(bit) for name, state in answers.macros_read.items()}
        terms = []
        for tokens in _cached_deciding_terms(branch.condition or (), tuple(macros.items())):
            read = list(_macros_of(tokens, macros))
            assumption = next((macro.assumption for macro in read if macro.assumption), None)
            terms.append(Term(spell(tokens), answers.at(bit), branch, assumption))
            body = read[0].body if len(tokens) == 1 and read else None
            if isinstance(body, tuple) and len(body) > 1 and len(read) > 1:
                for inner in _cached_deciding_terms(body, tuple(macros.items())):
                    terms.append(Term(spell(inner), answers.at(bit), branch, is_expansion=True))
            for macro in read:
                if macro.origin and depth < _MAX_TRACE_DEPTH:
                    terms += self.terms(macro.origin, bit, depth + 1)
        return terms

    def regions(self, cell_ids: Iterable[str]) -> Iterator[GuardedRegion]:
        """Yield the branches that differ between these cells or their targets, or are undecided."""
        masks = {cell_id: self.cell_masks[cell_id] for cell_id in cell_ids}
        wanted = sum(masks.values())
        for branch, outcome in self.walk.outcomes.items():
            on = outcome.on & wanted
            undecided = outcome.undecided & wanted
            off = outcome.off & wanted
            is_the_same_in_all_passes = not undecided and not (on and off)
            if is_the_same_in_all_passes or _tests_only_the_language(branch):
                continue
            reached = on | undecided | off
            if not on and not off:
                # Most regions are of this kind, and need no closer look unless they are shown.
                yield GuardedRegion(branch, True, functools.partial(self._by_cell, branch, reached))
                continue
            statuses = {in_cell.status for in_cell in self._by_cell(branch, reached).values()}
            if statuses not in ({"on"}, {"off"}):
                cells = functools.partial(self._by_cell, branch, reached)
                yield GuardedRegion(branch, statuses == {"undecided"}, cells)

    def _by_cell(self, branch: Branch, reached: Mask) -> dict[str, RegionInCell]:
        return {
            cell.id: self._region_in_cell(branch, mask) for cell, mask in self.cells_of(reached)
        }

    def _region_in_cell(self, branch: Branch, mask: Mask) -> RegionInCell:
        """Sum up a branch over those passes of one cell that reach it."""
        status = self.status(branch, mask) or "off"
        if status != "on":
            return RegionInCell(status, terms=lambda: self._terms_for_status(branch, mask, status))

        device_bits = list(bits_of(mask & self.device_passes))
        off_bits = [bit for bit in device_bits if self.status(branch, bit) == "off"]
        # A branch that is off for every target is simply host code.
        if not off_bits or off_bits == device_bits:
            return RegionInCell("on")
        return RegionInCell(
            "partly",
            off_for=self.targets_of(off_bits),
            terms=lambda: self._terms_for_status(branch, sum(off_bits), "off"),
        )

    def _terms_for_status(
        self, branch: Branch, mask: Mask, status: BranchStatus
    ) -> tuple[Term, ...]:
        """Return the terms of those passes of one cell in which a branch has this status."""
        bits = [bit for bit in bits_of(mask) if self.status(branch, bit) == status]
        # Host code fails every test of the target, which says nothing about this cell.
        device_bits = [bit for bit in bits if bit & self.device_passes]
        terms = []
        for bit in device_bits or bits:
            terms += self.terms(branch, bit)
        return tuple(dict.fromkeys(terms))


def _explains(status: BranchStatus, answer: bool | None, needed: bool) -> bool:
    """Say whether a condition is a reason for a branch's status.

    `needed` is the answer that the condition must have for the branch to be taken.
    """
    match status:
        case "on":
            return True
        case "off":
            return answer is not None and answer != needed
        case "undecided":
            return answer is None
        case _:
            assert_never(status)


def _macros_of(term: Tokens, macros: dict[str, Macro]) -> Iterator[Macro]:
    """Yield the macros of a term, and the macros that those expand to."""
    names = [token for token in term if is_name(token)]
    for name in names:  # The list grows as the loop runs.
        macro = macros.get(name)
        if macro is None:
            continue
        yield macro
        for token in macro.body or ():
            if isinstance(token, str) and token not in names:
                names.append(token)


def _tests_only_the_language(branch: Branch) -> bool:
    """Recognise the guard of `extern "C"`, which differs only in that some cells have no C++."""
    for tested in branch.with_earlier():
        for token in tested.condition or ():
            if is_name(token) and token not in ("defined", "__cplusplus"):
                return False
    return True


@functools.lru_cache(maxsize=10_000)
def _cached_deciding_terms(
    condition: Tokens, macros: tuple[tuple[str, Macro], ...]
) -> list[Tokens]:
    """Find the deciding terms once for all the passes that have the same macros."""
    by_name = dict(macros)
    return deciding_terms(condition, lambda name: by_name.get(name, UNKNOWN))
