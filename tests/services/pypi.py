"""PyPI's upload, its trusted publishing and its simple index.

The source is Warehouse's forklift/legacy.py, forklift/metadata.py and oidc/views.py. It speaks
HTTPS, since uv asks for an upload token in no other way.
"""

import base64
import hashlib
import io
import os
import re
import ssl
import subprocess
import tarfile
import uuid
import zipfile
from email.parser import BytesParser
from pathlib import Path

import certifi
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from services.server import Refusal, Reply, StandIn, route

_PLATFORM = re.compile(
    r"any|win32|win_(amd64|arm64|ia64)|linux_armv[67]l|(macosx|ios|android|pyemscripten)_\d+_\w+"
    r"|manylinux(1|2010|2014)_\w+|(many|musl)linux_\d+_\d+_(x86_64|i686|aarch64|armv7l|ppc64le|s390x)"
)


class PyPI(StandIn):
    size_limit = 100 * 1024**2
    audience = "pypi"

    def __init__(self, directory):
        super().__init__(directory)
        self.files = {}
        """The content of each file, by its name, in the order of the uploads."""
        self.deleted = set()
        """The names of deleted files, which can never be used again."""
        self._publishers = []
        self._projects_by_token = {}
        self._spent_identities = set()

    def secure(self, server):
        def openssl(name, *args):
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
            files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
            command = ["openssl", "req", "-x509", "-days", "2", *key, *files, *args]
            subprocess.run(command, cwd=self.directory, check=True, capture_output=True)

        openssl("authority", "-addext", "keyUsage=critical,keyCertSign")
        openssl(
            "server",
            *("-CA", "authority.pem", "-CAkey", "authority.key"),
            *("-addext", "subjectAltName=IP:127.0.0.1"),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
        )
        usual = Path(os.environ.get("SSL_CERT_FILE") or certifi.where()).read_text()
        self.ca_bundle = self.directory / "bundle.pem"
        self.ca_bundle.write_text(usual + "\n" + (self.directory / "authority.pem").read_text())

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.directory / "server.pem", self.directory / "server.key")
        server.socket = context.wrap_socket(server.socket, server_side=True)
        return "https"

    @property
    def upload_url(self):
        return f"{self.url}/legacy/"

    @property
    def simple_url(self):
        return f"{self.url}/simple/"

    def job_environment(self):
        """Return the variables that keep uv away from the real PyPI, and from Sigstore."""
        return {
            "UV_PUBLISH_URL": self.upload_url,
            "UV_PUBLISH_NO_ATTESTATIONS": "true",
            "SSL_CERT_FILE": str(self.ca_bundle),
        }

    def trust(self, service, *, projects, environment="pypi"):
        """Let the jobs of a GitHub or GitLab stand-in that run in this environment upload."""
        self._publishers.append((service, environment, projects))

    def token(self, *projects):
        token = f"pypi-{uuid.uuid4().hex}"
        self._projects_by_token[token] = {canonicalize_name(project) for project in projects}
        return token

    @route("GET", "/_/oidc/audience")
    def _audience(self, request):
        return Reply(200, {"audience": self.audience})

    @route("POST", "/_/oidc/mint-token")
    def _mint_token(self, request):
        identity = request.json().get("token")
        if identity in self._spent_identities:
            raise _no_token("invalid-reuse-token", "invalid token: already used")
        for service, environment, projects in self._publishers:
            claims = service.identities.claims.get(identity)
            if claims and claims["aud"] != self.audience:
                raise _no_token("invalid-token", "malformed or invalid token")
            if claims and claims["environment"] == environment:
                self._spent_identities.add(identity)
                return Reply(200, {"success": True, "token": self.token(*projects)})
        raise _no_token("invalid-publisher", "valid token, but no corresponding publisher")

    @route("POST", "/_/oidc/burn-token")
    def _burn_token(self, request):
        self._projects_by_token.pop(request.json().get("token"), None)
        return Reply(202, {"message": "Accepted"})

    @route("POST", "/legacy/")
    def _upload(self, request):
        login = base64.b64decode(request.headers.get("Authorization", "").partition(" ")[2])
        user, _, token = login.decode().partition(":")
        if user != "__token__" or token not in self._projects_by_token:
            return _rejection(403, "Invalid or non-existent authentication information.")

        fields, name, content = _read_form(request)
        project = canonicalize_name(fields["name"][0])
        if project not in self._projects_by_token[token]:
            message = f"Invalid API Token: OIDC scoped token is not valid for project '{project}'"
            return _rejection(403, message)
        problem = _fault_in_metadata(fields) or self._fault_in_file(fields, name, content)
        if problem:
            return _rejection(400, problem)
        self.files.setdefault(name, content)
        return Reply(200, b"OK")

    def _fault_in_file(self, fields, name, content):
        project = canonicalize_name(fields["name"][0])
        version = Version(fields["version"][0])
        if len(content) > self.size_limit:
            return f"File too large. Limit for project '{project}' is {self.size_limit >> 20} MB."
        if fields["sha256_digest"] != [hashlib.sha256(content).hexdigest()]:
            return "The digest supplied does not match a digest calculated from the uploaded file."
        if name in self.files:
            # The same bytes again are accepted, and change nothing.
            blake2 = hashlib.blake2b(content, digest_size=32).hexdigest()
            problem = f"File already exists ('{name}', with blake2_256 hash '{blake2}')."
            return None if self.files[name] == content else problem
        if name in self.deleted:
            return "This filename was previously used by a file that has since been deleted."

        prefix = f"{project.replace('-', '_')}-{version}"
        if name.endswith(".whl"):
            return _fault_in_wheel(name, content, prefix)
        if name != f"{prefix}.tar.gz":
            return f"Filename '{name}' is invalid, should be '{prefix}.tar.gz'."
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            if not any(each.partition("/")[2] == "PKG-INFO" for each in archive.getnames()):
                return "Invalid distribution file. PKG-INFO not found"
        return None

    @route("GET", "/simple/([^/]+)/")
    def _project_page(self, request, project):
        links = [
            f'<a href="/files/{name}#sha256={hashlib.sha256(content).hexdigest()}">{name}</a>'
            for name, content in self.files.items()
            if _project_of(name) == project
        ]
        return Reply(200 if links else 404, "".join(links).encode(), {"Content-Type": "text/html"})

    @route("GET", "/files/([^/]+)")
    def _download(self, request, name):
        return Reply(200, self.files[name]) if name in self.files else Reply(404)


