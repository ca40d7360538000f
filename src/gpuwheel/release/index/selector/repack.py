"""Make a released wheel into one that an installer accepts as the build of the sdist.

pip refuses a build whose name or version is not the sdist's, and a local version counts as another.
So those two change, and the requirement on PyTorch is added. No file changes but the metadata.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import re
import shutil
import zipfile
from pathlib import Path

_CHUNK_BYTES = 1024**2
_END_OF_HEADERS = re.compile(rb"\r?\n(?=\r?\n|\Z)|\Z")


def file_stem(name: str, version: str) -> str:
    """Return how the names of a release's files begin."""
    return f"{re.sub(r'[-_.]+', '_', name).lower()}-{version}"


def repack(source: Path, target: Path, name: str, version: str, requirement: str) -> None:
    """Copy a wheel, giving it this name and version, and the requirement if there is one."""
    stem = file_stem(name, version)
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        old_stem = _stem_in(old)

        def renamed(path: str) -> str:
            for suffix in (".dist-info/", ".data/"):
                if path.startswith(old_stem + suffix):
                    return stem + path[len(old_stem) :]
            return path

        metadata_path = f"{stem}.dist-info/METADATA"
        metadata = _edited(old.read(f"{old_stem}.dist-info/METADATA"), name, version, requirement)
        record = io.StringIO()
        for row in csv.reader(old.read(f"{old_stem}.dist-info/RECORD").decode().splitlines()):
            new_row = [*map(renamed, row[:1]), *row[1:]]
            if new_row[:1] == [metadata_path]:
                digest = base64.urlsafe_b64encode(hashlib.sha256(metadata).digest()).rstrip(b"=")
                new_row = [metadata_path, f"sha256={digest.decode()}", str(len(metadata))]
            csv.writer(record, lineterminator="\n").writerow(new_row)
        changed = {metadata_path: metadata, f"{stem}.dist-info/RECORD": record.getvalue().encode()}

        for member in old.infolist():
            # The copy is not compressed. That could take minutes, and it is unpacked at once.
            copy = zipfile.ZipInfo(renamed(member.filename), member.date_time)
            copy.create_system = member.create_system
            copy.external_attr = member.external_attr
            copy.file_size = member.file_size
            if copy.filename in changed:
                new.writestr(copy, changed[copy.filename])
                continue
            with old.open(member) as reader, new.open(copy, "w") as writer:
                shutil.copyfileobj(reader, writer, _CHUNK_BYTES)


def _stem_in(wheel: zipfile.ZipFile) -> str:
    matches = (re.fullmatch(r"([^/]+)\.dist-info/METADATA", path) for path in wheel.namelist())
    return next(match[1] for match in matches if match)


def _edited(metadata: bytes, name: str, version: str, requirement: str) -> bytes:
    end = _END_OF_HEADERS.search(metadata)
    assert end is not None
    headers = metadata[: end.start()]
    for field, value in (("Name", name), ("Version", version)):
        line = f"{field}: {value}".encode()
        headers = re.sub(rf"(?im)^{field}:[^\r\n]*".encode(), line, headers, count=1)
    if requirement:
        headers += f"\nRequires-Dist: {requirement}".encode()
    return headers + metadata[end.start() :]
