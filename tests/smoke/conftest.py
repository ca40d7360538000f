"""Wheelhouses to test, and stand-ins for what a GPU machine has."""

import shutil
from pathlib import Path

import pytest

from gpuwheel.backends.cuda import finder as cuda_finder
from gpuwheel.backends.rocm import finder as rocm_finder
from handmade import HandmadeRelease
from helpers import CPU, commit_all, copy_ltgemm, run_gpuwheel, tool

MATRIX = """
schema = 1

[project]
smoke = "smoke"

[defaults]
targets = "7.5;8.0;9.0+PTX;10.0"
gpus = ["T4", "A100", "H100", "B200"]

[[build]]
cpu = true

[[build]]
cuda = ["12.8", "13.0"]

[ops.int_mm]

[ops.lt_gemm]

[ops.grouped_mm]
requires = "sm_80"
except = { gpu = "<sm_80" }
"""
TEST_FILE = """
import os, time, demo, pytest

@pytest.mark.gpuwheel_op({op!r})
def test(gpuwheel_route, gpuwheel_cell, gpuwheel_device):
    {body}
"""


@pytest.fixture(autouse=True)
def _no_real_gpu(monkeypatch):
    for name in [*cuda_finder.GRANT_VARIABLES, *rocm_finder.GRANT_VARIABLES]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def demo(tmp_path, monkeypatch):
    """The current directory: a project with hand-made CPU and CUDA wheels and a passing test."""
    project = tmp_path / "demo"
    (project / "smoke").mkdir(parents=True)
    (project / "smoke/test_one.py").write_text(TEST_FILE.format(op="int_mm", body="import demo"))
    (project / "src").mkdir()
    (project / "src/demo.c").touch()
    (project / "pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1.0"\n')
    (project / "gpuwheel.toml").write_text(MATRIX)
    monkeypatch.chdir(project)
    release = HandmadeRelease(project / "gpuwheel.toml")
    for cell_id in release.cells:
        toolchain = {"kind": "conda", "python": "3.12.1", "glibc": "2.28"}
        assert release.build(cell_id, toolchain=toolchain).accepted
    return project


@pytest.fixture
def only_test(demo):
    """Give the project's one test this body, and mark it with this operation."""

    def write(body, op="int_mm"):
        (demo / "smoke/test_one.py").write_text(TEST_FILE.format(op=op, body=body))

    return write


@pytest.fixture(scope="session")
def _ltgemm_cpu_build(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ltgemm")
    copy_ltgemm(directory)
    commit_all(directory)
    result = run_gpuwheel("build", "--engine=local", "--locked", "--only", CPU, cwd=directory)
    assert result.status == 0, result.text
    return directory


@pytest.fixture
def ltgemm_cpu(_ltgemm_cpu_build, tmp_path, monkeypatch):
    """A copy of ltgemm with its CPU cell really built, as the current directory."""
    directory = shutil.copytree(_ltgemm_cpu_build, tmp_path / "ltgemm")
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Install a libcuda.so.1 that lists a GPU of each compute capability in `sm`, as "80,90"."""

    def install(sm=90, init_status=0, *, directory=tmp_path, defines=()):
        source = Path(__file__).with_name("stand_in_driver.c")
        flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-Wl,-soname,libcuda.so.1"]
        flags += [f"-D{define}" for define in (f"SMS={sm}", f"INIT_STATUS={init_status}", *defines)]
        directory.mkdir(exist_ok=True)
        tool("gcc", *flags, source, "-o", directory / "libcuda.so.1")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(directory))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        return directory / "libcuda.so.1"

    return install
