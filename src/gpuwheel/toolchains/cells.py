"""From the cells of a matrix to their toolchains. This is the package's front door.

To run something with a cell's toolchain:

    toolchain = install_for(matrix, cell, log)
    runner = local_runner(fixed_paths=toolchain.fixed_paths)
    request = toolchain.run_request(runner, log)
    runner.stream(replace(request, command=["cmake", "--version"]), log)
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from gpuwheel.core.cache import cache_dir
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.findings import Finding
from gpuwheel.core.process import Log
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.metadata import read_metadata
from gpuwheel.runners import sandbox
from gpuwheel.toolchains import load_pins, other_hosts
from gpuwheel.toolchains.free_threading import check_locked_wheels
from gpuwheel.toolchains.lockfile import read_lock
from gpuwheel.toolchains.locking import Lock, LockFailure
from gpuwheel.toolchains.model import LoadRequest, LockedToolchain, ToolchainRequest
from gpuwheel.toolchains.request import why_no_toolchain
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
    elsewhere: dict[str, Toolchain] = field(default_factory=dict)
    """The toolchain on the other kind of host, of each cell that two kinds can build."""
    failures: list[Finding] = field(default_factory=list)
    """An error for each cell whose toolchain could not be resolved."""


def requests_for(
    matrix: Matrix, cells: Iterable[Cell], *, may_lock: bool = False
) -> dict[str, ToolchainRequest]:
    """Return the request of each cell, by its id, leaving out those that no host could build.

    An Arm cell that is locked only for another kind of host gets that host's request, unless the
    caller `may_lock` what is missing.
    """
    cells = [cell for cell in cells if not why_no_toolchain(cell)]
    lock = _entries_that_decide(matrix, cells)
    requests = {}
    for cell in cells:
        entries = [] if may_lock and cell.os == "linux" else lock
        project = read_metadata(matrix.project_dir(cell))
        requests[cell.id] = other_hosts.request_here(cell, project, entries)
    return _with_loads(matrix, cells, requests)


def requests_elsewhere(matrix: Matrix, cells: Sequence[Cell]) -> dict[str, ToolchainRequest]:
    """Return what another kind of host would ask for, for each cell that it can build too."""
    lock = _entries_that_decide(matrix, cells)
    requests = {}
    for cell in cells:
        if why_no_toolchain(cell):
            continue
        request = other_hosts.request_elsewhere(cell, read_metadata(matrix.project_dir(cell)), lock)
        if request:
            requests[cell.id] = request
    return _with_loads(matrix, cells, requests)


def _with_loads(
    matrix: Matrix, cells: Sequence[Cell], requests: dict[str, ToolchainRequest]
) -> dict[str, ToolchainRequest]:
    """Add what loading needs. Cells that share a toolchain share its entry, which serves each."""
    loads: defaultdict[ToolchainRequest, LoadRequest] = defaultdict(LoadRequest)
    for cell in cells:
        if request := requests.get(cell.id):
            loads[request] |= load_pins.request_for_loading(cell, request, matrix.project_dir(cell))
    return {cell_id: replace(request, load=loads[request]) for cell_id, request in requests.items()}


def _entries_that_decide(matrix: Matrix, cells: Sequence[Cell]) -> list[LockedToolchain]:
    """Read the lock if a request can depend on it, as only those for Windows and Arm do."""
    depends = any(cell.os == "windows" or cell.arch == "aarch64" for cell in cells)
    return read_lock(matrix.lock_path) if depends else []


def toolchain_for(
    matrix: Matrix,
    cell: Cell,
    request: ToolchainRequest,
    locked: LockedToolchain,
    setup_digest: Callable[[Cell], str] | None = None,
) -> Toolchain:
    """Join a cell's request, its lock entry and its `setup` commands. Nothing is installed.

    `setup_digest` gives the digest of what `setup` names, if the caller has hashed the project.
    """
    setup = cell.settings.setup
    if not setup:
        return Toolchain(request, locked, fixed_paths=request.traits.has_own_system)
    if setup_digest:
        setup_files = setup_digest(cell)
    else:
        leave_out = [matrix.path, matrix.lock_path, cache_dir()]
        setup_files = setup_inputs_digest(cell.settings, matrix.source_root(cell), leave_out)
    return Toolchain(
        request,
        locked,
        setup=setup,
        setup_files=setup_files,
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
    return _report(matrix, cells, lock, requests, requests_elsewhere(matrix, cells))


def lock_toolchains(
    matrix: Matrix, cells: tuple[Cell, ...], *, upgrade: bool, complete: bool = False
) -> LockReport:
    """Bring the lock up to date for these cells, and return their toolchains.

    A toolchain that cannot be resolved is among the report's `failures`, and stops no other.
    """
    other_cells = {cell.id for cell in matrix.cells} - {cell.id for cell in cells}
    requests = requests_for(matrix, cells)
    elsewhere = requests_elsewhere(matrix, cells)
    lock = Lock(matrix)
    failures = lock.refresh(
        requests, other_cells, elsewhere=elsewhere, upgrade=upgrade, complete=complete
    )
    for failure in failures:
        # Its own finding says more than the warning that the lock lacks it.
        if elsewhere.get(failure.cell_id) == failure.request:
            del elsewhere[failure.cell_id]
    report = _report(matrix, cells, lock, requests, elsewhere)
    for failure in failures:
        findings = report.findings if failure.is_optional else report.failures
        findings.append(_finding_of(failure))
    return report


def _report(
    matrix: Matrix,
    cells: tuple[Cell, ...],
    lock: Lock,
    requests: dict[str, ToolchainRequest],
    elsewhere: dict[str, ToolchainRequest],
) -> LockReport:
    """Describe the cells that the lock is current for."""
    report = LockReport({}, [])
    for cell in cells:
        request = requests.get(cell.id)
        if not request:
            message = f"Not locked. {why_no_toolchain(cell)}"
            report.findings.append(Finding("note", "not-buildable", message, cell.id))
        elif locked := lock.find(request):
            report.toolchains[cell.id] = toolchain_for(matrix, cell, request, locked)
            report.findings.extend(check_locked_wheels(cell.id, locked, request))
            report.findings.extend(load_pins.check_complete(cell.id, locked, request))

    for cell_id, request in elsewhere.items():
        if locked := lock.find(request):
            report.elsewhere[cell_id] = Toolchain(request, locked)
        else:
            message = (
                f"The lock has no current toolchain for a {request.platform} host, where "
                "`--locked` would fail. Run `gpuwheel lock --complete`."
            )
            report.findings.append(Finding("warning", "lock-incomplete", message, cell_id))
    return report


def _finding_of(failure: LockFailure) -> Finding:
    """Report a toolchain that could not be resolved, with the resolver's own reason."""
    error = failure.error
    if isinstance(error, OSError):
        error = GpuwheelError(f"cannot lock the toolchain {failure.request.name}: {error}")
    platform = failure.request.platform
    if failure.is_optional:
        message = f"Nothing is locked for a {platform} host, where `--locked` would fail: "
        return Finding("warning", "lock-incomplete", message + error.advice, failure.cell_id)
    finding = replace(Finding.of(error), cell=failure.cell_id)
    if failure.request.either_host:
        return replace(finding, message=f"for a {platform} host: {finding.message}")
    return finding
