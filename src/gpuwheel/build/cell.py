"""Build the wheel or the archive of one cell. `build_cell` shows every step, in order."""

import contextlib
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.build import costs, guarding, slots, steps
from gpuwheel.build.aftermath import keep_trees, kept_directory
from gpuwheel.build.cache_entries import CachedFile, CacheEntry
from gpuwheel.build.compile_cache.counting import count_compiles
from gpuwheel.build.compile_cache.sccache import with_sccache
from gpuwheel.build.compile_cache.server import ObjectServer
from gpuwheel.build.compilers.inside.memory import GAVE_UP
from gpuwheel.build.context import CellBuild
from gpuwheel.build.diagnosis import BuildStoppedError, OutOfMemoryError
from gpuwheel.build.remedies import find_remedy
from gpuwheel.build.repair import repair_command
from gpuwheel.build.results import BuildStatus, CellResult, record_failed_build
from gpuwheel.build.scheduling import Retry
from gpuwheel.build.shim.calls import read_calls
from gpuwheel.build.shim.rules import check_calls, why_no_device_code
from gpuwheel.build.workspace import Workspace
from gpuwheel.core import memo
from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import remove_tree
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.wheelhouse.admission import Admission, Candidate, admit
from gpuwheel.wheelhouse.records import ArtifactKind

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CompiledCell:
    """What compiling a cell has left in the cache, which is neither stamped nor audited yet."""

    body: CachedFile
    compiled: int
    cache_hits: int
    peak_bytes: int | None
    findings: tuple[Finding, ...]


CompileStep = Callable[[CellBuild, int, CacheEntry], CompiledCell]
"""A function that does what `compile_into_cache` does, perhaps on another machine."""


def build_cell(build: CellBuild, jobs: int, compile_step: CompileStep | None = None) -> CellResult:
    """Bring a cell's wheel into the wheelhouse, compiling it only if no cache has it.

    A wheel that fails its audit or its load gives a failed result, and a build that fails raises.
    The caller must hold the cell directory's lock, as `attempt_cell` does.
    """
    if result := _find_in_wheelhouse(build):
        return result

    entry = CacheEntry(build.inputs.key)
    with entry.lock(build.report_step):
        if result := _restore_from_cache(build, entry):
            return result

        rebuild_reason = _rebuild_reason(build)
        logger.debug("%s: compiling (%s)", build.name, rebuild_reason)
        build.report_step(f"to be built: {rebuild_reason}")
        product = (compile_step or compile_into_cache)(build, jobs, entry)

        admission = _stamp_and_admit(build, product.body)
        if admission.accepted:
            remove_tree(kept_directory(build.matrix, build.cell))

    result = _result_of(build, admission, "built")
    return replace(
        result,
        rebuild_reason=rebuild_reason,
        compiled=product.compiled,
        cache_hits=product.cache_hits,
        peak_bytes=product.peak_bytes,
        findings=(*product.findings, *result.findings),
    )


def compile_into_cache(build: CellBuild, jobs: int, entry: CacheEntry) -> CompiledCell:
    """Compile a cell on this machine, and put the body of its artifact into the cache's entry.

    The locks of the entry and of the cell's directory must be held meanwhile.
    """
    object_server = _object_server(build)
    with steps.open_log(build) as log:
        steps.install_toolchain(build, log)
        with steps.open_workspace(build, jobs, log) as workspace:
            build.source.copy_to(workspace.project)
            toolchain_facts = steps.probe_toolchain(build, workspace)
            with _keeping_trees(build, workspace) as watched:
                with (
                    steps.saving_logs(build, watched),
                    with_sccache(watched, object_server, entry.key) as cached,
                    steps.equipped(build, cached) as ready,
                    steps.watching_compilers(build, ready),
                ):
                    _compile(build, ready)
                build.report_step("finishing")
                finished = _finish(build, replace(workspace, toolchain_facts=toolchain_facts))
            directory = build.directory
            body = entry.put(finished, toolchain_facts, directory.log, directory.compiler_calls)

            compiled, cache_hits = count_compiles(workspace, object_server)
            peaks = [cost.peak_bytes for cost in costs.record_costs(build, workspace).values()]
            return CompiledCell(
                body=body,
                compiled=compiled,
                cache_hits=cache_hits,
                peak_bytes=max(peaks, default=None),
                findings=tuple(slots.check_kills(build, workspace)),
            )


