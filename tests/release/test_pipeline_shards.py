"""The jobs that a cell with `shards` gets, on both services. tests/pipelines/ really runs them."""

import json
import os

import pytest
from pipelines.on_gitlab import gitlab_ci_local
from release.test_pipelines import lint

from generated_pipelines import (
    GITHUB,
    GITHUB_RUNS,
    GITLAB,
    GITLAB_RUNS,
    choose_on_github,
    gitlab_jobs,
    load,
)
from helpers import CPU, CU130, commit_all, git, run

WINDOWS = "windows-x86_64-cpu"
CELLS = """
[project]
smoke = "smoke"
[[build]]
os = ["linux", "windows"]
cpu = true
[[build]]
cuda = "13.0"
targets = "9.0"
[ci]
install = "gpuwheel==1.0"
publish = ["release", "index"]
pull-request.only = { cpu = true }
"""
STEPS = """
[[ci.override]]
match = { cuda = "13.0" }
runner = "large"
timeout = "2h"
free-disk = true
[[ci.steps]]
before = "build"
match = { cuda = "13.0" }
run = 'echo prepare "$CELL_CUDA"'
[[ci.steps]]
after = "build"
run = "echo sign"
[[ci.steps]]
after = "all"
run = "echo log out"
"""
SHARED_STORE = 'secrets = ["GPUWHEEL_COMPILE_CACHE", "TOKEN"]\n'


def in_shards(count, match='cuda = "13.0"'):
    return f"[[override]]\nmatch = {{ {match} }}\nshards = {count}\n"


@pytest.fixture
def write(gpuwheel, tiny, write_matrix):
    def start(service, body):
        write_matrix(body, tiny)
        return gpuwheel("ci", service, "--json")

    return start


def matrices(gpuwheel, kind="release"):
    """Return the job matrices of a run on GitHub, by the names of the plan job's outputs."""
    _, outputs = choose_on_github(gpuwheel, run=GITHUB_RUNS[kind])
    return {name: json.loads(text) for name, text in outputs.items() if text.startswith("[")}


def messages(result, code):
    return [finding["message"] for finding in result.json["findings"] if finding["code"] == code]


def test_on_github_only_a_cell_with_shards_waits_for_shards(gpuwheel, write):
    assert write("github", CELLS + STEPS + in_shards(3)).status == 0
    jobs = load(GITHUB)["jobs"]
    assert (jobs["build-1"]["needs"], jobs["build-2"]["needs"]) == ("plan", ["plan", "shard-2"])
    assert {"build-1", "build-2"} <= set(jobs["gate"]["needs"])
    assert all(jobs[name]["continue-on-error"] for name in ("times-2", "shard-2"))
    assert all("!cancelled()" in jobs[name]["if"] for name in ("shard-2", "build-2"))

    chosen = matrices(gpuwheel)
    assert set(chosen) <= set(jobs["plan"]["outputs"])
    assert [entry["cell"] for entry in chosen["build-1"]] == [CPU, WINDOWS]
    assert [entry["shard"] for entry in chosen["shard-2"]] == ["1/3", "2/3", "3/3"]
    (build,) = chosen["build-2"]
    for key in ("cell", "runner", "minutes", "free-disk", "steps", "CELL_CUDA"):
        assert all(entry[key] == build[key] for entry in chosen["shard-2"])
    assert set(matrices(gpuwheel, "pull-request")) == {"build-1"}

    shard_job = json.dumps(jobs["shard-2"])
    assert all(text in shard_job for text in ("echo prepare", "echo log out", "Free disk space"))
    # A shard neither has the wheel that a later step expects, nor writes to the service's cache.
    assert not any(text in shard_job for text in ("echo sign", "actions/cache/save"))
    restores = [
        next(step for step in jobs[name]["steps"] if "cache/restore" in step.get("uses", ""))
        for name in ("times-2", "shard-2", "build-1")
    ]
    assert restores[0] == restores[1] == restores[2]


def test_on_gitlab_a_build_job_needs_only_its_own_shards(write):
    assert write("gitlab", CELLS + STEPS + in_shards(3)).status == 0
    jobs = gitlab_jobs(GITLAB_RUNS["release"])
    shards = [f"shard:{CU130}:{number}:3" for number in (1, 2, 3)]
    assert jobs[f"build:{CU130}"]["needs"] == shards
    assert jobs[f"build:{CPU}"]["needs"] == [{"job": "plan", "artifacts": False}]
    for name in shards:
        job = jobs[name]
        assert (job["tags"], job["timeout"], job["allow_failure"]) == (
            ["large"],
            "120 minutes",
            True,
        )
        assert job["cache"]["key"] == jobs[f"build:{CU130}"]["cache"]["key"]
        assert job["cache"]["policy"] == "pull"
        assert [line for line in job["script"] if line.startswith("echo")] == [
            'echo prepare "$CELL_CUDA"',
            "echo log out",
        ]
    # A report of findings that is written before the build would make the wheel's source dirty.
    for name in (shards[0], f"build:{CU130}"):
        first = next(line for line in jobs[name]["script"] if "gpuwheel " in line)
        assert first.startswith("GPUWHEEL_ANNOTATIONS= gpuwheel ci")
    assert not any(CU130 in name for name in gitlab_jobs(GITLAB_RUNS["pull-request"]))

    # The later jobs get every file that they get without shards, and none of a shard.
    stages = load(GITLAB)["stages"]
    for later in ("gate", "release", "index"):
        between = stages[stages.index("build") : stages.index(jobs[later]["stage"])]
        earlier = {name for name, job in jobs.items() if job["stage"] in between}
        assert set(jobs[later]["dependencies"]) == earlier


