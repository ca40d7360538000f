import json
import os
import sys
from pathlib import Path

import pytest
from pipelines.on_gitlab import gitlab_ci_local

from generated_pipelines import (
    GITHUB,
    GITLAB,
    GITLAB_RUNS,
    choose_on_github,
    github_jobs,
    gitlab_jobs,
    load,
)
from helpers import ROOT, commit_all, conda_tools, git, replace_in, run

EVERYTHING = """
[project]
smoke = "smoke"
git = true
[[build]]
os = ["linux", "windows"]
cuda = "13.0"
targets = "8.0;9.0"
[[build]]
arch = ["x86_64", "aarch64"]
cpu = true
[bundle]
collect = "*.so"
[hardware.H100]
runner = ["self-hosted", "h100"]
[ci]
install = "it's $HOME: `x` # \\" "
publish = ["pypi", "release", "index"]
"""
WITH_EVERY_SETTING = (
    EVERYTHING
    + """free-disk = true
env = { on = "yes" }
secrets = "TOKEN"
pull-request.only = { cpu = true }
schedule = { cron = "17 3 * * 1-5", only = { cuda = "13" } }
[[ci.steps]]
before = ["install", "build", "smoke"]
match = { os = "linux" }
run = 'echo "$CELL_CUDA"'
[[ci.steps]]
after = "all"
name = "Say: goodbye"
env = { WORD = "bye" }
run = ["cd /", 'echo "$WORD"']
[[ci.steps]]
before = "publish"
service = "github"
uses = "actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0"
with = { python-version = "3.13" }
if = "!github.event.repository.private"
permissions = { attestations = "write" }
environment = "signing"
[[ci.steps]]
after = "publish"
run = "ls dist"
[[external]]
id = "mac"
os = "macos"
files = "dist/*.whl"
"""
)


@pytest.fixture
def write(gpuwheel, tiny, write_matrix):
    def start(service, body=EVERYTHING, *args):
        write_matrix(body, tiny)
        return gpuwheel("ci", service, "--json", *args)

    return start


def lint(folder):
    tools = conda_tools("actionlint", "shellcheck")
    path = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    run(tools / "actionlint", "-ignore", "label .h100. is unknown", GITHUB, cwd=folder, env=path)
    run(Path(sys.executable).with_name("zizmor"), "--offline", GITHUB, cwd=folder)


@pytest.mark.toolchain
def test_workflows_pass_actionlint_and_zizmor(write, tiny):
    lint(ROOT)
    for matrix in (EVERYTHING, WITH_EVERY_SETTING):
        assert write("github", matrix).status == 0
        lint(tiny)
    replace_in(GITHUB, "persist-credentials: false", "clean: true")
    with pytest.raises(AssertionError, match="artipacked"):
        lint(tiny)


def test_only_the_gate_leads_to_publishing_and_forks_reach_no_gpu(gpuwheel, write):
    assert "windows-x86_64-cu130" in {f.get("cell") for f in write("github").findings("warning")}
    workflow = load(GITHUB)
    jobs = workflow["jobs"]
    assert workflow["env"]["GPUWHEEL"] == "it's $HOME: `x` # \" "
    assert [each["runner"] for each in github_jobs(gpuwheel).values()] == [
        ["ubuntu-24.04"],
        ["windows-2022"],
        ["ubuntu-24.04"],
        ["ubuntu-24.04-arm"],
    ]
    assert "head.repo" not in jobs["build-1"]["if"]
    assert "head.repo.full_name == github.repository" in jobs["smoke-1"]["if"]
    writers = {name for name, job in jobs.items() if "write" in job["permissions"].values()}
    assert writers == {"pypi", "release", "index"}
    assert jobs["gate"]["needs"] == ["plan", "build-1", "collect", "smoke-1"]

    write("gitlab")
    assert load(GITLAB)["variables"]["GPUWHEEL"] == "it's $$HOME: `x` # \" "
    fork = {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "2", "CI_MERGE_REQUEST_PROJECT_ID": "1"}
    jobs = gitlab_jobs(GITLAB_RUNS["pull-request"] | fork)
    assert jobs["smoke:linux-x86_64-cu130-sm_90"]["when"] == "manual"
    assert ".windows" in jobs["build:windows-x86_64-cu130"]["extends"]
    assert "gate" not in jobs


