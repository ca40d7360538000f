"""What a pipeline installs if the matrix does not say: the running gpuwheel, from its origin."""

import ensurepip
import functools
import hashlib
import json
import shutil
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from gpuwheel.release.ci import install
from helpers import commit_all, git, run

COMMIT = "c0ffee" + "0" * 34
SHA256 = "ab" * 32
OF_GIT = {"vcs_info": {"vcs": "git", "commit_id": COMMIT, "requested_revision": "main"}}
MATRIX = "[[build]]\ncpu = true\n[ci]\n"

# A project called gpuwheel, whose own back end needs nothing downloaded.
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import zipfile
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    name = "gpuwheel-7.0-py3-none-any.whl"
    files = {
        "METADATA": "Metadata-Version: 2.1\\nName: gpuwheel\\nVersion: 7.0\\n"
            "Provides-Extra: shared-cache\\n",
        "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(f"{wheel_directory}/{name}", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(f"gpuwheel-7.0.dist-info/{file}", text)
    return name
build_editable = build_wheel
"""


@pytest.fixture
def top(tmp_path, monkeypatch):
    """The top of the user's repository, as the current directory."""
    directory = tmp_path / "repository"
    directory.mkdir()
    (directory / "pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1.0"\n')
    commit_all(directory)
    monkeypatch.chdir(directory)
    return directory.resolve()


@pytest.fixture
def installed(tmp_path):
    """Make the metadata of a gpuwheel 7.0 that came from an origin, or from an index."""

    def make(origin=None):
        directory = tmp_path / "gpuwheel-7.0.dist-info"
        directory.mkdir(exist_ok=True)
        (directory / "METADATA").write_text("Name: gpuwheel\nVersion: 7.0\n")
        (directory / "direct_url.json").unlink(missing_ok=True)
        if origin is not None:
            (directory / "direct_url.json").write_text(json.dumps(origin))
        return metadata.Distribution.at(directory)

    return make


def write_source(directory):
    directory.mkdir(parents=True)
    (directory / "pyproject.toml").write_text(PYPROJECT)
    (directory / "backend.py").write_text(BACKEND)
    return directory


def of_directory(path):
    return {"url": path.as_uri(), "dir_info": {"editable": True}}


@pytest.mark.parametrize(
    ("origin", "requirement", "doubt"),
    [
        (None, "gpuwheel==7.0", None),
        ({"url": "https://h.test/g.git", **OF_GIT}, f"git+https://h.test/g.git@{COMMIT}", None),
        (
            {"url": "https://h.test/g", "subdirectory": "a b/c", **OF_GIT},
            f"git+https://h.test/g@{COMMIT}#subdirectory=a%20b/c",
            None,
        ),
        (
            {"url": "https://me:s3cret@h.test:8443/g", **OF_GIT},
            f"git+https://h.test:8443/g@{COMMIT}",
            "credentials",
        ),
        ({"url": "ssh://git@h.test/g", **OF_GIT}, f"git+ssh://git@h.test/g@{COMMIT}", "SSH key"),
        (
            {"url": "https://h.test/g.zip", "archive_info": {"hashes": {"sha256": SHA256}}},
            f"https://h.test/g.zip#sha256={SHA256}",
            None,
        ),
        (
            {"url": "https://h.test/g.zip?token=s3cret", "archive_info": {}},
            "https://h.test/g.zip",
            "query",
        ),
        ({"url": "file:///gone/gpuwheel.whl", "archive_info": {}}, "gpuwheel==7.0", "/gone/"),
        ({"url": "file:///gone", "dir_info": {}}, "gpuwheel==7.0", "/gone"),
        ({"url": "https://h.test/g.zip", "archive_info": {}}, "https://h.test/g.zip", "no hash"),
        (["no table"], "gpuwheel==7.0", "damaged"),
    ],
)
def test_pin_follows_the_recorded_origin(installed, top, origin, requirement, doubt):
    pin = install.pin_of(installed(origin), top)
    assert pin.requirement.removeprefix("gpuwheel @ ") == requirement
    assert Requirement(pin.requirement).name == "gpuwheel"
    assert doubt in pin.doubts[0] if doubt else not pin.doubts
    assert "s3cret" not in str(pin)


def test_directory_in_the_repository_is_a_relative_path_once_git_tracks_it(installed, top):
    source = write_source(top / "tools")
    pin = install.pin_of(installed(of_directory(source)), top)
    assert (pin.requirement, len(pin.doubts)) == ("./tools", 1)
    git(top, "add", "tools")
    assert install.pin_of(installed(of_directory(source)), top) == install.InstallPin("./tools")
    assert install.pin_of(installed(of_directory(top)), top) == install.InstallPin(".")


def test_checkout_elsewhere_is_pinned_at_its_remote(installed, top, tmp_path):
    source = write_source(tmp_path / "clone/tool")
    commit = commit_all(source.parent)

    def pin():
        return install.pin_of(installed(of_directory(source)), top)

    assert pin().requirement == "gpuwheel==7.0"
    git(source, "remote", "add", "origin", "https://h.test/upstream.git")
    assert pin().doubts == ("that commit has not been pushed",)

    git(source, "remote", "add", "mine", "https://h.test/fork.git")
    git(source, "update-ref", "refs/remotes/mine/topic", commit)
    expected = f"gpuwheel @ git+https://h.test/fork.git@{commit}#subdirectory=tool"
    assert pin() == install.InstallPin(expected)

    (source / "backend.py").write_text("")
    git(source, "remote", "set-url", "mine", "git@h.test:me/fork.git")
    assert pin().requirement.startswith("gpuwheel @ git+ssh://git@h.test/me/fork.git@")
    assert "has changes" in pin().doubts[1]


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_check_agrees_with_a_pipeline_that_another_installation_wrote(
    gpuwheel, write_matrix, installed, top, monkeypatch, service
):
    def running(origin):
        distribution = installed(origin)
        monkeypatch.setattr(install.metadata, "distribution", lambda name: distribution)

    write_matrix(MATRIX, top)
    running({"url": "https://h.test/$g.git", **OF_GIT})
    pipeline = Path(gpuwheel("ci", service, "--json").json["files"][0])
    assert install.requirement_in(pipeline.read_text()).endswith(f"h.test/$g.git@{COMMIT}")
    running(None)
    assert gpuwheel("ci", service, "--check").status == 0

    assert gpuwheel("ci", service).status == 0
    pipeline.write_text(pipeline.read_text().replace("gpuwheel==7.0", "gpuwheel==6.0"))
    assert gpuwheel("ci", service, "--check", "--json").codes("error") == {"file-outdated"}


def test_origin_that_no_runner_has_is_a_warning_and_the_file_is_written(
    gpuwheel, write_matrix, installed, top, monkeypatch
):
    distribution = installed({"url": "file:///gone/gpuwheel.whl", "archive_info": {}})
    monkeypatch.setattr(install.metadata, "distribution", lambda name: distribution)
    write_matrix(MATRIX + 'secrets = "GPUWHEEL_COMPILE_CACHE"', top)
    result = gpuwheel("ci", "github", "--json")
    assert (result.status, "install-unportable" in result.codes("warning")) == (0, True)
    written = Path(result.json["files"][0]).read_text()
    assert install.requirement_in(written) == "gpuwheel[shared-cache]==7.0"
    assert gpuwheel("ci", "github", "--check").status == 0


@pytest.fixture
def served(tmp_path):
    """Serve a directory on loopback, and give its path and URL."""
    directory = tmp_path / "served"
    directory.mkdir()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield directory, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_pin_of_a_real_installation_installs_again(installer, top, served, tmp_path):
    def install_and_pin(*arguments):
        site = tmp_path / "site"
        shutil.rmtree(site, ignore_errors=True)
        command = [find_uv_bin(), "--no-cache", "pip", "install", "--python", sys.executable]
        if installer == "pip":
            bundled = next(Path(ensurepip.__path__[0]).glob("_bundled/pip-*.whl"))
            command = [sys.executable, bundled / "pip", "--disable-pip-version-check", "install"]
        run(*command, "--no-index", "--no-build-isolation", "--target", site, *arguments)
        distribution = metadata.Distribution.at(site / "gpuwheel-7.0.dist-info")
        return install.pin_of(distribution, top).requirement

    directory, url = served
    source = write_source(top / "tools")
    scope = {}
    exec(BACKEND, scope)
    wheel = directory / scope["build_wheel"](directory)
    shutil.copy(wheel, top)
    commit = commit_all(top)
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    git(directory, "clone", "--bare", top, "tool.git")
    git(directory / "tool.git", "update-server-info")

    at_url = f"gpuwheel @ {url}/{wheel.name}#sha256={digest}"
    in_git = f"gpuwheel @ git+{url}/tool.git@{commit}#subdirectory=tools"
    assert install_and_pin("--find-links", directory, "gpuwheel") == "gpuwheel==7.0"
    assert install_and_pin(source) == "./tools"
    # uv does not always record the hash that it has checked.
    assert install_and_pin(at_url) in (at_url, installer == "uv" and at_url.partition("#")[0])
    for requirement in ("./tools", f"./{wheel.name}", in_git):
        assert install_and_pin(requirement) == requirement
