"""The [ci] table of a matrix file. Its docstrings go into the JSON schema."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from gpuwheel.core.errors import InputError
from gpuwheel.matrix import values
from gpuwheel.matrix.ci_step_table import CiStepTable, CiVariables, parse_variable_name
from gpuwheel.matrix.document import KeyPath
from gpuwheel.matrix.matchers import Match, Matcher, Matches
from gpuwheel.matrix.table import MatrixTable

# The fields of a cron expression, each with its lowest and highest number and the names it takes.
_CRON_FIELDS = (
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day of the month", 1, 31, ""),
    ("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    ("day of the week", 0, 6, "sun mon tue wed thu fri sat"),
)
_CRON_RANGE = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/[1-9][0-9]?)?", re.ASCII)


def _parse_cron(value: object) -> str:
    """Read a POSIX cron expression. GitHub runs no job of a workflow that has a faulty one."""
    fields = values.parse_text(value).split()
    tip = 'Give the minute, hour, day, month and day of the week, as in "17 3 * * *".'
    if len(fields) != len(_CRON_FIELDS):
        raise InputError(f"'{value}' is not a cron expression", tip=tip)
    for field, (noun, lowest, highest, names) in zip(fields, _CRON_FIELDS, strict=True):
        if not _is_cron_field(field, lowest, highest, names.split()):
            message = f"'{field}' cannot be the {noun}, which goes from {lowest} to {highest}"
            raise InputError(message, tip=tip)
    return " ".join(fields)


def _is_cron_field(field: str, lowest: int, highest: int, names: list[str]) -> bool:
    numbers = {name: lowest + offset for offset, name in enumerate(names)}
    for number in range(lowest, highest + 1):
        numbers |= {f"{number}": number, f"{number:02}": number}
    for part in field.lower().split(","):
        match = _CRON_RANGE.fullmatch(part)
        if not match or any(end not in numbers for end in match.groups() if end):
            return False
        if match["last"] and numbers[match["first"]] > numbers[match["last"]]:
            return False
    return True


def _parse_secret_name(value: object) -> str:
    name = parse_variable_name(value)
    if name.upper().startswith("GITHUB_") and name != "GITHUB_TOKEN":
        raise InputError(f"'{name}' cannot name a secret", tip="GitHub keeps GITHUB_* for itself.")
    return name


_Crons = Annotated[tuple[str, ...], values.list_of(_parse_cron)]
_SecretNames = Annotated[tuple[str, ...], values.list_of(_parse_secret_name)]


class CiSubsetTable(MatrixTable):
    """The cells that one kind of run builds."""

    only: Matches | None = None
    """Build only the cells that match any of these. An empty list builds none."""
    except_: Matches = Field(default=(), alias="except")
    """Leave out the cells that match any of these."""


class CiScheduleTable(CiSubsetTable):
    """When scheduled runs start, and the cells that they build."""

    cron: _Crons = ()
    """The times in UTC, as in "17 3 * * *". On GitLab they are set in the project's settings."""


class CiOverrideTable(MatrixTable):
    """Different settings for the jobs that build some cells. A later block wins."""

    match: Match
    """The cells to change."""
    runner: values.Texts | None = None
    """The labels of the runner that builds them."""
    free_disk: values.Switch | None = None
    """Whether to free disk space first, as under [ci]."""
    timeout: values.Seconds | None = None
    """The longest that this runner lets one job run."""
    image: values.Text | None = None
    """The container image of their jobs on GitLab. Leave it empty for a shell runner."""


class CiTable(MatrixTable):
    """Settings for the pipeline that `gpuwheel ci` writes."""

    install: values.Text | None = None
    """What the pipeline passes to pip to install gpuwheel: a requirement, a URL or a path. By
    default it pins the gpuwheel that writes the pipeline."""
    publish: values.Destinations = ()
    """Where a tag's files are published once the gate passes: pypi, release or index."""
    branch: values.Text = "main"
    """The branch on which a push starts the pipeline."""
    tags: values.Text = "v*"
    """The glob pattern of the tags that are releases."""
    timeout: values.Seconds | None = None
    """The longest that your runners let one job run. The default is 6 hours, and 3 on GitLab's
    hosted runners."""
    runners: values.Runners = {}
    """The labels of the runners that build, for each platform, such as linux-aarch64."""
    image: values.Text = "python:3.12"
    """The container image of GitLab's Linux jobs. Leave it empty for a shell runner."""
    free_disk: values.Switch | None = None
    """Whether a job on one of GitHub's hosted Linux runners first deletes tools that it does not
    need. By default it does if it would lack the room."""
    env: CiVariables = {}
    """Environment variables for every job. The pipeline's file shows their values."""
    secrets: _SecretNames = ()
    """The GitHub secrets that `build` and `smoke` get, as variables of the same name."""
    pull_request: CiSubsetTable = CiSubsetTable.empty()
    """The cells that a pull request builds."""
    push: CiSubsetTable = CiSubsetTable.empty()
    """The cells that a push to the branch builds."""
    release: CiSubsetTable = CiSubsetTable.empty()
    """The cells that a release has."""
    schedule: CiScheduleTable = CiScheduleTable.empty()
    override: list[CiOverrideTable] = []
    steps: list[CiStepTable] = []

    def matchers(self) -> Iterator[tuple[KeyPath, Matcher]]:
        """Yield this table's matchers, each with its place in the file."""
        subsets = {
            "pull-request": self.pull_request,
            "push": self.push,
            "release": self.release,
            "schedule": self.schedule,
        }
        for name, subset in subsets.items():
            for matcher in subset.only or ():
                yield ("ci", name, "only"), matcher
            for matcher in subset.except_:
                yield ("ci", name, "except"), matcher
        for index, override in enumerate(self.override):
            yield ("ci", "override", index, "match"), override.match
        for index, step in enumerate(self.steps):
            if step.match:
                yield ("ci", "steps", index, "match"), step.match
