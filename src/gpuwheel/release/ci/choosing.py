"""Choose the jobs of one run, from inside the pipeline. This is `gpuwheel ci --jobs`.

GitHub cannot skip single jobs of a job matrix. So one job works out the matrices, and hands them
on as its outputs. GitLab chooses by the file's own rules, and comes here only for a run of chosen
cells, which is a child pipeline.
"""

import json
import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel._version import __version__
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import write_text
from gpuwheel.core.findings import Finding
from gpuwheel.matrix.cell import Cell
from gpuwheel.release.ci import runs
from gpuwheel.release.ci.install import requirement_for_pipeline
from gpuwheel.release.ci.jobs import CiJob, CiSmokeJob
from gpuwheel.release.ci.rendering import CHOSEN_CELLS_FILE, Pipeline
from gpuwheel.release.ci.services import JOBS_PER_MATRIX
from gpuwheel.wheelhouse.directories import Wheelhouse
from gpuwheel.wheelhouse.shipped import ShippedArtifacts

logger = logging.getLogger(__name__)

MOST_OUTPUT_CHARACTERS = 500_000
"""GitHub lets a job's outputs take 1 MB, and counts two bytes for a character."""


@dataclass(frozen=True)
class JobChoice:
    """The jobs that one run has."""

    jobs: Sequence[CiJob]
    summary: str
    files: Sequence[Path] = ()
    """What was written, apart from a step's outputs."""


def check_fingerprint(pipeline: Pipeline, written_from: str) -> list[Finding]:
    """Report a pipeline that was written before the matrix last changed it."""
    version, _, digest = written_from.rpartition(":")
    if digest == pipeline.fingerprint.rpartition(":")[2]:
        return []
    where = Location(pipeline.matrix.path)
    remedy = f"Run `gpuwheel ci {pipeline.service_name}`, and commit the file."
    if version == __version__:
        message = f"The pipeline does not match the matrix. {remedy}"
        return [Finding("error", "file-outdated", message, where=where)]
    message = (
        f"gpuwheel {version} wrote the pipeline, and {__version__} would write another, "
        f"so it may not match the matrix. {remedy}"
    )
    return [Finding("warning", "file-outdated", message, where=where)]


def tag_being_released(pipeline: Pipeline, patterns: Sequence[str]) -> str | None:
    """Return the tag of the run that is under way, if that run is a release."""
    tags = pipeline.matrix.ci.tags
    if pipeline.service_name == "github":
        is_release = _github_run(os.environ, tags)[0] == "release"
        tag = os.environ.get("GITHUB_REF_NAME", "")
        return tag if is_release and not runs.chosen_by(pipeline.matrix, patterns) else None
    if os.environ.get("CELLS") or os.environ.get("CI_PIPELINE_SOURCE") == "schedule":
        return None
    tag = os.environ.get("CI_COMMIT_TAG", "")
    return tag if tag and re.fullmatch(runs.tag_regex(tags), tag) else None


def choose_jobs(
    pipeline: Pipeline, kind: str, patterns: Sequence[str], wheelhouse: Wheelhouse
) -> JobChoice:
    """Choose the "build" or "smoke" jobs of the run that is under way, and tell the service."""
    match pipeline.service_name, kind:
        case "github", "build":
            return _choose_builds_on_github(pipeline, patterns)
        case "github", "smoke":
            return _choose_smokes_on_github(pipeline, wheelhouse)
        case "gitlab", "build":
            return _choose_builds_on_gitlab(pipeline, patterns)
        case _:
            raise InputError(f"{pipeline.service.title} chooses the {kind} jobs by itself")


def _choose_builds_on_github(pipeline: Pipeline, patterns: Sequence[str]) -> JobChoice:
    """Hand on the build jobs of this run, and what the gate is to judge."""
    matrix = pipeline.matrix
    chosen = runs.chosen_by(matrix, patterns)
    if chosen:
        run, reason = "chosen", "as chosen"
    else:
        run, kind, reason = _github_run(os.environ, matrix.ci.tags)
        chosen = runs.built_by(matrix, kind)

    jobs = pipeline.jobs.of({each.id for each in chosen}).builds_and_externals
    outputs = {
        "run": run,
        "only": runs.only_options(matrix, chosen),
        "has-cells": "yes" if any(isinstance(each, Cell) for each in chosen) else "",
        "has-work": "yes" if chosen else "",
    }
    _write_outputs(outputs | _build_matrices(pipeline, {job.cell_id for job in jobs}))
    total = len(runs.everything_in(matrix))
    return JobChoice(jobs, f"This run builds {len(jobs)} of {total}, {reason}.")


def _github_run(environment: Mapping[str, str], tags: str) -> tuple[str, runs.RunKind, str]:
    """Return what the workflow calls this run, whose subset it builds, and the reason in words."""
    event = environment.get("GITHUB_EVENT_NAME", "")
    on_tag = environment.get("GITHUB_REF_TYPE") == "tag"
    if event == "pull_request":
        return "pull-request", "pull-request", "for a pull request"
    if event == "schedule":
        return "schedule", "schedule", "on the schedule"
    if event == "push" and not on_tag:
        return "push", "push", "for a push to the branch"
    # GitHub has applied the filter to a pushed tag, but a person may start a run on any tag.
    name = environment.get("GITHUB_REF_NAME", "")
    if on_tag and (event == "push" or re.fullmatch(runs.tag_regex(tags), name)):
        return "release", "release", "for a release"
    return "manual", "release", "as a release would, and publishes nothing"


