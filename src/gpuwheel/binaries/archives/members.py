"""What every kind of archive yields, and the checks that apply to all of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from gpuwheel.binaries import limits
from gpuwheel.binaries.streams import Chunks
from gpuwheel.core.errors import CorruptError

_LONGEST_NAME = 4096
_LONGEST_NAME_SHOWN = 200
_MOST_NAME_BYTES = 64 * limits.MIB
# Wheels are unpacked on Windows too, so backslashes and drive letters count everywhere.
_SEPARATOR = re.compile(r"[/\\]")
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")


@dataclass(frozen=True)
class ArchiveMember:
    """A file or a link in an archive."""

    name: str
    size: int
    open: Callable[[], Chunks] | None
    """Starts reading the content. It is None for a link, which has a name and no content."""
    link_target: str = ""
    """The path at which a symbolic link points, as the link has it."""


def safe_name(name: str) -> str:
    """Normalise a member's name, and raise CorruptError if it leads out of the archive."""
    parts = [part for part in _SEPARATOR.split(name) if part not in ("", ".")]
    if ".." in parts or _ABSOLUTE.match(name) or "\0" in name:
        raise CorruptError(f"the member {name[:_LONGEST_NAME_SHOWN]!a} leads out of the archive")
    limits.check(len(name), _LONGEST_NAME, "the length of a member's name")
    return "/".join(parts)


class InflationBudget:
    """Guard against decompression bombs by bounding what an archive of some size may hold."""

    def __init__(self, archive_size: int) -> None:
        self._most_bytes = max(limits.INFLATED_BYTES, limits.INFLATION_RATIO * archive_size)
        self._content_bytes = 0
        self._name_bytes = 0
        self._files = 0

    def claim(self, name: str, size: int) -> None:
        """Count a member by the size that its header states, before any of it is inflated."""
        self._content_bytes += size
        self._name_bytes += len(name)
        self._files += 1
        limits.check(size, limits.MEMBER_BYTES, f"the bytes of {name[:_LONGEST_NAME_SHOWN]!a}")
        limits.check(
            self._content_bytes, self._most_bytes, "the bytes that the archive inflates to"
        )
        limits.check(self._files, limits.FILES, "the files of the archive")
        limits.check(self._name_bytes, _MOST_NAME_BYTES, "the bytes of the members' names")

    def bound(self, chunks: Chunks) -> Chunks:
        """Pass an inflated stream on, until it grows too large.

        tar and cpio compress their headers along with the contents, and `claim` does not see those.
        """
        total = 0
        for chunk in chunks:
            total += len(chunk)
            limits.check(total, self._most_bytes, "the bytes that it inflates to")
            yield chunk
