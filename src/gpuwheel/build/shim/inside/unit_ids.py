"""Give a HIP compile a unit id that does not depend on its targets or its include directories.

clang names some symbols after a hash of the whole command line, which it calls the CUID. With that,
no object and no target's code could serve a second command. The id must still differ among the
objects of one library.
"""

from __future__ import annotations

import os
import re

from gpuwheel.build.compilers.inside.commands import CompilerCommand, is_clang

_TARGET_FLAG = re.compile(r"--(offload-arch|amdgpu-target)=")
_OWN_ID_FLAG = re.compile(r"-cuid=|-fuse-cuid=")
# setuptools names its build directory after the Python.
_PYTHON_TAG = re.compile(r"-cpython-3\d+t?")


def unit_id_flags(compiler: str, command: CompilerCommand, name: str) -> list[str]:
    """Return the flag that sets the id, if the compile needs one. `name` is `compile_name`'s."""
    if not is_clang(compiler):
        return []
    if not any(map(_TARGET_FLAG.match, command.options)):
        return []
    if any(map(_OWN_ID_FLAG.match, command.options)):
        return []
    import hashlib  # Other compiles need not wait for it.

    macros = [word[2:] for word in command.options if word.startswith("-D")]
    macros += command.values_of("-D")
    # A script may compile one source into one path again and again, each time with another macro.
    # Where the name has no output at all, any macro may be the only difference.
    if " -> " in name:
        try:
            with open(command.sources[0], "rb") as file:
                text = os.fsdecode(file.read())
        except OSError:
            return []
        macros = [macro for macro in macros if macro.partition("=")[0] in text]
    identity = "\0".join([_PYTHON_TAG.sub("", name), *macros])
    return ["-cuid=" + hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]]
