"""What each CUDA release supports and needs, and which libraries it has.

The facts are in toolkits.toml and libraries.toml, which also say where they come from.
"""

import functools
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, get_args

from gpuwheel.core.library_names import LibraryName
from gpuwheel.core.package_data import load_table
from gpuwheel.core.platforms import Os
from gpuwheel.core.versions import Version

# From this major release on, NVIDIA's wheels drop "-cu12" from their names and share a directory.
_FIRST_WITH_UNIFIED_WHEELS = 13
# PTX 9.0 came with CUDA 13.0, and the two have counted in step since PTX 8.0.
_CUDA_MAJOR_MINUS_PTX_MAJOR = 4


def toolkit_table() -> dict[str, Any]:
    """Return toolkits.toml as it is written."""
    return load_table("gpuwheel.backends.cuda", "toolkits")


def library_table() -> dict[str, Any]:
    """Return libraries.toml as it is written."""
    return load_table("gpuwheel.backends.cuda", "libraries")


@dataclass(frozen=True, kw_only=True)
class CudaRelease:
    """One release of the CUDA toolkit, such as 12.8."""

    version: Version
    gcc: int
    """The newest major version of gcc that its nvcc accepts."""
    clang: int
    """The newest major version of clang that its nvcc accepts."""
    msvc: range
    """The values of _MSC_VER that its nvcc accepts."""
    ptx_drivers: dict[Os, Version]
    """The minimum driver version that can compile its PTX, where that is known."""


@functools.cache
def releases() -> dict[Version, CudaRelease]:
    """Return every release in the tables, by its version."""
    known = {}
    for name, row in toolkit_table()["toolkits"].items():
        oldest_msvc, newest_msvc = row["msvc"]
        known[Version(name)] = CudaRelease(
            version=Version(name),
            gcc=row["gcc"],
            clang=row["clang"],
            msvc=range(oldest_msvc, newest_msvc + 1),
            ptx_drivers={os: Version(row[os]) for os in get_args(Os) if os in row},
        )
    return known


@dataclass(frozen=True)
class TargetLifespan:
    """The releases that can compile a target."""

    first: Version
    last: Version | None
    """None if the newest release still can."""


@functools.cache
def target_lifespans() -> dict[str, TargetLifespan]:
    """Return the lifespan of every target, by its number and suffix, as in "90a"."""
    lifespans = {}
    for row in toolkit_table()["targets"]:
        last = Version(row["last"]) if "last" in row else None
        for arch in row["names"]:
            lifespans[arch] = TargetLifespan(Version(row["first"]), last)
    return lifespans


@functools.cache
def minimum_driver(toolkit: Version, os: Os, *, jit: bool) -> Version | None:
    """Return the oldest driver that runs a toolkit's SASS or, with `jit`, compiles its PTX.

    SASS runs on any driver of the same major version, but PTX needs a driver at least as new as
    the toolkit. For a toolkit beyond the tables this gives the last known minimum, which is still
    a lower bound.
    """
    minimums = []
    for major, row in toolkit_table()["majors"].items():
        if int(major) <= toolkit.major:
            minimums.append(Version(row[os]))
    if jit:
        for release in releases().values():
            if release.version <= toolkit.release and os in release.ptx_drivers:
                minimums.append(release.ptx_drivers[os])
    return max(minimums, default=None)


def driver_series(toolkit: Version, os: Os) -> Version:
    """Return the series of the driver that came with a release from 11.1 on, as in 550.

    For a release beyond the tables this gives the last known series, which is a lower bound.
    """
    older = toolkit_table()["older-drivers"].get(str(toolkit.release))
    driver = Version(older[os]) if older else minimum_driver(toolkit, os, jit=True)
    if driver is None:
        raise LookupError(f"no driver is tabled for CUDA {toolkit}")
    return Version(str(driver.major))


def minimum_driver_for_zstd() -> Version:
    """Return the oldest driver that reads device code compressed with zstd (second-hand)."""
    return Version(toolkit_table()["zstd-driver"])


@functools.cache
def release_of_ptx(ptx_version: Version) -> Version:
    """Return the oldest CUDA release that writes this version of PTX."""
    rows = toolkit_table()["toolkits"].items()
    known = sorted((Version(row["ptx"]), Version(name)) for name, row in rows if "ptx" in row)
    oldest_ptx = known[0][0]
    if ptx_version >= oldest_ptx:
        for written_ptx, release in known:
            if written_ptx >= ptx_version:
                return release
    return Version(f"{ptx_version.major + _CUDA_MAJOR_MINUS_PTX_MAJOR}.{ptx_version.minor}")


