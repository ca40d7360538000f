"""Guess from a project's sources which of a vendor's libraries it opens, for want of a build."""

import re
from pathlib import Path

from gpuwheel import backends
from gpuwheel.project.init.sources import is_auxiliary

_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".h", ".hpp", ".cuh", ".rs")
_FILE_NAME = re.compile(r'"(lib[\w+-]+\.so(?:\.[0-9]+)?)', re.ASCII)
# As in LIBRARY_FILE("cublas"), where a macro adds what each system puts around the name.
_STEM_IN_MACRO = re.compile(r'\b[A-Z_]*(?:LIB|FILE|DSO)[A-Z_]*\("(\w+)"', re.ASCII)


def named_libraries(directory: Path, backend: str) -> list[str]:
    """List the back end's libraries whose file names the compiled sources hold as strings."""
    if not backends.get(backend).has_gpu:
        return []
    names: set[str] = set()
    for path in directory.rglob("*"):
        if path.suffix not in _SOURCE_SUFFIXES or path.is_symlink() or not path.is_file():
            continue
        if not is_auxiliary(path.relative_to(directory)):
            text = path.read_text("latin-1")
            names.update(_FILE_NAME.findall(text))
            names.update(f"lib{stem}.so" for stem in _STEM_IN_MACRO.findall(text))
    return sorted(filter(backends.get(backend).libraries.is_vendor_library, names))
