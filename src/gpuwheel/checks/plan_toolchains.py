"""Ask each cell's toolchain provider, with no network, whether the cell can be locked and built.

`lock` and `build` refuse a cell by `why_no_toolchain` and by the errors of making its request, so
those are asked here too. The rest is a forecast of what an archive or a compiler would answer.
"""

import functools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import first_few
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix, find_matrix
from gpuwheel.project.metadata import read_metadata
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

    metadata_of = functools.cache(read_metadata)
    source_dirs = {}
    unlocked = []
    for cell in cells:
        if cell.torch_conflict:
            continue  # That is an error of its own.
        problem = why_no_toolchain(cell)
        if not problem:
            try:
                if cell.project_key not in source_dirs:
                    source_dirs[cell.project_key] = _directory_to_read(matrix, cell)
                project = metadata_of(source_dirs[cell.project_key])
                request = request_here(cell, project, lock or [])
            except InputError as error:
                problem = _as_sentences(error)
            else:
                is_locked = any(entry.answers(request) for entry in lock or [])
                problem = _forecast(cell, request, is_locked=is_locked)
                if not is_locked:
                    unlocked.append(cell.id)
        if problem:
            yield Finding("warning", "not-buildable", problem, cell.id, cell.where)

    if cells and not has_lock:
        yield _lock_note(matrix, "There is no lock yet")
    elif unlocked and lock is not None:
        yield _lock_note(matrix, f"The lock has no current toolchain for {first_few(unlocked)}")


def _read_lock(matrix: Matrix) -> list[LockedToolchain]:
    # Its models take time to build, and a new matrix has no lock.
    from gpuwheel.toolchains.lockfile import read_lock

    return read_lock(matrix.lock_path)


def _directory_to_read(matrix: Matrix, cell: Cell) -> Path:
    """Return the cell's project. A matrix that names none may be planned before there is one."""
    if cell.settings.path is None:
        return matrix.source_dir(cell)
    matrix.source_root(cell)
    return matrix.project_dir(cell)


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
