"""A release on GitLab. Its files lie in the package registry, and it links to them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpuwheel.release.publishing.api import RestApi
from gpuwheel.release.publishing.files import ReleaseFile
from gpuwheel.release.publishing.gitlab.packages import WHEELS, PackageRegistry
from gpuwheel.release.publishing.notes import shortened
from gpuwheel.release.publishing.service import StoredRelease
from gpuwheel.release.publishing.tags import ReleaseTag

_LONGEST_NOTES = 1_000_000


class GitLabRelease:
    """The `ReleaseStore` of one tag. GitLab has no drafts: a file is public once it is uploaded."""

    def __init__(self, api: RestApi, registry: PackageRegistry, tag: str, slug: str) -> None:
        self._api = api
        self._path = f"releases/{quote(tag, safe='')}"
        self._package = registry.package(WHEELS, slug)
        self._hashes: dict[str, str] = {}
        self.files_url = self._package.url

    def read(self) -> StoredRelease:
        self._hashes = self._package.hashes()
        return StoredRelease("published" if self._hashes else "absent", self._hashes.keys())

    def sha256_of(self, name: str) -> str:
        return self._hashes[name]

    def download(self, name: str, target: Path) -> None:
        self._package.download(name, target)

    def prepare(self, files: Sequence[ReleaseFile]) -> None:
        """Do nothing, since the first upload makes the package."""

    def upload(self, file: ReleaseFile) -> None:
        self._package.upload(file)

    def discard(self, name: str) -> None:
        raise AssertionError("GitLab has no drafts")

    def announce(self, tag: ReleaseTag, notes: str, names: Sequence[str]) -> str:
        releases = self._releases()
        changes = _changes(releases, tag, notes)
        links = [{"name": name, "url": self._package.url_of(name)} for name in names]
        if tag.name not in releases:
            fields = {"tag_name": tag.name, "assets": {"links": links}, **changes}
            self._api.create("POST", "releases", lambda: tag.name in self._releases(), json=fields)
        elif changes:
            self._api.request("PUT", self._path, json=changes)

        release = self._api.request("GET", self._path).json()
        for link in links:
            if not _has_link(release, link):
                self._add_link(link)
        return str(release["_links"]["self"])

    def _releases(self) -> dict[str, dict[str, Any]]:
        return {release["tag_name"]: release for release in self._api.get_all("releases")}

    def _add_link(self, link: dict[str, str]) -> None:
        def exists() -> bool:
            return _has_link(self._api.request("GET", self._path).json(), link)

        self._api.create("POST", f"{self._path}/assets/links", exists, json=link)


def _changes(releases: Mapping[str, Any], tag: ReleaseTag, notes: str) -> dict[str, str]:
    """Return the fields to set. A title and notes that a maintainer has written stay."""
    release = releases.get(tag.name, {})
    changes = {}
    if not (release.get("description") or "").strip():
        changes["description"] = shortened(notes, _LONGEST_NOTES)
    if tag.is_prerelease and release.get("name", tag.name) == tag.name:
        changes["name"] = f"{tag.name} (pre-release)"

    # GitLab has no mark for either case: the latest release is the one with the latest date.
    higher = tag.highest_above(releases)
    if higher:
        date = datetime.fromisoformat(release["released_at"]) if release else datetime.now(UTC)
        date_of_higher = datetime.fromisoformat(releases[higher]["released_at"])
        if date >= date_of_higher:
            changes["released_at"] = (date_of_higher - timedelta(seconds=1)).isoformat()
    return changes


def _has_link(release: dict[str, Any], link: dict[str, str]) -> bool:
    """Say whether a link's name or its URL is taken, since GitLab wants each to be unique."""
    links = release["assets"]["links"]
    return any(each["name"] == link["name"] or each["url"] == link["url"] for each in links)
