"""Whatever `guards` decides, real preprocessors must agree with."""

import random
import re

import pytest

from compiling import llvm, written
from gpuwheel.backends.dialects import Dialects
from gpuwheel.guards import headers
from gpuwheel.guards.expressions import evaluate
from gpuwheel.guards.files import list_files
from gpuwheel.guards.lexing import tokenize
from gpuwheel.guards.passes import passes_of
from gpuwheel.guards.run import evaluate_project
from gpuwheel.matrix.load import load_matrix
from helpers import CU130, tool

pytestmark = pytest.mark.toolchain

PRELUDE = """
#define ONE 1
#define SUM 1 + 2
#define SELF SELF + 1
#define BIG 0xffffffffffffffff
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define TWICE(a) a + a
#define JOIN(a, b) a##b
#define INDIRECT UNKNOWN0
#undef GONE
"""
ATOMS = [
    *("0", "1", "2", "7u", "-1", "010", "0x10L", "'A'", "9223372036854775807"),
    *("ONE", "SUM", "SELF", "BIG", "GONE", "INDIRECT", "UNKNOWN0", "UNKNOWN1"),
    *("JOIN(O, NE)", "JOIN(1, 0)", "OWN0", "OWN1"),
    *("_WIN32", "__linux__", "_MSC_VER", "(_MSC_VER > 1900)", "defined(_MSC_VER)", "defined GONE"),
    *("defined(UNKNOWN0)", "defined(OWN0)", "__cplusplus", "true"),
]
SIGNS = ["||", "||", "&&", "&&", "==", "!=", "<", ">", "<=", ">=", "+", "-", "*", "&", "|", "^"]


def condition(rng, depth):
    """Make up a condition, nested at most this deep."""
    if not depth or rng.random() < 0.2:
        return rng.choice(ATOMS)
    a, b, c = (condition(rng, depth - 1) for _ in range(3))
    forms = [f"{a} {rng.choice(SIGNS)} {b}"] * 4 + [f"({a} {rng.choice(SIGNS)} {b})"] * 4
    forms += [f"{rng.choice('!!~-')} {a}", f"({a} ? {b} : {c})", f"({a})"]
    if "defined" not in a + b:  # C does not specify what it means in a macro's argument.
        forms += [f"MAX({a}, {b})", f"TWICE({a})"]
    return rng.choice([*forms, f"(({a}) {rng.choice(['/', '%', '<<', '>>'])} {rng.randint(1, 9)})"])


def program(rng, depth=2):
    """Make up conditionals in which every branch prints the number of its first line."""
    lines = []
    for _ in range(rng.randint(1, 3) if depth < 2 else 250):
        for word in ["if", *["elif"] * rng.randint(0, 1), *["else"] * rng.randint(0, 1)]:
            lines += [f"#{word} {condition(rng, 3) if word != 'else' else ''}", "at __LINE__"]
            if rng.random() < 0.1:
                name = rng.choice(["OWN0", "OWN1"])
                lines += [f"#undef {name}", f"#define {name} {rng.randint(0, 2)}"][
                    : rng.randint(1, 2)
                ]
            lines += program(rng, depth - 1) if depth and rng.random() < 0.2 else []
        lines.append("#endif")
    return lines


def gcc_for_linux(*args):
    return tool("g++", *args)


def clang_for_linux(*args):
    return llvm("clang", "--target=x86_64-linux-gnu", *args)


