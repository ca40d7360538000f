"""Get each cell ready to build, or find out early why it cannot be built."""

import logging
from dataclasses import dataclass, field

from gpuwheel.build.context import BuildOptions, CellBuild
from gpuwheel.build.engines import BuildEngine
from gpuwheel.build.local import LocalEngine
from gpuwheel.build.results import CellResult, record_failed_build
from gpuwheel.build.shards.refusals import why_toolchain_cannot_shard
from gpuwheel.build.sources import ProjectSnapshots
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.findings import Finding, Severity
from gpuwheel.core.progress import Progress
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.toolchains.cells import for_building, toolchain_for
from gpuwheel.toolchains.host import why_not_buildable, why_not_installable
from gpuwheel.toolchains.isolation import lacks_without_engine
from gpuwheel.toolchains.locking import Lock
from gpuwheel.toolchains.model import LockedToolchain, ToolchainRequest
from gpuwheel.toolchains.nightlies import with_newest_nightly
from gpuwheel.toolchains.request import toolchain_of
from gpuwheel.wheelhouse.directories import CellDirectory, Wheelhouse

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CellPreparer:
    """Turns the cells of one run into `CellBuild`s."""

    matrix: Matrix
    wheelhouse: Wheelhouse
    options: BuildOptions
    progress: Progress
    engine: BuildEngine
    lock: Lock
    requests: dict[str, ToolchainRequest]
    """The toolchain request of each cell that this host can build, by cell id."""
    snapshots: ProjectSnapshots
    _with_nightlies: dict[ToolchainRequest, LockedToolchain] = field(default_factory=dict)
    """The entries that have been given the newest nightly, which their cells then share."""

    def why_skipped(self, cell: Cell) -> str | None:
        """Explain, in whole sentences, why this host or this engine cannot build a cell."""
        if reason := why_not_buildable(cell) or why_not_installable(self.requests[cell.id]):
            return reason
        if self.options.shard and (reason := why_toolchain_cannot_shard(self.requests[cell.id])):
            return reason
        if self.engine.is_container:
            return None
        lacking = lacks_without_engine(self.requests[cell.id].traits)
        return f"It needs {lacking}, for the toolchain {toolchain_of(cell)}." if lacking else None

    def prepare(self, cell: Cell, error: Finding | None) -> CellBuild | CellResult:
        """Return a cell's build, or its result if it gets no further.

        `error` is the first error that the checks before the build have found in the cell.
        """
        if reason := self.why_skipped(cell):
            return self._skip(cell, reason)
        if error:
            return self._refuse(cell, error)

        self.wheelhouse.create()
        try:
            return self.lock_and_copy(cell)
        except (GpuwheelError, OSError) as failure:
            directory = self._directory_for_failure(cell)
            with directory.lock():
                # An earlier build's log would not explain this failure.
                directory.log.unlink(missing_ok=True)
                result = record_failed_build(cell, directory, failure)
            self.progress.done(cell.id, "failed")
            return result

    def _skip(self, cell: Cell, reason: str) -> CellResult:
        """Leave out a cell that cannot be built here. That is an error if the user named it."""
        logger.debug("%s: skipped. %s", cell.id, reason)
        severity: Severity = "error" if self.options.cells_were_named else "note"
        finding = Finding(severity, "not-buildable", reason, cell.id)
        self.progress.done(cell.id, "not-buildable")
        return CellResult(cell, "not-buildable", reason=reason, findings=(finding,))

    def _refuse(self, cell: Cell, error: Finding) -> CellResult:
        """Fail a cell without building it, and set aside any wheel that it has from earlier."""
        logger.debug("%s: not built, because of %s", cell.id, error.code)
        directory = self._directory_for_failure(cell)
        if directory.path.exists():
            with directory.lock():
                directory.supersede()
        self.progress.done(cell.id, "failed")
        return CellResult(cell, "failed", reason=f"{error.code}: {error.message}")

    def _directory_for_failure(self, cell: Cell) -> CellDirectory:
        """Return where a failure is recorded. That of a shard leaves the cell's wheel in place."""
        directory = self.wheelhouse.directory(cell.id)
        return self.options.shard.directory_within(directory) if self.options.shard else directory

    def lock_and_copy(self, cell: Cell) -> CellBuild:
        """Add the cell's toolchain to the lock if it is missing, and take its snapshot."""
        request = self.requests[cell.id]
        locked = self.lock.find(request)
        if not locked:
            self.progress.step(cell.id, f"locking the toolchain {request.name}")
            locked = self.lock.get(cell.id, request)
            self.progress.done(cell.id, "locked")
        if request.nightly and not request.nightly.date:
            if request not in self._with_nightlies:
                self.progress.step(cell.id, "looking for the newest nightly of PyTorch")
                self._with_nightlies[request] = with_newest_nightly(request, locked)
            locked = self._with_nightlies[request]
            self.progress.step(cell.id, f"using PyTorch {locked.torch_version}")

        engine = self.engine
        if request.traits.needs_this_host:
            logger.debug("%s: using the local engine, since its compilers are the host's", cell.id)
            engine = LocalEngine()
        toolchain = toolchain_for(self.matrix, cell, request, locked, self.snapshots.setup_digest)
        return CellBuild(
            cell=cell,
            matrix=self.matrix,
            options=self.options,
            toolchain=for_building(toolchain, cell, in_container=engine.is_container),
            source=self.snapshots.of(cell),
            engine=engine,
            directory=self.wheelhouse.directory(cell.id),
            progress=self.progress,
            name=cell.id,
        )
