"""One run of `gpuwheel build`. `build_matrix` shows every step, in order."""

import contextlib
import logging
import sys
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.build import first_steps, guarding, rules
from gpuwheel.build.cell import attempt_cell, reuse_cell
from gpuwheel.build.context import BuildOptions, CellBuild
from gpuwheel.build.engines import BuildEngine, open_engine
from gpuwheel.build.local import LocalEngine
from gpuwheel.build.preparing import CellPreparer
from gpuwheel.build.results import CellResult
from gpuwheel.build.reusing import reuse_or_copy
from gpuwheel.build.sdist import build_sdist
from gpuwheel.build.shards.run import attempt_shard, skip_if_cached
from gpuwheel.build.side_by_side import compile_side_by_side
from gpuwheel.build.sources import ProjectSnapshots
from gpuwheel.checks.plan import plan_matrix
from gpuwheel.core.errors import EngineError, GpuwheelError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.progress import Progress
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.toolchains import load_pins
from gpuwheel.toolchains.cells import requests_for
from gpuwheel.toolchains.host import why_not_buildable
from gpuwheel.toolchains.isolation import lacks_without_engine
from gpuwheel.toolchains.locked_torch import check_torch_build
from gpuwheel.toolchains.locking import Lock
from gpuwheel.wheelhouse.directories import Wheelhouse
from gpuwheel.wheelhouse.records import ArtifactKind

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class BuildReport:
    """All that one run built and found."""

    engine: str
    cells: list[CellResult]
    sdists: list[Path]
    bundles: list[Path]
    findings: list[Finding]
    """Every finding, including those of `cells`."""


