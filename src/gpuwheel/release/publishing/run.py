"""Publish a release that the gate has passed, with one function for each place."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import GpuwheelError, InputError, Location
from gpuwheel.core.files import sha256_of, write_text
from gpuwheel.core.findings import Finding, Severity, has_errors
from gpuwheel.core.process import Log
from gpuwheel.core.text import first_few
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.gate import Verdict
from gpuwheel.release.index.entries import read_metadata
from gpuwheel.release.index.publish import IndexOptions, IndexUpdate, publish
from gpuwheel.release.publishing import github, gitlab, limits, pypi, receipts, selector
from gpuwheel.release.publishing.api import RUN_AGAIN
from gpuwheel.release.publishing.files import (
    ReleaseFile,
    going_to,
    release_files,
    versions_of,
    with_other_files,
)
from gpuwheel.release.publishing.notes import REPORT_NAME
from gpuwheel.release.publishing.service import Publication, PublishingJob, StoredRelease
from gpuwheel.release.publishing.tags import ReleaseTag, check_tag
from gpuwheel.release.report.pages import as_html, as_markdown

logger = logging.getLogger(__name__)

RUNNING_JOBS: dict[str, Callable[[], PublishingJob]] = {
    "github": github.running_job,
    "gitlab": gitlab.running_job,
}
"""For each CI service, what describes the job that this process runs in."""

# GitHub renames a file with any other character, and GitLab refuses it.
_STORABLE_NAME = re.compile(r"[A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*")


@dataclass(frozen=True)
class _Release:
    """What one job publishes, and where it runs."""

    job: PublishingJob
    matrix: Matrix
    verdict: Verdict
    tag: ReleaseTag
    scratch: Path
    log: Log

    @property
    def files(self) -> list[ReleaseFile]:
        return release_files(self.verdict)


def publish_to(
    place: str, job: PublishingJob, matrix: Matrix, verdict: Verdict, log: Log
) -> Publication:
    """Publish the job's tag to one of release, index and pypi. The gate must have passed it."""
    assert verdict.passed
    if place not in matrix.ci.publish:
        tip = "Add it to `publish` under [ci], so that the gate checks its limits."
        message = f"the matrix does not publish to {place}"
        raise InputError(message, tip=tip, where=Location(matrix.path))

    files = release_files(verdict)
    if not files:
        tip = "Every cell was waived for having no artifact. Mend the builds."
        raise GpuwheelError("the release has no files", tip=tip)
    versions = versions_of(files)
    tag = ReleaseTag.parse(job.tag)
    findings = verdict.waive(check_tag(tag, versions))
    if has_errors(findings):
        return Publication(findings)
    if versions and tag.version not in versions:
        tag = replace(tag, version=max(versions))

    with scratch_directory() as scratch:
        publication = _PUBLISHERS[place](_Release(job, matrix, verdict, tag, scratch, log))
    return replace(publication, findings=findings + verdict.waive(publication.findings))


def _to_release(release: _Release) -> Publication:
    """Give the tag's release each file that it lacks, and then make it public."""
    store = release.job.store
    stored = store.read()
    if stored.state == "draft":
        stored = _clear_draft(release, stored)
    release, findings = _with_earlier_builds(release, stored)
    if has_errors(findings):
        return Publication(findings)

    assets = _assets(release)
    taken = receipts.differing(release.job, assets, stored)
    if taken:
        names = [file.name for file in taken]
        return Publication([receipts.report_taken_names(release.job, names)])
    missing = [file for file in assets if file.name not in stored.names]
    if stored.state == "locked" and missing:
        raise GpuwheelError(
            f"the release {release.tag.name} is published and immutable, so it cannot get "
            f"{first_few([file.name for file in missing])}",
            tip="GitHub will not release that tag again, so use a new version. Push its tag, or "
            "save its notes as a draft, and leave it to this job to publish the release.",
        )

    uploads = []
    if stored.state != "locked":
        write_text(release.scratch / REPORT_NAME, as_html(release.verdict))
        report = ReleaseFile.of(release.scratch / REPORT_NAME)
        receipt = receipts.write_receipt(release.job.commit, assets, release.scratch)
        uploads = [file for file in (receipt, *assets, report) if file.name not in stored.names]
        _upload(release, uploads, assets)

    names = [file.name for file in going_to("release", release.files)]
    url = store.announce(release.tag, as_markdown(release.verdict), [*names, REPORT_NAME])
    return Publication(findings, [file.name for file in uploads], url)


def _assets(release: _Release) -> list[ReleaseFile]:
    """Return the packages, and for an index the METADATA of each wheel, as PEP 658 asks."""
    assets = []
    for file in going_to("release", release.files):
        if not _STORABLE_NAME.fullmatch(file.name):
            tip = "Use only letters, digits, single dots and + - _ in its name and version."
            raise GpuwheelError(f"a release cannot have a file called {file.name}", tip=tip)
        assets.append(file)
        if "index" in file.places and "index" in release.matrix.ci.publish:
            path = release.scratch / f"{file.name}.metadata"
            path.write_bytes(read_metadata(file.path))
            assets.append(ReleaseFile.of(path))
    return assets


