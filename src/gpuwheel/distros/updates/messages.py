"""The words in which an update shows a conflict, and what was done about one."""

import difflib
from collections.abc import Sequence

from gpuwheel.distros.merge.merging import MergeConflict, split_lines

_MOST_LINES_OF_A_DIFF = 80

REMEDY = (
    "Nothing was written. Run this again with --keep-edits to keep your side, or with --force to "
    "take gpuwheel's and save a copy of yours."
)
REMEDY_IN_A_CHECK = "Run this without --check, and with --keep-edits or --force, to choose a side."


def show_conflicts(conflicts: Sequence[MergeConflict]) -> str:
    """Show each conflict's two sides and their base, between the marks that git uses."""
    lines = []
    for conflict in conflicts:
        lines += [f"<<<<<<< yours, at line {conflict.line}", *conflict.edited]
        lines += ["||||||| as gpuwheel wrote it last", *conflict.base]
        lines += ["=======", *conflict.new, ">>>>>>> gpuwheel's"]
    return _indented(lines)


def show_difference(yours: bytes, other: bytes, label: str) -> str:
    """Show the start of a unified diff from the packager's file to another."""
    lines = list(
        difflib.unified_diff(
            split_lines(yours), split_lines(other), "yours", label, n=1, lineterm=""
        )
    )
    left_out = len(lines) - _MOST_LINES_OF_A_DIFF
    if left_out > 0:
        lines[_MOST_LINES_OF_A_DIFF:] = [f"... and {left_out} more lines"]
    return _indented(lines)


def _indented(lines: Sequence[str]) -> str:
    """Set lines off from a message. Bytes that are not UTF-8 become question marks."""
    text = "".join(f"\n    {line}" for line in lines)
    return f"{text.encode(errors='replace').decode()}\n"
