"""The torch axis, git, wheel names and the compile cache."""

import os
import re
import zipfile
from pathlib import Path

import pytest

from gpuwheel.project.metadata import read_metadata
from gpuwheel.toolchains.request import request_for
from helpers import CPU, PROJECTS, commit_all, copy_project, git, member, replace_in

toolchain = pytest.mark.toolchain
MATRIX = "[[build]]\ncpu = true\n"


@pytest.fixture
def build(gpuwheel):
    return lambda *args: gpuwheel("build", "--engine=local", "--no-sdist", "--json", *args)


def test_cells_for_which_there_is_no_pytorch_are_left_out(plan):
    axes = "cuda = ['12.8', '13.0']\ntorch = ['2.8', '2.9']\npython = ['3.13', '3.14']"
    result = plan(f"[[build]]\ntargets = '9.0'\n{axes}")
    assert [id.removeprefix("linux-x86_64-") for id in result.cells] == [
        "cu128-torch2.8-cp313",
        *(f"cu{cuda}-torch2.9-cp{python}" for cuda in (128, 130) for python in (313, 314)),
    ]
    assert (result.status, result.codes("note")) == (0, {"torch-unsupported", "lock-missing"})


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ("cuda = '13.0'\ntorch = '2.8'", "torch-unsupported", "CUDA 12.6, 12.8, 12.9, not 13.x"),
        ("cuda = '12.8'\ntorch = '2.9'\npython = '3.9'", "torch-unsupported", "3.10 to 3.14"),
        ("cuda = '13.0'\ntorch = '9.1'", "toolkit-unknown", "PyTorch 9.1 is outside"),
    ],
)
def test_block_with_no_pytorch_at_all(plan, keys, code, words):
    assert words in plan(f"[[build]]\ntargets = '9.0'\n{keys}").message(code)


@pytest.mark.parametrize(
    ("keys", "index"),
    [
        ("cuda = '13.0'\ntorch = '2.11'", ""),
        ("cuda = '12.9'\ntorch = '2.11'", "cu129"),
        ("cuda = '12.6'\ntorch = '2.6'", "cu126"),
        ("cuda = '12.4'\ntorch = '2.6'", ""),
        ("cuda = '12.4'\ntorch = '2.9'", ""),
        ("cuda = '13.0'\ntorch = '2.11'\nos = 'windows'", "cu130"),
        ("rocm = '6.2'\ntorch = '2.6'", "rocm6.2.4"),
        ("cuda = '12.9'\ntorch = '2.11'\n[project]\nindex = 'file:///mirror'", "cu129"),
    ],
)
def test_pytorch_comes_from_the_index_that_has_that_build(cells, tmp_path, keys, index):
    (cell,) = cells(
        f"[[build]]\ntargets = '{'gfx90a' if 'rocm' in keys else '9.0'}'\n{keys}"
    ).values()
    request = request_for(cell, read_metadata(tmp_path))
    assert (request.torch_index, f"torch=={cell.torch}.*" in request.requirements) == (index, True)


@pytest.mark.long
@toolchain
def test_version_from_git_and_sources_from_a_submodule(build, tiny, write_matrix, tmp_path):
    (inner := tmp_path / "inner").mkdir()
    (inner / "inner.h").write_text('const char inner[] = "from the submodule";\n')
    commit_all(inner)
    replace_in(tiny / "tiny.c", "<Python.h>", '<Python.h>\n#include "inner/inner.h"')
    replace_in(tiny / "setup.py", 'version="0.3"', "use_scm_version=True")
    write_matrix(MATRIX, tiny)
    commit_all(tiny)
    git(tiny, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner), "inner")
    build()
    commit_all(tiny)  # With the lock, which the build's copy lacks.
    for tag in ("1.5", "1.6"):
        git(tiny, "tag", f"v{tag}")
        result = build()
        assert f"tiny-{tag}+cpu-" in (wheel := result.cells[CPU]["wheel"]), result.text
        assert b"from the submodule" in member(wheel, ".so")
        git(tiny, "tag", "-d", f"v{tag}")
    git(tiny, "submodule", "deinit", "-q", "inner")
    assert "Nothing is checked out in inner" in build().message("submodule-empty")


@toolchain
def test_name_that_an_installer_expects(build, tiny, write_matrix):
    write_matrix(f"{MATRIX}[wheel]\nlabel = '{{{{ backend }}}}abiTRUE'\nplatform = 'linux'", tiny)
    wheel = Path(build().cells[CPU]["wheel"])
    assert wheel.name == "tiny-0.3+cpuabiTRUE-cp312-cp312-linux_x86_64.whl"
    assert re.findall(rb"Tag: (.*)", member(wheel, "/WHEEL")) == [b"cp312-cp312-linux_x86_64"]
    write_matrix(f"{MATRIX}[wheel]\ntag = 'py3-none'", tiny)
    assert "is a Python extension" in build().message("build-failed")


@pytest.mark.parametrize(
    "engine",
    [
        pytest.param("local", marks=[toolchain, pytest.mark.long]),
        pytest.param("docker", marks=pytest.mark.engine),
    ],
)
def test_build_that_ran_out_of_time_goes_on(gpuwheel, tmp_path, monkeypatch, write_matrix, engine):
    monkeypatch.chdir(project := copy_project(PROJECTS / "duo", tmp_path / "duo"))
    write_matrix(MATRIX, project)
    stall = "add_custom_command(TARGET duo POST_BUILD COMMAND sleep 600)\ninstall("
    replace_in(project / "CMakeLists.txt", "install(", stall)
    command = ("build", f"--engine={engine}", "--no-sdist", "--compile-cache=compiled", "--json")
    assert "timeout of 15 s" in gpuwheel(*command, "--timeout=15").message("build-failed")
    kept = [path for path in (project / "compiled").rglob("*") if path.is_file()]
    objects = [p for p in kept if zipfile.is_zipfile(p) and b"obj" in p.read_bytes()]
    assert objects
    assert all(path.stat().st_uid == os.getuid() for path in kept)

    replace_in(project / "CMakeLists.txt", "sleep 600", "true")
    assert gpuwheel(*command).cells[CPU]["compiled"] == 0
