"""Read artifacts, and hold each to what is promised of it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuwheel.backends.base.targets import Gpu
from gpuwheel.binaries.artifact import find_artifacts, joined, read_artifact, read_stamp
from gpuwheel.binaries.facts import ArtifactContents
from gpuwheel.checks.audit import (
    amd_libraries,
    device,
    drivers,
    kernels,
    linking,
    packaging,
    requirements,
    torch_versions,
    unjudged,
)
from gpuwheel.checks.audit.bundles import BundleLayout
from gpuwheel.checks.audit.context import AuditContext
from gpuwheel.checks.audit.environment.layout import EnvironmentLayout, find_environment
from gpuwheel.checks.audit.environment.run import audit_environment
from gpuwheel.checks.verdict import Verdict, verdict_of
from gpuwheel.core.errors import CorruptError, InputError, Location, did_you_mean
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version

if TYPE_CHECKING:  # The matrix imports pydantic, which an audit with no matrix does without.
    from gpuwheel.matrix.cell import Cell
    from gpuwheel.matrix.load import Matrix

logger = logging.getLogger(__name__)

Rule = Callable[[AuditContext], Iterable[Finding]]

RULES: tuple[Rule, ...] = (
    unjudged.format_unknown,
    unjudged.gpus_unjudged,
    unjudged.files_unread,
    device.no_device_code,
    device.targets_differ,
    device.gpu_uncovered,
    drivers.driver_too_old,
    drivers.runtime_too_old,
    device.operations_missing,
    kernels.operations_dead,
    kernels.kernels_lost,
    device.code_object_stripped,
    linking.loading,
    requirements.requirement_conflict,
    torch_versions.named_versions_refused,
    linking.toolkit_mismatch,
    linking.lt_linked_when_off,
    amd_libraries.lt_hard_link,
    amd_libraries.blas_hard_link,
    amd_libraries.lt_loaded_by_blas,
    linking.kernel_data_missing,
    linking.driver_bundled,
    linking.runpath_leak,
    packaging.platform_tag_wrong,
    packaging.size_limit,
)
"""Every audit rule, in the order in which the findings are shown."""

_WHOLE_FILE_RULES = (
    linking.loading,
    unjudged.files_unread,
    linking.driver_bundled,
    linking.runpath_leak,
    packaging.platform_tag_wrong,
    packaging.size_limit,
)
_LIBRARY_RULES = tuple(rule for rule in RULES if rule not in _WHOLE_FILE_RULES)
_ARCHIVE_SUFFIXES = (".whl", ".rpm", ".deb", ".zip", ".tar.gz")


@dataclass(frozen=True, kw_only=True)
class AuditRequest:
    """What a user asks of `audit`, on the command line or from Python."""

    paths: Sequence[Path]
    """Artifacts, wheelhouses that hold them, or installed environments."""
    gpus: Sequence[Gpu] = ()
    driver: Version | None = None
    matrix_path: Path | None = None
    cell_id: str | None = None
    only: Sequence[str] = ()
    """Patterns of cell ids. The artifacts of other cells are left out."""
    kernels: bool = False
    """Whether to judge each kernel for each GPU."""


@dataclass(frozen=True, kw_only=True)
class AuditedArtifact:
    contents: ArtifactContents
    cell_id: str | None
    """The cell or the bundle that it was held to."""
    gpus: tuple[Gpu, ...]
    """All the GPUs that it was held to."""
    findings: list[Finding]
    """The matrix's waivers have been applied to these."""

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.contents, self.findings)


@dataclass(frozen=True)
class SkippedFile:
    """A file that the request's paths hold, and that was not audited."""

    path: Path
    finding: Finding
    """The note that says why."""


