"""Ask Slurm what a partition has, so that no job asks for what it could never be granted."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpuwheel.core.process import CommandError, capture
from gpuwheel.runners.slurm.jobs import CLIENT_SECONDS

logger = logging.getLogger(__name__)

_FIELD = re.compile(r"(?<!\S)(\w+)=(\S*)")
_TIME_LIMIT = re.compile(r"(?:(\d+)-)?(\d+):(\d+):\d+")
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
    chosen = set()
    time_limits = []
    for fields in _records(partition_listing):
        name = fields.get("PartitionName", "")
        is_wanted = name in names.split(",") if names else fields.get("Default") == "YES"
        if is_wanted:
            chosen.add(name)
            if match := _TIME_LIMIT.fullmatch(fields.get("MaxTime", "")):
                days, hours, minutes = (int(part or 0) for part in match.groups())
                time_limits.append((days * 24 + hours) * 60 + minutes)

    nodes = []
    for fields in _records(node_listing):
        if chosen.intersection(fields.get("Partitions", "").split(",")):
            nodes.append(_node_of(fields))
    return SlurmPartition(tuple(nodes), min(time_limits, default=None))


def _records(listing: str) -> list[dict[str, str]]:
    """Read each line's fields. The first of a name counts, since free text comes last."""
    return [dict(reversed(_FIELD.findall(line))) for line in listing.splitlines()]


def _node_of(fields: Mapping[str, str]) -> SlurmNode:
    def number(name: str) -> int:
        text = fields.get(name, "")
        return int(text) if text.isdecimal() else 0

    # A site may keep some cores and some memory of each node for the system.
    megabytes = number("RealMemory") - number("MemSpecLimit")
    return SlurmNode(
        name=fields.get("NodeName", ""),
        arch=fields.get("Arch", ""),
        cores=number("CPUEfctv") or number("CPUTot") or 1,
        memory=megabytes * 2**20 if megabytes > _UNCONFIGURED_MEGABYTES else None,
    )
