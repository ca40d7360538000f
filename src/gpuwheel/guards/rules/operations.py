"""Find the promised operations that the preprocessor leaves out, or may leave out.

An operation is compiled out of a cell in any of three ways:

- Its `stub` text stands in a branch that the cell compiles, and not just as a run-time fallback.
- Its `symbol` is defined in the sources, but only in branches that the cell does not compile.
- What the cell compiles of its `symbol` only throws, aborts, returns an error or does nothing.

A stub that stands outside every #if is not judged here. No condition selects it, so whether it is
compiled is up to the build, which may use that file for only some cells. `audit` looks for the stub
in the built library instead.
"""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from gpuwheel.core.errors import Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.guards.functions.judge import FunctionJudge, FunctionVerdict, how_it_is_lost
from gpuwheel.guards.functions.outline import Function, without_angles
from gpuwheel.guards.functions.variants import in_groups
from gpuwheel.guards.results import BranchStatus, Term, explain, tests_the_target
from gpuwheel.guards.rules.stubs import Occurrence, find_stubs
from gpuwheel.guards.states import Mask, bits_of
from gpuwheel.matrix.cell import Cell, Operation

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OperationLoss:
    """An operation that a cell compiles out, or may."""

    cell: Cell
    op: Operation
    detail: str
    """What is left of it, as the end of a clause."""
    terms: list[Term]
    is_certain: bool

    def as_finding(self) -> Finding:
        where = Location(self.terms[0].branch.path, self.terms[0].branch.line)
        explanation = explain(self.terms)
        if self.is_certain:
            message = f"{self.op.name} is compiled out{self.detail}: {explanation}."
            return Finding("error", "op-compiled-out", message, self.cell.id, where)
        message = (
            f"{self.op.name} may be compiled out{self.detail}: {explanation}. "
            "Build the cell, or list its macros in [project.defines]."
        )
        return Finding("warning", "guard-undecided", message, self.cell.id, where)


