"""Naming AMD's images, and pinning an image against a registry on loopback."""

import base64
import hashlib
import http.server
import json
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

import pytest

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import CommandError
from gpuwheel.runners.images import ImageFacts, ImageStore
from gpuwheel.toolchains.image_pins import pin_image
from gpuwheel.toolchains.request import toolchain_of, why_no_toolchain

INDEX = "application/vnd.oci.image.index.v1+json"
SCOPE = "repository:vendor/dev:pull"


@pytest.mark.parametrize(
    ("version", "image"),
    [
        ("6.0", "dev-almalinux-8:6.0-complete"),
        ("6.4.0", "dev-almalinux-8:6.4-complete"),
        ("7.2.4", "dev-almalinux-8:7.2.4-complete"),
        ("7.14", "dev-ubuntu-24.04:7.14.0-full"),
        ("7.14.1", "dev-ubuntu-24.04:7.14.1-full"),
        ("10.0", "dev-ubuntu-24.04:10.0.0-full"),
    ],
)
def test_default_image_has_amds_name(cells, version, image):
    (cell,) = cells(f'[[build]]\nrocm = "{version}"\ntargets = "gfx1100"').values()
    assert toolchain_of(cell) == ("image", f"docker.io/rocm/{image}")
    assert why_no_toolchain(cell) is None


@pytest.mark.parametrize(
    "keys",
    [
        *(f'rocm = "{version}"' for version in ("5.7", "6.5", "7.2.5", "7.11", "8.0")),
        'rocm = "7.2"\narch = "aarch64"',
    ],
)
def test_plan_says_when_there_is_no_default_image(plan, cells, keys):
    block = f'[[build]]\n{keys}\ntargets = "gfx1100"\n'
    result = plan(block)
    assert result.status == 0
    assert "AMD has no image of ROCm" in result.message("not-buildable")
    assert all(why_no_toolchain(cell) for cell in cells(block).values())
    assert not plan(block + 'toolchain = "image:mine"').message("not-buildable")


@dataclass
class Registry:
    manifest: bytes = b'{"manifests": []}'
    login: str | None = None
    reference: str = ""

    @property
    def pin(self):
        return f"@sha256:{hashlib.sha256(self.manifest).hexdigest()}"


@pytest.fixture
def registry(serve, tmp_path, monkeypatch):
    """A registry by the OCI distribution specification, which wants a token as Docker Hub does."""
    state = Registry()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            authorization = self.headers.get("Authorization")
            if url.path == "/token":
                is_right = parse_qs(url.query) == {"service": ["here"], "scope": [SCOPE]}
                if is_right and authorization == (state.login and f"Basic {state.login}"):
                    self.answer(200, {"Content-Type": "application/json"}, b'{"token": "pass"}')
                else:
                    self.answer(401)
            elif authorization != "Bearer pass":
                realm = f"http://{self.headers['Host']}/token"
                challenge = f'Bearer realm="{realm}",service="here",scope="{SCOPE}"'
                self.answer(401, {"WWW-Authenticate": challenge})
            elif url.path == "/v2/vendor/dev/manifests/1.0" and INDEX in self.headers["Accept"]:
                self.answer(200, {"Content-Type": INDEX}, state.manifest)
            else:
                self.answer(404)

        def answer(self, status, headers=(), body=b""):
            self.send_response(status)
            for name, value in {**dict(headers), "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    state.reference = f"{urlsplit(serve(Handler)).netloc}/vendor/dev:1.0"
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    return state


@dataclass
class Engines:
    has: ImageFacts | None = None
    can_pull: ImageFacts | None = None
    pulls: int = 0


@pytest.fixture
def engines(monkeypatch):
    state = Engines()

    def pull(store, reference, env):
        state.pulls += 1
        if not state.can_pull:
            raise CommandError("pull access denied")
        return state.can_pull

    monkeypatch.setattr(ImageStore, "find", lambda store, reference: state.has)
    monkeypatch.setattr(ImageStore, "pull", pull)
    return state


def image(digest):
    return ImageFacts(id="sha256:id", registry_digest=digest, search_path="")


def test_registry_is_asked_each_time_and_nothing_is_pulled(registry, engines):
    first = pin_image(registry.reference)
    assert first == registry.pin
    engines.has = image(first.removeprefix("@"))
    registry.manifest = b'{"manifests": [], "rebuilt": true}'
    assert pin_image(registry.reference) == registry.pin != first
    assert engines.pulls == 0


def test_stored_login_is_used(registry, engines, tmp_path):
    registry.login = base64.b64encode(b"user:sesame").decode()
    with pytest.raises(GpuwheelError, match=r"gives no token: 401.*pull access denied"):
        pin_image(registry.reference)
    logins = {registry.reference.partition("/")[0]: {"auth": registry.login}}
    (tmp_path / "config.json").write_text(json.dumps({"auths": logins}))
    assert pin_image(registry.reference) == registry.pin


def test_engine_pulls_anew_where_the_registry_does_not_tell(registry, engines):
    engines.has = image("sha256:old")
    engines.can_pull = image("sha256:new")
    assert pin_image(registry.reference.replace("dev:1.0", "dev:2.0")) == "@sha256:new"


def test_image_that_was_built_here_is_pinned_by_its_id(registry, engines):
    engines.has = image(None)
    assert pin_image(registry.reference) == "sha256:id"
