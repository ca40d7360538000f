"""Publish on GitHub: `releases` keeps the files, and `pages` the index."""

import os

from gpuwheel.core.errors import InputError
from gpuwheel.release.publishing.api import RestApi
from gpuwheel.release.publishing.github.pages import GitHubPages
from gpuwheel.release.publishing.github.releases import GitHubRelease
from gpuwheel.release.publishing.service import PublishingJob, job_variable


def running_job() -> PublishingJob:
    """Describe the job of GitHub Actions that this process runs in."""
    repository = job_variable("GITHUB_REPOSITORY")
    api_url = f"{job_variable('GITHUB_API_URL').rstrip('/')}/repos/{repository}"
    repository_url = f"{job_variable('GITHUB_SERVER_URL').rstrip('/')}/{repository}"
    tag = job_variable("GITHUB_REF_NAME")
    if os.environ.get("GITHUB_REF_TYPE") != "tag":
        raise InputError(f"{tag} is not a tag", tip="Only a tag is published.")
    commit = job_variable("GITHUB_SHA")
    token = job_variable("GITHUB_TOKEN", "Set it to ${{ github.token }} in the step's `env`.")

    api = RestApi(
        api_url,
        {"Authorization": f"Bearer {token}", "X-GitHub-Api-Version": "2022-11-28"},
        denied_tip="The job needs `contents: write`, and for the index `pages: write` too.",
    )
    return PublishingJob(
        service="github",
        tag=tag,
        commit=commit,
        store=GitHubRelease(api, repository_url, tag, commit),
        site=GitHubPages(api, repository_url, tag, token),
        has_one_identity_token=False,
    )
