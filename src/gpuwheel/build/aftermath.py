"""Save what a build has left before its workspace goes: its logs, and with --keep its trees."""

import contextlib
import logging
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from gpuwheel.build.workspace import Workspace
from gpuwheel.core.cache import cache_dir
from gpuwheel.core.files import digest_of, remove_tree
from gpuwheel.core.masking import mask_secrets
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix

logger = logging.getLogger(__name__)

# CMake's, Meson's and Autoconf's. Each says more about a failed configure step than its output.
_BACK_END_LOGS = {
    "CMakeCache.txt",
    "CMakeConfigureLog.yaml",
    "CMakeError.log",
    "CMakeOutput.log",
    "config.log",
    "meson-log.txt",
}


def save_back_end_logs(workspace: Workspace, destination: Path) -> None:
    """Copy the logs that build systems have written, each under its path in the workspace."""
    for tree in workspace.trees:
        for parent, _, names in os.walk(tree):
            for name in _BACK_END_LOGS.intersection(names):
                path = Path(parent, name)
                target = destination / path.relative_to(workspace.directory)
                # The failure that matters is the build's, which may well be a full disk.
                with contextlib.suppress(OSError):
                    copy_masked(path, target, workspace.secrets.values())


def copy_masked(source: Path, target: Path, secrets: Collection[str]) -> None:
    """Copy a text file without its secrets."""
    text = mask_secrets(source.read_text("utf-8", errors="replace"), secrets)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text, "utf-8")


def kept_directory(matrix: Matrix, cell: Cell) -> Path:
    """Return the place for a cell's kept trees.

    It lies in the cache, because a wheelhouse gets uploaded and the trees may hold secrets.
    """
    return cache_dir("kept") / f"{digest_of(str(matrix.path.resolve()))[:12]}-{cell.id}"


def keep_trees(workspace: Workspace, destination: Path) -> None:
    """Move the project's copy and the build tree out of the workspace."""
    logger.debug("keeping the trees of the build in %s", destination)
    remove_tree(destination)
    destination.mkdir(mode=0o700)
    for tree in workspace.trees:
        if tree.exists():
            shutil.move(tree, destination / tree.name)


def restore_trees(source: Path, workspace: Workspace) -> None:
    """Copy kept trees into an empty workspace, with their times, so that a build can go on."""
    for tree in workspace.trees:
        if (source / tree.name).exists():
            shutil.copytree(source / tree.name, tree, symlinks=True)
