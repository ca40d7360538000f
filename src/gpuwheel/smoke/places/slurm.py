"""Test on a Slurm cluster, with one job for each wheel and kind of GPU.

The kit travels by srun's stdin, so the node needs no shared file system.
"""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuwheel import backends
from gpuwheel.core.findings import Finding
from gpuwheel.core.process import CommandError, capture
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.schema import Hardware
from gpuwheel.runners.base import CommandLine
from gpuwheel.smoke.places.base import (
    AGENT_LOADER,
    SETUP_SECONDS,
    PlaceContext,
    PlaceSchedule,
    SmokeTask,
    TaskQueue,
)
from gpuwheel.smoke.places.slurm_environment import srun_environment
from gpuwheel.smoke.under_test import WheelUnderTest

# Slurm decides when a job runs, so many can be submitted at once.
_QUEUE = TaskQueue("slurm", width=64)
_CANCEL_SECONDS = 30
# With any of these, the site or the user has said how a job asks for its GPUs.
_GPU_REQUEST_VARIABLES = ("SLURM_GRES", "SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK")


def schedule(where: str, wheels: Sequence[WheelUnderTest], context: PlaceContext) -> PlaceSchedule:
    """Make a task for each wheel and each promised GPU that a [hardware] table locates."""
    tasks = []
    findings = []
    for under_test in wheels:
        wheel_tasks = _tasks_for(under_test, context)
        tasks += wheel_tasks
        if not wheel_tasks:
            findings.append(_no_hardware(under_test.cell))
    return PlaceSchedule(tasks, findings)


def _tasks_for(under_test: WheelUnderTest, context: PlaceContext) -> list[SmokeTask]:
    """Return one wheel's tasks. A Linux CPU cell with no table goes to the default partition."""
    cell = under_test.cell
    minutes = (context.timeout + SETUP_SECONDS) // 60 + 1
    promised_chips = {gpu.chip.chip_name: gpu.chip for gpu in cell.gpus}
    wanted_tables = list(promised_chips) or ["cpu"]
    tasks = []
    for table_name, hardware in context.matrix.hardware_for(cell):
        if table_name in wanted_tables:
            on_one_chip = replace(under_test, only_chip=promised_chips.get(table_name))
            place = SlurmPlace(hardware, minutes)
            tasks.append(SmokeTask(on_one_chip, place, _QUEUE, must_run=True))
    if not tasks and not backends.get(cell.backend).has_gpu and cell.os == "linux":
        tasks.append(SmokeTask(under_test, SlurmPlace(Hardware(), minutes), _QUEUE))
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
    name = "slurm"

    @contextlib.contextmanager
    def open(self, under_test: WheelUnderTest) -> Iterator[CommandLine]:
        job_name = f"gpuwheel-{under_test.cell.id}-{uuid.uuid4().hex[:8]}"
        env = srun_environment(os.environ)
        if self.hardware.gres is not None:
            # srun would ask for these as well as for what the matrix names.
            env = {name: value for name, value in env.items() if name not in _GPU_REQUEST_VARIABLES}
        try:
            yield CommandLine(self._srun_command(job_name, under_test.cell, env), env)
        finally:
            # Killing srun does not always end its job, least of all one that is still pending.
            with contextlib.suppress(CommandError):
                capture(["scancel", f"--name={job_name}"], env=env, timeout=_CANCEL_SECONDS)

    def _srun_command(self, job_name: str, cell: Cell, env: Mapping[str, str]) -> list[str]:
        """Make the command, in which the matrix overrides the site's defaults, and they ours."""
        hardware = self.hardware
        gres = hardware.gres
        has_gpu_request = any(env.get(name) for name in _GPU_REQUEST_VARIABLES)
        if gres is None and not has_gpu_request and backends.get(cell.backend).has_gpu:
            gres = "gpu:1"
        options = {
            "job-name": job_name,
            "nodes": 1,
            "ntasks": 1,
            "time": None if env.get("SLURM_TIMELIMIT") else self.minutes,
            "partition": hardware.partition,
            "constraint": hardware.constraint,
            "gres": gres,
        }
        command = ["srun", "--quit-on-interrupt"]
        command += [f"--{name}={value}" for name, value in options.items() if value]
        return [*command, *hardware.args, hardware.python, "-c", AGENT_LOADER]
