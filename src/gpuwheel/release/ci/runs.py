"""Say which cells each kind of run builds: a pull request, a push, a release or a schedule."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.ci_table import CiSubsetTable
from gpuwheel.matrix.externals import External
from gpuwheel.matrix.load import Matrix

RunKind = Literal["pull-request", "push", "release", "schedule"]
"""A kind of run that has a subset of cells in the matrix."""

RUN_KINDS: tuple[RunKind, ...] = get_args(RunKind)

Buildable: TypeAlias = Cell | External
"""What one build job makes, and `--only` can name."""


def everything_in(matrix: Matrix) -> list[Buildable]:
    return [*matrix.cells, *matrix.externals]


def built_by(matrix: Matrix, kind: RunKind) -> list[Buildable]:
    """Return the cells and externals that a kind of run builds."""
    subsets = {
        "pull-request": matrix.ci.pull_request,
        "push": matrix.ci.push,
        "release": matrix.ci.release,
        "schedule": matrix.ci.schedule,
    }
    return [each for each in everything_in(matrix) if _is_in(subsets[kind], each, kind)]


def _is_in(subset: CiSubsetTable, buildable: Buildable, kind: RunKind) -> bool:
    """Say whether a subset has a cell.

    A PyTorch nightly changes under the project's feet, and users cannot get it for long. So apart
    from the schedule, a run builds against one only if its matcher asks by the key `torch`.
    """
    if any(matcher.matches(buildable.keys) for matcher in subset.except_):
        return False
    matching = [matcher for matcher in subset.only or () if matcher.matches(buildable.keys)]
    if isinstance(buildable, Cell) and buildable.nightly and kind != "schedule":
        return any("torch" in matcher.predicates for matcher in matching)
    return subset.only is None or bool(matching)


def chosen_by(matrix: Matrix, texts: Sequence[str]) -> list[Buildable]:
    """Return what a person asked for, by patterns that spaces or commas separate.

    The list is empty if the texts hold no pattern. One that matches nothing raises InputError.
    """
    patterns = re.findall(r"[^\s,]+", " ".join(texts))
    if not patterns:
        return []
    cells, externals = matrix.select_with_externals(patterns)
    return [*cells, *externals]


def patterns_for(matrix: Matrix, chosen: Sequence[Buildable]) -> list[str]:
    """Return the patterns by which `--only` selects these. The whole matrix needs none."""
    if len(chosen) == len(everything_in(matrix)):
        return []
    return [each.id for each in chosen]


def only_options(matrix: Matrix, chosen: Sequence[Buildable]) -> str:
    """Write those patterns as options, for a shell to split. No id holds a special character."""
    return " ".join(f"--only={pattern}" for pattern in patterns_for(matrix, chosen))


def release_patterns(matrix: Matrix) -> list[str]:
    """Return the patterns by which `--only` selects what a release has."""
    return patterns_for(matrix, built_by(matrix, "release"))


def tag_regex(pattern: str) -> str:
    """Turn a filter such as v[0-9]+.* into a regular expression that can stand between slashes.

    As in GitHub's filters, brackets hold a set of characters, and + and ? count what they follow.
    """
    parts: list[str] = []
    can_repeat = False
    for token in re.findall(r"\[[0-9A-Za-z-]+\]|\*+|\\.|.", pattern):
        if token.startswith("*"):
            parts.append(".*")
            can_repeat = False
        elif token in "+?" and can_repeat:
            parts.append(token)
            can_repeat = False
        else:
            is_set = token.startswith("[") and token.endswith("]")
            parts.append(token if is_set else re.escape(token[-1]).replace("/", "\\/"))
            can_repeat = True
    return "".join(parts)
