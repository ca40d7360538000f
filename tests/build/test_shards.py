"""Real builds in shards: the final build compiles nothing, and gives the bytes of a whole one."""

import json
import shutil
from pathlib import Path

import pytest

from gpuwheel.core.files import sha256_of
from helpers import PROJECTS, append_to, copy_project, member, replace_in

pytestmark = [pytest.mark.toolchain, pytest.mark.usefixtures("cache")]
long, slow = pytest.mark.long, pytest.mark.slow

CPU_CELL = "[[build]]\ncpu = true\n"
CUDA_CELL = "[[build]]\ncuda = '13.0'\ntargets = '9.0'\n"
TORCH_CELL = f"{CUDA_CELL}torch = '2.11'\n"
HIP_CELL = "[[build]]\nrocm = 5.7\ntoolchain = 'debian:trixie'\nhipblaslt = 'off'\n"
HIP_CELL += "targets = 'gfx90a;gfx1030'\n"
THIN_ARCHIVES = "cmake.CMAKE_C_ARCHIVE_CREATE = '<CMAKE_AR> qcTP <TARGET> <OBJECTS>'"
LIGHT_MODULE = """
#include <Python.h>
#include <c10/macros/Macros.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, C10_STRINGIZE(TORCH_EXTENSION_NAME)};
PyMODINIT_FUNC C10_CONCATENATE(PyInit_, TORCH_EXTENSION_NAME)() { return PyModule_Create(&module); }
"""


class Project:
    """A project with one cell, and a compile cache that starts empty."""

    def __init__(self, gpuwheel, directory):
        self.gpuwheel = gpuwheel
        self.directory = directory
        self.store = directory.with_name("objects")
        self.engine = "local"

    def run(self, *options):
        options = [f"--engine={self.engine}", f"--compile-cache={self.store}", *options]
        result = self.gpuwheel("build", "--json", "--no-sdist", "--no-guards", *options)
        (result.cell,) = result.cells.values()
        return result

    def succeed(self, *options):
        result = self.run(*options)
        assert result.status == 0, result.text + Path(result.cell["log"]).read_text()
        return result

    def shards(self, count=2):
        """Run each shard with a store of its own, merge those, and return the shards' cells."""
        cells = []
        for number in range(1, count + 1):
            own = self.store.with_name(f"objects-{number}")
            cell = self.succeed(f"--shard={number}/{count}", f"--compile-cache={own}").cell
            assert (cell["status"], cell["wheel"]) == ("sharded", None)
            shutil.copytree(own, self.store, dirs_exist_ok=True)
            cells.append(cell)
        assert sum(cell["shard"]["compiles"] for cell in cells) == cell["shard"]["all_compiles"]
        return cells

    def final_build(self):
        """Build, check that the result has the bytes of `--no-cache`, and return the cell."""
        cell = self.succeed().cell
        assert cell["status"] == "built"
        sharded = sha256_of(Path(cell["wheel"]))
        assert sha256_of(Path(self.succeed("--no-cache").cell["wheel"])) == sharded
        return cell

    def check(self, compiles):
        shards = self.shards()
        assert [cell["shard"]["all_compiles"] for cell in shards] == [compiles, compiles]
        assert all(cell["shard"]["complete"] for cell in shards), Path(shards[0]["log"]).read_text()
        assert self.final_build()["compiled"] == 0


@pytest.fixture
def start(gpuwheel, write_matrix, tmp_path, monkeypatch):
    def copy(name, matrix):
        directory = copy_project(PROJECTS / name, tmp_path / name)
        write_matrix(matrix, directory)
        monkeypatch.chdir(directory)
        return Project(gpuwheel, directory)

    return copy


@pytest.mark.parametrize(
    ("settings", "engine"),
    [
        pytest.param("", "local", marks=long, id="ninja"),
        pytest.param("env.CMAKE_GENERATOR = 'Unix Makefiles'", "local", marks=slow, id="make"),
        pytest.param(THIN_ARCHIVES, "local", marks=slow, id="thin"),
        pytest.param("artifact = 'archive'", "local", marks=slow, id="archive"),
        pytest.param("", "docker", marks=[slow, pytest.mark.engine], id="docker"),
    ],
)
def test_generator_is_really_built_and_run(start, settings, engine):
    project = start("generating", f"{CPU_CELL}[project]\n{settings}")
    project.engine = engine
    project.check(compiles=7)


@slow
def test_setup_py_that_tries_flags_and_rewrites_a_header(start):
    project = start("rewriting", CPU_CELL)
    (only,) = project.shards(count=1)
    assert (only["shard"]["all_compiles"], only["shard"]["timed_compiles"]) == (2, 0)
    assert project.final_build()["compiled"] == 0

    append_to(project.directory / "setup.py", "")
    again = project.succeed("--shard=1/2").cell
    assert (again["compiled"], again["shard"]["timed_compiles"]) == (0, 2)


@long
def test_error_in_a_source_fails_its_shard(start):
    project = start("tiny", CPU_CELL)
    append_to(project.directory / "tiny.c", "int broken = ;")
    result = project.run("--shard=1/2")
    assert (result.status, result.cell["status"]) == (1, "failed")
    assert result.cell["reason"].startswith("tiny.c:")
    assert "error: expected expression" in result.cell["reason"]

    append_to(project.directory / "setup.py", "")
    replace_in(project.directory / "setup.py", "extension = ", "extension = missing + ")
    assert "NameError" in project.run("--shard=2/2").cell["reason"]


