"""Take what the wheelhouse and the cache already have, and copy the sources of the rest."""

import contextlib
import logging
from collections.abc import Callable, Mapping

from gpuwheel.build.context import CellBuild
from gpuwheel.build.preparing import CellPreparer
from gpuwheel.build.results import CellResult
from gpuwheel.build.sdist import needs_building
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheelhouse.directories import Wheelhouse
from gpuwheel.wheelhouse.records import ArtifactKind

logger = logging.getLogger(__name__)


def reuse_or_copy(
    builds: Mapping[str, CellBuild],
    reuse: Callable[[CellBuild], CellResult | None],
    preparer: CellPreparer,
) -> tuple[dict[str, CellBuild], dict[str, CellResult]]:
    """Return the builds, and the results of those that need no compiling, both by cell id.

    `reuse` gives such a result, if there is one. A project is copied only once it is known that
    something must be built from it. If the user has edited it by then, all of its cells start again
    from the copy, so that no two of them are made of different files.
    """
    builds = dict(builds)
    results: dict[str, CellResult] = {}
    pending = list(builds.values())
    while pending:  # A project is copied only once, so this ends.
        for build in pending:
            results.pop(build.cell.id, None)
            if result := reuse(build):
                results[build.cell.id] = result

        for build in _in_need_of_a_copy(builds, results, preparer.wheelhouse):
            # The build will meet the same error, and record it.
            with contextlib.suppress(GpuwheelError, OSError):
                preparer.snapshots.copy(build.cell)

        pending = []
        for build in builds.values():
            if preparer.snapshots.of(build.cell) is not build.source:
                logger.debug("%s: starting again, since its project has changed", build.name)
                pending.append(preparer.lock_and_copy(build.cell))
        builds |= {build.cell.id: build for build in pending}
    return builds, results


def _in_need_of_a_copy(
    builds: Mapping[str, CellBuild], results: Mapping[str, CellResult], wheelhouse: Wheelhouse
) -> list[CellBuild]:
    """Return, for each snapshot that is built from, one of its builds."""
    by_source = {}
    projects = set()
    for cell_id, build in builds.items():
        if cell_id not in results:
            by_source[build.source.copy] = build
        elif build.options.sdist and not build.options.shard and build.kind is ArtifactKind.WHEEL:
            # A project's sdist is built with its first cell.
            project = build.matrix.project_dir(build.cell)
            if project not in projects and needs_building(build, wheelhouse.sdist_directory):
                by_source[build.source.copy] = build
            projects.add(project)
    return list(by_source.values())
