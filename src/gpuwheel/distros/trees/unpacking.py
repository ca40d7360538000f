"""Get the files that a project itself installs out of a wheel, an archive or a distro's packages.

What a later step has added is left out: the libraries that a repair has bundled, gpuwheel's stamp,
byte code, build ids and debug symbols.
"""

import configparser
import contextlib
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.binaries import limits, streams
from gpuwheel.binaries.archives.members import ArchiveMember
from gpuwheel.binaries.artifact import STAMP_NAME, members_of
from gpuwheel.binaries.distribution import Distribution, read_distribution
from gpuwheel.binaries.facts import Library
from gpuwheel.binaries.library import HEAD_BYTES, detect_format, read_library
from gpuwheel.binaries.region import FileRegion
from gpuwheel.checks.library_use import opened_libraries
from gpuwheel.core.errors import CorruptError, Location
from gpuwheel.distros.trees.model import Place

_SITE_PACKAGES = r"(local/)?lib(64)?/(python|pypy)3[\w.]*/(site|dist)-packages/"
# The first that matches a path within the prefix gives its place.
_PLACES_IN_PREFIX: tuple[tuple[str, Place], ...] = (
    (_SITE_PACKAGES, "python"),
    (r"lib64/|lib/\w+-linux-gnu\w*/", "lib"),
    (r"lib/python-exec/[^/]+/", "bin"),  # Gentoo keeps a copy of each script for each Python.
    (r"lib/", "fixed-lib"),
    (r"bin/", "bin"),
    (r"sbin/", "sbin"),
    (r"libexec/", "libexec"),
    (r"include/", "include"),
    (r"share/man/", "man"),
    (r"share/", "data"),
)
_ADDED_BY_DISTROS = re.compile(
    r"usr/(lib/(\.build-id|debug)|src/debug|share/(lintian|python3|bug|doc-base))/.*"
)
_BYTE_CODE = re.compile(r"(.*/)?__pycache__/.*")
_PYTHON_METADATA = re.compile(r"[^/]+\.(dist|egg)-info(/(?P<file>.+))?")
# auditwheel copies libraries into <name>.libs, and moves programs into <name>.scripts.
_BUNDLED_IN_WHEEL = re.compile(r"[^/]+\.libs/.+")
_MOVED_PROGRAM = re.compile(r"[^/]+\.scripts/(?P<name>[^/]+)")
_WHEEL_DATA = re.compile(r"(?P<project>[^/-]+)-[^/]+\.data/(?P<scheme>[^/]+)/(?P<name>.+)")

_Located = tuple[Place, str]


@dataclass(frozen=True)
class InstalledFile:
    """One file or link that a build installs."""

    place: Place
    name: str
    """Its path within the place."""
    is_link: bool = False
    binary: Library | None = None
    """Its facts, if it is a program or a shared object for the host."""

    @property
    def file_name(self) -> str:
        return self.name.rpartition("/")[2]


@dataclass(frozen=True, kw_only=True)
class InstalledFiles:
    """All that one build installs."""

    files: Sequence[InstalledFile]
    named_libraries: frozenset[str] = frozenset()
    """The file names of the libraries that its binaries and its Python code mention."""
    distribution: Distribution | None = None
    """The metadata of its Python package."""


def unpack_wheel(path: Path, is_wanted: Callable[[str], bool] = lambda _: True) -> InstalledFiles:
    """Read a wheel, or those of its files that are wanted, as an installer would lay it out."""
    return _unpack([path], lambda name: _locate_in_wheel(name) if is_wanted(name) else None)


def unpack_archive(path: Path) -> InstalledFiles:
    """Read the archive that `gpuwheel build` makes of a CMake project."""
    return _unpack([path], _locate_in_archive)


def unpack_packages(paths: Sequence[Path]) -> InstalledFiles:
    """Read RPMs, debs, or any archive of a file system's root, such as a Portage image."""
    return _unpack(paths, _locate_in_root)


def _locate_in_wheel(name: str) -> _Located | None:
    if _BUNDLED_IN_WHEEL.fullmatch(name):
        return None
    moved = _MOVED_PROGRAM.fullmatch(name)
    if moved:
        return "bin", moved["name"]
    data = _WHEEL_DATA.fullmatch(name)
    if not data:
        return "python", name
    match data["scheme"]:
        case "scripts":
            return "bin", data["name"]
        case "headers":
            # Which Python this is does not matter, since its version becomes a glob.
            return "include", f"python3.0/{data['project']}/{data['name']}"
        case "data":
            return _locate_in_prefix(data["name"])
        case _:
            return "python", data["name"]


