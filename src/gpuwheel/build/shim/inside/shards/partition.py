"""Divide a cell's compiles among its shards.

The shards never talk to each other. Each works out the whole division for itself, so that may
depend only on what all of them know alike: never on the order in which the build happened to start
its compiles, or on what the cache already holds.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence

# Only the ratios matter. A device compile takes this for each of its targets.
_GUESSED_SECONDS = {"device": 10.0, "c++": 5.0, "c": 0.5}
# Most of what a compiler reads is in headers, so a source's own size says little.
_BYTES_THAT_DOUBLE_THE_TIME = 100_000


def guess_seconds(source: str, size: int, targets: int) -> float:
    """Guess at a compile's time from its source's name and size, and its number of GPU targets."""
    if targets:
        seconds = _GUESSED_SECONDS["device"] * targets
    elif source.endswith((".c", ".s", ".S")):
        seconds = _GUESSED_SECONDS["c"]
    else:
        seconds = _GUESSED_SECONDS["c++"]
    return seconds * (1 + size / _BYTES_THAT_DOUBLE_THE_TIME)


def expected_seconds(recorded: Sequence[float | None], guessed: Sequence[float]) -> list[float]:
    """Return each compile's recorded time, or else its guess in the scale of the recorded ones."""
    ratios = sorted(known / guess for known, guess in zip(recorded, guessed) if known)
    scale = ratios[len(ratios) // 2] if ratios else 1.0
    return [known or guess * scale for known, guess in zip(recorded, guessed)]


def divide(seconds: Sequence[float], count: int) -> list[list[int]]:
    """Return the indexes of each shard's compiles, longest first.

    Each compile, from the longest down, goes to the shard that has the least so far. The slowest
    shard then takes less than 4/3 of what the best division would give.
    """
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, 0, shard) for shard in range(count)]
    for index in sorted(range(len(seconds)), key=lambda index: -seconds[index]):
        load, compiles, shard = heapq.heappop(loads)
        shares[shard].append(index)
        heapq.heappush(loads, (load + seconds[index], compiles + 1, shard))
    return shares
