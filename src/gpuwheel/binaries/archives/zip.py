"""Read the files of a wheel, which is a zip archive.

A zip archive (see PKWARE's APPNOTE.TXT) is a series of members, each a local file header followed
by its data, and ends with a central directory that lists them all. `zipfile` reads the central
directory. The members are inflated here with isal, which is several times as fast as zlib.
"""

import functools
import io
import os
import stat
import zipfile
from pathlib import Path

from isal import isal_zlib

from gpuwheel.binaries import limits, streams
from gpuwheel.binaries.archives.members import ArchiveMember, InflationBudget, safe_name
from gpuwheel.binaries.region import FileRegion
from gpuwheel.binaries.streams import Chunks
from gpuwheel.core.errors import CorruptError

_LOCAL_HEADER_SIGNATURE = b"PK\x03\x04"
_END_OF_DIRECTORY_SIGNATURE = b"PK\x05\x06"  # An archive with no members starts with this.
MAGICS = (_LOCAL_HEADER_SIGNATURE, _END_OF_DIRECTORY_SIGNATURE)

_LOCAL_HEADER = "<4s22xHH"  # The signature, the file name length and the extra field length.
_LOCAL_HEADER_BYTES = 30
_ENCRYPTED_FLAG = 0x1
_LARGEST_DIRECTORY = 32 * limits.MIB
_LONGEST_LINK = 4096
_IMAGE_SUFFIX = ".image.zip"  # Such an archive holds the files that an ebuild installs.


class _BoundedFile(io.FileIO):
    """Refuse huge reads. zipfile reads the central directory whole, whatever size it claims."""

    def read(self, size: int | None = -1, /) -> bytes:
        limits.check(size or 0, _LARGEST_DIRECTORY, "the bytes of the zip directory")
        return super().read(size)


def zip_members(path: Path) -> list[ArchiveMember]:
    """List the archive's files. They can be opened in any order, and from several threads."""
    try:
        with _BoundedFile(path) as file, zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError) as error:
        raise CorruptError(f"the zip directory is cut short or corrupt ({error})") from None

    archive_size = path.stat().st_size
    budget = InflationBudget(archive_size)
    # pip installs a wheel's links as files that hold a path, so only an image has real ones.
    has_links = path.name.endswith(_IMAGE_SUFFIX)
    members = {}
    for entry in entries:
        name = safe_name(entry.orig_filename)
        budget.claim(name, entry.file_size)
        if entry.orig_filename.endswith("/"):
            continue
        if name in members:
            raise CorruptError(f"the archive holds {name!a} twice")
        read_content = functools.partial(_read_content, path, entry)
        if has_links and stat.S_ISLNK(entry.external_attr >> 16):
            limits.check(entry.file_size, _LONGEST_LINK, f"the bytes of the link {name!a}")
            members[name] = ArchiveMember(name, 0, None, os.fsdecode(b"".join(read_content())))
        else:
            members[name] = ArchiveMember(name, entry.file_size, read_content)
    if not _lie_apart(entries, archive_size):
        raise CorruptError("members overlap or lie outside the file, so the archive is corrupt")
    return list(members.values())


def _lie_apart(entries: list[zipfile.ZipInfo], archive_size: int) -> bool:
    """Say whether each member has bytes of its own in the file. A zip bomb's members share them."""
    previous_end = 0
    for entry in sorted(entries, key=lambda entry: entry.header_offset):
        if entry.header_offset < previous_end:
            return False
        previous_end = entry.header_offset + _LOCAL_HEADER_BYTES + entry.compress_size
    return previous_end <= archive_size


def _read_content(path: Path, entry: zipfile.ZipInfo) -> Chunks:
    """Yield a member's content, and check its size and CRC-32 if it is read to the end."""
    is_known_method = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if entry.flag_bits & _ENCRYPTED_FLAG or not is_known_method:
        raise CorruptError("it is encrypted, or compressed by another method than deflate")

    size = 0
    crc = 0
    # Each member opens the file anew, so that threads do not share a file position.
    with path.open("rb", buffering=0) as file:
        chunks = _stored_data(FileRegion.whole(file), entry).chunks()
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            chunks = streams.inflate(chunks)
        for chunk in chunks:
            size += len(chunk)
            crc = isal_zlib.crc32(chunk, crc)
            if size > entry.file_size:
                raise CorruptError(
                    f"it inflates beyond the {entry.file_size:,} bytes that it claims"
                )
            yield chunk
    if size != entry.file_size or crc != entry.CRC:
        raise CorruptError("its size or checksum is wrong, so it is corrupt")


def _stored_data(archive: FileRegion, entry: zipfile.ZipInfo) -> FileRegion:
    """Find a member's data, which follows a local file header of variable length."""
    signature, name_length, extra_length = archive.unpack(
        _LOCAL_HEADER, entry.header_offset, "its header"
    )
    if signature != _LOCAL_HEADER_SIGNATURE:
        raise CorruptError("its header is corrupt")
    start = entry.header_offset + _LOCAL_HEADER_BYTES + name_length + extra_length
    return archive.part(start, entry.compress_size, "its data")
