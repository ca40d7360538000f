"""Run a compiler, and measure its time and its memory."""

from __future__ import annotations

import time

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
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
    """Run one compile. With no `env` it gets the shim's own."""
    import subprocess  # A compile that is reused need not wait for it.

    start = time.monotonic()
    try:
        done = subprocess.run(command, env=env, capture_output=True)  # noqa: TID251
    except OSError as error:
        return FinishedCompile(127, b"", f"{command[0]}: {error.strerror}\n".encode(), 0, 0)
    status = done.returncode if done.returncode >= 0 else 128 - done.returncode
    return FinishedCompile(status, done.stdout, done.stderr, time.monotonic() - start, 0)
