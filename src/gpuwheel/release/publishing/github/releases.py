"""A release on GitHub.

A new one starts as a draft, and is published only once it has every file. So nobody sees half a
release, and it does not matter whether the repository makes its releases immutable.
"""

import logging
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import sha256_of
from gpuwheel.release.publishing import limits
from gpuwheel.release.publishing.api import RestApi
from gpuwheel.release.publishing.files import ReleaseFile
from gpuwheel.release.publishing.notes import shortened
from gpuwheel.release.publishing.service import StoredRelease
from gpuwheel.release.publishing.tags import ReleaseTag

logger = logging.getLogger(__name__)

_LONGEST_NOTES = 125_000


class GitHubRelease:
    """The `ReleaseStore` of one tag."""

    def __init__(self, api: RestApi, repository_url: str, tag: str, commit: str) -> None:
        self.files_url = f"{repository_url}/releases/download/{quote(tag)}"
        self._api = api
        self._tag = tag
        self._commit = commit
        self._release: dict[str, Any] = {}
        self._assets: dict[str, dict[str, Any]] = {}
        self._hashes_by_id: dict[int, str] = {}

    def read(self) -> StoredRelease:
        self._require_tag_unmoved()
        if not self._find_release():
            return StoredRelease("absent")
        self._list_assets()
        names = {name for name, asset in self._assets.items() if asset["state"] == "uploaded"}
        if self._release["draft"]:
            return StoredRelease("draft", names)
        return StoredRelease("locked" if self._release.get("immutable") else "published", names)

    def sha256_of(self, name: str) -> str:
        """Return an asset's digest. Older assets and older servers have none, so it is fetched."""
        asset = self._assets[name]
        algorithm, _, digest = str(asset.get("digest")).partition(":")
        if algorithm == "sha256":
            return digest
        if asset["id"] not in self._hashes_by_id:
            with scratch_directory() as scratch:
                self.download(name, scratch / name)
                self._hashes_by_id[asset["id"]] = sha256_of(scratch / name)
        return self._hashes_by_id[asset["id"]]

    def download(self, name: str, target: Path) -> None:
        self._api.download(self._assets[name]["url"], target)

    def prepare(self, files: Sequence[ReleaseFile]) -> None:
        count = len({*self._assets, *(file.name for file in files)})
        if count > limits.GITHUB_MOST_ASSETS:
            raise GpuwheelError(
                f"the release {self._tag} would have {count:,} files, and GitHub takes "
                f"{limits.GITHUB_MOST_ASSETS:,}",
                tip="Delete some of those that it has, or release fewer cells.",
            )
        if not self._release:
            draft = {"tag_name": self._tag, "name": self._tag, "draft": True}
            created = self._api.create("POST", "releases", self._find_release, json=draft)
            self._release = created or self._release

    def upload(self, file: ReleaseFile) -> None:
        def is_whole() -> bool:
            """Look for the file, and delete what a failed upload has left under its name."""
            asset = self._assets.get(file.name)
            if asset and asset["state"] != "uploaded":
                self.discard(file.name)
            return file.name in self._assets

        def has_arrived() -> bool:
            self._list_assets()
            return is_whole()

        if is_whole():
            return
        # The URL is a template, which ends in {?name,label}.
        url = f"{self._release['upload_url'].partition('{')[0]}?name={quote(file.name, safe='')}"
        headers = {"Content-Type": "application/octet-stream"}
        self._api.create("POST", url, has_arrived, file=file.path, headers=headers)

    def discard(self, name: str) -> None:
        self._api.request("DELETE", self._assets.pop(name)["url"], allow=[HTTPStatus.NOT_FOUND])

    def announce(self, tag: ReleaseTag, notes: str, names: Sequence[str]) -> str:
        release = self._release
        changes: dict[str, object] = {}
        if release["draft"]:
            changes["draft"] = False
        if not (release["body"] or "").strip():
            changes["body"] = shortened(notes, _LONGEST_NOTES)
        if tag.is_prerelease and not release["prerelease"]:
            changes["prerelease"] = True
        if changes:
            is_final = not tag.is_prerelease and not release["prerelease"]
            is_latest = is_final and not tag.highest_above(self._final_releases())
            release = self._update(release, is_latest=is_latest, **changes)
        self._hand_on_latest(tag)
        return str(release["html_url"])

    def _hand_on_latest(self, tag: ReleaseTag) -> None:
        """If this release is the latest though there is a higher one, make that the latest.

        The release page does that to a patch of an old series. So does another tag's job that
        publishes between this one's look and its change, which is why the look is repeated.
        """
        latest = self._api.get("releases/latest")
        if not latest or latest["tag_name"] != tag.name:
            return
        while True:
            finals = self._final_releases()
            higher = tag.highest_above(finals)
            if not higher:
                return
            logger.debug("making %s the latest release in place of %s", higher, tag.name)
            self._update(finals[higher], is_latest=True)
            tag = ReleaseTag.parse(higher)

    def _update(self, release: dict[str, Any], *, is_latest: bool, **changes: object) -> Any:
        # A draft can lose its tag in an edit that does not repeat it.
        fields = {"tag_name": release["tag_name"], "make_latest": str(is_latest).lower(), **changes}
        return self._api.request("PATCH", release["url"], json=fields).json()

    def _final_releases(self) -> dict[str, dict[str, Any]]:
        releases = self._api.get_all("releases")
        finals = [each for each in releases if not each["draft"] and not each["prerelease"]]
        return {release["tag_name"]: release for release in finals}

    def _require_tag_unmoved(self) -> None:
        """Stop the job of a tag that is gone. GitHub would make it anew, on the default branch."""
        response = self._api.request(
            "GET",
            f"commits/tags/{quote(self._tag)}",
            headers={"Accept": "application/vnd.github.sha"},
            allow=[HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY],
        )
        if response.status_code == HTTPStatus.NOT_FOUND:
            # An unknown tag gives 422. This is about the repository, and the next request says so.
            return
        if not response.ok or response.text.strip() != self._commit:
            raise GpuwheelError(
                f"the tag {self._tag} was moved or deleted after this run began",
                tip="Only a run for the commit that the tag has now can publish it.",
            )

    def _find_release(self) -> bool:
        """Look for the tag's release. A draft cannot be had by its tag, and is only in the list."""
        release = self._api.get(f"releases/tags/{quote(self._tag, safe='')}")
        if not release and self._release:
            # The list can lag behind a draft that was just made.
            release = self._api.get(self._release["url"])
        if not release:
            drafts = [
                each for each in self._api.get_all("releases") if each["tag_name"] == self._tag
            ]
            release = min(drafts, key=lambda draft: draft["id"], default=None)
        self._release = release or {}
        return bool(release)

    def _list_assets(self) -> None:
        assets = self._api.get_all(self._release["assets_url"])
        self._assets = {asset["name"]: asset for asset in assets}
