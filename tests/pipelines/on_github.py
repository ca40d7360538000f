"""Run a project's workflow under act, with the parts of GitHub that act leaves out.

Those are the filters under `on`, a token for each job with that job's permissions, and running
only the failed jobs again. Nothing here plays `concurrency`, `timeout-minutes` or Windows.
"""

import itertools
import json
import shlex
from collections import defaultdict
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

import yaml
from pipelines.actions import catalogue
from pipelines.packages import runner_pythons
from pipelines.runners import PipelineRun

from helpers import conda_tools, git

# act has one token for a whole run. Each job's shell replaces it by the job's own.
_TOKEN_PLACEHOLDER = "the-token-of-this-job"
_GIVE_TOKEN = """
for name in $(compgen -e); do
  [[ ${{!name}} != *{placeholder}* ]] || export "$name=${{!name//{placeholder}/{token}}}"
done
"""
_HOSTED_LABELS = ("ubuntu-24.04", "ubuntu-latest")
# A hosted runner's user is not root.
_AS_RUNNER = ["unshare", "--map-user=1001", "--map-group=1001"]


@dataclass(frozen=True, kw_only=True)
class _Event:
    name: str
    ref: str
    payload: dict
    run_id: int
    attempt: int = 1
    from_fork: bool = False


@dataclass(repr=False)
class _ActRun(PipelineRun):
    ids: dict[str, str] = field(default_factory=dict)
    """The key under `jobs` of each job, by its name."""
    outputs: dict[str, dict] = field(default_factory=lambda: defaultdict(dict))
    """What the steps of each key under `jobs` have set."""

    def read_line(self, line):
        """Take in one line of act's log."""
        if not line.startswith("{"):
            self.other_output += line
            return
        entry = json.loads(line)
        # act would skip such a job in silence.
        assert "unsupported platform" not in entry["msg"], entry
        if "jobID" not in entry:
            self.other_output += f"{entry['msg']}\n"
            return

        name = entry["jobID"]
        if entry.get("matrix"):
            which = entry["matrix"].get("name") or entry["matrix"]["cell"]
            name = f"{name.rstrip('-0123456789')} {which}"
        self.ids[name] = entry["jobID"]
        self.logs.setdefault(name, "")
        is_message = entry.get("command") in ("error", "warning", "notice", "summary")
        if entry.get("raw_output") or is_message or entry["level"] == "error":
            self.logs[name] += f"{entry['msg'].rstrip()}\n"
        elif entry.get("stepResult") == "failure":
            self.logs[name] += f"{entry['msg']}\n"
        if entry.get("command") == "set-output":
            self.outputs[entry["jobID"]][entry["name"]] = entry["arg"]
        # act's own result is shared by all the jobs of a job matrix, so the steps decide.
        if entry.get("stepResult") == "failure":
            self.results[name] = "failure"
        elif entry.get("jobResult") in ("success", "failure"):
            self.results.setdefault(name, "success" if entry.get("matrix") else entry["jobResult"])


