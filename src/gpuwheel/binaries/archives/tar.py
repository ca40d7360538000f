"""Read the files of a tar archive, which may be compressed with any of several codecs."""

import functools
import tarfile
from collections.abc import Iterator
from typing import IO, cast

from gpuwheel.binaries import streams
from gpuwheel.binaries.archives.members import ArchiveMember, InflationBudget, safe_name
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError

_MAGIC = b"ustar"
_MAGIC_OFFSET = 257


def decompressed(archive: FileRegion) -> streams.ChunkReader:
    """Open an archive, and decompress it as it is read."""
    inflated = streams.decompress(archive.peek(0, streams.CODEC_MAGIC_BYTES), archive.chunks())
    return streams.ChunkReader(InflationBudget(archive.size).bound(inflated))


def is_tar(file: FileRegion) -> bool:
    """Say whether a file is a tar archive, once it is decompressed."""
    return decompressed(file).read(_MAGIC_OFFSET + len(_MAGIC))[_MAGIC_OFFSET:] == _MAGIC


def tar_members(archive: FileRegion) -> Iterator[ArchiveMember]:
    """Yield the archive's files and links. Read each before asking for the next."""
    reader = decompressed(archive)
    budget = InflationBudget(archive.size)
    try:
        with tarfile.TarFile(fileobj=cast(IO[bytes], reader), tarinfo=_StrictTarInfo) as tar:
            while entry := tar.next():
                # tarfile remembers every header, which a huge archive would fill memory with.
                vars(tar)["members"].clear()
                name = safe_name(entry.name)
                if entry.issparse() or entry.size < 0:
                    raise CorruptError(f"the member {name!a} is sparse or corrupt")
                budget.claim(name, entry.size)
                if entry.isfile():
                    read_content = functools.partial(reader.take, entry.size)
                    yield ArchiveMember(name, entry.size, read_content)
                    # Skip what the caller did not read. Left to itself, tarfile would seek to the
                    # byte before the next header, and the reader cannot move backwards.
                    reader.seek(tar.offset)
                elif not entry.isdir():
                    yield ArchiveMember(name, 0, None, entry.linkname if entry.issym() else "")
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        raise CorruptError(f"the package's data is cut short or corrupt ({error})") from None


class _StrictTarInfo(tarfile.TarInfo):
    """Report a bad tar header, which tarfile would take for the end and so hide what follows."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictTarInfo":
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            # This one is the archive's real end. Its class is not among tarfile's public names.
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None
