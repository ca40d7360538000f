"""One public project on GitLab: its generic packages, its releases and its Pages site.

The source is GitLab's documentation of those APIs and of the job token, and its own
lib/api/generic_packages.rb and lib/gitlab/regex.
"""

import hashlib
import itertools
import re
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

from services.identity import IdentityTokens
from services.server import Refusal, Reply, StandIn, route, static_file

PROJECT = "/api/v4/projects/42"
_NAME = re.compile(r"[A-Za-z0-9._+-]+")
_VERSION = re.compile(r"(\.?[\w+-]+\.?)+", re.ASCII)


@dataclass
class PackageFile:
    id: int
    name: str
    content: bytes


@dataclass
class Package:
    id: int
    name: str
    version: str
    files: list[PackageFile] = field(default_factory=list)
    """Oldest first. A name that is uploaded again is listed again, and the newest is served."""


@dataclass
class Release:
    tag: str
    name: str
    description: str
    released_at: datetime
    links: dict[str, str] = field(default_factory=dict)
    """The URL of each link, by its name."""


class GitLab(StandIn):
    size_limit = 5 * 1024**3
    longest_description = 1_000_000
    largest_page = 100
    allows_duplicates = True
    pages_are_private = False

    def __init__(self, directory):
        super().__init__(directory)
        self.packages = []
        self.releases = {}
        self.tags = set()
        self.identities = IdentityTokens()
        self.site = None
        """The files that Pages serves, by their paths, or None before the first deployment."""
        self._tokens = set()
        self._ids = itertools.count(1)

    # What a test, a maintainer or a runner does.

    @property
    def pages_url(self):
        return f"{self.url}/pages"

    @property
    def latest(self):
        """The tag that the permanent link to the latest release leads to."""
        return max(self.releases.values(), key=lambda release: release.released_at).tag

    def token(self):
        token = f"glcbt-{uuid.uuid4().hex}"
        self._tokens.add(token)
        return token

    def id_token(self, audience="pypi", *, environment="pypi"):
        return self.identities.issue(aud=audience, project_id="42", environment=environment)

    def job_environment(self, tag, commit, *, id_token=False):
        """Return the variables of a job that runs for a tag, which exists from now on."""
        self.tags.add(tag)
        variables = {
            "GITLAB_CI": "true",
            "CI_API_V4_URL": f"{self.url}/api/v4",
            "CI_SERVER_HOST": "127.0.0.1",
            "CI_PROJECT_ID": "42",
            "CI_JOB_TOKEN": self.token(),
            "CI_COMMIT_TAG": tag,
            "CI_COMMIT_SHA": commit,
            "CI_COMMIT_REF_SLUG": re.sub("[^a-z0-9]", "-", tag.lower())[:63].strip("-"),
            "CI_PAGES_URL": self.pages_url,
        }
        if id_token:
            variables["PYPI_ID_TOKEN"] = self.id_token()
        return variables

    def package(self, name, version):
        """Return what a download of each of a package's files would give, by the file's name."""
        package = self._find_package(name, version)
        return {file.name: file.content for file in package.files} if package else {}

    def add_file(self, name, version, file_name, content):
        package = self._find_package(name, version)
        if not package:
            package = Package(next(self._ids), name, version)
            self.packages.append(package)
        package.files.append(PackageFile(next(self._ids), file_name, content))

    def make_release(self, tag, *, name=None, description="", released_at=None):
        """Make a release as the release page does."""
        time = datetime.fromisoformat(released_at) if released_at else datetime.now(UTC)
        self.releases[tag] = Release(tag, name or tag, description, time)
        return self.releases[tag]

    def deploy_pages(self, directory):
        """Replace the whole site, as GitLab does once a Pages job has passed."""
        files = [path for path in directory.rglob("*") if path.is_file()]
        assert files, "GitLab refuses an empty site"
        self.site = {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}

    def _authenticate(self, request, *, required=True):
        token = request.headers.get("JOB-TOKEN")
        if (token or required) and token not in self._tokens:
            raise Refusal(401, "401 Unauthorized")

    # Packages.

    def _find_package(self, name, version):
        for package in self.packages:
            if (package.name, package.version) == (name, version):
                return package
        return None

    @route("PUT", f"{PROJECT}/packages/generic/([^/]+)/([^/]+)/([^/]+)")
    def _upload(self, request, name, version, file_name):
        self._authenticate(request)
        if not _NAME.fullmatch(name) or not _NAME.fullmatch(file_name):
            raise Refusal(400, "package_name or file_name is invalid")
        if not _VERSION.fullmatch(version):
            raise Refusal(400, "package_version is invalid")
        if len(request.body) > self.size_limit:
            raise Refusal(400, "400 Bad request - File is too large")
        if not self.allows_duplicates and file_name in self.package(name, version):
            raise Refusal(400, "400 Bad request - Duplicate package is not allowed")
        self.add_file(name, version, file_name, request.body)
        return Reply(201, {"message": "201 Created"})

    @route("GET", f"{PROJECT}/packages/generic/([^/]+)/([^/]+)/([^/]+)")
    def _download(self, request, name, version, file_name):
        self._authenticate(request, required=False)
        package = self._find_package(name, version)
        for file in reversed(package.files if package else []):
            if file.name == file_name:
                # Another name for this server stands for the object store.
                store = self.url.replace("127.0.0.1", "localhost")
                return Reply(302, headers={"Location": f"{store}/storage/{file.id}"})
        raise Refusal(404, "404 Not Found")

    @route("GET", r"/storage/(\d+)")
    def _stored_file(self, request, file_id):
        assert "JOB-TOKEN" not in request.headers, "the job's token was sent to another host"
        files = {file.id: file for package in self.packages for file in package.files}
        return Reply(200, files[int(file_id)].content)

    @route("GET", f"{PROJECT}/packages")
    def _list_packages(self, request):
        """`package_name` is a fuzzy search."""
        self._authenticate(request, required=False)
        packages = [
            {"id": each.id, "name": each.name, "version": each.version, "package_type": "generic"}
            for each in self.packages
            if request.query.get("package_name", "") in each.name
            and request.query.get("package_version", each.version) == each.version
        ]
        return self.page_of(request, packages, default=20, most=self.largest_page)

    @route("GET", rf"{PROJECT}/packages/(\d+)/package_files")
    def _list_files(self, request, package_id):
        self._authenticate(request, required=False)
        (package,) = (package for package in self.packages if package.id == int(package_id))
        files = [
            {
                "id": file.id,
                "file_name": file.name,
                "size": len(file.content),
                "file_sha256": hashlib.sha256(file.content).hexdigest(),
            }
            for file in package.files
        ]
        return self.page_of(request, files, default=20, most=self.largest_page)

    # Releases.

    def _describe(self, release):
        links = [{"name": name, "url": url} for name, url in release.links.items()]
        return {
            "tag_name": release.tag,
            "name": release.name,
            "description": release.description,
            "released_at": release.released_at.isoformat(timespec="milliseconds"),
            "assets": {"links": links},
            "_links": {"self": f"{self.url}/acme/demo/-/releases/{release.tag}"},
        }

    def _find_release(self, tag):
        if tag not in self.releases:
            raise Refusal(404, "404 Not Found")
        return self.releases[tag]

    def _validate(self, fields):
        if len(fields.get("description") or "") > self.longest_description:
            raise Refusal(400, "Validation failed: Description is too long")

    def _add_link(self, release, link):
        if link["name"] in release.links or link["url"] in release.links.values():
            raise Refusal(400, {"name": ["has already been taken"]})
        if not link["url"].startswith(("http://", "https://", "ftp://")):
            raise Refusal(400, {"url": ["is blocked: Only allowed schemes are http, https, ftp"]})
        if "+" in link.get("direct_asset_path", ""):
            raise Refusal(400, ["Filepath is in an invalid format"])
        release.links[link["name"]] = link["url"]

    @route("GET", f"{PROJECT}/releases")
    def _list_releases(self, request):
        self._authenticate(request, required=False)
        releases = sorted(self.releases.values(), key=lambda each: each.released_at, reverse=True)
        described = [self._describe(release) for release in releases]
        return self.page_of(request, described, default=20, most=self.largest_page)

    @route("GET", f"{PROJECT}/releases/([^/]+)")
    def _get_release(self, request, tag):
        self._authenticate(request, required=False)
        return Reply(200, self._describe(self._find_release(tag)))

    @route("POST", f"{PROJECT}/releases")
    def _create_release(self, request):
        self._authenticate(request)
        fields = request.json()
        self._validate(fields)
        tag = fields["tag_name"]
        if tag in self.releases:
            raise Refusal(409, "Release already exists")
        if tag not in self.tags and "ref" not in fields:
            raise Refusal(422, "Ref is not specified")
        known = {
            key: fields[key] for key in ("name", "description", "released_at") if key in fields
        }
        release = self.make_release(tag, **known)
        for link in fields.get("assets", {}).get("links", []):
            self._add_link(release, link)
        return Reply(201, self._describe(release))

    @route("PUT", f"{PROJECT}/releases/([^/]+)")
    def _update_release(self, request, tag):
        self._authenticate(request)
        release = self._find_release(tag)
        fields = request.json()
        self._validate(fields)
        release.name = fields.get("name", release.name)
        release.description = fields.get("description", release.description)
        if "released_at" in fields:
            release.released_at = datetime.fromisoformat(fields["released_at"])
        return Reply(200, self._describe(release))

    @route("POST", f"{PROJECT}/releases/([^/]+)/assets/links")
    def _create_link(self, request, tag):
        self._authenticate(request)
        self._add_link(self._find_release(tag), request.json())
        return Reply(201, request.json())

    # Pages.

    @route("GET", "/pages/(.*)")
    def _serve_site(self, request, path):
        """A site that does not exist looks like a private one: both send the visitor to sign in."""
        assert "JOB-TOKEN" not in request.headers, "the job's token was sent to the Pages site"
        if self.site is None or self.pages_are_private:
            return Reply(302, headers={"Location": f"{self.url}/auth?domain=pages"})
        return static_file(self.site, path)

    @route("GET", "/auth")
    def _sign_in(self, request):
        return Reply(200, b"<title>Sign in</title>", {"Content-Type": "text/html"})
