"""`guards` on a tree the size of PyTorch's CUDA sources, against gpuwheel 0.1.0 on the same tree.

The tree is PyTorch's own headers, from its wheel, and a source file for each of its CUDA headers.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from helpers import ROOT
from released import released_wheel

FIRST_RELEASE = "9335503"
ROUNDS = 3
MATRIX = """
schema = 1
[project.defines]
USE_ROCM = "{{ 1 if backend == 'rocm' }}"
[[build]]
os = ["linux", "windows"]
cuda = ["12.6", "12.8", "13.0"]
targets = "7.5;8.0;8.6;9.0+PTX"
[[build]]
rocm = ["6.4", "7.0"]
targets = "gfx90a;gfx942;gfx1100"
"""
HEADER_DIRECTORIES = ("torch/include/ATen", "torch/include/c10", "torch/include/torch/headeronly")
SOURCE_COUNT = 600


def write_tree(root):
    """Unpack PyTorch's headers into torch/include, and write the sources into src."""
    with zipfile.ZipFile(released_wheel("torch-")) as wheel:
        wheel.extractall(root, [n for n in wheel.namelist() if n.startswith(HEADER_DIRECTORIES)])
    include = root / "torch/include"
    cuda_headers = sorted(path.relative_to(include) for path in include.glob("ATen/**/cuda/*.cuh"))
    (root / "src").mkdir()
    for number in range(SOURCE_COUNT):
        header = cuda_headers[number % len(cuda_headers)]
        text = f"#include <ATen/core/Tensor.h>\n#include <{header}>\n"
        (root / f"src/{number}.cu").write_text(text)


def unpack_first_release(directory):
    """Write the sources of 0.1.0 from git's history, and return the directory to import from."""
    command = ["git", "archive", "--format=zip", f"--output={directory}/old.zip", FIRST_RELEASE]
    subprocess.run([*command, "src"], cwd=ROOT, check=True)
    with zipfile.ZipFile(directory / "old.zip") as archive:
        archive.extractall(directory)
    subprocess.run([sys.executable, "-m", "compileall", "-q", directory / "src"], check=True)
    return directory / "src"


def time_guards(root, sources, cache):
    """Return the seconds that `guards` takes, and the line in which it counts the files."""
    env = os.environ | {"PYTHONPATH": str(sources), "GPUWHEEL_CACHE": str(cache)}
    command = [sys.executable, "-m", "gpuwheel", "guards", "src"]
    start = time.perf_counter()
    ran = subprocess.run(command, cwd=root, env=env, check=True, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    return seconds, next(line for line in ran.stdout.splitlines() if " files: " in line)


def main():
    times = {"0.1.0": [], "first run": [], "nothing changed": []}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        root = scratch / "project"
        root.mkdir()
        write_tree(root)
        (root / "gpuwheel.toml").write_text(MATRIX)
        old_sources = unpack_first_release(scratch)
        for number in range(ROUNDS):
            cache = scratch / f"cache{number}"
            for case, sources in zip(times, [old_sources, ROOT / "src", ROOT / "src"], strict=True):
                seconds, summary = time_guards(root, sources, cache)
                times[case].append(seconds)

    print(summary)
    medians = {case: statistics.median(seconds) for case, seconds in times.items()}
    for case, seconds in medians.items():
        print(f"guards on 8 cells, {case}: {seconds:.2f} s, {seconds / medians['0.1.0']:.3f}×")


if __name__ == "__main__":
    main()
