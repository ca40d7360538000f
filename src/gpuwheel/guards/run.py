"""Evaluate one project's sources for its cells, and collect the findings."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.core.findings import Finding
from gpuwheel.core.text import counted
from gpuwheel.guards.defines import CellDefines, recorded_defines, with_assumptions
from gpuwheel.guards.files import ProjectFiles
from gpuwheel.guards.functions.judge import FunctionJudge
from gpuwheel.guards.records import CellRecord
from gpuwheel.guards.results import GuardResults
from gpuwheel.guards.rules import coverage, host_code, lost_functions, toolkit_macros
from gpuwheel.guards.rules.losses import LostFunction, as_findings
from gpuwheel.guards.rules.operations import OperationChecker, OperationLoss
from gpuwheel.guards.sources import SourceFile
from gpuwheel.guards.tree import SourceTree
from gpuwheel.guards.walk import walk_sources
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.init.sources import is_auxiliary

logger = logging.getLogger(__name__)

_TEST_FILE = re.compile(r"test_.*|.*_(gpu_)?tests?\.\w+")


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One project's sources, followed in every pass of some cells."""

    tree: SourceTree
    cells: Sequence[Cell]
    records: Mapping[str, CellRecord]
    recorded: Mapping[str, CellDefines]
    """What is certain of each cell's build."""
    defines: Mapping[str, CellDefines]
    """That, and what is assumed."""
    judge: FunctionJudge
    operations: OperationChecker

    @property
    def results(self) -> GuardResults:
        return self.judge.results


def evaluate_project(
    matrix: Matrix, cells: Sequence[Cell], files: ProjectFiles, records: Mapping[str, CellRecord]
) -> Evaluation:
    """Follow a project's sources for all of these cells."""
    logger.debug(
        "Evaluating the guards of %s of %s for %s",
        counted(len(files.own_sources), "file"),
        files.root,
        counted(len(cells), "cell"),
    )
    tree = SourceTree(files)
    recorded = recorded_defines(tree, cells, records)
    defines = with_assumptions(matrix, tree, cells, recorded)
    judge = FunctionJudge(GuardResults(walk_sources(tree, cells, defines)))
    return Evaluation(
        tree=tree,
        cells=cells,
        records=records,
        recorded=recorded,
        defines=defines,
        judge=judge,
        operations=OperationChecker(judge),
    )


def check_guards(
    evaluation: Evaluation, cells: Sequence[Cell], lost: list[LostFunction]
) -> Iterator[Finding]:
    """Yield the findings of these cells, the gravest first. One may come more than once."""
    judge = evaluation.judge
    results = evaluation.results
    tree = evaluation.tree
    own_sources = _own_sources(evaluation)
    shipped = _shipped(evaluation, own_sources)

    of_operations = check_operations(evaluation, cells)
    yield from of_operations
    causes = {(finding.cell, finding.where) for finding in of_operations}
    for finding in as_findings(lost):
        if (finding.cell, finding.where) not in causes:
            yield finding
    yield from coverage.check_stubs_exist(evaluation.operations, tree, cells)
    yield from toolkit_macros.check_removed_macros(results, shipped, tree)
    yield from host_code.check_host_conditions(judge, shipped)
    yield from host_code.check_target_constants(judge, set(shipped))
    yield from toolkit_macros.check_version_macros(results, list(results.walk.compiled))
    yield from coverage.check_files_were_read(results, tree)
    yield from coverage.note_missing_records(
        results, own_sources, cells, evaluation.defines, evaluation.records
    )


def check_operations(evaluation: Evaluation, cells: Sequence[Cell]) -> list[Finding]:
    """Report the promised operations that these cells lose. No error rests on an assumption."""
    losses = [loss for cell in cells for loss in evaluation.operations.losses(cell)]
    in_doubt = {
        loss.cell.id: loss.cell
        for loss in losses
        if loss.is_certain and not evaluation.defines[loss.cell.id].is_recorded
    }
    for cell in cells:
        defines = evaluation.defines[cell.id]
        if cell.ops and defines.left_out and not defines.is_recorded:
            in_doubt[cell.id] = cell  # A file that seemed to be left out may not be.
    if in_doubt:
        # Follow the sources again with only what is certain, to see which losses remain.
        recorded = {cell_id: evaluation.recorded[cell_id] for cell_id in in_doubt}
        walk = walk_sources(evaluation.tree, in_doubt.values(), recorded)
        strict = OperationChecker(FunctionJudge(GuardResults(walk)))
        firm = [
            loss for cell in in_doubt.values() for loss in strict.losses(cell) if loss.is_certain
        ]
        losses = firm + _not_confirmed(losses, firm, in_doubt)
    return [loss.as_finding() for loss in losses]


def _not_confirmed(
    losses: list[OperationLoss], firm: list[OperationLoss], in_doubt: Mapping[str, Cell]
) -> list[OperationLoss]:
    confirmed = {(loss.cell.id, loss.op.name) for loss in firm}
    return [
        replace(loss, is_certain=False) if loss.cell.id in in_doubt else loss
        for loss in losses
        if (loss.cell.id, loss.op.name) not in confirmed
    ]


def find_lost_functions(evaluation: Evaluation, cells: Sequence[Cell]) -> list[LostFunction]:
    """Return the functions that these cells lose, but for those that [ops] speaks of."""
    passes = sum(evaluation.results.cell_masks[cell.id] for cell in cells)
    ops = [op for cell in evaluation.cells for op in cell.ops]
    described = evaluation.operations.described_by(ops)
    sources = _shipped(evaluation, _own_sources(evaluation))
    return lost_functions.find_lost_functions(evaluation.judge, sources, passes, described)


def _own_sources(evaluation: Evaluation) -> list[SourceFile]:
    sources = [evaluation.tree.read(path) for path in evaluation.tree.files.own_sources]
    return [source for source in sources if source in evaluation.results.walk.compiled]


def _shipped(evaluation: Evaluation, sources: list[SourceFile]) -> list[SourceFile]:
    """Leave out tests, examples and benchmarks, unless the user has named their directory."""
    tops = [top.as_posix() + "/" for top in evaluation.tree.files.named_directories]
    shipped = []
    for source in sources:
        path = source.path.as_posix()
        relative = min((path.removeprefix(top) for top in tops), key=len)
        is_test = "/" in relative and _TEST_FILE.fullmatch(source.path.name)
        if not is_test and not is_auxiliary(Path(relative)):
            shipped.append(source)
    return shipped
