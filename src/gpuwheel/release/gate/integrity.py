"""Find the files that are damaged or unknown. No waiver excuses these, and none is published."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuwheel.binaries.artifact import read_stamp
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Code, Finding
from gpuwheel.core.text import comma_list
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.release.gate.verdict import CellState
from gpuwheel.wheelhouse.digests import content_digest, digests_of_archive
from gpuwheel.wheelhouse.directories import Artifact
from gpuwheel.wheelhouse.records import ArtifactKind, Stamp


def damaged(message: str, subject: str | None, code: Code = "artifact-missing") -> Finding:
    """Make the error for a file that must not be released, whatever the matrix waives."""
    return Finding("error", code, message, subject, waivable=False)


def check_integrity(
    artifact: Artifact, subject: str, kinds: Iterable[ArtifactKind]
) -> Finding | None:
    """Return an error unless a file is the one that was admitted for this cell or bundle."""
    name = artifact.path.name
    record = artifact.record
    if not artifact.is_intact:
        message = f"{name} has changed since it was built and audited. Build it again."
        return damaged(message, subject)
    if record.cell.get("id") != subject:
        return damaged(f"Its directory holds the artifact of {record.cell.get('id')}.", subject)
    is_archive = artifact.kind is ArtifactKind.ARCHIVE
    has_fitting_name = artifact.is_wheel == name.endswith(".whl")
    if artifact.kind not in kinds or not has_fitting_name or is_archive != name.endswith(".tar.gz"):
        # The kind chooses the rules of the audit.
        message = f"Its build record is of the kind '{artifact.kind}'. Build it again."
        return damaged(message, subject)
    return _check_stamp(artifact, subject) if artifact.is_wheel or is_archive else None


def _check_stamp(artifact: Artifact, subject: str) -> Finding | None:
    """Compare a record with the stamp in its wheel, to which the wheel's evidence is bound."""
    name = artifact.path.name
    noun = "a wheel" if artifact.is_wheel else "an archive"
    try:
        stamp = Stamp.model_validate(read_stamp(artifact.path))
    except (InputError, ValueError):
        return damaged(f"{name} is not {noun} with a readable stamp. Build it again.", subject)
    record = artifact.record
    fields = [key for key in Stamp.model_fields if getattr(stamp, key) != getattr(record, key)]
    if not fields:
        return _check_content(artifact, subject)
    message = (
        f"The build record of {name} differs from the stamp in that file, in "
        f"{comma_list(fields)}. Build it again."
    )
    return damaged(message, subject, "source-mismatch")


def _check_content(artifact: Artifact, subject: str) -> Finding | None:
    """Report a wheel that was renamed or repacked, and whose record was edited to match."""
    recorded = artifact.record.content_digest
    if recorded is None:
        return None
    path = artifact.path
    if recorded == (content_digest(path) if artifact.is_wheel else digests_of_archive(path)[0]):
        return None
    message = f"{artifact.path.name} is not the name and content that were built. Build it again."
    return damaged(message, subject)


def report_mixed_versions(states: Iterable[CellState]) -> Iterator[Finding]:
    """Warn if a project's wheels have several versions, which `pass-env` or a date can cause."""
    versions_by_project: dict[str, set[str]] = {}
    # `[wheel] name` gives the wheels of one project several names. The first stands for them all.
    names_by_project: dict[object, str] = {}
    for state in states:
        if state.artifact and state.artifact.is_wheel:
            name = WheelName.parse(state.artifact.path.name)
            project = names_by_project.setdefault(state.cell.project_key, name.project)
            versions = versions_by_project.setdefault(project, set())
            versions.add(name.version.partition("+")[0])
    for project, versions in versions_by_project.items():
        if len(versions) > 1:
            message = (
                f"The wheels of {project} have the versions {comma_list(sorted(versions))}. "
                "Unless that is meant, build them all again."
            )
            yield Finding("warning", "source-unverified", message)


def report_unrecorded(paths: Iterable[Path], subject: str | None) -> Iterator[Finding]:
    """Name each of these files, which no record vouches for, as left out of the release."""
    for path in sorted(paths):
        message = f"{path.name} has no build record, so it is not released. Build it, or delete it."
        yield Finding("warning", "file-skipped", message, subject, where=Location(path))
