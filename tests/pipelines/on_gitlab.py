"""Run a project's pipeline under gitlab-ci-local, with the parts of GitLab that it leaves out.

Those are the runner's shallow clone, the tokens, and the deployment of Pages. Each job runs in a
shell, in place of its image. Nothing here plays `resource_group`, `timeout` or Windows.
"""

import json
import os
import re
import shutil
from pathlib import Path

import yaml
from pipelines.runners import PipelineRun

from gpuwheel.core.files import file_lock
from helpers import conda_tools, git, run

_STATE = ".gitlab-ci-local"
_DEFAULT_DEPTH = "20"
# gitlab-ci-local tells a job that names an image the directory that it would have in a container.
# The job's script starts by going to the true one.
_FIND_PROJECT_DIRECTORY = """
cd() { builtin cd "$@" && export CI_PROJECT_DIR=$PWD && unset -f cd; }
export -f cd
"""
# A child pipeline's lines start with its trigger's name.
_JOB_LINE = re.compile(r"\s*(?:\[.*\] -> )?(\S+) +(.*)")
_END_OF_JOB = re.compile(r"finished in [\d.]+ \w+(?: +(FAIL|WARN) \d+)?")


def gitlab_ci_local():
    """Return the directory of gitlab-ci-local and the programs that it needs."""
    tools = conda_tools("nodejs 22.*", "rsync")
    with file_lock(tools / "npm.lock"):
        if not (tools / "gitlab-ci-local").exists():
            env = os.environ | {"PATH": f"{tools}{os.pathsep}{os.defpath}"}
            options = ["--global", "--no-update-notifier", "--no-audit", "--no-fund"]
            run(tools / "npm", "install", *options, "gitlab-ci-local@4", env=env)
    return tools


