"""Read and write the HTML pages of a simple package index (PEP 503)."""

import html
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from html.parser import HTMLParser
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.toolchains import downloads

logger = logging.getLogger(__name__)

# An index that lies in an S3 bucket, as PyTorch's does, answers 403 for a page that it lacks.
_ABSENT = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


class IndexUnreachableError(GpuwheelError):
    """An index gave neither a page nor the answer that it has none."""


@dataclass(frozen=True)
class PageLink:
    """One anchor of a page: a file on a package's page, or a package on the index's own."""

    url: str
    """The absolute URL, with its hash if it has one, and with no login."""
    data: tuple[tuple[str, str], ...] = ()
    """The data-* attributes, such as the Pythons that the file requires."""

    @property
    def path_parts(self) -> list[str]:
        return unquote(urlsplit(self.url).path).strip("/").split("/")

    @property
    def name(self) -> str:
        """The name of the file or the package."""
        return self.path_parts[-1]


def read_page(index_url: str, package: str = "") -> list[PageLink] | None:
    """Return the links on a package's page, or with no package on the index's own.

    None means that the index has no such page.
    """
    # These are slow to import, and most runs ask no index.
    from urllib.request import url2pathname

    import requests

    url = "/".join([index_url.rstrip("/"), package]).rstrip("/") + "/"
    parts = urlsplit(url)
    if parts.scheme == "file":
        path = Path(url2pathname(parts.path), "index.html")
        return _links_in(path.read_text("utf-8", "replace"), url) if path.is_file() else None

    try:
        with downloads.open_session() as session:
            response = session.get(
                url, headers={"Accept": "text/html"}, timeout=downloads.TIMEOUT_SECONDS
            )
    except requests.RequestException as error:
        raise IndexUnreachableError(downloads.explain_failure(error, parts.hostname)) from None
    if response.status_code in _ABSENT:
        logger.debug("%s answers %d", without_login(url), response.status_code)
        return None
    if not response.ok:
        answer = f"{response.status_code} {response.reason}"
        raise IndexUnreachableError(f"{parts.hostname} answers {answer}")
    return _links_in(response.content.decode("utf-8", "replace"), response.url)


def render_page(links: Iterable[PageLink]) -> str:
    """Write a package's page that has these links."""
    lines = ["<!DOCTYPE html>"]
    for link in links:
        attributes = [("href", link.url), *link.data]
        written = " ".join(f'{name}="{html.escape(value)}"' for name, value in attributes)
        lines.append(f"<a {written}>{html.escape(link.name)}</a>")
    return "\n".join(lines) + "\n"


def without_login(url: str) -> str:
    """Remove the user name and the password from a URL."""
    parts = urlsplit(url)
    if "@" not in parts.netloc:
        return url
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


class _AnchorParser(HTMLParser):
    """Collects the attributes of each anchor that leads somewhere."""

    def __init__(self, page_url: str) -> None:
        super().__init__()
        self.base_url = page_url
        self.links: list[PageLink] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        target = dict(attrs).get("href")
        if not target:
            return
        try:
            url = without_login(urljoin(self.base_url, target))
        except ValueError:
            logger.debug("skipping a link that is no URL")
            return
        if tag == "base":
            self.base_url = url
        elif tag == "a":
            data = tuple((name, value or "") for name, value in attrs if name.startswith("data-"))
            self.links.append(PageLink(url, data))


def _links_in(text: str, page_url: str) -> list[PageLink]:
    parser = _AnchorParser(page_url)
    parser.feed(text)
    parser.close()
    return parser.links
