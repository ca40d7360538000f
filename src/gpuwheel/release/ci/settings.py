"""Find what is wrong with a matrix's [ci] table, for one service."""

from collections.abc import Iterator

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, first_few
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.ci.choosing import MOST_OUTPUT_CHARACTERS, size_of_outputs
from gpuwheel.release.ci.rendering import Pipeline
from gpuwheel.release.ci.runs import RUN_KINDS, built_by

# plan, bundle, gate and the jobs that publish.
_JOBS_BESIDES_CELLS = 6
_WHAT_PYPI_REFUSES = "PyPI takes no wheel with a label, and none with the platform tag linux"
# The pipelines set these for their own commands.
_RESERVED_VARIABLES = (
    "GPUWHEEL",
    "MATRIX",
    "CELL",
    "CELLS",
    "ONLY",
    "OPTIONS",
    "COMPILED",
    "MAIN_BRANCH",
)


def check_settings(pipeline: Pipeline) -> None:
    """Raise InputError if the [ci] table asks for a pipeline that cannot work."""
    matrix = pipeline.matrix
    where = Location(matrix.path)
    _check_release(matrix)
    _check_destinations(matrix)

    reserved = set(_RESERVED_VARIABLES)
    if pipeline.sharding.sharded(pipeline.jobs):
        reserved.add("SHARD")
    for name in (*matrix.ci.env, *matrix.ci.secrets):
        if name.upper() in reserved:
            message = f"the pipeline uses the variable {name} itself"
            raise InputError(message, tip="Give yours another name.", where=where)

    if pipeline.service_name == "github":
        if "schedule" in matrix.ci.model_fields_set and not matrix.ci.schedule.cron:
            tip = 'Set `cron` there, as in "17 3 * * *".'
            raise InputError("[ci.schedule] does not say when to run", tip=tip, where=where)
        jobs = pipeline.jobs.builds_and_externals
        if not all([pipeline.runners["linux-x86_64"], *(job.runner for job in jobs)]):
            tip = "Name at least one, in `runners` under [ci] and in each [[ci.override]]."
            raise InputError("GitHub cannot choose a runner by no label", tip=tip, where=where)


def _check_release(matrix: Matrix) -> None:
    where = Location(matrix.path)
    released = {each.id for each in built_by(matrix, "release")}
    if not released and matrix.ci.publish:
        tip = "Change `only` or `except` under [ci.release]. A nightly counts only if named there."
        raise InputError("a release would have no cell", tip=tip, where=where)

    if matrix.bundle:
        bundles = {cell.bundle_keys["id"] for cell in matrix.cells if cell.id in released}
        left_out = [
            cell.id
            for cell in matrix.cells
            if cell.bundle_keys["id"] in bundles and cell.id not in released
        ]
        if left_out:
            raise InputError(
                f"a release would have a bundle without {first_few(left_out)}",
                tip="A bundle is released whole. Let [ci.release] have all its cells, or none.",
                where=where,
            )


def _check_destinations(matrix: Matrix) -> None:
    publish = matrix.ci.publish
    where = Location(matrix.path)
    if "index" in publish and "release" not in publish:
        message = "the index links to the release's files, but the pipeline makes no release"
        raise InputError(message, tip='Add "release" to `publish`.', where=where)

    if "pypi" in publish and matrix.index.selector and not ("index" in publish or matrix.index.url):
        tip = 'Set `url` under [index], or add "index" to `publish`.'
        raise InputError("the selector must know where the index is served", tip=tip, where=where)

    released = built_by(matrix, "release")
    cells = [each for each in released if isinstance(each, Cell)]
    for_wheels_only = [place for place in publish if place in ("pypi", "index")]
    if for_wheels_only and any(matrix.builds_archive(cell) for cell in cells):
        message = f"`{for_wheels_only[0]}` takes only Python packages, and a cell gives an archive"
        raise InputError(message, tip='Set `publish = "release"` under [ci].', where=where)

    has_other_home = "release" in publish or any(
        "publish" in (*step.before, *step.after) for step in matrix.ci.steps
    )
    if _pypi_gets_no_wheel(matrix) and not has_other_home:
        tip = (
            'Give one cell of each platform `label = ""`, by an [[override]]. '
            'Or add "release" to `publish`, so that the wheels go there.'
        )
        raise InputError(_WHAT_PYPI_REFUSES, tip=tip, where=where)


