"""How the shim reads and writes the targets on a compiler's command line."""

import re
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.backends.cuda import device_flags as cuda
from gpuwheel.backends.rocm import device_flags as rocm
from helpers import CU130, toolchain

SPELLINGS = {
    "": "",
    "-arch=sm_80": "sm_80 compute_80",
    "-arch sm_90a": "sm_90a compute_90a",
    "--gpu-architecture=compute_80": "compute_80",
    "-arch=compute_80 -code=sm_80,sm_86": "sm_80 sm_86",
    "--gpu-architecture compute_80 --gpu-code compute_80": "compute_80",
    "-gencode arch=compute_80,code=sm_86": "sm_86",
    "-gencode=arch=compute_90,code=[sm_90,compute_90]": "sm_90 compute_90",
    "'--generate-code=arch=compute_75,code=\"sm_75,compute_75\"'": "sm_75 compute_75",
    "-gencode arch=compute_100f,code=sm_100f -arch=sm_80": "sm_100f sm_80 compute_80",
    "-Xcompiler -arch -Xptxas -v -gencode arch=compute_80,code=sm_80": "sm_80",
}
SMS = st.lists(
    st.sampled_from(["sm_75", "sm_80", "compute_80", "sm_90a", "sm_100f", "compute_120"]),
    min_size=1,
    unique=True,
)
OTHER_WORDS = st.lists(st.sampled_from(["-O3", "-c", "a.cu", "-Xcompiler=-fPIC", "-DA=sm_50"]))


@pytest.mark.parametrize(("flags", "targets"), SPELLINGS.items())
def test_cuda_targets_are_read_in_every_spelling(flags, targets):
    assert cuda.named_targets(shlex.split(flags)) == targets.split()


@pytest.mark.toolchain
def test_nvcc_reads_them_likewise(tmp_path):
    def targets_of_dry_run(arguments):
        command = ["nvcc", *arguments, "-c", "a.cu", "--dryrun"]
        env = toolchain(CU130).variables()
        steps = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert steps.returncode == 0, steps.stderr
        images = re.findall(r"kind=(elf|ptx),sm=(\w+)", steps.stderr)
        return {f"{'sm' if kind == 'elf' else 'compute'}_{number}" for kind, number in images}

    # Where -arch names an `a` target, nvcc adds the plain PTX, which costs only bytes.
    plain = [flags for flags in SPELLINGS if flags and "90a" not in flags and "-Xc" not in flags]
    for flags in plain:
        arguments = shlex.split(flags)
        # A fatbin's header names a family's code by its first member.
        expected = {target.removesuffix("f") for target in SPELLINGS[flags].split()}
        assert {name.removesuffix("f") for name in targets_of_dry_run(arguments)} == expected, flags
        forced = cuda.with_targets("nvcc", arguments, ["sm_89", "compute_90"])
        assert targets_of_dry_run(forced) == {"sm_89", "compute_90"}


@given(st.sampled_from(list(SPELLINGS)), OTHER_WORDS, SMS)
def test_replaced_cuda_targets_are_the_only_ones_and_the_rest_stays(flags, others, targets):
    arguments = cuda.with_targets("nvcc", [*shlex.split(flags), *others], targets)
    assert cuda.named_targets(arguments) == targets
    assert arguments[len(arguments) - len(others) :] == others


def test_clang_is_given_cuda_targets_in_its_own_spelling():
    arguments = cuda.with_targets("clang++", ["--cuda-gpu-arch=sm_52"], ["sm_90", "compute_90"])
    assert cuda.named_targets(arguments) == ["sm_90", "compute_90"]
    assert not any(word.startswith("-gencode") for word in arguments)


def test_link_time_optimization_survives():
    arguments = cuda.with_targets("nvcc", ["-dc", "-dlto", "-arch=sm_75", "a.cu"], ["sm_90"])
    assert arguments == ["-gencode=arch=compute_90,code=lto_90", "-dc", "a.cu"]
    assert cuda.named_targets(arguments) == ["sm_90"]


@pytest.mark.parametrize(
    ("mode", "flag"), [("-ptx", "-arch=compute_80"), ("-cubin", "-arch=sm_80")]
)
def test_file_for_one_target_gets_the_oldest(mode, flag):
    assert cuda.with_targets("nvcc", [mode], ["sm_80", "sm_90"]) == [flag, mode]


@pytest.mark.parametrize(
    ("flags", "compiler", "line", "expected"),
    [
        (cuda, "nvcc", "-c a.cu", True),
        (cuda, "nvcc", "-x cu -c a.cpp", True),
        (cuda, "nvcc", "-c a.cpp", False),
        (cuda, "nvcc", "-dlink a.o", True),
        (cuda, "nvcc", "-lib a.o", False),
        (cuda, "clang++-19", "-x cuda -c a.cpp", True),
        (cuda, "g++", "-c a.cpp", False),
        (rocm, "hipcc", "-c a.cpp", True),
        (rocm, "hipcc", "-c a.c", False),
        (rocm, "hipcc", "-x c++ -c a.cpp", False),
        (rocm, "hipcc", "-shared a.o", False),
        (rocm, "hipcc", "-fgpu-rdc -shared a.o", True),
        (rocm, "amdclang++", "-x hip -c a.cpp", True),
        (rocm, "clang++", "-c a.cpp", False),
        (rocm, "clang++", "--offload-host-only -c a.hip", False),
    ],
)
def test_which_calls_need_targets(flags, compiler, line, expected):
    arguments = line.split()
    sources = [word for word in arguments if word.startswith("a.") and word != "a.o"]
    assert flags.builds_device_code(compiler, arguments, sources) is expected


@given(OTHER_WORDS, st.lists(st.sampled_from(["gfx90a:xnack+", "gfx942"]), min_size=1, unique=True))
def test_replaced_amd_targets_are_the_only_ones(others, targets):
    named = ["--offload-arch=gfx906,gfx908", "--amdgpu-target=gfx1030", *others]
    assert rocm.named_targets(named) == ["gfx906", "gfx908", "gfx1030"]
    arguments = rocm.with_targets("hipcc", named, targets)
    assert (rocm.named_targets(arguments), arguments[len(targets) :]) == (targets, others)
