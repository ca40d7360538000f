"""Properties of the readers with which `init` follows CMake, Python and meson."""

import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwheel.backends.dialects import Dialects
from gpuwheel.backends.parsing import parse_targets
from gpuwheel.core.errors import Location
from gpuwheel.core.versions import Version
from gpuwheel.matrix.templates import _compile
from gpuwheel.project.init.routes import PROBES
from gpuwheel.project.init.spellings import SPELLINGS
from gpuwheel.project.init.tracing.cmake import trace_cmake
from gpuwheel.project.init.tracing.cmake_syntax import parse_cmake
from gpuwheel.project.init.tracing.flags import NamedTargets
from gpuwheel.project.init.tracing.meson import trace_meson
from gpuwheel.project.init.tracing.meson_syntax import parse_meson
from gpuwheel.project.init.tracing.setup_script import trace_script
from gpuwheel.project.init.tracing.trace import Scenario, Trace

SCENARIO = Scenario(
    backend="cuda", toolkit=Version("13.0"), torch=Version("2.11"), targets=PROBES["cuda"]
)
TARGETS = st.sets(st.sampled_from(parse_targets("7.5;8.0+PTX;9.0a;10.0;12.0+PTX")), min_size=1).map(
    lambda chosen: parse_targets(";".join(map(str, chosen)))
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


def cmake_stops(directory, script):
    (directory / "CMakeLists.txt").write_text(script)
    trace = Trace(directory)
    trace_cmake(directory, {}, {}, SCENARIO, trace)
    return list(trace.stops.values())


def python_stops(directory, script):
    (directory / "setup.py").write_text(script)
    trace = Trace(directory)
    trace_script(directory / "setup.py", SCENARIO, trace)
    return list(trace.stops.values())


def soup(words):
    return st.lists(st.sampled_from(words.split("|")), max_size=7).map(" ".join)


@given(st.lists(st.text('ab ()#;[]"\n', max_size=6), max_size=4))
def test_quoted_arguments_of_cmake_are_read_back(texts):
    escaped = [text.replace('"', '\\"') for text in texts]
    quoted = " # ) \n".join(f'"{text}"' for text in escaped)
    first, second = parse_cmake(f"#[[ no() ]] One ({quoted})\ntwo([=[ ]] ) ]=])")
    assert (first.name, [argument.text for argument in first.arguments]) == ("one", escaped)
    assert second.arguments[0].text == " ]] ) "


@given(st.text("ab ()#;[]=\"\\\n${}'?:", max_size=40))
def test_parsers_take_any_text(text):
    parse_cmake(text)
    parse_meson(text)


CONDITIONS = st.recursive(
    st.sampled_from(["YES_", "NO_", "Open_FOUND"]),
    lambda inner: (
        st.builds("(NOT {})".format, inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(["AND", "OR"]), inner)
    ),
    max_leaves=5,
)


@given(CONDITIONS)
def test_cmake_decides_a_condition_only_as_it_must_be(directory, condition):
    script = f"set(YES_ ON)\nif({condition})\nmessage(FATAL_ERROR True)\n"
    stops = cmake_stops(directory, script + "else()\nmessage(FATAL_ERROR False)\nendif()")
    in_python = condition.replace("NOT", "not").replace("AND", "and").replace("OR", "or")
    possible = {
        str(eval(in_python, {"YES_": True, "NO_": False, "Open_FOUND": open_value}))
        for open_value in (True, False)
    }
    assert not stops or set(stops) == possible
    assert stops or "Open_FOUND" in condition


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ("set(a b)\nset(b c)\nset(x ${${a}})", "c"),
        ("function(f)\nset(x ${ARGN} PARENT_SCOPE)\nendfunction()\nf(1 2)", "1;2"),
        ("function(f)\nset(x 1)\nendfunction()\nf()", ""),
        ("macro(f name)\nset(${name} 1)\nendmacro()\nf(x)", "1"),
        ("set(l 1 2)\nforeach(i IN LISTS l ITEMS 3)\nstring(APPEND x ${i})\nendforeach()", "123"),
        ("if(0)\nset(x a)\nelseif(1)\nset(x b)\nelse()\nset(x c)\nendif()", "b"),
        ('set(x a CACHE STRING "")\nset(x b CACHE STRING "")', "a"),
        ('if(sm_90 MATCHES "_(.*)")\nset(x ${CMAKE_MATCH_1})\nendif()', "90"),
        ("if(12.10 VERSION_GREATER 12.9)\nset(x newer)\nendif()", "newer"),
    ],
)
def test_cmake_values(directory, script, value):
    assert cmake_stops(directory, script + '\nmessage(FATAL_ERROR "${x}")') == [value]


