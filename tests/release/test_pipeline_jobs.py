"""What a pipeline's jobs get: runners, disk, gpuwheel itself, secrets, and the user's own steps."""

import os
import random
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from generated_pipelines import GITHUB, GITLAB, GITLAB_RUNS, github_jobs, gitlab_jobs, load
from gpuwheel.release.ci.services import yaml_text
from helpers import CPU, CU130

ROCM = "linux-x86_64-rocm6.4"
WINDOWS = "windows-x86_64-cpu"
MATRIX = """
[project]
smoke = "smoke"
[[build]]
os = ["linux", "windows"]
cpu = true
[[build]]
cuda = "13.0"
targets = "9.0"
[[build]]
rocm = "6.4"
targets = "gfx942"
[ci]
install = "gpuwheel[shared-cache]==1.0"
"""
STEP = "[[ci.steps]]\n"


@pytest.fixture
def write(gpuwheel, tiny, write_matrix):
    def start(service, more="", body=MATRIX):
        write_matrix(body + more, tiny)
        return gpuwheel("ci", service, "--json")

    return start


def steps_of(job):
    """Return a GitHub job's steps, by their names or else their commands or actions."""
    steps = load(GITHUB)["jobs"][job]["steps"]
    return {step.get("name") or step.get("run") or step["uses"]: step for step in steps}


def in_bash(script, **env):
    command = [shutil.which("bash"), "-eo", "pipefail", "-c", script]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def freeing(gpuwheel):
    return {cell for cell, job in github_jobs(gpuwheel).items() if job["free-disk"]}


def test_disk_is_freed_where_a_cell_needs_it(gpuwheel, write):
    with_torch = "[[build]]\ncuda = '13.0'\ntargets = '9.0'\ntorch = '2.9'\npython = '3.12'"
    write("github", with_torch)
    assert freeing(gpuwheel) == {ROCM, f"{CU130}-torch2.9-cp312"}
    write("github", "free-disk = true\n[[ci.override]]\nmatch = { cuda = '*' }\nfree-disk = false")
    assert (freeing(gpuwheel), "Free disk space" in steps_of("gate")) == ({CPU, ROCM}, True)
    four = "[[build]]\ncuda = ['12.6', '12.8']\ntargets = '9.0'"
    write("github", four)
    assert all("Free disk space" in steps_of(job) for job in ("collect", "gate"))
    for setting in ("free-disk = false", "runners.linux-x86_64 = ['self-hosted', 'ubuntu-24.04']"):
        write("github", f"{setting}\n{four}")
        assert (freeing(gpuwheel), "sudo" in GITHUB.read_text()) == (set(), False)


