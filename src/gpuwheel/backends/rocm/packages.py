"""Which library files are ROCm's, and which of AMD's wheels supplies each, from libraries.toml."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from packaging.specifiers import SpecifierSet

from gpuwheel.backends.base.packages import VendorPackage
from gpuwheel.core.library_names import LibraryName
from gpuwheel.core.package_data import load_table

# Users require this package, whose extras choose among the wheels that hold the libraries.
_SELECTOR = "rocm"


def _table() -> dict[str, Any]:
    return load_table("gpuwheel.backends.rocm", "libraries")


def library_stems() -> list[str]:
    """Return patterns for the stems of ROCm's libraries, in the case that their files have."""
    stems = list(_table()["others"])
    for row in _table()["wheels"].values():
        stems += row["stems"]
    return stems


def rocblas_users() -> dict[str, list[str]]:
    """Return the stems of the libraries that link rocBLAS, grouped as libraries.toml explains."""
    users: dict[str, list[str]] = _table()["rocblas-users"]
    return users


def is_rocm_library(file_name: str) -> bool:
    """Say whether a file is one of ROCm's libraries."""
    return _matches_any(file_name, library_stems())


def packages_of(file_name: str) -> list[VendorPackage]:
    """Return the wheel that holds a library, and the package `rocm` through which it is required.

    The number in a file's name does not follow the version of the wheel, so no version is excluded.
    """
    subdirectory = "bin" if file_name.lower().endswith(".dll") else "lib"
    for wheel, row in _table()["wheels"].items():
        if _matches_any(file_name, row["stems"]):
            directories = (f"{row['directory']}/{subdirectory}",)
            return [
                VendorPackage(name=name, versions=SpecifierSet(), directories=directories)
                for name in (wheel, _SELECTOR)
            ]
    return []


def _matches_any(file_name: str, patterns: Iterable[str]) -> bool:
    stem = LibraryName.of(file_name).stem
    # A name that is not a library's, such as a Python module's, is its own stem.
    if stem == file_name.lower():
        return False
    return any(fnmatchcase(stem, pattern.lower()) for pattern in patterns)
