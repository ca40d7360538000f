"""A cold build of torch_workload/ for three Pythons, against a cold build for one.

The workload is laid out like flash-attention: one CUDA file for each type and head size, which
includes headers of ATen and c10, and one pybind11 file, which includes torch/extension.h.
"""

import argparse
import shutil
import sys
import tempfile
import uuid
from pathlib import Path

from packaging.requirements import Requirement
from timing import timed

from gpuwheel.build.budget import host_budget
from gpuwheel.matrix.load import load_matrix
from gpuwheel.toolchains.cells import for_building, read_toolchains
from gpuwheel.toolchains.load_files import resolve_floors, unpacked_package

WORKLOAD = Path(__file__).with_name("torch_workload")
ONE_CELL = "linux-x86_64-cu130-torch2.11-cp312"


def run_gpuwheel(project: Path, *arguments: str) -> float:
    """Run a command of gpuwheel's in the project, and return the seconds that it took."""
    return timed(sys.executable, "-m", "gpuwheel", *arguments, cwd=project)[0]


def install_toolchains(project: Path, engine: str) -> None:
    """Install the toolchains and what a wheel's load needs, so that no timed build downloads."""
    run_gpuwheel(project, "lock")
    matrix = load_matrix(project / "gpuwheel.toml")
    toolchains = read_toolchains(matrix, matrix.cells).toolchains
    for cell in matrix.cells:
        toolchain = for_building(toolchains[cell.id], cell, in_container=engine != "local")
        toolchain.install(None, print)
        torch = Requirement(f"torch=={toolchain.locked.torch_version}")
        for package in resolve_floors([torch], toolchain).values():
            unpacked_package(package, toolchain)


def cold_build(project: Path, engine: str, *options: str) -> float:
    """Time a build that finds nothing in the cache of wheels or in the compile cache."""
    nonce = uuid.uuid4().hex
    (project / "nonce").write_text(nonce)
    outputs = project.with_name(nonce)
    places = (f"--out={outputs}/wheelhouse", f"--compile-cache={outputs}/objects")
    return run_gpuwheel(project, "build", f"--engine={engine}", "--no-sdist", *places, *options)


def measure(directory: Path, engine: str = "local") -> tuple[float, float]:
    """Return the seconds of a cold build for one Python, and of one for three."""
    project = Path(shutil.copytree(WORKLOAD, directory / "torch_workload"))
    install_toolchains(project, engine)
    return cold_build(project, engine, f"--only={ONE_CELL}"), cold_build(project, engine)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["local", "docker", "podman"], default="local")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        one, three = measure(Path(scratch), args.engine)
    print(f"| Case, on {host_budget().cores} cores | Time | Result |\n|---|---|---|")
    result = f"{three / one:.2f}× one Python ({one:.0f} s)"
    print(f"| A PyTorch extension for three Pythons | {three:.0f} s | {result} |")


if __name__ == "__main__":
    main()
