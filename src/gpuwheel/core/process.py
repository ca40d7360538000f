"""Run other programs. Nothing else in gpuwheel starts a process.

Every program that is started here is logged for `--debug`, and can be cancelled. A
long-running one is ended together with whatever it started. On Linux, a watchdog does that even if
gpuwheel itself is killed.
"""

import contextlib
import logging
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from gpuwheel.core import cancelling
from gpuwheel.core.errors import GpuwheelError

logger = logging.getLogger(__name__)

Command = Sequence[str | Path]
Child = subprocess.Popen[bytes]
Log = Callable[[str], None]
"""A function that takes one line of a program's output."""

_TERMINAL_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_GRACE_SECONDS = 10

# If gpuwheel is killed with SIGKILL it cannot end its children, so this script does. It reads a
# process id, and then waits on its input, which closes only when gpuwheel dies. It then kills that
# process and every process of its session, three times over in case they were forking.
_WATCHDOG_SCRIPT = """
read -r id || exit
read -r _
for _ in 1 2 3; do
  for stat in /proc/[0-9]*/stat; do
    read -r line <"$stat" || continue
    set -- "${line%% *}" ${line##*) }
    if [ "$1" = "$id" ] || [ "$5" = "$id" ]; then kill -9 "$1"; fi
  done
done
"""


class CommandError(GpuwheelError):
    """A program could not be started, or exited with a status other than 0."""

    def __init__(self, message: str, output: str = "") -> None:
        self.output = output.strip()
        """What it wrote to stderr. It is empty if the output went to a log instead."""
        super().__init__(f"{message}: {self.output}" if self.output else message)


class TimedOutError(GpuwheelError):
    """A program was ended because its time limit passed."""


