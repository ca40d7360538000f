"""`gpuwheel plan`, on matrices with and without faults."""

import tomllib

import pytest

from helpers import CASES, ROOT

PLAN_CASES = tomllib.loads((CASES / "plan.toml").read_text())["case"]


@pytest.mark.parametrize("case", PLAN_CASES, ids=lambda case: case["name"])
def test_case(case, gpuwheel, tmp_path):
    (tmp_path / "m.toml").write_text(case["matrix"])
    result = gpuwheel("plan", "--json", "-m", tmp_path / "m.toml")
    assert result.status == case["exit"]
    if case["exit"] != 2:
        assert result.codes("error") == set(case.get("errors", []))
    if "cells" in case:
        assert set(result.cells) == set(case["cells"])
    if "targets" in case:
        assert set(result.json["cells"][0]["targets"]) == set(case["targets"])
    assert all(text in result.out for text in case.get("says", []))


def build(**keys):
    return "[[build]]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys.items())


@pytest.mark.parametrize(
    ("keys", "severity", "code", "says"),
    [
        ({"cuda": "12.6", "targets": "12.0"}, "error", "target-unsupported", "12.8"),
        ({"cuda": "12.9", "targets": "9.0f"}, "error", "target-unsupported", "sm_90a"),
        ({"cuda": "12.9", "targets": "11.0"}, "error", "target-unsupported", "sm_101"),
        ({"cuda": "12.9", "targets": "9.5"}, "error", "target-unsupported", "sm_95"),
        ({"cuda": "14.0", "targets": "7.0"}, "error", "target-unsupported", "12.9"),
        ({"cuda": "11.0", "targets": "8.6"}, "warning", "target-unsupported", "11.1"),
        ({"cuda": "12.8", "targets": "gfx90a"}, "error", "target-unsupported", "CUDA"),
        ({"rocm": "6.2", "targets": "gfx11-generic"}, "error", "target-unsupported", "6.3"),
        ({"rocm": "6.4", "targets": "gfx1100:xnack+"}, "error", "target-unsupported", "xnack"),
        ({"cuda": "13.0", "targets": "100;100f"}, "error", "target-conflict", "sm_100f"),
        ({"cuda": "13.0", "targets": "8.0", "gpus": "T4"}, "error", "gpu-uncovered", "T4"),
        ({"cuda": "13.0", "targets": "8.0", "gpus": "8.7"}, "warning", "gpu-uncovered", "Tegra"),
        ({"cuda": "13.0", "targets": "8.0", "test-on": ["H100"]}, "error", "gpu-uncovered", "H100"),
        (
            {"rocm": "7.0", "targets": "gfx90a:xnack+", "gpus": "MI210"},
            "error",
            "gpu-uncovered",
            "",
        ),
        ({"cuda": "13.0", "targets": "8.0", "driver": "575"}, "error", "driver-too-old", "580"),
        (
            {"cuda": "12.8", "targets": "80-virtual", "driver": "570.1"},
            "error",
            "driver-too-old",
            "",
        ),
        ({"cpu": "on", "compiler": "msvc 14.44"}, "error", "compiler-unsupported", "Linux"),
        (
            {"cuda": "12.4", "targets": "8.0", "compiler": "clang 18"},
            "error",
            "compiler-unsupported",
            "17",
        ),
        ({"rocm": "6.4", "targets": "gfx1102", "hipblaslt": "link"}, "warning", "lt-hard-link", ""),
        (
            {"rocm": "7.0", "targets": "gfx10-3-generic", "hipblaslt": "link"},
            "error",
            "lt-hard-link",
            "gfx1036",
        ),
        ({"rocm": "11.0", "targets": "gfx942"}, "warning", "toolkit-unknown", "11.0"),
    ],
)
def test_fault_is_found(plan, keys, severity, code, says):
    result = plan(build(**keys))
    assert code in result.codes(severity)
    assert says in result.message(code)
    assert result.status == (severity == "error")


@pytest.mark.parametrize(
    "keys",
    [
        {"cuda": "12.8", "targets": "8.0+PTX", "driver": "525"},
        {"cuda": "12.8", "targets": "80-virtual", "driver": "570"},
        {"cuda": "13.0", "targets": "10.0f", "gpus": ["B200", "B300"]},
        {"cuda": "12.8", "targets": "8.0", "cublaslt": "link"},
        {"cuda": "12.4", "targets": "8.0", "os": "windows", "compiler": "MSVC 19.44"},
        {"rocm": "7.0", "targets": "gfx90a:xnack+;gfx90a:xnack-", "gpus": "MI250X"},
        {"rocm": "7.11", "targets": "gfx11-generic", "hipblaslt": "link", "toolchain": "system"},
    ],
)
def test_sound_cell_has_no_finding(plan, keys):
    assert plan(build(**keys)).codes() == {"lock-missing"}


def test_operation_can_be_promised_on_some_gpus_only(plan):
    body = build(cuda="12.8", targets="7.5;8.0") + '[ops.grouped]\nrequires = "sm_80"\n'
    assert "sm_75 loads sm_75" in plan(body).message("op-unavailable")
    assert plan(body + 'except = [{ gpu = "<sm_80" }]').codes() == {"lock-missing"}


def test_waived_finding_is_shown_with_its_reason(plan):
    body = build(cuda=["12.8", "13.0"], targets="8.0", gpus="H100")
    result = plan(
        body + '[[waive]]\ncode = "gpu-uncovered"\nmatch = { cuda = 13 }\nreason = "Soon"'
    )
    findings = [each for each in result.findings() if "cell" in each]
    assert [(f["cell"], f["severity"], f.get("waived"), f["line"]) for f in findings] == [
        ("linux-x86_64-cu128", "error", None, 2),
        ("linux-x86_64-cu130", "note", "Soon", 2),
    ]


def test_table_shows_how_each_gpu_is_served(gpuwheel, write_matrix):
    path = write_matrix(build(cuda="12.8", targets="8.0+PTX", gpus=["T4", "A100", "H100"]))
    rows = [" ".join(line.split()) for line in gpuwheel("plan", "-m", path).out.splitlines()]
    assert rows[1:4] == [
        "linux-x86_64-cu128 nothing - T4 (sm_75)",
        "native >= 525 A100 (sm_80)",
        "JIT >= 570.26 H100 (sm_90) from compute_80",
    ]


def test_our_own_matrix_is_sound(gpuwheel):
    assert gpuwheel("plan", "-m", ROOT / "matrix/release.toml").status == 0
