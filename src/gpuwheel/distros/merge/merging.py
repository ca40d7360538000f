"""Merge two edited copies of a text, line by line, given the text from which both began.

git and diff3 call it a conflict when the two sides change neighbouring lines. In a recipe that is
the usual case, since `Release:` follows `Version:`, so here only changes that overlap conflict.
Line ends and a missing final newline never count as changes.
"""

import difflib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

Lines = Sequence[str]

# The share of lines, or of characters, from which one text counts as an edit of another. git's
# search for renamed files uses the same.
_RESEMBLANCE = 0.5


@dataclass(frozen=True, kw_only=True)
class MergeConflict:
    """Lines that the two sides changed in different ways."""

    line: int
    """Where they start in the edited text, counted from 1."""
    base: Lines
    edited: Lines
    new: Lines


@dataclass(frozen=True, kw_only=True)
class MergedText:
    """The result of a merge, settled both ways. The two are equal if there is no conflict."""

    preferring_edited: bytes
    preferring_new: bytes
    conflicts: Sequence[MergeConflict]


@dataclass(frozen=True)
class _Change:
    """One side's replacement for the lines base[start:end]."""

    start: int
    end: int
    lines: Lines
    is_edit: bool
    """Whether it is the edited text's, and not the new text's."""


def split_lines(content: bytes) -> list[str]:
    """Split a file into lines without their ends. Bytes that are not UTF-8 survive."""
    lines = content.decode(errors="surrogateescape").replace("\r\n", "\n").split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def join_lines(lines: Lines, *, like: bytes = b"") -> bytes:
    """Make a file of lines, with the line ends that most of `like` has.

    If `like` already has these lines, it is returned as it is.
    """
    if split_lines(like) == list(lines):
        return like
    end = "\r\n" if 2 * like.count(b"\r\n") > like.count(b"\n") else "\n"
    return "".join(line + end for line in lines).encode(errors="surrogateescape")


def similarity(first: bytes, second: bytes) -> float:
    """Return the share of two files' lines that they have in common, from 0 to 1."""
    first_lines = [line for line in split_lines(first) if line.strip()]
    second_lines = [line for line in split_lines(second) if line.strip()]
    return difflib.SequenceMatcher(None, first_lines, second_lines, autojunk=False).ratio()


def resembles(first: bytes, second: bytes) -> bool:
    """Say whether two files share so many lines that one must be an edit of the other."""
    return similarity(first, second) >= _RESEMBLANCE


def merge_texts(*, base: bytes, edited: bytes, new: bytes) -> MergedText:
    """Apply to `edited` the changes that lead from `base` to `new`."""
    base_lines = split_lines(base)
    changes = [
        *_find_changes(base_lines, split_lines(edited), is_edit=True),
        *_find_changes(base_lines, split_lines(new), is_edit=False),
    ]
    preferring_edited: list[str] = []
    preferring_new: list[str] = []
    conflicts = []
    position = 0
    lines_added_by_edits = 0
    for group in _group_overlapping(changes):
        start = group[0].start
        end = max(change.end for change in group)
        edits = [change for change in group if change.is_edit]
        updates = [change for change in group if not change.is_edit]
        sides = MergeConflict(
            line=start + lines_added_by_edits + 1,
            base=base_lines[start:end],
            edited=_apply(edits, base_lines, start, end),
            new=_apply(updates, base_lines, start, end),
        )
        agreed = _agreed_lines(sides)
        if agreed is None:
            conflicts.append(sides)
        unchanged = base_lines[position:start]
        preferring_edited += [*unchanged, *(sides.edited if agreed is None else agreed)]
        preferring_new += [*unchanged, *(sides.new if agreed is None else agreed)]
        position = end
        lines_added_by_edits += len(sides.edited) - len(sides.base)
    return MergedText(
        preferring_edited=join_lines(preferring_edited + base_lines[position:], like=edited),
        preferring_new=join_lines(preferring_new + base_lines[position:], like=edited),
        conflicts=conflicts,
    )


def merge_lists(*, base: bytes, edited: bytes, new: bytes) -> bytes:
    """Merge a file that is a list with one item a line, in which both sides may add at the end."""
    base_items = split_lines(base)
    new_items = split_lines(new)
    items = [item for item in split_lines(edited) if item in new_items or item not in base_items]
    position = 0
    for item in new_items:
        if item not in items and item not in base_items:
            items.insert(position, item)
        if item in items:
            position = items.index(item) + 1
    return join_lines(items, like=edited)


def _find_changes(base: Lines, changed: Lines, *, is_edit: bool) -> list[_Change]:
    """List one side's changes. Lines that were each reworded in place are a change apiece."""
    changes = []
    matcher = difflib.SequenceMatcher(None, base, changed, autojunk=False)
    for kind, start, end, changed_start, changed_end in matcher.get_opcodes():
        lines = changed[changed_start:changed_end]
        if kind == "replace" and _are_reworded(base[start:end], lines):
            for index, line in enumerate(lines, start):
                changes.append(_Change(index, index + 1, [line], is_edit))
        elif kind != "equal":
            changes.append(_Change(start, end, lines, is_edit))
    return changes


def _are_reworded(before: Lines, after: Lines) -> bool:
    return len(before) == len(after) and all(
        difflib.SequenceMatcher(None, old, new).ratio() >= _RESEMBLANCE
        for old, new in zip(before, after, strict=True)
    )


def _group_overlapping(changes: Sequence[_Change]) -> list[list[_Change]]:
    """Sort the changes into groups, each of which must be settled as one."""
    groups: list[list[_Change]] = []
    for change in sorted(changes, key=lambda change: (change.start, change.end)):
        if groups and any(_overlap(earlier, change) for earlier in groups[-1]):
            groups[-1].append(change)
        else:
            groups.append([change])
    return groups


def _overlap(first: _Change, second: _Change) -> bool:
    """Say whether two changes cannot both be applied. `second` does not start before `first`."""
    if first.is_edit == second.is_edit or second.start > first.end:
        return False
    if second.start < first.end:
        return True
    # They only touch. Two insertions at one place have no order, and a line that both sides add
    # there must not appear twice.
    are_insertions = first.start == second.end
    return are_insertions or any(line.strip() and line in second.lines for line in first.lines)


def _apply(changes: Sequence[_Change], base: Lines, start: int, end: int) -> list[str]:
    """Return base[start:end] with one side's changes."""
    pieces = []
    for change in changes:
        pieces += [base[start : change.start], change.lines]
        start = change.end
    return list(itertools.chain(*pieces, base[start:end]))


def _agreed_lines(sides: MergeConflict) -> Lines | None:
    """Return the side that already holds all of the other's change, if one does."""
    if sides.new == sides.base:
        return sides.edited
    if sides.edited == sides.base:
        return sides.new
    if _includes_change(sides.edited, sides.new, sides.base):
        return sides.edited
    if _includes_change(sides.new, sides.edited, sides.base):
        return sides.new
    return None


def _includes_change(larger: Lines, smaller: Lines, base: Lines) -> bool:
    """Say whether `larger` is `smaller` with further lines, none of which `smaller` took out.

    Lines that one side only deleted, and the other reworded, are no such case.
    """
    if list(larger) == list(smaller):
        return True
    if all(line in base for line in smaller):
        return False
    remaining = iter(larger)
    has_every_line = all(line in remaining for line in smaller)
    taken_out = [line for line in base if line.strip() and line not in smaller]
    return has_every_line and not any(line in larger for line in taken_out)
