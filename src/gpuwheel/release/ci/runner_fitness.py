"""Find the cells that the runner of their build job cannot build.

Only a service's hosted runners are judged, since nothing is known of anybody's own.
"""

from collections.abc import Iterator

from gpuwheel import backends
from gpuwheel.core.compilers import toolset_of
from gpuwheel.core.findings import Finding, Severity
from gpuwheel.core.text import human_size
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.ci_step_table import INSTALL
from gpuwheel.matrix.ci_table import CiTable
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.ci.disk import disk_needed
from gpuwheel.release.ci.hosted_runners import HostedRunner, hosted_runner
from gpuwheel.release.ci.jobs import CiBuildJob, plan_jobs
from gpuwheel.release.ci.own_steps import OwnSteps
from gpuwheel.release.ci.services import SERVICES
from gpuwheel.toolchains.request import (
    accepted_msvc,
    can_cross_build_for_arm,
    toolchain_of,
    why_no_toolchain,
)

_USE_ANOTHER = "Name another under [ci], by `runners` or by an [[ci.override]]."


def check_runners(matrix: Matrix, service_name: str) -> Iterator[Finding]:
    """Report each cell that no job on this service can build. A waiver is yet to be applied."""
    runners = {**SERVICES[service_name].default_runners, **matrix.ci.runners}
    jobs = {job.cell.id: job for job in plan_jobs(matrix, runners).builds}
    for cell in matrix.cells:
        has_toolchain = not why_no_toolchain(cell)
        if cell.id not in jobs:
            message = f"No runner builds for {cell.os}-{cell.arch}, so the pipeline leaves it out."
            if has_toolchain:
                message += " Name one in `runners` under [ci]."
            yield _finding(cell, message)
        elif has_toolchain:
            yield from _check_job(matrix, jobs[cell.id], service_name)


def _check_job(matrix: Matrix, job: CiBuildJob, service_name: str) -> Iterator[Finding]:
    cell = job.cell
    image = matrix.ci.image if job.image is None else job.image
    runner = hosted_runner(service_name, job.runner)
    # A job with neither tags nor an image goes to a shell runner, which no service hosts.
    if runner is None or not (job.runner or image):
        return

    problem = _why_wrong_host(cell, runner) or _why_no_engine(cell, runner)
    if problem:
        yield _finding(cell, f"{problem} {_USE_ANOTHER}")
        return

    lacking = _software_lacking(cell, runner)
    has_own_image = runner.runs_in_image and image != CiTable.empty().image
    if lacking and (has_own_image or _has_own_commands(matrix, job, service_name)):
        message = f"It needs {lacking}, so your own steps, `setup` or image must supply that."
        yield _finding(cell, message, "note")
    elif lacking:
        remedy = (
            "Install that in a [[ci.steps]] block before `build`, or name a runner of your own."
        )
        yield _finding(cell, f"It needs {lacking}. {remedy}")

    if problem := _why_disk_lacks(matrix, job, runner):
        yield _finding(cell, problem)


def _finding(cell: Cell, message: str, severity: Severity = "warning") -> Finding:
    return Finding(severity, "runner-missing", message, cell.id, cell.where)


def _why_wrong_host(cell: Cell, runner: HostedRunner) -> str | None:
    """Compare the runner with the cell's own platform, and with any that can cross-build it."""
    hosts = [f"{cell.os}-{cell.arch}"]
    traits = toolchain_of(cell).provider.traits
    is_windows_cross = cell.os == "windows" and cell.settings.cross
    if can_cross_build_for_arm(cell) or (is_windows_cross and traits.cross_builds_for_windows):
        hosts.append("linux-x86_64")
    if runner.platform in hosts:
        return None
    return f"It needs a {' or '.join(hosts)} host, and {runner.title} is {runner.platform}."


def _why_no_engine(cell: Cell, runner: HostedRunner) -> str | None:
    choice = toolchain_of(cell)
    traits = choice.provider.traits
    if runner.has_engine or not traits.has_own_system:
        return None
    needs = "Docker or Podman" if traits.needs_container else "user namespaces, Docker or Podman"
    return f"The toolchain `{choice.kind}` needs {needs}, which a job on {runner.title} lacks."


def _software_lacking(cell: Cell, runner: HostedRunner) -> str | None:
    """Name what the cell takes from its host and the runner lacks, to complete "It needs ..."."""
    if toolchain_of(cell).provider.traits.needs_this_host and cell.version:
        toolkit = f"{backends.get(cell.backend).title} {cell.version}"
        return f"{toolkit} on the host, which {runner.title} does not have"
    if runner.msvc and not any(number in accepted_msvc(cell) for number in runner.msvc):
        toolsets = " and ".join(toolset_of(number) for number in runner.msvc)
        return f"another MSVC toolset than {toolsets}, which are all that {runner.title} has"
    return None


def _has_own_commands(matrix: Matrix, job: CiBuildJob, service_name: str) -> bool:
    """Say whether the maintainers run commands of their own before the cell is compiled."""
    steps = OwnSteps(matrix, service_name)
    earlier = [*steps.at("before", INSTALL), *steps.at("after", INSTALL)]
    earlier += steps.at("before", "build")
    return bool(job.cell.settings.setup) or any(step.runs_for(job.keys) for step in earlier)


def _why_disk_lacks(matrix: Matrix, job: CiBuildJob, runner: HostedRunner) -> str | None:
    needed = disk_needed(matrix, job.cell)
    may_clean = (matrix.ci.free_disk if job.free_disk is None else job.free_disk) is not False
    free = runner.free_disk_after_cleaning if may_clean else runner.free_disk
    if needed <= free:
        return None
    remedy = "Leave `free-disk` on." if needed <= runner.free_disk_after_cleaning else _USE_ANOTHER
    return (
        f"It needs about {human_size(needed)} of disk, and a job on {runner.title} can count on "
        f"{human_size(free)}. {remedy}"
    )
