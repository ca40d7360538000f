"""Divide an install tree among Fedora's subpackages, as lines of %files."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Literal

from gpuwheel.distros.package import Package
from gpuwheel.distros.rpm.spelling import rpm_path
from gpuwheel.distros.trees.model import InstalledPath, InstallTree, Place
from gpuwheel.project.pyproject import read_pyproject

Subpackage = Literal["main", "devel", "static", "python"]

_DIRECTORIES: Mapping[Place, str] = {
    "bin": "%{_bindir}",
    "sbin": "%{_sbindir}",
    "lib": "%{_libdir}",
    "fixed-lib": "%{_prefix}/lib",
    "libexec": "%{_libexecdir}",
    "include": "%{_includedir}",
    "data": "%{_datadir}",
    "man": "%{_mandir}",
    "config": "%{_sysconfdir}",
    "python": "%{python3_sitearch}",
    "prefix": "%{_prefix}",
    "root": "",
}
# Other packages own these, and all that lies between them and a listed path.
_SHARED_DIRECTORIES = re.compile(
    r"(cmake|pkgconfig|doc|licenses|applications|metainfo|aclocal|info|pixmaps|profile\.d)"
    r"|(man\w*|locale|icons|mime|bash-completion|zsh|fish|systemd|udev|dbus-1)(/.*)?"
)
_COMPRESSION_SUFFIX = re.compile(r"(\.(gz|bz2|xz|zst))?\*?$")


def file_lines(package: Package, tree: InstallTree, subpackage: Subpackage) -> list[str]:
    """Return the lines of %files for those of a tree's paths that belong in a subpackage."""
    scripts = _python_scripts(package)
    lines: list[str] = []
    for path in tree.paths:
        belongs_in = _subpackage_of(package, path, scripts)
        is_saved = package.has_python and _is_saved_by_macro(path, tree)
        if belongs_in == subpackage and not is_saved and not _is_under_soname(path, tree):
            lines += [*_owned_parents(path), _line(path, tree)]
    return list(dict.fromkeys(lines))


def _subpackage_of(package: Package, path: InstalledPath, scripts: set[str]) -> Subpackage:
    if not package.runs_cmake:
        return "python"
    if package.has_python and path.place == "python":
        return "python"
    if path.place == "bin" and path.name in scripts:
        return "python"
    if path.role == "static-library":
        return "static"
    if path.role in ("header", "library-link", "cmake", "pkg-config"):
        return "devel"
    if path.role == "manual" and path.name.startswith("man3"):
        return "devel"
    return "main"


def _python_scripts(package: Package) -> set[str]:
    """Name the programs that the Python package adds to those of CMake."""
    if package.shape != "cmake-and-python":
        return set()
    return set(read_pyproject(package.directory).table("project", "scripts"))


def _is_saved_by_macro(path: InstalledPath, tree: InstallTree) -> bool:
    """Say whether %pyproject_save_files lists a path, as it does modules and their metadata."""
    top = path.name.partition("/")[0]
    if path.place != "python" or top.endswith((".libs", ".pth")):
        return False
    is_metadata = top.endswith((".dist-info", ".egg-info")) or top == "__pycache__"
    return is_metadata or top.partition(".")[0] in tree.modules


def _is_under_soname(path: InstalledPath, tree: InstallTree) -> bool:
    """Say whether the line for a library's soname covers a path."""
    has_soname_line = any(other.name == path.soname for other in tree.of("library"))
    return has_soname_line and path.name.startswith(f"{path.soname}.")


def _line(path: InstalledPath, tree: InstallTree) -> str:
    directory = _DIRECTORIES[path.place]
    if path.place == "python" and not has_compiled_python(tree):
        directory = "%{python3_sitelib}"

    if path.role == "library" and path.name.removesuffix("*") == path.soname:
        if path.soname.endswith(".so"):
            return rpm_path(directory, path.soname)
        # The guidelines forbid libfoo.so.*, which would hide a change of the soname.
        return rpm_path(directory, path.soname, "{,.*}")
    if path.role == "manual" and not path.is_directory:
        # rpm chooses how manuals are compressed.
        return rpm_path(directory, _COMPRESSION_SUFFIX.sub("", path.name, count=1), "*")

    line = rpm_path(directory, path.name, "/" if path.is_directory else "")
    if path.place == "config":
        return f"%config(noreplace) {line}"
    if path.role == "document":
        return f"%doc {line}"
    if path.place == "data" and fnmatchcase(path.name, "locale/*/*"):
        return f"%lang({path.name.split('/')[1]}) {line}"
    return line


def _owned_parents(path: InstalledPath) -> Iterator[str]:
    """Give a %dir line for each of the project's own directories above a path."""
    if path.place in ("python", "prefix", "root"):
        return
    for parent in reversed(PurePosixPath(path.name).parents[:-1]):
        if not _SHARED_DIRECTORIES.fullmatch(str(parent)):
            yield f"%dir {rpm_path(_DIRECTORIES[path.place], str(parent))}"


def has_compiled_python(tree: InstallTree) -> bool:
    """Say whether the Python package holds compiled code, and so is not `noarch`."""
    return bool(tree.extension_modules or tree.python_libraries)
