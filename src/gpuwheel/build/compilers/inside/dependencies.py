"""Write the list of a compile's files for make or Ninja, as the compiler would have."""

from __future__ import annotations

import os
import re

from gpuwheel.build.compilers.inside.commands import CompilerCommand


def write_dependencies(command: CompilerCommand, files: list[str]) -> None:
    """Write the list if the command asks for one. The source comes first in `files`.

    The list has the system's headers too, even where -MMD would leave them out.
    """
    if not command.dependency_file:
        return
    targets = command.values_of("-MT", "--dependency-target-name")
    targets += map(_escaped, command.values_of("-MQ"))
    names = [_escaped(name) for name in files]
    lines = [" ".join(targets or [_escaped(command.output)]) + ": " + " \\\n ".join(names)]
    if "-MP" in command.options or "--generate-dependency-targets" in command.options:
        lines += [f"{name}:" for name in names[1:]]
    with open(command.dependency_file, "wb") as file:
        file.write(os.fsencode("\n".join(lines) + "\n"))


def _escaped(name: str) -> str:
    return re.sub(r"([ \t#])", r"\\\1", name).replace("$", "$$")
