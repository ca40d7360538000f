"""What `guards` reports for hand-written sources."""

import pytest

from compiling import written
from helpers import CASES, CPU, CU130, ROCM, ROOT, WINDOWS, copy_ltgemm, replace_in

OPERATION = '[ops.mm]\nsymbol = "mm"\nstub = "no mm"\n'
STUB = 'const char *mm(void) {{\n#if {}\n  return 0;\n#else\n  return "no mm";\n#endif\n}}\n'


@pytest.fixture
def guards(run_guards):
    return lambda files, more="": run_guards(files, OPERATION + more)


def cells_with(result, code):
    return {finding["cell"] for finding in result.findings() if finding["code"] == code}


def errors_and_warnings(result):
    return result.findings("error") + result.findings("warning")


def test_pytorchs_int8_guard(gpuwheel, monkeypatch):
    monkeypatch.chdir(CASES / "guards")
    result = gpuwheel("guards", "--json", "-m", "matrix.toml", ".")
    said = {
        f["cell"]: (f["code"], f["line"], f["message"].split(": ")[1]) for f in result.findings()
    }
    rocm = "`defined(CUDA_VERSION)` is false; `CUDA_VERSION >= 11070` is false; "
    assert (result.status, said) == (
        1,
        {
            "windows-x86_64-cu121": ("op-compiled-out", 9, "`!defined(_MSC_VER)` is false."),
            "linux-x86_64-rocm6.0": ("op-compiled-out", 9, rocm + "`!defined(USE_ROCM)` is false."),
        },
    )


@pytest.mark.parametrize(
    ("name", "condition", "out"),
    [
        ("a.c", "!defined(_WIN32)", {WINDOWS}),
        ("a.c", "_MSC_VER >= 1900 || __GNUC__ >= 4", set()),
        ("a.cu", "__CUDACC_VER_MAJOR__ >= 13 && CUDART_VERSION == 13000", {ROCM}),
        ("a.cu", "__CUDA_ARCH__ >= 750 || __HIP_DEVICE_COMPILE__", set()),
        ("a.cu", "__CUDA_ARCH__ >= 800 || defined(__HIPCC__)", {CU130, WINDOWS}),
        ("a.hip", "defined(__gfx90a__)", {ROCM}),
        ("a.hip", "defined(__GFX9__) || defined(__GFX11__)", set()),
        ("a.c", "MYSTERY && !__linux__", {CU130, ROCM}),
    ],
)
def test_stub_is_found_where_it_is_compiled(guards, name, condition, out):
    assert cells_with(guards({name: STUB.format(condition)}), "op-compiled-out") == out


@pytest.mark.parametrize(
    "source",
    [
        'const char *mm(void) { return "no mm"; }\n',
        'const char *mm(void) {\n#ifdef _WIN32\n  return 0;\n#endif\n  return "no mm";\n}\n',
        '#ifndef A_H\n#define A_H\nconst char *mm(void) { return "no mm"; }\n#endif\n',
    ],
    ids=["alone", "after a conditional", "in an include guard"],
)
def test_stub_outside_every_conditional_is_left_to_audit(guards, source):
    result = guards({"a.c": source})
    assert (result.status, result.findings()) == (0, [])


def test_summary_counts_in_the_singular_and_the_plural(gpuwheel, write_matrix, tmp_path):
    matrix = write_matrix('[[build]]\nos = ["linux", "windows"]\ncpu = true')
    source = "#ifdef _WIN32\n#endif\n#if MYSTERY\n#endif\n"
    written(tmp_path / "a.c", source)
    expected = "1 file: 1 region differs between cells or targets, and 1 is undecided in every"
    assert expected in gpuwheel("guards", "-m", matrix).out
    written(tmp_path / "b.c", source)
    expected = "2 files: 2 regions differ between cells or targets, and 2 are undecided in every"
    assert expected in gpuwheel("guards", "-m", matrix).out


def test_only_code_that_a_promised_gpu_loads_counts(guards):
    files = {"a.cu": STUB.format("__CUDA_ARCH__ >= 800 || defined(__HIPCC__)")}
    assert "compiled out for sm_75" in guards(files).message("op-compiled-out")
    assert guards(files, 'except = [{ gpu = "<sm_80" }]').findings() == []


