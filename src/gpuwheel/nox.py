"""gpuwheel's sessions, for any project's noxfile. This module needs the `nox` extra.

A whole noxfile can be:

    import gpuwheel.nox

    gpuwheel.nox.add_sessions()
"""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import nox

from gpuwheel.core import registry
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.matrix.load import load_matrix

__all__ = ["add_sessions"]

# The `gate` session runs `report` and then `gate`, and each lacks one of the other's options.
_FOREIGN_OPTIONS = {"report": "--stage", "gate": "--dest"}


def add_sessions(matrix: str | os.PathLike[str] | None = None, *, prefix: str = "") -> None:
    """Add the sessions build, smoke, gate, recipes, and build-<cell> for each cell and external.

    A bare `nox` runs none of them. Arguments after `--` go to gpuwheel.

    Args:
        matrix: The matrix file, if it is not where gpuwheel looks by default.
        prefix: Text to put before each name, for a noxfile that already has such sessions.
    """
    matrix_option = [f"--matrix={os.fspath(matrix)}"] if matrix else []

    def add(name: str, summary: str, *commands: list[str]) -> None:
        _add_session(prefix + name, summary, [command + matrix_option for command in commands])

    add("build", "Build every cell of the matrix.", ["build"])
    add("smoke", "Test the built wheels on this machine's GPUs.", ["smoke"])
    add(
        "gate",
        "Write the report, and say whether the wheels may be released.",
        ["report"],
        ["gate"],
    )
    add("recipes", "Write the distro recipes.", *(["recipe", name] for name in registry.DISTROS))

    # nox shows every logger's debug messages, and these would come before each of its commands.
    logging.getLogger("gpuwheel").setLevel(logging.INFO)
    try:
        loaded = load_matrix(Path(matrix) if matrix else None)
    except GpuwheelError:
        return  # The project's other sessions must still work, and `build` will say what is wrong.
    for cell in loaded.cells:
        add(f"build-{cell.id}", "Build this cell alone.", ["build", f"--only={cell.id}"])
    for external in loaded.externals:
        command = ["build", f"--only={external.id}"]
        add(f"build-{external.id}", "Admit the wheels of this external alone.", command)


def _add_session(name: str, summary: str, commands: Sequence[list[str]]) -> None:
    """Register a session that runs these gpuwheel commands with the Python that nox runs in."""

    def run(session: nox.Session) -> None:
        for command in commands:
            arguments = _arguments_for(command[0], session.posargs)
            # -P keeps a directory of the project's from shadowing a module.
            session.run(sys.executable, "-P", "-m", "gpuwheel", *command, *arguments)

    run.__doc__ = summary
    nox.session(name=name, python=False, default=False)(run)


def _arguments_for(command: str, arguments: Sequence[str]) -> list[str]:
    """Leave out the option that is meant for the session's other command."""
    if command not in _FOREIGN_OPTIONS:
        return list(arguments)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(_FOREIGN_OPTIONS[command])
    _, remaining = parser.parse_known_args(arguments)
    return remaining
