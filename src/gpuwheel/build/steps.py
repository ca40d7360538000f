"""The steps that the builds of wheels, archives and sdists have in common."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpuwheel._version import __version__
from gpuwheel.build.aftermath import copy_masked, save_back_end_logs
from gpuwheel.build.cache_entries import CachedFile
from gpuwheel.build.context import CellBuild
from gpuwheel.build.diagnosis import build_log
from gpuwheel.build.downloads.offering import with_downloads
from gpuwheel.build.pretended_gpus.installing import with_pretended_gpus
from gpuwheel.build.shim.calls import watching
from gpuwheel.build.shim.installing import with_shim
from gpuwheel.build.shim.rules import FirstWarning
from gpuwheel.build.slots import expected_memory_of, with_slots
from gpuwheel.build.variables import build_variables, config_settings
from gpuwheel.build.workspace import Workspace, workspace_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import remove_tree
from gpuwheel.core.findings import Finding
from gpuwheel.core.process import Log
from gpuwheel.core.text import counted, human_size
from gpuwheel.matrix.cell import Cell
from gpuwheel.project.pyproject import read_pyproject
from gpuwheel.project.snapshot import SnapshotCopy
from gpuwheel.toolchains import images_torch, probe
from gpuwheel.toolchains.toolchain import passed_variables
from gpuwheel.wheelhouse.provenance import SourceFiles, read_source, wheel_provenance
from gpuwheel.wheelhouse.records import Provenance, RecordedOp, RecordedSource, Stamp

logger = logging.getLogger(__name__)

# By the snapshot's copy, which no other snapshot has. It need not have been made.
_SOURCE_FILES: dict[SnapshotCopy, SourceFiles] = {}


def open_log(build: CellBuild) -> contextlib.AbstractContextManager[Log]:
    """Start the build's log. A failure within the block is raised with its cause from that log."""
    settings = build.cell.settings
    # These would not explain this build.
    remove_tree(build.directory.back_end_logs)
    build.directory.compiler_calls.unlink(missing_ok=True)
    return build_log(
        build.directory.log,
        calls=build.directory.compiler_calls,
        on_line=build.report_line,
        secrets=passed_variables(settings.pass_env).values(),
        timeout=settings.timeout,
    )


def install_toolchain(build: CellBuild, log: Log) -> None:
    """Install the locked toolchain into the cache, unless it is there already."""
    toolchain = build.toolchain
    logger.debug("%s: using the toolchain at %s", build.name, toolchain.root)
    if not toolchain.is_installed:
        build.report_step(f"installing the toolchain {toolchain.locked.name}")
    toolchain.install(build.source, log)


@contextlib.contextmanager
def open_workspace(
    build: CellBuild, jobs: int, log: Log, doing: str = "building"
) -> Iterator[Workspace]:
    """Yield an empty workspace with the cell's environment. The toolchain must be installed.

    The build gets fewer than `jobs` if its recorded compiles would not fit into memory.
    """
    settings = build.cell.settings
    expected = expected_memory_of(build)
    most_jobs = jobs
    jobs = expected.jobs_within(build.options.budget, most_jobs)
    jobs_text = counted(jobs, "job")
    if jobs < most_jobs:
        jobs_text += f", since its compiles have taken about {human_size(expected.typical)} each"
        log(f"gpuwheel: {jobs_text}, and all may take {human_size(build.options.budget.memory)}")

    with workspace_directory(
        build.toolchain, fixed_paths=build.fixed_paths, on_wait=build.report_step
    ) as directory:
        build.report_step(f"{doing} ({build.engine.name}, {jobs_text})")
        logger.debug(
            "%s: building in %s, fixed paths: %s", build.name, directory, build.fixed_paths
        )
        workspace = Workspace(
            directory=directory,
            fixed_paths=build.fixed_paths,
            toolchain=build.toolchain,
            log=log,
            before_build=settings.before_build,
            timeout=settings.timeout,
            secrets=passed_variables(settings.pass_env),
            subdirectory=build.source.subdirectory,
        )
        build_tree = workspace.container_path(workspace.build_tree)
        back_end = read_pyproject(build.source.folder / build.source.subdirectory).build_backend
        workspace = replace(
            workspace,
            variables=build_variables(build.cell, build.toolchain, jobs, build_tree),
            config_settings=config_settings(
                build.cell, build.toolchain, back_end, jobs, build_tree
            ),
        )
        with with_slots(build, workspace, expected) as ready:
            yield ready


