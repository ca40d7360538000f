"""Keep a lock in step with its matrix."""

import logging
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from gpuwheel.core.cache import cache_dir
from gpuwheel.core.errors import GpuwheelError, Location
from gpuwheel.core.files import digest_of, file_lock
from gpuwheel.matrix.load import Matrix
from gpuwheel.toolchains import conda, load_pins, lock_sections, nightlies, pypi, sizes
from gpuwheel.toolchains.downloads import File
from gpuwheel.toolchains.lockfile import read_lock, write_lock
from gpuwheel.toolchains.model import LockedToolchain, ToolchainRequest

logger = logging.getLogger(__name__)

RequestsByCell = Mapping[str, ToolchainRequest]


class LockError(GpuwheelError):
    """The lock does not have what the matrix needs."""

    code = "lock-stale"


@dataclass(frozen=True)
class LockFailure:
    """Why one cell's toolchain could not be resolved."""

    cell_id: str
    request: ToolchainRequest
    error: GpuwheelError | OSError
    is_optional: bool
    """Whether it is for another kind of host, and the lock is no worse than before without it."""


class Lock:
    """The lock of one matrix. Several processes may add to it at once."""

    def __init__(self, matrix: Matrix) -> None:
        self.path = matrix.lock_path
        self.entries = read_lock(self.path)
        self._matrix_path = matrix.path
        self._writers_mutex = cache_dir("locks") / digest_of(str(self.path.resolve()))

    def find(self, request: ToolchainRequest) -> LockedToolchain | None:
        """Return the entry that answers a request, if there is one."""
        return next((entry for entry in self.entries if entry.answers(request)), None)

    def check(self, requests: RequestsByCell, *, complete: bool) -> None:
        """Raise `LockError` for a stale entry and, with `complete`, for a missing one too."""
        for cell_id, request in requests.items():
            if self.find(request):
                continue
            stale = self._entry_locked_for(cell_id, request)
            if stale:
                raise self._error(f"the lock is stale for {cell_id}: {_changes(stale, request)}")
            if complete:
                problem = f"the lock has no toolchain for {cell_id}"
                if request.either_host:
                    problem += f" on {request.platform}"
                raise self._error(problem, "--complete " if request.either_host else "")

    def get(self, cell_id: str, request: ToolchainRequest) -> LockedToolchain:
        """Return the entry for a request, first resolving and adding it if it is missing."""
        entry = self.find(request)
        if entry:
            return entry
        with file_lock(self._writers_mutex):
            # Another process may have added it in the meantime.
            self.entries = read_lock(self.path)
            entry = self.find(request)
            if not entry:
                entry = resolve(request, [cell_id])
                self.entries.append(entry)
                write_lock(self.path, self.entries)
        return entry

    def refresh(
        self,
        requests: RequestsByCell,
        other_cells: set[str],
        *,
        elsewhere: RequestsByCell | None = None,
        upgrade: bool,
        complete: bool = False,
    ) -> list[LockFailure]:
        """Lock these cells. The entries of the other cells stay, and those of no cell go.

        `elsewhere` has the requests that another kind of host would make for the same cells.
        A toolchain that cannot be resolved keeps the entry that it had, stops no other, and is
        returned as a failure.

        Without `upgrade`, an entry that still answers its request keeps its pins. One that 0.1.0
        wrote has none for loading or for another host, and gains them only with `complete`.
        """
        with file_lock(self._writers_mutex):
            self.entries = read_lock(self.path)
            wanted = list(requests.items())
            for cell_id, request in (elsewhere or {}).items():
                current = self.find(requests[cell_id])
                if upgrade or complete or not current or current.load:
                    wanted.append((cell_id, request))
            cells_by_request: dict[ToolchainRequest, list[str]] = {}
            for cell_id, request in wanted:
                cells_by_request.setdefault(request, []).append(cell_id)

            refreshed = {}
            failures = []
            for request, cell_ids in cells_by_request.items():
                try:
                    entry = self._refreshed_entry(
                        request, other_cells, upgrade=upgrade, complete=complete
                    )
                except (GpuwheelError, OSError) as error:
                    logger.debug("the toolchain %s cannot be locked: %s", request.name, error)
                    for cell_id in cell_ids:
                        is_elsewhere = requests[cell_id].platform != request.platform
                        is_addition = is_elsewhere and not self._entry_locked_for(cell_id, request)
                        is_optional = is_addition and not complete
                        failures.append(LockFailure(cell_id, request, error, is_optional))
                else:
                    refreshed[request] = _with_cells(entry, cell_ids)

            self.entries = self._merged(refreshed, requests, other_cells)
            if self.entries or not failures:
                write_lock(self.path, self.entries)
        return failures

    def _refreshed_entry(
        self, request: ToolchainRequest, other_cells: set[str], *, upgrade: bool, complete: bool
    ) -> LockedToolchain:
        """Return the entry for a request. The caller fills in its cells."""
        current = self.find(request)
        if upgrade or not current:
            return resolve(request, [])
        logger.debug("the toolchain %s keeps its pins: its request is unchanged", request.name)
        if complete or (current.load and current.lacks_for_loading(request)):
            pins = load_pins.pin(replace(request, torch_index=current.torch_index))
            if current.load and other_cells.intersection(current.cells):
                pins = current.load | pins
            current = replace(current, load=pins)
        if complete and not current.megabytes:
            current = replace(current, megabytes=sizes.measure(request, current))
        return current

    def _merged(
        self,
        refreshed: Mapping[ToolchainRequest, LockedToolchain],
        requests: RequestsByCell,
        other_cells: set[str],
    ) -> list[LockedToolchain]:
        """Join the refreshed entries with the old ones that some cell still needs."""
        platforms_done: defaultdict[str, set[str]] = defaultdict(set)
        for entry in refreshed.values():
            for cell_id in entry.cells:
                platforms_done[cell_id].add(entry.platform)

        def stays_with(cell_id: str, old: LockedToolchain) -> bool:
            """Say whether this run has locked nothing that replaces a cell's old entry."""
            request = requests.get(cell_id)
            if not request:
                return cell_id in other_cells
            platform = old.platform if _is_for_another_host(old, request) else request.platform
            return platform not in platforms_done[cell_id]

        merged = dict(refreshed)
        kept = []
        for old in self.entries:
            users = [cell_id for cell_id in old.cells if stays_with(cell_id, old)]
            answered = [request for request in merged if old.answers(request)]
            for request in answered:
                merged[request] = _with_cells(merged[request], {*merged[request].cells, *users})
            if users and not answered:
                kept.append(_with_cells(old, users))
            elif not answered:
                logger.debug("dropping an entry of the toolchain %s: no cell needs it", old.name)
        return [*merged.values(), *kept]

    def _entry_locked_for(self, cell_id: str, request: ToolchainRequest) -> LockedToolchain | None:
        """Return the entry that was once resolved for a cell, on this kind of host."""
        for entry in self.entries:
            if cell_id in entry.cells and not _is_for_another_host(entry, request):
                return entry
        return None

    def _error(self, problem: str, options: str = "") -> LockError:
        command = f"gpuwheel lock {options}-m {shlex.quote(str(self._matrix_path))}"
        tip = f"Run `{command}` and commit the lock."
        return LockError(problem, tip=tip, where=Location(self.path))


