"""`gpuwheel index`: add the wheelhouse's wheels to a static package index."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from gpuwheel.cli import gate
from gpuwheel.cli.output import Output, shown
from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import Finding, has_errors
from gpuwheel.core.text import counted
from gpuwheel.matrix.load import load_matrix
from gpuwheel.release.index.publish import IndexOptions, publish
from gpuwheel.release.index.selector_sdist import selector_url, write_selectors


def add_arguments(parser: ArgumentParser) -> None:
    gate.add_selection(parser, packages=False)
    # An index holds only wheels, so there is no --packages.
    parser.set_defaults(packages=None)
    parser.add_argument(
        "--dest",
        type=Path,
        default=Path("index"),
        metavar="DIR",
        help="the directory of the index, which may hold earlier releases (default: index)",
    )
    parser.add_argument(
        "--no-gate", action="store_true", help="publish the wheels even if the gate refuses them"
    )
    parser.add_argument("--variants", action="store_true", help="also write PEP 825 variant wheels")
    parser.add_argument(
        "--files-url",
        default="",
        metavar="URL",
        help="link to the wheels at this URL, and keep them out of the index; needs --files-dest",
    )
    parser.add_argument(
        "--files-dest",
        type=Path,
        metavar="DIR",
        help="the directory in which to leave the wheels, for you to upload to --files-url",
    )
    parser.add_argument(
        "--selector-dest",
        type=Path,
        metavar="DIR",
        help="also write into this directory the small sdist for PyPI that picks the wheel",
    )


def run(args: Namespace, output: Output) -> int:
    """Run the gate, then publish, and print the path of each new file."""
    if bool(args.files_url) != bool(args.files_dest):
        raise InputError("--files-url and --files-dest go together", tip="Give both, or neither.")
    matrix = load_matrix(args.matrix)
    if args.selector_dest:
        selector_url(matrix)  # Without one, nothing is to be written.
    _wheelhouse, verdict = gate.judge_selection(args, publishing=True)
    if not verdict.passed and not args.no_gate:
        output.findings(verdict.findings)
        output.say(f"\n{verdict.summary} Nothing was published; --no-gate overrides that.")
        return output.conclude(verdict.findings, index=None, files=[], selectors=[])

    index_options = IndexOptions(
        directory=args.dest,
        with_variants=args.variants,
        files_url=args.files_url,
        files_directory=args.files_dest,
        matrix=matrix,
    )
    update = publish(verdict, index_options)
    added = [f"{file.folder}/{file.project}/{file.name}" for file in update.added]
    for name in added:
        output.say(name)
    if not has_errors(update.findings):
        output.say(f"{shown(args.dest)} has {counted(len(added), 'new file')}.")

    selectors = []
    if args.selector_dest and not has_errors(update.findings):
        selectors = write_selectors(verdict, matrix, args.selector_dest).paths
    for path in selectors:
        output.say(f"Upload {shown(path)} to PyPI once the index is served.")
    if selectors and not verdict.is_whole_matrix:
        output.say("It will never pick a wheel that --only has left out.")

    findings = [_at_most_a_warning(finding) for finding in verdict.findings] + update.findings
    return output.finish(
        findings, index=str(args.dest), files=added, selectors=[str(path) for path in selectors]
    )


def _at_most_a_warning(finding: Finding) -> Finding:
    """Soften an error of the gate, which --no-gate has overridden.

    What no waiver excuses, such as a damaged file, stays an error.
    """
    if finding.severity == "error" and finding.waivable:
        return replace(finding, severity="warning")
    return finding
