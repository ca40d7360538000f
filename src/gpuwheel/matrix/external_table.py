"""The [[external]] blocks of a matrix file. Their docstrings go into the JSON schema."""

import re
from typing import Annotated, Literal, get_args

from gpuwheel.core.errors import InputError
from gpuwheel.matrix import values
from gpuwheel.matrix.table import MatrixTable

HostOs = Literal["linux", "macos", "windows"]
"""A system on which gpuwheel can run a command. No cell is ever for macOS."""

parse_host_os: values.Parser[HostOs] = values.choice_parser(get_args(HostOs), "an operating system")


def _parse_id(value: object) -> str:
    """Read an id, which names a directory of the wheelhouse and a job of a pipeline."""
    text = values.parse_text(value).strip().lower()
    if not re.fullmatch(r"[a-z][a-z0-9]*([._-][a-z0-9]+)*", text):
        tip = "Start with a letter, and use letters and digits, joined by . _ or -."
        raise InputError(f"'{value}' cannot be an id", tip=tip)
    return text


_Id = Annotated[str, values.ParsedBy(_parse_id, {"type": "string"})]
_HostOs = Annotated[HostOs, values.ParsedBy(parse_host_os, {"enum": list(get_args(HostOs))})]


class ExternalTable(MatrixTable):
    """Wheels that something other than gpuwheel builds, to be released with the cells' wheels."""

    id: _Id
    """The name by which `--only` and matchers select them. Each axis adds its value to it."""
    files: values.Texts
    """Glob patterns for the wheels, relative to the project. Each must match at least one."""
    command: values.Texts = ()
    """Shell commands that make the wheels, in a clean copy of the project and a new virtual
    environment. Without any, the wheels must be there already."""
    build_requires: values.Texts = ()
    """Python requirements to install for `command`."""
    env: values.EnvVariables = {}
    """Environment variables for `command` and `test`."""
    os: _HostOs | None = None
    """The operating system on which `command` must run. By default any will do."""
    runner: values.Texts = ()
    """The labels of the CI runner that makes the wheels. The default follows from `os`."""
    python: values.PythonAxis = ()
    """The Python versions to make wheels for, each in a job of its own."""
    torch: values.VersionAxis = ()
    """The PyTorch versions that the wheels are tied to, each in a job of its own."""
    axes: values.CustomAxes = {}
    """Further axes, whose values templates can use."""
    tags: values.Texts = ()
    """Glob patterns for the wheels' tags, as in "cp3{12,13}-*-macosx_*_arm64". Each must match a
    wheel, and each wheel must match one, so that a lost wheel is noticed."""
    name: values.Text = ""
    """The distribution's name that the wheels must have. By default it is the project's."""
    label: values.Text = ""
    """The local version that the wheels must have, after the +. By default they have none."""
    folder: values.Text = ""
    """The directory of the index that lists them. By default it is named after `label`, or else
    after `id`."""
    publish: values.Destinations | None = None
    """Those of the pipeline's destinations to which these wheels go. By default, all."""
    test: values.Texts = ()
    """Shell commands that test a wheel, in a new virtual environment where it is installed."""
    test_requires: values.Texts = ()
    """Python requirements to install for `test`."""
    timeout: values.Seconds | None = None
    """The longest that one command may take, as in "45m"."""
