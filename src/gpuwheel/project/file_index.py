"""Remember the hash of each file of a project between runs, as git's index does.

A hash is used again while its file has the same size, inode, mode, modification time and change
time. No program can set the change time, so an edit shows even if it restores all the rest.

That leaves an edit within the same tick of the file system's clock as the one before it, which
changes neither time. So a hash is remembered only if that clock had already moved past the file's
times when the file was read. git calls any other entry "racily clean".
"""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Collection, Container, Mapping
from pathlib import Path

from gpuwheel.core.cache import cache_dir
from gpuwheel.project.reading import ReadFile
from gpuwheel.project.tables import load_table, save_table

logger = logging.getLogger(__name__)

_FORMAT = 1
_SHA256_LENGTH = 64
_SECOND = 10**9
_COARSEST_TICK = 2 * _SECOND  # That of FAT.
# One long write sets the times when it starts. This allows for one at 100 MB a second.
_WRITING_NANOSECONDS_PER_BYTE = 10


class FileIndex:
    """The remembered hashes of the files of one project, by their paths in it."""

    def __init__(
        self,
        project: Path,
        statuses: Mapping[str, os.stat_result],
        outputs: Collection[Path] = (),
        *,
        trusted: bool = True,
    ) -> None:
        """Open a project's index. This must come before any of the reads that it is told of.

        `statuses` are those of the project's files, and `outputs` is what runs write to. Both serve
        to tell the file system's time. An index that is not `trusted` starts empty.
        """
        self._key = ["file index", _FORMAT, str(project)]
        # On Windows, Python's st_ctime is the time of creation, so an edit could hide.
        self._is_usable = sys.platform != "win32"
        self._entries = load_table(self._key) if trusted and self._is_usable else {}
        self._has_changed = not trusted
        self._statuses = statuses
        self._output_statuses = _statuses_of([project, *outputs])
        self._times_by_device = _time_in_the_cache()

    def find(self, name: str, status: os.stat_result) -> str | None:
        """Return a file's SHA-256, if it is remembered and the file has not changed since."""
        entry = self._entries.get(name)
        if entry and entry[_SHA256_LENGTH:] == _signature(status):
            return entry[:_SHA256_LENGTH]
        return None

    def note(self, name: str, file: ReadFile) -> None:
        """Remember the hash of a file that has just been read, unless an edit could go unseen."""
        # A pointer is read each time, since the index does not say which files are pointers.
        if file.is_lfs_pointer or not self._is_usable or not self._has_settled(file.status):
            self._has_changed |= self._entries.pop(name, None) is not None
            return
        entry = file.sha256 + _signature(file.status)
        if self._entries.get(name) != entry:
            self._entries[name] = entry
            self._has_changed = True

    def save(self, present: Container[str]) -> None:
        """Store the index if it has changed, without the files that are no longer present."""
        if self._has_changed and self._is_usable:
            kept = {name: entry for name, entry in self._entries.items() if name in present}
            logger.debug("Remembering the hashes of %d files", len(kept))
            save_table(self._key, kept)
            self._has_changed = False

    def _has_settled(self, status: os.stat_result) -> bool:
        """Say whether any write since this index was opened must change the file's times."""
        if status.st_ctime_ns <= 0:
            return False  # This file system does not keep that time.
        last_change = max(status.st_mtime_ns, status.st_ctime_ns)
        if status.st_mtime_ns % _SECOND == 0 or status.st_ctime_ns % _SECOND == 0:
            # The times may be rounded down, and one of them more than the other.
            last_change = max(last_change, status.st_mtime_ns + _COARSEST_TICK)
        last_change += status.st_size * _WRITING_NANOSECONDS_PER_BYTE
        return last_change < self._time_on(status.st_dev)

    def _time_on(self, device: int) -> int:
        """Return a time that a file system's clock had reached when this index was opened.

        The clock of this machine will not do, since a file server has its own. Nothing may be
        written to the project either. So on any file system but the cache's, the latest change that
        has been seen there stands for its time.
        """
        if device not in self._times_by_device:
            seen = [*self._statuses.values(), *self._output_statuses]
            changes = [status.st_ctime_ns for status in seen if status.st_dev == device]
            self._times_by_device[device] = max(changes, default=0)
        return self._times_by_device[device]


def _signature(status: os.stat_result) -> str:
    times = f"{status.st_mtime_ns} {status.st_ctime_ns}"
    return f" {status.st_size} {times} {status.st_ino} {status.st_mode}"


def _statuses_of(paths: Collection[Path]) -> list[os.stat_result]:
    statuses = []
    for path in paths:
        with contextlib.suppress(OSError):
            statuses.append(path.stat())
    return statuses


def _time_in_the_cache() -> dict[int, int]:
    """Return the time of the cache's file system by its device, from a file made there now."""
    try:
        with tempfile.TemporaryFile(dir=cache_dir("notes")) as file:
            status = os.fstat(file.fileno())
    except OSError:
        return {}
    return {status.st_dev: status.st_ctime_ns}
