"""One wheel is tested, and gated, on each Python and PyTorch that its cell names."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from pytorch_stand_in import serving, wheel

from gpuwheel.smoke.pythons import conda_python
from handmade import HandmadeRelease
from helpers import CPU, replace_in

THIS = f"{sys.version_info.major}.{sys.version_info.minor}"
OTHER = "3.12" if THIS != "3.12" else "3.11"


@pytest.fixture
def project(tmp_path, monkeypatch, write_matrix):
    """Give a function that makes a CPU cell with these keys, whose one test has this body."""
    monkeypatch.chdir(tmp_path)

    def make(keys, body="pass"):
        Path("pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1.0"\n')
        Path("test_demo.py").write_text(f"import demo, sys\ndef test():\n    {body}\n")
        matrix = write_matrix(f'[project]\nsmoke = "test_demo.py"\n[[build]]\ncpu = true\n{keys}\n')
        made = HandmadeRelease(matrix)
        toolchain = {"kind": "conda", "python": f"{THIS}.1", "glibc": "2.28"}
        assert made.build(CPU, toolchain=toolchain).accepted
        return made

    with serving("/whl", 403) as index:
        monkeypatch.setenv("GPUWHEEL_PYTORCH_INDEX", index.url)
        for version in ("2.9.1", "2.10.0", "2.11.0"):
            index.add(wheel("torch", f"{version}+cpu", origin=version), "cpu")
            index.add(wheel("torchaudio", f"{version}+cpu", requires=[f"torch=={version}"]), "cpu")
        index.add(wheel("torch", "2.15.0.dev20260915+cpu", origin="nightly"), "nightly/cpu")
        yield make


def outcomes(results):
    return {each["combination"]: each["status"] for each in results}


def run_kit(*options, **variables):
    command = [sys.executable, "kit.pyz", *options]
    subprocess.run(command, env=os.environ | variables, capture_output=True)
    return json.loads(Path("evidence.json").read_text())["results"]


@pytest.mark.long
def test_fault_on_one_pytorch_is_named(gpuwheel, project):
    project(
        'test-torch = ["2.9", "2.10", "nightly"]', "import torch; assert torch.ORIGIN != '2.10.0'"
    )
    result = gpuwheel("smoke", "--json")
    assert {each["packages"]["torch"]: each["status"] for each in result.json["results"]} == {
        "2.9.1+cpu": "passed",
        "2.10.0+cpu": "failed",
        "2.15.0.dev20260915+cpu": "passed",
    }
    gate = gpuwheel("gate", "--json")
    assert "and PyTorch 2.10.0+cpu: 1 of 1 failed" in gate.message("smoke-failed")
    assert "has not passed with PyTorch 2.10. " in gate.message("evidence-missing")
    gpuwheel("report", "--dest", ".")
    assert f"| PyTorch 2.10 | {CPU} | failed | Python {THIS}." in Path("report.md").read_text()


def test_kit_takes_no_other_pytorch_for_the_named_one(gpuwheel, project, tmp_path):
    project('test-torch = ["2.9", "2.10"]', "import torch")
    installed = tmp_path / "site/torch-2.9.1.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: torch\nVersion: 2.9.1\n")
    (installed / "RECORD").write_text("torch.py,,\n")
    (tmp_path / "site/torch.py").touch()
    assert gpuwheel("smoke", "--kit", "kit.pyz").status == 0
    results = run_kit(PYTHONPATH=str(installed.parent))
    assert outcomes(results) == {"PyTorch 2.9": "passed", "PyTorch 2.10": "not-run"}
    gpuwheel("smoke", "--import", "evidence.json")
    message = gpuwheel("gate", "--json").message("evidence-missing")
    assert "Not run with PyTorch 2.10: the kit does not carry that PyTorch" in message


def test_kit_carries_the_companions_of_each_pytorch(gpuwheel, project):
    made = project('test-torch = ["2.9", "2.10"]')
    replace_in(made.matrix_path, "[project]", '[project]\nsmoke-requires = "torchaudio"')
    assert gpuwheel("smoke", "--kit", "kit.pyz").status == 0
    with zipfile.ZipFile("kit.pyz") as kit:
        jobs = json.loads(kit.read("manifest.json"))["jobs"]
    carried = [[path.split("-")[1] for path in job["packages"] if "torch" in path] for job in jobs]
    assert carried == [["2.9.1+cpu"], ["2.10.0+cpu"]]


@pytest.mark.slow
def test_fault_on_one_python_shows_here_and_in_a_kit(gpuwheel, project, tmp_path):
    project(f'test-python = ["{THIS}", "{OTHER}"]', f"assert not sys.version.startswith('{OTHER}')")
    expected = {f"Python {THIS}": "passed", f"Python {OTHER}": "failed"}
    assert outcomes(gpuwheel("smoke", "--json").json["results"]) == expected

    gpuwheel("smoke", "--kit", "kit.pyz")
    programs = tmp_path / "bin"
    programs.mkdir()
    assert f"PATH has no python{OTHER}" in run_kit(PATH=str(programs))[1]["reason"]
    # A program of that name that is another version must neither pass nor start itself again.
    (programs / f"python{OTHER}").symlink_to(sys.executable)
    assert run_kit(PATH=str(programs))[1]["status"] == "not-run"
    (programs / f"python{OTHER}").unlink()
    (programs / f"python{OTHER}").symlink_to(conda_python(OTHER, "x86_64", print).base_python)
    assert outcomes(run_kit(PATH=str(programs))) == expected


def test_gate_goes_by_what_ran_and_not_by_what_was_asked(gpuwheel, project):
    made = project('test-python = ["3.13", "3.14t"]\ntest-torch = "2.10"')

    def lacking_after(**fields):
        made.wheelhouse.directory(CPU).evidence.add(made.evidence(CPU, **fields))
        return gpuwheel("gate", "--json").message("evidence-missing").partition(". ")[0]

    everything = "It has not passed with Python 3.13, Python 3.14t, PyTorch 2.10"
    claim = "Python 3.13 and PyTorch 2.10"
    packages = {"torch": "2.10.0a0+nv"}
    assert lacking_after(python="3.14.0", packages=packages, combination=claim) == everything
    assert lacking_after(python="3.13.1", modes=["jit"]) == everything
    # This is what a run wrote before a matrix could name versions.
    packages = {"torch": "2.10.0+cu130 (this machine's)"}
    assert lacking_after(python="3.13.1", packages=packages).endswith("with Python 3.14t")
    assert lacking_after(python="3.14.0", free_threaded=True) == ""
    assert gpuwheel("gate").status == 0

    replace_in(made.matrix_path, '"2.10"', '["2.10", "2.11"]')
    assert "with PyTorch 2.11. " in gpuwheel("gate", "--json").message("evidence-missing")


@pytest.mark.slow
def test_other_machine_uses_the_python_on_its_path(gpuwheel, project, tmp_path, monkeypatch):
    project(f'test-python = ["{OTHER}", "3.14t"]\ntest-torch = "2.10"', "import torch")
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / f"python{OTHER}").symlink_to(conda_python(OTHER, "x86_64", print).base_python)
    # This client runs the remote command, which is its last argument, here.
    client = tmp_path / "ssh"
    client.write_text(f'#!/bin/sh\nfor last; do :; done\nPATH={programs} exec /bin/sh -c "$last"\n')
    client.chmod(0o755)
    monkeypatch.setenv("GPUWHEEL_SSH", str(client))
    result = gpuwheel("smoke", "--on", f"ssh://box{sys.executable}", "--json")
    assert outcomes(result.json["results"]) == {
        f"Python {OTHER} and PyTorch 2.10": "passed",
        "Python 3.14t and PyTorch 2.10": "not-run",
    }
    assert "PATH has no python3.14t" in result.message("smoke-not-run")


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.parametrize("toolchain", ["conda", "debian:trixie"])
def test_container_gets_each_python(gpuwheel, project, toolchain):
    made = project(f'toolchain = "{toolchain}"\ntest-python = ["3.11", "3.12"]')
    if toolchain != "conda":
        assert gpuwheel("lock").status == 0
        made.build(CPU, toolchain={"kind": "debian", "python": "3.12.1"})
    results = gpuwheel("smoke", "--on=docker", "--json").json["results"]
    assert {each["python"][:4]: each["status"] for each in results} == {
        "3.11": "passed",
        "3.12": "passed",
    }
