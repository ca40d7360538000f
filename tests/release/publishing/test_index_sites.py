"""The job that adds a release to the index on Pages, against the stand-ins."""

import hashlib
import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from html import unescape
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urldefrag

import pytest
import requests
from uv import find_uv_bin

from gpuwheel.release.publishing.github import pages
from helpers import commit_all, git, run, run_gpuwheel


def entries(service):
    return json.loads(service.site["whl/index.json"])["files"]


def versions(service):
    return {entry["version"].partition("+")[0] for entry in entries(service)}


def downloads(service):
    """Follow the index's links as an installer does, and return each wheel by its name."""
    wheels = {}
    for entry in entries(service):
        page = requests.get(f"{service.pages_url}/whl/{entry['folder']}/demo/").text
        links = re.findall(r'href="([^"]+)"[^>]*>\s*([^<\s]+)', page)
        url, fragment = urldefrag(unescape({name: url for url, name in links}[entry["name"]]))
        wheels[entry["name"]] = requests.get(url).content
        assert fragment == f"sha256={hashlib.sha256(wheels[entry['name']]).hexdigest()}"
        metadata = requests.get(f"{url}.metadata").content
        assert hashlib.sha256(metadata).hexdigest() == entry["metadata_sha256"]
    return wheels


def test_the_first_release_starts_the_index_and_later_ones_add_to_it(project, service):
    result = project.release(service)
    assert result.json["url"] == f"{service.pages_url}/whl"
    first = project.wheels
    project.release(service, "1.1rc1")
    assert downloads(service) == first | project.wheels


@pytest.mark.parametrize(
    "service", ["gitlab", pytest.param("github", marks=pytest.mark.slow)], indirect=True
)
def test_a_second_run_keeps_the_upload_times(project, service, monkeypatch):
    project.release(service)
    site = service.site
    later = SimpleNamespace(now=lambda zone: datetime(2099, 1, 1, tzinfo=zone))
    monkeypatch.setattr("gpuwheel.release.index.publish.datetime", later)
    result = project.job(service, "index")
    assert (result.status, result.json["published"]) == (0, [])
    assert service.site == site


def test_after_a_rebuild_the_index_lists_the_bytes_that_the_release_has(project, gitlab):
    project.prepare()
    project.tag(gitlab)
    gitlab.fail(matching=r"PUT .*\.metadata", times=None)
    assert project.job(gitlab, "release").status == 1
    gitlab.heal()
    kept = {name: each for name, each in gitlab.package("wheels", "v1-0").items() if ".whl" in name}
    assert len(kept) == 1

    project.build()
    for place in ("release", "index"):
        result = project.job(gitlab, place)
        assert (result.status, result.codes()) == (0, {"file-published"})
    assert downloads(gitlab) == project.wheels | kept


def test_the_index_never_links_to_a_release_that_is_not_public(project, github):
    project.prepare()
    project.tag(github)
    github.fail(matching="PATCH", times=None)
    project.job(github, "release")
    assert "no published release v1.0" in project.job(github, "index").message("failed")
    assert github.commit_of("gh-pages") is None


def test_a_tag_whose_push_comes_second_starts_over(project, github):
    project.prepare("1.1")
    project.tag(github)
    project.job(github, "release")
    project.job(github, "index")
    other_tags_commit = github.commit_of("gh-pages")
    github.git("branch", "-D", "gh-pages")

    def push_first(request):
        if request.query.get("service") == "git-receive-pack" and not github.commit_of("gh-pages"):
            github.git("branch", "gh-pages", other_tags_commit)

    github.after_request = push_first
    project.release(github, "1.0")
    assert versions(github) == {"1.0", "1.1"}
    assert github.commit_of("gh-pages^") == other_tags_commit


@pytest.mark.slow
def test_other_pages_in_the_branch_stay(project, github, tmp_path):
    docs = tmp_path / "docs"
    docs.mkdir()
    (docs / "index.md").write_text("The manual.")
    (docs / ".gitignore").write_text("*.json\n")
    commit_all(docs)
    git(docs, "push", "-q", github.git_dir, "HEAD:refs/heads/gh-pages")
    project.release(github)
    assert github.site["index.md"] == b"The manual."
    assert ".nojekyll" not in github.site
    assert versions(github) == {"1.0"}


@pytest.mark.slow
def test_a_repository_without_pages_keeps_the_index_for_when_it_has_them(project, github):
    github.pages_source = None
    result = project.release(github)
    assert "no Pages site yet" in result.message("index-not-live")
    assert result.json["url"] is None
    github.pages_source = {"branch": "gh-pages", "path": "/"}
    project.release(github, "1.1")
    assert versions(github) == {"1.0", "1.1"}


