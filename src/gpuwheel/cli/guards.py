"""`gpuwheel guards`: find the code that the preprocessor leaves out of some cells."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from gpuwheel.build.guarding import read_records
from gpuwheel.cli import options
from gpuwheel.cli.output import Output, shown
from gpuwheel.core.text import comma_list, counted
from gpuwheel.guards.report import Detail, GuardReport, guard
from gpuwheel.matrix.load import load_matrix
from gpuwheel.wheelhouse.directories import Wheelhouse


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        type=Path,
        nargs="*",
        metavar="PATH",
        help="the source files or directories to evaluate (default: the whole project)",
    )
    options.add_matrix(parser)
    options.add_wheelhouse(parser)
    parser.add_argument(
        "--regions",
        action="store_true",
        help="also show each region that differs between cells or targets",
    )
    parser.add_argument(
        "--undecided",
        action="store_true",
        help="show those regions, and the ones that are undecided in every cell",
    )


def run(args: Namespace, output: Output) -> int:
    matrix = load_matrix(args.matrix)
    wheelhouse = Wheelhouse(args.out)
    detail = _detail_wanted(args, output)
    report = guard(
        matrix,
        matrix.select(args.only),
        records=read_records(matrix, wheelhouse),
        paths=args.paths,
        leave_out=[wheelhouse.path],
        detail=detail,
    )
    findings = matrix.waive(report.findings)
    # Waiving turns a finding into a note, which then belongs at the end.
    findings.sort(key=lambda finding: ("error", "warning", "note").index(finding.severity))

    output.findings(findings)
    if findings:
        output.say()
    if detail in ("regions", "undecided"):
        for region in report.regions:
            output.say(_describe_region(region))
    output.say(_summary(report))
    if detail == "findings" and report.differing_count:
        output.say("--regions shows them.")
    return output.conclude(findings, functions=report.functions, regions=report.regions)


def _detail_wanted(args: Namespace, output: Output) -> Detail:
    if output.json:
        return "json"
    if args.undecided:
        return "undecided"
    return "regions" if args.regions else "findings"


def _summary(report: GuardReport) -> str:
    files = counted(report.file_count, "file")
    differ = counted(report.differing_count, "region differs", "regions differ")
    undecided = counted(report.undecided_count, "is undecided", "are undecided")
    return f"{files}: {differ} between cells or targets, and {undecided} in every cell."


def _describe_region(region: dict[str, Any]) -> str:
    lines = [f"{shown(Path(region['path']))}:{region['line']}: {region['directive']}"]
    for reason, cell_ids in region["reasons"].items():
        lines.append(f"  {reason}")
        lines.append(f"    in {comma_list(cell_ids)}")
    return "\n".join(lines) + "\n"
