"""Where `guards` gets a build's macros from: its record, its build files, or another cell."""

import textwrap

import pytest

from compiling import written
from gpuwheel.guards.commands import read_command, read_record
from gpuwheel.guards.files import list_files
from gpuwheel.guards.records import CellRecord, RecordedCompile
from gpuwheel.guards.tree import SourceTree
from helpers import CPU, CU130, ROCM, WINDOWS, append_to, replace_in

WINDOWS_CPU = "windows-x86_64-cpu"
SOURCE = """
int scale(int *x) {
#ifdef NO_FAST
  (void)x;
  return -1;
#else
  x[0] *= 2;
  return 0;
#endif
}
"""
PROJECT = "cmake_minimum_required(VERSION 3.24)\nproject(p C)\nadd_library(p SHARED a.c)\n"


def lost_in(result):
    return {each["cell"] for each in result.findings("warning") if each["code"] == "function-lost"}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("gcc -DA -D B=2 -DC=1 -UC -c a.c", {"A": ("1",), "B": ("2",), "C": None}),
        ("cl.exe /DA /D B=2 /c /Data/a.c", {"A": ("1",), "B": ("2",)}),
        ("nvcc --define-macro=A -Xcompiler -DB=2,-fPIC -Xlinker -Dx", {"A": ("1",), "B": ("2",)}),
        ("gcc -DA= -o -Dout", {"A": ()}),
    ],
)
def test_macros_of_a_command(command, expected):
    macros = read_command(command.split(), "a.c").macros
    assert {name: macros[name].body for name in macros.keys() - {"__clang__"}} == expected


@pytest.mark.parametrize(
    ("command", "language"),
    [("nvcc -x cu", "gpu"), ("hipcc", "gpu"), ("hipcc -xc++", "c++"), ("g++", None)],
)
def test_language_of_a_command(command, language):
    assert read_command([*command.split(), "-c", "a.cpp"], "a.cpp").language == language


@pytest.mark.parametrize(
    ("rule", "cells"),
    [
        ("if(WIN32)\nadd_compile_definitions(NO_FAST)\nendif()", {WINDOWS}),
        ('if(MSVC)\nstring(APPEND CMAKE_C_FLAGS " /DNO_FAST")\nendif()', {WINDOWS}),
        (
            "find_package(hip)\nif(hip_FOUND AND hip_VERSION VERSION_LESS 6.5)\n"
            "target_compile_definitions(p PUBLIC NO_FAST)\nendif()",
            {ROCM},
        ),
        ("if(WIN32 AND Foo_FOUND)\nadd_definitions(-DNO_FAST)\nendif()", set()),
        (
            "if(WIN32)\nadd_executable(t t.c)\n"
            "target_compile_definitions(t PRIVATE NO_FAST)\nendif()",
            set(),
        ),
        ("if(WIN32)\nadd_compile_definitions($<$<CONFIG:Debug>:NO_FAST>)\nendif()", set()),
    ],
)
def test_cmake_is_followed_where_there_is_no_record(run_guards, rule, cells):
    result = run_guards({"a.c": SOURCE, "CMakeLists.txt": PROJECT + rule})
    assert lost_in(result) == cells
    assert result.codes("note") == {"defines-assumed"}
    if cells:
        assert "going by CMakeLists.txt:" in result.message("function-lost")


@pytest.mark.parametrize(
    "setup_call", ["setup(name='p')", "setup(name='p', cmake_source_dir='.')", None]
)
def test_lt_path_that_cmake_drops_for_an_old_rocm(run_guards, setup_call):
    rules = """
        set(BACKEND cpu CACHE STRING "")
        if(BACKEND STREQUAL "hip")
          enable_language(HIP)
          execute_process(COMMAND hipconfig --version OUTPUT_VARIABLE FULL)
          string(REGEX MATCH "[0-9]+[.][0-9]+" HIP_VERSION "${FULL}")
          if(HIP_VERSION VERSION_LESS "6.1")
            target_compile_definitions(p PUBLIC NO_FAST)
          endif()
        endif()
    """
    files = {"a.c": SOURCE, "CMakeLists.txt": PROJECT + rules}
    if setup_call:
        files["setup.py"] = f"from setuptools import setup\n{setup_call}"
    cells = '[[build]]\nrocm = ["6.0", "6.2"]\ntargets = "gfx90a"'
    assert lost_in(run_guards(files, cells=cells)) == {"linux-x86_64-rocm6.0"}


