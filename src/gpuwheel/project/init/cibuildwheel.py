"""Carry over what a project's [tool.cibuildwheel] says of its builds for Linux."""

import re
import shlex
from fnmatch import fnmatchcase
from typing import Any

import bracex

from gpuwheel.core.errors import InputError
from gpuwheel.matrix.values import as_list
from gpuwheel.project.pyproject import Pyproject

_CANDIDATE_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")


def linux_settings(pyproject: Pyproject) -> dict[str, Any]:
    return pyproject.table("tool", "cibuildwheel") | pyproject.table(
        "tool", "cibuildwheel", "linux"
    )


def selected_pythons(settings: dict[str, Any]) -> list[str]:
    """Return the Python versions that cibuildwheel's `build` selects and its `skip` does not."""
    build = _selector_patterns(settings.get("build", []))
    skip = _selector_patterns(settings.get("skip", []))
    pythons = []
    for python in _CANDIDATE_PYTHONS:
        identifier = f"cp{python.replace('.', '')}-manylinux_x86_64"
        is_built = any(fnmatchcase(identifier, pattern) for pattern in build)
        is_skipped = any(fnmatchcase(identifier, pattern) for pattern in skip)
        if is_built and not is_skipped:
            pythons.append(python)
    return pythons


def _selector_patterns(selector: object) -> list[str]:
    """Split a selector such as "cp3{11,12}-* pp*" into glob patterns, as cibuildwheel does."""
    patterns = []
    for word in _as_one_line(selector).split():
        try:
            patterns += bracex.expand(word)
        except bracex.ExpansionLimitException:
            raise InputError(
                f"cibuildwheel's selector '{word}' expands to too many patterns",
                tip="Shorten it under [tool.cibuildwheel] in pyproject.toml.",
            ) from None
    return patterns


def plain_environment(settings: dict[str, Any]) -> dict[str, str]:
    """Return the variables of cibuildwheel's `environment` that a matrix can take as they are."""
    environment = settings.get("environment", {})
    if isinstance(environment, dict):
        variables = {name: str(value) for name, value in environment.items()}
    else:
        try:
            assignments = shlex.split(str(environment))
        except ValueError as error:
            raise InputError(
                f"cannot read cibuildwheel's `environment`: {error}",
                tip="Mend it under [tool.cibuildwheel] in pyproject.toml.",
            ) from None
        variables = {}
        for assignment in assignments:
            name, _, value = assignment.partition("=")
            variables[name] = value

    usable = {}
    for name, value in variables.items():
        needs_shell = re.search(r"[$`{]", value)
        # The toolchain sets paths such as CUDA_HOME, and the cell sets the lists of targets.
        is_set_by_gpuwheel = value.startswith("/") or "ARCH" in name + value
        if name.isidentifier() and not needs_shell and not is_set_by_gpuwheel:
            usable[name] = value
    return usable


def tests_path(settings: dict[str, Any]) -> str | None:
    """Return the path in a `test-command` such as "pytest {project}/tests"."""
    command = _as_one_line(settings.get("test-command", ""))
    match = re.search(r"pytest.*?\{(?:project|package)\}/([\w./-]+)", command)
    return match[1] if match else None


def _as_one_line(setting: object) -> str:
    """Join a cibuildwheel setting that may be either a string or a list."""
    return " ".join(str(item) for item in as_list(setting))
