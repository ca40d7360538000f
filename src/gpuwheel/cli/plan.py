"""`gpuwheel plan`: show a matrix's cells, and what is wrong with them before they are built."""

from argparse import ArgumentParser, Namespace

from gpuwheel.api.plans import plan_with_runners, planned_cell_of
from gpuwheel.checks.external.plan import plan_externals
from gpuwheel.checks.plan import CellPlan, MatrixPlan
from gpuwheel.cli import options
from gpuwheel.cli.externals import show_planned
from gpuwheel.cli.output import Output
from gpuwheel.core.text import comma_list, counted
from gpuwheel.matrix.load import Matrix, load_matrix

_IN_THE_TABLE = {"native": "native", "jit": "JIT", "none": "nothing"}


def add_arguments(parser: ArgumentParser) -> None:
    options.add_matrix(parser)


def run(args: Namespace, output: Output) -> int:
    matrix = load_matrix(args.matrix)
    cells, externals = matrix.select_with_externals(args.only)
    plan = plan_with_runners(matrix, cells)
    findings = plan.findings + plan_externals(matrix, externals)
    if output.json:
        waivers = [
            {"code": waiver.code, "match": waiver.match.text, "reason": waiver.reason}
            for waiver in matrix.waivers
        ]
        return output.finish(
            findings,
            cells=_cells_as_json(plan),
            waivers=waivers,
            externals=[external.summary() for external in externals],
        )
    _show(output, matrix, plan)
    show_planned(output, externals)
    return output.finish(findings)


def _show(output: Output, matrix: Matrix, plan: MatrixPlan) -> None:
    rows = [row for cell_plan in plan.cells for row in _rows_of(cell_plan)]
    if rows:
        output.table(["Cell", "Runs", "Driver", "Promised GPUs"], rows)
    output.say(f"\n{counted(len(plan.cells), 'cell')}")
    for waiver in matrix.waivers:
        output.say(f"{waiver.code} is waived for {waiver.match.text}: {waiver.reason}")


def _rows_of(cell_plan: CellPlan) -> list[list[str]]:
    """Make a row for each group of a cell's GPUs that run in the same way on the same driver."""
    if not cell_plan.coverages:
        return [[cell_plan.cell.id, "native", "-", "(CPU)"]]

    groups: dict[tuple[str, str], list[str]] = {}
    for coverage in cell_plan.coverages:
        runs = _IN_THE_TABLE[coverage.choice.how]
        driver = f">= {coverage.minimum_driver}" if coverage.minimum_driver else "-"
        gpu = str(coverage.gpu)
        if coverage.choice.how == "jit":
            gpu += f" from {coverage.choice.image}"
        groups.setdefault((runs, driver), []).append(gpu)

    rows = [["", runs, driver, comma_list(gpus)] for (runs, driver), gpus in groups.items()]
    rows[0][0] = cell_plan.cell.id
    return rows


def _cells_as_json(plan: MatrixPlan) -> list[dict[str, object]]:
    """Describe each cell with the fields of the public API's `PlannedCell`."""
    documents = []
    for cell_plan in plan.cells:
        planned = planned_cell_of(cell_plan)
        documents.append(vars(planned) | {"gpus": [vars(gpu) for gpu in planned.gpus]})
    return documents
