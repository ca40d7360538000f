"""Which cells each kind of run builds, tests and judges, on both services."""

import json
import random
import re
import shutil
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from generated_pipelines import (
    GITHUB,
    GITHUB_RUNS,
    GITLAB,
    GITLAB_RUNS,
    choose_on_github,
    github_jobs,
    gitlab_jobs,
    load,
)
from gpuwheel.release.ci.runs import tag_regex
from handmade import HandmadeRelease
from helpers import CPU, CU130, append_to, replace_in

CU128 = "linux-x86_64-cu128"
NIGHTLY = "linux-x86_64-cu130-torchnightly-cp312"
MATRIX = """
[project]
smoke = "smoke"
[[build]]
cuda = "13.0"
targets = "9.0"
torch = "nightly"
python = "3.12"
[[build]]
cuda = ["12.8", "13.0"]
targets = "9.0"
[[build]]
cpu = true
[[external]]
id = "mac"
os = "macos"
files = "dist/*.whl"
[hardware.H100]
runner = ["self-hosted", "h100"]
[ci]
install = "."
publish = "release"
"""
SUBSETS = """
pull-request.only = [{ cpu = true }, { cuda = "13" }]
push.except = { external = "mac" }
release.except = { cuda = "<13" }
schedule = { cron = "17 3 * * MON-fri", only = { torch = "nightly" } }
"""
BUILT = {
    "pull-request": {CPU, CU130},
    "push": {CPU, CU128, CU130},
    "release": {CPU, CU130, "mac"},
    "manual": {CPU, CU130, "mac"},
    "schedule": {NIGHTLY},
}
BUNDLED = """
[project]
smoke = "smoke"
[[build]]
cuda = ["12.8", "13.0"]
targets = "9.0"
[bundle]
collect = "demo/*.so"
[hardware.H100]
runner = "h100"
[ci]
install = "."
publish = "release"
"""


@pytest.fixture
def write(gpuwheel, tiny, write_matrix):
    def start(service, body):
        write_matrix(body, tiny)
        return gpuwheel("ci", service, "--json")

    return start


def judged(options):
    return {option.removeprefix("--only=") for option in options.split()}


def cells_of(jobs, stage):
    return {job["variables"]["CELL"] for job in jobs.values() if job["stage"] == stage}


def test_each_run_on_github_builds_and_judges_its_subset(gpuwheel, write):
    assert write("github", MATRIX + SUBSETS).status == 0
    assert load(GITHUB)[True]["schedule"] == [{"cron": "17 3 * * MON-fri"}]  # YAML reads `on` so.
    for kind, expected in BUILT.items():
        _result, outputs = choose_on_github(gpuwheel, "--only=", run=GITHUB_RUNS[kind])
        built = {entry["cell"] for entry in json.loads(outputs["build-1"])}
        assert (outputs["run"], built, judged(outputs["only"])) == (kind, expected, expected)


def test_each_run_on_gitlab_builds_and_judges_its_subset(write):
    assert "17 3 * * MON-fri" in write("gitlab", MATRIX + SUBSETS).message("ci-setup")
    for kind, expected in BUILT.items():
        jobs = gitlab_jobs(GITLAB_RUNS[kind])
        assert cells_of(jobs, "build") == judged(jobs["gate"]["variables"]["ONLY"]) == expected
        assert cells_of(jobs, "smoke") == expected - {"mac"}
        assert ("release" in jobs) == (kind == "release")
    assert "release" not in gitlab_jobs(GITLAB_RUNS["schedule"] | {"CI_COMMIT_TAG": "v1.0"})


def test_a_nightly_is_released_only_by_name_and_never_makes_the_sdist(gpuwheel, write):
    assert "only on demand" in write("github", MATRIX).message("ci-setup")
    jobs = github_jobs(gpuwheel)
    assert set(jobs) == {CU128, CU130, CPU, "mac"}
    assert [cell for cell in (CU128, CU130, CPU) if "sdist" not in jobs[cell]["options"]] == [CU128]
    assert (jobs["mac"]["runner"], jobs["mac"]["cache"]) == (["macos-15"], False)

    waiver = '[[waive]]\ncode = "artifact-missing"\nmatch = { cuda = "12" }\nreason = "Flaky"'
    write("github", f'{MATRIX}release.only = {{ cuda = "*" }}\n{waiver}')
    jobs = github_jobs(gpuwheel)
    assert {cell: "--no-sdist" in job["options"] for cell, job in jobs.items()} == {
        CU128: True,
        CU130: False,
    }
    write("github", MATRIX + 'release.only = { torch = "nightly" }')
    assert set(github_jobs(gpuwheel)) == {NIGHTLY}


