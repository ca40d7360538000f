"""Ask each cell's toolchain provider, with no network, whether the cell can be locked and built.

`lock` and `build` refuse a cell by `why_no_toolchain` and by the errors of making its request, so
those are asked here too. The rest is a forecast of what an archive or a compiler would answer.
"""

import shlex
from collections.abc import Iterator, Sequence

from gpuwheel.backends.base.targets import UnspellableError
from gpuwheel.backends.dialects import Dialects
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding, Severity
from gpuwheel.core.text import first_few
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix, find_matrix
from gpuwheel.project.metadata import BuildMetadata, read_metadata
from gpuwheel.toolchains.model import LockedToolchain, ToolchainRequest
from gpuwheel.toolchains.other_hosts import request_here
from gpuwheel.toolchains.request import toolchain_of, why_no_toolchain

_FIRST_FREE_THREADED_MINOR = 13
_NEWEST_PYTHON_MINOR = 15


def check_toolchains(matrix: Matrix, cells: Sequence[Cell]) -> Iterator[Finding]:
    """Warn of each cell that no machine could build, and note a lock that is missing or stale."""
    has_lock = matrix.lock_path.exists()
    try:
        lock = _read_lock(matrix) if has_lock else []
    except InputError as error:
        yield Finding("warning", "lock-missing", _as_sentences(error), where=error.where)
        lock = None

    projects: dict[object, BuildMetadata] = {}
    unlocked = []
    for cell in cells:
        if cell.torch_conflict:
            continue  # That is an error of its own.
        if refusal := why_no_toolchain(cell):
            yield _not_buildable(cell, refusal)
            continue
        try:
            if cell.project_key not in projects:
                projects[cell.project_key] = _read_project(matrix, cell)
            request = request_here(cell, projects[cell.project_key], lock or [])
        except InputError as error:
            yield _not_buildable(cell, _as_sentences(error))
            continue

        is_locked = any(entry.answers(request) for entry in lock or [])
        if not is_locked:
            unlocked.append(cell.id)
        if problem := _forecast(cell, request, is_locked=is_locked):
            yield _not_buildable(cell, problem)
        if request.has_torch and not cell.unspellable:
            yield from check_pytorch_can_spell_targets(cell, "warning")

    if cells and not has_lock:
        yield _lock_note(matrix, "There is no lock yet")
    elif unlocked and lock is not None:
        yield _lock_note(matrix, f"The lock has no current toolchain for {first_few(unlocked)}")


def check_pytorch_can_spell_targets(cell: Cell, severity: Severity) -> Iterator[Finding]:
    """Report a target that PyTorch's extension builder cannot be asked to compile."""
    try:
        _ = Dialects(cell.targets).torch
    except UnspellableError as error:
        yield Finding(severity, "target-unsupported", error.advice, cell.id, cell.where)


def _read_lock(matrix: Matrix) -> list[LockedToolchain]:
    # Its models take time to build, and a new matrix has no lock.
    from gpuwheel.toolchains.lockfile import read_lock

    return read_lock(matrix.lock_path)


def _read_project(matrix: Matrix, cell: Cell) -> BuildMetadata:
    """Read the cell's project. A matrix that gives no `path` may be planned before there is one."""
    matrix.source_root(cell)  # This raises unless the project lies in it.
    if cell.settings.path is None:
        return read_metadata(matrix.source_dir(cell))
    return read_metadata(matrix.project_dir(cell))


def _not_buildable(cell: Cell, message: str) -> Finding:
    return Finding("warning", "not-buildable", message, cell.id, cell.where)


def _forecast(cell: Cell, request: ToolchainRequest, *, is_locked: bool) -> str | None:
    """Say what locking or building would find. A lock shows that the archive had the files."""
    provider = toolchain_of(cell).provider
    if not is_locked:
        problem = _why_no_python(request.python) or provider.why_locking_would_fail(cell, request)
        if problem:
            return problem
    if request.windows_cross and request.has_torch:
        return (
            "A cross build cannot make a PyTorch extension. "
            "Set `cross = false` for the cell, and build it on Windows."
        )
    if cell.settings.setup:
        return None  # Those commands may install what the toolchain lacks.
    return provider.why_building_would_fail(cell, request)


def _why_no_python(python: str) -> str | None:
    """Explain that conda-forge, which every toolchain's Python comes from, lacks this one."""
    minor = int(python.removesuffix("t").partition(".")[2])
    if python.endswith("t") and minor < _FIRST_FREE_THREADED_MINOR:
        return (
            f"There is no Python {python}: free threading came with "
            f"3.{_FIRST_FREE_THREADED_MINOR}. Take it out of `python`."
        )
    if minor > _NEWEST_PYTHON_MINOR:
        return (
            f"conda-forge has no Python {python}, as far as gpuwheel knows. "
            f"The newest is 3.{_NEWEST_PYTHON_MINOR}."
        )
    return None


def _lock_note(matrix: Matrix, problem: str) -> Finding:
    command = "gpuwheel lock"
    if matrix.path != find_matrix():
        command += f" -m {shlex.quote(str(matrix.path))}"
    message = f"{problem}. Run `{command}` and commit it, since a pipeline needs it."
    return Finding("note", "lock-missing", message, where=Location(matrix.lock_path))


def _as_sentences(error: InputError) -> str:
    text = error.advice
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")
