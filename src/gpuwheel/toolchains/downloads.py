"""Download a file whose SHA-256 is known."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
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

TIMEOUT_SECONDS = (20, 120)
"""How long to wait for a connection, and then for each piece of the answer."""
_CHUNK_BYTES = 1 << 16
_RETRIES = 4
_MOST_QUESTIONS_AT_ONCE = 8
# These statuses say that the server is busy, or that one behind it did not answer.
_PASSING_FAULTS = (429, 500, 502, 503, 504)
_ABSENT = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


class DownloadError(GpuwheelError):
    """A file could not be had from a server."""

    def __init__(
        self, name: str, cause: str, *, is_absent: bool = False, message: str = ""
    ) -> None:
        super().__init__(message or f"cannot download {name}: {cause}")
        self.cause = cause
        self.is_absent = is_absent
        """Whether the server works, and says that it has no such file."""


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
            wrong = f"arrived with the wrong SHA-256, {digest.hexdigest()}"
            raise DownloadError(file.name, f"it {wrong}", message=f"{file.name} {wrong}")
    return path


def chunks(file: File, mirrors: Sequence[str] = ()) -> Iterator[bytes]:
    """Yield the file's content as it arrives, without checking or keeping it.

    A transfer that breaks off is taken up where it stopped.
    """
    import requests  # It is slow to import, and most runs download nothing.

    if path := _local_path(file):
        yield path.read_bytes()
        return

    received = 0
    breaks = 0
    while True:
        headers = {"Range": f"bytes={received}-"} if received else {}
        with _request("GET", file, mirrors, headers) as response:
            # A server that knows no ranges sends the whole file again.
            position = received if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
            try:
                for chunk in response.iter_content(_CHUNK_BYTES):
                    new_bytes = chunk[received - position :]
                    position += len(chunk)
                    received += len(new_bytes)
                    yield new_bytes
                return
            except requests.RequestException as error:
                breaks += 1
                if breaks > _RETRIES:
                    cause = f"the transfer broke off {breaks} times"
                    raise DownloadError(file.name, cause) from None
                logger.debug("%s broke off after %d bytes: %s", file.name, received, error)


def sizes(files: Sequence[File], mirrors: Sequence[str] = ()) -> dict[str, int]:
    """Ask the servers how many bytes each file has, and return that by its name."""

    def size_of(file: File) -> int:
        if path := _local_path(file):
            return path.stat().st_size
        with _request("HEAD", file, mirrors, {}) as response:
            length = response.headers.get("Content-Length", "")
        if not length.isdecimal():
            raise DownloadError(file.name, "the server does not tell its size")
        return int(length)

    with ThreadPoolExecutor(_MOST_QUESTIONS_AT_ONCE) as pool:
        return dict(zip([file.name for file in files], pool.map(size_of, files), strict=True))


def _local_path(file: File) -> Path | None:
    """Return the file that a file:// URL names, which must exist."""
    from urllib.request import url2pathname  # It is slow to import.

    url = urlsplit(file.url)
    if url.scheme != "file":
        return None
    path = Path(url2pathname(url.path))
    if not path.is_file():
        raise DownloadError(file.name, f"{path} does not exist", is_absent=True)
    return path


@contextlib.contextmanager
def _request(
    method: str, file: File, mirrors: Sequence[str], headers: Mapping[str, str]
) -> Iterator["requests.Response"]:
    """Yield a server's good answer, whose body has not been read yet."""
    import requests

    host = urlsplit(file.url).hostname
    env = network.uv_environment()
    known_urls = [*mirrors, env.get("UV_DEFAULT_INDEX", ""), env.get("UV_INDEX_URL", "")]
    with open_session() as session:
        try:
            response = session.request(
                method,
                file.url,
                # Ranges and lengths would otherwise be those of a compressed form.
                headers={"Accept-Encoding": "identity", **headers},
                stream=True,
                timeout=TIMEOUT_SECONDS,
                auth=_login_for(host, known_urls),
            )
        except requests.RequestException as error:
            raise DownloadError(file.name, explain_failure(error, host)) from None
        with response:
            if not response.ok:
                cause = f"{host} answers {response.status_code} {response.reason}"
                raise DownloadError(file.name, cause, is_absent=response.status_code in _ABSENT)
            yield response


def explain_failure(error: "requests.RequestException", host: str | None) -> str:
    """Say why a server gave no answer. The URL stays out, since it may hold a login."""
    import requests

    # requests and urllib3 wrap the system's own error, which is the one that says something.
    root: BaseException = error
    while inner := root.__cause__ or root.__context__:
        root = inner
    if isinstance(error, requests.exceptions.ProxyError):
        return f"the proxy for {host} fails: {root}"
    return f"cannot reach {host}: {root}"


def open_session() -> "requests.Session":
    """Return a session that retries, with the user's certificates and proxies.

    pip's or conda's proxy is used where the environment names none. requests applies NO_PROXY
    only to proxies that it finds in the environment itself. So the choice is made here, and anew
    for each request, since a mirror may redirect to another host.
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
    session.verify = network.connection_settings().ca_bundle or True
    retries = Retry(
        total=_RETRIES,
        other=0,  # A certificate that is not trusted now will not be in a second.
        backoff_factor=0.5,
        status_forcelist=_PASSING_FAULTS,
        raise_on_status=False,
    )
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