class ProjectOnGitHub:
    """A maintainer's clone, and what happens on GitHub when they push from it."""

    service = "github"
    pipeline_file = Path(".github/workflows/gpuwheel.yml")

    def __init__(self, clone, runners, github, pypi):
        self.clone = clone
        self.runners = runners
        self.server = github
        self.pypi = pypi
        self.secrets = {}
        self.as_root = False
        self._act = conda_tools("act") / "act"
        self._action_flags = catalogue.write_actions(runners.directory / "actions")
        self._run_ids = itertools.count(1001)
        self._last_event = None
        self._last_run = None

    def push_tag(self, tag):
        git(self.clone, "tag", "--annotate", "--message", tag, tag)
        self._push("HEAD:refs/heads/main", f"refs/tags/{tag}")
        return self._start("push", f"refs/tags/{tag}")

    def push_branch(self, branch="main"):
        self._push(f"HEAD:refs/heads/{branch}")
        return self._start("push", f"refs/heads/{branch}")

    def open_pull_request(self, *, from_fork=False):
        self._push("HEAD:refs/pull/7/merge")
        repository = self.server.repository
        head = {"ref": "topic", "repo": {"full_name": "other/fork" if from_fork else repository}}
        base = {"ref": "main", "repo": {"full_name": repository}}
        payload = {"number": 7, "pull_request": {"head": head, "base": base}}
        return self._start("pull_request", "refs/pull/7/merge", payload, from_fork=from_fork)

    def start_by_hand(self, cells):
        self._push("HEAD:refs/heads/main")
        return self._start("workflow_dispatch", "refs/heads/main", {"inputs": {"cells": cells}})

    def start_on_schedule(self):
        self._push("HEAD:refs/heads/main")
        return self._start("schedule", "refs/heads/main")

    def run_all_again(self):
        return self._run(replace(self._last_event, attempt=self._last_event.attempt + 1))

    def run_failed_again(self):
        """Run the jobs that failed, and those after them, as "Re-run failed jobs" does."""
        last = self._last_run
        again = {last.ids[name] for name in last.failed}
        jobs = self._workflow()["jobs"]
        for key, job in jobs.items():
            needs = job.get("needs", [])
            if again & set([needs] if isinstance(needs, str) else needs):
                again.add(key)
        kept = {key: last.outputs[key] for key in jobs if key not in again}
        return self._run(replace(self._last_event, attempt=self._last_event.attempt + 1), kept)

    def released_files(self, tag):
        release = self.server.release(tag)
        assert not release.draft
        return {name: asset.content for name, asset in release.assets.items()}

    def artifacts(self):
        """Return the zip file of each artifact of the last run, by its name."""
        directory = self.runners.directory / "storage/artifacts" / str(self._last_event.run_id)
        return {path.stem: path for path in directory.glob("*.zip")}

    def _push(self, *refspecs):
        git(self.clone, "push", "--quiet", "--force", self.server.git_dir, *refspecs)

    def _workflow(self):
        return yaml.safe_load((self.clone / self.pipeline_file).read_text())

    def _start(self, name, ref, payload=None, *, from_fork=False):
        """Run the workflow, or return None if GitHub would not start it."""
        # YAML 1.1 reads the key `on` as true.
        triggers = self._workflow()[True]
        if name not in triggers:
            return None
        _, kind, short_name = ref.split("/", 2)
        if name == "push":
            patterns = triggers["push"].get("tags" if kind == "tags" else "branches", [])
            if not any(fnmatchcase(short_name, pattern) for pattern in patterns):
                return None
        repository = {"full_name": self.server.repository, "default_branch": "main"}
        payload = {"ref": ref, "repository": repository, **(payload or {})}
        run_id = next(self._run_ids)
        event = _Event(name=name, ref=ref, payload=payload, run_id=run_id, from_fork=from_fork)
        return self._run(event)

    def _run(self, event, kept=()):
        """Run the workflow. The jobs in `kept` only give their earlier outputs again."""
        workflow = self._workflow()
        for key, job in workflow["jobs"].items():
            for step in job["steps"]:
                if "uses" in step and not step["uses"].startswith("./"):
                    catalogue.check_step(step)
            if key in kept:
                lines = "".join(f"{name}<<END\n{text}\nEND\n" for name, text in kept[key].items())
                script = f'printf %s {shlex.quote(lines)} >>"$GITHUB_OUTPUT"\nexit 0\n'
                self.runners.tell_job(key, {}, script)
            else:
                self._authorize(key, job, job.get("permissions", workflow["permissions"]), event)

        run = _ActRun()
        variables = {
            "RUNNER_ENVIRONMENT": "github-hosted",
            "STAND_IN_STORAGE": str(self.runners.directory / "storage"),
            "STAND_IN_PYTHONS": str(runner_pythons()),
            "STAND_IN_REPOSITORY": str(self.server.git_dir),
            "ACT_DISABLE_VERSION_CHECK": "1",
            **self.pypi.job_environment(),
        }
        run.status = self.runners.run(self._command(event), self.clone, variables, run.read_line)

        for name, key in run.ids.items():
            # act runs such a job once, where GitHub fails the run.
            if name in run.results and "strategy" in workflow["jobs"][key]:
                assert name != key, f"the job matrix of {key} is empty"
            if key in kept:
                run.results.pop(name, None)
        self._last_event = event
        self._last_run = run
        return run

    def _authorize(self, key, job, permissions, event):
        """Give a job its token, and an identity for PyPI if it may have one."""
        granted = {scope: level for scope, level in permissions.items() if level != "none"}
        if event.from_fork:
            granted = {scope: "read" for scope in granted if scope != "id-token"}
        environment = job.get("environment")
        if isinstance(environment, dict):
            environment = environment["name"]
        token = self.server.token(**granted)

        variables = {"STAND_IN_PERMISSIONS": " ".join(granted)}
        if granted.get("id-token") == "write":
            variables |= self.server.identity_environment(token, environment=environment)
        script = _GIVE_TOKEN.format(placeholder=_TOKEN_PLACEHOLDER, token=token)
        self.runners.tell_job(key, variables, script)

    def _command(self, event):
        directory = self.runners.directory
        (directory / "event.json").write_text(json.dumps(event.payload))
        _, kind, ref_name = event.ref.split("/", 2)
        context = {
            "GITHUB_SERVER_URL": self.server.url,
            "GITHUB_API_URL": f"{self.server.url}/api",
            "GITHUB_GRAPHQL_URL": f"{self.server.url}/graphql",
            "GITHUB_REPOSITORY": self.server.repository,
            "GITHUB_REF": event.ref,
            "GITHUB_REF_NAME": ref_name,
            "GITHUB_REF_TYPE": "tag" if kind == "tags" else "branch",
            "SHA_REF": self.server.commit_of(event.ref),
            "GITHUB_RUN_ID": event.run_id,
            "GITHUB_RUN_ATTEMPT": event.attempt,
        }
        secrets = {"GITHUB_TOKEN": _TOKEN_PLACEHOLDER}
        if not event.from_fork:
            secrets |= self.secrets
        return [
            *([] if self.as_root else _AS_RUNNER),
            self._act,
            event.name,
            f"--eventpath={directory / 'event.json'}",
            f"--workflows={self.pipeline_file}",
            f"--action-cache-path={directory / 'act'}",
            *("--json", "--rm", "--no-skip-checkout", "--action-offline-mode", "--no-cache-server"),
            *("--container-daemon-socket=-", "--artifact-server-addr=127.0.0.1"),
            *self._action_flags,
            *(f"--platform={label}=-self-hosted" for label in _HOSTED_LABELS),
            *(f"--env={name}={value}" for name, value in context.items()),
            # The workflow takes this from the repository's variables, and not from the machine.
            f"--var=GPUWHEEL_PYTORCH_INDEX={self.runners.indexes['GPUWHEEL_PYTORCH_INDEX']}",
            *(f"--secret={name}={value}" for name, value in secrets.items()),
        ]
