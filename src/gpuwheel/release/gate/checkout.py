"""What a release is compared with: the working tree, or the tree of one commit."""

import contextlib
import functools
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.cache import cache_dir, scratch_directory
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import digest_of
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix, load_matrix
from gpuwheel.project.history import git_state, wants_history
from gpuwheel.project.metadata import read_metadata
from gpuwheel.project.repository import export_commit, git, repository_root, resolve_commit
from gpuwheel.project.smoke_tests import SmokeFileReader
from gpuwheel.project.snapshot import Snapshot, hash_project
from gpuwheel.toolchains.lockfile import read_lock
from gpuwheel.toolchains.model import LockedToolchain
from gpuwheel.toolchains.other_hosts import request_here
from gpuwheel.toolchains.request import why_no_toolchain
from gpuwheel.wheelhouse.outputs import find_outputs
from gpuwheel.wheelhouse.provenance import SourceFiles, is_under, read_source

logger = logging.getLogger(__name__)

_HASH = re.compile(r"[0-9a-fA-F]{7,64}")


@dataclass(frozen=True)
class ExportedCommit:
    """A commit that has been checked out into a scratch directory."""

    commit: str
    repository: Path
    directory: Path

    def relocate(self, path: Path) -> Path:
        """Return where a path of the working tree is in the commit. Any other stays as it is."""
        path = path.parent.resolve() / path.name
        if path.is_relative_to(self.directory) or not path.is_relative_to(self.repository):
            return path
        return self.directory / path.relative_to(self.repository)


