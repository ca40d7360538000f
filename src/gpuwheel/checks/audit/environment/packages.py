"""Read the packages that are installed in site-packages, by their RECORD files."""

import csv
import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpuwheel.binaries import vendors
from gpuwheel.binaries.artifact import STAMP_NAME, parse_stamp
from gpuwheel.binaries.distribution import Distribution, read_distribution
from gpuwheel.binaries.facts import ArtifactContents, Library
from gpuwheel.binaries.library import HEAD_BYTES, detect_format, read_library
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError

_MAY_BE_BINARY = re.compile(
    r"\.(so(\.[0-9.]+)?|dll|pyd|hsaco|co|cubin|fatbin|kpack)$", re.IGNORECASE
)


@dataclass(frozen=True, kw_only=True, eq=False)
class InstalledPackage:
    """One distribution, as it lies on disk. Paths are relative to site-packages."""

    metadata: Distribution
    contents: ArtifactContents
    hashes: dict[str, str]
    """The hash that RECORD gives for each of its files. It may be empty."""
    damaged: dict[str, str]
    """The libraries that RECORD lists and that cannot be read, each with the reason."""
    installer: str
    is_listed: bool
    """False if RECORD does not say where its files are, as with an editable install."""

    @property
    def stamp(self) -> dict[str, Any] | None:
        """What gpuwheel recorded of its build, if gpuwheel built it and that can be read."""
        try:
            return parse_stamp(_bytes_of(self.contents.path / STAMP_NAME))
        except (CorruptError, OSError):
            return None

    @property
    def name(self) -> str:
        return canonicalize_name(self.metadata.name)

    def __str__(self) -> str:
        return f"{self.metadata.name} {self.metadata.version}"


def read_packages(site_packages: Path) -> list[InstalledPackage]:
    """Read every installed distribution, in the order of their names."""
    directories = sorted(site_packages.glob("*.dist-info"), key=lambda path: path.name.lower())
    return [_read_package(directory) for directory in directories if directory.is_dir()]


def read_installed_library(site_packages: Path, name: str) -> Library | None:
    """Read one file if it is a binary. Raise CorruptError or OSError if it cannot be read."""
    with (site_packages / name).open("rb") as file:
        whole = FileRegion.whole(file)
        file_format = detect_format(name, whole.peek(0, HEAD_BYTES))
        return read_library(name, file_format, whole) if file_format else None


def with_installed_kernels(contents: ArtifactContents) -> ArtifactContents:
    """Return an installed package's contents, with what the kernels of its libraries do."""
    from gpuwheel.binaries.kernels.images import with_kernels  # Few audits need the decoders.

    assert contents.installed_in
    libraries = []
    for library in contents.libraries:
        with (contents.installed_in / library.path).open("rb") as file:
            libraries.append(with_kernels(library, FileRegion.whole(file)))
    return replace(contents, libraries=tuple(libraries), has_read_kernels=True)


def _read_package(dist_info: Path) -> InstalledPackage:
    site_packages = dist_info.parent
    metadata = read_distribution(_bytes_of(dist_info / "METADATA"), _bytes_of(dist_info / "WHEEL"))
    if not metadata.name:
        name, _, version = dist_info.stem.partition("-")
        metadata = Distribution(name=name, version=version)
    record = _bytes_of(dist_info / "RECORD").decode("utf-8-sig", errors="replace")
    rows = [row for row in csv.reader(record.splitlines()) if row]
    hashes = {posixpath.normpath(row[0].replace("\\", "/")): "".join(row[1:2]) for row in rows}

    libraries = []
    damaged = {}
    for name in filter(_MAY_BE_BINARY.search, hashes):
        if not (site_packages / name).is_file():
            damaged[name] = "it is gone"
            continue
        try:
            library = read_installed_library(site_packages, name)
        except (CorruptError, OSError) as error:
            damaged[name] = str(error)
        else:
            if library:
                libraries.append(library)

    contents = ArtifactContents(
        path=dist_info,
        kind="wheel",
        size=sum(library.size for library in libraries),
        sha256=None,
        libraries=tuple(sorted(libraries, key=lambda library: library.path)),
        kernel_files=vendors.kernel_file_targets(hashes),
        stamp=None,
        file_names=tuple(sorted(hashes)),
        distribution=metadata,
        installed_in=site_packages,
    )
    is_editable = re.search(rb'"editable": *true', _bytes_of(dist_info / "direct_url.json"))
    return InstalledPackage(
        metadata=metadata,
        contents=contents,
        hashes=hashes,
        damaged=damaged,
        installer=_bytes_of(dist_info / "INSTALLER").decode(errors="replace").strip(),
        is_listed=bool(rows) and not is_editable,
    )


def _bytes_of(path: Path) -> bytes:
    """Read a file of metadata. Installers leave out some of them."""
    return path.read_bytes() if path.is_file() else b""
