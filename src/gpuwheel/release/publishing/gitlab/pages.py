"""The index on GitLab Pages.

Each deployment replaces the whole site, so the job must know every earlier release. It cannot ask
the site: one that does not exist yet answers as a private one does, and one that does may not show
the last deployment yet. So each job records the entries that it adds in the package registry, and
the index is made from all those records.
"""

import logging
import os
from http import HTTPStatus
from pathlib import Path

from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of
from gpuwheel.core.findings import has_errors
from gpuwheel.core.text import first_few
from gpuwheel.release.index.catalogue import Catalogue, PublishedFile
from gpuwheel.release.publishing import limits
from gpuwheel.release.publishing.api import RestApi
from gpuwheel.release.publishing.files import ReleaseFile
from gpuwheel.release.publishing.gitlab.packages import WHEELS, PackageRegistry
from gpuwheel.release.publishing.receipts import is_receipt
from gpuwheel.release.publishing.service import (
    INDEX_DIRECTORY,
    Publication,
    WriteIndex,
    job_variable,
)

logger = logging.getLogger(__name__)

_SITE = Path("public")
_CATALOGUE = _SITE / INDEX_DIRECTORY / "index.json"
# What a visitor gets from a site that is private, or is not there.
_NO_SITE = (HTTPStatus.FOUND, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class GitLabPages:
    """The `PagesSite` of a project. GitLab deploys the directory public once the job has passed."""

    def __init__(self, registry: PackageRegistry) -> None:
        self._registry = registry
        self._records = registry.package("gpuwheel-index", "1")

    def index_url(self) -> str | None:
        site_url = os.environ.get("CI_PAGES_URL")
        return f"{site_url.rstrip('/')}/{INDEX_DIRECTORY}" if site_url else None

    def add(self, write_index: WriteIndex, max_bytes: int) -> Publication:
        job_variable("CI_PAGES_URL", "Turn on Pages, or take `index` out of `publish` under [ci].")
        with scratch_directory() as scratch:
            recorded = self._read_records(scratch)
            Catalogue(files=recorded or self._read_earlier_index(scratch)).write(_CATALOGUE)
            update = write_index(_CATALOGUE.parent)
            findings = update.findings + limits.check_site(_SITE, max_bytes)
            if has_errors(findings):
                return Publication(findings)
            before = {_key_of(file): file for file in recorded}
            files = Catalogue.read(_CATALOGUE, "index").files
            changed = [file for file in files if file != before.get(_key_of(file))]
            if changed:
                record = Catalogue(files=changed)
                path = scratch / f"{digest_of(record.as_json())[:16]}.json"
                record.write(path)
                self._records.upload(ReleaseFile.of(path))
        return Publication(findings, [file.name for file in update.added], self.index_url())

    def _read_records(self, scratch: Path) -> list[PublishedFile]:
        files: dict[tuple[str, str], PublishedFile] = {}
        for name in self._records.hashes():
            self._records.download(name, scratch / name)
            for file in Catalogue.read(scratch / name, "index").files:
                files[_key_of(file)] = file
        return list(files.values())

    def _read_earlier_index(self, scratch: Path) -> list[PublishedFile]:
        """Return the entries of an index that has no records, such as one of gpuwheel 0.1.0."""
        path = _CATALOGUE
        if not path.exists():
            url = f"{self.index_url()}/{_CATALOGUE.name}"
            response = RestApi(url, {}).request("GET", url, allow=_NO_SITE)
            if response.status_code in _NO_SITE:
                self._require_no_earlier_index(f"{url} answers {response.status_code}")
                return []
            path = scratch / _CATALOGUE.name
            path.write_bytes(response.content)

        files = Catalogue.read(path, "index").files
        for file in files:
            is_here = (_CATALOGUE.parent / file.folder / file.project / file.name).exists()
            if not file.base_url and not is_here:
                raise GpuwheelError(
                    f"the Pages site itself holds {file.name}, which a deployment would delete",
                    tip=f"Copy the site into {_SITE}/ in a step before this job's.",
                )
        return files

    def _require_no_earlier_index(self, answer: str) -> None:
        """Raise if the registry shows that an index was deployed, though the site shows none.

        Only an index needs .metadata files. A package that has them with no receipt is from
        before there were records.
        """
        indexed = []
        for package in self._registry.versions_of(WHEELS):
            names = package.hashes()
            if any(name.endswith(".metadata") for name in names) and not any(
                map(is_receipt, names)
            ):
                indexed.append(package.version)
        if indexed:
            raise GpuwheelError(
                f"the index has earlier releases ({first_few(indexed)}) that would be lost, "
                f"because {answer}",
                tip=f"Make the site public for one run, or put its index.json at "
                f"{_CATALOGUE.as_posix()} in a step before this job's.",
            )
        logger.debug("starting a new index: %s, and no package was ever in one", answer)


def _key_of(file: PublishedFile) -> tuple[str, str]:
    return file.folder, file.name
