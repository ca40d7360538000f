"""Measure the cache, and remove from it what has gone longest unused.

Toolchains are made of hard links to downloads, so one file may belong to several items. Sizes are
therefore kept by inode: a file counts once, and is freed only when its last item goes.
"""

import contextlib
import logging
import os
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.cache import RUN_PREFIX, cache_dir, live_runs, no_new_runs
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import remove_tree

logger = logging.getLogger(__name__)

_HASH = "[0-9a-f]" * 12 + "*"
# Each match of a pattern is one item, which is of use only whole. The patterns are narrow, in case
# the user keeps other things in the same directory. Toolchains come first, so that the files which
# they share with downloads are counted as theirs.
_PATTERNS_BY_KIND = {
    "toolchains": [f"toolchains/{_HASH}"],
    "wheels": [f"builds/{_HASH}"],
    "objects": [f"objects/??/{_HASH}", f"objects/??/.{_HASH}", f"ccache/{_HASH}"],
    "downloads": [
        "conda/packages/*",
        "conda/repodata",
        f"debian/{_HASH}",
        f"pypi/{_HASH}",
        f"releases/{_HASH}",
    ],
    "other": [
        "runtimes/linux-*.lock",
        "wine/python3.*",
        "wine/prefix",
        f"kept/{_HASH}",
        f"notes/{_HASH}",
        f"payloads/{_HASH}",
        f"trampolines/{_HASH}",
        f"work/{_HASH}",
        "work/" + "[0-9a-f]" * 4,  # The short name that a Windows host uses.
    ],
}


@dataclass(frozen=True)
class _CacheItem:
    """A file or a directory that is removed as a whole."""

    kind: str
    path: Path
    last_used: float
    sizes_by_inode: dict[int, int]


@dataclass
class Usage:
    """The total of several cache items of one kind."""

    items: int = 0
    size: int = 0
    oldest: float | None = None
    """When the longest unused of them was last used, as a Unix time."""

    def _add(self, item: _CacheItem, size: int) -> None:
        if item.path.suffix != ".lock":  # A lock file belongs to the item beside it.
            self.items += 1
        self.size += size
        if self.oldest is None or item.last_used < self.oldest:
            self.oldest = item.last_used


def usage() -> dict[str, Usage]:
    """Return what the cache holds, by kind."""
    totals = {kind: Usage() for kind in _PATTERNS_BY_KIND}
    counted_inodes: set[int] = set()
    for item in _find_items():
        new_inodes = item.sizes_by_inode.keys() - counted_inodes
        totals[item.kind]._add(item, sum(item.sizes_by_inode[inode] for inode in new_inodes))
        counted_inodes.update(new_inodes)
    return totals


def prune(*, unused_for: float | None, max_size: int | None, dry_run: bool) -> dict[str, Usage]:
    """Remove items that were unused for so many seconds, and more until the rest fits `max_size`.

    Returns what was removed, by kind.
    """
    totals = {kind: Usage() for kind in _PATTERNS_BY_KIND}
    with no_new_runs():
        if live_runs():
            raise GpuwheelError("another gpuwheel is using the cache", tip="Wait until it ends.")
        for item, freed in _choose_surplus(list(_find_items()), unused_for, max_size):
            logger.debug("pruning %s, which frees %d bytes", item.path, freed)
            totals[item.kind]._add(item, freed)
            if not dry_run:
                _remove(item)
    return totals


def _remove(item: _CacheItem) -> None:
    """Rename the item first, so that a half-removed one never passes for whole.

    Its new name is that of a dead run, which the next run removes if this one is killed.
    """
    renamed = item.path.rename(cache_dir("work") / f"{RUN_PREFIX}{uuid.uuid4().hex}")
    remove_tree(renamed)


def _choose_surplus(
    items: list[_CacheItem], unused_for: float | None, max_size: int | None
) -> Iterator[tuple[_CacheItem, int]]:
    """Yield the items to remove, longest unused first, each with the bytes that it frees."""
    items_holding: Counter[int] = Counter()
    sizes_by_inode: dict[int, int] = {}
    for item in items:
        items_holding.update(item.sizes_by_inode.keys())
        sizes_by_inode.update(item.sizes_by_inode)
    remaining_size = sum(sizes_by_inode.values())

    for item in sorted(items, key=lambda item: item.last_used):
        is_too_old = unused_for is not None and item.last_used <= time.time() - unused_for
        is_over_size = max_size is not None and remaining_size > max_size
        if is_too_old or is_over_size:
            items_holding.subtract(item.sizes_by_inode.keys())
            freed = sum(
                size for inode, size in item.sizes_by_inode.items() if not items_holding[inode]
            )
            remaining_size -= freed
            yield item, freed


def _find_items() -> Iterator[_CacheItem]:
    for kind, patterns in _PATTERNS_BY_KIND.items():
        for pattern in patterns:
            for path in cache_dir().glob(pattern):
                with contextlib.suppress(FileNotFoundError):  # A running build may remove it.
                    yield _CacheItem(kind, path, path.lstat().st_mtime, _sizes_by_inode(path))


def _sizes_by_inode(path: Path) -> dict[int, int]:
    files = [path]
    if path.is_dir():
        files = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
    sizes = {}
    for file in files:
        status = file.lstat()
        sizes[status.st_ino] = status.st_size
    return sizes
