"""Keep a CI service's pipeline file in step with the matrix."""

import logging
from pathlib import Path

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import read_text, write_text
from gpuwheel.core.findings import Finding, has_errors
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.ci.foresight import findings_before_running
from gpuwheel.release.ci.install import requirement_for_pipeline, requirement_in
from gpuwheel.release.ci.rendering import Pipeline
from gpuwheel.release.ci.settings import check_settings, warn_of_settings

logger = logging.getLogger(__name__)

# Every template starts with this. A file that does not is the user's own, and is never replaced.
_SIGNATURE = "# Written by `gpuwheel ci "


def sync_pipeline(
    matrix: Matrix, service_name: str, directory: Path | None, *, check: bool
) -> tuple[Path, list[Finding]]:
    """Write the pipeline or, with `check`, report if it is outdated. Return its path too.

    The working directory must be the top of the repository. The file goes where the service looks
    for it, unless a `directory` is given.
    """
    pipeline = Pipeline(matrix, service_name)
    check_settings(pipeline)
    path = (directory or pipeline.service.directory) / pipeline.service.file_name
    present_text = read_text(path) if path.exists() else None

    present_install = requirement_in(present_text) if check and present_text else None
    install, install_findings = requirement_for_pipeline(matrix, present=present_install)
    text = pipeline.text(install)
    findings = matrix.waive(
        [
            *pipeline.jobs.findings,
            *warn_of_settings(pipeline),
            *install_findings,
            *findings_before_running(matrix, service_name),
        ]
    )

    if check:
        if present_text != text:
            message = f"This file does not match the matrix. Run `gpuwheel ci {service_name}`."
            findings.append(Finding("error", "file-outdated", message, where=Location(path)))
    elif present_text and not present_text.startswith(_SIGNATURE):
        tip = "Remove it, or write elsewhere with --dest and include that."
        raise InputError("gpuwheel did not write this file", tip=tip, where=Location(path))
    elif has_errors(findings):
        logger.debug("not writing %s, because the pipeline could not work", path)
    else:
        write_text(path, text)
    return path, findings
