"""Write to the files in which the shim tells gpuwheel what it has done."""

from __future__ import annotations

import json


def append_line(path: str, record: dict[str, object]) -> None:
    """Append one line of JSON in one write, which keeps the lines of parallel calls apart."""
    with open(path, "ab", buffering=0) as file:
        file.write(json.dumps(record).encode() + b"\n")
