"""Hash, read, lock and remove files, and write them whole or not at all."""

import codecs
import errno
import hashlib
import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuwheel.core import cancelling
from gpuwheel.core.errors import GpuwheelError, InputError, Location

logger = logging.getLogger(__name__)

PARTIAL = ".partial"
"""The suffix of a file that is still being written, or that a killed run left unfinished."""


def sha256_of(path: Path) -> str:
    """Return the SHA-256 of a file's contents, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(value: object) -> str:
    """Return the SHA-256 of a JSON value. Equal values have equal digests."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_text(path: Path) -> str:
    """Read a text file as any common editor saves it.

    That is UTF-8, or UTF-16 with a byte order mark, with any kind of line end. Anything else raises
    InputError.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", where=Location(path)) from None

    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            "the file is not UTF-8", tip="Save it as UTF-8.", where=Location(path, line)
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_text(path: Path, text: str) -> None:
    """Write a text file atomically, as UTF-8 with Unix line ends."""
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def copy_verified(source: Path, target: Path, sha256: str) -> None:
    """Copy a file atomically, and raise unless the copy has the hash that was judged."""
    with atomic_write(target) as temporary:
        shutil.copyfile(source, temporary)
        if sha256_of(temporary) != sha256:
            raise GpuwheelError(
                f"{source.name} changed after it was judged",
                tip="Let any build finish, and run this again.",
                where=Location(source),
            )


def move_file(source: Path, target: Path) -> Path:
    """Move a file atomically, copying it if the target is on another file system."""
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with atomic_write(target) as temporary:
            shutil.copyfile(source, temporary)
    return target


def remove_tree(path: Path) -> None:
    """Remove a file or a directory as far as possible, even what a build has made read-only."""
    with suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        _make_removable(path)
        shutil.rmtree(path, ignore_errors=True)


def _make_removable(tree: Path) -> None:
    for parent, directories, files in os.walk(tree):
        names = list(directories)
        # Only Windows refuses to remove a read-only file. Elsewhere its mode is left alone,
        # because its hard links share it.
        if os.name == "nt":
            names += files
        for name in names:
            path = Path(parent, name)
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)


def make_ignored_directory(path: Path) -> None:
    """Create a directory that git ignores, so that it never counts as a project's source.

    A directory that already holds files is the user's, and gets no .gitignore. An empty .gitignore
    is one that a killed run did not finish.
    """
    path.mkdir(parents=True, exist_ok=True)
    gitignore = path / ".gitignore"
    if all(entry == gitignore and entry.stat().st_size == 0 for entry in path.iterdir()):
        gitignore.write_text("*\n")


@contextmanager
def file_lock(path: Path, on_wait: Callable[[str], None] | None = None) -> Iterator[None]:
    """Hold a lock against other threads and processes for the block.

    The operating system releases the lock of a process that dies. If another holds the lock,
    `on_wait` is called once with a message for the user.
    """
    from filelock import FileLock, Timeout  # Commands that only read files never need it.

    lock = FileLock(path)
    has_waited = False
    while not lock.is_locked:
        try:
            lock.acquire(cancelling.POLL_SECONDS)
        except Timeout:
            cancelling.raise_if_cancelled()
            if not has_waited:
                logger.debug("waiting for the lock %s", path)
                if on_wait:
                    on_wait("waiting for another run")
            has_waited = True
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    """Say whether any thread or process holds this lock at the moment."""
    from filelock import FileLock, Timeout

    try:
        path.stat()  # Trying the lock would create the file.
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
    except PermissionError:  # It is another user's, and may well be held.
        return True
    except RuntimeError:  # filelock has noticed that this very thread holds it.
        return True
    except (FileNotFoundError, NotADirectoryError):
        return False
    except FileExistsError:  # Its directory was removed just as filelock made sure of it.
        return False
