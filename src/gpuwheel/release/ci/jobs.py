"""Work out the jobs of a release pipeline, whichever service runs them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuwheel.backends.base.targets import Gpu, chips_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.platforms import Arch
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.metadata import read_metadata
from gpuwheel.toolchains import arm_hosts
from gpuwheel.toolchains.lockfile import read_lock
from gpuwheel.toolchains.model import LockedToolchain
from gpuwheel.toolchains.request import can_cross_build_for_arm, why_no_toolchain

logger = logging.getLogger(__name__)

RunnerLabels = Mapping[str, Sequence[str]]
"""The labels that select a CI runner, by platform, as in linux-x86_64."""

# The name under [hardware] for a machine with no GPU.
_CPU = "cpu"


@dataclass(frozen=True, kw_only=True)
class CiBuildJob:
    """A job that builds one cell."""

    cell: Cell
    runner: Sequence[str]
    makes_sdist: bool

    @property
    def name(self) -> str:
        return self.cell.id

    @property
    def host_is_windows(self) -> bool:
        return _host_os(self.cell) == "windows"


@dataclass(frozen=True, kw_only=True)
class CiSmokeJob:
    """A job that runs one cell's smoke tests on one kind of device."""

    cell: Cell
    runner: Sequence[str]
    device: str
    """The GPU's architecture, as in sm_90, or "cpu"."""

    @property
    def name(self) -> str:
        return f"{self.cell.id}-{self.device}"

    @property
    def on_gpu(self) -> bool:
        return self.device != _CPU


@dataclass
class CiJobs:
    """The jobs of a pipeline that depend on the cells, and the findings about missing runners."""

    builds: list[CiBuildJob] = field(default_factory=list)
    smokes: list[CiSmokeJob] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def plan_jobs(matrix: Matrix, runners: RunnerLabels) -> CiJobs:
    """Give each cell a build job, and a smoke job for each promised device that has a runner."""
    jobs = CiJobs()
    projects_with_sdist = set()
    lock = read_lock(matrix.lock_path)
    for cell in matrix.cells:
        host = f"{_host_os(cell)}-{_host_arch(matrix, cell, lock)}"
        if host not in runners:
            message = f"No runner builds it. Name one for {host} in `runners` under [ci]."
            jobs.findings.append(Finding("error", "runner-missing", message, cell.id))
            continue

        # The first Linux cell of each project makes that project's sdist.
        makes_sdist = cell.os == "linux" and cell.settings.path not in projects_with_sdist
        if makes_sdist:
            projects_with_sdist.add(cell.settings.path)
        jobs.builds.append(CiBuildJob(cell=cell, runner=runners[host], makes_sdist=makes_sdist))

        smokes = _smoke_jobs(matrix, cell, runners)
        jobs.smokes += smokes
        logger.debug("%s: built on %s, tested on %s", cell.id, host, [j.device for j in smokes])
        warning = _warn_if_untested(matrix, cell, smokes)
        if warning:
            jobs.findings.append(warning)
    return jobs


def _host_os(cell: Cell) -> str:
    """Return the system that must build a cell, because its toolchain is locked for that host."""
    return "linux" if cell.settings.cross else cell.os


def _host_arch(matrix: Matrix, cell: Cell, lock: Sequence[LockedToolchain]) -> Arch:
    """Return the cell's own processor, unless the lock lets only a cross build make the cell."""
    if not can_cross_build_for_arm(cell) or why_no_toolchain(cell):
        return cell.arch
    project = read_metadata(matrix.project_dir(cell))
    return arm_hosts.requests_by_preference(cell, project, lock, host=cell.arch)[0].arch


def _smoke_jobs(matrix: Matrix, cell: Cell, runners: RunnerLabels) -> list[CiSmokeJob]:
    if not cell.settings.smoke and not cell.settings.smoke_checks:
        return []

    runners_by_device: dict[str, Sequence[str]] = {}
    for device, hardware in matrix.hardware_for(cell):
        if hardware.runner:
            runners_by_device[device] = hardware.runner
    platform = f"{cell.os}-{cell.arch}"
    if platform in runners:
        runners_by_device.setdefault(_CPU, runners[platform])

    promised = {gpu.chip.chip_name for gpu in cell.gpus} or {_CPU}
    return [
        CiSmokeJob(cell=cell, runner=runner, device=device)
        for device, runner in runners_by_device.items()
        if device in promised
    ]


def _warn_if_untested(matrix: Matrix, cell: Cell, smokes: list[CiSmokeJob]) -> Finding | None:
    """Warn now of the evidence that the gate would find missing at the end of the pipeline."""
    tested = {job.device for job in smokes}
    required = _required_gpus(cell)
    untested = [
        gpu
        for gpu in required
        if gpu.chip.chip_name not in tested and not _is_waived(matrix, cell, [gpu])
    ]
    if not untested and (smokes or required or _is_waived(matrix, cell, cell.gpus)):
        return None
    devices = comma_list(untested) or "a promised device"
    message = (
        f"No job tests it on {devices}, so the gate will refuse it. "
        "Set `smoke` under [project], and a `runner` under [hardware.<gpu>]."
    )
    return Finding("warning", "runner-missing", message, cell.id)


def _is_waived(matrix: Matrix, cell: Cell, gpus: Sequence[Gpu]) -> bool:
    """Say whether the gate would excuse the lack of a passing run on any one of these GPUs."""
    missing = Finding("error", "evidence-missing", "", cell.id, gpus=chips_of(gpus))
    return bool(matrix.waive([missing])[0].waived)


def _required_gpus(cell: Cell) -> Sequence[Gpu]:
    """Return the GPUs that each need a passing run. With "any", no particular one does."""
    if isinstance(cell.test_on, tuple):
        return cell.test_on
    return cell.gpus if cell.test_on == "all" else ()
