"""Wrap an archive in a wheel, so that a kit can carry it as it carries any other artifact.

The wheel holds the archive's very bytes, which the kit unpacks. It requires the vendor's wheels of
the libraries that the archive links, which then stand in for a user's toolkit.
"""

import zipfile
from pathlib import Path

from gpuwheel import backends
from gpuwheel.backends.base.build import VendorWheel
from gpuwheel.binaries.artifact import read_artifact
from gpuwheel.checks.library_use import linked_libraries
from gpuwheel.core.cache import cache_dir
from gpuwheel.core.files import atomic_write, digest_of
from gpuwheel.matrix.cell import Cell
from gpuwheel.wheelhouse.directories import Artifact

ARCHIVE_PATH = "_gpuwheel_archive/archive.tar.gz"
"""Where the wheel has the archive."""

_DIST_INFO = "gpuwheel_archive-0.dist-info"


def vendor_wheels_for(artifact: Artifact, cell: Cell) -> list[VendorWheel]:
    """Return the vendor's wheels of the libraries that the archive links or the matrix lists."""
    if not cell.version:
        return []
    linked = linked_libraries(read_artifact(artifact.path).host_libraries)
    support = backends.get(cell.backend).build
    return support.vendor_wheels(
        cell.version, named=cell.listed_libraries, linked=linked, os=cell.os
    )


def wrap_in_wheel(artifact: Artifact, archive: Path, vendor_wheels: list[VendorWheel]) -> Path:
    """Return the wheel around the archive of an artifact's files, which is kept in the cache."""
    requirements = [wheel.requirement for wheel in vendor_wheels]
    directory = cache_dir("payloads", digest_of([artifact.sha256, requirements]))
    path = directory / "gpuwheel_archive-0-py3-none-any.whl"
    if path.exists():
        return path

    metadata = "Metadata-Version: 2.1\nName: gpuwheel-archive\nVersion: 0\n"
    metadata += "".join(f"Requires-Dist: {requirement}\n" for requirement in requirements)
    texts = {
        "METADATA": metadata,
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with atomic_write(path) as scratch, zipfile.ZipFile(scratch, "w") as wheel:
        wheel.write(archive, ARCHIVE_PATH)
        for name, text in texts.items():
            wheel.writestr(f"{_DIST_INFO}/{name}", text)
    return path
