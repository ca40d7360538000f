"""One cell of 32 like CUDA files in 4 shards, against one whole build of it.

Each shard runs alone, on all the cores, with an empty compile cache as on a machine of its own.
The final build gets those caches merged, and must give the wheel of the whole build.
"""

import hashlib
import json
import shutil
import sys
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from timing import timed

from gpuwheel.build.budget import host_budget

FILES = 32
SHARDS = 4
MATRIX = 'schema = 1\n[[build]]\ncuda = "13.0"\ntargets = "9.0"\n'


@dataclass
class ShardTimes:
    """Seconds, each for the whole process."""

    whole: float
    shards: list[float]
    final: float

    @property
    def sharded(self):
        return max(self.shards) + self.final


def add_files(project):
    """Give the workload further files, each with the same kernels in a namespace of its own."""
    model = (project / "src/f32.cu").read_text()
    names = [f"part{number}" for number in range(FILES - 4)]
    for name in names:
        (project / f"src/{name}.cu").write_text(f"namespace {name} {{\n{model}}}\n")
    with (project / "CMakeLists.txt").open("a") as file:
        file.writelines(f"target_sources(_core PRIVATE src/{name}.cu)\n" for name in names)
    (project / "nonce").write_text(uuid.uuid4().hex)


def build(project, objects, *options):
    """Return the seconds and the JSON of the one cell."""
    places = [f"--compile-cache={objects}", f"--out={objects}-wheelhouse"]
    command = ["build", "--engine=docker", "--no-sdist", "--json", *places, *options]
    seconds, printed = timed(sys.executable, "-m", "gpuwheel", *command, cwd=project)
    (cell,) = json.loads(printed)["cells"]
    return seconds, cell


def wheel_hash(project, cell):
    return hashlib.sha256((project / cell["wheel"]).read_bytes()).hexdigest()


def measure(directory):
    workload = Path(__file__).with_name("workload")
    project = shutil.copytree(workload, directory / "shard_workload")
    (project / "gpuwheel.toml").write_text(MATRIX)
    build(project, directory / "warm-up")  # No timed build is to download or to make an image.
    add_files(project)

    merged = directory / "merged"
    shard_seconds = []
    for number in range(1, SHARDS + 1):
        objects = directory / f"shard{number}"
        shard_seconds.append(build(project, objects, f"--shard={number}/{SHARDS}")[0])
        shutil.copytree(objects, merged, dirs_exist_ok=True)
    final_seconds, final = build(project, merged)
    whole_seconds, whole = build(project, directory / "whole", "--no-cache")

    if final["compiled"] or wheel_hash(project, final) != wheel_hash(project, whole):
        sys.exit(f"The final build compiled {final['compiled']} files, or gave another wheel.")
    return ShardTimes(whole_seconds, shard_seconds, final_seconds)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        times = measure(Path(scratch))
    print(f"On {host_budget().cores} cores: {times}, {times.sharded / times.whole:.2f}×")


if __name__ == "__main__":
    main()
