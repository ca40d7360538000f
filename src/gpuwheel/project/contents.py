"""Work out what a project's clean copy holds, without making the copy.

The copy is closed: no link in it leads to a file outside it. So a digest of the copy covers all
that a build can read through the project.
"""

import logging
import os
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.project.listing import FileStatuses, sorted_as_paths

logger = logging.getLogger(__name__)

PathContent = tuple[str, bool] | str | None
"""A file's SHA-256 and whether it is executable, a symbolic link's target, or None for a directory.

Stamps and cache keys hold digests of these values, so their form must not change.
"""

PathOrigin = tuple[str, os.stat_result] | str | None
"""The path and status of the file that is copied, a link's target, or None for a directory."""


def plan_copy(
    project: Path, files: FileStatuses, leave_out: Collection[Path] = ()
) -> dict[str, PathOrigin]:
    """Say where each path of the copy comes from, in sorted order. `files` is the project's list.

    A link stays a link if it leads into the project, or into the linked directory that holds it.
    Any other link is replaced by what it points to. A link to an ignored or missing file dangles,
    as it does in a fresh clone.
    """
    project = project.resolve()
    prefix = os.path.join(project, "")  # noqa: PTH118 (a Path for each file is too slow)
    origins: dict[str, PathOrigin] = {}
    links = set()
    for name, status in files.items():
        if stat.S_ISLNK(status.st_mode):
            links.add(name)
        else:
            origins[name] = (prefix + name, status)

    # git still lists the files of a tracked directory that has been replaced by a link.
    replaced = tuple(f"{name}/" for name in links & _directories_of(files)) if links else ()
    if replaced:
        origins = {name: each for name, each in origins.items() if not name.startswith(replaced)}

    linked = _LinkedPaths(project, {path.resolve() for path in leave_out})
    for name in links:
        if not name.startswith(replaced):
            linked.add(project / name, Path(name), {project: Path()})
    origins.update((name.as_posix(), origin) for name, origin in linked.origins.items())

    origins.update(dict.fromkeys(_directories_of(origins)))
    return {name: origins[name] for name in sorted_as_paths(origins)}


def _directories_of(names: Collection[str]) -> set[str]:
    """Return every directory that holds any of these paths, however deep."""
    directories = set()
    for directory in {name.rpartition("/")[0] for name in names}:
        while directory and directory not in directories:
            directories.add(directory)
            directory = directory.rpartition("/")[0]
    return directories


@dataclass
class _LinkedPaths:
    """The paths of the copy that are links in the project, or that links bring into it."""

    project: Path
    left_out: set[Path]
    origins: dict[Path, PathOrigin] = field(default_factory=dict)

    def add(self, source: Path, name: Path, roots: Mapping[Path, Path]) -> None:
        """Plan one path. `roots` gives the copy's name for each real directory on the way to it."""
        if source.is_symlink():
            self._add_link(source, name, roots)
        elif source.is_file():
            self.origins[name] = (str(source), source.stat())
        elif source.is_dir():
            self.origins[name] = None
            for child in source.iterdir():
                if child.name != ".git" and child not in self.left_out:
                    self.add(child, name / child.name, roots)
        else:
            logger.debug("Leaving out %s, which is a device, a pipe or a socket", name)

    def _add_link(self, link: Path, name: Path, roots: Mapping[Path, Path]) -> None:
        target = Path(os.path.realpath(link))
        for root, root_name in roots.items():
            if target.is_relative_to(root):
                target_name = root_name / target.relative_to(root)
                self.origins[name] = os.path.relpath(
                    self.project / target_name, self.project / name.parent
                )
                return

        if not target.exists():
            logger.debug("%s dangles, and so it does in the copy", name)
            self.origins[name] = str(link.readlink())
        elif target in self.project.parents:
            logger.debug("Leaving out %s, which links to a directory that holds the project", name)
        else:
            self.add(target, name, {**roots, target: name})
