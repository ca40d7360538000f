"""Which dead kernels are reported, by `inspect`, `audit`, `diff` and the admission of a build."""

import pytest

import gpuwheel as api
from compiling import cuda_library, fatbin, wheel
from gpuwheel.checks.kernels.families import kernel_name, lasting_symbol
from handmade import HandmadeRelease, library, library_for
from handmade import fatbin as handmade_fatbin
from helpers import CU130, PROJECTS, append_to, copy_project

toolchain = pytest.mark.toolchain

NEEDS_SM90A = r"""
#include <stdio.h>
namespace demo {
template <class T> __global__ void warp_group_gemm(T *out) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  out[threadIdx.x] = 1;
#else
  printf("gemm is not compiled\n");
  __trap();
#endif
}
template __global__ void warp_group_gemm(int *);
template __global__ void warp_group_gemm(float *);
}
"""
EMPTY_BELOW_SM80 = """
__global__ void dequantize(int *out) {
#if __CUDA_ARCH__ >= 800
  out[threadIdx.x] = 1;
#endif
}
__global__ void with_fallback(int *out) {
#if __CUDA_ARCH__ >= 800
  out[0] = __reduce_add_sync(~0u, out[threadIdx.x]);
#else
  atomicAdd(out, out[threadIdx.x]);
#endif
}
"""
# Each of these is as some released library has it, and none is a fault.
SOUND = r"""
#include <assert.h>
#include <stdio.h>
template <int Arch> __global__ void scan(int *out) {
#ifdef __CUDA_ARCH__
  if (Arch == __CUDA_ARCH__) out[0] = 1;
#endif
}
template __global__ void scan<750>(int *);
template __global__ void scan<800>(int *);
#define FOR_ARCH(name, arch) \
  __global__ void name(int *out) { if (ARCH == arch) *out = 1; else printf("sm%d only", arch); }
#ifdef __CUDA_ARCH__
#define ARCH __CUDA_ARCH__
#else
#define ARCH 0
#endif
FOR_ARCH(fmha_f16_64x64_sm75, 750)
FOR_ARCH(fmha_bf16_128x64_sm80, 800)
namespace turing { FOR_ARCH(conv, 750) }
namespace ampere { FOR_ARCH(conv, 800) }
FOR_ARCH(norm_sm80, 800)
__global__ void norm_fallback(int *out) { out[0] = 1; }
template <class T> __global__ void EmptyKernel() {}
template __global__ void EmptyKernel<void>();
__global__ void assert_positive(int *in) { assert(in[0] > 0); }
__global__ void print_first(int *in) { printf("%d\n", in[0]); }
__global__ void trap_kernel() { __trap(); }
"""
LAUNCHED = r"""
#include <stdio.h>
struct Sm80;
struct Sm90;
namespace cutlass {
template <class Code> __global__ void device_kernel(int *out) { Code::run(out); }
template <class Arch> struct GemmUniversal { static __device__ void run(int *out) { *out = 1; } };
template <> struct GemmUniversal<Sm90> {
  static __device__ void run(int *out) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    *out = 2;
#else
    printf("ERROR: this was built without targeting sm90a.\n");
#endif
  }
};
template <class Arch> struct Softmax {
  static __device__ void run(int *out) {
#if __CUDA_ARCH__ >= 900
    *out = 3;
#endif
  }
};
template __global__ void device_kernel<GemmUniversal<Sm80>>(int *);
template __global__ void device_kernel<GemmUniversal<Sm90>>(int *);
template __global__ void device_kernel<Softmax<Sm90>>(int *);
}
"""


def kernel_findings(result):
    return [each for each in result.findings() if each["code"].startswith("kernel-")]


def summary(result):
    return [(each["severity"], each["code"], each["gpus"]) for each in kernel_findings(result)]


@pytest.fixture
def device_code(tmp_path):
    def compile_source(source, targets, name="a"):
        return fatbin(tmp_path / f"{name}.fatbin", targets, "-Xfatbin=-compress-all", source=source)

    return compile_source


