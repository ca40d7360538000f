"""`gpuwheel lock`: pin every file of every toolchain, or check that the pins are current."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from gpuwheel.cli import options
from gpuwheel.cli.output import Output, plain, shown
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix, load_matrix
from gpuwheel.toolchains.cells import lock_toolchains, read_toolchains
from gpuwheel.toolchains.locking import LockError
from gpuwheel.toolchains.toolchain import Toolchain


def add_arguments(parser: ArgumentParser) -> None:
    options.add_matrix(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--upgrade",
        action="store_true",
        help="move every pin to the newest version, even where the lock is current",
    )
    mode.add_argument(
        "--complete",
        action="store_true",
        help="add what an older lock lacks, and keep the toolchains' pins",
    )
    mode.add_argument(
        "--check",
        action="store_true",
        help="change nothing, and fail if the lock is not current",
    )


def run(args: Namespace, output: Output) -> int:
    matrix = load_matrix(args.matrix)
    cells = matrix.select(args.only)
    if args.check:
        report = read_toolchains(matrix, cells)
        _require_lock(matrix, cells)
    else:
        report = lock_toolchains(matrix, cells, upgrade=args.upgrade, complete=args.complete)

    rows = []
    cells_as_json = []
    for cell_id, toolchain in report.toolchains.items():
        rows.append(_row(cell_id, toolchain))
        described: dict[str, object] = {"id": cell_id, "toolchain": toolchain.describe()}
        other = report.elsewhere.get(cell_id)
        if other:
            platform = other.request.platform
            rows.append(_row(f"  on {platform}", other))
            described["other_host"] = {"platform": platform, "toolchain": other.describe()}
        cells_as_json.append(described)
    if rows or not report.failures:
        output.table(["Cell", "Compiler", "nvcc", "Python"], rows)
    if not matrix.lock_path.exists() and not cells:
        output.say("\nThere is no cell, so no lock is needed.")
    elif not report.failures:
        output.say(f"\n{shown(matrix.lock_path)} is current.")

    findings = matrix.waive(report.findings)
    output.findings(findings)
    _print_failures(report.failures, output)
    status = output.conclude(
        [*report.failures, *findings], lock=str(matrix.lock_path), cells=cells_as_json
    )
    if any(failure.code == InputError.code for failure in report.failures):
        return InputError.exit_status
    return status


def _require_lock(matrix: Matrix, cells: Sequence[Cell]) -> None:
    """Refuse a lock that does not exist, even if none of the cells has a toolchain to put in it."""
    if cells and not matrix.lock_path.exists():
        tip = f"Run `gpuwheel lock -m {shlex.quote(str(matrix.path))}` and commit the lock."
        raise LockError("there is no lock", tip=tip, where=Location(matrix.lock_path))


def _row(title: str, toolchain: Toolchain) -> list[str]:
    facts = toolchain.describe()
    # Where the lock does not tell the compiler, the kind of toolchain stands in for it.
    compiler = facts.get("compiler", facts["kind"])
    return [title, compiler, facts.get("nvcc", "-"), facts["python"]]


def _print_failures(failures: Sequence[Finding], output: Output) -> None:
    """Print each cause once, on stderr, with the cells that it has kept from being locked."""
    cells_by_message: dict[str, list[str]] = {}
    for failure in failures:
        cells_by_message.setdefault(failure.message, []).append(str(failure.cell))
    for message, cell_ids in cells_by_message.items():
        outcome = f"The lock keeps what it had for {comma_list(cell_ids)}."
        output.errors.print(plain("\nerror", "bold red") + plain(f": {message}\n  {outcome}"))
