"""What the submitting machine and a job send each other, through `srun`'s input and output.

The input is two lines: a digest of gpuwheel, and a `JobOrder`. It then stays open, and its end
tells the job to stop. Secrets travel only this way, so that they reach no command line, no file and
none of Slurm's records. The output has a line for each message, among whatever else is printed.

Orders and outcomes are pickled. Both sides are one user's processes, and the digest shows first
that they run the same code.
"""

import base64
import json
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gpuwheel.build.cache_entries import CacheEntry
from gpuwheel.build.cell import CompiledCell
from gpuwheel.build.context import BuildOptions, CellBuild
from gpuwheel.build.results import CellResult
from gpuwheel.build.slurm.sharing import SharedPath
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.own_files import own_files_digest
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.snapshot import Snapshot
from gpuwheel.toolchains.toolchain import Toolchain
from gpuwheel.wheelhouse.directories import CellDirectory

MessageKind = Literal["started", "refused", "step", "line", "warn", "outcome"]

_PREFIX = "gpuwheel-job "


@dataclass(frozen=True, kw_only=True)
class JobOrder:
    """One cell or one shard to compile. The job reads neither the matrix nor the lock again."""

    cell: Cell
    matrix: Matrix
    options: BuildOptions
    """The run's options, without its open compile cache."""
    compile_cache: str | None = field(repr=False)
    """Where that cache is, as --compile-cache says it."""
    toolchain: Toolchain
    source: Snapshot
    engine: str
    directory: CellDirectory
    entry: CacheEntry
    """Where a cell's product goes. The submitting machine holds its lock, and the directory's."""
    input_digests: Mapping[str, str]
    """A digest of each of the build's inputs, as the submitting machine sees them."""
    working_directory: Path
    shared_paths: tuple[SharedPath, ...]
    held_lock: Path
    """A lock in the cache that the submitting machine holds for the whole run."""
    variables: Mapping[str, str] = field(repr=False)
    """What the job must have in its environment, whatever Slurm gives it."""
    most_jobs: int | None
    """How many compilers may run at once, if that is to be fewer than the job has cores."""

    @property
    def secrets(self) -> list[str]:
        """The values of the variables that `pass-env` names."""
        names = self.cell.settings.pass_env
        return [value for name, value in self.variables.items() if name in names]


@dataclass(frozen=True)
class JobOutcome:
    """How a job that ran to its end has fared."""

    result: CompiledCell | CellResult | GpuwheelError | OSError
    """A cell's product, a shard's result, or why there is neither."""
    findings: tuple[Finding, ...] = ()
    """What the job has to say of the compile cache."""

    @property
    def has_failed(self) -> bool:
        if isinstance(self.result, CellResult):
            return self.result.status == "failed"
        return isinstance(self.result, Exception)


def code_digest() -> str:
    """Return a digest that is equal for two processes that can read each other's pickles."""
    return digest_of([own_files_digest(), sys.version_info[:2]])


def input_digests(build: CellBuild) -> dict[str, str]:
    """Return a digest of each of a build's inputs but its source, which travels with the order."""
    return {name: digest_of(value) for name, value in build.inputs.parts.items()}


def pack(value: JobOrder | JobOutcome) -> str:
    """Write an order or an outcome as one word."""
    return base64.b64encode(pickle.dumps(value)).decode()


def unpack(text: str | bytes) -> Any:
    """Read what `pack` wrote."""
    return pickle.loads(base64.b64decode(text))


def message_line(kind: MessageKind, text: str) -> str:
    """Write a job's message as a line of its output."""
    return f"{_PREFIX}{json.dumps([kind, text])}\n"


def read_message(line: str) -> tuple[MessageKind, str] | None:
    """Return a line's message, or None if the line is Slurm's or another program's."""
    if not line.startswith(_PREFIX):
        return None
    try:
        kind, text = json.loads(line.removeprefix(_PREFIX))
    except ValueError:  # Slurm has written into the middle of it.
        return None
    return kind, text
