"""Run a shell, or one command, in the environment in which a cell is built."""

import contextlib
import logging
import shlex

from gpuwheel.build import steps
from gpuwheel.build.aftermath import kept_directory, restore_trees
from gpuwheel.build.context import BuildOptions, CellBuild
from gpuwheel.build.engines import open_engine
from gpuwheel.build.install_tree import cmake_commands
from gpuwheel.build.local import FRONT_END, front_end_options
from gpuwheel.build.preparing import CellPreparer
from gpuwheel.build.sources import ProjectSnapshots
from gpuwheel.build.workspace import Workspace
from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.progress import Progress
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.toolchains.cells import requests_for
from gpuwheel.toolchains.locking import Lock
from gpuwheel.wheelhouse.directories import Wheelhouse
from gpuwheel.wheelhouse.records import ArtifactKind

logger = logging.getLogger(__name__)


def run_shell(
    matrix: Matrix,
    cell: Cell,
    wheelhouse: Wheelhouse,
    options: BuildOptions,
    progress: Progress,
    *,
    script: str | None,
    terminal: bool,
) -> int:
    """Run a script, or else an interactive shell, and return its exit status.

    It works on a copy: of the trees that `build --keep` has saved if `options.keep` allows, and
    otherwise of the project. So nothing that is done in it lasts.
    """
    with contextlib.ExitStack() as cleanup:
        build = _prepare(matrix, cell, wheelhouse, options, progress, cleanup)
        steps.install_toolchain(build, build.report_line)
        jobs = options.budget.cores
        workspace = cleanup.enter_context(
            steps.open_workspace(build, jobs, build.report_line, "opening")
        )

        kept = kept_directory(matrix, cell)
        if options.keep and kept.exists():
            restore_trees(kept, workspace)
            progress.step(cell.id, "in a copy of the trees that the last build left")
        else:
            build.source.copy_to(workspace.project)
            progress.step(cell.id, "in a fresh copy of the project")
        workspace = cleanup.enter_context(steps.equipped(build, workspace))

        if script is not None:
            command = build.toolchain.shell(script, workspace.directory)
        else:
            for text in _what_a_build_runs(build, workspace):
                progress.step(cell.id, f"a build runs: {text}")
            command = build.toolchain.interactive_shell(cell.id)
        with build.engine.open_shell(workspace, command, terminal=terminal) as line:
            return process.interact(line.command, cwd=line.cwd, env=line.env)


def _prepare(
    matrix: Matrix,
    cell: Cell,
    wheelhouse: Wheelhouse,
    options: BuildOptions,
    progress: Progress,
    cleanup: contextlib.ExitStack,
) -> CellBuild:
    """Lock the cell's toolchain and copy its project, without touching the wheelhouse."""
    requests = requests_for(matrix, [cell], may_lock=not options.locked)
    lock = Lock(matrix)
    lock.check(requests, complete=options.locked)
    preparer = CellPreparer(
        matrix=matrix,
        wheelhouse=wheelhouse,
        options=options,
        progress=progress,
        engine=cleanup.enter_context(open_engine(options.engine)),
        lock=lock,
        requests=requests,
        snapshots=ProjectSnapshots(matrix, [wheelhouse.path], cleanup),
    )
    if reason := preparer.why_skipped(cell):
        raise GpuwheelError(f"{cell.id} cannot be built here", tip=reason)
    return preparer.lock_and_copy(cell)


def _what_a_build_runs(build: CellBuild, workspace: Workspace) -> list[str]:
    commands: list[process.Command] = [[FRONT_END, *front_end_options(workspace), "--wheel"]]
    if build.kind is ArtifactKind.ARCHIVE:
        commands = cmake_commands(workspace)[:-1]
    return [*workspace.before_build, *(shlex.join(map(str, command)) for command in commands)]
