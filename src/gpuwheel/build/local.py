"""The local engine, which runs the build front end itself and needs no container and no root."""

import shutil
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.build.diagnosis import BuildStoppedError
from gpuwheel.build.repair import REPAIR_VARIABLES
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.process import Command
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.runners.base import CommandLine, Mount, Runner, RunRequest
from gpuwheel.runners.sandbox import local_runner
from gpuwheel.toolchains.toolchain import Toolchain

FRONT_END = "pyproject-build"
"""The program of pypa/build. A project's own build.py would shadow `python -m build`."""

UNREPAIRED = "built"
"""The directory of a workspace in which the front end leaves its wheel."""

_FRONT_END_SCRIPT = Path(__file__).with_name("front_end_main.py")


def front_end_options(workspace: Workspace) -> list[str]:
    """Return the options that the front end gets from every engine."""
    # The toolchain already holds the locked requirements, and a build is not to fetch others.
    return ["--no-isolation", *(f"--config-setting={text}" for text in workspace.config_settings)]


def front_end(
    workspace: Workspace, python: Path, kind_option: str, output: Path
) -> tuple[Workspace, Command]:
    """Return the command that builds a wheel or an sdist, and the workspace that it needs.

    Each engine must name its Python by the same path, which shows in a PyTorch extension's bytes.
    """
    command: list[str | Path] = [workspace.toolchain.program(FRONT_END)]
    command += [*front_end_options(workspace), kind_option]
    command.append(f"--outdir={workspace.container_path(output)}")
    if workspace.toolchain.request.on_windows_host:
        return workspace, command  # Windows cannot fork.

    # The script has a directory to itself, since Python looks there first for its imports.
    directory = workspace.directory / "front-end"
    directory.mkdir(exist_ok=True)
    script = shutil.copyfile(_FRONT_END_SCRIPT, directory / _FRONT_END_SCRIPT.name)
    workspace = workspace.adding({}, [workspace.share(directory)])
    return workspace, [python, workspace.container_path(script), *command]


@dataclass(frozen=True)
class Deadline:
    """A time limit that several commands share."""

    end: float | None

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls(time.monotonic() + seconds if seconds else None)

    @property
    def seconds_left(self) -> float | None:
        return None if self.end is None else self.end - time.monotonic()


class LocalEngine:
    """Builds on this host: in the sandbox where that works, and otherwise with real paths."""

    name = "local"
    is_container = False

    def check_can_start(self) -> None:
        """Do nothing, since the host can always run a command."""

    def wheel_command(self, workspace: Workspace) -> tuple[Workspace, Command]:
        return _local_front_end(workspace, "--wheel", workspace.directory / UNREPAIRED)

    def build_wheel(self, workspace: Workspace, repair_command: list[str]) -> None:
        """Run `before-build`, the front end and the repair tool."""
        deadline = Deadline.after(workspace.timeout)
        run_before_build(workspace, deadline)

        _run(*self.wheel_command(workspace), deadline)
        unrepaired = workspace.directory / UNREPAIRED
        (wheel,) = unrepaired.glob("*.whl")
        refuse_pure_wheel(wheel)

        if repair_command:
            output = workspace.container_path(workspace.output)
            command: Command = [*repair_command, "-w", output, workspace.container_path(wheel)]
            _run(workspace.adding(REPAIR_VARIABLES), command, deadline)
        else:
            unrepaired.rename(workspace.output)

    def build_sdist(self, workspace: Workspace) -> None:
        workspace, command = _local_front_end(workspace, "--sdist", workspace.output)
        _run(workspace, command, Deadline.after(workspace.timeout))

    def run_commands(self, workspace: Workspace, commands: Sequence[Command]) -> None:
        deadline = Deadline.after(workspace.timeout)
        run_before_build(workspace, deadline)
        for command in commands:
            _run(workspace, command, deadline)

    def run_python(self, workspace: Workspace, script: str) -> str:
        runner = _runner(workspace)
        command: Command = [workspace.toolchain.python_for(runner), "-I", "-c", script]
        return runner.capture(_request(workspace, command))

    def open_shell(
        self, workspace: Workspace, command: Command, *, terminal: bool
    ) -> AbstractContextManager[CommandLine]:
        return _runner(workspace).open(_request(workspace, command))

    def runner_for(self, toolchain: Toolchain) -> Runner:
        return local_runner(fixed_paths=toolchain.fixed_paths)


def refuse_pure_wheel(wheel: Path) -> None:
    """Raise if the wheel is for any platform, since it then holds nothing of its cell."""
    name = WheelName.parse(wheel.name)
    if (name.abi, name.platform) == ("none", "any"):
        raise BuildStoppedError("the build made a pure Python wheel, so it compiled nothing")


def run_before_build(workspace: Workspace, deadline: Deadline) -> None:
    """Run the user's `before-build` commands in the project's copy."""
    for script in workspace.before_build:
        _run(workspace, workspace.toolchain.shell(script, workspace.directory), deadline)


def _local_front_end(
    workspace: Workspace, kind_option: str, output: Path
) -> tuple[Workspace, Command]:
    python = workspace.toolchain.python_for(_runner(workspace))
    return front_end(workspace, python, kind_option, output)


def _run(workspace: Workspace, command: Command, deadline: Deadline) -> None:
    request = replace(_request(workspace, command), timeout=deadline.seconds_left)
    _runner(workspace).stream(request, workspace.log)


def _runner(workspace: Workspace) -> Runner:
    return local_runner(fixed_paths=workspace.fixed_paths)


def _request(workspace: Workspace, command: Command) -> RunRequest:
    """Describe a command that runs in the project's copy, with the toolchain and the workspace."""
    variables = {**workspace.make_private_directories(), **workspace.variables}
    if not workspace.fixed_paths:
        # The cache may lie in a checkout, whose history is no input of this build.
        variables.setdefault("GIT_CEILING_DIRECTORIES", str(workspace.directory.parent))
    request = workspace.toolchain.run_request(_runner(workspace), workspace.log, variables)

    mounts = []
    if workspace.fixed_paths:
        for directory in (workspace.directory, workspace.project):
            inner_path = str(workspace.container_path(directory))
            mounts.append(Mount(directory, inner_path, writable=True))
    mounts += request.mounts
    if workspace.fixed_paths:
        # The sandbox already has the whole workspace.
        inside = workspace.container_path(workspace.directory)
        mounts += [
            mount for mount in workspace.mounts if not Path(mount.inner_path).is_relative_to(inside)
        ]

    return replace(
        request,
        command=command,
        directory=workspace.container_path(workspace.working_directory),
        secrets=workspace.secrets,
        mounts=tuple(mounts),
    )
