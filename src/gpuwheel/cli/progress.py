"""Show a long command's progress: live on a terminal, and as plain lines anywhere else."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from gpuwheel.cli.options import in_ci
from gpuwheel.cli.output import Output, plain
from gpuwheel.core.progress import Progress

# Some CI services end a job that has been silent for ten minutes.
_LONGEST_SILENCE_SECONDS = 60


@contextlib.contextmanager
def showing_progress(output: Output, *, verbose: bool = False) -> Iterator[Progress]:
    """Yield the kind of progress display that suits where stderr goes."""
    console = output.errors
    if verbose or output.debug or in_ci() or not console.is_terminal:
        yield LineProgress(console, verbose=verbose)
        return
    progress = _LiveProgress(console)
    with Live(progress, console=console, transient=True, refresh_per_second=8):
        yield progress


class LineProgress:
    """Prints a line for each step, and the programs' output only if verbose or long silent."""

    def __init__(self, console: Console, *, verbose: bool) -> None:
        self._console = console
        self._verbose = verbose
        self._started_at = time.monotonic()
        self._last_printed_at = self._started_at

    def announce(self, text: str) -> None:
        self._print(text)

    def step(self, subject: str, doing: str) -> None:
        self._print(f"{subject}: {doing}")

    def line(self, text: str, subject: str = "") -> None:
        silence = time.monotonic() - self._last_printed_at
        if self._verbose or silence > _LONGEST_SILENCE_SECONDS:
            self._print(f"  {subject} | {text}" if subject else f"  {text}")

    def warn(self, subject: str, text: str) -> None:
        self.step(subject, f"warning: {text}")

    def done(self, subject: str, outcome: str) -> None:
        self.step(subject, outcome)

    def _print(self, text: str) -> None:
        self._last_printed_at = time.monotonic()
        elapsed = _minutes_and_seconds(self._last_printed_at - self._started_at)
        self._console.print(plain(f"[{elapsed}] {text}"))


@dataclass
class _Activity:
    """What the live display shows for one subject."""

    started_at: float = field(default_factory=time.monotonic)
    doing: str = ""
    last_line: str = ""

    def heading(self, subject: str) -> Text:
        elapsed = _minutes_and_seconds(time.monotonic() - self.started_at)
        return plain(f"{subject}: {self.doing} ({elapsed})")


class _LiveProgress:
    """Shows a spinner and the latest line of output for each subject that is at work.

    Other threads add and remove subjects at any time, so the dictionary is copied before it is
    iterated.
    """

    def __init__(self, console: Console) -> None:
        self._console = console
        self._spinner = Spinner("dots")
        self._activities: dict[str, _Activity] = {}

    def announce(self, text: str) -> None:
        self._console.print(plain(text))

    def step(self, subject: str, doing: str) -> None:
        activity = self._activities.setdefault(subject, _Activity())
        activity.doing = doing
        activity.last_line = ""

    def line(self, text: str, subject: str = "") -> None:
        activities = self._activities.copy()
        newest_subject = next(reversed(activities), "")
        activity = activities.get(subject or newest_subject)
        if activity and text.strip():
            activity.last_line = text.strip()

    def warn(self, subject: str, text: str) -> None:
        self._console.print(plain(f"{subject}: warning: {text}", "yellow"))

    def done(self, subject: str, outcome: str) -> None:
        activity = self._activities.pop(subject, _Activity())
        activity.doing = outcome
        self._console.print(activity.heading(subject))

    def __rich__(self) -> Group:
        """Draw the display. rich calls this for every frame."""
        spinner = Text(str(self._spinner.render(time.monotonic())))
        rows = []
        for subject, activity in self._activities.copy().items():
            rows.append(spinner + " " + activity.heading(subject))
            rows.append(plain(f"  {activity.last_line}"[: self._console.width - 1], "dim"))
        return Group(*rows) if rows else Group(spinner)


def _minutes_and_seconds(seconds: float) -> str:
    minutes, remainder = divmod(int(seconds), 60)
    return f"{minutes}:{remainder:02}"
