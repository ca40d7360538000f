"""Repack the distro packages of a CMake project as the archive that its smoke tests expect.

Such tests find programs and libraries under `GPUWHEEL_PREFIX`. So /usr becomes the archive's top,
and lib/ takes the place of the distro's own directory for libraries.
"""

import posixpath
import re
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.binaries.archives.members import ArchiveMember
from gpuwheel.binaries.artifact import members_of
from gpuwheel.binaries.facts import DISTRO_SITE_PACKAGES
from gpuwheel.core.cache import cache_dir
from gpuwheel.core.files import atomic_write
from gpuwheel.wheelhouse.directories import Artifact

_LIBRARY_DIRECTORY = re.compile(r"^usr/(lib64|lib/\w+-linux-gnu\w*)/")
_IN_SITE_PACKAGES = re.compile(rf"{DISTRO_SITE_PACKAGES}/.+")
_MOST_LINKS_IN_A_CHAIN = 10


def has_python_package(artifact: Artifact) -> bool:
    """Say whether any of a distro's packages installs something for Python to import."""
    names = (member.name for package in artifact.packages for member in members_of(package))
    return any(_IN_SITE_PACKAGES.fullmatch(name) for name in names)


def repack_as_archive(artifact: Artifact) -> Path:
    """Return an archive of what a distro's packages install under /usr. It is kept in the cache."""
    path = cache_dir("payloads", artifact.sha256) / "prefix.tar.gz"
    if path.exists():
        return path

    files: set[str] = set()
    links: dict[str, str] = {}
    with atomic_write(path) as scratch, tarfile.open(scratch, "w:gz", compresslevel=1) as archive:
        for package in artifact.packages:
            for member in members_of(package):
                if not member.name.startswith("usr/"):
                    continue
                name = _name_in_archive(member.name)
                if member.open:
                    files.add(name)
                    _add_file(archive, name, member)
                elif member.link_target:
                    target = posixpath.join("/", posixpath.dirname(member.name), member.link_target)
                    links[name] = _name_in_archive(posixpath.normpath(target).lstrip("/"))
        for name in sorted(links.keys() - files):
            _add_link(archive, name, links, files)
    return path


def _name_in_archive(name: str) -> str:
    return _LIBRARY_DIRECTORY.sub("usr/lib/", name)


def _add_file(archive: tarfile.TarFile, name: str, member: ArchiveMember) -> None:
    assert member.open
    entry = tarfile.TarInfo(name)
    # Our readers keep no modes, and a test that reads a file does not mind that it could run.
    entry.mode = 0o755
    with tempfile.TemporaryFile() as copy:
        copy.writelines(member.open())
        entry.size = copy.tell()
        copy.seek(0)
        archive.addfile(entry, copy)


def _add_link(
    archive: tarfile.TarFile, name: str, links: Mapping[str, str], files: set[str]
) -> None:
    """Add a link if it leads to one of the archive's files, so that none can lead out of it."""
    target = name
    for _ in range(_MOST_LINKS_IN_A_CHAIN):
        target = links.get(target, target)
    if target in files:
        entry = tarfile.TarInfo(name)
        entry.type = tarfile.SYMTYPE
        entry.linkname = posixpath.relpath(target, posixpath.dirname(name))
        archive.addfile(entry)
