"""The JSON files that describe an artifact: its stamp and its build record.

Other releases of gpuwheel read and write these files too. A field may be added, but none may be
renamed or removed without a new schema number.
"""

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import digest_of, read_text, write_text
from gpuwheel.core.findings import Finding
from gpuwheel.wheelhouse.source_lists import digest_of_source_list, parse_record

SCHEMA = 1
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
# A record may come from another machine, and must not point outside its own directory.
FileName = Annotated[str, StringConstraints(pattern=r"^\w[^/\\]*$")]


class ArtifactKind(StrEnum):
    """What sort of file an artifact is. The code that makes the file states its kind."""

    WHEEL = "wheel"
    """The wheel of one cell."""
    BUNDLE = "bundle"
    """A wheel that carries the libraries of several cells."""
    SDIST = "sdist"
    """A project's source distribution."""
    ARCHIVE = "archive"
    """What a CMake project installs, in a tar archive."""
    DISTRO_PACKAGE = "distro-package"
    """What a distro's recipe builds: a package or, for Gentoo, a zip of the installed files."""
    EXTERNAL = "external"
    """The wheels of one external, which something other than gpuwheel built."""


class RecordModel(BaseModel):
    """The base of every stored object."""

    # With extra="allow", the fields that a later release adds pass through this one unharmed.
    # Deferring the build of the validators keeps start-up fast.
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class StoredFile(RecordModel):
    """A stored object that is a whole JSON file, and so carries a schema number."""

    schema_: int = Field(default=SCHEMA, alias="schema")

    @classmethod
    def read(cls, path: Path, description: str) -> Self:
        """Read and validate a file. Error messages call it by `description`."""
        try:
            data = json.loads(read_text(path))
            _refuse_newer_schema(data, path, description)
            return cls.model_validate(data)
        except json.JSONDecodeError as error:
            problem = str(error)
        except ValidationError as error:
            first_error = error.errors()[0]
            field_name = ".".join(str(part) for part in first_error["loc"])
            problem = f"{field_name}: {first_error['msg']}"
        raise InputError(f"this is not a gpuwheel {description} ({problem})", where=Location(path))

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    def text(self) -> str:
        """Return the contents of the file."""
        return json.dumps(self.as_json(), indent=2) + "\n"

    def write(self, path: Path) -> None:
        """Write the file atomically."""
        write_text(path, self.text())


def _refuse_newer_schema(data: object, path: Path, description: str) -> None:
    schema = data.get("schema") if isinstance(data, dict) else None
    if isinstance(schema, int) and schema > SCHEMA:
        raise InputError(
            f"this {description} has schema {schema}, and gpuwheel reads {SCHEMA}",
            tip="Upgrade gpuwheel.",
            where=Location(path),
        )


class RecordedSource(RecordModel):
    """The state of the project from which an artifact was built."""

    commit: str | None
    dirty: bool
    """Whether there were uncommitted changes."""
    digest: Sha256
    """A hash of the files that were built, whether they were committed or not."""


class RecordedOp(RecordModel):
    """How a promised operation shows in a library's bytes, so that `diff` needs no matrix."""

    symbol: str | None
    stub: str | None
    requires: list[str]


class BundleMember(RecordModel):
    """What a bundle took from one cell."""

    sha256: Sha256
    """The SHA-256 of the cell's own wheel."""
    libraries: list[str]


class Provenance(RecordModel):
    """All that made an artifact, by name and digest. See the module `provenance`."""

    source: Sha256 | None
    """A digest of the files that were copied. A package of a release archive has none."""
    settings: dict[str, str]
    """A digest of each setting that reaches the bytes, by its key in the matrix."""
    toolchain: str | None
    """The digest of the toolchain's entry in the lock."""
    git: dict[str, str] = {}
    """The commit and a digest of its tags, if the build saw the history."""
    left_out: list[str] = []
    """The directories of recipes, which the source of a distro's package does not include."""


class LoadStatus(StrEnum):
    """What came of installing a wheel and loading its libraries."""

    LOADED = "loaded"
    SIMULATED = "simulated"
    """Every library loaded, but under an emulator of the processor."""
    NOT_LOADED = "not-loaded"
    """The load could not be tried, so it shows nothing."""
    FAILED = "failed"


class RecordedLoad(RecordModel):
    """An account of the real load that ends a build."""

    status: LoadStatus
    reason: str = ""
    """Why the load was not tried, or what failed."""
    emulator: str | None = None
    """The emulator that stood in for the processor, with its version, if one did."""
    glibc: str | None = None
    """The version of glibc on which the libraries were loaded."""
    requirements: dict[str, str] = {}
    """The version of each requirement that was installed, by its name."""
    python: str | None = None
    libstdcxx: str | None = None
    """The file of the system's C++ library that served, if any library needed it."""
    libraries: list[str] = []
    """The libraries that loaded, by their paths in the wheel."""
    modules: list[str] = []
    """For a distro's packages, the top-level modules that were imported."""
    programs: list[str] = []
    """For a distro's packages, the programs that were started."""
    caveats: list[str] = []
    """Sentences that say what the load does not show."""


