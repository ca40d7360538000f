"""Packing a kit, running it by hand, and importing its evidence."""

import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

from gpuwheel.project.smoke_tests import SmokeFileReader
from gpuwheel.smoke.payload.job import KitManifest
from gpuwheel.smoke.under_test import WheelUnderTest
from handmade import HandmadeRelease
from helpers import CPU, CU130, run_gpuwheel, toolchain


def run_kit(kit, *args, **variables):
    """Run a kit with a bare Python, away from the project, and return the path of its evidence."""
    away = kit.parent / "away"
    away.mkdir(exist_ok=True)
    command = [toolchain(CPU).prefix / "bin/python", kit, *args]
    env = {"HOME": str(away), **variables}
    done = subprocess.run(command, cwd=away, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return away / "evidence.json"


@pytest.fixture
def large_dependency(demo):
    """Make the CUDA wheel's tests require one of NVIDIA's packages."""
    override = '[[override]]\nmatch = { cuda = "13.0" }\nsmoke-requires = "nvidia-cublas"\n'
    matrix = demo / "gpuwheel.toml"
    matrix.write_text(matrix.read_text() + override)


@pytest.mark.toolchain
def test_kit_runs_on_a_bare_python_and_its_evidence_belongs_to_the_file(
    gpuwheel, demo, large_dependency, tmp_path
):
    kit = tmp_path / "kit.pyz"
    assert gpuwheel("smoke", "--kit", kit).status == 0
    with zipfile.ZipFile(kit) as archive:
        assert not [name for name in archive.namelist() if "nvidia" in name or "/src/" in name]
        manifest = archive.read("manifest.json").decode()
    assert KitManifest.from_json(json.loads(manifest)).text() == manifest
    evidence = run_kit(kit, "--only", CPU)
    assert gpuwheel("smoke", "--import", evidence, "--json").results[CPU]["status"] == "passed"

    cell_directory = demo / "wheelhouse" / CPU
    shutil.rmtree(cell_directory / "evidence")
    (wheel,) = cell_directory.glob("*.whl")
    wheel.write_bytes(wheel.read_bytes() + b"\0")
    result = gpuwheel("smoke", "--import", evidence, "--json")
    assert (result.status, result.json["results"]) == (1, [])
    assert "evidence-stale" in result.codes("error")
    assert not (cell_directory / "evidence").exists()


@pytest.mark.toolchain
def test_stand_in_driver_is_simulated_and_borrows_the_hosts_libraries(
    gpuwheel, only_test, large_dependency, driver, tmp_path
):
    only_test("import nvidia.marker; assert gpuwheel_device.sm == 90")
    driver()
    site = tmp_path / "site"
    for name, text in {
        "nvidia/marker.py": "",
        "nvidia_cublas-13.9.dist-info/METADATA": "Name: nvidia-cublas\nVersion: 13.9\n",
        "nvidia_cublas-13.9.dist-info/RECORD": "nvidia/marker.py,,\n",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    kit = tmp_path / "kit.pyz"
    assert gpuwheel("smoke", "--only", CU130, "--kit", kit).status == 0
    evidence = run_kit(kit, PYTHONPATH=str(site), LD_LIBRARY_PATH=str(tmp_path))
    result = gpuwheel("smoke", "--import", evidence, "--json").results[CU130]
    assert (result["status"], result["device"]["name"]) == ("simulated", "Stand-in 90")
    assert result["packages"]["nvidia-cublas"] == "13.9 (this machine's)"


@pytest.mark.toolchain
def test_kit_of_a_real_release_leaves_out_nvidias_libraries_and_the_sources(release, tmp_path):
    kit = tmp_path / "kit.pyz"
    assert run_gpuwheel("smoke", "--kit", kit, cwd=release).status == 0
    with zipfile.ZipFile(kit) as archive:
        assert not [name for name in archive.namelist() if "nvidia" in name or "/src/" in name]
    (result,) = json.loads(run_kit(kit, "--only", CPU).read_text())["results"]
    assert result["status"] == "passed"


@pytest.mark.parametrize("text", ["", "[]", '{"schema": 2}', '{"schema": 1, "results": [{}]}'])
def test_unreadable_evidence_is_refused(gpuwheel, demo, text):
    (demo / "bad.json").write_text(text)
    result = gpuwheel("smoke", "--import", "bad.json")
    assert result.status == 2
    assert "evidence file" in result.err


@pytest.mark.parametrize(
    ("tags", "suits"),
    [
        ("py3-none", True),
        ("py310-none", True),
        ("cp310-abi3", True),
        ("cp3{this}-cp3{this}", True),
        ("cp3{this}-cp3{this}t", False),
        ("cp3{next}-cp3{next}", False),
        ("cp3{next}-abi3", False),
    ],
)
def test_which_wheels_this_python_can_install(demo, tags, suits):
    release = HandmadeRelease(demo / "gpuwheel.toml")
    artifact = release.wheelhouse.directory(CPU).artifact()
    tags = tags.format(this=sys.version_info.minor, next=sys.version_info.minor + 1)
    wheel = artifact.path.rename(demo / f"demo-1.0-{tags}-win_amd64.whl")
    under_test = WheelUnderTest(
        cell=release.cells[CPU],
        artifact=replace(artifact, path=wheel),
        smoke_files=SmokeFileReader().files(release.cells[CPU], demo),
        declared_operations=(),
        modes=(),
    )
    assert under_test.suits_this_python() == suits


@pytest.mark.engine
def test_full_disk_is_no_failure_of_the_wheel(gpuwheel, demo, tmp_path):
    kit = tmp_path / "kit.pyz"
    assert gpuwheel("smoke", "--kit", kit, "--only", CPU).status == 0
    small = tmp_path / "small"
    small.mkdir()
    # The kit can be unpacked there, but its packages cannot be installed.
    script = 'mount -t tmpfs -o size=7M none "$0" && TMPDIR="$0" exec "$@"'
    on_small_disk = ["unshare", "--mount", "sh", "-c", script, small]
    subprocess.run([*on_small_disk, sys.executable, kit], cwd=tmp_path, capture_output=True)

    result = gpuwheel("smoke", "--import", tmp_path / "evidence.json", "--json").results[CPU]
    assert (result["status"], "too full" in result["reason"]) == ("not-run", True)
