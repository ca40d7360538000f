"""The gate refuses what a place would refuse, before anything goes to any place."""

from pathlib import Path

import pytest

from gpuwheel.matrix.load import load_matrix
from gpuwheel.release.publishing import limits
from services.github import GitHub
from services.gitlab import GitLab
from services.pypi import PyPI

MIB, GIB = 1024**2, 1024**3


def test_the_limits_are_those_at_which_the_stand_ins_refuse():
    assert GitHub.size_limit == limits.GITHUB_ASSET_BYTES + 1
    assert GitHub.most_assets == limits.GITHUB_MOST_ASSETS
    assert GitLab.size_limit == limits.GITLAB_PACKAGE_FILE_BYTES
    assert PyPI.size_limit == limits.PYPI_FILE_BYTES


def test_a_file_too_large_for_pypi_stops_the_gate_and_every_other_place(
    project, gitlab, monkeypatch
):
    monkeypatch.setattr(limits, "PYPI_FILE_BYTES", 50_000)
    project.prepare(publish=["release", "pypi"], size=60_000)
    result = project.gate("--stage", "dist")
    assert [cell["status"] for cell in result.cells.values()] == ["refused", "passed"]
    assert "PyPI takes files of up to 48.8 KiB" in result.message("size-limit")
    assert not Path("dist").exists()
    project.tag(gitlab)
    assert (project.job(gitlab, "release").codes(), gitlab.requests) == ({"size-limit"}, [])

    project.prepare(publish=["pypi"], size=60_000, more="[publishing]\nmax-pypi-file = '1 MB'")
    assert project.gate().findings() == []
    project.prepare(publish=["release"], size=60_000)
    assert project.gate().findings() == []


@pytest.mark.parametrize(
    ("variable", "pipeline", "severity"),
    [
        ("GITHUB_ACTIONS", None, "error"),
        ("GITLAB_CI", "github", None),
        (None, "github", "error"),
        (None, "gitlab", None),
        (None, None, "warning"),
    ],
)
def test_a_release_is_held_to_the_limits_of_the_service_in_use(
    project, gpuwheel, monkeypatch, variable, pipeline, severity
):
    monkeypatch.setattr(limits, "GITHUB_ASSET_BYTES", 50_000)
    project.prepare(size=60_000)
    if pipeline:
        Path(".git/info").mkdir(exist_ok=True)
        Path(".git/info/exclude").write_text(".github\n.gitlab-ci.yml\n")
        gpuwheel("ci", pipeline)
    if variable:
        monkeypatch.setenv(variable, "true")
    findings = project.gate().findings()
    assert {finding["severity"] for finding in findings} == ({severity} if severity else set())


def test_the_count_of_assets_is_exact(project, github, monkeypatch):
    project.prepare()
    project.tag(github)
    monkeypatch.setattr(limits, "GITHUB_MOST_ASSETS", 6)
    result = project.job(github, "release")
    assert "7 files, counting each wheel's .metadata" in result.message("size-limit")
    assert "it exceeds a limit" in result.text

    github.most_assets = 7
    monkeypatch.setattr(limits, "GITHUB_MOST_ASSETS", 7)
    release = github.make_release("v1.0", files={"a.pdf": b"a"})
    assert "would have 8 files" in project.job(github, "release").message("failed")
    del release.assets["a.pdf"]
    assert project.job(github, "release").status == 0


def test_gitlabs_package_size_can_be_stated(project, gitlab):
    project.prepare(size=60_000, more="[publishing]\nmax-package-file = '50 kB'")
    project.tag(gitlab)
    assert "package registry takes" in project.job(gitlab, "release").message("size-limit")


@pytest.mark.parametrize(
    ("host", "stated", "most"),
    [("gitlab.com", "", GIB), ("git.example.org", "", 100 * MIB), ("gitlab.com", "3G", 3 * GIB)],
)
def test_the_artifacts_of_a_gitlab_job(tmp_path, write_matrix, monkeypatch, host, stated, most):
    monkeypatch.setenv("CI_SERVER_HOST", host)
    table = f"[publishing]\nmax-job-artifacts = '{stated}'" if stated else ""
    matrix = load_matrix(write_matrix(f"[[build]]\ncpu = true\n{table}"))
    for size, codes in ((most, []), (most + 1, ["size-limit"])):
        with (tmp_path / "sparse.whl").open("wb") as file:
            file.truncate(size)
        assert [each.code for each in limits.check_job_artifacts([tmp_path], matrix)] == codes


def test_a_file_that_the_selector_keeps_off_pypi_may_be_large(project, monkeypatch):
    monkeypatch.setattr(limits, "PYPI_FILE_BYTES", 100)
    project.prepare(publish=["release", "index", "pypi"], more="[[exclude]]\nn = 1")
    assert "demo-1.0.tar.gz has" in project.gate().message("size-limit")
    project.prepare(
        publish=["release", "index", "pypi"], more="[[exclude]]\nn = 1\n[index]\nselector = true"
    )
    assert project.gate().findings() == []


def test_two_files_of_one_name_stop_the_gate(project):
    project.prepare(more="[[override]]\nmatch = { n = 2 }\nlabel = ''")
    assert project.gate().codes("error") == {"wheel-name-shared"}
