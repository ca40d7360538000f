import io
import json
import os
import shutil
import tarfile
import textwrap
from pathlib import Path

import pytest

from gpuwheel.core.files import digest_of, remove_tree
from gpuwheel.core.templating import template
from gpuwheel.release.publishing import api
from gpuwheel.release.report import pages as report_pages
from handmade import HandmadeRelease
from helpers import commit_all, git
from services.github import GitHub
from services.gitlab import GitLab
from services.pypi import PyPI

MATRIX = """
schema = 1
[[build]]
cpu = true
axes = { n = [1, 2] }
[[override]]
match = { n = 1 }
label = ""
"""
PERMISSIONS = {
    "release": {"contents": "write"},
    "index": {"contents": "write", "pages": "write"},
    "pypi": {"contents": "read", "pages": "read", "id_token": "write"},
}
_TEMPLATES = {}


class Project:
    """A repository with two hand-made wheels and an sdist, and the jobs that publish them.

    One of the wheels has no label, and so goes to PyPI.
    """

    def __init__(self, directory, gpuwheel, first_builds):
        self.directory = directory
        self._gpuwheel = gpuwheel
        self._builds = 0
        self._first_builds = first_builds

    def prepare(self, version="1.0", *, publish=("release", "index"), more="", **build_options):
        """Commit a version, and build it."""
        self.version = version
        # Most tests start alike, and copying is faster than building.
        saved = self._first_builds / digest_of([version, publish, more, build_options])
        is_first = not self._builds
        if is_first and saved.exists():
            shutil.copytree(saved, self.directory.parent, dirs_exist_ok=True)
            self.commit = git(self.directory, "rev-parse", "HEAD")
            self._use_new_wheelhouse()
            return

        Path("pyproject.toml").write_text(f'[project]\nname = "demo"\nversion = "{version}"\n')
        ci = f"[ci]\ninstall = 'gpuwheel'\npublish = {json.dumps(publish)}\n"
        Path("gpuwheel.toml").write_text(MATRIX + ci + textwrap.dedent(more))
        Path(".gitignore").write_text("public/\ndist/\n")
        self.commit = commit_all(self.directory)
        self.build(**build_options)
        if is_first:
            for directory in (self.directory, self.wheelhouse):
                shutil.copytree(directory, saved / directory.name)

    def _use_new_wheelhouse(self):
        self._builds += 1
        self.wheelhouse = self.directory.parent / f"wheelhouse-{self._builds}"

    def build(self, *, size=0, evidence=True):
        """Fill a new wheelhouse, as a run of the pipeline does, with bytes of its own."""
        self._use_new_wheelhouse()
        house = HandmadeRelease(Path("gpuwheel.toml"), self.wheelhouse, version=self.version)
        for cell_id in house.cells:
            files = {"demo/build": b"%d" % self._builds + os.urandom(size)}
            house.name = (house.cells[cell_id].settings.name or "demo").replace("-", "_")
            house.build(cell_id, files=files)
            if evidence:
                house.add_evidence(cell_id)
        house.name = "demo"
        house.build_sdist(content=self._sdist())

    def _sdist(self):
        metadata = f"Metadata-Version: 2.2\nName: demo\nVersion: {self.version}\n".encode()
        entry = tarfile.TarInfo(f"demo-{self.version}/PKG-INFO")
        entry.size = len(metadata)
        entry.mtime = self._builds
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w:gz") as archive:
            archive.addfile(entry, io.BytesIO(metadata))
        return content.getvalue()

    @property
    def files(self):
        """The content of the last build's packages, by their names."""
        paths = [*self.wheelhouse.glob("*/*.whl"), *self.wheelhouse.glob("sdist/*.tar.gz")]
        return {path.name: path.read_bytes() for path in paths}

    @property
    def wheels(self):
        return {name: content for name, content in self.files.items() if name.endswith(".whl")}

    def tag(self, service, name=None):
        self.tag_name = name or f"v{self.version}"
        if isinstance(service, GitHub):
            service.push(self.directory, self.tag_name)

    def job(self, service, place, *args, env=None):
        """Run a publishing job with the environment and the permissions that the pipeline gives."""
        if isinstance(service, GitHub):
            name = "github"
            variables = service.job_environment(
                self.tag_name, environment="pypi", **PERMISSIONS[place]
            )
            variables["GITHUB_SHA"] = self.commit
        else:
            name = "gitlab"
            variables = service.job_environment(self.tag_name, self.commit, id_token=True)
        with pytest.MonkeyPatch.context() as patch:
            for key, value in (variables | (env or {})).items():
                patch.setenv(key, value)
            command = ["ci", name, "--publish", place, "--json", "--out", self.wheelhouse]
            result = self._gpuwheel(*command, *args)
        if name == "gitlab" and place == "index" and result.status == 0:
            service.deploy_pages(Path("public"))
        remove_tree(Path("public"))
        return result

    def release(self, service, version="1.0", *, places=("release", "index"), **options):
        """Take a version from its commit through each of the jobs."""
        self.prepare(version, publish=places, **options)
        self.tag(service)
        for place in places:
            result = self.job(service, place)
            assert result.status == 0, result.text
        return result

    def gate(self, *args):
        return self._gpuwheel("gate", "--json", "--out", self.wheelhouse, *args)


@pytest.fixture(scope="session")
def first_builds(tmp_path_factory):
    return tmp_path_factory.mktemp("first-builds")


@pytest.fixture
def project(tmp_path, monkeypatch, gpuwheel, first_builds):
    (tmp_path / "demo").mkdir()
    monkeypatch.chdir(tmp_path / "demo")
    return Project(tmp_path / "demo", gpuwheel, first_builds)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds of each pause that publishing asks for. None of them is really made."""
    seconds = []
    monkeypatch.setattr(api, "pause", seconds.append)
    return seconds


@pytest.fixture(autouse=True)
def _report_compiled_once(monkeypatch):
    """Compiling the report's templates anew for each job would be a third of these tests' time."""

    def load_once(package, name, *args, **options):
        if name not in _TEMPLATES:
            _TEMPLATES[name] = template(package, name, *args, **options)
        return _TEMPLATES[name]

    monkeypatch.setattr(report_pages, "template", load_once)


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    """Leave a default URL no way out, and hide the CI service that may be running these tests."""
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "GITLAB_", "CI_", "ACTIONS_", "UV_PUBLISH_")):
            monkeypatch.delenv(name)
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1,localhost")


@pytest.fixture
def github(tmp_path):
    with GitHub(tmp_path / "github") as server:
        yield server


@pytest.fixture
def gitlab(tmp_path):
    with GitLab(tmp_path / "gitlab") as server:
        yield server


@pytest.fixture(params=["github", "gitlab"])
def service(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def pypi(tmp_path, monkeypatch, _only_loopback):
    with PyPI(tmp_path / "pypi") as server:
        for name, value in server.job_environment().items():
            monkeypatch.setenv(name, value)
        yield server
