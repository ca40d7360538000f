"""`gpuwheel shell`: open the environment in which a cell is built."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from gpuwheel.build.budget import host_budget
from gpuwheel.build.context import BuildOptions
from gpuwheel.build.shell import run_shell
from gpuwheel.cli import options
from gpuwheel.cli.build import add_engine
from gpuwheel.cli.output import Output
from gpuwheel.cli.progress import LineProgress
from gpuwheel.core.errors import InputError
from gpuwheel.core.text import first_few
from gpuwheel.matrix.load import load_matrix
from gpuwheel.wheelhouse.directories import Wheelhouse


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("cell", metavar="CELL", help="a cell's id, or a pattern that matches one")
    parser.add_argument(
        "-m", "--matrix", type=Path, metavar="FILE", help="the matrix (default: as for `build`)"
    )
    options.add_wheelhouse(parser)
    add_engine(parser)
    parser.add_argument(
        "-c", "--command", metavar="SCRIPT", help="run this in place of an interactive shell"
    )
    parser.add_argument(
        "--fresh",
        action="store_true",
        help="start from the project as it is now, even if `build --keep` has kept a tree",
    )


def run(args: Namespace, output: Output) -> int:
    """Run the shell, and return its exit status."""
    if args.json:
        raise InputError("a shell's output is its own, so there is no JSON", tip="Drop --json.")
    matrix = load_matrix(args.matrix)
    cells = matrix.select([args.cell])
    if len(cells) > 1:
        tip = f"Name one of them: {first_few([cell.id for cell in cells])}."
        raise InputError(f"'{args.cell}' matches {len(cells)} cells", tip=tip)
    build_options = BuildOptions(
        engine=args.engine,
        use_cache=True,
        locked=options.in_ci(),
        guards=False,
        cells_were_named=True,
        sdist=False,
        keep=not args.fresh,
        object_store=None,
        budget=host_budget(),
    )
    return run_shell(
        matrix,
        cells[0],
        Wheelhouse(args.out),
        build_options,
        LineProgress(output.errors, verbose=False),
        script=args.command,
        terminal=sys.stdin.isatty() and sys.stdout.isatty(),
    )
