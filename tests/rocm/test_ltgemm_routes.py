"""Which of AMD's libraries ltgemm finds, loads and uses, judged on the stand-ins."""

import random
import shutil
import subprocess
import sys

import pytest
from rocm.stand_ins.installation import write_kernel_files

pytestmark = pytest.mark.long
# ROCm 5.7 needs a toolchain and a build of its own, for which CI has no time.
slow = pytest.mark.slow
ROCM_5_7 = pytest.param("5.7", marks=slow)

FAULTY_SHAPE = ("--shape", 2048, 6144, 4)
INVALID_DEVICE = 101
LAZY = "TensileLibrary_lazy_{}.dat"
ONE_FOR_EACH = "TensileLibrary_{}.dat"
ONE_FOR_ALL = "TensileLibrary.dat"


def uses(outcome, *routes):
    """Whether each GPU took this route, and no library had cause to complain."""
    assert outcome.stderr == ""
    return outcome.routes == list(routes)


# ---- The stand-ins themselves ----

CALL_GEMM = """
import ctypes, sys
hipblas, handle = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
assert hipblas.hipblasCreate(ctypes.byref(handle)) == 0
one, zero, out = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0, 0))
plain, float32, float32_sums, default_algorithm = 111, 0, 2, 160
operands = (one, one, float32, 1, one, float32, 1, zero, out, float32, 1)
sizes = (plain, plain, 1, 1, 1)
sys.exit(hipblas.hipblasGemmEx(handle, *sizes, *operands, float32_sums, default_algorithm))
"""


def test_rocblas_aborts_at_its_first_gemm_without_kernel_files(install):
    stand_ins = install("7.2").with_kernels(rocblas="gfx942")

    def call_gemm(gpu):
        command = [sys.executable, "-c", CALL_GEMM, stand_ins.files["hipblas"]]
        return subprocess.run(command, env=stand_ins.environment(gpu), capture_output=True)

    assert (call_gemm("gfx942").returncode, call_gemm("gfx950").returncode) == (0, -6)


# ---- Kernel files ----


@pytest.mark.parametrize("debian", [False, True], ids=["amd", "debian"])
@pytest.mark.parametrize("release", [ROCM_5_7, "6.1", "6.4", "7.2"])
def test_each_library_is_opened_only_where_it_has_kernel_files(install, release, debian):
    stand_ins = install(release, debian=debian).with_kernels(rocblas="gfx90a", lt="gfx90a")
    assert uses(stand_ins.exercise("gfx90a"), "gemmex" if release == "5.7" else "lt")
    outcome = stand_ins.exercise("gfx1100")
    assert uses(outcome, "kernel")
    assert "rocBLAS has no kernel files for gfx1100 in " in outcome.reasons[0]
    assert outcome.loaded == [str(stand_ins.files["amdhip64"])]


@pytest.mark.parametrize(
    ("release", "directory", "index", "route"),
    [
        pytest.param("5.7", "rocblas/library", ONE_FOR_ALL, "gemmex", marks=slow),
        pytest.param("5.7", "../rocblas/library", LAZY, "kernel", marks=slow),
        ("6.2", "../rocblas/library", LAZY, "gemmex"),
        ("6.2", "library", ONE_FOR_EACH, "gemmex"),
        ("6.2", "../../Tensile/library", LAZY, "gemmex"),
        ("6.2", "rocblas/library/gfx90a", LAZY, "gemmex"),
        ("6.2", "rocblas/library/gfx90a-xnack-", LAZY, "kernel"),
        ("6.2", "rocblas/5/library", LAZY, "kernel"),
        ("6.2", ".", LAZY, "kernel"),
        ("7.14", "rocblas/library/gfx90a-xnack-", LAZY, "gemmex"),
        ("7.14", "rocblas/library/gfx90a-xnack+", LAZY, "kernel"),
    ],
)
def test_where_rocblas_looks(install, release, directory, index, route):
    stand_ins = install(release)
    write_kernel_files(stand_ins.lib / directory, "gfx90a", index)
    assert uses(stand_ins.exercise("gfx90a:sramecc+:xnack-", LTGEMM_LT_MIXED="1"), route)


@pytest.mark.parametrize("empty", ["library", "rocblas/library/gfx90a"])
def test_an_empty_directory_that_rocblas_prefers_hides_its_files(install, empty):
    stand_ins = install("6.2").with_kernels(rocblas="gfx90a")
    (stand_ins.lib / empty).mkdir()
    outcome = stand_ins.exercise("gfx90a")
    assert uses(outcome, "kernel")
    assert str(stand_ins.lib / empty) in outcome.reasons[0]


