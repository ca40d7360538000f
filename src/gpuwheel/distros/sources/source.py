"""The source archive that a recipe builds: a project's release, or one packed from its files."""

import contextlib
import datetime
import hashlib
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from gpuwheel.core.cache import cache_dir
from gpuwheel.core.compat import tarfile
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import atomic_write, digest_of, sha256_of
from gpuwheel.core.reproducible import normalize_tar_entry
from gpuwheel.distros.sources import unpacking
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import is_cmake_project, is_python_project
from gpuwheel.project.snapshot import Snapshot
from gpuwheel.wheelhouse.provenance import SourceFiles
from gpuwheel.wheelhouse.records import RecordedSource

logger = logging.getLogger(__name__)

_SUFFIXES = {
    ".tar.gz": ".tar.gz",
    ".tgz": ".tar.gz",
    ".tar.xz": ".tar.xz",
    ".txz": ".tar.xz",
    ".tar.bz2": ".tar.bz2",
    ".tbz2": ".tar.bz2",
    ".tar.zst": ".tar.zst",
    ".zip": ".zip",
}


@dataclass(frozen=True)
class SourceArchive:
    """A compressed tar file, or a zip file, that holds the whole project in one directory."""

    path: Path
    top: str
    """The name of that directory."""
    origin: RecordedSource
    """What a build record says of these sources."""
    files: SourceFiles | None = None
    """The project's files, unless the archive is a release that was made elsewhere."""
    left_out: tuple[str, ...] = ()
    """The directories of the project that hold recipes, and that the archive therefore lacks."""
    file_name: str = ""
    """The name under which the user gave a release, or under which it was downloaded."""
    commit: str = ""
    """The commit that `git archive` noted in a release."""
    date: str = ""
    """The day of a release's newest file, as in 20260131. In a forge's archive, the commit's."""

    @property
    def suffix(self) -> str:
        """The end of its name in the long form, such as ".tar.gz"."""
        return _SUFFIXES[written_suffix(self.path.name)]

    @property
    def stem(self) -> str:
        """A release's `file_name` without its suffix, and without Debian's ".orig"."""
        return self.file_name.removesuffix(written_suffix(self.file_name)).removesuffix(".orig")

    def digest(self, algorithm: str) -> str:
        """Hash the archive with one of hashlib's algorithms."""
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest()


def pack_snapshot(snapshot: Snapshot, top: str, directory: Path) -> SourceArchive:
    """Pack the project into `directory` as <top>.tar.xz. Equal files give equal bytes.

    The compression is xz because different builds of zlib write different bytes.
    """
    path = directory / f"{top}.tar.xz"
    with tarfile.open(path, "w:xz", format=tarfile.GNU_FORMAT) as tar:
        tar.add(snapshot.folder, top, filter=normalize_tar_entry)
    origin = RecordedSource(commit=snapshot.commit, dirty=snapshot.dirty, digest=snapshot.digest)
    return SourceArchive(path, top, origin)


def download_release(url: str) -> Path:
    """Download a release's archive into the cache, unless it is there already."""
    # Most recipes download nothing, and need not pay for importing an HTTP client.
    from gpuwheel.toolchains import downloads

    name = f"release{written_suffix(url)}"
    path = cache_dir("releases", digest_of(url)) / name
    if path.exists():
        logger.debug("the release archive is cached at %s", path)
        return path
    logger.debug("downloading the release archive to %s", path)
    remote = downloads.File(url.rpartition("/")[2], "", url)
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        file.writelines(downloads.chunks(remote))
    return path


def unpack_release(path: Path, directory: Path, file_name: str = "") -> SourceArchive:
    """Extract a release into `directory`, where it is only read to describe the project.

    `file_name` is the release's own name, if `path` is a copy under another.
    """
    suffix = _SUFFIXES[written_suffix(path.name)]
    if not path.is_file():
        raise InputError("there is no such archive", where=Location(path))
    contents = unpacking.unpack(path, suffix, directory)
    day = datetime.datetime.fromtimestamp(contents.newest, datetime.UTC)
    return SourceArchive(
        path,
        contents.top,
        RecordedSource(commit=None, dirty=False, digest=sha256_of(path)),
        file_name=file_name or path.name,
        commit=contents.commit,
        date=f"{day:%Y%m%d}",
    )


def refuse_subdirectory(cells: Iterable[Cell], release: SourceArchive, directory: Path) -> None:
    """Raise if `path` names a project below the top of a release, where a recipe does not build.

    Any other `path` is the place of the same files beside the matrix, which a release replaces.
    """
    for cell in cells:
        parts = PurePosixPath(cell.settings.path or "").parts
        below = directory.joinpath(*parts)
        is_inside = bool(parts) and ".." not in parts and below.is_relative_to(directory)
        if is_inside and (is_python_project(below) or is_cmake_project(below)):
            raise InputError(
                f"`path` names {'/'.join(parts)} in {release.file_name}, but a recipe builds at "
                "the top of its source archive",
                tip="Use an archive of that directory, such as its sdist, or remove `path`.",
                where=cell.where,
            )


def repacked(archive: SourceArchive, directory: Path) -> SourceArchive:
    """Write the same files as a .tar.xz, for a distro whose tools do not read the archive."""
    path = directory / f"{archive.top}.tar.xz"
    unpacking.repack(archive.path, archive.suffix, path)
    return replace(archive, path=path)


def written_suffix(name: str) -> str:
    """Return the suffix of an archive's name or URL, and refuse one that no distro reads."""
    for suffix in _SUFFIXES:
        if name.endswith(suffix):
            return suffix
    raise InputError(f"the source {name} is not a .tar.gz, .tar.xz, .tar.bz2, .tar.zst or .zip")


@contextlib.contextmanager
def naming_originals(copy: Path, original: Path, *, is_archive: bool = False) -> Iterator[None]:
    """Make errors about a scratch copy name the user's own file, or the member of their archive."""
    try:
        yield
    except InputError as error:
        shown = f"{original}:" if is_archive else f"{original}/"
        error.args = (re.sub(rf"{re.escape(str(copy))}/?", lambda _: shown, str(error)),)
        if error.where and error.where.path.is_relative_to(copy):
            inner = error.where.path.relative_to(copy)
            error.where = Location(Path(f"{shown}{inner}"), error.where.line)
        raise
