"""Upload to PyPI with `uv publish`, which knows its URL and how a job proves its identity.

PyPI accepts a file that it has already, if the bytes are the same. So sending everything again is
all that a second run needs to do.
"""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import copy_verified
from gpuwheel.core.process import CommandError, capture
from gpuwheel.release.publishing.api import PassingError, with_retries
from gpuwheel.release.publishing.files import ReleaseFile

logger = logging.getLogger(__name__)

_CREDENTIALS = ("UV_PUBLISH_TOKEN", "UV_PUBLISH_PASSWORD")
_FAILED_FILE = re.compile(r"Failed to publish `([^`]+)`")
_NAME_TAKEN = re.compile(r"File\s+already\s+exists")
_MAY_PASS = re.compile(r"\b(5\d\d|408|429) [A-Z]|error sending request|Failed to send")
_MARKUP = re.compile(r"<[^>]+>")
_REMEDIES = {
    "invalid-publisher": "On PyPI, add this pipeline as a trusted publisher, with the environment "
    "`pypi`.",
    "not valid for project": "On PyPI, each project of the release needs this trusted publisher.",
    "cannot create new projects": "On PyPI, each project of the release needs this trusted "
    "publisher. A pending publisher creates one project a run.",
    "too large": "Ask PyPI to raise the project's limit.",
    "previously used": "Release it under a new version.",
    "releases older than": "Release it under a new version.",
}


class NameTakenError(GpuwheelError):
    """PyPI has a file of this name with other bytes. Those before it were uploaded."""

    def __init__(self, name: str) -> None:
        super().__init__(f"PyPI has {name} already, with other bytes")
        self.name = name


def has_credentials() -> bool:
    """Say whether the job has a token of its own, which takes the place of trusted publishing."""
    return any(os.environ.get(name) for name in _CREDENTIALS)


def upload(files: Sequence[ReleaseFile], url: str | None, scratch: Path, *, retry: bool) -> None:
    """Upload files, each to the project that it names. Without a `url`, uv chooses.

    All go in one call, since a job may be able to get only one upload token.
    """
    directory = scratch / "pypi"
    for file in files:
        copy_verified(file.path, directory / file.name, file.sha256)
    command = [find_uv_bin(), "publish", "--no-config", "--no-progress", "--color=never"]
    if not has_credentials():
        command.append("--trusted-publishing=always")
    if url:
        command.append(f"--publish-url={url}")
    command += [file.name for file in files]

    def attempt() -> None:
        try:
            # On GitHub uv writes the upload token to stdout, to be masked. That is not passed on.
            capture(command, cwd=directory, env=dict(os.environ, UV_NO_WRAP="1"))
        except CommandError as error:
            raise _explain(error.output) from None

    if retry:
        with_retries(attempt)
    else:
        attempt()


def _explain(output: str) -> GpuwheelError:
    failed = _FAILED_FILE.search(output)
    if failed and _NAME_TAKEN.search(output):
        return NameTakenError(Path(failed[1]).name)
    _progress, _, cause = output.partition("error: ")
    message = " ".join(_MARKUP.sub(" ", cause or output).split())
    if _MAY_PASS.search(message):
        return PassingError(f"uv could not publish: {message}")
    remedies = [remedy for sign, remedy in _REMEDIES.items() if sign in message]
    return GpuwheelError(f"uv could not publish: {message}", tip=next(iter(remedies), ""))
