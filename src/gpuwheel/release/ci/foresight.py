"""Say what would stop a pipeline, before any runner starts. All of it is warnings and notes."""

import logging
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.checks.plan import foresee_build
from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import Finding
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.repository import repository_root
from gpuwheel.release.ci.hosted_runners import hosted_runner
from gpuwheel.release.ci.runner_fitness import check_runners
from gpuwheel.release.ci.services import SERVICES

logger = logging.getLogger(__name__)


def findings_before_running(matrix: Matrix, service_name: str) -> list[Finding]:
    """Return what `ci` reports of the cells' toolchains, file names and runners, after waivers."""
    findings = [*foresee_build(matrix, matrix.cells), *check_runners(matrix, service_name)]
    return matrix.waive(findings)


def runner_findings(matrix: Matrix, cells: Sequence[Cell]) -> list[Finding]:
    """Return what `plan` reports of these cells' runners, after waivers.

    A matrix does not name its CI service. Unless the repository or the runners' labels tell it,
    only a cell that every service would fail is reported.
    """
    in_use = _services_in_use(matrix)
    try:
        by_service = [list(check_runners(matrix, name)) for name in in_use or SERVICES]
    except InputError as error:
        logger.debug("The runners are not judged, as `plan` reports a fault already: %s", error)
        return []

    cell_ids = {cell.id for cell in cells}
    if not in_use:
        for findings in by_service:
            cell_ids &= {str(finding.cell) for finding in findings}
        by_service = by_service[:1]
    reported = [each for findings in by_service for each in findings if each.cell in cell_ids]
    return matrix.waive(dict.fromkeys(reported))


def _services_in_use(matrix: Matrix) -> list[str]:
    """Name the services that have a pipeline of gpuwheel's, or else whose runners are named."""
    top = repository_root(matrix.path.parent) or Path()
    with_pipeline = []
    for name, service in SERVICES.items():
        path = top / service.directory / service.file_name
        if path.is_file() and b"gpuwheel" in path.read_bytes():
            with_pipeline.append(name)
    if with_pipeline:
        return with_pipeline
    named = [*matrix.ci.runners.values(), *(override.runner for override in matrix.ci.override)]
    return [
        name for name in SERVICES if any(hosted_runner(name, labels) for labels in named if labels)
    ]
