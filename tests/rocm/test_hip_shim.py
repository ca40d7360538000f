"""Others' ways to build HIP code, with Debian's ROCm in the sandbox."""

import json

import pytest

from gpuwheel.build.shim.calls import read_calls
from helpers import PROJECTS, copy_project, member

pytestmark = [pytest.mark.toolchain, pytest.mark.long]

CELL = "linux-x86_64-rocm7.2"
BLOCK = """
    [[build]]
    rocm = "7.2"
    targets = "gfx90a;gfx1100"
    toolchain = "debian:experimental"
"""
TARGETS = ("gfx90a", "gfx1100")


@pytest.fixture
def duo(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_project(PROJECTS / "duo", tmp_path / "duo"))
    return tmp_path / "duo"


@pytest.fixture
def device_compiles(duo, write_matrix, gpuwheel):
    """Build with these lines under [project], and give what the shim did to each source."""

    def build(settings):
        write_matrix(f"[project]\nlibraries = []\n{settings}\n{BLOCK}", duo)
        result = gpuwheel("build", "--engine=local", "--json", "--no-sdist")
        assert result.status == 0, result.text
        calls = read_calls(duo / "wheelhouse" / CELL / "compiler-calls.log")
        compiles = [call for call in calls if call.action]
        assert {frozenset(call.targets) for call in compiles} == {frozenset(TARGETS)}
        return {call.sources[0].rpartition("/")[2]: call.action for call in compiles}

    return build


def test_hip_compiles_get_the_cells_targets(device_compiles):
    root = '"$(dirname "$(dirname "$(realpath "$(command -v hipcc)")")")"'
    commands = [
        "cp fill.cu on_path.hip; hipcc -c on_path.hip",
        'cp fill.cu by_variable.hip; "$HIPCXX" --offload-arch=gfx906 -c by_variable.hip',
        f"cp fill.cu under_root.hip; {root}/bin/hipcc -c under_root.hip",
        f"test -d {root}/include/hip",
        # hipcc takes these two suffixes for HIP, and so must the compile cache.
        "cp fill.cu usual_home.cpp; /opt/rocm/bin/hipcc -c usual_home.cpp -o usual_home.o",
        "cp fill.cu as_cuda.cu; hipcc -c as_cuda.cu -o as_cuda.o",
        "cp fill.cu amds_clang.hip; /opt/rocm/llvm/bin/clang++ -c amds_clang.hip",
        "test -e /opt/rocm/include/hip/hip_runtime.h -a -e /opt/rocm/lib/libamdhip64.so",
        # Nothing of the host's own system is there to be found.
        "test ! -e /etc/os-release -a ! -e /usr/bin/apt-get -a ! -w /usr/bin",
    ]
    settings = f"""
        force-targets = true
        cmake = {{ DUO_BACKEND = "hip", DUO_HIP_ARCH = "gfx1030" }}
        before-build = {json.dumps(commands)}
    """
    assert device_compiles(settings) == {
        "on_path.hip": "supplied",
        "by_variable.hip": "replaced",
        "under_root.hip": "supplied",
        "usual_home.cpp": "supplied",
        "as_cuda.cu": "supplied",
        "amds_clang.hip": "supplied",
        "fill.cu": "replaced",
    }


def test_ordinary_cmake_project_gets_the_targets_with_no_setting(duo, device_compiles):
    (duo / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.24)
        if(NOT DEFINED CMAKE_HIP_ARCHITECTURES)
          set(CMAKE_HIP_ARCHITECTURES gfx906)
        endif()
        project(duo LANGUAGES HIP)
        add_library(duo SHARED fill.cu)
        set_source_files_properties(fill.cu PROPERTIES LANGUAGE HIP)
        install(TARGETS duo DESTINATION duo)
    """)
    # This one is configured by hand, as many a setup.py does, so CMAKE_ARGS does not reach it.
    (duo / "by_hand").mkdir()
    (duo / "by_hand/by_package.cpp").write_text((duo / "fill.cu").read_text())
    (duo / "by_hand/by_language.hip").write_text((duo / "fill.cu").read_text())
    (duo / "by_hand/CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.24)
        project(by_hand LANGUAGES CXX HIP)
        find_package(hip REQUIRED)
        add_library(by_language OBJECT by_language.hip)
        add_library(by_package OBJECT by_package.cpp)
        target_link_libraries(by_package hip::device)
    """)
    script = "CXX=hipcc cmake -S by_hand -B $TMPDIR/b -G Ninja; cmake --build $TMPDIR/b"
    actions = device_compiles(f"before-build = {json.dumps(script)}")
    assert actions == dict.fromkeys(["fill.cu", "by_language.hip", "by_package.cpp"], "kept")
    (wheel,) = (duo / "wheelhouse" / CELL).glob("*.whl")
    assert json.loads(member(wheel, "gpuwheel.json"))["toolchain"]["hip"].startswith("7.2.")


def test_without_namespaces_the_cell_says_what_it_needs(duo, write_matrix, gpuwheel, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_SANDBOX", "off")
    write_matrix(BLOCK, duo)
    result = gpuwheel("build", "--engine=local", "--json")
    assert "It needs user namespaces" in result.cells[CELL]["reason"]
    assert "or else Docker or Podman" in result.cells[CELL]["reason"]
