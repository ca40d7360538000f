"""`plan` foresees what `lock`, `build` and the gate would refuse."""

import itertools
from pathlib import Path

import pytest

from gpuwheel.checks.plan import plan_matrix
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.matrix.load import load_matrix
from gpuwheel.project.metadata import WITHOUT_PYTHON
from gpuwheel.toolchains import conda
from gpuwheel.toolchains.cells import requests_for
from gpuwheel.toolchains.lockfile import write_lock
from gpuwheel.toolchains.model import LockedToolchain
from gpuwheel.toolchains.request import request_for

DEMO = '[project]\nname = "demo"\nversion = "1.0"\n'
NO_LABEL = '[wheel]\nlabel = ""\n'
TARGETS = {"cuda": "8.0", "rocm": "gfx90a"}
NVCC = "pip:cuda-toolkit[nvcc,cudart]"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text(DEMO)


def build(more="", **keys):
    """Write a [[build]] block, with a target that suits its back end, and then further tables."""
    targets = [f"targets = {TARGETS[key]!r}\n" for key in keys if key in TARGETS]
    lines = [f"{key} = {value!r}\n" for key, value in keys.items()]
    return "".join(["[[build]]\n", *lines, *(targets or ["cpu = true\n"]), more, "\n"])


def cells_with(result, code):
    return [each["cell"] for each in result.findings("warning") if each["code"] == code]


def lock_as_it_is(path):
    """Write a lock that is current for a matrix, and pins no file."""
    matrix = load_matrix(path)
    entries = [
        LockedToolchain(
            name=request.name,
            platform=request.platform,
            cells=(cell_id,),
            request=tuple(request.terms()),
            conda={},
            pypi={},
        )
        for cell_id, request in requests_for(matrix, matrix.cells).items()
    ]
    write_lock(matrix.lock_path, entries)


OLD_GLIBC = '[wheel]\nplatform = "manylinux_2_17"'
LACKED_BY_CONDA_FORGE = [
    (build(OLD_GLIBC, cuda="12.8"), "glibc 2.28"),
    (build('[project]\nlibraries = "nvfatbin"', cuda="12.2"), "came with 12.4"),
    (build(compiler="gcc 7"), "gcc 8 to"),
    (build(python="3.12t"), "free threading"),
]
UNSERVED = [
    *LACKED_BY_CONDA_FORGE,
    (build(cuda="11.8"), "only from 12.0"),
    (build(rocm="6.4", toolchain="conda"), "ROCm cannot"),
    (build(rocm="6.4", arch="aarch64"), "no image"),
    (build(cuda="13.0", toolchain="debian:sid"), "no CUDA"),
    (build(os="windows", arch="aarch64"), "Windows on Arm"),
    (build(os="windows", toolchain="image:gcc"), "is for Linux"),
    (build('[project]\nlibraries = "nccl"', cuda="13.0", os="windows"), "no nccl for Windows"),
    (build("[project]\ncross = true", os="windows", torch="2.9"), "cross = false"),
    (build(python="3.40"), "no Python 3.40"),
    (build(rocm="6.4", toolchain="debian:trixie"), "`debian:sid`"),
    (build(rocm="5.7", toolchain="debian:stable"), 'hipblaslt = "off"'),
    (build(rocm="6.4", toolchain="debian:sid", arch="aarch64"), "libhipblaslt-dev"),
    (build(toolchain="debian:noble"), "no suite noble"),
    (build(cuda="12.8", toolchain=f"{NVCC}==12.8.*"), "only from CUDA 13.0"),
    (build(cuda="13.0", toolchain=f"{NVCC}==13.1.*"), "rules out CUDA 13.0"),
    (build(cuda="13.0", toolchain="pip:cuda-toolkit[cudart]"), "has nvcc"),
    (build(cuda="13.0", toolchain="pip:cuda-toolkit[nvcc"), "not a Python requirement"),
    (build(rocm="7.14", toolchain="pip:rocm[devel]"), "AMD's index"),
    (build(cuda="11.8", toolchain="image:nvidia/cuda:12.1.1-devel-ubi8"), "has CUDA 12.1"),
    (build(cuda="11.8", toolchain="image:nvidia/cuda:11.8.0-runtime-ubi8"), "no nvcc"),
    (build(rocm="6.4", toolchain="image:rocm/dev-ubuntu-22.04:6.3-complete"), "has ROCm 6.3"),
    (build('[project]\nbuild-requires = "x @ https://h.test/x.zip"'), "cannot be locked"),
    (build('[project]\npath = "absent"'), "not a directory"),
]
SERVED_BY_CONDA_FORGE = [
    build(OLD_GLIBC, cuda="12.6"),
    build(f"{OLD_GLIBC}\n[project]\nlibraries = []", cuda="13.0"),
    build(compiler="gcc 8"),
    build(python="3.13t"),
]
SERVED = [
    *SERVED_BY_CONDA_FORGE,
    build(rocm="6.4"),
    build(rocm="6.4", os="windows"),
    build(rocm="5.7", toolchain="debian:trixie", hipblaslt="off"),
    build('[project]\nindex = "https://h.test"', rocm="7.14", toolchain="pip:rocm==7.14.0rc1"),
    build(cuda="13.0", toolchain=f"{NVCC}==13.0.1"),
    build(cuda="12.8", toolchain="pip:our-own-nvcc"),
    build(cuda="11.8", toolchain="image:nvidia/cuda:11.8.0-devel-ubi8"),
    build('[project]\nlibraries = "all"', cuda="12.2", os="windows"),
]