def test_setup_script_is_followed_where_there_is_no_record(run_guards):
    script = """
        import sys
        from setuptools import Extension, setup
        macros = []
        if sys.platform == "win32":
            macros.append(("NO_FAST", None))
        setup(ext_modules=[Extension("p", ["a.c"], define_macros=macros)])
    """
    assert lost_in(run_guards({"a.c": SOURCE, "setup.py": script})) == {WINDOWS}


def test_file_that_only_other_cells_compile(run_guards):
    rule = "if(NOT WIN32)\ntarget_sources(p PRIVATE b.c)\nendif()"
    files = {"b.c": SOURCE.replace("NO_FAST", "_WIN32"), "CMakeLists.txt": PROJECT + rule}
    assert lost_in(run_guards(files)) == set()


def test_stub_in_a_file_that_the_build_chooses(run_guards):
    rule = "if(WIN32)\ntarget_sources(p PRIVATE stub.c)\n"
    rule += "else()\ntarget_sources(p PRIVATE b.c)\nendif()"
    files = {
        "b.c": "int scale(int *x) { return run(x); }",
        "stub.c": "int scale(int *x) { return ERR_NOT_IMPLEMENTED; }",
        "CMakeLists.txt": PROJECT + rule,
    }
    result = run_guards(files)
    assert lost_in(result) == {WINDOWS}
    assert "the build takes it from stub.c" in result.message("function-lost")


def test_no_error_rests_on_an_assumption(run_guards):
    files = {
        "a.c": SOURCE,
        "CMakeLists.txt": PROJECT + "if(WIN32)\nadd_definitions(-DNO_FAST)\nendif()",
    }
    result = run_guards(files, '[ops.scale]\nsymbol = "scale"')
    (warning,) = result.findings("warning")
    assert (result.status, warning["code"], warning["cell"]) == (0, "guard-undecided", WINDOWS)
    assert CU130 in {note["cell"] for note in result.findings("note")}


FAST = f"{CPU}-modefast"
SLOW = f"{CPU}-modeslow"
BUILD = ("build", "--engine=local", "--json", "--no-sdist")


@pytest.fixture
def project(tiny, write_matrix):
    """Two Linux cells and a Windows one, of a project whose macros only a real build shows."""
    written(tiny / "a.c", SOURCE)
    written(tiny / "unused.c", SOURCE.replace("scale", "unused"))
    script = """
        import os
        import subprocess
        from setuptools import Extension, setup
        mode = subprocess.getoutput("echo $MODE")
        with open("flags.rsp", "w") as file:
            file.write({"slow": "-DNO_FAST"}.get(mode, "-O1"))
        extension = Extension("tiny", ["tiny.c", "a.c"], extra_compile_args=["@flags.rsp"])
        setup(name="tiny", version="0.3", ext_modules=[extension])
    """
    written(tiny / "setup.py", textwrap.dedent(script))
    matrix = """
        [project]
        env.MODE = "{{ mode }}"
        [[build]]
        os = ["linux", "windows"]
        cpu = true
        axes.mode = ["fast", "slow"]
    """
    return write_matrix(matrix, tiny)


@pytest.mark.toolchain
def test_record_decides_and_is_lent(gpuwheel, project):
    before = gpuwheel("guards", "--json")
    assert (before.findings("warning"), before.codes("note")) == ([], {"defines-assumed"})

    built = gpuwheel(*BUILD, "--only=linux*")
    assert (built.status, lost_in(built)) == (0, {SLOW})
    after = gpuwheel("guards", "--json")
    assert {(each["name"], each["cell"]) for each in after.json["functions"]} == {
        ("scale", SLOW),
        ("scale", f"{WINDOWS_CPU}-modeslow"),
    }
    notes = {note["cell"]: note["message"] for note in after.findings("note")}
    assert notes.keys() == {f"{WINDOWS_CPU}-modefast", f"{WINDOWS_CPU}-modeslow"}
    assert f"borrows the macros that carry over from {SLOW}" in notes[f"{WINDOWS_CPU}-modeslow"]

    append_to(project.parent / "setup.py", "# An edit.\n")
    outdated = gpuwheel("guards", "--json")
    assert outdated.findings("warning") == []
    assert "older than a change to setup.py" in outdated.message("defines-assumed")


