"""Compile one shard of one cell. `build_shard` shows every step, in order."""

import contextlib
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuwheel.build import slots, steps
from gpuwheel.build.cache_entries import CacheEntry
from gpuwheel.build.compile_cache.counting import count_compiles
from gpuwheel.build.compile_cache.sccache import with_sccache
from gpuwheel.build.compile_cache.server import ObjectServer
from gpuwheel.build.context import CellBuild
from gpuwheel.build.costs import recorded_costs
from gpuwheel.build.diagnosis import BuildStoppedError, diagnose
from gpuwheel.build.remedies import find_remedy
from gpuwheel.build.results import CellResult, ShardFigures, record_failed_build
from gpuwheel.build.scheduling import Retry
from gpuwheel.build.shard_numbers import Shard
from gpuwheel.build.shards.job import ShardReport, run_job
from gpuwheel.build.shim.calls import read_calls
from gpuwheel.build.shim.inside.shards.driver import END_OF_FIRST_PASS
from gpuwheel.core.cache import cache_dir
from gpuwheel.core.errors import GpuwheelError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import counted, first_few
from gpuwheel.runners.base import PROJECT_PATH

logger = logging.getLogger(__name__)


def build_shard(build: CellBuild, shard: Shard, jobs: int) -> CellResult:
    """Put a shard's objects into the compile cache. A build that fails raises.

    `build.directory` must be the shard's own, so that nothing here can reach the cell's artifact.
    """
    times = build.options.shard_times
    if times is None:
        times = {name: cost.seconds for name, cost in recorded_costs(build).items()}
    server = ObjectServer(build.options.object_store, allow_hits=build.options.use_cache)

    with steps.open_log(build) as log:
        steps.install_toolchain(build, log)
        with steps.open_workspace(build, jobs, log, f"compiling shard {shard}") as workspace:
            build.source.copy_to(workspace.project)
            steps.probe_toolchain(build, workspace)
            with (
                steps.saving_logs(build, workspace),
                with_sccache(workspace, server, build.inputs.key) as cached,
                steps.equipped(build, cached) as ready,
                steps.watching_compilers(build, ready),
            ):
                report = run_job(build, ready, shard, times, jobs)
            compiled, reused = count_compiles(workspace, server)
            findings = slots.check_kills(build, workspace)
        if report.failure:
            lines = report.failure.splitlines()
            raise BuildStoppedError(diagnose(lines, fallback=lines[-1]))

    warnings = list(_what_is_left(build, report, times))
    timed = sum(name in times for name in report.names)
    figures = ShardFigures(
        shard=shard,
        compiles=len(report.share),
        all_compiles=len(report.names),
        timed_compiles=timed,
        expected_seconds=report.expected_seconds if timed else None,
        is_complete=not warnings,
    )
    where = Location(build.directory.log)
    findings += [
        Finding("warning", "shard-incomplete", text, build.cell.id, where) for text in warnings
    ]
    return CellResult(
        build.cell,
        "sharded",
        log=build.directory.log,
        compiled=compiled,
        cache_hits=reused,
        findings=tuple(findings),
        share=figures,
    )


def attempt_shard(build: CellBuild, jobs: int, retry: Retry | None = None) -> CellResult:
    """Run `build_shard` for the shard in the build's options, and turn its failure into a result.

    It takes neither the lock of the cell's directory nor that of its cached wheel, so the shards of
    a cell can run at once, and while a whole build waits for them.
    """
    shard = build.options.shard
    assert shard
    build = replace(build, directory=shard.directory_within(build.directory))
    start = time.monotonic()
    with contextlib.ExitStack() as locks:
        try:
            locks.enter_context(build.directory.lock(build.report_step))
            result = build_shard(build, shard, jobs)
        except (GpuwheelError, OSError) as error:
            if isinstance(error, BuildStoppedError):
                error.tip = find_remedy(build, str(error))
            result = record_failed_build(build.cell, build.directory, error)
    build.progress.done(build.name, result.status)
    return replace(result, seconds=time.monotonic() - start)


def skip_if_cached(build: CellBuild) -> CellResult | None:
    """Return a shard's result if the final build would compile nothing, as it has the wheel.

    Any store but this machine's own may be meant for a final build elsewhere, which lacks that.
    """
    store = build.options.object_store
    is_own_store = store and not store.shared and store.directory == cache_dir("objects")
    if not is_own_store or not build.may_reuse or not CacheEntry(build.inputs.key).get():
        return None
    logger.debug("%s: the cache has its wheel, so it needs no shard", build.name)
    build.progress.done(build.name, "not-needed")
    return CellResult(build.cell, "not-needed", reason="this machine's cache has the whole build")


def _what_is_left(
    build: CellBuild, report: ShardReport, times: Mapping[str, float]
) -> Iterator[str]:
    """Yield a message for each reason why the final build may still have to compile."""
    # Steps that come after the last compile, such as importing the module, often fail harmlessly.
    has_reached_all = bool(times) and times.keys() <= set(report.names)
    if report.first_pass_failed and not has_reached_all:
        reached = counted(len(report.names), "compile")
        if times:
            reached += f" (the last whole build had {len(times)})"
        yield (
            f"The first pass, in which objects are only placeholders, failed after reaching "
            f"{reached}: {_why_first_pass_failed(build)}. The final build runs any others."
        )
    if report.left_out:
        yield (
            f"The final build has to compile {_some_of(report.left_out)}, which failed here, "
            "perhaps only because the first pass could not generate the real inputs."
        )
    if report.never_reused:
        yield (
            f"The final build has to compile {_some_of(report.never_reused)}, since the compile "
            "cache never keeps such objects. The log says why."
        )
    store = build.options.object_store
    if store and store.shared and store.shared.problems:
        yield "The shared compile cache has failed, so it may lack this shard's objects."
    if not report.names:
        yield "The build has no compile that shards can divide."


def _some_of(sources: list[str]) -> str:
    return first_few([source.removeprefix(f"{PROJECT_PATH}/") for source in sources])


def _why_first_pass_failed(build: CellBuild) -> str:
    text = build.directory.log.read_text("utf-8", errors="replace")
    lines = text.partition(END_OF_FIRST_PASS)[0].splitlines()
    calls = read_calls(build.directory.compiler_calls)
    probes = [source for call in calls if call.probe for source in call.sources]
    return diagnose(lines, fallback="see the log", probes=probes).rstrip(".")
