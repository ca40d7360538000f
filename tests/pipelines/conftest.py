import shutil

import pytest
from pipelines.hosting import SERVICES, commit_pipeline, hosted
from pipelines.packages import PackageIndex, rehearse

from gpuwheel import __version__
from helpers import CPU, PROJECTS, commit_all, copy_project, run_gpuwheel

_PROJECT = """
schema = 1
[project]
smoke = "smoke"
[ops.twice]
[[build]]
cpu = true
"""


@pytest.fixture(scope="session")
def locked_tiny(tmp_path_factory):
    """The tiny project with its lock, and an index with all that its jobs install."""
    directory = tmp_path_factory.mktemp("locked")
    project = copy_project(PROJECTS / "tiny", directory / "tiny")
    (project / "gpuwheel.toml").write_text(_PROJECT)
    assert run_gpuwheel("lock", cwd=project).status == 0
    commit_all(project)
    index = PackageIndex(directory / "simple")
    index.add_lender(directory / "lender")
    rehearse(project, directory / "rehearsal", index, smoke=CPU)
    return project, index


@pytest.fixture(params=SERVICES)
def project(request, locked_tiny, tmp_path):
    """The tiny project on each service. For the length of the test there is only loopback."""
    source, index = locked_tiny
    clone = shutil.copytree(source, tmp_path / "tiny")
    with hosted(request.param, clone, tmp_path, index, on_pypi=["tiny"]) as project:
        project.runners.share_pip()
        yield project


@pytest.fixture
def configure(project):
    """Commit a matrix and its pipeline. `cells` goes on after `cpu = true`, and `ci` after [ci]."""

    def commit(cells="", ci=""):
        install = f'install = "gpuwheel=={__version__}"'
        (project.clone / "gpuwheel.toml").write_text(f"{_PROJECT}{cells}\n[ci]\n{install}\n{ci}\n")
        commit_pipeline(project)

    return commit
