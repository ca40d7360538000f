"""Search a project's CMake files for what its archive cannot show of a distro's build."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.distros.file_lists.fingerprints import build_files

_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_PROJECT = re.compile(r"(?im)^\s*project\s*\(\s*([\w.+-]+)")
_LIBRARY = re.compile(
    r"(?i:add_library)\s*\(\s*(?P<name>[\w.+-]+)(?![\w.+-])"
    r"(?![^)]*\b(IMPORTED|ALIAS|INTERFACE)\b)\s*(?P<kind>(STATIC|SHARED|MODULE|OBJECT)\b)?"
)
_LITERAL_LIB = re.compile(r"""DESTINATION\s+"?(\$\{CMAKE_INSTALL_PREFIX\}/)?lib/?["\s)]""")
_ASKS_FOR_LIBDIR = re.compile(r"CMAKE_INSTALL_(FULL_)?LIBDIR")


@dataclass(frozen=True, kw_only=True)
class CmakeDeclarations:
    """What a project's CMake files say, whichever of them a build reads."""

    libraries: frozenset[str]
    """The names of its own library targets."""
    libraries_of_no_kind: frozenset[str]
    """Those that BUILD_SHARED_LIBS makes static or shared."""
    ignores_libdir: bool
    """Whether it installs into lib/, even where a distro asks for lib64/."""


def read_cmake_declarations(directory: Path) -> CmakeDeclarations:
    """Search all the CMake files under a directory."""
    texts = []
    for name in build_files(directory):
        text = _COMMENT.sub("", (directory / name).read_text("utf-8", errors="replace"))
        project = _PROJECT.search(text)
        texts.append(text.replace("${PROJECT_NAME}", project[1]) if project else text)
    whole = "\n".join(texts)
    targets = list(_LIBRARY.finditer(whole))
    return CmakeDeclarations(
        libraries=frozenset(target["name"] for target in targets),
        libraries_of_no_kind=frozenset(target["name"] for target in targets if not target["kind"]),
        ignores_libdir=bool(_LITERAL_LIB.search(whole)) and not _ASKS_FOR_LIBDIR.search(whole),
    )
