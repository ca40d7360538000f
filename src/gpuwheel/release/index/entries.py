"""Describe the wheels of a release as entries of the catalogue."""

import hashlib
import logging
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import assert_never

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import sha256_of
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.externals import External
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.about import read_project_info
from gpuwheel.release.gate import Verdict
from gpuwheel.release.index import torch_builds
from gpuwheel.release.index.catalogue import (
    PublishedFile,
    TorchBuild,
    WheelCompatibility,
    compatibility_of,
)
from gpuwheel.wheelhouse.directories import Artifact
from gpuwheel.wheelhouse.evidence_records import Evidence
from gpuwheel.wheelhouse.records import ArtifactKind

logger = logging.getLogger(__name__)

BUNDLE_DIRECTORY = "bundle"


@dataclass(frozen=True, kw_only=True)
class ShippedWheel:
    """A wheel of the release that belongs in the index."""

    path: Path
    sha256: str
    subject: str
    """The id of its cell, bundle or external."""
    directory: str
    cells: list[Cell] = field(default_factory=list)
    """The cells whose code it holds."""
    external: External | None = None
    family: str = ""
    """The name of its project, if the wheel has been given another."""
    position: int = 0
    torch_versions: list[str] = field(default_factory=list)
    """The whole version of each PyTorch that it has met, starting with that of its build."""

    @property
    def offers(self) -> list[WheelCompatibility]:
        return [compatibility_of(cell) for cell in self.cells]


def shipped_wheels(verdict: Verdict, matrix: Matrix | None) -> list[ShippedWheel]:
    """List each intact wheel once, however many cells it serves."""
    wheels: dict[Path, ShippedWheel] = {}
    positions = {cell.id: number for number, cell in enumerate(matrix.cells if matrix else ())}
    for cell_verdict in verdict.cells:
        cell = cell_verdict.state.cell
        artifact = cell_verdict.state.artifact
        if artifact is None or not artifact.is_intact:
            logger.debug("%s: not published, since its wheel is missing or has changed", cell.id)
            continue
        if artifact.path not in wheels:
            wheels[artifact.path] = ShippedWheel(
                path=artifact.path,
                sha256=artifact.record.sha256,
                subject=artifact.path.parent.name,
                directory=_directory_for(artifact, cell),
                family=_family_of(cell, verdict, matrix),
                position=positions.get(cell.id, 0),
                torch_versions=_torch_versions(artifact, cell_verdict.state.current_runs),
            )
        wheels[artifact.path].cells.append(cell)
    for wheel in verdict.external_wheels:
        if wheel.external.goes_to("index"):
            wheels[wheel.path] = ShippedWheel(
                path=wheel.path,
                sha256=wheel.sha256,
                subject=wheel.external.id,
                directory=wheel.external.folder,
                external=wheel.external,
            )
    return list(wheels.values())


def describe(wheel: ShippedWheel, file: Path) -> tuple[PublishedFile, bytes]:
    """Read a copy of a wheel, and return its entry in the catalogue and its METADATA."""
    metadata = read_metadata(file)
    fields, _unparsed = parse_email(metadata)
    project = canonicalize_name(fields["name"])
    family = canonicalize_name(wheel.family)
    entry = PublishedFile(
        folder=wheel.directory,
        project=project,
        version=str(Version(fields["version"])),
        name=file.name,
        sha256=sha256_of(file),
        metadata_sha256=hashlib.sha256(metadata).hexdigest(),
        requires_python=fields.get("requires_python"),
        offers=wheel.offers,
        size=file.stat().st_size,
        family=family if family not in ("", project) else None,
        position=wheel.position,
        torch=_torch_builds(wheel, fields.get("requires_dist", [])),
    )
    return entry, metadata


def _directory_for(artifact: Artifact, cell: Cell) -> str:
    """Return the top directory of the index in which a cell's artifact belongs."""
    match artifact.kind:
        case ArtifactKind.WHEEL:
            return cell.label
        case ArtifactKind.BUNDLE:
            return BUNDLE_DIRECTORY
        case (
            ArtifactKind.SDIST
            | ArtifactKind.ARCHIVE
            | ArtifactKind.DISTRO_PACKAGE
            | ArtifactKind.EXTERNAL
        ):
            raise InputError(
                "an index holds only wheels, and this is not one",
                tip="Point --out at the wheelhouse of `gpuwheel build`.",
                where=Location(artifact.path),
            )
        case _:
            assert_never(artifact.kind)


def _family_of(cell: Cell, verdict: Verdict, matrix: Matrix | None) -> str:
    """Return the name of a renamed wheel's project. Of a setup.py, only its sdist tells."""
    if not cell.settings.name or matrix is None:
        return ""
    declared = read_project_info(matrix.source_dir(cell)).name
    if declared:
        return declared
    paths = {each.id: each.settings.path for each in matrix.cells}
    for sdist in verdict.sdists:
        if paths.get(str(sdist.record.cell.get("id"))) == cell.settings.path:
            return sdist.path.name.rpartition("-")[0]
    return ""


def _torch_versions(artifact: Artifact, runs: Sequence[Evidence]) -> list[str]:
    record = artifact.record
    versions = [record.toolchain.get("torch")]
    if record.load:
        versions.append(record.load.requirements.get("torch"))
    versions += sorted(run.torch or "" for run in runs if run.status == "passed")
    return [version for version in versions if version and _is_version(version)]


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def _torch_builds(wheel: ShippedWheel, requirements: list[str]) -> list[TorchBuild]:
    if wheel.external:
        return torch_builds.builds_for_external(wheel.external.torch)
    specifier = torch_builds.torch_specifier(requirements)
    builds: list[TorchBuild] = []
    for cell, offer in zip(wheel.cells, wheel.offers, strict=True):
        for build in torch_builds.builds_for_cell(cell, offer, specifier, wheel.torch_versions):
            if build not in builds:
                builds.append(build)
    return builds


def read_metadata(wheel: Path) -> bytes:
    """Return a wheel's METADATA, which PEP 658 puts beside it."""
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            # Any METADATA further down belongs to a package that the wheel has vendored.
            if name.count("/") == 1 and name.endswith(".dist-info/METADATA"):
                return archive.read(name)
    raise InputError("this wheel has no METADATA", where=Location(wheel))