def test_a_run_may_build_nothing(gpuwheel, write):
    write("github", MATRIX + "pull-request.only = []")
    _result, outputs = choose_on_github(gpuwheel, run=GITHUB_RUNS["pull-request"])
    assert (outputs["has-work"], "build-1" in outputs) == ("", False)
    gpuwheel("ci", "gitlab")
    assert set(gitlab_jobs(GITLAB_RUNS["pull-request"])) == {"plan"}


def test_chosen_cells_on_github_are_never_published(gpuwheel, write):
    write("github", MATRIX)
    on_tag = ("workflow_dispatch", "tag", "v1.0")
    _result, outputs = choose_on_github(gpuwheel, "--only=*NIGHTLY*,\n mac", run=on_tag)
    assert (outputs["run"], judged(outputs["only"])) == ("chosen", {NIGHTLY, "mac"})
    assert choose_on_github(gpuwheel, "--only= ", run=on_tag)[1]["run"] == "release"
    assert choose_on_github(gpuwheel, run=("workflow_dispatch", "tag", "old"))[1]["run"] == "manual"

    for text in ("*-cpu *-cu99", "$(id)", "*-cpu\nrun=release"):
        result, outputs = choose_on_github(gpuwheel, f"--only={text}", run=on_tag)
        assert (result.status, "matches no cell" in result.err, outputs) == (2, True, {})
    assert "inputs.cells" not in " ".join(
        step.get("run", "") for step in load(GITHUB)["jobs"]["plan"]["steps"]
    )


def test_chosen_cells_on_gitlab_get_a_child_pipeline(gpuwheel, write):
    write("gitlab", MATRIX)
    on_tag = {"CI_PIPELINE_SOURCE": "web", "CI_COMMIT_TAG": "v1.0", "CELLS": "*nightly*"}
    parent = gitlab_jobs(on_tag)
    assert set(parent) == {"plan", "choose", "chosen-cells"}

    assert gpuwheel("ci", "gitlab", "--jobs", "build", "--only=*nightly*").status == 0
    (included,) = parent["chosen-cells"]["trigger"]["include"]
    child = gitlab_jobs(on_tag, Path(included["artifact"]))
    assert set(child) == {f"build:{NIGHTLY}", f"smoke:{NIGHTLY}-sm_90", "gate"}
    assert judged(child["gate"]["variables"]["ONLY"]) == {NIGHTLY}
    for text in ("*-cu99", " "):
        assert gpuwheel("ci", "gitlab", "--jobs", "build", f"--only={text}").status == 2


def test_only_the_cells_that_were_built_get_a_smoke_job(gpuwheel, write):
    write("github", MATRIX)
    assert github_jobs(gpuwheel, jobs="smoke") == {}
    release = HandmadeRelease(Path("gpuwheel.toml"))
    release.build(CU130)
    release.build(CPU)
    assert not release.build(CU128, library=b"no library").accepted
    jobs = github_jobs(gpuwheel, jobs="smoke")
    assert {name: job["runner"] for name, job in jobs.items()} == {
        f"{CU130}-sm_90": ["self-hosted", "h100"],
        f"{CPU}-cpu": ["ubuntu-24.04"],
    }


def test_a_subset_is_tested_in_a_bundle_of_its_own_that_is_never_released(gpuwheel, write):
    assert write("github", BUNDLED + 'pull-request.only = { cuda = "13" }').status == 0
    release = HandmadeRelease(Path("gpuwheel.toml"))
    release.build(CU130)
    assert github_jobs(gpuwheel, jobs="smoke") == {}
    assert gpuwheel("bundle").status == 0
    assert set(github_jobs(gpuwheel, jobs="smoke")) == {f"{CU130}-sm_90"}
    release.add_evidence(CU130)
    only = choose_on_github(gpuwheel, run=GITHUB_RUNS["pull-request"])[1]["only"].split()
    assert gpuwheel("gate", *only).status == 0
    assert gpuwheel("gate", *only, "--stage", "dist").status == 1

    gpuwheel("ci", "gitlab")
    assert gitlab_jobs(GITLAB_RUNS["pull-request"])["bundle"]["when"] == "always"
    result = write("github", BUNDLED + 'release.only = { cuda = "13" }')
    assert (result.status, f"a bundle without {CU128}" in result.err) == (2, True)


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_a_run_notices_that_the_matrix_has_outgrown_its_pipeline(gpuwheel, write, service):
    (path,) = write(service, MATRIX).json["files"]
    fingerprint = re.search(r"--written-from (\S+)", Path(path).read_text())[1]

    def check(given=fingerprint):
        return gpuwheel("ci", service, "--json", "--written-from", given)

    Path(path).unlink()
    append_to(Path("gpuwheel.toml"), '[[waive]]\ncode = "size-limit"\nreason = "No job changes"')
    assert (check().status, check().codes()) == (0, set())
    replace_in(Path("gpuwheel.toml"), 'publish = "release"', 'publish = ["release", "index"]')
    assert check().codes("error") == {"file-outdated"}
    older = check("0.0.1:" + fingerprint.partition(":")[2])
    assert (older.status, older.codes("warning")) == (0, {"file-outdated"})


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_a_tag_of_another_version_is_refused_before_any_build(
    gpuwheel, write, monkeypatch, service
):
    def errors(tag, more="", declared="version = '1.0+local'"):
        Path("pyproject.toml").write_text(f"[project]\nname = 'tiny'\n{declared}")
        (path,) = write(service, MATRIX + more).json["files"]
        fingerprint = re.search(r"--written-from (\S+)", Path(path).read_text())[1]
        for name in ("GITHUB_REF_NAME", "CI_COMMIT_TAG"):
            monkeypatch.setenv(name, tag)
        return gpuwheel("ci", service, "--json", "--written-from", fingerprint).codes("error")

    monkeypatch.setenv("GITHUB_EVENT_NAME", "workflow_dispatch")
    monkeypatch.setenv("GITHUB_REF_TYPE", "tag")
    assert errors("v1.1") == {"tag-mismatch"}
    assert errors("v1.0") == errors("other-1.1") == set()
    assert errors("v1.1", declared="dynamic = ['version']") == set()
    assert errors("v1.1", "[[override]]\nmatch = { cpu = true }\nbefore-build = 'bump'") == set()
    assert errors("v1.1", "[[waive]]\ncode = 'tag-mismatch'\nreason = 'Meant'") == set()


