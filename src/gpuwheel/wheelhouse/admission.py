"""The only door into the wheelhouse.

Whatever makes an artifact, of any kind, hands it to `admit`. So every artifact has a record of
its hash, and the matrix's waivers mean the same for all of them. Every kind is audited except the
sdist, for which the audit has no rule.
"""

import contextlib
import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, assert_never

from gpuwheel.core.errors import InputError
from gpuwheel.core.files import atomic_write, move_file, sha256_of
from gpuwheel.core.findings import Finding, has_errors
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.wheelhouse import externals
from gpuwheel.wheelhouse.build_systems import without_unbuildable
from gpuwheel.wheelhouse.directories import RECORD_NAME, SDIST_SUFFIX, CellDirectory
from gpuwheel.wheelhouse.records import ArtifactKind, BuildRecord, RecordedLoad, Stamp

if TYPE_CHECKING:
    from gpuwheel.binaries.facts import ArtifactContents

logger = logging.getLogger(__name__)

# The codes of the rules that judge a file as a whole. The other rules judge libraries, and were
# applied to each member of a bundle when its own wheel was admitted.
_WHOLE_FILE_CODES = ("platform-tag-wrong", "driver-bundled", "runpath-leak", "size-limit")


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A finished file that is to enter the wheelhouse."""

    kind: ArtifactKind
    path: Path
    cell: Cell
    """The cell to audit against. For a bundle or an sdist, any of the cells that it serves.

    An external is held to no cell, so any will do.
    """
    stamp: Stamp
    """For a distro's build, `stamp.cell["version"]` must be that of the toolkit that built it."""
    engine: str
    parts: Sequence[Path] = ()
    """All the other files that the same build of a distro's recipe, or the same external, gave."""
    installed_parts: Sequence[Path] = ()
    """The parts that users install along with `path`."""
    build_findings: Sequence[Finding] = ()
    """What was noticed while it was compiled. These are waived and recorded like the audit's."""
    source_files: Mapping[str, str] = field(default_factory=dict)
    """The files behind the stamp's provenance. They are too many for the stamp itself."""


@dataclass(frozen=True)
class Admission:
    """What became of a candidate."""

    path: Path
    """Where the file lies. That is under rejected/ unless it was accepted."""
    record: BuildRecord

    @property
    def findings(self) -> list[Finding]:
        """The findings of the audit, after waivers."""
        return self.record.findings_at(self.path)

    @property
    def accepted(self) -> bool:
        return not has_errors(self.findings)


LoadCheck = Callable[
    ["ArtifactContents", Sequence[Finding]], tuple[RecordedLoad, Sequence[Finding]]
]
"""Loads the libraries of a file for real, and returns an account of that with its findings.

It is given the audit's findings, so that it need not repeat them.
"""


def admit(
    candidate: Candidate,
    matrix: Matrix,
    directory: CellDirectory,
    load: LoadCheck | None = None,
    test: Callable[[], Mapping[str, externals.WheelTest]] | None = None,
) -> Admission:
    """Audit a file, apply the waivers, record the result, and accept or reject the file.

    `load` is called if the audit lets the file through, and its findings count like the audit's.
    So is `test`, which runs an external's own test on each of its wheels.
    The candidate's files are moved into the directory, except that an sdist is copied, since it
    comes straight from the cache. The caller must hold the directory's lock.
    """
    is_distros = candidate.kind is ArtifactKind.DISTRO_PACKAGE
    parts = candidate.installed_parts if is_distros else candidate.parts
    contents, findings = audit_by_kind(
        candidate.kind, candidate.path, candidate.cell, candidate.stamp, parts
    )
    findings = matrix.waive([*candidate.build_findings, *findings])
    recorded_load = None
    load_findings: Sequence[Finding] = ()
    if load and contents and not has_errors(findings):
        recorded_load, load_findings = load(contents, findings)
        findings += matrix.waive(load_findings)
    tests: Mapping[str, externals.WheelTest] = {}
    if test and not has_errors(findings):
        tests = test()
        findings += matrix.waive(externals.findings_of_tests(tests, candidate.stamp.cell["id"]))
    # The audit has hashed any file that it read, and a wheel can fill gigabytes.
    known_sha256 = contents.sha256 if contents else None
    sha256 = known_sha256 or sha256_of(candidate.path)
    record = _make_record(candidate, sha256, findings, recorded_load, load_findings)
    if tests:
        record = externals.with_tests(record, tests)

    if has_errors(findings):
        logger.debug("rejecting the %s %s, which failed its audit", record.kind, record.file)
        return Admission(_reject(candidate, record, directory), record)
    logger.debug("accepting the %s %s into %s", record.kind, record.file, directory.path)
    return Admission(_accept(candidate, record, directory), record)


