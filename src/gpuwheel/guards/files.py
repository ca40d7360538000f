"""List a project's files, and tell from their names what each one is."""

import functools
import hashlib
import logging
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel import backends
from gpuwheel.backends.base.macros import Language
from gpuwheel.project.listing import list_file_names

logger = logging.getLogger(__name__)

TEMPLATE_SUFFIXES = (".in", ".cmake", ".cmakein", ".meson")
"""A file such as config.h.in is a template, from which the build makes config.h."""

_CPLUSPLUS_SUFFIXES = (".cc", ".cp", ".cpp", ".cxx", ".c++", ".cppm", ".ccm", ".cxxm", ".ixx")
_HEADER_SUFFIXES = (
    *(".h", ".hh", ".hp", ".hpp", ".hxx", ".h++", ".cuh"),
    *(".inl", ".inc", ".ipp", ".tpp", ".tcc", ".txx", ".icc", ".cuinl"),
)
_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|setup\.py|pyproject\.toml|meson\.build|Makefile|.*\.(cmake|in|mk)"
)
_VENDORED = re.compile(r"(?i)(third|3rd)[-_]?party|extern(al)?|vendor")


def suffix_of(file_name: str) -> str:
    """Return the suffix that gives a file's language, as in ".cpp" for a.CPP and a.cpp.in."""
    stem, suffix = os.path.splitext(file_name)  # noqa: PTH122 (a Path for each file is too slow)
    if suffix in TEMPLATE_SUFFIXES:
        return suffix_of(stem)
    # Compilers take .C for C++, and Windows ignores the case of every other suffix.
    return ".cpp" if suffix == ".C" else suffix.lower()


def language_of(file_name: str) -> Language | None:
    """Return the language that a file's name implies, or None if it is not a source file."""
    return _language_of_suffix(suffix_of(file_name))


@functools.cache
def _language_of_suffix(suffix: str) -> Language | None:
    if suffix == ".c":
        return "c"
    if suffix in _CPLUSPLUS_SUFFIXES:
        return "c++"
    if suffix in _HEADER_SUFFIXES:
        return "header"
    if any(suffix in backend.macros.device_suffixes for backend in backends.every()):
        return "gpu"
    return None


def is_build_file(file_name: str) -> bool:
    """Say whether a file is one such as CMakeLists.txt, which can decide a build's macros."""
    return bool(_BUILD_FILE.fullmatch(file_name))


@dataclass(frozen=True, kw_only=True)
class ProjectFiles:
    """The files of one project, each as an absolute path with forward slashes."""

    root: Path
    named_directories: tuple[Path, ...]
    """The directories that the user asked about, which is only the root if they named none."""
    everything: tuple[str, ...]
    own_sources: tuple[str, ...]
    """The sources and headers to evaluate. Any other is read only as far as these include it."""

    @functools.cached_property
    def build_files(self) -> list[str]:
        return [path for path in self.everything if is_build_file(path.rpartition("/")[2])]

    def digest(self) -> str:
        """Return a digest of all that can change what `guards` finds in these files."""
        names = [*self.everything, *self.own_sources, *map(str, self.named_directories)]
        digest = hashlib.sha256(os.fsencode("\0".join(names)))
        sources = [path for path in self.everything if language_of(path)]
        # A setup.py may import any module near it, and take its macros from there.
        modules = [path for path in self.everything if path.endswith(".py")]
        for path in [*sources, *self.build_files, *modules]:
            try:
                with open(path, "rb") as file:  # noqa: PTH123
                    content = file.read()
            except OSError as error:
                content = str(error).encode(errors="replace")
            digest.update(b"%d:" % len(content))
            digest.update(content)
        return digest.hexdigest()


def list_files(root: Path, paths: Sequence[Path], leave_out: Collection[Path] = ()) -> ProjectFiles:
    """List a project's files, and those at or under the paths that the user has named."""
    named = {path.resolve() for path in paths} or {root}
    everything: set[str] = set()
    own_sources: set[str] = set()
    for top in named | {root}:
        directory = top if top.is_dir() else top.parent
        names = list_file_names(top, leave_out) if top.is_dir() else [top.name]
        prefix = directory.as_posix().rstrip("/") + "/"
        files = [name for name in names if os.path.isfile(prefix + name)]  # noqa: PTH113
        everything.update(prefix + name for name in files)
        if top in named:
            own_sources.update(prefix + name for name in _own_sources(directory, files))
    return ProjectFiles(
        root=root,
        named_directories=tuple(sorted(path if path.is_dir() else path.parent for path in named)),
        everything=tuple(sorted(everything)),
        own_sources=tuple(sorted(own_sources)),
    )


def _own_sources(top: Path, names: list[str]) -> list[str]:
    """Return the source files that are neither vendored nor in a submodule."""

    @functools.cache
    def is_own(directory: str) -> bool:
        if not directory:
            return True
        parent, _, name = directory.rpartition("/")
        if not is_own(parent):
            return False
        if _VENDORED.fullmatch(name) or (top / directory / ".git").exists():
            logger.debug("Reading %s only as far as the project includes it", top / directory)
            return False
        return True

    return [name for name in names if language_of(name) and is_own(name.rpartition("/")[0])]
