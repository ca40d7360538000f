"""Format values for the messages that people read."""

import re
from collections.abc import Iterable, Sequence

_MOST_NAMES_SHOWN = 3


def comma_list(things: Iterable[object]) -> str:
    """Join the things with commas, as in "sm_80, sm_90"."""
    return ", ".join(str(thing) for thing in things)


def first_few(names: Sequence[str]) -> str:
    """List the first few names and count the rest, since there may be thousands."""
    shown = comma_list(names[:_MOST_NAMES_SHOWN])
    hidden = len(names) - _MOST_NAMES_SHOWN
    if hidden > 0:
        return f"{shown} and {hidden} more"
    return shown


def counted(number: int, singular: str, plural: str | None = None) -> str:
    """Put a number before the right form of its noun, as in "1 file" and "2 files".

    `plural` is needed only where adding an "s" would be wrong.
    """
    if number == 1:
        return f"1 {singular}"
    return f"{number} {plural or singular + 's'}"


def human_size(size: int) -> str:
    """Write a number of bytes in decimal units, as in "2.3 TB"."""
    import humanize  # Most commands print no size, and need not pay for this import.

    return humanize.naturalsize(size)


def one_line(text: str) -> str:
    """Replace each run of white space and control characters by one space."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())
