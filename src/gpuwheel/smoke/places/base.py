"""What a place must do, and what it is given for that."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from gpuwheel.core.findings import Finding
from gpuwheel.core.process import Log
from gpuwheel.matrix.load import Matrix
from gpuwheel.runners.base import CommandLine
from gpuwheel.smoke.machines import describe_this_machine
from gpuwheel.smoke.payload.devices import Device
from gpuwheel.smoke.under_test import WheelUnderTest

AGENT_LOADER = "import sys;exec(eval(sys.stdin.buffer.readline()))"
"""The program that a place runs by `python -c`. It reads the agent's source from stdin.

In double quotes, it means the same to sh, cmd.exe and PowerShell.
"""

SETUP_SECONDS = 1200
"""The time that a kit may take to travel and be installed, on top of the tests' own limit."""


class Place(Protocol):
    """Somewhere to start a Python."""

    @property
    def name(self) -> str:
        """The place's name in messages."""

    def open(self, under_test: WheelUnderTest) -> contextlib.AbstractContextManager[CommandLine]:
        """Give the command line that runs AGENT_LOADER there, for the caller to start.

        This may raise UnfitError if the place cannot run this wheel. Nothing is left running after
        the block.
        """


@dataclass(frozen=True, kw_only=True)
class PlaceContext:
    """What the places need to know of a smoke run."""

    matrix: Matrix
    timeout: int
    image: str | None
    """The value of --image."""
    log: Log
    cleanup: contextlib.ExitStack
    """It holds whatever a place must keep open until every task has ended."""


@dataclass(frozen=True)
class TaskQueue:
    """Tasks that compete for the same hardware, of which only `width` run at once."""

    name: str
    width: int = 1


THIS_MACHINE = TaskQueue("this machine")
"""The queue that the places on this machine share, so that their tests don't share a GPU."""


@dataclass(frozen=True)
class SmokeTask:
    """One wheel to test at one place."""

    under_test: WheelUnderTest
    place: Place
    queue: TaskQueue
    must_run: bool = False
    """Whether the matrix says that the place can run the wheel, so that "not-run" is an error."""

    @property
    def name(self) -> str:
        """The task's name in the progress display, as in "linux-x86_64-cu130 on slurm sm_90"."""
        words = [self.under_test.cell.id]
        if self.place.name != "local":
            words += ["on", self.place.name]
        if self.under_test.only_chip:
            words.append(str(self.under_test.only_chip))
        if str(self.under_test.pair):
            words += ["with", str(self.under_test.pair)]
        return " ".join(words)


@dataclass
class PlaceSchedule:
    """The tasks for one value of --on, and a finding for each wheel that got none."""

    tasks: list[SmokeTask] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def one_task_each(
        cls, wheels: Iterable[WheelUnderTest], place: Place, queue: TaskQueue
    ) -> "PlaceSchedule":
        """Send every wheel to the place, where the machine will say which ones it can run."""
        return cls([SmokeTask(under_test, place, queue) for under_test in wheels])


def require_device_here(under_test: WheelUnderTest) -> list[Device]:
    """Return the devices of this machine to test the wheel on, or raise UnfitError if it has none.

    A place calls this before it installs a toolchain or builds an image, which would be in vain.
    """
    return describe_this_machine([under_test.cell.backend]).devices_for(under_test.job)
