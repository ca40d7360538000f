"""The test runner that a distro recipe carries."""

import os
import shutil
import subprocess
import sys

import pytest

from gpuwheel.smoke.carried import STANDALONE_RUNNER, standalone_files


@pytest.fixture
def run_standalone(tmp_path):
    """Run a test with this body under a copy of the runner, and return the finished process."""
    for name, source in standalone_files().items():
        shutil.copyfile(source, tmp_path / name)

    def run(body, *options):
        signature = "def test(gpuwheel_cell, gpuwheel_device, gpuwheel_route):"
        (tmp_path / "test_one.py").write_text(f"import os, sys\n{signature}\n    {body}\n")
        command = [sys.executable, "-B", STANDALONE_RUNNER, "--lt=on", *options, "test_one.py"]
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUDA_VISIBLE_DEVICES": "0,1"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def test_a_cpu_build_sees_no_vendors_gpus(run_standalone):
    body = "assert os.environ['CUDA_VISIBLE_DEVICES'] == os.environ['ROCR_VISIBLE_DEVICES'] == ''"
    done = run_standalone(body, "--backend=cpu")
    assert done.returncode == 0, done.stdout


def test_on_the_cpu_it_hides_the_gpus_and_needs_no_gpuwheel(run_standalone):
    done = run_standalone(
        "assert (gpuwheel_cell.backend, gpuwheel_device.is_gpu) == ('cuda', False);"
        "assert os.environ['CUDA_VISIBLE_DEVICES'] == '' and 'gpuwheel' not in sys.modules",
        "--backend=cuda",
        "--cpu",
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "CPU: passed: 1 test")


def test_a_degraded_run_fails(run_standalone):
    done = run_standalone("gpuwheel_route('kernel', promised='lt')", "--backend=cpu")
    assert done.returncode == 1
    assert "CPU: degraded: ran by kernel, not lt" in done.stdout


@pytest.mark.toolchain
def test_without_a_gpu_it_is_skipped(run_standalone, driver):
    driver(init_status=100)
    done = run_standalone("pass", "--backend=cuda")
    assert done.returncode == 77
    assert "the NVIDIA driver found no GPU" in done.stderr


@pytest.mark.toolchain
def test_each_kind_of_gpu_is_tested_once(run_standalone, driver):
    driver(sm="90,90")
    body = "assert os.environ['CUDA_VISIBLE_DEVICES'] == gpuwheel_device.selector"
    done = run_standalone(body, "--backend=cuda")
    assert done.stdout.count("Stand-in 90: simulated") == 1
    assert done.returncode == 1  # Only hardware can pass a distro's test.


@pytest.mark.parametrize(
    ("installed", "test", "says"),
    [
        (4, "assert ANSWER == 4", "passed: 2 tests"),
        (0, "assert ANSWER == 4", "assert 0 == 4"),
        (4, "pytest.importorskip('demo._cuda')", "own demo._cuda does not import"),
        (4, "pytest.exit('', returncode=0)", "no outcome"),
    ],
)
def test_tests_inside_the_sources_run_against_the_installed_package(
    run_standalone, tmp_path, monkeypatch, installed, test, says
):
    files = {
        "usr/lib/demo/__init__.py": f"ANSWER = {installed}\n",
        "demo/__init__.py": "ANSWER = 4\n",
        "demo/tests/__init__.py": "",
        "demo/tests/test_it.py": f"import pytest\nfrom .. import ANSWER\ndef test(): {test}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "usr/lib"))
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k nothing")
    done = run_standalone("pass", "--backend=cpu", "demo/tests")
    assert says in done.stdout.splitlines()[-1], done.stdout
    assert done.returncode == (0 if "passed" in says else 1)
