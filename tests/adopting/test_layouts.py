"""The ways in which projects are laid out, each as a small project that is really built."""

import ctypes
import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from gpuwheel.binaries.artifact import read_artifact
from gpuwheel.core.files import sha256_of
from gpuwheel.toolchains import downloads
from helpers import CPU, CU130, PROJECTS, append_to, commit_all, copy_project, replace_in, run

pytestmark = [pytest.mark.toolchain, pytest.mark.long]
ENGINES = ["local", pytest.param("docker", marks=pytest.mark.engine)]
CUDA_CELL = "[[build]]\ncuda = '13.0'\ntargets = '9.0'\n"
CPU_CELL = "[[build]]\ncpu = true\n"


@pytest.fixture
def start(tmp_path, monkeypatch, write_matrix):
    """Copy a project, go to its package's directory, and write a matrix there."""

    def start(name, matrix, inside="."):
        directory = copy_project(PROJECTS / name, tmp_path / name) / inside
        monkeypatch.chdir(directory)
        write_matrix(matrix, directory)
        return directory

    return start


@pytest.fixture
def build(gpuwheel):
    def build(*args, engine="local"):
        result = gpuwheel("build", f"--engine={engine}", "--json", *args)
        (result.cell,) = result.cells.values()
        return result

    return build


def targets_in(path):
    libraries = read_artifact(Path(path)).libraries
    modules = [module for library in libraries for module in library.code.modules]
    return {str(target) for module in modules for target in module.targets}


@pytest.mark.parametrize("engine", ENGINES)
def test_package_that_uses_files_above_it(start, build, gpuwheel, engine):
    package = start("nested", f"{CUDA_CELL}[project]\n", inside="python")
    commit_all(package.parent)
    failed = build(engine=engine)
    assert 'Set `source-root = ".."`' in failed.cell["remedy"], failed.text

    append_to(package / "gpuwheel.toml", "source-root = '..'")
    built = build(engine=engine)
    assert built.status == 0, built.text
    assert targets_in(built.cell["wheel"]) == {"sm_90"}

    commit_all(package.parent)
    assert "source-mismatch" not in gpuwheel("gate", "--json", "--commit=HEAD").codes()
    append_to(package.parent / "include/factor.h", "// changed")
    assert "include/factor.h" in gpuwheel("gate", "--json").message("source-mismatch")


@pytest.mark.parametrize("engine", ENGINES)
def test_meson_python(start, build, engine):
    project = start("mesonic", f"{CUDA_CELL}[project.config-settings]\nsetup-args = '-Dcuda=on'\n")
    failed = build(engine=engine)
    assert "meson.build:1:0: ERROR: " in failed.cell["reason"], failed.text
    assert list(Path(failed.cell["back_end_logs"]).rglob("meson-log.txt"))

    template = '\'-Dcuda={{ "enabled" if cuda else "disabled" }}\''
    replace_in(project / "gpuwheel.toml", "'-Dcuda=on'", template)
    built = build(engine=engine)
    assert built.status == 0, built.text
    assert targets_in(built.cell["wheel"]) == {"sm_90"}
    assert "targets-supplied" in built.codes("note")
    assert built.cell["back_end_logs"] is None
    with tarfile.open(*built.json["sdists"]) as sdist:
        assert "mesonic-1.0/twice.cu" in sdist.getnames()


def test_setup_py_that_calls_nvcc_by_hand(start, build):
    start("by_hand", f"{CUDA_CELL}[wheel]\ntag = 'py3-none'\n")
    built = build()
    assert (built.status, built.codes("warning")) == (0, set()), built.text
    assert targets_in(built.cell["wheel"]) == {"sm_90"}
    (library,) = read_artifact(Path(built.cell["wheel"])).host_libraries
    assert not [name for name in library.needed if name.startswith(("libstdc++", "libgcc_s"))]


@pytest.mark.slow
def test_pytorch_setup_py_that_asks_for_a_gpu(start, build):
    start("asking", "[[build]]\ncuda = '13.0'\ntargets = '8.0;9.0'\ntorch = '2.14'\n")
    built = build("--no-sdist")
    assert built.status == 0, built.text
    assert targets_in(built.cell["wheel"]) == {"sm_80", "sm_90"}
    assert "targets-ignored" not in built.codes()


def archive_of(path, name, text):
    with tarfile.open(path, "w:gz") as archive:
        entry = tarfile.TarInfo(f"top-1/{name}")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text.encode()))
    return path


