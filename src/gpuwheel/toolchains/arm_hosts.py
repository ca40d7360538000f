"""Choose between the two toolchains of a cell for Linux on Arm: the native one, and the cross one.

The lock has an entry for each kind of host. It is current with either, since gpuwheel 0.1.0 locked
only the native one, and a mirror of conda-forge may lack that.
"""

from collections.abc import Sequence

from gpuwheel.core.platforms import Arch
from gpuwheel.matrix.cell import Cell
from gpuwheel.project.metadata import BuildMetadata
from gpuwheel.toolchains.model import LockedToolchain, ToolchainRequest
from gpuwheel.toolchains.request import request_for


def requests_by_preference(
    cell: Cell, project: BuildMetadata, lock: Sequence[LockedToolchain], host: Arch | None = None
) -> tuple[ToolchainRequest, ToolchainRequest]:
    """Return both requests of a cell that can be cross-built. The lock is judged by the first.

    That is the one of `host`, by default this machine, unless the lock has never had it and is
    current for the other kind of host.
    """
    here = request_for(cell, project, host)
    other = request_for(cell, project, "aarch64" if here.cross_arch else "x86_64")
    knows_this_host = any(
        entry.answers(here) or (cell.id in entry.cells and entry.platform == here.platform)
        for entry in lock
    )
    if not knows_this_host and any(entry.answers(other) for entry in lock):
        return other, here
    return here, other
