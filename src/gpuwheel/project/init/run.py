"""Write a project's first matrix."""

from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import write_text
from gpuwheel.core.findings import Finding
from gpuwheel.matrix.load import find_matrix
from gpuwheel.project.init.remarks import Remarks
from gpuwheel.project.init.render import render_matrix
from gpuwheel.project.init.survey import survey_project
from gpuwheel.project.init.tracing.trace import NeededDownload
from gpuwheel.project.init.versions import InitOptions


@dataclass(frozen=True)
class FirstMatrix:
    """The file that was written, and what was guessed or left open in it."""

    path: Path
    findings: list[Finding]


def write_first_matrix(
    project: Path, path: Path | None, options: InitOptions, *, force: bool
) -> FirstMatrix:
    """Write a matrix for the project.

    With no `path`, a matrix that the project already has is the one to replace. A new gpuwheel.toml
    beside a matrix/release.toml would be ignored by every other command.
    """
    path = path or find_matrix(project) or project / "gpuwheel.toml"
    if path.exists() and not force:
        raise InputError(
            "a matrix exists already",
            tip="Replace it with --force, or name another file with -m.",
            where=Location(path),
        )
    remarks = Remarks()
    survey = survey_project(project.resolve(), options, remarks)
    write_text(path, render_matrix(survey, path.resolve().parent))
    return FirstMatrix(path, remarks.findings)


def foreseen_downloads(project: Path) -> list[NeededDownload]:
    """Return what a build of the project seems to download, or nothing if that cannot be read."""
    try:
        return survey_project(project, InitOptions(cuda=(), rocm=(), torch=()), Remarks()).downloads
    except InputError:
        return []
