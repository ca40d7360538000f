"""Say what a pipeline passes to pip, so that its jobs get the gpuwheel that wrote it.

pip and uv record where a package came from, in the direct_url.json of its metadata. A package from
an index has no such file.
"""

import json
import logging
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from pydantic import BaseModel, ValidationError

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.repository import GitError, git, repository_root

logger = logging.getLogger(__name__)

_NAME = "gpuwheel"
_CACHE_EXTRA = "shared-cache"
_CACHE_VARIABLE = "GPUWHEEL_COMPILE_CACHE"
_REQUIREMENT_LINE = re.compile(r'^  GPUWHEEL: ("(?:[^"\\]|\\.)*")$', re.MULTILINE)
_PINS_A_VERSION = re.compile(rf"{_NAME}==\S+")
_SCP_LIKE_ADDRESS = re.compile(r"(?P<host>(?:[^@/:]+@)?[^@/:]{2,}):(?!//)(?P<path>.+)")
_THIS_MACHINE = re.compile(r"(.*\.)?localhost|127\.[0-9.]+|::1")
# The name of the account that git servers share among their users is no secret.
_SHARED_SSH_USER = "git"
_SET_INSTALL = 'Set `install` under [ci] to a pinned requirement, or to "git+<URL>@<commit>".'


class _VcsInfo(BaseModel):
    vcs: str
    commit_id: str


class _ArchiveInfo(BaseModel):
    hashes: dict[str, str] = {}
    hash: str = ""
    """The older form, as in "sha256=1f2e"."""


class _DirectUrl(BaseModel):
    """A direct_url.json. With neither `vcs_info` nor `archive_info`, the URL is a directory's."""

    url: str
    subdirectory: str = ""
    vcs_info: _VcsInfo | None = None
    archive_info: _ArchiveInfo | None = None


@dataclass(frozen=True)
class InstallPin:
    """One argument of `pip install` that gives the running gpuwheel."""

    requirement: str
    doubts: tuple[str, ...] = ()
    """Why a runner may get nothing by it, or something else, in clauses that follow "but"."""


def requirement_for_pipeline(
    matrix: Matrix, *, present: str | None = None
) -> tuple[str, list[Finding]]:
    """Return `[ci] install`, or else a pin of the running gpuwheel, and any warning about that.

    The working directory must be the top of the repository. A check of an existing pipeline gives
    its requirement as `present`. That stands unless it names another version, since two machines
    may have one gpuwheel from different places.
    """
    where = Location(matrix.path)
    needs_extra = _uses_shared_cache(matrix)
    if matrix.ci.install:
        if not needs_extra or _CACHE_EXTRA in matrix.ci.install.replace("_", "-"):
            return matrix.ci.install, []
        message = f"A compile cache at a URL needs gpuwheel[{_CACHE_EXTRA}]. Add that to `install`."
        return matrix.ci.install, [Finding("warning", "ci-setup", message, where=where)]

    pin = _choose_pin(present, where)
    requirement = _with_cache_extra(pin.requirement) if needs_extra else pin.requirement
    logger.debug("The pipeline installs %s", requirement)
    if not pin.doubts:
        return requirement, []
    message = f"The pipeline installs `{requirement}`, but {', and '.join(pin.doubts)}."
    warning = Finding("warning", "install-unportable", f"{message} {_SET_INSTALL}", where=where)
    return requirement, [warning]


def _choose_pin(present: str | None, where: Location) -> InstallPin:
    try:
        distribution = metadata.distribution(_NAME)
    except metadata.PackageNotFoundError:
        distribution = None

    if present:
        plain = present.replace(f"[{_CACHE_EXTRA}]", "")
        if distribution and _PINS_A_VERSION.fullmatch(plain):
            return InstallPin(f"{_NAME}=={distribution.version}")
        return InstallPin(plain)
    if distribution is None:
        message = "the pipeline cannot pin this gpuwheel, which runs without being installed"
        raise InputError(message, tip=_SET_INSTALL, where=where)
    return pin_of(distribution, Path.cwd().resolve())


def _uses_shared_cache(matrix: Matrix) -> bool:
    """Say whether the jobs get a compile cache at a URL. A secret's value cannot be looked at."""
    return _CACHE_VARIABLE in matrix.ci.secrets or "://" in matrix.ci.env.get(_CACHE_VARIABLE, "")


def _with_cache_extra(requirement: str) -> str:
    """Add the extra, which follows a package's name, or else a whole path."""
    if requirement.startswith(_NAME):
        return f"{_NAME}[{_CACHE_EXTRA}]{requirement.removeprefix(_NAME)}"
    return f"{requirement}[{_CACHE_EXTRA}]"


def requirement_in(pipeline: str) -> str | None:
    """Return what the text of a generated pipeline installs. GitLab's `$$` is read as `$`."""
    line = _REQUIREMENT_LINE.search(pipeline)
    try:
        return str(json.loads(line[1])).replace("$$", "$") if line else None
    except ValueError:
        return None


def pin_of(distribution: metadata.Distribution, top: Path) -> InstallPin:
    """Pin an installed distribution for jobs that start in a checkout of the repository `top`."""
    by_version = f"{_NAME}=={distribution.version}"
    recorded = distribution.read_text("direct_url.json")
    if recorded is None:
        return InstallPin(by_version)
    try:
        origin = _DirectUrl.model_validate_json(recorded)
        address = urlsplit(origin.url)
    except (ValidationError, ValueError):
        return InstallPin(by_version, ("the installer's record of its origin is damaged",))

    if address.scheme != "file":
        return _pin_of_url(origin)
    host = f"//{address.netloc}" if address.netloc not in ("", "localhost") else ""
    path = Path(url2pathname(host + address.path)).resolve()
    pin = None
    if origin.vcs_info:
        pin = _pin_of_clone(path, origin.vcs_info.commit_id, origin.subdirectory)
    elif path.is_relative_to(top) and not (origin.archive_info and origin.subdirectory):
        pin = _pin_of_path(path / origin.subdirectory, top)
    elif not origin.archive_info:
        pin = _pin_of_working_tree(path / origin.subdirectory)
    if pin:
        return pin
    doubt = (
        f"this gpuwheel came from {path}, which a runner does not have, "
        "so the runner's package index must have that version"
    )
    return InstallPin(by_version, (doubt,))


