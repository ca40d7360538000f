"""List a project's files, and tell from their names what each one is."""

import functools
import hashlib
import logging
import os
import re
import stat
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from gpuwheel import backends
from gpuwheel.backends.base.macros import Language
from gpuwheel.project.file_index import FileIndex
from gpuwheel.project.listing import FileStatuses, list_file_statuses
from gpuwheel.project.reading import hash_file
from gpuwheel.project.snapshot import Snapshot, SnapshotCopy

logger = logging.getLogger(__name__)

TEMPLATE_SUFFIXES = (".in", ".cmake", ".cmakein", ".meson")
"""A file such as config.h.in is a template, from which the build makes config.h."""

_CPLUSPLUS_SUFFIXES = (".cc", ".cp", ".cpp", ".cxx", ".c++", ".cppm", ".ccm", ".cxxm", ".ixx")
_HEADER_SUFFIXES = (
    *(".h", ".hh", ".hp", ".hpp", ".hxx", ".h++", ".cuh"),
    *(".inl", ".inc", ".ipp", ".tpp", ".tcc", ".txx", ".icc", ".cuinl"),
)
_BUILD_FILE_NAMES = {"CMakeLists.txt", "setup.py", "pyproject.toml", "meson.build", "Makefile"}
_BUILD_FILE_SUFFIXES = (".cmake", ".in", ".mk")
_VENDORED = re.compile(r"(?i)(third|3rd)[-_]?party|extern(al)?|vendor")

# A run asks several times, and once more for each cell that it builds.
_DIGESTS_OF_SNAPSHOTS: WeakKeyDictionary[SnapshotCopy, str] = WeakKeyDictionary()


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


def _sources_among(paths: Iterable[str]) -> list[str]:
    """Return the paths that have a language. This is for long lists, of few distinct suffixes."""
    is_source_by_suffix: dict[str, bool] = {}
    sources = []
    for path in paths:
        stem, _, suffix = path.rpartition(".")
        is_source = is_source_by_suffix.get(suffix)
        if is_source is None or stem[-1:] in "/.":
            is_source = language_of(path) is not None
            # The last suffix decides, except in a template and in a name that starts with it.
            if f".{suffix}" not in TEMPLATE_SUFFIXES and stem[-1:] not in "/.":
                is_source_by_suffix[suffix] = is_source
        if is_source:
            sources.append(path)
    return sources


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
    return file_name in _BUILD_FILE_NAMES or file_name.endswith(_BUILD_FILE_SUFFIXES)


def build_files_among(paths: Iterable[str]) -> list[str]:
    """Return those of some paths that are of build files."""
    endings = (*_BUILD_FILE_NAMES, *_BUILD_FILE_SUFFIXES)
    likely = [path for path in paths if path.endswith(endings)]
    return [path for path in likely if is_build_file(path.rpartition("/")[2])]


@dataclass(frozen=True, kw_only=True)
class ProjectFiles:
    """The files of one project, each as an absolute path with forward slashes."""

    root: Path
    named_directories: tuple[Path, ...]
    """The directories that the user asked about, which is only the root if they named none."""
    everything: tuple[str, ...]
    sources: tuple[str, ...]
    """All the sources and headers."""
    own_sources: tuple[str, ...]
    """The sources and headers to evaluate. Any other is read only as far as these include it."""
    statuses: FileStatuses
    """What `lstat` said of the files under the root, by their paths relative to it."""

    @functools.cached_property
    def build_files(self) -> list[str]:
        return build_files_among(self.everything)

    @functools.cached_property
    def modules(self) -> list[str]:
        """The Python files. A setup.py may import any of them, and take its macros from there."""
        return [path for path in self.everything if path.endswith(".py")]

    def digest(self, index: FileIndex | None = None) -> str:
        """Return a digest of all that can change what `guards` finds in these files."""
        prefix = _prefix_of(self.root)
        hashes = []
        for path in self._read_by_guards():
            name = path.removeprefix(prefix)
            status = self.statuses.get(name)
            if index and status and stat.S_ISREG(status.st_mode):
                hashes.append(index.find(name, status) or _read_hash(path, name, index))
            else:
                hashes.append(_read_hash(path, name, None))
        if index:
            index.save(self.statuses)
        return self._digest_with(hashes)

    def digest_as_in(self, snapshot: Snapshot) -> str:
        """Return what `digest` would have given when a snapshot of the root was taken."""
        prefix = _prefix_of(self.root)
        hashes = []
        for path in self._read_by_guards():
            name = path.removeprefix(prefix)
            content = snapshot.contents.get(name)
            # A link may lead to an ignored file, which the guards read and a snapshot lacks.
            hashes.append(
                content[0] if isinstance(content, tuple) else _read_hash(path, name, None)
            )
        return self._digest_with(hashes)

    def _read_by_guards(self) -> list[str]:
        return [*self.sources, *self.build_files, *self.modules]

    def _digest_with(self, hashes: list[str]) -> str:
        parts = [self.everything, self.own_sources, map(str, self.named_directories), hashes]
        text = "\0\0".join("\0".join(part) for part in parts)
        return hashlib.sha256(os.fsencode(text)).hexdigest()


