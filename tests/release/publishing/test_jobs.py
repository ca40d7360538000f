"""The publishing jobs that `gpuwheel ci` writes."""

from pathlib import Path

import pytest
import yaml

MATRIX = """
[[build]]
cpu = true
[wheel]
label = ""
[ci]
install = "gpuwheel"
publish = ["pypi", "index", "release"]
"""


@pytest.fixture
def jobs(gpuwheel, write_matrix, tmp_path, monkeypatch):
    """Write both pipelines, and return GitHub's jobs and GitLab's."""
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1.0"\n')

    def write(more=""):
        write_matrix(MATRIX + more)
        paths = [gpuwheel("ci", name, "--json").json["files"][0] for name in ("github", "gitlab")]
        github, gitlab = (yaml.safe_load(Path(path).read_text()) for path in paths)
        return github["jobs"], gitlab

    return write


def test_each_job_may_do_only_its_own_work_and_pypi_comes_last(jobs):
    github, gitlab = jobs()
    writes = {
        name: {scope for scope, access in job["permissions"].items() if access == "write"}
        for name, job in github.items()
    }
    assert {name: scopes for name, scopes in writes.items() if scopes} == {
        "release": {"contents"},
        "index": {"contents", "pages"},
        "pypi": {"id-token"},
    }
    assert {"gate", "release", "index"} <= set(github["pypi"]["needs"])
    assert not any("concurrency" in job for job in github.values())

    stages = [gitlab["stages"].index(gitlab[job]["stage"]) for job in ("release", "index", "pypi")]
    assert stages == sorted(set(stages))
    assert [name for name, job in gitlab.items() if "id_tokens" in job] == ["pypi"]
    assert not any("dist" in path for path in gitlab["gate"]["artifacts"]["paths"])


def test_a_secret_takes_the_place_of_the_identity_token(jobs):
    github, gitlab = jobs("[publishing]\npypi-secret = 'TOKEN'")
    assert "id-token" not in github["pypi"]["permissions"]
    assert [name for name, job in github.items() if "secrets.TOKEN" in str(job)] == ["pypi"]
    assert "id_tokens" not in gitlab["pypi"]
    assert gitlab["pypi"]["variables"] == {"UV_PUBLISH_TOKEN": "${TOKEN}"}


@pytest.mark.parametrize(
    "line", ["pypi-secret = 'pypi-hunter22'", "pypi-url = 'https://me:hunter22@example.org/'"]
)
def test_a_secret_in_the_matrix_is_refused_and_not_shown(plan, line):
    result = plan(f"{MATRIX}[publishing]\n{line}")
    assert result.status == 2
    assert "hunter22" not in result.text
