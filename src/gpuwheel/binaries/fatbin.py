"""Read a fatbin: NVIDIA's container for the cubins and PTX of one module.

NVIDIA does not publish the layout. The tests check this one against cuobjdump, on the output of
CUDA 11 to 13. Numbers are little-endian. A header is followed by the entries, back to back:

    header   magic (4 bytes), version (2), header size (2), size of all the entries (8)
    entry    a header of at least 64 bytes (see `_EntryHeader`), then its payload

A payload is a cubin, PTX or LTO-IR, and may be compressed with LZ4 or zstd. An entry's header
gives its target, so payloads are seldom read.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import lz4.block

from gpuwheel.backends.cuda import tables
from gpuwheel.backends.cuda.targets import Sm, Suffix
from gpuwheel.binaries import cubin, limits, streams
from gpuwheel.binaries.facts import DeviceImage
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError
from gpuwheel.core.versions import Version

MAGIC = b"\x50\xed\x55\xba"


class SectionNames(NamedTuple):
    """One section's name in an ELF file, and in a PE file, where it is cut to eight characters."""

    elf: str
    pe: str


CODE_SECTIONS = SectionNames(".nv_fatbin", ".nv_fatb")
RELOCATABLE_SECTIONS = SectionNames("__nv_relfatbin", "__nv_rel")
WRAPPER_SECTIONS = SectionNames(".nvFatBinSegment", ".nvFatBi")

_HEADER = "<4xHHQ"
_HEADER_BYTES = 16
_VERSION = 1
_PLAUSIBLE_VERSIONS = range(1, 16)

_ENTRY_HEADER = "<HHIQI4xHHI8xQ8xQ"
_ENTRY_HEADER_BYTES = 64
_ENTRY_VERSION = 0x101
_PLAUSIBLE_ARCHS = range(10, 1000)

_KIND_PTX = 1
_KIND_CUBIN = 2
_KIND_LTO_IR = 8

_FLAG_LZ4 = 0x2000
_FLAG_ZSTD = 0x8000
_FLAG_ARCH_SPECIFIC = 0x10_0000
_FLAG_FAMILY_SPECIFIC = 0x20_0000

_LARGEST_STUB = 16 * limits.KIB  # A cubin with no code has a few kilobytes.

# The host code registers each fatbin through a wrapper (__fatBinC_Wrapper_t in fatbinary_section.h)
# of a magic, a version and a pointer. Version 2 is for a fatbin linked from relocatable objects.
_LINKED_WRAPPER_START = b"\xb1\x43\x62\x46\x02\0\0\0"
_POINTER_BYTES = 8
_WRAPPER_BYTES = 24


class _EntryHeader(NamedTuple):
    kind: int
    version: int
    header_size: int
    payload_size: int
    """The bytes that follow the header, with their padding."""
    compressed_size: int
    ptx_isa_minor: int
    ptx_isa_major: int
    arch: int
    """The compute capability, as in 90."""
    flags: int
    uncompressed_size: int


@dataclass(frozen=True, slots=True)
class FatbinPayload:
    """A cubin or a piece of PTX in a fatbin, not yet read."""

    stored: FileRegion
    size: int
    """Its size once decompressed."""
    flags: int

    def is_at_most(self, limit: int) -> bool:
        """Say whether it is this small both as stored and once decompressed."""
        return max(self.size, self.stored.size) <= limit

    def read(self) -> bytes:
        limits.check(self.size, limits.TABLE_BYTES, "the bytes of an image")
        data = self.stored.read("an image")
        if self.flags & _FLAG_ZSTD:
            chunks = streams.unzstd(iter([data]), self.size or 1)
            return b"".join(streams.ChunkReader(chunks).take(self.size, exact=False))
        if self.flags & _FLAG_LZ4:
            try:
                return bytes(lz4.block.decompress(data, uncompressed_size=self.size))
            except lz4.block.LZ4BlockError as error:
                raise CorruptError(f"a compressed image is corrupt ({error})") from None
        return data


@dataclass(frozen=True)
class Fatbin:
    """What one fatbin holds."""

    size: int
    """The bytes that it takes in the file, with its header."""
    images: list[DeviceImage] = field(default_factory=list)
    payloads: list[FatbinPayload] = field(default_factory=list)
    """One for each of `images`."""
    cubins: list[FatbinPayload] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """Descriptions of whatever in it cannot be read."""

    def is_stub(self) -> bool:
        """Say whether it has cubins, and none of them has any code or variable."""
        if not self.cubins or not all(stored.is_at_most(_LARGEST_STUB) for stored in self.cubins):
            return False
        return all(cubin.is_stub(stored.read()) for stored in self.cubins)

    @property
    def shows_cuda_version(self) -> bool:
        """Whether it has PTX, or a cubin that is small enough for `cuda_version` to read."""
        has_ptx = any(image.ptx_toolkit for image in self.images)
        return has_ptx or any(stored.is_at_most(cubin.LARGEST_READ) for stored in self.cubins)

    def cuda_version(self) -> Version | None:
        """Return the CUDA release that compiled it: as a cubin says, or else as its PTX implies."""
        implied_by_ptx = [image.ptx_toolkit for image in self.images if image.ptx_toolkit]
        return cubin.cuda_version_of(self.smallest_cubin()) or max(implied_by_ptx, default=None)

    def smallest_cubin(self) -> bytes:
        """Read its smallest cubin. The result is empty if there is none, or if it is too large."""
        smallest = min(self.cubins, key=lambda stored: stored.size, default=None)
        if smallest is None or not smallest.is_at_most(cubin.LARGEST_READ):
            return b""
        return smallest.read()


