"""Give a project's copy its git history, and find submodules that are not checked out."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import digest_of
from gpuwheel.core.own_files import own_files_digest
from gpuwheel.core.process import CommandError, capture
from gpuwheel.project.metadata import read_metadata
from gpuwheel.project.tables import load_table, save_table

logger = logging.getLogger(__name__)

_SUBMODULE_MODE = "160000"
_NO_HISTORY_TIP = "Commit first, or set `git = false` under [project]."
# These settings decide which files git counts as modified.
_COPIED_SETTINGS = ("core.autocrlf", "core.filemode")


@dataclass(frozen=True)
class CopiedHistory:
    """What git says in a project's copy. It is empty if the copy is no repository."""

    description: str
    """The output of `git describe`."""
    state: dict[str, str]
    """All that a build can learn from git."""


def wants_history(git_setting: bool | None, project: Path) -> bool:
    """Say whether a build gets the git history: as `git` says, or else if its version needs it."""
    if git_setting is None:
        return read_metadata(project).version_from_git
    return git_setting


def git_state(project: Path, commit: str = "HEAD") -> dict[str, str]:
    """Describe the history of a commit, from which a version may be derived.

    The result is empty if the project is not the root of a repository, since its build then gets no
    history. Tags count if they are on the commit or an ancestor, and so does their kind.
    """
    if not (project / ".git").exists():
        return {}
    try:
        commit_id = _git(project, "rev-parse", "--verify", f"{commit}^{{commit}}").strip()
        return {
            "commit": commit_id,
            "tags": _git(project, "for-each-ref", f"--merged={commit_id}", "refs/tags"),
            "branch": _git(project, "rev-parse", "--symbolic-full-name", commit).strip(),
            # A shallow clone has fewer commits to count.
            "shallow": _git(project, "rev-list", "--count", commit_id).strip(),
        }
    except CommandError as error:
        message = f"cannot read the git history: {error.output}"
        raise InputError(message, tip=_NO_HISTORY_TIP, where=Location(project)) from None


def _visible_git_state(copy: Path) -> dict[str, str]:
    """Describe all that a build can learn from the repository that `add_history` gave its copy."""
    return {
        **git_state(copy),
        "refs": _git(copy, "for-each-ref"),
        "status": _git(copy, "status", "--porcelain"),
        # Its length grows with the repository.
        "abbreviation": _git(copy, "rev-parse", "--short", "HEAD"),
    }


def add_history(project: Path, copy: Path, files_digest: str | None = None) -> CopiedHistory:
    """Make the copy a git repository, for a build that takes its version from git.

    Nothing is done if the project is not the root of a repository. Hooks, remotes and credentials
    are not copied. Given the digest of the copy's files, the result is kept for
    `remembered_history`.
    """
    if not (project / ".git").exists():
        logger.debug("Copying no git history, since %s is not the root of a repository", project)
        return CopiedHistory("", {})
    origin = _origin_of_history(project, files_digest) if files_digest else None
    try:
        _clone_into(project, copy)
        missing = [name for name in _git(copy, "ls-files", "-z", "--deleted").split("\0") if name]
        uncopied = _existing(project, missing)
        # This stops git from taking what gpuwheel left out, such as the lock, for deleted.
        names = "".join(f"{name}\0" for name in uncopied)
        _git(copy, "update-index", "--assume-unchanged", "-z", "--stdin", stdin=names)
        description = _git(
            copy, "describe", "--tags", "--long", "--always", "--dirty", "--abbrev=40"
        )
    except CommandError as error:
        raise InputError(
            f"cannot copy the git history: {error.output}",
            tip=_NO_HISTORY_TIP,
            where=Location(project),
        ) from None
    history = CopiedHistory(description.strip(), _visible_git_state(copy))

    # A commit may have been made during the clone.
    if files_digest and origin and origin == _origin_of_history(project, files_digest):
        found = [history.description, history.state, missing, uncopied]
        save_table(_table_key(project), {origin: json.dumps(found)})
    return history


def remembered_history(project: Path, files_digest: str) -> CopiedHistory | None:
    """Return what `add_history` last gave, if neither the files nor the repository have changed."""
    origin = _origin_of_history(project, files_digest)
    found = load_table(_table_key(project)).get(origin) if origin else None
    if not found:
        return None
    description, state, missing, uncopied = json.loads(found)
    if _existing(project, missing) != uncopied:
        return None
    return CopiedHistory(description, state)


def _table_key(project: Path) -> object:
    return ["copied history", str(project)]


def _origin_of_history(project: Path, files_digest: str) -> str | None:
    """Return a digest of all that decides a copy's history, or None if git cannot tell it."""
    try:
        answers = [
            _git(project, "--version"),
            _git(project, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD"),
            # Its length grows with the repository.
            _git(project, "-c", "core.abbrev=auto", "rev-parse", "--short", "HEAD"),
            # A clone gets no other references.
            _git(project, "for-each-ref", "refs/heads", "refs/tags"),
            *(_git(project, "config", "--default=", setting) for setting in _COPIED_SETTINGS),
        ]
        shallow = project / _git(project, "rev-parse", "--git-path", "shallow").strip()
        answers.append(shallow.read_text() if shallow.exists() else "")
    except (CommandError, OSError):
        return None
    return digest_of([own_files_digest(), files_digest, answers])


def _existing(project: Path, names: list[str]) -> list[str]:
    return [name for name in names if (project / name).exists()]


def _git(directory: Path, *arguments: str | Path, stdin: str = "") -> str:
    return capture(["git", *arguments], cwd=directory, stdin=stdin)


def _clone_into(project: Path, copy: Path) -> None:
    """Put a .git directory into the copy, leaving the files that are already there alone."""
    # An ordinary clone needs an empty directory. An empty template means that there are no hooks.
    _git(copy, "clone", "--quiet", "--bare", "--template=", project, copy / ".git")
    _git(copy, "config", "--file=.git/config", "core.bare", "false")
    _git(copy, "config", "--remove-section", "remote.origin")

    for setting in _COPIED_SETTINGS:
        value = _git(project, "config", "--default=", setting).strip()
        if value:
            _git(copy, "config", setting, value)

    _git(copy, "reset", "--quiet")  # A bare clone has no index.


def empty_submodules(project: Path) -> list[str]:
    """Return the paths of the submodules in which nothing is checked out."""
    if not (project / ".gitmodules").exists():
        return []
    try:
        entries = _git(project, "ls-files", "-z", "--stage").split("\0")
    except CommandError:
        return []

    empty = []
    for entry in entries:
        # An entry reads "<mode> <object> <stage>\t<path>".
        details, _, path = entry.partition("\t")
        if details.startswith(f"{_SUBMODULE_MODE} ") and not any((project / path).glob("*")):
            empty.append(path)
    return empty
