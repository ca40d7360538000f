"""Place the maintainers' own steps, from [[ci.steps]], in a service's jobs."""

import itertools
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from gpuwheel.core.errors import InputError, Location
from gpuwheel.matrix.ci_step_table import (
    ALL_JOBS,
    DESTINATION_JOBS,
    INSTALL,
    JOBS_OF_A_CELL,
    CiStepTable,
)
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.ci.runs import everything_in

Side = Literal["before", "after"]

# The id of the step in which a GitHub job does gpuwheel's own work.
_RESERVED_ID = "gpuwheel"
# A script that is read with `source` or a dot can do whatever the step itself can.
_CHANGES_DIRECTORY = re.compile(
    r"\b(cd|pushd|source|(set|push)-location)\b|(^|\s)\.\s", re.IGNORECASE
)


@dataclass(frozen=True)
class OwnStep:
    """One [[ci.steps]] block."""

    number: str
    """Its position among the blocks, by which a job's entry in a GitHub job matrix names it."""
    table: CiStepTable

    def runs_for(self, keys: Mapping[str, str] | None) -> bool:
        """Say whether it runs in the job of a cell with these keys, or in one that has no cell."""
        return not self.table.match or (keys is not None and self.table.match.matches(keys))

    @property
    def github_condition(self) -> str:
        """The step's `if`, which also has to select the cells, since they share one job."""
        if not self.table.match:
            return self.table.if_
        selected = f"contains(matrix.steps, '{self.number}')"
        return f"{selected} && ({self.table.if_})" if self.table.if_ else selected

    @property
    def may_change_directory(self) -> bool:
        """Whether it could leave GitLab's one shell somewhere that the next command would fail."""
        return bool(_CHANGES_DIRECTORY.search(self.table.run))

    def gitlab_script(self, *, powershell: bool) -> str:
        """Return the commands, with the step's variables, which GitLab has only for whole jobs."""
        lines = self.table.run.splitlines()
        variables = self.table.env.items()
        if powershell:
            quoted = {name: value.replace("'", "''") for name, value in variables}
            lines = [*(f"$env:{name} = '{value}'" for name, value in quoted.items()), *lines]
        elif variables:
            exports = [f"export {name}={shlex.quote(value)}" for name, value in variables]
            lines = ["(", *exports, *lines, ")"]
        if self.table.name:
            # GitLab's log shows the first line of a script.
            lines.insert(0, f"# {' '.join(self.table.name.split())}")
        return "\n".join(lines)


class OwnSteps:
    """The steps that one service runs."""

    def __init__(self, matrix: Matrix, service_name: str) -> None:
        """Raise InputError for a step that this service would have to leave out."""
        self._steps = []
        for number, table in enumerate(matrix.ci.steps, start=1):
            if table.service in (None, service_name):
                _check_step(matrix, service_name, number, table)
                self._steps.append(OwnStep(str(number), table))
        self._check_ids(matrix)
        self._keys_by_variable = _named_keys(matrix, self._steps)

    def _check_ids(self, matrix: Matrix) -> None:
        """Refuse two steps of one job with one id, for which GitHub refuses the whole workflow."""
        for job in ("plan", *JOBS_OF_A_CELL, "gate", "publish", *DESTINATION_JOBS):
            ids = [_RESERVED_ID]
            for side, place in itertools.product(get_args(Side), (INSTALL, job)):
                ids += [step.table.id.lower() for step in self.at(side, place) if step.table.id]
            repeated = [name for name in ids if ids.count(name) > 1]
            if repeated:
                message = f"two steps of the job {job} would have the id '{repeated[0]}'"
                raise InputError(message, tip="Give each its own.", where=Location(matrix.path))

    def at(self, side: Side, place: str) -> list[OwnStep]:
        """Return the steps on one side of a job's work, or of the installation of gpuwheel."""
        names = {place} if place == INSTALL else {place, ALL_JOBS}
        return [step for step in self._steps if names & set(getattr(step.table, side))]

    def has_publishing_job(self, side: Side) -> bool:
        """Say whether there are steps on this side of "publish". They get a job of their own."""
        return any("publish" in getattr(step.table, side) for step in self._steps)

    def in_publishing_job(self, job_side: Side, side: Side) -> list[OwnStep]:
        """Return the steps on one side within the job before-publish, or after-publish."""
        return self.at(side, "publish" if side == job_side else ALL_JOBS)

    @property
    def cell_variable_names(self) -> list[str]:
        return list(self._keys_by_variable)

    def cell_variables(self, keys: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that tell the steps about a job's cell, such as CELL_CUDA."""
        return {name: keys.get(key, "") for name, key in self._keys_by_variable.items()}

    def numbers_for(self, place: str, keys: Mapping[str, str]) -> list[str]:
        """Name the steps with a matcher that run in a cell's build or smoke job."""
        return [
            step.number
            for step in self._steps
            if step.table.match
            and step.runs_for(keys)
            and {place, INSTALL} & {*step.table.before, *step.table.after}
        ]

    @staticmethod
    def permissions(steps: list[OwnStep]) -> dict[str, str]:
        """Return the permissions of a GitHub job that has these steps."""
        permissions = {"contents": "read"}
        for step in steps:
            for name, access in step.table.permissions.items():
                if permissions.get(name) != "write":
                    permissions[name] = access
        return permissions

    @staticmethod
    def environment(steps: list[OwnStep]) -> str | None:
        """Return the environment of a GitHub job that has these steps."""
        names = sorted({step.table.environment for step in steps} - {""})
        if len(names) > 1:
            message = f"steps of one job name the environments '{names[0]}' and '{names[1]}'"
            raise InputError(message, tip="A job has only one. Name the same in each step.")
        return names[0] if names else None


def _named_keys(matrix: Matrix, steps: list[OwnStep]) -> dict[str, str]:
    """Find the variables such as CELL_CUDA that the steps name, each with its key of a matcher.

    The others are left out, since every job of the pipeline would have to list them all.
    """
    words = set()
    for step in steps:
        table = step.table
        texts = [table.run, table.if_, table.name, *table.env.values(), *table.with_.values()]
        words.update(re.findall(r"\w+", " ".join(texts)))
    keys = {key for each in everything_in(matrix) for key in each.keys}
    variables = {f"CELL_{key.upper().replace('-', '_')}": key for key in sorted(keys)}
    return {name: key for name, key in variables.items() if name in words}


def _check_step(matrix: Matrix, service_name: str, number: int, table: CiStepTable) -> None:
    where = Location(matrix.path)
    if service_name != "github" and table.github_feature:
        message = f"[[ci.steps]] {number} has {table.github_feature}, which only GitHub understands"
        raise InputError(message, tip='Give it `service = "github"`.', where=where)
    for place in (*table.before, *table.after):
        if place in DESTINATION_JOBS and place not in matrix.ci.publish:
            message = f"[[ci.steps]] {number} is for the job {place}, which the pipeline lacks"
            tip = f'Add "{place}" to `publish` under [ci], or name the job "publish".'
            raise InputError(message, tip=tip, where=where)
