"""Hash what an artifact holds, so that its evidence outlives a rebuild that changes nothing.

A wheel's stamp names the commit, so every commit gives the wheel another SHA-256. If evidence went
by that alone, committing anything and building again would clear a failure. A failure is easier to
inherit than a pass, so there are two digests.
"""

import csv
import hashlib
import io
import re
import tarfile
import zipfile
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from packaging.metadata import parse_email

from gpuwheel.binaries.artifact import STAMP_NAME, members_of, read_stamp
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import digest_of, sha256_of

_WHEEL_METADATA = re.compile(r"[^/]+\.dist-info/(?P<name>.+)")
# The name of this directory holds the version.
_WHEEL_DATA = re.compile(r"^[^/]+\.data/")
_ONLY_FOR_AN_EXTRA = re.compile(r";.*\bextra\s*==")
# What a distro's package installs and no test runs. Bytecode holds the time of its source.
_INERT_IN_A_PACKAGE = re.compile(
    r"^usr/share/(doc|licenses|man)/|\.(dist|egg)-info/(?!entry_points\.txt$)|\.pyc$"
)
_INERT_IN_AN_ARCHIVE = re.compile(r"^share/(doc|licenses|man)(/|$)|(^|/)(cmake|pkgconfig)/")


def content_digest(wheel: Path) -> str | None:
    """Hash a wheel's name, all that made it, and every file in it but the stamp and RECORD.

    A pass counts for each wheel with this digest. A wheel of unknown provenance has none.
    """
    # The provenance is taken as it was written, so that every release computes the same digest.
    provenance = (read_stamp(wheel) or {}).get("provenance")
    if provenance is None:
        return None
    with zipfile.ZipFile(wheel) as archive:
        files = _recorded_files(archive)
    return digest_of([wheel.name, files, provenance])


def installed_digest_of_wheel(wheel: Path) -> str:
    """Hash the files that a wheel installs, its entry points and its requirements.

    A failure counts against each wheel with this digest. The rest of the metadata is left out,
    since a new version, README or licence mends nothing.
    """
    files = {}
    requirements = []
    with zipfile.ZipFile(wheel) as archive:
        for path, description in _recorded_files(archive).items():
            metadata = _WHEEL_METADATA.fullmatch(path)
            if not metadata:
                files[_WHEEL_DATA.sub(".data/", path)] = description
            elif metadata["name"] == "entry_points.txt":
                files[".dist-info/entry_points.txt"] = description
            elif metadata["name"] == "METADATA":
                fields, _unparsed = parse_email(archive.read(path))
                requirements += fields.get("requires_dist", [])
    always_required = {text for text in requirements if not _ONLY_FOR_AN_EXTRA.search(text)}
    return digest_of([files, sorted(always_required)])


def digests_of_archive(path: Path) -> tuple[str, str]:
    """Return an archive's content digest and its installed digest, which mean what a wheel's do."""
    files = {}
    with tarfile.open(path, "r|gz") as archive:
        for entry in archive:
            # The top directory's name holds the version.
            name = entry.name.partition("/")[2]
            content = archive.extractfile(entry) if entry.isfile() else None
            sha256 = _sha256_of_chunks(iter(partial(content.read, 2**20), b"")) if content else None
            if name != STAMP_NAME:
                files[name] = [sha256, entry.linkname, entry.mode]
    provenance = (read_stamp(path) or {}).get("provenance")
    code = {name: file for name, file in files.items() if not _INERT_IN_AN_ARCHIVE.search(name)}
    return digest_of([path.name, files, provenance]), digest_of(code)


def installed_digest_of_packages(packages: Sequence[Path]) -> str:
    """Hash the files that a distro's packages install, other than documentation and metadata."""
    files = {}
    for package in packages:
        try:
            for member in members_of(package):
                if member.open and not _INERT_IN_A_PACKAGE.search(member.name):
                    files[member.name] = _sha256_of_chunks(member.open())
        except InputError:
            # No reader knows this part's format, so all of it counts.
            files[package.name] = sha256_of(package)
    return digest_of(files)


def _recorded_files(archive: zipfile.ZipFile) -> dict[str, list[object]]:
    """Return the hash and the mode of each file but the stamp and RECORD, by its path.

    The hashes are those that `packing` wrote into RECORD, which saves inflating gigabytes. The
    archive's own checksum shows a file that was replaced with RECORD left as it was.
    """
    hashes: dict[str, str] = {}
    members = {}
    for member in archive.infolist():
        metadata = _WHEEL_METADATA.fullmatch(member.filename)
        if metadata and metadata["name"] == "RECORD":
            rows = csv.reader(io.StringIO(archive.read(member).decode()))
            hashes |= {row[0]: row[1] for row in rows if len(row) > 1}
        elif not (metadata and metadata["name"] == STAMP_NAME):
            members[member.filename] = member
    return {
        path: [hashes.get(path), member.CRC, member.external_attr]
        for path, member in members.items()
    }


def _sha256_of_chunks(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
