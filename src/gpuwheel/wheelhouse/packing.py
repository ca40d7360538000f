"""Unpack, edit and pack wheels, so that the same files always give the same bytes.

A wheel is packed in two steps. `pack_body` writes the *body*, which holds everything but the stamp
and RECORD, and can be cached. `seal` appends those two to a copy of it, so a new commit with the
same sources costs one file copy.

The `wheel` package is not used, because it holds each member in memory, and a GPU library can fill
gigabytes. Members are streamed here.
"""

import base64
import csv
import hashlib
import io
import re
import shutil
import stat
import time
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.binaries.artifact import STAMP_NAME
from gpuwheel.core.reproducible import source_date_epoch
from gpuwheel.core.wheel_names import WheelName

# Beside a body lies a file with this suffix, which holds the body's rows of RECORD.
_RECORD_ROWS_SUFFIX = ".record"
_CHUNK_BYTES = 1 << 20
# A zip member that was made on Unix has its mode in the upper half of its external attributes.
_ZIP_SYSTEM_UNIX = 3
_ZIP_MODE_SHIFT = 16
_HEADER_WITH_A_NAME = re.compile(r"^((?:Name|Requires-Dist):\s*)([\w.-]+)", re.IGNORECASE | re.M)


def unpack(wheel: Path, tree: Path) -> None:
    """Extract a wheel into a directory, keeping only the executable bit of each file's mode."""
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, tree))
            mode = member.external_attr >> _ZIP_MODE_SHIFT
            is_executable = member.is_dir() or mode & stat.S_IXUSR
            path.chmod(0o755 if is_executable else 0o644)


def retag(
    tree: Path, file_name: str, *, python: str | None = None, platform: str | None = None
) -> str:
    """Change an unpacked wheel's tags, and return its new file name.

    `python` gives both the Python and the ABI tag, as in "py3-none".
    """
    name = WheelName.parse(file_name)
    if python:
        python_tag, _, abi_tag = python.partition("-")
        name = replace(name, python=python_tag, abi=abi_tag)
    if platform:
        name = replace(name, platform=platform)

    (wheel_file,) = tree.glob("*.dist-info/WHEEL")
    old_lines = wheel_file.read_text("utf-8").splitlines()
    lines = [line for line in old_lines if line and not line.startswith("Tag:")]
    lines += sorted(f"Tag: {tag}" for tag in name.tags)
    wheel_file.write_text("\n".join(lines) + "\n", "utf-8", newline="\n")
    return str(name)


def rename(tree: Path, file_name: str, name: str) -> str:
    """Give an unpacked wheel's distribution another name, and return its new file name.

    An extra that requires other extras of the same distribution follows it, since pip would
    otherwise install the one with the old name over this one. Its packages keep their names.
    """
    old_name = WheelName.parse(file_name)
    new_name = replace(old_name, distribution=canonicalize_name(name).replace("-", "_"))
    _move_directories(tree, old_name, new_name)

    def follow(header: re.Match[str]) -> str:
        return header[1] + name if canonicalize_name(header[2]) == old_name.project else header[0]

    metadata = tree / new_name.dist_info / "METADATA"
    text = metadata.read_bytes().decode()
    headers, _description = _split_metadata(text)
    metadata.write_bytes((_HEADER_WITH_A_NAME.sub(follow, headers) + text[len(headers) :]).encode())
    return str(new_name)


def _move_directories(tree: Path, old_name: WheelName, new_name: WheelName) -> None:
    """Rename the two directories whose names hold the distribution's name and version."""
    for directory in list(tree.iterdir()):
        is_versioned = directory.stem.endswith(f"-{old_name.version}")
        if is_versioned and directory.suffix in (".dist-info", ".data"):
            directory.rename(tree / f"{new_name.distribution}-{new_name.version}{directory.suffix}")


def relabel(
    tree: Path, file_name: str, label: str, requirements: Sequence[str], floors: Sequence[str] = ()
) -> str:
    """Add a label to an unpacked wheel's local version. Otherwise this is like `set_version`."""
    version = _with_label(WheelName.parse(file_name).version, label)
    return set_version(tree, file_name, version, requirements, floors)


def set_version(
    tree: Path,
    file_name: str,
    version: str,
    requirements: Sequence[str],
    floors: Sequence[str] = (),
) -> str:
    """Give an unpacked wheel a version and further requirements, and return its new file name.

    `floors` are requirements too, which are added even if the project names the same package.
    """
    old_name = WheelName.parse(file_name)
    new_name = replace(old_name, version=version)
    _move_directories(tree, old_name, new_name)

    metadata = tree / new_name.dist_info / "METADATA"
    # Reading it as text would translate its line endings.
    edited = _edit_metadata(metadata.read_bytes().decode(), version, requirements, floors)
    metadata.write_bytes(edited.encode())
    return str(new_name)