def test_debians_other_release_does_not_count(install):
    stand_ins = install("7.2", debian=True).with_kernels(rocblas="gfx942")
    write_kernel_files(stand_ins.lib / "rocblas/4.4.1/library", "gfx950")
    assert uses(stand_ins.exercise("gfx950"), "kernel")
    assert uses(stand_ins.exercise("gfx942"), "gemmex")


@slow
def test_one_index_for_all_needs_a_code_object_of_the_gpus_xnack_mode(install):
    stand_ins = install("5.7", debian=True)
    write_kernel_files(stand_ins.lib / "rocblas/2.47.0/library", "gfx90a-xnack-", ONE_FOR_ALL)
    assert uses(stand_ins.exercise("gfx90a:xnack-"), "gemmex")
    for gpu in ("gfx90a:xnack+", "gfx1100"):
        assert "rocBLAS has no kernel files" in stand_ins.exercise(gpu).reasons[0]


@pytest.mark.parametrize(
    ("release", "directory", "index", "route"),
    [
        ("6.0", "hipblaslt/library", ONE_FOR_ALL, "lt"),
        ("6.4", "../Tensile/library", LAZY, "lt"),
        ("6.4", "library", LAZY, "kernel"),
        ("7.2", "library", ONE_FOR_EACH, "lt"),
        ("7.14", "hipblaslt/library/gfx90a", f"{LAZY}.zlib", "lt"),
    ],
)
def test_where_lt_looks(install, release, directory, index, route):
    stand_ins = install(release)
    write_kernel_files(stand_ins.lib / directory, "gfx90a", index)
    assert uses(stand_ins.exercise("gfx90a"), route)


@pytest.mark.parametrize(
    ("release", "variable", "subdirectory", "route"),
    [
        ("6.0", "ROCBLAS_TENSILE_LIBPATH", ".", "gemmex"),
        ("6.0", "ROCBLAS_TENSILE_LIBPATH", "gfx90a", "kernel"),
        ("7.2", "ROCBLAS_TENSILE_LIBPATH", "gfx90a", "gemmex"),
        ("7.2", "ROCBLAS_TENSILE_LIBPATH", "gfx90a-xnack-", "kernel"),
        ("7.2", "HIPBLASLT_TENSILE_LIBPATH", ".", "lt"),
        ("7.2", "HIPBLASLT_TENSILE_LIBPATH", "gfx90a", "kernel"),
    ],
)
def test_a_given_directory(install, tmp_path, release, variable, subdirectory, route):
    stand_ins = install(release, debian=True)
    write_kernel_files(tmp_path / "given" / subdirectory, "gfx90a")
    assert uses(stand_ins.exercise("gfx90a:xnack-", **{variable: str(tmp_path / "given")}), route)


@pytest.mark.parametrize("value", ["", "/nonexistent", "x" * 5000], ids=["empty", "gone", "long"])
def test_a_given_directory_replaces_the_librarys_own(install, value):
    stand_ins = install("7.2").with_kernels(rocblas="gfx90a", lt="gfx90a")
    variables = {"ROCBLAS_TENSILE_LIBPATH": value, "HIPBLASLT_TENSILE_LIBPATH": value}
    assert uses(stand_ins.exercise("gfx90a", **variables), "kernel")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("release", [ROCM_5_7, "6.0", "6.2", "6.4", "7.2", "7.14"])
def test_no_arrangement_of_kernel_files_ends_the_process(install, release, seed):
    chance = random.Random(f"{release} {seed}")
    stand_ins = install(release, "a [b]/rocm/lib", debian=chance.random() < 0.5)
    version = stand_ins.variables.get("STAND_IN_DEBIAN_ROCBLAS", "")
    roots = [f"rocblas/{version}/library", "rocblas/library", "hipblaslt/library", "library"]
    roots += ["../rocblas/library", "../Tensile/library", "../../Tensile/library"]
    processors = ["gfx90a", "gfx1100"]
    chosen = chance.sample(roots, chance.randint(2, 4))
    for root in chosen:
        directory = stand_ins.lib / root / chance.choice([".", ".", *processors])
        served = chance.sample(processors, chance.randint(0, 2))
        write_kernel_files(directory, " ".join(served), chance.choice([LAZY, ONE_FOR_EACH]))
    variables = {"LTGEMM_LT_MIXED": chance.choice("011")}
    if chance.random() < 0.3:
        variables["ROCBLAS_TENSILE_LIBPATH"] = str(stand_ins.lib / chosen[0])
    outcome = stand_ins.exercise("gfx90a:xnack- gfx1100", **variables)
    assert outcome.last_errors == [0, 0], outcome.stderr