def audit_by_kind(
    kind: ArtifactKind, path: Path, cell: Cell, stamp: Stamp, parts: Sequence[Path] = ()
) -> tuple["ArtifactContents | None", list[Finding]]:
    """Audit a file by the rules of its kind, and return its contents, if read, and the findings.

    The gate calls this too, so that it judges an artifact exactly as admission did. `parts`
    are the other files that users install.
    """
    match kind:
        case ArtifactKind.WHEEL | ArtifactKind.ARCHIVE:
            return _audit(path, cell, toolkit=None)
        case ArtifactKind.BUNDLE:
            # Any of its cells will do, because they share the platform and the size limit.
            contents, findings = _audit(path, cell, toolkit=None)
            findings = [finding for finding in findings if finding.code in _WHOLE_FILE_CODES]
            bundle_id = cell.bundle_keys["id"]
            return contents, [replace(finding, cell=bundle_id) for finding in findings]
        case ArtifactKind.DISTRO_PACKAGE:
            buildable, warnings = without_unbuildable(cell, stamp)
            # The distro chooses the toolkit's version, which need not be the cell's.
            contents, findings = _audit(path, buildable, toolkit=stamp.cell["version"], parts=parts)
            return contents, [*findings, *warnings]
        case ArtifactKind.EXTERNAL:
            return None, externals.audit_wheels([path, *parts], stamp.cell["id"])
        case ArtifactKind.SDIST:
            # No rule applies to source code.
            return None, []
        case _:
            assert_never(kind)


def _audit(
    path: Path, cell: Cell, *, toolkit: str | None, parts: Sequence[Path] = ()
) -> tuple["ArtifactContents", list[Finding]]:
    # A build that finds every cell up to date audits nothing, and need not load the readers.
    from gpuwheel.checks.audit.run import audit_as_built

    return audit_as_built(path, cell, toolkit, parts)


def _make_record(
    candidate: Candidate,
    sha256: str,
    findings: list[Finding],
    load: RecordedLoad | None,
    load_findings: Sequence[Finding],
) -> BuildRecord:
    content_digest, installed_digest = _digests_of(candidate)
    return BuildRecord(
        **candidate.stamp.as_json(),
        kind=candidate.kind,
        file=candidate.path.name,
        sha256=sha256,
        size=candidate.path.stat().st_size,
        engine=candidate.engine,
        findings=_as_recorded(findings),
        parts={part.name: sha256_of(part) for part in candidate.parts},
        installed_parts=[part.name for part in candidate.installed_parts],
        source_files=dict(candidate.source_files),
        content_digest=content_digest,
        installed_digest=installed_digest,
        load=load,
        load_findings=_as_recorded(load_findings),
    )


def _as_recorded(findings: Sequence[Finding]) -> list[dict[str, Any]]:
    # A wheelhouse may be copied elsewhere, so its records hold no paths.
    return [replace(finding, where=None).as_json() for finding in findings]


