"""NVIDIA GPUs in the real Docker and Podman, through a stand-in for NVIDIA's toolkit."""

import json
import os
import shutil
from pathlib import Path

import nvidia_toolkit
import pytest
from nvidia_toolkit import uuid_of

import daemons
from handmade import HandmadeRelease
from helpers import CU130, copy_ltgemm, replace_in

pytestmark = pytest.mark.engine

UUIDS = [uuid_of(index) for index in range(3)]
# The route tells which GPUs the container was given.
CHECKS_ITS_CONTAINER = (
    "import ctypes, glob, subprocess; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0;"
    "subprocess.run('nvidia-smi', check=True);"
    "gpuwheel_route(' '.join(glob.glob('/dev/stand-in-?')))"
)


@pytest.fixture
def host(tmp_path, driver, only_test, monkeypatch):
    """The toolkit's directory, on a host with three GPUs of which the last is granted."""
    home = tmp_path / "toolkit"
    shutil.copy(driver(sm="90,100,80", directory=home), home / nvidia_toolkit.DRIVER)
    nvidia_toolkit.install(home, gpu_count=3)
    monkeypatch.setenv("PATH", f"{home}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    only_test(CHECKS_ITS_CONTAINER)
    return home


@pytest.fixture
def cdi(host):
    """Give a function that writes a CDI specification, which only this test's Podman sees."""
    script = f'mkdir -p /run/cdi; mount --bind {host}/cdi /run/cdi; exec "$0" "$@"'
    (host / "cdi").mkdir()
    wrapper = f"exec unshare -m --propagation=slave sh -ec '{script}' {shutil.which('podman')}"
    (host / "podman").write_text(f'#!/bin/sh\n{wrapper} "$@"\n')
    (host / "podman").chmod(0o755)

    def write(names, programs="/usr/bin", libraries="/usr/lib64"):
        specification = nvidia_toolkit.cdi_specification(host, names, programs, libraries)
        (host / "cdi/nvidia.json").write_text(json.dumps(specification))

    return write


def assert_ran_on_the_granted_gpu(result):
    assert result.status == 0, result.text
    (evidence,) = result.json["results"]
    assert (evidence["status"], evidence["device"]["arch"]) == ("simulated", "sm_80")
    assert evidence["ops"]["int_mm"]["routes"] == ["/dev/stand-in-2"]


def test_docker_gets_the_granted_gpu_from_the_hook(gpuwheel, host, tmp_path_factory, monkeypatch):
    with daemons.dockerd(tmp_path_factory.mktemp("docker")) as url:
        monkeypatch.setenv("DOCKER_HOST", url)
        assert_ran_on_the_granted_gpu(gpuwheel("smoke", "--on=docker", "--only", CU130, "--json"))


def test_podman_on_ubuntu_with_a_specification_of_indices(gpuwheel, cdi):
    cdi(["0", "1", "2"], libraries="/usr/lib/x86_64-linux-gnu")
    assert_ran_on_the_granted_gpu(gpuwheel("smoke", "--on=podman", "--only", CU130, "--json"))


@pytest.mark.slow
def test_podman_on_fedora_with_the_whole_toolchain(gpuwheel, cdi, demo, tmp_path, monkeypatch):
    cdi(UUIDS, programs="/bin")
    # ltgemm's lock has a toolchain that other tests have installed.
    matrix = copy_ltgemm(tmp_path / "ltgemm")
    monkeypatch.chdir(tmp_path / "ltgemm")
    replace_in(matrix, 'smoke = "smoke"', 'smoke = "test_one.py"\nsmoke-toolchain = true')
    test = (demo / "smoke/test_one.py").read_text()
    Path("kernels/test_one.py").write_text(
        f"{test}    subprocess.run(['nvcc', '-V'], check=True)\n"
    )
    toolchain = {"kind": "conda", "python": "3.12.1", "glibc": "2.28"}
    assert HandmadeRelease(matrix).build(CU130, toolchain=toolchain).accepted
    assert_ran_on_the_granted_gpu(gpuwheel("smoke", "--on=podman", "--only", CU130, "--json"))


@pytest.mark.parametrize(
    ("names", "says"),
    [
        pytest.param(
            ["a", "b", "c"], "podman cannot give a container Stand-in 80", marks=pytest.mark.slow
        ),
        (["2", "1", "0"], "in podman's container the NVIDIA driver found no GPU"),
    ],
    ids=["no name for it", "out of date"],
)
def test_no_other_gpu_is_used_in_its_place(gpuwheel, cdi, names, says):
    cdi(names)
    result = gpuwheel("smoke", "--on=podman", "--only", CU130, "--json")
    assert (result.status, result.json["results"]) == (1, [])
    assert says in result.message("smoke-not-run")
    assert "nvidia-ctk cdi generate" in result.message("smoke-not-run")
