"""Wait for threads and for a turn, in ways that an interrupt can end."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from gpuwheel.core import cancelling

MOST_JOBS = 64
"""How many jobs of one run may be in Slurm's queue at once. Each has an `srun` on this machine."""

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_threads(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Call `work` for all the items at once, and return the results in their order.

    An exception in one call cancels the others, and so does the cancelling of the caller.
    """
    stop = threading.Event()

    def work_until_stopped(item: _Item) -> _Result:
        with cancelling.cancelled_by(stop):
            cancelling.raise_if_cancelled()
            return work(item)

    with ThreadPoolExecutor(MOST_JOBS) as pool:
        try:
            futures = [pool.submit(work_until_stopped, item) for item in items]
            unfinished = set(futures)
            while unfinished:
                cancelling.raise_if_cancelled()
                done, unfinished = wait(unfinished, cancelling.POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
            return [future.result() for future in futures]
        finally:
            stop.set()


@contextlib.contextmanager
def taking_turn(turns: threading.Semaphore) -> Iterator[None]:
    """Hold one of a limited number of turns for the block."""
    while not turns.acquire(timeout=cancelling.POLL_SECONDS):
        cancelling.raise_if_cancelled()
    try:
        yield
    finally:
        turns.release()
