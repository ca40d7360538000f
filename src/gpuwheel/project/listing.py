"""Find which files belong to a project, and which commit they come from.

git lists the files where it can. Elsewhere the directory is walked and its .gitignore files are
obeyed, so that a project has the same files with and without a repository. An unpacked sdist is the
exception: its .gitignore often names files that its repository tracks, and that its build needs.
"""

import logging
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
    files = _without(excluded, _expand(directory, known_to_git))
    if not known_to_git:
        logger.debug("git lists no files in %s, so the directory was walked", directory)
        return Listing(files, commit=None, dirty=False)

    commit = resolve_commit(directory, "HEAD")
    if commit is None:
        logger.debug("The repository of %s has no commit to compare with", directory)
        return Listing(files, commit=None, dirty=False)
    changed = git_fields(directory, "diff", "-z", "--name-only", "--relative", "HEAD", "--")
    changed += git_fields(directory, "ls-files", "-z", "--others", "--exclude-standard")
    changed_files = _without(excluded, map(Path, changed))
    return Listing(files, commit, dirty=bool(changed_files))


def _excluded_paths(directory: Path, leave_out: Collection[Path]) -> set[Path]:
    """Return the paths to omit that lie inside the project, relative to it."""
    virtual_environments = [marker.parent for marker in directory.glob("*/pyvenv.cfg")]
    resolved = [path.resolve() for path in [*leave_out, *virtual_environments]]
    return {path.relative_to(directory) for path in resolved if directory in path.parents}


def _without(excluded: set[Path], files: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(sorted({file for file in files if not _is_at_or_under(file, excluded)}))


def _is_at_or_under(file: Path, paths: set[Path]) -> bool:
    return file in paths or not paths.isdisjoint(file.parents)


def _git_files(directory: Path) -> list[Path]:
    """Ask git for the files that it does not ignore, and raise GitError if it cannot answer.

    The list is empty if the directory is outside a repository or ignored by it.
    """
    if repository_root(directory) is None:
        return []
    names = git_fields(directory, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [Path(name) for name in names if name != "./"]


def _expand(directory: Path, known_to_git: list[Path]) -> Iterator[Path]:
    """Yield the files that exist, with those of submodules, from git's list or else from a walk."""
    names: Iterable[Path] = known_to_git
    if not known_to_git:
        is_sdist = (directory / "PKG-INFO").is_file()
        names = _walk_sdist(directory, directory) if is_sdist else _walk(directory, directory, [])
    for name in names:
        path = directory / name
        if path.is_symlink() or path.is_file():
            yield name
        elif path.is_dir():
            # git lists a submodule or a nested repository as a single entry.
            for inner in _expand(path, _git_files(path)):
                yield name / inner


def _walk_sdist(root: Path, directory: Path) -> Iterator[Path]:
    """Yield every file of an unpacked sdist, but for what tools have added since."""
    gitignore = directory / ".gitignore"
    # Tools mark their own directories so, as gpuwheel does a wheelhouse.
    if directory != root and gitignore.is_file() and gitignore.read_bytes().split()[-1:] == [b"*"]:
        return
    for path in directory.iterdir():
        if path.name in _NEVER_SOURCE:
            continue
        if path.is_symlink() or not path.is_dir():
            yield path.relative_to(root)
        elif directory != root or path.name not in _OUTPUTS_OF_A_BUILD:
            yield from _walk_sdist(root, path)


@dataclass(frozen=True)
class _IgnoreFile:
    """The patterns of one .gitignore, and the directory that they are relative to."""

    directory: Path
    patterns: GitIgnoreSpec


def _walk(root: Path, directory: Path, ignore_files: list[_IgnoreFile]) -> Iterator[Path]:
    """Yield the files under a directory that git would not ignore, relative to `root`."""
    gitignore = directory / ".gitignore"
    if gitignore.is_file():
        lines = gitignore.read_text("utf-8-sig", errors="replace").splitlines()
        ignore_files = [_IgnoreFile(directory, GitIgnoreSpec.from_lines(lines)), *ignore_files]

    for path in directory.iterdir():
        is_directory = path.is_dir() and not path.is_symlink()
        if path.name in _NEVER_SOURCE or _is_ignored(path, is_directory, ignore_files):
            continue
        if is_directory:
            yield from _walk(root, path, ignore_files)
        else:
            yield path.relative_to(root)


def _is_ignored(path: Path, is_directory: bool, ignore_files: list[_IgnoreFile]) -> bool:
    """Let the nearest .gitignore that has a pattern for the path decide."""
    for ignore_file in ignore_files:
        name = path.relative_to(ignore_file.directory).as_posix()
        if is_directory:
            name += "/"
        ignored = ignore_file.patterns.check_file(name).include
        if ignored is not None:
            return ignored
    return False
