"""Load libraries with all their symbols bound, each in a process of its own.

Usage: python probe_main.py JOB, where JOB is the JSON file that `system.py` writes. The results go
to stdout as JSON. This runs on the toolchain's Python, and uses only the standard library.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import json
import os
import platform
import signal
import site
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

assert sys.platform == "linux"

Json = dict[str, Any]

_RTLD_DI_LINKMAP = 2
_SECONDS_PER_ATTEMPT = 120
_LONGEST_OUTPUT = 200


class _LinkMap(ctypes.Structure):
    _fields_ = (("l_addr", ctypes.c_void_p), ("l_name", ctypes.c_char_p))


def _file_of_loaded(name: str) -> Path | None:
    """Return the file that serves under a library's name in this process, if one does."""
    try:
        handle = ctypes.c_void_p(ctypes.CDLL(name, mode=os.RTLD_NOLOAD)._handle)
    except OSError:
        return None
    link_map = ctypes.POINTER(_LinkMap)()
    ctypes.CDLL(None).dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    return Path(os.fsdecode(link_map.contents.l_name)).resolve()


def _is_allowed(file: Path, job: Json) -> bool:
    """Say whether a user's machine would have this file too, as far as the job limits that."""
    directories = [Path(place).resolve() for place in job["allowed"]]
    return not directories or any(file.is_relative_to(directory) for directory in directories)


def _bind(library: Json, job: Json) -> Json:
    """Load one library, and return the loader's complaint if it has one."""
    try:
        ctypes.CDLL(library["path"], mode=os.RTLD_NOW | os.RTLD_LOCAL)
    except OSError as error:
        return {"error": str(error)}
    # Python and the loader also look in places that only the build machine has.
    for name in library["needed"]:
        file = _file_of_loaded(name)
        if file and not _is_allowed(file, job):
            return {"error": f"{name}: cannot open shared object file", "is_foreign": True}
    libstdcxx = _file_of_loaded("libstdc++.so.6")
    return {"loaded": True, "libstdcxx": libstdcxx.name if libstdcxx else None}


def _import_all(modules: list[str], job: Json) -> str:
    """Import these modules, and return the text of any exceptions."""
    if not sys.flags.no_site:
        # This is an image's Python, which may have another version of the very same package.
        sys.path.insert(0, job["site"])
    site.addsitedir(job["site"])
    errors = []
    for module in modules:
        try:
            importlib.import_module(module)
        except BaseException as error:  # A package may even call sys.exit().
            cause: BaseException | None = error
            while cause:
                errors.append(str(cause))
                cause = cause.__context__
    return "\n".join(errors)


def _bind_after_package(library: Json, job: Json) -> Json:
    import_error = _import_all(library["packages"], job)
    return {**_bind(library, job), "import_error": import_error}


def _bind_after_helpers(library: Json, job: Json) -> Json:
    """First load every helper that can be, in whichever order they need each other."""
    _import_all(library["frameworks"], job)
    remaining = list(library["helpers"])
    for _ in library["helpers"]:
        count = len(remaining)
        for path in list(remaining):
            with contextlib.suppress(OSError):
                ctypes.CDLL(path, mode=os.RTLD_NOW | os.RTLD_GLOBAL)
                remaining.remove(path)
        if len(remaining) == count:
            break
    return _bind(library, job)


def _in_child(attempt: Callable[[], Json]) -> Json:
    """Make an attempt in a process of its own, and say how that ended if it gave no answer."""
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as output:
        child = os.fork()
        if not child:
            try:
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
                signal.alarm(_SECONDS_PER_ATTEMPT)
                os.write(answer.fileno(), json.dumps(attempt()).encode())
            finally:
                os._exit(0)
        status = os.waitpid(child, 0)[1]
        answer.seek(0)
        text = answer.read()
        if text:
            return dict(json.JSONDecoder().raw_decode(text.decode())[0])
        output.seek(0)
        last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    if os.WIFSIGNALED(status):
        ending = signal.Signals(os.WTERMSIG(status)).name
    else:
        ending = f"exit status {os.WEXITSTATUS(status)}"
    return {"ending": ending, "output": last_line[:_LONGEST_OUTPUT]}


def _load_with_help(library: Json, alone: Json, crashing: set[str], job: Json) -> Json:
    """Load a library that does not load alone, after what it may rely on having been loaded."""
    result = alone
    if library["packages"]:
        after_package = _in_child(lambda: _bind_after_package(library, job))
        if after_package.get("loaded"):
            return {**after_package, "after": "its package"}
        if "error" in after_package and "is_foreign" not in after_package:
            result = after_package
            # The package itself has tried to load it, so no user would get any further.
            if result["error"] in result["import_error"]:
                return result
    helpers = [path for path in library["helpers"] if path not in crashing]
    if helpers or library["frameworks"]:
        helped = {**library, "helpers": helpers}
        after_helpers = _in_child(lambda: _bind_after_helpers(helped, job))
        if after_helpers.get("loaded"):
            return {**after_helpers, "after": "other libraries"}
        if "error" in after_helpers:
            result = after_helpers
    return result


def _load_all(paths: list[str]) -> Json:
    for path in paths:
        ctypes.CDLL(path)
    return {"loaded": True}


def _main(job_path: str) -> None:
    job = json.loads(Path(job_path).read_text("utf-8"))
    if job["allowed"]:
        # The loader has read this. A program that a package starts must get the host's glibc.
        os.environ.pop("LD_LIBRARY_PATH", None)
    if not _in_child(lambda: _load_all(job["system_libraries"])).get("loaded"):
        sys.exit("the system's own libraries do not load")
    # Once loaded, a stub answers to the driver's name, so no real driver is ever reached.
    for candidates in job["stubs"]:
        _load_all([path for path in candidates if Path(path).exists()][:1])

    libraries = {library["path"]: library for library in job["libraries"]}
    results = {}
    for path, library in libraries.items():
        results[path] = _in_child(functools.partial(_bind, library, job))
    crashing = {path for path, result in results.items() if "ending" in result}
    for path, result in results.items():
        if not result.get("loaded") and result.get("ending") != "SIGALRM":
            results[path] = _load_with_help(libraries[path], result, crashing, job)

    glibc = str(os.confstr("CS_GNU_LIBC_VERSION")).split()[-1]
    answer = {"glibc": glibc, "python": platform.python_version(), "results": [*results.values()]}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    _main(sys.argv[1])
