"""Spare Python's garbage collector work that can free nothing."""

import contextlib
import gc
from collections.abc import Iterator

_ALLOCATIONS_PER_COLLECTION = 200_000


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """Keep the garbage collector from scanning a structure of very many objects while it grows."""
    thresholds = gc.get_threshold()
    if thresholds[0] >= _ALLOCATIONS_PER_COLLECTION:
        yield  # Another thread has done this, and will undo it.
        return
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
