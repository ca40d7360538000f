"""Hold the compiles of all a run's cells to one budget of cores and memory.

The compiler shim takes a slot before each compile that really runs. `compilers/inside/slots.py`
says how. This module makes the slots' files, tells a cell's shim what memory to expect of its
compiles, and reads what came of them. A Windows host has no slots, so each cell keeps its share.
"""

import contextlib
import json
import sys
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.build import costs
from gpuwheel.build.budget import Budget
from gpuwheel.build.compilers.inside import memory
from gpuwheel.build.compilers.inside.slots import DECIDING, QUEUE_PREFIX, SLOT_PREFIX
from gpuwheel.build.context import CellBuild
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.findings import Finding
from gpuwheel.core.masking import mask_secrets
from gpuwheel.core.text import first_few, human_size
from gpuwheel.runners.base import Mount

_SLOTS_PATH = "/opt/gpuwheel/slots"
_ATTEMPTS = "attempts.jsonl"


@dataclass(frozen=True)
class ExpectedMemory:
    """What earlier builds say of the memory that a cell's compiles need, in bytes."""

    peaks: Mapping[str, int]
    """By a compile's name and also by its source alone, since the name may hold the Python's."""
    typical: int

    def jobs_within(self, budget: Budget, jobs: int) -> int:
        """Return how many of these jobs fit. Slots see to the compiles that are not typical."""
        if not self.typical:
            return jobs
        return max(1, min(jobs, budget.memory // self.typical))


@dataclass(frozen=True, kw_only=True)
class _Attempt:
    """One run of a compiler, as the shim has recorded it."""

    name: str
    peak_bytes: int
    was_killed: bool


def expected_memory_of(build: CellBuild) -> ExpectedMemory:
    """Look up what the cell's compiles took before, unless the matrix says what they need."""
    if build.cell.settings.memory_per_job:
        return ExpectedMemory({}, 0)
    by_name = {name: cost.peak_bytes for name, cost in costs.likely_costs(build).items()}
    by_source: dict[str, int] = {}
    for name, peak in by_name.items():
        source = memory.source_of(name)
        by_source[source] = max(peak, by_source.get(source, 0))
    return ExpectedMemory(by_source | by_name, memory.typical(list(by_name.values())))


@contextlib.contextmanager
def with_slots(
    build: CellBuild, workspace: Workspace, expected: ExpectedMemory
) -> Iterator[Workspace]:
    """Yield the workspace with what its shim needs to take slots.

    If the block fails, the next build is still told what this one's compiles have needed.
    """
    if sys.platform == "win32":
        yield workspace
        return

    budget = build.options.budget
    directory = budget.shared_slots or workspace.directory / "slots"
    if not budget.shared_slots:
        make_slots(directory, budget)
    cell_token = uuid.uuid4().hex
    queue = directory / f"{QUEUE_PREFIX}{cell_token}"
    _make_lock_file(queue)

    own_files = workspace.memory_directory
    own_files.mkdir()
    (own_files / _ATTEMPTS).touch()
    (own_files / "peaks.json").write_text(json.dumps(expected.peaks), "utf-8")
    pool = {
        "directory": _SLOTS_PATH if workspace.fixed_paths else str(directory),
        "count": budget.cores,
        "memory": budget.memory,
        "cell": cell_token,
        "memory_per_job": build.cell.settings.memory_per_job or 0,
        "typical": expected.typical,
        "peaks": workspace.inner(own_files / "peaks.json"),
        "attempts": workspace.inner(own_files / _ATTEMPTS),
    }
    mounts = [
        Mount(directory, _SLOTS_PATH, writable=True),
        workspace.share(own_files, writable=True),
    ]
    try:
        yield workspace.with_shim_settings(slots=pool).adding({}, mounts)
    except GpuwheelError:
        _teach_next_build(build, workspace)
        raise
    finally:
        queue.unlink(missing_ok=True)


def check_kills(build: CellBuild, workspace: Workspace) -> list[Finding]:
    """Return a warning if the shim had to try any compile of this build again."""
    kills = [attempt for attempt in _read_attempts(workspace) if attempt.was_killed]
    if not kills:
        return []
    names = list(dict.fromkeys(Path(memory.source_of(kill.name)).name for kill in kills))
    size = human_size(max(kill.peak_bytes for kill in kills))
    remedy = "The next build goes by the recorded peaks. If this recurs, lower --memory or --jobs."
    if build.cell.settings.memory_per_job:
        remedy = "Raise `memory-per-job` under [project], or leave it out."
    message = (
        f"The compiler of {first_few(names)} was killed at {size}, most likely for memory, "
        f"so it was tried again with fewer beside it. {remedy}"
    )
    message = mask_secrets(message, workspace.secrets.values())
    return [Finding("warning", "out-of-memory", message, build.cell.id)]


def _teach_next_build(build: CellBuild, workspace: Workspace) -> None:
    attempts = _read_attempts(workspace)
    if not attempts:
        return
    # The last attempt of a compile wins.
    needs = {
        attempt.name: memory.likely_need(attempt.peak_bytes, was_killed=attempt.was_killed)
        for attempt in attempts
    }
    costs.record_needs(build, workspace, needs)


def _read_attempts(workspace: Workspace) -> list[_Attempt]:
    attempts = []
    with contextlib.suppress(OSError):
        for line in (workspace.memory_directory / _ATTEMPTS).read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # A full disk can cut a line short.
                attempts.append(_Attempt(**json.loads(line)))
    return attempts


def make_slots(directory: Path, budget: Budget) -> None:
    """Make a slot for each core in a directory."""
    directory.mkdir(exist_ok=True)
    directory.chmod(0o755)
    _make_lock_file(directory / DECIDING)
    for number in range(budget.cores):
        _make_lock_file(directory / f"{SLOT_PREFIX}{number}")


def _make_lock_file(path: Path) -> None:
    """Make a file that a container's root can open even if that is another user.

    On the host, a parent directory shuts other users out. The file gets its name last, since the
    compiles of other cells open whatever they find.
    """
    unnamed = path.with_name(f".{path.name}")
    unnamed.touch()
    unnamed.chmod(0o666)
    unnamed.rename(path)