def _digests_of(candidate: Candidate) -> tuple[str | None, str | None]:
    """Return a candidate's content digest and its installed digest, where its kind has them."""
    # A build that finds every cell up to date need not load the readers.
    from gpuwheel.wheelhouse import digests

    path = candidate.path
    match candidate.kind:
        case ArtifactKind.WHEEL | ArtifactKind.BUNDLE:
            return digests.content_digest(path), digests.installed_digest_of_wheel(path)
        case ArtifactKind.ARCHIVE:
            return digests.digests_of_archive(path)
        case ArtifactKind.DISTRO_PACKAGE:
            # A package's headers can differ in ways that matter, so no other inherits its passes.
            return None, digests.installed_digest_of_packages([path, *candidate.installed_parts])
        case ArtifactKind.SDIST | ArtifactKind.EXTERNAL:
            # Neither has smoke runs for a rebuild to inherit.
            return None, None
        case _:
            assert_never(candidate.kind)


def _accept(candidate: Candidate, record: BuildRecord, directory: CellDirectory) -> Path:
    """Put the candidate in the place of the artifact that it follows, and return its new path."""
    match candidate.kind:
        case (
            ArtifactKind.WHEEL
            | ArtifactKind.BUNDLE
            | ArtifactKind.DISTRO_PACKAGE
            | ArtifactKind.ARCHIVE
            | ArtifactKind.EXTERNAL
        ):
            return _replace_artifact(candidate, record, directory)
        case ArtifactKind.SDIST:
            return _replace_sdist(candidate, record, directory)
        case _:
            assert_never(candidate.kind)


def _replace_artifact(candidate: Candidate, record: BuildRecord, directory: CellDirectory) -> Path:
    """Make the candidate the directory's only artifact."""
    earlier_files = directory.artifact_files(incoming=record)
    path = _move_files(candidate, directory.path)
    # The record is written after the files, since it is what says that they are there.
    record.write(directory.record_path)
    directory.remove_leftovers(record, earlier_files)
    return path


def _replace_sdist(candidate: Candidate, record: BuildRecord, directory: CellDirectory) -> Path:
    """Make the candidate its project's only sdist, and leave those of other projects alone."""
    project = _project_of_sdist(candidate.path)
    path = directory.path / record.file
    with atomic_write(path) as scratch:
        shutil.copyfile(candidate.path, scratch)
    record.write(sdist_record_path(path))
    for other in list(directory.path.glob(f"*{SDIST_SUFFIX}")):
        if other != path and _project_of_sdist(other) == project:
            logger.debug("removing %s, an sdist of another version", other)
            other.unlink()
    for other in list(directory.path.glob(f"*.{RECORD_NAME}")):
        with contextlib.suppress(InputError):
            earlier = BuildRecord.read(other, "build record")
            if earlier.file != record.file and earlier.cell.get("id") == record.cell["id"]:
                logger.debug("removing %s, since its project has been renamed", earlier.file)
                other.unlink()
                (directory.path / earlier.file).unlink(missing_ok=True)
    return path


def sdist_record_path(sdist: Path) -> Path:
    """Return where the record of an sdist in the wheelhouse lies."""
    return sdist.with_name(f"{_project_of_sdist(sdist)}.{RECORD_NAME}")


def _project_of_sdist(path: Path) -> str:
    project, _, _version = path.name.rpartition("-")
    return project


def _reject(candidate: Candidate, record: BuildRecord, directory: CellDirectory) -> Path:
    """Keep the candidate for inspection, away from good artifacts, and return its new path."""
    directory.supersede()
    shutil.rmtree(directory.rejected_path, ignore_errors=True)
    record.write(directory.rejected_path / RECORD_NAME)
    return _move_files(candidate, directory.rejected_path)


def _move_files(candidate: Candidate, destination: Path) -> Path:
    for part in candidate.parts:
        move_file(part, destination / part.name)
    return move_file(candidate.path, destination / candidate.path.name)