def test_the_limits_of_the_services_are_kept(gpuwheel, write):
    many = "[[build]]\ncpu = true\naxes = { n = [1, 2, 3, 4] }\n[ci]\ninstall = 'gpuwheel==1.0'\n"
    counts = {1: 50, 2: 206, 3: 51, 4: 300}
    many += "".join(in_shards(count, f"n = {n}") for n, count in counts.items())
    assert messages(write("github", many), "ci-limit") == [
        "It gets 256 shards and not 300, as no cell gets more."
    ]
    sizes = {name: len(entries) for name, entries in matrices(gpuwheel).items()}
    assert [sizes[f"shard-{group}"] for group in (1, 2, 3)] == [256, 51, 256]
    assert [sizes[f"build-{group}"] for group in (1, 2, 3)] == [2, 1, 1]

    assert any("free tier" in text for text in messages(write("gitlab", many), "ci-limit"))
    pipeline = gitlab_jobs(GITLAB_RUNS["release"])
    assert len(pipeline[f"build:{CPU}-n1"]["needs"]) == 50
    over = pipeline[f"build:{CPU}-n3"]
    assert ("needs" in over, len(over["dependencies"])) == (False, 51)


@pytest.mark.parametrize(("service", "path"), [("github", GITHUB), ("gitlab", GITLAB)])
def test_a_cell_that_cannot_have_shards_is_told_so_and_changes_nothing(write, service, path):
    write(service, CELLS)
    plain = path.read_text()
    assert "shard" not in plain.lower()
    result = write(service, CELLS + in_shards(4, 'os = "windows"') + in_shards(1))
    assert any("not work on a Windows host" in text for text in messages(result, "ci-setup"))
    assert path.read_text() == plain

    for body, reason in [
        (
            CELLS.replace("targets", 'toolchain = "system"\ntargets') + in_shards(4),
            "the toolchain `system`",
        ),
        (CELLS + 'env.GPUWHEEL_COMPILE_CACHE = "off"\n' + in_shards(4), "is off"),
    ]:
        assert any(reason in text for text in messages(write(service, body), "ci-setup"))
        assert "shard" not in path.read_text().lower()


def test_a_shared_store_takes_the_place_of_the_services_cache(write):
    body = CELLS + SHARED_STORE + STEPS + in_shards(2)
    write("github", body)
    jobs = load(GITHUB)["jobs"]
    for name in ("times-2", "shard-2"):
        text = json.dumps(jobs[name])
        assert not any(each in text for each in ("--compile-cache", "actions/cache"))
        # Such a step may log in to the store.
        assert "echo prepare" in text
        for step in jobs[name]["steps"]:
            if step.get("run", "").startswith("gpuwheel"):
                assert {"GPUWHEEL_COMPILE_CACHE", "TOKEN"} <= set(step["env"])
    write("gitlab", body)
    for name, job in gitlab_jobs(GITLAB_RUNS["release"]).items():
        assert CU130 not in name or ".gpuwheel-compiled" not in json.dumps(job)


def test_the_variable_shard_is_reserved_only_where_there_are_shards(write):
    assert write("github", CELLS + 'env.SHARD = "x"\n').status == 0
    assert (
        "uses the variable SHARD"
        in write("github", CELLS + 'env.SHARD = "x"\n' + in_shards(2)).text
    )


@pytest.mark.toolchain
@pytest.mark.long
def test_a_workflow_with_shards_passes_actionlint_and_zizmor(write, tiny):
    for store in ("", SHARED_STORE):
        assert write("github", CELLS + store + STEPS + in_shards(2)).status == 0
        lint(tiny)


@pytest.mark.system
def test_gitlabs_schema_takes_a_pipeline_with_shards_and_its_child(gpuwheel, write, tiny):
    tools = gitlab_ci_local()
    env = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    bundle = '[bundle]\ncollect = "*.so"\n'
    write("gitlab", CELLS + STEPS + bundle + in_shards(51) + in_shards(2, 'backend = "cpu"'))
    assert gpuwheel("ci", "gitlab", "--jobs=build", "--only=linux-*").status == 0
    commit_all(tiny)
    git(tiny, "remote", "add", "origin", "git@example.invalid:group/tiny.git")
    for file in (GITLAB, "gpuwheel-chosen.yml"):
        text = run(tools / "gitlab-ci-local", f"--file={file}", "--list-json", cwd=tiny, env=env)
        jobs = {
            job["name"]: job for job in json.loads(text[text.index("[\n") : text.index("\n]") + 2])
        }
        assert len(jobs[f"build:{CPU}"]["needs"]) == 2
        assert not jobs[f"build:{CU130}"].get("needs")
        assert jobs[f"shard:{CU130}:51:51"]["allow_failure"]
