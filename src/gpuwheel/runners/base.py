"""What a runner is asked to do, and what every runner can do."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gpuwheel.backends.base.devices import DeviceAccess
from gpuwheel.core.process import Command, Log

PROJECT_PATH = "/project"
"""Where a build with fixed paths sees the project. It is where cibuildwheel puts it."""


@dataclass(frozen=True)
class Mount:
    """A file or directory of the host, shown to the command at another path."""

    host_path: Path
    inner_path: str
    writable: bool = False


@dataclass(frozen=True)
class DirectoryCopy:
    """A directory whose contents are copied to or from the place where the command runs.

    A container's root user would leave files in a writable mount that the user cannot remove.
    Copies belong to the user.
    """

    host_path: Path
    inner_path: str


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """A command, with all that it is to see.

    Paths are as the command sees them, except for each `host_path`. A request may be made without
    its command, and completed by `dataclasses.replace`.
    """

    command: Command = ()
    directory: str | Path | None = None
    """The working directory. None leaves the choice to the runner."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """The environment. Nothing of the user's is added, though an image adds its own variables."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Further variables, whose values never appear on a command line. They win over `variables`."""
    mounts: tuple[Mount, ...] = ()
    hidden: tuple[str, ...] = ()
    """Paths of the host that the sandbox leaves out. A container sees none of the host anyway."""
    links: Mapping[str, str] = field(default_factory=dict)
    """The target of each symbolic link that the sandbox makes, by its path."""
    copy_in: tuple[DirectoryCopy, ...] = ()
    copy_out: tuple[DirectoryCopy, ...] = ()
    """Directories to fetch after the command has succeeded."""
    salvage: tuple[DirectoryCopy, ...] = ()
    """Directories to fetch from a container, as far as they exist, after the command has failed."""
    timeout: float | None = None
    """The time limit, in seconds."""

    # Only a container has a use for the rest. Outside one, a command has the host's network and
    # devices, and runs as the user.
    image: str | None = None
    network: bool = False
    """Whether the container shares the host's network. Otherwise it has none."""
    devices: DeviceAccess | None = None
    skip_entrypoint: bool = False
    """Whether to bypass the image's entry point, which in vendors' images prints a banner."""
    terminal: bool = False
    """Whether the command gets a terminal, as a shell that a user types into needs."""
    as_root: bool = False
    """Whether to run as root even if the image names another user."""


@dataclass(frozen=True)
class CommandLine:
    """A program to start on the host, which runs a request and passes stdin and stdout through."""

    command: Command
    env: Mapping[str, str] = field(repr=False)
    cwd: Path | None = None


class Runner(Protocol):
    """A way to run commands.

    A command that fails raises `CommandError`. If the fault is a container engine's and not the
    command's, it raises `EngineError`. Nothing that a command started is left running afterwards.
    """

    @property
    def name(self) -> str:
        """The runner's name in messages."""

    @property
    def is_container(self) -> bool:
        """Whether a command runs in the request's image, cut off from the host."""

    @property
    def fixed_paths(self) -> bool:
        """Whether a command can see the same paths on every machine, by way of mounts.

        Compilers write paths into what they make. Only with fixed paths do equal sources give
        equal bytes, and can one cell reuse another's objects.
        """

    def stream(self, request: RunRequest, log: Log) -> None:
        """Run a long command, and hand each line of its output to the log as it comes.

        It raises `TimedOutError` if the request's time limit passes.
        """

    def capture(self, request: RunRequest) -> str:
        """Run a short command and return its stdout."""

    def open(self, request: RunRequest) -> AbstractContextManager[CommandLine]:
        """Give a command line that runs the request, for a caller that talks to it through stdin.

        The caller starts it within the block, and enforces any time limit.
        """
