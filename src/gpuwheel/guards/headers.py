"""Say what a header from outside the project does to the toolkits' version macros.

Such headers are never read. A macro such as CUDA_VERSION exists only once a header has defined it,
and testing it too early is a common way to compile an operation out by mistake. Each back end
lists its version macros and their headers.
"""

import fnmatch
import functools
import re
from collections.abc import Iterable
from typing import Literal

from gpuwheel import backends
from gpuwheel.backends.base.macros import VersionMacro

HeaderEffect = Literal["defines", "may define"]

# Headers of the C library, the operating system and the compiler. None defines a version macro.
_SYSTEM_HEADERS = (
    *("assert.h", "complex.h", "ctype.h", "errno.h", "fenv.h", "float.h", "inttypes.h"),
    *("limits.h", "locale.h", "math.h", "setjmp.h", "signal.h", "stdalign.h", "stdarg.h"),
    *("stdatomic.h", "stdbool.h", "stddef.h", "stdint.h", "stdio.h", "stdlib.h", "string.h"),
    *("threads.h", "time.h", "wchar.h"),
    *("dlfcn.h", "fcntl.h", "malloc.h", "pthread.h", "unistd.h", "sys/*.h", "windows.h"),
    *("omp.h", "*mmintrin.h", "intrin.h", "arm_neon.h", "Python.h"),
)


@functools.cache
def version_macros() -> dict[str, VersionMacro]:
    """Return the version macros of every back end, by name."""
    macros: dict[str, VersionMacro] = {}
    for backend in backends.every():
        macros.update(backend.macros.version_macros())
    return macros


@functools.cache
def version_macros_of(backend: str) -> frozenset[str]:
    """Return the names of one back end's version macros."""
    return frozenset(backends.get(backend).macros.version_macros())


@functools.cache
def effects_of(header: str) -> dict[str, HeaderEffect]:
    """Return the version macros that including this header defines, or may define."""
    effects: dict[str, HeaderEffect] = {}
    for name, macro in version_macros().items():
        if _matches_any(header, macro.defined_by):
            effects[name] = "defines"
        elif not _is_fully_known(header):
            effects[name] = "may define"
    return effects


def is_system_or_toolkit_header(header: str) -> bool:
    """Say whether a header is known to come from outside the project."""
    return _is_fully_known(header) or "defines" in effects_of(header).values()


@functools.cache
def _is_fully_known(header: str) -> bool:
    """Say whether a header is known to define no version macro but those that list it."""
    # The headers of the C++ library, such as <vector>, have neither a suffix nor a directory.
    if header and "." not in header and "/" not in header:
        return True
    patterns = list(_SYSTEM_HEADERS)
    for backend in backends.every():
        patterns += backend.macros.fully_known_headers()
    return _matches_any(header, patterns)


def _matches_any(header: str, patterns: Iterable[str]) -> bool:
    return bool(_as_one_pattern(tuple(patterns)).match(header))


@functools.cache
def _as_one_pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(glob) for glob in globs) or "(?!)")
