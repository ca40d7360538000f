"""Carry out one compile of one source, through the compile cache if there is one."""

from __future__ import annotations

import os
import sys

from gpuwheel.build.compilers.inside.commands import CompilerCommand
from gpuwheel.build.compilers.inside.records import append_line
from gpuwheel.build.compilers.inside.running import run_compiler
from gpuwheel.build.shim.inside.unit_ids import unit_id_flags

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from typing import Any


def compile_one(settings: dict[str, Any], compiler: str, arguments: list[str]) -> int:
    """Leave the compile's output, print what it printed, record it, and return its exit status."""
    command = CompilerCommand(arguments)
    name = compile_name(command)
    is_probe = command.is_probe(os.getcwd(), os.environ.get("TMPDIR", "/tmp"))
    if not is_probe:
        arguments = [*unit_id_flags(compiler, command, name), *arguments]

    outcome = None
    if settings["cache"]:
        from gpuwheel.build.shim.inside.caching import compile_with_cache

        outcome = compile_with_cache(settings, name, compiler, arguments)
    if outcome is None:
        outcome = run_compiler(settings, name, [compiler, *arguments], None, probe=is_probe), False
    finished, is_reused = outcome

    sys.stderr.flush()
    sys.stdout.buffer.write(finished.stdout)
    sys.stdout.buffer.flush()
    sys.stderr.buffer.write(finished.stderr)
    sys.stderr.buffer.flush()
    if finished.status == 0:
        cost: dict[str, object] = {
            "name": name,
            "source": os.path.abspath(command.sources[0]),
            "outcome": "reused" if is_reused else "compiled",
            "seconds": finished.seconds,
            "peak_bytes": finished.peak_bytes,
            "probe": is_probe,
        }
        append_line(settings["compile_record"], cost)
    return finished.status


def compile_name(command: CompilerCommand) -> str:
    """Name a compile so that another build of the cell gives it the same name.

    One source may be compiled several times, so the name has the output too, unless that lies in
    the temporary directory, where names are random.
    """
    source = os.path.abspath(command.sources[0])
    output = os.path.abspath(command.output)
    if output.startswith(os.environ.get("TMPDIR", "/tmp") + os.sep):
        return source
    return f"{source} -> {output}"