def resolve(request: ToolchainRequest, cell_ids: list[str]) -> LockedToolchain:
    """Pin the newest files that answer a request. This needs the network."""
    logger.debug("resolving the toolchain %s for %s", request.name, request.platform)
    python_files = _python_files(request)
    pins = {wanted.section: wanted.resolve(request.arch) for wanted in request.sections}
    locked = LockedToolchain(
        name=request.name,
        platform=request.platform,
        cells=tuple(cell_ids),
        request=tuple(request.terms()),
        conda=conda.resolve(request),
        pypi={file.name: file.sha256 for file in python_files},
        # The entry's digest depends on the order, which must be the one that reading gives.
        sections={kind: pins[kind] for kind in lock_sections.names() if pins.get(kind)},
        load=load_pins.pin(request),
    )
    return replace(locked, megabytes=sizes.measure(request, locked))


def _python_files(request: ToolchainRequest) -> list[File]:
    if request.nightly:
        return nightlies.files_to_lock(request)
    if request.uses_images_torch:
        return nightlies.files_without_pytorch(request)
    return pypi.resolve(
        request.requirements,
        python=request.python,
        platform=request.pypi_platform,
        indexes=pypi.Indexes(request.indexes, request.torch_index),
    )


def _is_for_another_host(entry: LockedToolchain, request: ToolchainRequest) -> bool:
    """Say whether an entry is the Windows host's and the request Linux's, or the reverse."""
    return request.either_host and entry.platform != request.platform


def _with_cells(entry: LockedToolchain, cell_ids: Iterable[str]) -> LockedToolchain:
    return replace(entry, cells=tuple(sorted(cell_ids)))


def _changes(stale: LockedToolchain, request: ToolchainRequest) -> str:
    """Say how a cell's request differs from the one that was locked."""
    terms = request.terms()
    changes = [f"now needs '{term}'" for term in terms if term not in stale.request]
    changes += [f"no longer needs '{term}'" for term in stale.request if term not in terms]
    if not changes:
        return f"it is now built on {request.platform}"
    return f"it {', '.join(changes)}"
