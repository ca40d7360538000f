"""Hash a project's files and make a clean copy of them, so that every cell builds the same files.

Times and permissions are normalised in the copy, so that they cannot leak into what is built.

`take_snapshot` makes the copy at once. `hash_project` gives the same snapshot but puts the copy off
until something needs it, which in a run that compiles nothing is never. Either way it is the copy
that is hashed when it is made, so no remembered hash ever speaks for what a build is given.
"""

import functools
import hashlib
import logging
import os
import posixpath
import shutil
import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, Location
from gpuwheel.core.files import digest_of, remove_tree
from gpuwheel.core.garbage import fewer_collections
from gpuwheel.project.contents import PathContent, plan_copy
from gpuwheel.project.file_index import FileIndex
from gpuwheel.project.history import CopiedHistory, add_history, remembered_history
from gpuwheel.project.lfs import refuse_lfs_pointers
from gpuwheel.project.listing import Listing, list_project
from gpuwheel.project.reading import copy_and_hash_file, copy_file, hash_file, is_executable

logger = logging.getLogger(__name__)

# Cells build in threads. The lock is no part of a snapshot, since that may be pickled.
_COPYING = threading.Lock()


@dataclass(kw_only=True, eq=False)
class SnapshotCopy:
    """The copy behind one snapshot, which may still have to be made."""

    project: Path
    destination: Path
    leave_out: Collection[Path]
    with_history: bool
    updates_index: bool
    """Whether the hashes of the files that are read are remembered for later runs."""
    is_made: bool = False
    found_instead: "Snapshot | None" = None
    """The snapshot of what was copied, if the project had changed by then."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A project's files at one moment. Nothing modifies them, and each build works on a copy."""

    copy: SnapshotCopy
    contents: dict[str, PathContent]
    """What is at each path, relative to the snapshot and in sorted order."""
    digest: str
    """A digest of the whole snapshot, including its hidden files."""
    listing: Listing
    """The project's own files and links, before any link was followed."""
    history: str = ""
    """The output of `git describe`, if the snapshot has the git history."""
    git_state: dict[str, str] = field(default_factory=dict)
    """All that git can tell a build, if the snapshot has the git history."""
    subdirectory: str = "."
    """Where the project lies in the snapshot, if that holds more than the project's directory."""
    hidden: tuple[str, ...] = ()
    """Files that the snapshot has, but that `copy_to` leaves out."""

    @property
    def commit(self) -> str | None:
        return self.listing.commit

    @property
    def dirty(self) -> bool:
        """Whether the files differ from those of the commit."""
        return self.listing.dirty

    @functools.cached_property
    def files(self) -> dict[str, PathContent]:
        """What is at each path that a build sees."""
        visible = dict(self.contents)
        for name in self.hidden:
            visible.pop(name, None)
        return visible

    @functools.cached_property
    def content(self) -> str:
        """One digest of all the files that a build sees."""
        if not self.hidden:
            return self.digest
        return digest_of(list(self.files.items()))

    def hiding(self, *names: str) -> "Snapshot":
        """Return the same snapshot, with exactly these files hidden from builds."""
        return self if names == self.hidden else replace(self, hidden=names)

    def copied(self) -> "Snapshot":
        """Make the copy, unless it has been made, and return the snapshot of what it holds.

        That is this very snapshot, unless the project has been changed since it was hashed.
        """
        copy = self.copy
        with _COPYING:
            if not copy.is_made:
                remove_tree(copy.destination)  # An attempt that failed may have left a part.
                found = _copy_project(replace(copy))
                if found._state() != self._state():
                    logger.debug("%s has changed since it was hashed", copy.project)
                    copy.found_instead = found
                copy.is_made = True
        if copy.found_instead:
            return replace(copy.found_instead, subdirectory=self.subdirectory, hidden=self.hidden)
        return self

    @property
    def folder(self) -> Path:
        """The directory of the copy. After the first use, the project is never read again."""
        if self.copied() is not self:
            raise _changed_meanwhile(self.copy.project)
        return self.copy.destination

    @property
    def current_folder(self) -> Path:
        """Where the files can be looked at without a copy being made for that alone.

        This may be the project itself, which the user may have edited. `read` notices that.
        """
        is_usable = self.copy.is_made and not self.copy.found_instead
        return self.copy.destination if is_usable else self.copy.project

    def file_behind(self, name: str) -> str | None:
        """Return the path of the file that is at a path or that it links to, if there is one."""
        content = self.contents.get(name)
        if isinstance(content, str):
            # No link of a snapshot leads to another.
            name = posixpath.normpath(posixpath.join(name, "..", content.replace(os.sep, "/")))
        return name if isinstance(self.contents.get(name), tuple) else None

    def read(self, name: str) -> bytes:
        """Return the bytes of one file, and raise unless they are the ones that were hashed."""
        path = self.current_folder / name
        data = path.read_bytes()
        content = self.contents[name]
        if not isinstance(content, tuple) or hashlib.sha256(data).hexdigest() != content[0]:
            raise _changed_meanwhile(path)
        return data

    def copy_to(self, destination: Path) -> Path:
        """Copy the files to a new directory for a build to work in, and return that directory."""
        folder = self.folder
        destination.mkdir(parents=True)
        shutil.copymode(folder, destination)
        for name, content in self.files.items():
            target = f"{destination}/{name}"
            if isinstance(content, tuple):
                copy_file(f"{folder}/{name}", target, executable=content[1])
            else:
                _make_directory_or_link(Path(target), content)
        if self.history:
            shutil.copytree(folder / ".git", destination / ".git", symlinks=True)
        return destination

    def _state(self) -> object:
        return (self.digest, self.commit, self.dirty, self.history, self.git_state)