def audit_paths(request: AuditRequest) -> Iterator[AuditedArtifact | SkippedFile]:
    """Audit each artifact that the request names, against its cell if there is a matrix.

    The artifacts are yielded one by one, since what is read of each can take a lot of memory.
    Raise InputError if there is nothing to audit, which must not look like a pass.
    """
    matrix = _load_matrix_if_asked(request)
    cells, externals = matrix.select_with_externals(request.only) if matrix else ((), ())
    selected = {cell.id: cell for cell in cells}
    has_audited = False
    for given_path in request.paths:
        environment = None if matrix else find_environment(given_path)
        if environment:
            yield from _audit_installed(environment, request)
            has_audited = True
            continue
        paths = find_artifacts(given_path)
        for path in paths:
            owner = path.absolute().parent.name
            if matrix and not request.cell_id and owner in [each.id for each in matrix.externals]:
                is_selected = owner in [each.id for each in externals]
                outcome = _audit_admitted(path, owner, matrix, is_selected=is_selected)
            else:
                outcome = _audit_one(path, request, matrix, selected)
            has_audited = has_audited or isinstance(outcome, AuditedArtifact)
            yield outcome
        for path in _other_archives(given_path, paths):
            reason = "a directory stands only for the wheels, RPMs and debs in its top two levels"
            yield _skip(path, reason, matrix)
    if not has_audited:
        raise InputError(
            "no artifact belongs to a cell that --only selects, so there is nothing to audit",
            tip="Build those cells, or select others.",
        )


def _audit_installed(
    environment: EnvironmentLayout, request: AuditRequest
) -> Iterator[AuditedArtifact]:
    for package in audit_environment(
        environment, request.gpus, request.driver, judge_kernels=request.kernels
    ):
        gpus = tuple(request.gpus) if package.is_for_gpu else ()
        yield AuditedArtifact(
            contents=package.contents, cell_id=None, gpus=gpus, findings=package.findings
        )


def _audit_one(
    path: Path, request: AuditRequest, matrix: "Matrix | None", selected: Mapping[str, "Cell"]
) -> AuditedArtifact | SkippedFile:
    """Audit one artifact, unless it belongs to none of the `selected` cells of the matrix."""
    cell = None
    if matrix:
        stamp = read_stamp(path)
        if stamp and stamp.get("members"):
            return _audit_bundle(path, BundleLayout.of(stamp, path), request, matrix, selected)
        cell = _cell_of(path, stamp, matrix, request.cell_id)
        if cell.id not in selected:
            return _skip(path, f"--only leaves out {cell.id}", matrix)

    contents, findings = audit(
        path, cell, request.gpus, request.driver, judge_kernels=request.kernels
    )
    if contents.kind == "folder" and not _has_anything_to_audit(contents):
        raise InputError(
            "the directory holds no wheel, RPM, deb or library, so there is nothing to audit",
            where=Location(path),
        )
    return AuditedArtifact(
        contents=contents,
        cell_id=cell.id if cell else None,
        gpus=_promised_gpus(cell, request.gpus),
        findings=matrix.waive(findings) if matrix else findings,
    )


def _audit_admitted(
    path: Path, subject: str, matrix: "Matrix", *, is_selected: bool
) -> AuditedArtifact | SkippedFile:
    """Audit a wheel in an external's directory of a wheelhouse, which no cell promises."""
    if not is_selected:
        return _skip(path, f"--only leaves out {subject}", matrix)
    contents, findings = audit_external(path, subject)
    if contents is None:
        raise InputError(findings[0].message, where=Location(path))
    findings = [replace(finding, where=Location(path)) for finding in findings]
    return AuditedArtifact(
        contents=contents, cell_id=subject, gpus=(), findings=matrix.waive(findings)
    )


def _has_anything_to_audit(contents: ArtifactContents) -> bool:
    unread = [file for file in contents.unread if file.kind != "archive"]
    return bool(contents.libraries or contents.kernel_files or unread)