def is_plausible(head: bytes) -> bool:
    """Say whether these bytes look like a fatbin's header. The magic alone occurs by chance."""
    version = int.from_bytes(head[4:6], "little")
    header_size = int.from_bytes(head[6:8], "little")
    return len(head) >= 8 and version in _PLAUSIBLE_VERSIONS and header_size == _HEADER_BYTES


def read_fatbin(region: FileRegion) -> Fatbin:
    """Read the fatbin at the start of a region."""
    version, header_size, entries_size = region.unpack(_HEADER, 0, "a fatbin's header")
    size = header_size + entries_size
    if version != _VERSION:
        # Trust the sizes if they make sense, so that the fatbins after this one are still read.
        if header_size < _HEADER_BYTES or size > region.size:
            size = region.size
        return Fatbin(size, unknown=[f"a fatbin of version {version}"])
    if header_size < _HEADER_BYTES:
        raise CorruptError("a fatbin's header is corrupt")

    fatbin = Fatbin(size)
    entries = region.part(header_size, entries_size, "a fatbin")
    offset = 0
    count = 0
    while offset < entries.size:
        entry = _EntryHeader(*entries.unpack(_ENTRY_HEADER, offset, "a fatbin's entry"))
        if entry.header_size < _ENTRY_HEADER_BYTES:
            raise CorruptError("a fatbin's entry is corrupt")
        payload = entries.part(offset + entry.header_size, entry.payload_size, "a fatbin's entry")

        if entry.version != _ENTRY_VERSION:
            fatbin.unknown.append(f"a fatbin entry of version {entry.version:#x}")
        elif entry.kind in (_KIND_PTX, _KIND_CUBIN):
            fatbin.images.append(_image_of(entry))
            stored = FatbinPayload(
                _without_padding(entry, payload), _unpacked_size(entry), entry.flags
            )
            fatbin.payloads.append(stored)
            if entry.kind == _KIND_CUBIN:
                fatbin.cubins.append(stored)
        elif entry.kind != _KIND_LTO_IR:  # LTO-IR is input for a linker, and no driver loads it.
            fatbin.unknown.append(f"a fatbin entry of kind {entry.kind}")

        offset += entry.header_size + entry.payload_size
        count += 1
        limits.check(count, limits.IMAGES, "the entries of a fatbin")
    return fatbin


def _image_of(entry: _EntryHeader) -> DeviceImage:
    if entry.arch not in _PLAUSIBLE_ARCHS:
        raise CorruptError(f"a fatbin's entry is for sm_{entry.arch}, so it is corrupt")
    suffix: Suffix = ""
    if entry.flags & _FLAG_ARCH_SPECIFIC:
        suffix = "a"
    elif entry.flags & _FLAG_FAMILY_SPECIFIC:
        suffix = "f"

    is_ptx = entry.kind == _KIND_PTX
    ptx_toolkit = None
    if is_ptx:
        ptx_toolkit = tables.release_of_ptx(Version(f"{entry.ptx_isa_major}.{entry.ptx_isa_minor}"))
    return DeviceImage(
        target=Sm(entry.arch, suffix, ptx=is_ptx),
        size=entry.header_size + entry.payload_size,
        zstd=bool(entry.flags & _FLAG_ZSTD),
        ptx_toolkit=ptx_toolkit,
    )


def _is_compressed(entry: _EntryHeader) -> bool:
    return bool(entry.flags & (_FLAG_LZ4 | _FLAG_ZSTD))


def _without_padding(entry: _EntryHeader, payload: FileRegion) -> FileRegion:
    """Cut a compressed payload to its exact size, since LZ4 rejects trailing bytes."""
    if _is_compressed(entry):
        return payload.part(0, entry.compressed_size, "a compressed fatbin entry")
    return payload


def _unpacked_size(entry: _EntryHeader) -> int:
    return entry.uncompressed_size if _is_compressed(entry) else entry.payload_size


def find_linked_pointers(wrappers: FileRegion) -> list[int]:
    """Return the offsets, in a section of wrappers, of the pointers to linked fatbins."""
    data = wrappers.read("the fatbin wrappers")
    most_words = limits.IMAGES * _WRAPPER_BYTES // _POINTER_BYTES
    limits.check(len(data) // _POINTER_BYTES, most_words, "the fatbin wrappers")
    pointer_offsets = []
    for offset in range(0, len(data), _POINTER_BYTES):
        pointer_offset = offset + len(_LINKED_WRAPPER_START)
        has_pointer = pointer_offset + _POINTER_BYTES <= len(data)
        if has_pointer and data.startswith(_LINKED_WRAPPER_START, offset):
            pointer_offsets.append(pointer_offset)
    return pointer_offsets
