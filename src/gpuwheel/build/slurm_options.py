"""What the user has asked of Slurm. Every run imports this, so it imports little."""

from dataclasses import dataclass, field
from shutil import which

from gpuwheel.core.errors import GpuwheelError, InputError, did_you_mean
from gpuwheel.runners.slurm.jobs import named_partition

BUILD_PLACES = ("local", "slurm", "slurm:PARTITION")
"""The values of `build --on`, as help texts spell them."""


@dataclass(frozen=True, kw_only=True)
class SlurmOptions:
    """The options of `gpuwheel build --on slurm`. None leaves a value to gpuwheel."""

    partition: str = ""
    shards: int | None = None
    """How many shards every cell gets, whatever the matrix says."""
    cores: int | None = None
    """The cores of each job."""
    memory: int | None = None
    """The memory of each job, in bytes."""
    compile_cache: str | None = field(default=None, repr=False)
    """The value of --compile-cache, which each job opens for itself. It may hold a password."""


def read_slurm_options(
    where: str,
    *,
    shards: int | None,
    cores: int | None,
    memory: int | None,
    compile_cache: str | None,
) -> SlurmOptions | None:
    """Return the options for a value of `--on`, or None if the cells are to be compiled here."""
    if where == "local":
        if shards:
            tip = "To compile one shard on this machine, use --shard I/N."
            raise InputError("--shards needs --on slurm", tip=tip)
        return None
    if where.partition(":")[0] != "slurm":
        tip = did_you_mean(where, BUILD_PLACES)
        raise InputError(f"'{where}' is not a place to build", tip=tip)
    partition = named_partition(where)
    if not which("srun"):
        tip = "Run this on a machine that can submit jobs, such as the cluster's login node."
        raise GpuwheelError("--on slurm needs srun, which is not on the PATH", tip=tip)
    return SlurmOptions(
        partition=partition, shards=shards, cores=cores, memory=memory, compile_cache=compile_cache
    )
