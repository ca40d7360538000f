"""What only a really built wheel shows: that ltgemm's tests pass, and catch planted faults."""

import pytest

from gpuwheel.smoke.payload import jit
from helpers import CPU, CU130, copy_ltgemm, member, replace_in, run_gpuwheel
from planted import plant

pytestmark = pytest.mark.toolchain


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """The sources of a copy of ltgemm, which is the current directory."""
    copy_ltgemm(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "kernels"


def build_and_smoke(gpuwheel):
    assert gpuwheel("build", "--engine=local", "--only", CPU).status == 0
    return gpuwheel("smoke", "--json")


def test_ltgemm_passes_on_the_cpu_and_is_fit_for_release(gpuwheel, ltgemm_cpu):
    result = gpuwheel("smoke", "--json")
    assert (result.status, result.results[CPU]["status"]) == (0, "passed"), result.text
    assert result.results[CPU]["ops"]["int_mm"] == {"status": "passed", "routes": ["cpu"]}
    assert gpuwheel("gate", "--only", CPU).status == 0


@pytest.mark.long
def test_library_that_compiles_at_run_time_gets_the_toolchain(gpuwheel, ltgemm_cpu):
    (ltgemm_cpu / "kernels/test_compilers.py").write_text(
        "import os\n"
        "def test():\n"
        "    assert os.system('$CC --version && ninja --version') == 0 and 'CC' in os.environ\n"
    )
    settings = 'smoke = "test_compilers.py"\nsmoke-toolchain = true'
    replace_in(ltgemm_cpu / "matrix/release.toml", 'smoke = "smoke"', settings)
    assert gpuwheel("smoke", "--only", CPU).status == 0


@pytest.mark.long
def test_planted_wrong_sum_is_caught(gpuwheel, kernels):
    replace_in(kernels / "src/cpu.c", "start < p->a.cols;", "start + 1 < p->a.cols;")
    result = build_and_smoke(gpuwheel)
    assert (result.status, result.results[CPU]["status"]) == (1, "failed")
    assert "test_exact_in_every_layout" in result.message("smoke-failed")


@pytest.mark.long
def test_planted_wrong_result_for_a_small_batch_is_caught(gpuwheel, kernels):
    plant(kernels, "smallm")
    result = build_and_smoke(gpuwheel).results[CPU]
    failed = {case["name"] for case in result["cases"] if case["outcome"] == "failed"}
    batches = {m for m in range(1, 18) if any(f"small_batch[auto-{m}]" in name for name in failed)}
    assert batches == set(range(2, 16))
    assert result["ops"]["int_mm"]["status"] == "passed"


@pytest.mark.long
def test_planted_write_past_the_result_is_caught(gpuwheel, kernels):
    replace_in(kernels / "src/cpu.c", "j < cols; j++) store", "j < cols + (cols == 7); j++) store")
    assert "wrote out of bounds" in build_and_smoke(gpuwheel).message("smoke-failed")


@pytest.mark.long
def test_wheel_for_another_python_is_tested_with_the_one_that_built_it(write_matrix, tiny):
    write_matrix(
        "[[build]]\ncpu = true\n[project]\nsmoke = 'smoke/test_tiny.py'\n[ops.twice]", tiny
    )
    assert run_gpuwheel("build", "--engine=local").status == 0
    result = run_gpuwheel("smoke", "--json").results[CPU]
    assert (result["status"], result["python"][:4]) == ("passed", "3.12")


def test_forced_jit_hides_the_sass_that_nvcc_wrote(gpuwheel, release, tmp_path):
    (wheel,) = (release / "wheelhouse" / CU130).glob("*.whl")
    library = tmp_path / "ltgemm/libltgemm.so"
    library.parent.mkdir()
    library.write_bytes(member(wheel, "/libltgemm.so"))

    def how_it_runs_on_h100():
        (artifact,) = gpuwheel("inspect", library, "--gpu=H100", "--json").json["artifacts"]
        return artifact["runs_on"]["sm_90"]

    assert how_it_runs_on_h100() == "native"
    assert jit.hide_sass([library])
    assert how_it_runs_on_h100() == "jit"
