"""Find out how many cores and how much memory this process may use."""

import contextlib
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
# Each limit has the files of version 2 of control groups first, and then those of version 1.
_CPU_QUOTA_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
_MEMORY_LIMIT_FILES = ("memory.max", "memory.limit_in_bytes")


@dataclass(frozen=True)
class Budget:
    """What all the cells of one run may use together."""

    cores: int
    memory: int
    """In bytes."""
    shared_slots: Path | None = None
    """The directory of the slots that hold compiles to this, while several cells are compiled."""


def host_budget() -> Budget:
    """Return this machine's cores and free memory, within the limits of our control groups.

    In a container or a CI job, the control group allows less than the machine has.
    """
    cores = os.cpu_count() or 1
    memory = int(psutil.virtual_memory().available)
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
        for group in _control_groups():
            cpu_limits = _read_limits(group, _CPU_QUOTA_FILES)
            if len(cpu_limits) == 2:
                quota, period = cpu_limits
                cores = min(cores, math.ceil(quota / period))
            for memory_limit in _read_limits(group, _MEMORY_LIMIT_FILES):
                memory = min(memory, memory_limit)
    return Budget(cores, memory)


def _control_groups() -> list[Path]:
    """Return the directories of this process's control groups and of their parents.

    A parent's limits bind too. Version 1 has a separate tree for each controller.
    """
    directories = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                directories.append(_CGROUP_ROOT / controllers / level)
    return directories


def _read_limits(group: Path, file_names: tuple[str, ...]) -> list[int]:
    """Return the numbers in these files, if any. "max" and -1 mean no limit, and are left out."""
    words = []
    for file_name in file_names:
        with contextlib.suppress(OSError):
            words += (group / file_name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]
