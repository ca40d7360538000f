"""Weigh a cell's smoke runs against what the matrix promises of the cell.

A GPU stands for every product of its architecture, so a run on an H200 serves for a promised H100.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from gpuwheel.backends.base.targets import Gpu, chips_of
from gpuwheel.core.errors import Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.release.gate.evidence_files import check_evidence_files
from gpuwheel.release.gate.verdict import CellState
from gpuwheel.release.gate.versions import check_versions
from gpuwheel.wheelhouse.evidence import (
    check_result,
    is_failure,
    is_proof,
    ran_natively,
    ran_on_hardware,
    report_caveats,
)
from gpuwheel.wheelhouse.evidence_records import Evidence
from gpuwheel.wheelhouse.evidence_store import StoredRun


def check_evidence(state: CellState) -> Iterator[Finding]:
    """Report each failure of a cell's artifact, and each required run that is missing.

    No pass makes up for a failure, whether on another GPU, on another machine or at a later time.
    """
    cell = state.cell
    yield from check_evidence_files(state)

    required_runs = _required_runs(cell)
    unmet = [gpus for gpus in required_runs if not _has_passed_on(state, gpus)]
    failures = [
        run
        for run in state.evidence.runs
        if is_failure(run.result) and not state.why_not_counted(run)
    ]
    for run in failures:
        yield from _report_failure(state, run, unmet)

    for gpus in required_runs:
        if gpus not in unmet:
            yield from _check_operations(state, gpus)
        elif not any(_is_attempt_at(state, run.result, gpus) for run in failures):
            yield _report_missing_run(state, gpus)
    yield from check_versions(state)
    yield from _report_unverified_passes(state)
    yield from _report_reused_passes(state)
    yield from _report_failures_of_0_1_0(state)
    proofs = [run for run in state.current_runs if is_proof(run)]
    yield from dict.fromkeys(finding for run in proofs for finding in report_caveats(run))


def check_prebuilt_libraries(states: Sequence[CellState]) -> Iterator[tuple[Cell, Finding]]:
    """Report each prebuilt library of a bundle that no passing run of the bundle has loaded.

    The finding is the bundle's. It comes with the bundle's first cell, under which it is shown.
    """
    cells_by_bundle: dict[str, list[CellState]] = {}
    prebuilt_by_bundle: dict[str, list[str]] = {}
    for state in states:
        if state.artifact and state.artifact.record.prebuilt:
            bundle_id = state.cell.bundle_keys["id"]
            cells_by_bundle.setdefault(bundle_id, []).append(state)
            prebuilt_by_bundle[bundle_id] = state.artifact.record.prebuilt

    for bundle_id, members in cells_by_bundle.items():
        loaded = _libraries_loaded_by_proofs(members)
        for library in prebuilt_by_bundle[bundle_id]:
            if PurePosixPath(library).name not in loaded:
                message = f"No passing run has loaded the prebuilt {library}."
                yield members[0].cell, Finding("error", "evidence-missing", message, bundle_id)


def _libraries_loaded_by_proofs(states: Sequence[CellState]) -> set[str]:
    loaded: set[str] = set()
    for state in states:
        for run in state.current_runs:
            if is_proof(run):
                loaded.update(run.libraries)
    return loaded


def _required_runs(cell: Cell) -> list[tuple[Gpu, ...]]:
    """List the passing runs that `test-on` requires, each as the GPUs of which any one will do."""
    if cell.test_on == "any" or not cell.gpus:
        return [cell.gpus]
    listed = cell.gpus if isinstance(cell.test_on, str) else cell.test_on
    one_for_each_arch = {gpu.chip.chip_name: gpu for gpu in listed}
    return [(gpu,) for gpu in one_for_each_arch.values()]


def _ran_on(run: Evidence, cell: Cell, gpus: Sequence[Gpu]) -> bool:
    """Say whether a run was on one of these GPUs. For a cell with no GPUs, any device counts."""
    if not run.device or not run.device.arch:
        return False
    if not cell.gpus:
        return True
    return any(gpu.chip.chip_name == run.device.arch for gpu in gpus)


def _proves(run: Evidence, cell: Cell, gpus: Sequence[Gpu]) -> bool:
    return is_proof(run) and _ran_on(run, cell, gpus)


def _has_passed_on(state: CellState, gpus: Sequence[Gpu]) -> bool:
    return any(_proves(run, state.cell, gpus) for run in state.current_runs)


def _is_attempt_at(state: CellState, run: Evidence, gpus: Sequence[Gpu]) -> bool:
    """Say whether a run is the required one, had it passed. Its failure then explains the gap."""
    is_right_device = ran_natively(run) and _ran_on(run, state.cell, gpus)
    return is_right_device and state.tests.may_have_run_in(run)


def _report_failure(
    state: CellState, run: StoredRun, unmet: Sequence[Sequence[Gpu]]
) -> Iterator[Finding]:
    """Report a failed or degraded run, which is only a warning on a GPU that is not promised.

    If it explains why a requirement is `unmet`, it is about all of that requirement's GPUs. So a
    waiver for the GPU that failed does not release a file that has passed nowhere.
    """
    cell = state.cell
    result = run.result
    is_identified = ran_on_hardware(result) and result.device and result.device.arch
    # `test-on` may demand a pass on a GPU that `gpus` does not list.
    promised = [*cell.gpus, *(gpu for gpus in _required_runs(cell) for gpu in gpus)]
    is_unpromised = is_identified and not _ran_on(result, cell, promised)
    own_gpus = [gpu for gpu in promised if _ran_on(result, cell, [gpu])]
    awaited_gpus = [gpu for gpus in unmet if _is_attempt_at(state, result, gpus) for gpu in gpus]
    chips = chips_of([*own_gpus, *awaited_gpus])

    for finding in check_result(result, expected=False):
        sentences = [finding.message.rstrip(".") + "."]
        if state.artifact and result.sha256 != state.artifact.sha256:
            sentences.append(
                f"That was another build, {result.sha256[:12]}, but it installs the same files."
            )
        if is_unpromised:
            sentences.append("That GPU is not promised.")
        else:
            if chips != chips_of(own_gpus):
                sentences.append("It has passed on no other promised GPU.")
            sentences.append(
                "If the file is not at fault, run `gpuwheel smoke --withdraw FILE --reason TEXT`."
            )
        yield replace(
            finding,
            severity="warning" if is_unpromised else "error",
            message=" ".join(sentences),
            where=Location(run.path),
            gpus=chips or finding.gpus,
        )


def _report_unverified_passes(state: CellState) -> Iterator[Finding]:
    """Warn of the passes that count although nothing shows that they ran the release's tests."""
    proofs = [run for run in state.current_runs if is_proof(run) and run.device]
    verified = [run for run in proofs if run.tests_digest and state.tests.digest]
    verified_archs = {run.device.arch for run in verified if run.device}
    unverified = [run for run in proofs if run.device and run.device.arch not in verified_archs]
    if not unverified:
        return
    places = comma_list(dict.fromkeys(run.place for run in unverified))
    if any(run.tests_digest is None for run in unverified):
        cause = (
            "Evidence from gpuwheel 0.1.0 does not name the tests that ran, nor all that were "
            "skipped or deselected. Run `gpuwheel smoke` again to record them."
        )
    else:
        cause = "The release's tests could not be read."
    message = f"The pass on {places} counts, but may be of other tests than the release's. {cause}"
    yield Finding("warning", "evidence-unverified", message, state.cell.id)


