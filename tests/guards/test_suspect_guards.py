"""Guards that cannot mean what they say."""

import pytest

from helpers import CU130, ROCM, WINDOWS

TWO_ROCMS = '[[build]]\nrocm = ["6.4", "7.2"]\ntargets = "gfx90a;gfx1100"\n'
CHECK = 'throw std::runtime_error("needs Ampere");'


def cells_with(result, code):
    return {finding["cell"] for finding in result.findings("warning") if finding["code"] == code}


def host_function(guard, head="void launch(int *x)"):
    return f"{head} {{\n{guard}\n#endif\nrun(x);\n}}\n"


@pytest.mark.parametrize(
    "source",
    [
        host_function(f"#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800\n{CHECK}"),
        host_function(f"#if __CUDA_ARCH__ < 800\n{CHECK}"),
        host_function("#if __CUDA_ARCH__ >= 800\nfast(x);\n#else\nslow(x);"),
        host_function("#ifdef __CUDA_ARCH__\nif (!x) return;"),
        "#if __CUDA_ARCH__ >= 800\n#define BF16 1\n#endif\n" + host_function("#ifdef BF16\nbf(x);"),
        f"#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800\nvoid launch() {{ {CHECK} }}\n"
        "#else\nvoid launch() { run(); }\n#endif",
    ],
)
def test_host_code_under_a_device_macro(run_guards, source):
    result = run_guards({"a.cu": source})
    assert cells_with(result, "device-macro-in-host") == {CU130, WINDOWS}
    assert "`launch` depends on __CUDA_ARCH__" in result.message("device-macro-in-host")
    assert result.codes("warning") == {"device-macro-in-host"}


def test_host_file_under_a_device_macro(run_guards):
    result = run_guards({"a.cpp": "#if __CUDA_ARCH__ >= 800\n#define FAST 1\n#endif"})
    assert cells_with(result, "device-macro-in-host") == {CU130, WINDOWS}


BY_TARGET = "#if __CUDA_ARCH__ >= 800\nfast(x);\n#else\nslow(x);"


@pytest.mark.parametrize(
    "source",
    [
        host_function(BY_TARGET, "__global__ void k(int *x)"),
        host_function(BY_TARGET, "__host__ __device__ void f(int *x)"),
        host_function(BY_TARGET, "CUTLASS_DEVICE void f(int *x)"),
        host_function(BY_TARGET, "SOMEONES_MACRO void f(int *x)"),
        "#define HD __host__ __device__\n#define FN HD\n" + host_function(BY_TARGET, "FN void f()"),
        f"void f(int *x) {{ each([=] __device__ (int i) {{\n{BY_TARGET}\n#endif\n}}); }}",
        "#if __CUDA_ARCH__ >= 600 || !defined(__CUDA_ARCH__)\n#define HALF 1\n#endif\n"
        + host_function(f"#if HALF\nhalf(x);\n#else\n{CHECK}"),
        host_function("#ifndef __CUDA_ARCH__\nhost_only(x);"),
        host_function("#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800\nlaunch(x);"),
    ],
)
def test_device_macro_where_it_belongs(run_guards, source):
    assert "device-macro-in-host" not in run_guards({"a.cu": source}).codes()


@pytest.mark.parametrize(
    "lanes",
    [
        "#if defined(__GFX9__)\n#define LANES 64\n#else\n#define LANES 32\n#endif\n",
        "#ifdef __GFX9__\nconstexpr int LANES = 64;\n#else\nconstexpr int LANES = 32;\n#endif\n",
        "#ifdef __gfx90a__\n#define W 64\n#else\n#define W 32\n#endif\n#define LANES (W * 1)\n",
        "#if __GFX9__\n#define W 64\n#else\n#define W 32\n#endif\nconstexpr int LANES = W;\n",
        "constexpr int LANES() {\n#ifdef __GFX9__\nreturn 64;\n#else\nreturn 32;\n#endif\n}\n",
    ],
)
def test_lane_count_that_host_code_uses_too(run_guards, lanes):
    in_kernel = '#include "lanes.h"\n__global__ void k(int *x) { x[LANES] = 0; }\n'
    files = {"lanes.h": lanes, "a.hip": in_kernel, "b.cpp": '#include "lanes.h"'}
    assert run_guards(files).findings("warning") == []
    result = run_guards({"a.hip": in_kernel + "void go(int *x) { k<<<1, LANES>>>(x); }"})
    assert cells_with(result, "device-macro-in-host") == {ROCM}
    assert "64 for gfx90a but 32 in host code" in result.message("device-macro-in-host")


@pytest.mark.parametrize(
    ("source", "cells"),
    [
        ("#if __AMDGCN_WAVEFRONT_SIZE == 64\n#endif", {"7.2"}),
        ("#define W __AMDGCN_WAVEFRONT_SIZE__\n#if W == 64\n#endif", {"7.2"}),
        ("#ifdef __HIP_PLATFORM_HCC__\n#endif", {"6.4", "7.2"}),
        ("#if defined(__HIP_PLATFORM_HCC__) || defined(__HIP_PLATFORM_AMD__)\n#endif", set()),
        ("#ifndef __AMDGCN_WAVEFRONT_SIZE\n#define __AMDGCN_WAVEFRONT_SIZE 64\n#endif", set()),
        ("#if HIP_VERSION_MAJOR < 7\n#if __AMDGCN_WAVEFRONT_SIZE == 64\n#endif\n#endif", set()),
    ],
)
def test_macro_that_the_toolkit_no_longer_defines(run_guards, source, cells):
    result = run_guards({"a.hip": source}, cells=TWO_ROCMS)
    assert cells_with(result, "macro-removed") == {f"linux-x86_64-rocm{each}" for each in cells}


def test_removed_macro_that_the_build_puts_back(run_guards):
    files = {
        "a.hip": "#ifdef __HIP_PLATFORM_HCC__\n#endif",
        "tools/b.py": "D = '__HIP_PLATFORM_HCC__'",
    }
    assert "macro-removed" not in run_guards(files, cells=TWO_ROCMS).codes()
