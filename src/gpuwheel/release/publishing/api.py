"""Call a service's REST API, and outlast its passing faults and its rate limits."""

import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import atomic_write
from gpuwheel.toolchains.downloads import explain_failure, open_session

logger = logging.getLogger(__name__)

T = TypeVar("T")

RUN_AGAIN = "Run this job again. It goes on from where it stopped."
RETRY_SECONDS = (1, 2, 4, 8)
"""The pause before each further attempt."""

# A service may take minutes to store a large file before it answers.
_TIMEOUT_SECONDS = 600
_CHUNK_BYTES = 1024**2
_MOST_REDIRECTS = 5
_LONGEST_EXCERPT = 300
# GitHub's rate limits last an hour at most. Where it names no time, it asks for a minute.
_LONGEST_WAIT_SECONDS = 3600
_USUAL_WAIT_SECONDS = 60


class PassingError(GpuwheelError):
    """A request failed in a way that may not last. The service may have done the work anyway."""

    def __init__(self, message: str, *, wait_seconds: float = 0) -> None:
        super().__init__(message, tip=RUN_AGAIN)
        self.wait_seconds = wait_seconds
        """How long the service wants to be left alone."""


def pause(seconds: float) -> None:
    """Wait for a service. All of publishing waits here."""
    logger.debug("waiting %d s", seconds)
    time.sleep(seconds)


def with_retries(action: Callable[[], T]) -> T:
    """Do something that is safe to repeat, and try it again a few times after a PassingError.

    Waiting for a rate limit uses up no attempt, since a large release can meet an hourly one.
    """
    pauses = list(RETRY_SECONDS)
    waited_seconds = 0.0
    while True:
        try:
            return action()
        except PassingError as error:
            logger.debug("a request failed: %s", error)
            if error.wait_seconds and waited_seconds <= _LONGEST_WAIT_SECONDS:
                waited_seconds += error.wait_seconds
                pause(error.wait_seconds)
            elif pauses and not error.wait_seconds:
                pause(pauses.pop(0))
            else:
                raise


class RestApi:
    """A service's API. A URL may be whole, or a path that is added to `base_url`."""

    def __init__(
        self, base_url: str, credentials: Mapping[str, str], *, denied_tip: str = ""
    ) -> None:
        self._base_url = base_url.rstrip("/")
        self._credentials = credentials
        self._denied_tip = denied_tip

    def get(self, url: str) -> Any:
        """Return a JSON document, or None if there is no such thing."""
        response = self.request("GET", url, allow=[HTTPStatus.NOT_FOUND])
        return _document_of(response) if response.ok else None

    def get_all(self, url: str) -> list[Any]:
        """Return the items of every page of a list."""
        items = []
        next_url: str | None = f"{url}{'&' if '?' in url else '?'}per_page=100"
        while next_url:
            response = self.request("GET", next_url)
            items += _document_of(response)
            next_url = response.links.get("next", {}).get("url")
        return items

    def download(self, url: str, target: Path) -> None:
        """Save a file, following the redirect to wherever the service stores it."""

        def attempt() -> None:
            headers = {"Accept": "application/octet-stream"}
            with (
                self._send("GET", url, headers=headers) as response,
                atomic_write(target) as path,
                path.open("wb") as file,
            ):
                file.writelines(response.iter_content(_CHUNK_BYTES))

        with_retries(attempt)

    def request(self, method: str, url: str, **options: Any) -> requests.Response:
        """Make a request that does no harm if it is repeated. The options are those of `_send`."""

        def attempt() -> requests.Response:
            with self._send(method, url, **options) as response:
                _ = response.content  # A reply that breaks off must fail here, to be retried.
                return response

        return with_retries(attempt)

    def create(self, method: str, url: str, exists: Callable[[], bool], **options: Any) -> Any:
        """Make a request that must not take effect twice, and return the reply's JSON document.

        A request can succeed though its reply is lost. So after any failure, `exists` is asked
        whether the thing is there. If it is, the result is None.
        """

        def attempt() -> Any:
            try:
                with self._send(method, url, **options) as response:
                    return response.json()
            except PassingError as error:
                if error.wait_seconds or not exists():
                    raise
            except GpuwheelError:
                if not exists():
                    raise
            return None

        return with_retries(attempt)

    @contextlib.contextmanager
    def _send(
        self,
        method: str,
        url: str,
        *,
        json: object = None,
        file: Path | None = None,
        headers: Mapping[str, str] | None = None,
        allow: Collection[int] = (),
    ) -> Iterator[requests.Response]:
        """Yield the reply to one request, if its status is good or is one of `allow`."""
        if "://" not in url:
            url = f"{self._base_url}/{url}"
        first_server = urlsplit(url)[:2]
        with open_session() as session, contextlib.ExitStack() as stack:
            # The session's own retries would repeat an upload blindly.
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter())
            try:
                # Redirects are followed here, since requests would hand GitLab's header on.
                for _ in range(_MOST_REDIRECTS):
                    logger.debug("%s %s", method, url.partition("?")[0])
                    response = session.request(
                        method,
                        url,
                        json=json,
                        data=stack.enter_context(file.open("rb")) if file else None,
                        headers=headers,
                        auth=self._sign if urlsplit(url)[:2] == first_server else None,
                        allow_redirects=False,
                        stream=True,
                        timeout=_TIMEOUT_SECONDS,
                    )
                    stack.enter_context(response)
                    if method != "GET" or not response.is_redirect or response.status_code in allow:
                        break
                    url = urljoin(url, response.headers["Location"])
                self._raise_if_refused(response, allow)
                yield response
            except requests.RequestException as error:
                raise PassingError(explain_failure(error, urlsplit(url).hostname)) from None

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers.update(self._credentials)
        return request

    def _raise_if_refused(self, response: requests.Response, allow: Collection[int]) -> None:
        status = response.status_code
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return
        url = urlsplit(response.url)
        excerpt = " ".join(response.text.split())[:_LONGEST_EXCERPT]
        message = (
            f"{url.hostname} answers {status} to {response.request.method} {url.path}: "
            f"{excerpt or response.reason}"
        )
        wait_seconds = _wait_for_rate_limit(response)
        if wait_seconds or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise PassingError(message, wait_seconds=wait_seconds)
        if status in allow:
            return
        is_denied = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        raise GpuwheelError(message, tip=self._denied_tip if is_denied else "")


def _document_of(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        url = urlsplit(response.url)
        raise GpuwheelError(f"{url.hostname} answers {url.path} with no JSON") from None


def _wait_for_rate_limit(response: requests.Response) -> float:
    """Return the seconds to wait, or 0 if no rate limit is the cause. GitHub also uses 403."""
    if response.status_code not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return 0
    retry_after = response.headers.get("Retry-After", "")
    reset = response.headers.get("X-RateLimit-Reset", "")
    seconds: float
    if retry_after.isdecimal():
        seconds = int(retry_after)
    elif response.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        seconds = int(reset) - time.time() + 1
    elif response.status_code == HTTPStatus.TOO_MANY_REQUESTS or "rate limit" in response.text:
        seconds = _USUAL_WAIT_SECONDS
    else:
        return 0
    return min(max(seconds, 1), _LONGEST_WAIT_SECONDS)
