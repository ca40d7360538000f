"""Find where a project is published, and from which URL its release comes.

Nothing here uses the network, so whatever is derived is reported as unchecked.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from gpuwheel.core.errors import InputError
from gpuwheel.distros.sources.project_copy import ProjectCopy
from gpuwheel.distros.sources.source import SourceArchive, written_suffix
from gpuwheel.distros.sources.versions import (
    COMMIT_SYMBOL,
    VERSION_SYMBOL,
    UpstreamVersion,
    VersionedText,
    letters_of,
    parse_archive_name,
)

VERSION_PLACEHOLDER = re.compile(r"\{\{\s*version\s*\}\}")
"""What stands for the version in `source` under [recipe]."""


@dataclass(frozen=True)
class _Forge:
    host: str
    tag_archive: str
    commit_archive: str
    """The paths of its archives below a repository, without the suffix."""
    suffixes: tuple[str, ...] = (".tar.gz", ".zip")


# The names are those of Gentoo's remote-id.
_FORGES = {
    "github": _Forge("github.com", "archive/refs/tags/{tag}", "archive/{commit}"),
    "gitlab": _Forge(
        "gitlab.com",
        "-/archive/{tag}/{name}-{tag}",
        "-/archive/{commit}/{name}-{commit}",
        (".tar.gz", ".tar.bz2", ".zip"),
    ),
    "codeberg": _Forge("codeberg.org", "archive/{tag}", "archive/{commit}"),
    "bitbucket": _Forge("bitbucket.org", "", "", ()),
}
_REPOSITORY_URL = re.compile(
    r"(?:https?://(?:www\.)?|git@)(?P<host>[a-z.]+)[/:]"
    r"(?P<path>[\w.-]+/[\w.-]*[\w-])(?P<rest>[\w./-]*)",
    re.ASCII,
)
_NOT_OWNERS = ("sponsors", "orgs", "users", "user-attachments", "apps", "topics")
_TAG_IN_URL = re.compile(
    r"/(?:archive(?:/refs/tags)?|releases/(?:tag|download)|tree|blob|compare)/"
    r"(?P<prefix>[A-Za-z_-]*)[0-9]+\.[0-9]"
)
_TAG_FILTER = re.compile(
    r"""(?m)^\s*tags:\s*(?:-\s*|\[\s*)?["']?(?P<prefix>v?)(?:\*\.|\[0-9|(?<=v)\*)"""
)
# PyPI and its mirrors keep a file under its hash, and answer to a path without it too.
_PYPI_PATH = re.compile(
    r"/packages/(?:source/[^/]/[^/]+|[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60})/(?P<file>[^/]+)$"
)
_DOCUMENTS = ("README*", "CHANGE*", "NEWS*", "RELEASE*", "CITATION*", "CONTRIBUTING*")


@dataclass(frozen=True, kw_only=True)
class Upstream:
    """Where a project is published. Whatever is not known is empty."""

    pypi: str = ""
    """Its name on PyPI, if the archive is an sdist."""
    from_pypi: bool = False
    """Whether the archive is taken to be the one on PyPI."""
    pypi_file_name: str = ""
    """The project's name as the sdist's file has it, such as torch_scatter."""
    forge: str = ""
    """One of github, gitlab, codeberg and bitbucket."""
    repository: str = ""
    """The repository on that forge, as owner/name."""
    tag: VersionedText = field(default_factory=VersionedText)
    """The tag of this release."""
    tag_prefix: str = ""
    """What the project's tags have before the version, such as "v"."""
    is_tag_assumed: bool = False
    """Whether nothing showed if the tags start with a v, which GitHub drops from an archive."""

    @property
    def repository_url(self) -> str:
        return f"https://{_FORGES[self.forge].host}/{self.repository}" if self.forge else ""

    @property
    def issues_url(self) -> str:
        path = "-/issues" if self.forge == "gitlab" else "issues"
        return f"{self.repository_url}/{path}" if self.forge else ""


@dataclass(frozen=True)
class ForgeRepository:
    """A repository, and the forge that has it."""

    forge: str
    path: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def find_repository(
    urls: Iterable[str], names: Iterable[str], files: ProjectCopy
) -> ForgeRepository | None:
    """Choose among the project's stated URLs or, failing those, the links in its documents.

    Documents link to many projects, so a link counts only if its repository has one of `names`.
    """
    folded = {letters_of(name) for name in names}
    stated = [repository for url in urls for repository, _ in _links(url)]
    linked = Counter(repository for repository, _ in _links(files.texts_matching(*_DOCUMENTS)))
    for repository in [*stated, *(repository for repository, _ in linked.most_common())]:
        if letters_of(repository.name) in folded:
            return repository
    return next(iter(stated), None)


def find_tag_prefix(
    repository: ForgeRepository,
    version: UpstreamVersion,
    release: SourceArchive | None,
    typed_url: str,
    files: ProjectCopy,
) -> str | None:
    """Say what the project's tags have before the version, or None if nothing shows it."""
    url = VERSION_PLACEHOLDER.sub("0.0", with_tag_prefix(typed_url, version.prefix))
    in_url = _TAG_IN_URL.search(url.replace(version.text, "0.0"))
    if in_url:
        return in_url["prefix"]
    if release:
        before = rf"(?:{re.escape(repository.name)}-)?(?P<prefix>[A-Za-z_-]*?)"
        in_top = re.fullmatch(before + re.escape(version.text), release.top, re.IGNORECASE)
        is_of_repository = release.top.lower().startswith(f"{repository.name.lower()}-")
        if in_top and is_of_repository and (in_top["prefix"] or repository.forge == "gitlab"):
            return in_top["prefix"]
        if release.stem in (version.text, f"v{version.text}"):
            return release.stem.removesuffix(version.text)
    if version.prefix:
        return version.prefix

    seen: Counter[str] = Counter()
    for linked, rest in _links(files.texts_matching(*_DOCUMENTS)):
        match = _TAG_IN_URL.match(rest)
        if match and linked.name == repository.name and match["prefix"] in ("", "v"):
            seen[match["prefix"]] += 1
    seen.update(_TAG_FILTER.findall(files.texts_matching(".github/workflows/*.y*ml")))
    return seen.most_common(1)[0][0] if seen else None


def is_pypi_url(url: str) -> bool:
    return bool(_PYPI_PATH.search(url))


def with_tag_prefix(url: str, prefix: str) -> str:
    """Let {{ version }} stand for a whole tag such as b4938, unless the URL has the prefix."""
    if not prefix or re.search(re.escape(prefix) + VERSION_PLACEHOLDER.pattern, url):
        return url
    return VERSION_PLACEHOLDER.sub(lambda match: prefix + match[0], url)


def typed_source(url: str, version: UpstreamVersion, commit: str, project: str) -> VersionedText:
    """Turn `source` under [recipe] into a pattern, whether it has {{ version }} or the number.

    Raise InputError if it names another version, since the recipe would fetch another archive.
    """
    literal = VERSION_PLACEHOLDER.sub(lambda _: version.text, url)
    on_pypi = _PYPI_PATH.search(literal)
    if on_pypi and "/source/" not in on_pypi[0]:
        # A path with a hash cannot follow the version.
        stable = f"/packages/source/{project[0]}/{project}/{on_pypi['file']}"
        literal = literal[: on_pypi.start()] + stable

    # The host, and the owner and name of a repository, may hold digits of their own.
    parts = urlsplit(literal)
    fixed = len(f"{parts.scheme}://{parts.netloc}")
    repository = _REPOSITORY_URL.match(literal)
    if repository and any(repository["host"] == forge.host for forge in _FORGES.values()):
        fixed = repository.end("path")
    pattern = literal[:fixed] + VersionedText.find(literal[fixed:], version.text, commit).pattern
    if VERSION_PLACEHOLDER.search(url) and literal == VERSION_PLACEHOLDER.sub(version.text, url):
        pattern = VERSION_PLACEHOLDER.sub(VERSION_SYMBOL, url)

    source = VersionedText(pattern, version.text, commit)
    if not source.has_version and not source.has_commit:
        _refuse_other_release(literal, version, commit, project)
    return source


def derived_source(upstream: Upstream, release: SourceArchive, commit: str) -> VersionedText:
    """Return the URL at which the forge has this archive, unless it cannot be the forge's."""
    forge = _FORGES.get(upstream.forge)
    if forge is None or release.suffix not in forge.suffixes:
        return VersionedText()
    name = upstream.repository.rpartition("/")[2]
    reference = commit or str(upstream.tag)
    tops = {
        "github": f"{name}-{re.sub(r'^v(?=[0-9])', '', reference)}",
        "gitlab": f"{name}-{reference}",
        "codeberg": name,
    }
    if not reference or release.top.lower() != tops[upstream.forge].lower():
        return VersionedText()
    template = forge.commit_archive if commit else forge.tag_archive
    path = template.format(name=name, tag=upstream.tag.pattern, commit=COMMIT_SYMBOL)
    pattern = f"{upstream.repository_url}/{path}{release.suffix}"
    return VersionedText(pattern, upstream.tag.version, commit)


def _refuse_other_release(url: str, version: UpstreamVersion, commit: str, project: str) -> None:
    file_name = urlsplit(url).path.rpartition("/")[2]
    try:
        named = parse_archive_name(file_name.removesuffix(written_suffix(file_name)), project)
    except InputError:
        return  # Such a URL does not end in the file's name.
    is_other_version = named.version and not commit and not named.version.is_same_release(version)
    is_other_commit = named.commit and commit and not commit.startswith(named.commit)
    if is_other_version or is_other_commit:
        raise InputError(
            f"`source` under [recipe] names {named.version or named.commit}, "
            f"but the archive holds {commit or version}",
            tip="Correct it. With {{ version }} in the URL, it follows each new release.",
        )


def _links(text: str) -> list[tuple[ForgeRepository, str]]:
    """List the repositories that a text links to, each with the rest of the link's path."""
    forges = {forge.host: name for name, forge in _FORGES.items()}
    links = []
    for match in _REPOSITORY_URL.finditer(text):
        forge = forges.get(match["host"])
        path = match["path"]
        rest = match["rest"]
        if forge == "gitlab":
            # Its groups nest, and /-/ ends the repository's path.
            whole = re.split(r"/(?:-|issues|tree|blob|wikis|badges|raw)(?:/|$)", path + rest)[0]
            rest = (path + rest).removeprefix(whole).removeprefix("/-")
            path = whole.rstrip("./")
        if forge and "/" in path and path.partition("/")[0] not in _NOT_OWNERS:
            links.append((ForgeRepository(forge, path.removesuffix(".git")), rest))
    return links
