"""What keeps `guards` usable on any tree: the order of its output, its limits and its memory."""

import random

import pytest

from compiling import written
from gpuwheel.guards.journal import Journal
from helpers import WINDOWS

STUB = "int mm(int *x) {\n#ifndef _WIN32\nreturn run(x);\n#else\nthrow 1;\n#endif\n}\n"
TWO_SYSTEMS = '[[build]]\nos = ["linux", "windows"]\ncpu = true'


def test_findings_come_first_and_regions_on_request(gpuwheel, write_matrix, tmp_path):
    written(tmp_path / "h.h", "#ifdef _WIN32\nint w;\n#endif\n" * 200 + "#if MYSTERY\n#endif")
    written(tmp_path / "a.cpp", '#include "h.h"\n' + STUB)
    command = ("guards", "-m", write_matrix(TWO_SYSTEMS))
    plain = gpuwheel(*command).out
    assert plain.strip().startswith("warning function-lost: `mm`")
    assert len(plain.splitlines()) < 12
    with_regions = gpuwheel(*command, "--regions").out
    assert with_regions.index("function-lost") < with_regions.index("h.h:1: #ifdef _WIN32")
    assert "MYSTERY" not in with_regions
    assert "MYSTERY" in gpuwheel(*command, "--undecided").out


def test_header_that_includes_itself_under_unknown_conditions(run_guards):
    header = '#if A\n#include "h.h"\n#define X 1\n#endif\n#if B\n#include "h.h"\n#endif\n'
    source = '#include "h.h"\n' + STUB.replace("#ifndef _WIN32", "#if X")
    result = run_guards({"h.h": header, "a.cpp": source}, '[ops.mm]\nsymbol = "mm"')
    assert (result.status, result.codes("warning")) == (0, {"guard-undecided"})


AWKWARD = {
    "deep conditionals": {"b.c": "#if A\n" * 3000 + "#endif\n" * 3000},
    "a long chain of headers": {"b.c": '#include "0.h"'}
    | {f"{number}.h": f'#include "{number + 1}.h"' for number in range(600)},
    "headers in a circle": {"b.c": '#include "0.h"'}
    | {
        f"{number}.h": "".join(
            f'#if A{other}\n#include "{other}.h"\n#endif\n' for other in range(9)
        )
        for number in range(9)
    },
    "a deep body": {
        "b.cpp": STUB.replace("mm", "deep").replace("throw 1;", "{" * 3000 + "}" * 3000)
    },
    "a long else if": {
        "b.cpp": STUB.replace("mm", "f").replace("throw 1;", "if (x) run(); else " * 600 + ";")
    },
    "many conditionals": {"b.c": "void f() {\n" + "#if _WIN32 || A\nx();\n#endif\n" * 300 + "}"},
    "a long #elif": {"b.c": "#if A\n" + "#elif B\n" * 100 + "#endif"},
    "an endless macro": {
        "b.cpp": "#define A(x) A(x) B\n#define B A(1)\n"
        + STUB.replace("mm", "f").replace("throw 1", "B")
    },
    "broken build files": {"CMakeLists.txt": "if(((", "setup.py": "def (", "pyproject.toml": "[["},
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_file_costs_no_other_its_findings(run_guards, name):
    result = run_guards({"a.cpp": STUB, **AWKWARD[name]}, "", "--only", WINDOWS)
    assert result.status == 0
    assert ("mm", WINDOWS) in {(each["name"], each["cell"]) for each in result.json["functions"]}


def test_file_that_was_not_followed_to_its_end_is_named(run_guards):
    (finding,) = run_guards(AWKWARD["deep conditionals"], "", "--only", WINDOWS).findings("warning")
    assert (finding["code"], finding["path"][-3:]) == ("guards-incomplete", "b.c")


PIECES = [
    *("#if _WIN32\n", "#if A\n", "#if __CUDA_ARCH__ > 800\n", "#else\n", "#elif B\n", "#endif\n"),
    *(
        "#define A(x) x throw\n",
        "#define B 64\n",
        '#include "0.cu"\n',
        "{",
        "}",
        "(",
        ")",
        ";",
        "\n",
    ),
    *(
        "void mm()",
        "__global__ ",
        "if (x)",
        "else ",
        "return ",
        "throw ",
        "A",
        "B",
        "::",
        ":",
        "<",
        ">",
    ),
    *(
        '"no mm"',
        '"',
        "'",
        "/*",
        "*/",
        "\\\n",
        "\0",
        "é",
        "class ",
        "namespace ",
        "operator",
        "=",
        "~",
    ),
    *(
        "try ",
        "do ",
        "while (0)",
        "switch (x)",
        "case 1:",
        "[&]",
        "<<<",
        ">>>",
        "CHECK(false)",
        "asm",
    ),
]


@pytest.mark.parametrize("seed", range(6))
def test_no_jumble_of_code_is_a_fault(run_guards, seed):
    rng = random.Random(seed)
    files = {}
    for number in range(40):
        noise = ["".join(rng.choices(PIECES, k=rng.randint(0, 12))) for _ in range(4)]
        files[f"{number}.cu"] = (
            "{}\nvoid mm() {{\n#if _WIN32\n{}\n#else\n{}\n#endif\n}}\n{}".format(*noise)
        )
    result = run_guards(files, '[ops.mm]\nsymbol = "mm"\nstub = "no mm"', "--debug")
    assert "guards-incomplete" not in result.codes(), result.err[-3000:]


@pytest.mark.parametrize("seed", range(4))
def test_remembered_headers_give_what_following_them_does(run_guards, monkeypatch, seed):
    rng = random.Random(seed)

    def lines(first_header):
        name = rng.choice("ABC")
        header = f'#include "{rng.randint(first_header, 8)}.h"'
        change = rng.choice(
            [f"#define {name} {rng.randint(0, 1)}", f"#undef {name}", header, header]
        )
        condition = rng.choice([name, f"!{name}", "_WIN32", f"defined({rng.choice('ABC')})"])
        return rng.choice([change, f"#if {condition}\n{change}\n#else\n#endif"]) + "\n"

    files = {f"{number}.c": "".join(lines(0) for _ in range(5)) for number in range(30)}
    for number in range(8):
        once = rng.choice(["", "#pragma once\n"])
        files[f"{number}.h"] = once + "".join(lines(number + 1) for _ in range(4))
    remembering = run_guards(files).json["regions"]
    assert len(remembering) > 20
    monkeypatch.setattr(Journal, "repeat", lambda *_: False)
    assert (
        run_guards({}, "# Another matrix, so that nothing is repeated.").json["regions"]
        == remembering
    )


def test_report_is_repeated_only_while_nothing_has_changed(run_guards, tmp_path):
    def is_repeated(files, more=""):
        return "Repeating the guards' report" in run_guards(files, more, "--debug").err

    assert not is_repeated({"a.cpp": STUB})
    assert is_repeated({"a.cpp": STUB})
    assert not is_repeated({"a.cpp": STUB.replace("throw", "bail ")})
    assert not is_repeated({"new.h": ""})
    assert not is_repeated({"CMakeLists.txt": "project(a)"})
    assert not is_repeated({}, "[project.defines]\nA = 1")
