"""Take a snapshot of each project once, so that all cells of a run build the same files."""

import contextlib
import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.cache import cache_dir, scratch_directory
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.history import wants_history
from gpuwheel.project.snapshot import Snapshot, SnapshotCopy, hash_project, take_snapshot
from gpuwheel.toolchains.setup_inputs import SnapshotSetupInputs

logger = logging.getLogger(__name__)


class ProjectSnapshots:
    """The snapshots of one run. Each is taken on first use, and removed by `cleanup`."""

    def __init__(
        self,
        matrix: Matrix,
        outputs: Iterable[Path],
        cleanup: contextlib.ExitStack,
        *,
        use_cache: bool = False,
    ) -> None:
        """`outputs` is what the run writes, which may lie in a project but is no part of it.

        With `use_cache`, only the files that have changed are read, and a project is not copied
        before `copy` is called. Without it, nothing that earlier runs have remembered is used.
        """
        self._matrix = matrix
        self.left_out = [*outputs, matrix.lock_path, cache_dir()]
        self._cleanup = cleanup
        self.use_cache = use_cache
        self._snapshots: dict[object, Snapshot] = {}
        self._setup_inputs: dict[SnapshotCopy, SnapshotSetupInputs] = {}

    def of(self, cell: Cell) -> Snapshot:
        """Return the snapshot of the cell's project."""
        key = _key_of(cell)
        if key not in self._snapshots:
            self._snapshots[key] = self._take(cell)
        return self._snapshots[key]

    def copy(self, cell: Cell) -> Snapshot:
        """Make the copy of the cell's project, and return its snapshot, as `of` will from now on.

        It is another snapshot than before if the project has been changed in between.
        """
        self._snapshots[_key_of(cell)] = self.of(cell).copied()
        return self.of(cell)

    def setup_digest(self, cell: Cell) -> str:
        """Return the digest of all in the cell's snapshot that its `setup` commands name."""
        snapshot = self.of(cell)
        if snapshot.copy not in self._setup_inputs:
            self._setup_inputs[snapshot.copy] = SnapshotSetupInputs(snapshot, self._matrix.path)
        return self._setup_inputs[snapshot.copy].digest(cell.settings)

    def taken(self) -> list[Snapshot]:
        """Return the snapshots that have been taken so far."""
        return list(self._snapshots.values())

    def _take(self, cell: Cell) -> Snapshot:
        project = self._matrix.project_dir(cell)
        history = wants_history(cell.settings.git, project)
        root = self._matrix.source_root(cell)
        logger.debug("reading %s (with its git history: %s)", root, history)
        directory = self._cleanup.enter_context(scratch_directory())
        left_out = self.left_out
        if self.use_cache:
            snapshot = hash_project(root, directory, left_out, history=history, use_index=True)
        else:
            snapshot = take_snapshot(root, directory, left_out, history=history, update_index=True)
        snapshot = replace(snapshot, subdirectory=project.relative_to(root).as_posix())

        # What the matrix says of a cell is in that cell's cache key. Hiding the file itself means
        # that an edit rebuilds only the cells that it changes. With the history it has to stay,
        # or git would call the copy dirty.
        matrix_path = self._matrix.path.resolve()
        if matrix_path.is_relative_to(root) and not snapshot.history:
            return snapshot.hiding(matrix_path.relative_to(root).as_posix())
        return snapshot


def _key_of(cell: Cell) -> object:
    return (*cell.project_key, cell.settings.git)
