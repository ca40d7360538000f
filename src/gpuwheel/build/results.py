"""How the build of one cell ended, as `gpuwheel build` and `gpuwheel recipe` report it."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuwheel.build.shard_numbers import Shard
from gpuwheel.core.errors import GpuwheelError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.matrix.cell import Cell
from gpuwheel.wheelhouse.directories import CellDirectory
from gpuwheel.wheelhouse.records import RecordedLoad

BuildStatus = Literal[
    "built", "simulated", "cached", "sharded", "not-needed", "failed", "not-buildable"
]
"""A shard gives "sharded" or "not-needed", and never one of the first three, which mean a wheel."""


@dataclass(frozen=True, kw_only=True)
class ShardFigures:
    """How much of a cell one shard had."""

    shard: Shard
    compiles: int
    all_compiles: int
    timed_compiles: int
    """How many of all the compiles had a recorded time to divide them by."""
    expected_seconds: float | None
    """How long the share should take on one core, if any time was recorded."""
    is_complete: bool
    """Whether nothing suggests that compiles are left to the final build."""


@dataclass(frozen=True)
class CellResult:
    """The outcome of one cell's build."""

    cell: Cell
    status: BuildStatus
    wheel: Path | None = None
    """The artifact in the wheelhouse, if one was accepted."""
    reason: str | None = None
    """Why there is no artifact."""
    remedy: str | None = None
    """What may mend a failed build, if its cause is of a known kind."""
    log: Path | None = None
    back_end_logs: Path | None = None
    """The directory with the logs that CMake or Meson wrote, if a failed build left any."""
    kept: Path | None = None
    """The directory with the trees that --keep has saved."""
    rejected: Path | None = None
    """The artifact under rejected/, if one was built but failed its audit."""
    seconds: float = 0
    rebuild_reason: str | None = None
    """What changed since the last build, if the cell had to be compiled."""
    compiled: int = 0
    """How many compiler steps really ran, as far as the compile cache saw them."""
    cache_hits: int = 0
    """How many compiler steps the compile cache answered."""
    peak_bytes: int | None = None
    """The most memory that one of its compiles took, if it was compiled and that was measured."""
    findings: tuple[Finding, ...] = ()
    """What the build and the audit of its artifact found."""
    load: RecordedLoad | None = None
    """What came of loading the wheel, if the build got that far."""
    share: ShardFigures | None = None


def record_failed_build(cell: Cell, directory: CellDirectory, error: Exception) -> CellResult:
    """Set the cell's earlier artifact aside, and return a result with a `build-failed` finding.

    An earlier artifact must not pass for the product of the build that has just failed. The caller
    must hold the cell directory's lock.
    """
    # The directory itself may be what failed, as on a full disk.
    with contextlib.suppress(OSError):
        directory.supersede()
    log = directory.log if directory.log.exists() else None
    where = Location(log) if log else None
    remedy = error.tip if isinstance(error, GpuwheelError) else ""
    message = f"{error}. {remedy}" if remedy else str(error)
    return CellResult(
        cell,
        "failed",
        reason=str(error),
        remedy=remedy or None,
        log=log,
        back_end_logs=directory.back_end_logs if log and directory.back_end_logs.exists() else None,
        findings=(Finding("error", "build-failed", message, cell.id, where),),
    )
