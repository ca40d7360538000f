"""Real cross builds for Arm, and their loads under qemu-user."""

import json
import shutil
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from local_index import LocalIndex, write_wheel

import gpuwheel as api
from gpuwheel.build.loading import system
from gpuwheel.build.local import LocalEngine
from gpuwheel.runners import sandbox
from gpuwheel.toolchains import load_pins, locking
from helpers import PROJECTS, commit_all, copy_ltgemm, copy_project, member, run, toolchain

pytestmark = [pytest.mark.toolchain, pytest.mark.long]

ARM_CU130 = "linux-aarch64-cu130"
CPU_CELL = '[[build]]\narch = "aarch64"\ncpu = true\n'
CUDA_CELL = '[[build]]\narch = "aarch64"\ncuda = "13.0"\ntargets = "9.0"\n'
PLATFORM = "manylinux_2_28_aarch64"
SUFFIX = ".cpython-312-aarch64-linux-gnu.so"


@pytest.fixture
def build(gpuwheel):
    return lambda *args: gpuwheel("build", "--engine=local", "--json", "--no-sdist", *args)


@pytest.fixture
def start(tmp_path, monkeypatch, write_matrix):
    """Make a copy of a project the current directory, and give it a matrix."""

    def copy(name, matrix):
        directory = copy_project(PROJECTS / name, tmp_path / name)
        monkeypatch.chdir(directory)
        write_matrix(matrix, directory)
        return directory

    return copy


@pytest.fixture
def ltgemms_toolchain(monkeypatch):
    """Give every cell ltgemm's cross toolchain, so that no other is installed."""
    found = toolchain(ARM_CU130)
    replace(found, fixed_paths=sandbox.works()).install(None, print)

    def resolve(request, cells):
        terms = tuple(request.terms())
        return replace(found.locked, cells=tuple(cells), request=terms, load=load_pins.pin(request))

    monkeypatch.setattr(locking, "resolve", resolve)
    return found


def only_cell(result):
    (cell,) = result.cells.values()
    return cell


def built_wheel(result):
    """Return the wheel of a build that has passed its audit and loaded under the emulator."""
    assert result.status == 0, result.text
    cell = only_cell(result)
    assert cell["load"]["status"] == "simulated", cell["load"]
    return Path(cell["wheel"])


