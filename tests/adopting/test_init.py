import shutil
import sys
import zipfile

import pytest

from gpuwheel.matrix.load import load_matrix
from gpuwheel.toolchains.cells import for_building, read_toolchains
from helpers import CPU, CU130, PROJECTS, append_to, copy_project, replace_in, run


@pytest.fixture
def init(gpuwheel, tmp_path, monkeypatch):
    def start(name, *args):
        if not (tmp_path / name).exists():
            copy_project(PROJECTS / name, tmp_path / name)
        monkeypatch.chdir(tmp_path / name)
        result = gpuwheel("init", "--json", "--force", *args)
        assert (result.status, result.findings("error")) == (0, []), result.text
        return {cell.id: cell for cell in load_matrix(None).cells}

    return start


def test_cmake_project_with_three_back_ends(init):
    cells = init("duo")
    assert list(cells) == ["linux-x86_64-cu128", CU130, "linux-x86_64-rocm6.4", CPU]
    assert cells["linux-x86_64-rocm6.4"].settings.cmake == {
        "DUO_BACKEND": "hip",
        "DUO_HIP_ARCH": "gfx90a;gfx1030",
    }
    settings = cells[CU130].settings
    assert (settings.env, settings.smoke, settings.libraries) == (
        {"DUO_QUIET": "1"},
        ("smoke",),
        (),
    )


def test_pytorch_extension_with_only_a_setup_py(init):
    (cell,) = init("scale", "--torch", "2.9").values()
    assert cell.id == "linux-x86_64-cu128-torch2.9-cp312"
    assert cell.settings.env == {"SCALE_FORCE_BUILD": "TRUE"}
    assert cell.settings.build_requires == ("packaging",)


def test_cibuildwheel_settings_and_hostile_text(init, tmp_path):
    append_to(
        copy_project(PROJECTS / "saxpy", tmp_path / "saxpy") / "pyproject.toml",
        '[tool.cibuildwheel]\nbuild = "cp3{11,12,13}-*"\nskip = "cp312-*"\n'
        "[tool.cibuildwheel.linux]\narchs = ['x86_64', 'aarch64']\n"
        'before-all = "one\\n[[build]]"\nenvironment = "A=\'say \\"hi\\"\'"',
    )
    cells = init("saxpy", "--cuda", "13.0").values()
    assert {(cell.arch, cell.python) for cell in cells} == {
        (arch, python) for arch in ("x86_64", "aarch64") for python in ("3.11", "3.13")
    }
    assert all(cell.settings.env == {"A": 'say "hi"'} for cell in cells)


@pytest.mark.parametrize(
    ("selector", "pythons"),
    [
        ("cp3{11,13}-{many,musl}linux_*", ["3.11", "3.13"]),
        ("{cp3{10,12},pp310}-*", ["3.10", "3.12"]),
        ("cp31{1..3}-*", ["3.11", "3.12", "3.13"]),
    ],
)
def test_braces_in_cibuildwheels_selectors_are_expanded(init, tmp_path, selector, pythons):
    project = copy_project(PROJECTS / "saxpy", tmp_path / "saxpy")
    append_to(project / "pyproject.toml", f'[tool.cibuildwheel]\nbuild = "{selector}"')
    assert [cell.python for cell in init("saxpy", "--cuda", "13.0").values()] == pythons


def test_linked_hipblaslt_is_promised_only_where_it_has_kernels(init, tmp_path):
    project = copy_project(PROJECTS / "duo", tmp_path / "duo")
    append_to(project / "CMakeLists.txt", "target_link_libraries(duo PRIVATE roc::hipblaslt)")
    assert list(map(str, init("duo")["linux-x86_64-rocm6.4-ltlink"].targets)) == ["gfx90a"]


def test_it_overwrites_nothing_and_needs_a_project(gpuwheel, tiny, tmp_path):
    (tiny / "gpuwheel.toml").write_text("mine")
    assert (gpuwheel("init").status, (tiny / "gpuwheel.toml").read_text()) == (2, "mine")
    (tmp_path / "empty").mkdir()
    assert "no pyproject.toml or setup.py" in gpuwheel("init", tmp_path / "empty").err
    assert "no such directory" in gpuwheel("init", tmp_path / "absent").err
    assert gpuwheel("init", "-m", tmp_path / "m/a.toml").status == 0
    assert load_matrix(tmp_path / "m/a.toml").cells[0].settings.path == "../tiny"