@pytest.mark.parametrize("engine", ENGINES)
def test_downloads_while_configuring(start, build, tmp_path, monkeypatch, engine):
    project = start("fetching", CPU_CELL)
    (tmp_path / "bias.cmake").write_text("macro(set_bias)\nset(BIAS 100)\nendmacro()\n")
    archive_of(tmp_path / "factor-1.tar.gz", "factor.h", "#define FACTOR 2\n")
    archive_of(tmp_path / "offset-1.tar.gz", "offset.h", "#define OFFSET 10\n")
    archive_of(tmp_path / "sign.tar.gz", "sign.h", "#define SIGN -1\n")
    real_chunks = downloads.chunks

    def chunks(file, mirrors=()):
        """Stand in for the server, which gpuwheel asks before the build and the build never."""
        served = tmp_path / file.name
        return [served.read_bytes()] if served.exists() else real_chunks(file, mirrors)

    monkeypatch.setattr(downloads, "chunks", chunks)

    def pin(name, file, more=""):
        table = f"url = 'https://127.0.0.1:1/{file}'\nsha256 = '{sha256_of(tmp_path / file)}'"
        append_to(project / "gpuwheel.toml", f"[project.downloads.{name}]\n{table}\n{more}")

    def remedy():
        failed = build("--no-sdist", engine=engine)
        assert failed.status == 1
        return failed.cell["remedy"] or failed.text

    assert "Pin https://127.0.0.1:1/bias.cmake under [project.downloads." in remedy()
    pin("bias", "bias.cmake")
    assert "[project.downloads.factor]" in remedy()
    pin("factor", "factor-1.tar.gz")
    assert "downloads https://127.0.0.1:1/offset-1.tar.gz" in remedy()
    # Under another name than FetchContent's, so that only the proxy can serve it.
    pin("by-url", "offset-1.tar.gz")
    pin("sign", "sign.tar.gz", "into = 'vendored'")

    built = build(engine=engine)
    assert built.status == 0, built.text
    with zipfile.ZipFile(built.cell["wheel"]) as wheel:
        library = wheel.extract("fetching/libfetching.so", tmp_path)
    assert ctypes.CDLL(library).twice(1) == -112

    replace_in(project / "gpuwheel.toml", sha256_of(tmp_path / "bias.cmake"), "0" * 64)
    refused = build(engine=engine).cell["reason"]
    assert refused.startswith("project.downloads.bias: bias.cmake arrived with the wrong SHA-256")


@pytest.mark.parametrize("engine", ENGINES)
def test_cmake_library_is_built_tested_and_gated(start, build, gpuwheel, tmp_path, engine):
    project = start("doubler", f"{CPU_CELL}[project]\nsmoke = 'smoke'\n")
    assert gpuwheel("lock").status == 0
    commit_all(project)
    built = build(engine=engine)
    assert (built.status, built.codes(), built.json["sdists"]) == (0, set(), []), built.text
    archive = Path(built.cell["wheel"])
    assert archive.name == "doubler-2.1.0+cpu-linux_x86_64.tar.gz"
    assert built.cell["load"]["status"] == "loaded"

    shutil.unpack_archive(archive, tmp_path / "elsewhere", filter="data")
    prefix = tmp_path / "elsewhere/doubler-2.1.0"
    assert run(prefix / "bin/double", "21", env={}) == "42\n"
    assert (prefix / "lib/libgomp.so.1").exists()
    assert (prefix / "lib/libdoubler.so").is_symlink()
    assert "prefix=${pcfiledir}/../.." in (prefix / "lib/pkgconfig/doubler.pc").read_text()

    audited = gpuwheel("audit", "--json", "-m", "gpuwheel.toml", "wheelhouse")
    assert (audited.status, audited.codes("warning")) == (0, set()), audited.text
    assert gpuwheel("gate", "--json").codes("error") == {"evidence-missing"}
    smoked = gpuwheel("smoke", "--json")
    assert (smoked.results[CPU]["status"], smoked.results[CPU].get("caveats", [])) == ("passed", [])
    assert gpuwheel("gate", "--stage", tmp_path / "dist").status == 0
    assert [path.name for path in (tmp_path / "dist").iterdir()] == [archive.name]
    assert gpuwheel("report").status == 0

    # A new commit of the same files changes only the stamp, so the pass still counts.
    commit_all(project)
    assert build(engine=engine).cell["status"] == "cached"
    assert gpuwheel("gate", "--commit=HEAD").status == 0

    replace_in(project / "src/cpu.c", "i < 2", "i < 3")
    commit_all(project)
    assert "source-mismatch" in gpuwheel("gate", "--json").codes("error")
    assert build(engine=engine).status == 0
    assert gpuwheel("smoke", "--json").results[CPU]["status"] == "failed"
    assert "smoke-failed" in gpuwheel("gate", "--json").codes("error")