@pytest.mark.parametrize(("body", "says"), UNSERVED, ids=[says for _body, says in UNSERVED])
def test_cell_that_no_machine_could_build_is_a_warning(plan, body, says):
    result = plan(body)
    assert (result.status, len(cells_with(result, "not-buildable"))) == (0, 1)
    assert says in result.message("not-buildable")


@pytest.mark.parametrize("body", SERVED)
def test_cell_that_can_be_built_gets_no_such_warning(plan, body):
    assert "not-buildable" not in plan(body).codes()


def test_python_that_the_project_rules_out_is_a_warning(plan):
    Path("pyproject.toml").write_text(DEMO + 'requires-python = ">=3.11"')
    result = plan(build(python=["3.10", "3.11"]))
    assert cells_with(result, "not-buildable") == ["linux-x86_64-cpu-cp310"]


def test_target_that_pytorch_cannot_express_is_a_warning(plan):
    body = '[[build]]\ncuda = "13.0"\ntargets = "10.0f"\n'
    assert "target-unsupported" not in plan(body).codes()
    Path("pyproject.toml").write_text(DEMO + '[build-system]\nrequires = ["torch"]')
    assert "target-unsupported" in plan(body).codes("warning")


def test_plan_warns_of_every_cell_that_lock_leaves_out(write_matrix):
    platforms = {"os": ["linux", "windows"], "arch": ["x86_64", "aarch64"]}
    backends = [{}, {"cuda": ["11.8", "13.0"]}, {"rocm": ["5.7", "6.4"]}]
    kinds = ["conda", "system", "debian:sid", "image:ours", "pip:ours"]
    for backend, toolchain in itertools.product(backends, [{}, {"toolchain": kinds}]):
        matrix = load_matrix(write_matrix(build(**backend, **platforms, **toolchain)))
        findings = plan_matrix(matrix, matrix.cells).findings
        warned = {each.cell for each in findings if each.code == "not-buildable"}
        left_out = {cell.id for cell in matrix.cells} - set(requests_for(matrix, matrix.cells))
        assert left_out
        assert left_out <= warned
        assert all("rocm" in cell_id and "debian" in cell_id for cell_id in warned - left_out)


@pytest.mark.slow
@pytest.mark.parametrize(
    "body", [*(body for body, _says in LACKED_BY_CONDA_FORGE), *SERVED_BY_CONDA_FORGE]
)
def test_forecast_agrees_with_conda_forge(plan, body):
    is_foreseen = "not-buildable" in plan(body).codes()
    (cell,) = load_matrix(None).cells
    try:
        conda.resolve(request_for(cell, WITHOUT_PYTHON))
    except GpuwheelError:
        assert is_foreseen
    else:
        assert not is_foreseen


def test_lock_outweighs_what_is_known_of_an_archive(gpuwheel, write_matrix):
    lock_as_it_is(write_matrix(build(rocm="7.0", toolchain="debian:sid", hipblaslt="off")))
    assert not gpuwheel("plan", "--json").codes() & {"not-buildable", "lock-missing"}


def test_lock_that_is_missing_stale_or_damaged_is_reported(gpuwheel, plan, write_matrix):
    assert plan(build()).codes("note") == {"lock-missing"}
    lock_as_it_is(write_matrix(build()))
    assert plan(build()).findings() == []
    stale = plan(build(compiler="gcc 13"))
    assert (stale.codes("note"), stale.status) == ({"lock-missing"}, 0)
    assert "linux-x86_64-cpu" in stale.message("lock-missing")
    Path("gpuwheel.lock").write_text("<<<<<<< ours")
    damaged = plan(build())
    assert (damaged.codes("warning"), damaged.status) == ({"lock-missing"}, 0)


