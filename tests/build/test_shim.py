"""The compiler shim: what it makes of a call, and that no way to a compiler gets round it."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from gpuwheel.backends.cuda import device_flags
from gpuwheel.binaries.artifact import read_artifact
from gpuwheel.build.compilers.inside.commands import CompilerCommand
from gpuwheel.build.pretended_gpus import hook_main
from gpuwheel.build.shim.calls import CompilerCall, read_calls, watching
from gpuwheel.build.shim.inside.main import behind_trampoline, choose_targets
from gpuwheel.build.shim.rules import check_calls
from gpuwheel.core.files import sha256_of
from gpuwheel.toolchains.trampolines import write_trampoline
from helpers import (
    CU130,
    PROJECTS,
    append_to,
    copy_project,
    replace_in,
    run,
    start_gpuwheel,
    toolchain,
    wait_for,
)

CUDA_CELL = "[[build]]\ncuda = '13.0'\ntargets = '8.0;9.0+PTX'\n"


@pytest.mark.parametrize(
    ("directory", "line", "is_probe"),
    [
        ("/project", "-c src/a.cu -o a.o", False),
        ("/project", "-c src/check_bounds.cu", False),
        ("/build", "-MD -MF CMakeFiles/a.dir/a.d -c /project/a.cu -o CMakeFiles/a.dir/a.o", False),
        ("/tmp/build", "-c /project/a.cu -o /tmp/build/a.o", False),
        ("/project", "-shared /tmp/build/a.o -o a.so", False),
        ("/project", "--version", True),
        ("/project", "-E a.cu", True),
        ("/project", "--list-gpu-arch", True),
        ("/project", "-x cu -c -", True),
        ("/project", "-x c++ -c /dev/null", True),
        ("/project", "-c /tmp/tmpa1/test.cu", True),
        ("/project", "-c try.cu -o /dev/null", True),
        ("/project", "-c conftest.c", True),
        ("/build", "--run detect.cu", True),
        ("/build/CMakeFiles/4.1.0/CompilerIdCUDA", "--keep CMakeCUDACompilerId.cu", True),
        ("/build/CMakeFiles/CMakeScratch/TryCompile-x", "-c /usr/share/ABI.cu", True),
        ("/build", "/build/meson-private/sanitycheckcuda.cu -o a.exe", True),
    ],
)
def test_probes_are_told_from_compiles(directory, line, is_probe):
    assert CompilerCommand(line.split()).is_probe(directory, "/tmp") is is_probe


@pytest.mark.parametrize(
    ("line", "sources", "links"),
    [
        ("-c a.c -o b.c -include c.c", ["a.c"], False),
        ("-x cu -c kernel.inc", ["kernel.inc"], False),
        ("a.cu b.o -shared", ["a.cu"], True),
        ("-fatbin a.cu", ["a.cu"], False),
        ("-dlink a.o", [], False),
        ("-v", [], False),
    ],
)
def test_sources_and_links(line, sources, links):
    command = CompilerCommand(line.split())
    assert (command.sources, command.links) == (sources, links)


@pytest.mark.parametrize("place", ["arguments", "response file", "variable"])
@pytest.mark.parametrize("force", [False, True])
def test_other_targets_are_seen_wherever_they_are_named(tmp_path, monkeypatch, place, force):
    flag = "-gencode=arch=compute_75,code=sm_75"
    (tmp_path / "flags").write_text(f"-O3 {flag}")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-O3 {flag}" if place == "variable" else "")
    given = {"arguments": ["-O3", flag], "response file": ["-optf", str(tmp_path / "flags")]}
    given = [*given.get(place, []), "-c", "a.cu"]

    settings = {"targets": ["sm_90"], "force_targets": force}
    arguments, call = choose_targets(device_flags, "nvcc", given, settings)
    assert (call["named"], call["action"]) == (["sm_75"], "replaced" if force else "differ")
    if force:
        every_word = [*arguments, *shlex.split(os.environ.get("NVCC_APPEND_FLAGS", ""))]
        assert sorted(every_word) == ["-O3", "-c", "-gencode=arch=compute_90,code=sm_90", "a.cu"]
    else:
        assert arguments == given


@pytest.mark.parametrize(
    ("named", "warns"),
    [
        ("sm_80 sm_90 compute_90 compute_80", False),
        ("sm_80 sm_90", True),
        ("sm_80 sm_90a compute_90", True),
        ("sm_75 sm_80 sm_90 compute_90", True),
        ("native", True),
    ],
)
def test_only_further_ptx_is_no_cause_for_a_warning(cells, named, warns):
    call = CompilerCall(
        directory="/",
        arguments=[],
        sources=["a.cu"],
        probe=False,
        action="differ",
        named=named.split(),
    )
    codes = [finding.code for finding in check_calls(cells(CUDA_CELL)[CU130], [call, call])]
    assert codes == (["targets-ignored"] if warns else [])


def test_trampoline_keeps_any_path_and_argument_whole(tmp_path):
    compiler = tmp_path / "it's $a dir/cc"
    compiler.parent.mkdir()
    compiler.write_text('#!/bin/sh\nprintf "[%s]" "$@"\n')
    compiler.chmod(0o755)
    write_trampoline(tmp_path / "cc", compiler)
    write_trampoline(tmp_path / "outer", tmp_path / "cc", launcher=compiler)

    assert run(tmp_path / "cc", "a b", "", "*", env={}) == "[a b][][*]"
    assert run(tmp_path / "cc", "a", env={"GPUWHEEL_SHIM": str(compiler)}) == f"[{compiler}][a]"
    assert run(tmp_path / "outer", "a", env={}) == f"[{tmp_path / 'cc'}][a]"
    assert behind_trampoline(str(tmp_path / "outer")) == str(compiler)


def test_half_a_line_is_waited_for_and_a_damaged_one_skipped(tmp_path):
    line = json.dumps({"directory": "/", "arguments": [], "sources": [], "probe": True}) + "\n"
    record = tmp_path / "record"
    record.write_text(line + line[:9])
    seen = []
    with watching(record, seen.append), record.open("a") as file:
        wait_for(lambda: seen)
        file.write(line[9:] + "{\n")
    assert len(seen) == len(read_calls(record)) == 2


def test_setup_py_is_told_of_the_cells_gpus_and_pytorch_is_not(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(Path(hook_main.__file__).read_text())
    (tmp_path / "torch/cuda").mkdir(parents=True)
    names = "is_available device_count current_device get_device_properties get_device_name"
    functions = "".join(f"def {name}(*a): return None\n" for name in names.split())
    (tmp_path / "torch/cuda/__init__.py").write_text(f"{functions}get_device_capability = id\n")
    (tmp_path / "torch/__init__.py").write_text("from . import cuda\nown = cuda.is_available()\n")

    def answer(gpus, expression):
        (tmp_path / "gpus.json").write_text(json.dumps(gpus))
        script = f"import torch; from torch.cuda import *; print({expression})"
        return run(sys.executable, "-c", script, env={"PYTHONPATH": str(tmp_path)}).strip()

    gpus = [{"name": "sm_80", "major": 8, "minor": 0}, {"name": "sm_90", "major": 9, "minor": 0}]
    assert answer(gpus, "torch.own, is_available(), device_count()") == "None True 2"
    assert answer(gpus, "get_device_capability(), get_device_capability(1)") == "(8, 0) (9, 0)"
    assert answer([], "is_available(), device_count()") == "False 0"


@pytest.mark.toolchain
def test_toolkit_is_two_levels_above_nvcc():
    nvcc = Path(run("which", "nvcc", env=toolchain(CU130).variables()).strip())
    for root in (nvcc.parents[1], nvcc.resolve().parents[1]):
        for name in ("include/cuda.h", "lib64/libcudart.so", "lib64/stubs/libcuda.so", "bin/ptxas"):
            assert (root / name).exists()
        assert (root / "nvvm/libdevice").is_dir()
        assert not (root / "bin/python").exists()


@pytest.fixture
def by_hand(tmp_path, monkeypatch, write_matrix):
    project = copy_project(PROJECTS / "by_hand", tmp_path / "by_hand")
    monkeypatch.chdir(project)
    write_matrix(f"{CUDA_CELL}[wheel]\ntag = 'py3-none'\n[project]\n", project)
    return project


@pytest.mark.toolchain
@pytest.mark.long
@pytest.mark.parametrize("engine", ["local", pytest.param("docker", marks=pytest.mark.engine)])
def test_every_way_to_a_compiler_leads_through_the_shim(by_hand, gpuwheel, engine):
    ways = {
        "path": "nvcc",
        "variable": '"$CUDACXX"',
        "home": '"$CUDA_HOME/bin/nvcc"',
        "usual": "/usr/local/cuda/bin/nvcc",
        "top": "\"$(nvcc --dryrun -c a.cu 2>&1 | sed -n 's/^#\\$ TOP=//p')/bin/nvcc\"",
    }
    lines = [f"touch {name}.cu; {nvcc} -ptx {name}.cu" for name, nvcc in ways.items()]
    hosts = {"cc": "cc", "gxx": "g++", "named": '"$CXX"', "bare": 'env -i "$CC"'}
    lines += [f"touch {name}.c; {compiler} -c {name}.c" for name, compiler in hosts.items()]
    append_to(by_hand / "gpuwheel.toml", f"before-build = {json.dumps(lines)}")

    result = gpuwheel("build", f"--engine={engine}", "--json", "--no-sdist")
    assert result.status == 0, result.text
    calls = read_calls(by_hand / "wheelhouse" / CU130 / "compiler-calls.log")
    targets = {source: call.targets for call in calls if not call.probe for source in call.sources}
    assert targets == {
        **{f"{name}.cu": ["compute_80"] for name in ways},
        **{f"{name}.c": [] for name in hosts},
        "twice.cu": ["sm_80", "sm_90", "compute_90"],
    }


@pytest.mark.toolchain
@pytest.mark.long
def test_other_targets_are_a_warning_at_once_and_can_be_replaced(by_hand, build, tmp_path):
    matrix = by_hand / "gpuwheel.toml"
    append_to(matrix, "env = { NVCC_APPEND_FLAGS = '-arch=sm_75' }")
    hold = tmp_path / "hold"
    hold.touch()
    waits = f"before-build = 'nvcc -c twice.cu; while [ -e {hold} ]; do sleep 0.1; done'"
    append_to(matrix, waits)

    said = tmp_path / "stderr"
    with said.open("w") as file, start_gpuwheel("build", "--engine=local", stderr=file) as process:
        wait_for(lambda: "warning: targets-ignored" in said.read_text())
        assert process.poll() is None
        hold.unlink()
    assert said.read_text().count("warning: targets-ignored") == 1

    replace_in(matrix, waits, "")
    failed = build("--no-sdist")
    assert "twice.cu for sm_75, compute_75" in failed.message("targets-ignored")
    assert "target-missing" in failed.codes("error")
    assert "force-targets = true" in failed.message("targets-ignored")
    # The warning is kept with the cached wheel.
    assert "targets-ignored" in build("--no-sdist").codes("warning")

    append_to(matrix, "force-targets = true")
    forced = build("--no-sdist")
    assert (forced.status, forced.codes("warning")) == (0, set()), forced.text
    first_bytes = sha256_of(Path(forced.cells[CU130]["wheel"]))
    again = build("--no-sdist", "--no-cache").cells[CU130]
    assert (again["status"], sha256_of(Path(again["wheel"]))) == ("built", first_bytes)


@pytest.mark.toolchain
@pytest.mark.long
def test_some_files_may_be_built_for_fewer_targets(by_hand, build):
    append_to(by_hand / "gpuwheel.toml", "before-build = 'nvcc -arch=sm_90 -c twice.cu -o only.o'")
    result = build("--no-sdist")
    assert (result.status, result.codes("warning")) == (0, {"targets-ignored"}), result.text


@pytest.mark.toolchain
@pytest.mark.long
def test_setuptools_compiles_feed_the_cache(tiny, write_matrix, build, cache):
    write_matrix("[[build]]\ncpu = true\n", tiny)
    (first,) = build("--no-sdist").cells.values()
    (tiny / "README").write_text("A change that no compiler reads.")
    (second,) = build("--no-sdist").cells.values()
    assert [(cell["compiled"], cell["reused"]) for cell in (first, second)] == [(1, 0), (0, 1)]


@pytest.mark.toolchain
@pytest.mark.long
def test_cxx_extension_of_setuptools_needs_no_new_libstdcxx(tiny, write_matrix, build):
    write_matrix("[[build]]\ncpu = true\n", tiny)
    source = '#include <iostream>\nvoid greet() { std::cout << "hello"; }\n'
    (tiny / "greet.cpp").write_text(source)
    replace_in(tiny / "setup.py", '["tiny.c"]', '["tiny.c", "greet.cpp"]')
    result = build("--no-sdist")
    assert result.status == 0, result.text
    (cell,) = result.cells.values()
    (library,) = read_artifact(Path(cell["wheel"])).libraries
    assert "libstdc++.so.6" not in library.needed
