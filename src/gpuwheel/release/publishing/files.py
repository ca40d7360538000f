"""List the files of a release, and say which of them go where."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from gpuwheel.core.files import sha256_of
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.release.gate import Verdict
from gpuwheel.wheelhouse.directories import Artifact
from gpuwheel.wheelhouse.records import ArtifactKind

logger = logging.getLogger(__name__)

_EVERYWHERE = frozenset({"release", "index", "pypi"})


@dataclass(frozen=True)
class ReleaseFile:
    """A file to publish, with the hash that it had when it was judged."""

    path: Path
    sha256: str
    subject: str | None = None
    """The id of the cell, the bundle or the external wheel that it came from."""
    places: frozenset[str] = frozenset({"release"})
    """Those of release, index and pypi that take it."""

    @classmethod
    def of(cls, path: Path) -> "ReleaseFile":
        """Describe a file that publishing has written itself."""
        return cls(path, sha256_of(path))

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def size(self) -> int:
        return self.path.stat().st_size


def release_files(verdict: Verdict) -> list[ReleaseFile]:
    """List each file that the gate has judged once, however many cells it serves."""
    files: dict[Path, ReleaseFile] = {}
    for artifact in [*verdict.artifacts, *verdict.sdists]:
        subject = None if artifact.kind is ArtifactKind.SDIST else artifact.path.parent.name
        for path in artifact.packages:
            sha256 = artifact.record.hashes[path.name]
            files[path] = ReleaseFile(path, sha256, subject, _places_of(artifact))
    for wheel in verdict.external_wheels:
        places = {place for place in _EVERYWHERE if wheel.external.goes_to(place)}
        if "index" in places:
            places.add("release")  # The index links to the release's files.
        if not _pypi_takes(wheel.path):
            places.discard("pypi")
        subject = wheel.external.id
        files[wheel.path] = ReleaseFile(wheel.path, wheel.sha256, subject, frozenset(places))
    return list(files.values())


def _places_of(artifact: Artifact) -> frozenset[str]:
    places = {"release"}
    if artifact.is_wheel:
        places.add("index")
    if (artifact.is_wheel or artifact.kind is ArtifactKind.SDIST) and _pypi_takes(artifact.path):
        places.add("pypi")
    return frozenset(places)


def _pypi_takes(path: Path) -> bool:
    """PyPI refuses local versions, which labels are, and the platform tags linux_*."""
    wheel = WheelName.parse_or_none(path.name)
    if wheel and any(platform.startswith("linux_") for platform in wheel.platforms):
        return False
    return "+" not in path.name


def going_to(place: str, files: Iterable[ReleaseFile]) -> list[ReleaseFile]:
    return [file for file in files if place in file.places]


def versions_of(files: Iterable[ReleaseFile]) -> set[Version]:
    """Return the versions of the wheels, without their labels."""
    wheels = [WheelName.parse_or_none(file.name) for file in files]
    return {Version(Version(wheel.version).public) for wheel in wheels if wheel}


def with_other_files(verdict: Verdict, others: Mapping[str, ReleaseFile]) -> Verdict:
    """Return a verdict in which these files take the place of those of the same name."""
    cells = []
    for cell in verdict.cells:
        artifact = cell.state.artifact and _exchanged(cell.state.artifact, others)
        cells.append(replace(cell, state=replace(cell.state, artifact=artifact)))
    externals = []
    for external in verdict.externals:
        artifact = external.artifact and _exchanged(external.artifact, others)
        externals.append(replace(external, artifact=artifact))
    sdists = [_exchanged(sdist, others) for sdist in verdict.sdists]
    return replace(verdict, cells=cells, externals=externals, sdists=sdists)


def _exchanged(artifact: Artifact, others: Mapping[str, ReleaseFile]) -> Artifact:
    hashes = artifact.record.hashes
    changed = [others[name] for name in hashes if name in others]
    if not changed:
        return artifact
    # The files of one artifact must lie side by side.
    directory = changed[0].path.parent
    for path in artifact.packages:
        if not (directory / path.name).exists():
            (directory / path.name).symlink_to(path.resolve())
    hashes = hashes | {file.name: file.sha256 for file in changed}
    sha256 = hashes.pop(artifact.record.file)
    record = artifact.record.model_copy(update={"sha256": sha256, "parts": hashes})
    return Artifact(directory / record.file, record.identity, record)
