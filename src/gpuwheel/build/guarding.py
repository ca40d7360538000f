"""Run `gpuwheel guards` with what builds have recorded: before a build, within it, and after it.

A fault in the guards never stops a build. It becomes a warning that they were not evaluated.
"""

import hashlib
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.build.shim.calls import CompilerCall, read_calls
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.findings import Finding
from gpuwheel.core.progress import Progress
from gpuwheel.core.text import first_few
from gpuwheel.guards.files import is_build_file
from gpuwheel.guards.records import CellRecord, RecordedCompile
from gpuwheel.guards.report import Detail, guard, own_fault
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.listing import list_file_names
from gpuwheel.wheelhouse.directories import CellDirectory, Wheelhouse
from gpuwheel.wheelhouse.provenance import SourceFiles, changed_settings, wheel_provenance
from gpuwheel.wheelhouse.records import BuildRecord

if TYPE_CHECKING:
    from gpuwheel.build.context import CellBuild  # `gpuwheel guards` need not import the engines.

logger = logging.getLogger(__name__)


def check_before_building(
    matrix: Matrix, cells: Iterable[Cell], wheelhouse: Wheelhouse, *, use_cache: bool
) -> list[Finding]:
    """Return the errors that make a cell not worth compiling. Only [ops] can give any.

    No record is used, since the build may be about to put right what the last one got wrong.
    """
    return _broken_promises(matrix, cells, {}, wheelhouse.path, use_cache)


def warn_before_compiling(
    matrix: Matrix, cells: Sequence[Cell], wheelhouse: Wheelhouse, progress: Progress
) -> None:
    """Show the gravest warning of each cell, since its compile may take hours."""
    warned = set()
    for finding in matrix.waive(warnings_and_notes(matrix, cells, wheelhouse, use_cache=True)):
        if finding.severity == "warning" and finding.cell and finding.cell not in warned:
            warned.add(finding.cell)
            progress.warn(finding.cell, f"{finding.code}: {finding.message}")


def check_compiled_cell(build: "CellBuild", record: CellRecord) -> list[Finding]:
    """Return the errors that a cell's own compiler calls show, which reject its artifact."""
    records = {build.cell.id: record}
    wheelhouse = build.directory.path.parent
    use_cache = build.options.use_cache
    return _broken_promises(build.matrix, [build.cell], records, wheelhouse, use_cache)


def warnings_and_notes(
    matrix: Matrix, cells: Sequence[Cell], wheelhouse: Wheelhouse, *, use_cache: bool
) -> list[Finding]:
    """Return all but the errors, which have their effect before and within each cell's build."""
    records = read_records(matrix, wheelhouse)
    findings = _findings(matrix, cells, records, "findings", [wheelhouse.path], use_cache)
    return [finding for finding in findings if finding.severity != "error"]


def read_records(matrix: Matrix, wheelhouse: Wheelhouse) -> dict[str, CellRecord]:
    """Return what the last build of each cell compiled, for the cells that have had one."""
    records = {}
    for cell in matrix.cells:
        directory = wheelhouse.directory(cell.id)
        try:
            if directory.compiler_calls.exists():
                records[cell.id] = _read_record(matrix, cell, directory)
        except (GpuwheelError, OSError) as error:
            logger.debug("Not using the compiler calls of %s: %s", cell.id, error)
    return records


def _read_record(matrix: Matrix, cell: Cell, directory: CellDirectory) -> CellRecord:
    root = matrix.source_root(cell)
    built = directory.rejection()
    if built is None and directory.record_path.exists():
        built = BuildRecord.read(directory.record_path, "build record")

    if built:
        changes = _changes_since(built, cell, root)
    else:
        # A build that failed has left no digests to compare, and may not have reached every file.
        names = [name for name in list_file_names(root) if is_build_file(name.rpartition("/")[2])]
        recorded_at = directory.compiler_calls.stat().st_mtime
        paths = [matrix.path, *(root / name for name in names)]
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


def _broken_promises(
    matrix: Matrix,
    cells: Iterable[Cell],
    records: Mapping[str, CellRecord],
    wheelhouse: Path,
    use_cache: bool,
) -> list[Finding]:
    """Return the errors of [ops], evaluating only the cells that promise something."""
    with_promises = [cell for cell in cells if any(op.stub or op.symbol for op in cell.ops)]
    findings = _findings(matrix, with_promises, records, "operations", [wheelhouse], use_cache)
    return [finding for finding in findings if finding.severity == "error"]


def _findings(
    matrix: Matrix,
    cells: Sequence[Cell],
    records: Mapping[str, CellRecord],
    detail: Detail,
    leave_out: Collection[Path],
    use_cache: bool,
) -> list[Finding]:
    try:
        report = guard(
            matrix, cells, records=records, leave_out=leave_out, detail=detail, use_cache=use_cache
        )
    except Exception as error:
        logger.debug("The guards ended in a fault", exc_info=True)
        return [own_fault(error)]
    return report.findings


def _changes_since(built: BuildRecord, cell: Cell, root: Path) -> list[str]:
    """Name the settings and the build files that have changed, and so may change the commands."""
    changes = []
    if recorded := built.provenance:
        expected = wheel_provenance(cell, SourceFiles({}, recorded.git), recorded.toolchain)
        changes += changed_settings(recorded, expected)
    for name, digest in built.source_files.items():
        if is_build_file(name.rpartition("/")[2]) and not _is_unchanged(root / name, digest):
            changes.append(name)
    return changes


def _is_unchanged(path: Path, recorded_digest: str) -> bool:
    if path.is_symlink():
        return True  # The record has the link itself, and what it leads to under its own name.
    content = path.read_bytes() if path.is_file() else b""
    # git may have converted the line ends, and the record then has the digest without that.
    digests = [
        hashlib.sha256(each).hexdigest() for each in (content, content.replace(b"\r\n", b"\n"))
    ]
    return any(digest.startswith(recorded_digest.removesuffix("+x")) for digest in digests)
