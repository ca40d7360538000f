"""Fetch a locked Debian package: from the user's mirror, or else from Debian's snapshot archive.

Mirrors drop a package within days of its successor's upload. The snapshot archive keeps every file
that Debian has published, and finds it by the package's name and version. It is slow, so it comes
second. Neither is trusted, since each file must have the locked SHA-256.
"""

import functools
import logging
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import quote, urlsplit

from pydantic import BaseModel, StringConstraints, ValidationError

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import CommandError, capture
from gpuwheel.toolchains import downloads
from gpuwheel.toolchains.downloads import DownloadError

logger = logging.getLogger(__name__)

_MIRROR_VARIABLE = "GPUWHEEL_DEBIAN_MIRROR"
_SNAPSHOT_VARIABLE = "GPUWHEEL_DEBIAN_SNAPSHOT"
_DEFAULT_SNAPSHOT = "https://snapshot.debian.org"

# The snapshot archive is one small service, and throttles a client that asks for much at once.
_snapshot_turns = threading.Semaphore(2)


@dataclass(frozen=True)
class PoolFile:
    """A package's file, by its path in a lock: the suite, and then the path on a mirror."""

    locked_path: str

    @property
    def file_name(self) -> str:
        return self.locked_path.rpartition("/")[2]

    @property
    def package(self) -> str:
        return self.file_name.split("_")[0]

    @property
    def version(self) -> str:
        """The version without its epoch, which file names leave out."""
        return self.file_name.split("_")[1]

    @property
    def architecture(self) -> str:
        return self.file_name.split("_")[2].removesuffix(".deb")

    def on_mirror(self, mirror_url: str, sha256: str) -> downloads.File:
        path = self.locked_path.partition("/")[2]
        return downloads.File(self.file_name, sha256, f"{mirror_url}/{quote(path)}")


def mirror() -> str | None:
    """Return the URL of the user's Debian mirror: the variable's, or else the one that apt uses."""
    return _url_setting(_MIRROR_VARIABLE) if os.environ.get(_MIRROR_VARIABLE) else _apt_mirror()


def snapshot_archive() -> str | None:
    """Return the URL of the snapshot archive, unless the user has turned it off."""
    if os.environ.get(_SNAPSHOT_VARIABLE):
        return _url_setting(_SNAPSHOT_VARIABLE)
    return _DEFAULT_SNAPSHOT


def lacks_mirror() -> str | None:
    """If there is no mirror, name what is missing, in words that complete "It needs ..."."""
    if mirror():
        return None
    return f"a Debian mirror, in apt's sources or in ${_MIRROR_VARIABLE}"


def fetch(file: PoolFile, sha256: str) -> Path:
    """Download a package into the cache. A failure says what each source answered."""
    failures: dict[str, DownloadError] = {}
    if mirror_url := mirror():
        try:
            return downloads.download(file.on_mirror(mirror_url, sha256), [mirror_url])
        except DownloadError as error:
            logger.debug("the mirror does not give %s: %s", file.file_name, error.cause)
            failures["the mirror"] = error
    if archive_url := snapshot_archive():
        try:
            with _snapshot_turns:
                return _fetch_from_snapshot(archive_url, file, sha256)
        except DownloadError as error:
            failures["the snapshot archive"] = error

    causes = [f"From {source}: {error.cause}." for source, error in failures.items()]
    if not mirror_url:
        causes.insert(0, "This host has no Debian mirror.")
    if not archive_url:
        causes.append(f"${_SNAPSHOT_VARIABLE} is off.")
    if any(error.is_absent for error in failures.values()):
        tip = (
            "The locked version has been superseded. Run `gpuwheel lock --upgrade`, "
            f"or let ${_SNAPSHOT_VARIABLE} name an archive that has it."
        )
    else:
        tip = f"Check the network, or name other servers by ${_MIRROR_VARIABLE} or "
        tip += f"${_SNAPSHOT_VARIABLE}."
    raise GpuwheelError(f"cannot download {file.file_name}. {' '.join(causes)}", tip=tip)


def _url_setting(variable: str) -> str | None:
    """Read a variable that holds a URL, or "off"."""
    value = os.environ[variable].strip()
    if value.lower() == "off":
        return None
    if urlsplit(value).scheme not in ("http", "https", "file"):
        tip = 'Give a URL that starts with https://, http:// or file://, or "off".'
        raise GpuwheelError(f"${variable} is not a URL", tip=tip)
    return value.rstrip("/")


@functools.cache
def _apt_mirror() -> str | None:
    """Find the source in apt's settings that is Debian's archive, and not some vendor's."""
    command = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI) $(COMPONENT)"]
    try:
        listing = capture(command)
    except CommandError:
        return None
    for line in listing.splitlines():
        url, _, component = line.partition(" ")
        url = url.rstrip("/")
        # Docker's repository, for one, also ends in /debian, but has no component "main".
        if url.startswith(("http:", "https:")) and url.endswith("/debian") and component == "main":
            return url
    return None


class _KnownVersion(BaseModel):
    binary_version: str


class _KnownVersions(BaseModel):
    """The archive's answer to /mr/binary/NAME/."""

    result: list[_KnownVersion]


class _KnownFile(BaseModel):
    architecture: str
    hash: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]+$")]


class _KnownFiles(BaseModel):
    """The archive's answer to /mr/binary/NAME/VERSION/binfiles."""

    result: list[_KnownFile]


_Answer = TypeVar("_Answer", _KnownVersions, _KnownFiles)


def _fetch_from_snapshot(archive_url: str, file: PoolFile, sha256: str) -> Path:
    """Try each file of this name, since Debian's archives may have built one version twice."""
    failure = DownloadError(file.file_name, "it has no such file", is_absent=True)
    for version in _full_versions(archive_url, file):
        path = f"{quote(file.package)}/{quote(version, safe='')}/binfiles"
        known_files = _ask(archive_url, path, _KnownFiles)
        for known in known_files.result if known_files else ():
            if known.architecture != file.architecture:
                continue
            remote = downloads.File(file.file_name, sha256, f"{archive_url}/file/{known.hash}")
            try:
                return downloads.download(remote, [archive_url])
            except DownloadError as error:
                failure = error
    raise failure


def _full_versions(archive_url: str, file: PoolFile) -> Iterator[str]:
    """Yield the versions that a file's name may stand for: first without an epoch, then with."""
    yield file.version
    known_versions = _ask(archive_url, f"{quote(file.package)}/", _KnownVersions)
    versions = [known.binary_version for known in known_versions.result] if known_versions else []
    for version in dict.fromkeys(versions):
        if version.partition(":")[2] == file.version:
            yield version


def _ask(archive_url: str, path: str, answer_type: type[_Answer]) -> _Answer | None:
    """Ask the archive's machine-readable interface. None means that it knows no such thing."""
    question = downloads.File(path, "", f"{archive_url}/mr/binary/{path}")
    try:
        return answer_type.model_validate_json(b"".join(downloads.chunks(question, [archive_url])))
    except ValidationError:
        cause = f"{urlsplit(archive_url).hostname} does not answer as a snapshot archive does"
        raise DownloadError(path, cause) from None
    except DownloadError as error:
        if error.is_absent:
            return None
        raise
