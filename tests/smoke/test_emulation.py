"""A device that is not hardware is `simulated`, even on a machine that has the hardware too."""

import json
import platform
import sys

import pytest

from gpuwheel.smoke.payload import main as kit_main
from handmade import HandmadeRelease
from helpers import CPU, CU130, append_to, replace_in, run, run_gpuwheel, tool

# This gives a command a /dev of its own, in which NVIDIA's kernel driver seems to be.
WITH_KERNEL_NODE = """
mkdir -p "$0"; mount --rbind /dev "$0"; mount -t tmpfs tmpfs /dev; ln -s "$0"/null "$0"/urandom /dev
touch /dev/nvidiactl; exec "$@"
"""
USES_THE_DRIVER = "import ctypes; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0"


@pytest.fixture
def smoke_beside_a_gpu(demo, tmp_path):
    """Give a function that tests the CUDA wheel on such a machine, and returns the evidence."""
    before = ["unshare", "-rm", "sh", "-ec", WITH_KERNEL_NODE, tmp_path / "dev"]

    def smoke():
        return run_gpuwheel("smoke", "--only", CU130, "--json", before=before).results[CU130]

    return smoke


@pytest.mark.toolchain
def test_only_a_driver_that_talks_to_the_kernel_is_hardware(smoke_beside_a_gpu, only_test, driver):
    only_test(USES_THE_DRIVER)
    driver(defines=["OPENS_KERNEL_NODE"])
    evidence = smoke_beside_a_gpu()
    assert (evidence["status"], evidence["device"]["simulated"]) == ("passed", False)
    driver()
    evidence = smoke_beside_a_gpu()
    assert (evidence["status"], evidence["device"]["simulated"]) == ("simulated", True)
    assert evidence["reason"].endswith("the driver library answers without a kernel driver")


@pytest.mark.toolchain
def test_a_stand_in_that_only_the_tests_load_is_seen(smoke_beside_a_gpu, driver, demo, tmp_path):
    stand_in = driver(directory=tmp_path / "other")
    driver(defines=["OPENS_KERNEL_NODE"])
    setting = f'smoke = "smoke"\nsmoke-env = {{ LD_PRELOAD = "{stand_in}" }}'
    replace_in(demo / "gpuwheel.toml", 'smoke = "smoke"', setting)
    evidence = smoke_beside_a_gpu()
    assert (evidence["status"], evidence["device"]["simulated"]) == ("simulated", True)
    assert evidence["ops"]["int_mm"]["status"] == "simulated"


@pytest.mark.toolchain
def test_gpgpu_sim_is_known_by_its_runtime_library(tmp_path):
    (tmp_path / "sim.c").write_text('const char banner[] = "GPGPU-Sim Simulator";')
    tool("gcc", "-shared", tmp_path / "sim.c", "-o", tmp_path / "libcudart.so")
    script = "import ctypes, sys; from gpuwheel.backends.cuda import finder;"
    script += "print([finder.why_simulated(), ctypes.CDLL(sys.argv[1]) and finder.why_simulated()])"
    printed = run(sys.executable, "-c", script, tmp_path / "libcudart.so")
    assert printed.strip() == str(["", f"{tmp_path}/libcudart.so is the simulator GPGPU-Sim"])


@pytest.mark.toolchain
def test_zluda_is_simulated_and_doctor_says_so(gpuwheel, demo, driver):
    driver(defines=['NAME_SUFFIX=" [ZLUDA]"'])
    printed = json.dumps(gpuwheel("doctor", "--json").json)
    assert "(sm_90, simulated: ZLUDA translates" in printed
    assert "on a simulated Stand-in 90" in printed


def test_a_pass_on_a_simulated_device_is_no_pass_in_the_gate_or_the_report(gpuwheel, demo):
    release = HandmadeRelease(demo / "gpuwheel.toml")
    evidence = release.evidence(CU130, arch="sm_90")
    device = evidence.device.model_copy(update={"simulated": True})
    release.wheelhouse.directory(CU130).evidence.add(evidence.model_copy(update={"device": device}))
    result = gpuwheel("gate", "--only", CU130, "--json")
    assert "simulated: it is recorded as 'passed'" in result.message("evidence-missing")
    assert gpuwheel("report", "--only", CU130).status == 0
    page = demo / "wheelhouse/report.md"
    rows = [line for line in page.read_text().splitlines() if line.startswith("|")]
    assert not any("| passed |" in row for row in rows)
    assert rows[-1].endswith("| no: simulated |")


@pytest.mark.system
def test_a_kit_under_qemu_is_simulated(gpuwheel, demo, tmp_path):
    assert gpuwheel("smoke", "--only", CPU, "--kit", tmp_path / "kit.pyz").status == 0
    qemu = f"qemu-{platform.machine()}"
    printed = run(qemu, sys.executable, "kit.pyz", cwd=tmp_path)
    assert (
        f"simulated: 1 test passed, but not on hardware: the CPU is emulated by {qemu}" in printed
    )
    result = gpuwheel("smoke", "--import", tmp_path / "evidence.json", "--json")
    assert result.results[CPU]["device"]["simulated"]
    assert "evidence-missing" in gpuwheel("gate", "--only", CPU, "--json").codes("error")


def test_a_kit_says_if_its_emulated_python_cannot_start_itself(tmp_path, monkeypatch):
    # Without binfmt_misc, the kernel takes another processor's program for no program at all.
    (tmp_path / "python").touch(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(kit_main, "why_cpu_is_emulated", lambda: "the CPU is emulated")
    with pytest.raises(SystemExit, match=r"Exec format error.*binfmt_misc"):
        kit_main._require_subprocesses()


def test_a_wheel_of_another_architecture_is_not_run(gpuwheel, demo):
    append_to(demo / "gpuwheel.toml", '[[build]]\ncpu = true\narch = "aarch64"\n')
    cell_id = "linux-aarch64-cpu"
    toolchain = {"kind": "conda", "python": "3.12.1", "glibc": "2.28"}
    assert HandmadeRelease(demo / "gpuwheel.toml").build(cell_id, toolchain=toolchain).accepted
    result = gpuwheel("smoke", "--only", cell_id, "--json")
    assert (result.status, result.results[cell_id]["status"]) == (1, "not-run")
    reason = result.results[cell_id]["reason"]
    assert reason.startswith("it is built for linux aarch64, and this machine is linux x86_64")
