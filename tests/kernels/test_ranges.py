"""An operation whose `requires` is a range, such as an int8 path that ends before Hopper."""

import json

import pytest

from compiling import wheel
from gpuwheel.backends.parsing import parse_targets
from gpuwheel.backends.ranges import meets, parse_requirements
from gpuwheel.smoke.under_test import WheelUnderTest
from handmade import HandmadeRelease, fatbin, library
from helpers import CU130

BUILD = '[[build]]\ncuda = "13.0"\ntargets = "{}"\ngpus = {}\n'
INT8 = '[ops.int8]\nrequires = ">=sm_80,<sm_90"\n'
THREE_GPUS = BUILD.format("7.5;8.0;9.0", '["T4", "A100", "H100"]')


@pytest.mark.parametrize(
    ("text", "met_by"),
    [
        (">=sm_75,<sm_90", "sm_75 compute_80 sm_89"),
        (" >sm75 , <= SM_90 ", "compute_80 sm_89 sm_90a"),
        ("<sm_80;gfx942", "sm_70 sm_75 gfx942"),
        ("gfx942, >=sm_89,<sm_90", "sm_89 gfx942"),
        ("<sm_75;>=sm_100", "sm_70 sm_120"),
        ("sm_89", "sm_89 sm_90a sm_120"),
    ],
)
def test_what_meets_it(text, met_by):
    images = parse_targets("sm_70 sm_75 compute_80 sm_89 sm_90a sm_120 gfx942")
    requirements = parse_requirements(text)
    met = [str(image) for image in images if any(meets(image, each) for each in requirements)]
    assert met == met_by.split()
    # A wheel's stamp holds them as text.
    assert parse_requirements(";".join(map(str, requirements))) == requirements


@pytest.mark.parametrize("text", [">=gfx90a", "<sm_90a", ">=sm_90,<sm_80", "<", ">=sm_75 <sm_90"])
def test_what_is_no_range_is_refused_with_its_line(plan, text):
    result = plan(f'{THREE_GPUS}[ops.int8]\nrequires = "{text}"')
    assert (result.status, result.findings()[0]["line"]) == (2, 7)
    assert "range" in result.message("input-invalid")


def test_plan_names_the_gpus_at_both_ends(plan):
    (finding,) = plan(THREE_GPUS + INT8).findings("error")
    assert (finding["code"], finding["gpus"]) == ("op-unavailable", ["sm_75", "sm_90"])
    assert "needs code compiled for >=sm_80,<sm_90" in finding["message"]
    excepted = plan(THREE_GPUS + INT8 + 'except = { gpu = ["<sm_80", ">=sm_90"] }')
    assert excepted.codes() == {"lock-missing"}


def test_newer_gpu_that_loads_older_ptx_has_the_operation(plan):
    assert plan(BUILD.format("8.0+PTX", '"H100"') + INT8).codes() == {"lock-missing"}


def test_a_matcher_takes_the_same_range(cells):
    cell = cells(THREE_GPUS + '[ops.int8]\nexcept = { gpu = ">=sm_80,<sm_90" }')[CU130]
    assert [gpu.product for gpu in cell.ops[0].gpus] == ["T4", "H100"]


def test_audit_and_gate_judge_the_built_code(gpuwheel, write_matrix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build = BUILD.format("8.0;9.0", '["A100", "H100"]')
    path = HandmadeRelease(write_matrix(build + "[ops.int8]")).build(CU130).path
    write_matrix(build + INT8)
    assert gpuwheel("audit", path, "-m", "gpuwheel.toml", "--json").codes() == {"op-unavailable"}
    assert "H100 (sm_90) loads sm_90" in gpuwheel("gate", "--json").message("op-unavailable")


def test_smoke_tests_it_on_other_gpus_only_within_the_range(write_matrix, tmp_path):
    matrix = write_matrix(BUILD.format("7.5;8.0;9.0", '"A100"') + INT8)
    house = HandmadeRelease(matrix, tmp_path / "wheelhouse")
    house.build(CU130)
    under_test = WheelUnderTest(
        cell=house.cells[CU130],
        artifact=house.wheelhouse.directory(CU130).artifact(),
        smoke_files=None,
        declared_operations=("int8",),
        modes=(),
    )
    operations = under_test._operations_by_arch()
    assert [arch for arch in ("sm_75", "sm_80", "sm_89", "sm_90") if operations[arch]] == [
        "sm_80",
        "sm_89",
    ]


def test_diff_reads_the_range_from_the_stamp(gpuwheel, tmp_path):
    operation = {"symbol": None, "stub": None, "requires": [">=sm_80,<sm_90"]}
    stamp = json.dumps({"cell": {}, "operations": {"int8": operation}}).encode()
    paths = []
    for name, targets in [("old", ["compute_80"]), ("new", ["compute_80", "sm_90"])]:
        files = {"a.so": library(device_code=fatbin(targets)), "a-1.dist-info/gpuwheel.json": stamp}
        paths.append(wheel(tmp_path / name, files))
    assert gpuwheel("diff", *paths, "--json").message("op-lost").startswith("int8 on sm_90:")
