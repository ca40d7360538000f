"""Start one of the shim's modules in a process of its own.

Usage: python starting.py MODULE ARGUMENT..., which calls that module's `main`.
"""

from __future__ import annotations

import importlib
import sys


def python_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs this script."""
    return [sys.executable, "-I", "-S", __file__, module, *arguments]


if __name__ == "__main__":
    sys.path.insert(0, __file__.rpartition("/gpuwheel/")[0])
    sys.exit(importlib.import_module(sys.argv[1]).main(*sys.argv[2:]))