class RunFindings:
    """The findings of a run, with the matrix's waivers applied to each as it is added."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self.all: list[Finding] = []

    def add(self, findings: Iterable[Finding]) -> None:
        self.all += self._matrix.waive(findings)

    def first_error(self, cell: Cell) -> Finding | None:
        """Return the first error in a cell that no waiver has excused."""
        for finding in self.all:
            if finding.cell == cell.id and finding.severity == "error":
                return finding
        return None


def build_matrix(
    matrix: Matrix,
    cells: tuple[Cell, ...],
    wheelhouse: Wheelhouse,
    options: BuildOptions,
    progress: Progress,
) -> BuildReport:
    """Check, lock and build these cells, and then their sdists and bundles.

    A cell that fails stops no other. This raises only for a fault of the whole run, such as a stale
    lock or an engine that does not answer. With `options.shard` it makes no artifact.
    """
    findings = RunFindings(matrix)
    with contextlib.ExitStack() as cleanup:
        # Check all that can be checked without compiling.
        findings.add(plan_matrix(matrix, cells, for_build=True).findings)
        host_cells = [cell for cell in cells if not why_not_buildable(cell)]
        requests = requests_for(matrix, host_cells, may_lock=not options.locked)
        lock = Lock(matrix)
        lock.check(requests, complete=options.locked)
        findings.add(rules.check_lock(lock, requests))
        for cell_id, request in requests.items():
            if locked := lock.find(request):
                findings.add(load_pins.check_complete(cell_id, locked, request))
        outputs = _output_paths(matrix, wheelhouse, options)
        snapshots = ProjectSnapshots(matrix, outputs, cleanup, use_cache=options.use_cache)
        guards = guarding.RunGuards(matrix, wheelhouse, snapshots)
        if options.guards:
            findings.add(guards.check_before_building(host_cells))

        # Choose the engine, which decides what else can be built here.
        engine = cleanup.enter_context(open_engine(options.engine if requests else "local"))
        preparer = CellPreparer(
            matrix=matrix,
            wheelhouse=wheelhouse,
            options=options,
            progress=progress,
            engine=engine,
            lock=lock,
            requests=requests,
            snapshots=snapshots,
        )
        buildable_cells = [cell for cell in cells if not preparer.why_skipped(cell)]
        findings.add(rules.check_projects(matrix, buildable_cells))

        # Lock each cell's toolchain and hash its source.
        builds: dict[str, CellBuild] = {}
        results: dict[str, CellResult] = {}
        for cell in cells:
            prepared = preparer.prepare(cell, findings.first_error(cell))
            if isinstance(prepared, CellBuild):
                # Only the lock tells which build of PyTorch the index has.
                findings.add(check_torch_build(cell, prepared.toolchain.locked))
                if error := findings.first_error(cell):
                    prepared = preparer.prepare(cell, error)
            if isinstance(prepared, CellBuild):
                builds[cell.id] = prepared
            else:
                results[cell.id] = prepared

        # Take what the wheelhouse or the cache already has, and copy the sources of the rest.
        reuse = skip_if_cached if options.shard else reuse_cell
        builds, reused = reuse_or_copy(builds, reuse, preparer)
        results |= reused
        to_compile = {cell_id: build for cell_id, build in builds.items() if cell_id not in reused}

        # This is the only moment at which `--engine auto` may give up on containers.
        if options.engine == "auto" and (warning := _check_engine(engine, to_compile.values())):
            findings.add([warning])
            engine = LocalEngine()
            to_compile = _move_to_engine(to_compile, engine)
            builds |= to_compile

        first_steps.announce_downloads(to_compile.values(), progress)
        if options.guards:
            compiling = [build.cell for build in to_compile.values()]
            guards.warn_before_compiling(compiling, progress)

        # Compile the rest, and then one sdist for each project.
        to_compile = first_steps.smallest_download_first(to_compile)
        first_steps.install_first_toolchain(to_compile.values())
        results |= _compile(to_compile, options)
        cell_results = [results[cell.id] for cell in cells]
        for result in cell_results:
            findings.add(result.findings)
        if options.shard:
            findings.add(_close_run(cell_results, options))
            return BuildReport(
                engine=engine.name, cells=cell_results, sdists=[], bundles=[], findings=findings.all
            )
        sdists = []
        if options.sdist:
            sdists = _build_sdists(builds.values(), results, wheelhouse, findings)

    # Finish with what concerns all the wheels together.
    if options.guards:
        findings.add(guards.warnings_and_notes(cells))
    bundles = []
    if matrix.bundle:
        from gpuwheel.build.bundling import make_bundles  # Only bundles need what it imports.

        bundle_report = make_bundles(
            matrix, matrix.bundle, cells, wheelhouse, use_cache=options.use_cache
        )
        bundles = bundle_report.bundles
        findings.add(bundle_report.findings)
    else:
        findings.add(rules.check_wheel_names(cell_results))
    findings.add(rules.check_renamed_wheels(matrix, cell_results))
    findings.add(_close_run(cell_results, options))

    return BuildReport(
        engine=engine.name,
        cells=cell_results,
        sdists=sdists,
        bundles=bundles,
        findings=findings.all,
    )


def _compile(builds: dict[str, CellBuild], options: BuildOptions) -> dict[str, CellResult]:
    """Build these cells or their shards, here or on Slurm, and return the results by cell id."""
    if options.slurm and builds:
        from gpuwheel.build.slurm.run import compile_on_slurm  # Most runs need not import it.

        return compile_on_slurm(builds, options.slurm, _cache_group)
    attempt = attempt_shard if options.shard else attempt_cell
    return compile_side_by_side(builds, options.budget, _cache_group, attempt)


def _close_run(results: list[CellResult], options: BuildOptions) -> list[Finding]:
    """Trim the compile cache, and return what concerns the run as a whole."""
    findings: list[Finding] = []
    if not options.cells_were_named:
        findings += rules.check_anything_was_buildable(results)
    if options.object_store:
        options.object_store.trim()
        findings += rules.check_shared_cache(options.object_store)
    return findings


def _output_paths(matrix: Matrix, wheelhouse: Wheelhouse, options: BuildOptions) -> list[Path]:
    """List the directories that a run writes to.

    Those within the wheelhouse are named too, since the wheelhouse may be the project's directory.
    """
    paths = [wheelhouse.path, wheelhouse.sdist_directory.path]
    paths += [wheelhouse.directory(cell.id).path for cell in matrix.cells]
    if options.object_store:
        paths.append(options.object_store.directory)
    return paths


def _can_leave_container(build: CellBuild) -> bool:
    """Tell whether a build is to run in a container, but could also run without one."""
    return build.engine.is_container and not lacks_without_engine(build.toolchain.traits)


def _check_engine(engine: BuildEngine, to_compile: Iterable[CellBuild]) -> Finding | None:
    """Return a warning if the engine cannot start a container and cells can do without one.

    An engine can answer and still start nothing, as inside another container. Finding out takes a
    container, so it is done only if the answer would change how some cell is built.
    """
    if not any(_can_leave_container(build) for build in to_compile):
        return None
    try:
        engine.check_can_start()
    except EngineError as error:
        logger.debug("using the local engine, since %s", error)
        return Finding("warning", "engine-unusable", f"Built with the local engine, since {error}")
    return None


def _move_to_engine(builds: dict[str, CellBuild], engine: BuildEngine) -> dict[str, CellBuild]:
    """Move builds out of containers. Those whose toolchain needs one stay, and will fail there."""
    return {
        cell_id: build.with_engine(engine) if _can_leave_container(build) else build
        for cell_id, build in builds.items()
    }


def _cache_group(build: CellBuild) -> Hashable:
    """Return a value that is equal for builds that should wait for the first among them."""
    cell = build.cell
    uses_sccache = build.options.object_store is not None
    if not build.fixed_paths:
        # These builds take turns anyway. On Windows that is because only one server at a time can
        # use sccache's directory, and otherwise because a toolchain has only one workspace.
        if sys.platform == "win32" and uses_sccache:
            return "sccache"
        return build.toolchain.key
    if not uses_sccache or not build.may_reuse:
        return cell.id

    compilers = (cell.os, cell.backend, cell.toolkit, cell.compiler, cell.toolchain)
    return (build.source.content, compilers, cell.targets, cell.axes, cell.torch_choice)


def _build_sdists(
    builds: Iterable[CellBuild],
    results: dict[str, CellResult],
    wheelhouse: Wheelhouse,
    findings: RunFindings,
) -> list[Path]:
    """Build one sdist for each project, with the first of its cells that gave a wheel."""
    build_of_project: dict[Path, CellBuild] = {}
    for build in builds:
        result = results[build.cell.id]
        if build.kind is ArtifactKind.WHEEL and (result.wheel or result.rejected):
            build_of_project.setdefault(build.matrix.project_dir(build.cell), build)

    directory = wheelhouse.sdist_directory
    sdists = []
    for build in build_of_project.values():
        try:
            sdists.append(build_sdist(build, directory))
        except (GpuwheelError, OSError) as error:
            where = Location(directory.log)
            findings.add([Finding("error", "sdist-failed", str(error), where=where)])
            build.progress.done("sdist", "failed")
    return sdists
