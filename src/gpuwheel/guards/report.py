"""Run the guards for some cells, or repeat their report if nothing has changed.

The modules that do the work are imported only when there is no report to repeat.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gpuwheel.core import memo
from gpuwheel.core.errors import GpuwheelError, InputError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.garbage import fewer_collections
from gpuwheel.core.own_files import own_files_digest
from gpuwheel.guards.files import ProjectFiles, digest_of_snapshot, list_files
from gpuwheel.guards.records import CellRecord
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.file_index import FileIndex
from gpuwheel.project.snapshot import Snapshot

logger = logging.getLogger(__name__)

Detail = Literal["operations", "findings", "regions", "undecided", "json"]
"""How much a report is to hold.

"operations" is only the findings about [ops], which need no other cell to compare with. "regions"
adds to "findings" the regions that differ, and "undecided" those that are undecided everywhere too.
"json" has all regions in another form. Their reasons take longer to work out than all the rest.
"""


@dataclass(kw_only=True)
class GuardReport:
    """What `guards` found for some cells."""

    findings: list[Finding] = field(default_factory=list)
    """The gravest come first. The matrix's waivers have not been applied."""
    functions: list[dict[str, Any]] = field(default_factory=list)
    """Each function that a cell loses, as JSON."""
    regions: list[dict[str, Any]] = field(default_factory=list)
    file_count: int = 0
    differing_count: int = 0
    undecided_count: int = 0


def guard(
    matrix: Matrix,
    cells: Sequence[Cell],
    *,
    records: Mapping[str, CellRecord],
    paths: Sequence[Path] = (),
    leave_out: Collection[Path] = (),
    detail: Detail = "findings",
    use_cache: bool = True,
    snapshots: Collection[Snapshot] = (),
) -> GuardReport:
    """Evaluate the preprocessor conditions of the cells' sources.

    With `paths`, only those files and directories are evaluated, and the rest of the project only
    supplies the headers that they include. `records` has the last build of each cell that has one.
    If a project is among the `snapshots` and has a report from when it had those very files, that
    is repeated without another look at the project.
    """
    for path in paths:
        if not path.exists():
            raise InputError("there is no such file or directory", where=Location(path))

    cells_by_project: dict[Path, list[Cell]] = defaultdict(list)
    for cell in cells:
        cells_by_project[matrix.source_root(cell)].append(cell)

    report = GuardReport()
    for root, project_cells in cells_by_project.items():
        question = [
            ["guards", own_files_digest(), detail],
            [str(matrix.path.resolve()), matrix.digest, [cell.id for cell in project_cells]],
            {cell_id: record.digest() for cell_id, record in records.items()},
        ]
        found = None
        snapshot = next((each for each in snapshots if each.copy.project == root), None)
        if snapshot and use_cache and not paths:
            found = memo.get([question, digest_of_snapshot(snapshot)])
        if found is None:
            files = list_files(root, paths, leave_out, use_cache=use_cache)
            index = FileIndex(root, files.statuses, leave_out) if use_cache else None
            key = [question, files.digest(index)]
            found = memo.get(key) if use_cache else None
        if found is None:
            try:
                with fewer_collections():
                    found = _evaluate(matrix, project_cells, files, records, detail)
            except GpuwheelError:
                raise
            except Exception as error:
                logger.debug("The guards of %s ended in a fault", root, exc_info=True)
                report.findings.append(own_fault(error))
                continue
            memo.put(key, found)
        else:
            logger.debug("Repeating the guards' report on %s, since nothing has changed", root)

        report.findings += [Finding.from_json(finding) for finding in found["findings"]]
        report.functions += found["functions"]
        report.regions += found["regions"]
        report.file_count += found["files"]
        report.differing_count += found["differing"]
        report.undecided_count += found["undecided"]
    return report


def own_fault(error: Exception) -> Finding:
    """Say that the guards were not evaluated, because of something that is no fault of the code."""
    message = (
        f"The guards were not evaluated, since gpuwheel failed with {error!r}. "
        "`gpuwheel guards --debug` shows where."
    )
    return Finding("warning", "guards-incomplete", message)


def _evaluate(
    matrix: Matrix,
    cells: list[Cell],
    files: ProjectFiles,
    records: Mapping[str, CellRecord],
    detail: Detail,
) -> dict[str, Any]:
    """Return one project's part of a report, as JSON."""
    from gpuwheel.guards import regions, run

    lost = []
    all_regions = []
    if detail == "operations":
        evaluation = run.evaluate_project(matrix, cells, files, records)
        findings = run.check_operations(evaluation, cells)
    else:
        # A cell is compared with every other of its project, whether or not that was asked about.
        siblings = [cell for cell in matrix.cells if matrix.source_root(cell) == files.root]
        evaluation = run.evaluate_project(matrix, siblings, files, records)
        lost = run.find_lost_functions(evaluation, cells)
        findings = list(run.check_guards(evaluation, cells, lost))
        all_regions = list(evaluation.results.regions(cell.id for cell in cells))
    differing = [region for region in all_regions if not region.is_undecided_everywhere]

    shown = {"regions": differing, "undecided": all_regions, "json": all_regions}.get(detail, [])
    described = []
    for region in sorted(shown, key=lambda region: (region.branch.path, region.branch.line)):
        if detail == "json":
            described.append(regions.region_json(region))
        else:
            branch = region.branch
            place = {"path": str(branch.path), "line": branch.line, "directive": branch.directive}
            described.append(place | {"reasons": regions.reasons_of(region)})

    wanted = {None, *(cell.id for cell in cells)}
    return {
        "findings": [each.as_json() for each in dict.fromkeys(findings) if each.cell in wanted],
        "functions": [loss.as_json() for loss in lost],
        "regions": described,
        "files": len(evaluation.results.walk.compiled),
        "differing": len(differing),
        "undecided": len(all_regions) - len(differing),
    }
