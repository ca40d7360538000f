"""One repository on GitHub: its releases, its git remote, its Pages site and its jobs' tokens.

The source is GitHub's REST documentation for releases, release assets and Pages, and its pages on
immutable releases and on GITHUB_TOKEN. The wording of the errors is from users' reports.
"""

import base64
import hashlib
import io
import itertools
import os
import re
import subprocess
import tarfile
import uuid
from dataclasses import dataclass, field
from urllib.parse import quote

from services.identity import IdentityTokens
from services.server import Refusal, Reply, StandIn, route, static_file

REPOSITORY = r"/api/repos/[^/]+/[^/]+"


@dataclass
class Asset:
    id: int
    name: str
    content: bytes
    state: str = "uploaded"


@dataclass
class Release:
    id: int
    tag: str
    name: str = ""
    body: str = ""
    draft: bool = False
    prerelease: bool = False
    immutable: bool = False
    assets: dict[str, Asset] = field(default_factory=dict)


class GitHub(StandIn):
    size_limit = 2 * 1024**3
    """Each asset must be smaller than this."""
    most_assets = 1000
    longest_body = 125_000
    largest_page = 100
    has_digests = True
    """Assets from before mid-2025 have none, and neither do older Enterprise Servers."""

    def __init__(self, directory, *, repository="acme/demo", immutable=False, pages_enabled=True):
        super().__init__(directory)
        self.repository = repository
        self.immutable = immutable
        self.releases = []
        self.latest = None
        """The tag of the latest release."""
        self.permissions = {}
        """The permissions of each token, as under `permissions` in a workflow."""
        self.identities = IdentityTokens()
        self.pages_source = {"branch": "gh-pages", "path": "/"} if pages_enabled else None
        self.pages_build_type = "legacy"
        self.pages_error = None
        """If set, every Pages build fails with this message."""
        self.site = {}
        """The files that Pages serves, by their paths. Only a build changes them."""
        self.git_dir = directory / f"{repository}.git"
        self._builds = []
        self._jobs = {}
        self._ids = itertools.count(1)
        self.git_dir.mkdir(parents=True)
        self.git("init", "-q", "--bare", "--template=", "--initial-branch=main")

    # What a test or a maintainer does.

    @property
    def pages_url(self):
        return f"{self.url}/pages/{self.repository}"

    def git(self, *args):
        command = ["git", f"--git-dir={self.git_dir}", *args]
        return subprocess.run(command, check=True, capture_output=True).stdout

    def commit_of(self, ref):
        try:
            return self.git("rev-parse", "--verify", f"{ref}^{{commit}}").decode().strip()
        except subprocess.CalledProcessError:
            return None

    def push(self, project, tag):
        """Make a tag of a working tree's HEAD, or move the tag there."""
        self.git("fetch", "-q", "--no-tags", project, f"+HEAD:refs/tags/{tag}")

    def token(self, **permissions):
        token = f"ghs_{uuid.uuid4().hex}"
        self.permissions[token] = {key.replace("_", "-"): each for key, each in permissions.items()}
        return token

    def identity_environment(self, token, *, environment=None):
        """Return the variables by which the job that has this token asks for an identity token."""
        request_token = uuid.uuid4().hex
        self._jobs[request_token] = (token, environment)
        return {
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.url}/identity?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": request_token,
        }

    def job_environment(self, tag, *, environment=None, **permissions):
        """Return the variables of a job that runs for a tag, with these permissions."""
        token = self.token(**permissions)
        variables = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": f"{self.url}/api",
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": self.repository,
            "GITHUB_REF_NAME": tag,
            "GITHUB_REF_TYPE": "tag",
            "GITHUB_SHA": self.commit_of(f"refs/tags/{tag}"),
            "GITHUB_TOKEN": token,
        }
        if permissions.get("id_token") == "write":
            variables |= self.identity_environment(token, environment=environment)
        return variables

    def release(self, tag):
        (found,) = (release for release in self.releases if release.tag == tag)
        return found

    def make_release(self, tag, *, files=None, make_latest=True, **fields):
        """Make a release as the release page does."""
        release = Release(next(self._ids), tag, **fields)
        for name, content in (files or {}).items():
            release.assets[name] = Asset(next(self._ids), name, content)
        self.releases.insert(0, release)
        self._settle(release, make_latest, was_draft=True)
        return release

    def build_pages(self):
        """Deploy the source branch. A push with a job's token does not cause this."""
        commit = self.commit_of(f"refs/heads/{self.pages_source['branch']}")
        error = self.pages_error if commit else "The source branch does not exist."
        if not error:
            archive = io.BytesIO(self.git("archive", commit))
            with tarfile.open(fileobj=archive) as tar:
                files = [member for member in tar if member.isfile()]
                self.site = {member.name: tar.extractfile(member).read() for member in files}
        status = "errored" if error else "built"
        url = f"{self.url}/api/repos/{self.repository}/pages/builds/{next(self._ids)}"
        build = {"url": url, "status": status, "commit": commit, "error": {"message": error}}
        self._builds.append(build)

    # Tokens.

    def _permissions_of(self, request):
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if not scheme:
            return {}
        if scheme.lower() == "basic":
            token = base64.b64decode(token).decode().partition(":")[2]
        if token not in self.permissions:
            raise Refusal(401, "Bad credentials")
        return self.permissions[token]

    def _may(self, request, scope, level="write"):
        return self._permissions_of(request).get(scope) in (level, "write")

    def _require(self, request, scope, level="write"):
        if not self._may(request, scope, level):
            raise Refusal(403, "Resource not accessible by integration")

    @route("GET", "/identity")
    def _identity_token(self, request):
        request_token = request.headers.get("Authorization", "").partition(" ")[2]
        token, environment = self._jobs.get(request_token, (None, None))
        if self.permissions.get(token, {}).get("id-token") != "write":
            raise Refusal(401, "This job may not have an identity token")
        audience = request.query.get("audience")
        claims = {"aud": audience, "repository": self.repository, "environment": environment}
        return Reply(200, {"value": self.identities.issue(**claims)})

    # Releases.

    def _describe(self, release):
        path = f"repos/{self.repository}/releases/{release.id}"
        page = f"untagged-{release.id}" if release.draft else quote(release.tag)
        return {
            "id": release.id,
            "url": f"{self.url}/api/{path}",
            "html_url": f"{self.url}/{self.repository}/releases/tag/{page}",
            "assets_url": f"{self.url}/api/{path}/assets",
            "upload_url": f"{self.url}/uploads/{path}/assets{{?name,label}}",
            "tag_name": release.tag,
            "name": release.name or None,
            "body": release.body or None,
            "draft": release.draft,
            "prerelease": release.prerelease,
            "immutable": release.immutable,
        }

    def _visible(self, request):
        sees_drafts = self._may(request, "contents")
        return [release for release in self.releases if sees_drafts or not release.draft]

    def _find(self, request, release_id):
        for release in self._visible(request):
            if release.id == int(release_id):
                return release
        raise Refusal(404, "Not Found")

    def _published(self, tag):
        return [release for release in self.releases if release.tag == tag and not release.draft]

    def _validate(self, fields, release=None):
        if len(fields.get("body") or "") > self.longest_body:
            message = f"body is too long (maximum is {self.longest_body} characters)"
            raise _invalid("Release", "body", "custom", message=message)
        if fields.get("make_latest", "true") not in ("true", "false", "legacy"):
            raise Refusal(422, "Invalid request. For 'properties/make_latest', not a member.")
        tag = fields.get("tag_name", release and release.tag)
        if not tag:
            raise Refusal(422, 'Invalid request. "tag_name" wasn\'t supplied.')
        is_draft = fields.get("draft", release and release.draft)
        if not is_draft and any(other is not release for other in self._published(tag)):
            raise _invalid("Release", "tag_name", "already_exists")
        is_prerelease = fields.get("prerelease", release and release.prerelease)
        if fields.get("make_latest") == "true" and (is_draft or is_prerelease):
            message = "Latest release cannot be draft or prerelease."
            raise _invalid("Release", "make_latest", "custom", message=message)
        if release and release.immutable and is_draft:
            raise Refusal(422, "state cannot be changed when release is immutable")

    def _settle(self, release, make_latest, *, was_draft):
        if was_draft and not release.draft:
            release.immutable = self.immutable
        full = [each.tag for each in self.releases if not each.draft and not each.prerelease]
        if make_latest and release.tag in full:
            self.latest = release.tag
        elif self.latest not in full:
            self.latest = full[0] if full else None

    @route("GET", f"{REPOSITORY}/releases")
    def _list_releases(self, request):
        releases = [self._describe(release) for release in self._visible(request)]
        return self.page_of(request, releases, default=30, most=self.largest_page)

    @route("GET", f"{REPOSITORY}/releases/tags/(.+)")
    def _get_by_tag(self, request, tag):
        for release in self._published(tag):
            return Reply(200, self._describe(release))
        raise Refusal(404, "Not Found")

    @route("GET", f"{REPOSITORY}/releases/latest")
    def _get_latest(self, request):
        return self._get_by_tag(request, self.latest)

    @route("GET", rf"{REPOSITORY}/releases/(\d+)")
    def _get_release(self, request, release_id):
        return Reply(200, self._describe(self._find(request, release_id)))

    @route("POST", f"{REPOSITORY}/releases")
    def _create_release(self, request):
        """Any number of drafts may have one tag."""
        self._require(request, "contents")
        fields = request.json()
        self._validate(fields)
        known = {key: fields[key] for key in _EDITABLE if key in fields}
        make_latest = fields.get("make_latest") != "false"
        release = self.make_release(fields["tag_name"], make_latest=make_latest, **known)
        return Reply(201, self._describe(release))

    @route("PATCH", rf"{REPOSITORY}/releases/(\d+)")
    def _update_release(self, request, release_id):
        self._require(request, "contents")
        release = self._find(request, release_id)
        fields = request.json()
        self._validate(fields, release)
        was_draft = release.draft
        for key in _EDITABLE & fields.keys():
            setattr(release, key, fields[key])
        if was_draft and "tag_name" not in fields:
            # An edit that leaves the tag out is reported to cost a draft its tag.
            release.tag = f"untagged-{release.id}"
        make_latest = fields.get("make_latest", "true" if was_draft else "false") != "false"
        self._settle(release, make_latest, was_draft=was_draft)
        return Reply(200, self._describe(release))

    # Assets.

    def _describe_asset(self, asset):
        has_digest = self.has_digests and asset.state == "uploaded"
        return {
            "id": asset.id,
            "url": f"{self.url}/api/repos/{self.repository}/releases/assets/{asset.id}",
            "name": asset.name,
            "state": asset.state,
            "size": len(asset.content),
            "digest": f"sha256:{hashlib.sha256(asset.content).hexdigest()}" if has_digest else None,
        }

    def _find_asset(self, releases, asset_id):
        for release in releases:
            for asset in release.assets.values():
                if asset.id == int(asset_id):
                    return release, asset
        raise Refusal(404, "Not Found")

    @route("GET", rf"{REPOSITORY}/releases/(\d+)/assets")
    def _list_assets(self, request, release_id):
        assets = self._find(request, release_id).assets.values()
        described = [self._describe_asset(asset) for asset in assets]
        return self.page_of(request, described, default=30, most=self.largest_page)

    @route("POST", r"/uploads/repos/[^/]+/[^/]+/releases/(\d+)/assets")
    def _upload_asset(self, request, release_id):
        self._require(request, "contents")
        release = self._find(request, release_id)
        name = _stored_name(request.query["name"])
        if "Content-Length" not in request.headers:
            raise Refusal(400, "Bad Content-Length")
        if "Content-Type" not in request.headers:
            raise _invalid("ReleaseAsset", "content_type", "missing_field")
        if release.immutable:
            raise Refusal(422, "Cannot upload assets to an immutable release.")
        if name.lower() in map(str.lower, release.assets):
            raise _invalid("ReleaseAsset", "name", "already_exists")
        if not 0 < len(request.body) < self.size_limit:
            message = f"size must be greater than 0 and less than {self.size_limit}"
            raise _invalid("ReleaseAsset", "size", "custom", message=message)
        if len(release.assets) >= self.most_assets:
            message = f"file_count limited to {self.most_assets} assets per release"
            raise _invalid("ReleaseAsset", "file_count", "custom", message=message)
        release.assets[name] = Asset(next(self._ids), name, request.body)
        return Reply(201, self._describe_asset(release.assets[name]))

    def left_by_error(self, request):
        """An upload that ends in 502 may leave an empty asset, which keeps the name taken."""
        upload = re.fullmatch(r"/uploads/.*/(\d+)/assets", request.path)
        if upload:
            name = _stored_name(request.query["name"])
            assets = self._find(request, upload[1]).assets
            assets.setdefault(name, Asset(next(self._ids), name, b"", "starter"))

    @route("DELETE", rf"{REPOSITORY}/releases/assets/(\d+)")
    def _delete_asset(self, request, asset_id):
        self._require(request, "contents")
        release, asset = self._find_asset(self.releases, asset_id)
        if release.immutable:
            raise Refusal(422, "Cannot delete asset from an immutable release")
        del release.assets[asset.name]
        return Reply(204)

    @route("GET", rf"{REPOSITORY}/releases/assets/(\d+)")
    def _get_asset(self, request, asset_id):
        _release, asset = self._find_asset(self._visible(request), asset_id)
        if request.headers.get("Accept") == "application/octet-stream":
            return self._redirect_to(asset)
        return Reply(200, self._describe_asset(asset))

    @route("GET", r"/[^/]+/[^/]+/releases/download/(.+)/([^/]+)")
    def _download(self, request, tag, name):
        for release in self._published(tag):
            if name in release.assets:
                return self._redirect_to(release.assets[name])
        raise Refusal(404, "Not Found")

    def _redirect_to(self, asset):
        if asset.state != "uploaded":
            raise Refusal(404, "Not Found")
        return Reply(302, headers={"Location": f"{self.url}/storage/{asset.id}"})

    @route("GET", r"/storage/(\d+)")
    def _stored_file(self, request, asset_id):
        return Reply(200, self._find_asset(self.releases, asset_id)[1].content)

    # Git.

    @route("GET", f"{REPOSITORY}/commits/(.+)")
    def _get_commit(self, request, ref):
        commit = self.commit_of(ref)
        if not commit:
            raise Refusal(422, f"No commit found for SHA: {ref}")
        if request.headers.get("Accept") == "application/vnd.github.sha":
            return Reply(200, commit.encode())
        return Reply(200, {"sha": commit})

    @route("*", r"/[^/]+/[^/]+?(?:\.git)?/(info/refs|git-upload-pack|git-receive-pack)")
    def _git_over_http(self, request, action):
        if "git-receive-pack" in (action, request.query.get("service")):
            self._require(request, "contents")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.git_dir),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "job",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": f"/{action}",
            "QUERY_STRING": f"service={request.query.get('service', '')}",
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        command = ["git", "http-backend"]
        done = subprocess.run(command, env=variables, input=request.body, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        headers.pop("Content-Length", None)
        return Reply(int(headers.pop("Status", "200")[:3]), body, headers)

    # Pages.

    def _require_site(self, request, level):
        self._require(request, "pages", level)
        if not self.pages_source:
            raise Refusal(404, "Not Found")

    @route("GET", f"{REPOSITORY}/pages")
    def _get_site(self, request):
        self._require_site(request, "read")
        site = {"build_type": self.pages_build_type, "source": self.pages_source}
        return Reply(200, site | {"html_url": f"{self.pages_url}/", "public": True})

    @route("POST", f"{REPOSITORY}/pages")
    def _create_site(self, request):
        """This needs a permission that a workflow cannot give its token."""
        self._require(request, "pages")
        self._require(request, "administration")
        if self.pages_source:
            raise Refusal(409, "GitHub Pages is already enabled.")
        self.pages_source = {"path": "/"} | request.json()["source"]
        return self._get_site(request)

    @route("POST", f"{REPOSITORY}/pages/builds")
    def _request_build(self, request):
        self._require_site(request, "write")
        if self.pages_build_type != "legacy":
            raise Refusal(403, "The repository does not have a GitHub Pages site built this way.")
        self.build_pages()
        self._builds[-1]["polls_left"] = 1
        return Reply(201, {"status": "queued"})

    @route("GET", f"{REPOSITORY}/pages/builds/latest")
    def _latest_build(self, request):
        self._require_site(request, "read")
        if not self._builds:
            raise Refusal(404, "Not Found")
        build = self._builds[-1]
        if build.pop("polls_left", 0):
            return Reply(200, build | {"status": "building", "error": {"message": None}})
        return Reply(200, build)

    @route("GET", r"/pages/[^/]+/[^/]+/(.*)")
    def _serve_site(self, request, path):
        return static_file(self.site, path)


_EDITABLE = {"name", "body", "draft", "prerelease"}


def _invalid(resource, field_name, code, **details):
    error = {"resource": resource, "code": code, "field": field_name, **details}
    return Refusal(422, "Validation Failed", errors=[error])


def _stored_name(name):
    """GitHub turns special characters into dots, and drops the dots at either end."""
    return re.sub(r"[^A-Za-z0-9_+@-]+", ".", name).strip(".")