CMAKE_COMMANDS = st.builds(
    "{}({})".format,
    st.sampled_from(
        [
            "set",
            "list",
            "string",
            "if",
            "elseif",
            "else",
            "endif",
            "foreach",
            "endforeach",
            "function",
            "endfunction",
            "macro",
            "endmacro",
            "a",
            "option",
            "include",
            "add_subdirectory",
            "find_package",
            "file",
            "add_library",
            "project",
            "return",
            "set_target_properties",
            "cpmaddpackage",
            "cmake_dependent_option",
            "get_filename_component",
        ]
    ),
    soup(
        'a|${a}|${a}${a}|""|.|(|)|NOT|AND|MATCHES|LESS|DEFINED|CACHE|PARENT_SCOPE|IN|LISTS|GET|0|'
        'APPEND|REGEX|REPLACE|"\\\\9"|*|OUTPUT_VARIABLE|CUDA|CUDA_ARCHITECTURES|CMAKE_SOURCE_DIR'
    ),
)


@given(st.lists(CMAKE_COMMANDS, max_size=8))
def test_cmake_reader_takes_any_commands(directory, commands):
    cmake_stops(directory, "\n".join(commands))


PYTHON_EXPRESSIONS = st.recursive(
    st.sampled_from(
        ["0", "86", "'8.6'", "'a;b'", "''", "None", "[]", "[1, 'x']", "{'k': 1}", "os"]
    ),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "({} + {})",
                "({} % {})",
                "({} or {})",
                "({} and {})",
                "({} == {})",
                "({} < {})",
                "({} in {})",
                "(not {})",
                "({})[{}]",
                "({})[:{}]",
                "({}).split({})",
                "({}).join({})",
                "({}).get({})",
                "({}).format({})",
                "[{}, {}]",
                "len({})",
                "int({})",
                "sorted({})",
                "max({}, {})",
                "bool({})",
                "({} if {} else 1)",
                "[x for x in {} if {}]",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(PYTHON_EXPRESSIONS)
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_python_reader_agrees_with_python(directory, expression):
    script = (
        f"import os\nif {expression}:\n raise Exception('True')\nelse:\n raise Exception('False')"
    )
    stops = python_stops(directory, script)
    try:
        expected = str(bool(eval(expression, {"os": ast})))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return
    assert stops in ([], [expected])


@given(
    st.lists(
        soup(
            "if|elif|else|endif|foreach|endforeach|a|a :|a =|a +=|?|:|[a]|'x'|true|break|"
            "get_option('a')|option('a', type: 'array')|subdir('.')|dependency('cuda')|.found()"
        ),
        max_size=6,
    )
)
def test_meson_reader_takes_any_statements(directory, lines):
    (directory / "meson.build").write_text("\n".join(lines))
    trace_meson(directory, {}, SCENARIO, Trace(directory))


@given(TARGETS)
def test_targets_are_read_back_from_flags_and_from_cmake(directory, targets):
    from_flags = NamedTargets()
    from_flags.read_flags(Dialects(targets).gencode, Location(directory))
    from_cmake = NamedTargets()
    from_cmake.read_cmake_list(Dialects(targets).cmake, Location(directory))
    assert from_flags.targets == from_cmake.targets == set(targets)


@pytest.mark.parametrize("spelling", SPELLINGS["cuda"], ids=lambda spelling: spelling.template())
def test_a_spellings_template_gives_what_was_tried(spelling):
    targets = parse_targets("8.0;9.0a;12.0+PTX")
    rendered = _compile(spelling.template()).template.render(targets=Dialects(targets))
    assert rendered == spelling.spell(targets)