def _project_of(name):
    return (parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename)(name)[0]


def _read_form(request):
    """Return the lists of values by their fields, and the name and the content of the file."""
    boundary = request.headers.get_boundary().encode()
    fields = {}
    for part in request.body.split(b"--" + boundary)[1:-1]:
        head, _, value = part[2:-2].partition(b"\r\n\r\n")
        headers = BytesParser().parsebytes(head)
        key = headers.get_param("name", header="Content-Disposition")
        if key == "content":
            name, content = headers.get_filename(), value
        else:
            fields.setdefault(key, []).append(value.decode())
    return fields, name, content


def _fault_in_metadata(fields):
    version = Version(fields["version"][0])
    if version.local:
        return f"The use of local versions in '{version}' is not allowed."
    for requirement in fields.get("requires_dist", []):
        if Requirement(requirement).url:
            return f"Can't have direct dependency: {requirement}"
    return None


def _fault_in_wheel(name, content, prefix):
    for tag in parse_wheel_filename(name)[3]:
        if not _PLATFORM.fullmatch(tag.platform):
            return f"Binary wheel '{name}' has an unsupported platform tag '{tag.platform}'."
    if not name.startswith(f"{prefix}-"):
        return f"Filename '{name}' should contain the normalized project name and version."
    with zipfile.ZipFile(io.BytesIO(content)) as wheel:
        for required in ("WHEEL", "RECORD", "METADATA"):
            if f"{prefix}.dist-info/{required}" not in wheel.namelist():
                return f"Wheel '{name}' does not contain the required {required} file"
    return None


def _rejection(status, message):
    """Warehouse puts its message into the status line as well as the page."""
    page = f"<html><body><h1>{status} {message}</h1></body></html>"
    return Reply(status, page.encode(), {"Content-Type": "text/html"}, reason=message)


def _no_token(code, description):
    return Refusal(422, "Token request failed", errors=[{"code": code, "description": description}])
