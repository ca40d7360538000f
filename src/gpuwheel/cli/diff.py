"""`gpuwheel diff`: show what users lose or gain between two releases."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.checks.diff.change import Change
from gpuwheel.checks.diff.run import (
    ArtifactComparison,
    diff_releases,
    findings_under,
    operations_of_cells,
)
from gpuwheel.cli import options
from gpuwheel.cli.output import Output
from gpuwheel.core.findings import Finding

if TYPE_CHECKING:
    from gpuwheel.matrix.load import Matrix

_MOST_ROWS = 60


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "old", type=Path, metavar="OLD", help="the earlier release: an artifact or a wheelhouse"
    )
    parser.add_argument(
        "new", type=Path, metavar="NEW", help="the later release: an artifact or a wheelhouse"
    )
    options.add_matrix(
        parser, default="none, so only the operations that the artifacts record are compared"
    )
    parser.add_argument(
        "--kernels",
        action="store_true",
        help="also name the kernels that worked on a GPU and no longer do",
    )


def run(args: Namespace, output: Output) -> int:
    matrix = _load_matrix_if_asked(args)
    operations = operations_of_cells(matrix.select(args.only)) if matrix else {}
    comparisons = diff_releases(args.old, args.new, operations, kernels=args.kernels)
    findings: list[Finding] = []
    for comparison in comparisons:
        _show(output, comparison)
        findings += findings_under(matrix, comparison) if matrix else comparison.findings()
    # Each error is a loss, which the tables have shown already.
    output.findings([finding for finding in findings if finding.severity != "error"], wrap=True)
    return output.conclude(findings, artifacts=[_as_json(comparison) for comparison in comparisons])


def _load_matrix_if_asked(args: Namespace) -> "Matrix | None":
    if not (args.matrix or args.only):
        return None
    from gpuwheel.matrix.load import load_matrix  # This imports pydantic, which is slow.

    return load_matrix(args.matrix)


def _show(output: Output, comparison: ArtifactComparison) -> None:
    if not comparison.changes:
        output.say(f"{comparison.name}: nothing lost or gained", "bold")
        return
    changes = sorted(comparison.changes, key=_rank)
    rows = [
        [_word_for(change), change.kind, change.old, change.new, change.name]
        for change in changes[:_MOST_ROWS]
    ]
    output.say(comparison.name, "bold")
    output.table(["Change", "Of", "Before", "Now", "What"], rows)
    if len(changes) > _MOST_ROWS:
        output.say(f"and {len(changes) - _MOST_ROWS} more; see --json")
    output.say()


def _rank(change: Change) -> tuple[bool, bool, bool]:
    """Put losses first. Exports and files come last among them, since there can be thousands."""
    return not change.lost, change.minor, change.kind in ("op", "file")


def _word_for(change: Change) -> str:
    if not change.lost:
        return "gained"
    return "warning" if change.minor else "lost"


def _as_json(comparison: ArtifactComparison) -> dict[str, object]:
    return {
        "name": comparison.name,
        "old": str(comparison.old) if comparison.old else None,
        "new": str(comparison.new) if comparison.new else None,
        "changes": [_change_as_json(change) for change in comparison.changes],
    }


def _change_as_json(change: Change) -> dict[str, object]:
    fields = asdict(change)
    if not change.gpus:
        del fields["gpus"]
    return fields