def test_a_tag_that_is_not_published_has_a_red_job(write):
    write("github", MATRIX)
    jobs = load(GITHUB)["jobs"]
    assert jobs["outcome"]["needs"] == ["plan", "gate", "release"]
    assert jobs["outcome"]["if"].startswith("always()")
    # With no status function, GitHub skips a job after any failure before it, however far back.
    assert all("!cancelled()" in jobs[name]["if"] for name in ("smoke-1", "gate", "release"))

    (step,) = jobs["outcome"]["steps"]
    for result in ("success", "failure", "cancelled", "skipped"):
        results = step["env"]["RESULTS"].replace("${{ needs.release.result }}", result)
        env = {"GITHUB_REF_NAME": "v1.0", "RESULTS": re.sub(r"\${{.*?}}", "success", results)}
        bash = [shutil.which("bash"), "-ec", step["run"]]
        done = subprocess.run(bash, env=env, capture_output=True, text=True)
        assert (done.returncode == 0) == (result == "success")
        assert (f"release: {result}" in done.stdout) == (result != "success")

    write("gitlab", MATRIX)
    release = gitlab_jobs(GITLAB_RUNS["release"])["release"]
    assert (release["when"], "passed/gate" in release["script"][0]) == ("always", True)


def test_gitlabs_gate_uploads_no_wheel(write):
    write("gitlab", MATRIX)
    paths = load(GITLAB)["gate"]["artifacts"]["paths"]
    assert paths == ["wheelhouse/report.html", "wheelhouse/report.md", "passed/gate"]


def test_a_tag_pattern_means_on_gitlab_what_it_means_on_github():
    digits = tag_regex("v[0-9]+.[0-9]+rc?")
    assert [tag for tag in ("v10.2r", "v1.2rc", "v1x2r", "vv.2r") if re.fullmatch(digits, tag)] == [
        "v10.2r",
        "v1.2rc",
    ]
    generator = random.Random(0)
    for _ in range(2000):
        pattern = "".join(generator.choices("v1./*$(", k=generator.randint(1, 4)))
        tag = "".join(generator.choices("v1./$(", k=generator.randint(1, 4)))
        regex = tag_regex(pattern)
        assert not re.search(r"(?<!\\)/", regex)
        assert bool(re.fullmatch(regex, tag)) == fnmatchcase(tag, pattern)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("release.only = []", "a release would have no cell"),
        ("schedule.only = { cpu = true }", "does not say when to run"),
        ("schedule.cron = '@daily'", "is not a cron expression"),
        ("schedule.cron = '0 24 * * *'", "cannot be the hour"),
        ("schedule.cron = '0 3 * * 5-1'", "cannot be the day of the week"),
        ("schedule.cron = '*/0 3 * * *'", "cannot be the minute"),
        ("pull-request.only = { cudda = '13' }", "Did you mean 'cuda'"),
        ("pull-request = { cuda = '13' }", "unknown key 'cuda'"),
    ],
)
def test_subsets_and_schedules_that_cannot_work(write, table, words):
    result = write("github", MATRIX + table)
    assert (result.status, words in result.err, GITHUB.exists()) == (2, True, False), result.err


def test_a_subset_that_matches_nothing_is_reported(write):
    assert "matcher-unused" in write("github", MATRIX + "push.only = { cuda = '11' }").codes()
