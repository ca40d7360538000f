"""What all the jobs of one run have in common, and the order that each of them is sent."""

import os
import threading
from dataclasses import replace
from pathlib import Path

from gpuwheel.build.budget import host_budget
from gpuwheel.build.cache_entries import CacheEntry
from gpuwheel.build.context import CellBuild
from gpuwheel.build.costs import likely_costs, recorded_costs
from gpuwheel.build.slurm import messages
from gpuwheel.build.slurm.messages import JobOrder, JobOutcome
from gpuwheel.build.slurm.resources import CellNeeds, JobRequest, build_hardware
from gpuwheel.build.slurm.sharing import SharedPath
from gpuwheel.build.slurm.submitting import run_job
from gpuwheel.build.slurm.waiting import MOST_JOBS, taking_turn
from gpuwheel.build.slurm_options import SlurmOptions
from gpuwheel.core.cache import cache_dir
from gpuwheel.runners.slurm.cluster import SlurmPartition, ask_partition
from gpuwheel.runners.slurm.environment import GPU_REQUEST_VARIABLES, srun_environment
from gpuwheel.toolchains.toolchain import passed_variables

# srun, and the Python that it starts, need these before the job has read its order.
_NEEDED_TO_START = ("PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH")


class SlurmSession:
    """The Slurm side of one run. Several threads use it at once."""

    def __init__(self, options: SlurmOptions, run_directory: Path) -> None:
        """`run_directory` is one of the cache's, whose lock the run holds."""
        self.options = options
        self.local_cores = threading.Semaphore(host_budget().cores)
        """Limits how many artifacts this machine audits and loads at once."""
        self._run_directory = run_directory
        self._queue_places = threading.Semaphore(MOST_JOBS)
        self._partitions: dict[str, SlurmPartition] = {}
        self._asking = threading.Lock()
        # Compiling needs no GPU, and the location of the compile cache may hold a password.
        dropped = (*GPU_REQUEST_VARIABLES, "GPUWHEEL_COMPILE_CACHE")
        self._env = {
            name: value
            for name, value in srun_environment(os.environ).items()
            if name not in dropped
        }

    def needs_of(self, build: CellBuild) -> CellNeeds:
        """Gather what decides the requests of a cell's jobs."""
        hardware = build_hardware(build.matrix, build.cell)
        name = self.options.partition or hardware.partition or self._env.get("SLURM_PARTITION", "")
        with self._asking:
            if name not in self._partitions:
                self._partitions[name] = ask_partition(name, self._env)
        return CellNeeds(
            cell=build.cell,
            times=[cost.seconds for cost in recorded_costs(build).values()],
            peaks=[cost.peak_bytes for cost in likely_costs(build).values()],
            options=self.options,
            hardware=hardware,
            partition_name=name,
            partition=self._partitions[name],
            env=self._env,
        )

    def run(
        self, build: CellBuild, request: JobRequest, most_jobs: int | None = None
    ) -> JobOutcome:
        """Compile a cell, or the shard that its options name, as one job."""
        shard = build.options.shard
        subject = f"{build.name} shard {shard}" if shard else build.name
        withheld = set(build.cell.settings.pass_env).difference(_NEEDED_TO_START)
        env = {name: value for name, value in self._env.items() if name not in withheld}
        with taking_turn(self._queue_places):
            return run_job(self._order(build, most_jobs), request, env, subject, build.progress)

    def _order(self, build: CellBuild, most_jobs: int | None) -> JobOrder:
        variables = passed_variables(build.cell.settings.pass_env)
        variables["GPUWHEEL_CACHE"] = str(cache_dir())
        return JobOrder(
            cell=build.cell,
            matrix=build.matrix,
            options=replace(build.options, object_store=None),
            compile_cache=self.options.compile_cache,
            toolchain=build.toolchain,
            source=build.source,
            engine=build.engine.name,
            directory=build.directory,
            entry=CacheEntry(build.inputs.key),
            input_digests=messages.input_digests(build),
            working_directory=Path.cwd(),
            shared_paths=self._shared_paths(build),
            held_lock=self._run_directory / "lock",
            variables=variables,
            most_jobs=most_jobs,
        )

    def _shared_paths(self, build: CellBuild) -> tuple[SharedPath, ...]:
        directory = build.directory.path.absolute()
        # A run that makes only a shard has not made the cell's directory.
        in_wheelhouse = directory if directory.exists() else None
        paths = [
            SharedPath("the cache", cache_dir(), witness=self._run_directory),
            SharedPath("the project", build.matrix.project_dir(build.cell)),
            SharedPath("the current directory", Path.cwd()),
            SharedPath("the wheelhouse", directory.parent, witness=in_wheelhouse),
            SharedPath("the toolchain", build.toolchain.root),
        ]
        if build.options.object_store:
            paths.append(SharedPath("the compile cache", build.options.object_store.directory))
        return tuple(paths)
