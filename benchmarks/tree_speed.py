"""`build` with nothing changed, in a project of 20,000 files against one of 5.

The project is one C file, built with its sdist by the local engine. The large one also has C
headers, CUDA headers, Python modules and data in equal parts, 100 to a directory.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from timing import timed

from gpuwheel.build.budget import host_budget

FILE_COUNT = 20_000
ROUNDS = 5
KINDS = ("plain", "git", "dirty", "history")
PROJECT = {
    "setup.py": (
        "from setuptools import Extension, setup\n"
        "setup(name='tree', version='1', py_modules=[], ext_modules=[Extension('tree', ['t.c'])])\n"
    ),
    "t.c": "int twice(int value) { return 2 * value; }\n",
    "README.md": "A project for a benchmark.\n",
    ".gitignore": "*.o\n*.so\n*.egg-info/\nbuild/\ngpuwheel.lock\n",
}
LINES_BY_SUFFIX = {
    ".h": "int function_{0}(int value);\n",
    ".cuh": "__device__ int function_{0}(int value);\n",
    ".py": "VALUE_{0} = {0}\n",
    ".txt": "Line of file {0}.\n",
}


def write_project(project: Path, file_count: int, cell_count: int, kind: str) -> None:
    """Write a project with so many files in all, and commit them unless it is to be plain."""
    matrix = "schema = 1\n[[build]]\ncpu = true\n"
    if cell_count > 1:
        matrix += f"axes = {{ n = {list(range(cell_count))} }}\n"
    if kind == "history":
        matrix += "[project]\ngit = true\n"
    files = PROJECT | {"gpuwheel.toml": matrix}
    suffixes = list(LINES_BY_SUFFIX)
    for number in range(file_count - len(files)):
        suffix = suffixes[number % len(suffixes)]
        name = f"more/group_{number // 2000}/part_{number // 100}/file_{number}{suffix}"
        files[name] = LINES_BY_SUFFIX[suffix].format(number) * 20
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)

    if kind != "plain":
        git = ("git", "-c", "user.name=Benchmark", "-c", "user.email=", "-c", "gc.auto=0")
        timed(*git, "init", "--quiet", cwd=project)
        # The objects go into one pack, as in a clone.
        timed(*git, "-c", "core.bigFileThreshold=1", "add", "--all", cwd=project)
        timed(*git, "commit", "--quiet", "--message=All files", cwd=project)
    if kind == "dirty":
        (project / "README.md").write_text("An edit that is not committed.\n")


def build(project: Path) -> tuple[float, str]:
    command = (sys.executable, "-m", "gpuwheel", "build", "--engine=local")
    return timed(*command, cwd=project, with_progress=True)


def time_unchanged(project: Path) -> float:
    seconds, printed = build(project)
    if "building" in printed:
        sys.exit(f"Something was built though nothing had changed:\n{printed}")
    return seconds


def measure(directory: Path, kind: str = "git", cell_count: int = 1) -> tuple[float, float]:
    """Return the median seconds of a build with nothing changed, of 5 files and of 20,000."""
    small = directory / f"{kind}-small"
    large = directory / f"{kind}-large"
    write_project(large, FILE_COUNT, cell_count, kind)
    write_project(small, len(PROJECT) + 1, cell_count, kind)
    build(small)
    shutil.copyfile(small / "gpuwheel.lock", large / "gpuwheel.lock")
    build(large)
    # They take turns, so that any other load on the machine slows both.
    rounds = [(time_unchanged(small), time_unchanged(large)) for _ in range(ROUNDS)]
    small_times, large_times = zip(*rounds, strict=True)
    return statistics.median(small_times), statistics.median(large_times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--kind",
        choices=KINDS,
        action="append",
        help="a plain directory, a clean checkout (the default), a dirty one, or one whose "
        "builds get its history; may be repeated",
    )
    parser.add_argument("--cells", type=int, default=1, help="how many cells the matrix has")
    args = parser.parse_args()
    print(f"| Case, on {host_budget().cores} cores | Time | Result |\n|---|---|---|")
    for kind in args.kind or ["git"]:
        with tempfile.TemporaryDirectory() as scratch:
            small, large = measure(Path(scratch), kind, args.cells)
        case = f"Nothing changed, {FILE_COUNT:,} files ({kind})"
        print(f"| {case} | {large:.2f} s | {large / small:.2f}× 5 files ({small:.2f} s) |")


if __name__ == "__main__":
    main()
