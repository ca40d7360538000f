"""Fit the gate's report into the notes of a release."""

REPORT_NAME = "report.html"

_CUT = f"\n\nThe rest is in {REPORT_NAME}, among the files.\n"


def shortened(notes: str, most_characters: int) -> str:
    """Cut notes that a service would refuse at the end of a line, and say where the rest is."""
    if len(notes) <= most_characters:
        return notes
    return notes[: most_characters - len(_CUT)].rpartition("\n")[0] + _CUT
