"""Have a compile find the headers of Python packages at a path that names no version of Python.

PyTorch's headers lie under lib/python3.N/site-packages, as do those of NVIDIA's wheels. A header's
path reaches the object through `__FILE__` and debug information, so each Python would get other
bytes from the same code. The build also sees that directory at one fixed path, and this module
points the options for headers there.
"""

from __future__ import annotations

import os
import re

from gpuwheel.build.compilers.inside.commands import expand_response_files

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from typing import Any

SETTING = "site_packages"
"""The key of the shim's settings that holds the directory's `spellings` and its `fixed_path`."""

_HEADER_OPTION = (
    r"-(?:I|isystem|iquote|idirafter|include|imacros)"
    r"|--(?:include-path|system-include|pre-include|include-directory|include)"
)
_HOST_OPTIONS = ("-Xcompiler", "--compiler-options")


def with_fixed_header_paths(arguments: list[str], settings: dict[str, Any]) -> list[str]:
    """Return a compiler's arguments with the headers of site-packages at their fixed path.

    Response files are written out only if something in them has to change. A path in any other
    option stays, since a project that puts one into a macro or an RPATH means that very path.
    """
    site_packages = settings.get(SETTING)
    if not site_packages:
        return arguments
    rewritten = _rewrite_words(arguments, site_packages)
    expanded = expand_response_files(rewritten)
    rewritten_in_full = _rewrite_words(expanded, site_packages)
    return rewritten if rewritten_in_full == expanded else rewritten_in_full


def _rewrite_words(words: list[str], site_packages: dict[str, Any]) -> list[str]:
    rewritten = []
    previous = ""
    for word in words:
        if "site-packages" in word:
            rewritten.append(_rewrite_word(previous, word, site_packages))
        else:
            rewritten.append(word)
        previous = word
    return rewritten


def _rewrite_word(previous: str, word: str, site_packages: dict[str, Any]) -> str:
    """Rewrite one word, which is the value of the option before it or an option of its own."""
    if re.fullmatch(_HEADER_OPTION, previous):
        return _rewrite_paths(word, site_packages)
    if previous in _HOST_OPTIONS:
        return _rewrite_host_options(word, site_packages)
    option, equals, value = word.partition("=")
    if option in _HOST_OPTIONS:
        return option + equals + _rewrite_host_options(value, site_packages)
    match = re.fullmatch(rf"((?:{_HEADER_OPTION})=?)(/.*)", word)
    return match[1] + _rewrite_paths(match[2], site_packages) if match else word


def _rewrite_host_options(options: str, site_packages: dict[str, Any]) -> str:
    """Rewrite the options that nvcc hands to its host compiler, which commas or spaces divide."""
    pieces = re.split(r"([, ]+)", options)
    pieces[::2] = _rewrite_words(pieces[::2], site_packages)
    return "".join(pieces)


def _rewrite_paths(paths: str, site_packages: dict[str, Any]) -> str:
    """Rewrite an option's path, or each of them, since nvcc takes a list with commas."""
    return ",".join(_rewrite_path(path, site_packages) for path in paths.split(","))


def _rewrite_path(path: str, site_packages: dict[str, Any]) -> str:
    for spelling in site_packages["spellings"]:
        if path != spelling and not path.startswith(f"{spelling}/"):
            continue
        within = path.removeprefix(spelling)
        fixed: str = site_packages["fixed_path"] + within
        # By ".." or by a link, a path may lead out of the directory, and so elsewhere from there.
        leads_out = os.path.normpath(f".{within}").split("/")[0] == ".."
        if not leads_out and os.path.exists(fixed):
            return fixed
    return path
