"""The job that makes the release, against the stand-ins."""

import json
import shutil
import time

import pytest

from gpuwheel.release.publishing import run
from helpers import member
from services.github import Asset, GitHub
from services.server import Reply


def stored(service, tag="v1.0"):
    if isinstance(service, GitHub):
        return {name: asset.content for name, asset in service.release(tag).assets.items()}
    return service.package("wheels", tag.replace(".", "-"))


def writes(service):
    return [request for request in service.requests if request[0] != "GET"]


def test_a_release_gets_every_file_and_a_second_run_changes_nothing(project, service):
    service.largest_page = 2
    project.release(service, places=["release"])
    files = stored(service)
    (receipt,) = files.keys() - project.files.keys() - {"report.html"}
    assert project.files.items() <= files.items()
    assert json.loads(files[receipt])["commit"] == project.commit
    assert service.latest == "v1.0"

    service.requests.clear()
    again = project.job(service, "release")
    assert (again.status, again.json["published"], again.findings()) == (0, [], [])
    assert writes(service) == []


def test_an_immutable_release_is_published_only_once_it_has_the_metadata_too(project, github):
    github.immutable = True
    project.release(github)
    release = github.release("v1.0")
    assert (release.draft, release.immutable) == (False, True)
    assert "The gate passes 2 cells" in release.body
    for wheel in project.wheelhouse.glob("*/*.whl"):
        assert stored(github)[f"{wheel.name}.metadata"] == member(wheel, "/METADATA")
    assert project.job(github, "release").status == 0


def test_a_locked_release_that_lacks_files_is_explained(project, github):
    github.immutable = True
    project.prepare()
    project.tag(github)
    github.make_release("v1.0", body="Notes.")
    result = project.job(github, "release")
    assert "v1.0 is published and immutable, so it cannot get demo-1.0" in result.message("failed")
    assert writes(github) == []


@pytest.mark.parametrize("draft", [False, True])
def test_a_release_from_the_release_page_keeps_its_notes_and_files(project, github, draft):
    project.prepare()
    project.tag(github)
    github.make_release("v1.0", name="One", body="Notes.", draft=draft, files={"a.pdf": b"a"})
    assert project.job(github, "release").status == 0
    release = github.release("v1.0")
    assert (release.name, release.body, release.draft) == ("One", "Notes.", False)
    assert (project.files | {"a.pdf": b"a"}).items() <= stored(github).items()


def test_a_release_from_gitlabs_page_keeps_its_notes_and_gets_links(project, gitlab):
    gitlab.allows_duplicates = False
    gitlab.make_release("v1.0", name="One", description="Notes.")
    project.release(gitlab, places=["release"])
    release = gitlab.releases["v1.0"]
    assert (release.name, release.description) == ("One", "Notes.")
    assert release.links.keys() == {*project.files, "report.html"}


@pytest.mark.parametrize("version", ["2.1rc1", "1.0"])
@pytest.mark.parametrize("on_the_page", [False, True])
def test_neither_a_prerelease_nor_an_old_patch_becomes_latest(
    project, service, version, on_the_page
):
    service.make_release("v2.0")
    if on_the_page:
        service.make_release(f"v{version}")
        assert service.latest == f"v{version}"
    project.release(service, version, places=["release"])
    assert service.latest == "v2.0"
    if isinstance(service, GitHub):
        is_marked = service.release(f"v{version}").prerelease
    else:
        is_marked = "pre-release" in service.releases[f"v{version}"].name
    assert is_marked == (version != "1.0")


def test_a_higher_tag_that_is_published_at_the_same_moment_stays_latest(project, github):
    def publish_after_the_look(request):
        uploads_done = github.releases and "report.html" in github.releases[-1].assets
        if uploads_done and request.path.endswith("/releases") and len(github.releases) == 1:
            github.make_release("v1.1")

    github.after_request = publish_after_the_look
    project.release(github, places=["release"])
    assert [release.tag for release in github.releases] == ["v1.1", "v1.0"]
    assert github.latest == "v1.1"


def test_a_rebuild_never_replaces_a_published_file(project, service):
    service.has_digests = False
    project.release(service, places=["release"])
    before = stored(service)
    project.build()
    result = project.job(service, "release")
    assert (result.status, result.codes("warning")) == (0, {"file-published"})
    assert "never replaced" in result.message("file-published")
    assert stored(service) == before


def test_a_moved_tag_cannot_take_over_a_published_release(project, service):
    project.release(service, places=["release"])
    before = stored(service)
    project.prepare(publish=["release"], more="[[waive]]\ncode = 'file-published'\nreason = 'No.'")
    project.tag(service)
    result = project.job(service, "release")
    assert (result.status, result.codes("error")) == (1, {"file-published"})
    assert stored(service) == before


