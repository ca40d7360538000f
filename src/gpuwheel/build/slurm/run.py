"""Have Slurm compile the cells of one run."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

from gpuwheel.build.context import CellBuild
from gpuwheel.build.results import CellResult
from gpuwheel.build.slurm.cell_jobs import CellJobs
from gpuwheel.build.slurm.session import SlurmSession
from gpuwheel.build.slurm.waiting import in_threads
from gpuwheel.build.slurm_options import SlurmOptions
from gpuwheel.core.cache import live_runs, no_new_runs, scratch_directory


def compile_on_slurm(
    builds: Mapping[str, CellBuild],
    options: SlurmOptions,
    cache_group: Callable[[CellBuild], Hashable],
) -> dict[str, CellResult]:
    """Build these cells, or the one shard of each that the run is for, and return their results.

    Cells of one `cache_group` compile the same objects, so the others wait for the first.
    """
    groups: defaultdict[Hashable, list[CellBuild]] = defaultdict(list)
    for build in builds.values():
        groups[cache_group(build)].append(build)

    with _removing_leftovers(), scratch_directory() as scratch:
        session = SlurmSession(options, run_directory=scratch.parent)

        def build_one(build: CellBuild) -> CellResult:
            jobs = CellJobs(build, session)
            return jobs.build_shard() if build.options.shard else jobs.build_cell()

        def build_group(group: list[CellBuild]) -> list[CellResult]:
            first, *others = group
            if not first.fixed_paths:
                # They have one workspace, for which a job would wait while it held its cores.
                return [build_one(build) for build in group]
            return [build_one(first), *in_threads(build_one, others)]

        results_by_group = in_threads(build_group, list(groups.values()))
    return {result.cell.id: result for results in results_by_group for result in results}


@contextlib.contextmanager
def _removing_leftovers() -> Iterator[None]:
    """After the block, remove the workspaces of any jobs that were killed."""
    try:
        yield
    finally:
        with no_new_runs():
            live_runs()
