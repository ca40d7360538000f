"""What a failed build tells and leaves: a remedy, its trees, and a shell in which to see them."""

import os
import pty
import select
import subprocess
from pathlib import Path

import pytest

from gpuwheel.build.diagnosis import diagnose
from helpers import CPU, append_to, commit_all, replace_in, run_gpuwheel, start_gpuwheel

CUDA_CELL = "[[build]]\ncuda = '13.0'\ntargets = '9.0'\n"
NO_FILE = "No such file or directory"


@pytest.fixture
def remedy(tiny, write_matrix, build, fake_compiler):
    write_matrix(CUDA_CELL, tiny)

    def of(line):
        fake_compiler.errors.append(line)
        result = build("--no-sdist", "--compile-cache=off")
        (cell,) = result.cells.values()
        assert (cell["remedy"] or "") in result.message("build-failed")
        return cell["remedy"]

    return of


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"a.cu:1:10: fatal error: nccl.h: {NO_FILE}", '`libraries = ["blas", "nccl"]`'),
        (f"a.c:1:10: fatal error: cudaProfiler.h: {NO_FILE}", '"profiler"'),
        ("a.c:1:10: fatal error: 'nvtx3/nvToolsExt.h' file not found", '"nvtx"'),
        (f"/bin/ld: cannot find -lcufft: {NO_FILE}", '"fft"'),
        (f"/bin/ld: cannot find -lcublas_static: {NO_FILE}", '"libcublas-static" to `conda`'),
        ("CMake Error at a.txt:3 (message): Could NOT find Nccl (missing: NCCL_LIBRARY)", '"nccl"'),
        ("CMake Error at a.txt:3 (message): Could NOT find Boost (missing: DIR)", "`conda`"),
        ("CMake Error: These variables are set to NOTFOUND: CUDA_nvrtc_LIBRARY", '"rtc"'),
        (f"a.c:1:10: fatal error: fftw3.h: {NO_FILE}", "has no fftw3.h"),
        ("ModuleNotFoundError: No module named 'yaml'", '"pyyaml", to `build-requires`'),
        ("ModuleNotFoundError: No module named 'torch'", "`torch = "),
        ("/bin/sh: line 1: cargo: command not found", '"rust", to `conda`'),
        (f"FileNotFoundError: [Errno 2] {NO_FILE}: 'nvidia-smi'", "asks this machine for its GPU"),
        (
            "aarch64-conda-linux-gnu-g++: error: unrecognized command-line option '-mavx2'",
            "-mavx2 is an option for x86_64",
        ),
        ("cc1: error: unknown value 'native' for '-march'", "cannot tune for this machine"),
        ("OSError: [Errno 8] Exec format error: './probe'", "on an Arm host"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_50'", "`force-targets = true`"),
        ('a.cu(26): error: identifier "uint16_t" is undefined', '`compiler = "gcc 12"`'),
        (
            'CMake Error in a.txt: CUDA_ARCHITECTURES is set to "native", but no GPU was detected.',
            "`force-targets = true`",
        ),
    ],
)
def test_remedy_fits_the_cause(remedy, line, words):
    assert words in remedy(line)


@pytest.mark.parametrize(
    "line", ["tiny.c:3:1: error: expected ';'", "a.o:(.text+0x5): undefined reference to `f'"]
)
def test_mistake_in_the_source_gets_no_remedy(remedy, line):
    assert remedy(line) is None


def test_requirement_that_has_outgrown_the_source_is_named(remedy, tiny):
    (tiny / "pyproject.toml").write_text("[build-system]\nrequires = ['packaging>=20']\n")
    (tiny / "a.cpp").write_text("#include <packaging/core.h>\n")
    assert "upper bound on packaging" in remedy("a.cpp:3:1: error: 'traits' is not a template")


def test_file_that_git_ignores_is_named(remedy, tiny):
    (tiny / ".gitignore").write_text("made.h\n")
    (tiny / "made.h").touch()
    commit_all(tiny)
    assert "git ignores made.h" in remedy(f"tiny.c:1:10: fatal error: made.h: {NO_FILE}")


def test_error_of_a_probe_is_not_the_cause():
    probe = f"/tmp/t/test.c:1:10: fatal error: omp.h: {NO_FILE}"
    real = "RuntimeError: CUDA 11 is required"
    assert diagnose([probe, real], "unknown", probes=["/tmp/t/test.c"]) == real
    assert diagnose([probe], "unknown", probes=["/tmp/t/test.c"]) == probe


@pytest.mark.toolchain
@pytest.mark.parametrize("engine", ["local", pytest.param("docker", marks=pytest.mark.engine)])
def test_failed_tree_is_kept_and_a_shell_opens_in_it(tiny, write_matrix, gpuwheel, engine):
    write_matrix("[[build]]\ncpu = true\n[project]\nbefore-build = 'echo left >trace'\n", tiny)
    append_to(tiny / "tiny.c", "#error broken")

    def build(*args):
        return gpuwheel("build", f"--engine={engine}", "--json", "--no-sdist", *args).cells[CPU]

    def shell(script, *args):
        return run_gpuwheel("shell", "*cpu", f"--engine={engine}", "-c", script, *args)

    kept = Path(build("--keep")["kept"])
    assert (kept / "project/trace").read_text() == "left\n"
    inside = shell('cat trace; rm trace; echo "$GPUWHEEL_CELL"; "$CC" -c tiny.c -E >/dev/null')
    assert (inside.status, inside.out) == (1, f"left\n{CPU}\n"), inside.text
    assert (kept / "project/trace").exists()
    assert shell("test -e tiny.c -a ! -e trace && exit 7", "--fresh").status == 7

    replace_in(tiny / "tiny.c", "#error broken", "")
    assert (build("--keep")["kept"], kept.exists()) == (None, False)


@pytest.mark.toolchain
@pytest.mark.parametrize("engine", ["local", pytest.param("docker", marks=pytest.mark.engine)])
def test_shell_at_a_terminal(tiny, write_matrix, engine):
    write_matrix("[[build]]\ncpu = true\n", tiny)
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.STDOUT}
    with start_gpuwheel("shell", CPU, f"--engine={engine}", **streams) as process:
        os.close(theirs)
        shown = b""
        while f"({CPU}) ".encode() not in shown:
            assert select.select([ours], [], [], 120)[0], shown
            shown += os.read(ours, 4096)
        os.write(ours, b"test -t 0 && exit 5\n")
    os.close(ours)
    assert process.returncode == 5
    assert b"a build runs: pyproject-build --no-isolation --wheel" in shown


def test_shell_needs_one_cell(tiny, write_matrix, gpuwheel):
    write_matrix("[[build]]\ncpu = true\naxes = { n = [1, 2] }\n", tiny)
    result = gpuwheel("shell", "*")
    assert result.status == 2
    assert "matches 2 cells" in result.err
