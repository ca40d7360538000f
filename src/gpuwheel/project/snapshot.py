"""Make a clean copy of a project, once, so that every cell builds the same files.

Times and permissions are normalised in the copy, so that they cannot leak into what is built.
"""

import functools
import logging
import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwheel.core.files import digest_of
from gpuwheel.core.reproducible import FIXED_DATE
from gpuwheel.project.contents import PathContent, PathOrigin, content_of, is_executable, plan_copy
from gpuwheel.project.history import add_history, visible_git_state
from gpuwheel.project.lfs import refuse_lfs_pointers
from gpuwheel.project.listing import list_project

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A copy of a project's files that nothing modifies. Each build works on a copy of it."""

    folder: Path
    contents: dict[str, PathContent]
    """What is at each path, relative to the snapshot and in sorted order."""
    commit: str | None
    dirty: bool
    """Whether the files differ from those of the commit."""
    history: str = ""
    """The output of `git describe`, if the snapshot has the git history."""
    git_state: dict[str, str] = field(default_factory=dict)
    """All that git can tell a build, if the snapshot has the git history."""
    subdirectory: str = "."
    """Where the project lies in the snapshot, if that holds more than the project's directory."""
    hidden: tuple[str, ...] = ()
    """Files that the snapshot has, but that `copy_to` leaves out."""

    @functools.cached_property
    def digest(self) -> str:
        """A digest of the whole snapshot, including its hidden files."""
        return digest_of(list(self.contents.items()))

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """A digest of each file, link and empty directory that a build sees."""
        visible = {name: value for name, value in self.contents.items() if name not in self.hidden}
        parents = {name.rpartition("/")[0] for name in visible}
        return {name: digest_of(value) for name, value in visible.items() if name not in parents}

    @functools.cached_property
    def content(self) -> str:
        """One digest of all the files that a build sees."""
        return digest_of(self.files)

    def hiding(self, *names: str) -> "Snapshot":
        """Return the same snapshot, with exactly these files hidden from builds."""
        return replace(self, hidden=names)

    def copy_to(self, destination: Path) -> Path:
        """Copy the files to a new directory for a build to work in, and return that directory."""
        shutil.copytree(self.folder, destination, symlinks=True)
        for name in self.hidden:
            (destination / name).unlink(missing_ok=True)
        return destination


def take_snapshot(
    project: Path, destination: Path, leave_out: Collection[Path], *, history: bool = False
) -> Snapshot:
    """Copy a project's files, and with `history` its git history too."""
    listing = list_project(project, leave_out)
    logger.debug(
        "Copying %d files of %s (commit %s, dirty: %s, with history: %s)",
        len(listing.files),
        project,
        listing.commit,
        listing.dirty,
        history,
    )
    plan = plan_copy(project, listing.files, leave_out)
    refuse_lfs_pointers(project, plan)

    destination.mkdir(parents=True, exist_ok=True)
    contents = {name: _copy_entry(origin, destination / name) for name, origin in plan.items()}
    description = add_history(project, destination) if history else ""
    return Snapshot(
        folder=destination,
        contents=contents,
        commit=listing.commit,
        dirty=listing.dirty,
        history=description,
        git_state=visible_git_state(destination) if description else {},
    )


def _copy_entry(origin: PathOrigin, target: Path) -> PathContent:
    """Make one path of the copy, and return what it holds.

    A file keeps its bytes and whether it is executable, and nothing else. It is the copy that is
    hashed, since the original may be edited at any moment.
    """
    if isinstance(origin, Path):
        shutil.copyfile(origin, target)
        target.chmod(0o755 if is_executable(origin) else 0o644)
        os.utime(target, (FIXED_DATE, FIXED_DATE))
        return content_of(target)
    if origin is None:
        target.mkdir(exist_ok=True)
        target.chmod(0o755)
    else:
        target.symlink_to(origin)
    return origin