def test_it_writes_no_matrix_that_another_would_hide(gpuwheel, tiny):
    release = tiny / "matrix/release.toml"
    release.parent.mkdir()
    release.write_text("mine")

    refused = gpuwheel("init")
    assert (refused.status, release.read_text()) == (2, "mine")
    assert "release.toml" in refused.err

    assert gpuwheel("init", "--force").status == 0
    assert not (tiny / "gpuwheel.toml").exists()
    matrix = load_matrix(None)
    assert matrix.project_dir(matrix.cells[0]) == tiny

    assert gpuwheel("init", "-m", "gpuwheel.toml").status == 0
    assert (tiny / "gpuwheel.toml").exists()


def test_doctor_says_what_is_lacking_and_how_to_get_it(gpuwheel, init, monkeypatch):
    init("duo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GPUWHEEL_SANDBOX", "off")
    monkeypatch.setattr(shutil, "which", {"dnf": "/usr/bin/dnf"}.get)
    result = gpuwheel("doctor", "--json")
    host = {check["name"]: check for check in result.json["host"]}
    assert (result.status, host["lock"]["cure"]) == (0, "gpuwheel lock")
    assert result.cells["linux-x86_64-rocm6.4"]["build"]["cure"] == "sudo dnf install podman"
    assert [result.cells[id]["test"]["ok"] for id in (CPU, CU130)] == [True, False]


def test_noxfile_of_two_lines(tiny, write_matrix):
    (tiny / "noxfile.py").write_text("import gpuwheel.nox\ngpuwheel.nox.add_sessions()\n")
    matrix = write_matrix("[[build]]\ncpu = true\n[[build]]\ncuda = '13.0'\ntargets = '9.0'", tiny)
    nox = (sys.executable, "-m", "nox")
    listed = run(*nox, "-l")
    assert all(f"- {name} " in listed for name in ("build", "gate", f"build-{CU130}"))
    assert "usage: gpuwheel build" in run(*nox, "-s", f"build-{CPU}", "--", "--help")
    matrix.write_text("broken")
    assert "- build " in run(*nox, "-l")


@pytest.mark.long
@pytest.mark.toolchain
def test_what_init_writes_builds(gpuwheel, init):
    init("duo", "--cuda", "13.0")
    result = gpuwheel("build", "--engine=local", "--only", CU130, "--no-sdist", "--json")
    assert (result.status, result.json["sdists"]) == (0, []), result.text
    assert "duo/libduo_cuda.so" in zipfile.ZipFile(result.cells[CU130]["wheel"]).namelist()


@pytest.mark.slow
@pytest.mark.engine
def test_pytorch_extension_builds_pins_and_imports(gpuwheel, init, tmp_path):
    init("scale")
    replace_in(matrix := tmp_path / "scale/gpuwheel.toml", "7.5;8.0;8.6;8.9;9.0;10.0;12.0", "9.0")
    append_to(matrix, "[wheel]\nlabel = 'cu13torch{{ torch }}cxx11abiTRUE'\nplatform = 'linux'")
    result = gpuwheel("build", "--engine=docker", "--json")
    assert result.status == 0, result.text
    (wheel,) = (cell["wheel"] for cell in result.cells.values())
    assert wheel.endswith("scale-0.4+cu13torch2.16cxx11abiTRUE-cp312-cp312-linux_x86_64.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    assert "Requires-Dist: torch==2.16.*" in next(site.glob("*/METADATA")).read_text()
    assert not list(site.glob("*.libs"))

    loaded = load_matrix(None)
    (toolchain,) = read_toolchains(loaded, loaded.cells).toolchains.values()
    script = "import torch, scale\ntry: torch.ops.scale.twice(torch.ones(1))\n"
    script += "except RuntimeError as error: print(error)"
    used = for_building(toolchain, loaded.cells[0], in_container=False)
    env = {"PYTHONPATH": str(next(used.root.glob("venv/lib/*/site-packages")))}
    printed = run(used.on_disk(used.base_python), "-c", script, cwd=site, env=env)
    assert "expected a CUDA tensor, not cpu" in printed
