"""Read clang's offload bundle, the container in which HIP's device code comes.

The format is in LLVM's documentation of the Clang Offload Bundler. Numbers are little-endian.

    "__CLANG_OFFLOAD_BUNDLE__", number of entries (8 bytes)
    for each entry: code object offset (8), code object size (8), ID length (8), ID
    the code objects

An ID, such as hipv4-amdgcn-amd-amdhsa--gfx90a, names the entry's target. A compressed bundle is
the whole of that, compressed with zlib or zstd, after this header:

    "CCOB", version (2), compression method (2), total size, uncompressed size, hash (8)

Version 1 has no total size. The sizes have 4 bytes in versions 1 and 2, and 8 in version 3.
"""

import functools
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import zstandard

from gpuwheel.binaries import amd_code_object, limits, streams, vendors
from gpuwheel.binaries.facts import DeviceImage
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"

_HEADER = struct.Struct("<24sQ")
_ENTRY_HEADER = struct.Struct("<QQQ")
_MOST_ENTRIES = 4096
_LONGEST_ID = 1024
_LONGEST_ID_SHOWN = 80

_COMPRESSED_HEADERS_BY_VERSION = {1: "<8xI8x", 2: "<8xII8x", 3: "<8xQQ8x"}
_METHOD_ZLIB = 0
_METHOD_ZSTD = 1
_METHODS = (_METHOD_ZLIB, _METHOD_ZSTD)

# The entries come first and take a few hundred bytes, so they are read in small steps.
_PLAIN_READ_BYTES = 4 * limits.KIB
_COMPRESSED_READ_BYTES = 64 * limits.KIB
_FURTHEST_FIRST_CODE_OBJECT = 64 * limits.KIB
_ALWAYS_ALLOWED_INFLATION = 64 * limits.MIB

# These are from RFC 8878, which defines zstd.
_ZSTD_LONGEST_FRAME_HEADER = 18
_ZSTD_BLOCK_HEADER_BYTES = 3
_ZSTD_RLE_BLOCK = 1
_ZSTD_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class OffloadBundle:
    """What one offload bundle holds."""

    size: int
    """The bytes that it takes in the file."""
    images: list[DeviceImage]
    unknown: list[str]
    """Descriptions of whatever in it cannot be read."""


@dataclass(frozen=True)
class _BundleEntry:
    id: str
    offset: int
    size: int

    @property
    def is_for_host(self) -> bool:
        return self.id.startswith("host-")


@dataclass(frozen=True)
class _CompressedBundle:
    reader: streams.ChunkReader
    """The uncompressed bundle, from its start."""
    total_size: int
    uncompressed_size: int


def is_plausible(head: bytes) -> bool:
    """Say whether these bytes look like a bundle's header.

    The magic alone is not enough, because programs that read bundles hold it as a string.
    """
    if head.startswith(COMPRESSED_MAGIC):
        version = int.from_bytes(head[4:6], "little")
        method = int.from_bytes(head[6:8], "little")
        return len(head) >= 8 and version in _COMPRESSED_HEADERS_BY_VERSION and method in _METHODS
    entry_count = int.from_bytes(head[len(MAGIC) : _HEADER.size], "little")
    return len(head) >= _HEADER.size and 0 < entry_count <= 0xFFFF


def read_offload_bundle(region: FileRegion) -> OffloadBundle:
    """Read the bundle at the start of a region, whether it is compressed or not."""
    if region.peek(0, len(COMPRESSED_MAGIC)) == COMPRESSED_MAGIC:
        return _read_compressed(region)
    reader = streams.ChunkReader(region.chunks(_PLAIN_READ_BYTES))
    entries = _read_entries(reader, region.size)
    # No field gives the bundle's size, so it ends where its last code object does.
    code_object_ends = [entry.offset + entry.size for entry in entries if entry.size]
    size = max([reader.tell(), *code_object_ends])
    return _bundle_of(entries, _code_object_version(reader, entries), size)