def test_cmake_library_for_a_gpu(start, build):
    project = start("doubler", CUDA_CELL)
    switched_off = build()
    assert "never gave nvcc any device code" in switched_off.message("no-device-code")

    append_to(project / "gpuwheel.toml", "[project.cmake]\nDOUBLER_CUDA = true")
    built = build()
    assert (built.status, built.codes()) == (0, set()), built.text
    assert targets_in(built.cells[CU130]["wheel"]) == {"sm_90"}
    first_bytes = sha256_of(Path(built.cell["wheel"]))
    assert sha256_of(Path(build("--no-cache").cell["wheel"])) == first_bytes


@pytest.mark.parametrize("architectures", ["native", "50 61"])
def test_static_library_whose_project_names_what_cmake_would_refuse(start, build, architectures):
    project = start("doubler", f"{CUDA_CELL}[project]\ncmake = {{ DOUBLER_CUDA = true }}\n")
    script = project / "CMakeLists.txt"
    replace_in(script, "SHARED src/gpu.cu", "STATIC src/gpu.cu")
    replace_in(script, "TARGETS doubler double", "TARGETS doubler")
    replace_in(script, "option(", f"set(CMAKE_CUDA_ARCHITECTURES {architectures})\noption(")
    # On a machine with a GPU, "native" builds, and may even be the cell's target.
    unforced = build()
    if unforced.cell["remedy"] or architectures != "native":
        assert "force-targets = true" in unforced.cell["remedy"], unforced.text

    append_to(project / "gpuwheel.toml", "force-targets = true")
    built = build()
    assert (built.status, built.codes("warning")) == (0, set()), built.text
    assert targets_in(built.cell["wheel"]) == {"sm_90"}


def test_conda_package_is_locked_found_and_bundled(start, build):
    project = start("doubler", f"{CPU_CELL}[project]\n")
    finds = "find_package(libdeflate REQUIRED CONFIG)\ntarget_link_options(double PRIVATE "
    finds += "-Wl,--no-as-needed)\ntarget_link_libraries(double PRIVATE deflate)"
    append_to(project / "CMakeLists.txt", finds)
    assert "`conda`" in build().cell["remedy"]

    (project / "gpuwheel.lock").unlink()
    append_to(project / "gpuwheel.toml", "conda = 'libdeflate >=1.20'")
    built = build()
    assert built.status == 0, built.text
    assert "/libdeflate-" in (project / "gpuwheel.lock").read_text()
    with tarfile.open(built.cell["wheel"]) as archive:
        assert "doubler-2.1.0/lib/libdeflate.so.0" in archive.getnames()


@pytest.mark.engine
def test_cmake_from_pypi_runs_in_a_container(start, build):
    project = start("saxpy", CUDA_CELL)
    replace_in(
        project / "pyproject.toml", '"scikit-build-core"]', '"scikit-build-core", "cmake<4"]'
    )
    built = build("--no-sdist", engine="docker")
    assert built.status == 0, built.text
    assert "CMake 3." in Path(built.cell["log"]).read_text()


@pytest.mark.slow
def test_every_part_of_the_toolkit_and_its_companions(start, gpuwheel):
    start("doubler", CUDA_CELL.replace("13.0", "12.9") + "[project]\nlibraries = 'all nccl cudnn'")
    headers = (
        "cudaProfiler cudnn cufft cufile cupti nccl npp nvJitLink nvjpeg nvml nvtx3/nvToolsExt"
    )
    links = "-lcudnn -lcufft -lcupti -lnccl -lnvidia-ml"
    script = (
        f'for name in {headers}; do test -e "$CUDA_HOME/include/$name.h"; done\n'
        f"echo 'int main() {{}}' >a.cu; nvcc a.cu -shared {links}\n"
        'test -e "$CUDA_HOME/lib64/libnccl.so"'
    )
    assert gpuwheel("shell", "*", "--engine=local", "-c", script).status == 0
