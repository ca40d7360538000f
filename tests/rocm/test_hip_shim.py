"""The compiler shim before Debian's hipcc and clang, whose toolkit gpuwheel does not lay out."""

import json

import pytest

from gpuwheel.build.shim.calls import read_calls
from helpers import PROJECTS, ROCM, copy_project


@pytest.mark.engine
def test_hip_compiles_get_the_cells_targets(tmp_path, monkeypatch, write_matrix, gpuwheel):
    project = copy_project(PROJECTS / "duo", tmp_path / "duo")
    monkeypatch.chdir(project)
    root = '"$(dirname "$(dirname "$(realpath "$(command -v hipcc)")")")"'
    commands = [
        "cp fill.cu on_path.hip; hipcc -c on_path.hip",
        'cp fill.cu by_variable.hip; "$HIPCXX" --offload-arch=gfx906 -c by_variable.hip',
        f"cp fill.cu under_root.hip; {root}/bin/hipcc -c under_root.hip",
        f"test -d {root}/include/hip",
    ]
    matrix = f"""
        [project]
        libraries = []
        force-targets = true
        cmake = {{ DUO_BACKEND = "hip", DUO_HIP_ARCH = "gfx1030" }}
        before-build = {json.dumps(commands)}
        [[build]]
        rocm = "6.4"
        targets = "gfx90a"
        toolchain = "debian:sid"
    """
    write_matrix(matrix, project)
    result = gpuwheel("build", "--engine=docker", "--json", "--no-sdist")
    assert result.status == 0, result.text

    calls = read_calls(project / "wheelhouse" / ROCM / "compiler-calls.log")
    compiles = [call for call in calls if call.action]
    assert {tuple(call.targets) for call in compiles} == {("gfx90a",)}
    assert {call.sources[0]: call.action for call in compiles} == {
        "on_path.hip": "supplied",
        "by_variable.hip": "replaced",
        "under_root.hip": "supplied",
        "/project/fill.cu": "replaced",
    }
