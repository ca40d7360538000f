"""Run an external's `command` and `test`, each in a new virtual environment.

Unlike a cell's build, they see the user's whole environment and the network, since they rely on
the machine's own compilers and on tools such as cibuildwheel.
"""

import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging import tags

from gpuwheel.build.diagnosis import diagnose
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import remove_tree
from gpuwheel.core.masking import mask_secrets
from gpuwheel.core.process import Command, CommandError, Log, TimedOutError, stream
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.matrix.external_table import HostOs
from gpuwheel.matrix.externals import External
from gpuwheel.toolchains import network, windows_host
from gpuwheel.toolchains.toolchain import passed_variables
from gpuwheel.wheelhouse.externals import WheelTest

_SYSTEMS: dict[str, HostOs] = {"darwin": "macos", "win32": "windows"}


@dataclass(frozen=True)
class ExternalJob:
    """Where one external's commands run, and where their output goes."""

    external: External
    scratch: Path
    project: Path
    log: Log
    timeout: int | None
    secrets: Collection[str]
    """The values of `pass-env`, which must reach no record."""


def host_os() -> HostOs:
    return _SYSTEMS.get(sys.platform, "linux")


def host_name() -> str:
    """Name this machine's system and processor, as in "macos arm64"."""
    return f"{host_os()} {platform.machine().lower()}"


def run_command(job: ExternalJob) -> None:
    """Run `command` in the project, or raise a GpuwheelError."""
    settings = job.external.settings
    python = job.external.python
    try:
        environment = _make_environment(job, python)
    except CommandError:
        raise GpuwheelError(
            f"uv could not make an environment with pip{f' and Python {python}' if python else ''}",
            tip="It needs a package index, and that Python on PATH unless it may download one.",
        ) from None
    _install(job, environment, settings.build_requires)
    _run_scripts(job, settings.command, job.project, _variables(job, environment))


def run_test(job: ExternalJob, wheel: Path) -> WheelTest:
    """Install one wheel and run `test`, if this machine can install it."""
    name = WheelName.parse(wheel.name)
    host = host_name()
    if {"any", *tags.platform_tags()}.isdisjoint(name.platforms):
        return WheelTest(status="not-run", host=host, reason=f"{host} cannot install it")

    python = job.external.python
    if python is None and name.tags.isdisjoint(tags.sys_tags()):
        python = _python_for(name)
        if python is None:
            return WheelTest(status="not-run", host=host, reason="it is not for CPython 3")
    version = python or f"{sys.version_info.major}.{sys.version_info.minor}"
    try:
        environment = _make_environment(job, python)
    except CommandError:
        reason = f"uv could not make an environment of Python {version}"
        return WheelTest(status="not-run", host=host, reason=reason)

    lines: list[str] = []

    def log(line: str) -> None:
        lines.append(line)
        job.log(line)

    test_job = replace(job, log=log)
    requirements = [str(wheel), *job.external.settings.test_requires]
    if job.external.torch:
        requirements.append(f"torch=={job.external.torch}.*")
    # The test starts in an empty directory, so that Python cannot import the source instead.
    directory = Path(tempfile.mkdtemp(prefix="test", dir=job.scratch))
    try:
        _install(test_job, environment, requirements)
        variables = _variables(job, environment) | {"GPUWHEEL_WHEEL": str(wheel)}
        _run_scripts(test_job, job.external.settings.test, directory, variables)
    except (CommandError, TimedOutError) as error:
        reason = mask_secrets(diagnose(lines, fallback=str(error)), job.secrets)
        return WheelTest(status="failed", host=host, python=version, reason=reason)
    finally:
        # With PyTorch, each environment takes gigabytes.
        remove_tree(environment)
    return WheelTest(status="passed", host=host, python=version)


def _python_for(name: WheelName) -> str | None:
    """Return the version of CPython that a wheel's tags name, as in 3.12 or 3.14t."""
    match = re.match(r"cp3([0-9]+t?)", name.abi) or re.match(r"cp3([0-9]+)", name.python)
    return f"3.{match[1]}" if match else None


def _make_environment(job: ExternalJob, python: str | None) -> Path:
    """Make a virtual environment of some Python, or else of gpuwheel's own.

    It has pip, or a command's `pip install` would reach into gpuwheel's environment.
    """
    environment = Path(tempfile.mkdtemp(prefix="env", dir=job.scratch))
    _run_uv(
        job, ["venv", "--seed", "--no-project", f"--python={python or sys.executable}", environment]
    )
    return environment


def _install(job: ExternalJob, environment: Path, requirements: Sequence[str]) -> None:
    if requirements:
        _run_uv(job, ["pip", "install", f"--python={environment}", *requirements])


def _run_uv(job: ExternalJob, arguments: Command) -> None:
    from uv import find_uv_bin  # Most builds never need it.

    variables = network.uv_environment() | job.external.settings.env
    # No toolchain brings the Python here, so uv may fetch one unless the user forbids that.
    if "UV_PYTHON_DOWNLOADS" not in job.external.settings.env:
        del variables["UV_PYTHON_DOWNLOADS"]
        variables |= passed_variables(["UV_PYTHON_DOWNLOADS"])
    command = [find_uv_bin(), *arguments]
    shown = ["uv", *arguments]
    stream(command, job.log, shown=shown, cwd=job.scratch, env=variables, timeout=job.timeout)


def _variables(job: ExternalJob, environment: Path) -> dict[str, str]:
    external = job.external
    variables = network.environment()
    for name in ("PYTHONHOME", "PYTHONPATH"):
        variables.pop(name, None)
    variables |= {
        "GPUWHEEL_CELL": external.id,
        "GPUWHEEL_LABEL": external.label,
        "GPUWHEEL_PYTHON": external.python or "",
        "GPUWHEEL_TORCH": str(external.torch or ""),
        "GPUWHEEL_PROJECT": str(job.project),
        "PYTHONUNBUFFERED": "1",
        "VIRTUAL_ENV": str(environment),
        **external.settings.env,
    }
    # As in a cell's build, the matrix's PATH is added to the one that there is.
    programs = environment / ("Scripts" if host_os() == "windows" else "bin")
    directories = [str(programs), external.settings.env.get("PATH"), os.environ.get("PATH")]
    variables["PATH"] = os.pathsep.join(filter(None, directories))
    return variables


def _run_scripts(
    job: ExternalJob, scripts: Sequence[str], cwd: Path, variables: Mapping[str, str]
) -> None:
    """Run each script as `before-build` is run: by bash, or on Windows by cmd."""
    for script in scripts:
        if host_os() == "windows":
            command = windows_host.batch_command(script, job.scratch)
        else:
            command = [shutil.which("bash") or "sh", "-ec", script]
        stream(command, job.log, cwd=cwd, env=variables, timeout=job.timeout)
