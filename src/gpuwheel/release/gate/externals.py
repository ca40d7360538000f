"""Judge the wheels that were built elsewhere.

They must be intact, current, of the release's name and version, and must pass their audit. The
gate has no evidence that they work, so it never calls them passed.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from gpuwheel.checks.external.expectations import ReleaseIdentity, check_expectations
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import sha256_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, first_few
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.externals import External
from gpuwheel.release.gate.checkout import Checkout
from gpuwheel.release.gate.integrity import damaged, report_unrecorded
from gpuwheel.release.gate.verdict import CellState, ExternalVerdict
from gpuwheel.wheelhouse import externals as stored
from gpuwheel.wheelhouse import provenance
from gpuwheel.wheelhouse.directories import RECORD_NAME, CellDirectory, Wheelhouse
from gpuwheel.wheelhouse.records import ArtifactKind, BuildRecord, Provenance

logger = logging.getLogger(__name__)

_PROCESSOR_SUFFIXES = {"x86_64": ("_x86_64", "_amd64"), "aarch64": ("_aarch64", "_arm64")}


@dataclass(frozen=True)
class _CellWheel:
    """The wheel in which a cell is shipped."""

    cell: Cell
    name: WheelName
    folder: str


def judge_externals(
    externals: Sequence[External],
    states: Sequence[CellState],
    wheelhouse: Wheelhouse,
    checkout: Checkout,
) -> list[ExternalVerdict]:
    """Judge each external by itself, and then beside the other wheels of the release."""
    if not externals:
        return []
    matrix = checkout.matrix
    cell_wheels = [
        _CellWheel(
            state.cell,
            WheelName.parse(state.artifact.path.name),
            "bundle" if matrix.bundle else state.cell.label,
        )
        for state in states
        if state.artifact and state.artifact.is_wheel
    ]
    project = checkout.project(stored.project_cell(matrix))
    release = ReleaseIdentity.of(project, matrix.cells, [wheel.name for wheel in cell_wheels])
    verdicts = [
        _judge(each, wheelhouse.directory(each.id), release, checkout) for each in externals
    ]

    owners = {str(wheel.name).lower(): wheel.cell.id for wheel in cell_wheels}
    for verdict in verdicts:
        verdict.findings.extend(_check_file_names(verdict, owners))
        verdict.findings.extend(_check_shadows(verdict, cell_wheels, matrix.ci.publish))
    if not release.versions:
        _check_among_themselves(verdicts)
    return [replace(verdict, findings=matrix.waive(verdict.findings)) for verdict in verdicts]


def _judge(
    external: External, directory: CellDirectory, release: ReleaseIdentity, checkout: Checkout
) -> ExternalVerdict:
    artifact = directory.artifact()
    recorded = artifact.packages if artifact else []
    unrecorded = [path for path in directory.path.glob("[!.]*.whl") if path not in recorded]
    verdict = ExternalVerdict(external, None, [], directory.log)
    if artifact is None:
        return replace(verdict, findings=[_explain_absence(external, directory)])

    record = artifact.record
    if not artifact.is_intact:
        hashes = record.hashes.items()
        changed = [name for name, sha256 in hashes if sha256_of(directory.path / name) != sha256]
        message = f"{first_few(changed)} changed after being admitted. Admit them again."
        return replace(verdict, findings=[damaged(message, external.id)])
    is_own = record.kind is ArtifactKind.EXTERNAL and record.cell.get("id") == external.id
    if not is_own or record.provenance is None or len(recorded) != len(record.file_names):
        message = f"Its directory holds the {record.kind} record of {record.cell.get('id')}."
        return replace(verdict, findings=[damaged(message, external.id)])

    # The audit is repeated, because the matrix may expect more than it did at admission.
    logger.debug("%s: auditing %s", external.id, comma_list(record.file_names))
    findings = stored.audit_wheels(recorded, external.id)
    if not all(finding.waivable for finding in findings):
        return replace(verdict, findings=findings)
    tests = stored.tests_of(record)
    findings += check_expectations(external, recorded, release)
    findings += stored.findings_of_tests(tests, external.id)
    findings += _check_origin(external, record, record.provenance, checkout)
    findings += _name_the_unknown(external, record, release)
    findings += report_unrecorded(unrecorded, external.id)
    return replace(verdict, artifact=artifact, findings=findings, tests=tests)


def _explain_absence(external: External, directory: CellDirectory) -> Finding:
    rejection = directory.rejection()
    if directory.record_path.exists():
        record = BuildRecord.read(directory.record_path, "build record")
        lost = [name for name in record.file_names if not (directory.path / name).exists()]
        return damaged(f"Its {RECORD_NAME} lists {first_few(lost)}, which is gone.", external.id)
    if rejection:
        codes = {found["code"] for found in rejection.findings if found["severity"] == "error"}
        message = f"Its wheels were refused with {comma_list(sorted(codes))}."
    else:
        message = f"The wheelhouse holds no wheel for it. Run `gpuwheel build --only {external.id}`"
        message += f" on {external.os}." if external.os and external.settings.command else "."
    return Finding("error", "artifact-missing", message, external.id)


def _check_origin(
    external: External, record: BuildRecord, recorded: Provenance, checkout: Checkout
) -> Iterator[Finding]:
    """Report wheels that were admitted for another source, or for one that is not committed."""
    if checkout.unknown_commit:
        message = f"Its wheels cannot be compared with {checkout.unknown_commit}, which git lacks."
        yield damaged(message, external.id, "source-mismatch")
        return
    changes = _changes(external, record, recorded, checkout)
    if changes:
        then = f"at commit {record.source.commit[:12]}" if record.source.commit else "earlier"
        message = (
            f"Its wheels were admitted {then}, and {checkout.name} differs in "
            f"{comma_list(changes)}. Build and admit them again."
        )
        yield Finding("error", "source-mismatch", message, external.id)
        return

    commit = checkout.snapshot(stored.project_cell(checkout.matrix)).commit
    head = checkout.at(commit) if commit and not checkout.export else None
    if head is None:
        return
    committed = {each.id: each for each in head.matrix.externals}
    if head.lacks_matrix or external.id not in committed:
        changes = ["the matrix"]
    else:
        changes = _changes(committed[external.id], record, recorded, head)
    if changes:
        message = (
            f"Its wheels were admitted with uncommitted changes to {comma_list(changes)}. Commit "
            "them."
        )
        yield Finding("error", "source-mismatch", message, external.id)


def _changes(
    external: External, record: BuildRecord, recorded: Provenance, checkout: Checkout
) -> list[str]:
    cell = stored.project_cell(checkout.matrix)
    try:
        source = stored.source_of(external, checkout.source(cell), checkout.source_root(cell))
    except InputError as error:
        logger.debug("%s: %s cannot be read: %s", external.id, checkout.name, error)
        return ["the project"]
    expected = stored.external_provenance(external, source)
    changes = provenance.changed_settings(recorded, expected)
    if recorded.source != expected.source:
        changes.append(provenance.changed_files(record.source_files, source.files))
    return changes


def _name_the_unknown(
    external: External, record: BuildRecord, release: ReleaseIdentity
) -> Iterator[Finding]:
    """Say what the gate had nothing to compare with."""
    unknown = []
    if not (release.names or external.settings.name):
        unknown.append("name")
    if not release.versions:
        unknown.append("version")
    if unknown:
        message = (
            f"Neither pyproject.toml nor a cell's wheel gives the release's {' or '.join(unknown)}"
            ", so that of its wheels was not judged."
        )
        yield Finding("warning", "not-judged", message, external.id)
    if not external.settings.command:
        message = "gpuwheel did not make its wheels, so it cannot tell what they were built from."
        yield Finding("note", "source-unverified", message, external.id)
    for finding in map(Finding.from_json, record.findings):
        if finding.code == "source-unverified":
            yield replace(finding, severity="warning", waived=None)


def _check_file_names(verdict: ExternalVerdict, owners: dict[str, str]) -> Iterator[Finding]:
    """Report each wheel whose file name is among `owners`, and add the others to those."""
    subject = verdict.external.id
    for wheel in verdict.wheels:
        owner = owners.setdefault(wheel.path.name.lower(), subject)
        if owner != subject:
            message = (
                f"{wheel.path.name} is also the name of a wheel of {owner}. Narrow `files`, or "
                "have each build set a local version, and state that as `label`."
            )
            yield Finding("error", "wheel-name-shared", message, subject)


def _check_among_themselves(verdicts: Sequence[ExternalVerdict]) -> None:
    """Where nothing gives the release's version, add an error unless all the externals agree."""
    first: tuple[Path, str] | None = None
    for verdict in verdicts:
        for wheel in verdict.wheels[:1]:
            version = Version(WheelName.parse(wheel.path.name).version).public
            first = first or (wheel.path, version)
            if Version(version) != Version(first[1]):
                message = f"{wheel.path.name} is not of the version of {first[0].name}."
                finding = Finding("error", "wheel-unexpected", message, verdict.external.id)
                verdict.findings.append(finding)


