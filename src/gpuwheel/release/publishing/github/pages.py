"""The index on GitHub Pages, which is kept in the branch gh-pages.

The branch is the only record of earlier releases, so it does not matter whether the site is served
yet. The jobs of several tags may change it at once: one whose push comes second starts over from
the new head. A concurrency group would not do, since GitHub keeps only one job waiting in it.
"""

import base64
import logging
import os
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from typing import Any

from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.findings import Finding, Severity, has_errors
from gpuwheel.core.process import CommandError, capture
from gpuwheel.release.publishing import api, limits
from gpuwheel.release.publishing.service import INDEX_DIRECTORY, Publication, WriteIndex

logger = logging.getLogger(__name__)

_BRANCH = "gh-pages"
_REF = f"refs/heads/{_BRANCH}"
_SOURCE = {"branch": _BRANCH, "path": "/"}
_GIT_TIMEOUT_SECONDS = 900
# GitHub ends a build after ten minutes.
_POLL_SECONDS = 5
_MOST_POLLS = 132


class GitHubPages:
    """The `PagesSite` of a repository."""

    def __init__(self, rest: api.RestApi, repository_url: str, tag: str, token: str) -> None:
        self._api = rest
        self._remote = f"{repository_url}.git"
        self._tag = tag
        self._token = token
        self._head = ""
        """The branch's commit, once the release is in it."""

    def index_url(self) -> str | None:
        return _index_url(self._api.get("pages"))

    def add(self, write_index: WriteIndex, max_bytes: int) -> Publication:
        publication = None
        while publication is None:
            with scratch_directory() as scratch:
                publication = self._try_to_add(scratch, write_index, max_bytes)
        if has_errors(publication.findings):
            return publication
        site = self._api.get("pages") or self._turn_on()
        findings = self._deploy(site)
        url = None if findings else _index_url(site)
        return replace(publication, findings=publication.findings + findings, url=url)

    def _try_to_add(
        self, scratch: Path, write_index: WriteIndex, max_bytes: int
    ) -> Publication | None:
        """Add to the branch as it is now. Return None if somebody else has changed it meanwhile."""
        tree = scratch / "site"
        tree.mkdir()
        self._git(scratch, "init", "--quiet", "--template=")
        head = self._remote_head(scratch)
        if head:
            self._git_remote(scratch, "fetch", "--quiet", "--depth=1", self._remote, _REF)
            self._git(scratch, "checkout", "--quiet", "--detach", "FETCH_HEAD")
        else:
            # An index needs no Jekyll. In a branch that exists, other pages may.
            (tree / ".nojekyll").touch()

        update = write_index(tree / INDEX_DIRECTORY)
        findings = update.findings + limits.check_site(
            tree, max_bytes, limits.GITHUB_GIT_FILE_BYTES
        )
        if has_errors(findings):
            return Publication(findings)
        # The branch may have a .gitignore that names *.json or the like.
        self._git(scratch, "add", "--force", ".")
        if self._git(scratch, "status", "--porcelain"):
            self._git(scratch, "commit", "--quiet", f"--message=Add {self._tag}")
            if not api.with_retries(lambda: self._push(scratch, head)):
                logger.debug("%s has moved on, so the index is made again", _BRANCH)
                return None
        self._head = self._git(scratch, "rev-parse", "HEAD")
        return Publication(findings, [file.name for file in update.added])

    def _push(self, scratch: Path, old_head: str) -> bool:
        """Push the commit. Return False if the branch is no longer where it was."""
        try:
            self._git(scratch, "push", "--quiet", self._remote, f"HEAD:{_REF}")
        except CommandError as error:
            head = self._remote_head(scratch)
            if head != old_head:
                return head == self._git(scratch, "rev-parse", "HEAD")
            failure = api.PassingError(f"cannot push to {_BRANCH}: {error.output}")
            failure.tip = f"The job needs `contents: write`, and no rule may protect {_BRANCH}."
            raise failure from None
        return True

    def _remote_head(self, scratch: Path) -> str:
        """Return the branch's commit. It is empty only if GitHub says that there is no branch."""
        return self._git_remote(scratch, "ls-remote", self._remote, _REF).partition("\t")[0]

    def _git_remote(self, scratch: Path, *args: str) -> str:
        def attempt() -> str:
            try:
                return self._git(scratch, *args)
            except CommandError as error:
                raise api.PassingError(f"cannot read {_BRANCH}: {error.output}") from None

        return api.with_retries(attempt)

    def _git(self, scratch: Path, *args: str) -> str:
        login = base64.b64encode(f"x-access-token:{self._token}".encode()).decode()
        settings = {
            f"http.{self._remote}.extraHeader": f"Authorization: Basic {login}",
            "user.name": "gpuwheel",
            "user.email": "gpuwheel@example.invalid",
            "commit.gpgSign": "false",
            "core.autocrlf": "false",
            "maintenance.auto": "false",
        }
        # The settings travel in the environment, so that no command line and no file has the token.
        inherited = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        env = dict(os.environ, GIT_TERMINAL_PROMPT="0")
        env["GIT_CONFIG_COUNT"] = str(inherited + len(settings))
        for number, (key, value) in enumerate(settings.items(), start=inherited):
            env[f"GIT_CONFIG_KEY_{number}"] = key
            env[f"GIT_CONFIG_VALUE_{number}"] = value
        tree = scratch / "site"
        env |= {"GIT_DIR": str(scratch / "git"), "GIT_WORK_TREE": str(tree)}
        return capture(["git", *args], cwd=tree, env=env, timeout=_GIT_TIMEOUT_SECONDS).strip()

    def _turn_on(self) -> Any:
        """Ask for a site, and return it if there is one. A workflow's own token is refused this."""
        refusals = [
            HTTPStatus.FORBIDDEN,
            HTTPStatus.NOT_FOUND,
            HTTPStatus.CONFLICT,
            HTTPStatus.UNPROCESSABLE_ENTITY,
        ]
        self._api.request("POST", "pages", json={"source": _SOURCE}, allow=refusals)
        return self._api.get("pages")

    def _deploy(self, site: Any) -> list[Finding]:
        """Have the site built, since a push with a workflow's token may start no build."""
        how = f"Under Settings, Pages, choose to deploy from the root of the branch {_BRANCH}."
        if not site:
            return _not_live("warning", f"this repository has no Pages site yet. {how}")
        if site.get("build_type") == "workflow" or site.get("source") != _SOURCE:
            return _not_live("warning", f"the Pages site is made from something else. {how}")

        earlier = self._api.get("pages/builds/latest") or {}
        self._api.request("POST", "pages/builds", allow=[HTTPStatus.CONFLICT])
        for _ in range(_MOST_POLLS):
            # GitHub may list the new build late, and counts the one that it supersedes as failed.
            build = self._api.get("pages/builds/latest") or {}
            is_new = build.get("url") != earlier.get("url")
            if build.get("status") == "built" and (is_new or build["commit"] == self._head):
                return []
            if build.get("status") == "errored" and is_new:
                cause = build["error"]["message"]
                return _not_live("error", f"the Pages build failed: {cause} {api.RUN_AGAIN}")
            api.pause(_POLL_SECONDS)
        return _not_live("warning", "the Pages build has not ended yet.")


def _index_url(site: Any) -> str | None:
    return f"{site['html_url'].rstrip('/')}/{INDEX_DIRECTORY}" if site else None


def _not_live(severity: Severity, cause: str) -> list[Finding]:
    message = f"The index is in the branch {_BRANCH}, but {cause}"
    return [Finding(severity, "index-not-live", message)]
