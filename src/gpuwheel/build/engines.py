"""What `--engine` chooses: who drives the build of a wheel, and where its commands run."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Sequence
from typing import Protocol

from gpuwheel.build.cibuildwheel import CibuildwheelOnWindows
from gpuwheel.build.container import ContainerBuildEngine
from gpuwheel.build.local import LocalEngine
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.errors import EngineError, GpuwheelError
from gpuwheel.core.process import Command
from gpuwheel.runners import container
from gpuwheel.runners.base import CommandLine, Runner
from gpuwheel.runners.engines import ENGINE_NAMES
from gpuwheel.toolchains.toolchain import Toolchain

logger = logging.getLogger(__name__)

ENGINE_CHOICES = ("auto", "local", *ENGINE_NAMES)


class BuildEngine(Protocol):
    """A way to build in a workspace. Engines that use fixed paths all give the same bytes.

    After a failure, the workspace's `trees` hold what the build has left in them.
    """

    @property
    def name(self) -> str:
        """The engine's name in messages, build records and cache keys."""

    @property
    def is_container(self) -> bool:
        """Whether its builds run in a container."""

    def check_can_start(self) -> None:
        """Raise `EngineError` if the engine cannot run anything. This may start a container."""

    def wheel_command(self, workspace: Workspace) -> tuple[Workspace, Command]:
        """Return the workspace and the front end's command with which `build_wheel` compiles.

        Given to `run_commands`, they make the same calls of the compilers.
        """

    def build_wheel(self, workspace: Workspace, repair_command: list[str]) -> None:
        """Compile and repair the project, leaving one wheel in the workspace's `output`.

        The engine adds the wheel and the output directory to `repair_command`. If that command is
        empty, the wheel is not repaired.
        """

    def build_sdist(self, workspace: Workspace) -> None:
        """Leave one source archive in the workspace's `output`."""

    def run_commands(self, workspace: Workspace, commands: Sequence[Command]) -> None:
        """Run `before-build` and then these commands, which fill the workspace's `output`."""

    def open_shell(
        self, workspace: Workspace, command: Command, *, terminal: bool
    ) -> contextlib.AbstractContextManager[CommandLine]:
        """Give a command line that runs a command where a build would, for a user to talk to."""

    def run_python(self, workspace: Workspace, script: str) -> str:
        """Run a Python script where a build would run, and return what it prints."""

    def runner_for(self, toolchain: Toolchain) -> Runner:
        """Return the runner that isolates a command as this engine isolates a build."""


@contextlib.contextmanager
def open_engine(name: str) -> Iterator[BuildEngine]:
    """Yield the engine for one of ENGINE_CHOICES. This starts no container.

    "auto" is the first container engine that answers, or else the local engine. On a Windows host
    it is cibuildwheel.
    """
    with contextlib.ExitStack() as cleanup:
        engine = _choose_engine(name, cleanup)
        logger.debug("--engine %s: using %s", name, engine.name)
        yield engine


def _choose_engine(name: str, cleanup: contextlib.ExitStack) -> BuildEngine:
    if name == "local":
        return LocalEngine()
    if sys.platform == "win32":
        if name == "auto":
            return CibuildwheelOnWindows()
        raise GpuwheelError(f"{name} builds only on a Linux host", tip="Leave --engine out.")
    try:
        return ContainerBuildEngine(cleanup.enter_context(container.connect(name)))
    except EngineError as error:
        if name == "auto":
            return LocalEngine()
        error.tip = "Start it, or build without it by --engine local."
        raise