class Stamp(StoredFile):
    """Where an artifact comes from. A wheel carries it as gpuwheel.json in its .dist-info."""

    gpuwheel: str
    """The version of gpuwheel that built the artifact."""
    cell: dict[str, Any]
    """The cell's summary or, for a bundle, the keys that the bundle's cells share."""
    toolchain: dict[str, str]
    source: RecordedSource
    operations: dict[str, RecordedOp] = {}
    members: dict[str, BundleMember] = {}
    """What a bundle took from each cell, by the cell's id."""
    prebuilt: list[str] = []
    """The libraries in a bundle that no cell built."""
    provenance: Provenance | None = None
    """gpuwheel 0.1.0 recorded none."""


class BuildRecord(Stamp):
    """An artifact's stamp, and what is known only once the file is finished and audited."""

    file: FileName
    sha256: Sha256
    size: int
    engine: str
    findings: list[dict[str, Any]] = []
    """The findings of the audit, after waivers."""
    parts: dict[FileName, Sha256] = {}
    """The other files that the same build of a distro's recipe, or the same external, gave."""
    kind: ArtifactKind
    installed_parts: list[FileName] = []
    """The parts that users install along with `file`. Source and debug packages are not."""
    source_files: dict[str, str] = {}
    """A digest of each file behind `provenance.source`, so that a refusal can name the file."""
    content_digest: Sha256 | None = None
    """What a rebuild must keep to inherit this file's passes. See the module `digests`."""
    installed_digest: Sha256 | None = None
    """What a rebuild must change to be rid of this file's failures."""
    load: RecordedLoad | None = None
    """It is None if the build ended with no load, as that of an sdist or of 0.1.0 does."""
    load_findings: list[dict[str, Any]] = []
    """The findings of that load before waivers, since the gate cannot repeat it."""

    @classmethod
    def read(cls, path: Path, description: str) -> Self:
        """Read and validate a record. Records that have the same `source_files` share them."""
        # An unusual layout, and any fault, is left to the general reader, which explains it.
        with contextlib.suppress(OSError, ValueError):
            others, source_files = parse_record(path.read_bytes())
            _refuse_newer_schema(others, path, description)
            return cls.model_validate(others).model_copy(update={"source_files": source_files})
        return super().read(path, description)

    def fingerprint(self) -> str:
        """Return a digest of the whole record, which is quick even with many `source_files`."""
        others = self.model_dump(mode="json", by_alias=True, exclude={"source_files"})
        return digest_of([others, digest_of_source_list(self.source_files)])

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: object) -> object:
        if isinstance(data, dict) and "kind" not in data:
            return data | _fields_missing_from_0_1_0(data)
        return data

    @model_validator(mode="after")
    def _check_installed_parts(self) -> Self:
        # Only the parts are hashed, so any other file would be released unchecked.
        if not set(self.installed_parts) <= set(self.parts):
            raise ValueError("installed_parts names a file that is not among the parts")
        return self

    @property
    def file_names(self) -> list[str]:
        """The names of the artifact and of all its parts."""
        return [self.file, *self.parts]

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of the artifact and of each part, by file name."""
        return {self.file: self.sha256, **self.parts}

    @property
    def identity(self) -> str:
        """The hash to which the artifact's evidence is bound. See `identity_of`."""
        return identity_of(self.sha256, self.parts)

    def findings_at(self, path: Path) -> list[Finding]:
        """Return the findings of the audit, each pointing to where the artifact lies."""
        location = Location(path)
        return [replace(Finding.from_json(stored), where=location) for stored in self.findings]


def _fields_missing_from_0_1_0(record: Mapping[str, Any]) -> dict[str, object]:
    """Work out `kind` and `installed_parts` for a record that gpuwheel 0.1.0 wrote.

    Nothing else infers either from a file's name. These rules cover the three distros that 0.1.0
    had, so a new distro needs no change here. The record has not been validated yet.
    """
    file_name = str(record.get("file"))
    if file_name.endswith(".whl"):
        kind = ArtifactKind.BUNDLE if record.get("members") else ArtifactKind.WHEEL
    else:
        kind = ArtifactKind.DISTRO_PACKAGE

    installed_parts = []
    parts = record.get("parts")
    if isinstance(parts, dict):
        for name in parts:
            is_package = name.endswith((".rpm", ".deb", ".zip"))
            is_source_or_debug = re.search(r"\.src\.rpm$|-(debuginfo|debugsource)-|-dbgsym_", name)
            if is_package and not is_source_or_debug:
                installed_parts.append(name)
    return {"kind": kind, "installed_parts": installed_parts}


def identity_of(sha256: str, parts: Mapping[str, str]) -> str:
    """Return the hash to which evidence is bound.

    For a single file this is its SHA-256. For a set of distro packages it is one hash over all of
    theirs, so that a change to any of them makes the evidence stale.
    """
    if not parts:
        return sha256
    return digest_of([sha256, parts])
