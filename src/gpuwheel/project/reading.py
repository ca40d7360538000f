"""Hash and copy single files with few system calls, since a project may have very many."""

import hashlib
import os
import shutil
import stat
from typing import NamedTuple

from gpuwheel.core.reproducible import FIXED_DATE
from gpuwheel.project.lfs import is_lfs_pointer

_BLOCK_BYTES = 2**18


class ReadFile(NamedTuple):
    """What reading a file has shown."""

    sha256: str
    status: os.stat_result
    """The file's status just before it was read."""
    is_lfs_pointer: bool


def hash_file(path: str) -> ReadFile:
    """Read a file and hash it."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each file is too slow)
        status = os.fstat(file.fileno())
        first_block = file.read(_BLOCK_BYTES)
        digest = hashlib.sha256(first_block)
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return ReadFile(digest.hexdigest(), status, is_lfs_pointer(first_block))


def copy_and_hash_file(path: str, target: str, *, executable: bool) -> ReadFile:
    """Copy a file as `copy_file` does, and hash the very bytes that the copy gets."""
    with (
        open(path, "rb", buffering=0) as file,  # noqa: PTH123
        open(target, "wb", buffering=_BLOCK_BYTES) as copy,  # noqa: PTH123
    ):
        status = os.fstat(file.fileno())
        first_block = file.read(_BLOCK_BYTES)
        digest = hashlib.sha256(first_block)
        copy.write(first_block)
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
            copy.write(block)
    _normalize(target, executable=executable)
    return ReadFile(digest.hexdigest(), status, is_lfs_pointer(first_block))


def copy_file(path: str, target: str, *, executable: bool) -> None:
    """Copy a file's bytes, and give the copy a fixed mode and date."""
    with (
        open(path, "rb", buffering=0) as file,  # noqa: PTH123
        open(target, "wb", buffering=_BLOCK_BYTES) as copy,  # noqa: PTH123
    ):
        shutil.copyfileobj(file, copy, _BLOCK_BYTES)
    _normalize(target, executable=executable)


def is_executable(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IXUSR)


def _normalize(path: str, *, executable: bool) -> None:
    os.chmod(path, 0o755 if executable else 0o644)  # noqa: PTH101
    os.utime(path, (FIXED_DATE, FIXED_DATE))
