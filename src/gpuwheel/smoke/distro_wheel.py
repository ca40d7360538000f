"""Repack a distro's packages as one wheel, so that a kit can install and test them anywhere.

The wheel holds what the packages put into site-packages, and their shared libraries.
"""

import email
import logging
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuwheel.binaries.artifact import members_of, read_artifact
from gpuwheel.binaries.facts import DISTRO_SITE_PACKAGES
from gpuwheel.core.cache import cache_dir
from gpuwheel.core.files import atomic_write, file_lock
from gpuwheel.wheelhouse.directories import Artifact

logger = logging.getLogger(__name__)

LIBRARY_DIRECTORY = "_distro_libraries"
"""The directory of the wheel that holds the shared libraries, each under its SONAME."""

_IN_SITE_PACKAGES = re.compile(rf"{DISTRO_SITE_PACKAGES}/(?P<path>.+)")
# pip needs metadata even for packages that hold only a C library.
_PLACEHOLDER_METADATA = {
    "payload-0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: payload\nVersion: 0\n",
    "payload-0.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
}


def repack_as_wheel(artifact: Artifact) -> Path:
    """Return a wheel with the contents of a distro's packages. It is kept in the cache."""
    directory = cache_dir("payloads", artifact.sha256)
    # Several places may test the same packages at once.
    with file_lock(directory / "lock"):
        return _find_or_repack(artifact, directory)


def _find_or_repack(artifact: Artifact, directory: Path) -> Path:
    cached = next(directory.glob("*.whl"), None)
    if cached:
        logger.debug("reusing %s, which holds the contents of %s", cached, artifact.path.name)
        return cached
    logger.debug("repacking %s as a wheel in %s", artifact.path.name, directory)
    # The wheel's name comes from its contents, so it is known only once they are written.
    unnamed = directory / "payload.zip"
    with atomic_write(unnamed) as scratch:
        name = _write_wheel(artifact, scratch)
    return unnamed.replace(directory / name)


def _write_wheel(artifact: Artifact, path: Path) -> str:
    """Write the wheel to `path`, and return the file name that its metadata calls for."""
    with zipfile.ZipFile(path, "w") as wheel:
        for name, chunks in _contents(artifact):
            with wheel.open(name, "w", force_zip64=True) as file:
                file.writelines(chunks)
        if not _dist_infos(wheel):
            for name, content in _PLACEHOLDER_METADATA.items():
                wheel.writestr(name, content)
        dist_info = _dist_infos(wheel)[0]
        tag = email.message_from_bytes(wheel.read(f"{dist_info}/WHEEL"))["Tag"].strip()
        wheel.writestr(f"{dist_info}/RECORD", "")
    return f"{dist_info.removesuffix('.dist-info')}-{tag}.whl"


def _dist_infos(wheel: zipfile.ZipFile) -> list[str]:
    """Return the metadata directories that have been written so far."""
    names = [name for name in wheel.namelist() if name.endswith(".dist-info/WHEEL")]
    return [name.removesuffix("/WHEEL") for name in names]


def _contents(artifact: Artifact) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Yield the path in the wheel and the bytes of each file that is to be installed."""
    for package in artifact.packages:
        libraries = read_artifact(package).host_libraries
        sonames = {library.path: library.soname for library in libraries}
        for member in members_of(package):
            if not member.open:  # It is a directory or a link.
                continue
            match = _IN_SITE_PACKAGES.fullmatch(member.name)
            if match and not member.name.endswith((".pyc", "/RECORD")):
                yield match["path"], member.open()
            elif sonames.get(member.name):
                yield f"{LIBRARY_DIRECTORY}/{sonames[member.name]}", member.open()
