"""Carry the objects that a shard has compiled to another machine, as one zip file.

A pipeline's shard starts from the objects of earlier runs, which the cell's build has too. So the
store is listed before the shard runs, and only what differs afterwards is packed.
"""

import contextlib
import logging
import zipfile
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.build.compile_cache.stores import OBJECT_KEY, ObjectStore
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import atomic_write

logger = logging.getLogger(__name__)


def list_store(store: ObjectStore) -> dict[str, str]:
    """Name each file of a store's directory, with a text that changes when it is written again.

    The time of a file would not serve, since reading an object also sets it. A file is always
    replaced by a new one, which has another inode.
    """
    listing = {}
    for path in store.directory.glob("??/*"):
        name = path.relative_to(store.directory).as_posix()
        # Another run may be trimming the directory.
        with contextlib.suppress(FileNotFoundError):
            if _is_an_objects_name(name):
                status = path.stat()
                listing[name] = f"{status.st_ino}:{status.st_size}"
    return listing


def added_since(store: ObjectStore, earlier: Mapping[str, str]) -> list[str]:
    """Name the files that were written since a listing, and that no other machine can get.

    What has reached the shared store is left out. That is nothing if the job may only read it.
    """
    added = []
    for name, version in sorted(list_store(store).items()):
        if earlier.get(name) == version:
            continue
        if store.shared and store.shared.get(name) == (store.directory / name).read_bytes():
            logger.debug("%s is in the shared compile cache already", name)
        else:
            added.append(name)
    return added


def pack(store: ObjectStore, names: list[str], archive: Path) -> None:
    """Write these files of a store into a zip file. They are compressed already."""
    with (
        atomic_write(archive) as partial,
        zipfile.ZipFile(partial, "w", strict_timestamps=False) as packed,
    ):
        for name in names:
            packed.write(store.directory / name, name)


def unpack(archive: Path, store: ObjectStore) -> int:
    """Put a zip file's objects into a store's directory, and return their number.

    They never go on to the shared store: a shard that may write there has done so itself. If the
    file is damaged, the objects before the damage are kept, and InputError is raised.
    """
    try:
        with zipfile.ZipFile(archive) as packed:
            names = packed.namelist()
            for name in names:
                if not _is_an_objects_name(name):
                    raise zipfile.BadZipFile(f"{name!r} is not the name of an object")
                with atomic_write(store.directory / name) as partial:
                    partial.write_bytes(packed.read(name))
    # zipfile raises the last three for damaged headers.
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot be unpacked: {error}", where=Location(archive)) from None
    return len(names)


def _is_an_objects_name(name: str) -> bool:
    directory, _, key = name.partition("/")
    return bool(OBJECT_KEY.fullmatch(key)) and directory == key[:2]