def attempt_cell(
    build: CellBuild, jobs: int, retry: Retry | None, compile_step: CompileStep | None = None
) -> CellResult | Retry:
    """Run `build_cell` under the cell directory's lock, and turn its failure into a result.

    If the build runs out of memory, this returns a `Retry` for as long as `jobs_for_retry` sees
    hope in one. `retry` is what the previous attempt returned, if any.
    """
    start = time.monotonic()
    if retry:
        start -= retry.seconds_spent

    was_short_of_memory = retry is not None
    # Taking the lock can fail too, and a failure must be recorded before the lock is released.
    with contextlib.ExitStack() as locks:
        try:
            locks.enter_context(build.directory.lock(build.report_step))
            result = build_cell(build, jobs, compile_step)
        except OutOfMemoryError as error:
            if next_jobs := jobs_for_retry(build, jobs, retry, error):
                logger.debug("%s: out of memory, so it will run again on its own", build.name)
                return Retry(jobs=next_jobs, seconds_spent=time.monotonic() - start)
            was_short_of_memory = True
            last_error = GpuwheelError(f"a compiler ran out of memory, even on its own: {error}")
            result = record_failed_build(build.cell, build.directory, last_error)
        except BuildStoppedError as error:
            error.tip = find_remedy(build, str(error))
            result = record_failed_build(build.cell, build.directory, error)
        except (GpuwheelError, OSError) as error:
            result = record_failed_build(build.cell, build.directory, error)

    kept = kept_directory(build.matrix, build.cell)
    if build.options.keep and kept.exists():
        result = replace(result, kept=kept)
    if was_short_of_memory:
        message = (
            "A part of the build was killed, most likely for memory, so it was tried again with "
            "less beside it. Set `memory-per-job` under [project], or give the build more memory."
        )
        warning = Finding("warning", "out-of-memory", message, build.cell.id)
        others = [finding for finding in result.findings if finding.code != warning.code]
        result = replace(result, findings=(warning, *others))
    build.progress.done(build.name, result.status)
    return replace(result, seconds=time.monotonic() - start)


