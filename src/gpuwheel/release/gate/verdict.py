"""What the gate looked at, and what it found."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpuwheel.backends.base.targets import Target
from gpuwheel.core.findings import Finding, has_errors
from gpuwheel.core.text import counted
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.externals import External
from gpuwheel.wheelhouse.directories import Artifact
from gpuwheel.wheelhouse.evidence import is_failure
from gpuwheel.wheelhouse.evidence_records import Evidence
from gpuwheel.wheelhouse.evidence_store import EvidenceLog, StoredRun
from gpuwheel.wheelhouse.externals import WheelTest


@dataclass(frozen=True)
class ReleaseTests:
    """What the gate knows of the smoke tests that a cell has in this release."""

    digest: str | None
    """The hash that a run of these tests records. It is None if it cannot be computed."""
    changed_since_build: bool = False
    """Whether the tests are known to differ from those of the commit that was built."""

    def may_have_run_in(self, run: Evidence) -> bool:
        """Say whether nothing shows that a run was of other tests than these."""
        if run.tests_digest is None:
            return not self.changed_since_build
        return self.digest in (None, run.tests_digest)


@dataclass(frozen=True, kw_only=True)
class CellState:
    """What the wheelhouse holds for one cell."""

    cell: Cell
    artifact: Artifact | None
    """The file that users would get: the cell's own, or its bundle. Never a damaged one."""
    evidence: EvidenceLog
    """The smoke runs of every artifact that the cell has had, and their withdrawals."""
    build_log: Path
    tests: ReleaseTests = ReleaseTests(digest=None)

    @functools.cached_property
    def current_runs(self) -> list[Evidence]:
        """The smoke runs that count for or against the artifact as it is now."""
        return [run.result for run in self.evidence.runs if not self.why_not_counted(run)]

    def why_not_decisive(self, run: StoredRun) -> str | None:
        """Say why a run can neither release nor block the artifact, for a list of all runs.

        A simulated run is of the artifact as it is now, and so has its place in the report.
        """
        why_not = self.why_not_counted(run)
        if not why_not and run.result.status == "simulated":
            return "simulated"
        return why_not

    def why_not_counted(self, run: StoredRun) -> str | None:
        """Say why a run counts neither for nor against the artifact, or return None if it does.

        A failure counts whatever tests it came from, since changing the tests mends no file.
        """
        if self.evidence.withdrawals_of(run):
            return "withdrawn"
        if run.result.cell != self.cell.id:
            return "another cell"
        if self.artifact is None or not self.artifact.is_subject_of(run.result):
            return "another build"
        if not is_failure(run.result) and not self.tests.may_have_run_in(run.result):
            return "other tests"
        return None


@dataclass(frozen=True)
class CellVerdict:
    """The gate's verdict on one cell."""

    state: CellState
    findings: list[Finding]
    bytes_per_target: Mapping[Target, int]
    """The size of the cell's device code for each target, which the report shows."""

    @property
    def status(self) -> Literal["passed", "waived", "simulated", "refused"]:
        if has_errors(self.findings):
            return "refused"
        if any(finding.code == "build-simulated" for finding in self.findings):
            return "simulated"
        if any(finding.waived for finding in self.findings):
            return "waived"
        return "passed"


@dataclass(frozen=True)
class ExternalWheel:
    """One wheel that was built elsewhere, as it was admitted."""

    external: External
    path: Path
    sha256: str
    test: WheelTest | None

    @property
    def tested(self) -> str:
        """What is known of whether it works, in a few words."""
        return self.test.summary if self.test else "not tested"


