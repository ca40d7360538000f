"""Fill in a service's template."""

import functools
import textwrap
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Template, pass_context
from jinja2.runtime import Context

from gpuwheel._version import __version__
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import digest_of
from gpuwheel.core.templating import template
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.metadata import read_metadata
from gpuwheel.release.ci import runs
from gpuwheel.release.ci.jobs import CiJob, plan_jobs
from gpuwheel.release.ci.own_steps import OwnSteps
from gpuwheel.release.ci.resources import JobResources
from gpuwheel.release.ci.services import SERVICES, yaml_text
from gpuwheel.release.ci.sharding import Sharding

CHOSEN_CELLS_FILE = "gpuwheel-chosen.yml"
"""The child pipeline in which GitLab builds the cells that a person chose."""

_FINGERPRINT_DIGITS = 12
_LONGEST_LINE = 100


class Pipeline:
    """The pipeline of one matrix on one service.

    The working directory must be the top of the repository.
    """

    def __init__(self, matrix: Matrix, service_name: str) -> None:
        self.matrix = matrix
        self.service_name = service_name
        self.service = SERVICES[service_name]
        self.matrix_path = _path_in_repository(matrix)
        self.runners = {**self.service.default_runners, **matrix.ci.runners}
        self.jobs = plan_jobs(matrix, self.runners)
        self.steps = OwnSteps(matrix, service_name)
        self.resources = JobResources(matrix, service_name)
        self.sharding = Sharding(matrix)

    def text(self, install: str) -> str:
        """Return the pipeline's file. `install` is what its jobs pass to pip."""
        return self._render(install, self.fingerprint)

    def text_for_chosen(self, install: str, chosen: Sequence[runs.Buildable]) -> str:
        """Return a child pipeline for GitLab, which builds, tests and judges only these cells."""
        return self._render(install, "", chosen)

    @functools.cached_property
    def fingerprint(self) -> str:
        """What a running pipeline shows to prove that the matrix has not outgrown it.

        `ci --check` would not serve there. The file may have been moved, or had an action's pin
        updated, and neither makes it wrong.
        """
        text = self._render(self.matrix.ci.install or "", "")
        return f"{__version__}:{digest_of(text)[:_FINGERPRINT_DIGITS]}"

    def _render(
        self, install: str, fingerprint: str, chosen: Sequence[runs.Buildable] | None = None
    ) -> str:
        matrix = self.matrix
        jobs = self.jobs if chosen is None else self.jobs.of({each.id for each in chosen})
        built = {kind: runs.built_by(matrix, kind) for kind in runs.RUN_KINDS}
        return _template(self.service_name).render(
            matrix=matrix,
            ci=matrix.ci,
            jobs=jobs,
            steps=self.steps,
            resources=self.resources,
            sharding=self.sharding,
            built=built,
            chosen=chosen,
            chosen_cells_file=CHOSEN_CELLS_FILE,
            install=install,
            fingerprint=fingerprint,
            matrix_path=self.matrix_path,
            has_bundle=bool(matrix.bundle and jobs.builds),
            needs_history=_needs_git_history(matrix),
            linux_runner=self.runners["linux-x86_64"],
            tag_regex=runs.tag_regex(matrix.ci.tags),
            **self.service.template_values,
        )


@functools.cache
def _template(service_name: str) -> Template:
    filters = {
        "quote": SERVICES[service_name].quote,
        "yaml_text": yaml_text,
        "only_options": _only_options,
        "by_runner": _list_by_runner,
        "prefixed": lambda value, prefix: f"{prefix}{value}",
    }
    # The services give braces a meaning of their own, so values are written << like this >>.
    return template(
        __package__,
        f"{service_name}.yml",
        filters,
        variable_start_string="<<",
        variable_end_string=">>",
    )


@pass_context
def _only_options(context: Context, chosen: Sequence[runs.Buildable]) -> str:
    return runs.only_options(context["matrix"], chosen)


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


def _list_by_runner(jobs: Sequence[CiJob]) -> str:
    """Write a comment that names each runner's cells, for whoever reviews a GitHub workflow."""
    ids_by_runner: dict[str, list[str]] = {}
    for job in jobs:
        labels = ", ".join(yaml_text(label) for label in job.runner)
        ids_by_runner.setdefault(labels, []).append(job.cell_id)

    lines = []
    for labels, ids in ids_by_runner.items():
        lines.append(f"  # On [{labels}]:")
        lines += textwrap.wrap(
            " ".join(ids),
            _LONGEST_LINE,
            initial_indent="  #   ",
            subsequent_indent="  #   ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines)
