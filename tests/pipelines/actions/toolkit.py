"""What the stand-ins for GitHub's actions share: inputs, outputs and failures."""

import os
from pathlib import Path


class ActionFailed(Exception):
    """The step fails with this message."""


def boolean(inputs, name):
    """Read an input as the actions' toolkit does, which takes only YAML 1.2's spellings."""
    if inputs[name] not in ("true", "True", "TRUE", "false", "False", "FALSE"):
        raise ActionFailed(f"the input {name} is not a boolean: {inputs[name]!r}")
    return inputs[name].lower() == "true"


def lines(text):
    """Split an input that has one value on each line."""
    return [line.strip() for line in text.splitlines() if line.strip()]


def warn(message):
    print(f"::warning::{message}")


def append_line(variable, line):
    """Add a line to the file that a variable such as GITHUB_OUTPUT names."""
    with Path(os.environ[variable]).open("a") as file:
        file.write(f"{line}\n")


def set_output(name, value):
    append_line("GITHUB_OUTPUT", f"{name}={value}")


def storage(*parts):
    """Return a directory of what GitHub keeps for the repository: its artifacts and caches."""
    directory = Path(os.environ["STAND_IN_STORAGE"], *parts)
    directory.mkdir(parents=True, exist_ok=True)
    return directory
