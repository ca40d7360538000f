"""What the compiler shim adds to a cold cell, against the same build without it.

The compile cache is off in both, since it cannot be reached without the shim.
"""

import argparse
import contextlib
import io
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from unittest import mock

from load_speed import CASES, ROOT

from gpuwheel import cli
from gpuwheel.build import steps


def without_shim(workspace, cell, run_python):
    workspace.call_record.touch()
    return workspace


def cold_build(cell_id, engine):
    """Build a cell of the current directory, and return its seconds and its compiler calls."""
    options = [f"--only={cell_id}", f"--engine={engine}", "--no-cache", "--compile-cache=off"]
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        status = cli.main(["build", *options, "--no-sdist", "--json"])
    if status:
        sys.exit(printed.getvalue())
    (cell,) = json.loads(printed.getvalue())["cells"]
    calls = Path("wheelhouse", cell_id, "compiler-calls.log").read_text().splitlines()
    return cell["seconds"], len(calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="local")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| Project | Calls | Without the shim | With it | Added |\n|---|---|---|---|---|")
    for title, (source, cell_id, matrix) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            project = shutil.copytree(ROOT / source, Path(scratch, "project"))
            if matrix:
                (project / "gpuwheel.toml").write_text(matrix)
            bare_times = []
            shim_times = []
            with contextlib.chdir(project):
                _, calls = cold_build(cell_id, args.engine)  # This one downloads.
                for _ in range(args.rounds):
                    with mock.patch.object(steps, "with_shim", without_shim):
                        bare_times.append(cold_build(cell_id, args.engine)[0])
                    shim_times.append(cold_build(cell_id, args.engine)[0])
        bare = statistics.median(bare_times)
        shim = statistics.median(shim_times)
        times = f"{bare:.1f} s | {shim:.1f} s | {shim / bare - 1:.1%}"
        print(f"| {title} | {calls} | {times} |", flush=True)


if __name__ == "__main__":
    main()
