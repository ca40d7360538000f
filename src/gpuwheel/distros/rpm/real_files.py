"""Take Fedora's macros from a directory that the user names, for rpmbuild on Debian.

Only the packages of macros are taken. The rest of a Fedora system's /usr/lib/rpm is rpm itself,
whose programs need Fedora's libraries.
"""

import logging
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.text import comma_list

logger = logging.getLogger(__name__)

# For each of Fedora's packages, the files below /usr/lib/rpm without which no spec of ours builds.
_REQUIRED_FILES = {
    "redhat-rpm-config": (
        "redhat/macros",
        "redhat/rpmrc",
        "redhat/brp-mangle-shebangs",
        "redhat/redhat-hardened-cc1",
        "macros.d/macros.rpmautospec",
        "macros.d/macros.vpath",
    ),
    "cmake-rpm-macros": ("macros.d/macros.cmake",),
    "pyproject-rpm-macros": ("macros.d/macros.pyproject", "redhat/pyproject_wheel.py"),
    "python-rpm-macros": ("macros.d/macros.python", "redhat/import_all_modules.py"),
    "python-srpm-macros": ("macros.d/macros.python-srpm", "lua/fedora/srpm/python.lua"),
    "python3-rpm-macros": ("macros.d/macros.python3",),
    "python3-rpm-generators": ("fileattrs/pythondist.attr", "pythondistdeps.py"),
    "rocm-rpm-macros": ("macros.d/macros.rocm",),
}
_TAKEN = (
    *("redhat/*", "macros.d/macros.*", "lua/fedora/**/*.lua"),
    *("fileattrs/cmake.attr", "fileattrs/libsymlink.attr", "fileattrs/python*.attr"),
    *("cmake.prov", "cmake.req", "python*.py"),
)
# These run add-determinism, which Debian lacks.
_LEFT_OUT = "macros.d/macros.build-reproducibility*"

# Fedora's source packages, and where their specs install each kind of file. The first match counts.
_SOURCE_PACKAGES = (
    *("redhat-rpm-config", "cmake", "pyproject-rpm-macros", "python-rpm-macros"),
    *("python-rpm-generators", "rocm-rpm-macros"),
)
_INSTALLED_INTO = {
    "macros.*": "macros.d",
    "*.attr": "fileattrs",
    "common.lua": "lua/fedora",
    "python.lua": "lua/fedora/srpm",
    "cmake.*": ".",
    "python*.py": ".",
    "*": "redhat",
}

WHERE_TO_GET_FILES = (
    "Name a copy of /usr/lib/rpm from a Fedora system that has these packages, or a directory "
    f"into which their RPMs are unpacked: {comma_list(_REQUIRED_FILES)}. A directory with Git "
    "checkouts of their source packages serves too."
)


def copy_real_macros(directory: Path, target: Path) -> None:
    """Copy Fedora's macros and their scripts into `target`, laid out as /usr/lib/rpm is."""
    if not directory.is_dir():
        message = "this is not a directory"
        raise InputError(message, tip=WHERE_TO_GET_FILES, where=Location(directory))
    files = _find_files(directory)
    _refuse_incomplete(directory, files)
    logger.debug("taking %d of Fedora's files from %s", len(files), directory)
    for name, path in files.items():
        copy = target / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
        # A checkout, or a copy through a zip file, has lost the scripts' modes.
        copy.chmod(0o755 if copy.read_bytes().startswith(b"#!") else 0o644)


def default_gpus(directory: Path) -> list[str]:
    """Read the processors of %rocm_gpu_list_default. There are none if the directory lacks it."""
    path = _find_files(directory).get("macros.d/macros.rocm")
    text = path.read_text("utf-8", errors="replace") if path else ""
    definition = re.search(r"(?m)^%rocm_gpu_list_default\s(.*)", text)
    return re.findall(r"gfx[\w-]+", definition[1]) if definition else []


def _find_files(directory: Path) -> dict[str, Path]:
    """Return the files to take, by the paths that they have below /usr/lib/rpm."""
    return dict(_installed_files(directory)) or dict(_source_files(directory))


def _installed_files(directory: Path) -> Iterator[tuple[str, Path]]:
    """Find the files in a copy of /usr/lib/rpm, or below the root of a system."""
    root = directory / "usr/lib/rpm"
    if not root.is_dir():
        root = directory
    for pattern in _TAKEN:
        for path in sorted(root.glob(pattern)):
            if path.is_file() and not path.match(_LEFT_OUT):
                yield path.relative_to(root).as_posix(), path


def _source_files(directory: Path) -> Iterator[tuple[str, Path]]:
    """Find the files in checkouts of the source packages, and name each as it is installed."""
    for package in _SOURCE_PACKAGES:
        # Some collections sort the checkouts by their first letter.
        for checkout in (directory / package, directory / package[0] / package):
            for path in sorted(checkout.glob("*")):
                if not path.is_file() or path.suffix in (".spec", ".patch"):
                    continue
                into = next(into for kind, into in _INSTALLED_INTO.items() if path.match(kind))
                yield str(PurePosixPath(into, path.name.removesuffix(".in"))), path


def _refuse_incomplete(directory: Path, files: dict[str, Path]) -> None:
    """Raise, naming each package that the directory lacks and one file that shows it."""
    lacking = []
    for package, names in _REQUIRED_FILES.items():
        missing = [name for name in names if name not in files]
        if missing:
            lacking.append(f"{package} ({missing[0]})")
    if not lacking:
        return
    if len(lacking) == len(_REQUIRED_FILES):
        message = "this directory holds none of Fedora's macros"
    else:
        message = f"this directory lacks Fedora's {comma_list(lacking)}"
    raise InputError(message, tip=WHERE_TO_GET_FILES, where=Location(directory))
