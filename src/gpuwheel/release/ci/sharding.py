"""Decide which cells a pipeline builds in shards, and how GitHub's job matrices hold those.

Such a cell has three kinds of job, one after another. `times` fixes the recorded compile times by
which the shards divide the work. Each `shard` job compiles its share. The cell's usual build job
then takes their objects, and compiles whatever is missing.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuwheel.core.findings import Finding
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.ci.jobs import CiBuildJob, CiJob, CiJobs
from gpuwheel.release.ci.resources import SHARED_CACHE
from gpuwheel.release.ci.services import JOBS_PER_MATRIX
from gpuwheel.toolchains.request import toolchain_of

MOST_SHARDS = JOBS_PER_MATRIX
"""The shards of a cell must fit into one of GitHub's job matrices."""


@dataclass(frozen=True)
class BuildGroup:
    """The build jobs of one of GitHub's job matrices. Either all of them have shards, or none."""

    number: int
    jobs: list[CiJob]
    has_shards: bool


@dataclass(frozen=True)
class Sharding:
    """The shards of one matrix's cells."""

    matrix: Matrix

    def count(self, job: CiJob) -> int:
        """Return the number of shard jobs that come before a build job, which is 0 or 2 and up."""
        if not isinstance(job, CiBuildJob) or job.cell.settings.shards == 1 or self._why_none(job):
            return 0
        return min(job.cell.settings.shards, MOST_SHARDS)

    def names(self, job: CiJob) -> list[str]:
        """Return what `--shard` gets in each of a build job's shards, as in 2/4."""
        count = self.count(job)
        return [f"{number}/{count}" for number in range(1, count + 1)]

    def sharded(self, jobs: CiJobs) -> list[CiBuildJob]:
        return [job for job in jobs.builds if self.count(job)]

    def build_groups(self, jobs: CiJobs) -> list[BuildGroup]:
        """Divide the build jobs among GitHub's job matrices.

        A job can wait only for a whole job matrix. So cells without shards have matrices of their
        own, which wait for none. The shards of each other group fit into one further matrix.
        """
        groups: list[BuildGroup] = []
        plain = [job for job in jobs.builds_and_externals if not self.count(job)]
        for start in range(0, len(plain), JOBS_PER_MATRIX):
            batch = plain[start : start + JOBS_PER_MATRIX]
            groups.append(BuildGroup(len(groups) + 1, batch, has_shards=False))

        room = 0
        for job in self.sharded(jobs):
            if self.count(job) > room:
                groups.append(BuildGroup(len(groups) + 1, [], has_shards=True))
                room = JOBS_PER_MATRIX
            groups[-1].jobs.append(job)
            room -= self.count(job)
        return groups

    def findings(self, jobs: CiJobs) -> Iterator[Finding]:
        """Report each cell that gets fewer shards than its `shards` asks for."""
        for job in jobs.builds:
            wanted = job.cell.settings.shards
            if wanted == 1:
                continue
            reason = self._why_none(job)
            if reason:
                message = f"It is built by one job, and not in {wanted} shards, since {reason}."
                yield Finding("note", "ci-setup", message, job.cell_id)
            elif wanted > MOST_SHARDS:
                message = f"It gets {MOST_SHARDS} shards and not {wanted}, as no cell gets more."
                yield Finding("warning", "ci-limit", message, job.cell_id)

    def _why_none(self, job: CiBuildJob) -> str | None:
        """Say why `build --shard` would refuse a cell, if it would."""
        if job.host_os == "windows":
            return "shards do not work on a Windows host"
        toolchain = toolchain_of(job.cell)
        if not toolchain.provider.traits.pinned:
            return f"no object is reused with the toolchain `{toolchain.kind}`"
        if self.matrix.ci.env.get(SHARED_CACHE) == "off":
            return f"{SHARED_CACHE} is off"
        return None