def jobs_for_retry(
    build: CellBuild, jobs: int, retry: Retry | None, error: OutOfMemoryError
) -> int | None:
    """Return the jobs with which to try a cell again on its own, or None if that cannot help."""
    budget = build.options.budget
    if GAVE_UP in str(error):
        # The shim has run that compile alone, but other cells may have been linking meanwhile.
        return jobs if budget.shared_slots and not retry else None
    if retry and jobs == 1:
        return None
    return max(1, slots.expected_memory_of(build).jobs_within(budget, jobs) // 2)


def reuse_cell(build: CellBuild) -> CellResult | None:
    """Take only the first two steps of `build_cell`, and return None if the cell must be compiled.

    A run does this for all of its cells first, so that it shares the cores among those that
    compile, and starts no container if none does.
    """
    if not build.may_reuse:
        return None
    entry = CacheEntry(build.inputs.key)
    if not build.directory.log.exists() and not entry.directory.exists():
        logger.debug("%s: neither the wheelhouse nor the cache has it", build.name)
        return None

    start = time.monotonic()
    try:
        with build.directory.lock(build.report_step):
            result = _find_in_wheelhouse(build)
            # Where the entry does not exist yet, don't wait here for a run that is making it.
            if not result and entry.directory.exists():
                with entry.lock(build.report_step):
                    result = _restore_from_cache(build, entry)
    except (GpuwheelError, OSError) as error:
        # `attempt_cell` will meet the same error, and record it.
        logger.debug("%s: cannot reuse an earlier build: %s", build.name, error)
        return None
    if not result:
        return None
    build.progress.done(build.name, result.status)
    return replace(result, seconds=time.monotonic() - start)


def _compile(build: CellBuild, workspace: Workspace) -> None:
    """Have the engine leave a repaired wheel or an install tree in the workspace's `output`."""
    if build.kind is ArtifactKind.ARCHIVE:
        from gpuwheel.build.install_tree import cmake_commands  # It imports the readers.

        build.engine.run_commands(workspace, cmake_commands(workspace))
    else:
        build.engine.build_wheel(workspace, repair_command(build.cell, build.toolchain))


def _finish(build: CellBuild, workspace: Workspace) -> Path:
    """Turn what the engine has left into the body of the artifact."""
    # A run that has nothing to build need not import the readers and writers of binaries.
    from gpuwheel.build.finishing import finish_wheel
    from gpuwheel.build.install_tree import finish_archive

    finish = finish_archive if build.kind is ArtifactKind.ARCHIVE else finish_wheel
    return finish(workspace, build.cell)


@contextlib.contextmanager
def _keeping_trees(build: CellBuild, workspace: Workspace) -> Iterator[Workspace]:
    """With --keep, save the build's trees however the block ends, since the audit may yet fail."""
    destination = kept_directory(build.matrix, build.cell)
    remove_tree(destination)
    try:
        yield replace(workspace, wants_trees=build.options.keep)
    finally:
        if build.options.keep:
            keep_trees(workspace, destination)


def _find_in_wheelhouse(build: CellBuild) -> CellResult | None:
    """Keep the wheel in the wheelhouse if it is, byte for byte, what this build would put there."""
    if not build.may_reuse or not build.directory.log.exists():
        return None
    expected_record = memo.get(_record_memo_key(build))
    artifact = build.directory.reuse_if_unchanged(expected_record)
    if not artifact:
        return None
    logger.debug("%s: the wheelhouse is up to date", build.name)
    return _result_of(build, Admission(artifact.path, artifact.record), "cached")


def _restore_from_cache(build: CellBuild, entry: CacheEntry) -> CellResult | None:
    """Stamp and admit the cached wheel, if there is one. The caller must hold the entry's lock."""
    may_restore = build.may_reuse and not _must_compile_to_keep_trees(build)
    body = entry.get() if may_restore else None
    if not body:
        return None
    logger.debug("%s: the cache has its wheel, in %s", build.name, entry.directory)
    shutil.copyfile(body.log, build.directory.log)
    shutil.copyfile(body.compiler_calls, build.directory.compiler_calls)
    costs.show_costs(build, costs.recorded_costs(build))
    remove_tree(build.directory.back_end_logs)
    return _result_of(build, _stamp_and_admit(build, body), "cached")


def _must_compile_to_keep_trees(build: CellBuild) -> bool:
    """Tell whether --keep rules out the cache, whose rejected artifact has no tree to keep."""
    return build.options.keep and build.directory.rejected_path.exists()


def _rebuild_reason(build: CellBuild) -> str:
    """Say why the cell has to be compiled, for the progress display and the table."""
    if not build.options.use_cache:
        return "--no-cache"
    if _must_compile_to_keep_trees(build):
        return "--keep"
    if not build.toolchain.traits.pinned:
        return "nothing pins the system's toolchain"
    return build.inputs.describe_changes(_inputs_memo_key(build))


def _object_server(build: CellBuild) -> ObjectServer | None:
    """Make the server through which a build reaches the compile cache, unless that is off."""
    if not build.options.object_store:
        return None
    # Objects of a compiler that the lock does not pin are counted, but never stored or reused.
    store = build.options.object_store if build.toolchain.traits.pinned else None
    return ObjectServer(store, allow_hits=build.options.use_cache)


def _stamp_and_admit(build: CellBuild, body: CachedFile) -> Admission:
    """Add the stamp to a copy of the cached wheel, and have the wheelhouse audit and load that."""
    # A run that has nothing to build need not import these.
    from gpuwheel.build.loading.step import LoadStep
    from gpuwheel.wheelhouse import archives, packing

    build.inputs.remember(_inputs_memo_key(build))
    build.report_step("auditing")
    stamp = steps.make_stamp(build, body)
    load = LoadStep(build, body)
    calls = read_calls(body.compiler_calls)
    source_files = steps.source_files(build).files
    build_findings = list(check_calls(build.cell, calls))
    if build.options.guards:
        build_findings += guarding.check_compiled_cell(
            build, guarding.record_of(calls, source_files)
        )
    with scratch_directory() as scratch:
        if build.kind is ArtifactKind.ARCHIVE:
            sealed = scratch / f"{body.path.name}.gz"
            archives.seal(body.path, stamp.text(), sealed)
        else:
            sealed = scratch / body.path.name
            packing.seal(body.path, stamp.text(), sealed)
        candidate = Candidate(
            kind=build.kind,
            path=sealed,
            build_findings=build_findings,
            cell=build.cell,
            stamp=stamp,
            source_files=source_files,
            engine=build.engine.name,
        )
        admission = admit(candidate, build.matrix, build.directory, load.run)
    # A load that lacked only the network, say, is tried again by the next build.
    fingerprint = None if load.was_hindered else admission.record.fingerprint()
    memo.put(_record_memo_key(build), fingerprint)
    return admission


def _result_of(build: CellBuild, admission: Admission, status: BuildStatus) -> CellResult:
    """Return a result with this status if the wheel was accepted, and a failed one otherwise."""
    findings = tuple(dict.fromkeys(admission.findings))
    log = build.directory.log
    load = admission.record.load
    if admission.accepted:
        return CellResult(
            build.cell, status, wheel=admission.path, log=log, findings=findings, load=load
        )
    findings = tuple(_explained_by_calls(build, finding) for finding in findings)
    codes = [finding.code for finding in findings if finding.severity == "error"]
    # The load is tried only if the audit has found no error.
    reason = f"the {'load' if load else 'audit'} found {comma_list(dict.fromkeys(codes))}"
    return CellResult(
        build.cell,
        "failed",
        reason=reason,
        rejected=admission.path,
        log=log,
        findings=findings,
        load=load,
    )


def _explained_by_calls(build: CellBuild, finding: Finding) -> Finding:
    """Give the audit's finding of no device code the cause that the compiler calls show."""
    if (finding.severity, finding.code) != ("error", "no-device-code"):
        return finding
    cause = why_no_device_code(build.cell, read_calls(build.directory.compiler_calls))
    return replace(finding, message=f"The artifact holds no device code. {cause}")


def _inputs_memo_key(build: CellBuild) -> object:
    """Name the memo that holds the inputs of this cell's last build."""
    return [str(build.matrix.path.resolve()), build.cell.id]


def _record_memo_key(build: CellBuild) -> object:
    """Name the memo that holds the build record, by all that its stamp and checks depend on."""
    source = build.source
    origin = [source.commit, source.dirty, source.digest]
    load_pins = repr(build.toolchain.locked.load)
    checks = [build.matrix.digest, load_pins, build.options.guards]
    return ["build record", build.inputs.key, origin, checks]