def test_definition_that_is_left_out(guards):
    source = "int mm(void);\n#ifndef _MSC_VER\n#if 1\nint mm(void)\n{ return 0; }\n#endif\n#endif\n"
    (finding,) = guards({"a.c": source}).findings("error")
    assert (finding["cell"], finding["line"]) == (WINDOWS, 2)
    assert guards({"b.c": "#ifdef _WIN32\nint mm(void) { return 1; }\n#endif"}).status == 0


@pytest.mark.parametrize("otherwise", ["", "#else\n#define HAVE_MM 0\n"])
def test_term_is_traced_through_the_projects_headers(guards, otherwise):
    config = (
        f"#ifndef C_H\n#define C_H\n#ifndef _MSC_VER\n#define HAVE_MM 1\n{otherwise}#endif\n#endif"
    )
    files = {
        "include/x/config.h": config,
        "src/a.cpp": "#include <x/config.h>\n" + STUB.format("HAVE_MM"),
    }
    (finding,) = guards(files).findings()
    assert finding["cell"] == WINDOWS
    assert "`HAVE_MM` is false; `!defined(_MSC_VER)` is false (config.h:3)" in finding["message"]


@pytest.mark.parametrize(
    "files",
    [
        {"a.c": STUB.format("MYSTERY")},
        {"a.c": STUB.format("CHECK(1, (2)) > 0")},
        {"a.c": "#ifndef MYSTERY\n#define MYSTERY 0\n#endif\n" + STUB.format("MYSTERY")},
        {"a.c": "#if 0\n#define X 1\n#endif\n" + STUB.format("X"), "setup.py": "flags = ['-DX']"},
        {
            "a.c": '#include "c.h"\n' + STUB.format("X"),
            "x/c.h": "#define X 0",
            "y/c.h": "#define X 1",
        },
    ],
)
def test_what_cannot_be_known_is_never_guessed(guards, files):
    result = guards(files)
    assert (result.status, result.codes("warning")) == (0, {"guard-undecided"})


def test_defines_decide(guards):
    defines = "[project.defines]\nMYSTERY = \"{{ 1 if os == 'linux' }}\""
    assert cells_with(guards({"a.c": STUB.format("MYSTERY")}, defines), "op-compiled-out") == {
        WINDOWS
    }


@pytest.mark.parametrize(
    ("include", "warned"),
    [
        ("<cuda_runtime.h>", True),
        ("<vector>", True),
        ("<cuda.h>", False),
        ("<torch/torch.h>", False),
    ],
)
def test_version_macro_that_no_header_can_have_defined(guards, include, warned):
    result = guards({"a.cu": f"#include {include}\n#if CUDA_VERSION >= 12000\n#endif\n"})
    assert cells_with(result, "macro-not-visible") == ({CU130, WINDOWS} if warned else set())


def test_only_real_directives_count(guards):
    hidden = '/*\n#define X 0 */\n// \\\n#define X 0\nauto s = R"(\n#define X 0\n)", c = \'"\';\n'
    source = "#define X /* a\n */ 1\n" + hidden + STUB.format("X \\\n && !_WIN32 // no mm")
    result = guards({"a.cpp": source.replace("\n", "\r\n")}, "[project.defines]\nUNUSED = 1")
    assert [(f["cell"], f["line"]) for f in result.findings()] == [(WINDOWS, 11)]


def test_regions(guards):
    source = "#if __CUDA_ARCH__ >= 800\n#elif defined(_WIN32)\n#endif\n#if 0\n#endif"
    first, second = guards({"a.cu": source}).json["regions"]
    assert (first["line"], first["end"], first["cells"][ROCM]["state"]) == (1, 2, "off")
    assert first["cells"][CU130]["off_for"] == ["sm_75"]
    assert [term["term"] for term in first["cells"][CU130]["terms"]] == ["__CUDA_ARCH__ >= 800"]
    assert (second["cells"][CU130]["state"], second["cells"][WINDOWS]["state"]) == ("off", "partly")


def test_broken_and_vendored_sources_stop_nothing(guards):
    files = {"a.c": '#endif\n#if (\n#include "a.c"\n#if', "third_party/b.c": STUB.format(0)}
    assert errors_and_warnings(guards(files)) == []


def test_ltgemm_is_clean(gpuwheel):
    result = gpuwheel("guards", "--json", "-m", ROOT / "matrix/release.toml")
    assert errors_and_warnings(result) == []


