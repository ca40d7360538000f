"""Hold a cell's smoke runs against the versions that `test-python` and `test-torch` name.

A run counts for the Python and the PyTorch that it really had, whatever it was asked to use. So
evidence from before these keys existed counts too.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuwheel.backends.base.targets import chips_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.torch_axis import is_version_of, nightly_of
from gpuwheel.release.gate.verdict import CellState
from gpuwheel.wheelhouse.evidence import is_failure, is_proof
from gpuwheel.wheelhouse.evidence_records import Evidence


@dataclass(frozen=True)
class VersionRuns:
    """The runs of a cell's artifact with one named version."""

    name: str
    """The version as messages call it, as in "PyTorch 2.10"."""
    runs: list[Evidence]

    @property
    def has_passed(self) -> bool:
        return any(is_proof(run) for run in self.runs)

    @property
    def status(self) -> str:
        """The worst failure, or else whether there is a pass."""
        failures = {run.status for run in self.runs if is_failure(run)}
        if failures:
            return "failed" if "failed" in failures else "degraded"
        return "passed" if self.has_passed else "not-run"

    @property
    def really_ran(self) -> str:
        """The whole versions of each run that has started, for the report."""
        return "; ".join(dict.fromkeys(run.versions for run in self.runs))


def runs_by_version(state: CellState) -> list[VersionRuns]:
    """Sort the runs under each version that needs a pass. Most cells name none."""
    cell = state.cell
    runs = [run for run in state.current_runs if run.device]
    versions = []
    for python in cell.tested_pythons:
        with_it = [run for run in runs if run.python_series == python]
        versions.append(VersionRuns(f"Python {python}", with_it))
    for torch in cell.tested_torches:
        wanted = torch
        if torch == cell.nightly and state.artifact:
            wanted = nightly_of(state.artifact.record.toolchain.get("torch", "")) or torch
        with_it = [run for run in runs if is_version_of(wanted, run.torch)]
        versions.append(VersionRuns(f"PyTorch {wanted}", with_it))
    return versions


def check_versions(state: CellState) -> Iterator[Finding]:
    """Report the named versions that have no pass.

    One that has only failed is among them, so that a waiver of the failure does not excuse it.
    """
    lacking = [version.name for version in runs_by_version(state) if not version.has_passed]
    if not lacking:
        return
    sentences = [f"It has not passed with {comma_list(lacking)}."]
    for run in state.current_runs:
        if run.status == "not-run" and set(lacking) & set(run.combination.split(" and ")):
            sentences.append(f"Not run with {run.combination}: {run.reason}.")
    if len(sentences) == 1:
        sentences.append("Run `gpuwheel smoke`.")
    message = " ".join(dict.fromkeys(sentences))
    # A pass on any GPU would do, so a waiver by GPU has to cover them all.
    gpus = chips_of(state.cell.gpus)
    yield Finding("error", "evidence-missing", message, state.cell.id, gpus=gpus)
