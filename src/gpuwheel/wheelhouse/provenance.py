"""Name all that makes an artifact: the files that are copied, the settings and the toolchain.

A build records this, and the gate works it out again from the checkout. Nothing here may depend on
the host, since the two need not run on the same machine, or even on the same system.
"""

import functools
import glob
import hashlib
import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core import registry
from gpuwheel.core.files import digest_of, sha256_of
from gpuwheel.core.text import first_few
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.matrix.schema import BundleTable, PrebuiltTable, WheelTable
from gpuwheel.project.repository import host_conversions
from gpuwheel.project.settings import SETTINGS_LEFT_OUT_WHILE_EMPTY, build_settings
from gpuwheel.project.snapshot import Snapshot
from gpuwheel.wheelhouse.outputs import admitted_copies, find_outputs
from gpuwheel.wheelhouse.records import Provenance

LOCKED_TOOLCHAIN = "the locked toolchain"
"""What a list of changes calls a cell's entry in the lock."""

_DIGEST_LENGTH = 32


@dataclass(frozen=True)
class SourceFiles:
    """What an artifact is built from, in a form that is the same in every checkout."""

    files: Mapping[str, str]
    """A digest of each file and link, by its path in the project."""
    git: Mapping[str, str]
    """The commit and a digest of its tags, if the build sees the history."""

    @functools.cached_property
    def digest(self) -> str:
        return digest_of(self.files)

    def without(self, paths: Collection[str]) -> "SourceFiles":
        """Return the same source, but for whatever is at or under these paths."""
        if not paths:
            return self
        kept = {name: value for name, value in self.files.items() if not is_under(name, paths)}
        return SourceFiles(kept, self.git)


def is_under(name: str, paths: Collection[str]) -> bool:
    """Say whether a path is one of these, or lies in one of them."""
    while name:
        if name in paths:
            return True
        name = name.rpartition("/")[0]
    return "." in paths


def read_source(
    snapshot: Snapshot, project: Path, matrix: Path, wheelhouse: Path, history: Mapping[str, str]
) -> SourceFiles:
    """Describe the copy of a project. `history` is its git state, if the build sees that.

    What the matrix says of a cell is among the cell's settings. So the file itself counts only with
    the history, where an edit to it makes the version that of a dirty tree.
    """
    converted = host_conversions(project)
    files = {}
    for name, content in snapshot.contents.items():
        if content is None or "/__pycache__/" in f"/{name}/":
            continue
        if isinstance(content, str):
            # Where a checkout cannot have links, git writes a file that holds the link's target.
            sha256 = hashlib.sha256(os.fsencode(Path(content).as_posix())).hexdigest()
            is_executable = False
        else:
            sha256, is_executable = content
        if name in converted.crlf and not isinstance(content, str):
            text = snapshot.read(name)
            sha256 = hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()
        # Windows calls a file executable for its suffix alone.
        is_executable = (is_executable and sys.platform != "win32") or name in converted.executable
        files[name] = sha256[:_DIGEST_LENGTH] + ("+x" if is_executable else "")

    git = {}
    if history:
        git = {"commit": history["commit"], "tags": _short_digest(history["tags"])}
    elif matrix.resolve().is_relative_to(project):
        files.pop(matrix.resolve().relative_to(project).as_posix(), None)
    outputs = find_outputs(snapshot, files, wheelhouse)
    return SourceFiles(files, git).without(outputs | admitted_copies(project, files, wheelhouse))


def wheel_provenance(cell: Cell, source: SourceFiles, toolchain: str | None) -> Provenance:
    """Name all that makes a cell's wheel. `toolchain` is the digest of its entry in the lock."""
    return _provenance(_cell_settings(cell), source, toolchain)


def sdist_provenance(cell: Cell, source: SourceFiles, toolchain: str | None) -> Provenance:
    """Name all that makes an sdist that is built in a cell's environment."""
    return _provenance(_project_settings(cell), source, toolchain)


