"""Run pypa/build's own program, with its hooks in forked processes rather than in new Pythons.

Usage: python front_end_main.py PROGRAM ARGUMENT...; this runs on the toolchain's Python.

A front end calls two hooks of the back end, each in a fresh process, so three processes import much
the same modules. That takes longer than the hooks' own work when every object is cached. Here the
modules are imported once, and a process for each hook is forked before anything else has run. So a
hook still sees nothing of the front end or of the other hook, and ends as any Python does.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import runpy
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

assert sys.platform == "linux"

_HOOKS_PER_BUILD = 2
# Only these back ends are known to do nothing on import that two hooks could not share.
_MODULES_OF_BACK_ENDS = {
    "mesonpy": ["mesonpy"],
    "scikit_build_core.build": [
        "scikit_build_core.builder.get_requires",
        "scikit_build_core.build.sdist",
        "scikit_build_core.build.wheel",
    ],
    "setuptools.build_meta": ["setuptools.build_meta"],
}


class _WaitingProcess(NamedTuple):
    """A forked process, and the pipe from which it reads the one hook that it will run."""

    pid: int
    pipe: int


def _modules_to_share() -> list[str]:
    """Name the modules that both hooks will import, or none if the back end is not a known one."""
    try:
        toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
        path = Path("pyproject.toml")
        document = toml.loads(path.read_text("utf-8")) if path.exists() else {}
        table = document.get("build-system", {})
        if "backend-path" in table:
            return []
        module = table.get("build-backend", "setuptools.build_meta").partition(":")[0]
    except (ImportError, OSError, ValueError, AttributeError):
        return []  # The front end will say what is wrong with the file.
    return _MODULES_OF_BACK_ENDS.get(module, [])


def _import_shared_modules() -> bool:
    """Import the back end, and say whether hooks may be forked from this process."""
    names = _modules_to_share()
    # What is imported stays to the end, so looking for garbage in it would be wasted time.
    gc.disable()
    try:
        for name in names:
            importlib.import_module(name)
    except Exception:  # A hook's own Python will meet the same error, if it needs that module.
        return False
    finally:
        gc.freeze()
        gc.enable()
    return bool(names)


def _fork_waiting_process(earlier: Sequence[_WaitingProcess]) -> _WaitingProcess:
    """Fork a process that runs one hook and exits. Only the parent returns."""
    reading, writing = os.pipe()
    pid = os.fork()
    if pid:
        os.close(reading)
        return _WaitingProcess(pid, writing)

    for pipe in (writing, *(process.pipe for process in earlier)):
        os.close(pipe)
    order = b""
    with contextlib.suppress(KeyboardInterrupt), os.fdopen(reading, "rb") as file:
        order = file.read()
    if not order:
        os._exit(0)  # The front end has ended without needing this process.
    arguments, directory, variables = json.loads(order)
    os.chdir(directory)
    os.environ.update(variables)
    importlib.invalidate_caches()  # The earlier hook may have written modules.
    _run_script(arguments)
    sys.exit(0)


def _run_script(arguments: list[str]) -> None:
    """Run a script in this process, as `python SCRIPT ARGUMENT...` would."""
    sys.argv = arguments
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
    runpy.run_path(arguments[0], run_name="__main__")


def _run_hooks_in(waiting: list[_WaitingProcess]) -> None:
    """Have the front end, which is not imported yet, give its hooks to these processes."""
    hooks = importlib.import_module("pyproject_hooks")
    start_new_python = hooks.default_subprocess_runner

    def run_hook(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        if not waiting or cmd[0] != sys.executable or cmd[1].startswith("-"):
            start_new_python(cmd, cwd, extra_environ)
            return
        process = waiting.pop()
        with os.fdopen(process.pipe, "w", encoding="ascii") as pipe:
            json.dump([cmd[1:], cwd or ".", dict(extra_environ or {})], pipe)
        status = os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])
        if status:
            raise subprocess.CalledProcessError(status, cmd)

    vars(hooks)["default_subprocess_runner"] = run_hook


def _main(arguments: list[str]) -> None:
    own_directory = str(Path(__file__).resolve().parent)
    search_path = [entry for entry in sys.path if entry != own_directory]
    sys.path[:] = search_path
    if _import_shared_modules():
        # What is still in a buffer would be printed once by each process.
        sys.stdout.flush()
        sys.stderr.flush()
        waiting: list[_WaitingProcess] = []
        for _ in range(_HOOKS_PER_BUILD):
            waiting.append(_fork_waiting_process(waiting))
        # Releases of pypa/build before 0.10 have no pyproject_hooks, and start their own Pythons.
        with contextlib.suppress(ImportError):
            _run_hooks_in(waiting)
    # setuptools adds the packages that it vendors, which the front end would take for installed.
    sys.path[:] = search_path
    _run_script(arguments)


if __name__ == "__main__":
    _main(sys.argv[1:])
