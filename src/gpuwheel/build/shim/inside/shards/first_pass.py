"""What the shim does in place of compiling and linking, during a shard's first pass."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Iterator

from gpuwheel.build.compilers.inside.commands import CompilerCommand
from gpuwheel.build.compilers.inside.dependencies import write_dependencies
from gpuwheel.build.compilers.inside.starting import python_command
from gpuwheel.build.shim.inside.compiling import compile_name
from gpuwheel.build.shim.inside.shard_variable import NOTES_VARIABLE
from gpuwheel.build.shim.inside.shards import includes, placeholders
from gpuwheel.build.shim.inside.shards.notes import NINJA_VARIABLE, Note, Notebook
from gpuwheel.build.shim.inside.shards.partition import guess_seconds

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from typing import Any

# Later compiles read a precompiled header, and scripts pick constants out of assembly.
_IS_READ_AS_MADE = re.compile(r"(-x)?(c|c\+\+)-header|-emit-pch|-S")
_LARGEST_TRIAL_PROGRAM_BYTES = 2048
_LARGEST_OTHER_TRIAL_BYTES = 200
_DEFINES_MAIN = re.compile(rb"\bmain\s*\(")
_NAMES_A_FILE = re.compile(r"^@|^--?[\w-]+=")
_MAKES_A_LIBRARY = {"-shared", "--shared"}


def compile_later(settings: dict[str, Any], compiler: str, arguments: list[str]) -> bool:
    """Note a compile and leave a placeholder. Return False if it has to be run now instead."""
    notebook = Notebook(os.environ[NOTES_VARIABLE])
    command = CompilerCommand(arguments)
    source = os.path.abspath(command.sources[0])
    output = os.path.abspath(command.output)
    if any(_IS_READ_AS_MADE.fullmatch(word) for word in command.arguments):
        return False
    # A fault of the call itself is for the compiler to explain.
    if not os.path.isfile(source) or not os.path.isdir(os.path.dirname(output)):
        return False
    if placeholders.holds_placeholder(source):
        return stand_in_for_link(settings, compiler, arguments)
    directories = includes.include_directories(notebook, source, command.arguments)
    if not notebook.ends_with_shard(output) or _is_trial(notebook, command, directories):
        return False

    written = {output, os.path.abspath(command.dependency_file or output)}
    files = [path for path in _named_files([*arguments, *command.arguments]) if path not in written]
    files += includes.generated_headers(notebook, directories)
    note = Note(
        {
            **_this_call(settings, compiler, arguments, output),
            "inputs": [source],
            "files": notebook.keep(files),
            "name": compile_name(command),
            "include_directories": directories,
            "guessed_seconds": _guessed_seconds(settings, compiler, command),
        }
    )
    notebook.add(note)
    placeholders.write_object(output, note.id, notebook.arch)
    write_dependencies(command, [source])
    return True


def stand_in_for_link(settings: dict[str, Any], compiler: str, arguments: list[str]) -> bool:
    """Leave a placeholder for a call that takes any. Return False if it can be run as it is."""
    notebook = Notebook(os.environ[NOTES_VARIABLE])
    command = CompilerCommand(arguments)
    output = os.path.abspath(command.output)
    linked = dict.fromkeys(_linked_files(command))
    inputs = [path for path in linked if path != output and notebook.ends_with_shard(path)]
    if command.is_question or not any(map(placeholders.holds_placeholder, inputs)):
        return False
    if output == os.devnull:
        return True
    if not notebook.ends_with_shard(output):
        from gpuwheel.build.shim.inside.shards.programs import make_files_real

        if not make_files_real(notebook, inputs):
            sys.exit(1)
        return False

    files = notebook.keep(path for path in [*inputs, *_named_files(arguments)] if path != output)
    note = Note(
        {**_this_call(settings, compiler, arguments, output), "inputs": inputs, "files": files}
    )
    notebook.add(note)
    if not command.links or "-r" in command.options:
        placeholders.write_object(output, note.id, notebook.arch)
    elif _MAKES_A_LIBRARY.isdisjoint(command.options):
        make_real = python_command(f"{__package__}.programs", notebook.directory)
        placeholders.write_program(output, note.id, make_real)
    else:
        _link_empty_library(notebook, note)
    return True


def _link_empty_library(notebook: Notebook, note: Note) -> None:
    """Really link a shared library's placeholders, since CMake will edit the result's RPATH."""
    from gpuwheel.build.shim.inside.shards.replaying import run_as_noted

    # The first id in a file is taken for the file's own.
    own_id = notebook.path("scratch", f"{note.id}.o")
    placeholders.write_object(own_id, note.id, notebook.arch)
    if run_as_noted(note, [note.compiler, own_id, *note.arguments]).status:
        # It may insist on symbols that only the real objects have.
        placeholders.write_object(note.output, note.id, notebook.arch)


def _guessed_seconds(settings: dict[str, Any], compiler: str, command: CompilerCommand) -> float:
    targets = []
    if settings["targets"]:
        flags = importlib.import_module("gpuwheel.build.shim.inside.device_flags")
        if flags.builds_device_code(os.path.basename(compiler), command.arguments, command.sources):
            targets = flags.named_targets(command.arguments) or settings["targets"]
    (source,) = command.sources
    return guess_seconds(source, os.path.getsize(source), len(targets))


def _is_trial(notebook: Notebook, command: CompilerCommand, directories: list[str]) -> bool:
    """Tell whether a script may be trying the compiler out, and so needs to know if this fails.

    A trial is a short program, or a few lines that were written for the occasion, and includes
    nothing of the project. A mistake either way costs only time.
    """
    is_by_build_tool = "MAKELEVEL" in os.environ or NINJA_VARIABLE in os.environ
    source = os.path.abspath(command.sources[0])
    if is_by_build_tool or command.dependency_file:
        return False
    if os.path.getsize(source) > _LARGEST_TRIAL_PROGRAM_BYTES:
        return False
    with open(source, "rb") as file:
        text = file.read()
    if not _DEFINES_MAIN.search(text):
        # One line that instantiates a template may take minutes.
        is_brief = len(text) <= _LARGEST_OTHER_TRIAL_BYTES and b"template" not in text
        if not is_brief or not notebook.was_written_by_build(source):
            return False
    return all(path == source for path in includes.files_read(source, directories))


def _this_call(
    settings: dict[str, Any], compiler: str, arguments: list[str], output: str
) -> dict[str, Any]:
    """Return the fields that the notes of compiles and of links share."""
    environment = dict(os.environ)
    del environment[NOTES_VARIABLE]
    return {
        "settings": settings,
        "compiler": compiler,
        "arguments": arguments,
        "directory": os.getcwd(),
        "environment": environment,
        "output": output,
    }


def _named_files(arguments: list[str]) -> list[str]:
    """Return the files among the arguments, such as sources, response files and forced headers."""
    names = [_NAMES_A_FILE.sub("", argument) for argument in dict.fromkeys(arguments)]
    return [os.path.abspath(name) for name in names if os.path.isfile(name)]


def _linked_files(command: CompilerCommand) -> Iterator[str]:
    """Yield the files that a link takes, whether they are named outright or by -l."""
    words = [word for argument in command.arguments for word in argument.split(",")]
    values: dict[str, list[str]] = {"-L": [], "-l": []}
    for word, following in zip(words, [*words[1:], ""]):
        if word[:2] in values:
            values[word[:2]].append(word[2:] or following)
        elif os.path.isfile(word):
            yield os.path.abspath(word)
    for library in values["-l"]:
        names = (
            [library[1:]] if library.startswith(":") else [f"lib{library}.so", f"lib{library}.a"]
        )
        paths = [os.path.join(directory, name) for directory in values["-L"] for name in names]
        yield from map(os.path.abspath, filter(os.path.isfile, paths))
