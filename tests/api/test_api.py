"""The public Python API, and that it agrees with the command line."""

import dataclasses
import json
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path

import pytest

import gpuwheel as api
from compiling import offload_bundle, wheel
from helpers import ROCM, ROOT, run

# This wheel was really compiled, for CUDA 13.0.
CUDA_WHEEL = ROOT / "tests/promises/inputs/gpu/demo-1.0+cu130-py3-none-manylinux_2_28_x86_64.whl"
ROCM_MATRIX = '[[build]]\nrocm = "6.4"\ntargets = "gfx90a;gfx942"\n'
TWO_CELL_MATRIX = """
[[build]]
cpu = true
[[build]]
cuda = "13.0"
targets = "8.0+PTX"
gpus = ["T4", "H100"]
"""


def rocm_wheel(directory, targets="gfx90a", stamp=None):
    files = {"demo/kernels.co": offload_bundle(targets)}
    if stamp:
        files["demo-1.0.dist-info/gpuwheel.json"] = json.dumps(stamp).encode()
    return wheel(directory, files)


def as_json(result):
    return json.loads(json.dumps(dataclasses.asdict(result), default=str))


def findings_as_json(result):
    return [finding.as_json() for finding in result.findings]


def test_inspection_lists_libraries_and_where_they_run(tmp_path):
    path = rocm_wheel(tmp_path, "gfx90a gfx942")
    inspection = api.inspect(str(path), gpus=["MI210", "gfx1100"])
    assert (inspection.path, inspection.kind) == (path, "wheel")
    assert inspection.runs_on == {"gfx90a": "native", "gfx1100": "none"}
    (library,) = inspection.libraries
    assert (library.path, library.targets) == ("demo/kernels.co", ("gfx90a", "gfx942"))
    assert library.toolkit == api.DetectedToolkit(backend="rocm", version=None)
    assert library.why.keys() == {"gfx1100"}


def test_one_string_may_name_one_gpu_or_several():
    assert api.inspect(CUDA_WHEEL, gpus="RTX 4090").runs_on.keys() == {"sm_89"}
    assert api.inspect(CUDA_WHEEL, gpus="T4,H100") == api.inspect(CUDA_WHEEL, gpus=("T4", "H100"))


def test_inspect_agrees_with_the_command_line(gpuwheel):
    document = gpuwheel("inspect", "--json", CUDA_WHEEL, "--gpu=P100", "--gpu=H100").json
    inspection = api.inspect(CUDA_WHEEL, gpus=["P100", "H100"])
    assert any(library.targets for library in inspection.libraries)
    assert [as_json(inspection)] == document["artifacts"]


def test_audit_agrees_with_the_command_line(gpuwheel):
    command = gpuwheel("audit", "--json", CUDA_WHEEL, "--gpu=P100,H100", "--driver=535")
    result = api.audit(CUDA_WHEEL, gpus="P100,H100", driver="535")
    assert {"gpu-uncovered", "driver-too-old"} <= command.codes("error")
    assert (result.passed, findings_as_json(result)) == (False, command.findings())
    assert [as_json(each) | {"cell": None} for each in result.inspections] == (
        command.json["artifacts"]
    )


def test_plan_agrees_with_the_command_line(gpuwheel, write_matrix):
    matrix = write_matrix(TWO_CELL_MATRIX)
    command = gpuwheel("plan", "--json", "-m", matrix)
    result = api.plan(matrix)
    assert command.codes() == {"gpu-uncovered", "lock-missing"}
    assert (result.passed, findings_as_json(result)) == (False, command.findings())
    assert [as_json(cell) for cell in result.cells] == command.json["cells"]
    assert result.cells[1].gpus[1] == api.PlannedGpu(
        gpu="sm_90", product="H100", runs="jit", image="compute_80", driver="580"
    )


def test_plan_finds_the_default_matrix_and_selects_cells(write_matrix, tmp_path, monkeypatch):
    write_matrix(TWO_CELL_MATRIX)
    monkeypatch.chdir(tmp_path)
    result = api.plan(only="*-cpu")
    assert ([cell.id for cell in result.cells], result.passed) == (["linux-x86_64-cpu"], True)
    assert len(api.plan(only=["*-cpu", "*-cu130"]).cells) == 2