@pytest.fixture
def admit(write_matrix, tmp_path, monkeypatch, device_code):
    """Take a wheel through the door that `build` uses, and return the admission."""
    monkeypatch.chdir(tmp_path)

    def admit(source, targets, more=""):
        matrix = write_matrix(f'[[build]]\ncuda = "13.0"\ntargets = "{targets}"\n{more}')
        house = HandmadeRelease(matrix)
        code = device_code(source, targets).read_bytes()
        built = library_for(house.cells[CU130], device_code=code, exports=["gemm"])
        return house.build(CU130, library=built)

    return admit


def recorded(admission):
    return [(each.severity, each.code, each.gpus) for each in admission.findings]


@toolchain
def test_kernel_that_needs_sm_90a_is_named_with_that_target(gpuwheel, device_code):
    path = device_code(NEEDS_SM90A, "sm_90")
    assert "runs natively;" in gpuwheel("inspect", path, "--gpu=H100").out
    assert "except for the kernels" in gpuwheel("inspect", path, "--gpu=H100", "--kernels").out

    result = gpuwheel("inspect", path, "--kernels", "--json")
    assert (result.status, summary(result)) == (0, [("warning", "kernel-traps", ["sm_90"])])
    message = result.message("kernel-traps")
    assert message.startswith("demo::warp_group_gemm<...> (2 kernels) in a.fatbin only traps")
    assert '"gemm is not compiled"' in message
    assert message.endswith("compile it for sm_90a.")

    (lost,) = result.json["artifacts"][0]["kernels"]["lost"]
    assert (lost["state"], lost["image"], lost["mended_by"]) == ("traps", "sm_90", ["sm_90a"])
    assert gpuwheel("inspect", path, "--json").json["artifacts"][0]["kernels"] is None


@toolchain
def test_the_image_that_the_driver_prefers_is_the_one_judged(gpuwheel, device_code):
    path = device_code(NEEDS_SM90A, "sm_90;sm_90a;compute_90;sm_100")
    assert summary(gpuwheel("audit", path, "--kernels", "--json", "--gpu=H100")) == []
    result = gpuwheel("audit", path, "--kernels", "--json", "--gpu=B200", "--gpu=sm_120")
    assert summary(result) == [("warning", "kernel-traps", ["sm_100", "sm_120"])]
    assert "There is real code for sm_90a. Add a fallback" in result.message("kernel-traps")
    assert (result.status, result.json["verdict"]) == (0, "incomplete")


@toolchain
def test_family_target_is_offered_where_one_exists(gpuwheel, device_code):
    result = gpuwheel("inspect", device_code(NEEDS_SM90A, "sm_100"), "--kernels", "--json")
    assert "compile it for sm_100a or sm_100f" in result.message("kernel-traps")


@toolchain
def test_kernel_that_is_empty_on_a_t4_is_named_and_a_fallback_is_not(gpuwheel, device_code):
    path = device_code(EMPTY_BELOW_SM80, "7.5+PTX;8.0")
    result = gpuwheel("audit", path, "--kernels", "--json", "--gpu=T4", "--gpu=A100")
    assert summary(result) == [("warning", "kernel-empty", ["sm_75"])]
    assert result.message("kernel-empty").startswith(
        "dequantize in a.fatbin is empty on T4 (sm_75). There is real code for sm_80."
    )
    assert gpuwheel("audit", path, "--json", "--gpu=T4").findings() == []


@toolchain
def test_newer_gpu_that_compiles_old_ptx_gets_the_empty_kernel(device_code):
    path = device_code(EMPTY_BELOW_SM80, "7.5+PTX;8.0")
    report = api.inspect(path, gpus="H100", kernels=True).kernels
    (lost,) = report.lost
    assert (lost.name, lost.image, lost.mended_by) == ("dequantize", "compute_75", ("sm_90",))
    assert report.counts == {"sm_90": {"real": 1, "empty": 1}}
    states = {kernel.name: kernel.states for kernel in report.kernels}
    assert states["dequantize"] == {"sm_75": "empty", "compute_75": "empty", "sm_80": "real"}
    assert api.audit(path, gpus="H100", kernels=True).findings == report.findings
    assert api.inspect(path).kernels is None


@toolchain
def test_source_file_for_another_target_is_reported_by_its_kernels(gpuwheel, tmp_path):
    path = cuda_library(tmp_path / "a.so", "8.0;9.0", "8.0")
    result = gpuwheel("inspect", path, "--kernels", "--json")
    assert summary(result) == [("warning", "kernel-missing", ["sm_90"])]
    assert result.message("kernel-missing").startswith("kernel1 in a.so is missing on sm_90.")

    # The audit has a finding for that cause already, so that one names the kernel.
    result = gpuwheel("audit", path, "--kernels", "--json", "--gpu=H100")
    assert summary(result) == []
    assert result.message("gpu-uncovered").endswith("Add the target sm_90. It lacks kernel1.")