def capture(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float | None = None,
) -> str:
    """Run a short command and return its standard output, or raise CommandError."""
    name = Path(command[0]).name
    deadline = _deadline_after(timeout)
    _log_start(command, cwd)
    with (
        _input_file(stdin) as input_file,
        _watchdog() as watch,
        _spawn(
            command,
            cwd=cwd,
            env=env,
            stdin=input_file,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as child,
    ):
        try:
            watch(child.pid)
            stdout, stderr = _wait_for_output(child, deadline)
        except TimedOutError:
            raise CommandError(f"{name} did not answer in {timeout} s") from None
        finally:
            child.kill()
    if child.returncode:
        logger.debug("%s exited with status %d", name, child.returncode)
        raise CommandError(f"{name} failed", stderr.decode(errors="replace"))
    return os.fsdecode(stdout)


def stream(
    command: Command,
    log: Log,
    *,
    shown: Command | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    interrupt_first: bool = True,
) -> None:
    """Run a long command, and pass each line of its output to `log` as it comes.

    If `command` only wraps the one that the user cares about, give that one as `shown`, for the
    log and for errors. `interrupt_first` is as for `running`. Raises CommandError or TimedOutError.
    """
    shown = shown or command
    deadline = _deadline_after(timeout)
    log(f"+ {_as_shell_text(shown)}")

    status = None
    log_errors: list[OSError] = []
    with running(
        command,
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        watched=True,
        interrupt_first=interrupt_first,
    ) as child:
        output = cast(IO[bytes], child.stdout)
        # The output is read in a thread, because a daemon that the command leaves behind can hold
        # the pipe open for ever.
        reader = threading.Thread(target=_copy_lines, args=(output, log, log_errors), daemon=True)
        reader.start()
        while status is None and not log_errors and not _has_passed(deadline):
            cancelling.raise_if_cancelled()
            # The output nearly always ends with the command. Waiting for that is cheaper, since
            # a wait for a process with a time limit wakes up eight times meanwhile.
            reader.join(cancelling.POLL_SECONDS)
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(0 if reader.is_alive() else cancelling.POLL_SECONDS)
    reader.join(_GRACE_SECONDS)
    if not reader.is_alive():
        output.close()

    if log_errors:
        raise log_errors[0]
    if status is None:
        raise TimedOutError("the time limit passed")
    if status:
        raise CommandError(f"{Path(shown[0]).name} failed with exit status {status}")


def interact(command: Command, *, cwd: Path | None, env: Mapping[str, str]) -> int:
    """Run a program with gpuwheel's own input and output, and return its exit status."""
    _log_start(command, cwd)
    with _spawn(command, cwd=cwd, env=env) as child:
        # Ctrl-C is meant for the program, which gets it too.
        callers_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return child.wait()
        finally:
            signal.signal(signal.SIGINT, callers_handler)
            child.kill()


@contextlib.contextmanager
def running(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: int = subprocess.DEVNULL,
    stdout: int = subprocess.DEVNULL,
    watched: bool = False,
    interrupt_first: bool = True,
) -> Iterator[Child]:
    """Start a program, and end it and all of its descendants when the block ends.

    A `watched` program ends even if gpuwheel is killed. Any other must notice that by itself, from
    its input being closed. Its stderr goes wherever its stdout goes. With `interrupt_first` it gets
    a few seconds to end by itself before it is killed.
    """
    _log_start(command, cwd)
    with _watchdog(enabled=watched) as watch:
        child = _spawn(
            command,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            watch(child.pid)
            yield child
        finally:
            _end_with_descendants(child, interrupt_first=interrupt_first)
            logger.debug("%s ended with status %d", Path(command[0]).name, child.returncode)


def decode_line(line: bytes) -> str:
    """Decode a line of output as a terminal would leave it: without colours or overwritten text."""
    text = _TERMINAL_ESCAPES.sub("", line.decode(errors="replace"))
    return text.rstrip().rpartition("\r")[2]


def _as_shell_text(command: Command) -> str:
    return shlex.join(str(word) for word in command)


def _log_start(command: Command, cwd: Path | None) -> None:
    """Log the command line. The environment is left out, because that is where secrets travel."""
    logger.debug("running %s%s", _as_shell_text(command), f" (in {cwd})" if cwd else "")


def _deadline_after(timeout: float | None) -> float | None:
    return time.monotonic() + timeout if timeout else None


def _has_passed(deadline: float | None) -> bool:
    return deadline is not None and time.monotonic() > deadline


def _spawn(command: Command, **options: Any) -> Child:
    try:
        return subprocess.Popen(command, **options)
    except OSError as error:
        raise CommandError(f"cannot run {Path(command[0]).name}", error.strerror or "") from None


@contextlib.contextmanager
def _input_file(text: str) -> Iterator[IO[bytes] | int]:
    """Give a program its input as a file, since writing to a pipe could block."""
    if not text:
        yield subprocess.DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.seek(0)
        yield file


def _wait_for_output(child: Child, deadline: float | None) -> tuple[bytes, bytes]:
    """Wait in short steps, so that the wait can be cancelled, and return stdout and stderr."""
    while not _has_passed(deadline):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=cancelling.POLL_SECONDS)
        cancelling.raise_if_cancelled()
    raise TimedOutError("the time limit passed")


def _copy_lines(output: IO[bytes], log: Log, errors: list[OSError]) -> None:
    """Pass every line to the log. If that fails, as on a full disk, add the error to `errors`."""
    try:
        for line in output:
            log(decode_line(line))
    except OSError as error:
        errors.append(error)


@contextlib.contextmanager
def _watchdog(*, enabled: bool = True) -> Iterator[Callable[[int], object]]:
    """Yield a function that takes the id of a process which must not outlive this one."""
    if not enabled or sys.platform != "linux":
        yield lambda pid: None
        return
    with _spawn(
        ["/bin/sh", "-c", _WATCHDOG_SCRIPT],
        cwd="/",
        env={},
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        pipe = cast(IO[bytes], watchdog.stdin)
        try:
            yield lambda pid: pipe.write(b"%d\n" % pid)
        finally:
            watchdog.kill()


def _end_with_descendants(child: Child, *, interrupt_first: bool) -> None:
    if sys.platform == "win32":
        import psutil

        with contextlib.suppress(psutil.Error):
            for descendant in psutil.Process(child.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    descendant.kill()
        child.kill()
    else:
        # An interrupt comes first, because ninja runs each compiler in a process group of its own,
        # and only ninja can end them.
        signals = [signal.SIGINT, signal.SIGKILL] if interrupt_first else [signal.SIGKILL]
        for signal_number in signals:
            with contextlib.suppress(
                ProcessLookupError, PermissionError, subprocess.TimeoutExpired
            ):
                os.killpg(child.pid, signal_number)
                child.wait(_GRACE_SECONDS)
    child.wait()