@dataclass(frozen=True)
class ExternalVerdict:
    """The gate's verdict on one external."""

    external: External
    artifact: Artifact | None
    """All its wheels under one record. It is None if any is missing, damaged or invalid."""
    findings: list[Finding]
    build_log: Path
    tests: Mapping[str, WheelTest] = field(default_factory=dict)

    @property
    def status(self) -> Literal["admitted", "waived", "refused"]:
        """It is never "passed", since the gate has no evidence that the wheels work."""
        if has_errors(self.findings):
            return "refused"
        if any(finding.waived for finding in self.findings):
            return "waived"
        return "admitted"

    @property
    def wheels(self) -> list[ExternalWheel]:
        if self.artifact is None:
            return []
        hashes = self.artifact.record.hashes
        return [
            ExternalWheel(self.external, path, hashes[path.name], self.tests.get(path.name))
            for path in self.artifact.packages
        ]


@dataclass(frozen=True)
class Verdict:
    """The gate's verdict on all the cells and externals that it was asked about."""

    cells: list[CellVerdict]
    is_whole_matrix: bool
    sdists: list[Artifact] = field(default_factory=list)
    """The sdists that have a record and are undamaged."""
    release_findings: list[Finding] = field(default_factory=list)
    """The findings that belong to no cell, such as those about the sdists."""
    waive: Callable[[Iterable[Finding]], list[Finding]] = list
    """Applies the waivers of the matrix that was judged, for whatever publishes the release."""
    externals: list[ExternalVerdict] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        of_cells = [finding for cell in self.cells for finding in cell.findings]
        of_externals = [finding for external in self.externals for finding in external.findings]
        return of_cells + of_externals + self.release_findings

    @property
    def passed(self) -> bool:
        return not has_errors(self.findings)

    @property
    def artifacts(self) -> list[Artifact]:
        """The artifact of each cell that has one. A bundle appears once for each of its cells."""
        return [cell.state.artifact for cell in self.cells if cell.state.artifact]

    @property
    def external_wheels(self) -> list[ExternalWheel]:
        """The intact wheels that were built elsewhere. They are not among `artifacts`."""
        return [wheel for external in self.externals for wheel in external.wheels]

    @property
    def summary(self) -> str:
        """The verdict in a sentence, and in a second one if any wheel was built elsewhere."""
        statuses = [cell.status for cell in self.cells]
        refused = statuses.count("refused")
        waived = statuses.count("waived")
        cells = counted(len(self.cells), "cell" if self.is_whole_matrix else "chosen cell")
        refusals = [f"{refused} of {cells}"] if refused else []
        refused_externals = [each.status for each in self.externals].count("refused")
        if refused_externals:
            refusals.append(f"{refused_externals} of {counted(len(self.externals), 'external')}")
        if refusals:
            return f"Not fit for release: the gate refuses {' and '.join(refusals)}."
        if has_errors(self.release_findings):
            codes = {each.code for each in self.release_findings if each.severity == "error"}
            if codes == {"size-limit"}:
                return "Not fit for release: it exceeds a limit of a place where it is published."
            return "Not fit for release: the gate refuses an sdist."

        sentences = []
        if simulated := statuses.count("simulated"):
            sentences.append(
                f"Only simulated: {simulated} of {cells} came from imitations of the distro."
            )
        elif waived:
            sentences.append(f"The gate passes {cells}, {waived} of them by waiver.")
        elif self.cells or not self.externals:
            sentences.append(f"The gate passes {cells}.")
        if self.externals:
            sentences.append(self._summary_of_externals)
        return " ".join(sentences)

    @property
    def _summary_of_externals(self) -> str:
        wheels = self.external_wheels
        tested = [wheel for wheel in wheels if wheel.test and wheel.test.status == "passed"]
        sentence = f"{'It' if self.cells else 'The gate'} admits {counted(len(wheels), 'wheel')}"
        sentence += " built elsewhere"
        if tested:
            sentence += f", {len(tested)} with a test of its own that passed"
        if len(tested) < len(wheels):
            sentence += f", {len(wheels) - len(tested)} not shown to work"
        waived = [each.status for each in self.externals].count("waived")
        if waived:
            sentence += f", with waivers for {counted(waived, 'external')}"
        return f"{sentence}."