@dataclass(frozen=True, kw_only=True)
class CudaLibrary:
    """One of NVIDIA's libraries, and the wheel in which NVIDIA publishes it.

    libraries.toml describes the fields.
    """

    name: str
    stems: tuple[str, ...]
    conda: str
    wheel: str
    directories: tuple[str, ...]
    numbers: dict[int, int]
    majors: tuple[int, ...]
    is_separate: bool
    first_release: Version | None
    first_number: int
    fixed_number: int | None
    is_linux_only: bool
    follows_toolkit: bool

    @property
    def is_numbered_by_toolkit(self) -> bool:
        """Whether the number in its file's name tells which CUDA it belongs to."""
        return not self.is_separate and self.fixed_number is None

    def number(self, cuda_major: int) -> int | None:
        """Return the library's own major version in that CUDA release, if it is known."""
        if self.numbers:
            return self.numbers.get(cuda_major)
        return cuda_major if self.is_numbered_by_toolkit else None

    def has_wheel(self, cuda_major: int, os: Os) -> bool:
        """Say whether NVIDIA publishes it for that CUDA. CUB, which is only headers, has none."""
        newest_tabled = max(int(major) for major in toolkit_table()["majors"])
        is_published = min(cuda_major, newest_tabled) in self.majors
        return bool(self.wheel) and is_published and (os == "linux" or not self.is_linux_only)

    def wheel_name(self, cuda_major: int) -> str:
        """Return the name of NVIDIA's wheel for that CUDA release."""
        if "{major}" in self.wheel:
            return self.wheel.format(major=cuda_major)
        if self.is_separate or cuda_major < _FIRST_WITH_UNIFIED_WHEELS:
            return f"{self.wheel}-cu{cuda_major}"
        return self.wheel

    def requirement(self, cuda_major: int) -> str:
        """Return the requirement on NVIDIA's wheel, bounded only by its major version."""
        name = self.wheel_name(cuda_major)
        number = self.number(cuda_major)
        return f"{name}>={number},<{number + 1}" if number else name

    def installed_at(self, cuda_major: int, os: Os = "linux") -> tuple[str, ...]:
        """Return the directories that may hold the library, relative to site-packages."""
        if not self.is_separate and cuda_major >= _FIRST_WITH_UNIFIED_WHEELS:
            subdirectory = "bin/x86_64" if os == "windows" else "lib"
            return (f"nvidia/cu{cuda_major}/{subdirectory}",)
        directories = [directory.format(major=cuda_major) for directory in self.directories]
        if os == "windows":
            directories = [re.sub(r"/lib(64)?$", "/bin", directory) for directory in directories]
        return tuple(directories)


@functools.cache
def all_libraries() -> dict[str, CudaLibrary]:
    """Return every library of NVIDIA's that is in the table, by its name there."""
    toolkit_majors = [int(major) for major in toolkit_table()["majors"]]
    libraries = {}
    for name, row in library_table()["libraries"].items():
        first = row.get("since", min(toolkit_majors))
        last = row.get("until", max(toolkit_majors))
        libraries[name] = CudaLibrary(
            name=name,
            stems=tuple(row["stems"]),
            conda=row.get("conda", ""),
            wheel=row["wheel"],
            directories=tuple(row["directories"]),
            numbers={int(major): number for major, number in row.get("numbers", {}).items()},
            majors=tuple(range(first, last + 1)),
            is_separate=row.get("separate", False),
            first_release=Version(row["first-release"]) if "first-release" in row else None,
            first_number=row.get("first-number", 0),
            fixed_number=row.get("fixed-number"),
            is_linux_only=row.get("linux-only", False),
            follows_toolkit=row.get("follows-toolkit", False),
        )
    return libraries


@functools.cache
def cuda_libraries() -> dict[str, CudaLibrary]:
    """Return the libraries that a toolchain can have, by their names in `[project] libraries`."""
    return {name: library for name, library in all_libraries().items() if library.conda}


def toolkit_parts(version: Version | None, os: Os) -> list[str]:
    """Name the libraries that NVIDIA's installer has, which leaves out cuDNN and its like."""
    names = []
    for name, library in cuda_libraries().items():
        is_too_new = version and library.first_release and version < library.first_release
        is_for_other_os = library.is_linux_only and os != "linux"
        if not (library.is_separate or is_too_new or is_for_other_os):
            names.append(name)
    return names


@functools.lru_cache(maxsize=4096)
def cuda_libraries_of(file_name: str) -> tuple[CudaLibrary, ...]:
    """Return the rows of the table that have a shared library's file, the usual one first."""
    stem = library_stem(file_name)
    return tuple(
        library
        for library in all_libraries().values()
        if any(fnmatchcase(stem, pattern.lower()) for pattern in library.stems)
    )


def cuda_library_of(file_name: str) -> CudaLibrary | None:
    """Return the library that a shared library's file belongs to, if it is one of NVIDIA's."""
    libraries = cuda_libraries_of(file_name)
    return libraries[0] if libraries else None


def library_stem(file_name: str) -> str:
    """Return a library's stem, or "" if the name is not a library's, as a Python module's is not.

    This also reads the name of CUPTI's DLL, which has a dotted version: cupti64_2024.1.1.dll.
    """
    stem = LibraryName.of(file_name).stem
    if stem == file_name.lower():
        return ""
    return re.sub(r"64_[0-9.]+$", "", stem)


def driver_stems() -> list[str]:
    """Return patterns for the stems of the libraries that belong to the driver."""
    return [stem for stems in library_table()["driver"].values() for stem in stems]
