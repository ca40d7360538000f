"""Find which files belong to a project, and which commit they come from.

git lists the files where it can. Elsewhere the directory is walked and its .gitignore files are
obeyed, so that a project has the same files with and without a repository. An unpacked sdist is the
exception: its .gitignore often names files that its repository tracks, and that its build needs.
"""

import functools
import logging
import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.project.repository import git_fields, repository_root, resolve_commit
from gpuwheel.project.walking import walk_project

logger = logging.getLogger(__name__)

FileStatuses = Mapping[str, os.stat_result]
"""What `lstat` says of each file and link, by its path in the project, as text with slashes."""


@dataclass(frozen=True)
class Listing:
    """The files of a project."""

    statuses: FileStatuses
    commit: str | None
    """The commit that is checked out, or None if git does not track the project."""
    dirty: bool
    """Whether the files differ from those of that commit."""

    @functools.cached_property
    def files(self) -> tuple[Path, ...]:
        """The files' paths, sorted and relative to the project."""
        return tuple(Path(name) for name in sorted_as_paths(self.statuses))


@dataclass(frozen=True)
class _GitFiles:
    """The files that git does not ignore. There are none outside a repository."""

    tracked: list[str]
    untracked: list[str]

    @property
    def all(self) -> list[str]:
        return self.tracked + self.untracked


def list_project(
    directory: Path, leave_out: Collection[Path] = (), *, use_cache: bool = False
) -> Listing:
    """List a project's tracked and untracked files.

    Ignored files, virtual environments and everything under the paths in `leave_out` are omitted.
    With `use_cache`, what .gitignore files have said of a name before is not worked out again.
    """
    excluded = _excluded_paths(directory, leave_out)
    known_to_git = _git_files(directory)
    statuses = dict(_expand(directory, known_to_git.all, excluded, use_cache))
    if not known_to_git.all:
        logger.debug("git lists no files in %s, so the directory was walked", directory)
        return Listing(statuses, commit=None, dirty=False)

    commit = resolve_commit(directory, "HEAD")
    if commit is None:
        logger.debug("The repository of %s has no commit to compare with", directory)
        return Listing(statuses, commit=None, dirty=False)
    edited = git_fields(directory, "diff", "-z", "--name-only", "--relative", "HEAD", "--")
    changed = _without(excluded, edited + known_to_git.untracked)
    return Listing(statuses, commit, dirty=bool(changed))


def list_file_statuses(
    directory: Path, leave_out: Collection[Path] = (), *, use_cache: bool = False
) -> FileStatuses:
    """Return the files that `list_project` lists, without asking git what has changed."""
    excluded = _excluded_paths(directory, leave_out)
    return dict(_expand(directory, _git_files(directory).all, excluded, use_cache))


def sorted_as_paths(names: Iterable[str]) -> list[str]:
    """Sort paths as pathlib does, part by part, but without the cost of making a Path of each."""
    if os.name == "nt":
        return sorted(names, key=lambda name: name.lower().replace("/", "\0"))
    return sorted(names, key=lambda name: name.replace("/", "\0"))


def _excluded_paths(directory: Path, leave_out: Collection[Path]) -> set[str]:
    """Return the paths to omit that lie inside the project, relative to it."""
    virtual_environments = [marker.parent for marker in directory.glob("*/pyvenv.cfg")]
    resolved = [path.resolve() for path in [*leave_out, *virtual_environments]]
    return {
        path.relative_to(directory).as_posix() for path in resolved if directory in path.parents
    }


def _without(excluded: set[str], names: Iterable[str]) -> list[str]:
    directories = tuple(f"{name}/" for name in excluded)
    # Most of the excluded paths lie in another of them, the wheelhouse.
    outermost = tuple(each for each in directories if not each[:-1].startswith(directories))
    return [name for name in names if name not in excluded and not name.startswith(outermost)]


def _git_files(directory: Path) -> _GitFiles:
    """Ask git for the files that it does not ignore, and raise GitError if it cannot answer.

    There are none if the directory is outside a repository or ignored by it.
    """
    files = _GitFiles(tracked=[], untracked=[])
    if repository_root(directory) is None:
        return files
    options = ("-z", "-t", "--cached", "--others", "--exclude-standard")
    for entry in git_fields(directory, "ls-files", *options):
        # An entry reads "<tag> <path>", and the tag of an untracked file is "?".
        name = entry[2:].rstrip("/")
        if name != ".":
            names = files.untracked if entry[0] == "?" else files.tracked
            names.append(name)
    return files


def _expand(
    directory: Path, known_to_git: list[str], excluded: set[str], use_cache: bool
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the files that exist, with those of submodules, from git's list or else from a walk."""
    names = known_to_git or walk_project(directory, use_cache=use_cache)
    prefix = f"{directory}/"
    for name in _without(excluded, names):
        try:
            status = os.lstat(prefix + name)
        except (FileNotFoundError, NotADirectoryError):
            continue  # git still lists a file that has been deleted.
        mode = status.st_mode
        if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield name, status
        elif stat.S_ISDIR(mode):
            # git lists a submodule or a nested repository as a single entry.
            inner = directory / name
            top = f"{name}/"
            within = {each.removeprefix(top) for each in excluded if each.startswith(top)}
            for path, status in _expand(inner, _git_files(inner).all, within, use_cache):
                yield top + path, status
