"""The three things that `gpuwheel smoke` does: test at some places, pack a kit, import evidence."""

import contextlib
import functools
import logging
import sys
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwheel.core import cancelling
from gpuwheel.core.errors import GpuwheelError, InputError, Location
from gpuwheel.core.findings import Finding, Severity
from gpuwheel.core.progress import Progress
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.smoke_tests import SmokeFileReader
from gpuwheel.smoke.kit import Kit
from gpuwheel.smoke.payload.masking import masked_evidence, secrets_in_environment
from gpuwheel.smoke.places.base import PlaceContext, SmokeTask
from gpuwheel.smoke.places.table import schedule_at
from gpuwheel.smoke.requirements import leave_out_large, leave_out_nothing
from gpuwheel.smoke.session import SmokeSession
from gpuwheel.smoke.under_test import WheelUnderTest
from gpuwheel.wheelhouse.directories import Artifact, Wheelhouse
from gpuwheel.wheelhouse.evidence import check_result, is_failure, reconciled
from gpuwheel.wheelhouse.evidence_records import Evidence, KitResults
from gpuwheel.wheelhouse.shipped import ShippedArtifacts

logger = logging.getLogger(__name__)

DEFAULT_TIMEOUT = 1800
"""The limit, in seconds, for one wheel's tests on one device."""


@dataclass(frozen=True)
class StoredEvidence:
    """A result, with the file of the wheelhouse that holds it."""

    evidence: Evidence
    path: Path


@dataclass
class SmokeReport:
    """What a smoke run, or one part of it, has produced."""

    results: list[StoredEvidence] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    kit: Path | None = None
    """The kit's file, if one was written."""

    def include(self, part: "SmokeReport") -> None:
        """Add the results and the findings of another report."""
        self.results += part.results
        self.findings += part.findings


