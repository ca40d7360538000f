"""Smoke tests that need a package which has no wheel."""

import shutil
import sys
import tarfile
import zipfile

import pytest

from gpuwheel.smoke.resolutions import Resolutions
from gpuwheel.toolchains import pypi
from helpers import CPU, PROJECTS, append_to, commit_all, replace_in, run, run_gpuwheel

pytestmark = [pytest.mark.toolchain, pytest.mark.long]


def make_source(directory, name, setup_arguments):
    (directory / name).mkdir(parents=True)
    setup = f"setup(name='{name}', version='1.0', {setup_arguments})"
    (directory / name / "setup.py").write_text(f"from setuptools import *\n{setup}\n")
    (directory / name / f"{name}.py").write_text("ANSWER = 42\n")
    return directory / name


def test_kit_carries_wheels_of_an_sdist_a_repository_and_compiled_code(
    tiny, tmp_path, write_matrix, gpuwheel
):
    index = tmp_path / "index/on-index"
    index.mkdir(parents=True)
    source = make_source(tmp_path / "sources", "on_index", "py_modules=['on_index']")
    with tarfile.open(index / "on_index-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(source, "on_index-1.0")
    (index / "index.html").write_text('<a href="on_index-1.0.tar.gz">on_index-1.0.tar.gz</a>')

    needs = "py_modules=['in_git'], install_requires=['on-index']"
    repository = make_source(tmp_path / "sources", "in_git", needs)
    commit_all(repository)
    compiled = make_source(tmp_path / "sources", "fast", "ext_modules=[Extension('fast', ['f.c'])]")
    shutil.copyfile(PROJECTS / "tiny/tiny.c", compiled / "f.c")
    (compiled / "f.c").write_text((compiled / "f.c").read_text().replace("tiny", "fast"))

    requires = [f"in-git @ git+{repository.as_uri()}", f"fast @ {compiled.as_uri()}"]
    settings = f"smoke = 'smoke'\nsmoke-requires = {requires}\nindex = '{index.parent.as_uri()}'"
    write_matrix(f"[[build]]\ncpu = true\n[project]\n{settings}\n", tiny)
    test = "def test_all():\n    import fast, in_git, on_index\n    assert on_index.ANSWER == 42"
    append_to(tiny / "smoke/test_tiny.py", test)
    assert gpuwheel("build", "--engine=local", "--no-sdist").status == 0

    result = run_gpuwheel("smoke", "--json")
    assert result.results[CPU]["status"] == "passed", result.text
    assert gpuwheel("smoke", "--kit", tmp_path / "kit.pyz").status == 0
    carried = run(sys.executable, "-m", "zipfile", "-l", tmp_path / "kit.pyz")
    assert "on_index-1.0-py3-none-any.whl" in carried
    assert "-manylinux_2_" in next(line for line in carried.splitlines() if "fast-1.0" in line)


@pytest.fixture
def amds_index(tmp_path):
    """An index like AMD's: `rocm` is an sdist whose setup.py computes the wheels that it needs."""
    index = tmp_path / "index"
    extras = "{name: [f'rocm-sdk-{name}-gfx110x==1.0'] for name in ['libraries', 'devel']}"
    source = make_source(
        tmp_path / "sources", "rocm", f"py_modules=['rocm'], extras_require={extras}"
    )
    (index / "rocm").mkdir(parents=True)
    with tarfile.open(index / "rocm/rocm-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(source, "rocm-1.0")

    stem = "rocm_sdk_libraries_gfx110x"
    directory = index / stem.replace("_", "-")
    directory.mkdir()
    for platform in ("linux_x86_64", "win_amd64"):
        with zipfile.ZipFile(directory / f"{stem}-1.0-py3-none-{platform}.whl", "w") as wheel:
            wheel.writestr("rocm_libraries.py", "")
            metadata = f"Metadata-Version: 2.1\nName: {directory.name}\nVersion: 1.0\n"
            wheel.writestr(f"{stem}-1.0.dist-info/METADATA", metadata)
            wheel.writestr(f"{stem}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
            wheel.writestr(f"{stem}-1.0.dist-info/RECORD", "")
    for project in index.iterdir():
        links = [f'<a href="{file.name}">{file.name}</a>' for file in project.iterdir()]
        (project / "index.html").write_text("\n".join(links))
    return index.as_uri()


@pytest.mark.slow
def test_amds_selector_package_travels_and_yields_to_the_machines_own(
    gpuwheel, demo, only_test, amds_index, tmp_path
):
    only_test("import rocm, rocm_libraries")
    settings = f'smoke = "smoke"\nsmoke-requires = ["rocm[libraries]"]\nindex = "{amds_index}"'
    replace_in(demo / "gpuwheel.toml", 'smoke = "smoke"', settings)
    result = gpuwheel("smoke", "--only", CPU, "--json")
    assert result.results[CPU]["status"] == "passed", result.text

    # This machine's `rocm` was built for another GPU, and so needs other wheels.
    requirement = "Requires-Dist: rocm-sdk-libraries-gfx94x; extra == 'libraries'"
    for name, module, more in [
        ("rocm", "rocm.py", requirement),
        ("rocm_sdk_libraries_gfx94x", "rocm_libraries.py", ""),
    ]:
        dist_info = tmp_path / f"site/{name}-1.0.dist-info"
        dist_info.mkdir(parents=True)
        (dist_info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n{more}\n")
        (dist_info / "RECORD").write_text(f"{module},,\n")
        (tmp_path / "site" / module).touch()
    assert gpuwheel("smoke", "--only", CPU, "--kit=kit.pyz").status == 0
    assert "rocm-1.0-py3-none-any.whl" in run(sys.executable, "-m", "zipfile", "-l", "kit.pyz")
    run(sys.executable, "kit.pyz", env={"PYTHONPATH": str(tmp_path / "site")})
    packages = gpuwheel("smoke", "--import=evidence.json", "--json").results[CPU]["packages"]
    assert packages["rocm"] == packages["rocm-sdk-libraries-gfx94x"] == "1.0 (this machine's)"


def test_amds_selector_package_is_built_here_for_a_windows_kit(amds_index):
    resolutions = Resolutions(
        requirements=("rocm[libraries]",),
        platform="x86_64-pc-windows-msvc",
        indexes=pypi.Indexes((amds_index,)),
        is_needed=lambda name: True,
    )
    assert sorted(wheel.name for wheel in resolutions.wheels_for("3.12")) == [
        "rocm-1.0-py3-none-any.whl",
        "rocm_sdk_libraries_gfx110x-1.0-py3-none-win_amd64.whl",
    ]
