"""Trampolines: the scripts that stand where a build expects a compiler, and lead to the shim.

A trampoline runs its compiler through the launcher that `GPUWHEEL_SHIM` names. Outside a build
there is no launcher, and the trampoline is simply the compiler.
"""

import shlex
from pathlib import Path

SHIM_VARIABLE = "GPUWHEEL_SHIM"


def write_trampoline(path: Path, compiler: Path | str, launcher: Path | None = None) -> None:
    """Put a trampoline in the place of whatever is at `path`.

    One that is given its `launcher` leads there even in a build that clears the environment, as
    SCons does. `build.shim.inside.main` reads the compiler's path back from the third line.
    """
    shim = shlex.quote(str(launcher)) if launcher else f"${SHIM_VARIABLE}"
    lines = [
        "#!/bin/sh",
        "# A trampoline of gpuwheel's, which runs this compiler through the compiler shim:",
        f"compiler={shlex.quote(str(compiler))}",
        f"shim={shim}",
        'if [ -x "$shim" ]; then exec "$shim" "$compiler" "$@"; fi',
        'exec "$compiler" "$@"',
    ]
    # The old file may be a hard link into the cache of downloads, which must stay as it is.
    path.unlink(missing_ok=True)
    path.write_text("\n".join(lines) + "\n", "utf-8")
    path.chmod(0o755)
