"""Send one cell to Slurm: first its shards, and then its own job."""

import contextlib
import logging
import time
from dataclasses import replace

from gpuwheel.build import steps
from gpuwheel.build.cache_entries import CacheEntry
from gpuwheel.build.cell import CompiledCell, attempt_cell
from gpuwheel.build.context import CellBuild
from gpuwheel.build.diagnosis import OutOfMemoryError
from gpuwheel.build.downloads.offering import cached_download
from gpuwheel.build.results import CellResult
from gpuwheel.build.scheduling import Retry
from gpuwheel.build.shard_numbers import Shard
from gpuwheel.build.shards.refusals import why_not_shardable
from gpuwheel.build.slurm.messages import JobOutcome
from gpuwheel.build.slurm.resources import CellNeeds, JobRequest
from gpuwheel.build.slurm.session import SlurmSession
from gpuwheel.build.slurm.sharing import wait_until_visible
from gpuwheel.build.slurm.submitting import JobLostError
from gpuwheel.build.slurm.waiting import in_threads, taking_turn
from gpuwheel.core.errors import GpuwheelError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.masking import mask_secrets
from gpuwheel.core.process import Log
from gpuwheel.toolchains.toolchain import passed_variables

logger = logging.getLogger(__name__)

# Neither the user nor the build is to blame for these, so the same job may well succeed.
_STATES_WORTH_ANOTHER_JOB = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
_MOST_SUBMISSIONS = 3


