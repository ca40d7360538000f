"""Test on a Slurm cluster, with one job for each wheel and kind of GPU.

The kit travels by srun's stdin, so the node needs no shared file system.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuwheel import backends
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.schema import Hardware
from gpuwheel.runners.base import CommandLine
from gpuwheel.runners.slurm.environment import GPU_REQUEST_VARIABLES, srun_environment
from gpuwheel.runners.slurm.jobs import SlurmJob, named_partition, slurm_job
from gpuwheel.smoke.places.base import (
    AGENT_LOADER,
    SETUP_SECONDS,
    PlaceContext,
    PlaceSchedule,
    SmokeTask,
    TaskQueue,
)
from gpuwheel.smoke.under_test import WheelUnderTest

# Slurm decides when a job runs, so many can be submitted at once.
_QUEUE = TaskQueue("slurm", width=64)


def schedule(where: str, wheels: Sequence[WheelUnderTest], context: PlaceContext) -> PlaceSchedule:
    """Make a task for each wheel and each promised GPU that a [hardware] table locates."""
    partition = named_partition(where)
    tasks = []
    findings = []
    for under_test in wheels:
        wheel_tasks = _tasks_for(under_test, partition, context)
        tasks += wheel_tasks
        if not wheel_tasks:
            findings.append(_no_hardware(under_test.cell))
    return PlaceSchedule(tasks, findings)


def _tasks_for(
    under_test: WheelUnderTest, partition: str, context: PlaceContext
) -> list[SmokeTask]:
    """Return one wheel's tasks. A Linux CPU cell with no table goes to the default partition."""
    cell = under_test.cell
    minutes = (context.timeout + SETUP_SECONDS) // 60 + 1
    promised_chips = {gpu.chip.chip_name: gpu.chip for gpu in cell.gpus}
    wanted_tables = list(promised_chips) or ["cpu"]
    tasks = []
    for table_name, hardware in context.matrix.hardware_for(cell):
        if table_name in wanted_tables:
            on_one_chip = replace(under_test, only_chip=promised_chips.get(table_name))
            place = SlurmPlace(hardware, minutes, partition)
            tasks.append(SmokeTask(on_one_chip, place, _QUEUE, must_run=True))
    if not tasks and not backends.get(cell.backend).has_gpu and cell.os == "linux":
        tasks.append(SmokeTask(under_test, SlurmPlace(Hardware(), minutes, partition), _QUEUE))
    return tasks


def _no_hardware(cell: Cell) -> Finding:
    chip_names = dict.fromkeys(gpu.chip.chip_name for gpu in cell.gpus)
    wanted = comma_list(chip_names) or "a CPU"
    message = f"Not run: no [hardware] table says where Slurm has {wanted} for it."
    return Finding("note", "smoke-not-run", message, cell.id)


@dataclass(frozen=True)
class SlurmPlace:
    """A node of the kind that one [hardware] table describes."""

    hardware: Hardware
    minutes: int
    """The job's time limit, unless the site has a default."""
    partition: str = ""
    """The partition that --on names, which wins over the table's."""
    name = "slurm"

    @contextlib.contextmanager
    def open(self, under_test: WheelUnderTest) -> Iterator[CommandLine]:
        env = srun_environment(os.environ)
        if self.hardware.gres is not None:
            # srun would ask for these as well as for what the matrix names.
            env = {name: value for name, value in env.items() if name not in GPU_REQUEST_VARIABLES}
        with slurm_job(under_test.cell.id, env) as job:
            yield CommandLine(self._srun_command(job, under_test.cell), env)

    def _srun_command(self, job: SlurmJob, cell: Cell) -> list[str]:
        """Make the command, in which the matrix overrides the site's defaults, and they ours."""
        hardware = self.hardware
        gres = hardware.gres
        has_gpu_request = any(job.env.get(name) for name in GPU_REQUEST_VARIABLES)
        if gres is None and not has_gpu_request and backends.get(cell.backend).has_gpu:
            gres = "gpu:1"
        options = {
            "time": None if job.env.get("SLURM_TIMELIMIT") else self.minutes,
            "partition": self.partition or hardware.partition,
            "constraint": hardware.constraint,
            "gres": gres,
        }
        return job.srun_command(options, [*hardware.args, hardware.python, "-c", AGENT_LOADER])
