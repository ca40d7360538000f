"""Have another Python of this machine run a job that names its version."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .job import JIT, SANITIZER, SmokeJob, UnfitError
from .results import RESULT_PREFIX, SmokeResult


def run_with_other_python(
    program: str, kit: Path, number: int, job: SmokeJob, timeout: float
) -> Iterator[SmokeResult]:
    """Start the kit again for one job, and yield its results. Raise UnfitError if it gives none."""
    # PYTHONPATH is meant for this version, so -E keeps it from the other.
    command = [program, "-E", "-u", str(kit), "--stream", f"--job={number}", f"--timeout={timeout}"]
    command += ["--jit"] if JIT in job.modes else []
    command += ["--sanitize"] if SANITIZER in job.modes else []
    last_line = "it ended without any output"
    has_answered = False
    try:
        # Closing its stdin, as leaving this block does, ends its tests.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as child:
            for raw_line in child.stdout or ():
                line = raw_line.decode(errors="replace").strip()
                if line.startswith(RESULT_PREFIX):
                    has_answered = True
                    yield SmokeResult.from_json(json.loads(line.removeprefix(RESULT_PREFIX)))
                elif line:
                    last_line = line
    except OSError as error:
        last_line = str(error)
    if not has_answered:
        raise UnfitError(f"{program} could not run the kit: {last_line}")