@dataclass(frozen=True, kw_only=True)
class Smoke:
    """The smoke stage, for the selected cells of a matrix."""

    matrix: Matrix
    only: Sequence[str]
    """Globs that select cells. With none, every cell is selected."""
    wheelhouse: Wheelhouse
    timeout: int
    modes: tuple[str, ...]
    progress: Progress
    project: Path | None = None
    """The directory that holds the tests, if it is not the matrix's project."""

    def run(self, places: Sequence[str], image: str | None) -> SmokeReport:
        """Test each wheel at each of the places that `--on` names, and store the evidence.

        `image` replaces the image in which a container place would test a wheel.
        """
        wheels, findings = self._find_wheels()
        report = SmokeReport(findings=findings)
        with contextlib.ExitStack() as cleanup:
            context = PlaceContext(
                matrix=self.matrix,
                timeout=self.timeout,
                image=image,
                log=self.progress.line,
                cleanup=cleanup,
            )
            tasks = []
            for where in places:
                schedule = schedule_at(where, wheels, context)
                tasks += schedule.tasks
                report.findings += schedule.findings
            report.include(self._run_tasks(tasks))
        position = {cell.id: index for index, cell in enumerate(self.matrix.cells)}
        report.results.sort(key=lambda stored: (position[stored.evidence.cell], stored.path))
        return self._conclude(report)

    def pack(self, path: Path, pythons: Sequence[str], *, self_contained: bool) -> SmokeReport:
        """Write a kit with each wheel, and with its requirements for these versions of Python.

        Large packages are left to the test machine, unless the kit is to be `self_contained`.
        """
        wheels, findings = self._find_wheels()
        if not wheels:
            return self._conclude(SmokeReport(findings=findings))
        kit = Kit(self.timeout)
        for under_test in wheels:
            self.progress.step(under_test.cell.id, "packing")
            named = under_test.pair.python
            versions = [named] if named else pythons or _default_pythons(under_test)
            logger.debug("packing %s for Python %s", under_test.cell.id, ", ".join(versions))
            # No index has an image's PyTorch, so such a kit has to be run in that image.
            carries_all = self_contained and not under_test.needs_own_image
            kit.add(under_test, versions, leave_out_nothing if carries_all else leave_out_large)
        kit.write_file(path)
        return SmokeReport(findings=findings, kit=path)

    def import_evidence(self, paths: Iterable[Path]) -> SmokeReport:
        """Store the results that kits wrote to these files.

        Evidence belongs to a file's content and not to its name, so a result that does not count
        for or against the file in the wheelhouse is refused.
        """
        # Every file is read first, so that an unreadable one leaves the wheelhouse as it was.
        results_by_file = {path: KitResults.read(path, "evidence file").results for path in paths}
        cells = {cell.id: cell for cell in self.matrix.cells}
        unselected = cells.keys() - {cell.id for cell in self.matrix.select(self.only)}
        shipped = ShippedArtifacts(self.matrix, self.wheelhouse)
        report = SmokeReport()
        for path, results in results_by_file.items():
            for result in results:
                if result.cell in unselected:
                    logger.debug("skipping the evidence for %s, as --only excludes it", result.cell)
                    if is_failure(reconciled(result)):
                        report.findings.append(_failure_left_out(result, path))
                    continue
                artifact = shipped.artifact(cells[result.cell]) if result.cell in cells else None
                if artifact and artifact.is_subject_of(result):
                    report.include(self._store([_with_digests(result, artifact)], expected=False))
                else:
                    report.findings.append(_stale_evidence(result, path))
        return self._conclude(report)

    @functools.cached_property
    def _secret_variables(self) -> tuple[str, ...]:
        """The variables that `pass-env` names for any cell."""
        names = {name for cell in self.matrix.cells for name in cell.settings.pass_env}
        return tuple(sorted(names))

    def _find_wheels(self) -> tuple[list[WheelUnderTest], list[Finding]]:
        """Return the selected cells' wheels, and a finding for each cell that cannot be tested."""
        shipped = ShippedArtifacts(self.matrix, self.wheelhouse)
        declared = {op.name for cell in self.matrix.cells for op in cell.ops}
        reader = SmokeFileReader()
        wheels = []
        findings = []
        for cell in self.matrix.select(self.only):
            artifact = shipped.artifact(cell)
            if not artifact:
                # Without --only, a wheelhouse that holds a part of the matrix is nothing unusual.
                severity: Severity = "error" if self.only else "note"
                message = f"{self.wheelhouse.path} holds no wheel for it. Run `gpuwheel build`."
                findings.append(Finding(severity, "artifact-missing", message, cell.id))
            elif not (cell.settings.smoke or cell.settings.smoke_checks):
                message = "Not run: name the project's pytest files by `smoke` under [project]."
                findings.append(Finding("note", "smoke-not-run", message, cell.id))
            else:
                under_test = WheelUnderTest(
                    cell=cell,
                    artifact=artifact,
                    smoke_files=reader.files(cell, self.project or self.matrix.source_dir(cell)),
                    declared_operations=tuple(sorted(declared)),
                    modes=self.modes,
                    secret_variables=self._secret_variables,
                )
                wheels += under_test.for_each_pair()
        return wheels, findings

    def _run_tasks(self, tasks: list[SmokeTask]) -> SmokeReport:
        """Run the tasks. Each queue has threads of its own, so the machines work side by side."""
        report = SmokeReport()
        cancelled = threading.Event()
        queues = {task.queue for task in tasks}
        pools = {queue: ThreadPoolExecutor(queue.width) for queue in queues}
        with contextlib.ExitStack() as cleanup:
            for pool in pools.values():
                cleanup.callback(pool.shutdown, cancel_futures=True)
            # This runs first, so that after an error or Ctrl-C the pools need not wait for tests.
            cleanup.callback(cancelled.set)
            futures = [pools[task.queue].submit(self._run_task, task, cancelled) for task in tasks]
            for future in as_completed(futures):
                report.include(future.result())
        return report

    def _run_task(self, task: SmokeTask, cancelled: threading.Event) -> SmokeReport:
        """Test one wheel at one place, and store the evidence at once."""
        if cancelled.is_set():
            return SmokeReport()
        self.progress.step(task.name, "testing")
        log = functools.partial(self.progress.line, subject=task.name)
        try:
            with cancelling.cancelled_by(cancelled):
                results = SmokeSession(task.under_test, task.place, self.timeout, log).run()
        except InputError:
            raise  # A fault in the matrix ends the command. A place that fails stops no other.
        except GpuwheelError as error:
            self.progress.done(task.name, "not-run")
            versions = task.under_test.job.combination
            start = f"Not run with {versions}" if versions else "Not run"
            message = f"{start}: {error.advice}"
            finding = Finding("error", "smoke-not-run", message, task.under_test.cell.id)
            return SmokeReport(findings=[finding])
        report = self._store(results, expected=task.must_run)
        self.progress.done(task.name, ", ".join(result.status for result in results))
        return report

    def _store(self, results: Iterable[Evidence], *, expected: bool) -> SmokeReport:
        """Add results to the wheelhouse. If they were `expected` to run, "not-run" is an error."""
        report = SmokeReport()
        # The test machine has masked its own values of these variables, which may be others.
        secrets = secrets_in_environment(self._secret_variables)
        for received in results:
            result = Evidence.model_validate(masked_evidence(received.as_json(), secrets))
            path = self.wheelhouse.directory(result.cell).evidence.add(result)
            report.results.append(StoredEvidence(result, path))
            report.findings += check_result(result, expected=expected)
        return report

    def _conclude(self, report: SmokeReport) -> SmokeReport:
        """Apply the matrix's waivers. A run that tested nothing fails, unless they excuse that."""
        findings = self.matrix.waive(report.findings)
        if all(stored.evidence.status == "not-run" for stored in report.results):
            nothing = Finding("error", "smoke-not-run", "Nothing was tested.")
            for_each_cell = [
                replace(nothing, cell=cell.id) for cell in self.matrix.select(self.only)
            ]
            if any(finding.severity == "error" for finding in self.matrix.waive(for_each_cell)):
                findings += self.matrix.waive([nothing])
        return replace(report, findings=findings)


def _default_pythons(under_test: WheelUnderTest) -> list[str]:
    """Return the Python that built the wheel and, if it can install the wheel, this one."""
    versions = {under_test.build_python}
    if under_test.suits_this_python():
        versions.add(f"{sys.version_info.major}.{sys.version_info.minor}")
    return sorted(versions)


def _with_digests(result: Evidence, artifact: Artifact) -> Evidence:
    """Give the artifact's digests to a result that names it by its SHA-256 alone."""
    if result.sha256 != artifact.sha256:
        return result
    digests = {
        "content_digest": artifact.content_digest,
        "installed_digest": artifact.installed_digest,
    }
    return result.model_copy(update=digests)


def _failure_left_out(result: Evidence, path: Path) -> Finding:
    message = (
        f"Its failure on {result.place} was not imported, since --only excludes the cell. "
        "The gate will not see it until it is."
    )
    return Finding("warning", "smoke-failed", message, result.cell, Location(path))


def _stale_evidence(result: Evidence, path: Path) -> Finding:
    message = (
        f"This is evidence for {result.file} with SHA-256 {result.sha256[:12]}, which the "
        "wheelhouse does not hold. Make a new kit and run it again."
    )
    return Finding("error", "evidence-stale", message, result.cell, Location(path))
