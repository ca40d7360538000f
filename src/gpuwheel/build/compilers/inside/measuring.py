"""Run a command on Linux, and measure the memory that all its processes hold together.

The kernel keeps the peak of each process, but not that of a tree of them, such as `nvcc --threads`
starts. So this adds up the peaks of the processes that are alive, several times a second. That errs
on the high side, which is the safe one.
"""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import sys
import time

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

assert sys.platform != "win32"

_FIRST_SAMPLE_SECONDS = 0.1
_LONGEST_SAMPLE_SECONDS = 0.4
_OOM_SCORE_FILE = "/proc/self/oom_score_adj"
_FIRST_TO_BE_KILLED = b"1000"


def run_measured(
    command: list[str], env: Mapping[str, str] | None, on_growth: Callable[[int], None] | None
) -> tuple[int, bytes, bytes, int]:
    """Return a command's status, its two outputs and its peak in bytes.

    The status is negative if a signal ended it. `on_growth` is told of each new peak.
    """
    with _first_to_be_killed():
        process = subprocess.Popen(  # noqa: TID251
            command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    with process:
        assert process.stdout
        assert process.stderr
        outputs = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
        open_pipes = list(outputs)
        peak = 0
        interval = _FIRST_SAMPLE_SECONDS
        next_sample = time.monotonic() + interval
        while open_pipes:
            timeout = max(next_sample - time.monotonic(), 0)
            for pipe in select.select(open_pipes, [], [], timeout)[0]:
                data = os.read(pipe, 2**16)
                outputs[pipe] += data
                if not data:
                    open_pipes.remove(pipe)
            if time.monotonic() >= next_sample:
                peak = max(peak, sum(_peak_of(pid) for pid in descendants()))
                if on_growth:
                    on_growth(peak)
                # The processes of a long compile last long too, and remember their own peaks.
                interval = min(interval * 1.05, _LONGEST_SAMPLE_SECONDS)
                next_sample = time.monotonic() + interval

        _, wait_status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(wait_status)
    stdout, stderr = outputs.values()
    # This is the peak of the largest single process, however briefly that ran.
    peak = max(peak, usage.ru_maxrss * 1024)
    return process.returncode, bytes(stdout), bytes(stderr), peak


@contextlib.contextmanager
def _first_to_be_killed() -> Iterator[None]:
    """Have the kernel, when memory runs out, pick among the processes that the block starts.

    A compiler can be run again, unlike the build system or the user's other programs.
    """
    own_score = _read(_OOM_SCORE_FILE)
    _set_oom_score(_FIRST_TO_BE_KILLED)
    try:
        yield
    finally:
        _set_oom_score(own_score)


def _set_oom_score(score: bytes) -> None:
    with contextlib.suppress(OSError), open(_OOM_SCORE_FILE, "wb", buffering=0) as file:
        file.write(score)


def descendants() -> list[str]:
    """Return the numbers under which /proc shows the processes below this one.

    They need not be those that this process knows, since a sandbox may have the host's /proc.
    """
    own_number = _read("/proc/self/stat").partition(b" ")[0].decode()
    children_of: Callable[[str], list[str]] = _listed_children
    if not os.path.exists(f"/proc/{own_number}/task/{own_number}/children"):
        children_of = _children_by_search()
    found = children_of(own_number)
    for pid in found:  # The list grows meanwhile.
        found += children_of(pid)
    return found


def _listed_children(pid: str) -> list[str]:
    children = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            children += _read(f"/proc/{pid}/task/{thread}/children").decode().split()
    return children


def _children_by_search() -> Callable[[str], list[str]]:
    """Read every process's parent, for a kernel that was built without the lists of children."""
    children: dict[str, list[str]] = {}
    with contextlib.suppress(OSError):
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            # The state and the parent follow the program's name, which may hold anything.
            fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
            if fields:
                children.setdefault(fields[1].decode(), []).append(pid)
    return lambda pid: children.pop(pid, [])


def _peak_of(pid: str) -> int:
    """Return the most memory that a process has had resident, or 0 if it has ended."""
    words = _read(f"/proc/{pid}/status").partition(b"\nVmHWM:")[2].split(maxsplit=1)
    return int(words[0]) * 1024 if words else 0


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