class OperationChecker:
    """The check of one project's operations. Cells share those, so each is searched for once."""

    def __init__(self, judge: FunctionJudge) -> None:
        self._judge = judge
        self._results = judge.results
        self.stubs = functools.cache(functools.partial(find_stubs, judge))
        self._definitions_of = functools.cache(self._find_definitions)

    def losses(self, cell: Cell) -> Iterator[OperationLoss]:
        for op in cell.ops:
            by_stub = list(self._check_stubs(cell, op, self.stubs(op.stub))) if op.stub else []
            yield from by_stub
            if op.symbol:
                definitions = self._definitions_of(op.symbol)
                yield from self._check_some_definition_is_left(cell, op, definitions)
                if not by_stub:
                    yield from self._check_definitions_work(cell, op, definitions)

    def described_by(self, ops: Iterable[Operation]) -> dict[Function, Mask]:
        """Return the functions that the matrix speaks of, each with the passes that this covers.

        A `symbol` covers its function everywhere, and a `stub` only where that stub is compiled.
        """
        walk = self._results.walk
        described: dict[Function, Mask] = defaultdict(int)
        for op in ops:
            for function in self._definitions_of(op.symbol) if op.symbol else ():
                described[function] = walk.states.all_passes
            for stub in self.stubs(op.stub) if op.stub else ():
                if stub.function and stub.branches:
                    described[stub.function] |= walk.may_take(stub.branches[0])
        return described

    def _find_definitions(self, symbol: str) -> list[Function]:
        named = self._judge.index.functions_named(symbol.rpartition("::")[2])
        in_scope = [
            function
            for function in named
            if f"::{without_angles(function.qualified_name)}".endswith(f"::{symbol}")
        ]
        return in_scope or named  # A macro may have opened the namespace.

    def _passes_that_count(self, cell: Cell, op: Operation) -> Mask:
        """Return the cell's host passes, and those whose code a promised GPU loads."""
        results = self._results
        host = results.cell_masks[cell.id] & ~results.device_passes
        return host | results.used_by(op.gpus, cell)

    def _check_stubs(
        self, cell: Cell, op: Operation, stubs: list[Occurrence]
    ) -> Iterator[OperationLoss]:
        """Report each stub that the cell compiles, or may compile."""
        results = self._results
        for stub in stubs:
            if not stub.branches:
                path = stub.source.path
                logger.debug("Leaving the stub at %s:%d to audit: it is in no #if", path, stub.line)
                continue

            passes = self._passes_that_count(cell, op) & results.walk.compiled[stub.source]
            terms_by_status: dict[BranchStatus, dict[Mask, list[Term]]] = defaultdict(dict)
            for bit in bits_of(self._unless_fallback(stub, passes)):
                statuses = {results.status(branch, bit) for branch in stub.branches}
                if statuses <= {"on", "undecided"}:
                    status: BranchStatus = "on" if statuses == {"on"} else "undecided"
                    terms = [term for each in stub.branches for term in results.terms(each, bit)]
                    # Host code fails every test of the target, and that means nothing.
                    if terms and (bit & results.device_passes or not tests_the_target(terms)):
                        terms_by_status[status][bit] = terms
            if found := terms_by_status["on"] or terms_by_status["undecided"]:
                detail = f", leaving the stub of line {stub.line}"
                yield self._loss(cell, op, detail, found, is_certain=bool(terms_by_status["on"]))

    def _unless_fallback(self, stub: Occurrence, passes: Mask) -> Mask:
        """Drop the passes in which the stub's text is only an error path of working code."""
        if stub.function is None:
            return passes
        is_fallback = functools.partial(self._judge.is_fallback, stub.function, stub.line)
        passes &= self._results.walk.may_take(stub.branches[0])
        return sum(mask for answer, mask in in_groups(passes, is_fallback) if not answer)

    def _check_some_definition_is_left(
        self, cell: Cell, op: Operation, definitions: list[Function]
    ) -> Iterator[OperationLoss]:
        """Report an operation of which the cell compiles no definition, or may compile none.

        If the cell's files define it nowhere, a macro or a generator may, and nothing is said.
        """
        results = self._results
        mask = results.cell_masks[cell.id]
        statuses = {}
        for definition in definitions:
            if not results.walk.compiled[definition.source] & mask:
                continue
            if definition.branch is None:
                return
            statuses[definition.branch] = results.status(definition.branch, mask)
        if "on" in statuses.values():
            return

        status = "undecided" if "undecided" in statuses.values() else "off"
        terms = []
        for branch in statuses:
            for bit in bits_of(mask):
                if results.status(branch, bit) == status:
                    terms += results.terms(branch, bit)
        if terms:
            detail = f", with no definition of {op.symbol} left"
            yield OperationLoss(cell, op, detail, terms, is_certain=status == "off")

    def _check_definitions_work(
        self, cell: Cell, op: Operation, definitions: list[Function]
    ) -> Iterator[OperationLoss]:
        """Report an operation whose every definition in some pass is a stub."""
        judge = self._judge
        verdicts = [
            (function, verdict, mask)
            for function in definitions
            for verdict, mask in judge.verdicts(function, is_thorough=True)
        ]
        counted = self._passes_that_count(cell, op)
        working = 0
        for _, verdict, mask in verdicts:
            if verdict.may_work:
                working |= mask
        if working & counted & ~self._results.device_passes:
            working |= ~self._results.device_passes  # Any of the cell's host files may supply it.

        for function, verdict, mask in verdicts:
            found: dict[Mask, list[Term]] = {}
            phrase = None
            for bit in bits_of(mask & counted & ~working):
                phrase = self._how_it_is_lost(function, verdict, bit, verdicts)
                terms = judge.why_it_differs(function, verdict, bit, None) if phrase else []
                if terms and (bit & self._results.device_passes or not tests_the_target(terms)):
                    found[bit] = terms
            if found:
                detail = f", so that {op.symbol} {phrase}"
                status = self._results.status(function.branch, mask) if function.branch else "on"
                yield self._loss(cell, op, detail, found, is_certain=status == "on")
                return
        yield from self._check_undecided_definitions(cell, op, verdicts, counted)

    def _how_it_is_lost(
        self,
        function: Function,
        verdict: FunctionVerdict,
        bit: Mask,
        verdicts: list[tuple[Function, FunctionVerdict, Mask]],
    ) -> str | None:
        elsewhere = [each for _, other, _ in verdicts for each in other.behaviours]
        if any(behaviour.kind == "idles" for behaviour in verdict.behaviours):
            # A function may be trivial. It is a stub only if there is work that it goes without.
            works_elsewhere = any(behaviour.kind == "works" for behaviour in elsewhere)
            if not works_elsewhere and not self._judge.skips_work(function, bit):
                return None
        return how_it_is_lost(function, verdict, elsewhere)

    def _check_undecided_definitions(
        self,
        cell: Cell,
        op: Operation,
        verdicts: list[tuple[Function, FunctionVerdict, Mask]],
        counted: Mask,
    ) -> Iterator[OperationLoss]:
        """Warn of a definition that works or only fails, as an unknown macro has it."""
        results = self._results
        for function, verdict, mask in verdicts:
            for behaviour in verdict.behaviours:
                if behaviour.kind in ("works", "idles") or behaviour.row is None:
                    continue
                branch = function.source.branch_at(function.body_start[0] + behaviour.row)
                found = {
                    bit: results.terms(branch, bit)
                    for bit in bits_of(mask & counted)
                    if branch and results.status(branch, bit) == "undecided"
                }
                if any(found.values()):
                    phrase = how_it_is_lost(function, replace(verdict, behaviours=(behaviour,)), [])
                    detail = f", so that {op.symbol} {phrase}"
                    yield self._loss(cell, op, detail, found, is_certain=False)
                    return

    def _loss(
        self,
        cell: Cell,
        op: Operation,
        detail: str,
        terms_by_pass: dict[Mask, list[Term]],
        *,
        is_certain: bool,
    ) -> OperationLoss:
        terms = [term for each in terms_by_pass.values() for term in each]
        targets = self._results.targets_of(list(terms_by_pass))
        if targets and tests_the_target(terms):
            detail = f" for {comma_list(targets)}{detail}"
        return OperationLoss(cell, op, detail, terms, is_certain)
