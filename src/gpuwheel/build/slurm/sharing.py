"""Say what the nodes must share with the submitting machine, and check on a node that they do."""

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core import cancelling
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import is_locked

SHARING_TIP = (
    "The nodes need gpuwheel's installation, the project, the cache and the wheelhouse, under the "
    "paths that they have on the machine that submits the jobs."
)
_LOCKING_TIP = (
    "Set GPUWHEEL_CACHE to a file system whose locks reach every node. NFS must be mounted without "
    "`nolock` and `local_lock`, and Lustre with `flock`."
)
# For so long, by default, an NFS client may go on believing that a file is absent.
_STALE_SECONDS = 60


@dataclass(frozen=True)
class SharedPath:
    """Something of the submitting machine's that a job must find under the same path."""

    what: str
    """Its name in a message, such as "the cache"."""
    path: Path
    witness: Path | None = None
    """A file in it that tells it from a directory of the node's own with the same path."""


def check_shared(paths: Iterable[SharedPath], held_lock: Path, node: str) -> None:
    """Raise unless this node sees these paths, and a lock that the submitting machine holds.

    This must come before any use of the cache. A node that did not see the others' locks would take
    their scratch space for that of dead runs, and remove it.
    """
    for shared in paths:
        if not _exists_now(shared.witness or shared.path):
            message = f"the node {node} does not see {shared.what}, {shared.path}"
            raise GpuwheelError(message, tip=SHARING_TIP)
    if not is_locked(held_lock):
        message = f"the node {node} does not see the lock that this run holds on {held_lock}"
        raise GpuwheelError(message, tip=_LOCKING_TIP)


def wait_until_visible(path: Path) -> None:
    """Wait until this machine sees a file that a job has written, or raise if it never does."""
    deadline = time.monotonic() + _STALE_SECONDS
    while not _exists_now(path):
        if time.monotonic() > deadline:
            raise GpuwheelError(f"the job wrote {path}, which is not here", tip=SHARING_TIP)
        cancelling.raise_if_cancelled()
        time.sleep(cancelling.POLL_SECONDS)


def _exists_now(path: Path) -> bool:
    """Tell whether a path exists. Opening a directory has an NFS client ask its server anew."""
    if path.exists():
        return True
    for directory in reversed(path.parents):
        with contextlib.suppress(OSError):
            os.scandir(directory).close()
    return path.exists()
