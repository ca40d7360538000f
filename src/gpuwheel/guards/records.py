"""The compiler calls of a cell's last build, as `guards` is given them."""

import functools
from dataclasses import dataclass

from gpuwheel.core.files import digest_of


@dataclass(frozen=True)
class RecordedCompile:
    """One compile of one source file. Its paths are those that the build saw."""

    directory: str
    source: str
    arguments: tuple[str, ...]
    """The compiler and its arguments, with response files written out."""


@dataclass(frozen=True)
class CellRecord:
    """What the last build of one cell compiled."""

    compiles: tuple[RecordedCompile, ...] = ()
    project_files: tuple[str, ...] = ()
    """The files that the project had then, relative to its source root.

    One of these that was not compiled is no part of the cell. A build that failed gives none.
    """
    outdated_by: str = ""
    """What has changed since, if that may change the commands. The record is then not used."""

    def digest(self) -> str:
        """Return a digest of the whole record."""
        return digest_of(
            [repr(self.compiles), _digest_of_names(self.project_files), self.outdated_by]
        )


# The cells of a project have the same files, which may be very many.
_digest_of_names = functools.lru_cache(maxsize=4)(digest_of)
