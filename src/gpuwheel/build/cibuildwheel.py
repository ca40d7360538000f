"""The two engines that drive a build through cibuildwheel: in a container, and on a Windows host.

cibuildwheel has no Python API, so each of them writes it a configuration file and runs it.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tokenize
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

import tomli_w

from gpuwheel.build.local import (
    FRONT_END,
    Deadline,
    LocalEngine,
    front_end_options,
    run_before_build,
)
from gpuwheel.build.workspace import Workspace
from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import Command
from gpuwheel.runners.base import PROJECT_PATH, CommandLine, DirectoryCopy, RunRequest
from gpuwheel.runners.container import ContainerRunner
from gpuwheel.toolchains.toolchain import Toolchain

# With their default values, these two settings would fetch packages.
_OFFLINE_SETTINGS = {"dependency-versions": "latest", "audit-command": ""}
_BEFORE_BUILD = 'bash -ec "$GPUWHEEL_BEFORE_BUILD"'


@dataclass(frozen=True)
class CibuildwheelInContainer:
    """Builds in a container that has the toolchain, but no network and nothing else of the host."""

    runner: ContainerRunner
    is_container = True

    @property
    def name(self) -> str:
        return self.runner.name

    def check_can_start(self) -> None:
        self.runner.check_can_start()

    def build_wheel(self, workspace: Workspace, repair_command: list[str]) -> None:
        """Have cibuildwheel build and repair the wheel, in a container with our options."""
        request = self._build_request(workspace)
        arch = workspace.toolchain.request.arch
        repair = ""
        if repair_command:
            repair = shlex.join(repair_command) + " -w {dest_dir} {wheel}"
        # The user's CIBW_* variables would override our settings, and GITHUB_* change its output.
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("CIBW_", "GITHUB_"))
        }
        # The runner removes the container, once it has fetched what a failed build left there.
        env["CIBW_DEBUG_KEEP_CONTAINER"] = "1"
        with self.runner.create_arguments(request) as create_arguments:
            settings = {
                "container-engine": {
                    "name": self.name,
                    "create-args": create_arguments,
                    "disable-host-mount": True,
                },
                f"manylinux-{arch}-image": request.image,
                "build-frontend": {"name": "build", "args": front_end_options(workspace)},
                "before-build": _BEFORE_BUILD,
                "repair-wheel-command": repair,
            }
            _run_cibuildwheel(
                workspace,
                _build_identifier(workspace, f"manylinux_{arch}"),
                settings,
                env={**env, **request.secrets},
                timeout=workspace.timeout,
            )

    def build_sdist(self, workspace: Workspace) -> None:
        """Run the front end in a container directly, since cibuildwheel makes only wheels."""
        output = f"--outdir={workspace.inner(workspace.output)}"
        command = [FRONT_END, *front_end_options(workspace), "--sdist", output]
        self.run_commands(replace(workspace, before_build=()), [command])

    def run_commands(self, workspace: Workspace, commands: Sequence[Command]) -> None:
        # The shell echoes each command, as the log of a local build does.
        lines = [_BEFORE_BUILD, f"cd {shlex.quote(workspace.inner(workspace.working_directory))}"]
        lines += ["set -x", *(shlex.join(map(str, command)) for command in commands)]
        request = self._build_request(workspace)
        request = replace(
            request,
            command=["bash", "-ec", "\n".join(lines)],
            copy_in=(DirectoryCopy(workspace.project, PROJECT_PATH),),
            copy_out=(*request.copy_out, _copy_of(workspace, workspace.output)),
            timeout=workspace.timeout,
        )
        self.runner.stream(request, workspace.log)

    def run_python(self, workspace: Workspace, script: str) -> str:
        command = [str(workspace.toolchain.python), "-I", "-c", script]
        return self.runner.capture(replace(self._request(workspace), command=command))

    def open_shell(
        self, workspace: Workspace, command: Command, *, terminal: bool
    ) -> AbstractContextManager[CommandLine]:
        # cibuildwheel puts this directory first, so a kept build tree names its Python.
        python_directory = f"{workspace.toolchain.manylinux_python_home}/bin"
        request = self._request(workspace)
        path = f"{python_directory}:{request.variables['PATH']}"
        request = replace(
            request,
            command=["bash", "-ec", f'{workspace.container_start}\nexec "$@"', "-", *command],
            directory=workspace.inner(workspace.working_directory),
            variables={**request.variables, "PATH": path},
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

    def _build_request(self, workspace: Workspace) -> RunRequest:
        """Describe the container for a build, which also gets `before-build`.

        Variables go through the container's options, because a shell would read cibuildwheel's
        `environment` setting. So does the script, in which cibuildwheel would replace any word in
        braces.
        """
        request = self._request(workspace)
        lines = [
            workspace.container_start,
            f"mkdir -p {shlex.quote(workspace.inner(workspace.build_tree))}",
            f"cd {shlex.quote(workspace.inner(workspace.working_directory))}",
            *(f"(\n{command}\n)" for command in workspace.before_build),
        ]
        trees = tuple(_copy_of(workspace, tree) for tree in workspace.trees)
        return replace(
            request,
            variables={**request.variables, "GPUWHEEL_BEFORE_BUILD": "\n".join(lines)},
            salvage=trees,
            copy_out=trees if workspace.wants_trees else (),
        )


def _copy_of(workspace: Workspace, directory: Path) -> DirectoryCopy:
    return DirectoryCopy(directory, workspace.inner(directory))


class CibuildwheelOnWindows(LocalEngine):
    """Builds wheels on a Windows host with cibuildwheel, in the toolchain's own environment.

    cibuildwheel makes an environment under a long and random path, which would show in compilers'
    command lines. That one is removed before the build, so the next Python on PATH takes its place.
    """

    name = "cibuildwheel"

    def build_wheel(self, workspace: Workspace, repair_command: list[str]) -> None:
        """Run `before-build`, and have cibuildwheel build and repair the wheel."""
        deadline = Deadline.after(workspace.timeout)
        run_before_build(workspace, deadline)

        identifier = _build_identifier(workspace, "win_amd64")
        repair = subprocess.list2cmdline(["delvewheel", *repair_command[1:]])
        settings = {
            "build-frontend": {"name": "build[uv]", "args": front_end_options(workspace)},
            "environment": (
                'GPUWHEEL_UNUSED_ENV="$VIRTUAL_ENV" VIRTUAL_ENV="" '
                'PYTHONPATH="$GPUWHEEL_PYTHONPATH"'
            ),
            "before-build": 'rmdir /s /q "%GPUWHEEL_UNUSED_ENV%"',
            "repair-wheel-command": repair + ' -w "{dest_dir}" "{wheel}"',
        }
        env = {
            **workspace.make_private_directories(),
            **workspace.variables,
            **workspace.secrets,
            "CIBW_CACHE_PATH": str(_make_cache_with_locked_python(workspace, identifier)),
            "UV_CONFIG_FILE": str(_write_offline_uv_settings(workspace)),
            "UV_CACHE_DIR": str(workspace.toolchain.root / "uv"),
        }
        # Python has to import cibuildwheel from wherever it did for gpuwheel. The build itself
        # gets its own value back.
        env["GPUWHEEL_PYTHONPATH"] = env.get("PYTHONPATH", "")
        env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        _run_cibuildwheel(workspace, identifier, settings, env=env, timeout=deadline.seconds_left)


def _write_offline_uv_settings(workspace: Workspace) -> Path:
    """Write settings under which cibuildwheel can install its own tools only from the lock."""
    path = workspace.directory / "uv.toml"
    settings = {"no-index": True, "find-links": [str(workspace.toolchain.wheels)]}
    path.write_text(tomli_w.dumps(settings), "utf-8")
    return path


def _make_cache_with_locked_python(workspace: Workspace, identifier: str) -> Path:
    """Make a cache for cibuildwheel that has our Python where it would put one from NuGet."""
    platforms = resources.files("cibuildwheel").joinpath("resources/build-platforms.toml")
    configurations = tomllib.loads(platforms.read_text("utf-8"))["windows"]["python_configurations"]
    versions = {row["identifier"]: row["version"] for row in configurations}
    if identifier not in versions:
        raise GpuwheelError(f"cibuildwheel does not know {identifier}", tip="Use --engine local.")

    toolchain = workspace.toolchain
    package = "python-freethreaded" if toolchain.request.python.endswith("t") else "python"
    cache = workspace.directory / "cibuildwheel"
    tools = cache / f"nuget-cpython/{package}.{versions[identifier]}/tools"
    tools.mkdir(parents=True)
    # A virtual environment's python.exe is a launcher, which finds the real one by pyvenv.cfg.
    shutil.copy(toolchain.python, tools)
    shutil.copy(toolchain.root / "venv/pyvenv.cfg", tools)
    return cache


def _build_identifier(workspace: Workspace, platform: str) -> str:
    """Return cibuildwheel's name for the build, as in "cp312-win_amd64"."""
    python = workspace.toolchain.request.python.replace(".", "")
    return f"cp{python}-{platform}"