class Checkout:
    """A matrix with its lock and its projects. Each part is read once, when it is first needed."""

    def __init__(self, matrix: Matrix, out: Path, cleanup: contextlib.ExitStack) -> None:
        """Stand for the working tree. `out` is the wheelhouse, which is no part of a project."""
        self.matrix = matrix
        self.working_matrix = matrix
        self.export: ExportedCommit | None = None
        self.unknown_commit: str | None = None
        """A commit that was asked for and that git does not have, so that this stands in for it."""
        self.lacks_matrix = False
        """Whether it is a commit that ought to hold the matrix, and does not."""
        self._out = out.resolve()
        self._cleanup = cleanup
        self._commits: dict[str, Checkout | None] = {}
        self._projects: dict[object, Path] = {}
        self._snapshot = functools.cache(self._take_snapshot)
        self._source = functools.cache(self._read_source)
        self._original_digests = functools.cache(self._digest_as_copied)
        self._metadata = functools.cache(read_metadata)
        self._tests = SmokeFileReader()

    @property
    def name(self) -> str:
        """What a message calls it."""
        return f"commit {self.export.commit[:12]}" if self.export else "this checkout"

    @functools.cached_property
    def cells(self) -> dict[str, Cell]:
        return {cell.id: cell for cell in self.matrix.cells}

    @functools.cached_property
    def repositories(self) -> list[Path]:
        """The repositories that hold the matrix and the projects, in that order."""
        matrix = self.working_matrix
        directories = [matrix.path.resolve().parent]
        for cell in {cell.project_key: cell for cell in matrix.cells}.values():
            with contextlib.suppress(InputError):
                directories.append(matrix.source_dir(cell))
        roots = [repository_root(directory) for directory in directories]
        return list(dict.fromkeys(root for root in roots if root))

    def at(self, revision: str) -> "Checkout | None":
        """Return the checkout of a commit, with its own matrix, or None if git does not have it."""
        if revision not in self._commits:
            self._commits[revision] = None
            for repository in self.repositories:
                commit = resolve_commit(repository, revision)
                if commit:
                    checkout = self._commits.get(commit) or self._check_out(repository, commit)
                    self._commits[commit] = checkout
                    self._commits[revision] = checkout
                    break
        return self._commits[revision]

    def _check_out(self, repository: Path, commit: str) -> "Checkout":
        directory = self._cleanup.enter_context(scratch_directory()).resolve()
        export_commit(repository, commit, directory)
        export = ExportedCommit(commit, repository, directory)
        checkout = Checkout(self.working_matrix, self._out, self._cleanup)
        checkout.export = export

        path = self.working_matrix.path.parent.resolve() / self.working_matrix.path.name
        if export.relocate(path) == path:
            logger.debug("the matrix lies outside the repository, so it is taken as it is now")
        elif export.relocate(path).is_file():
            checkout.matrix = load_matrix(export.relocate(path))
        else:
            ignored = git(repository, "ls-files", "-io", "--exclude-standard", "--", str(path))
            checkout.lacks_matrix = not ignored
        return checkout

    def project(self, cell: Cell) -> Path:
        """Return the directory of a cell's project."""
        key = cell.project_key
        if key not in self._projects:
            self._projects[key] = self._find_project(cell)
        return self._projects[key]

    def _find_project(self, cell: Cell) -> Path:
        if not self.export:
            return self.matrix.source_dir(cell)
        with contextlib.suppress(InputError):
            committed = self.matrix.source_dir(cell)
            if committed.is_relative_to(self.export.directory):
                return committed
        # The matrix or the project lies outside the repository, or `path` is absolute.
        project = self.export.relocate(self.working_matrix.source_dir(cell))
        if not project.is_dir():
            raise InputError(f"{self.name} does not have the project")
        return project

    def source_root(self, cell: Cell) -> Path:
        """Return the directory that a build of the cell copies."""
        if cell.settings.source_root is None:
            return self.project(cell)
        root = self.matrix.source_root(cell)
        return self.export.relocate(root) if self.export else root

    def uncommitted_parts(self, cell: Cell) -> list[str]:
        """Name what a commit does not hold, and has therefore been taken from the working tree."""
        if not self.export:
            return []
        parts = {
            "the matrix": self.matrix.path,
            "the lock": self._lock_path,
            "the project": self.source_root(cell),
        }
        inside = self.export.directory
        return [
            name
            for name, path in parts.items()
            if path.exists() and not path.is_relative_to(inside)
        ]

    def snapshot(self, cell: Cell) -> Snapshot:
        """Return what a build of the cell would be given."""
        return self._snapshot(self.source_root(cell))

    def _take_snapshot(self, project: Path) -> Snapshot:
        outputs = [self._out, self._out / "sdist", self.matrix.lock_path, cache_dir()]
        outputs += [self._out / cell_id for cell_id in self.cells]
        if self.export:
            outputs += [self.export.relocate(path) for path in outputs]
        directory = self._cleanup.enter_context(scratch_directory())
        # Every file is read, since a verdict must not rest on what an earlier run has remembered.
        return hash_project(project, directory, outputs, use_index=False)

    def source(self, cell: Cell) -> SourceFiles:
        """Describe the files from which the cell would be built."""
        return self._source(self.source_root(cell), self.project(cell), cell.settings.git)

    def packed_source(self, cell: Cell) -> SourceFiles:
        """Describe the files that a recipe's archive would hold, which has no git history."""
        return self._source(self.source_root(cell), self.project(cell), git_setting=False)

    def _read_source(self, root: Path, project: Path, git_setting: bool | None) -> SourceFiles:
        history = git_state(root) if wants_history(git_setting, project) else {}
        matrix_path = self.export.relocate(self.matrix.path) if self.export else self.matrix.path
        return read_source(self._snapshot(root), root, matrix_path, self._out, history)

    def original_digests(self, cell: Cell, left_out: tuple[str, ...] = ()) -> set[str]:
        """Return the values that `source.digest` may have in a record of this very source."""
        return self._original_digests(self.project(cell), left_out)

    def _digest_as_copied(self, project: Path, left_out: tuple[str, ...]) -> set[str]:
        """Hash the copy as it is, and without what may be newer than the build and is no source.

        That is gpuwheel's outputs, a noxfile that runs it, and any one other matrix.
        """
        snapshot = self._snapshot(project)
        outputs = find_outputs(snapshot, snapshot.contents, self._out) | set(left_out)
        choices = [outputs]
        for name in snapshot.contents:
            is_toml_at_top = name.endswith(".toml") and "/" not in name
            file = snapshot.file_behind(name) if is_toml_at_top else None
            if file and b"[[build]]" in snapshot.read(file):
                choices.append(outputs | {name})
        if "noxfile.py" in snapshot.contents:
            choices += [paths | {"noxfile.py"} for paths in choices]
        return {snapshot.digest, *(_digest_without(snapshot, paths) for paths in choices)}

    @functools.cached_property
    def _lock_path(self) -> Path:
        path = self.matrix.lock_path
        return path if path.exists() else self.working_matrix.lock_path

    @functools.cached_property
    def _lock(self) -> list[LockedToolchain]:
        return read_lock(self._lock_path)

    def toolchain(self, cell: Cell, recorded: str | None = None) -> str | None:
        """Return the digest of the lock's toolchain for a cell, or None if it has no current one.

        A cell that Linux and Windows can both build has an entry for each, and either will do.
        """
        if not self._lock or why_no_toolchain(cell):
            return None
        request = request_here(cell, self._metadata(self.project(cell)), self._lock)
        if request.either_host:
            for entry in self._lock:
                is_other_hosts = cell.id in entry.cells and entry.platform != request.platform
                if is_other_hosts and entry.digest == recorded:
                    return recorded
        return next((entry.digest for entry in self._lock if entry.answers(request)), None)

    def tests_digest(self, cell: Cell) -> str:
        """Return the digest that a run of the cell's smoke tests would record."""
        try:
            return self._tests.tests_digest(cell, self.project(cell))
        except InputError as error:
            # No run has this digest, since no run can be one of tests that are not there.
            logger.debug("%s: its smoke tests cannot be read: %s", cell.id, error)
            return digest_of(["unreadable", cell.settings.smoke])


def _digest_without(snapshot: Snapshot, paths: set[str]) -> str:
    """Return the digest that a snapshot would have without these paths."""
    kept = set()
    for name, content in snapshot.contents.items():
        if content is not None and not is_under(name, paths) and "__pycache__" not in name:
            kept.add(name)
            kept.update(parent.as_posix() for parent in Path(name).parents)
    return digest_of([item for item in snapshot.contents.items() if item[0] in kept])


@contextlib.contextmanager
def open_checkout(matrix: Matrix, out: Path, revision: str | None = None) -> Iterator[Checkout]:
    """Yield the checkout of a revision or, with none, the working tree."""
    with contextlib.ExitStack() as cleanup:
        working_tree = Checkout(matrix, out, cleanup)
        committed = None if revision is None else working_tree.at(revision)
        if revision is not None and not committed:
            if not _HASH.fullmatch(revision):
                tip = "Give a tag, a branch, or at least 7 hexadecimal digits."
                raise InputError(f"'{revision}' is not a commit's hash or name", tip=tip)
            working_tree.unknown_commit = revision.lower()
        if committed and committed.lacks_matrix:
            message = f"{committed.name} does not have this matrix"
            raise InputError(message, tip="Commit it.", where=Location(matrix.path))
        yield committed or working_tree
