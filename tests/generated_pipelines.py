"""Read the pipelines that `gpuwheel ci` writes, and learn which jobs a run of one would have."""

import json
import re
import tempfile
from pathlib import Path

import pytest
import yaml

GITHUB = Path(".github/workflows/gpuwheel.yml")
GITLAB = Path(".gitlab-ci.yml")

GITHUB_RUNS = {
    "pull-request": ("pull_request", "branch", "1/merge"),
    "push": ("push", "branch", "main"),
    "schedule": ("schedule", "branch", "main"),
    "release": ("push", "tag", "v1.0"),
    "manual": ("workflow_dispatch", "branch", "main"),
}
GITLAB_RUNS = {
    "pull-request": {"CI_PIPELINE_SOURCE": "merge_request_event"},
    "push": {"CI_PIPELINE_SOURCE": "push", "CI_COMMIT_BRANCH": "main"},
    "schedule": {"CI_PIPELINE_SOURCE": "schedule", "CI_COMMIT_BRANCH": "main"},
    "release": {"CI_PIPELINE_SOURCE": "push", "CI_COMMIT_TAG": "v1.0"},
    "manual": {"CI_PIPELINE_SOURCE": "web", "CI_COMMIT_BRANCH": "main"},
}


def load(path):
    return yaml.safe_load(path.read_text(encoding="utf-8"))


def choose_on_github(gpuwheel, *args, run=GITHUB_RUNS["release"], jobs="build"):
    """Run the step that chooses a run's jobs. Return its result and its outputs."""
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        path = Path(scratch, "outputs")
        path.touch()
        names = ["GITHUB_EVENT_NAME", "GITHUB_REF_TYPE", "GITHUB_REF_NAME", "GITHUB_OUTPUT"]
        for name, value in zip(names, [*run, str(path)], strict=True):
            patch.setenv(name, value)
        result = gpuwheel("ci", "github", "--json", "--jobs", jobs, *args)
        return result, dict(line.split("=", 1) for line in path.read_text().splitlines())


def github_jobs(gpuwheel, *args, jobs="build", **options):
    """Return the entries of a run's job matrices, by the name of each cell or smoke job."""
    result, outputs = choose_on_github(gpuwheel, *args, jobs=jobs, **options)
    assert result.status == 0, result.text
    groups = [json.loads(text) for name, text in outputs.items() if name.startswith(f"{jobs}-")]
    return {entry.get("name", entry["cell"]): entry for group in groups for entry in group}


def gitlab_jobs(variables=None, path=GITLAB):
    """Return the jobs that GitLab would create, each with what it extends and its rule applied."""
    pipeline = load(path)
    jobs = {}
    for name in pipeline.keys() - {"workflow", "stages", "variables"}:
        if name.startswith("."):
            continue
        job = _extended(pipeline, name)
        rules = job.get("rules", [{}])
        rule = next((rule for rule in rules if _holds(rule.get("if"), variables or {})), None)
        if rule is not None and rule.get("when") != "never":
            jobs[name] = job | rule
    return jobs


def _extended(pipeline, name):
    bases = pipeline[name].get("extends", [])
    job = {}
    for base in [bases] if isinstance(bases, str) else bases:
        job |= _extended(pipeline, base)
    return job | pipeline[name]


def _holds(condition, variables):
    """Evaluate a rule's `if`, which has no parentheses. && binds more tightly than ||."""
    if condition is None:
        return True
    return any(
        all(_compare(clause.strip(), variables) for clause in alternative.split(" && "))
        for alternative in condition.split(" || ")
    )


def _compare(clause, variables):
    name, operator, operand = re.fullmatch(r"\$(\w+)(?: (==|!=|=~) (.+))?", clause).groups()
    value = variables.get(name)
    if operator is None:
        return bool(value)
    if operator == "=~":
        return bool(re.search(operand[1:-1], value or ""))
    other = variables.get(operand[1:]) if operand.startswith("$") else json.loads(operand)
    return (value == other) == (operator == "==")
