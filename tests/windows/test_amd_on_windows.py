"""AMD GPUs on Windows, which has no KFD: under Wine, with a stand-in for the HIP runtime."""

import shutil
import subprocess

import pytest

from gpuwheel.matrix.load import load_matrix
from gpuwheel.smoke.carried import STANDALONE_RUNNER, standalone_files
from gpuwheel.smoke.places.wine import wine_python
from gpuwheel.toolchains.cells import read_toolchains
from helpers import ROOT, WINDOWS, run

pytestmark = pytest.mark.system

SEES_ONLY_ITS_GPU = """
import ctypes, os

def test(gpuwheel_device):
    hip = ctypes.CDLL(os.environ["HIP_PATH"] + "/bin/amdhip64_6.dll")
    count, properties = ctypes.c_int(), ctypes.create_string_buffer(1472)
    hip.hipGetDeviceCount(ctypes.byref(count))
    hip.hipGetDevicePropertiesR0600(properties, 0)
    assert (count.value, properties.value.decode()) == (1, gpuwheel_device.name)
    assert (gpuwheel_device.arch, gpuwheel_device.driver) == ("gfx1100", "HIP 6.2")
"""


@pytest.fixture
def hip_sdk(sound, tmp_path):
    """The directory of a HIP SDK that has nothing but the runtime."""
    matrix = load_matrix(sound / "matrix/release.toml")
    tools = read_toolchains(matrix, matrix.select([WINDOWS])).toolchains[WINDOWS]
    tools.install(None, print)
    (tmp_path / "sdk/bin").mkdir(parents=True)
    options = {"cwd": tmp_path / "sdk/bin", "env": tools.variables()}
    flags = ["--no-default-config", "--target=x86_64-pc-windows-msvc", "/GS-", "/Zl", "/W4", "/WX"]
    source = ROOT / "tests/smoke/stand_in_hip.c"
    run("clang-cl", *flags, "/DHIP_MAJOR=6", "/Foamdhip64_6.obj", "/c", "--", source, **options)
    kernel32 = tools.root.glob("debian/usr/lib/*/wine/x86_64-windows/libkernel32.a")
    run("lld-link", "/dll", "/noentry", "amdhip64_6.obj", *kernel32, **options)
    return tmp_path / "sdk"


def test_the_granted_gpu_is_found_and_tested_alone(hip_sdk, windows_packages, tmp_path):
    for name, source in standalone_files().items():
        shutil.copyfile(source, tmp_path / name)
    (tmp_path / "test_one.py").write_text(SEES_ONLY_ITS_GPU)
    # With no root directory, pytest under Wine finds the test again through each link above it.
    (tmp_path / "pytest.ini").touch()
    site = windows_packages("pytest")
    with wine_python() as (python, env):

        def smoke(**variables):
            command = [*python, STANDALONE_RUNNER, "--backend=rocm", "--lt=off", "test_one.py"]
            variables |= {"PYTHONPATH": f"Z:{site}"}
            done = subprocess.run(
                command, cwd=tmp_path, env=env | variables, input="", capture_output=True, text=True
            )
            return done.stdout + done.stderr

        assert "there is no HIP runtime" in smoke()
        printed = smoke(HIP_PATH=f"Z:{hip_sdk}", HIP_VISIBLE_DEVICES="GPU-0000000300000000")
    assert printed.count(": simulated: ") == 1, printed
    assert "AMD Radeon RX 7900 XTX: simulated: 1 test passed, but not on hardware" in printed
