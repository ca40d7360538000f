"""A job that fails at any one of its requests can be run again, and one fault is outlasted."""

import itertools
import json
from argparse import Namespace

import pytest

from gpuwheel.cli import gate
from gpuwheel.release.publishing import api
from services.github import GitHub
from services.gitlab import GitLab

SLOW = pytest.mark.slow
IN_THE_FIRST_TIER = (GitLab, "release", "lost-reply", True)


def state_of(service):
    """Return all that users can see, less the times of the uploads."""
    catalogue = json.loads((service.site or {}).get("whl/index.json", '{"files": []}'))
    index = sorted((entry["name"], entry["sha256"]) for entry in catalogue["files"])
    if isinstance(service, GitHub):
        release = service.release("v1.0")
        files = {name: (asset.state, asset.content) for name, asset in release.assets.items()}
        return index, files, release.draft, release.body, service.latest
    (package,) = (each for each in service.packages if each.name == "wheels")
    files = sorted((file.name, file.content) for file in package.files)
    release = service.releases["v1.0"]
    return index, files, sorted(release.links), release.description


@pytest.mark.parametrize(
    ("kind", "place", "how", "lasts"),
    [
        pytest.param(*case, marks=[] if case == IN_THE_FIRST_TIER else [SLOW])
        for case in itertools.product(
            [GitHub, GitLab], ["release", "index"], ["error", "drop", "lost-reply"], [True, False]
        )
    ],
)
def test_a_failure_at_each_request_in_turn(project, tmp_path, monkeypatch, kind, place, how, lasts):
    project.prepare()
    # The verdict is the same each time, and would take most of this test's time.
    selection = Namespace(matrix=None, out=project.wheelhouse, only=[], packages=None, commit=None)
    judged = gate.judge_selection(selection)
    monkeypatch.setattr(gate, "judge_selection", lambda *_args, **_options: judged)
    if lasts:
        monkeypatch.setattr(api, "RETRY_SECONDS", ())

    def publish(name, failing_request):
        with kind(tmp_path / name) as service:
            service.immutable = True
            project.tag(service)
            if place == "index":
                project.job(service, "release")
            service.requests.clear()
            if failing_request is not None:
                service.fail(how, at=failing_request)
                if lasts:
                    service.fail("drop", at=failing_request + 1, times=None)
            result = project.job(service, place)
            count = len(service.requests)
            if lasts and failing_request is not None:
                assert result.codes() == {"failed"}, (failing_request, result.text)
                service.heal()
                result = project.job(service, place)
            assert (result.status, result.findings()) == (0, []), (failing_request, result.text)
            return count, state_of(service)

    count, expected = publish("sound", None)
    assert count > 5
    for number in range(count):
        assert publish(str(number), number)[1] == expected, number


def test_what_a_failed_upload_leaves_is_deleted_and_sent_again(project, github):
    github.fail("error", matching=r"POST /uploads.*\.whl", times=2)
    project.release(github, places=["release"])
    assert {asset.state for asset in github.release("v1.0").assets.values()} == {"uploaded"}
    assert [method for method, _path in github.requests].count("DELETE") == 2


def test_a_lost_reply_makes_nothing_twice(project, service):
    service.fail("lost-reply", matching="POST|PUT", times=None)
    project.release(service, places=["release"])
    made = [path for method, path in service.requests if method in ("POST", "PUT")]
    assert len(made) == len(project.files) + len(["release", "receipt", "report"])


@SLOW
@pytest.mark.parametrize("how", ["error", "drop", "lost-reply"])
def test_a_failure_at_each_of_pypis_requests_in_turn(project, service, pypi, monkeypatch, how):
    monkeypatch.setattr(api, "RETRY_SECONDS", ())
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    pypi.trust(service, projects=["demo"])
    project.release(service, places=["pypi"])
    expected = dict(pypi.files)
    # The last request only gives the upload token back.
    for number in range(len(pypi.requests) - 1):
        pypi.files.clear()
        pypi.fail(how, at=number, times=None)
        assert "Run this job again" in project.job(service, "pypi").message("failed"), number
        pypi.heal()
        assert project.job(service, "pypi").status == 0
        assert pypi.files == expected