def _audit_bundle(
    path: Path,
    layout: BundleLayout,
    request: AuditRequest,
    matrix: "Matrix",
    selected: Mapping[str, "Cell"],
) -> AuditedArtifact | SkippedFile:
    """Audit a bundle as a whole, and then each selected cell's libraries against that cell."""
    members = [cell for cell in matrix.cells if cell.id in layout.members]
    if not members:
        raise InputError(
            "the matrix has none of the cells that this bundle was made from",
            tip="Name the matrix that built it, or audit it without one.",
            where=Location(path),
        )
    if request.cell_id is not None:
        members = [_named_cell(matrix, request.cell_id)]
        if members[0].id not in layout.members:
            tip = did_you_mean(request.cell_id, layout.members)
            message = f"this bundle holds no library of {members[0].id}"
            raise InputError(message, tip=tip, where=Location(path))
    cells = [cell for cell in members if cell.id in selected]
    if not cells:
        return _skip(path, "--only leaves out all of its cells", matrix)

    contents = _read_for(path, cells, judge_kernels=request.kernels)
    # Any of its cells will do, because they share the platform and the size limit.
    context = AuditContext(contents=contents, cell=cells[0], gpus=(), driver=None)
    findings = _apply(_WHOLE_FILE_RULES, context, layout.id)
    # A GPU that the request adds must be served by some library, and not by every cell's.
    named = tuple(request.gpus)
    context = AuditContext(
        contents=contents,
        cell=None,
        gpus=named,
        driver=request.driver if named else None,
        named_gpus=named,
        is_driver_named=request.driver is not None,
        judges_kernels=request.kernels and bool(named),
    )
    rules = [
        device.no_device_code,
        device.gpu_uncovered,
        unjudged.gpus_unjudged,
        drivers.driver_too_old,
        kernels.kernels_lost,
    ]
    findings += _apply(rules, context, layout.id)

    judged: set[str] = set()
    for cell in cells:
        share = layout.share_of(cell, contents)
        driver = request.driver or cell.driver
        context = AuditContext(
            contents=share,
            cell=cell,
            gpus=cell.gpus,
            driver=driver,
            is_driver_named=request.driver is not None and bool(cell.gpus),
            judges_kernels=request.kernels,
        )
        findings += _apply(_LIBRARY_RULES, context, cell.id)
        judged.update(library.path for library in share.libraries)
    others = [library.path for library in contents.libraries if library.path not in judged]
    if others:
        message = (
            f"No audited cell built {comma_list(others)}, so only the rules for the bundle as a "
            "whole were applied there."
        )
        findings.append(Finding("note", "file-skipped", message, layout.id, Location(path)))

    gpus = [*(gpu for cell in cells for gpu in cell.gpus), *request.gpus]
    return AuditedArtifact(
        contents=contents,
        cell_id=layout.id,
        gpus=tuple(dict.fromkeys(gpus)),
        findings=matrix.waive(findings),
    )


def _other_archives(given_path: Path, audited: Sequence[Path]) -> list[Path]:
    """List the archives under a directory that it does not stand for, such as an sdist."""
    archives = {path for path in given_path.rglob("[!.]*") if path.name.endswith(_ARCHIVE_SUFFIXES)}
    return sorted(path for path in archives.difference(audited) if path.is_file())


def _skip(path: Path, reason: str, matrix: "Matrix | None") -> SkippedFile:
    logger.debug("Skipping %s, since %s", path, reason)
    message = f"{path.name} was not audited, since {reason}."
    finding = Finding("note", "file-skipped", message, where=Location(path))
    if matrix:
        (finding,) = matrix.waive([finding])
    return SkippedFile(path, finding)


def audit(
    path: Path,
    cell: "Cell | None",
    gpus: Sequence[Gpu] = (),
    driver: Version | None = None,
    *,
    judge_kernels: bool = False,
    parts: Sequence[Path] = (),
) -> tuple[ArtifactContents, list[Finding]]:
    """Read one artifact and apply every rule to it. No waiver is applied.

    `gpus` are promised in addition to the cell's, and `driver` in place of the cell's. With no
    cell, only the rules that need no promise can find anything. `parts` are the other packages
    that are installed with it, as a distro splits one build into several.
    """
    is_driver_named = driver is not None
    if cell:
        driver = driver or cell.driver
    cells = [cell] if cell else []
    contents = _read_for(path, cells, judge_kernels=judge_kernels)
    if parts:
        others = [_read_for(part, cells, judge_kernels=judge_kernels) for part in parts]
        contents = joined(contents, others)
    context = AuditContext(
        contents=contents,
        cell=cell,
        gpus=_promised_gpus(cell, gpus),
        driver=driver,
        named_gpus=tuple(gpus),
        is_driver_named=is_driver_named,
        judges_kernels=judge_kernels,
    )

    return contents, _apply(RULES, context, cell.id if cell else None)


