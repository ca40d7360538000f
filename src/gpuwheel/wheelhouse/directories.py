"""Read and tidy the wheelhouse's directories.

The directories share nothing, so two wheelhouses are merged by copying one over the other. New
artifacts enter only through `admission.admit`.
"""

import contextlib
import logging
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import InputError
from gpuwheel.core.files import PARTIAL, file_lock, make_ignored_directory, remove_tree, sha256_of
from gpuwheel.wheelhouse.evidence import is_failure, reconciled
from gpuwheel.wheelhouse.evidence_records import Evidence
from gpuwheel.wheelhouse.evidence_store import EvidenceStore
from gpuwheel.wheelhouse.records import ArtifactKind, BuildRecord, identity_of

logger = logging.getLogger(__name__)

RECORD_NAME = "build.json"
SDIST_SUFFIX = ".tar.gz"


@dataclass(frozen=True)
class Artifact:
    """A built file in the wheelhouse, with its build record."""

    path: Path
    sha256: str
    """The identity of the files as they are on disk, whatever the record says."""
    record: BuildRecord

    @property
    def kind(self) -> ArtifactKind:
        return self.record.kind

    @property
    def is_intact(self) -> bool:
        """Whether the files are still the ones that were audited and recorded."""
        return self.sha256 == self.record.identity

    @property
    def content_digest(self) -> str | None:
        """The record's digest of that name, which says nothing of a file that has changed."""
        return self.record.content_digest if self.is_intact else None

    @property
    def installed_digest(self) -> str | None:
        """The record's digest of that name, which says nothing of a file that has changed."""
        return self.record.installed_digest if self.is_intact else None

    def is_subject_of(self, run: Evidence) -> bool:
        """Say whether a smoke run speaks for or against this file.

        It does if it was of these bytes, or of a wheel that differs only in its stamp. A failure
        also follows the installed files into any other build.
        """
        if run.sha256 == self.sha256:
            return True
        if is_failure(reconciled(run)):
            return bool(run.installed_digest) and run.installed_digest == self.installed_digest
        return bool(run.content_digest) and run.content_digest == self.content_digest

    @property
    def is_distro_package(self) -> bool:
        """Whether a distro's recipe built the artifact."""
        return self.kind is ArtifactKind.DISTRO_PACKAGE

    @property
    def is_wheel(self) -> bool:
        """Whether pip can install it as it is."""
        return self.kind in (ArtifactKind.WHEEL, ArtifactKind.BUNDLE)

    @property
    def packages(self) -> list[Path]:
        """The files that users install: the artifact, and any parts that go with it."""
        return [self.path, *(self.path.with_name(name) for name in self.record.installed_parts)]