@toolchain
def test_families_with_a_working_member_and_idle_kernels_raise_nothing(gpuwheel, device_code):
    result = gpuwheel("inspect", device_code(SOUND, "7.5;8.0"), "--kernels", "--json")
    assert result.findings() == []
    counts = result.json["artifacts"][0]["kernels"]["counts"]["sm_75"]
    assert counts == {"real": 4, "empty": 1, "prints": 3, "idle": 4}


@toolchain
def test_families_with_no_member_for_a_gpu_are_each_named_once(gpuwheel, device_code):
    result = gpuwheel("inspect", device_code(SOUND, "8.0;9.0"), "--kernels", "--json")
    lost = result.json["artifacts"][0]["kernels"]["lost"]
    assert {(each["gpu"], each["name"], len(each["symbols"])) for each in lost} == {
        ("sm_90", "ampere::conv", 1),
        ("sm_90", "fmha_bf16_128x64_sm80", 1),
        ("sm_90", "scan<...>", 1),
    }


@toolchain
def test_cutlass_kernels_are_told_apart_by_the_class_that_they_launch(gpuwheel, device_code):
    result = gpuwheel("inspect", device_code(LAUNCHED, "8.0;9.0"), "--kernels", "--json")
    lost = result.json["artifacts"][0]["kernels"]["lost"]
    # The GEMM for Sm80 works on sm_90 too, but a library would choose the one for Sm90.
    assert {(each["gpu"], each["name"], *each["mended_by"]) for each in lost} == {
        ("sm_80", "cutlass::device_kernel<Softmax>"),
        ("sm_90", "cutlass::device_kernel<GemmUniversal>", "sm_90a"),
    }


@toolchain
def test_static_kernels_of_one_name_do_not_stand_in_for_each_other(gpuwheel, tmp_path):
    source = "static __global__ void step(int *out) {{ {} }}\nvoid run{}() {{ step<<<1, 1>>>(0); }}"
    dead = source.format("\n#if __CUDA_ARCH__ >= 800\n*out = 1;\n#endif\n", 0)
    sources = [dead, source.format("*out = 2;", 1)]
    path = cuda_library(tmp_path / "a.so", "7.5;8.0", "7.5;8.0", sources=sources)
    result = gpuwheel("inspect", path, "--kernels", "--json")
    assert result.message("kernel-empty").startswith("step in a.so is empty on sm_75.")


@toolchain
def test_loose_files_of_one_kernel_are_alternatives(gpuwheel, tmp_path):
    files = {
        f"demo/{target}.cubin": fatbin(
            tmp_path / f"{target}.cubin", target, source=EMPTY_BELOW_SM80
        )
        for target in ("sm_75", "sm_80")
    }
    result = gpuwheel("inspect", wheel(tmp_path, files), "--kernels", "--json")
    assert summary(result) == [("warning", "kernel-empty", ["sm_75"])]


@toolchain
def test_admission_warns_and_a_waiver_by_gpu_makes_that_a_note(admit):
    admission = admit(EMPTY_BELOW_SM80, "7.5+PTX;8.0")
    assert admission.accepted
    assert recorded(admission) == [("warning", "kernel-empty", ("sm_75",))]

    waiver = '[[waive]]\ncode = "kernel-empty"\nmatch = {{ gpu = "{}" }}\nreason = "Not offered"'
    assert recorded(admit(EMPTY_BELOW_SM80, "7.5+PTX;8.0", waiver.format("T4")))[0][0] == "note"
    assert (
        recorded(admit(EMPTY_BELOW_SM80, "7.5+PTX;8.0", waiver.format("A100")))[0][0] == "warning"
    )


