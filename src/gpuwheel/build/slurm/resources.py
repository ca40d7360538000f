"""Decide what a job asks Slurm for, and read on the node what it was granted."""

import math
import platform
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from gpuwheel.build.budget import Budget
from gpuwheel.build.slurm_options import SlurmOptions
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.matrix.schema import Hardware
from gpuwheel.runners.slurm.cluster import SlurmNode, SlurmPartition, ask_job_memory

_MEBIBYTE = 2**20
_DEFAULT_CORES = 8
# The build system, the linker and gpuwheel need memory and time too.
_MEMORY_BESIDE_COMPILERS = 2 * 2**30
_MINUTES_BESIDE_COMPILES = 30
# The records are of other sources, and perhaps of a faster machine.
_MEMORY_MARGIN = 1.25
_TIME_MARGIN = 4
_MEMORY_VARIABLES = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU")
_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_TIME_OPTION = re.compile(r"-t|--time(=|$)")


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    """What one job asks for. None leaves a value to the site's default."""

    partition: str
    hardware: Hardware
    cores: int
    memory: int | None
    """In bytes."""
    minutes: int | None
    excluded_nodes: tuple[str, ...]

    def srun_options(self) -> dict[str, object]:
        return {
            "cpus-per-task": self.cores,
            "mem": f"{math.ceil(self.memory / _MEBIBYTE)}M" if self.memory else None,
            "time": self.minutes,
            "partition": self.partition,
            "constraint": self.hardware.constraint,
            "gres": self.hardware.gres,
            "exclude": ",".join(self.excluded_nodes),
        }


@dataclass(frozen=True, kw_only=True)
class CellNeeds:
    """All that is known of what one cell's jobs need, and of what they can have."""

    cell: Cell
    times: Collection[float]
    """The seconds that each of its compiles took in its last build."""
    peaks: Collection[int]
    """The bytes that each of its compiles is likely to need."""
    options: SlurmOptions
    hardware: Hardware
    partition_name: str
    partition: SlurmPartition
    env: Mapping[str, str]
    """The environment of `srun`, which has the site's defaults."""

    def request(self, *, shards: int = 1, after_lack_of_memory: bool = False) -> JobRequest:
        """Make the request of the cell's own job, or of one among so many shards.

        The cell's own job asks for enough to compile everything, since any shard may be lost.
        What the user has chosen is never lowered, and gpuwheel's estimates are, to fit a node.
        """
        nodes = self._nodes_of_this_architecture()
        largest = max(nodes, key=lambda node: (node.memory or 0, node.cores), default=None)
        cores = self._chosen_cores() or self._useful_cores(shards, largest)
        memory = self.options.memory
        if not memory and not self._site_chooses_memory() and largest and largest.memory:
            memory = self._estimated_memory(cores)
            if memory:
                memory = min(memory * 2 if after_lack_of_memory else memory, largest.memory)
        return JobRequest(
            partition=self.partition_name,
            hardware=self.hardware,
            cores=cores,
            memory=memory,
            minutes=self._minutes(cores, shards),
            excluded_nodes=tuple(node.name for node in self.partition.nodes if node not in nodes),
        )

    def with_more_time(self, request: JobRequest) -> JobRequest | None:
        """Return a longer request, unless the limit was not gpuwheel's estimate or cannot grow.

        The estimate takes the compiles to run side by side, and some build systems never do that.
        """
        in_arguments = any(_TIME_OPTION.match(word) for word in self.hardware.args)
        if not request.minutes or self.cell.settings.timeout or in_arguments:
            return None
        minutes = self._within_partition(request.minutes * _TIME_MARGIN)
        return replace(request, minutes=minutes) if minutes > request.minutes else None

    def _nodes_of_this_architecture(self) -> list[SlurmNode]:
        """Return the nodes that can run this machine's Python, and the toolchains locked for it."""
        here = platform.machine()
        nodes = [node for node in self.partition.nodes if node.arch in ("", here)]
        if self.partition.nodes and not nodes:
            others = comma_list(sorted({node.arch for node in self.partition.nodes}))
            raise GpuwheelError(
                f"the partition has only {others} nodes, and this machine is {here}",
                tip="Name another with --on slurm:PARTITION, or submit from a machine of its kind.",
            )
        return nodes

    def _chosen_cores(self) -> int | None:
        default = self.env.get("SRUN_CPUS_PER_TASK", "")
        return self.options.cores or (int(default) if default.isdecimal() else None)

    def _useful_cores(self, shards: int, node: SlurmNode | None) -> int:
        """Return the default, less the cores for which there is no compile or no memory."""
        cores = _DEFAULT_CORES
        if self.times:
            cores = min(cores, math.ceil(len(self.times) / shards))
        if node:
            cores = min(cores, node.cores)
            while cores > 1 and node.memory and (self._estimated_memory(cores) or 0) > node.memory:
                cores -= 1
        return cores

    def _site_chooses_memory(self) -> bool:
        """Tell whether memory is asked for already. `srun` refuses two ways of asking."""
        in_arguments = any(word.partition("=")[0] in _MEMORY_OPTIONS for word in self.hardware.args)
        return in_arguments or any(self.env.get(name) for name in _MEMORY_VARIABLES)

    def _estimated_memory(self, cores: int) -> int | None:
        """Return what the largest compiles need side by side, if anything is known of them."""
        peaks = sorted(self.peaks, reverse=True)
        recorded = int(sum(peaks[:cores]) * _MEMORY_MARGIN)
        declared = cores * (self.cell.settings.memory_per_job or 0)
        compilers = max(recorded, declared)
        return compilers + _MEMORY_BESIDE_COMPILERS if compilers else None

    def _minutes(self, cores: int, shards: int) -> int | None:
        """Return the time limit: from the cell's `timeout`, or else from its recorded times."""
        if self.env.get("SLURM_TIMELIMIT"):
            return None
        if self.cell.settings.timeout:
            seconds = float(self.cell.settings.timeout)
        elif self.times:
            seconds = _TIME_MARGIN * max(sum(self.times) / shards / cores, *self.times)
        else:
            return None
        return self._within_partition(math.ceil(seconds / 60) + _MINUTES_BESIDE_COMPILES)

    def _within_partition(self, minutes: int) -> int:
        """Lower a time limit to the partition's, since a job that asks for more waits for ever."""
        return min(minutes, self.partition.most_minutes or minutes)


def build_hardware(matrix: Matrix, cell: Cell) -> Hardware:
    """Return the [hardware.cpu] table if it is for this cell, since compiling needs no GPU.

    A cell for another system is cross-built, so it counts as one for this machine's.
    """
    keys = cell.keys | {"os": "linux", "arch": platform.machine()}
    for processor, hardware in matrix.hardware:
        if processor == "cpu" and hardware.match.matches(keys):
            return hardware
    return Hardware()


def granted_budget(environ: Mapping[str, str], host: Budget) -> Budget:
    """Return what the job that this process runs in may use of its node.

    Many clusters enforce nothing, so the node's own figures can be far more than that.
    """
    granted = environ.get("SLURM_CPUS_PER_TASK") or environ.get("SLURM_CPUS_ON_NODE", "")
    cores = int(granted) if granted.isdecimal() else host.cores
    memory = ask_job_memory(environ["SLURM_JOB_ID"], cores, environ) or host.memory
    return Budget(cores=min(cores, host.cores), memory=min(memory, host.memory))