@dataclass(frozen=True)
class CellDirectory:
    """The directory of one cell or one bundle, or the one that holds the sdists."""

    path: Path

    @property
    def log(self) -> Path:
        return self.path / "build.log"

    @property
    def back_end_logs(self) -> Path:
        """The directory for the logs that CMake or Meson wrote during a failed build."""
        return self.path / "logs"

    @property
    def compiler_calls(self) -> Path:
        """The file that lists each call of a compiler in the last build."""
        return self.path / "compiler-calls.log"

    @property
    def record_path(self) -> Path:
        return self.path / RECORD_NAME

    @property
    def rejected_path(self) -> Path:
        """The directory in which an artifact that failed its audit is kept for inspection."""
        return self.path / "rejected"

    @property
    def superseded_path(self) -> Path:
        """The directory in which the last good artifact is kept after a build has failed."""
        return self.path / "superseded"

    @property
    def evidence(self) -> EvidenceStore:
        """The results of the smoke tests of every artifact that the cell has had."""
        return EvidenceStore(self.path / "evidence")

    @contextlib.contextmanager
    def lock(self, on_wait: Callable[[str], None] | None = None) -> Iterator[None]:
        """Lock the directory for writing, and remove the partial files of any killed run."""
        self.path.mkdir(parents=True, exist_ok=True)
        with file_lock(self.path / ".lock", on_wait):
            for directory in (self.path, self.rejected_path):
                for partial_file in list(directory.glob(f".*{PARTIAL}")):
                    remove_tree(partial_file)
            yield

    def artifact(self) -> Artifact | None:
        """Return the accepted artifact, or None if its record or any of its files is missing."""
        record = _read_record(self.record_path)
        return self.artifact_of(record) if record else None

    def artifact_of(self, record: BuildRecord) -> Artifact | None:
        """Hash the files that a record names, or return None if any of them is missing."""
        if not all((self.path / name).exists() for name in record.file_names):
            return None
        path = self.path / record.file
        part_hashes = {name: sha256_of(self.path / name) for name in record.parts}
        return Artifact(path, identity_of(sha256_of(path), part_hashes), record)

    def rejection(self) -> BuildRecord | None:
        """Return the record of the last build, if that build failed its audit."""
        return _read_record(self.rejected_path / RECORD_NAME)

    def reuse_if_unchanged(self, expected_record: object) -> Artifact | None:
        """Return the artifact if it is intact and its record is the expected one.

        That is given as its fingerprint, or whole as JSON. If so, whatever other builds have left
        in the directory is removed, as after a fresh build. The caller must hold the lock.
        """
        if not expected_record:
            return None
        try:
            artifact = self.artifact()
        except InputError:
            logger.debug("not reusing %s: its build record is unreadable", self.path)
            return None
        if not artifact or not artifact.is_intact or not _is_expected(artifact, expected_record):
            logger.debug("not reusing %s: its artifact is missing or has changed", self.path)
            return None
        logger.debug("reusing %s", artifact.path)
        self.remove_leftovers(artifact.record, self.artifact_files())
        return artifact

    def artifact_files(self, incoming: BuildRecord | None = None) -> set[Path]:
        """Return the files here that any build has made, as opposed to a user's own files.

        A killed run or a merge can leave artifacts that no record names. They are recognised by
        having the suffix of a wheel, or of a file in the present record or in the `incoming` one.
        So no distro's suffixes need to be listed here.
        """
        names = incoming.file_names if incoming else []
        with contextlib.suppress(InputError):
            present = _read_record(self.record_path)
            if present:
                names += present.file_names
        suffixes = {".whl", *(_suffix_of(name) for name in names)} - {""}

        files = set()
        for path in self.path.glob("*"):
            if (_suffix_of(path.name) in suffixes or path.name in names) and path.is_file():
                files.add(path)
        return files - {self.record_path, self.log, self.compiler_calls}

    def remove_leftovers(self, kept: BuildRecord, artifact_files: set[Path]) -> None:
        """Delete the given files that are not part of `kept`, and whatever was set aside."""
        for path in artifact_files:
            if path.name not in kept.file_names:
                logger.debug("removing %s, which an earlier build left", path)
                path.unlink()
        shutil.rmtree(self.superseded_path, ignore_errors=True)
        shutil.rmtree(self.rejected_path, ignore_errors=True)

    def supersede(self) -> None:
        """Set the artifact aside after a failed build, so that it cannot pass for that build's."""
        paths = sorted(self.artifact_files())
        if self.record_path.exists():
            # The record goes first, since it is what says that there is an artifact.
            paths.insert(0, self.record_path)
        for path in paths:
            logger.debug("setting %s aside as superseded", path)
            self.superseded_path.mkdir(exist_ok=True)
            path.replace(self.superseded_path / path.name)


def _is_expected(artifact: Artifact, expected_record: object) -> bool:
    if isinstance(expected_record, str):
        return artifact.record.fingerprint() == expected_record
    return artifact.record.as_json() == expected_record


def _suffix_of(name: str) -> str:
    """Return a file name's suffix, taking ".tar.gz" as one, so that it differs from ".gz"."""
    path = Path(name)
    if path.stem.endswith(".tar"):
        return f".tar{path.suffix}"
    return path.suffix


def _read_record(path: Path) -> BuildRecord | None:
    if not path.exists():
        return None
    return BuildRecord.read(path, "build record")


@dataclass(frozen=True)
class Wheelhouse:
    """A directory that holds a `CellDirectory` for each cell and each bundle."""

    path: Path

    def create(self) -> None:
        """Make the directory, and have git ignore it."""
        make_ignored_directory(self.path)

    def directory(self, cell_id: str) -> CellDirectory:
        """Return the directory of a cell or a bundle, whether or not it exists."""
        return CellDirectory(self.path / cell_id)

    @property
    def sdist_directory(self) -> CellDirectory:
        """The directory that the sdists of all the matrix's projects share."""
        return self.directory("sdist")

    def sdist_records(self) -> list[BuildRecord]:
        """Return the record of each project's sdist."""
        paths = sorted(self.sdist_directory.path.glob(f"[!.]*.{RECORD_NAME}"))
        return [BuildRecord.read(path, "build record") for path in paths]

    def sdists(self) -> list[Path]:
        """Return every sdist, including those of gpuwheel 0.1.0, which have no record."""
        return sorted(self.sdist_directory.path.glob(f"*{SDIST_SUFFIX}"))
