"""A function that a cell loses, and how many of those are told as a few findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.backends.base.targets import Target
from gpuwheel.core.errors import Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.guards.functions.outline import Function
from gpuwheel.guards.results import Term, explain
from gpuwheel.guards.rules.intended import family_of
from gpuwheel.matrix.cell import Cell

_MOST_NAMES_SHOWN = 20
_MOST_MEMBERS_SHOWN = 3
# The same terms in more files than this are one cause, and not a guard of each file's own.
_MOST_FILES_TOLD_APART = 3
_PLURALS = {
    "only throws": "only throw",
    "only aborts": "only abort",
    "only returns an error": "only return an error",
    "only returns false": "only return false",
    "does nothing": "do nothing",
}


@dataclass(frozen=True, kw_only=True)
class LostFunction:
    """A function that one cell has only a stub of."""

    function: Function
    cell: Cell
    targets: tuple[Target, ...]
    """The targets that lose it, if that depends on the target."""
    outcome: str
    """What it does there, as in "only throws"."""
    terms: tuple[Term, ...]
    works_in: Cell | None
    """The nearest cell in which it does real work, which may be the same one."""
    rank: tuple[bool, ...]
    """The losses that a maintainer is least likely to know of, and to live with, sort first."""

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.function.qualified_name,
            "path": str(self.function.source.path),
            "line": self.function.line,
            "cell": self.cell.id,
            "targets": [str(target) for target in self.targets],
            "outcome": self.outcome,
            "works_in": self.works_in.id if self.works_in else None,
            "terms": [term.as_json() for term in self.terms],
        }


def as_findings(lost: Sequence[LostFunction]) -> Iterator[Finding]:
    """Make one finding for each cause in each cell, which names all the functions that it costs."""
    files_by_terms: dict[object, set[Path]] = defaultdict(set)
    for loss in lost:
        files_by_terms[_wording_of(loss)].add(loss.terms[-1].branch.path)

    by_cause: dict[object, list[LostFunction]] = defaultdict(list)
    for loss in lost:
        # The last term is the one that the others, if they test the project's macros, come from.
        root = loss.terms[-1]
        wording = _wording_of(loss)
        is_widespread = root.is_expansion or len(files_by_terms[wording]) > _MOST_FILES_TOLD_APART
        by_cause[wording, None if is_widespread else root.branch.path].append(loss)

    for losses in by_cause.values():
        first = losses[0]
        where = Location(first.terms[0].branch.path, first.terms[0].branch.line)
        yield Finding("warning", "function-lost", _message_for(losses), first.cell.id, where)


def _wording_of(loss: LostFunction) -> object:
    """Return what losses must have in common to be told in one sentence."""
    is_member = family_of(loss.function) is not None
    return loss.cell.id, loss.targets, loss.outcome, tuple(map(str, loss.terms)), is_member


def _message_for(losses: list[LostFunction]) -> str:
    first = losses[0]
    names = list(dict.fromkeys(f"`{loss.function.shown_name}`" for loss in losses))
    most_shown = _MOST_MEMBERS_SHOWN if family_of(first.function) else _MOST_NAMES_SHOWN
    subject = comma_list(names[:most_shown])
    if len(names) > most_shown:
        subject += f" and {len(names) - most_shown} more"
    outcome = first.outcome if len(names) == 1 else _PLURALS[first.outcome]
    if first.targets:
        outcome += f" on {comma_list(first.targets)}"

    message = f"{subject} {outcome}: {explain(first.terms)}."
    file_count = len({loss.function.source for loss in losses})
    if file_count > 1:
        message += f" They are in {file_count} files, which `guards --json` lists."
    return message