def _pin_of_url(origin: _DirectUrl) -> InstallPin:
    """Pin a commit of a repository, or an archive with its hash, leaving out what may be secret."""
    address = urlsplit(origin.url)
    credentials, _, host = address.netloc.rpartition("@")
    doubts = []
    is_ssh = "ssh" in address.scheme
    if is_ssh:
        doubts.append("a runner needs an SSH key for that")
    if is_ssh and credentials == _SHARED_SSH_USER:
        host = address.netloc
    elif credentials or address.query:
        doubts.append("the URL's credentials or query were left out, and a runner may need them")
    if _THIS_MACHINE.fullmatch(address.hostname or ""):
        doubts.append("that server is on this machine")

    url = f"{address.scheme}://{host}{address.path}"
    fragments = []
    if origin.vcs_info:
        url = f"{origin.vcs_info.vcs}+{url}@{origin.vcs_info.commit_id}"
    elif digest := _digest_of_archive(origin):
        fragments.append(digest)
    elif not address.path.endswith(".whl"):
        doubts.append("the installer recorded no hash, so that archive may change")
    if origin.subdirectory:
        fragments.append(f"subdirectory={quote(origin.subdirectory)}")
    if fragments:
        url += "#" + "&".join(fragments)
    return InstallPin(f"{_NAME} @ {url}", tuple(doubts))


def _digest_of_archive(origin: _DirectUrl) -> str:
    """Return an archive's hash as a URL's fragment has it, if the installer recorded one."""
    archive = origin.archive_info or _ArchiveInfo()
    if "sha256" in archive.hashes:
        return f"sha256={archive.hashes['sha256']}"
    return archive.hash


def _pin_of_path(path: Path, top: Path) -> InstallPin | None:
    """Name a directory or an archive in the repository, unless a fresh checkout would lack it."""
    if not path.exists():
        return None
    relative = path.relative_to(top).as_posix()
    if relative == ".":
        return InstallPin(".")
    # Without the dot, pip would take a directory's name for a package's.
    requirement = f"./{relative}"
    if not repository_root(top) or git(top, "ls-files", "--", f":(literal){relative}"):
        return InstallPin(requirement)

    clone = repository_root(path if path.is_dir() else path.parent)
    if clone and clone != repository_root(top):
        submodule = clone.relative_to(top).as_posix()
        if git(top, "ls-files", "--", f":(literal){submodule}"):
            return InstallPin(requirement)
        return _pin_of_working_tree(path) if path.is_dir() else None
    return InstallPin(requirement, ("git does not track that, so a runner's checkout lacks it",))


def _pin_of_working_tree(directory: Path) -> InstallPin | None:
    """Pin the commit that is checked out in a directory, at the repository's remote."""
    clone = repository_root(directory) if directory.is_dir() else None
    if not clone:
        return None
    try:
        if not git(directory, "ls-files", "--", "pyproject.toml"):
            return None
        commit = git(clone, "rev-parse", "HEAD").strip()
        has_changes = git(directory, "status", "--porcelain", "--untracked-files=no", "--", ".")
    except GitError as error:
        logger.debug("git cannot tell the commit of %s: %s", directory, error)
        return None
    subdirectory = "" if directory == clone else directory.relative_to(clone).as_posix()
    pin = _pin_of_clone(clone, commit, subdirectory)
    if pin and has_changes:
        doubt = f"{directory} has changes that this commit lacks"
        return InstallPin(pin.requirement, (*pin.doubts, doubt))
    return pin


def _pin_of_clone(clone: Path, commit: str, subdirectory: str) -> InstallPin | None:
    """Pin a commit of a repository on this machine, at a remote that has it if there is one."""
    if not clone.is_dir():
        return None
    try:
        names = sorted(git(clone, "remote").split(), key=lambda name: name != "origin")
        # `git remote get-url` would apply the user's own rewriting rules, which may add a token.
        urls = {name: _remote_url(git(clone, "config", f"remote.{name}.url")) for name in names}
        branches = git(clone, "for-each-ref", "--format=%(refname)", f"--contains={commit}").split()
    except GitError as error:
        logger.debug("git cannot tell the remotes of %s: %s", clone, error)
        return None
    remotes = [name for name in names if urls[name]]
    if not remotes:
        return None
    having_it = [
        name
        for name in remotes
        if any(branch.startswith(f"refs/remotes/{name}/") for branch in branches)
    ]
    vcs_info = _VcsInfo(vcs="git", commit_id=commit)
    url = urls[(having_it or remotes)[0]]
    pin = _pin_of_url(_DirectUrl(url=url, subdirectory=subdirectory, vcs_info=vcs_info))
    if having_it:
        return pin
    return InstallPin(pin.requirement, (*pin.doubts, "that commit has not been pushed"))


def _remote_url(address: str) -> str:
    """Write the address of a git remote as a URL. It is empty for a directory on this machine."""
    address = address.strip()
    if re.match(r"(https?|ssh|git)://", address):
        return address
    scp_like = _SCP_LIKE_ADDRESS.fullmatch(address)
    return f"ssh://{scp_like['host']}/{scp_like['path'].lstrip('/')}" if scp_like else ""
