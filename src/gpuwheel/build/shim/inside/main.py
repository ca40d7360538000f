"""Record one call of a compiler, mend its targets and link options, and run it.

Usage: main(COMPILER, ARGUMENT...), with the settings in shim.json beside this file.

Functions import what only they need, since every call of a compiler waits for the imports here.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import shlex
import sys

from gpuwheel.build.compilers.inside.commands import CompilerCommand
from gpuwheel.build.compilers.inside.records import append_line
from gpuwheel.build.shim.inside.package_headers import with_fixed_header_paths
from gpuwheel.build.shim.inside.seeds import with_fixed_seed
from gpuwheel.build.shim.inside.shard_variable import NOTES_VARIABLE

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, NoReturn

INSIDE_VARIABLE = "GPUWHEEL_IN_COMPILER"
"""It is set for a compiler, so that the shim leaves alone the compilers which that one runs."""

_TRAMPOLINE = re.compile(rb"#!/bin/sh\n# A trampoline of gpuwheel's.*\ncompiler=(.*)\n")
_HOST_COMPILER_OPTIONS = ("-ccbin", "--compiler-bindir")
# It takes the options of cl.exe, which the shim cannot take apart.
_NOT_UNDERSTOOD = ("clang-cl",)


def main(program: str, *given: str) -> None:
    with open(f"{__file__.removesuffix('main.py')}shim.json", "rb") as file:
        settings = json.load(file)
    compiler = behind_trampoline(program)
    name = re.split(r"[/\\]", compiler)[-1].removesuffix(".exe")
    arguments = list(given)
    command = CompilerCommand(arguments)
    directory = os.getcwd()
    is_probe = command.is_probe(directory, os.environ.get("TMPDIR", "/tmp"))
    flags = importlib.import_module(f"{__package__}.device_flags") if settings["targets"] else None

    call: dict[str, Any] = {"directory": directory, "sources": command.sources, "probe": is_probe}
    if flags and flags.builds_device_code(name, command.arguments, command.sources):
        if not is_probe:
            arguments, outcome = choose_targets(flags, name, arguments, settings)
            call |= outcome
        elif settings["force_targets"] and "/CMakeFiles/" in directory.replace("\\", "/"):
            # CMake tries the project's targets first, and stops if this toolkit has dropped one.
            arguments, _ = choose_targets(flags, name, arguments, settings)
    if not is_probe:
        arguments = with_fixed_header_paths(arguments, settings)
    if command.links and settings["link_flags"]:
        link_flags = settings["link_flags"]
        if flags and name == flags.COMPILER:
            link_flags = flags.spell_link_flags(link_flags)
        # They go first, since Python's own flags name a directory with the shared libstdc++.
        arguments = [*link_flags, *arguments]
    if command.arguments != list(given):
        call["expanded"] = command.arguments  # The response files will be gone after the build.
    append_line(settings["record"], call | {"arguments": [compiler, *arguments]})

    os.environ[INSIDE_VARIABLE] = "1"
    _leave_search_path(settings["trampolines"])
    carry_out(settings, compiler, arguments, is_probe=is_probe)


def carry_out(
    settings: dict[str, Any], compiler: str, arguments: list[str], *, is_probe: bool
) -> NoReturn:
    """Do what a call asks, handing each of its compiles to `compile_one`, and exit as it would."""
    command = CompilerCommand(arguments)
    if sys.platform == "win32":
        launcher = settings["cache"].get("launcher")
        is_worth_caching = not is_probe and command.makes_one_file and command.makes_objects
        if launcher and is_worth_caching and not command.writes_shared_pdb:
            _run([launcher, compiler, *arguments])
    elif compiler.endswith(_NOT_UNDERSTOOD):
        _run([compiler, *arguments])
    elif is_probe:
        if settings["cache"] and _is_same_in_every_cell(command):
            from gpuwheel.build.shim.inside.compiling import compile_one

            # CMake links with the host compiler that nvcc prints, so that stays the trampoline.
            sys.exit(compile_one(settings, compiler, arguments))
    elif command.makes_one_file:
        sys.exit(_compile(settings, compiler, arguments))
    elif command.sources and _run_in_steps(settings, compiler, command):
        sys.exit(0)
    if _leaves_placeholder_for_link(settings, compiler, arguments):
        sys.exit(0)
    _run([compiler, *arguments])


def _compile(settings: dict[str, Any], compiler: str, arguments: list[str]) -> int:
    """Compile one source, or in a shard's first pass only note that it is to be compiled."""
    from gpuwheel.build.shim.inside.compiling import compile_one

    arguments = _with_real_host_compiler(arguments)
    arguments = with_fixed_seed(compiler, arguments, settings.get("toolkit_version", ""))
    if NOTES_VARIABLE in os.environ:
        from gpuwheel.build.shim.inside.shards.first_pass import compile_later

        if compile_later(settings, compiler, arguments):
            return 0
    return compile_one(settings, compiler, arguments)


