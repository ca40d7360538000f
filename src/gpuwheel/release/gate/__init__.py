"""The gate, which decides whether a wheelhouse may be released.

Start with `judge` in `run`, which shows every check in order. `integrity` finds damaged files.
`origins` compares each record with a `checkout`, and `evidence` has the rules about smoke results.
`bundles`, `sdists` and `externals` judge the files that are no one cell's. `verdict` has the
result, and `staging` copies the files of a release that has passed.
"""

from gpuwheel.release.gate.checkout import open_checkout
from gpuwheel.release.gate.run import judge
from gpuwheel.release.gate.staging import stage
from gpuwheel.release.gate.verdict import (
    CellState,
    CellVerdict,
    ExternalVerdict,
    ExternalWheel,
    Verdict,
)

__all__ = [
    "CellState",
    "CellVerdict",
    "ExternalVerdict",
    "ExternalWheel",
    "Verdict",
    "judge",
    "open_checkout",
    "stage",
]
