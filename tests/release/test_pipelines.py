import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from generated_pipelines import (
    GITHUB,
    GITLAB,
    GITLAB_RUNS,
    choose_on_github,
    github_jobs,
    gitlab_jobs,
    load,
)
from helpers import CPU, ROOT, commit_all, conda_tools, git, replace_in, run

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
run = "echo before"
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
def test_gitlab_pipeline_runs_and_its_gate_judges_the_merged_folders(
    gpuwheel, write, tiny, tmp_path
):
    tools = conda_tools("nodejs 22.*", "rsync")
    env = os.environ | {
        "PATH": os.pathsep.join(map(str, [tools, Path(sys.executable).parent, os.defpath]))
    }
    if not (runner := tools / "gitlab-ci-local").exists():
        run(tools / "npm", "install", "--global", "gitlab-ci-local@4", env=env)
    # A package that lends each job the gpuwheel under test, and spares it the downloads.
    lender = tmp_path / "lender"
    lender.mkdir()
    (lender / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n[project]\n'
        'name = "lender"\nversion = "1"\nscripts = { gpuwheel = "lender:main" }\n'
    )
    (lender / "lender.py").write_text(
        f"import os, sys\ndef main(): os.execv({sys.executable!r}, "
        f"[{sys.executable!r}, '-m', 'gpuwheel', *sys.argv[1:]])\n"
    )
    run(sys.executable, "-m", "build", "--wheel", lender)
    body = "[project]\nsmoke = 'smoke'\n[[build]]\ncpu = true\naxes = { n = [1, 2] }\n[ops.twice]\n"
    write("gitlab", f"{body}[ci]\nimage = ''\ninstall = '{next(lender.glob('dist/*.whl'))}'")
    assert gpuwheel("lock").status == 0
    # The runner keeps its state in the project, where it would otherwise count as source.
    (tiny / ".gitignore").write_text(".gitlab-ci-local/\n")
    commit_all(tiny)
    git(tiny, "remote", "add", "origin", "git@example.invalid:group/tiny.git")

    def pipeline(*args):
        shutil.rmtree("wheelhouse", ignore_errors=True)
        branch = ["--variable", "CI_COMMIT_BRANCH=main", "--shell-isolation", "--no-color"]
        done = subprocess.run([runner, *branch, *args], env=env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    status, log = pipeline()
    assert (status, "The gate passes 2 cells." in log) == (0, True), log
    assert gpuwheel("gate").status == 0

    (lost,) = Path(".gitlab-ci-local/artifacts").glob(f"*/wheelhouse/{CPU}-n2/evidence")
    shutil.rmtree(lost)
    status, log = pipeline("gate")
    assert (status, "the gate refuses 1 of 2 cells" in log) == (1, True), log
    findings = Path(".gitlab-ci-local").glob("*/gate/**/gpuwheel-findings.json")
    assert any(f"{CPU}-n2" in path.read_text() for path in findings)

    # The jobs that cannot run here are at least held to GitLab's schema.
    write("gitlab", WITH_EVERY_SETTING)
    status, log = pipeline("--list", "--variable", "CI_COMMIT_TAG=v1.0")
    assert (status, "pypi" in log, "release" in log) == (0, True, True), log