def package_provenance(
    cell: Cell,
    source: SourceFiles | None,
    toolchain: str | None,
    *,
    matrix: Matrix,
    distro: str,
    left_out: Collection[str],
) -> Provenance:
    """Name all that makes a cell's distro packages. A release archive has no `source`."""
    settings = _project_settings(cell)
    other_distros = set(registry.DISTROS) - {distro}
    for name, value in matrix.recipe.model_dump(exclude={"cells", *other_distros}).items():
        settings[f"recipe.{name.replace('_', '-')}"] = value
    patches = [matrix.path.parent / name for name in matrix.recipe.patches]
    settings["recipe.patches"] = [sha256_of(path) if path.is_file() else None for path in patches]
    packed = SourceFiles(source.without(left_out).files, git={}) if source else None
    provenance = _provenance(settings, packed, toolchain)
    return provenance.model_copy(update={"left_out": sorted(left_out)})


def bundle_provenance(table: BundleTable, prebuilt: SourceFiles) -> Provenance:
    """Name what makes a bundle, other than the wheels that its stamp lists as its members."""
    return _provenance({"bundle.collect": table.collect}, prebuilt, toolchain=None)


def prebuilt_files(entry: PrebuiltTable, pattern: str, root: Path) -> list[tuple[str, Path]]:
    """Return the name in the wheel and the path of each file that a `prebuilt` pattern matches."""
    # Unlike Path.glob, this accepts an absolute pattern.
    paths = [root / name for name in sorted(glob.glob(pattern, root_dir=root))]  # noqa: PTH207
    return [(Path(entry.into, path.name).as_posix(), path) for path in paths if path.is_file()]


def _cell_settings(cell: Cell) -> dict[str, object]:
    """Return the cell's settings and axes that reach the bytes, by their names in the matrix."""
    return build_settings(cell) | {
        "targets": [str(target) for target in cell.targets],
        cell.backend: [str(cell.toolkit), cell.lt],
        "python": cell.python,
        "torch": cell.torch_setting,
        "compiler": str(cell.compiler),
        "toolchain": cell.keys["toolchain"],
        "axes": dict(cell.axes),
    }


def _project_settings(cell: Cell) -> dict[str, object]:
    """Return the cell's settings, but for those under [wheel]."""
    return {
        name: value
        for name, value in _cell_settings(cell).items()
        if name.replace("-", "_") not in WheelTable.model_fields
    }


def _provenance(
    settings: Mapping[str, object], source: SourceFiles | None, toolchain: str | None
) -> Provenance:
    return Provenance(
        source=source.digest if source else None,
        # Only digests are recorded, since a setting may hold a private URL.
        settings={name: _short_digest(value) for name, value in sorted(settings.items())},
        toolchain=toolchain,
        git=dict(source.git) if source else {},
    )


def _short_digest(value: object) -> str:
    return digest_of(value)[:_DIGEST_LENGTH]


def changed_settings(recorded: Provenance, expected: Provenance) -> list[str]:
    """Name what differs between two provenances, other than their files.

    A setting that only one of them has is one that a later release of gpuwheel has added, unless
    it is of those that are recorded only once they are set.
    """
    changes = [
        f"`{name}`"
        for name, digest in recorded.settings.items()
        if expected.settings.get(name, digest) != digest
    ]
    for name in sorted(recorded.settings.keys() ^ expected.settings.keys()):
        if name.replace("-", "_") in SETTINGS_LEFT_OUT_WHILE_EMPTY:
            changes.append(f"`{name}`")
    if recorded.toolchain != expected.toolchain:
        changes.append(LOCKED_TOOLCHAIN)
    if recorded.git.get("commit") != expected.git.get("commit"):
        changes.append("the git history that the build sees")
    elif recorded.git != expected.git:
        changes.append("the git tags")
    return changes


def changed_files(recorded: Mapping[str, str], expected: Mapping[str, str]) -> str:
    """Name the first few files in which two sources differ."""
    names = recorded.keys() | expected.keys()
    changed = sorted(name for name in names if recorded.get(name) != expected.get(name))
    return first_few(changed) if recorded and changed else "the project's files"
