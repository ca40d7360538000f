"""Answer a compile from the cache if its files are known, and else hand it to `launcher_main`."""

from __future__ import annotations

import os

from gpuwheel.build.compile_cache.inside.client import StoreClient
from gpuwheel.build.compile_cache.inside.direct import Manifest
from gpuwheel.build.compile_cache.inside.invocation import Invocation
from gpuwheel.build.compile_cache.inside.results import restore_result
from gpuwheel.build.compilers.inside.dependencies import write_dependencies
from gpuwheel.build.compilers.inside.running import FinishedCompile
from gpuwheel.build.shim.inside.package_headers import with_fixed_header_paths

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from typing import Any


def compile_with_cache(
    settings: dict[str, Any], name: str, compiler: str, arguments: list[str]
) -> tuple[FinishedCompile, bool] | None:
    """Leave a compile's output files, and say how it finished and whether it was reused.

    This returns None if the command cannot be read, which the compiler is about to explain.
    """
    cache = settings["cache"]
    directory = os.getcwd()
    is_in_build_tree = f"{directory}/".startswith(f"{cache['build_tree']}/")
    if compiler.endswith("/nvcc") and is_in_build_tree and "/CMakeFiles/" not in f"{directory}/":
        arguments = with_fixed_header_paths(_with_toolkit_headers(compiler, arguments), settings)
    try:
        invocation = Invocation(cache, compiler, arguments)
    except (OSError, ValueError, RecursionError):
        return None

    store = StoreClient(cache["store"])
    manifest = Manifest(store, invocation)
    state = manifest.current_state()
    finished = restore_result(store, state["result"], invocation.outputs) if state else None
    if state and finished:
        write_dependencies(invocation.command, state["dependencies"])
        return finished, True

    # This imports far more than a compile that is found in its manifest should wait for.
    from gpuwheel.build.compile_cache import launcher_main

    return launcher_main.compile_and_store(settings, name, invocation, store, manifest)


def _with_toolkit_headers(compiler: str, arguments: list[str]) -> list[str]:
    """Pass the toolkit's headers with -isystem, at the place in the search that they have anyway.

    CMake does so only for a target that links one of the toolkit's libraries. That changes the
    preprocessed source, so cells that differ in what they link would share no objects.
    """
    home = os.environ.get("CUDA_HOME") or os.path.dirname(os.path.dirname(compiler))
    headers = os.path.realpath(f"{home}/include")
    if not os.path.isfile(f"{headers}/cuda_runtime.h") or headers == "/usr/include":
        return arguments
    for argument in arguments:
        if os.path.realpath(argument.removeprefix("-I").removeprefix("-isystem=")) == headers:
            return arguments
    return ["-isystem", headers, *arguments]