def test_job_limits(gpuwheel, write, monkeypatch):
    many = f"[[build]]\ncpu = true\naxes = {{ n = {list(range(520))} }}\n[ci]\ninstall = '.'"
    monkeypatch.setattr("gpuwheel.release.ci.settings.MOST_OUTPUT_CHARACTERS", 50_000)
    assert "ci-limit" in write("github", many).codes()
    _result, outputs = choose_on_github(gpuwheel)
    groups = [name for name in load(GITHUB)["jobs"] if name.startswith("build")]
    assert [len(json.loads(outputs[name])) for name in groups] == [256, 256, 8]
    assert "ci-limit" in write("gitlab", many).codes()
    assert max(len(job.get("needs", ())) for job in gitlab_jobs(GITLAB_RUNS["push"]).values()) == 1


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("install = '${{ secrets.A }}'", "GitHub would evaluate"),
        ("install = '.'\npublish = 'pypi'", "PyPI takes no wheel with a label"),
        ("install = '.'\npublish = 'index'", "links to the release's files"),
        ("publish = 'pypi'\n[index]\nselector = true", "where the index is served"),
        ("runners = { linux-arm = 'a' }", "Did you mean 'linux-aarch64'"),
    ],
)
def test_settings_that_cannot_work(write, table, words):
    result = write("github", f"[[build]]\ncpu = true\n[ci]\n{table}")
    assert (result.status, words in result.err, GITHUB.exists()) == (2, True, False)


def test_pypi_may_get_only_the_sdist_if_the_wheels_go_elsewhere(write):
    result = write("github", "[[build]]\ncpu = true\n[ci]\npublish = ['pypi', 'release']")
    assert (result.status, "only the sdist" in result.message("ci-setup")) == (0, True)


def test_check_and_a_file_of_the_users_own(write):
    assert write("gitlab").status == write("gitlab", EVERYTHING, "--check").status == 0
    changed = write("gitlab", EVERYTHING.replace("13.0", "12.8"), "--check")
    assert changed.codes("error") == {"file-outdated"}
    GITLAB.write_text("mine: 1")
    assert (write("gitlab").status, GITLAB.read_text()) == (2, "mine: 1")


def test_findings_become_annotations(plan, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    faulty = "[[build]]\ncuda = '13.0'\ntargets = '7.0'"
    monkeypatch.setenv("GPUWHEEL_ANNOTATIONS", "github")
    start = "::error title=target-unsupported,file=gpuwheel.toml,line=2::linux-x86_64-cu130: CUDA"
    assert start in plan(faulty).err
    monkeypatch.setenv("GPUWHEEL_ANNOTATIONS", "quality.json")
    plan(faulty), plan(faulty)
    (issue,) = json.loads(Path("quality.json").read_text())
    assert issue["location"] == {"path": "gpuwheel.toml", "lines": {"begin": 2}}


@pytest.mark.system
def test_pipelines_pass_gitlabs_schema(gpuwheel, write, tiny):
    tools = gitlab_ci_local()
    assert write("gitlab", WITH_EVERY_SETTING).status == 0
    assert gpuwheel("ci", "gitlab", "--jobs", "build", "--only=*-cu130 mac").status == 0
    commit_all(tiny)
    git(tiny, "remote", "add", "origin", "git@example.invalid:group/tiny.git")

    def list_jobs(*args):
        env = os.environ | {"PATH": f"{tools}{os.pathsep}{os.defpath}"}
        return run(tools / "gitlab-ci-local", "--list", "--no-color", *args, env=env)

    assert "after-publish" in list_jobs("--variable", "CI_COMMIT_TAG=v1.0")
    assert "build:windows-x86_64-cu130" in list_jobs("--file", "gpuwheel-chosen.yml")
    replace_in(GITLAB, "strategy: depend", "strategy: wait")
    with pytest.raises(AssertionError, match="strategy"):
        list_jobs()
