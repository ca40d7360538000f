"""Read the files of an RPM package.

An RPM has four parts, and its numbers are big-endian:

    lead        96 bytes, of which only the magic number still means anything
    signature   a header, padded to a multiple of 8 bytes
    header      the package's metadata, with the list of its files
    payload     a compressed cpio archive

A header is an index of (tag, type, offset, count) entries, followed by a store of their values.
The payload is normally in cpio's "new ASCII" format. If a file has 4 GB or more, and always from
RPM 6 on, it is in RPM's stripped format instead, where an entry holds only an index into the
header's list of files.
"""

import functools
import stat
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gpuwheel.binaries import limits, streams
from gpuwheel.binaries.archives.members import ArchiveMember, InflationBudget, safe_name
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError

MAGIC = b"\xed\xab\xee\xdb"
_LEAD_BYTES = 96

_HEADER_MAGIC = b"\x8e\xad\xe8\x01"
_HEADER_INTRO = ">4s4xII"  # The magic, the number of index entries and the size of the store.
_HEADER_INTRO_BYTES = 16
_INDEX_ENTRY = struct.Struct(">IIII")
_MOST_STRING_BYTES = 32 * limits.MIB

_RPMTAG_FILESIZES = 1028
_RPMTAG_FILEMODES = 1030
_RPMTAG_FILEINODES = 1096
_RPMTAG_DIRINDEXES = 1116
_RPMTAG_BASENAMES = 1117
_RPMTAG_DIRNAMES = 1118
_RPMTAG_LONGFILESIZES = 5008
# The `struct` codes of RPM_INT16_TYPE, RPM_INT32_TYPE and RPM_INT64_TYPE.
_INTEGER_CODES = {3: "H", 4: "I", 5: "Q"}

_CPIO_MAGIC_BYTES = 6
_CPIO_NEW_ASCII_MAGICS = (b"070701", b"070702")
_CPIO_STRIPPED_MAGIC = b"07070X"
_CPIO_TRAILER = b"TRAILER!!!"
_LONGEST_LINK_TARGET = 4096
_CPIO_ALIGNMENT = 4
# A "new ASCII" header has 13 fields. These are the positions of those that are needed.
_CPIO_FIELD_COUNT = 13
_C_MODE = 1
_C_FILESIZE = 6
_C_NAMESIZE = 11


class _IndexEntry(NamedTuple):
    """Where in a header's store the values of one tag are."""

    type: int
    offset: int
    length: int


class _PayloadEntry(NamedTuple):
    """A file of the payload. `size` is the number of bytes that follow its cpio header."""

    path: bytes
    mode: int
    size: int


_ABSENT_TAG = _IndexEntry(type=0, offset=0, length=0)


@dataclass(frozen=True)
class _RpmHeader:
    """The signature or the main header. A tag that it lacks reads as having no values."""

    index: dict[int, _IndexEntry]
    store: FileRegion
    end: int
    """The offset in the package at which the header ends."""

    @classmethod
    def read(cls, package: FileRegion, offset: int) -> "_RpmHeader":
        what = "an RPM header"
        magic, entry_count, store_size = package.unpack(_HEADER_INTRO, offset, what)
        if magic != _HEADER_MAGIC:
            raise CorruptError("an RPM header is corrupt")
        limits.check(entry_count, limits.ENTRIES, "the tags of an RPM header")
        index_start = offset + _HEADER_INTRO_BYTES
        index_size = entry_count * _INDEX_ENTRY.size
        rows = _INDEX_ENTRY.iter_unpack(package.part(index_start, index_size, what).read(what))
        store_start = index_start + index_size
        return cls(
            index={tag: _IndexEntry(*fields) for tag, *fields in rows},
            store=package.part(store_start, store_size, what),
            end=store_start + store_size,
        )

    def numbers(self, tag: int) -> tuple[int, ...]:
        entry = self._entry(tag)
        code = _INTEGER_CODES.get(entry.type, "B")
        return self.store.unpack(f">{entry.length}{code}", entry.offset, "an RPM tag")

    def strings(self, tag: int) -> list[bytes]:
        entry = self._entry(tag)
        data = self.store.peek(entry.offset, _MOST_STRING_BYTES)
        return data.split(b"\0", entry.length)[: entry.length]

    def _entry(self, tag: int) -> _IndexEntry:
        entry = self.index.get(tag, _ABSENT_TAG)
        limits.check(entry.length, limits.FILES, "the files of the package")
        return entry


