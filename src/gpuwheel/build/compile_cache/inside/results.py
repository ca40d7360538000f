"""Keep what a compile wrote and printed in the store, and bring it back from there."""

from __future__ import annotations

import json
import os

from gpuwheel.build.compile_cache.inside.client import StoreClient
from gpuwheel.build.compilers.inside.running import FinishedCompile


def save_result(store: StoreClient, key: str, finished: FinishedCompile, paths: list[str]) -> None:
    """Store a successful compile with its output files, unless one of them is missing."""
    contents = [finished.stdout, finished.stderr]
    modes = []
    for path in paths:
        if not os.path.isfile(path):
            return
        with open(path, "rb") as file:
            contents.append(file.read())
        modes.append(0o777 if os.stat(path).st_mode & 0o100 else 0o666)
    header = {
        "seconds": finished.seconds,
        "peak_bytes": finished.peak_bytes,
        "sizes": [len(content) for content in contents],
        "modes": modes,
    }
    store.save(key, b"".join([json.dumps(header).encode(), b"\n", *contents]))


def restore_result(store: StoreClient, key: str, paths: list[str]) -> FinishedCompile | None:
    """Write a stored compile's output files, and return it as it finished then."""
    entry = store.load(key)
    if entry is None:
        return None
    first_line, _, rest = entry.partition(b"\n")
    header = json.loads(first_line)
    contents = []
    start = 0
    for size in header["sizes"]:
        contents.append(rest[start : start + size])
        start += size

    stdout, stderr, *files = contents
    for path, mode, content in zip(paths, header["modes"], files):
        if os.path.lexists(path):
            os.unlink(path)  # As a compiler does, since the old file may be a link to another.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.write(content)
    return FinishedCompile(0, stdout, stderr, header["seconds"], header["peak_bytes"])