def _pypi_gets_no_wheel(matrix: Matrix) -> bool:
    """Say whether a release goes to PyPI with neither a wheel nor the selector to stand for one."""
    if "pypi" not in matrix.ci.publish or matrix.index.selector:
        return False
    for each in built_by(matrix, "release"):
        if isinstance(each, Cell):
            is_taken = not each.settings.label and each.settings.platform != "linux"
        else:
            is_taken = not each.label and each.goes_to("pypi")
        if is_taken:
            return False
    return True


def warn_of_settings(pipeline: Pipeline) -> Iterator[Finding]:
    """Report what a maintainer would otherwise learn only from a run, or from the lack of one."""
    matrix = pipeline.matrix
    where = Location(matrix.path)
    yield from _warn_of_size(pipeline)
    yield from pipeline.sharding.findings(pipeline.jobs)
    # A mistyped subset would build nothing, and its runs would still be green.
    yield from (finding for finding in matrix.findings if finding.code == "matcher-unused")

    if _pypi_gets_no_wheel(matrix):
        message = (
            f"{_WHAT_PYPI_REFUSES}, so it gets only the sdist, and a plain `pip install` builds "
            "that. With `selector` under [index], pip would get the right wheel."
        )
        yield Finding("note", "ci-setup", message, where=where)

    on_github = pipeline.service_name == "github"
    has_schedule = "schedule" in matrix.ci.model_fields_set
    for job in pipeline.jobs.builds_and_externals:
        if not job.runs or (job.runs == ("schedule",) and not has_schedule):
            message = "It is built only on demand. Add it to a subset, such as [ci.schedule]."
            yield Finding("note", "ci-setup", message, job.cell_id)

    if has_schedule and not on_github:
        times = comma_list(f"'{cron}'" for cron in matrix.ci.schedule.cron) or "the times you want"
        message = f"GitLab keeps schedules outside the file. Add a pipeline schedule for {times}."
        yield Finding("note", "ci-setup", message, where=where)

    passed = {name for cell in matrix.cells for name in cell.settings.pass_env}
    unset = sorted(passed - {*matrix.ci.secrets, *matrix.ci.env})
    if unset and on_github:
        message = (
            f"`pass-env` names {comma_list(unset)}, which the workflow does not set. "
            "Unless the runner or a step of yours does, add it to `secrets` or `env` under [ci]."
        )
        yield Finding("warning", "ci-setup", message, where=where)


def _warn_of_size(pipeline: Pipeline) -> Iterator[Finding]:
    service = pipeline.service
    jobs = [*pipeline.jobs.builds_and_externals, *pipeline.jobs.smokes]
    for job in pipeline.sharding.sharded(pipeline.jobs):
        # Each shard is a job of the same runs, and so is the one that fixes their times.
        jobs += [job] * (pipeline.sharding.count(job) + 1)
    largest_run = max(sum(kind in job.runs for job in jobs) for kind in RUN_KINDS)
    count = largest_run + _JOBS_BESIDES_CELLS
    if service.free_tier_jobs is not None and count > service.free_tier_jobs:
        message = (
            f"The pipeline has about {count} jobs, and {service.title}'s free tier runs at most "
            f"{service.free_tier_jobs}."
        )
        yield Finding("warning", "ci-limit", message)
    if pipeline.service_name == "github" and size_of_outputs(pipeline) > MOST_OUTPUT_CHARACTERS:
        message = (
            f"The list of about {count} jobs is more than one of GitHub's jobs can hand on. "
            "Split the matrix."
        )
        yield Finding("warning", "ci-limit", message)