def _choose_smokes_on_github(pipeline: Pipeline, wheelhouse: Wheelhouse) -> JobChoice:
    """Hand on the smoke jobs of the cells that were built, so that no other takes a GPU."""
    shipped = ShippedArtifacts(pipeline.matrix, wheelhouse)
    built = set()
    for cell in pipeline.matrix.cells:
        artifact = wheelhouse.directory(cell.id).artifact()
        if artifact and shipped.carrier(cell, artifact):
            built.add(cell.id)
        else:
            logger.debug("%s: gets no smoke job, since there is nothing to test", cell.id)

    jobs = pipeline.jobs.of(built).smokes
    _write_outputs(_smoke_matrices(pipeline, jobs))
    total = len(pipeline.matrix.cells)
    return JobChoice(jobs, f"This run has built {len(built)} of {total}, and tests only those.")


def _choose_builds_on_gitlab(pipeline: Pipeline, patterns: Sequence[str]) -> JobChoice:
    """Write the child pipeline that builds, tests and judges the cells that a person chose."""
    matrix = pipeline.matrix
    chosen = runs.chosen_by(matrix, patterns)
    if not chosen:
        raise InputError("no cell was chosen", tip="Give patterns for cell ids, as in '*-cu130*'.")
    # The child pipeline installs the same gpuwheel as the job that writes it.
    install = os.environ.get("GPUWHEEL") or requirement_for_pipeline(matrix)[0]
    write_text(Path(CHOSEN_CELLS_FILE), pipeline.text_for_chosen(install, chosen))
    jobs = pipeline.jobs.of({each.id for each in chosen}).builds_and_externals
    return JobChoice(
        jobs, f"Wrote {CHOSEN_CELLS_FILE}, which builds these.", [Path(CHOSEN_CELLS_FILE)]
    )


def size_of_outputs(pipeline: Pipeline) -> int:
    """Return the most characters that one job of a GitHub workflow has to hand on."""
    builds = _build_matrices(pipeline, {job.cell_id for job in pipeline.jobs.builds_and_externals})
    smokes = _smoke_matrices(pipeline, pipeline.jobs.smokes)
    return max(sum(len(text) for text in outputs.values()) for outputs in (builds, smokes))


def _build_matrices(pipeline: Pipeline, ids: Collection[str]) -> dict[str, str]:
    """Return the outputs build-1, build-2 and so on, and shard-2 beside a group that has shards.

    A cell stays in the group that it has in the whole matrix, since the workflow says which groups
    wait for shards. The workflow skips a group that has no output.
    """
    outputs = {}
    for group in pipeline.sharding.build_groups(pipeline.jobs):
        jobs = [job for job in group.jobs if job.cell_id in ids]
        builds = [_matrix_entry(pipeline, job) for job in jobs]
        shards = [entry for job in jobs for entry in _shard_entries(pipeline, job)]
        if builds:
            outputs[f"build-{group.number}"] = _compact_json(builds)
        if shards:
            outputs[f"shard-{group.number}"] = _compact_json(shards)
    return outputs


def _shard_entries(pipeline: Pipeline, job: CiJob) -> Iterator[dict[str, object]]:
    """Describe the shards of a build job. They get its runner, its time and its steps."""
    options = f"--timeout {pipeline.resources.build_seconds(job)}"
    for number, shard in enumerate(pipeline.sharding.names(job), start=1):
        own = {"name": f"{job.name} {shard}", "shard": shard, "number": number, "options": options}
        yield _matrix_entry(pipeline, job) | own


def _smoke_matrices(pipeline: Pipeline, jobs: Sequence[CiJob]) -> dict[str, str]:
    """Return the outputs smoke-1, smoke-2 and so on. The workflow skips a group that has none."""
    entries = [_matrix_entry(pipeline, job) for job in jobs]
    outputs = {}
    for number, start in enumerate(range(0, len(entries), JOBS_PER_MATRIX), start=1):
        outputs[f"smoke-{number}"] = _compact_json(entries[start : start + JOBS_PER_MATRIX])
    return outputs


def _compact_json(entries: Sequence[Mapping[str, object]]) -> str:
    return json.dumps(entries, separators=(",", ":"))


def _matrix_entry(pipeline: Pipeline, job: CiJob) -> dict[str, object]:
    """Describe a job as the workflow's `matrix` context shows it."""
    resources = pipeline.resources
    is_smoke = isinstance(job, CiSmokeJob)
    entry: dict[str, object] = {
        "cell": job.cell_id,
        "runner": list(job.runner),
        "free-disk": resources.frees_disk(job),
        "steps": pipeline.steps.numbers_for("smoke" if is_smoke else "build", job.keys),
        **pipeline.steps.cell_variables(job.keys),
    }
    if is_smoke:
        return entry | {"name": job.name}
    return entry | {
        "minutes": resources.minutes(job),
        "options": resources.build_options(job),
        "cache": resources.uses_services_cache(job),
    }


def _write_outputs(outputs: Mapping[str, str]) -> None:
    """Set the outputs of the step that is running. Outside GitHub there is none."""
    path = os.environ.get("GITHUB_OUTPUT")
    if not path:
        return
    with Path(path).open("a", encoding="utf-8") as file:
        for name, value in outputs.items():
            file.write(f"{name}={value}\n")
