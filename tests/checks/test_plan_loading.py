"""What `plan` can tell of whether a cell's wheel will load."""

import platform

import pytest

from helpers import CPU

CPU_CELL = "[[build]]\ncpu = true\n[project]\n"


def cuda_cell(cuda, keys=""):
    return f'[[build]]\ncuda = "{cuda}"\ntargets = "9.0"\n{keys}\n'


def severities(result, code):
    return [finding["severity"] for finding in result.findings() if finding["code"] == code]


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("env = { CFLAGS = '-O2 -march=native' }", "-march=native in CFLAGS"),
        ("env = { CUDAFLAGS = '-Xcompiler=-mcpu=native' }", "-mcpu=native"),
        ("env = { RUSTFLAGS = '-C target-cpu=native' }", "target-cpu=native"),
        ("env = { CMAKE_ARGS = '-DGGML_NATIVE:BOOL=on' }", "GGML_NATIVE=on"),
        ("cmake = { GGML_NATIVE = true }", "GGML_NATIVE"),
        ("cmake = { CMAKE_CXX_FLAGS = '-march=x86-64-v4' }", "x86-64-v4"),
        ("cmake = { GGML_NATIVE = false }", None),
        ("cmake = { CUDA_ARCH_NATIVE = true }", None),
        ("env = { CFLAGS = '-mtune=native', CUDAFLAGS = '-arch=native' }", None),
    ],
)
def test_flags_for_a_newer_processor(plan, setting, named):
    result = plan(CPU_CELL + setting)
    assert severities(result, "cpu-level-too-high") == (["warning"] if named else [])
    assert (named or "") in result.message("cpu-level-too-high")
    assert result.status == 0


def test_native_flag_stops_a_build_before_anything_is_fetched(gpuwheel, write_matrix, tiny):
    write_matrix(CPU_CELL + "env = { CFLAGS = '-march=native' }", tiny)
    result = gpuwheel("build", "--json", "--engine=local", "--no-sdist")
    assert (result.status, severities(result, "cpu-level-too-high")) == (1, ["error"])
    assert result.cells[CPU]["reason"].startswith("cpu-level-too-high")
    assert not (tiny / "gpuwheel.lock").exists()


@pytest.mark.parametrize(
    ("cuda", "toolchain", "is_warned"),
    [
        ("12.8", "image:debian:trixie", True),
        ("12.8", "debian:sid", True),
        ("12.9", "image:example/cuda:12.9-ubuntu25.04", True),
        ("13.0", "image:fedora:42", False),
        ("13.0", "image:fedora:43", True),
        ("12.8", "image:nvidia/cuda:12.8.1-devel-ubuntu24.04", False),
        ("12.8", "conda", False),
    ],
)
def test_glibc_that_the_toolkits_headers_clash_with(plan, cuda, toolchain, is_warned):
    result = plan(cuda_cell(cuda, f"toolchain = '{toolchain}'"))
    assert severities(result, "glibc-unsupported") == (["warning"] if is_warned else [])


@pytest.mark.parametrize(("glibc", "is_warned"), [("2.41", True), ("2.40", False)])
def test_system_toolchain_has_the_hosts_glibc(plan, monkeypatch, glibc, is_warned):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    result = plan(cuda_cell("12.8", "toolchain = 'system'"))
    assert ("cospi" in result.message("glibc-unsupported")) == is_warned


@pytest.mark.parametrize(
    ("cuda", "torch", "requirement", "expected"),
    [
        ("12.4", "2.6", "nvidia-cuda-runtime-cu12>=12.5", ["error"]),
        ("12.4", "2.6", "NVIDIA_cudnn_cu12<9", ["error"]),
        ("12.4", "2.6", "nvidia-cuda-runtime-cu12>=12.4", []),
        ("12.4", "2.6", "nvidia-cublas-cu12>=12.5; os_name == 'nt'", []),
        ("12.6", "2.6", "nvidia-cuda-runtime-cu12>=12.5", []),
        ("12.6", "2.6", "nvidia-cuda-runtime-cu12>=12.8", ["error"]),
        ("12.6", "2.6", "nvidia-cufft-cu12>=11.4", ["warning"]),
    ],
)
def test_requirement_beside_pytorchs_pins(plan, cuda, torch, requirement, expected):
    result = plan(cuda_cell(cuda, f"torch = '{torch}'") + f'[wheel]\nrequires = ["{requirement}"]')
    assert severities(result, "requirement-conflict") == expected


def test_pytorch_for_windows_pins_no_wheel(plan):
    cell = cuda_cell("12.4", "torch = '2.6'\nos = 'windows'")
    result = plan(cell + '[wheel]\nrequires = ["nvidia-cuda-runtime-cu12>=12.5"]')
    assert severities(result, "requirement-conflict") == []


@pytest.mark.parametrize(("cuda", "expected"), [("12.9", ["error"]), ("12.8", [])])
def test_nvjitlink_ties_a_wheel_to_its_toolkits_release(plan, cuda, expected):
    result = plan(cuda_cell(cuda, "torch = '2.7'") + "[project]\nlibraries = 'jitlink'")
    assert severities(result, "requirement-conflict") == expected


@pytest.mark.parametrize(
    ("cuda", "torch", "expected"),
    [("12.8", "2.6", ["warning"]), ("12.6", "2.6", []), ("12.9", "2.9", [])],
)
def test_label_that_names_no_build_of_a_pytorch_with_two_abis(plan, cuda, torch, expected):
    assert severities(plan(cuda_cell(cuda, f"torch = '{torch}'")), "torch-build-wrong") == expected
