"""Pack, seal and unpack the archive of an install tree.

As for a wheel, the cache holds the body, and the stamp is added whenever the archive is admitted.
"""

import gzip
import io
from pathlib import Path

from gpuwheel.binaries.artifact import STAMP_NAME
from gpuwheel.core.compat import tarfile
from gpuwheel.core.reproducible import normalize_tar_entry, source_date_epoch

# At this level gzip is several times faster than at its highest, for files a percent larger.
_COMPRESSION_LEVEL = 6


def pack_body(tree: Path, top_directory: str, body: Path) -> None:
    """Pack a tree under one directory, uncompressed and with no trace of when or by whom."""
    with tarfile.open(body, "w", format=tarfile.PAX_FORMAT) as archive:
        archive.add(tree, top_directory, filter=_normalized)


def seal(body: Path, stamp: str, path: Path) -> None:
    """Compress a body, with the stamp as its first file, where it is quick to find."""
    with (
        tarfile.open(body) as old,
        path.open("wb") as file,
        gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as new,
    ):
        top_directory, *entries = old.getmembers()
        new.addfile(top_directory)
        stamp_entry = _normalized(tarfile.TarInfo(f"{top_directory.name}/{STAMP_NAME}"))
        stamp_entry.size = len(stamp.encode())
        new.addfile(stamp_entry, io.BytesIO(stamp.encode()))
        for entry in entries:
            if entry.name != stamp_entry.name:
                new.addfile(entry, old.extractfile(entry) if entry.isfile() else None)


def unpack(path: Path, directory: Path) -> None:
    """Unpack an archive, refusing any member that would lie or lead outside the directory."""
    with tarfile.open(path) as archive:
        archive.extractall(directory, filter="data")


def _normalized(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return normalize_tar_entry(entry, source_date_epoch())