class CellJobs:
    """The jobs of one cell in one run."""

    def __init__(self, build: CellBuild, session: SlurmSession) -> None:
        self._build = build
        self._session = session
        self._findings: list[Finding] = []
        self._retry: Retry | None = None
        self._compilers = 1
        """How many compilers the cell's last job could run at once."""
        self._local_turn = contextlib.ExitStack()

    def build_cell(self) -> CellResult:
        """Build the cell as a local run does, but for the compile, which is Slurm's."""
        while True:
            with self._local_turn:
                result = attempt_cell(self._build, self._compilers, self._retry, self._compile)
            if isinstance(result, CellResult):
                return self._with_findings_of_jobs(result)
            # The first attempt began before it was known how many cores its job would have.
            self._compilers = max(1, self._compilers // 2)
            self._retry = replace(result, jobs=self._compilers)

    def build_shard(self) -> CellResult:
        """Send just the shard that the run is for. The cell's artifact stays as it is."""
        build = self._build
        start = time.monotonic()
        secrets = passed_variables(build.cell.settings.pass_env).values()
        try:
            self._fetch_all(lambda line: build.report_line(mask_secrets(line, secrets)))
        except (GpuwheelError, OSError) as error:
            result = self._failed_shard(error)
        else:
            result = self._run_shard(build, self._session.needs_of(build))
        build.progress.done(build.name, result.status)
        findings = (*result.findings, *self._findings)
        return replace(result, findings=findings, seconds=time.monotonic() - start)

    def _with_findings_of_jobs(self, result: CellResult) -> CellResult:
        """Add what the jobs have found, except that shards have failed as the cell has."""
        findings = [
            finding
            for finding in dict.fromkeys(self._findings)
            if not result.reason or result.reason not in finding.message
        ]
        return replace(result, findings=(*findings, *result.findings))

    def _compile(self, build: CellBuild, jobs: int, entry: CacheEntry) -> CompiledCell:
        """Do by Slurm what `compile_into_cache` does here."""
        with steps.open_log(build) as log:
            needs = self._session.needs_of(build)
            request = needs.request(after_lack_of_memory=bool(self._retry))
            self._fetch_all(log)
        # The job starts the log anew.
        installation_log = build.directory.log.read_bytes()
        if not self._retry:
            self._compilers = request.cores
            self._run_shards(needs)

        try:
            result = self._run_own_job(needs, request).result
        except JobLostError as error:
            with contextlib.suppress(OSError), build.directory.log.open("ab") as file:
                file.write(f"gpuwheel: {error}\n".encode(errors="replace"))
            if error.state == "OUT_OF_MEMORY":
                raise OutOfMemoryError(error.advice.rstrip(".")) from None
            raise
        finally:
            self._put_before_log(installation_log)
        if isinstance(result, OutOfMemoryError) and not self._retry:
            # Even a compile that has failed on its own may fit into a larger job.
            now = self._session.needs_of(build).request(after_lack_of_memory=True)
            if (now.memory or 0) > (request.memory or 0):
                raise OutOfMemoryError("the job had too little memory")
        if isinstance(result, Exception):
            raise result
        assert isinstance(result, CompiledCell)
        wait_until_visible(result.body.path)
        # The audit and the load come next, and many jobs may end at once.
        self._local_turn.enter_context(taking_turn(self._session.local_cores))
        return result

    def _fetch_all(self, log: Log) -> None:
        """Put into the cache the project's copy, and all that a job would download.

        A node may have no network, and the project may be edited while a job waits.
        """
        copy = self._build.source.folder  # Its first use makes it.
        logger.debug("%s: its jobs will build %s", self._build.name, copy)
        steps.install_toolchain(self._build, log)
        for name, wanted in self._build.cell.settings.downloads.items():
            cached_download(name, wanted)

    def _put_before_log(self, text: bytes) -> None:
        log = self._build.directory.log
        with contextlib.suppress(OSError):
            if text and not log.read_bytes().startswith(text):
                log.write_bytes(text + log.read_bytes())

    def _run_own_job(self, needs: CellNeeds, request: JobRequest) -> JobOutcome:
        """Submit the cell's own job, and again if it is lost through no fault of the user's."""
        most_jobs = self._retry.jobs if self._retry else None
        submissions = 0
        while True:
            submissions += 1
            try:
                outcome = self._session.run(self._build, request, most_jobs)
            except JobLostError as error:
                longer = needs.with_more_time(request) if error.state == "TIMEOUT" else None
                may_succeed = longer or error.state in _STATES_WORTH_ANOTHER_JOB
                if not may_succeed or submissions == _MOST_SUBMISSIONS:
                    raise
                request = longer or request
                self._warn_of_loss(f"{error}, so the cell was submitted again.")
            else:
                self._findings += outcome.findings
                return outcome

    def _run_shards(self, needs: CellNeeds) -> None:
        """Run the cell's shards, if it has any, and wait until all have ended in whatever way."""
        build = self._build
        count = self._session.options.shards or build.cell.settings.shards
        if count < 2:
            return
        if reason := _why_shards_are_useless(build):
            message = f"The cell went to Slurm as one job, and not in {count} shards. {reason}"
            self._findings.append(Finding("warning", "not-sharded", message, build.cell.id))
            return

        def run(shard: Shard) -> None:
            result = self._run_shard(
                replace(build, options=replace(build.options, shard=shard)), needs
            )
            build.progress.done(f"{build.name} shard {shard}", result.status)
            if result.status == "failed":
                message = f"Shard {shard} failed, and left its compiles to the cell's own job"
                where = Location(result.log) if result.log else None
                self._warn_of_loss(f"{message}: {result.reason}.", where)

        build.report_step(f"waiting for its {count} shards")
        in_threads(run, [Shard(number, count) for number in range(1, count + 1)])

    def _run_shard(self, build: CellBuild, needs: CellNeeds) -> CellResult:
        """Run the shard that the build's options name. Its failure is a result too."""
        assert build.options.shard
        try:
            outcome = self._session.run(build, needs.request(shards=build.options.shard.count))
        except GpuwheelError as error:
            return self._failed_shard(error)
        self._findings += outcome.findings
        if isinstance(outcome.result, Exception):
            return self._failed_shard(outcome.result)
        assert isinstance(outcome.result, CellResult)
        return outcome.result

    def _failed_shard(self, error: Exception) -> CellResult:
        cell = self._build.cell
        remedy = error.tip if isinstance(error, GpuwheelError) else ""
        message = f"{error}. {remedy}" if remedy else str(error)
        finding = Finding("error", "build-failed", message, cell.id)
        return CellResult(
            cell, "failed", reason=str(error), remedy=remedy or None, findings=(finding,)
        )

    def _warn_of_loss(self, message: str, where: Location | None = None) -> None:
        logger.debug("%s: %s", self._build.name, message)
        finding = Finding("warning", "slurm-job-lost", message, self._build.cell.id, where)
        self._findings.append(finding)


def _why_shards_are_useless(build: CellBuild) -> str | None:
    """Explain, in whole sentences, why the cell's own job would gain nothing from shards."""
    if reason := why_not_shardable(build):
        return reason
    if not build.options.use_cache:
        return "With --no-cache, its own job would compile everything again."
    if not build.fixed_paths:
        return "With neither the sandbox nor a container, they would take turns in one workspace."
    return None