def _leaves_placeholder_for_link(
    settings: dict[str, Any], compiler: str, arguments: list[str]
) -> bool:
    """In a shard's first pass, deal with a call that takes placeholders, if this is one."""
    if NOTES_VARIABLE not in os.environ:
        return False
    from gpuwheel.build.shim.inside.shards.first_pass import stand_in_for_link

    return stand_in_for_link(settings, compiler, arguments)


def _is_same_in_every_cell(probe: CompilerCommand) -> bool:
    """Say whether CMake is identifying a compiler or trying it out. Other probes are too random."""
    directory = os.getcwd()
    if "/CompilerId" in directory:
        return len(probe.sources) == 1 and (probe.links or probe.makes_one_file)
    return "/CMakeScratch/" in directory and probe.makes_one_file


def _run_in_steps(settings: dict[str, Any], compiler: str, command: CompilerCommand) -> bool:
    """Compile a call's sources one by one, then link them, and say whether all of that succeeded.

    If not, the call is run as it was given, so that it never fails for having been split.
    """
    import subprocess
    import tempfile

    from gpuwheel.build.shim.inside.splitting import can_split, split_call

    if not can_split(command):
        return False
    with tempfile.TemporaryDirectory(prefix="gpuwheel-objects-") as directory:
        steps = split_call(compiler, command, directory)
        for arguments in steps.compiles:
            if _compile(settings, compiler, arguments) != 0:
                return False
        if steps.link is None or _leaves_placeholder_for_link(settings, compiler, steps.link):
            return True
        return subprocess.call([compiler, *steps.link]) == 0  # noqa: TID251


def choose_targets(
    flags: ModuleType, name: str, arguments: list[str], settings: dict[str, Any]
) -> tuple[list[str], dict[str, Any]]:
    """Return the arguments for a call that builds device code, and what to record of its targets.

    If the targets are replaced, the options in the compiler's variables move to the arguments.
    """
    variables = flags.FLAG_VARIABLES if name == flags.COMPILER else ()
    words = [*arguments]
    for variable in variables:
        words += shlex.split(os.environ.get(variable, ""))
    expanded = CompilerCommand(words).arguments
    named = flags.named_targets(expanded)
    wanted = settings["targets"]

    if not named:
        action = "supplied"
        arguments = flags.with_targets(name, arguments, wanted)
    elif set(named) == set(wanted) or flags.is_for_one_target(expanded):
        action = "kept"
    elif settings["force_targets"]:
        action = "replaced"
        if flags.named_targets(arguments) != named:
            arguments = expanded
            for variable in variables:
                os.environ.pop(variable, None)
        arguments = flags.with_targets(name, arguments, wanted)
    else:
        action = "differ"
    targets = named if action in ("kept", "differ") else flags.named_targets(arguments)
    return arguments, {"action": action, "named": named, "targets": targets}


def behind_trampoline(program: str) -> str:
    """Return the compiler that a trampoline leads to. Any other program is returned as it is."""
    try:
        with open(program, "rb") as file:
            match = _TRAMPOLINE.match(file.read(4096))
    except OSError:
        return program
    return behind_trampoline(shlex.split(os.fsdecode(match[1]))[0]) if match else program


def _with_real_host_compiler(arguments: list[str]) -> list[str]:
    """Show the compile cache the host compiler that nvcc will really run."""
    real = []
    previous = ""
    for argument in arguments:
        option, _, value = argument.partition("=")
        if previous in _HOST_COMPILER_OPTIONS:
            real.append(behind_trampoline(argument))
        elif option in _HOST_COMPILER_OPTIONS and value:
            real.append(f"{option}={behind_trampoline(value)}")
        else:
            real.append(argument)
        previous = argument
    return real


def _leave_search_path(trampolines: str) -> None:
    """Take the trampolines off PATH, where a wrapper such as ccache would find them again."""
    if "PATH" in os.environ:
        entries = os.environ["PATH"].split(os.pathsep)
        others = [entry for entry in entries if not entry.startswith(trampolines + os.sep)]
        os.environ["PATH"] = os.pathsep.join(others)


def _run(command: list[str]) -> NoReturn:
    """Become the command."""
    if sys.platform == "win32":
        import subprocess  # There, exec would return to the caller before the compiler has ended.

        sys.exit(subprocess.call(command))  # noqa: TID251
    import _signal  # type: ignore[import-not-found]  # `signal` is several times slower to import.

    # A program inherits ignored signals, and Python ignores these two.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.stderr.write(f"{command[0]}: {error.strerror}\n")
        sys.exit(127)
