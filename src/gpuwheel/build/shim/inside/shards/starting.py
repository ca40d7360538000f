"""Start one of this package's modules in a process of its own."""

from __future__ import annotations

import sys

START = """\
import importlib, sys
root, module, *arguments = sys.argv[1:]
sys.path.insert(0, root)
sys.exit(importlib.import_module(module).main(*arguments))
"""
"""A script for `python -c`, which takes the directory that holds gpuwheel, a module and more."""


def python_command(module: str, *arguments: str) -> list[str]:
    """Return the command that calls a module's `main` with these arguments."""
    root = __file__.rpartition("/gpuwheel/")[0]
    return [sys.executable, "-I", "-S", "-c", START, root, module, *arguments]
