"""Follow a CMake project's variables, conditions, loops, functions and subdirectories.

What the other commands mean for a build is in `cmake_effects`.
"""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from gpuwheel.core.errors import Location
from gpuwheel.project.init.tracing.cmake_conditions import CmakeCondition, is_true
from gpuwheel.project.init.tracing.cmake_effects import CmakeEffects
from gpuwheel.project.init.tracing.cmake_syntax import CmakeArgument, CmakeCommand, parse_cmake
from gpuwheel.project.init.tracing.cmake_text import (
    filename_result,
    list_result,
    split_list,
    string_result,
)
from gpuwheel.project.init.tracing.cmake_variables import CmakeVariables, either
from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT, definitions_in
from gpuwheel.project.init.tracing.trace import Scenario, Trace, is_file, read_script

_Flow = Literal["next", "break", "continue", "return", "error"]

_MOST_COMMANDS = 60_000
_MOST_ROUNDS = 200
_DEEPEST_CALL = 25
_HOLDS_COMPILER_FLAGS = re.compile(r"(CMAKE_(C|CXX|CUDA|HIP)|CUDA_NVCC|HIP_\w+)_FLAGS(_RELEASE)?")
# The commands whose first argument is a variable that gets a result from the machine.
_ASKS_THE_MACHINE = re.compile(
    r"find_(program|library|path|file)|get_\w*property|try_(compile|run)"
)


def trace_cmake(
    directory: Path,
    definitions: Mapping[str, str],
    environment: Mapping[str, str],
    scenario: Scenario,
    trace: Trace,
) -> None:
    """Add to the trace what configuring this directory with these -D options would do."""
    variables = CmakeVariables(directory, definitions, environment, scenario, trace)
    effects = CmakeEffects(variables, scenario, trace)
    _CmakeReader(variables, effects, trace).read_directory(directory)
    effects.finish()


@functools.lru_cache(maxsize=1000)
def _parse(text: str) -> list[CmakeCommand]:
    return parse_cmake(text)