def _read_hash(path: str, name: str, index: FileIndex | None) -> str:
    """Return a file's hash or, if it cannot be read, the reason."""
    try:
        file = hash_file(path)
    except OSError as error:
        return str(error)
    if index:
        index.note(name, file)
    return file.sha256


def list_files(
    root: Path, paths: Sequence[Path], leave_out: Collection[Path] = (), *, use_cache: bool = False
) -> ProjectFiles:
    """List a project's files, and those at or under the paths that the user has named."""
    named = {path.resolve() for path in paths} or {root}
    listings: dict[Path, FileStatuses] = {}
    for top in named | {root}:
        if top.is_dir():
            listings[top] = list_file_statuses(top, leave_out, use_cache=use_cache)
        else:
            listings[top] = {top.name: top.lstat()}
    return _project_files(root, named, listings)


def digest_of_snapshot(snapshot: Snapshot) -> str:
    """Return the digest that a project's `ProjectFiles` had when a snapshot of it was taken."""
    if snapshot.copy not in _DIGESTS_OF_SNAPSHOTS:
        root = snapshot.copy.project
        files = _project_files(root, {root}, {root: snapshot.listing.statuses})
        _DIGESTS_OF_SNAPSHOTS[snapshot.copy] = files.digest_as_in(snapshot)
    return _DIGESTS_OF_SNAPSHOTS[snapshot.copy]


def _project_files(
    root: Path, named: set[Path], listings: Mapping[Path, FileStatuses]
) -> ProjectFiles:
    everything: list[str] = []
    sources: list[str] = []
    own_sources: list[str] = []
    for top, statuses in listings.items():
        directory = top if top.is_dir() else top.parent
        prefix = _prefix_of(directory)
        files = [
            prefix + name
            for name, status in statuses.items()
            if stat.S_ISREG(status.st_mode) or os.path.isfile(prefix + name)  # noqa: PTH113
        ]
        files.sort()
        everything += files
        sources_here = _sources_among(files)
        sources += sources_here
        if top in named:
            own_sources += _own_sources(directory, sources_here)
    return ProjectFiles(
        root=root,
        named_directories=tuple(sorted(path if path.is_dir() else path.parent for path in named)),
        everything=_sorted_once_each(everything),
        sources=_sorted_once_each(sources),
        own_sources=_sorted_once_each(own_sources),
        statuses=listings[root],
    )


def _sorted_once_each(paths: list[str]) -> tuple[str, ...]:
    # Unlike a set, this keeps the order, and sorting what is nearly in order is quick.
    return tuple(sorted(dict.fromkeys(paths)))


def _prefix_of(directory: Path) -> str:
    return directory.as_posix().rstrip("/") + "/"


def _own_sources(top: Path, sources: list[str]) -> list[str]:
    """Return those of the sources under `top` that are neither vendored nor in a submodule."""
    top_directory = top.as_posix().rstrip("/")

    @functools.cache
    def is_own(directory: str) -> bool:
        if directory == top_directory:
            return True
        parent, _, name = directory.rpartition("/")
        if not is_own(parent):
            return False
        if _VENDORED.fullmatch(name) or os.path.exists(f"{directory}/.git"):  # noqa: PTH110
            logger.debug("Reading %s only as far as the project includes it", directory)
            return False
        return True

    return [path for path in sources if is_own(path.rpartition("/")[0])]