def _clear_draft(release: _Release, stored: StoredRelease) -> StoredRelease:
    """Take out of a draft what another build has left there. No user has seen those files."""
    job = release.job
    assets = _assets(release)
    own_receipt = receipts.write_receipt(job.commit, assets, release.scratch)
    others = receipts.read_receipts(job, stored, release.scratch)
    others.pop(own_receipt.name, None)
    if not others:
        return stored

    wanted = {(file.name, file.sha256) for file in assets}
    outdated = {each for receipt in others.values() for each in receipt.files.items()} - wanted
    names = [name for name in stored.names if (name, job.store.sha256_of(name)) in outdated]
    # The receipts go last, since they are what lets a later run finish this.
    for name in [*names, REPORT_NAME, *others]:
        if name in stored.names:
            release.log(f"Deleting {name}, which an earlier run left in the draft")
            job.store.discard(name)
    return job.store.read()


def _upload(
    release: _Release, uploads: Sequence[ReleaseFile], assets: Sequence[ReleaseFile]
) -> None:
    """Upload files in their order, and then make sure that the service has all the assets."""
    store = release.job.store
    if not uploads:
        return
    store.prepare(uploads)
    for number, file in enumerate(uploads, start=1):
        if sha256_of(file.path) != file.sha256:
            raise GpuwheelError(f"{file.name} changed after it was judged")
        release.log(f"Uploading {file.name} ({number} of {len(uploads)})")
        store.upload(file)

    stored = store.read()
    absent = [file for file in assets if file.name not in stored.names]
    wrong = [file.name for file in absent or receipts.differing(release.job, assets, stored)]
    if wrong:
        raise GpuwheelError(f"the release does not have {first_few(wrong)} as sent", tip=RUN_AGAIN)


def _with_earlier_builds(
    release: _Release, stored: StoredRelease
) -> tuple[_Release, list[Finding]]:
    """Put the files that an earlier run has published in the place of this run's."""
    files = going_to("release", release.files)
    earlier, findings = receipts.fetch_earlier_builds(release.job, files, stored, release.scratch)
    return replace(release, verdict=with_other_files(release.verdict, earlier)), findings


def _as_released(release: _Release) -> tuple[_Release, list[Finding]]:
    """Return the files as the tag's release has them, so that every place gets the same bytes."""
    stored = release.job.store.read()
    released = stored.names if stored.state != "draft" else ()
    missing = [file.name for file in _assets(release) if file.name not in released]
    if missing:
        raise GpuwheelError(
            f"no published release {release.tag.name} has {first_few(missing)}",
            tip="Run the job that publishes the release first.",
        )
    return _with_earlier_builds(release, stored)


def _to_index(release: _Release) -> Publication:
    """Add links to the release's wheels to the index on the Pages site."""
    release, findings = _as_released(release)
    if has_errors(findings):
        return Publication(findings)

    # The index copies each wheel to where it is served from, unless it finds it there.
    served = release.scratch / "served"
    served.mkdir()
    for file in going_to("index", release.files):
        (served / file.name).symlink_to(file.path.resolve())

    def write_index(directory: Path) -> IndexUpdate:
        options = IndexOptions(
            directory=directory,
            files_url=release.job.store.files_url,
            files_directory=served,
            matrix=release.matrix,
        )
        return publish(release.verdict, options)

    max_bytes = limits.max_site_bytes(release.matrix, release.job.service)
    publication = release.job.site.add(write_index, max_bytes)
    return replace(publication, findings=findings + publication.findings)


def _to_pypi(release: _Release) -> Publication:
    """Upload the files that PyPI takes. This goes last, since it cannot be undone."""
    matrix = release.matrix
    if matrix.publishing.pypi_secret and not pypi.has_credentials():
        message = f"the secret {matrix.publishing.pypi_secret} is empty in this job"
        raise InputError(message, tip="Set it for the repository, or for its environment `pypi`.")
    findings: list[Finding] = []
    if "release" in matrix.ci.publish:
        release, findings = _as_released(release)
    files = going_to("pypi", release.files)
    if matrix.index.selector and not has_errors(findings):
        files, more = selector.files_for_pypi(release.job, matrix, release.verdict, release.scratch)
        findings += more
    if has_errors(findings):
        return Publication(findings)

    left_out = [file.name for file in release.files if file not in files]
    if not files:
        tip = 'Give one cell of each platform `label = ""`, by an [[override]].'
        raise GpuwheelError(f"PyPI takes none of {first_few(left_out)}", tip=tip)
    if left_out:
        release.log(f"Not for PyPI: {first_few(left_out)}")

    can_repeat = pypi.has_credentials() or not release.job.has_one_identity_token
    while files:
        try:
            pypi.upload(files, matrix.publishing.pypi_url, release.scratch, retry=can_repeat)
            break
        except pypi.NameTakenError as error:
            files = [file for file in files if file.name != error.name]
            findings.append(_report_taken_on_pypi(error.name, matrix, can_go_on=can_repeat))
            if has_errors(findings):
                return Publication(findings)
    return Publication(findings, [file.name for file in files])


def _report_taken_on_pypi(name: str, matrix: Matrix, *, can_go_on: bool) -> Finding:
    message = f"PyPI has {name} already, with other bytes, and never replaces a file. "
    severity: Severity = "error"
    if "release" in matrix.ci.publish:
        message += "It is not the release's, so publish this commit under a new version."
    elif can_go_on:
        severity = "warning"
        message += "This run's is dropped. If the tag was moved, publish a new version."
    else:
        message += (
            "This job cannot get a second upload token, so any files after that one were not sent. "
            "Retry the job of the pipeline that sent it, or set `pypi-secret` under [publishing]."
        )
    return Finding(severity, "file-published", message, waivable=False)


_PUBLISHERS = {"release": _to_release, "index": _to_index, "pypi": _to_pypi}