def test_build_runs_guards_first(gpuwheel, tmp_path, monkeypatch):
    copy_ltgemm(tmp_path)
    monkeypatch.chdir(tmp_path)
    source = tmp_path / "kernels/src/api.c"
    replace_in(
        source, "ltgemm_status ltgemm_int_mm(", "#ifdef _MSC_VER\nltgemm_status ltgemm_int_mm("
    )
    replace_in(source, "ltgemm_status ltgemm_lt_gemm(", "#endif\nltgemm_status ltgemm_lt_gemm(")
    result = gpuwheel("build", "--engine=local", "--json", "--only", CPU)
    assert result.cells[CPU]["reason"].startswith("op-compiled-out: int_mm")


def function(real, otherwise, condition="!defined(_WIN32)"):
    return f"int mm(int *x) {{\n#if {condition}\n{real}\n#else\n{otherwise}\n#endif\n}}\n"


@pytest.mark.parametrize(
    ("stub", "outcome"),
    [
        ('throw std::runtime_error("later");', "only throws"),
        ('TORCH_CHECK(false, "later");', "only throws"),
        ("return ERR_NOT_IMPLEMENTED;", "only returns an error"),
        ("return -1;", "only returns an error"),
        ("abort();", "only aborts"),
        ("return 0;", "does nothing"),
    ],
)
@pytest.mark.parametrize("only", ["*", "windows*"])
def test_symbol_alone_makes_a_stub_an_error(run_guards, stub, outcome, only):
    files = {"a.cpp": function("launch(x); return 0;", stub)}
    (finding,) = run_guards(files, '[ops.mm]\nsymbol = "mm"', "--only", only).findings()
    assert (finding["severity"], finding["cell"], finding["line"]) == ("error", WINDOWS, 2)
    assert f"so that mm {outcome}: `!defined(_WIN32)` is false" in finding["message"]


def test_symbol_is_followed_into_what_it_calls(run_guards):
    source = function("return launch(x);", "return ERR_NOT_IMPLEMENTED;")
    files = {"a.cpp": source, "b.cpp": 'extern "C" int entry(int *x) { return mm(x); }'}
    (finding,) = run_guards(files, '[ops.mm]\nsymbol = "entry"').findings()
    assert (finding["code"], finding["cell"]) == ("op-compiled-out", WINDOWS)


def test_symbol_that_is_a_second_definition(run_guards):
    source = (
        "#ifdef _WIN32\nvoid mm(int *) { abort(); }\n#else\nvoid mm(int *x) { run(x); }\n#endif"
    )
    assert cells_with(
        run_guards({"a.cpp": source}, '[ops.mm]\nsymbol = "mm"'), "op-compiled-out"
    ) == {WINDOWS}


def test_symbol_that_an_unknown_macro_may_stub(run_guards):
    files = {"a.cpp": function("return launch(x);", "abort();", "MYSTERY")}
    result = run_guards(files, '[ops.mm]\nsymbol = "mm"')
    assert (result.status, result.codes("warning")) == (0, {"guard-undecided"})


def test_cell_that_does_not_promise_an_operation_is_not_warned_of_it(run_guards):
    files = {"a.cpp": function("return launch(x);", "abort();")}
    assert (
        run_guards(files, '[ops.mm]\nsymbol = "mm"\nexcept = { os = "windows" }').findings() == []
    )


@pytest.mark.parametrize(
    "real",
    [
        "if (!pick(x)) return ERR_NOT_IMPLEMENTED;\nreturn launch(x);",
        "if (!pick(x)) {\nreturn ERR_NOT_IMPLEMENTED;\n}\nlaunch(x);\nreturn 0;",
        "switch (*x) {\ncase 8: return launch(x);\ndefault: return ERR_NOT_IMPLEMENTED;\n}",
        "if (*x == 8) return launch(x);\nreturn ERR_NOT_IMPLEMENTED;",
    ],
)
def test_stub_that_is_also_a_fallback_in_the_working_branch(run_guards, real):
    files = {"a.cpp": function(real, "return ERR_NOT_IMPLEMENTED;")}
    result = run_guards(files, '[ops.mm]\nstub = "return ERR_NOT_IMPLEMENTED"')
    assert [(f["code"], f["cell"]) for f in result.findings()] == [("op-compiled-out", WINDOWS)]


