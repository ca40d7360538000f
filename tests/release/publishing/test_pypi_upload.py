"""The job that uploads to PyPI, with the real uv against the stand-in."""

import pytest

from gpuwheel.release.publishing import selector

EVERYWHERE = ("release", "index", "pypi")
SELECTOR = "[index]\nselector = true"


def unlabelled(project):
    return {name: content for name, content in project.files.items() if "+" not in name}


def test_pypi_gets_the_sdist_and_the_wheels_without_a_label(project, service, pypi):
    pypi.trust(service, projects=["demo"])
    result = project.release(service, places=["pypi"])
    assert pypi.files == unlabelled(project)
    assert len(pypi.files) == 2
    assert "Not for PyPI: demo-1.0+" in result.text
    assert "pypi-" not in result.text
    assert project.job(service, "pypi").status == 0


def test_the_matrix_can_name_another_upload_url(project, gitlab, pypi, monkeypatch):
    monkeypatch.setenv("UV_PUBLISH_URL", f"{pypi.url}/wrong/")
    monkeypatch.setenv("UV_PUBLISH_TOKEN", pypi.token("demo"))
    project.release(gitlab, places=["pypi"], more=f"[publishing]\npypi-url = '{pypi.upload_url}'")
    assert pypi.files == unlabelled(project)


def test_after_a_rebuild_pypi_gets_the_bytes_that_the_release_has(project, gitlab, pypi):
    pypi.trust(gitlab, projects=["demo"])
    project.prepare(publish=["release", "pypi"])
    project.tag(gitlab)
    project.job(gitlab, "release")
    pypi.fail(matching="legacy", at=3, times=None)
    assert "Run this job again" in project.job(gitlab, "pypi").message("failed")
    assert len(pypi.files) == 1
    pypi.heal()

    released = unlabelled(project)
    project.build()
    assert project.job(gitlab, "pypi").status == 0
    assert pypi.files == released


@pytest.mark.parametrize(
    ("service", "places", "status", "count"),
    [("github", ["pypi"], 0, 2), ("gitlab", ["pypi"], 1, 1), ("github", ["release", "pypi"], 1, 1)],
    indirect=["service"],
)
def test_a_name_that_pypi_has_given_to_other_bytes(project, service, pypi, places, status, count):
    pypi.trust(service, projects=["demo"])
    project.prepare(publish=places)
    project.tag(service)
    (wheel,) = (name for name in project.wheels if "+" not in name)
    pypi.files[wheel] = b"earlier"
    for place in places:
        result = project.job(service, place)
    assert f"PyPI has {wheel} already, with other bytes" in result.message("file-published")
    assert (result.status, len(pypi.files), pypi.files[wheel]) == (status, count, b"earlier")


@pytest.mark.slow
def test_a_passing_fault_is_outlasted_and_a_refusal_is_explained(project, github, pypi, pauses):
    project.prepare(publish=["pypi"])
    project.tag(github)
    assert "add this pipeline as a trusted publisher" in project.job(github, "pypi").text
    assert pauses == []

    pypi.trust(github, projects=["demo"])
    pypi.fail("drop", matching="mint-token")
    pypi.fail("error", matching="legacy")
    pypi.fail("lost-reply", matching="legacy")
    assert project.job(github, "pypi").status == 0
    assert pypi.files == unlabelled(project)


@pytest.mark.slow
def test_each_name_goes_to_its_own_project(project, github, pypi):
    name = "[[override]]\nmatch = { n = 2 }\nlabel = ''\nname = 'demo-two'"
    project.prepare(publish=["pypi"], more=name)
    project.tag(github)
    pypi.trust(github, projects=["demo"])
    assert "each project of the release needs" in project.job(github, "pypi").message("failed")

    token = {"UV_PUBLISH_TOKEN": pypi.token("demo", "demo-two")}
    assert project.job(github, "pypi", env=token).status == 0
    assert sorted(name.partition("-")[0] for name in pypi.files) == ["demo", "demo", "demo_two"]


@pytest.mark.parametrize(
    "service", ["github", pytest.param("gitlab", marks=pytest.mark.slow)], indirect=True
)
def test_the_selector_takes_the_sdists_place_once_the_index_is_served(
    project, service, pypi, monkeypatch
):
    monkeypatch.setattr(selector, "_MOST_POLLS", 3)
    pypi.trust(service, projects=["demo"])
    project.prepare(publish=EVERYWHERE, more=SELECTOR)
    project.tag(service)
    project.job(service, "release")
    assert project.job(service, "pypi").codes("error") == {"index-not-live"}
    assert pypi.requests == []

    project.job(service, "index")
    for _ in range(2):
        result = project.job(service, "pypi")
        assert (result.status, result.findings()) == (0, [])
    assert "demo-1.0.tar.gz" in pypi.files
    assert pypi.files["demo-1.0.tar.gz"] != project.files["demo-1.0.tar.gz"]


@pytest.mark.slow
def test_the_sdist_can_go_alone_and_with_a_token_from_a_secret(project, github, pypi):
    more = "[[exclude]]\nn = 1\n[publishing]\npypi-secret = 'PYPI_API_TOKEN'"
    project.prepare(publish=["release", "pypi"], more=more)
    project.tag(github)
    project.job(github, "release")
    result = project.job(github, "pypi", env={"UV_PUBLISH_TOKEN": ""})
    assert "the secret PYPI_API_TOKEN is empty" in result.text
    assert project.job(github, "pypi", env={"UV_PUBLISH_TOKEN": pypi.token("demo")}).status == 0
    assert list(pypi.files) == ["demo-1.0.tar.gz"]
