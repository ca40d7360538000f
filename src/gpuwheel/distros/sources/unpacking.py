"""Read the tar and zip files that projects release."""

import calendar
import contextlib
import io
import lzma
import posixpath
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from gpuwheel.core.compat import tarfile
from gpuwheel.core.errors import InputError, Location

_PLAIN_DIRECTORY_NAME = re.compile(r"\w[\w.+~-]*")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_LAST_SECOND = 2**32
# macOS adds these beside the files that it packs.
_FINDER_DATA = re.compile(r"(\./)?(\._[^/]*|__MACOSX(/.*)?)")


@dataclass(frozen=True)
class _Member:
    header: tarfile.TarInfo
    content: IO[bytes] | None
    """It can be read only until the next member is asked for."""
    comment: str
    """The comment on the whole archive."""


@dataclass(frozen=True)
class UnpackedRelease:
    """What a release's archive says besides its files."""

    top: str
    commit: str
    newest: int
    """The time of its newest file, in seconds since 1970."""


def unpack(path: Path, suffix: str, directory: Path) -> UnpackedRelease:
    """Extract the regular files into `directory`.

    A link to a file of the archive becomes a copy of it, as a LICENSE or a README often is one. No
    link is made, so nothing that reads the result can be led out of it.
    """
    with _reporting_damage(path):
        headers = []
        comment = ""
        for member in _members(path, suffix):
            headers.append(member.header)
            comment = member.comment
        files = [header for header in headers if header.isfile()]
        top = _top_directory([header.name for header in files])
        if top is None:
            tip = "Use an archive that unpacks into one directory, as an sdist does."
            message = "the archive's files are not all in one directory"
            raise InputError(message, tip=tip, where=Location(path))

        for member in _members(path, suffix):
            if member.content:
                target = directory / member.header.name
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(member.content, file)
        _copy_linked_files(headers, directory, top)
    newest = min(max(0, *(int(header.mtime) for header in files)), _LAST_SECOND)
    return UnpackedRelease(top, comment if _COMMIT.fullmatch(comment) else "", newest)


def repack(path: Path, suffix: str, destination: Path) -> None:
    """Write an archive's members, in their order, as a .tar.xz."""
    with (
        _reporting_damage(path),
        tarfile.open(destination, "w:xz", format=tarfile.GNU_FORMAT) as tar,
    ):
        for member in _members(path, suffix):
            tar.addfile(member.header, member.content)


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    import zstandard  # Most commands read no archive, and need not pay for this import.

    damage = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, zstandard.ZstdError)
    try:
        yield
    # zipfile raises RuntimeError for a member that is encrypted, or compressed in an unknown way.
    except (*damage, EOFError, OSError, RuntimeError) as error:
        raise InputError(f"cannot read the archive: {error}", where=Location(path)) from None


def _members(path: Path, suffix: str) -> Iterator[_Member]:
    members = _zip_members(path) if suffix == ".zip" else _tar_members(path, suffix)
    return (member for member in members if not _FINDER_DATA.fullmatch(member.header.name))


def _tar_members(path: Path, suffix: str) -> Iterator[_Member]:
    with contextlib.ExitStack() as stack:
        if suffix == ".tar.zst":
            import zstandard

            file = stack.enter_context(path.open("rb"))
            stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            tar = stack.enter_context(tarfile.open(fileobj=stream, mode="r|"))
        else:
            tar = stack.enter_context(tarfile.open(path))
        for header in tar:
            content = tar.extractfile(header) if header.isfile() else None
            yield _Member(header, content, tar.pax_headers.get("comment", ""))


def _zip_members(path: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        comment = archive.comment.decode("ascii", errors="replace")
        for entry in archive.infolist():
            mode = entry.external_attr >> 16
            header = tarfile.TarInfo(entry.filename)
            year, month, *rest = entry.date_time
            header.mtime = calendar.timegm((year, min(max(month, 1), 12), *rest))
            header.mode = 0o755 if entry.is_dir() or mode & stat.S_IXUSR else 0o644
            content = None
            if entry.is_dir():
                header.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(mode):
                header.type = tarfile.SYMTYPE
                header.linkname = archive.read(entry).decode(errors="replace")
            else:
                header.size = entry.file_size
                content = io.BytesIO(archive.read(entry))
            yield _Member(header, content, comment)


def _top_directory(names: list[str]) -> str | None:
    """Return the directory that holds every file, or None unless it has one plain name."""
    tops = set()
    for name in names:
        parts = PurePosixPath(name).parts
        if len(parts) < 2 or ".." in parts:
            return None
        tops.add(parts[0])
    if len(tops) != 1:
        return None
    top = tops.pop()
    return top if _PLAIN_DIRECTORY_NAME.fullmatch(top) else None


def _copy_linked_files(headers: list[tarfile.TarInfo], directory: Path, top: str) -> None:
    links = {}
    for header in headers:
        name = posixpath.normpath(header.name)
        if header.issym():
            links[name] = posixpath.normpath(posixpath.join(name, "..", header.linkname))
        elif header.islnk():
            links[name] = posixpath.normpath(header.linkname)

    for name, target in links.items():
        seen = {name}
        final = target
        while final in links and final not in seen:
            seen.add(final)
            final = links[final]
        is_inside = name.startswith(f"{top}/") and final.startswith(f"{top}/")
        if is_inside and (directory / final).is_file() and not (directory / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(directory / final, directory / name)
