"""Say how much memory a compile is likely to need, and whether one has run out of it."""

from __future__ import annotations

import contextlib
import json
import os
import re

from gpuwheel.build.compilers.inside.records import append_line

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from typing import Any

OUT_OF_MEMORY = (
    r"Killed signal terminated|(due to|by) signal 9\b|unable to execute command: Killed|^Killed$"
    r"|out of memory allocating|virtual memory exhausted|Memory allocation failure"
    r"|internal compiler error: Killed|^LLVM ERROR: out of memory|atastrophic error: out of memory"
)
"""What compilers print when a part of them is killed, or cannot allocate.

The kernel does not say why it kills a process, and memory is the usual reason.
"""
GAVE_UP = "was compiled alone, and still ran out of memory"
"""What the shim says of a compile that it will not try again."""

_KILLED_STATUS = 128 + 9
_RECENT_BYTES = 8192


def ran_out_of_memory(status: int, output: bytes) -> bool:
    """Tell whether a compiler that ended with this status and output was short of memory."""
    if status == 0:
        return False
    text = output.decode(errors="replace")
    return status == _KILLED_STATUS or bool(re.search(OUT_OF_MEMORY, text, re.MULTILINE))


def likely_need(peak_bytes: int, *, was_killed: bool) -> int:
    """Return what to expect of a compile next time. One that was killed never reached its peak."""
    return 2 * peak_bytes if was_killed else peak_bytes


def typical(peaks: list[int]) -> int:
    """Return the median, which unlike the mean ignores one large compile among many small ones."""
    return sorted(peaks)[len(peaks) // 2] if peaks else 0


def source_of(name: str) -> str:
    """Return the source in a name that `compiling.compile_name` has made."""
    return name.partition(" -> ")[0]


def expected_memory(pool: dict[str, Any], name: str) -> int:
    """Return how much memory to set aside for a compile. `pool` is the shim's setting "slots".

    That is the matrix's `memory-per-job`, or else the compile's own recorded peak, or else what is
    typical of the cell's other compiles, in earlier builds or lately in this one.
    """
    if pool["memory_per_job"]:
        return int(pool["memory_per_job"])
    with open(pool["peaks"], "rb") as file:
        peaks: dict[str, int] = json.load(file)
    for key in (name, source_of(name)):
        if key in peaks:
            return peaks[key]
    return max(int(pool["typical"]), typical(_recent_needs(pool["attempts"])))


def record_attempt(pool: dict[str, Any], name: str, peak_bytes: int, *, was_killed: bool) -> None:
    """Note one run of a compiler, for the compiles that follow it and for the next build."""
    attempt: dict[str, object] = {"name": name, "peak_bytes": peak_bytes, "was_killed": was_killed}
    with contextlib.suppress(OSError):
        append_line(pool["attempts"], attempt)


def _recent_needs(path: str) -> list[int]:
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - _RECENT_BYTES, 0))
        lines = file.readlines()
    needs = []
    for line in lines:
        with contextlib.suppress(ValueError):  # The first line may lack its start.
            attempt = json.loads(line)
            needs.append(likely_need(attempt["peak_bytes"], was_killed=attempt["was_killed"]))
    return needs