def run_on_arm(found, wheel, directory, script):
    """Run a script on the toolchain's emulated Python, with the wheel unpacked beside it."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory)
    return run(found.python, "-c", script, cwd=directory, env={}).strip()


def test_cuda_extension_is_built_for_arm_and_simulated_everywhere(
    build, gpuwheel, start, ltgemms_toolchain, tmp_path
):
    commit_all(start("saxpy", CUDA_CELL))
    result = build()
    wheel = built_wheel(result)
    assert wheel.name == f"saxpy-1.2+cu130-cp312-cp312-{PLATFORM}.whl"
    (library,) = api.inspect(wheel).libraries
    assert library.path == f"saxpy/_core{SUFFIX}"
    module = tmp_path / "module.so"
    module.write_bytes(member(wheel, SUFFIX))
    tables = run(ltgemms_toolchain.prefix / "bin/readelf", "--dynamic", "--sections", module)
    assert "Library rpath: [$ORIGIN/../nvidia/cu13/lib]" in tables
    assert ".symtab" not in tables

    cell = only_cell(result)
    assert cell["compiled"] + cell["reused"] > 0
    load = cell["load"]
    assert (load["glibc"], load["emulator"].split()[0]) == ("2.28", "qemu")
    assert {"nvidia-cublas", "nvidia-cuda-runtime"} <= set(load["requirements"])
    assert "load-simulated" in result.codes("note")
    assert json.loads(wheel.with_name("build.json").read_text())["load"] == load

    gate = gpuwheel("gate", "--json")
    assert only_cell(gate)["load"] == "simulated"
    assert "load-simulated" in gate.codes("note")
    assert "evidence-missing" in gate.codes("error")
    gpuwheel("report", "--dest", tmp_path)
    assert "simulated: 1 library loaded under qemu" in (tmp_path / "report.md").read_text()


@pytest.fixture
def plant(build, start, ltgemms_toolchain, tmp_path, monkeypatch):
    """Build a wheel whose one library has this source, and may call a supplier's `f`.

    Only the build back end is left out. The supplier has `f` from its version 2 on.
    """
    start("tiny", CPU_CELL)
    index = LocalIndex(tmp_path, monkeypatch)
    variables = ltgemms_toolchain.variables()
    tag = f"py3-none-{PLATFORM}"

    def compile_library(name, source, *flags, compiler="CC"):
        command = [variables[compiler], "-Wall", "-Werror", "-shared", "-fPIC", "-xc", "-"]
        run(*command, f"-Wl,-soname,{name}", "-o", tmp_path / name, *flags, input=source)
        return (tmp_path / name).read_bytes()

    for version, source in {"1": "int e;", "2": "int f(void) { return 1; }"}.items():
        files = {"supplier/libsupplier.so": compile_library("libsupplier.so", source)}
        index.add("supplier", version, files, tag=tag)

    def build_with(source, *, floor=None, for_host=()):
        flags = [f"-L{tmp_path}", "-lsupplier", "-Wl,-rpath,$ORIGIN/../supplier"] if floor else []
        files = {"tiny/libtiny.so": compile_library("libtiny.so", source, *flags)}
        for name in for_host:
            files[f"tiny/{name}"] = compile_library(name, source, compiler="CC_FOR_BUILD")
        requires = [f"supplier>={floor}; platform_machine == 'aarch64'"] if floor else []

        def build_wheel(_engine, workspace, _repair):
            write_wheel(workspace.output, "tiny", "0.3", files, requires=requires, tag=tag)

        monkeypatch.setattr(LocalEngine, "build_wheel", build_wheel)
        return build("--no-cache", "--compile-cache=off")

    return build_with


def test_floor_that_is_too_low_fails_the_load(plant):
    source = "int f(void); int g(void) { return f(); }"
    result = plant(source, floor=1)
    assert only_cell(result)["load"]["status"] == "failed"
    assert "supplier 1 (simulated, under qemu" in result.message("load-failed")
    assert "nothing defines f" in result.message("load-failed")

    result = plant(source, floor=2)
    built_wheel(result)
    assert only_cell(result)["load"]["requirements"] == {"supplier": "2"}


def test_crash_that_only_arm_has_fails_the_load(plant):
    # A plain char has a sign on x86_64, and none on Arm.
    source = """
        __attribute__((constructor)) static void start(void) {
          volatile char byte = -1;
          if (byte > 0) *(volatile int *)0 = 0;
        }
    """
    assert "SIGSEGV" in plant(source).message("load-failed")


@pytest.mark.parametrize("name", ["libtiny.so", "libsecond.so"])
def test_hosts_library_gets_no_arm_tag(plant, name):
    result = plant("int g;", for_host=[name])
    assert only_cell(result)["wheel"] is None
    assert name in result.message("platform-tag-wrong")


def test_load_is_not_run_where_the_emulator_does_not_start(plant, monkeypatch):
    monkeypatch.setattr(system, "emulator_of", lambda tree: tree.home / "no-such-qemu")
    result = plant("int g;")
    assert only_cell(result)["load"]["status"] == "not-loaded"
    assert "not-loaded" in result.codes("warning")
    assert "load-simulated" not in result.codes()


@pytest.mark.slow
def test_ltgemm_multiplies_under_the_emulator(build, tmp_path, monkeypatch):
    monkeypatch.chdir(copy_ltgemm(tmp_path).parents[1])
    wheel = built_wheel(build("--locked", f"--only={ARM_CU130}"))
    site = tmp_path / "site"
    numpy = ["numpy", "--python-platform=aarch64-manylinux_2_28", "--python-version=3.12"]
    run(shutil.which("uv"), "pip", "install", f"--target={site}", *numpy)
    script = """if True:
        import ltgemm, numpy, platform
        a = numpy.arange(-128, 128, dtype="int8").reshape(8, 32)
        print(platform.machine(), (ltgemm.int_mm(a, a.T) == a.astype("int32") @ a.T).all())
    """
    assert run_on_arm(toolchain(ARM_CU130), wheel, site, script) == "aarch64 True"


@pytest.mark.slow
def test_every_usual_way_to_an_extension_with_cmake(build, start, tmp_path):
    start("bindings", CPU_CELL)
    result = build()
    wheel = built_wheel(result)
    modules = ["stable.abi3.so", f"with_nanobind{SUFFIX}", f"with_pybind11{SUFFIX}"]
    bundled, *loaded = sorted(only_cell(result)["load"]["libraries"])
    assert loaded == [f"bindings/{name}" for name in modules]
    assert bundled.startswith("bindings.libs/libgomp-")
    assert member(wheel, "machine.txt") == b"aarch64\n"
    assert b"def twice(" in member(wheel, ".pyi")
    script = "from bindings import with_pybind11; print(with_pybind11.configured_for)"
    assert run_on_arm(toolchain(ARM_CU130), wheel, tmp_path / "site", script) == "aarch64"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "matrix", "library"),
    [
        ("tiny", f'[wheel]\nplatform = "manylinux_2_17"\n{CPU_CELL}', f"tiny{SUFFIX}"),
        ("by_hand", CUDA_CELL, "by_hand/libby_hand.so"),
        (
            "mesonic",
            f'[project.config-settings]\nsetup-args = "-Dcuda=enabled"\n{CUDA_CELL}',
            f"mesonic{SUFFIX}",
        ),
    ],
)
def test_setuptools_and_meson(build, start, name, matrix, library):
    start(name, matrix)
    result = build()
    assert built_wheel(result).name.endswith("_aarch64.whl")
    assert only_cell(result)["load"]["libraries"] == [library]


@pytest.mark.slow
def test_archive_bundles_the_targets_libraries(build, start, tmp_path):
    start("doubler", CPU_CELL)
    archive = built_wheel(build())
    assert archive.name.endswith("-linux_aarch64.tar.gz")
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path / "tree", filter="data")
    (program,) = tmp_path.glob("tree/*/bin/double")
    assert (program.parents[1] / "lib/libgomp.so.1").is_file()
    assert run(toolchain(ARM_CU130).home / "cross/run", program, "4") == "8\n"


@pytest.mark.slow
@pytest.mark.engine
def test_container_gives_the_bytes_of_the_sandbox(gpuwheel, build, start, ltgemms_toolchain):
    start("saxpy", CUDA_CELL)
    local = member(built_wheel(build()), SUFFIX)
    wheel = built_wheel(gpuwheel("build", "--json", "--no-sdist", "--compile-cache=off"))
    assert json.loads(wheel.with_name("build.json").read_text())["engine"] == "docker"
    assert member(wheel, SUFFIX) == local
