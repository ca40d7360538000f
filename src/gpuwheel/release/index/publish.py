"""Add a release's wheels to an index, either all of them or none."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from gpuwheel.core.cache import cache_dir, scratch_directory
from gpuwheel.core.errors import Location
from gpuwheel.core.files import (
    atomic_write,
    copy_verified,
    digest_of,
    file_lock,
    sha256_of,
    write_text,
)
from gpuwheel.core.findings import Finding, has_errors
from gpuwheel.matrix.index_table import IndexTable
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.gate import Verdict
from gpuwheel.release.index import variants
from gpuwheel.release.index.catalogue import Catalogue, PublishedFile
from gpuwheel.release.index.entries import BUNDLE_DIRECTORY, ShippedWheel, describe, shipped_wheels
from gpuwheel.release.index.options import pytorch_url, uses_builders_mirror
from gpuwheel.release.index.pages import make_pages

logger = logging.getLogger(__name__)

_CATALOGUE_NAME = "index.json"

_Published = Mapping[tuple[str, str], PublishedFile]
"""The catalogue's entries, by their folder and name."""


@dataclass(frozen=True, kw_only=True)
class IndexOptions:
    """Where an index lies, and what goes into it."""

    directory: Path
    with_variants: bool = False
    files_url: str = ""
    """The URL under which the wheels will be served, if not from the index itself."""
    files_directory: Path | None = None
    """With `files_url`, where the wheels are left for the user to upload."""
    matrix: Matrix | None = None
    """The matrix that was judged, for its [index] table and its project's name."""

    @property
    def table(self) -> IndexTable:
        return self.matrix.index if self.matrix else IndexTable.empty()

    def path_of(self, file: PublishedFile) -> Path:
        """Return the path at which a published wheel is put."""
        if self.files_directory:
            return self.files_directory / file.name
        return self.directory / file.folder / file.project / file.name


@dataclass(frozen=True)
class IndexUpdate:
    """The result of `publish`."""

    added: list[PublishedFile]
    """The files that the index did not have before."""
    findings: list[Finding]


@dataclass(frozen=True)
class _Upload:
    """A file that is to be in the index, with its entry in the catalogue and its METADATA."""

    source: Path
    subject: str
    entry: PublishedFile
    metadata: bytes


def publish(verdict: Verdict, options: IndexOptions) -> IndexUpdate:
    """Add the wheels that the gate has looked at, whatever its verdict, and renew the pages.

    Nothing is written if that would change the bytes of a file that is already published.
    """
    # The lock lies in the cache, so that it is not published along with the index.
    lock_path = cache_dir("locks") / digest_of(str(options.directory.resolve()))
    catalogue_path = options.directory / _CATALOGUE_NAME
    with file_lock(lock_path), scratch_directory() as scratch:
        catalogue = Catalogue()
        if catalogue_path.exists():
            catalogue = Catalogue.read(catalogue_path, "index")
        published = {(file.folder, file.name): file for file in catalogue.files}

        wheels = shipped_wheels(verdict, options.matrix)
        uploads, notes = _prepare_uploads(wheels, published, options, scratch)
        clashes = _find_clashes(uploads, published, options)
        findings = verdict.waive([*notes, *clashes.values()])
        if has_errors(findings):
            return IndexUpdate([], findings)
        # Where a clash is waived, the file that is published stays.
        uploads = [upload for upload in uploads if upload.source not in clashes]

        entries = _merge(published, uploads)
        catalogue = catalogue.model_copy(update={"files": list(entries.values())})
        pages = make_pages(catalogue, options.table)

        # The files come first, then their catalogue, and then the pages that link to them. So a
        # run that is interrupted leaves no dead link.
        for upload in uploads:
            _copy_in(upload, options)
        catalogue.write(catalogue_path)
        for name, text in pages.items():
            write_text(options.directory / name, text)
    added = [entry for key, entry in entries.items() if key not in published]
    return IndexUpdate(added, findings)


def _merge(
    published: _Published, uploads: Sequence[_Upload]
) -> dict[tuple[str, str], PublishedFile]:
    """Add the new entries to the old, and give each one that has no upload time the present.

    gpuwheel 0.1.0 recorded no times. One that is too late is safe, since a cut-off then lets no
    file pass as older than it is.
    """
    entries = dict(published)
    for upload in uploads:
        new = upload.entry
        old = entries.setdefault((new.folder, new.name), new)
        if old.size is None:
            missing = {
                "size": new.size,
                "family": new.family,
                "position": new.position,
                "torch": new.torch,
            }
            entries[new.folder, new.name] = old.model_copy(update=missing)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        key: entry.model_copy(update={"upload_time": entry.upload_time or now})
        for key, entry in entries.items()
    }