@contextlib.contextmanager
def equipped(build: CellBuild, workspace: Workspace) -> Iterator[Workspace]:
    """Yield the workspace with its downloads, its pretended GPUs and the compiler shim.

    The project must have been copied.
    """
    workspace = with_shim(workspace, build.cell, build.engine.run_python)
    workspace = with_pretended_gpus(workspace, build.cell)
    downloads = build.cell.settings.downloads
    with with_downloads(workspace, downloads, in_container=build.engine.is_container) as ready:
        yield ready


@contextlib.contextmanager
def saving_logs(build: CellBuild, workspace: Workspace) -> Iterator[None]:
    """If the block fails, copy the back end's own logs into the wheelhouse."""
    try:
        yield
    except GpuwheelError:
        save_back_end_logs(workspace, build.directory.back_end_logs)
        raise


@contextlib.contextmanager
def watching_compilers(build: CellBuild, workspace: Workspace) -> Iterator[None]:
    """Warn at once of a compile that ignores the cell's targets, and save the record of calls."""

    def warn(finding: Finding) -> None:
        (finding,) = build.matrix.waive([finding])
        if not finding.waived:
            workspace.log(f"gpuwheel: warning: {finding.code}: {finding.message}")
            build.progress.warn(build.name, f"{finding.code}: {finding.message}")

    try:
        with watching(workspace.call_record, FirstWarning(build.cell, warn)):
            yield
    finally:
        # The record is JSON, in which a secret may have escapes.
        secrets = [json.dumps(value)[1:-1] for value in workspace.secrets.values()]
        with contextlib.suppress(OSError):
            copy_masked(workspace.call_record, build.directory.compiler_calls, secrets)


def probe_toolchain(build: CellBuild, workspace: Workspace) -> dict[str, str]:
    """Return the versions of the toolchain's compilers, for the stamp.

    A toolchain that gpuwheel did not put together is asked what it really holds, and is refused if
    that is not the cell's toolkit version.
    """
    known_facts = build.toolchain.describe() | build.toolchain.host_facts()
    if not build.toolchain.traits.must_be_probed:
        return known_facts
    printed = build.engine.run_python(workspace, probe.script_for(build.cell))
    probed_facts = probe.facts_of(build.cell, printed)
    logger.debug("%s: the toolchain reports %s", build.name, probed_facts)
    probe.check_version(build.cell, probed_facts)
    if build.cell.uses_images_torch:
        python = build.toolchain.request.python
        images_torch.check_image(build.cell, python, probe.lines_of(printed))
        del known_facts["python"]  # The locked one runs only gpuwheel's own tools.
    return probed_facts | known_facts


def source_files(build: CellBuild) -> SourceFiles:
    """Describe the copy that a build is given, once for all the cells that share it."""
    copy = build.source.copy
    if copy not in _SOURCE_FILES:
        root = build.matrix.source_root(build.cell)
        wheelhouse = build.directory.path.parent
        _SOURCE_FILES[copy] = read_source(
            build.source, root, build.matrix.path, wheelhouse, build.source.git_state
        )
    return _SOURCE_FILES[copy]


def make_stamp(
    build: CellBuild,
    cached: CachedFile,
    provenance_of: Callable[[Cell, SourceFiles, str], Provenance] = wheel_provenance,
) -> Stamp:
    """Describe where an artifact comes from: its cell, its toolchain and its source."""
    source = build.source
    operations = {}
    for op in build.cell.ops:
        requires = [str(target) for target in op.requires]
        operations[op.name] = RecordedOp(symbol=op.symbol, stub=op.stub, requires=requires)
    return Stamp(
        gpuwheel=__version__,
        cell=build.cell.summary(),
        toolchain=cached.toolchain_facts,
        source=RecordedSource(commit=source.commit, dirty=source.dirty, digest=source.digest),
        operations=operations,
        provenance=provenance_of(build.cell, source_files(build), build.toolchain.locked.digest),
    )
