"""Check that a file is a whole wheel, whose name, metadata and RECORD agree with its contents."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.binaries import limits, streams
from gpuwheel.binaries.archives.members import ArchiveMember
from gpuwheel.binaries.archives.zip import zip_members
from gpuwheel.binaries.distribution import Distribution, read_distribution
from gpuwheel.core.errors import CorruptError, InputError
from gpuwheel.core.text import comma_list, first_few
from gpuwheel.core.wheel_names import WheelName

_LARGEST_METADATA = 64 * limits.MIB
# The wheel format forbids MD5 and SHA-1.
_ALGORITHMS = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b")
# RECORD cannot hold its own hash, nor that of its signature.
_UNRECORDED = ("RECORD", "RECORD.jws", "RECORD.p7s")


def why_invalid(path: Path) -> list[str]:
    """Return a clause for each fault that makes a file no valid wheel. This reads all of it."""
    try:
        name = WheelName.parse(path.name)
    except InputError:
        return ["its file name is not that of a wheel"]
    try:
        members = {member.name: member for member in zip_members(path)}
        dist_info = _dist_info_of(members)
        return [*_check_metadata(name, dist_info, members), *_check_record(dist_info, members)]
    except CorruptError as error:
        return [str(error)]


def distribution_of(path: Path) -> Distribution:
    """Read the metadata of a valid wheel."""
    members = {member.name: member for member in zip_members(path)}
    return _read_distribution(_dist_info_of(members), members)


def _dist_info_of(members: Mapping[str, ArchiveMember]) -> str:
    """Return the one metadata directory, which must have its three files."""
    tops = {name.partition("/")[0] for name in members}
    directories = sorted(top for top in tops if top.endswith(".dist-info"))
    if len(directories) != 1:
        raise CorruptError(f"it has {len(directories)} .dist-info directories, and must have one")
    required = ("METADATA", "WHEEL", "RECORD")
    missing = [name for name in required if f"{directories[0]}/{name}" not in members]
    if missing:
        raise CorruptError(f"{directories[0]} lacks {comma_list(missing)}")
    return directories[0]


def _read(member: ArchiveMember) -> bytes:
    assert member.open  # A zip archive has no links.
    limits.check(member.size, _LARGEST_METADATA, f"the bytes of {member.name}")
    # Asking for more than there is reads to the end, where the checksum is verified.
    return streams.ChunkReader(member.open()).read(member.size + 1)


def _read_distribution(dist_info: str, members: Mapping[str, ArchiveMember]) -> Distribution:
    metadata = _read(members[f"{dist_info}/METADATA"])
    return read_distribution(metadata, _read(members[f"{dist_info}/WHEEL"]))


def _check_metadata(
    name: WheelName, dist_info: str, members: Mapping[str, ArchiveMember]
) -> Iterator[str]:
    """Yield what pip or uv would refuse the wheel for, such as having been renamed."""
    distribution = _read_distribution(dist_info, members)
    if not _is_same_release(name, distribution.name, distribution.version):
        yield f"its METADATA is that of {distribution.name} {distribution.version}"
    elif not canonicalize_name(dist_info).startswith(f"{name.project}-"):
        yield f"its metadata is in {dist_info}"
    if not re.search(rb"(?im)^Wheel-Version: *1\.", _read(members[f"{dist_info}/WHEEL"])):
        yield "its WHEEL file has no Wheel-Version of 1.x"
    for text in distribution.requirements:
        try:
            Requirement(text)
        except InvalidRequirement:
            yield f"its requirement '{text}' cannot be parsed"
    try:
        SpecifierSet(distribution.requires_python or "")
    except InvalidSpecifier:
        yield f"its Requires-Python, '{distribution.requires_python}', cannot be parsed"


def _is_same_release(name: WheelName, project: str, version: str) -> bool:
    try:
        is_same_version = Version(version) == Version(name.version)
    except InvalidVersion:
        return False
    return is_same_version and canonicalize_name(project) == name.project


def _check_record(dist_info: str, members: Mapping[str, ArchiveMember]) -> Iterator[str]:
    """Compare RECORD with the files, in both directions."""
    try:
        text = _read(members[f"{dist_info}/RECORD"]).decode()
        rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row]
    except (UnicodeDecodeError, csv.Error) as error:
        raise CorruptError(f"its RECORD cannot be read ({error})") from None
    # Some tools on Windows write backslashes there.
    hashes = {row[0].replace("\\", "/"): "".join(row[1:2]) for row in rows}
    exempt = {f"{dist_info}/{name}" for name in _UNRECORDED}

    absent = [name for name in hashes if name not in members and not name.endswith("/")]
    if absent:
        yield f"it lacks {first_few(absent)}, which its RECORD lists"
    unlisted = []
    changed = []
    for name, member in members.items():
        if name in exempt:
            continue
        algorithm, _, recorded = hashes.get(name, "").partition("=")
        if algorithm not in _ALGORITHMS:
            unlisted.append(name)
        elif recorded.rstrip("=") != _hash_of(member, algorithm):
            changed.append(name)
    if unlisted:
        yield f"its RECORD has no usable hash of {first_few(unlisted)}"
    if changed:
        yield f"its RECORD has another hash for {first_few(changed)}"


def _hash_of(member: ArchiveMember, algorithm: str) -> str:
    assert member.open
    digest = hashlib.new(algorithm)
    try:
        for chunk in member.open():
            digest.update(chunk)
    except CorruptError as error:
        raise CorruptError(f"{member.name}: {error}") from None
    return base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