def _locate_in_archive(name: str) -> _Located | None:
    within = name.partition("/")[2]
    if within in ("", STAMP_NAME):
        return None
    if within.startswith("etc/"):
        return "config", within.removeprefix("etc/")
    # The archive's build is told that the directory for libraries is lib.
    place, rest = _locate_in_prefix(within)
    return "lib" if place == "fixed-lib" else place, rest


def _locate_in_root(name: str) -> _Located | None:
    if _ADDED_BY_DISTROS.fullmatch(name):
        return None
    top, _, rest = name.partition("/")
    if top == "usr" and rest:
        return _locate_in_prefix(rest)
    if top == "etc" and rest:
        return "config", rest
    return "root", name


def _locate_in_prefix(name: str) -> _Located:
    for pattern, place in _PLACES_IN_PREFIX:
        match = re.match(pattern, name)
        if match:
            return place, name[match.end() :]
    return "prefix", name


def _unpack(archives: Iterable[Path], locate: Callable[[str], _Located | None]) -> InstalledFiles:
    with tempfile.TemporaryDirectory() as scratch:
        reader = _Reader(Path(scratch))
        for archive in archives:
            for member in members_of(archive):
                located = locate(member.name)
                if not located or _BYTE_CODE.fullmatch(located[1]):
                    continue
                try:
                    reader.add(member, *located)
                except CorruptError as error:
                    raise CorruptError(f"{member.name}: {error}", where=Location(archive)) from None
        return reader.result()


class _Reader:
    """Collect files. Those with code are copied, under numbers, to be searched for libraries."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._files: dict[_Located, InstalledFile] = {}
        self._copied_binaries: list[Library] = []
        self._copies = 0
        self._metadata: dict[str, bytes] = {}

    def add(self, member: ArchiveMember, place: Place, name: str) -> None:
        metadata = _PYTHON_METADATA.fullmatch(name) if place == "python" else None
        if metadata:
            if member.open and metadata["file"] in ("METADATA", "entry_points.txt"):
                content = streams.ChunkReader(member.open()).read(limits.MIB)
                self._metadata[metadata["file"]] = content
            return
        binary = self._read_code(member, name)
        # A wheel has both auditwheel's launcher and the program that this starts.
        if binary or (place, name) not in self._files:
            self._files[place, name] = InstalledFile(place, name, member.open is None, binary)

    def _read_code(self, member: ArchiveMember, name: str) -> Library | None:
        """Copy a file that holds code, and return its facts if it is a binary for the host."""
        if member.open is None:
            return None
        reader = streams.ChunkReader(member.open())
        head = reader.read(HEAD_BYTES)
        is_elf = detect_format(name, head) == "elf"
        if not (is_elf or name.endswith(".py")):
            return None
        self._copies += 1
        copy = self._scratch / f"{self._copies}.{'elf' if is_elf else 'py'}"
        with copy.open("wb") as file:
            file.write(head)
            file.writelines(reader.take(member.size + 1, exact=False))
        if not is_elf:
            return None
        with copy.open("rb") as file:
            binary = read_library(copy.name, "elf", FileRegion.whole(file))
        if not binary.is_host_library or binary.linkage.role == "object":
            return None
        self._copied_binaries.append(binary)
        return replace(binary, path=name)

    def result(self) -> InstalledFiles:
        files = dict(self._files)
        for name in _console_scripts(self._metadata.get("entry_points.txt", b"")):
            files.setdefault(("bin", name), InstalledFile("bin", name))
        metadata = self._metadata.get("METADATA")
        named = opened_libraries(self._scratch, self._copied_binaries, "linux")
        return InstalledFiles(
            files=[files[key] for key in sorted(files)],
            named_libraries=frozenset(named),
            distribution=read_distribution(metadata) if metadata else None,
        )


def _console_scripts(entry_points: bytes) -> list[str]:
    """Name the programs that an installer writes for a package's entry points."""
    parser = configparser.ConfigParser(delimiters=("=",), interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]  # The names keep their case.
    with contextlib.suppress(configparser.Error):
        parser.read_string(entry_points.decode(errors="replace"))
    groups = [group for group in ("console_scripts", "gui_scripts") if parser.has_section(group)]
    return [name for group in groups for name in parser.options(group) if "/" not in name]
