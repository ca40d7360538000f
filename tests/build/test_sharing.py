"""A matrix compiles only what is distinct."""

import socket
import uuid

import pytest

from gpuwheel.core.process import running
from helpers import (
    CPU,
    CU130,
    PROJECTS,
    ROCM,
    TWO_CELLS,
    append_to,
    conda_tools,
    copy_project,
    member,
    replace_in,
    wait_for,
)
from objects import device_code, stored

toolchain = pytest.mark.toolchain
BACKEND = "[project.cmake]\nDUO_BACKEND = \"{{ backend | replace('rocm', 'hip') }}\"\n"


@pytest.fixture
def duo(tmp_path, monkeypatch):
    monkeypatch.chdir(project := copy_project(PROJECTS / "duo", tmp_path / "duo"))
    return project


@pytest.fixture
def compiles(gpuwheel, tmp_path):
    """Build, and return the cells and the device code that was compiled."""

    def run(engine="local"):
        before = stored(folder := tmp_path / "objects")
        options = [f"--engine={engine}", f"--compile-cache={folder}", "--no-sdist", "--json"]
        result = gpuwheel("build", *options)
        assert result.status == 0, result.text
        return result.cells, device_code(stored(folder) - before, "fill")

    return run


@pytest.mark.engine
def test_device_code_is_compiled_once_for_each_target(compiles, write_matrix, duo):
    block = '[[build]]\ncuda = "13.0"\ntargets = "8.0;9.0"\npython = ["3.12", "3.13"]\n'
    lt = "LT = '{{ lt }}'\n"
    matrix = write_matrix(
        f"{BACKEND}{lt}{block}cublaslt = ['on', 'off']\n[[exclude]]\nlt = 'off'\npython = '3.12'",
        duo,
    )
    append_to(
        duo / "CMakeLists.txt",
        "find_package(CUDAToolkit)\nif(LT)\ntarget_link_libraries(duo CUDA::cublasLt)\nendif()",
    )
    cells, code = compiles("docker")
    assert code == {"sm_80": 1, "sm_90": 1}
    assert [cell["compiled"] > 0 for cell in cells.values()] == [True, False, False]

    replace_in(matrix, '["3.12", "3.13"]', '["3.12"]')
    append_to(duo / "duo/__init__.py", "EDITED = True")
    cells, code = compiles("local")
    (cell,) = cells.values()
    assert (cell["why"], cell["compiled"]) == ("the engine, duo/__init__.py changed", 0)
    assert b"EDITED" in member(cell["wheel"], "__init__.py")

    replace_in(matrix, "8.0;", "8.0;8.6;")
    assert compiles()[1] == {"sm_86": 1}

    replace_in(duo / "fill.cu", "= 1;", "= 2;")
    assert compiles()[1] == {"sm_80": 1, "sm_86": 1, "sm_90": 1}


@pytest.mark.long
@toolchain
def test_device_code_alone_builds_for_several_targets(build, write_matrix, duo):
    write_matrix(f'{BACKEND}[[build]]\ncuda = "13.0"\ntargets = "8.0;8.6;9.0"', duo)
    append_to(
        duo / "CMakeLists.txt",
        "add_library(alone OBJECT fill.cu)\n"
        "set_target_properties(alone PROPERTIES CUDA_FATBIN_COMPILATION ON)\n"
        "install(FILES $<TARGET_OBJECTS:alone> DESTINATION duo)",
    )
    assert b"fill" in member(build("--no-sdist").cells[CU130]["wheel"], ".fatbin")


@pytest.mark.slow
@pytest.mark.engine
def test_hip_is_shared_too(gpuwheel, compiles, write_matrix, duo):
    block = "[[build]]\nrocm = 5.7\ntoolchain = 'debian:trixie'\nhipblaslt = 'off'\n"
    write_matrix(f"{BACKEND}{block}targets = 'gfx90a;gfx1030'", duo)
    cell = f"{ROCM.replace('6.4', '5.7')}-nolt"
    first = compiles("docker")[0][cell]
    library = member(first["wheel"], ".so")

    append_to(duo / "duo/__init__.py", "")
    again = compiles("docker")[0][cell]
    assert (again["compiled"], member(again["wheel"], ".so")) == (0, library)

    replace_in(duo / "fill.cu", "= 1;", "= 2;")
    edited = compiles("docker")[0][cell]
    assert edited["compiled"] == 1
    edited_library = member(edited["wheel"], ".so")
    assert edited_library != library

    # The sandbox gives Debian's compilers the paths that they have in a container.
    in_sandbox = compiles("local")[0][cell]
    assert (in_sandbox["status"], in_sandbox["compiled"]) == ("built", 0)
    assert member(in_sandbox["wheel"], ".so") == edited_library


@pytest.mark.long
@toolchain
def test_machines_share_a_store_that_no_build_can_reach(build, write_matrix, duo, cache):
    write_matrix("[[build]]\ncpu = true\n[project]\nbefore-build = 'env'", duo)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    password = uuid.uuid4().hex
    options = ("--no-sdist", f"--compile-cache=redis://:{password}@127.0.0.1:{port}/0/objects")

    def on_a_new_machine():
        (duo / "nonce").write_text(uuid.uuid4().hex)
        for path in stored(cache / "objects"):
            path.unlink()
        result = build(*options)
        assert result.status == 0, result.text
        assert password not in result.text + (duo / "wheelhouse" / CPU / "build.log").read_text()
        return result

    redis = [conda_tools("redis-server") / "redis-server", "--bind", "127.0.0.1", "--save", ""]
    with running([*redis, "--port", str(port), "--requirepass", password], cwd=cache):
        wait_for(lambda: listens(port), 30)
        assert on_a_new_machine().cells[CPU]["compiled"] > 0
        result = on_a_new_machine()
        assert (result.cells[CPU]["compiled"], result.codes("warning")) == (0, set())
    result = on_a_new_machine()
    assert result.cells[CPU]["compiled"] > 0
    assert "Cannot read" in result.message("cache-unreachable")


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_store_of_an_unknown_kind_is_refused(build, write_matrix, tiny):
    write_matrix("[[build]]\ncpu = true", tiny)
    result = build("--compile-cache=tape://user:hunter2@shelf")
    assert (result.status, "hunter2" in result.text) == (2, False)
    assert "tape://" in result.err


@toolchain
def test_cells_run_side_by_side_within_the_budget(build, write_matrix, tiny, tmp_path):
    """Each waits for the other to have begun, so one at a time would never end."""
    meet = f"touch {tmp_path}/$MAX_JOBS-$GPUWHEEL_CELL; until [ $(ls {tmp_path}/?-* | wc -l) = 2 ]"
    write_matrix(
        f"{TWO_CELLS}[project]\nmemory-per-job = '1 GiB'\n"
        f"timeout = 60\nbefore-build = '{meet}; do sleep 0.1; done'",
        tiny,
    )
    assert build("--jobs=16", "--memory=6GiB", "--compile-cache=off", "--no-sdist").status == 0
    assert {path.name for path in tmp_path.glob("?-*")} == {f"3-{CPU}-n1", f"3-{CPU}-n2"}