def _report_reused_passes(state: CellState) -> Iterator[Finding]:
    """Note the places where only a wheel with another stamp has passed."""
    sha256 = state.artifact.sha256 if state.artifact else None
    proofs = [run for run in state.current_runs if is_proof(run)]
    direct = {run.place for run in proofs if run.sha256 == sha256}
    reused = {run.place: run.sha256[:12] for run in proofs if run.place not in direct}
    for place, tested in reused.items():
        message = (
            f"The pass on {place} was of another build, {tested}. It counts, since the two wheels "
            "have the same sources, settings and toolchain, and differ only in their stamps."
        )
        yield Finding("note", "evidence-reused", message, state.cell.id)


def _report_failures_of_0_1_0(state: CellState) -> Iterator[Finding]:
    """Warn of each failure of another build that cannot show whether the fault was mended."""
    if not state.artifact or not state.artifact.installed_digest:
        return
    for run in state.evidence.runs:
        result = run.result
        is_from_0_1_0 = result.tests_digest is None and result.installed_digest is None
        if is_from_0_1_0 and is_failure(result) and state.why_not_counted(run) == "another build":
            message = (
                f"Another build did not pass on {result.place}. Evidence from gpuwheel 0.1.0 "
                "cannot show whether that installed the same files. If the fault is mended, run "
                "`gpuwheel smoke --withdraw FILE --reason TEXT`."
            )
            where = Location(run.path)
            yield Finding("warning", "evidence-unverified", message, state.cell.id, where)


