"""Stand-ins for PyTorch's index and for PyPI, on loopback.

The first is laid out as s3_management/manage_v2.py of pytorch/test-infra lays out the real one:

- There is one index for each build, as /whl/cu128/, and /whl/ itself lists the files of them all.
- Files that lie directly in /whl/, such as an old setuptools, are listed in every index.
- A link is an absolute path with "+" written as "%2B". It has a hash only if the bucket has one.
- The bucket answers 403, and never 404, for whatever it lacks, and knows no bare "+".
"""

import base64
import contextlib
import hashlib
import http.server
import io
import posixpath
import tarfile
import threading
import zipfile
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name


def wheel(name, version, tags="py3-none-any", requires=(), origin=""):
    """Return the file name and the bytes of a wheel whose module says where it came from."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {text}\n" for text in requires)
    members = {
        f"{name.replace('-', '_')}/__init__.py": f"ORIGIN = {origin!r}\n",
        f"{stem}.dist-info/METADATA": metadata,
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tags}\n",
        f"{stem}.dist-info/RECORD": "",
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in members.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{stem}-{tags}.whl", data.getvalue()


def sdist(name, version, requires=()):
    """Return the file name and the bytes of an sdist, which needs setuptools to be built."""
    wheel_name, wheel_data = wheel(name, version, requires=requires, origin="sdist")
    members = {
        "pyproject.toml": (
            "[build-system]\nrequires = ['setuptools']\n"
            "build-backend = 'backend'\nbackend-path = ['.']\n"
        ),
        "backend.py": (
            "import pathlib, setuptools\n"
            "assert setuptools.ORIGIN == 'pypi'\n"
            "def build_wheel(directory, *_, **__):\n"
            f"    pathlib.Path(directory, {wheel_name!r}).write_bytes({wheel_data!r})\n"
            f"    return {wheel_name!r}\n"
        ),
    }
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, text in members.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", data.getvalue()


class IndexServer(http.server.ThreadingHTTPServer):
    """Serves the files that it is given, with an index for each of their directories."""

    request_queue_size = 64

    def __init__(self, root, absent_status):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.absent_status = absent_status
        self.url = f"http://127.0.0.1:{self.server_port}{root}"
        self.files = {}
        self.asked = []
        self.has_hashes = True
        self.has_listing = True
        self.login = None

    def add(self, file, build=""):
        name, data = file
        self.files[posixpath.join(self.root, build, name)] = data

    def page(self, directory):
        """Return the HTML of an index or of one of its packages, if there is such a page."""
        indexes = {self.root, *map(posixpath.dirname, self.files)}
        if directory in indexes:
            names = sorted({_package_of(path) for path in self._files_of(directory)})
            anchors = [f'<a href="{name}/">{name}</a>' for name in names if self.has_listing]
        else:
            index, package = posixpath.split(directory)
            paths = self._files_of(index) if index in indexes else []
            anchors = [self._anchor(path) for path in paths if _package_of(path) == package]
        if not anchors:
            return None
        return ("<!DOCTYPE html><html><body>" + "<br/>\n".join(anchors) + "</body></html>").encode()

    def _files_of(self, index):
        return [
            path
            for path in sorted(self.files)
            if path.startswith(f"{index}/") or posixpath.dirname(path) == self.root
        ]

    def _anchor(self, path):
        sha256 = hashlib.sha256(self.files[path]).hexdigest()
        fragment = f"#sha256={sha256}" if self.has_hashes else ""
        return f'<a href="{quote(path)}{fragment}">{posixpath.basename(path)}</a>'


def _package_of(path):
    return canonicalize_name(posixpath.basename(path).partition("-")[0])


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self._answer())

    def do_HEAD(self):
        self._answer()

    def _answer(self):
        server = self.server
        server.asked.append(self.path)
        path = unquote(self.path.replace("+", " "))
        is_page = path.endswith("/")
        body = server.page(path.rstrip("/")) if is_page else server.files.get(path)
        status = 200 if body else server.absent_status
        if server.login:
            expected = f"Basic {base64.b64encode(server.login.encode()).decode()}"
            status = status if self.headers["Authorization"] == expected else 401
        body = body if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if is_page else "binary/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(root, absent_status):
    with IndexServer(root, absent_status) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
