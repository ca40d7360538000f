"""The [[ci.steps]] blocks of a matrix file. Their docstrings go into the JSON schema."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator
from pydantic_core import PydanticCustomError

from gpuwheel.core.errors import InputError
from gpuwheel.matrix import values
from gpuwheel.matrix.matchers import Match
from gpuwheel.matrix.table import MatrixTable

INSTALL = "install"
"""The place in every job at which gpuwheel is installed."""
ALL_JOBS = "all"
JOBS_OF_A_CELL = ("build", "smoke")
DESTINATION_JOBS = ("release", "index", "pypi")
"""The jobs that publish, in the order in which they run."""

_PLACES = (INSTALL, "plan", *JOBS_OF_A_CELL, "gate", "publish", *DESTINATION_JOBS, ALL_JOBS)
_SERVICES = ("github", "gitlab")
_GITHUB_FIELDS = (
    "uses",
    "if_",
    "id",
    "shell",
    "working_directory",
    "continue_on_error",
    "permissions",
    "environment",
)
_IDENTIFIER = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_ACTION = re.compile(
    r"(\./[\w./-]*|docker://[\w./:@-]*\w|\w[\w.-]*/[\w./-]+@[\w./+-]+)( # [ -~]+)?"
)
_SCALAR_TABLE = {"type": "object", "additionalProperties": values.SCALAR}
_STRING = {"type": "string"}


def parse_variable_name(value: object) -> str:
    name = values.parse_text(value)
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"'{name}' cannot name a variable", tip="Use letters, digits and _.")
    return name


def _parse_identifier(value: object) -> str:
    name = values.parse_text(value)
    if not _IDENTIFIER.fullmatch(name):
        raise InputError(f"'{name}' cannot be a name", tip="Use letters, digits, _ and -.")
    return name


def _parse_scalar(value: object) -> str:
    """Read a value as a CI service's own YAML would give it, where a boolean is true or false."""
    return str(value).lower() if isinstance(value, bool) else values.parse_text(value)


def _parse_variables(value: object) -> dict[str, str]:
    table = values.parse_table(value)
    return {parse_variable_name(name): _parse_scalar(item) for name, item in table.items()}


def _parse_inputs(value: object) -> dict[str, str]:
    table = values.parse_table(value)
    return {_parse_identifier(name): _parse_scalar(item) for name, item in table.items()}


def _parse_permissions(value: object) -> dict[str, str]:
    parse_access = values.choice_parser(["read", "write"], "a kind of access")
    table = values.parse_table(value)
    return {_parse_identifier(name): parse_access(access) for name, access in table.items()}


def _parse_action(value: object) -> str:
    action = values.parse_text(value).strip()
    if not _ACTION.fullmatch(action):
        tip = 'Write it like "owner/name@commit", "./path" or "docker://image".'
        raise InputError(f"'{value}' is not an action", tip=tip)
    return action


def _parse_script(value: object) -> str:
    """Read a script, which may also be a list of its lines."""
    return "\n".join(values.parse_text(line) for line in values.as_list(value)).strip()


def _parse_condition(value: object) -> str:
    """Read an `if`, and drop the ${{ }} that GitHub allows around it."""
    condition = _parse_scalar(value).strip()
    if condition.startswith("${{") and condition.endswith("}}"):
        condition = condition[3:-2].strip()
    if "${{" in condition:
        message = "a condition that has text beside ${{ }} is always true"
        raise InputError(message, tip="Write it as one expression, without ${{ }}.")
    return condition


CiVariables = Annotated[dict[str, str], values.ParsedBy(_parse_variables, _SCALAR_TABLE)]
_Inputs = Annotated[dict[str, str], values.ParsedBy(_parse_inputs, _SCALAR_TABLE)]
_Permissions = Annotated[dict[str, str], values.ParsedBy(_parse_permissions, _SCALAR_TABLE)]
_Action = Annotated[str, values.ParsedBy(_parse_action, _STRING)]
_Identifier = Annotated[str, values.ParsedBy(_parse_identifier, _STRING)]
_Script = Annotated[str, values.ParsedBy(_parse_script, values.one_or_many(_STRING))]
_Condition = Annotated[str, values.ParsedBy(_parse_condition, _STRING)]
_Places = Annotated[
    tuple[str, ...], values.list_of(values.choice_parser(_PLACES, "a job"), {"enum": [*_PLACES]})
]
_Service = Annotated[
    str, values.ParsedBy(values.choice_parser(_SERVICES, "a CI service"), {"enum": [*_SERVICES]})
]


