"""Name a job, make the `srun` command that submits it, ask how it ended, and cancel it."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuwheel.core.errors import InputError
from gpuwheel.core.process import CommandError, capture

CLIENT_SECONDS = 30
"""How long one of Slurm's clients may take to answer."""


def named_partition(where: str) -> str:
    """Return the partition that a value of `--on` names, which is empty for a plain "slurm"."""
    _, colon, partition = where.partition(":")
    if colon and not partition.strip():
        raise InputError(f"'{where}' names no partition", tip="Write slurm or slurm:PARTITION.")
    return partition


@dataclass(frozen=True)
class SlurmJob:
    """One task on one node. It is known by a name of its own, since `srun` does not give its id."""

    name: str
    env: Mapping[str, str]
    """The environment of Slurm's clients."""

    def srun_command(self, options: Mapping[str, object], arguments: Sequence[str]) -> list[str]:
        """Make the command that submits the job. An option with no value is left out.

        `arguments` are any further options, which win, and then the job's own command.
        """
        all_options = {"job-name": self.name, "nodes": 1, "ntasks": 1, **options}
        command = ["srun", "--quit-on-interrupt"]
        command += [f"--{name}={value}" for name, value in all_options.items() if value]
        return [*command, *arguments]

    def state(self) -> str:
        """Return the job's state, such as "TIMEOUT", or nothing if Slurm does not know the job."""
        command = ["squeue", "--noheader", "--states=all", f"--name={self.name}", "--format=%T"]
        # These variables would narrow the list, and hide the job.
        env = {name: value for name, value in self.env.items() if not name.startswith("SQUEUE_")}
        try:
            return capture(command, env=env, timeout=CLIENT_SECONDS).strip()
        except CommandError:
            return ""


@contextlib.contextmanager
def slurm_job(subject: str, env: Mapping[str, str]) -> Iterator[SlurmJob]:
    """Yield a job for the caller to submit, and cancel it when the block ends."""
    job = SlurmJob(f"gpuwheel-{subject}-{uuid.uuid4().hex[:8]}", env)
    try:
        yield job
    finally:
        # Killing srun does not always end its job, least of all one that is still pending.
        with contextlib.suppress(CommandError):
            capture(["scancel", f"--name={job.name}"], env=env, timeout=CLIENT_SECONDS)