# ---- Several GPUs, and libraries that bring others ----


def test_two_gpus_take_different_routes_where_lt_is_allowed(install):
    stand_ins = install("6.4").with_kernels(rocblas="gfx90a gfx1030", lt="gfx90a")
    outcome = stand_ins.exercise("gfx90a gfx1030", LTGEMM_LT_MIXED="1")
    assert uses(outcome, "lt", "gemmex")
    assert "hipBLASLt has no kernel files for gfx1030" in outcome.reasons[1]
    assert uses(stand_ins.exercise("gfx90a gfx90a"), "lt", "lt")


def test_lt_is_not_loaded_where_that_could_abort(install):
    stand_ins = install("6.2").with_kernels(rocblas="gfx90a gfx1030", lt="gfx90a")
    stand_ins.variables["STAND_IN_ASSERTIONS"] = "1"
    outcome = stand_ins.exercise("gfx90a gfx1030")
    # rocBLAS reads only the first GPU's index, so it has no solution for the second.
    assert uses(outcome, "gemmex", "kernel")
    assert "LTGEMM_LT_MIXED=1" in outcome.reasons[0]
    assert "no code object" in stand_ins.exercise("gfx90a gfx1030", LTGEMM_LT_MIXED="1").stderr


@pytest.mark.parametrize(("release", "route"), [("6.2", "kernel"), ("6.4", "gemmex")])
def test_rocblas_is_kept_out_for_another_gpu_only_where_hip_may_assert(install, release, route):
    stand_ins = install(release, debian=True).with_kernels(rocblas="gfx1100")
    assert uses(stand_ins.exercise("gfx1100 gfx1030", STAND_IN_ASSERTIONS="1"), route, "kernel")


@pytest.mark.parametrize("release", ["6.3", "7.2"])
@pytest.mark.parametrize(
    ("gpus", "disabled"), [("gfx1030", ""), ("gfx90a gfx1030", ""), ("gfx90a", "lt")]
)
def test_rocblas_does_not_bring_an_lt_that_was_refused(install, release, gpus, disabled):
    stand_ins = install(release).with_kernels(rocblas="gfx90a gfx1030", lt="gfx90a")
    outcome = stand_ins.exercise(gpus, STAND_IN_ASSERTIONS="1", LTGEMM_DISABLE=disabled)
    assert uses(outcome, *["kernel" for _ in gpus.split()])
    assert "links hipBLASLt" in outcome.reasons[0]
    assert not outcome.has_loaded("hipblaslt")


def test_rocblas_is_used_where_the_process_has_that_lt_already(install):
    stand_ins = install("7.2").with_kernels(rocblas="gfx1030", lt="gfx90a")
    assert uses(stand_ins.exercise("gfx1030", "--load", stand_ins.files["hipblaslt"]), "gemmex")


def test_a_full_gpu_does_not_make_lt_exit(install):
    stand_ins = install("7.2").with_kernels(rocblas="gfx1201", lt="gfx1201")
    outcome = stand_ins.exercise("gfx1201", STAND_IN_LARGEST_ALLOCATION=str(16 << 20))
    assert uses(outcome, "kernel")
    assert outcome.last_errors == [0]


# ---- Finding the libraries ----


@pytest.mark.parametrize("imported", [True, False], ids=["imported", "only-installed"])
@pytest.mark.parametrize("release", ["6.4", "7.2"])
def test_beside_pytorchs_wheel(install, tmp_path, release, imported):
    stand_ins = install(release, "site/torch/lib").with_kernels(rocblas="gfx942", lt="gfx942")
    stand_ins.compiler.drop_numbers(stand_ins.files.values())
    del stand_ins.variables["LD_LIBRARY_PATH"]
    if imported:
        arguments = ["--load", stand_ins.lib / "libhipblas.so"]
    else:
        arguments = []
        stand_ins.site = shutil.copytree(stand_ins.site, tmp_path / "site", dirs_exist_ok=True)
    assert uses(stand_ins.exercise("gfx942", *arguments), "lt")
    assert uses(stand_ins.exercise("gfx942", *arguments, *FAULTY_SHAPE), "gemmex")