def code_object_readers(
    region: FileRegion, count_skipped: Callable[[int], None]
) -> Iterator[Callable[[], bytes]]:
    """Yield a function that reads a code object, for each image of `read_offload_bundle`.

    Call them in their order. `count_skipped` is told how many bytes must be decompressed only to
    reach a code object, and may raise CorruptError to refuse that.
    """
    if region.peek(0, len(COMPRESSED_MAGIC)) == COMPRESSED_MAGIC:
        stream = _open_compressed(region, streams.CHUNK_BYTES)
        entries = _read_entries(stream.reader, stream.uncompressed_size)
        read = functools.partial(_read_from_stream, stream.reader, count_skipped)
    else:
        entries = _read_entries(streams.ChunkReader(region.chunks(_PLAIN_READ_BYTES)), region.size)
        read = functools.partial(_read_from_region, region)
    for entry in entries:
        if entry.size and not entry.is_for_host and vendors.target_of_bundle_entry(entry.id):
            yield functools.partial(read, entry)


def _read_from_region(region: FileRegion, entry: _BundleEntry) -> bytes:
    return region.part(entry.offset, entry.size, "a code object").read("an image")


def _read_from_stream(
    reader: streams.ChunkReader, count_skipped: Callable[[int], None], entry: _BundleEntry
) -> bytes:
    limits.check(entry.size, limits.TABLE_BYTES, "the bytes of an image")
    count_skipped(max(entry.offset - reader.tell(), 0))
    reader.seek(entry.offset)
    return b"".join(reader.take(entry.size))


def _read_entries(reader: streams.ChunkReader, most_bytes: int) -> list[_BundleEntry]:
    """Read the list of entries of an uncompressed bundle that can be `most_bytes` long."""
    magic, count = _HEADER.unpack(reader.read(_HEADER.size, exact=True))
    if magic != MAGIC or count > _MOST_ENTRIES:
        raise CorruptError("an offload bundle's header is corrupt")
    entries = []
    for _ in range(count):
        offset, size, id_length = _ENTRY_HEADER.unpack(reader.read(_ENTRY_HEADER.size, exact=True))
        if id_length > _LONGEST_ID or (size and offset + size > most_bytes):
            raise CorruptError("an offload bundle's entry runs past the end, so it is corrupt")
        entry_id = reader.read(id_length, exact=True).decode("latin-1")
        entries.append(_BundleEntry(entry_id, offset, size))
    return entries


def _read_compressed(region: FileRegion) -> OffloadBundle:
    """Read a compressed bundle, decompressing no more than its list of entries if possible."""
    what = "a compressed bundle"
    version, method = region.unpack("<HH", len(COMPRESSED_MAGIC), what)
    if version not in _COMPRESSED_HEADERS_BY_VERSION:
        return OffloadBundle(region.size, [], [f"a compressed offload bundle of version {version}"])
    if method not in _METHODS:
        return OffloadBundle(region.size, [], [f"a compressed offload bundle of codec {method}"])

    stream = _open_compressed(region, _PLAIN_READ_BYTES)
    entries = _read_entries(stream.reader, stream.uncompressed_size)
    return _bundle_of(
        entries,
        _code_object_version(stream.reader, entries),
        stream.total_size,
        compression=stream.total_size / max(stream.uncompressed_size, 1),
        compression_version=version,
    )


