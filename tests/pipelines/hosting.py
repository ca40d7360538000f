"""Put a project on a stand-in for a CI service, and use what it publishes."""

import contextlib
import os

from pipelines.isolation import only_loopback
from pipelines.on_github import ProjectOnGitHub
from pipelines.on_gitlab import ProjectOnGitLab
from pipelines.packages import runner_pythons
from pipelines.runners import Runners

from helpers import commit_all, run, run_gpuwheel
from services.github import GitHub
from services.gitlab import GitLab
from services.pypi import PyPI

SERVICES = {"github": (GitHub, ProjectOnGitHub), "gitlab": (GitLab, ProjectOnGitLab)}


@contextlib.contextmanager
def hosted(service, clone, directory, index, *, on_pypi=()):
    """Yield the project, on a service that PyPI trusts with the names `on_pypi`.

    During the block, nothing but the stand-ins can be reached.
    """
    server_class, project_class = SERVICES[service]
    server = server_class(directory / service)
    pypi = PyPI(directory / "pypi")
    pypi.trust(server, projects=on_pypi)
    project = project_class(clone, Runners(directory / "runners", index), server, pypi)
    with only_loopback(), server, pypi:
        yield project


def commit_pipeline(project):
    """Write the pipeline and commit everything, as a maintainer does after a change."""
    env = os.environ | project.runners.indexes
    result = run_gpuwheel("ci", project.service, cwd=project.clone, env=env)
    assert result.status == 0, result.text
    return commit_all(project.clone)


def pip_install(project, directory, *args):
    """Install into a new environment, as a user does. Returns that environment's Python."""
    python = runner_pythons() / "python"
    run(python, "-m", "venv", "--without-pip", directory)
    env = project.runners.variables | {"PIP_CERT": str(project.pypi.ca_bundle)}
    pip = [python, "-m", "pip", f"--python={directory / 'bin/python'}"]
    run(*pip, "install", "--no-cache-dir", *args, env=env)
    return directory / "bin/python"
