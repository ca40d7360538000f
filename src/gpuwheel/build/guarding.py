"""Run `gpuwheel guards` with what builds have recorded: before a build, within it, and after it.

A fault in the guards never stops a build. It becomes a warning that they were not evaluated.
"""

import contextlib
import functools
import hashlib
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.build.shim.calls import CompilerCall, read_calls
from gpuwheel.build.sources import ProjectSnapshots
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.findings import Finding
from gpuwheel.core.progress import Progress
from gpuwheel.core.text import first_few
from gpuwheel.guards.files import build_files_among
from gpuwheel.guards.records import CellRecord, RecordedCompile
from gpuwheel.guards.report import Detail, guard, own_fault
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.listing import list_file_statuses
from gpuwheel.project.snapshot import Snapshot
from gpuwheel.wheelhouse.directories import CellDirectory, Wheelhouse
from gpuwheel.wheelhouse.provenance import SourceFiles, changed_settings, wheel_provenance
from gpuwheel.wheelhouse.records import BuildRecord

if TYPE_CHECKING:
    from gpuwheel.build.context import CellBuild  # `gpuwheel guards` need not import the engines.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunGuards:
    """The guards of one run of `build`, which profit from its snapshots."""

    matrix: Matrix
    wheelhouse: Wheelhouse
    snapshots: ProjectSnapshots

    def check_before_building(self, cells: Iterable[Cell]) -> list[Finding]:
        """Return the errors that make a cell not worth compiling. Only [ops] can give any.

        No record is used, since the build may be about to put right what the last one got wrong.
        """
        promising = _with_promises(cells)
        if self.snapshots.use_cache:
            for cell in promising:
                # The build will meet the same error, and record it.
                with contextlib.suppress(GpuwheelError, OSError):
                    self.snapshots.of(cell)
        findings = self._findings(promising, {}, "operations")
        return [finding for finding in findings if finding.severity == "error"]

    def warn_before_compiling(self, cells: Sequence[Cell], progress: Progress) -> None:
        """Show the gravest warning of each cell, since its compile may take hours."""
        warned = set()
        for finding in self.matrix.waive(self.warnings_and_notes(cells)):
            if finding.severity == "warning" and finding.cell and finding.cell not in warned:
                warned.add(finding.cell)
                progress.warn(finding.cell, f"{finding.code}: {finding.message}")

    def warnings_and_notes(self, cells: Sequence[Cell]) -> list[Finding]:
        """Return all but the errors, which have their effect before and within each build."""
        if not cells:
            return []
        records = read_records(self.matrix, self.wheelhouse, self.snapshots.taken())
        findings = self._findings(cells, records, "findings")
        return [finding for finding in findings if finding.severity != "error"]

    def _findings(
        self, cells: Sequence[Cell], records: Mapping[str, CellRecord], detail: Detail
    ) -> list[Finding]:
        return _findings(
            self.matrix,
            cells,
            records,
            detail,
            leave_out=self.snapshots.left_out,
            snapshots=self.snapshots.taken(),
            use_cache=self.snapshots.use_cache,
        )


def check_compiled_cell(build: "CellBuild", record: CellRecord) -> list[Finding]:
    """Return the errors that a cell's own compiler calls show, which reject its artifact."""
    findings = _findings(
        build.matrix,
        _with_promises([build.cell]),
        {build.cell.id: record},
        "operations",
        leave_out=build.source.copy.leave_out,
        snapshots=[build.source],
        use_cache=build.options.use_cache,
    )
    return [finding for finding in findings if finding.severity == "error"]


def read_records(
    matrix: Matrix, wheelhouse: Wheelhouse, snapshots: Collection[Snapshot] = ()
) -> dict[str, CellRecord]:
    """Return what the last build of each cell compiled, for the cells that have had one.

    A build file is not read again if one of the `snapshots` shows it as it was in that build.
    """
    records = {}
    build_files = _BuildFileChanges(snapshots)
    for cell in matrix.cells:
        directory = wheelhouse.directory(cell.id)
        try:
            if directory.compiler_calls.exists():
                records[cell.id] = _read_record(matrix, cell, directory, build_files)
        except (GpuwheelError, OSError) as error:
            logger.debug("Not using the compiler calls of %s: %s", cell.id, error)
    return records


