"""Publish on GitLab: `releases` keeps the files in `packages`, and `pages` the index."""

from gpuwheel.release.publishing.api import RestApi
from gpuwheel.release.publishing.gitlab.packages import PackageRegistry
from gpuwheel.release.publishing.gitlab.pages import GitLabPages
from gpuwheel.release.publishing.gitlab.releases import GitLabRelease
from gpuwheel.release.publishing.service import PublishingJob, job_variable


def running_job() -> PublishingJob:
    """Describe the job of GitLab CI that this process runs in."""
    api_url = job_variable("CI_API_V4_URL").rstrip("/")
    project_url = f"{api_url}/projects/{job_variable('CI_PROJECT_ID')}"
    tag = job_variable("CI_COMMIT_TAG", "Only a tag is published.")
    api = RestApi(
        project_url,
        {"JOB-TOKEN": job_variable("CI_JOB_TOKEN")},
        denied_tip="Turn on the project's package registry and releases. Whoever runs the job "
        "must be allowed to create the tag.",
    )
    registry = PackageRegistry(api, project_url)
    return PublishingJob(
        service="gitlab",
        tag=tag,
        commit=job_variable("CI_COMMIT_SHA"),
        store=GitLabRelease(api, registry, tag, job_variable("CI_COMMIT_REF_SLUG")),
        site=GitLabPages(registry),
        has_one_identity_token=True,
    )
