"""Find the cache, and take scratch space in it.

Scratch space lies in the cache rather than in /tmp, so that a finished file can be renamed into
place, and so that the next run can remove whatever a killed run left behind. Each piece of scratch
space is a *run directory*, whose lock is held for as long as it is in use.
"""

import contextlib
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of, file_lock, is_locked, remove_tree

logger = logging.getLogger(__name__)

RUN_PREFIX = "run-"
"""The start of a run directory's name."""

_SHELL_SAFE = re.compile(r"[\w./+-]+", re.ASCII)


def cache_root() -> Path:
    """Return the cache's directory, which may not exist yet."""
    import platformdirs  # Commands that only read files never need it.

    # cl.exe opens no path of 260 characters, and the usual place would use up 60 of them.
    default = "~/.gpuwheel" if sys.platform == "win32" else platformdirs.user_cache_dir("gpuwheel")
    root = os.environ.get("GPUWHEEL_CACHE") or default
    return Path(root).expanduser()


def cache_dir(*parts: str) -> Path:
    """Return a directory inside the cache, creating it if need be."""
    path = cache_root().joinpath(*parts).resolve()
    path.mkdir(parents=True, exist_ok=True)
    return path


def shell_safe_path(path: Path) -> Path:
    """Return a path to the same place that no compiler or build script would split.

    If the parent directory has a space or a quote in its path, it is reached through a symbolic
    link in a private directory under /tmp.
    """
    parent = path.parent
    if sys.platform == "win32" or _SHELL_SAFE.fullmatch(str(parent)):
        return path

    links = Path(f"/tmp/gpuwheel-{os.getuid()}")
    links.mkdir(0o700, exist_ok=True)
    status = links.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        tip = "Remove it, or set GPUWHEEL_CACHE to a path of plain letters."
        raise GpuwheelError(f"{links} is not private to this user", tip=tip)

    link = links / digest_of(str(parent))[:12]
    with contextlib.suppress(FileExistsError):
        link.symlink_to(parent)
    return link / path.name


def mark_used(path: Path) -> None:
    """Record that a cache entry was used just now, since pruning removes the longest unused."""
    with contextlib.suppress(OSError):
        os.utime(path)


def no_new_runs() -> AbstractContextManager[None]:
    """Keep every process from creating a run directory during the block."""
    return file_lock(cache_dir("locks") / "runs")


def live_runs() -> list[str]:
    """Remove the run directories of dead processes, and return the names of the others.

    The caller must be inside `no_new_runs()`, or a directory that is not locked yet would be taken
    for a dead one.
    """
    live = []
    for directory in cache_dir("work").glob(f"{RUN_PREFIX}*"):
        if is_locked(directory / "lock"):
            live.append(directory.name)
        else:
            logger.debug("removing %s, which an earlier run left behind", directory)
            remove_tree(directory)
    return live


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    """Yield an empty directory, and remove it when the block ends.

    Its parent is the run directory, whose name is among `live_runs()` meanwhile.
    """
    with contextlib.ExitStack() as cleanup:
        with no_new_runs():
            live_runs()
            run_directory = Path(tempfile.mkdtemp(prefix=RUN_PREFIX, dir=cache_dir("work")))
            cleanup.callback(remove_tree, run_directory)
            cleanup.enter_context(file_lock(run_directory / "lock"))
        # The name is short because sockets are made below it, and their paths have a limit.
        scratch = run_directory / "w"
        scratch.mkdir()
        cleanup.callback(remove_tree, scratch)
        yield scratch