def test_missing_lock_fails_its_check_even_if_no_cell_has_a_toolchain(gpuwheel, write_matrix):
    write_matrix(build(cuda="11.8"))
    checked = gpuwheel("lock", "--check", "--json")
    assert (checked.status, checked.codes("error")) == (1, {"lock-stale"})
    assert gpuwheel("lock").status == 0
    assert gpuwheel("lock", "--check").status == 0


TWO_TOOLKITS = build(cuda=["12.8", "13.0"])
TWO_PYTHONS = build(python=["3.11", "3.12"])
ABI3 = DEMO + '[tool.scikit-build]\nwheel.py-api = "cp311"\n'


@pytest.mark.parametrize(
    ("body", "pyproject", "cell_ids"),
    [
        (TWO_TOOLKITS, DEMO, []),
        (TWO_TOOLKITS + NO_LABEL, DEMO, ["cu130"]),
        (TWO_TOOLKITS + NO_LABEL + 'name = "demo-cu{{ cuda }}"', DEMO, []),
        (build(cuda=["12.8", "12.9"]) + '[wheel]\nlabel = "cu{{ cuda[:2] }}"', DEMO, ["cu129"]),
        (build(cuda=["11.8", "13.0"]) + NO_LABEL, DEMO, []),
        (build(os=["linux", "windows"]) + build(arch="aarch64") + NO_LABEL, DEMO, []),
        (build() + build(rocm="6.4", toolchain="debian:sid") + NO_LABEL, DEMO, []),
        (TWO_PYTHONS + NO_LABEL, DEMO, []),
        (TWO_PYTHONS + '[wheel]\ntag = "py3-none"', DEMO, ["cpu-cp312"]),
        (TWO_PYTHONS + '[project.config-settings]\nwheel.py-api = "py3"', DEMO, ["cpu-cp312"]),
        (build(python=["3.10", "3.11", "3.12", "3.14t"]), ABI3, ["cpu-cp312"]),
        (build() + build(python=["3.12", "3.13"]), DEMO, ["cpu-cp312"]),
    ],
)
def test_cells_with_one_file_name_are_found(plan, body, pyproject, cell_ids):
    Path("pyproject.toml").write_text(pyproject)
    result = plan(body)
    assert cells_with(result, "wheel-name-shared") == [f"linux-x86_64-{each}" for each in cell_ids]
    assert "unless" not in result.message("wheel-name-shared")


def override(setting, toolkit):
    return f'\n[[override]]\nmatch = {{ cuda = "{toolkit}" }}\n{setting}\n'


@pytest.mark.parametrize(
    ("first", "second", "is_shared"),
    [
        ('label = "GPU-01"', 'label = "gpu.1"', True),
        ('name = "Demo_GPU"', 'name = "demo.gpu"', True),
        ('name = "demo"', "", True),
        ('platform = "linux"', "", False),
        ('path = "same"', "", True),
        ('path = "other"', "", False),
        ('before-build = "./rename"', "", False),
    ],
)
def test_names_are_compared_as_an_index_does(plan, first, second, is_shared):
    for directory, name in {"same": "Demo", "other": "other"}.items():
        Path(directory).mkdir()
        Path(directory, "pyproject.toml").write_text(DEMO.replace("demo", name))
    body = TWO_TOOLKITS + NO_LABEL + override(first, "12.8") + override(second, "13.0")
    assert ("wheel-name-shared" in plan(body).codes()) == is_shared


def test_setup_script_may_name_its_wheels_itself(plan):
    Path("pyproject.toml").unlink()
    Path("setup.py").write_text('setup(options={"bdist_wheel": {"py_limited_api": "cp39"}})')
    assert "unless" in plan(TWO_PYTHONS).message("wheel-name-shared")
    named = TWO_TOOLKITS + NO_LABEL + '[project.env]\nDEMO_LOCAL_VERSION = "{{ label }}"'
    assert "wheel-name-shared" not in plan(named).codes()


def test_selected_cell_is_compared_with_the_whole_matrix(plan):
    result = plan(TWO_TOOLKITS + NO_LABEL, "--only", "*cu128")
    assert cells_with(result, "wheel-name-shared") == ["linux-x86_64-cu128"]


def test_only_bundles_need_names_of_their_own(plan):
    bundle = '[bundle]\ncollect = "demo/*.so"\n'
    assert plan(TWO_TOOLKITS + bundle).codes("warning") == set()
    labelled = plan(TWO_TOOLKITS + bundle + '[wheel]\nname = "demo-{{ label }}"')
    assert cells_with(labelled, "bundle-conflict") == ["linux-x86_64-cu130"]
    untied = plan(TWO_PYTHONS + bundle + '[wheel]\ntag = "py3-none"')
    assert cells_with(untied, "wheel-name-shared") == ["linux-x86_64-bundle-cp312"]
