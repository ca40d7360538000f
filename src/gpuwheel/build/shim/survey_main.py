"""Print, as JSON, where a toolchain's compilers and its toolkit are.

This runs where the build would, since only there can an image's or the host's files be seen. The
caller appends a call of `main`. It uses only the standard library.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from pathlib import Path

COMPILER_NAME = re.compile(
    r"([\w.]+-)*(cc|c\+\+|gcc|g\+\+|(amd)?clang(\+\+)?|nvcc|hipcc)(-[0-9.]+)?"
)


def compilers_on_path() -> dict[str, str]:
    found: dict[str, str] = {}
    for directory in os.get_exec_path():
        for path in sorted(Path(directory).glob("*")):
            if COMPILER_NAME.fullmatch(path.name) and path.is_file() and os.access(path, os.X_OK):
                found.setdefault(path.name, str(path))
    return found


def toolkit_root(compiler: str, home_variables: list[str]) -> Path | None:
    candidates = [Path(os.environ[name]) for name in home_variables if os.environ.get(name)]
    on_path = shutil.which(compiler) if compiler else None
    if on_path:
        candidates.append(Path(on_path).resolve().parents[1])
    return next((root for root in candidates if (root / "bin" / compiler).is_file()), None)


def main(compiler: str, home_variables: list[str], program_directories: list[str]) -> None:
    root = toolkit_root(compiler, home_variables)
    listings = {}
    naming_root = []
    if root:
        for directory in program_directories:
            if (root / directory).is_dir():
                for inner in (Path(directory), *Path(directory).parents):
                    listings[str(inner)] = sorted(path.name for path in (root / inner).iterdir())
        for name in home_variables:
            if os.environ.get(name) and Path(os.environ[name]).resolve() == root.resolve():
                naming_root.append(name)
    answer = {
        "compilers": compilers_on_path(),
        "root": str(root or ""),
        "listings": listings,
        "home_variables": naming_root,
    }
    json.dump(answer, sys.stdout)
