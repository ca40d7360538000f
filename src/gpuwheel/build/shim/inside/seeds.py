"""Keep random numbers out of the names that nvcc gives to a file's internal symbols.

nvcc derives those names from the file's first external definition. A file that only instantiates
templates has none, and then gets a number from the working directory and the id of a process.
"""

from __future__ import annotations

import os
import re
import zlib

from gpuwheel.build.compilers.inside.commands import CompilerCommand

_FIRST_CUDA_WITH_A_SEED = 13
_RELOCATABLE_FLAG = re.compile(r"-dc$|--device-c$|-rdc|--relocatable-device-code")


def with_fixed_seed(compiler: str, arguments: list[str], toolkit_version: str) -> list[str]:
    """Return the arguments of one compile with a seed, if nvcc takes one and has none."""
    major = toolkit_version.partition(".")[0]
    if not compiler.endswith("nvcc") or not major or int(major) < _FIRST_CUDA_WITH_A_SEED:
        return arguments
    command = CompilerCommand(arguments)
    if any("frandom-seed" in word for word in command.arguments):
        return arguments
    paths = [command.sources[0]]
    # The device linker sees these names, so two objects of one source must not have the same.
    if any(map(_RELOCATABLE_FLAG.match, command.arguments)):
        paths.append(command.output)
    seed = zlib.crc32(os.fsencode(" ".join(map(os.path.abspath, paths))))
    return [*arguments, f"-frandom-seed={seed}"]
