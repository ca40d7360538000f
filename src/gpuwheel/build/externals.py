"""Bring the wheels of the [[external]] blocks into the wheelhouse.

Nothing here needs Linux, a container engine or the lock, since it also runs on macOS and Windows.
"""

import contextlib
import glob
import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gpuwheel._version import __version__
from gpuwheel.build import external_commands
from gpuwheel.build.diagnosis import build_log
from gpuwheel.build.external_commands import ExternalJob
from gpuwheel.build.sources import ProjectSnapshots
from gpuwheel.checks.external.expectations import ReleaseIdentity, check_expectations
from gpuwheel.checks.external.validity import why_invalid
from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import GpuwheelError, InputError, Location
from gpuwheel.core.files import sha256_of
from gpuwheel.core.findings import Finding, Severity, has_errors
from gpuwheel.core.progress import Progress
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.externals import External
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.snapshot import Snapshot
from gpuwheel.toolchains.toolchain import passed_variables
from gpuwheel.wheelhouse import externals as stored
from gpuwheel.wheelhouse.admission import Candidate, admit
from gpuwheel.wheelhouse.directories import Artifact, CellDirectory, Wheelhouse
from gpuwheel.wheelhouse.provenance import SourceFiles, read_source
from gpuwheel.wheelhouse.records import ArtifactKind, RecordedSource, Stamp

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExternalResult:
    """What became of one external."""

    external: External
    status: Literal["admitted", "cached", "failed", "not-buildable"]
    wheels: Sequence[Path] = ()
    rejected: Sequence[Path] = ()
    tests: dict[str, stored.WheelTest] = field(default_factory=dict)
    reason: str | None = None
    """Why there are no wheels."""
    log: Path | None = None
    seconds: float = 0
    findings: Sequence[Finding] = ()


@dataclass(frozen=True, kw_only=True)
class ExternalOptions:
    """What the command line says about externals."""

    were_named: bool
    """Whether --only chose them, so that it is an error to be unable to admit one."""
    use_cache: bool = True
    timeout: int | None = None


def build_externals(
    matrix: Matrix,
    externals: Sequence[External],
    wheelhouse: Wheelhouse,
    options: ExternalOptions,
    progress: Progress,
) -> list[ExternalResult]:
    """Make or find the wheels of each external, and admit them. One that fails stops no other."""
    results = []
    with contextlib.ExitStack() as cleanup:
        subjects = [cell.id for cell in matrix.cells] + [each.id for each in matrix.externals]
        outputs = [wheelhouse.path, *(wheelhouse.path / name for name in [*subjects, "sdist"])]
        snapshots = ProjectSnapshots(matrix, outputs, cleanup, use_cache=options.use_cache)
        for external in externals:
            started = time.monotonic()
            admitter = _Admitter(matrix, external, wheelhouse, options, progress, snapshots)
            result = admitter.run()
            progress.done(external.id, result.status)
            findings = matrix.waive(result.findings)
            results.append(replace(result, findings=findings, seconds=time.monotonic() - started))
    return results


