"""Run nvcc through sccache, which caches the steps for each target apart.

Each compile gets an sccache server of its own. So all of its work is done by descendants of one
process, whose time and memory can be measured, and nothing outlives it.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time

from gpuwheel.build.compile_cache.inside.invocation import NVCC_VARIABLES, Invocation

_HOST_DEBUG_FLAG = re.compile(r"""(?<![\w-])(-g(gdb|dwarf)?-?[1-5]?|--debug)(?![^\s,"'])""")
_OTHER_HOST_COMPILER = re.compile(r"(clang|nvc\+\+)[\w+.-]*(\s|$)")
# Workaround for sccache 0.16: it would run the steps of `nvcc -fatbin` in a wrong order.
_MODES_THAT_SCCACHE_KNOWS = re.compile(r"-(c|dc|dw)|--(compile|device-[cw])|--?(ptx|cubin)")


def goes_through_sccache(invocation: Invocation) -> bool:
    """Say whether this is a compile of the project's, of a kind that sccache runs as nvcc would."""
    has_known_mode = any(map(_MODES_THAT_SCCACHE_KNOWS.fullmatch, invocation.command.options))
    return invocation.is_nvcc and has_known_mode and not invocation.is_trial


def arguments_for_main(
    invocation: Invocation, arguments: list[str], steps_key: str
) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and environment for `main`. sccache adds `steps_key` to its keys."""
    settings = invocation.settings
    if not invocation.command.named_output:
        # Workaround for sccache 0.16: by default it would name a cubin or PTX like an object.
        arguments = [*arguments, "-o", invocation.command.output]
    if _has_gcc_write_debug_information(arguments):
        arguments = [*arguments, f"-Xcompiler=-specs={settings['gcc_specs']}"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("SCCACHE_")}
    env["SCCACHE_C_CUSTOM_CACHE_BUSTER"] = steps_key
    env["SCCACHE_REDIS_ENDPOINT"] = f"redis+unix://localhost{settings['store']}"
    return [settings["sccache"], invocation.compiler, *arguments], env


def _has_gcc_write_debug_information(arguments: list[str]) -> bool:
    """Say whether gcc is the host compiler, and has -g for the host's code."""
    flags = " ".join([*arguments, *(os.environ.get(name, "") for name in NVCC_VARIABLES)])
    if _OTHER_HOST_COMPILER.search(f"{flags} {os.environ.get('NVCC_CCBIN', '')}"):
        return False
    return _HOST_DEBUG_FLAG.search(flags) is not None


def main(sccache: str, *arguments: str) -> None:
    """Start a server, run sccache with these arguments, and stop the server."""
    directory = tempfile.mkdtemp(prefix="gpuwheel-sccache-")
    # A socket's path may not exceed 107 bytes, so it is reached through an open directory.
    descriptor = os.open(directory, os.O_RDONLY)
    env = {**os.environ, "SCCACHE_SERVER_UDS": f"/proc/self/fd/{descriptor}/server"}
    server_env = {
        "SCCACHE_START_SERVER": "1",
        "SCCACHE_NO_DAEMON": "1",
        "SCCACHE_IDLE_TIMEOUT": "0",
    }
    server = subprocess.Popen(  # noqa: TID251
        [sccache], env=env | server_env, stdin=subprocess.DEVNULL, pass_fds=[descriptor]
    )
    try:
        while not os.path.exists(f"{directory}/server") and server.poll() is None:
            time.sleep(0.002)
        command = [sccache, *arguments]
        status = server.poll() or subprocess.call(command, env=env, pass_fds=[descriptor])  # noqa: TID251
    finally:
        # The server has stored each step before it answers.
        server.kill()
        server.wait()
        shutil.rmtree(directory)
    sys.exit(status if status >= 0 else 128 - status)