def test_audit_applies_the_cell_and_the_waivers(write_matrix, tmp_path):
    path = rocm_wheel(tmp_path, "gfx90a gfx942 gfx1100")
    result = api.audit(path, matrix=write_matrix(ROCM_MATRIX))
    (finding,) = result.findings
    assert (result.passed, finding.code) == (False, "target-unrequested")
    assert (finding.cell, finding.where) == (ROCM, api.Location(path))

    waiver = '[[waive]]\ncode = "target-unrequested"\nreason = "On trial"'
    result = api.audit(path, matrix=write_matrix(ROCM_MATRIX + waiver), cell=finding.cell)
    assert (result.passed, result.findings[0].waived) == (True, "On trial")


def test_wheelhouse_is_audited_whole_but_inspected_one_by_one(tmp_path):
    good = rocm_wheel(tmp_path / "a", "gfx90a")
    assert api.inspect(tmp_path).path == good
    bad = rocm_wheel(tmp_path / "b", "gfx942")
    result = api.audit(tmp_path, gpus="MI210")
    assert [inspection.path for inspection in result.inspections] == [good, bad]
    assert (result.passed, [finding.where.path for finding in result.findings]) == (False, [bad])
    with pytest.raises(api.InputError, match="holds 2 packages"):
        api.inspect(tmp_path)


def test_directory_with_nothing_in_it_never_passes(tmp_path):
    assert api.inspect(tmp_path).libraries == ()
    with pytest.raises(api.InputError, match="nothing to audit"):
        api.audit(tmp_path)
    (tmp_path / "kernels.co").write_bytes(offload_bundle("gfx90a"))
    assert api.audit(tmp_path, gpus="MI210").passed


def test_bundle_with_a_corrupt_stamp_never_passes(write_matrix, tmp_path):
    bundle = rocm_wheel(tmp_path, stamp={"cell": {"id": "bundle"}, "members": [{}]})
    with pytest.raises(api.InputError, match="members that this bundle records are corrupt"):
        api.audit(bundle, matrix=write_matrix(ROCM_MATRIX))


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: api.inspect("absent.whl"), "No such file"),
        (lambda: api.inspect(__file__), "it is no wheel"),
        (lambda: api.inspect(CUDA_WHEEL, gpus="Voodoo"), "not a GPU"),
        (lambda: api.audit(CUDA_WHEEL, driver="new"), "not a version"),
        (lambda: api.audit(CUDA_WHEEL, matrix=ROOT / "matrix/release.toml", cell="x"), "no cell"),
        (lambda: api.plan("absent.toml"), "No such file"),
        (lambda: api.plan(ROOT / "matrix/release.toml", only="x"), "matches no cell"),
    ],
)
def test_bad_input_raises_a_public_error(call, says):
    with pytest.raises(api.InputError, match=says) as raised:
        call()
    assert isinstance(raised.value, api.GpuwheelError)


def types_within(value):
    """Return the type of a value and of everything that it holds."""
    if dataclasses.is_dataclass(value):
        children = vars(value).values()
    elif isinstance(value, Mapping):
        children = [*value, *value.values()]
    elif isinstance(value, tuple | list):
        children = value
    else:
        children = []
    return {type(value)}.union(*(types_within(child) for child in children))


def test_results_are_frozen_and_plain_and_nothing_is_printed(write_matrix, capfd, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    results = [
        api.inspect(CUDA_WHEEL, gpus="P100,H100"),
        api.audit(CUDA_WHEEL, gpus="P100"),
        api.plan(write_matrix(TWO_CELL_MATRIX)),
    ]
    assert capfd.readouterr() == ("", "")

    public = [getattr(api, name) for name in api.__all__]
    plain = [str, int, bool, type(None), type(Path()), tuple, list, dict]
    assert types_within(results) <= {*plain, *public}
    assert pickle.loads(pickle.dumps(results)) == results
    for result in results:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, dataclasses.fields(result)[0].name, None)


@pytest.mark.parametrize("function", ["inspect", "audit"])
def test_reading_a_wheel_imports_neither_pydantic_nor_rich(function):
    script = f"import sys, gpuwheel; gpuwheel.{function}(sys.argv[1], gpus='H100');"
    script += "print(*sys.modules)"
    modules = set(run(sys.executable, "-c", script, CUDA_WHEEL).split())
    assert "gpuwheel.binaries.fatbin" in modules
    assert modules.isdisjoint({"pydantic", "rich"})
