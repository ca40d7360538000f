"""Ask Slurm what a partition has, so that no job asks for what it could never be granted.

A job also asks here what memory it has.
"""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpuwheel.core.process import CommandError, capture
from gpuwheel.runners.slurm.jobs import CLIENT_SECONDS

logger = logging.getLogger(__name__)

_FIELD = re.compile(r"(?<!\S)(\w+)=(\S*)")
_TIME_LIMIT = re.compile(r"(?:(\d+)-)?(\d+):(\d+):\d+")
_MEMORY = re.compile(r"(\d+(?:\.\d+)?)([MGT])")
_UNITS = {"M": 2**20, "G": 2**30, "T": 2**40}
# Slurm gives a node whose memory nobody has configured 1 MB.
_UNCONFIGURED_MEGABYTES = 1


@dataclass(frozen=True, kw_only=True)
class SlurmNode:
    """What one node can give to jobs."""

    name: str
    arch: str
    """As `uname -m` prints it. It is empty for a node that has not started yet."""
    cores: int
    memory: int | None
    """In bytes, or None if Slurm does not know it."""


@dataclass(frozen=True)
class SlurmPartition:
    """The nodes and the time limit of a partition, as far as Slurm tells them."""

    nodes: tuple[SlurmNode, ...] = ()
    most_minutes: int | None = None


def ask_partition(names: str, env: Mapping[str, str]) -> SlurmPartition:
    """Describe the partitions in a comma-separated list as one, or else the default partition.

    If Slurm does not answer, nothing is known. Submitting the job will then give the reason.
    """
    try:
        listings = [
            capture(["scontrol", "--oneliner", "show", kind], env=env, timeout=CLIENT_SECONDS)
            for kind in ("partition", "node")
        ]
    except CommandError as error:
        logger.debug("cannot ask Slurm for its nodes: %s", error)
        return SlurmPartition()
    return read_partition(names, *listings)


def read_partition(names: str, partition_listing: str, node_listing: str) -> SlurmPartition:
    """Find the partitions, and their nodes, in what `scontrol --oneliner show` has printed."""
    chosen = {}
    time_limits = []
    for fields in _records(partition_listing):
        name = fields.get("PartitionName", "")
        is_wanted = name in names.split(",") if names else fields.get("Default") == "YES"
        if is_wanted:
            chosen[name] = fields
            if match := _TIME_LIMIT.fullmatch(fields.get("MaxTime", "")):
                days, hours, minutes = (int(part or 0) for part in match.groups())
                time_limits.append((days * 24 + hours) * 60 + minutes)

    nodes = []
    for fields in _records(node_listing):
        partitions = [name for name in fields.get("Partitions", "").split(",") if name in chosen]
        if partitions:
            nodes.append(_node_of(fields, chosen[partitions[0]]))
    return SlurmPartition(tuple(nodes), min(time_limits, default=None))


def ask_job_memory(job_id: str, cores: int, env: Mapping[str, str]) -> int | None:
    """Return the bytes that a job with so many cores has, or None for all of its node's.

    Slurm tells a batch job in its environment, but not a job that `srun` has submitted.
    """
    command = ["scontrol", "--oneliner", "show", "job", job_id]
    try:
        return read_job_memory(capture(command, env=env, timeout=CLIENT_SECONDS), cores)
    except CommandError as error:
        logger.debug("cannot ask Slurm for the job's memory: %s", error)
        return None


def read_job_memory(listing: str, cores: int) -> int | None:
    """Find a job's memory in what `scontrol --oneliner show job` has printed."""
    for fields in _records(listing):
        for name, times in (("MinMemoryNode", 1), ("MinMemoryCPU", cores)):
            if match := _MEMORY.fullmatch(fields.get(name, "")):
                return int(float(match[1]) * _UNITS[match[2]] * times) or None
    return None


def _records(listing: str) -> list[dict[str, str]]:
    """Read each line's fields. The first of a name counts, since free text comes last."""
    return [dict(reversed(_FIELD.findall(line))) for line in listing.splitlines()]


def _node_of(fields: Mapping[str, str], partition: Mapping[str, str]) -> SlurmNode:
    """Describe a node, less what the site keeps for the system or the partition withholds."""
    cores = _number(fields, "CPUEfctv") or _number(fields, "CPUTot") or 1
    cores = min(cores, _number(partition, "MaxCPUsPerNode") or cores)
    megabytes = _number(fields, "RealMemory") - _number(fields, "MemSpecLimit")
    megabytes = min(megabytes, _number(partition, "MaxMemPerNode") or megabytes)
    return SlurmNode(
        name=fields.get("NodeName", ""),
        arch=fields.get("Arch", ""),
        cores=cores,
        memory=megabytes * 2**20 if megabytes > _UNCONFIGURED_MEGABYTES else None,
    )


def _number(fields: Mapping[str, str], name: str) -> int:
    """Return a field's number, or 0 if it is absent or a word such as UNLIMITED."""
    text = fields.get(name, "")
    return int(text) if text.isdecimal() else 0