class CiStepTable(MatrixTable):
    """A step of your own in the pipeline's jobs."""

    before: _Places = ()
    """The jobs in which it runs before gpuwheel's own work."""
    after: _Places = ()
    """The jobs in which it runs after gpuwheel's own work."""
    match: Match | None = None
    """The cells in whose build and smoke jobs it runs. By default, all."""
    service: _Service | None = None
    """The one service that runs it. By default both do."""
    name: values.Text = ""
    """What the log calls it."""
    run: _Script = ""
    """The shell commands."""
    env: CiVariables = {}
    """Environment variables for this step."""
    uses: _Action = ""
    """A GitHub action to run in place of commands."""
    with_: _Inputs = Field(default={}, alias="with")
    """The action's inputs."""
    if_: _Condition = Field(default="", alias="if")
    """A GitHub expression that says whether it runs."""
    id: _Identifier = ""
    """The name by which GitHub's expressions refer to it."""
    shell: values.Text = ""
    """The shell on GitHub, such as pwsh. The default is bash."""
    working_directory: values.Text = ""
    """The directory in which GitHub runs the commands."""
    continue_on_error: values.Switch = False
    """Whether a job on GitHub goes on if this step fails."""
    permissions: _Permissions = {}
    """The permissions that it needs on GitHub, which its whole job then has."""
    environment: values.Text = ""
    """The GitHub environment of its job, for a step before or after "publish"."""

    @property
    def github_feature(self) -> str | None:
        """The first thing in this step that only GitHub understands, if there is one."""
        for name in _GITHUB_FIELDS:
            if getattr(self, name):
                return f"`{name.rstrip('_').replace('_', '-')}`"
        if any("${{" in text for text in [self.run, *self.env.values()]):
            return "${{ }}"
        return None

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        problem = self._find_problem()
        if problem:
            context = dict(zip(["text", "tip"], problem, strict=True))
            raise PydanticCustomError("input", "{text}", context)
        return self

    def _find_problem(self) -> tuple[str, str] | None:
        """Return the first contradiction among the keys, and its remedy."""
        places = {*self.before, *self.after}
        rules = [
            (
                not places,
                "the step does not say where it runs",
                'Set `before` or `after`, as in before = "build".',
            ),
            (
                bool(self.run) == bool(self.uses),
                "a step needs either `run` or `uses`",
                "Give it exactly one of them.",
            ),
            (
                self.with_ and not self.uses,
                "`with` is for an action",
                "Give `run` its values by `env`.",
            ),
            (
                self.uses and (self.shell or self.working_directory),
                "an action takes no `shell` and no `working-directory`",
                "Remove them.",
            ),
            (
                self.match and not places <= {INSTALL, *JOBS_OF_A_CELL},
                "`match` selects cells, and only the build and smoke jobs have one",
                "Remove `match`, or name only install, build or smoke.",
            ),
            (
                self.id and self.before and self.after,
                "a step that runs both before and after cannot have an `id`",
                "Make it two steps.",
            ),
            (
                self.environment and places != {"publish"},
                '`environment` is only for steps before or after "publish"',
                "Remove it.",
            ),
            (
                self.permissions and places & {INSTALL, ALL_JOBS, *DESTINATION_JOBS},
                "`permissions` cannot be given to every job, or to gpuwheel's own publishing",
                "Name plan, build, smoke, gate or publish.",
            ),
            (
                self.service == "gitlab" and self.github_feature,
                f"GitLab does not understand {self.github_feature}",
                "Give a step for GitLab only `run`, `env` and `name`.",
            ),
        ]
        return next(((text, tip) for is_broken, text, tip in rules if is_broken), None)
