"""Measure a toolchain's files when it is locked, and work out what a build has yet to download.

The lock gives the megabytes of each large file, and one average for the many small ones. They serve
only to tell the user what to expect, so a server that tells no size fails nothing.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.toolchains import conda, pypi
from gpuwheel.toolchains.model import LockedToolchain, ToolchainRequest
from gpuwheel.toolchains.toolchain import Toolchain

logger = logging.getLogger(__name__)

_MEGABYTE = 1_000_000
_LARGE_FILE_MEGABYTES = 2
_ANY_OTHER_FILE = "any other file"


@dataclass
class PendingDownloads:
    """What installing some toolchains would fetch. Files that they share are counted once."""

    toolchains: set[str] = field(default_factory=set)
    """The keys of those that are not installed."""
    megabytes_by_file: dict[str, float] = field(default_factory=dict)
    unmeasured: set[str] = field(default_factory=set)
    """The names of those whose lock entry has no sizes, and which are left out of the sum."""

    @property
    def bytes(self) -> int:
        return round(sum(self.megabytes_by_file.values()) * _MEGABYTE)


def measure(request: ToolchainRequest, locked: LockedToolchain) -> dict[str, float]:
    """Return an entry's table of megabytes, which is empty unless every size can be had."""
    try:
        bytes_by_file = conda.sizes(locked.conda, locked.platform)
        indexes = pypi.Indexes(request.indexes, locked.torch_index)
        bytes_by_file |= pypi.sizes(locked.pypi, request.python, request.pypi_platform, indexes)
        for wanted in request.sections:
            bytes_by_file |= wanted.sizes(locked.sections[wanted.section])
    except GpuwheelError as error:
        logger.debug("the size of the toolchain %s stays unknown: %s", locked.name, error)
        return {}

    megabytes = {name: size / _MEGABYTE for name, size in sorted(bytes_by_file.items())}
    table: dict[str, float] = {
        name: round(size) for name, size in megabytes.items() if size >= _LARGE_FILE_MEGABYTES
    }
    small_sizes = [size for name, size in megabytes.items() if name not in table]
    table[_ANY_OTHER_FILE] = round(fmean(small_sizes or [0]), 2)
    return table


def pending_downloads(toolchains: Iterable[Toolchain]) -> PendingDownloads:
    """Work out what the cache lacks for these toolchains, from the lock alone."""
    pending = PendingDownloads()
    for toolchain in toolchains:
        if toolchain.is_installed:
            continue
        pending.toolchains.add(toolchain.key)
        table = toolchain.locked.megabytes
        if not table:
            pending.unmeasured.add(toolchain.locked.name)
            continue
        for name in _files_not_in_cache(toolchain):
            pending.megabytes_by_file[name] = table.get(name, table.get(_ANY_OTHER_FILE, 0))
    return pending


def _files_not_in_cache(toolchain: Toolchain) -> Iterator[str]:
    locked = toolchain.locked
    yield from conda.not_in_cache(locked.conda)
    yield from pypi.one_file_of_each(locked.pypi)  # uv does not tell what its own cache has.
    for wanted in toolchain.request.sections:
        yield from wanted.files_not_in_cache(locked.sections[wanted.section])
