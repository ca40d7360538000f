"""Receipts, which say which of a release's files the gate passed, and for which commit.

A pipeline that is run again builds its files again, and they may have other bytes. A file that is
published is never replaced. With a receipt, the second run can tell that the file in its way is as
good as its own, and use that one for the index and for PyPI. Each run uploads its receipt before
any file.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of, sha256_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import first_few
from gpuwheel.release.publishing.api import RUN_AGAIN
from gpuwheel.release.publishing.files import ReleaseFile
from gpuwheel.release.publishing.service import PublishingJob, StoredRelease
from gpuwheel.wheelhouse.records import Sha256, StoredFile

logger = logging.getLogger(__name__)

_NAME = re.compile(r"gate-passed-[0-9a-f]{12}\.json")


class Receipt(StoredFile):
    """The whole of a file gate-passed-<digest>.json. Later releases of gpuwheel read it."""

    commit: str
    files: dict[str, Sha256]


def is_receipt(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def write_receipt(commit: str, files: Iterable[ReleaseFile], directory: Path) -> ReleaseFile:
    """Write a receipt. It is named after its content, so that it never replaces another."""
    receipt = Receipt(commit=commit, files=dict(sorted((file.name, file.sha256) for file in files)))
    path = directory / f"gate-passed-{digest_of(receipt.as_json())[:12]}.json"
    receipt.write(path)
    return ReleaseFile.of(path)


def read_receipts(job: PublishingJob, stored: StoredRelease, scratch: Path) -> dict[str, Receipt]:
    """Download the receipts of a release, and return them by their names."""
    receipts = {}
    for name in filter(is_receipt, stored.names):
        path = scratch / "receipts" / name
        job.store.download(name, path)
        receipts[name] = Receipt.read(path, "receipt")
    return receipts


def differing(
    job: PublishingJob, files: Iterable[ReleaseFile], stored: StoredRelease
) -> list[ReleaseFile]:
    """Return the files whose names the release has given to other bytes."""
    present = [file for file in files if file.name in stored.names]
    return [file for file in present if job.store.sha256_of(file.name) != file.sha256]


def fetch_earlier_builds(
    job: PublishingJob, files: Sequence[ReleaseFile], stored: StoredRelease, scratch: Path
) -> tuple[dict[str, ReleaseFile], list[Finding]]:
    """Download the published files that differ from these, and return them by their names.

    It is an error if the gate did not pass one of them for this commit.
    """
    names = [file.name for file in differing(job, files, stored)]
    if not names:
        return {}, []
    passed: set[tuple[str, str]] = set()
    for receipt in read_receipts(job, stored, scratch).values():
        if receipt.commit == job.commit:
            passed.update(receipt.files.items())
    unknown = [name for name in names if (name, job.store.sha256_of(name)) not in passed]
    if unknown:
        return {}, [report_taken_names(job, unknown)]

    earlier = {}
    for file in files:
        if file.name in names:
            # The index takes a wheel's subject from the name of its directory.
            path = scratch / "earlier" / file.path.parent.name / file.name
            job.store.download(file.name, path)
            if sha256_of(path) != job.store.sha256_of(file.name):
                raise GpuwheelError(f"{file.name} arrived with the wrong hash", tip=RUN_AGAIN)
            earlier[file.name] = ReleaseFile.of(path)
    message = (
        f"The release {job.tag} has {first_few(names)} already, from an earlier run for this "
        "commit, which the gate passed too. A published file is never replaced, so the earlier "
        "build is used and this run's is dropped."
    )
    return earlier, [Finding("warning", "file-published", message)]


def report_taken_names(job: PublishingJob, names: Sequence[str]) -> Finding:
    message = (
        f"The release {job.tag} has {first_few(names)} already, with other bytes that no run for "
        "this commit put there. Was the tag moved? A published file is never replaced, since users "
        "pin its hash. Use a new version or, if nobody has had those files, delete them."
    )
    return Finding("error", "file-published", message, waivable=False)
