"""Say what the guards could not see: files, stubs, and the macros of cells that were not built."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpuwheel.core.errors import Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.guards.defines import CellDefines
from gpuwheel.guards.records import CellRecord
from gpuwheel.guards.results import GuardResults
from gpuwheel.guards.rules.operations import OperationChecker
from gpuwheel.guards.rules.stubs import occurs_anywhere
from gpuwheel.guards.sources import SourceFile
from gpuwheel.guards.states import Mask
from gpuwheel.guards.tree import SourceTree
from gpuwheel.matrix.cell import Cell


def check_files_were_read(results: GuardResults, tree: SourceTree) -> Iterator[Finding]:
    """Warn once for each reason why files could not be evaluated."""
    paths_by_reason: dict[str, list[Location]] = {}
    for path, reason in (tree.unreadable | results.walk.unfinished).items():
        paths_by_reason.setdefault(reason, []).append(Location(path))
    for reason, places in paths_by_reason.items():
        others = f" The same holds for {len(places) - 1} more." if places[1:] else ""
        message = f"The guards of this file were not evaluated in full: {reason}.{others}"
        yield Finding("warning", "guards-incomplete", message, where=places[0])


def check_stubs_exist(
    operations: OperationChecker, tree: SourceTree, cells: Sequence[Cell]
) -> Iterator[Finding]:
    """Warn of a `stub` that no source has, since it can then never be found."""
    texts = {op.stub for cell in cells for op in cell.ops if op.stub}
    missing = {
        text for text in texts if not operations.stubs(text) and not occurs_anywhere(tree, text)
    }
    for cell in cells:
        stubs = [f"{op.name} ({op.stub!r})" for op in cell.ops if op.stub in missing]
        if stubs:
            message = (
                f"The `stub` of {comma_list(stubs)} occurs in none of the sources. "
                "If it has been reworded, give the new text."
            )
            yield Finding("warning", "stub-not-found", message, cell.id)


def note_missing_records(
    results: GuardResults,
    sources: Iterable[SourceFile],
    cells: Iterable[Cell],
    defines: Mapping[str, CellDefines],
    records: Mapping[str, CellRecord],
) -> Iterator[Finding]:
    """Say of each cell that has no record what stood in for it, if that may have mattered."""
    in_doubt = _passes_in_doubt(results, sources)
    for cell in cells:
        lender = defines[cell.id].lender
        left_out = defines[cell.id].left_out
        has_mattered = lender or left_out or in_doubt & results.cell_masks[cell.id]
        if defines[cell.id].is_recorded or not has_mattered:
            continue
        outdated_by = records[cell.id].outdated_by if cell.id in records else ""
        cause = "No build has recorded its compiler calls"
        if outdated_by:
            cause = f"Its recorded compiler calls are older than a change to {outdated_by}"
        if lender:
            message = f"{cause}, so it borrows the macros that carry over from {lender.id}."
        else:
            message = f"{cause}, so its macros are read from the build files, or are undecided."
        if left_out:
            message += " The files that its build seems not to compile were left out."
        yield Finding("note", "defines-assumed", message, cell.id)


def _passes_in_doubt(results: GuardResults, sources: Iterable[SourceFile]) -> Mask:
    """Return the passes in which some condition is undecided, or rests on an assumption."""
    passes = 0
    for source in sources:
        for branch in source.branches:
            outcome = results.walk.outcomes.get(branch)
            for answers, testing in outcome.tested.items() if outcome else ():
                passes |= answers.undecided & testing
                for state in answers.macros_read.values():
                    passes |= testing & sum(mask for macro, mask in state.parts if macro.assumption)
    return passes