@toolchain
@pytest.mark.parametrize(
    "sign", ['stub = "gemm is not compiled"\nsymbol = "gemm"', 'symbol = "demo::warp_group_gemm"']
)
def test_promised_operation_that_only_traps_is_an_error(admit, gpuwheel, sign):
    admission = admit(NEEDS_SM90A, "sm_90", f"[ops.gemm]\n{sign}")
    assert recorded(admission) == [("error", "op-compiled-out", ("sm_90",))]
    assert "demo::warp_group_gemm" in admission.findings[0].message
    assert "sm_90a" in admission.findings[0].message
    # The matrix's promise is checked without --kernels too.
    result = gpuwheel("audit", admission.path, "-m", "gpuwheel.toml", "--json")
    assert (result.status, result.codes()) == (1, {"op-compiled-out"})

    assert recorded(admit(NEEDS_SM90A, "sm_90a", f"[ops.gemm]\n{sign}")) == []


@toolchain
def test_stub_counts_only_on_the_gpus_that_are_promised_the_operation(admit):
    targets = "sm_90;sm_90a;compute_90;sm_100"
    operation = 'gpus = ["H100", "sm_120"]\n[ops.gemm]\nstub = "gemm is not"\n'
    assert recorded(admit(NEEDS_SM90A, targets, operation)) == [
        ("error", "op-compiled-out", ("sm_120",))
    ]
    excepted = operation + 'except = { gpu = ">sm_90" }'
    assert recorded(admit(NEEDS_SM90A, targets, excepted)) == [
        ("warning", "kernel-traps", ("sm_120",))
    ]


@toolchain
def test_stub_in_a_kernel_that_also_works_is_an_error(admit):
    source = (
        '#include <stdio.h>\n__global__ void f(int *out) { if (*out) printf("no f8"); *out = 1; }'
    )
    admission = admit(source, "compute_80", 'gpus = "A100"\n[ops.f8]\nstub = "no f8"')
    assert recorded(admission) == [("error", "op-compiled-out", ("sm_80",))]
    assert "is in the compute_80 code of demo/" in admission.findings[0].message


@toolchain
def test_diff_names_the_kernel_that_no_longer_works(gpuwheel, device_code):
    old = device_code(NEEDS_SM90A, "sm_90a", "old")
    new = device_code(NEEDS_SM90A, "sm_90", "new")
    assert "kernel-lost" not in gpuwheel("diff", old, new, "--json").codes()

    result = gpuwheel("diff", old, new, "--kernels", "--json")
    assert (result.status, summary(result)) == (1, [("error", "kernel-lost", ["sm_90"])])
    expected = "demo::warp_group_gemm<...> on sm_90: real before, now traps."
    assert result.message("kernel-lost") == expected

    result = gpuwheel("diff", new, old, "--kernels", "--json")
    changes = [each for each in result.json["artifacts"][0]["changes"] if each["kind"] == "kernel"]
    assert [(each["lost"], each["old"], each["new"]) for each in changes] == [
        (False, "traps", "real")
    ]
    assert summary(gpuwheel("diff", old, old, "--kernels", "--json")) == []


@toolchain
def test_diff_only_warns_of_a_kernel_that_is_gone(gpuwheel, device_code):
    old = device_code(NEEDS_SM90A, "sm_90a", "old")
    new = device_code(NEEDS_SM90A.replace("warp_group_gemm", "gemm"), "sm_90a", "new")
    (finding,) = kernel_findings(gpuwheel("diff", old, new, "--kernels", "--json"))
    assert finding["severity"] == "warning"
    assert "no kernel called demo::warp_group_gemm<...>" in finding["message"]


@toolchain
def test_installed_package_is_judged(gpuwheel, tmp_path, device_code):
    site = tmp_path / "env/lib/python3.12/site-packages"
    (site / "demo-1.dist-info").mkdir(parents=True)
    (tmp_path / "env/pyvenv.cfg").write_text("version = 3.12.1\n")
    (site / "demo-1.dist-info/RECORD").write_text("a.so,,\n")
    (site / "a.so").write_bytes(library(device_code=device_code(NEEDS_SM90A, "sm_90").read_bytes()))
    result = gpuwheel("audit", tmp_path / "env", "--kernels", "--json")
    assert result.message("kernel-traps").startswith("demo 1: demo::warp_group_gemm")


def test_unknown_instruction_set_is_named_and_not_judged(gpuwheel, tmp_path):
    path = tmp_path / "a.fatbin"
    path.write_bytes(handmade_fatbin(["sm_35", "sm_90"]))
    result = gpuwheel("audit", path, "--kernels", "--json")
    assert (result.status, result.json["verdict"]) == (0, "incomplete")
    expected = "Kernels for sm_35 in a.fatbin were not judged: gpuwheel does not know its"
    assert result.message("not-judged").startswith(expected)