def _check_operations(state: CellState, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """Report each operation that is promised on some of these GPUs and has passed on none."""
    cell = state.cell
    archs = {gpu.chip.chip_name for gpu in gpus}
    for operation in cell.ops:
        promised = [gpu for gpu in operation.gpus if gpu.chip.chip_name in archs]
        if gpus and not promised:
            continue
        proofs = [run for run in state.current_runs if _proves(run, cell, promised)]
        if not any(_operation_passed(run, operation.name) for run in proofs):
            message = (
                f'No test marked gpuwheel_op("{operation.name}") has passed on '
                f"{_describe_devices(promised)}."
            )
            yield Finding("error", "evidence-missing", message, cell.id, gpus=chips_of(promised))


def _operation_passed(run: Evidence, name: str) -> bool:
    return name in run.ops and run.ops[name].status == "passed"


def _report_missing_run(state: CellState, gpus: Sequence[Gpu]) -> Finding:
    """Report that the artifact has not passed on any of these GPUs, and say what has run."""
    cell = state.cell
    chips = chips_of(gpus)
    stale_message = _explain_stale_passes(state, gpus)
    if stale_message:
        return Finding("error", "evidence-stale", stale_message, cell.id, gpus=chips)

    sentences = [f"It has not passed on {_describe_devices(gpus)}."]
    for run in state.current_runs:
        if run.device:
            sentences.append(f"On {run.place}, {run.status}: {run.reason}.")
        else:
            sentences.append(f"Not run: {run.reason}.")
    if not state.current_runs:
        sentences.append("Run `gpuwheel smoke`.")
    message = " ".join(dict.fromkeys(sentences))
    return Finding("error", "evidence-missing", message, cell.id, gpus=chips)


def _explain_stale_passes(state: CellState, gpus: Sequence[Gpu]) -> str | None:
    """Say what has changed since the cell last passed on one of these GPUs, if it ever did."""
    cell = state.cell
    results = [run.result for run in state.evidence.runs if run.result.cell == cell.id]
    proofs = [run for run in results if _proves(run, cell, gpus)]
    if not proofs or not state.artifact:
        return None
    of_these_bytes = [run for run in proofs if state.artifact.is_subject_of(run)]
    if of_these_bytes:
        return (
            f"It passed on {of_these_bytes[-1].place} with other smoke tests, or other settings "
            "for them, than this release has. Run `gpuwheel smoke` again."
        )
    latest = proofs[-1]
    return (
        f"What passed on {latest.place} had SHA-256 {latest.sha256[:12]}, and it has "
        f"since been rebuilt as {state.artifact.sha256[:12]}. Run `gpuwheel smoke` again."
    )


def _describe_devices(gpus: Sequence[Gpu]) -> str:
    if not gpus:
        return "a CPU"
    if len(gpus) == 1:
        return str(gpus[0])
    return f"any of {comma_list(gpus)}"