def clang_for_windows(*args):
    return llvm("clang", "--target=x86_64-pc-windows-msvc", *args)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("cell_id", "compiler"),
    [
        ("linux-x86_64-cpu", gcc_for_linux),
        pytest.param("linux-x86_64-cpu", clang_for_linux, marks=pytest.mark.long),
        pytest.param("windows-x86_64-cpu", clang_for_windows, marks=pytest.mark.long),
    ],
)
def test_generated_conditions(write_matrix, tmp_path, cell_id, compiler, seed):
    rng = random.Random(seed)
    text = PRELUDE + "#undef OWN0\n#undef OWN1\n" + "\n".join(program(rng))
    source = written(tmp_path / "a.cpp", text)
    matrix = load_matrix(write_matrix('[[build]]\nos = ["linux", "windows"]\ncpu = true'))
    results = evaluate_project(matrix, matrix.cells, list_files(tmp_path, []), {}).results
    (parsed,) = results.walk.compiled

    mask = results.cell_masks[cell_id]
    statuses = {branch.line + 1: results.status(branch, mask) for branch in parsed.branches}
    decided = {line: status for line, status in statuses.items() if status != "undecided"}
    assert list(decided.values()).count("on") > 100
    assert list(decided.values()).count("off") > 100

    # What is decided must hold whatever the unknown macros turn out to be.
    for _ in range(6):
        defines = [
            f"-DUNKNOWN{n}={rng.choice(['0', '1', '(-3)', '5u'])}"
            for n in range(2)
            if rng.random() < 0.7
        ]
        printed = compiler("-E", "-P", "-w", *defines, source)
        kept = {int(line) for line in re.findall(r"at (\d+)", printed)}
        assert decided == {line: "on" if line in kept else "off" for line in decided}


def assert_agrees(one_pass, printed):
    """Check what a pass claims against the macros that a compiler printed for -dM."""
    real = dict(re.findall(r"^#define (\w+) (.*)", printed, re.MULTILINE))
    suspects = [
        "__CUDA_ARCH__",
        "__CUDA_ARCH_SPECIFIC__",
        "__CUDA_ARCH_FAMILY_SPECIFIC__",
        "__GFX9__",
    ]
    suspects += ["__CUDA_ARCH_FEAT_SM90_ALL", "__HIP_DEVICE_COMPILE__", "__gfx90a__", "__GFX11__"]
    for name in [*one_pass.predefined, *suspects]:
        macro = one_pass.macro(name)
        if macro.status != "unknown" and name not in ("true", "false"):
            assert (name, name in real) == (name, macro.status == "defined")
            assert (
                evaluate(tokenize(f"{name} == ({real.get(name, 0)})"), one_pass.macro) is not False
            )


def test_nvccs_own_macros(cells, tmp_path):
    (cell,) = cells('[[build]]\ncuda = "13.0"\ntargets = "8.6;9.0a;10.0f"').values()
    source = written(tmp_path / "a.cu", "")
    for each in (each for each in passes_of(cell) if each.target):
        assert_agrees(
            each, tool("nvcc", Dialects((each.target,)).gencode, "-E", "-Xcompiler=-dM", source)
        )


@pytest.mark.long
def test_hips_own_macros(cells, tmp_path):
    (cell,) = cells('[[build]]\nrocm = "6.4"\ntargets = "gfx90a;gfx1100"').values()
    options = ["-xhip", "-nogpulib", "-nogpuinc", "-E", "-dM", written(tmp_path / "a.hip", "")]
    for each in (each for each in passes_of(cell) if each.language == "gpu"):
        side = "--offload-device-only" if each.target else "--offload-host-only"
        assert_agrees(
            each, llvm("clang", side, f"--offload-arch={each.target or 'gfx90a'}", *options)
        )


def test_which_header_defines_which_version(tmp_path):
    folder = tool("sh", "-c", "echo $CUDA_HOME", cell_id=CU130).strip()
    for header in [
        "cuda.h",
        "cuda_runtime.h",
        "cuda_fp16.h",
        "cuda_bf16.h",
        "cublas_v2.h",
        "cublasLt.h",
    ]:
        source = written(tmp_path / "a.cpp", f"#include <{header}>\n")
        printed = tool(
            "g++", f"-I{folder}/include", f"-I{folder}/include/cccl", "-E", "-dM", source
        )
        real = {name for name in headers.version_macros() if f"#define {name} " in printed}
        effects = headers.effects_of(header)
        assert {name for name in effects if effects[name] == "defines"} <= real <= set(effects)