@pytest.mark.parametrize("environment", ["github-hosted", "self-hosted", ""])
def test_nothing_is_deleted_on_a_runner_of_the_users_own(write, tmp_path, environment):
    write("github")
    # The step finds no program but these, which only say how they were called.
    programs = tmp_path / "programs"
    programs.mkdir()
    for name in ("sudo", "docker", "df"):
        (programs / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
        (programs / name).chmod(0o755)
    script = steps_of("build-1")["Free disk space"]["run"]
    done = in_bash(script, PATH=str(programs), RUNNER_ENVIRONMENT=environment)
    called = [line.split()[0] for line in done.stdout.splitlines()]
    assert called == (["sudo", "docker", "df"] if environment == "github-hosted" else ["df"])


def test_some_cells_get_runners_of_their_own(gpuwheel, write):
    overrides = """timeout = "10h"
[[ci.override]]
match = { backend = ["cuda", "rocm"] }
runner = ["self-hosted", "large"]
image = ""
[[ci.override]]
match = { backend = "rocm" }
timeout = "20h"
"""
    write("github", overrides)
    jobs = github_jobs(gpuwheel)
    assert {cell: (job["runner"][-1], job["minutes"]) for cell, job in jobs.items()} == {
        CPU: ("ubuntu-24.04", 360),
        WINDOWS: ("windows-2022", 360),
        CU130: ("large", 600),
        ROCM: ("large", 1200),
    }
    assert "--timeout 20700" in jobs[CPU]["options"]

    write("gitlab", overrides)
    jobs = gitlab_jobs(GITLAB_RUNS["push"])
    rocm = jobs[f"build:{ROCM}"]
    assert (rocm["tags"], "image" in rocm) == (["self-hosted", "large"], False)
    assert jobs[f"build:{CPU}"]["image"] == "python:3.12"
    assert jobs[f"build:{WINDOWS}"]["timeout"] == "180 minutes"


def test_a_windows_cell_is_built_on_linux_only_if_it_can_be_cross_built(gpuwheel, write):
    body = """[project]
cross = true
[[build]]
os = "windows"
cuda = "13.0"
targets = "9.0"
toolchain = ["conda", "system"]
[ci]
install = "."
"""
    result = write("github", body=body)
    assert [job["runner"] for job in github_jobs(gpuwheel).values()] == [
        ["ubuntu-24.04"],
        ["windows-2022"],
    ]
    messages = [finding["message"] for finding in result.findings("warning")]
    assert any("on the host, which GitHub's windows-2022 does not" in text for text in messages)
    assert (result.status, "lock-missing" in result.codes("note")) == (0, True)


def wheel_of_one_version(directory, commit):
    """Write a wheel that always has one name and version, as two commits of gpuwheel do."""
    path = directory / commit / "same-1-py3-none-any.whl"
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("same.py", f"print({commit!r})")
        wheel.writestr("same-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: same\nVersion: 1")
        wheel.writestr("same-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("same-1.dist-info/RECORD", "")
    return path


@pytest.mark.slow
@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_a_runner_that_keeps_its_files_gets_the_pinned_commit(write, tmp_path, service):
    write(service)
    if service == "github":
        script = steps_of("plan")["Install gpuwheel"]["run"]
        script += 'PATH=$(tail -n 1 "$GITHUB_PATH")\n'
    else:
        script = "\n".join(gitlab_jobs()["plan"]["before_script"]) + "\n"
    env = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "PIP_NO_INDEX": "1",
        "RUNNER_OS": "Linux",
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_PATH": str(tmp_path / "path"),
    }
    for commit in ("first", "second"):
        wheel = wheel_of_one_version(tmp_path, commit)
        done = in_bash(script + "python -m same", GPUWHEEL=str(wheel), **env)
        assert done.stdout.split() == [commit], done.stderr


def test_every_job_gets_submodules_and_history_and_may_use_the_runners_python(write):
    write("github", "publish = 'release'", MATRIX.replace("[project]", "[project]\ngit = true"))
    for job in load(GITHUB)["jobs"].keys() - {"outcome"}:
        actions = {name.partition("@")[0]: step for name, step in steps_of(job).items()}
        checkout = actions["actions/checkout"]["with"]
        assert (checkout["submodules"], checkout["fetch-depth"]) == ("recursive", 0)
        assert checkout.get("clean", True)
        assert "!= 'github-hosted'" in actions["actions/setup-python"]["continue-on-error"]


def test_secrets_reach_only_the_steps_that_build_and_test(gpuwheel, write):
    body = MATRIX.replace("[project]", "[project]\npass-env = ['TOKEN', 'MODE']")
    assert "names MODE, TOKEN" in write("github", body=body).message("ci-setup")
    assert "vars.GPUWHEEL_PYTORCH_INDEX" in load(GITHUB)["env"]["GPUWHEEL_PYTORCH_INDEX"]

    settings = """secrets = ["TOKEN", "GPUWHEEL_COMPILE_CACHE"]
env = { MODE = "a $b", GPUWHEEL_DEBIAN_MIRROR = "http://mirror.example.org/debian" }
"""
    assert "ci-setup" not in write("github", settings, body).codes()
    workflow = load(GITHUB)
    told = {name for name, job in workflow["jobs"].items() if "secrets.TOKEN" in str(job)}
    assert told == {"build-1", "smoke-1"}
    assert steps_of("build-1")["Build and audit"]["env"]["TOKEN"] == "${{ secrets.TOKEN }}"
    # A fork's pull request gets no repository variables, but does get what the file says.
    assert workflow["env"]["GPUWHEEL_DEBIAN_MIRROR"] == "http://mirror.example.org/debian"
    assert {cell for cell, job in github_jobs(gpuwheel).items() if job["cache"]} == {WINDOWS}
    assert gpuwheel("ci", "github", "--check").status == 0

    write("gitlab", settings, body)
    assert load(GITLAB)["variables"]["MODE"] == "a $$b"


def test_own_steps_on_github(gpuwheel, write):
    steps = f"""{STEP}before = "install"
name = "proxy"
run = "true"
{STEP}before = "build"
match = {{ os = "linux", cuda = "*" }}
name = "swap"
uses = "owner/swap@v1 # a comment"
with = {{ size = 10, quiet = true, token = "${{{{ secrets.T }}}}" }}
if = "${{{{ github.ref_type == 'tag' || failure() }}}}"
{STEP}after = "all"
name = "last"
run = ["echo one", "echo two"]
{STEP}after = "gate"
service = "gitlab"
run = "never"
"""
    assert write("github", steps).status == 0
    build = steps_of("build-1")
    names = ["proxy", "Install gpuwheel", "swap", "Build and audit", "last"]
    assert [name for name in build if name in names] == names
    assert "upload-artifact" in list(build)[-1]
    assert build["swap"] == {
        "name": "swap",
        "uses": "owner/swap@v1",
        "with": {"size": "10", "quiet": "true", "token": "${{ secrets.T }}"},
        "if": "contains(matrix.steps, '2') && (github.ref_type == 'tag' || failure())",
    }
    assert {cell for cell, job in github_jobs(gpuwheel).items() if job["steps"]} == {CU130}
    for job in load(GITHUB)["jobs"]:
        assert steps_of(job)["last"]["run"] == "echo one\necho two"
        assert "proxy" in steps_of(job)
    assert "never" not in steps_of("gate")
    assert "only GitHub understands" in write("gitlab", steps).err


def test_a_step_learns_what_it_asks_about_its_cell(gpuwheel, write):
    step = f"{STEP}before = 'build'\nrun = 'install $CELL_CUDA $CELL_OF_MY_OWN'"
    expected = {CPU: "", WINDOWS: "", CU130: "13.0", ROCM: ""}
    write("github", step)
    assert load(GITHUB)["jobs"]["build-1"]["env"] == {
        "CELL": "${{ matrix.cell }}",
        "CELL_CUDA": "${{ matrix.CELL_CUDA }}",
    }
    assert {cell: job["CELL_CUDA"] for cell, job in github_jobs(gpuwheel).items()} == expected
    write("gitlab", step)
    jobs = gitlab_jobs(GITLAB_RUNS["push"])
    assert {cell: jobs[f"build:{cell}"]["variables"]["CELL_CUDA"] for cell in expected} == expected


def test_own_steps_on_gitlab_keep_their_variables_and_directory_to_themselves(write, tiny):
    steps = f"""{STEP}before = "build"
match = {{ cpu = true }}
name = "greet"
env = {{ WHO = "it's $HOME" }}
run = 'echo "$WHO"'
{STEP}before = "build"
run = "export KEPT=yes; cd /"
"""
    write("gitlab", steps)
    jobs = gitlab_jobs(GITLAB_RUNS["push"])
    *own, _trap, command = jobs[f"build:{CPU}"]["script"]
    assert command.startswith("gpuwheel build")
    done = in_bash("\n".join([*own, 'echo "[$WHO] $KEPT $PWD"']), CI_PROJECT_DIR=str(tiny))
    assert done.stdout.splitlines() == ["it's $HOME", f"[] yes {tiny}"]
    assert "$env:WHO = 'it''s $HOME'" in jobs[f"build:{WINDOWS}"]["script"][0]
    assert "greet" not in str(jobs[f"build:{CU130}"])


@pytest.mark.parametrize(
    ("job", "own_status", "gpuwheel_status", "is_handed_on"),
    [
        (f"build:{CPU}", 0, 0, True),
        (f"build:{CPU}", 0, 1, False),
        (f"build:{CPU}", 1, 0, False),
        (f"smoke:{CPU}-cpu", 0, 0, True),
        (f"smoke:{CPU}-cpu", 0, 1, True),
        (f"smoke:{CPU}-cpu", 1, 0, False),
    ],
)
def test_a_failed_job_hands_on_no_wheel_and_no_pass(
    write, tiny, job, own_status, gpuwheel_status, is_handed_on
):
    write("gitlab", f"{STEP}after = ['build', 'smoke']\nrun = 'cd / && test {own_status} = 0'")
    script = [
        f"gpuwheel() {{ mkdir wheelhouse; return {gpuwheel_status}; }}",
        *gitlab_jobs(GITLAB_RUNS["push"])[job]["script"],
    ]
    done = in_bash("\n".join(script), PATH=os.defpath, CI_PROJECT_DIR=str(tiny))
    assert done.returncode == max(own_status, gpuwheel_status)
    assert (Path("wheelhouse").exists(), Path("failed").exists()) == (
        is_handed_on,
        not is_handed_on,
    )


def test_steps_that_publish_get_jobs_of_their_own(write):
    steps = f"""{STEP}before = "publish"
service = "github"
run = "sign dist/*"
permissions = {{ id-token = "write" }}
environment = "production"
{STEP}after = "publish"
run = "upload dist"
"""
    write("github", steps)
    jobs = load(GITHUB)["jobs"]
    assert jobs["outcome"]["needs"] == ["plan", "gate", "before-publish", "after-publish"]
    assert jobs["before-publish"]["environment"] == "production"
    writers = [name for name, job in jobs.items() if "write" in job["permissions"].values()]
    assert writers == ["before-publish"]
    *_, staging, own = steps_of("after-publish")
    assert (staging.endswith("--stage dist"), own) == (True, "upload dist")

    write("github", f"publish = 'release'\n{steps}")
    jobs = load(GITHUB)["jobs"]
    assert "needs.before-publish.result == 'success'" in jobs["release"]["if"]
    assert "needs.release.result == 'success'" in jobs["after-publish"]["if"]

    write("gitlab", f"publish = 'release'\n{steps}")
    script = gitlab_jobs(GITLAB_RUNS["release"])["after-publish"]["script"]
    assert (in_bash(script[0]).stdout, script[-1]) == (
        "Not publishing, since the job release did not pass.\n",
        "upload dist",
    )
    assert "after-publish" not in gitlab_jobs(GITLAB_RUNS["push"])


def test_any_text_survives_in_yaml():
    generator = random.Random(0)
    alphabet = [*"a #:-'\"\\|>{}\t\r", "\n", "\n", " ", "\x85", "\u2028", "\x7f", "é", "\U0001f600"]
    for _ in range(500):
        text = "".join(generator.choices(alphabet, k=generator.randint(0, 8)))
        document = f"step:\n  run: {yaml_text(text, 4)}\n  next: 1\n"
        assert yaml.safe_load(document) == {"step": {"run": text, "next": 1}}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (f"{STEP}run = 'a'", "does not say where it runs"),
        (f"{STEP}before = 'biuld'\nrun = 'a'", "Did you mean 'build'"),
        (f"{STEP}before = 'build'", "either `run` or `uses`"),
        (f"{STEP}before = 'build'\nuses = 'owner/name'", "is not an action"),
        (f"{STEP}before = 'build'\nrun = 'a'\nwith = {{ a = 1 }}", "`with` is for an action"),
        (f"{STEP}before = 'build'\nuses = 'a/b@c'\nshell = 'sh'", "takes no `shell`"),
        (f"{STEP}before = 'gate'\nrun = 'a'\nmatch = {{ cpu = true }}", "`match` selects cells"),
        (f"{STEP}before = 'gate'\nrun = 'a'\nif = '${{{{ a }}}} && b'", "is always true"),
        (f"{STEP}before = 'gate'\nrun = 'a'\nenvironment = 'e'", "`environment` is only for"),
        (f"{STEP}before = 'all'\nrun = 'a'\npermissions.issues = 'write'", "to every job"),
        (f"{STEP}before = 'gate'\nservice = 'gitlab'\nrun = '${{{{ a }}}}'", "does not understand"),
        (f"{STEP}before = 'pypi'\nrun = 'a'", "which the pipeline lacks"),
        (f"{STEP}before = 'all'\nrun = 'a'\nid = 'x'\n" * 2, "would have the id 'x'"),
        ("env = { CELL = 'a' }", "uses the variable CELL itself"),
        ("secrets = 'a b'", "cannot name a variable"),
        ("secrets = 'GITHUB_KEY'", "cannot name a secret"),
        ("[[ci.override]]\nmatch = { cpu = true }\nrunner = []", "by no label"),
    ],
)
def test_steps_and_settings_that_cannot_work(write, table, words):
    result = write("github", table)
    assert (result.status, words in result.err, GITHUB.exists()) == (2, True, False), result.err
