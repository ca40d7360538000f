"""A stand-in for actions/setup-python, on a runner whose tool cache has one Python."""

import os
import subprocess
from pathlib import Path

from pipelines.actions.toolkit import ActionFailed, append_line, boolean, set_output


def setup_python(inputs):
    version = inputs["python-version"]
    program = Path(os.environ["STAND_IN_PYTHONS"], f"python{version}")
    if not version or not program.exists():
        raise ActionFailed(f"the version {version!r} was not found for this operating system")

    # A virtual environment keeps what one job installs from the next, as a new machine would.
    home = Path.home() / "hostedtoolcache" / version
    options = ["--without-pip", "--system-site-packages"]
    subprocess.run([program, "-m", "venv", *options, home], check=True)
    (home / "bin/pip").write_text(f'#!/bin/sh\nexec "{home}/bin/python" -m pip "$@"\n')
    (home / "bin/pip").chmod(0o755)
    if boolean(inputs, "update-environment"):
        for name in ("pythonLocation", "Python_ROOT_DIR", "Python3_ROOT_DIR"):
            append_line("GITHUB_ENV", f"{name}={home}")
        append_line("GITHUB_ENV", f"PKG_CONFIG_PATH={home}/lib/pkgconfig")
        append_line("GITHUB_ENV", f"LD_LIBRARY_PATH={home}/lib")
        append_line("GITHUB_PATH", home / "bin")
    set_output("python-version", version)
    set_output("python-path", home / "bin/python")
