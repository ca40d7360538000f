"""Find which files belong to a project, and which commit they come from.

git lists the files where it can. Elsewhere the directory is walked and its .gitignore files are
obeyed, so that a project has the same files with and without a repository. An unpacked sdist is the
exception: its .gitignore often names files that its repository tracks, and that its build needs.
"""

import logging
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from gpuwheel.project.repository import git_fields, repository_root, resolve_commit

logger = logging.getLogger(__name__)

_NEVER_SOURCE = {".git", ".hg", ".nox", ".tox", "__pycache__"}
_OUTPUTS_OF_A_BUILD = {"build", "dist", "_skbuild"}


@dataclass(frozen=True)
class Listing:
    """The files of a project."""

    files: tuple[Path, ...]
    """Their paths, sorted and relative to the project."""
    commit: str | None
    """The commit that is checked out, or None if git does not track the project."""
    dirty: bool
    """Whether the files differ from those of that commit."""


def list_project(directory: Path, leave_out: Collection[Path] = ()) -> Listing:
    """List a project's tracked and untracked files.

    Ignored files, virtual environments and everything under the paths in `leave_out` are omitted.
    """
    excluded = _excluded_paths(directory, leave_out)
    known_to_git = _git_files(directory)
    names = _without(excluded, _expand(directory, known_to_git))
    files = tuple(sorted(Path(name) for name in names))
    if not known_to_git:
        logger.debug("git lists no files in %s, so the directory was walked", directory)
        return Listing(files, commit=None, dirty=False)

    commit = resolve_commit(directory, "HEAD")
    if commit is None:
        logger.debug("The repository of %s has no commit to compare with", directory)
        return Listing(files, commit=None, dirty=False)
    changed = git_fields(directory, "diff", "-z", "--name-only", "--relative", "HEAD", "--")
    changed += git_fields(directory, "ls-files", "-z", "--others", "--exclude-standard")
    changed_files = _without(excluded, (name.rstrip("/") for name in changed))
    return Listing(files, commit, dirty=bool(changed_files))


def list_file_names(directory: Path, leave_out: Collection[Path] = ()) -> list[str]:
    """Return the sorted paths of the files that `list_project` lists, as text with slashes.

    This is several times faster on a large tree, since it does not ask git what has changed.
    """
    excluded = _excluded_paths(directory, leave_out)
    return _without(excluded, _expand(directory, _git_files(directory)))


def _excluded_paths(directory: Path, leave_out: Collection[Path]) -> set[str]:
    """Return the paths to omit that lie inside the project, relative to it."""
    virtual_environments = [marker.parent for marker in directory.glob("*/pyvenv.cfg")]
    resolved = [path.resolve() for path in [*leave_out, *virtual_environments]]
    return {
        path.relative_to(directory).as_posix() for path in resolved if directory in path.parents
    }


def _without(excluded: set[str], names: Iterable[str]) -> list[str]:
    directories = tuple(f"{name}/" for name in excluded)
    return sorted({name for name in names if not name.startswith(directories)} - excluded)


def _git_files(directory: Path) -> list[str]:
    """Ask git for the files that it does not ignore, and raise GitError if it cannot answer.

    The list is empty if the directory is outside a repository or ignored by it.
    """
    if repository_root(directory) is None:
        return []
    names = git_fields(directory, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [name.rstrip("/") for name in names if name != "./"]


def _expand(directory: Path, known_to_git: list[str]) -> Iterator[str]:
    """Yield the files that exist, with those of submodules, from git's list or else from a walk."""
    names: Iterable[str] = known_to_git
    if not known_to_git:
        is_sdist = (directory / "PKG-INFO").is_file()
        names = _walk_sdist(directory, "") if is_sdist else _walk(directory, "", [])
    for name in names:
        try:
            mode = os.lstat(f"{directory}/{name}").st_mode
        except (FileNotFoundError, NotADirectoryError):
            continue  # git still lists a file that has been deleted.
        if stat.S_ISLNK(mode) or stat.S_ISREG(mode):
            yield name
        elif stat.S_ISDIR(mode):
            # git lists a submodule or a nested repository as a single entry.
            for inner in _expand(directory / name, _git_files(directory / name)):
                yield f"{name}/{inner}"


def _walk_sdist(directory: Path, prefix: str) -> Iterator[str]:
    """Yield every file of an unpacked sdist, but for what tools have added since.

    `prefix` is the directory's path within the sdist, with a final slash unless it is the top.
    """
    gitignore = directory / ".gitignore"
    # Tools mark their own directories so, as gpuwheel does a wheelhouse.
    if prefix and gitignore.is_file() and gitignore.read_bytes().split()[-1:] == [b"*"]:
        return
    for entry in list(os.scandir(directory)):
        if entry.name in _NEVER_SOURCE:
            continue
        if not entry.is_dir(follow_symlinks=False):
            yield prefix + entry.name
        elif prefix or entry.name not in _OUTPUTS_OF_A_BUILD:
            yield from _walk_sdist(directory / entry.name, f"{prefix}{entry.name}/")


@dataclass(frozen=True)
class _IgnoreFile:
    """The patterns of one .gitignore, and the directory that they are relative to."""

    prefix: str
    patterns: GitIgnoreSpec


def _walk(directory: Path, prefix: str, ignore_files: list[_IgnoreFile]) -> Iterator[str]:
    """Yield the files under a directory that git would not ignore, each with the prefix."""
    gitignore = directory / ".gitignore"
    if gitignore.is_file():
        lines = gitignore.read_text("utf-8-sig", errors="replace").splitlines()
        ignore_files = [_IgnoreFile(prefix, GitIgnoreSpec.from_lines(lines)), *ignore_files]

    for entry in list(os.scandir(directory)):
        is_directory = entry.is_dir(follow_symlinks=False)
        name = f"{prefix}{entry.name}/" if is_directory else prefix + entry.name
        if entry.name in _NEVER_SOURCE or _is_ignored(name, ignore_files):
            continue
        if is_directory:
            yield from _walk(directory / entry.name, name, ignore_files)
        else:
            yield name


def _is_ignored(name: str, ignore_files: list[_IgnoreFile]) -> bool:
    """Let the nearest .gitignore that has a pattern for the path decide."""
    for ignore_file in ignore_files:
        ignored = ignore_file.patterns.check_file(name.removeprefix(ignore_file.prefix)).include
        if ignored is not None:
            return ignored
    return False