class _CmakeReader:
    def __init__(self, variables: CmakeVariables, effects: CmakeEffects, trace: Trace) -> None:
        self._variables = variables
        self._effects = effects
        self._trace = trace
        self._functions: dict[str, tuple[CmakeCommand, Path]] = {}
        self._commands_left = _MOST_COMMANDS
        self._depth = 0

    def read_directory(self, directory: Path) -> None:
        with self._variables.scope():
            self._variables.set("CMAKE_CURRENT_SOURCE_DIR", str(directory))
            self._read_file(directory / "CMakeLists.txt")

    def _read_file(self, path: Path) -> None:
        if not is_file(path):
            return
        outer = self._variables.value("CMAKE_CURRENT_LIST_DIR")
        self._variables.set("CMAKE_CURRENT_LIST_DIR", str(path.parent))
        self._variables.set("CMAKE_CURRENT_LIST_FILE", str(path))
        self._run_unit(_parse(read_script(path, self._trace)), path)
        self._variables.set("CMAKE_CURRENT_LIST_DIR", outer)

    def _run_unit(self, commands: Sequence[CmakeCommand], path: Path) -> None:
        """Run a file or a function, which is as far as a `return` reaches."""
        if self._depth >= _DEEPEST_CALL:
            return
        was_certain = self._variables.is_certain
        self._depth += 1
        self._run(commands, path)
        self._depth -= 1
        self._variables.is_certain = was_certain

    def _run(self, commands: Sequence[CmakeCommand], path: Path) -> _Flow:
        for command in commands:
            self._commands_left -= 1
            if self._commands_left < 0:
                self._trace.unread.setdefault(path, "it takes too many steps")
                return "return"
            self._variables.where = Location(path, command.line)
            flow = self._run_command(command, path)
            if flow != "next":
                return flow
        return "next"

    def _run_command(self, command: CmakeCommand, path: Path) -> _Flow:
        variables = self._variables
        words = variables.expand(command.arguments)
        arguments = [word.text for word in words]
        match command.name:
            case "if":
                return self._run_if(command, CmakeCondition(words, variables).decide(), path)
            case "foreach":
                return self._run_foreach(command, arguments, path)
            case "while":
                return self._run_if(command, None, path, is_loop=True)
            case "return" | "break" | "continue":
                return command.name
            case "message" if arguments[:1] in (["FATAL_ERROR"], ["SEND_ERROR"]):
                if not variables.is_certain:
                    return "error"
                # Reading goes on, since the error may come of something that was misjudged.
                self._trace.stops[variables.where] = "".join(arguments[1:])
            case "function" | "macro" if arguments:
                self._functions[arguments[0].lower()] = (command, path)
                variables.commands.add(arguments[0].lower())
            case "add_subdirectory" if arguments:
                self.read_directory(variables.path(arguments[0]))
            case "include" if arguments:
                self._include(arguments[0])
            case name:
                was_understood = self._effects.apply(name, arguments)
                if name in self._functions and not was_understood:
                    self._call(name, arguments)
                else:
                    self._assign(name, arguments)
        return "next"

    def _run_if(
        self, command: CmakeCommand, decision: bool | None, path: Path, *, is_loop: bool = False
    ) -> _Flow:
        if decision is not None:
            return self._run(command.body if decision else command.otherwise, path)

        variables = self._variables
        was_certain = variables.is_certain
        before = variables.local
        flows: list[_Flow] = []
        outcomes = []
        for branch in (command.body, command.otherwise):
            variables.is_certain = False
            variables.local = dict(before)
            flows.append(self._run(branch, path))
            if flows[-1] != "error":
                outcomes.append(variables.local)
        variables.local = before
        variables.merge(outcomes)
        variables.is_certain = was_certain and "return" not in flows
        return flows[0] if flows[0] == flows[1] != "error" and not is_loop else "next"

    def _run_foreach(self, command: CmakeCommand, arguments: list[str], path: Path) -> _Flow:
        items = arguments[1:]
        if items[:1] == ["RANGE"]:
            items = [UNKNOWN_TEXT]
        elif items[:1] == ["IN"]:
            lists = list(itertools.takewhile(lambda word: word != "ITEMS", items[1:]))
            items = items[len(lists) + 2 :]
            for name in reversed(lists[1:]):
                items = split_list(self._variables.value(name)) + items
        for item in items[:_MOST_ROUNDS]:
            self._variables.set(arguments[0], item)
            flow = self._run(command.body, path)
            if flow == "break":
                break
            if flow in ("return", "error"):
                return flow
        return "next"

    def _include(self, name: str) -> None:
        variables = self._variables
        if name == "CTest":
            variables.declare("BUILD_TESTING", "ON")
        modules = split_list(variables.value("CMAKE_MODULE_PATH"))
        for candidate in [name, *(f"{directory}/{name}.cmake" for directory in modules)]:
            path = variables.path(candidate)
            if is_file(path):
                self._read_file(path)
                return

    def _call(self, name: str, arguments: list[str]) -> None:
        definition, path = self._functions[name]
        parameters = [argument.text for argument in definition.arguments[1:]]
        bound = dict(zip(parameters, arguments, strict=False))
        bound |= {f"ARGV{index}": argument for index, argument in enumerate(arguments)}
        bound["ARGC"] = str(len(arguments))
        bound["ARGV"] = ";".join(arguments)
        bound["ARGN"] = ";".join(arguments[len(parameters) :])
        if definition.name == "macro":
            self._run_unit([_substituted(command, bound) for command in definition.body], path)
            return
        with self._variables.scope():
            self._variables.local.update(bound)
            self._run_unit(definition.body, path)

    def _assign(self, command: str, arguments: list[str]) -> None:
        """Apply a command that sets variables."""
        variables = self._variables
        results: dict[str, str] = {}
        match [command, *arguments]:
            case ["set", name, *values] if "CACHE" in values:
                value = ";".join(values[: values.index("CACHE")])
                variables.declare(name, value, force="FORCE" in values or "INTERNAL" in values)
                self._effects.note_value(variables.value(name))
            case ["set", name, *values, "PARENT_SCOPE"]:
                variables.set_in_parent(name, ";".join(values))
            case ["unset", name, "CACHE"]:
                variables.cache.pop(name, None)
            case ["set", name] | ["unset", name]:
                variables.local.pop(name, None)
            case ["set", name, *values]:
                results = {name: ";".join(values)}
            case ["option", name, *rest]:
                variables.declare(name, rest[1] if len(rest) > 1 else "OFF")
            case ["cmake_dependent_option", name, _, default, depends, fallback]:
                results = self._dependent_option(name, default, depends, fallback)
            case ["set_property", "CACHE", name, "PROPERTY", "STRINGS", *choices]:
                for choice in choices:
                    variables.note_comparison(name, choice)
            case ["string", *_]:
                results = string_result(arguments, variables.value)
            case ["list", *_]:
                results = list_result(arguments, variables.value)
            case ["get_filename_component", *_]:
                results = filename_result(arguments, str(variables.path(".")))
            case ["separate_arguments", name]:
                results = {name: ";".join(variables.value(name).split())}
            case ["separate_arguments", name, _, text]:
                results = {name: ";".join(text.split())}
            case ["file", "GLOB" | "GLOB_RECURSE", name, *patterns]:
                # The patterns say enough about the files: where they lie, and their language.
                results = {name: ";".join([*patterns, UNKNOWN_TEXT])}
            case ["file", "READ" | "STRINGS", _, name, *_] | ["math", _, name, *_]:
                results = {name: UNKNOWN_TEXT}
            case ["cmake_parse_arguments", "PARSE_ARGV", _, prefix, *_]:
                variables.set_unknown_family(prefix)
            case ["cmake_parse_arguments", prefix, *_]:
                variables.set_unknown_family(prefix)
            case ["execute_process" | "cmake_path", *_]:
                for keyword, name in itertools.pairwise(arguments):
                    if keyword.endswith("_VARIABLE") or keyword == "PARENT_PATH":
                        results[name] = UNKNOWN_TEXT
                    if keyword == "OUTPUT_VARIABLE":
                        results[name] = self._effects.output_of(arguments)
            case [_, name, *_] if _ASKS_THE_MACHINE.fullmatch(command):
                results = {name: UNKNOWN_TEXT}
            case [_, *_, name] if command.startswith("check_") and command != "check_language":
                results = {name: UNKNOWN_TEXT}
        for name, value in results.items():
            # What a list held before has been looked at already.
            added = (
                value.removeprefix(variables.local.get(name, "")) if command == "list" else value
            )
            variables.set(name, value)
            if name in ("CMAKE_CXX_STANDARD", "CMAKE_CUDA_STANDARD"):
                added = f"-std=c++{value}"
            self._effects.note_value(added)
            if _HOLDS_COMPILER_FLAGS.fullmatch(name):
                self._effects.note_macros(
                    definitions_in(added), are_known=UNKNOWN_TEXT not in added
                )

    def _dependent_option(
        self, name: str, default: str, depends: str, fallback: str
    ) -> dict[str, str]:
        self._variables.declare(name, default)
        decisions = []
        for condition in split_list(depends):
            words = [CmakeArgument(word) for word in re.findall(r"[()]|[^\s()]+", condition)]
            decisions.append(CmakeCondition(words, self._variables).decide())
        if False in decisions:
            return {name: fallback}
        value = self._variables.value(name)
        if None in decisions and is_true(value) != is_true(fallback):
            return {name: either(value, fallback)}
        return {}


def _substituted(command: CmakeCommand, bound: Mapping[str, str]) -> CmakeCommand:
    """Put a macro's arguments into a command of its body, as text."""
    arguments = []
    for argument in command.arguments:
        text = re.sub(r"\$\{(\w+)\}", lambda match: bound.get(match[1], match[0]), argument.text)
        arguments.append(CmakeArgument(text, argument.is_quoted, argument.is_literal))
    body = [_substituted(inner, bound) for inner in command.body]
    otherwise = [_substituted(inner, bound) for inner in command.otherwise]
    return CmakeCommand(command.name, arguments, command.line, body, otherwise)
