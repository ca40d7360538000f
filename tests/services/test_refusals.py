"""The stand-ins refuse what their services refuse, so that passing against them means something."""

import hashlib

import pytest
import requests
from local_index import write_wheel

from helpers import commit_all, git
from services.github import GitHub
from services.gitlab import GitLab
from services.pypi import PyPI

AUTHORITY = "pypi/authority.pem"


def test_github(tmp_path):
    with GitHub(tmp_path / "github", immutable=True) as github, requests.Session() as job:
        api = f"{github.url}/api/repos/acme/demo"
        job.headers["Authorization"] = f"Bearer {github.token(contents='read')}"
        draft = {"tag_name": "v1", "draft": True}
        assert job.post(f"{api}/releases", json=draft).status_code == 403

        job.headers["Authorization"] = f"Bearer {github.token(contents='write', pages='write')}"
        assert "too long" in job.post(f"{api}/releases", json=draft | {"body": "x" * 125_001}).text
        release = job.post(f"{api}/releases", json=draft).json()
        assert job.get(f"{api}/releases/tags/v1").status_code == 404
        assert requests.get(f"{api}/releases").json() == []

        def upload(name, content=b"x"):
            url = release["upload_url"].replace("{?name,label}", f"?name={name}")
            return job.post(url, data=content, headers={"Content-Type": "application/zip"})

        assert upload("a+b.whl").json()["name"] == "a.b.whl"
        assert upload("a%2Bb.whl").json()["name"] == "a+b.whl"
        github.fail()
        assert upload("c").status_code == 502
        assert "already_exists" in upload("c").text
        github.size_limit = 2
        assert "less than 2" in upload("d", b"xx").text
        github.most_assets = 3
        assert "file_count" in upload("d").text

        job.patch(release["url"], json={"tag_name": "v1", "draft": False})
        assert "immutable" in upload("e").text
        assert "already_exists" in job.post(f"{api}/releases", json={"tag_name": "v1"}).text
        assert job.post(f"{api}/pages", json={"source": {"branch": "gh-pages"}}).status_code == 403


def test_only_a_token_that_may_write_pushes_and_a_push_builds_no_pages(tmp_path):
    (tmp_path / "index.html").touch()
    commit_all(tmp_path)
    with GitHub(tmp_path / "github") as github:

        def push(token):
            header = f"http.extraHeader=Authorization: Bearer {token}"
            url = f"{github.url}/acme/demo.git"
            git(tmp_path, "-c", header, "push", "-q", url, "HEAD:refs/heads/gh-pages")

        with pytest.raises(AssertionError, match="403"):
            push(github.token(contents="read"))
        push(github.token(contents="write"))
        assert requests.get(f"{github.pages_url}/").status_code == 404
        github.build_pages()
        assert requests.get(f"{github.pages_url}/").status_code == 200


def test_gitlab(tmp_path):
    with GitLab(tmp_path) as gitlab, requests.Session() as job:
        project = f"{gitlab.url}/api/v4/projects/42"
        package = f"{project}/packages/generic/wheels/v1"
        assert job.put(f"{package}/a", data=b"x").status_code == 401
        job.headers["JOB-TOKEN"] = gitlab.token()
        assert job.put(f"{package}/a!b", data=b"x").status_code == 400
        assert job.post(f"{project}/releases", json={"tag_name": "v1"}).status_code == 422
        gitlab.make_release("v1")
        assert job.post(f"{project}/releases", json={"tag_name": "v1"}).status_code == 409
        assert requests.get(f"{gitlab.pages_url}/", allow_redirects=False).status_code == 302


def test_pypi(tmp_path):
    with PyPI(tmp_path / "pypi") as pypi, GitLab(tmp_path / "gitlab") as gitlab:
        pypi.trust(gitlab, projects=["demo"])

        def mint(identity):
            url = f"{pypi.url}/_/oidc/mint-token"
            return requests.post(url, json={"token": identity}, verify=str(tmp_path / AUTHORITY))

        assert "invalid-publisher" in mint(gitlab.id_token(environment="other")).text
        assert "invalid-token" in mint(gitlab.id_token("testpypi")).text
        identity = gitlab.id_token()
        login = ("__token__", mint(identity).json()["token"])
        assert "invalid-reuse-token" in mint(identity).text

        def upload(name="demo", version="1.0", **options):
            wheel = write_wheel(tmp_path, name, version, **options)
            content = wheel.read_bytes()
            return requests.post(
                pypi.upload_url,
                {
                    "name": name,
                    "version": version,
                    "sha256_digest": hashlib.sha256(content).hexdigest(),
                },
                files={"content": (wheel.name, content)},
                auth=login,
                verify=str(tmp_path / AUTHORITY),
            ).reason

        assert upload() == "OK"
        assert "File already exists" in upload(files={"other": "bytes"})
        assert "local versions" in upload(version="1.0+cu130")
        assert "unsupported platform tag" in upload(tag="py3-none-linux_x86_64")
        assert "not valid for project" in upload(name="other")
        pypi.size_limit = 10
        assert "File too large" in upload(version="2.0")