def test_a_file_that_the_gate_never_saw_is_neither_replaced_nor_taken_for_ours(project, github):
    project.prepare()
    project.tag(github)
    name = min(project.wheels)
    github.make_release("v1.0", draft=True, files={name: b"by hand"})
    result = project.job(github, "release")
    assert name in result.message("file-published")
    assert (result.status, writes(github)) == (1, [])


def test_a_draft_loses_what_the_tags_earlier_commit_left_in_it(project, github):
    project.prepare()
    project.tag(github)
    github.fail(matching="PATCH", times=None)
    assert project.job(github, "release").status == 1
    github.heal()
    github.release("v1.0").assets["a.pdf"] = Asset(999, "a.pdf", b"a")

    earlier_commit = project.commit
    project.prepare(more="[[exclude]]\nn = 2")
    project.tag(github)
    assert project.job(github, "release").status == 0
    files = stored(github)
    assert {name: files[name] for name in files if name.endswith((".whl", ".gz"))} == project.files
    assert "a.pdf" in files
    assert not any(earlier_commit[:12].encode() in content for content in files.values())


def test_the_run_of_a_tag_that_has_moved_since_publishes_nothing(project, github):
    project.prepare()
    old_run = (project.commit, project.wheelhouse)
    project.prepare()
    project.tag(github)
    project.commit, project.wheelhouse = old_run
    assert "moved or deleted" in project.job(github, "release").message("failed")
    assert github.releases == []


@pytest.mark.parametrize("place", ["release", "index", "pypi"])
def test_no_job_publishes_a_tag_of_another_version_or_what_the_gate_refuses(project, gitlab, place):
    project.prepare(publish=["release", "index", "pypi"])
    project.tag(gitlab, "v1.0rc1")
    assert project.job(gitlab, place).codes("error") == {"tag-mismatch"}
    project.tag(gitlab)
    project.build(evidence=False)
    assert project.job(gitlab, place).codes("error") == {"evidence-missing"}
    assert gitlab.requests == []


def test_a_release_leaves_out_the_cells_that_it_does_not_build(project, gitlab):
    project.prepare(publish=["release"], more="[ci.release]\nexcept = { n = 2 }")
    project.tag(gitlab)
    assert project.job(gitlab, "release").status == 0
    assert [name for name in project.files if name not in stored(gitlab)] == [
        name for name in project.wheels if "+" in name
    ]


def test_notes_that_are_too_long_are_cut(project, github, monkeypatch):
    monkeypatch.setattr(run, "as_markdown", lambda verdict: "| a row |\n" * 20_000)
    project.release(github, places=["release"])
    assert github.release("v1.0").body.endswith(
        "|\n\nThe rest is in report.html, among the files.\n"
    )


def test_a_rate_limit_is_waited_out(project, github, pauses):
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 1800)}
    github.fail(Reply(403, {"message": "API rate limit exceeded"}, headers), matching="POST /upl")
    github.fail(Reply(429, {}, {"Retry-After": "70"}), matching="PATCH", times=9)
    project.release(github, places=["release"])
    assert pauses[0] > 600
    assert pauses[1:] == [70] * 9

    github.fail(Reply(403, {"message": "You have exceeded a secondary rate limit."}), times=None)
    assert "rate limit" in project.job(github, "release").message("failed")


def test_a_token_that_cannot_write_is_told_what_it_needs_and_is_never_shown(project, github):
    project.prepare()
    project.tag(github)
    token = github.token(contents="read")
    result = project.job(github, "release", "--debug", env={"GITHUB_TOKEN": token})
    assert "`contents: write`" in result.message("failed")
    assert token not in result.text


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"GITHUB_API_URL": ""}, "GITHUB_API_URL is not set"),
        ({"GITHUB_TOKEN": ""}, "github.token"),
        ({"GITHUB_REF_TYPE": "branch"}, "is not a tag"),
    ],
)
def test_nothing_is_guessed_outside_a_tags_job(project, github, env, message):
    project.prepare()
    project.tag(github)
    result = project.job(github, "release", env=env)
    assert (result.status, github.requests) == (2, [])
    assert message in result.text


def test_a_place_that_the_matrix_does_not_name_is_refused(project, gitlab):
    project.prepare(publish=["release"])
    project.tag(gitlab)
    assert "does not publish to pypi" in project.job(gitlab, "pypi").text


def test_waivers_make_no_release_out_of_nothing(project, gitlab):
    project.prepare(more="[[waive]]\ncode = 'artifact-missing'\nreason = 'It may fail.'")
    project.tag(gitlab)
    shutil.rmtree(project.wheelhouse)
    assert "the release has no files" in project.job(gitlab, "release").message("failed")
