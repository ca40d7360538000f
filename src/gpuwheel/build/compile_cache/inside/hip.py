"""Run the jobs of clang's driver one by one, so that the code for each AMD target is cached apart.

`clang -###` prints the jobs that it would run: a compile for each target, the links and the bundle
of their code, and the compile for the host. Only the first kind takes long, so only it is cached.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile

from gpuwheel.build.compile_cache.inside.client import StoreClient
from gpuwheel.build.compile_cache.inside.invocation import Invocation
from gpuwheel.build.compile_cache.inside.results import restore_result, save_result
from gpuwheel.build.compilers.inside.running import FinishedCompile

TARGET_FLAGS = ("--offload-arch=", "--amdgpu-target=")


def has_jobs_for_targets(invocation: Invocation) -> bool:
    """Say whether this compile makes an object with AMD targets, under an id that does not vary."""
    has_targets = any(word.startswith(TARGET_FLAGS) for word in invocation.other_flags)
    has_fixed_id = any(word.startswith("-cuid=") for word in invocation.other_flags)
    # The driver would run the jobs of this flag side by side.
    is_parallel = any("-jobs=" in word for word in invocation.other_flags)
    return has_targets and has_fixed_id and invocation.command.makes_objects and not is_parallel


def jobs_in(printed: bytes) -> list[list[str]]:
    """Return the commands in the output of `clang -###`."""
    lines = os.fsdecode(printed).splitlines()
    # clang escapes a dollar sign as a shell needs it, and shlex would keep that backslash.
    return [shlex.split(line.replace("\\$", "$")) for line in lines if line.startswith(' "')]


def target_of(job: list[str]) -> str:
    """Name the processor and the features that a job compiles for, or return "" for other jobs."""
    if "-cc1" not in job or "-fcuda-is-device" not in job:
        return ""
    flags = ("-triple", "-target-cpu", "-target-feature")
    return " ".join(value for flag, value in zip(job, job[1:]) if flag in flags)


def arguments_for_main(store_path: str, keys: dict[str, str], command: list[str]) -> list[str]:
    """`keys` has the key of each target's code, under the name that `target_of` gives it."""
    return [store_path, json.dumps(keys), *command]


def main(store_path: str, keys: str, *command: str) -> None:
    """Do what the command would. The arguments are those of `arguments_for_main`."""
    with tempfile.TemporaryDirectory(prefix="gpuwheel-hip-") as directory:
        env = {**os.environ, "TMPDIR": directory}
        plan = subprocess.run([*command, "-###"], env=env, capture_output=True)  # noqa: TID251
        jobs = jobs_in(plan.stderr)
        # The driver's own warnings and errors are best left to the driver.
        if plan.returncode or not jobs or b"warning: " in plan.stderr or b"error: " in plan.stderr:
            status = subprocess.call(command)  # noqa: TID251
        else:
            status = _run_jobs(jobs, StoreClient(store_path), json.loads(keys), directory)
    sys.exit(status if status >= 0 else 128 - status)


def _run_jobs(
    jobs: list[list[str]], store: StoreClient, keys: dict[str, str], directory: str
) -> int:
    """Run jobs until one fails, and return the last exit status."""
    keys = dict(keys)
    for job in jobs:
        outputs = [value for flag, value in zip(job, job[1:]) if flag == "-o"]
        for output in outputs:
            if output.startswith(directory):
                os.makedirs(os.path.dirname(output), exist_ok=True)
        # Only the first job for a target reads the source.
        key = keys.pop(target_of(job), None) if len(outputs) == 1 else None
        finished = restore_result(store, key, outputs) if key else None
        if finished is None:
            done = subprocess.run(job, capture_output=True)  # noqa: TID251
            finished = FinishedCompile(done.returncode, done.stdout, done.stderr, 0, 0)
            if key and finished.status == 0:
                save_result(store, key, finished, outputs)
        sys.stdout.buffer.write(finished.stdout)
        sys.stderr.buffer.write(finished.stderr)
        if finished.status:
            return finished.status
    return 0
