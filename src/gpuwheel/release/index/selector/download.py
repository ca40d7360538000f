"""Fetch a wheel from the index, and check it against the hash that the sdist holds.

The index only says where the file is, so whoever serves it cannot change what is installed.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import http.client
import io
import netrc
import os
import ssl
import time
import urllib.error
import urllib.request
from html.parser import HTMLParser
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urljoin, urlsplit

from . import installer
from .choice import InstallOption, SelectionError
from .release import variable

_TIMEOUT_SECONDS = 60
_PAUSES_SECONDS = (0, 1, 3)
_CHUNK_BYTES = 1024**2
_CERTIFICATE_VARIABLES = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def download(option: InstallOption, index_url: str, directory: Path) -> Path:
    """Put an option's wheel into a directory, and return its path."""
    client = _IndexClient(index_url)
    page = io.BytesIO()
    page_url = client.fetch(f"{client.url}/{option.folder}/{option.project}/", page)
    links = _LinkParser()
    links.feed(page.getvalue().decode(errors="replace"))
    if option.file not in links.by_name:
        raise SelectionError(f"{page_url} does not list {option.file}.")

    path = directory / option.file
    url = urljoin(page_url, links.by_name[option.file])
    digest = hashlib.sha256()
    with path.open("w+b") as file:
        client.fetch(url, file)
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    if digest.hexdigest() != option.sha256:
        raise SelectionError(
            f"{url} is not the file that was released. Its SHA-256 is {digest.hexdigest()}, "
            f"and should be {option.sha256}."
        )
    return path


class _LinkParser(HTMLParser):
    """Collects the links of an index's page, by the name of their file."""

    def __init__(self) -> None:
        super().__init__()
        self.by_name: dict[str, str] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = (dict(attrs).get("href") or "").partition("#")[0]
        if tag == "a" and link:
            self.by_name[unquote(urlsplit(link).path.rpartition("/")[2])] = link


class _IndexClient:
    """Fetches from an index with the proxy, the certificates and the login that pip would use."""

    def __init__(self, index_url: str) -> None:
        parts = urlsplit(index_url)
        if parts.scheme not in ("http", "https"):
            raise SelectionError(f"{variable('index')} must start with https:// or http://.")
        self._origin = (parts.scheme, parts.netloc.rpartition("@")[2])
        self.url = parts._replace(netloc=self._origin[1]).geturl().rstrip("/")
        self._login = _login_for(index_url)
        handlers: list[urllib.request.BaseHandler] = [urllib.request.HTTPSHandler(context=_tls())]
        proxy = installer.option_of_installer("--proxy") or os.environ.get("PIP_PROXY")
        if proxy:
            handlers.append(urllib.request.ProxyHandler({"http": proxy, "https": proxy}))
        self._opener = urllib.request.build_opener(*handlers)

    def fetch(self, url: str, target: IO[bytes]) -> str:
        """Write what a URL gives into a file, and return the URL after any redirection."""
        problem = ""
        for pause in _PAUSES_SECONDS:
            time.sleep(pause)
            try:
                return self._fetch_once(url, target)
            except urllib.error.HTTPError as error:
                problem = f"it answers {error.code} {error.reason}"
                error.close()
                if error.code < 500 and error.code != 429:
                    break
            except (OSError, http.client.HTTPException) as error:
                reason = getattr(error, "reason", error)
                problem = str(reason)
                if isinstance(reason, ssl.SSLCertVerificationError):
                    break
        raise SelectionError(
            f"{url} cannot be fetched: {problem}. Behind a proxy, set https_proxy, and "
            f"SSL_CERT_FILE for its certificate. {variable('index')} names a mirror."
        )

    def _fetch_once(self, url: str, target: IO[bytes]) -> str:
        request = urllib.request.Request(url, headers={"User-Agent": "gpuwheel-selector"})
        if self._login and urlsplit(url)[:2] == self._origin:
            # The login must not follow a redirection to another host.
            request.add_unredirected_header("Authorization", f"Basic {self._login}")
        target.seek(0)
        target.truncate()
        with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
            while chunk := response.read(_CHUNK_BYTES):
                target.write(chunk)
            if getattr(response, "length", None):
                raise OSError("the connection was closed before the end")
            return str(response.url)


def _login_for(url: str) -> str:
    """Return the login in a URL, or else in the user's .netrc, as basic authentication sends it."""
    parts = urlsplit(url)
    login = ""
    if parts.username:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    else:
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            entry = netrc.netrc(os.environ.get("NETRC")).authenticators(parts.hostname or "")
            login = f"{entry[0]}:{entry[2]}" if entry else ""
    return base64.b64encode(login.encode()).decode()


def _tls() -> ssl.SSLContext:
    """Trust the system's certificates, and those that the installer was told to trust."""
    context = ssl.create_default_context()
    named = [installer.option_of_installer("--cert"), *map(os.environ.get, _CERTIFICATE_VARIABLES)]
    bundles = [installer.users_directory() / name for name in named if name]
    for bundle in filter(None, [*bundles, installer.certificates_of_pip()]):
        # One that cannot be read is the installer's to report, and may not be needed.
        with contextlib.suppress(OSError):
            context.load_verify_locations(bundle)
    return context
