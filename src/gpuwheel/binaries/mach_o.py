"""Read the headers of macOS's binaries: their processors, their oldest macOS, and what they link.

The layouts are those of Apple's <mach-o/fat.h> and <mach-o/loader.h>. A universal file holds one
whole binary, a slice, for each processor. Symbols and code are not read.
"""

from dataclasses import dataclass

from gpuwheel.binaries import limits
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError

# Each entry of a universal file gives a slice's processor, offset and size.
_ENTRIES_BY_UNIVERSAL_MAGIC = {
    b"\xca\xfe\xba\xbe": (">8xII4x", 20),
    b"\xca\xfe\xba\xbf": (">8xQQ8x", 32),
}
_HEADER_BYTES_BY_MAGIC = {b"\xce\xfa\xed\xfe": 28, b"\xcf\xfa\xed\xfe": 32}
# They are spelt as in a wheel's platform tag.
_PROCESSORS = {7: "i386", 0x0100_0007: "x86_64", 0x0100_000C: "arm64"}
_MOST_SLICES = 15
_MOST_COMMANDS = 10_000
_MH_DYLIB = 6
_MH_BUNDLE = 8
_LC_LOAD_DYLIB = 0xC
_LC_REEXPORT_DYLIB = 0x8000_001F
_LC_VERSION_MIN_MACOSX = 0x24
_LC_BUILD_VERSION = 0x32
_PLATFORM_MACOS = 1


@dataclass(frozen=True, kw_only=True)
class MachOSlice:
    """A binary for one processor."""

    processor: str
    is_library: bool
    """Whether it is loaded into a process, as opposed to a program or an object file."""
    oldest_macos: tuple[int, int] | None
    """Its deployment target. It is None if it states none, or is for another of Apple's systems."""
    needed: tuple[str, ...]
    """The install names of the libraries without which it does not load."""


def read_mach_o(file: FileRegion) -> list[MachOSlice]:
    """Read every slice of a file, or raise CorruptError.

    The slices of a universal static library are left out, as are those for PowerPC.
    """
    regions = [file]
    entry = _ENTRIES_BY_UNIVERSAL_MAGIC.get(file.peek(0, 4))
    if entry:
        layout, entry_bytes = entry
        (count,) = file.unpack(">I", 4, "the universal header")
        limits.check(count, _MOST_SLICES, "the slices of a universal file")
        regions = []
        for index in range(count):
            offset, size = file.unpack(layout, 8 + index * entry_bytes, "the list of slices")
            regions.append(file.part(offset, size, "a slice"))
    return [_read_slice(each) for each in regions if each.peek(0, 4) in _HEADER_BYTES_BY_MAGIC]


def _read_slice(file: FileRegion) -> MachOSlice:
    processor, file_type, count, size = file.unpack("<4xI4xIII", 0, "the Mach-O header")
    limits.check(count, _MOST_COMMANDS, "the load commands")
    commands = file.part(_HEADER_BYTES_BY_MAGIC[file.peek(0, 4)], size, "the load commands")

    oldest_macos = None
    needed = []
    offset = 0
    for _ in range(count):
        kind, length = commands.unpack("<II", offset, "a load command")
        if length < 8:
            raise CorruptError("a load command is shorter than its own header")
        command = commands.part(offset, length, "a load command")
        offset += length
        if kind == _LC_VERSION_MIN_MACOSX:
            minor, major = command.unpack("<9xBH", 0, "the deployment target")
            oldest_macos = (major, minor)
        elif kind == _LC_BUILD_VERSION:
            platform, minor, major = command.unpack("<8xIxBH", 0, "the deployment target")
            if platform == _PLATFORM_MACOS:
                oldest_macos = (major, minor)
        elif kind in (_LC_LOAD_DYLIB, _LC_REEXPORT_DYLIB):
            (name_offset,) = command.unpack("<8xI", 0, "a library's name")
            name = command.rest(name_offset, "a library's name").read("a library's name")
            needed.append(name.partition(b"\0")[0].decode(errors="replace"))
    return MachOSlice(
        processor=_PROCESSORS.get(processor, f"processor {processor:#x}"),
        is_library=file_type in (_MH_DYLIB, _MH_BUNDLE),
        oldest_macos=oldest_macos,
        needed=tuple(needed),
    )
