"""Download a file whose SHA-256 is known."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from gpuwheel.core import cancelling
from gpuwheel.core.cache import cache_dir
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import atomic_write
from gpuwheel.toolchains import network

if TYPE_CHECKING:
    import requests

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 120
_CHUNK_BYTES = 1 << 20
_RETRIES = 3
# These statuses say that the server is busy, or that one behind it did not answer.
_PASSING_FAULTS = (429, 500, 502, 503, 504)


@dataclass(frozen=True)
class File:
    """A file on a server."""

    name: str
    sha256: str
    url: str


def download(file: File, mirrors: Sequence[str] = ()) -> Path:
    """Return the file's path in the cache, downloading it first if need be.

    If one of the mirrors' URLs has a login and the file is on the same host, that login is used.
    """
    path = cache_dir("pypi", file.sha256) / file.name
    if path.exists():
        return path
    logger.debug("downloading %s, which is not in the cache", file.name)
    digest = hashlib.sha256()
    with atomic_write(path) as scratch, scratch.open("wb") as target:
        for chunk in chunks(file, mirrors):
            cancelling.raise_if_cancelled()
            digest.update(chunk)
            target.write(chunk)
        if digest.hexdigest() != file.sha256:
            raise GpuwheelError(f"{file.name} arrived with the wrong SHA-256, {digest.hexdigest()}")
    return path


def chunks(file: File, mirrors: Sequence[str] = ()) -> Iterator[bytes]:
    """Yield the file's content as it arrives, without checking or keeping it."""
    # These are slow to import, and most runs download nothing.
    from urllib.request import url2pathname

    import requests

    url = urlsplit(file.url)
    if url.scheme == "file":
        yield Path(url2pathname(url.path)).read_bytes()
        return
    env = network.uv_environment()
    known_urls = [*mirrors, env.get("UV_DEFAULT_INDEX", ""), env.get("UV_INDEX_URL", "")]
    try:
        with (
            _open_session() as session,
            session.get(
                file.url,
                stream=True,
                timeout=_TIMEOUT_SECONDS,
                auth=_login_for(url.hostname, known_urls),
                verify=env.get("REQUESTS_CA_BUNDLE") or True,
            ) as response,
        ):
            response.raise_for_status()
            yield from response.iter_content(_CHUNK_BYTES)
    except requests.RequestException as error:
        raise GpuwheelError(f"cannot download {file.name}: {error}") from None


def _open_session() -> "requests.Session":
    """Return a session that uses pip's or conda's proxy where the environment names none.

    requests applies NO_PROXY only to proxies that it finds in the environment itself. So the choice
    is made here, and anew for each request, since a mirror may redirect to another host.
    """
    import requests
    from requests.adapters import HTTPAdapter, Retry

    class SessionWithFallbackProxies(requests.Session):
        def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
            url = request.url or ""
            # After a redirect this may hold the login of a proxy that is now bypassed.
            request.headers.pop("Proxy-Authorization", None)
            options["proxies"] = {}
            if not requests.utils.should_bypass_proxies(url, no_proxy=None):
                options["proxies"].update(network.connection_settings().fallback_proxies)
                options["proxies"].update(requests.utils.get_environ_proxies(url))
            return super().send(request, **options)

    session = SessionWithFallbackProxies()
    retries = Retry(total=_RETRIES, backoff_factor=0.25, status_forcelist=_PASSING_FAULTS)
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retries))
    return session


def _login_for(host: str | None, known_urls: Sequence[str]) -> tuple[str, str] | None:
    """Return the user name and password of the first URL that has them for this host."""
    for text in known_urls:
        url = urlsplit(text)
        if url.username and url.hostname == host:
            return unquote(url.username), unquote(url.password or "")
    return None