def _prepare_uploads(
    wheels: Sequence[ShippedWheel], published: _Published, options: IndexOptions, scratch: Path
) -> tuple[list[_Upload], list[Finding]]:
    """Describe each wheel, and make its variant wheel in `scratch` if that is asked for."""
    toolkits_by_backend = _toolkits_by_backend(wheels)
    base_url = f"{options.files_url.rstrip('/')}/" if options.files_url else ""
    uploads = []
    notes = []
    for wheel in wheels:
        path = _verified_copy(wheel, options, scratch)
        entry, metadata = describe(wheel, path)
        entry = entry.model_copy(update={"base_url": base_url})
        uploads.append(_Upload(path, wheel.subject, entry, metadata))
        if not options.with_variants:
            continue
        try:
            variant = _variant_of(wheel, toolkits_by_backend)
        except variants.NoVariantError as reason:
            message = f"{wheel.directory} gets no variant wheel, because {reason}."
            notes.append(Finding("note", "variant-skipped", message, wheel.subject))
            continue
        if not _keeps_its_variant(entry, variant, published):
            directory = scratch / wheel.subject
            directory.mkdir(exist_ok=True)
            repacked = variants.repack(path, variant, directory)
            uploads.append(_variant_upload(wheel, repacked, variant, base_url))
    return uploads, notes + _mirror_notes(uploads, options.table)


def _verified_copy(wheel: ShippedWheel, options: IndexOptions, scratch: Path) -> Path:
    """Return a copy for all later steps to read, so that a swap of the original publishes nothing.

    One that lies ready for upload serves, since a release may be too large to hold twice.
    """
    if options.files_directory:
        ready = options.files_directory / wheel.path.name
        if ready.is_file() and sha256_of(ready) == wheel.sha256:
            return ready
    copy = scratch / wheel.subject / wheel.path.name
    copy_verified(wheel.path, copy, wheel.sha256)
    return copy


def _toolkits_by_backend(wheels: Sequence[ShippedWheel]) -> dict[str, set[str]]:
    toolkits: dict[str, set[str]] = {}
    for wheel in wheels:
        for offer in wheel.offers:
            if offer.toolkit:
                toolkits.setdefault(offer.backend, set()).add(offer.toolkit)
    return toolkits


def _variant_of(
    wheel: ShippedWheel, toolkits_by_backend: Mapping[str, set[str]]
) -> variants.WheelVariant:
    if wheel.external:
        raise variants.NoVariantError("it was built elsewhere, for machines that are not known")
    if wheel.directory == BUNDLE_DIRECTORY:
        raise variants.NoVariantError("it carries the libraries of all its cells")
    (offer,) = wheel.offers
    return variants.variant_of(offer, toolkits_by_backend.get(offer.backend, set()))


def _keeps_its_variant(
    entry: PublishedFile, variant: variants.WheelVariant, published: _Published
) -> bool:
    """Say whether gpuwheel 0.1.0 has published this very wheel with its variant.

    It wrote another variant.json, so repacking the wheel would give other bytes under that name.
    """
    plain = published.get((entry.folder, entry.name))
    repacked = published.get((variants.DIRECTORY, variants.file_name_of(entry.name, variant)))
    return bool(plain and plain.sha256 == entry.sha256 and repacked and repacked.size is None)


def _variant_upload(
    wheel: ShippedWheel, repacked: Path, variant: variants.WheelVariant, base_url: str
) -> _Upload:
    logger.debug("repacked %s as the variant %s", wheel.path.name, variant.label)
    entry, metadata = describe(wheel, repacked)
    changes = {
        "folder": variants.DIRECTORY,
        "base_url": base_url,
        "offers": [],
        "torch": [],
        "variant": {variant.label: variant.properties},
    }
    return _Upload(repacked, wheel.subject, entry.model_copy(update=changes), metadata)


def _mirror_notes(uploads: Sequence[_Upload], table: IndexTable) -> list[Finding]:
    sources = {build.source for upload in uploads for build in upload.entry.torch or ()}
    if "pytorch" not in sources or not uses_builders_mirror(table):
        return []
    message = (
        f"Users are sent to {pytorch_url(table)} for PyTorch. If they cannot reach that mirror, "
        "set `pytorch-url` under [index]."
    )
    return [Finding("note", "pytorch-mirror-published", message)]


def _find_clashes(
    uploads: Sequence[_Upload],
    published: _Published,
    options: IndexOptions,
) -> dict[Path, Finding]:
    """Report each upload whose name is taken by other bytes, by the upload's source.

    Those may be in the catalogue, on disk, or in an earlier upload of this very run.
    """
    clashes = {}
    claimed: dict[Path, str] = {}
    for upload in uploads:
        entry = upload.entry
        path = options.path_of(entry)
        hashes = {claimed.setdefault(path, entry.sha256)}
        earlier = published.get((entry.folder, entry.name))
        if earlier:
            hashes.add(earlier.sha256)
        if path.exists():
            hashes.add(sha256_of(path))
        if hashes != {entry.sha256}:
            message = (
                f"{entry.folder}/ has {entry.name} already, with other bytes. Users have "
                "pinned its hash, so release this one under a new version."
            )
            where = Location(options.directory)
            clashes[upload.source] = Finding(
                "error", "file-published", message, upload.subject, where
            )
    return clashes


def _copy_in(upload: _Upload, options: IndexOptions) -> None:
    """Put a wheel in its place, with its METADATA beside it as PEP 658 asks."""
    path = options.path_of(upload.entry)
    if path.exists():
        logger.debug("%s is there already, with the same bytes", path)
    else:
        copy_verified(upload.source, path, upload.entry.sha256)
    with atomic_write(path.with_name(f"{path.name}.metadata")) as scratch:
        scratch.write_bytes(upload.metadata)
