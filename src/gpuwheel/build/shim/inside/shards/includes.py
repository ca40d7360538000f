"""Find the project's own headers that a compile may read, without running a compiler.

This reads `#include` lines as text, so it is only a hint. Nothing that is cached rests on it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from gpuwheel.build.shim.inside.shards.notes import Notebook

_DIRECTORY_OPTION = re.compile(
    r"(?:-I|-isystem|-iquote|--(?:system-)?include(?:-path)?(?==))=?(.*)"
)
_INCLUDE_LINE = re.compile(rb'^[ \t]*#[ \t]*(?:include|embed)[ \t]*["<]([^">\n]+)', re.MULTILINE)
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".def", ".ipp")


def include_directories(notebook: Notebook, source: str, arguments: list[str]) -> list[str]:
    """Return the source's directory, and those of the project that the arguments add."""
    directories = [os.path.dirname(source)]
    remaining = iter(arguments)
    for argument in remaining:
        match = _DIRECTORY_OPTION.fullmatch(argument)
        if match:
            directories.append(os.path.abspath(match[1] or next(remaining, ".")))
    own = filter(notebook.is_in_trees, dict.fromkeys(directories))
    return [path for path in own if os.path.isdir(path)]


def generated_headers(notebook: Notebook, directories: list[str]) -> Iterator[str]:
    """Yield the headers that the build has written into these directories.

    Their subdirectories are left out, since a large tree would be walked for every compile.
    """
    for directory in directories:
        try:
            for name in os.listdir(directory):
                path = os.path.join(directory, name)
                if name.endswith(_HEADER_SUFFIXES) and notebook.was_written_by_build(path):
                    yield path
        except OSError:
            continue  # Another step of the build has just removed something.


def files_read(source: str, directories: list[str]) -> Iterator[str]:
    """Yield a source, and then all that it includes from these directories, at any depth."""
    found = {source}
    unread = [source]
    while unread:
        path = unread.pop()
        yield path
        try:
            with open(path, "rb") as file:
                names = _INCLUDE_LINE.findall(file.read())
        except OSError:
            continue
        for name in names:
            for directory in (os.path.dirname(path), *directories):
                header = os.path.normpath(os.path.join(directory, os.fsdecode(name)))
                if header not in found and os.path.isfile(header):
                    found.add(header)
                    unread.append(header)