class _BuildFileChanges:
    """Finds the build files that have changed, once for all the cells that ask the same."""

    def __init__(self, snapshots: Collection[Snapshot]) -> None:
        self._contents_by_root = {each.copy.project: each.contents for each in snapshots}
        self._answers: list[tuple[Path, Mapping[str, str], list[str]]] = []
        self.in_project = functools.cache(self._list_build_files)

    def since(self, recorded: Mapping[str, str], root: Path) -> list[str]:
        """Name those among a record's `source_files` that are no longer as it has them."""
        for earlier_root, earlier, changed in self._answers:
            if earlier_root == root and (earlier is recorded or earlier == recorded):
                return changed
        contents = self._contents_by_root.get(root, {})
        changed = []
        for name in build_files_among(recorded):
            digest = recorded[name].removesuffix("+x")
            content = contents.get(name)
            if isinstance(content, tuple) and content[0].startswith(digest):
                continue
            if not _is_unchanged(root / name, digest):
                changed.append(name)
        self._answers.append((root, recorded, changed))
        return changed

    def _list_build_files(self, root: Path) -> list[Path]:
        return [root / name for name in sorted(build_files_among(list_file_statuses(root)))]


def _read_record(
    matrix: Matrix, cell: Cell, directory: CellDirectory, build_files: _BuildFileChanges
) -> CellRecord:
    root = matrix.source_root(cell)
    built = directory.rejection()
    if built is None and directory.record_path.exists():
        built = BuildRecord.read(directory.record_path, "build record")

    if built:
        changes = _changed_settings(built, cell) + build_files.since(built.source_files, root)
    else:
        # A build that failed has left no digests to compare, and may not have reached every file.
        recorded_at = directory.compiler_calls.stat().st_mtime
        paths = [matrix.path, *build_files.in_project(root)]
        changes = [path.name for path in paths if path.lstat().st_mtime > recorded_at]
    if changes:
        return CellRecord(outdated_by=first_few(changes))
    return record_of(read_calls(directory.compiler_calls), built.source_files if built else ())


def record_of(calls: Iterable[CompilerCall], project_files: Iterable[str]) -> CellRecord:
    """Keep of a build's compiler calls those that compile a source for the result."""
    compiles = []
    for call in calls:
        arguments = (call.arguments[0], *(call.expanded or call.arguments[1:]))
        if not call.probe:
            compiles += [RecordedCompile(call.directory, each, arguments) for each in call.sources]
    return CellRecord(tuple(compiles), tuple(project_files))


def _with_promises(cells: Iterable[Cell]) -> list[Cell]:
    """Return the cells whose [ops] promise something that the guards can check."""
    return [cell for cell in cells if any(op.stub or op.symbol for op in cell.ops)]


def _findings(
    matrix: Matrix,
    cells: Sequence[Cell],
    records: Mapping[str, CellRecord],
    detail: Detail,
    *,
    leave_out: Collection[Path],
    snapshots: Collection[Snapshot],
    use_cache: bool,
) -> list[Finding]:
    try:
        report = guard(
            matrix,
            cells,
            records=records,
            leave_out=leave_out,
            detail=detail,
            use_cache=use_cache,
            snapshots=snapshots,
        )
    except Exception as error:
        logger.debug("The guards ended in a fault", exc_info=True)
        return [own_fault(error)]
    return report.findings


def _changed_settings(built: BuildRecord, cell: Cell) -> list[str]:
    """Name the settings that have changed, and so may change the commands."""
    recorded = built.provenance
    if not recorded:
        return []
    expected = wheel_provenance(cell, SourceFiles({}, recorded.git), recorded.toolchain)
    return changed_settings(recorded, expected)


def _is_unchanged(path: Path, recorded_digest: str) -> bool:
    if path.is_symlink():
        return True  # The record has the link itself, and what it leads to under its own name.
    content = path.read_bytes() if path.is_file() else b""
    # git may have converted the line ends, and the record then has the digest without that.
    digests = [
        hashlib.sha256(each).hexdigest() for each in (content, content.replace(b"\r\n", b"\n"))
    ]
    return any(digest.startswith(recorded_digest) for digest in digests)
