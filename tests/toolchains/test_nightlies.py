"""A nightly from the lock to the gate, against a stand-in of PyTorch's index. Nothing compiles."""

import json
import sys
import zipfile
from pathlib import Path

import pytest
from pytorch_stand_in import serving, wheel

from gpuwheel.build import finishing, steps
from gpuwheel.build.loading import step
from gpuwheel.build.loading.installation import requirements_on
from gpuwheel.build.loading.run import LoadOutcome
from gpuwheel.build.local import LocalEngine
from gpuwheel.toolchains import conda, sizes
from gpuwheel.toolchains.load_files import resolve_floors
from gpuwheel.toolchains.toolchain import Toolchain
from gpuwheel.wheelhouse.records import LoadStatus, RecordedLoad
from helpers import commit_all, git, member, without_shim

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
MATRIX = """
[project]
smoke = "test_demo.py"

[[build]]
cpu = true
python = "{python}"
torch = "{torch}"
"""


@pytest.fixture
def index(monkeypatch):
    with serving("/whl", 403) as server:
        monkeypatch.setenv("GPUWHEEL_PYTORCH_INDEX", server.url)
        # The real index lists such files under every build.
        server.add(wheel("torch", "99.0.0"))
        yield server


def publish(index, day, *requires):
    index.add(wheel("triton", f"3.6.0+git{day}"), "nightly/cpu")
    needs = [f"triton==3.6.0+git{day}", *requires]
    index.add(wheel("torch", f"2.15.0.dev{day}+cpu", requires=needs, origin=day), "nightly/cpu")


@pytest.fixture
def project(tmp_path, monkeypatch, write_matrix, gpuwheel, index):
    """Give a function that locks and commits a project. Its toolchain is never installed."""
    directory = tmp_path / "demo"
    directory.mkdir()
    monkeypatch.chdir(directory)
    names = ("gxx_linux-64-11.4.0", f"python-{PYTHON}.1")
    packages = {f"conda-forge/linux-64/{name}-0.conda": "a" * 64 for name in names}
    monkeypatch.setattr(conda, "resolve", lambda request: packages)
    monkeypatch.setattr(conda, "newest_files", lambda *args: {})
    monkeypatch.setattr(sizes, "measure", lambda *args: {})
    monkeypatch.setattr(Toolchain, "install", lambda *args: None)
    monkeypatch.setattr(steps, "with_shim", without_shim)
    monkeypatch.setattr(finishing, "set_rpaths", lambda *args: None)
    monkeypatch.setattr(LocalEngine, "build_wheel", build_wheel)
    monkeypatch.setattr(step, "load_wheel", resolve_as_the_load_does)

    def make(torch):
        Path("pyproject.toml").write_text(
            f'# {tmp_path}\n[project]\nname = "demo"\nversion = "1.0"\ndependencies = ["torch"]\n'
        )
        Path("test_demo.py").write_text("import demo, torch\ndef test(): assert torch.ORIGIN\n")
        write_matrix(MATRIX.format(python=PYTHON, torch=torch), directory)
        result = gpuwheel("lock")
        commit_all(directory)
        return result

    return make


def build_wheel(_engine, workspace, _repair_command):
    name, data = wheel("demo", "1.0", requires=["torch"])
    workspace.output.mkdir()
    (workspace.output / name).write_bytes(data)


def resolve_as_the_load_does(build, contents):
    requirements = requirements_on(PYTHON, "x86_64", contents.distribution.requirements)
    packages = resolve_floors(requirements, build.toolchain)
    versions = {name: package.version for name, package in packages.items()}
    return LoadOutcome(RecordedLoad(status=LoadStatus.LOADED, requirements=versions))


@pytest.fixture
def build(gpuwheel):
    options = ["--locked", "--engine=local", "--no-sdist", "--no-guards", "--compile-cache=off"]
    return lambda: gpuwheel("build", *options, "--json")


def built(result):
    """Return a build's status, and the PyTorch that its name, metadata and record tell of."""
    (cell,) = result.cells.values()
    assert cell["wheel"], result.text
    path = Path(cell["wheel"])
    record = json.loads(path.with_name("build.json").read_text())
    torch = record["toolchain"]["torch"]
    day = torch.removeprefix("2.15.0.dev").removesuffix("+cpu")
    assert path.name == f"demo-1.0+cpu.torchnightly{day}-py3-none-any.whl"
    assert json.loads(member(path, "gpuwheel.json"))["toolchain"]["torch"] == torch
    with zipfile.ZipFile(path) as archive:
        metadata = archive.read(f"demo-1.0+cpu.torchnightly{day}.dist-info/METADATA").decode()
    assert f"Requires-Dist: torch==2.15.0.dev{day}\n" in metadata
    assert record["load"]["requirements"]["torch"] == torch
    return cell["status"], day


def test_undated_nightly_moves_and_the_lock_does_not(gpuwheel, index, project, build):
    publish(index, "20260914")
    assert project("nightly").status == 0
    assert "dev2026" not in Path("gpuwheel.lock").read_text()
    assert built(build()) == ("built", "20260914")
    assert built(build()) == ("cached", "20260914")
    publish(index, "20260915", "iniconfig")
    assert built(build()) == ("built", "20260915")

    # A day later the tests still get the nightly that built the wheel.
    publish(index, "20260916")
    (result,) = gpuwheel("smoke", "--json").results.values()
    assert (result["status"], result["packages"]["torch"]) == ("passed", "2.15.0.dev20260915+cpu")
    index.files.clear()
    assert gpuwheel("lock", "--check").status == 0
    assert gpuwheel("gate", "--commit=HEAD").status == 0
    assert git(Path(), "status", "--porcelain", "--untracked-files=no") == ""

    # No cached wheel stands in for one that cannot be built.
    assert "nightly/cpu" in build().message("build-failed")
    publish(index, "20260917")
    assert built(build()) == ("built", "20260917")
    assert "evidence-stale" in gpuwheel("gate", "--json").codes("error")


def test_newest_nightly_is_not_passed_over_for_the_lock(gpuwheel, index, project, build):
    publish(index, "20260914")
    project("nightly")
    publish(index, "20260915", "pip<24")
    message = build().message("build-failed")
    assert "torch==2.15.0.dev20260915+cpu, does not go with what the lock pins" in message
    assert gpuwheel("lock", "--upgrade").status == 0
    assert built(build()) == ("built", "20260915")


def test_dated_nightly_is_locked_until_it_leaves_the_index(gpuwheel, index, project, build):
    for day in ("20260801", "20260802", "20260803"):
        publish(index, day)
    project("nightly-2026-08-02")
    assert "torch-2.15.0.dev20260802+cpu-py3-none-any.whl" in Path("gpuwheel.lock").read_text()
    assert built(build()) == ("built", "20260802")

    index.files = {path: data for path, data in index.files.items() if "20260802" not in path}
    assert gpuwheel("lock", "--check").status == 0
    for command in (["smoke"], ["lock", "--upgrade"]):
        result = gpuwheel(*command)
        assert result.status == 1
        assert "run from 2.15.0.dev20260801 to 2.15.0.dev20260803" in " ".join(result.text.split())


def test_no_release_takes_the_place_of_a_nightly(index, project):
    index.add(wheel("torch", "2.14.0+cpu"), "cpu")
    index.add(wheel("torch", "2.14.0+cpu"), "nightly/cpu")
    result = project("nightly")
    assert (result.status, "nightly/cpu" in result.text) == (1, True)