def _run_cibuildwheel(
    workspace: Workspace,
    identifier: str,
    settings: Mapping[str, object],
    *,
    env: Mapping[str, str],
    timeout: float | None,
) -> None:
    """Run cibuildwheel on the host, for one wheel."""
    config = workspace.directory / "cibuildwheel.toml"
    document = {"tool": {"cibuildwheel": {**settings, **_OFFLINE_SETTINGS}}}
    config.write_text(tomli_w.dumps(document), "utf-8")
    _recode_setup_py(workspace.working_directory / "setup.py")
    command = [sys.executable, "-P", "-m", "cibuildwheel", f"--config-file={config}"]
    command += [f"--only={identifier}", f"--output-dir={workspace.output}"]
    command.append(str(workspace.working_directory.resolve()))
    process.stream(command, workspace.log, cwd=workspace.project, env=env, timeout=timeout)


def _recode_setup_py(path: Path) -> None:
    """Rewrite the copy's setup.py in UTF-8, the only encoding in which cibuildwheel can read it."""
    try:
        with tokenize.open(path) as file:
            text = file.read()
    except (OSError, SyntaxError, UnicodeDecodeError):
        return  # There is none, or Python itself will say what is wrong with it.
    if not file.encoding.startswith("utf-8"):
        path.write_text(re.sub(r"coding[:=][ \t]*[-\w.]+", "coding: utf-8", text, count=1), "utf-8")
