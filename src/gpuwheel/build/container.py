"""The engine that builds in a container, with the commands that the local engine runs."""

import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.build.cibuildwheel import build_identifier
from gpuwheel.build.local import UNREPAIRED, front_end, refuse_pure_wheel
from gpuwheel.build.repair import REPAIR_VARIABLES
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.process import Command
from gpuwheel.runners.base import PROJECT_PATH, CommandLine, DirectoryCopy, Mount, RunRequest
from gpuwheel.runners.container import ContainerRunner
from gpuwheel.toolchains.toolchain import Toolchain

# The project comes in and a finished file goes out through these two mounts. That costs far less
# than the engine's `cp`, and gives the project's copy to the container's own user.
_SOURCE_PATH = "/opt/gpuwheel/source"
_DELIVERY_PATH = "/opt/gpuwheel/delivery"
_BEFORE_BUILD = 'bash -ec "$GPUWHEEL_BEFORE_BUILD"'


@dataclass(frozen=True)
class ContainerBuildEngine:
    """Builds in a container that has the toolchain, but no network and nothing else of the host."""

    runner: ContainerRunner
    is_container = True

    @property
    def name(self) -> str:
        return self.runner.name

    def check_can_start(self) -> None:
        self.runner.check_can_start()

    def wheel_command(self, workspace: Workspace) -> tuple[Workspace, Command]:
        python = Path(workspace.toolchain.manylinux_python_home, "bin/python")
        output = workspace.directory / UNREPAIRED
        return front_end(_as_in_cibuildwheel(workspace), python, "--wheel", output)

    def build_wheel(self, workspace: Workspace, repair_command: list[str]) -> None:
        """Run `before-build`, the front end and the repair tool in one container."""
        workspace, command = self.wheel_command(workspace)
        built = workspace.inner(workspace.directory / UNREPAIRED)
        deliver = f"cp {built}/*.whl {_DELIVERY_PATH}"
        if repair_command:
            settings = [f"{name}={value}" for name, value in REPAIR_VARIABLES.items()]
            repair = shlex.join(["env", *settings, *repair_command, "-w", _DELIVERY_PATH])
            # A pure wheel is delivered as it is, since the repair tool would only fail on it.
            is_pure = f"test -e {built}/*-none-any.whl"
            deliver = f"if {is_pure}; then {deliver}; else {repair} {built}/*.whl; fi"
        self._run(_with_delivery(workspace), [_as_line(command), deliver])
        (wheel,) = workspace.output.glob("*.whl")
        refuse_pure_wheel(wheel)

    def build_sdist(self, workspace: Workspace) -> None:
        python = workspace.toolchain.python
        workspace, command = front_end(workspace, python, "--sdist", workspace.output)
        deliver = f"cp {workspace.inner(workspace.output)}/*.tar.gz {_DELIVERY_PATH}"
        self._run(_with_delivery(replace(workspace, before_build=())), [_as_line(command), deliver])

    def run_commands(self, workspace: Workspace, commands: Sequence[Command]) -> None:
        self._run(workspace, [_as_line(command) for command in commands], fetch=[workspace.output])

    def run_python(self, workspace: Workspace, script: str) -> str:
        command = [str(workspace.toolchain.python), "-I", "-c", script]
        return self.runner.capture(replace(self._request(workspace), command=command))

    def open_shell(
        self, workspace: Workspace, command: Command, *, terminal: bool
    ) -> AbstractContextManager[CommandLine]:
        request = replace(
            self._request(_with_wheels_python_first(workspace)),
            command=["bash", "-ec", f'{workspace.container_start}\nexec "$@"', "-", *command],
            directory=workspace.inner(workspace.working_directory),
            copy_in=tuple(_copy_of(workspace, tree) for tree in workspace.trees if tree.exists()),
            terminal=terminal,
        )
        return self.runner.open(request)

    def runner_for(self, toolchain: Toolchain) -> ContainerRunner:
        return self.runner

    def _request(self, workspace: Workspace) -> RunRequest:
        request = workspace.toolchain.run_request(self.runner, workspace.log, workspace.variables)
        mounts = (*request.mounts, *workspace.mounts)
        return replace(request, secrets=workspace.secrets, mounts=mounts)

    def _run(self, workspace: Workspace, lines: Sequence[str], fetch: Sequence[Path] = ()) -> None:
        """Run `before-build` and these lines of bash in a new container's copy of the project.

        `fetch` names the directories of the workspace to copy out after a success.
        """
        script = [
            f"mkdir -p {PROJECT_PATH} {shlex.quote(workspace.inner(workspace.build_tree))}",
            f"cp -RP --preserve=mode,timestamps {_SOURCE_PATH}/. {PROJECT_PATH}",
            f"cd {shlex.quote(workspace.inner(workspace.working_directory))}",
            _BEFORE_BUILD,
            "set -x",  # The shell echoes each command, as the log of a local build does.
            *lines,
            "exit",  # Else the last command would replace the shell, which reaps orphans.
        ]
        before_build = [workspace.container_start]
        before_build += [f"(\n{command}\n)" for command in workspace.before_build]
        if workspace.wants_trees:
            fetch = [*workspace.trees, *fetch]

        request = self._request(workspace)
        request = replace(
            request,
            command=["bash", "-ec", "\n".join(script)],
            variables={**request.variables, "GPUWHEEL_BEFORE_BUILD": "\n".join(before_build)},
            mounts=(*request.mounts, _source_mount(workspace)),
            salvage=tuple(_copy_of(workspace, tree) for tree in workspace.trees),
            copy_out=tuple(_copy_of(workspace, directory) for directory in fetch),
            timeout=workspace.timeout,
        )
        self.runner.stream(request, workspace.log)


def _as_line(command: Command) -> str:
    return shlex.join(map(str, command))


def _copy_of(workspace: Workspace, directory: Path) -> DirectoryCopy:
    return DirectoryCopy(directory, workspace.inner(directory))


def _source_mount(workspace: Workspace) -> Mount:
    """Show the project's copy to the container's root, who may be another user on the host.

    The project's own files are readable to all already. These two follow the user's umask.
    """
    workspace.project.chmod(0o755)
    if (workspace.project / ".git").is_dir():
        workspace.share(workspace.project / ".git")
    return Mount(workspace.project, _SOURCE_PATH)


def _with_delivery(workspace: Workspace) -> Workspace:
    """Let the container put files into the workspace's `output`.

    Such a file may belong to root. The user can still read and remove it, as the directory's owner.
    """
    workspace.output.mkdir(exist_ok=True)
    mount = replace(workspace.share(workspace.output, writable=True), inner_path=_DELIVERY_PATH)
    return workspace.adding({}, [mount])


def _with_wheels_python_first(workspace: Workspace) -> Workspace:
    """Put the Python that builds wheels first on PATH, by the path that build trees record."""
    directory = f"{workspace.toolchain.manylinux_python_home}/bin"
    return workspace.adding({"PATH": f"{directory}:{workspace.variables['PATH']}"})


def _as_in_cibuildwheel(workspace: Workspace) -> Workspace:
    """Give a wheel's build cibuildwheel's variables, by which projects tell a release build."""
    platform = f"manylinux_{workspace.toolchain.request.arch}"
    variables = {
        "CIBUILDWHEEL": "1",
        "CIBUILDWHEEL_BUILD_IDENTIFIER": build_identifier(workspace, platform),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
    }
    # The matrix's `env` wins.
    return _with_wheels_python_first(workspace.adding({**variables, **workspace.variables}))
