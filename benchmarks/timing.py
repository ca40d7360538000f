"""Time a command as a user would run it."""

import os
import subprocess
import sys
import time


def timed(*command, cwd=None, with_progress=False):
    """Run a command, and return the seconds that it took and what it printed."""
    # An installed program has its bytecode, so neither gpuwheel nor its peer compiles it anew.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env)
    if done.returncode:
        sys.exit(done.stdout[-3000:] + done.stderr[-3000:])
    seconds = time.perf_counter() - start
    return seconds, done.stdout + (done.stderr if with_progress else "")
