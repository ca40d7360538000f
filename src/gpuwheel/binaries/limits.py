"""How much of anything the readers are willing to read.

The readers are given files from anywhere, and a few bytes in a header can claim terabytes of data
or billions of entries. Every count and size that a file states is checked against one of these
limits before it is acted on. Each is far beyond the largest file that any project has released.
"""

from gpuwheel.core.errors import CorruptError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

FILES = 250_000
"""Files in one archive or directory."""

MEMBER_BYTES = 8 * GIB
"""The size of one file in an archive, once inflated."""

INFLATED_BYTES = 3 * GIB
INFLATION_RATIO = 100
"""An archive may inflate to INFLATED_BYTES or to this many times its size, whichever is more."""

TABLE_BYTES = 128 * MIB
"""Anything that is held in memory whole, such as a symbol table or a decompressor's window."""

ENTRIES = 100_000
"""Entries in one table of one file, such as its sections."""

IMAGES = 200_000
"""Pieces of device code in one library."""

SYMBOLS = 1_000_000
"""Dynamic symbols in one library."""

STEPS = 20_000_000
STEPS_OF_ONE_IMAGE = 2_000_000
"""Branches, stores and symbols that are looked at to judge a library's kernels, and an image's.

A library may have one more for each 8 of its bytes.
"""

FACTS = 2_000_000
"""What is kept of one artifact's libraries: images, kernels, and 128-byte units of symbols."""


def check(amount: int, limit: int, what: str) -> None:
    """Raise CorruptError if the amount is over the limit. `what` names it in the message."""
    if amount > limit:
        raise CorruptError(f"{what}: {amount:,} is beyond the limit of {limit:,}")
