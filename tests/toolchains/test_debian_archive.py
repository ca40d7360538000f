"""Fetching locked Debian packages from a mirror and a snapshot archive, both on loopback."""

import hashlib
import http.server
import json
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import pytest

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.toolchains import debian, debian_archive
from gpuwheel.toolchains.debian_archive import PoolFile

pytestmark = pytest.mark.usefixtures("no_waiting")

CONTENT = b"the locked package"
SHA256 = hashlib.sha256(CONTENT).hexdigest()
PACKAGE = PoolFile("sid/pool/main/g/gcc-defaults/g++_16.2.0+dfsg-1~exp1_amd64.deb")
VERSION = "16.2.0+dfsg-1~exp1"


@dataclass
class Published:
    """A file that Debian has once published."""

    version: str = VERSION
    content: bytes = CONTENT
    architecture: str = "amd64"
    name: str = "g++"

    @property
    def sha1(self):
        return hashlib.sha1(self.content).hexdigest()


@dataclass
class Servers:
    on_mirror: dict[str, bytes] = field(default_factory=dict)
    in_snapshot: list[Published] = field(default_factory=list)
    mirror_status: int = 404
    snapshot_faults: list[int] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)


def snapshot_answer(files, path):
    """Answer as the archive's API document says. It goes by full versions, and files by SHA-1."""
    if match := re.fullmatch(r"/mr/binary/([^/]+)/", path):
        result = [
            {"name": f.name, "binary_version": f.version, "source": "src", "version": f.version}
            for f in files
            if f.name == match[1]
        ]
        return result and json.dumps({"_comment": "foo", "binary": match[1], "result": result})
    if match := re.fullmatch(r"/mr/binary/([^/]+)/([^/]+)/binfiles", path):
        result = [
            {"architecture": f.architecture, "hash": f.sha1}
            for f in files
            if (f.name, f.version) == match.groups()
        ]
        answer = {"_comment": "foo", "binary": match[1], "binary_version": match[2]}
        return result and json.dumps(answer | {"result": result})
    return next((f.content.decode() for f in files if path == f"/file/{f.sha1}"), None)


@pytest.fixture
def servers(serve, monkeypatch, tmp_path):
    state = Servers()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site, _, path = unquote(urlsplit(self.path).path).removeprefix("/").partition("/")
            state.asked.append(site)
            if site == "mirror":
                self.answer(state.on_mirror.get(path), state.mirror_status)
            elif state.snapshot_faults:
                self.answer(None, state.snapshot_faults.pop())
            elif site == "portal":
                self.answer(b"<html>Please sign in</html>", 200)
            else:
                text = snapshot_answer(state.in_snapshot, f"/{path}")
                self.answer(text.encode() if text else None, 404)

        def answer(self, body, status_without_body):
            if body is None:
                self.send_error(status_without_body)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    state.url = serve(Handler)
    monkeypatch.setenv("GPUWHEEL_CACHE", str(tmp_path))
    monkeypatch.setenv("GPUWHEEL_DEBIAN_MIRROR", f"{state.url}/mirror/")
    monkeypatch.setenv("GPUWHEEL_DEBIAN_SNAPSHOT", f"{state.url}/snapshot/")
    return state


def fetch():
    return debian_archive.fetch(PACKAGE, SHA256).read_bytes()


def failure():
    with pytest.raises(GpuwheelError) as raised:
        fetch()
    return raised.value


def test_snapshot_archive_is_left_alone_while_the_mirror_has_the_file(servers):
    servers.on_mirror[PACKAGE.locked_path.removeprefix("sid/")] = CONTENT
    assert fetch() == CONTENT
    assert servers.asked == ["mirror"]


@pytest.mark.parametrize("mirror_status", [404, 403, 503])
@pytest.mark.parametrize("epoch", ["", "4:"])
def test_file_that_the_mirror_does_not_give_is_found_by_name_and_version(
    servers, mirror_status, epoch
):
    servers.mirror_status = mirror_status
    servers.in_snapshot = [
        Published(version="4:17.1.0-1", content=b"newer"),
        Published(version=epoch + VERSION, content=b"for Arm", architecture="arm64"),
        Published(version=epoch + VERSION, content=b"built again by another archive"),
        Published(version=epoch + VERSION),
    ]
    assert fetch() == CONTENT


def test_wrong_file_on_the_mirror_is_passed_over(servers):
    servers.on_mirror[PACKAGE.locked_path.removeprefix("sid/")] = b"damaged"
    servers.in_snapshot = [Published()]
    assert fetch() == CONTENT


def test_host_without_a_mirror_uses_the_snapshot_archive_alone(servers, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_DEBIAN_MIRROR", "off")
    servers.in_snapshot = [Published()]
    servers.snapshot_faults = [503, 429]
    assert fetch() == CONTENT
    assert set(servers.asked) == {"snapshot"}


def test_snapshot_archive_is_not_trusted(servers, tmp_path):
    servers.in_snapshot = [Published(content=b"something else")]
    assert "From the snapshot archive: it arrived with the wrong SHA-256" in str(failure())
    assert not list(tmp_path.rglob("*.deb"))


def test_only_a_superseded_file_is_blamed_on_the_lock(servers, monkeypatch):
    gone = failure()
    assert "From the mirror: 127.0.0.1 answers 404" in str(gone)
    assert "From the snapshot archive: it has no such file" in str(gone)
    assert "gpuwheel lock --upgrade" in gone.tip

    servers.mirror_status = 502
    monkeypatch.setenv("GPUWHEEL_DEBIAN_SNAPSHOT", f"{servers.url}/portal")
    broken = failure()
    assert "answers 502" in str(broken)
    assert "does not answer as a snapshot archive does" in str(broken)
    assert "lock" not in broken.tip


def test_failure_says_which_sources_are_turned_off(servers, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_DEBIAN_MIRROR", "off")
    monkeypatch.setenv("GPUWHEEL_DEBIAN_SNAPSHOT", "off")
    assert "no Debian mirror. $GPUWHEEL_DEBIAN_SNAPSHOT is off." in str(failure())
    assert servers.asked == []


def test_setting_that_is_no_url_is_named(servers, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_DEBIAN_SNAPSHOT", "archive.example.invalid")
    assert str(failure()) == "$GPUWHEEL_DEBIAN_SNAPSHOT is not a URL"


def test_vendors_repository_is_not_taken_for_a_debian_mirror(monkeypatch):
    listing = (
        "https://vendor.invalid/linux/debian/ stable\n"
        "https://other.invalid/ubuntu/ main\n"
        "https://mirror.invalid/debian/ main\n"
    )
    monkeypatch.setattr(debian_archive, "capture", lambda command: listing)
    assert debian_archive._apt_mirror.__wrapped__() == "https://mirror.invalid/debian"


@pytest.mark.parametrize(
    ("suite", "suites"),
    [
        ("sid", ["sid"]),
        ("experimental", ["sid", "experimental"]),
        ("trixie-backports", ["trixie", "trixie-backports"]),
    ],
)
def test_partial_suite_comes_with_the_one_that_it_adds_to(suite, suites):
    assert [line.split()[-2] for line in debian.apt_sources(suite, "URL")] == suites
    assert (f"Pin: release {suite}" in debian.apt_preferences(suite, ["hip*"])) == (len(suites) > 1)
