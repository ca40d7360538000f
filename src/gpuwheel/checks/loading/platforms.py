"""What a platform's machines have: libraries, and the symbols of glibc, GCC, Python and PyTorch."""

import functools
from collections.abc import Iterable
from fnmatch import fnmatchcase

from gpuwheel.binaries.facts import Library
from gpuwheel.core.package_data import load_table
from gpuwheel.core.versions import Version

_PACKAGE = "gpuwheel.checks.loading"
_LIBMVEC_SINCE = 24


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def is_platform_library(name: str, user: Library, *, glibc_minor: int | None, musl: bool) -> bool:
    """Say whether the platform of the library `user` always has a library of this name."""
    table = load_table(_PACKAGE, "platforms")
    if user.format == "pe":
        windows = table["windows"]
        return matches_any(_dll_stem(name), windows["system"] + windows["redistributable"])
    if musl:
        return matches_any(name, table["linux"]["musllinux"])
    if name == "libmvec.so.1" and glibc_minor is not None:
        return glibc_minor >= _LIBMVEC_SINCE
    return is_glibc_or_gcc_runtime(name) or matches_any(name, table["linux"]["manylinux"])


def redistributable_dlls() -> list[str]:
    """Name the files of the Microsoft Visual C++ Redistributable."""
    stems = load_table(_PACKAGE, "platforms")["windows"]["redistributable"]
    return [f"{stem}.dll" for stem in stems]


def is_glibc_or_gcc_runtime(name: str) -> bool:
    linux = load_table(_PACKAGE, "platforms")["linux"]
    return matches_any(name, linux["glibc"] + linux["gcc"])


def comes_with_any_driver(name: str, user: Library) -> bool:
    """Say whether a library is installed along with a GPU driver, whoever the vendor is."""
    table = load_table(_PACKAGE, "platforms")
    if user.format == "pe":
        return matches_any(_dll_stem(name), table["windows"]["driver"])
    return matches_any(name, table["linux"]["driver"])


def allowed_symbol_versions(glibc_minor: int) -> dict[str, Version]:
    """Return the newest version of each family, such as GLIBCXX, that manylinux_2_N allows."""
    table = load_table(_PACKAGE, "manylinux")
    tabled_minors = [int(key) for key in table]
    applicable = [minor for minor in tabled_minors if minor <= glibc_minor]
    row = table[str(max(applicable, default=min(tabled_minors)))]
    allowed = {family: Version(text) for family, text in row.items()}
    allowed["GLIBC"] = Version(f"2.{glibc_minor}")
    return allowed


def version_in_glibc(symbol: str) -> str | None:
    """Return the version that added a symbol to glibc, as in GLIBC_2.30, if glibc has it."""
    return _keys_by_symbol("glibc_symbols").get(symbol)


def version_in_gcc_runtime(symbol: str) -> str | None:
    """Return the version that added a symbol to libstdc++ or libgcc_s, if either has it."""
    return _keys_by_symbol("gcc_runtime_symbols").get(symbol)


def pythons_exporting(symbol: str) -> list[Version]:
    """Return those of `known_pythons` that export a symbol on Linux."""
    return [Version(text) for text in _keys_by_symbol("python_symbols").get(symbol, "").split()]


def pytorch_adding(symbol: str) -> Version | None:
    """Return the release that added a function to PyTorch's stable C interface, if one did."""
    release = _keys_by_symbol("pytorch_symbols").get(symbol)
    return Version(release) if release else None


def oldest_known_pytorch() -> Version:
    """Return the oldest release whose functions were read. It stands for all before it too."""
    return min(Version(release) for release in load_table(_PACKAGE, "pytorch_symbols"))


@functools.cache
def known_pythons() -> list[Version]:
    """Return the versions of CPython whose exports are known, from the oldest."""
    return pythons_exporting("Py_Initialize")


@functools.cache
def _keys_by_symbol(table_name: str) -> dict[str, str]:
    table = load_table(_PACKAGE, table_name)
    return {symbol: key for key, symbols in table.items() for symbol in symbols.split()}


def _dll_stem(name: str) -> str:
    return name.lower().removesuffix(".dll").removesuffix(".drv")
