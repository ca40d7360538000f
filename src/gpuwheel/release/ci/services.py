"""The CI services for which a pipeline can be written.

To add one, add an entry to SERVICES, and the template templates/<its name>.yml.jinja.
"""

import json
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.core.errors import InputError
from gpuwheel.release.ci.jobs import RunnerLabels


@dataclass(frozen=True, kw_only=True)
class CiService:
    """What differs from one CI service to another, apart from its template."""

    title: str
    directory: Path
    """Where the service looks for its pipeline, relative to the top of the repository."""
    file_name: str
    default_runners: RunnerLabels
    escape: Callable[[str], str]
    """Return a text in a form in which the service expands nothing, or raise InputError."""
    hosted_timeout: int
    """The longest that a job may take on the service's own runners, in seconds."""
    free_tier_jobs: int | None = None
    """The most jobs that one pipeline may have on the service's free tier, if that is limited."""
    template_values: Mapping[str, object] = field(default_factory=dict)
    """The values that only this service's template uses."""

    def quote(self, value: str | Sequence[str]) -> str:
        """Write a text or a list of texts as a YAML value in which the service expands nothing."""
        if isinstance(value, str):
            return yaml_text(self.escape(value))
        return f"[{', '.join(self.quote(text) for text in value)}]"


def yaml_text(text: str, indent: int | None = None) -> str:
    """Write a text as a YAML value. JSON serves, since it is valid YAML.

    With the `indent` that they need, several lines are written as a block, which is easier to read.
    """
    lines = text.split("\n")
    is_printable = all(line.replace("\t", " ").isprintable() for line in lines)
    if indent and len(lines) > 1 and is_printable and text == text.strip():
        return "|-\n" + textwrap.indent(text, " " * indent, predicate=lambda line: line != "\n")
    # YAML takes some of the characters that JSON leaves alone for line breaks, or refuses them.
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)


def _escape_for_github(text: str) -> str:
    if "${{" in text:
        raise InputError(f"GitHub would evaluate '{text}'", tip="Write it without ${{.")
    return text


def _escape_for_gitlab(text: str) -> str:
    return text.replace("$", "$$")


JOBS_PER_MATRIX = 256
"""The most jobs that one of GitHub's job matrices may have. More are split into several."""

# Each action is pinned to a commit, because a tag can be moved.
_GITHUB_ACTIONS = {
    "checkout": "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1",
    "python": "actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0",
    "upload": "actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1",
    "download": "actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1",
    "restore": "actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5",
    "save": "actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5",
    "pypi": "pypa/gh-action-pypi-publish@dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2",
}

SERVICES = {
    "github": CiService(
        title="GitHub",
        directory=Path(".github/workflows"),
        file_name="gpuwheel.yml",
        default_runners={
            "linux-x86_64": ["ubuntu-24.04"],
            "linux-aarch64": ["ubuntu-24.04-arm"],
            "windows-x86_64": ["windows-2022"],
            "macos-aarch64": ["macos-15"],
        },
        escape=_escape_for_github,
        hosted_timeout=6 * 3600,
        template_values={"actions": _GITHUB_ACTIONS, "jobs_per_matrix": JOBS_PER_MATRIX},
    ),
    "gitlab": CiService(
        title="GitLab",
        directory=Path(),
        file_name=".gitlab-ci.yml",
        default_runners={
            "linux-x86_64": [],
            "linux-aarch64": ["saas-linux-small-arm64"],
            "windows-x86_64": ["saas-windows-medium-amd64"],
            "macos-aarch64": ["saas-macos-medium-m1"],
        },
        escape=_escape_for_gitlab,
        hosted_timeout=3 * 3600,
        free_tier_jobs=500,
        template_values={"most_needs": 50},
    ),
}
