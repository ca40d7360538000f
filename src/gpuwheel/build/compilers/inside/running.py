"""Run a compiler in one of the run's slots, measure it, and try it again if it is killed."""

from __future__ import annotations

import sys
import time

from gpuwheel.build.compilers.inside import memory, slots

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class FinishedCompile:
    """How a compile ended, what it printed, and what it cost."""

    def __init__(
        self, status: int, stdout: bytes, stderr: bytes, seconds: float, peak_bytes: int
    ) -> None:
        self.status = status
        self.stdout = stdout
        self.stderr = stderr
        self.seconds = seconds
        self.peak_bytes = peak_bytes


def run_compiler(
    settings: dict[str, Any],
    name: str,
    command: list[str],
    env: dict[str, str] | None,
    *,
    probe: bool = False,
) -> FinishedCompile:
    """Run one compile. With no `env` it gets the shim's own.

    If it runs out of memory it is run again with half as many compiles at once, and at last alone.
    Only the last attempt is returned, so the output of the others misleads nobody.
    """
    pool = settings.get("slots")
    if not pool:
        return _run_once(command, env, None)
    if probe:
        # A probe is brief, and its whole cell waits for it, so it does not queue for a slot. One
        # that is killed does, since its build system would take that for the compiler's answer.
        finished = _run_once(command, env, None)
        if not _ran_out_of_memory(finished):
            return finished

    most_at_once = pool["count"]
    peak_bytes = 0
    is_last_attempt = False
    while True:
        need = memory.likely_need(peak_bytes, was_killed=True)
        with slots.taken(settings, name, at_least=need, most_at_once=most_at_once) as slot:
            assert slot
            finished = _run_once(command, env, slot.grow_to)
            # sccache may have kept an earlier attempt's steps, and so have spared this one's.
            peak_bytes = max(peak_bytes, finished.peak_bytes)
            finished.peak_bytes = peak_bytes
            was_killed = _ran_out_of_memory(finished)
            # A compile that stops at an error in its source says nothing of what it needs.
            if not probe and (was_killed or finished.status == 0):
                memory.record_attempt(pool, name, peak_bytes, was_killed=was_killed)
            if not was_killed:
                return finished
            most_at_once = max(min(most_at_once, slot.count_running()) // 2, 1)

        subject = f"{memory.source_of(name)} ({peak_bytes / 1e6:.0f} MB so far)"
        if is_last_attempt:
            _say(f"{subject} {memory.GAVE_UP}")
            return finished
        is_last_attempt = most_at_once == 1
        if not probe:  # CMake takes some words on a trial compile's standard error for a failure.
            company = "alone" if is_last_attempt else f"with at most {most_at_once} at once"
            _say(f"{subject} seems to be short of memory, and is compiled again {company}")


def _ran_out_of_memory(finished: FinishedCompile) -> bool:
    return memory.ran_out_of_memory(finished.status, finished.stdout + b"\n" + finished.stderr)


def _say(text: str) -> None:
    """Write to the build's log. The compile's own output would be cached, and shown again."""
    sys.stderr.write(f"gpuwheel: {text}\n")
    sys.stderr.flush()


def _run_once(
    command: list[str], env: dict[str, str] | None, on_growth: Callable[[int], None] | None
) -> FinishedCompile:
    start = time.monotonic()
    try:
        # A compile that is reused need not wait for these imports.
        if sys.platform == "win32":
            import subprocess

            done = subprocess.run(command, env=env, capture_output=True)  # noqa: TID251
            status, stdout, stderr, peak_bytes = done.returncode, done.stdout, done.stderr, 0
        else:
            from gpuwheel.build.compilers.inside.measuring import run_measured

            status, stdout, stderr, peak_bytes = run_measured(command, env, on_growth)
    except OSError as error:
        return FinishedCompile(127, b"", f"{command[0]}: {error.strerror}\n".encode(), 0, 0)
    if status < 0:
        status = 128 - status  # This is how a shell reports a signal.
    return FinishedCompile(status, stdout, stderr, time.monotonic() - start, peak_bytes)