@long
def test_what_comes_of_a_placeholder_reaches_no_wheel(start):
    """An object's bytes become a header, as a cubin's often do, all within `before-build`."""
    lines = [
        "$CC -c part.c -o part.o",
        "od -An -v -tu1 part.o | sed 's/[0-9]\\+/&,/g' > bytes.h",
        'echo "#define IS_REAL $(grep -c part_symbol part.o)" > real.h',
        "$CC -c check.c -o check.o",
    ]
    project = start("tiny", f"{CPU_CELL}[project]\nbefore-build = {json.dumps(lines)}")
    (project.directory / "part.c").write_text("int part_symbol = 1;\n")
    (project.directory / "check.c").write_text('#include "real.h"\n_Static_assert(IS_REAL, "");\n')
    append_to(project.directory / "tiny.c", 'const char bytes[] = {\n#include "bytes.h"\n};')

    shard = project.succeed("--shard=1/1")
    assert "has to compile check.c" in shard.message("shard-incomplete")
    final = project.final_build()
    library = member(final["wheel"], ".so")
    assert (b"part_symbol" in library, b"placeholder" in library) == (True, False)
    assert final["compiled"] == 2


@slow
def test_no_placeholder_outlives_the_shard_unnoticed(start, tmp_path):
    host = tmp_path / "host"
    host.mkdir()
    lines = [
        f"$CC -fPIC -c part.c -o {host}/written.o",
        f"$CC -fPIC -c part.c -o part.o && $CC -shared part.o -o {host}/linked.so",
        f"$CC -c part.c -o other.o; test -e {host}/copied.o || cp other.o {host}/copied.o",
    ]
    settings = f"before-build = {json.dumps(lines)}\nenv.LDFLAGS = '{host}/copied.o'"
    project = start("tiny", f"{CPU_CELL}[project]\n{settings}")
    (project.directory / "part.c").write_text("int part_symbol = 1;\n")
    project.succeed("--shard=1/1")
    real = {path.name for path in host.iterdir() if b"part_symbol" in path.read_bytes()}
    assert real == {"written.o", "linked.so"}
    assert "was made from a placeholder" in project.run().cell["reason"]


@slow
def test_lost_shard_costs_only_its_own_compiles(start):
    project = start("duo", CPU_CELL)
    for name in "abc":
        (project.directory / f"{name}.c").write_text(f"int {name};\n")
    append_to(project.directory / "CMakeLists.txt", "target_sources(duo PRIVATE a.c b.c c.c)")
    assert project.succeed("--shard=2/2").cell["shard"]["compiles"] == 2
    assert project.final_build()["compiled"] == 2


@slow
@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_first_pass_goes_on_after_a_step_that_needs_a_real_library(start, generator):
    project = start("duo", f"{CPU_CELL}[project]\nenv.CMAKE_GENERATOR = '{generator}'")
    lines = """
    add_custom_command(OUTPUT late.c COMMAND grep duo_name $<TARGET_FILE:duo> COMMAND touch late.c)
    add_library(late SHARED late.c)
    add_custom_command(OUTPUT slow.c COMMAND sleep 2 COMMAND cp ${CMAKE_SOURCE_DIR}/duo.c slow.c)
    add_library(other SHARED slow.c)
    target_compile_definitions(other PRIVATE NAME="other")
    """
    append_to(project.directory / "CMakeLists.txt", lines)
    shard = project.succeed("--shard=1/1", "--jobs=1")
    assert "failed after reaching 2 compiles" in shard.message("shard-incomplete")
    assert project.final_build()["compiled"] == 1


@slow
def test_cuda_with_a_device_link_and_a_custom_command(start):
    project = start("duo", f"{CUDA_CELL}[project]\ncmake.DUO_BACKEND = 'cuda'")
    lines = """
    set_target_properties(duo PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
    add_custom_command(OUTPUT fill.cubin COMMAND nvcc -cubin ${CMAKE_SOURCE_DIR}/fill.cu)
    add_custom_target(cubin ALL DEPENDS fill.cubin)
    """
    append_to(project.directory / "CMakeLists.txt", lines)
    project.check(compiles=3)


@slow
def test_meson(start):
    settings = "[project.config-settings]\nsetup-args = '-Dcuda=enabled'"
    start("mesonic", CUDA_CELL + settings).check(compiles=2)


@slow
def test_nvcc_that_compiles_and_links_in_one_call(start):
    project = start("by_hand", f"{CUDA_CELL}[wheel]\ntag = 'py3-none'")
    setup = project.directory / "setup.py"
    text = setup.read_bytes().replace(b'"-shared", "twice.o"', b'*flags, "-shared", "twice.cu"')
    setup.write_bytes(text.replace(b'"-c", "twice.cu"', b'"-DFIRST", "-c", "twice.cu"'))
    project.check(compiles=2)


@slow
@pytest.mark.parametrize("use_ninja", [True, False])
def test_pytorch_with_two_extensions(start, use_ninja):
    project = start("scale", f"{TORCH_CELL}[project]\nenv.SCALE_FORCE_BUILD = 'TRUE'")
    setup = project.directory / "setup.py"
    replace_in(setup, 'CUDAExtension("scale",', "CUDAExtension(name,")
    replace_in(setup, "=flags)]", '=flags) for name in ("scale", "again")]')
    replace_in(setup, "BuildExtension}", f"BuildExtension.with_options(use_ninja={use_ninja})}}")
    # PyTorch's larger headers would take minutes, and are not what is tested.
    (project.directory / "ops.cpp").write_text(LIGHT_MODULE)
    (project.directory / "kernel.cu").write_text("__global__ void fill(int *x) { *x = 1; }\n")
    project.check(compiles=4)


@slow
@pytest.mark.engine
def test_hip(start):
    project = start("duo", f"{HIP_CELL}[project]\ncmake.DUO_BACKEND = 'hip'")
    project.engine = "docker"
    project.check(compiles=2)
