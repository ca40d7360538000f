"""Look in a project's build files for habits that a spec has to undo.

A match is only a hint. What the spec does about each is harmless where the hint is wrong.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|.+\.cmake|(setup|build)\w*\.py|pyproject\.toml|meson\.build|Makefile"
)
_STRIP_FLAG = re.compile(r"""link.*['"](-Wl,)?(-s|--strip-all)['"]""", re.IGNORECASE)
_RUN_PATH = re.compile(r"rpath|runtime_library_dirs", re.IGNORECASE)
_DOCUMENT_DIRECTORY = re.compile(r"DOCDIR|TYPE\s+DOC|/(doc|licenses)/|rocm_create_package")


@dataclass(frozen=True, kw_only=True)
class BuildHabits:
    """What a build does that Fedora's does not want."""

    strips_in_setup_py: bool
    """Whether setup.py has the linker strip, which leaves rpm no debug information."""
    sets_run_paths: bool
    installs_documents: bool
    """Whether it installs its README or its licence, which the spec would install too."""

    @classmethod
    def of(cls, directory: Path, settings: str) -> Self:
        """Read a project's build files. `settings` is what the matrix passes to them, as text."""
        texts = {
            path.relative_to(directory).as_posix(): path.read_text("latin-1")
            for path in directory.rglob("*")
            if _BUILD_FILE.fullmatch(path.name) and path.is_file() and not path.is_symlink()
        }
        return cls(
            strips_in_setup_py=bool(_STRIP_FLAG.search(texts.get("setup.py", ""))),
            sets_run_paths=any(map(_RUN_PATH.search, [settings, *texts.values()])),
            installs_documents=any(map(_DOCUMENT_DIRECTORY.search, texts.values())),
        )