class ProjectOnGitLab:
    """A maintainer's clone, and what happens on GitLab when they push from it."""

    service = "gitlab"
    pipeline_file = Path(".gitlab-ci.yml")

    def __init__(self, clone, runners, gitlab, pypi):
        self.clone = clone
        self.runners = runners
        self.server = gitlab
        self.pypi = pypi
        self.secrets = {}
        self._checkout = runners.directory / "checkout"
        self._last_variables = None
        self._to_retry = set()
        self._tools = gitlab_ci_local()
        runners.tell_job("all", {}, _FIND_PROJECT_DIRECTORY)
        for name in ("node", "rsync"):
            runners.add_program(name, f'exec {self._tools / name} "$@"')

    def push_tag(self, tag):
        git(self.clone, "tag", "--annotate", "--message", tag, tag)
        return self._start("push", tag, CI_COMMIT_TAG=tag)

    def push_branch(self, branch="main"):
        return self._start("push", branch, CI_COMMIT_BRANCH=branch)

    def open_pull_request(self, *, from_fork=False):
        variables = {
            "CI_MERGE_REQUEST_IID": "7",
            "CI_MERGE_REQUEST_PROJECT_ID": "1",
            "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "2" if from_fork else "1",
        }
        return self._start("merge_request_event", "topic", **variables)

    def start_by_hand(self, cells):
        return self._start("web", "main", CI_COMMIT_BRANCH="main", CELLS=cells)

    def start_on_schedule(self):
        return self._start("schedule", "main", CI_COMMIT_BRANCH="main")

    def run_all_again(self):
        shutil.rmtree(self._checkout / _STATE / "artifacts")
        return self._run(self._last_variables)

    def run_failed_again(self):
        """Retry the jobs that failed, which also starts those that were skipped for them."""
        return self._run(self._last_variables, sorted(self._to_retry))

    def released_files(self, tag):
        """Return the files of the release's package."""
        assert tag in self.server.releases
        return self.server.package("wheels", _slug(tag))

    def _pipeline(self):
        return yaml.safe_load((self.clone / self.pipeline_file).read_text())

    def _start(self, source, ref_name, **variables):
        """Run the pipeline, or return None if GitLab would not start it."""
        self._fetch(variables.get("CI_COMMIT_TAG"))
        variables |= {
            "CI_PIPELINE_SOURCE": source,
            "CI_COMMIT_REF_NAME": ref_name,
            "CI_COMMIT_REF_SLUG": _slug(ref_name),
            "CI_DEFAULT_BRANCH": "main",
        }
        return self._run(variables) if self._workflow_allows(variables) else None

    def _workflow_allows(self, variables):
        """Judge `workflow:rules`, which stop nothing in gitlab-ci-local, as the rules of a job."""
        pipeline = self._pipeline()
        job = {"script": ":", "rules": pipeline["workflow"]["rules"]}
        file = f"{_STATE}/workflow.yml"
        text = json.dumps({"variables": pipeline["variables"], "job": job})
        (self._checkout / file).write_text(text)
        return bool(self._when_by_job(variables, f"--file={file}"))

    def _fetch(self, tag):
        """Check the commit out as a runner does: on no branch, and with little of its history."""
        depth = self._pipeline()["variables"].get("GIT_DEPTH", _DEFAULT_DEPTH)
        refspecs = ["HEAD", *([f"refs/tags/{tag}:refs/tags/{tag}"] if tag else [])]
        if depth == "0":
            refspecs.append("+refs/tags/*:refs/tags/*")
        else:
            refspecs.append(f"--depth={depth}")
        shutil.rmtree(self._checkout, ignore_errors=True)
        self._checkout.mkdir()
        git(self._checkout, "init", "--quiet")
        git(self._checkout, "remote", "add", "origin", f"{self.server.url}/acme/demo.git")
        git(self._checkout, "fetch", "--no-tags", self.clone, *refspecs)
        git(self._checkout, "checkout", "--detach", git(self.clone, "rev-parse", "HEAD"))
        # gitlab-ci-local keeps its own files in each job's directory, as no runner does.
        (self._checkout / ".git/info").mkdir(exist_ok=True)
        (self._checkout / ".git/info/exclude").write_text(f"{_STATE}/\n")
        # GitLab keeps the jobs' caches from one pipeline to the next.
        caches = self.runners.directory / "caches"
        caches.mkdir(exist_ok=True)
        (self._checkout / _STATE).mkdir()
        (self._checkout / _STATE / "cache").symlink_to(caches)

    def _run(self, variables, only_jobs=()):
        shutil.rmtree(self._checkout / _STATE / "builds", ignore_errors=True)
        jobs = {name: job for name, job in self._pipeline().items() if isinstance(job, dict)}
        for name, job in jobs.items():
            self._give_identities(name, job)
        pipeline = PipelineRun()

        def read_line(line):
            match = _JOB_LINE.match(line)
            if not match or not (match[1] in pipeline.logs or match[2].startswith("starting ")):
                pipeline.other_output += line
                return
            job, text = match.groups()
            pipeline.logs[job] = f"{pipeline.logs.get(job, '')}{text}\n"
            end = _END_OF_JOB.match(text)
            if end:
                pipeline.results.setdefault(job, "failure" if end[1] else "success")
            is_pages_job = "pages" in jobs.get(job, ()) and job not in pipeline.failed
            if is_pages_job and text.startswith("exported artifacts"):
                # As on GitLab, the later jobs start without waiting for this.
                artifacts = self._checkout / _STATE / "artifacts" / job
                self.server.deploy_pages(artifacts / jobs[job]["pages"]["publish"])

        pipeline.status = self._call(variables, only_jobs, read_line)
        self._to_retry = set()
        if pipeline.failed:
            when = self._when_by_job(variables)
            waiting = [job for job in only_jobs or when if job not in pipeline.results]
            due = [job for job in waiting if _gitlab_starts(jobs[job], when[job], pipeline)]
            if due:
                self._call(variables, due, read_line)
            self._to_retry = pipeline.failed | (set(waiting) - set(pipeline.results))

        pipeline.results = {job.replace(":", " "): each for job, each in pipeline.results.items()}
        pipeline.logs = {job.replace(":", " "): log for job, log in pipeline.logs.items()}
        self._last_variables = variables
        return pipeline

    def _when_by_job(self, variables, *args):
        """Return the `when` that its rules give each job that starts by itself."""
        lines = []
        self._call(variables, ["--list-json", "--no-json-schema-validation", *args], lines.append)
        listed = json.loads("".join(lines[lines.index("[\n") : lines.index("]\n") + 1]))
        return {j["name"]: j["when"] for j in listed if j["when"] not in ("never", "manual")}

    def _call(self, variables, args, on_line):
        """Run gitlab-ci-local with the variables that GitLab would give this pipeline."""
        commit = git(self._checkout, "rev-parse", "HEAD")
        given = self.server.job_environment(variables["CI_COMMIT_REF_NAME"], commit)
        del given["CI_COMMIT_TAG"]
        given |= self.secrets | variables
        # In this form, the variables reach a child pipeline too.
        environment = {f"GCL_VARIABLE_{name}": value for name, value in given.items()}
        environment |= self.pypi.job_environment()

        command = [self._tools / "gitlab-ci-local", *args, "--no-color", "--concurrency=2"]
        command += ["--force-shell-executor", "--shell-isolation", "--no-artifacts-to-source"]
        command.append(f"--ignore-predefined-vars={','.join(given)}")
        if "CI_COMMIT_BRANCH" not in variables:
            command.append("--unset-variable=CI_COMMIT_BRANCH")
        return self.runners.run(command, self._checkout, environment, on_line)

    def _give_identities(self, name, job):
        environment = job.get("environment")
        if isinstance(environment, dict):
            environment = environment["name"]
        tokens = {
            variable: self.server.id_token(wanted["aud"], environment=environment)
            for variable, wanted in job.get("id_tokens", {}).items()
        }
        self.runners.tell_job(name, tokens)


def _gitlab_starts(job, when, pipeline):
    """Say whether GitLab would start a job that gitlab-ci-local has left waiting after a failure.

    For GitLab, a skipped job has ended, so that a later one with `when: always` starts. And a job
    with `needs` asks only whether those jobs passed, and not whether all before them did.
    """
    needs = job.get("needs")
    if needs and all(isinstance(name, str) for name in needs):
        return all(pipeline.results.get(name) == "success" for name in needs)
    return when == "always"


def _slug(ref_name):
    return re.sub("[^a-z0-9]", "-", ref_name.lower())[:63].strip("-")
