"""Recognise a CI service's own runners by their labels, and say what they have.

None of them has a GPU toolkit. Of a runner that is not recognised, nothing is known or assumed.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuwheel.core.package_data import load_table
from gpuwheel.release.ci.disk import GIGABYTE


@dataclass(frozen=True, kw_only=True)
class HostedRunner:
    """One kind of machine that a CI service provides."""

    title: str
    """Its name in messages, as in "GitHub's ubuntu-24.04"."""
    platform: str
    """Its system and processor, as in "linux-x86_64"."""
    runs_in_image: bool
    """Whether a job runs in a container, from the image that the matrix names."""
    has_engine: bool
    """Whether a job can start Linux containers there."""
    msvc: tuple[int, ...]
    """The _MSC_VER of each of its toolsets. It is empty where they are not known."""
    free_disk: int
    """The bytes that a job can count on."""
    free_disk_after_cleaning: int
    """The bytes that it has once the preinstalled software that no build uses is removed."""


def hosted_runner(service_name: str, labels: Sequence[str]) -> HostedRunner | None:
    """Return the hosted runner that a job with these labels goes to, if it goes to one."""
    service = load_table(__package__, "hosted_runners").get(service_name)
    if not service:
        return None
    labels = labels or service.get("untagged", ())
    if not labels:
        return None
    for row in service["runners"]:
        # A runner must have every label of a job, so any further one selects somebody's own.
        if all(re.fullmatch(row["labels"], label, re.IGNORECASE) for label in labels):
            return _runner_of(service, row, labels[0])
    return None


def _runner_of(service: dict[str, Any], row: dict[str, Any], label: str) -> HostedRunner:
    return HostedRunner(
        title=f"{service['title']}'s {label}",
        runs_in_image=service.get("linux-jobs-have-images", False) and "linux" in row["platform"],
        platform=row["platform"],
        has_engine=row.get("engine", False),
        msvc=tuple(row.get("msvc", ())),
        free_disk=row["disk"] * GIGABYTE,
        free_disk_after_cleaning=row.get("disk-after-cleaning", row["disk"]) * GIGABYTE,
    )
