"""What publishing needs of a CI service. `github` and `gitlab` each provide it."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import Finding
from gpuwheel.release.index.publish import IndexUpdate
from gpuwheel.release.publishing.files import ReleaseFile
from gpuwheel.release.publishing.tags import ReleaseTag

INDEX_DIRECTORY = "whl"
"""Where the index lies in the Pages site."""

WriteIndex = Callable[[Path], IndexUpdate]
"""Adds the release's wheels to the index in a directory."""


@dataclass(frozen=True)
class StoredRelease:
    """What a service holds for a tag."""

    state: Literal["absent", "draft", "published", "locked"]
    """A locked release is a published one that takes no more files."""
    names: Collection[str] = ()
    """The names of its files, without those whose upload broke off."""


@dataclass(frozen=True)
class Publication:
    """The result of one publishing job."""

    findings: list[Finding]
    added: list[str] = field(default_factory=list)
    """The names of the files that were not there before. For PyPI, all that were sent."""
    url: str | None = None


class ReleaseStore(Protocol):
    """The release of one tag, and its files."""

    @property
    def files_url(self) -> str:
        """The URL under which users download the files."""

    def read(self) -> StoredRelease:
        """Look at what is there now. The other methods may rely on the last look."""

    def sha256_of(self, name: str) -> str:
        """Return the hash of one of its files."""

    def download(self, name: str, target: Path) -> None: ...

    def prepare(self, files: Sequence[ReleaseFile]) -> None:
        """Get ready to take these files, or raise if that is impossible."""

    def upload(self, file: ReleaseFile) -> None: ...

    def discard(self, name: str) -> None:
        """Delete a file of a draft."""

    def announce(self, tag: ReleaseTag, notes: str, names: Sequence[str]) -> str:
        """Make the release public, with these files and with any notes that it has. Return its URL.

        Neither a pre-release nor a lower version than an earlier release becomes the latest.
        """


class PagesSite(Protocol):
    """The Pages site of the repository."""

    def index_url(self) -> str | None:
        """Return the URL that the index has or will have, or None if that is not known yet."""

    def add(self, write_index: WriteIndex, max_bytes: int) -> Publication:
        """Add a release to the index, keeping every earlier one, unless the site gets too large."""


@dataclass(frozen=True, kw_only=True)
class PublishingJob:
    """The job of a CI service that is running, as its environment describes it."""

    service: str
    tag: str
    commit: str
    store: ReleaseStore
    site: PagesSite
    has_one_identity_token: bool
    """Whether the job can prove its identity to PyPI only once, since PyPI takes no token twice."""


def job_variable(
    name: str, tip: str = "--publish is for the jobs that `gpuwheel ci` writes."
) -> str:
    """Read a variable that the service sets. None has a default, so no host is ever guessed."""
    value = os.environ.get(name)
    if not value:
        raise InputError(f"{name} is not set", tip=tip)
    return value
