"""The engine that drives a build through cibuildwheel, on a Windows host.

cibuildwheel has no Python API, so the engine writes it a configuration file and runs it.
"""

import os
import re
import shutil
import subprocess
import sys
import tokenize
import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import tomli_w

from gpuwheel.build.local import (
    Deadline,
    LocalEngine,
    front_end_options,
    run_before_build,
)
from gpuwheel.build.workspace import Workspace
from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError

# With their default values, these two settings would fetch packages.
_OFFLINE_SETTINGS = {"dependency-versions": "latest", "audit-command": ""}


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

        identifier = build_identifier(workspace, "win_amd64")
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


def build_identifier(workspace: Workspace, platform: str) -> str:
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
