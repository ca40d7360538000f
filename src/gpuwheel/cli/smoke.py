"""`gpuwheel smoke`: run the smoke tests, pack them into a kit, or import or withdraw evidence."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from gpuwheel.cli import options
from gpuwheel.cli.output import Output, shown
from gpuwheel.cli.progress import showing_progress
from gpuwheel.core.errors import InputError
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.load import load_matrix
from gpuwheel.matrix.values import parse_python
from gpuwheel.runners.engines import ENGINE_NAMES
from gpuwheel.smoke.payload.junit import write_junit
from gpuwheel.smoke.payload.main import add_mode_options
from gpuwheel.smoke.payload.results import SmokeResult
from gpuwheel.smoke.payload.verdict import describe_omissions
from gpuwheel.smoke.places.table import PLACES
from gpuwheel.smoke.run import DEFAULT_TIMEOUT, Smoke, SmokeReport, StoredEvidence
from gpuwheel.wheelhouse.evidence_records import Evidence
from gpuwheel.wheelhouse.evidence_store import withdraw

_MOST_TESTS_SHOWN = 5


def add_arguments(parser: ArgumentParser) -> None:
    options.add_matrix(parser)
    options.add_wheelhouse(parser, packages=True)
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--on",
        action="append",
        metavar="WHERE",
        help=f"where to run the tests: {comma_list(PLACES)}; repeatable (default: local)",
    )
    action.add_argument(
        "--kit",
        type=Path,
        metavar="FILE",
        help="instead of testing, pack the wheels and tests into a file to run on a GPU machine",
    )
    action.add_argument(
        "--import",
        dest="evidence",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="instead of testing, store the evidence that a kit wrote",
    )
    action.add_argument(
        "--withdraw",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="instead of testing, withdraw the failed results in these evidence files",
    )
    parser.add_argument(
        "--reason", metavar="TEXT", help="why the results are withdrawn; the report shows it"
    )
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="X.Y",
        help="a Python version to pack the kit for; repeatable (default: this one and the build's)",
    )
    parser.add_argument(
        "--self-contained",
        action="store_true",
        help="also pack large packages, such as NVIDIA's libraries and PyTorch, into the kit",
    )
    parser.add_argument(
        "--timeout",
        type=int,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"the time limit for one wheel's tests on one device (default: {DEFAULT_TIMEOUT})",
    )
    parser.add_argument(
        "--image", metavar="REF", help="the container image to test in; it must have python3"
    )
    parser.add_argument(
        "--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML"
    )
    add_mode_options(parser)
    options.add_verbose(parser)


def run(args: Namespace, output: Output) -> int:
    if args.withdraw:
        return _withdraw(args.withdraw, args.reason, output)
    if args.reason is not None:
        raise InputError("--reason needs --withdraw")

    matrix = load_matrix(args.matrix)
    pythons = [parse_python(version) for version in args.python]
    wheelhouse, only = options.selection(args, matrix)
    places = list(dict.fromkeys(args.on or ["local"]))
    if args.image and not any(place in ENGINE_NAMES for place in places):
        choices = " or ".join(f"--on {engine}" for engine in ENGINE_NAMES)
        raise InputError(f"--image needs {choices}")

    with showing_progress(output, verbose=args.verbose) as progress:
        smoke = Smoke(
            matrix=matrix,
            only=only,
            wheelhouse=wheelhouse,
            timeout=args.timeout,
            modes=tuple(sorted(set(args.modes))),
            progress=progress,
        )
        if args.kit:
            report = smoke.pack(args.kit, pythons, self_contained=args.self_contained)
        elif args.evidence:
            report = smoke.import_evidence(args.evidence)
        else:
            report = smoke.run(places, args.image)

    if args.junit and not args.kit:
        results = [SmokeResult.from_json(stored.evidence.as_json()) for stored in report.results]
        write_junit(args.junit, results)
    _show(report, output)
    return output.finish(
        report.findings,
        kit=str(report.kit) if report.kit else None,
        results=[
            stored.evidence.as_json() | {"path": str(stored.path)} for stored in report.results
        ],
    )


def _withdraw(paths: list[Path], reason: str | None, output: Output) -> int:
    """Put a withdrawal beside each of the evidence files."""
    if reason is None:
        raise InputError("--withdraw needs --reason", tip="Say why the failure does not count.")
    withdrawals = withdraw(paths, reason)
    for path in withdrawals:
        output.say(f"Wrote {shown(path)}.")
    return output.finish([], kit=None, results=[], withdrawals=[str(path) for path in withdrawals])


def _show(report: SmokeReport, output: Output) -> None:
    """Say how to use the kit, or print a table of the results."""
    if report.kit:
        output.say(f"Wrote {shown(report.kit)} ({report.kit.stat().st_size / 1e6:.0f} MB).")
        output.say(f"On the GPU machine: python3 {report.kit.name}")
        output.say("Then, here:         gpuwheel smoke --import evidence.json")
    if report.results:
        rows = [_table_row(stored) for stored in report.results]
        output.table(["Cell", "Result", "Device", "Routes", "Evidence"], rows)
    for stored in report.results:
        _show_omissions(stored.evidence, output)


def _show_omissions(result: Evidence, output: Output) -> None:
    """Count a run's skips, xfails and deselections, and name the first few."""
    counts = describe_omissions(result.tests)
    if not counts:
        return
    output.say(f"{result.cell} on {result.place}: {counts}")
    cases = [case for case in result.tests_not_passed if case.outcome not in ("failed", "not-run")]
    for case in cases[:_MOST_TESTS_SHOWN]:
        reason = " ".join(case.message.split())
        output.say(f"  {case.outcome} {case.name}" + (f": {reason}" if reason else ""))
    if len(cases) > _MOST_TESTS_SHOWN:
        output.say(f"  and {len(cases) - _MOST_TESTS_SHOWN} more, which the evidence lists")


def _table_row(stored: StoredEvidence) -> list[str]:
    result = stored.evidence
    device = f"- ({result.combination})" if result.combination else "-"
    if result.device:
        device = result.place
        if result.device.driver:
            device += f", driver {result.device.driver}"
    routes = {route for operation in result.ops.values() for route in operation.routes}
    return [result.cell, result.status, device, " ".join(sorted(routes)) or "-", shown(stored.path)]
