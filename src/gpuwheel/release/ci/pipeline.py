"""Keep a CI service's pipeline file in step with the matrix."""

import logging
import math
import re
from pathlib import Path

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import read_text, write_text
from gpuwheel.core.findings import Finding, has_errors
from gpuwheel.core.templating import template
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.metadata import read_metadata
from gpuwheel.release.ci.jobs import CiJobs, plan_jobs
from gpuwheel.release.ci.services import SERVICES, CiService

logger = logging.getLogger(__name__)

# Every template starts with this. A file that does not is the user's own, and is never replaced.
_SIGNATURE = "# Written by `gpuwheel ci "
# A build is stopped this long before its job would be, so that its cache and its log are saved.
_RESERVE_SECONDS = 15 * 60
# plan, bundle, gate and the jobs that publish.
_JOBS_BESIDES_CELLS = 6


def sync_pipeline(
    matrix: Matrix, service_name: str, directory: Path | None, *, check: bool
) -> tuple[Path, list[Finding]]:
    """Write the pipeline or, with `check`, report if it is outdated. Return its path too.

    The working directory must be the top of the repository. The file goes where the service looks
    for it, unless a `directory` is given.
    """
    service = SERVICES[service_name]
    path = (directory or service.directory) / service.file_name
    text, findings = _render(matrix, service_name)
    present_text = read_text(path) if path.exists() else None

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


def _render(matrix: Matrix, service_name: str) -> tuple[str, list[Finding]]:
    """Return the text of a service's pipeline, and the findings about it."""
    matrix_path = _path_in_repository(matrix)
    needs_history = _needs_git_history(matrix)
    _check_settings(matrix)

    service = SERVICES[service_name]
    settings = matrix.ci
    runners = {**service.default_runners, **settings.runners}
    jobs = plan_jobs(matrix, runners)
    findings = jobs.findings + _check_job_count(jobs, service)

    # The services give braces a meaning of their own, so values are written << like this >>.
    pipeline = template(
        __package__,
        f"{service_name}.yml",
        {"quote": service.quote},
        variable_start_string="<<",
        variable_end_string=">>",
    )
    text = pipeline.render(
        ci=settings,
        jobs=jobs,
        matrix_path=matrix_path,
        has_bundle=bool(matrix.bundle),
        needs_history=needs_history,
        linux_runner=runners["linux-x86_64"],
        job_minutes=math.ceil(settings.timeout / 60),
        build_seconds=max(settings.timeout - _RESERVE_SECONDS, settings.timeout // 2),
        tag_regex=_glob_to_regex(settings.tags),
        **service.template_values,
    )
    return text, matrix.waive(findings)


def _path_in_repository(matrix: Matrix) -> str:
    top = Path.cwd().resolve()
    path = matrix.path.resolve()
    if not path.is_relative_to(top):
        raise InputError(
            "the matrix is outside the working directory",
            tip="Run `gpuwheel ci` at the top of the repository.",
        )
    return path.relative_to(top).as_posix()


def _needs_git_history(matrix: Matrix) -> bool:
    """Say whether a build reads git's history, which a CI service does not fetch by default."""
    one_cell_for_each_path = {cell.project_key: cell for cell in matrix.cells}
    projects = {matrix.source_dir(cell) for cell in one_cell_for_each_path.values()}
    if any(cell.settings.git for cell in matrix.cells):
        return True
    return any(read_metadata(project).version_from_git for project in projects)


def _check_settings(matrix: Matrix) -> None:
    """Raise InputError if the [ci] table asks for a pipeline that cannot work."""
    settings = matrix.ci
    where = Location(matrix.path)
    if not settings.install:
        tip = 'Set `install` under [ci] to a pinned requirement, or to "git+<URL>@<commit>".'
        raise InputError("the pipeline must know where to get gpuwheel", tip=tip, where=where)

    if "index" in settings.publish and "release" not in settings.publish:
        message = "the index links to the release's files, but the pipeline makes no release"
        raise InputError(message, tip='Add "release" to `publish`.', where=where)

    for_wheels_only = [place for place in settings.publish if place in ("pypi", "index")]
    if for_wheels_only and any(matrix.builds_archive(cell) for cell in matrix.cells):
        message = f"`{for_wheels_only[0]}` takes only Python packages, and a cell gives an archive"
        raise InputError(message, tip='Set `publish = "release"` under [ci].', where=where)

    has_wheel_for_pypi = any(
        not cell.settings.label and cell.settings.platform != "linux" for cell in matrix.cells
    )
    if "pypi" in settings.publish and not has_wheel_for_pypi:
        message = "PyPI takes no wheel with a label, and none with the platform tag linux"
        tip = 'Give one cell of each platform `label = ""`, by an [[override]].'
        raise InputError(message, tip=tip, where=where)


def _check_job_count(jobs: CiJobs, service: CiService) -> list[Finding]:
    count = len(jobs.builds) + len(jobs.smokes) + _JOBS_BESIDES_CELLS
    if service.free_tier_jobs is None or count <= service.free_tier_jobs:
        return []
    message = (
        f"The pipeline has about {count} jobs, and {service.title}'s free tier runs at most "
        f"{service.free_tier_jobs}."
    )
    return [Finding("warning", "ci-limit", message)]


def _glob_to_regex(pattern: str) -> str:
    """Turn a pattern such as v* into a regular expression that can stand between slashes."""
    literals = [re.escape(part).replace("/", "\\/") for part in pattern.split("*")]
    return ".*".join(literals)