def test_stub_for_one_kind_of_input_is_still_a_stub(run_guards):
    source = """
        void mm(int *x, bool int8) {
          if (!int8) return floats(x);
          if (*x) {
        #ifndef _WIN32
            ints(x);
        #else
            throw std::runtime_error("no mm");
        #endif
          }
        }
    """
    result = run_guards({"a.cpp": source}, '[ops.mm]\nstub = "no mm"')
    assert cells_with(result, "op-compiled-out") == {WINDOWS}


@pytest.mark.parametrize(
    ("before", "stub"),
    [
        ("", 'say("mm is not "\n    "compiled here");'),
        ("", 'say("mm is not com" "piled here");'),
        ("", 'say("mm is not \\\ncompiled here");'),
        ('#define NO_MM say("mm is not compiled here")\n', "NO_MM;"),
        ('#define TEXT \\\n  "mm is not compiled"\n#define NO_MM() say(TEXT)\n', "NO_MM();"),
        ('#define NO(name) say(#name " is not compiled")\n', "NO(mm);"),
        ('#define NO(name) say(name " is not compiled")\n', 'NO("mm");'),
        ('static const char kText[] = "mm is not compiled";\n', "say(kText);"),
        ('static void no() { throw std::logic_error("mm is not compiled"); }\n', "no();"),
    ],
)
def test_stub_text_is_found_however_it_is_written(run_guards, before, stub):
    files = {"a.cpp": before + function("return launch(x);", stub)}
    result = run_guards(files, '[ops.mm]\nstub = "mm is not compiled"')
    assert [(f["code"], f["cell"]) for f in result.findings()] == [("op-compiled-out", WINDOWS)]


def test_reworded_stub(run_guards):
    files = {"a.cpp": function("return launch(x);", 'throw std::logic_error("mm was not built");')}
    result = run_guards(files, '[ops.mm]\nstub = "mm is not compiled"')
    assert cells_with(result, "stub-not-found") == {CU130, WINDOWS, ROCM}
    assert cells_with(result, "function-lost") == {WINDOWS}


@pytest.mark.parametrize(
    "name", ["a.C", "a.CPP", "a.tcc", "a.cppm", "a.cpp.in", "a.CU", "a.cu.in", "a.ixx", "a.H"]
)
def test_every_kind_of_source_is_read(guards, name):
    assert cells_with(guards({name: STUB.format("!_WIN32")}), "op-compiled-out") == {WINDOWS}


@pytest.mark.parametrize("name", ["a.cu", "a.cpp"])
def test_clang_is_decided_in_every_cell(guards, name):
    (region,) = guards({name: "#if defined(__clang__) || _WIN32\n#endif\n"}).json["regions"]
    states = {cell: each["state"] for cell, each in region["cells"].items()}
    assert states == {CU130: "off", WINDOWS: "on", ROCM: "on" if name == "a.cu" else "off"}
    result = guards({name: STUB.format("!defined(__clang__)")})
    assert WINDOWS not in cells_with(result, "guard-undecided")


def test_configured_header_leaves_its_macros_open(guards):
    template = "#cmakedefine HAVE_MM\n#define LEVEL @LEVEL@\n#define FIXED 0\n"
    files = {"config.h.in": template, "a.c": '#include "config.h"\n' + STUB.format("HAVE_MM")}
    assert guards(files).codes("warning") == {"guard-undecided"}
    assert guards(files, "[project.defines]\nHAVE_MM = 1").findings() == []
    assert guards({"a.c": '#include "config.h"\n' + STUB.format("FIXED")}).status == 1


def test_symbol_that_falls_back_when_its_callee_refuses(run_guards):
    source = function("return launch(x);", "return ERR_NOT_IMPLEMENTED;")
    source += "int entry(int *x) { mm(x); return slow(x); }"
    assert run_guards({"a.cpp": source}, '[ops.mm]\nsymbol = "entry"').status == 0


def test_stub_for_one_cell_hides_no_other_cells_loss(run_guards):
    source = function(
        "return launch(x);",
        '#ifdef _WIN32\nthrow "no mm";\n#else\nabort();\n#endif',
        "__NVCC__ && !_WIN32",
    )
    result = run_guards({"a.cu": source}, '[ops.mm]\nstub = "no mm"')
    found = [(finding["code"], finding["cell"]) for finding in result.findings()]
    assert found == [("op-compiled-out", WINDOWS), ("function-lost", ROCM)]
