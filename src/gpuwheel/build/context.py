"""What the user asked of a run, and all that the build of one cell is given."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpuwheel.build.budget import Budget
from gpuwheel.build.compile_cache.stores import ObjectStore
from gpuwheel.build.engines import BuildEngine
from gpuwheel.build.inputs import BuildInputs, wheel_inputs
from gpuwheel.build.shard_numbers import Shard
from gpuwheel.build.slurm_options import SlurmOptions
from gpuwheel.core.progress import Progress
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.snapshot import Snapshot
from gpuwheel.toolchains.cells import for_building
from gpuwheel.toolchains.toolchain import Toolchain
from gpuwheel.wheelhouse.directories import CellDirectory
from gpuwheel.wheelhouse.records import ArtifactKind


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """The options of `gpuwheel build`."""

    engine: str
    """One of `engines.ENGINE_CHOICES`."""
    use_cache: bool
    locked: bool
    """Whether a toolchain that the lock lacks is an error, rather than added to the lock."""
    guards: bool
    cells_were_named: bool
    """Whether the user picked the cells, in which case each of them must be buildable."""
    sdist: bool
    keep: bool = False
    """Whether a build that fails keeps its trees, and whether a shell starts from those."""
    object_store: ObjectStore | None
    """The compile cache. Without it, every compile runs."""
    budget: Budget
    shard: Shard | None = None
    """If set, only this share of each cell is compiled, and no artifact is made."""
    shard_times: Mapping[str, float] | None = None
    """The seconds by which shards divide the compiles, in place of the recorded ones."""
    slurm: SlurmOptions | None = None
    """If set, Slurm's nodes compile the cells, and this machine does all else."""


@dataclass(frozen=True, kw_only=True)
class CellBuild:
    """A cell that is ready to build: its toolchain is locked, and its source is copied."""

    cell: Cell
    matrix: Matrix
    options: BuildOptions
    toolchain: Toolchain
    source: Snapshot
    engine: BuildEngine
    directory: CellDirectory
    """The directory of the wheelhouse that gets the artifact and the log."""
    progress: Progress
    name: str
    """What the progress display calls this build: the cell's id, or "sdist"."""

    @property
    def may_reuse(self) -> bool:
        """Whether an earlier build may stand in for this one.

        Nothing says that a toolchain is still the same unless the lock pins it.
        """
        return self.options.use_cache and self.toolchain.traits.pinned

    @functools.cached_property
    def kind(self) -> ArtifactKind:
        """What the cell gives: a wheel or an archive."""
        return ArtifactKind.ARCHIVE if self.matrix.builds_archive(self.cell) else ArtifactKind.WHEEL

    @property
    def fixed_paths(self) -> bool:
        """Whether the build sees the same paths on every machine."""
        return self.engine.is_container or self.toolchain.fixed_paths

    @functools.cached_property
    def inputs(self) -> BuildInputs:
        """All that can change the bytes of the cell's wheel."""
        uses_sccache = self.options.object_store is not None
        return wheel_inputs(
            self.cell, self.toolchain, self.source, self.engine.name, sccache=uses_sccache
        )

    def with_engine(self, engine: BuildEngine) -> "CellBuild":
        """Return the same build with another engine, and the toolchain as that engine needs it."""
        toolchain = for_building(self.toolchain, self.cell, in_container=engine.is_container)
        return replace(self, engine=engine, toolchain=toolchain)

    def report_step(self, step: str) -> None:
        self.progress.step(self.name, step)

    def report_line(self, line: str) -> None:
        self.progress.line(line, subject=self.name)
