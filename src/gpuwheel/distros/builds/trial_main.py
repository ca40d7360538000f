"""Import the modules and start the programs of packages that have just been installed.

Usage: python3 trial_main.py JOB, where JOB is the JSON file that `trial.py` writes. The results go
to stdout as JSON. This runs on the distro's Python, and uses only the standard library.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

_SECONDS_PER_IMPORT = 300
_SECONDS_PER_PROGRAM = 30
_LONGEST_OUTPUT = 4000


def _run(command: list[str], seconds: int) -> dict[str, object]:
    """Run a command in an empty directory. Its status is None if it had to be stopped."""
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as output:
        status: int | None
        try:
            status = subprocess.run(  # noqa: TID251
                command,
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=seconds,
                check=False,
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
        except OSError as error:
            # A shell gives this status for a program that it cannot start.
            return {"status": 127, "output": str(error)}
        output.seek(0)
        return {
            "status": status,
            "output": output.read()[-_LONGEST_OUTPUT:].decode(errors="replace"),
        }


def _main(job_path: str) -> None:
    job = json.loads(Path(job_path).read_text("utf-8"))
    import_it = [
        sys.executable,
        "-c",
        "import importlib, sys; importlib.import_module(sys.argv[1])",
    ]
    modules = {name: _run([*import_it, name], _SECONDS_PER_IMPORT) for name in job["modules"]}
    programs = {path: _run([path, "--help"], _SECONDS_PER_PROGRAM) for path in job["programs"]}
    json.dump({"modules": modules, "programs": programs}, sys.stdout)


if __name__ == "__main__":
    _main(sys.argv[1])