def take_snapshot(
    project: Path,
    destination: Path,
    leave_out: Collection[Path],
    *,
    history: bool = False,
    update_index: bool = False,
) -> Snapshot:
    """Copy a project's files, and with `history` its git history too.

    Nothing that was remembered is used. With `update_index`, what is found is remembered.
    """
    copy = SnapshotCopy(
        project=project,
        destination=destination,
        leave_out=leave_out,
        with_history=history,
        updates_index=update_index,
    )
    return _copy_project(copy)


@fewer_collections()
def hash_project(
    project: Path,
    destination: Path,
    leave_out: Collection[Path],
    *,
    history: bool = False,
    use_index: bool = False,
) -> Snapshot:
    """Return what `take_snapshot` would, but make the copy only when it is first needed.

    With `use_index`, a file is read only if it has changed since an earlier run read it.
    """
    listing = list_project(project, leave_out, use_cache=use_index)
    plan = plan_copy(project, listing.statuses, leave_out)
    index = FileIndex(project, listing.statuses, leave_out) if use_index else None

    contents: dict[str, PathContent] = {}
    pointers = []
    read_count = 0
    for name, origin in plan.items():
        if not isinstance(origin, tuple):
            contents[name] = origin
            continue
        path, status = origin
        sha256 = index.find(name, status) if index else None
        if not sha256:
            file = hash_file(path)
            sha256 = file.sha256
            read_count += 1
            if file.is_lfs_pointer:
                pointers.append(name)
            if index:
                index.note(name, file)
        contents[name] = (sha256, is_executable(status))
    logger.debug("Read %d of the %d paths of %s", read_count, len(contents), project)
    if index:
        index.save(contents)
    refuse_lfs_pointers(project, pointers)

    copy = SnapshotCopy(
        project=project,
        destination=destination,
        leave_out=leave_out,
        with_history=history,
        updates_index=use_index,
    )
    snapshot = _snapshot_of(copy, contents, listing)
    if not history or not (project / ".git").exists():
        return snapshot
    remembered = remembered_history(project, snapshot.digest) if use_index else None
    if remembered:
        return _with_history(snapshot, remembered)
    # Only the copy can show what git will tell a build.
    return _copy_project(copy)


def _copy_project(copy: SnapshotCopy) -> Snapshot:
    """Make a copy of the project as it is now, and return the snapshot of that."""
    project = copy.project
    listing = list_project(project, copy.leave_out)
    logger.debug(
        "Copying %d files of %s (commit %s, dirty: %s, with history: %s)",
        len(listing.statuses),
        project,
        listing.commit,
        listing.dirty,
        copy.with_history,
    )
    plan = plan_copy(project, listing.statuses, copy.leave_out)
    index = None
    if copy.updates_index:
        index = FileIndex(project, listing.statuses, copy.leave_out, trusted=False)

    copy.destination.mkdir(parents=True, exist_ok=True)
    contents: dict[str, PathContent] = {}
    pointers = []
    for name, origin in plan.items():
        target = f"{copy.destination}/{name}"
        if not isinstance(origin, tuple):
            _make_directory_or_link(Path(target), origin)
            contents[name] = origin
            continue
        path, status = origin
        executable = is_executable(status)
        file = copy_and_hash_file(path, target, executable=executable)
        contents[name] = (file.sha256, executable)
        if file.is_lfs_pointer:
            pointers.append(name)
        if index:
            index.note(name, file)
    if index:
        index.save(contents)
    refuse_lfs_pointers(project, pointers)

    snapshot = _snapshot_of(copy, contents, listing)
    if copy.with_history:
        files_digest = snapshot.digest if copy.updates_index else None
        snapshot = _with_history(snapshot, add_history(project, copy.destination, files_digest))
    copy.is_made = True
    return snapshot


def _snapshot_of(
    copy: SnapshotCopy, contents: dict[str, PathContent], listing: Listing
) -> Snapshot:
    digest = digest_of(list(contents.items()))
    return Snapshot(copy=copy, contents=contents, digest=digest, listing=listing)


def _with_history(snapshot: Snapshot, history: CopiedHistory) -> Snapshot:
    return replace(snapshot, history=history.description, git_state=history.state)


def _make_directory_or_link(path: Path, link_target: str | None) -> None:
    if link_target is None:
        path.mkdir(exist_ok=True)
        path.chmod(0o755)
    else:
        path.symlink_to(link_target)


def _changed_meanwhile(path: Path) -> GpuwheelError:
    return GpuwheelError(
        "the project was changed while gpuwheel was reading it",
        tip="Run the command again.",
        where=Location(path),
    )
