"""An HTTP proxy that answers with pinned files, and never reaches the network.

Usage: python proxy_main.py PORT OPENSSL REFUSALS, which returns once the proxy is listening.

For HTTPS it signs a certificate for whichever host is asked for. The authority that signs them is
made for one build, and nothing but that build trusts it. In a container this runs on the
toolchain's Python, so it uses only the standard library.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

AUTHORITY = "authority.pem"
_AUTHORITY_KEY = "authority.key"
_NEW_CERTIFICATE = (
    *("req", "-config", os.devnull, "-x509", "-days", "30", "-nodes"),
    *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
)


def authority_command(openssl: Path, directory: Path) -> list[str | Path]:
    """Return the command that makes a build's certificate authority."""
    return [
        *(openssl, *_NEW_CERTIFICATE, "-subj", "/CN=one build of gpuwheel"),
        *("-addext", "basicConstraints=critical,CA:TRUE"),
        *("-addext", "keyUsage=critical,keyCertSign"),
        *("-keyout", directory / _AUTHORITY_KEY, "-out", directory / AUTHORITY),
    ]


def normalized(url: str) -> str:
    """Write a URL so that it compares equal however a client has spelt it."""
    parts = urlsplit(url)
    is_usual_port = parts.port in (None, {"http": 80, "https": 443}.get(parts.scheme))
    host = parts.hostname if is_usual_port else f"{parts.hostname}:{parts.port}"
    query = f"?{parts.query}" if parts.query else ""
    return unquote(f"{parts.scheme}://{host}{parts.path}{query}")


class PinnedFiles(ThreadingHTTPServer):
    """The proxy. `directory` holds urls.json, the files that it names, and the authority."""

    def __init__(self, port: int, directory: Path, openssl: Path, refusals: Path) -> None:
        super().__init__(("127.0.0.1", port), PinnedFileRequest)
        self.directory = directory
        self.openssl = openssl
        self.refusals = refusals
        hashes = json.loads((directory / "urls.json").read_bytes())
        self.files: dict[str, Path] = {
            normalized(url): directory / "files" / name for url, name in hashes.items()
        }

    def handle_error(self, request: object, client_address: object) -> None:
        """Say nothing of a client that has left, since it reports its own failure."""

    def context_for(self, host: str) -> ssl.SSLContext:
        """Sign a certificate for a host, and return a context that presents it."""
        kind = "IP" if re.fullmatch(r"[0-9.]+", host) else "DNS"
        with tempfile.TemporaryDirectory() as scratch:
            key = Path(scratch, "key")
            certificate = Path(scratch, "certificate")
            command: list[str | Path] = [
                *(self.openssl, *_NEW_CERTIFICATE, "-subj", "/CN=a pinned download"),
                *("-addext", f"subjectAltName={kind}:{host}"),
                *("-CA", self.directory / AUTHORITY, "-CAkey", self.directory / _AUTHORITY_KEY),
                *("-keyout", key, "-out", certificate),
            ]
            subprocess.run(command, check=True, capture_output=True)  # noqa: TID251
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key)
        return context


class PinnedFileRequest(BaseHTTPRequestHandler):
    """One connection to the proxy."""

    server: PinnedFiles
    origin = ""
    """The start of the URL, within a tunnel. Otherwise a request gives the whole URL."""

    def do_CONNECT(self) -> None:
        if not re.fullmatch(r"[\w.-]+:[0-9]+", self.path):
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        context = self.server.context_for(self.path.rpartition(":")[0])
        self.send_response(HTTPStatus.OK)
        self.end_headers()
        self.origin = f"https://{self.path}"
        self.request = context.wrap_socket(self.request, server_side=True)
        with self.request:
            self.setup()
            self.handle_one_request()

    def do_HEAD(self) -> None:
        self._send_headers()

    def do_GET(self) -> None:
        path = self._send_headers()
        if path:
            with path.open("rb") as file:
                shutil.copyfileobj(file, self.wfile)

    def _send_headers(self) -> Path | None:
        """Start the answer, and return the file that has been asked for, if it is pinned."""
        url = normalized(self.origin + self.path)
        path = self.server.files.get(url)
        if not path:
            with self.server.refusals.open("a", encoding="utf-8") as refusals:
                refusals.write(url.replace(" ", "%20") + "\n")
            self.send_error(HTTPStatus.FORBIDDEN, "Not pinned under [project.downloads]")
            return None
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Length", str(path.stat().st_size))
        self.end_headers()
        return path

    def log_message(self, format: str, *args: object) -> None:
        """Keep the requests out of the build's log."""


def main(port: str, openssl: str, refusals: str) -> None:
    server = PinnedFiles(int(port), Path(__file__).parent, Path(openssl), Path(refusals))
    if sys.platform == "linux" and os.fork() == 0:
        # Whoever reads the build's output would wait for this process as long as it holds that.
        os.setsid()
        for descriptor in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
