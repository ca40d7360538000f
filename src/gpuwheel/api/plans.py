"""Plan a matrix, and turn each cell into the public `PlannedCell`, which holds only plain values.

`plan --json` is made from the same result, so it cannot disagree with it.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpuwheel.api.results import PlannedCell, PlannedExternal, PlannedGpu
from gpuwheel.checks.coverage import GpuCoverage
from gpuwheel.checks.plan import CellPlan, MatrixPlan, plan_matrix
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.externals import External
from gpuwheel.matrix.load import Matrix


def planned_cell_of(cell_plan: CellPlan) -> PlannedCell:
    """Describe a cell, and how it will serve each GPU that it promises."""
    cell = cell_plan.cell
    return PlannedCell(
        id=cell.id,
        label=cell.label,
        os=cell.os,
        arch=cell.arch,
        backend=cell.backend,
        version=str(cell.version) if cell.version else None,
        lt=cell.lt,
        targets=tuple(str(target) for target in cell.targets),
        python=cell.python,
        axes=dict(cell.axes),
        ops=tuple(op.name for op in cell.ops),
        gpus=tuple(_planned_gpu(coverage) for coverage in cell_plan.coverages),
    )


def planned_external_of(external: External) -> PlannedExternal:
    """Describe an external, and the wheels that are expected of it."""
    fields = external.summary()
    fields.update(files=external.settings.files, tags=external.settings.tags)
    return PlannedExternal(**fields)


def _planned_gpu(coverage: GpuCoverage) -> PlannedGpu:
    return PlannedGpu(
        gpu=str(coverage.gpu.chip),
        product=coverage.gpu.product or None,
        runs=coverage.choice.how,
        image=str(coverage.choice.image) if coverage.choice.image else None,
        driver=str(coverage.minimum_driver) if coverage.minimum_driver else None,
    )


def plan_with_runners(matrix: Matrix, cells: Sequence[Cell]) -> MatrixPlan:
    """Check these cells, and also their CI runners if the matrix has a [ci] table."""
    plan = plan_matrix(matrix, cells)
    if not matrix.has_ci_table:
        return plan
    # Writing pipelines takes much that a matrix without them need not wait for.
    from gpuwheel.release.ci.foresight import runner_findings

    return replace(plan, findings=[*plan.findings, *runner_findings(matrix, cells)])