def _check_shadows(
    verdict: ExternalVerdict, cell_wheels: Sequence[_CellWheel], destinations: Sequence[str]
) -> Iterator[Finding]:
    """Warn where an installer sees both an external's wheel and a cell's, on the cell's platform.

    A pure wheel of no higher version is harmless, since a platform's own wheel is preferred to it.
    """
    external = verdict.external
    for wheel in verdict.wheels:
        name = WheelName.parse(wheel.path.name)
        for other in cell_wheels:
            if other.name.project != name.project or other.name == name:
                continue
            if external.goes_to("index") and external.folder == other.folder:
                place = f"the index's folder {other.folder}"
            elif "pypi" in destinations and external.goes_to("pypi"):
                if name.local_version or other.name.local_version:
                    continue
                place = "PyPI"
            else:
                continue
            if _competes(name, other):
                message = (
                    f"In {place}, an installer can take either {wheel.path.name} or {other.name} "
                    "on the same machine. Give it another `folder`, or limit `publish`."
                )
                yield Finding("warning", "wheel-shadowed", message, external.id)
                break


def _competes(name: WheelName, other: _CellWheel) -> bool:
    if "any" in name.platforms:
        return Version(name.version) > Version(other.name.version)
    prefixes = ("win",) if other.cell.os == "windows" else ("manylinux", "linux")
    suffixes = _PROCESSOR_SUFFIXES[other.cell.arch]
    if not any(tag.startswith(prefixes) and tag.endswith(suffixes) for tag in name.platforms):
        return False
    is_tied = all(each.abi.startswith("cp") for each in (name, other.name))
    return name.abi == other.name.abi or not is_tied