@pytest.mark.parametrize("package", ["_rocm_sdk_libraries", "_rocm_sdk_libraries_gfx94X_dcgpu"])
def test_beside_amds_wheels(install, tmp_path, package):
    core = tmp_path / "site/_rocm_sdk_core/lib"
    stand_ins = install("7.14", f"site/{package}/lib", runtime_directory=core)
    stand_ins.with_kernels(rocblas="gfx942", lt="gfx942")
    del stand_ins.variables["LD_LIBRARY_PATH"]
    runtime = stand_ins.files["amdhip64"]
    assert uses(stand_ins.exercise("gfx942", "--load", runtime, *FAULTY_SHAPE), "gemmex")
    stand_ins.site = shutil.copytree(stand_ins.site, tmp_path / "site", dirs_exist_ok=True)
    assert uses(stand_ins.exercise("gfx942"), "lt")


def test_loaded_libraries_come_before_those_on_the_path(install):
    loaded = install("7.2", "loaded/lib").with_kernels(rocblas="gfx942", lt="gfx942")
    on_path = install("7.2", "system/lib").with_kernels(rocblas="gfx950", lt="gfx950")
    arguments = ["--load", loaded.files["hipblaslt"], loaded.files["rocblas"]]
    assert uses(on_path.exercise("gfx942", *arguments), "lt")
    assert uses(on_path.exercise("gfx950", *arguments), "kernel")


def test_libraries_that_only_the_loaders_path_or_a_variable_names(install, tmp_path):
    stand_ins = install("7.2", "blas/lib", runtime_directory=tmp_path / "hip/lib")
    stand_ins.with_kernels(rocblas="gfx942", lt="gfx942")
    assert uses(stand_ins.exercise("gfx942"), "kernel")
    both = f"{tmp_path}/hip/lib:{stand_ins.lib}"
    assert uses(stand_ins.exercise("gfx942", LD_LIBRARY_PATH=both), "lt")
    assert uses(stand_ins.exercise("gfx942", ROCM_PATH=str(tmp_path / "blas")), "lt")
    assert uses(stand_ins.exercise("gfx942", LTGEMM_LT_DIR=str(stand_ins.lib)), "lt")


def test_a_second_hip_runtime_is_never_loaded(install):
    seven = install("7.2", "seven/lib").with_kernels(rocblas="gfx942", lt="gfx942")
    six = install("6.4", "six/lib")
    outcome = six.exercise("gfx942", "--load", seven.files["amdhip64"])
    assert "needs libamdhip64.so.6, but the process already has libamdhip64.so.7" in (
        outcome.why_no_device
    )
    outcome = six.exercise("gfx942", LTGEMM_LT_DIR=str(seven.lib))
    assert "links another HIP runtime, libamdhip64.so.7" in outcome.reasons[0]
    assert outcome.loaded == [str(six.files["amdhip64"])]


def test_placeholder_damaged_or_missing_libraries_fall_back(install):
    stand_ins = install("6.4", debian=True).with_kernels(rocblas="gfx90a", lt="gfx90a")
    lt = stand_ins.files["hipblaslt"]
    whole = lt.read_bytes()
    stand_ins.compiler.link("hipblas", lt, lt.name, [stand_ins.files["rocblas"]])
    assert "has no hipblasLtCreate" in stand_ins.exercise("gfx90a").reasons[0]
    for length in (0, 100, 5000):
        lt.write_bytes(whole[:length])
        assert "is not a whole shared library" in stand_ins.exercise("gfx90a").reasons[0]
    lt.unlink()
    assert uses(stand_ins.exercise("gfx90a"), "gemmex")
    stand_ins.files["rocblas"].unlink()
    outcome = stand_ins.exercise("gfx90a")
    assert uses(outcome, "kernel")
    assert "there is no librocblas.so.4" in outcome.reasons[0]


# ---- The thread's last error ----


@pytest.mark.parametrize(
    ("arguments", "last_error"), [([], 0), (["--fail-first"], INVALID_DEVICE)], ids=["none", "own"]
)
def test_a_fallback_leaves_the_callers_last_error_as_it_was(install, arguments, last_error):
    stand_ins = install("7.2").with_kernels(rocblas="gfx90a", lt="gfx90a")
    outcome = stand_ins.exercise("gfx90a gfx90a", *FAULTY_SHAPE, *arguments)
    assert uses(outcome, "gemmex", "gemmex")
    assert "hipblasLtMatmul failed" in outcome.reasons[0]
    assert outcome.last_errors == [last_error, last_error]
