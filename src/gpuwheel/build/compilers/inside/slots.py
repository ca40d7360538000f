"""Wait for one of the run's slots, which the compiles of all its cells share.

The slots are files, which `build/slots.py` makes in a directory that every build of the run has
mounted. A file is in use while a process holds its `flock`, so a compile that is killed frees its
slot, and no server is needed. What is written in a file counts only while that file is in use.

    slot-N     is held by a running compile, and has its cell, its memory and its `most_at_once`
    queue-ID   is held by a cell's next compile, and says since when. Its others sleep on this lock
    deciding   is held while a compile looks at the other files and takes a slot
"""

from __future__ import annotations

import contextlib
import os
import sys
import time

from gpuwheel.build.compilers.inside.memory import expected_memory

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

SLOT_PREFIX = "slot-"
QUEUE_PREFIX = "queue-"
DECIDING = "deciding"

# Every entry has one length, so that a reader never sees the end of an earlier one.
_ENTRY_BYTES = 96
_POLL_SECONDS = 0.02
_POLL_SECONDS_PER_SLOT = 0.0005


class SlotClaim:
    """What one compile asks of the machine."""

    def __init__(self, cell: str, memory: int, most_at_once: int) -> None:
        self.cell = cell
        self.memory = memory
        self.most_at_once = most_at_once
        """How many compiles may run while this one does, itself included."""


def fits(claim: SlotClaim, running: list[SlotClaim], memory: int) -> bool:
    """Tell whether a compile may start beside these. Alone it always may, or it never would."""
    if not running:
        return True
    together = [claim, *running]
    if any(len(together) > each.most_at_once for each in together):
        return False
    return sum(each.memory for each in together) <= memory


def next_cell(waiting_since: dict[str, int], running: list[SlotClaim]) -> str:
    """Choose the cell with the fewest running compiles, and of those the one that waited longest.

    No other starts a compile until this one has, so small compiles cannot starve a large one.
    """
    cells = [claim.cell for claim in running]
    return min(waiting_since, key=lambda cell: (cells.count(cell), waiting_since[cell], cell))


class HeldSlot:
    """The slot of a running compile."""

    def __init__(self, directory: str, descriptor: int, claim: SlotClaim) -> None:
        self._directory = directory
        self._descriptor = descriptor
        self._claim = claim
        self._publish()

    def grow_to(self, memory: int) -> None:
        """Let the compiles that are yet to start know that this one takes more than expected."""
        if memory > self._claim.memory:
            self._claim.memory = memory
            self._publish()

    def count_running(self) -> int:
        """Return how many compiles of the run are running, this one included."""
        with _locked(f"{self._directory}/{DECIDING}"):
            return len(_running_claims(self._directory))

    def release(self) -> None:
        os.close(self._descriptor)

    def _publish(self) -> None:
        claim = self._claim
        # The width is fixed so that a reader finds three words even while the number changes.
        _write_entry(self._descriptor, f"{claim.cell} {claim.memory:020} {claim.most_at_once}")


@contextlib.contextmanager
def taken(
    settings: dict[str, Any], name: str | None = None, *, at_least: int = 0, most_at_once: int = 0
) -> Iterator[HeldSlot | None]:
    """Hold a slot for the block, or yield None at once if the shim's settings have no slots.

    The memory that the compile `name` is expected to need is set aside, or `at_least` if that is
    more. Light work such as preprocessing gives no name. The block must not take a second slot.
    """
    pool = settings.get("slots")
    if not pool:
        yield None
        return
    with _locked(f"{pool['directory']}/{QUEUE_PREFIX}{pool['cell']}") as queue:
        _write_entry(queue, str(time.time_ns()))
        # By now, the compiles that were ahead of it may have shown what to expect.
        expected = expected_memory(pool, name) if name else 0
        claim = SlotClaim(pool["cell"], max(expected, at_least), most_at_once or pool["count"])
        while True:
            slot = _try_to_take(pool, claim)
            if slot:
                break
            time.sleep(_POLL_SECONDS + _POLL_SECONDS_PER_SLOT * pool["count"])
    try:
        yield slot
    finally:
        slot.release()


def _try_to_take(pool: dict[str, Any], claim: SlotClaim) -> HeldSlot | None:
    directory = pool["directory"]
    with _locked(f"{directory}/{DECIDING}"):
        running = _running_claims(directory)
        if not fits(claim, running, pool["memory"]):
            return None
        queues = _entries_in_use(directory, QUEUE_PREFIX)
        waiting_since = {cell: int(words[0]) for cell, words in queues.items()}
        if waiting_since and next_cell(waiting_since, running) != claim.cell:
            return None
        for number in range(pool["count"]):
            descriptor = os.open(f"{directory}/{SLOT_PREFIX}{number}", os.O_RDWR)
            if _lock(descriptor, wait=False):
                return HeldSlot(directory, descriptor, claim)
            os.close(descriptor)
    return None


def _running_claims(directory: str) -> list[SlotClaim]:
    entries = _entries_in_use(directory, SLOT_PREFIX).values()
    return [SlotClaim(cell, int(memory), int(most)) for cell, memory, most in entries]


def _entries_in_use(directory: str, prefix: str) -> dict[str, list[str]]:
    """Return the words in each such file that is locked, by the rest of the file's name."""
    entries = {}
    for name in os.listdir(directory):
        if not name.startswith(prefix):
            continue
        try:
            descriptor = os.open(f"{directory}/{name}", os.O_RDWR)
        except FileNotFoundError:
            continue  # Its cell has just ended.
        if not _lock(descriptor, wait=False):
            words = os.read(descriptor, _ENTRY_BYTES).decode().split()
            if words:
                entries[name.removeprefix(prefix)] = words
        os.close(descriptor)
    return entries


def _write_entry(descriptor: int, text: str) -> None:
    # On a full disk the others only misjudge this compile, whose own output will fail anyway.
    with contextlib.suppress(OSError):
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, text.ljust(_ENTRY_BYTES).encode())


@contextlib.contextmanager
def _locked(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR)
    try:
        _lock(descriptor, wait=True)
        yield descriptor
    finally:
        os.close(descriptor)


def _lock(descriptor: int, *, wait: bool) -> bool:
    """Lock a file until it is closed. Return False if another holds it and we are not to wait."""
    if sys.platform == "win32":
        raise NotImplementedError("a Windows host has no slots")
    import fcntl  # Windows lacks it.

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