class _RpmFileList:
    """The header's list of files, which the entries of a stripped payload refer to."""

    def __init__(self, header: _RpmHeader) -> None:
        self._dirnames = header.strings(_RPMTAG_DIRNAMES)
        self._basenames = header.strings(_RPMTAG_BASENAMES)
        self._dirindexes = header.numbers(_RPMTAG_DIRINDEXES)
        self._modes = header.numbers(_RPMTAG_FILEMODES)
        self._sizes = header.numbers(_RPMTAG_LONGFILESIZES) or header.numbers(_RPMTAG_FILESIZES)
        self._inodes = header.numbers(_RPMTAG_FILEINODES)
        # Of several hard links to one file, only the last has content in the payload.
        self._last_link = {inode: index for index, inode in enumerate(self._inodes)}

    def entry(self, index: int) -> _PayloadEntry:
        try:
            path = self._dirnames[self._dirindexes[index]] + self._basenames[index]
            mode = self._modes[index]
            is_last_link = self._last_link[self._inodes[index]] == index
            has_content = stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and is_last_link)
            size = self._sizes[index] if has_content else 0
        except IndexError:
            raise CorruptError("the payload names a file that the header lacks") from None
        return _PayloadEntry(path.lstrip(b"/"), mode, size)


def rpm_members(package: FileRegion) -> Iterator[ArchiveMember]:
    """Yield the package's files and links. Read each before asking for the next."""
    signature = _RpmHeader.read(package, _LEAD_BYTES)
    header = _RpmHeader.read(package, _round_up(signature.end, 8))
    payload = package.rest(header.end, "the payload")
    budget = InflationBudget(package.size)
    inflated = streams.decompress(payload.peek(0, streams.CODEC_MAGIC_BYTES), payload.chunks())
    reader = streams.ChunkReader(budget.bound(inflated))

    file_list = None  # Only a stripped payload needs it.
    while True:
        magic = reader.read(_CPIO_MAGIC_BYTES, exact=True)
        if magic == _CPIO_STRIPPED_MAGIC:
            file_list = file_list or _RpmFileList(header)
            (index,) = _read_hex_fields(reader, 1)
            entry = file_list.entry(index)
        elif magic in _CPIO_NEW_ASCII_MAGICS:
            entry = _read_new_ascii_entry(reader)
        else:
            raise CorruptError("the payload is corrupt, or compressed by an unknown method")
        if entry.path == _CPIO_TRAILER:
            return

        content_start = _round_up(reader.tell(), _CPIO_ALIGNMENT)
        reader.seek(content_start)
        name = safe_name(entry.path.decode(errors="replace"))
        budget.claim(name, entry.size)
        if stat.S_ISREG(entry.mode):
            yield ArchiveMember(name, entry.size, functools.partial(reader.take, entry.size))
        elif stat.S_ISLNK(entry.mode):
            target = reader.read(min(entry.size, _LONGEST_LINK_TARGET))
            yield ArchiveMember(name, entry.size, None, target.decode(errors="replace"))
        elif not stat.S_ISDIR(entry.mode):
            yield ArchiveMember(name, entry.size, None)
        reader.seek(_round_up(content_start + entry.size, _CPIO_ALIGNMENT))


def _read_new_ascii_entry(reader: streams.ChunkReader) -> _PayloadEntry:
    """Read the fields and the name that follow a cpio header's magic number."""
    fields = _read_hex_fields(reader, _CPIO_FIELD_COUNT)
    terminated_path = reader.read(fields[_C_NAMESIZE], exact=True)
    return _PayloadEntry(terminated_path[:-1], fields[_C_MODE], fields[_C_FILESIZE])


def _read_hex_fields(reader: streams.ChunkReader, count: int) -> tuple[int, ...]:
    """Read numbers that are written as eight hexadecimal digits each."""
    digits = reader.read(8 * count, exact=True)
    try:
        return struct.unpack(f">{count}I", bytes.fromhex(digits.decode()))
    except (ValueError, struct.error):
        raise CorruptError("an entry of the payload is corrupt") from None


def _round_up(offset: int, alignment: int) -> int:
    return (offset + alignment - 1) // alignment * alignment
