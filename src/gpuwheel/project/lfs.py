"""Refuse Git LFS pointers, which a build would package in place of the real files."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.text import first_few

# Both the size and the form are from the specification of Git LFS.
_LARGEST_POINTER_BYTES = 1024
_POINTER = re.compile(
    rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n"
    rb"(ext-\S+ \S+\r?\n)*"
    rb"oid sha256:[0-9a-f]{64}\r?\n"
    rb"size \d+\s*"
)


def is_lfs_pointer(content: bytes) -> bool:
    """Say whether a file's content is a pointer and nothing else."""
    return len(content) < _LARGEST_POINTER_BYTES and _POINTER.fullmatch(content) is not None


def refuse_lfs_pointers(project: Path, pointers: Sequence[str]) -> None:
    """Raise `InputError` if any files of a project have turned out to be pointers."""
    if pointers:
        raise InputError(
            f"a Git LFS pointer stands in for the content of {first_few(pointers)}",
            tip="Run `git lfs install` and `git lfs pull`. In CI, check out with LFS turned on.",
            where=Location(project / pointers[0]),
        )
