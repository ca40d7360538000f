"""The last step of a build: load the wheel unless the cache has the result, and report on it."""

import contextlib
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import PurePath

from gpuwheel.binaries.facts import ArtifactContents
from gpuwheel.build.cache_entries import CachedFile
from gpuwheel.build.context import CellBuild
from gpuwheel.build.loading.outcomes import LoadProblem
from gpuwheel.build.loading.run import LoadOutcome, describe, load_wheel, not_loaded
from gpuwheel.checks.loading.model import LoaderModel
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of, write_text
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import first_few
from gpuwheel.wheelhouse.records import LoadStatus, RecordedLoad

logger = logging.getLogger(__name__)

_RESULT_NAME = "load.json"
_CODES_OF_THE_MODEL = ("library-missing", "symbol-missing")
_LONGEST_REASON = 400


class LoadStep:
    """The load of one cell's wheel. The caller must hold the lock of the wheel's cache entry."""

    def __init__(self, build: CellBuild, body: CachedFile) -> None:
        self._build = build
        # The result is of the wheel's body, so it outlives a new stamp, and goes with the entry.
        self._result_path = body.path.with_name(_RESULT_NAME)
        self._pins_digest = digest_of(repr(build.toolchain.locked.load))
        self.was_hindered = False
        """Whether the load lacked something that the next run may have, such as the network."""

    def run(
        self, contents: ArtifactContents, audit_findings: Sequence[Finding]
    ) -> tuple[RecordedLoad, list[Finding]]:
        """Return the account of the load, and those findings that the audit has not given."""
        outcome = self._recall() or self._load(contents)
        cell = self._build.cell
        findings = list(_check_none_is_the_hosts(self._build, contents))

        faults_by_cause: dict[str, list[LoadProblem]] = {}
        for problem in outcome.problems:
            if problem.is_fault and not any(_tells(found, problem) for found in audit_findings):
                faults_by_cause.setdefault(problem.cause, []).append(problem)
        model = LoaderModel(contents, cell=cell)
        for cause, faults in faults_by_cause.items():
            paths = [fault.library for fault in faults]
            libraries = [library for library in contents.libraries if library.path in paths]
            message = f"Cannot load {first_few(paths)} {_circumstances(outcome.account)}: {cause}."
            findings.append(Finding(model.severity_for(libraries), "load-failed", message, cell.id))

        reason = describe([problem for problem in outcome.problems if not problem.is_fault])
        if outcome.account.status is LoadStatus.NOT_LOADED:
            reason = outcome.account.reason
        if reason:
            findings.append(Finding("warning", "not-loaded", f"Not loaded. {reason}", cell.id))
        if outcome.account.status is LoadStatus.SIMULATED:
            message = (
                f"The load was simulated, under {outcome.account.emulator}. "
                "That is no evidence that the wheel works on an Arm machine."
            )
            findings.append(Finding("note", "load-simulated", message, cell.id))
        return outcome.account, findings

    def _load(self, contents: ArtifactContents) -> LoadOutcome:
        self._build.report_step("loading")
        try:
            outcome = load_wheel(self._build, contents)
        except GpuwheelError as error:
            self.was_hindered = True
            reason = " ".join(str(error).split())[:_LONGEST_REASON].rstrip(".")
            return not_loaded(f"It could not be tried: {reason}.")
        stored = {
            "pins": self._pins_digest,
            "account": outcome.account.model_dump(mode="json"),
            "problems": [asdict(problem) for problem in outcome.problems],
        }
        write_text(self._result_path, json.dumps(stored))
        return outcome

    def _recall(self) -> LoadOutcome | None:
        """Return the result that is cached with the wheel, unless it is damaged or out of date."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(self._result_path.read_bytes())
            if stored["pins"] == self._pins_digest:
                logger.debug("%s: the cache has the result of its load", self._build.name)
                problems = [LoadProblem(**problem) for problem in stored["problems"]]
                return LoadOutcome(RecordedLoad.model_validate(stored["account"]), problems)
        return None


def _check_none_is_the_hosts(build: CellBuild, contents: ArtifactContents) -> Iterator[Finding]:
    """Report what a cross build has compiled for its own host, and so cannot be loaded at all.

    The audit lets such a file lie beside the target's, since a source may have one ready-made.
    """
    request = build.toolchain.request
    if not request.cross_arch:
        return
    ready_made = {PurePath(path).name for path in build.source.files}
    paths = [
        library.path
        for library in contents.host_libraries
        if (library.os, library.machine) == ("linux", request.arch)
        and library.name not in ready_made
    ]
    if paths:
        message = (
            f"The build made {first_few(paths)} for {request.arch}, and the cell is for "
            f"{request.cross_arch}. Have it use CC and CXX, or build this cell on an Arm host."
        )
        yield Finding("error", "platform-tag-wrong", message, build.cell.id)


def _tells(finding: Finding, problem: LoadProblem) -> bool:
    """Say whether a finding of the audit has already given this cause."""
    names_cause = bool(problem.lacking) and problem.lacking in finding.message
    if finding.code in _CODES_OF_THE_MODEL:
        # Such a finding names only the first few of the symbols that a library lacks.
        file_name = problem.library.rpartition("/")[2]
        return names_cause or (bool(problem.lacking) and file_name in finding.message)
    return names_cause and bool(finding.waived)


def _circumstances(account: RecordedLoad) -> str:
    """Say on what a load failed, as in "on glibc 2.28 with numpy 1.26.0"."""
    text = f"on glibc {account.glibc}"
    versions = [f"{name} {version}" for name, version in account.requirements.items()]
    if versions:
        text += f" with {first_few(versions)}"
    if account.emulator:
        text += f" (simulated, under {account.emulator})"
    return text
