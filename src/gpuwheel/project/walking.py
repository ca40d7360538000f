"""List the files of a project that git does not know, as git would list them."""

import functools
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pathspec

from gpuwheel.project.tables import load_table, save_table

_NEVER_SOURCE = {".git", ".hg", ".nox", ".tox", "__pycache__"}
_OUTPUTS_OF_A_BUILD = {"build", "dist", "_skbuild"}


def walk_project(directory: Path, *, use_cache: bool) -> list[str]:
    """Return the paths of the files and links under a directory, as text with slashes.

    Every directory is read each time. `use_cache` saves only the matching of names against
    patterns, which takes far longer.
    """
    if (directory / "PKG-INFO").is_file():
        return list(_walk_sdist(directory, ""))

    key = ["ignored names", pathspec.__version__, str(directory)]
    walk = _IgnoringWalk(directory, earlier=load_table(key) if use_cache else {})
    walk.add_directory("", [])
    if use_cache and walk.decisions != walk.earlier:
        save_table(key, walk.decisions)
    return walk.names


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
    """The text of one .gitignore, and the directory that its patterns are relative to."""

    prefix: str
    text: str

    @functools.cached_property
    def patterns(self) -> pathspec.GitIgnoreSpec:
        return pathspec.GitIgnoreSpec.from_lines(self.text.splitlines())

    @functools.cached_property
    def digest(self) -> str:
        return _digest_of_texts([self.prefix, self.text])


@dataclass
class _IgnoringWalk:
    """One walk that obeys .gitignore files.

    A *decision* is the ignored names of one directory, joined by NULs. Its key is a digest of all
    that decides it: the directory's names, and the .gitignore files that apply.
    """

    top: Path
    earlier: dict[str, str]
    """The decisions of the last walk."""
    decisions: dict[str, str] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)

    def add_directory(self, prefix: str, ignore_files: list[_IgnoreFile]) -> None:
        """Add the files under a directory. Its `prefix` ends in a slash, unless it is the top."""
        directory = f"{self.top}/{prefix}"
        gitignore = f"{directory}.gitignore"
        if os.path.isfile(gitignore):  # noqa: PTH113 (a Path for each directory is too slow)
            text = Path(gitignore).read_text("utf-8-sig", errors="replace")
            ignore_files = [_IgnoreFile(prefix, text), *ignore_files]

        names = []
        for entry in list(os.scandir(directory)):
            if entry.name not in _NEVER_SOURCE:
                is_directory = entry.is_dir(follow_symlinks=False)
                names.append(f"{prefix}{entry.name}/" if is_directory else prefix + entry.name)

        ignored = self._ignored_among(names, ignore_files)
        for name in names:
            if name in ignored:
                continue
            if name[-1] == "/":
                self.add_directory(name, ignore_files)
            else:
                self.names.append(name)

    def _ignored_among(self, names: list[str], ignore_files: list[_IgnoreFile]) -> set[str]:
        if not ignore_files:
            return set()
        key = _digest_of_texts([*(each.digest for each in ignore_files), "", *names])
        decision = self.earlier.get(key)
        if decision is None:
            decision = "\0".join(name for name in names if _is_ignored(name, ignore_files))
        self.decisions[key] = decision
        return set(decision.split("\0"))


def _is_ignored(name: str, ignore_files: list[_IgnoreFile]) -> bool:
    """Let the nearest .gitignore that has a pattern for the path decide."""
    for ignore_file in ignore_files:
        ignored = ignore_file.patterns.check_file(name.removeprefix(ignore_file.prefix)).include
        if ignored is not None:
            return ignored
    return False


def _digest_of_texts(texts: list[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogatepass")).hexdigest()