def test_a_vendors_library_is_named_and_not_judged(gpuwheel, tmp_path):
    code = library(device_code=handmade_fatbin(["sm_90"]), soname="libcublas.so.13")
    result = gpuwheel("inspect", wheel(tmp_path, {"libcublas.so.13": code}), "--kernels", "--json")
    assert [(each["severity"], each["code"]) for each in result.findings()] == [
        ("note", "not-judged")
    ]


@pytest.mark.parametrize(
    ("symbol", "shown", "family"),
    [
        ("plain_c", "plain_c", "plain_c"),
        ("kernel2", "kernel2", "kernel2"),
        ("_Z4gemmI4Sm80EvPi", "gemm<...>", "gemm"),
        ("_Z9gemm_sm80Pi", "gemm_sm80", "gemm"),
        ("_Z11gemm_gfx942Pi", "gemm_gfx942", "gemm"),
        ("_Z8GemmSm90Pi", "GemmSm90", "Gemm"),
        ("_Z8plasm100Pi", "plasm100", "plasm100"),
        ("_ZN2atL4stepEPi", "at::step", "at::step"),
        ("_ZN36_GLOBAL__N__1a2b3c4d_4_a_cu_5e6f7a8b4stepEPi", "step", "step"),
        ("__nv_static_25__1a2b3c4d_4_a_cu_5e6f7a8b__Z4stepPi", "step", "step"),
        ("_Z4stepPi.intern.1a2b3c", "step", "step"),
        ("_ZN3cub21CUB_200700_800_900_NS4ScanIiEEvv", "cub::Scan<...>", "cub::Scan"),
        ("_Z", "_Z", "Z"),
    ],
)
def test_names(symbol, shown, family):
    assert (kernel_name(symbol).shown, kernel_name(symbol).family) == (shown, family)


def test_symbols_are_compared_without_the_targets_in_cubs_namespace():
    one = lasting_symbol("_ZN3cub21CUB_200700_800_900_NS4ScanIiEEvv")
    assert one == lasting_symbol("_ZN3cub17CUB_200802_900_NS4ScanIiEEvv")
    assert one != lasting_symbol("_ZN3cub17CUB_200802_900_NS4ScanIfEEvv")


@toolchain
@pytest.mark.long
def test_build_and_gate_report_it_without_guards_and_from_the_cache(
    gpuwheel, tmp_path, monkeypatch, write_matrix
):
    project = copy_project(PROJECTS / "duo", tmp_path / "duo")
    monkeypatch.chdir(project)
    append_to(project / "fill.cu", EMPTY_BELOW_SM80)
    settings = '[project]\nlibraries = []\ncmake = { DUO_BACKEND = "cuda" }\n'
    write_matrix(f'{settings}[[build]]\ncuda = "13.0"\ntargets = "7.5;8.0"', project)
    expected = [("warning", "kernel-empty", ["sm_75"])]
    for out, status in [("first", "built"), ("first", "cached"), ("second", "cached")]:
        flags = ["--engine=local", "--no-guards", "--no-sdist", "--out", tmp_path / out]
        result = gpuwheel("build", "--json", *flags)
        assert (result.status, result.cells[CU130]["status"]) == (0, status), result.text
        assert summary(result) == expected
    assert summary(gpuwheel("gate", "--json", "--out", tmp_path / "second")) == expected


@toolchain
def test_ltgemms_own_wheels_raise_nothing(gpuwheel, release):
    result = gpuwheel("inspect", release / "wheelhouse", "--kernels", "--json")
    assert result.findings() == []
    counts = [each["kernels"]["counts"] for each in result.json["artifacts"]]
    assert [each["sm_90"]["real"] > 0 for each in counts if each] == [True] * 3


@toolchain
def test_cubs_empty_kernel_is_not_named_after_the_targets_in_its_namespace(admit):
    source = """
        #include <cub/util_device.cuh>
        int version() { int ptx; cub::PtxVersion(ptx); return ptx; }
        __global__ void fill(int *out) { *out = 1; }
    """
    assert recorded(admit(source, "9.0")) == []
