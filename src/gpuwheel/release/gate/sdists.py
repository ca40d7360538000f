"""Judge the sdists: each must be intact, readable, current, and of the wheels' version."""

import gzip
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuwheel.core.errors import Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.matrix.cell import Cell
from gpuwheel.release.gate.checkout import Checkout
from gpuwheel.release.gate.integrity import damaged, report_unrecorded
from gpuwheel.release.gate.origins import check_origin
from gpuwheel.release.gate.verdict import CellState
from gpuwheel.wheelhouse.directories import SDIST_SUFFIX, Artifact, Wheelhouse
from gpuwheel.wheelhouse.records import ArtifactKind

_CHUNK_BYTES = 1024**2


def judge_sdists(
    states: Sequence[CellState], wheelhouse: Wheelhouse, checkout: Checkout
) -> tuple[list[Artifact], list[Finding]]:
    """Return the undamaged sdists of these cells' projects, and the findings about all sdists."""
    directory = wheelhouse.sdist_directory
    records = wheelhouse.sdist_records()
    recorded = {record.file for record in records}
    unrecorded = [path for path in wheelhouse.sdists() if path.name not in recorded]
    findings = list(report_unrecorded(unrecorded, None))

    projects = {state.cell.settings.path for state in states}
    sdists = []
    for record in records:
        cell = checkout.cells.get(str(record.cell.get("id")))
        if cell and cell.settings.path not in projects:
            continue
        sdist = directory.artifact_of(record)
        if sdist is None:
            message = f"{record.file} has a build record, but is gone. Build it again."
            findings.append(Finding("warning", "file-skipped", message))
            continue
        if problem := _why_damaged(sdist):
            found = [damaged(f"{record.file} {problem}. Build it again.", None)]
        else:
            sdists.append(sdist)
            found = list(_check_version(sdist, cell, states))
            if cell:
                found += check_origin(record, cell, checkout)
            else:
                message = (
                    f"{record.file} was built with the cell {record.cell.get('id')}, which the "
                    "matrix does not have. Build it again, or delete it."
                )
                found.append(Finding("error", "source-mismatch", message))
        # An sdist serves all its project's cells, so a waiver for some of them does not cover it.
        findings += [replace(finding, cell=None, where=Location(sdist.path)) for finding in found]
    return sdists, findings


def _why_damaged(sdist: Artifact) -> str | None:
    if not sdist.is_intact:
        return "has changed since it was built"
    if sdist.kind is not ArtifactKind.SDIST or not sdist.record.provenance:
        return "has a build record that is not an sdist's"
    try:
        names = _read_whole(sdist.path)
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        return f"is not a readable archive ({error})"
    if not any(name.partition("/")[2] == "PKG-INFO" for name in names):
        return "has no PKG-INFO"
    return None


def _read_whole(path: Path) -> list[str]:
    """List an archive's members, and read on to its end, where gzip's checksum is."""
    with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        names = archive.getnames()
        while stream.read(_CHUNK_BYTES):
            pass
    return names


def _check_version(
    sdist: Artifact, cell: Cell | None, states: Sequence[CellState]
) -> Iterator[Finding]:
    """Report an sdist whose project has wheels here, none of which is of its version.

    `cell` is the one that it was built with, by which the project's renamed wheels are known.
    """
    project, _, version = sdist.path.name.removesuffix(SDIST_SUFFIX).rpartition("-")
    versions = set()
    for state in states:
        if state.artifact and state.artifact.is_wheel:
            name = state.artifact.path.name
            has_its_name = canonicalize_name(name.partition("-")[0]) == canonicalize_name(project)
            is_of_its_project = cell and cell.project_key == state.cell.project_key
            if has_its_name or (is_of_its_project and state.cell.settings.name):
                versions.add(WheelName.parse(name).version.partition("+")[0])
    if versions and version.partition("+")[0] not in versions:
        message = (
            f"{sdist.path.name} is not of the wheels' version, {comma_list(sorted(versions))}. "
            "Build it again."
        )
        yield Finding("error", "source-mismatch", message)
