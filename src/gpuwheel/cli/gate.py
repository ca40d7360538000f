"""`gpuwheel gate`: decide whether the wheelhouse may be released."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.cli import options
from gpuwheel.cli.evidence import describe_runs, show_runs
from gpuwheel.cli.externals import describe_judged, show_judged
from gpuwheel.cli.output import Output, shown
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import load_matrix
from gpuwheel.release.gate import CellVerdict, Verdict, judge, open_checkout, stage
from gpuwheel.release.gate.run import with_whole_bundles
from gpuwheel.release.publishing.limits import with_limits_checked
from gpuwheel.wheelhouse.directories import Wheelhouse


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument(
        "--stage",
        type=Path,
        metavar="DIR",
        help="if the gate passes, copy the files to publish into this directory",
    )


def run(args: Namespace, output: Output) -> int:
    """Print the verdict on each cell, and stage the files if all have passed."""
    _wheelhouse, verdict = judge_selection(args, publishing=bool(args.stage))
    rows = [[cell.state.cell.id, cell.status, _passed_on(cell)] for cell in verdict.cells]
    if rows:
        output.table(["Cell", "Gate", "Passed on"], rows)
    show_judged(output, verdict)
    show_runs(output, verdict)
    output.findings(verdict.findings)
    output.say(f"\n{verdict.summary}")

    staged = []
    if args.stage and verdict.passed:
        staged = stage(verdict, args.stage)
    elif args.stage and any(args.stage.glob("*")):
        output.say(f"Nothing was staged. Do not publish what {shown(args.stage)} already holds.")
    return output.conclude(
        verdict.findings,
        passed=verdict.passed,
        cells=[describe(cell) for cell in verdict.cells],
        externals=describe_judged(verdict),
        staged=[str(path) for path in staged],
    )


def add_selection(parser: ArgumentParser, *, packages: bool = True) -> None:
    """Add the options that say what to judge. `report` and `index` take them too."""
    options.add_matrix(parser)
    options.add_wheelhouse(parser, packages=packages)
    parser.add_argument(
        "--commit", metavar="SHA", help="compare with this commit, and not the working tree"
    )


def judge_selection(
    args: Namespace, *, publishing: bool = False, service: str | None = None
) -> tuple[Wheelhouse, Verdict]:
    """Judge what the options of `add_selection` name, and return that wheelhouse too.

    `service` is the CI service whose limits count, where the caller knows it.
    """
    with open_checkout(load_matrix(args.matrix), args.out, args.commit) as checkout:
        wheelhouse, patterns = options.selection(args, checkout.matrix)
        cells: Sequence[Cell]
        cells, externals = checkout.matrix.select_with_externals(patterns)
        if args.packages:
            return wheelhouse, judge(checkout, cells, wheelhouse)
        if publishing:
            cells = with_whole_bundles(checkout.matrix, cells)
        verdict = judge(checkout, cells, wheelhouse, externals)
        return wheelhouse, with_limits_checked(verdict, checkout.matrix, service)


def describe(verdict: CellVerdict) -> dict[str, object]:
    """Describe a cell's verdict for the JSON document."""
    artifact = verdict.state.artifact
    return {
        "id": verdict.state.cell.id,
        "status": verdict.status,
        "path": str(artifact.path) if artifact else None,
        "sha256": artifact.sha256 if artifact else None,
        "commit": artifact.record.source.commit if artifact else None,
        "load": artifact.record.load.status if artifact and artifact.record.load else None,
        "runs": describe_runs(verdict.state),
    }


def _passed_on(verdict: CellVerdict) -> str:
    places = Counter(run.place for run in verdict.state.current_runs if run.status == "passed")
    named = [place if runs == 1 else f"{place} ({runs} runs)" for place, runs in places.items()]
    return ", ".join(named) or "-"
