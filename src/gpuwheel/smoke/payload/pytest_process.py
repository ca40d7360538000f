"""Run pytest once, on one device, and judge the run."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from . import archive, jit, sanitizer
from .devices import Device, carried_finders, visibility_variables
from .environment import VirtualEnvironment
from .installed import PlacedTests, forget_imports, require_installed_files
from .job import JIT, SANITIZER, SmokeJob
from .verdict import CaseEvent, PluginJob, SmokeVerdict, judge, read_events, simulation_seen_in

_LOG_TAIL_CHARACTERS = 20_000
_POLL_SECONDS = 0.05
_KILL_WAIT_SECONDS = 10
_USAGE_ERROR = 4
# How pytest says that its settings or arguments count on a plugin that it does not have.
_MISSING_PLUGIN = re.compile(
    r"(unrecognized arguments|Missing required plugins|Unknown config option): .*"
)


@dataclass(frozen=True)
class PytestRun:
    """What came of running the tests on one device."""

    device: Device
    """The device, which is now simulated if the tests themselves brought in an emulator."""
    verdict: SmokeVerdict
    log: str
    """The end of pytest's output."""


def run_tests(
    job: SmokeJob,
    device: Device,
    environment: VirtualEnvironment,
    placed: PlacedTests,
    timeout: float,
) -> PytestRun:
    """Run the tests on a device, and judge them."""
    tests = placed.directory
    installation_file = tests.with_suffix(".installation")
    events_file = tests.with_suffix(".events")
    log_file = tests.with_suffix(".log")
    sanitizer_file = tests.with_suffix(".report")
    jit_cache = tests.with_suffix(".jit")
    events_file.touch()
    sanitizer_file.touch()
    placed.installation.write(installation_file)
    forget_imports(placed.installation)

    operations = job.operations_by_arch.get(device.arch, job.cell.ops)
    plugin_job = PluginJob(
        cell=asdict(replace(job.cell, ops=operations)),
        device=asdict(device),
        events=str(events_file),
        declared=job.declared_operations,
        bundled=job.bundle_libraries,
        installation=str(installation_file),
    )
    env = _test_variables(job, device, environment) | placed.variables | plugin_job.as_variables()
    command = [str(environment.python), "-I", "-u", "-m", "pytest", "-p", "gpuwheel_smoke.plugin"]
    command += ["-q", "--tb=short", "-c", _settings_file(job, tests), *job.pytest_arguments]
    if SANITIZER in job.modes:
        command = sanitizer.wrap(command, sanitizer_file)
        env |= sanitizer.VARIABLES
    if JIT in job.modes:
        env |= jit.variables(jit_cache)

    exit_status = _run_with_timeout(command, tests, env, log_file, timeout)

    events = read_events(events_file)
    log = log_file.read_text("utf-8", errors="replace")
    refusal = _MISSING_PLUGIN.search(log) if exit_status == _USAGE_ERROR else None
    if refusal and not any(isinstance(event, CaseEvent) for event in events):
        return PytestRun(device, _refused(refusal[0], job), log[-_LOG_TAIL_CHARACTERS:])

    device = device.simulated_because(simulation_seen_in(events))
    verdict = judge(
        events,
        exit_status,
        operations,
        simulated=device.simulated,
        why_simulated=device.why_simulated,
    )
    if not events and exit_status and log.strip():
        verdict = replace(verdict, reason=f"{verdict.reason}: {log.strip().splitlines()[-1]}")
    verdict = _require_cell_libraries(verdict, job)
    verdict = require_installed_files(verdict, events, placed.installation, job)
    sanitizer_report = sanitizer_file.read_text("utf-8", errors="replace")
    # A sanitizer that was killed wrote no summary, and then the hang is the better reason.
    if SANITIZER in job.modes and exit_status is not None:
        complaint = sanitizer.complaint(sanitizer_report)
        if complaint:
            verdict = replace(verdict, status="failed", reason=complaint)
    if JIT in job.modes and verdict.status == "passed" and not jit.driver_compiled(jit_cache):
        reason = "no test made the driver compile any PTX"
        verdict = replace(verdict, status="not-run", reason=reason)

    log += sanitizer_report + placed.explanation
    return PytestRun(device, verdict, log[-_LOG_TAIL_CHARACTERS:])


def _settings_file(job: SmokeJob, tests: Path) -> str:
    """Return the project's settings or else an empty file, so that pytest finds no others."""
    if job.pytest_settings:
        return job.pytest_settings
    (tests / "pytest.ini").touch()
    return "pytest.ini"


def _refused(complaint: str, job: SmokeJob) -> SmokeVerdict:
    """Return the verdict on a run that pytest would not begin. That is no fault of the wheel's."""
    settings = job.pytest_settings or "smoke-args"
    reason = (
        f"pytest refused its settings ({complaint.strip()}). Add the plugin that {settings} needs "
        'to smoke-requires, or override the setting, as by smoke-args = ["-o", "addopts="]'
    )
    return SmokeVerdict("not-run", reason)


def _require_cell_libraries(verdict: SmokeVerdict, job: SmokeJob) -> SmokeVerdict:
    """Fail a run of a bundle that never loaded this cell's libraries, as it tested other ones."""
    unloaded = [name for name in job.cell_libraries if name not in verdict.libraries]
    if not unloaded or verdict.status in ("failed", "not-run"):
        return verdict
    reason = f"the tests never loaded {', '.join(unloaded)}; select it by `env` under [bundle]"
    return replace(verdict, status="failed", reason=reason)


def _test_variables(
    job: SmokeJob, device: Device, environment: VirtualEnvironment
) -> dict[str, str]:
    """Return pytest's environment: this process's, less what would configure Python or pytest."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHON", "PYTEST_"))
    }
    env["PATH"] = os.pathsep.join([str(environment.python.parent), env.get("PATH", os.defpath)])
    if job.library_directory:
        search_path = [str(environment.site_packages / job.library_directory)]
        if env.get("LD_LIBRARY_PATH"):
            search_path.append(env["LD_LIBRARY_PATH"])
        env["LD_LIBRARY_PATH"] = os.pathsep.join(search_path)
    if job.archive:
        env |= archive.variables(job, environment.site_packages, env)
    return env | job.env | visibility_variables(device, carried_finders())


def _run_with_timeout(
    command: list[str], directory: Path, env: dict[str, str], log: Path, timeout: float
) -> int | None:
    """Run a command and return its exit status, or None if it ran out of time.

    Whatever the command started is killed afterwards, however it ended.
    """
    with log.open("wb") as file:
        child = subprocess.Popen(
            command,
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        # Wait in short steps, since one long wait cannot be interrupted on Windows.
        deadline = time.monotonic() + timeout
        while child.poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return child.returncode
    finally:
        _kill_tree(child)


def _kill_tree(child: subprocess.Popen[bytes]) -> None:
    """Kill a process and every process that it started."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/f", "/t", "/pid", str(child.pid)], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    # A process that is stuck in the GPU's driver outlives even that.
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_KILL_WAIT_SECONDS)
