"""Judge a wheelhouse: it needs the files that the checkout would build, and evidence."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from gpuwheel.binaries.facts import bytes_per_target
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.externals import External
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.gate.bundles import judge_bundle
from gpuwheel.release.gate.checkout import Checkout
from gpuwheel.release.gate.evidence import check_evidence, check_prebuilt_libraries
from gpuwheel.release.gate.externals import judge_externals
from gpuwheel.release.gate.integrity import (
    check_integrity,
    report_mixed_versions,
    report_unrecorded,
)
from gpuwheel.release.gate.origins import check_origin, release_tests
from gpuwheel.release.gate.sdists import judge_sdists
from gpuwheel.release.gate.stray_failures import StrayFailures
from gpuwheel.release.gate.verdict import CellState, CellVerdict, Verdict
from gpuwheel.wheelhouse.admission import audit_by_kind
from gpuwheel.wheelhouse.build_systems import report_foreign_system
from gpuwheel.wheelhouse.directories import Wheelhouse
from gpuwheel.wheelhouse.records import ArtifactKind, BuildRecord
from gpuwheel.wheelhouse.shipped import ShippedArtifacts

logger = logging.getLogger(__name__)

_KINDS_OF_A_CELL = (ArtifactKind.WHEEL, ArtifactKind.ARCHIVE, ArtifactKind.DISTRO_PACKAGE)


def judge(
    checkout: Checkout,
    cells: Sequence[Cell],
    wheelhouse: Wheelhouse,
    externals: Sequence[External] = (),
) -> Verdict:
    """Decide whether these cells and externals of a checkout's matrix may be released."""
    matrix = checkout.matrix
    # Each cell needs an artifact that the checkout would build, that passes the audit, and that
    # has evidence that it works.
    shipped = ShippedArtifacts(matrix, wheelhouse)
    strays = StrayFailures(wheelhouse, checkout.cells)
    verdicts = {cell.id: _judge_cell(cell, wheelhouse, shipped, strays, checkout) for cell in cells}

    # A bundle is judged as a whole too. Its findings are shown under the first of its cells.
    for members in _cells_by_bundle(matrix).values():
        chosen = [cell.id for cell in members if cell.id in verdicts]
        if matrix.bundle and chosen:
            findings = judge_bundle(matrix.bundle, members, wheelhouse, checkout)
            verdicts[chosen[0]].findings.extend(findings)
            if not all(finding.waivable for finding in findings):
                verdicts |= {cell_id: _withhold(verdicts[cell_id]) for cell_id in chosen}
    states = [verdict.state for verdict in verdicts.values()]

    # A bundle's prebuilt libraries belong to no cell, but they need evidence too.
    for cell, finding in check_prebuilt_libraries(states):
        verdicts[cell.id].findings.append(finding)

    sdists, sdist_findings = judge_sdists(states, wheelhouse, checkout)

    # Waivers come last, so that no check needs to know of them.
    waived = [
        replace(verdict, findings=matrix.waive(verdict.findings)) for verdict in verdicts.values()
    ]
    return Verdict(
        waived,
        is_whole_matrix=len(cells) == len(matrix.cells) and len(externals) == len(matrix.externals),
        externals=judge_externals(externals, states, wheelhouse, checkout),
        sdists=sdists,
        release_findings=matrix.waive([*sdist_findings, *report_mixed_versions(states)]),
        waive=matrix.waive,
    )


def with_whole_bundles(matrix: Matrix, cells: Sequence[Cell]) -> Sequence[Cell]:
    """Add the cells that share a bundle with these, since publishing one publishes them all."""
    if not matrix.bundle:
        return cells
    bundle_ids = {cell.bundle_keys["id"] for cell in cells}
    return [cell for cell in matrix.cells if cell.bundle_keys["id"] in bundle_ids]


def _cells_by_bundle(matrix: Matrix) -> dict[str, list[Cell]]:
    cells: dict[str, list[Cell]] = {}
    for cell in matrix.cells:
        cells.setdefault(cell.bundle_keys["id"], []).append(cell)
    return cells


def _withhold(verdict: CellVerdict) -> CellVerdict:
    return replace(verdict, state=replace(verdict.state, artifact=None))


def _judge_cell(
    cell: Cell,
    wheelhouse: Wheelhouse,
    shipped: ShippedArtifacts,
    strays: StrayFailures,
    checkout: Checkout,
) -> CellVerdict:
    """Apply the checks that concern one cell alone.

    Where the cell is shipped in a bundle, its own wheel is audited, but the evidence must be for
    the bundle, since that is what users install.
    """
    directory = wheelhouse.directory(cell.id)
    built = directory.artifact()
    state = CellState(
        cell=cell, artifact=None, evidence=directory.evidence.read(), build_log=directory.log
    )
    wheels = [path for path in directory.path.glob("[!.]*.whl") if not built or path != built.path]
    unrecorded = list(report_unrecorded(wheels, cell.id))
    if built is None:
        verdict = _artifact_missing(state, _explain_absence(directory.rejection()))
        return replace(verdict, findings=verdict.findings + unrecorded)
    if error := check_integrity(built, cell.id, _KINDS_OF_A_CELL):
        return CellVerdict(state, [error], bytes_per_target={})

    state = replace(state, artifact=shipped.carrier(cell, built))
    if state.artifact is None:
        return _artifact_missing(state, "No bundle holds it as it is now. Run `gpuwheel bundle`.")

    # The audit is repeated, because the matrix may promise more than it did at the build.
    logger.debug("%s: auditing %s, shipped as %s", cell.id, built.path, state.artifact.path.name)
    parts = [path for path in built.packages if path != built.path]
    contents, findings = audit_by_kind(built.kind, built.path, cell, built.record, parts)
    findings += report_foreign_system(built.record, cell.id)
    findings += [Finding.from_json(stored) for stored in built.record.load_findings]
    findings += check_origin(built.record, cell, checkout)
    state = replace(state, tests=release_tests(built.record, cell, checkout))
    state = strays.added_to(state)
    findings += check_evidence(state)
    libraries = contents.libraries if contents else ()
    return CellVerdict(state, findings + unrecorded, bytes_per_target(libraries))


def _artifact_missing(state: CellState, message: str) -> CellVerdict:
    logger.debug("%s: skipping the audit and the evidence: %s", state.cell.id, message)
    finding = Finding("error", "artifact-missing", message, state.cell.id)
    return CellVerdict(state, [finding], bytes_per_target={})


def _explain_absence(rejection: BuildRecord | None) -> str:
    if rejection is None:
        return "The wheelhouse holds no artifact for it. Run `gpuwheel build`."
    findings = [Finding.from_json(stored) for stored in rejection.findings]
    codes = {finding.code for finding in findings if finding.severity == "error"}
    return f"Its {rejection.file} failed the audit with {comma_list(sorted(codes))}."