@dataclass(frozen=True)
class _Admitter:
    """The steps for one external."""

    matrix: Matrix
    external: External
    wheelhouse: Wheelhouse
    options: ExternalOptions
    progress: Progress
    snapshots: ProjectSnapshots

    @property
    def directory(self) -> CellDirectory:
        return self.wheelhouse.directory(self.external.id)

    @property
    def project(self) -> Path:
        return self.matrix.project_dir(stored.project_cell(self.matrix))

    def run(self) -> ExternalResult:
        reason = self._why_not_here()
        if reason:
            return self._not_buildable(reason)
        cell = stored.project_cell(self.matrix)
        snapshot = self.snapshots.of(cell)
        source = self._source_of(snapshot)

        self.wheelhouse.create()
        with self.directory.lock(lambda doing: self.progress.step(self.external.id, doing)):
            try:
                if result := self._reuse(source):
                    return result
                if self.external.settings.command and self.snapshots.copy(cell) is not snapshot:
                    snapshot = self.snapshots.of(cell)
                    source = self._source_of(snapshot)
                return self._make_and_admit(snapshot, source)
            except (GpuwheelError, OSError) as error:
                return self._failed(error)

    def _source_of(self, snapshot: Snapshot) -> SourceFiles:
        root = self.matrix.source_root(stored.project_cell(self.matrix))
        source = read_source(
            snapshot, root, self.matrix.path, self.wheelhouse.path, snapshot.git_state
        )
        return stored.source_of(self.external, source, root)

    def _why_not_here(self) -> str | None:
        settings = self.external.settings
        host = external_commands.host_os()
        if settings.command and settings.os not in (None, host):
            return f"its command needs {settings.os}, and this is {host}"
        if not settings.command and not _matching(settings.files, self.project):
            return f"it has no `command`, and nothing matches {comma_list(settings.files)}"
        return None

    def _not_buildable(self, reason: str) -> ExternalResult:
        severity: Severity = "error" if self.options.were_named else "note"
        finding = Finding(severity, "not-buildable", reason, self.external.id)
        return ExternalResult(self.external, "not-buildable", reason=reason, findings=[finding])

    def _earlier(self) -> Artifact | None:
        """Return what the wheelhouse holds for the external, if that is intact."""
        with contextlib.suppress(InputError):
            artifact = self.directory.artifact()
            if artifact and artifact.is_intact and artifact.kind is ArtifactKind.EXTERNAL:
                return artifact
        return None

    def _reuse(self, source: SourceFiles) -> ExternalResult | None:
        """Keep the wheels of an earlier run of the same command, if they would be admitted now."""
        earlier = self._earlier()
        if not (earlier and self.external.settings.command and self.options.use_cache):
            return None
        if earlier.record.provenance != stored.external_provenance(self.external, source):
            return None
        tests = stored.tests_of(earlier.record)
        findings = stored.audit_wheels(earlier.packages, self.external.id)
        findings += self._unexpected(earlier.packages)
        findings += stored.findings_of_tests(tests, self.external.id)
        if has_errors(self.matrix.waive(findings)):
            return None
        self.directory.remove_leftovers(earlier.record, self.directory.artifact_files())
        return ExternalResult(
            self.external, "cached", wheels=earlier.packages, tests=tests, findings=findings
        )

    def _make_and_admit(self, snapshot: Snapshot, source: SourceFiles) -> ExternalResult:
        external = self.external
        cell = stored.project_cell(self.matrix)
        timeouts = [limit for limit in (external.settings.timeout, self.options.timeout) if limit]
        timeout = min(timeouts, default=None)
        secrets = list(passed_variables(cell.settings.pass_env).values())
        found_in = self.project
        findings = []
        if not external.settings.command and self._is_unchanged_though_stale(source):
            reason = "the source has changed since these very wheels were admitted"
            if not self.options.were_named:
                return self._not_buildable(f"{reason}. Build them again, or name it with --only")
            message = f"They were admitted again, though {reason}."
            findings.append(Finding("warning", "source-unverified", message, external.id))

        with (
            scratch_directory() as scratch,
            build_log(
                self.directory.log,
                calls=self.directory.compiler_calls,
                on_line=lambda line: self.progress.line(line, external.id),
                secrets=secrets,
                timeout=timeout,
            ) as log,
        ):
            job = ExternalJob(external, scratch, self.project, log, timeout, secrets)
            if external.settings.command:
                self.progress.step(external.id, "running its command")
                found_in = snapshot.copy_to(scratch / "project") / snapshot.subdirectory
                external_commands.run_command(replace(job, project=found_in))
            wheels, notes = self._collect(found_in, scratch / "wheels")
            for wheel in wheels:
                log(f"gpuwheel: found {wheel.name}")

            def test() -> dict[str, stored.WheelTest]:
                self.progress.step(external.id, "testing")
                return {wheel.name: external_commands.run_test(job, wheel) for wheel in wheels}

            self.progress.step(external.id, "auditing")
            candidate = Candidate(
                kind=ArtifactKind.EXTERNAL,
                path=wheels[0],
                parts=wheels[1:],
                installed_parts=wheels[1:],
                cell=cell,
                stamp=self._stamp(snapshot, source),
                engine="external",
                build_findings=[*findings, *notes, *self._unexpected(wheels)],
                source_files=source.files,
            )
            admission = admit(
                candidate,
                self.matrix,
                self.directory,
                test=test if external.settings.test else None,
            )

        record = admission.record
        paths = [admission.path.with_name(name) for name in record.file_names]
        findings = [Finding.from_json(finding) for finding in record.findings]
        result = ExternalResult(external, "admitted", tests=stored.tests_of(record))
        if admission.accepted:
            return replace(result, wheels=paths, findings=findings)
        codes = sorted({finding.code for finding in findings if finding.severity == "error"})
        return replace(
            result,
            status="failed",
            rejected=paths,
            reason=f"refused with {comma_list(codes)}",
            log=self.directory.log,
            findings=findings,
        )

    def _is_unchanged_though_stale(self, source: SourceFiles) -> bool:
        """Say whether the wheels that lie there were admitted before, for another source.

        Admitting them again would make old wheels look current.
        """
        earlier = self._earlier()
        if not (earlier and earlier.record.provenance):
            return False
        recorded = earlier.record.provenance
        if (recorded.source, recorded.git) == (source.digest, source.git):
            return False
        found = _matching(self.external.settings.files, self.project)
        return any(earlier.record.hashes.get(path.name) == sha256_of(path) for path in found)

    def _collect(self, root: Path, destination: Path) -> tuple[list[Path], list[Finding]]:
        """Copy the wheels that `files` names, and note the other files that it matches."""
        patterns = self.external.settings.files
        for pattern in patterns:
            if not any(path.suffix == ".whl" for path in _matching([pattern], root)):
                raise GpuwheelError(f"no wheel matches {pattern}", tip="Check `files`.")

        destination.mkdir()
        notes = []
        for path in _matching(patterns, root):
            if path.suffix != ".whl":
                message = f"{path.name} is no wheel, so it is not released."
                notes.append(Finding("note", "file-skipped", message, self.external.id))
            elif not path.name[0].isalnum():
                raise GpuwheelError(f"{path.name} is not the name of a wheel")
            elif (destination / path.name).exists():
                raise GpuwheelError(f"two files are called {path.name}", tip="Narrow `files`.")
            else:
                shutil.copyfile(path, destination / path.name)
        return sorted(destination.iterdir()), notes

    def _unexpected(self, wheels: Sequence[Path]) -> list[Finding]:
        """Compare the wheels with the matrix, unless the audit has a worse fault to report."""
        if any(why_invalid(path) for path in wheels):
            return []
        release = ReleaseIdentity.of(self.project, self.matrix.cells)
        return check_expectations(self.external, wheels, release)

    def _stamp(self, snapshot: Snapshot, source: SourceFiles) -> Stamp:
        return Stamp(
            gpuwheel=__version__,
            cell=self.external.summary(),
            toolchain={"kind": "external", "host": external_commands.host_name()},
            source=RecordedSource(
                commit=snapshot.commit, dirty=snapshot.dirty, digest=snapshot.digest
            ),
            provenance=stored.external_provenance(self.external, source),
        )

    def _failed(self, error: GpuwheelError | OSError) -> ExternalResult:
        """Set the earlier wheels aside, which must not pass for those of the run that failed."""
        with contextlib.suppress(OSError):
            self.directory.supersede()
        log = self.directory.log if self.directory.log.exists() else None
        where = Location(log) if log else None
        finding = Finding("error", "build-failed", str(error), self.external.id, where)
        return ExternalResult(
            self.external, "failed", reason=str(error), log=log, findings=[finding]
        )


def _matching(patterns: Sequence[str], root: Path) -> list[Path]:
    """Return the files that match any pattern, each once."""
    paths = []
    for pattern in patterns:
        # Unlike Path.glob, this accepts an absolute pattern, and leaves out hidden files.
        names = glob.glob(pattern.replace("\\", "/"), root_dir=root, recursive=True)  # noqa: PTH207
        paths += [root / name for name in sorted(names)]
    return [path for path in dict.fromkeys(paths) if path.is_file()]