def _open_compressed(region: FileRegion, chunk_bytes: int) -> _CompressedBundle:
    """Start to decompress a bundle whose version and method are known ones."""
    what = "a compressed bundle"
    version, method = region.unpack("<HH", len(COMPRESSED_MAGIC), what)
    header = _COMPRESSED_HEADERS_BY_VERSION[version]
    header_size = struct.calcsize(header)
    if version == 1:
        # With no total size, the bundle's end must be found from the compressed stream itself.
        (uncompressed_size,) = region.unpack(header, 0, what)
        rest = region.rest(header_size, what)
        if method == _METHOD_ZSTD:
            total_size = header_size + _zstd_frame_size(rest)
        else:
            total_size = header_size + _zlib_stream_size(rest, uncompressed_size)
    else:
        total_size, uncompressed_size = region.unpack(header, 0, what)

    chunks = region.part(header_size, total_size - header_size, what).chunks(_COMPRESSED_READ_BYTES)
    if method == _METHOD_ZSTD:
        reader = streams.ChunkReader(streams.unzstd(chunks, chunk_bytes))
    else:
        reader = streams.ChunkReader(streams.ZlibStream(chunks))
    return _CompressedBundle(reader, total_size, uncompressed_size)


def _code_object_version(reader: streams.ChunkReader, entries: list[_BundleEntry]) -> int | None:
    """Read on to the first code object, and return its version.

    One run of the compiler wrote them all, and to reach the others would take decompressing them.
    """
    offsets = [entry.offset for entry in entries if entry.size and not entry.is_for_host]
    if not offsets or not reader.tell() <= min(offsets) <= _FURTHEST_FIRST_CODE_OBJECT:
        return None
    reader.seek(min(offsets))
    return amd_code_object.version_of(reader.read(amd_code_object.IDENT_BYTES))


def _zlib_stream_size(region: FileRegion, uncompressed_size: int) -> int:
    """Measure the zlib stream at the start of a region, which takes decompressing all of it."""
    plausible_size = max(_ALWAYS_ALLOWED_INFLATION, limits.INFLATION_RATIO * region.size)
    most_bytes = min(uncompressed_size, plausible_size)
    stream = streams.ZlibStream(region.chunks())
    inflated_bytes = 0
    for chunk in stream:
        inflated_bytes += len(chunk)
        limits.check(inflated_bytes, most_bytes, "the inflated bytes of a compressed bundle")
    return stream.compressed_size


def _zstd_frame_size(region: FileRegion) -> int:
    """Measure the zstd frame at the start of a region, from its block headers alone."""
    what = "a compressed bundle"
    frame_header = region.peek(0, _ZSTD_LONGEST_FRAME_HEADER)
    try:
        size = zstandard.frame_header_size(frame_header)
        has_checksum = zstandard.get_frame_parameters(frame_header).has_checksum
    except zstandard.ZstdError as error:
        raise CorruptError(f"a compressed bundle is corrupt ({error})") from None

    for _ in range(limits.IMAGES):
        header_bytes = region.part(size, _ZSTD_BLOCK_HEADER_BYTES, what).read(what)
        block_header = int.from_bytes(header_bytes, "little")
        is_last_block = block_header & 0b1
        block_type = (block_header >> 1) & 0b11
        block_size = block_header >> 3
        # An RLE block stores one byte, and its size says how often that byte repeats.
        size += _ZSTD_BLOCK_HEADER_BYTES + (1 if block_type == _ZSTD_RLE_BLOCK else block_size)
        if is_last_block:
            if has_checksum:
                size += _ZSTD_CHECKSUM_BYTES
            return region.part(0, size, what).size
    raise CorruptError("a compressed bundle has no end")


def _bundle_of(
    entries: list[_BundleEntry],
    code_object_version: int | None,
    size: int,
    *,
    compression: float = 1,
    compression_version: int | None = None,
) -> OffloadBundle:
    """Turn entries into images. `compression` is the bundle's stored size over its full size."""
    images = []
    unknown = []
    for entry in entries:
        if not entry.size or entry.is_for_host:
            continue
        target = vendors.target_of_bundle_entry(entry.id)
        if target:
            image = DeviceImage(
                target,
                round(entry.size * compression),
                code_object_version=code_object_version,
                compression_version=compression_version,
            )
            images.append(image)
        else:
            unknown.append(f"an offload bundle entry for {entry.id[:_LONGEST_ID_SHOWN]!a}")
    return OffloadBundle(size, images, unknown)