@pytest.mark.slow
def test_a_site_that_will_not_show_the_index_is_reported(project, github, monkeypatch):
    github.pages_build_type = "workflow"
    assert "made from something else" in project.release(github).message("index-not-live")

    github.pages_build_type = "legacy"
    github.pages_error = "Page build failed."
    result = project.job(github, "index")
    assert (result.status, result.codes("error")) == (1, {"index-not-live"})

    monkeypatch.setattr(pages, "_MOST_POLLS", 1)
    assert "has not ended" in project.job(github, "index").message("index-not-live")


def test_a_site_that_would_be_too_large_is_not_deployed(project, service):
    project.prepare(more="[publishing]\nmax-site = '1 kB'")
    project.tag(service)
    project.job(service, "release")
    assert project.job(service, "index").codes("error") == {"size-limit"}
    assert not service.site


def test_gitlab_keeps_earlier_releases_without_asking_its_site(project, gitlab):
    project.release(gitlab)
    gitlab.site = None
    gitlab.requests.clear()
    project.release(gitlab, "1.1")
    assert not any(path.startswith("/pages") for _method, path in gitlab.requests)
    assert versions(gitlab) == {"1.0", "1.1"}


@pytest.fixture
def index_without_records(project, gitlab):
    """What the pipeline of gpuwheel 0.1.0 left: packages and a site, but no records or receipts."""
    project.release(gitlab, "0.9")
    gitlab.packages = [each for each in gitlab.packages if each.name == "wheels"]
    files = gitlab.packages[0].files
    files[:] = [file for file in files if not file.name.startswith("gate-passed")]
    project.prepare()
    project.tag(gitlab)
    assert project.job(gitlab, "release").status == 0


@pytest.mark.usefixtures("index_without_records")
@pytest.mark.slow
def test_an_earlier_pipelines_index_is_taken_over_and_never_taken_for_empty(project, gitlab):
    gitlab.fail(matching="GET /pages", times=None)
    assert "answers 502" in project.job(gitlab, "index").message("failed")
    gitlab.heal()
    gitlab.pages_are_private = True
    assert "(v0-9) that would be lost" in project.job(gitlab, "index").message("failed")

    gitlab.pages_are_private = False
    assert project.job(gitlab, "index").status == 0
    gitlab.pages_are_private = True
    assert project.job(gitlab, "index").status == 0
    assert versions(gitlab) == {"0.9", "1.0"}


@pytest.mark.usefixtures("index_without_records")
@pytest.mark.slow
def test_a_private_sites_index_can_be_handed_over_but_its_own_wheels_are_not_lost(project, gitlab):
    catalogue = gitlab.site["whl/index.json"]
    gitlab.site["whl/index.json"] = re.sub(rb'"base_url": "[^"]*"', b'"base_url": ""', catalogue)
    assert "which a deployment would delete" in project.job(gitlab, "index").message("failed")

    gitlab.pages_are_private = True
    Path("public/whl").mkdir(parents=True)
    Path("public/whl/index.json").write_bytes(catalogue)
    assert project.job(gitlab, "index").status == 0
    assert versions(gitlab) == {"0.9", "1.0"}


@pytest.mark.slow
def test_five_tags_at_once_all_reach_the_index_and_uv_takes_the_highest(project, github, tmp_path):
    runs = []
    for version in ("1.0", "1.2", "1.1", "1.3rc1", "0.9"):
        project.prepare(version)
        project.tag(github)
        checkout = shutil.copytree(project.directory, tmp_path / version)
        job = github.job_environment(project.tag_name, contents="write", pages="write")
        runs.append((checkout, project.wheelhouse, os.environ | job))

    def publish(checkout, wheelhouse, env):
        for place in ("release", "index"):
            command = ["ci", "github", "--publish", place, "--out", wheelhouse]
            result = run_gpuwheel(*command, cwd=checkout, env=env)
            assert result.status == 0, result.text

    with ThreadPoolExecutor(len(runs)) as pool:
        for future in [pool.submit(publish, *each) for each in runs]:
            future.result()
    assert versions(github) == {"0.9", "1.0", "1.1", "1.2", "1.3rc1"}
    assert github.latest == "v1.2"

    folder = next(entry["folder"] for entry in entries(github) if "+" in entry["version"])
    index = f"--index-url={github.pages_url}/whl/{folder}"
    options = ["--no-config", "--no-cache", f"--target={tmp_path / 'installed'}"]
    run(find_uv_bin(), "pip", "install", f"--python={sys.executable}", *options, index, "demo")
    assert list((tmp_path / "installed").glob("demo-1.2+*.dist-info"))
