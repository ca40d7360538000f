"""Decide how much time and disk each job gets, and which compile cache it uses."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from gpuwheel.matrix.load import Matrix
from gpuwheel.release.ci.disk import disk_needed
from gpuwheel.release.ci.hosted_runners import hosted_runner
from gpuwheel.release.ci.jobs import CiBuildJob, CiJob, CiSmokeJob
from gpuwheel.release.ci.services import SERVICES

_DEFAULT_TIMEOUT = 6 * 3600
# A build is stopped this long before its job would be, so that its cache and its log are saved.
_RESERVE_SECONDS = 15 * 60
# The estimate of a cell's disk cannot know the project's own objects, and a full disk costs hours.
_USABLE_SHARE = 0.75
# A job that holds the whole release has each wheel twice, and a GPU wheel can have 2 GB.
_MOST_GPU_WHEELS_WITHOUT_FREEING = 3

SHARED_CACHE = "GPUWHEEL_COMPILE_CACHE"
"""The variable by which the maintainers give a pipeline a compile cache of their own."""


@dataclass(frozen=True)
class JobResources:
    """What the jobs of one matrix get on one service."""

    matrix: Matrix
    service_name: str

    def minutes(self, job: CiJob) -> int:
        """Return the time after which the service stops a build job."""
        return math.ceil(self._timeout(job) / 60)

    def build_seconds(self, job: CiJob) -> int:
        """Return the time after which gpuwheel stops the build itself."""
        timeout = self._timeout(job)
        return max(timeout - _RESERVE_SECONDS, math.ceil(timeout / 2))

    def _timeout(self, job: CiJob) -> int:
        stated = job.timeout or self.matrix.ci.timeout
        timeout = stated or _DEFAULT_TIMEOUT
        # A job without tags may just as well be for the runners of the user's own GitLab.
        if hosted_runner(self.service_name, job.runner) and (job.runner or not stated):
            return min(timeout, SERVICES[self.service_name].hosted_timeout)
        return timeout

    def frees_disk(self, job: CiJob) -> bool:
        """Say whether a job first deletes unused tools.

        The step itself also makes sure that it runs on a hosted runner, whatever the labels say.
        """
        if job.host_os != "linux":
            return False
        for stated in (job.free_disk, self.matrix.ci.free_disk):
            if stated is not None:
                return stated
        runner = hosted_runner(self.service_name, job.runner)
        if runner is None or not isinstance(job, CiBuildJob | CiSmokeJob):
            return False
        return disk_needed(self.matrix, job.cell) > runner.free_disk * _USABLE_SHARE

    def any_frees_disk(self, jobs: Iterable[CiJob]) -> bool:
        return any(self.frees_disk(job) for job in jobs)

    @property
    def frees_disk_for_release(self) -> bool:
        """Whether the jobs that download every wheel first delete unused tools."""
        if self.matrix.ci.free_disk is not None:
            return self.matrix.ci.free_disk
        labels = self.matrix.ci.runners.get("linux-x86_64")
        if labels and not hosted_runner(self.service_name, labels):
            return False
        gpu_cells = [cell for cell in self.matrix.cells if cell.gpus]
        return len(gpu_cells) > _MOST_GPU_WHEELS_WITHOUT_FREEING

    def uses_services_cache(self, job: CiJob) -> bool:
        """Say whether a job keeps its compiled objects in the service's cache.

        A shared store takes its place, except on Windows, where gpuwheel can use only a directory.
        """
        if not isinstance(job, CiBuildJob):
            return False
        return job.host_os == "windows" or not self.has_shared_store

    @property
    def has_shared_store(self) -> bool:
        return SHARED_CACHE in (*self.matrix.ci.secrets, *self.matrix.ci.env)

    def build_options(self, job: CiJob) -> str:
        """Return the options of `gpuwheel build` that differ from job to job."""
        options = f"--timeout {self.build_seconds(job)}"
        if isinstance(job, CiBuildJob) and not job.makes_sdist:
            options += " --no-sdist"
        return options
