"""From the cells of a matrix to their toolchains. This is the package's front door.

To run something with a cell's toolchain:

    toolchain = install_for(matrix, cell, log)
    runner = local_runner(fixed_paths=toolchain.fixed_paths)
    request = toolchain.run_request(runner, log)
    runner.stream(replace(request, command=["cmake", "--version"]), log)
"""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpuwheel.core.cache import cache_dir
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.findings import Finding
from gpuwheel.core.process import Log
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.metadata import read_metadata
from gpuwheel.runners import sandbox
from gpuwheel.toolchains import load_pins
from gpuwheel.toolchains.free_threading import check_locked_wheels
from gpuwheel.toolchains.locking import Lock
from gpuwheel.toolchains.model import LoadRequest, LockedToolchain, ToolchainRequest
from gpuwheel.toolchains.request import request_for, why_no_toolchain
from gpuwheel.toolchains.setup_inputs import setup_inputs_digest
from gpuwheel.toolchains.toolchain import Toolchain

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LockReport:
    """The locked toolchains of some cells."""

    toolchains: dict[str, Toolchain]
    """Each cell's toolchain, by the cell's id."""
    findings: list[Finding]
    """A note for each cell that gpuwheel has no toolchain for, and any warning about the lock."""


def requests_for(matrix: Matrix, cells: Iterable[Cell]) -> dict[str, ToolchainRequest]:
    """Return the request of each cell, by its id, leaving out those that no host could build."""
    requests = {}
    loads: defaultdict[ToolchainRequest, LoadRequest] = defaultdict(LoadRequest)
    for cell in cells:
        if why_no_toolchain(cell):
            continue
        project = matrix.project_dir(cell)
        request = request_for(cell, read_metadata(project))
        requests[cell.id] = request
        # Cells that share a toolchain share its entry, which must serve the load of each.
        loads[request] |= load_pins.request_for_loading(cell, request, project)
    return {cell_id: replace(request, load=loads[request]) for cell_id, request in requests.items()}


def toolchain_for(
    matrix: Matrix, cell: Cell, request: ToolchainRequest, locked: LockedToolchain
) -> Toolchain:
    """Join a cell's request, its lock entry and its `setup` commands. Nothing is installed."""
    setup = cell.settings.setup
    if not setup:
        return Toolchain(request, locked, fixed_paths=request.traits.has_own_system)
    leave_out = [matrix.path, matrix.lock_path, cache_dir()]
    return Toolchain(
        request,
        locked,
        setup=setup,
        setup_files=setup_inputs_digest(cell.settings, matrix.source_root(cell), leave_out),
        setup_variables=cell.settings.pass_env,
    )


def for_building(toolchain: Toolchain, cell: Cell, *, in_container: bool) -> Toolchain:
    """Return the toolchain with fixed paths, wherever a build can have them.

    `setup` always runs on the host, so with it even a container build needs the sandbox for that.
    """
    needs_sandbox = toolchain.traits.has_own_system and not in_container
    if toolchain.setup and cell.settings.smoke_toolchain and not needs_sandbox:
        logger.debug("%s keeps real paths: its smoke tests use what `setup` installs", cell.id)
        return toolchain
    fixed_paths = (in_container and not toolchain.setup) or sandbox.works()
    logger.debug(
        "%s uses the %s toolchain %s, with %s paths",
        cell.id,
        toolchain.request.kind,
        toolchain.locked.name,
        "fixed" if fixed_paths else "real",
    )
    return replace(toolchain, fixed_paths=fixed_paths)


def install_for(matrix: Matrix, cell: Cell, log: Log) -> Toolchain:
    """Install a cell's toolchain for a use other than its build, such as a smoke test.

    The lock must be current. `setup` is never run here, since it needs the project's source: the
    toolchain has what `setup` installs only if a build has left it in the cache.
    """
    toolchain = read_toolchains(matrix, (cell,)).toolchains.get(cell.id)
    if not toolchain:
        raise GpuwheelError(f"{cell.id} has no toolchain", tip=why_no_toolchain(cell) or "")
    if not toolchain.is_installed:
        toolchain = replace(toolchain, setup=(), setup_files="")
    toolchain.install(None, log)
    return toolchain


def read_toolchains(matrix: Matrix, cells: tuple[Cell, ...]) -> LockReport:
    """Return the cells' toolchains as the lock has them, or raise `LockError` if it is stale."""
    lock = Lock(matrix)
    requests = requests_for(matrix, cells)
    lock.check(requests, complete=True)
    toolchains = {}
    findings = []
    for cell in cells:
        request = requests.get(cell.id)
        if request:
            locked = lock.get(cell.id, request)
            toolchains[cell.id] = toolchain_for(matrix, cell, request, locked)
            findings += check_locked_wheels(cell.id, locked, request)
            findings += load_pins.check_complete(cell.id, locked, request)
        else:
            message = f"Not locked. {why_no_toolchain(cell)}"
            findings.append(Finding("note", "not-buildable", message, cell.id))
    return LockReport(toolchains, findings)


def lock_toolchains(
    matrix: Matrix, cells: tuple[Cell, ...], *, upgrade: bool, complete: bool = False
) -> LockReport:
    """Bring the lock up to date for these cells, and return their toolchains."""
    other_cells = {cell.id for cell in matrix.cells} - {cell.id for cell in cells}
    requests = requests_for(matrix, cells)
    Lock(matrix).refresh(requests, other_cells, upgrade=upgrade, complete=complete)
    return read_toolchains(matrix, cells)