@pytest.mark.toolchain
def test_record_rejects_an_artifact_and_does_not_stop_its_mending(gpuwheel, project):
    append_to(project, '[ops.scale]\nsymbol = "scale"\n')
    built = gpuwheel(*BUILD, "--only=linux*")
    assert (built.cells[FAST]["status"], built.cells[SLOW]["status"]) == ("built", "failed")
    assert "so that scale only returns an error" in built.message("op-compiled-out")
    assert gpuwheel("guards", "--only", SLOW).status == 1
    assert gpuwheel(*BUILD, "--only", SLOW, "--no-guards").status == 0
    assert gpuwheel(*BUILD, "--only", SLOW).status == 1

    replace_in(project.parent / "setup.py", "-DNO_FAST", "-O0")
    assert gpuwheel(*BUILD, "--only", SLOW).status == 0


@pytest.mark.toolchain
def test_fault_in_the_guards_stops_no_build(gpuwheel, project, monkeypatch):
    append_to(project, '[ops.scale]\nsymbol = "scale"\n')
    monkeypatch.setattr("gpuwheel.guards.run.walk_sources", lambda *_: 1 / 0)
    built = gpuwheel(*BUILD, "--only", FAST)
    assert built.status == 0
    assert "ZeroDivisionError" in built.message("guards-incomplete")


@pytest.mark.toolchain
def test_build_that_failed_still_shows_its_macros(gpuwheel, project):
    append_to(project.parent / "tiny.c", "#error not today\n")
    assert gpuwheel(*BUILD, "--only", SLOW).status == 1
    assert SLOW in lost_in(gpuwheel("guards", "--json"))
    append_to(project, "# An edit.\n")
    assert lost_in(gpuwheel("guards", "--json")) == set()


@pytest.mark.toolchain
def test_record_shows_a_stub_that_no_guard_chooses(gpuwheel, project):
    written(project.parent / "a.c", "#include <stdlib.h>\nint scale(void) { abort(); }")
    append_to(project, '[ops.scale]\nsymbol = "scale"\n')
    assert gpuwheel("guards").status == 0
    assert "the build takes it from a.c" in gpuwheel(*BUILD, "--only", FAST).message(
        "op-compiled-out"
    )


@pytest.mark.toolchain
def test_warning_is_shown_before_the_compile(gpuwheel, project):
    written(project.parent / "a.c", SOURCE.replace("#ifdef NO_FAST", "#ifndef _WIN32"))
    shown = gpuwheel(*BUILD, "--only", FAST).err
    assert shown.index("function-lost: `scale`") < shown.index("building (local")


@pytest.mark.parametrize(
    ("compiled", "expected"),
    [
        ("/project/src/cuda/a.cu", "src/cuda/a.cu"),
        ("../project/other/a.cu", "other/a.cu"),
        ("/project/src/hip/a.hip", "src/cuda/a.cu"),
        ("/project/src/b_hip.cpp", "src/b.cpp"),
        ("/build/src/made.c", "src/made.c.in"),
        ("C:\\work\\project\\src\\b.cpp", "src/b.cpp"),
        ("/build/_deps/dep-src/b.cpp", None),
    ],
)
def test_recorded_source_is_found_in_the_project(tmp_path, compiled, expected):
    for name in ("src/cuda/a.cu", "other/a.cu", "src/b.cpp", "src/made.c.in"):
        written(tmp_path / name, "")
    record = CellRecord((RecordedCompile("/build", compiled, ("cc", "-c", compiled)),))
    files = read_record(record, SourceTree(list_files(tmp_path, [])))
    assert list(files.settings) == ([str(tmp_path / expected)] if expected else [])
    assert files.is_whole


def test_generated_source_may_include_any_file(tmp_path):
    record = CellRecord((RecordedCompile("/build", "all.cpp", ("cc", "-c", "all.cpp")),))
    assert not read_record(record, SourceTree(list_files(tmp_path, []))).is_whole