def _read_for(path: Path, cells: Sequence["Cell"], *, judge_kernels: bool) -> ArtifactContents:
    """Read an artifact, with its kernels if they are asked for or an operation may be one."""
    ops = [op for cell in cells for op in cell.ops]
    has_signs = any(op.stub or op.symbol for op in ops)
    stubs = [op.stub for op in ops if op.stub]
    return read_artifact(path, stubs, kernels=judge_kernels or has_signs)


def _apply(rules: Iterable[Rule], context: AuditContext, cell_id: str | None) -> list[Finding]:
    """Apply some rules, and give each finding the artifact's path and this cell."""
    path = context.contents.path
    logger.debug("Auditing %s against %s", path, cell_id or "no cell")
    findings = []
    for rule in rules:
        for finding in rule(context):
            findings.append(replace(finding, cell=cell_id, where=Location(path)))
    return findings


def audit_as_built(
    path: Path, cell: "Cell", toolkit: str | None, parts: Sequence[Path] = ()
) -> tuple[ArtifactContents, list[Finding]]:
    """Audit against a cell, kernels too, but with the toolkit version that really built it.

    A distro chooses that version itself. The findings still carry the id of the matrix's cell.
    """
    as_built = replace(cell, toolkit=Version(toolkit)) if toolkit else cell
    contents, findings = audit(path, as_built, judge_kernels=True, parts=parts)
    return contents, [replace(finding, cell=cell.id) for finding in findings]


def audit_external(path: Path, subject: str) -> tuple[ArtifactContents | None, list[Finding]]:
    """Audit a wheel that was built elsewhere. The contents are None if it is no valid wheel.

    The findings name the wheel, since one external may have many.
    """
    # An audit of anything else need not wait for what these import.
    from gpuwheel.checks.external import platforms, validity

    problems = validity.why_invalid(path)
    if not problems:
        try:
            contents, findings = audit(path, None)
            findings += platforms.check_platforms(contents)
        except CorruptError as error:
            problems = [str(error)]
    if problems:
        message = f"{path.name} is not a valid wheel: {'; '.join(problems)}."
        return None, [Finding("error", "wheel-invalid", message, subject, waivable=False)]

    named = [
        replace(finding, message=f"{path.name}: {finding.message}", cell=subject, where=None)
        for finding in findings
    ]
    message = f"The audit does not judge {platforms.what_was_not_judged(path)}."
    return contents, [*named, Finding("note", "not-judged", message, subject)]


def _promised_gpus(cell: "Cell | None", further_gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
    cell_gpus = cell.gpus if cell else ()
    return tuple(dict.fromkeys([*cell_gpus, *further_gpus]))


def _load_matrix_if_asked(request: AuditRequest) -> "Matrix | None":
    """Load the given matrix, or the default one if the request names cells without naming it."""
    if not (request.matrix_path or request.cell_id or request.only):
        return None
    from gpuwheel.matrix.load import load_matrix  # This imports pydantic, which is slow.

    return load_matrix(request.matrix_path)


def _named_cell(matrix: "Matrix", cell_id: str) -> "Cell":
    cells = {cell.id: cell for cell in matrix.cells}
    if cell_id.lower() not in cells:
        raise InputError(f"the matrix has no cell '{cell_id}'", tip=did_you_mean(cell_id, cells))
    return cells[cell_id.lower()]


def _cell_of(
    path: Path, stamp: Mapping[str, Any] | None, matrix: "Matrix", cell_id: str | None
) -> "Cell":
    """Find the cell to hold an artifact to.

    That is the cell that was named. Failing that, it is the one in the artifact's stamp or, with no
    stamp, the one that its directory is named after. Failing that, it is the matrix's only cell.
    """
    if cell_id is not None:
        return _named_cell(matrix, cell_id)

    cells = {cell.id: cell for cell in matrix.cells}
    likely_id = str(stamp["cell"].get("id")) if stamp else path.absolute().parent.name
    if likely_id in cells:
        return cells[likely_id]
    if len(cells) == 1:
        logger.debug("%s names no cell of the matrix, so it is held to the only one", path)
        return matrix.cells[0]
    raise InputError(
        "cannot tell which cell of the matrix built this artifact",
        tip="Name it with --cell.",
        where=Location(path),
    )
