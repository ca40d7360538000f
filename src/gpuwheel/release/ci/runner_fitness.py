"""Find the cells that the runner of their build job cannot build.

Only a service's hosted runners are judged, since nothing is known of anybody's own.
"""

from collections.abc import Iterator

from gpuwheel import backends
from gpuwheel.core.compilers import toolset_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, human_size
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.ci_table import CiTable
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.ci.disk import disk_needed
from gpuwheel.release.ci.hosted_runners import HostedRunner, hosted_runner
from gpuwheel.release.ci.jobs import CiBuildJob, plan_jobs
from gpuwheel.release.ci.services import SERVICES
from gpuwheel.toolchains.request import (
    accepted_msvc,
    can_cross_build_for_arm,
    toolchain_of,
    why_no_toolchain,
)

_USE_ANOTHER = "Name another under [ci], by `runners` or by an [[ci.override]]"


def check_runners(matrix: Matrix, service_name: str) -> Iterator[Finding]:
    """Warn of each cell that has a toolchain, yet no runner on this service that can use it."""
    runners = {**SERVICES[service_name].default_runners, **matrix.ci.runners}
    jobs = {job.cell.id: job for job in plan_jobs(matrix, runners).builds}
    for cell in matrix.cells:
        job = jobs.get(cell.id)
        problem: str | None = None
        if job is None:
            problem = f"No runner builds for {cell.os}-{cell.arch}, so the pipeline leaves it out."
            if not why_no_toolchain(cell):
                problem += " Name one in `runners` under [ci]."
        elif not why_no_toolchain(cell):
            problem = _why_job_fails(matrix, job, service_name)
        if problem:
            yield Finding("warning", "runner-missing", problem, cell.id, cell.where)


def _why_job_fails(matrix: Matrix, job: CiBuildJob, service_name: str) -> str | None:
    cell = job.cell
    # A job with neither tags nor an image goes to a shell runner, which no service hosts.
    is_shell_runner = not job.runner and not matrix.ci.image
    runner = hosted_runner(service_name, job.runner)
    if runner is None or is_shell_runner:
        return None

    hosts = _platforms_that_build(cell)
    if runner.platform not in hosts:
        return (
            f"It needs a {' or '.join(hosts)} host, and {runner.title} is {runner.platform}. "
            f"{_USE_ANOTHER}."
        )
    return _why_tools_lack(matrix, job, runner) or _why_disk_lacks(matrix, job, runner)


def _platforms_that_build(cell: Cell) -> list[str]:
    """List the kinds of host that can build a cell: its own, and any that can cross-build it."""
    platforms = [f"{cell.os}-{cell.arch}"]
    traits = toolchain_of(cell).provider.traits
    is_windows_cross = cell.os == "windows" and cell.settings.cross
    if can_cross_build_for_arm(cell) or (is_windows_cross and traits.cross_builds_for_windows):
        platforms.append("linux-x86_64")
    return platforms


def _why_tools_lack(matrix: Matrix, job: CiBuildJob, runner: HostedRunner) -> str | None:
    cell = job.cell
    choice = toolchain_of(cell)
    traits = choice.provider.traits
    if traits.has_own_system and not runner.has_engine:
        needs = "Docker or Podman" if traits.needs_container else "user namespaces or an engine"
        return (
            f"The toolchain `{choice.kind}` needs {needs}, which a job on {runner.title} lacks. "
            f"{_USE_ANOTHER}."
        )
    if traits.needs_this_host and cell.version and not _may_get_toolkit(matrix, job, runner):
        return (
            f"It needs {backends.get(cell.backend).title} {cell.version} on the host, which "
            f"{runner.title} does not have. Install it in a [[ci.steps]] block before `build`, "
            "or name a runner of your own."
        )
    has_toolset = any(number in accepted_msvc(cell) for number in runner.msvc)
    if runner.msvc and not has_toolset and not _may_get_toolkit(matrix, job, runner):
        toolsets = comma_list(toolset_of(number) for number in runner.msvc)
        return (
            f"{runner.title} has only the MSVC toolsets {toolsets}. Name one of those as "
            "`compiler`, or install the cell's in a [[ci.steps]] block before `build`."
        )
    return None


def _may_get_toolkit(matrix: Matrix, job: CiBuildJob, runner: HostedRunner) -> bool:
    """Say whether the maintainers run something of their own that may supply a toolkit."""
    has_own_image = matrix.ci.image != CiTable.empty().image
    return bool(job.cell.settings.setup) or (has_own_image and not runner.has_engine)


def _why_disk_lacks(matrix: Matrix, job: CiBuildJob, runner: HostedRunner) -> str | None:
    needed = disk_needed(matrix, job.cell)
    if needed <= runner.free_disk_after_cleaning:
        return None
    return (
        f"It needs about {human_size(needed)} of disk, and {runner.title} has at most "
        f"{human_size(runner.free_disk_after_cleaning)} free. {_USE_ANOTHER}."
    )
