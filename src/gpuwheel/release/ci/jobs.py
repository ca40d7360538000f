"""Work out the jobs of a release pipeline, whichever service runs them."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuwheel.backends.base.targets import Gpu, chips_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.platforms import Arch
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.externals import External
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.metadata import read_metadata
from gpuwheel.release.ci.runs import RUN_KINDS, RunKind, built_by, everything_in
from gpuwheel.toolchains import arm_hosts
from gpuwheel.toolchains.lockfile import read_lock
from gpuwheel.toolchains.model import LockedToolchain
from gpuwheel.toolchains.request import can_cross_build_for_arm, toolchain_of, why_no_toolchain

logger = logging.getLogger(__name__)

RunnerLabels = Mapping[str, Sequence[str]]
"""The labels that select a CI runner, by platform, as in linux-x86_64."""

# The name under [hardware] for a machine with no GPU.
_CPU = "cpu"
# The platform that makes an external's wheels, unless its block names a runner.
_PLATFORM_OF_OS = {"linux": "linux-x86_64", "windows": "windows-x86_64", "macos": "macos-aarch64"}


@dataclass(frozen=True, kw_only=True)
class CiJob:
    """What the jobs that work on one cell or external have in common."""

    name: str
    cell_id: str
    """What `--only` gets. It may be an external's id."""
    keys: Mapping[str, str]
    """The values that matchers see."""
    host_os: str
    runner: Sequence[str]
    runs: tuple[RunKind, ...]
    """The kinds of run that have this job."""
    # An [[ci.override]] may set the rest. Where it is None, the [ci] table decides.
    free_disk: bool | None = None
    timeout: int | None = None
    image: str | None = None


@dataclass(frozen=True, kw_only=True)
class CiBuildJob(CiJob):
    """A job that builds one cell."""

    cell: Cell
    makes_sdist: bool


@dataclass(frozen=True, kw_only=True)
class CiSmokeJob(CiJob):
    """A job that runs one cell's smoke tests on one kind of device."""

    cell: Cell
    device: str
    """The GPU's architecture, as in sm_90, or "cpu"."""

    @property
    def on_gpu(self) -> bool:
        return self.device != _CPU


@dataclass
class CiJobs:
    """The jobs of a pipeline that depend on the cells, and the findings about missing runners."""

    builds: list[CiBuildJob] = field(default_factory=list)
    externals: list[CiJob] = field(default_factory=list)
    smokes: list[CiSmokeJob] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def builds_and_externals(self) -> list[CiJob]:
        """Every job that runs `gpuwheel build`."""
        return [*self.builds, *self.externals]

    def of(self, ids: Collection[str]) -> "CiJobs":
        """Return the jobs of some cells and externals."""
        return CiJobs(
            builds=[job for job in self.builds if job.cell_id in ids],
            externals=[job for job in self.externals if job.cell_id in ids],
            smokes=[job for job in self.smokes if job.cell_id in ids],
        )


def plan_jobs(matrix: Matrix, runners: RunnerLabels) -> CiJobs:
    """Give each cell a build job, and a smoke job for each promised device that has a runner."""
    jobs = CiJobs()
    runs = _runs_by_id(matrix)
    sdist_makers = _sdist_makers(matrix, runs)
    lock = read_lock(matrix.lock_path)
    for cell in matrix.cells:
        host = f"{_host_os(cell)}-{_host_arch(matrix, cell, lock)}"
        settings = _overridden(matrix, cell.keys, runners.get(host))
        if settings["runner"] is None:
            logger.debug("%s: no runner is named for %s, as `foresight` reports", cell.id, host)
            continue
        build = CiBuildJob(
            name=cell.id,
            cell_id=cell.id,
            keys=cell.keys,
            host_os=_host_os(cell),
            runs=runs[cell.id],
            cell=cell,
            makes_sdist=cell.id in sdist_makers,
            **settings,
        )
        jobs.builds.append(build)

        smokes = _smoke_jobs(matrix, build, runners)
        jobs.smokes += smokes
        logger.debug("%s: built on %s, tested on %s", cell.id, host, [j.device for j in smokes])
        warning = _warn_if_untested(matrix, cell, smokes)
        if warning:
            jobs.findings.append(warning)

    for external in matrix.externals:
        jobs.externals.append(_external_job(matrix, external, runners, runs[external.id]))
    return jobs


def _runs_by_id(matrix: Matrix) -> dict[str, tuple[RunKind, ...]]:
    runs: dict[str, tuple[RunKind, ...]] = {each.id: () for each in everything_in(matrix)}
    for kind in RUN_KINDS:
        for each in built_by(matrix, kind):
            runs[each.id] += (kind,)
    return runs


def _sdist_makers(matrix: Matrix, runs: Mapping[str, tuple[RunKind, ...]]) -> set[str]:
    """Choose one Linux cell of each project, whose job also makes that project's sdist.

    It is the first that no release can go without, if there is one, so that none lacks the sdist.
    """

    def may_be_absent(cell: Cell) -> tuple[bool, bool]:
        missing = Finding("error", "artifact-missing", "", cell.id)
        return "release" not in runs[cell.id], bool(matrix.waive([missing])[0].waived)

    makers: dict[str | None, str] = {}
    for cell in sorted(matrix.cells, key=may_be_absent):
        if cell.os == "linux":
            makers.setdefault(cell.settings.path, cell.id)
    return set(makers.values())


def _overridden(
    matrix: Matrix, keys: Mapping[str, str], runner: Sequence[str] | None
) -> dict[str, Any]:
    """Return the fields of a build job that an [[ci.override]] can set, given its usual runner."""
    settings: dict[str, Any] = {"runner": runner}
    for override in matrix.ci.override:
        if override.match.matches(keys):
            settings |= override.stated()
    settings.pop("match", None)
    return settings


def _external_job(
    matrix: Matrix, external: External, runners: RunnerLabels, runs: tuple[RunKind, ...]
) -> CiJob:
    labels = " ".join(external.settings.runner).lower()
    # A block that names only a runner still has to get that system's shell on GitLab.
    os_in_labels = next((os for os in _PLATFORM_OF_OS if os in labels), "linux")
    host_os = external.os or os_in_labels
    runner = external.settings.runner or runners[_PLATFORM_OF_OS[host_os]]
    return CiJob(
        name=external.id,
        cell_id=external.id,
        keys=external.keys,
        host_os=host_os,
        runs=runs,
        **_overridden(matrix, external.keys, runner),
    )


def _host_os(cell: Cell) -> str:
    """Return the system that must build a cell, because its toolchain is locked for that host."""
    can_cross_build = toolchain_of(cell).provider.traits.cross_builds_for_windows
    return "linux" if cell.settings.cross and can_cross_build else cell.os


def _host_arch(matrix: Matrix, cell: Cell, lock: Sequence[LockedToolchain]) -> Arch:
    """Return the cell's own processor, unless the lock lets only a cross build make the cell."""
    if not can_cross_build_for_arm(cell) or why_no_toolchain(cell):
        return cell.arch
    project = read_metadata(matrix.project_dir(cell))
    return arm_hosts.requests_by_preference(cell, project, lock, host=cell.arch)[0].arch


def _smoke_jobs(matrix: Matrix, build: CiBuildJob, runners: RunnerLabels) -> list[CiSmokeJob]:
    cell = build.cell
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
        CiSmokeJob(
            name=f"{cell.id}-{device}",
            cell_id=cell.id,
            keys=cell.keys,
            host_os=cell.os,
            runner=runner,
            runs=build.runs,
            cell=cell,
            device=device,
        )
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