def _with_label(version: str, label: str) -> str:
    if not label:
        return version
    local = Version(version).local
    normalised_label = Version(f"0+{label}").local
    if local and f".{local}".endswith(f".{normalised_label}"):
        # The project has put the label there itself.
        return version
    # The letters keep their case, since a project's installer may look for that very file name.
    dotted_label = label.replace("-", ".").replace("_", ".")
    separator = "." if local else "+"
    return f"{version}{separator}{dotted_label}"


def _edit_metadata(
    text: str, version: str, requirements: Sequence[str], floors: Sequence[str]
) -> str:
    """Set the version in the text of METADATA, and add requirements to it.

    The lines are edited in place, because a parser would not write the others back unchanged.
    """
    headers, description = _split_metadata(text)
    lines = headers.split("\n")
    for number, line in enumerate(lines):
        if line.lower().startswith("version:"):
            carriage_return = "\r" if line.endswith("\r") else ""
            lines[number] = f"Version: {version}{carriage_return}"
            break
    for requirement in [*map(Requirement, floors), *_requirements_to_add(headers, requirements)]:
        lines.append(f"Requires-Dist: {requirement}")

    edited_headers = "\n".join(lines)
    if description is None:
        return f"{edited_headers}\n"
    return f"{edited_headers}\n\n{description}"


def _split_metadata(text: str) -> tuple[str, str | None]:
    """Split METADATA at its first empty line, into the headers and the description if any."""
    lines = text.split("\n")
    for number in range(1, len(lines) - 1):
        if lines[number] in ("", "\r"):
            headers = "\n".join(lines[:number])
            return headers.rstrip("\r\n"), "\n".join(lines[number + 1 :])
    return text.rstrip("\r\n"), None


def _requirements_to_add(headers: str, requirements: Sequence[str]) -> list[Requirement]:
    """Leave out the packages that the project itself requires unconditionally.

    The project's own bound on such a package stands. PyTorch is the exception: a wheel works only
    with the release that it was built against, so that pin is added to the project's bound.
    """
    metadata, _unparsed = parse_email(headers)
    declared = [Requirement(text) for text in metadata.get("requires_dist", [])]
    bounded = {canonicalize_name(item.name) for item in declared if not item.marker} - {"torch"}
    wanted = [Requirement(text) for text in requirements]
    return [item for item in wanted if canonicalize_name(item.name) not in bounded]


def pack_body(tree: Path, body: Path) -> None:
    """Pack an unpacked wheel as a body. The body's file name must be that of the wheel."""
    (dist_info,) = tree.glob("*.dist-info")
    (dist_info / "RECORD").unlink()
    files = [path for path in tree.rglob("*") if path.is_file()]
    # The wheel format recommends that the metadata come last.
    files.sort(key=lambda path: (dist_info in path.parents, path))

    rows = []
    with zipfile.ZipFile(body, "w") as archive:
        for path in files:
            name = path.relative_to(tree).as_posix()
            status = path.stat()
            with path.open("rb") as file:
                row = _add_member(archive, name, file, status.st_size, status.st_mode & 0o777)
            rows.append(row)
    body.with_suffix(_RECORD_ROWS_SUFFIX).write_text("".join(rows), "utf-8")


def seal(body: Path, stamp: str | None, wheel: Path) -> None:
    """Write a finished wheel, which is a copy of the body with any stamp and RECORD appended."""
    dist_info = WheelName.parse(body.name).dist_info
    rows = body.with_suffix(_RECORD_ROWS_SUFFIX).read_text("utf-8")
    shutil.copyfile(body, wheel)
    with zipfile.ZipFile(wheel, "a") as archive:
        if stamp is not None:
            rows += _add_text(archive, f"{dist_info}/{STAMP_NAME}", stamp)
        # RECORD lists itself, with no hash and no size.
        rows += f"{dist_info}/RECORD,,\n"
        _add_text(archive, f"{dist_info}/RECORD", rows)


def _add_text(archive: zipfile.ZipFile, name: str, text: str) -> str:
    data = text.encode()
    return _add_member(archive, name, io.BytesIO(data), len(data), 0o644)


def _add_member(
    archive: zipfile.ZipFile, name: str, source: IO[bytes], size: int, mode: int
) -> str:
    """Write one member, with nothing that depends on the host, and return its row of RECORD."""
    member = zipfile.ZipInfo(name, time.gmtime(source_date_epoch())[:6])
    member.compress_type = zipfile.ZIP_DEFLATED
    # zipfile must know the size beforehand, to decide whether the member needs ZIP64.
    member.file_size = size
    member.create_system = _ZIP_SYSTEM_UNIX
    member.external_attr = (stat.S_IFREG | mode) << _ZIP_MODE_SHIFT

    digest = hashlib.sha256()
    with archive.open(member, "w") as target:
        while chunk := source.read(_CHUNK_BYTES):
            digest.update(chunk)
            target.write(chunk)

    encoded_digest = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
    row = io.StringIO()
    csv.writer(row, lineterminator="\n").writerow([name, f"sha256={encoded_digest}", size])
    return row.getvalue()
