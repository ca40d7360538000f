"""Find the builds that say what a recipe installs: stored ones, the wheelhouse's, or its own.

A build of anything but what the recipe builds is never trusted. That of another project is not
read, and that of another version or of other settings is a guess, and is called one.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.core.errors import InputError
from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.file_lists import fingerprints, reading
from gpuwheel.distros.file_lists.cmake_files import read_cmake_declarations
from gpuwheel.distros.package import Package
from gpuwheel.distros.trees import storing
from gpuwheel.distros.trees.model import BuiltTree, InstallTree, build_name
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.wheelhouse.directories import Artifact, Wheelhouse
from gpuwheel.wheelhouse.provenance import SourceFiles, wheel_provenance
from gpuwheel.wheelhouse.records import ArtifactKind

logger = logging.getLogger(__name__)

_SETTINGS_THAT_CHANGE_FILES = ("cmake", "env", "config-settings", "before-build")
# As in whisper.cpp-1.9.2+rocm6.4-linux_x86_64.tar.gz.
_ARCHIVE_NAME = re.compile(r"(?P<name>.+)-(?P<version>[^-+]+)(\+[^-]+)?-[^-]+\.tar\.gz")
_NO_VERSION = "0"


class _UnusableBuildError(Exception):
    """An artifact says nothing of the recipe. The message is a clause that gives the reason."""


def with_known_trees(
    recipe: DistroRecipe, matrix: Matrix, *, wheelhouse: Path | None, state: Path
) -> DistroRecipe:
    """Give a recipe the best tree that there is for each setting of its switches.

    `state` is the directory into which an earlier run has written `tree_files`. With no
    `wheelhouse`, only that is read.
    """
    package = recipe.package
    built = storing.read_trees(state / storing.FILE_NAME)
    unused: dict[str, str] = {}
    for cell in package.cells:
        name = build_name(cell)
        inputs = fingerprints.inputs_digest(recipe, cell)
        stored = _with_staleness(built[name], package, inputs) if name in built else None
        fresh = None
        if wheelhouse and not (stored and stored.is_checked and stored.origin == "packages"):
            for its_cell, directory in _places_to_look(cell, matrix, Wheelhouse(wheelhouse)):
                try:
                    found = _read_cell_directory(directory, its_cell, recipe, inputs)
                except _UnusableBuildError as error:
                    logger.debug("not reading %s, since %s", directory, error)
                    unused.setdefault(
                        name, f"The build in {directory} was not used, since {error}."
                    )
                    continue
                fresh = _better(fresh, found, package)
                if fresh and fresh.is_checked:
                    break
        # A new build that is beyond doubt replaces the stored one, and a new guess only a worse.
        best = fresh if fresh and fresh.is_checked else _better(stored, fresh, package)
        if best:
            logger.debug("%s: the files are those of the %s of %s", name, best.origin, best.version)
            built[name] = best
    return replace(recipe, package=replace(package, built=built, unused_builds=unused))


def with_tree_of_packages(recipe: DistroRecipe, cell: Cell, paths: Sequence[Path]) -> DistroRecipe:
    """Give a recipe the tree of the installable packages that it has built for one cell."""
    package = recipe.package
    tree = reading.tree_of_packages(paths, package, cell)
    if not tree.paths:
        raise InputError(
            f"the project installs no file for {cell.id}",
            tip="Give it install() rules, or turn on its option for them under [project.cmake].",
        )
    found = BuiltTree(
        tree=tree,
        origin="packages",
        version=str(package.version),
        inputs=fingerprints.inputs_digest(recipe, _offered_cell(package, cell)),
    )
    built = {**package.built, build_name(cell): found}
    return replace(recipe, package=replace(package, built=built, ignores_file_lists=False))


def needs_first_pass(recipe: DistroRecipe, cell: Cell) -> bool:
    """Say whether no packages of this very recipe have shown what it installs for a cell."""
    known = recipe.package.built.get(build_name(cell))
    return not (known and known.is_checked and known.origin == "packages")


def tree_files(recipe: DistroRecipe) -> dict[str, bytes]:
    """Return the file in which a recipe's trees are kept, by its name, if there is any tree."""
    if not recipe.package.built:
        return {}
    return {storing.FILE_NAME: storing.trees_as_text(recipe.package.built).encode()}


def _offered_cell(package: Package, cell: Cell) -> Cell:
    """Return the cell whose settings the recipe holds for the switches that `cell` sets."""
    return next((each for each in package.cells if build_name(each) == build_name(cell)), cell)


def _with_staleness(built: BuiltTree, package: Package, inputs: str) -> BuiltTree:
    if built.version != str(package.version):
        return replace(built, staleness=f"it comes from a build of version {built.version}")
    if built.inputs != inputs:
        reason = "the build files, patches or settings have changed after it was read"
        return replace(built, staleness=reason)
    return built


def _better(
    first: BuiltTree | None, second: BuiltTree | None, package: Package
) -> BuiltTree | None:
    """Choose the tree that is nearer to what the recipe builds, and of two equals the first."""

    def rank(built: BuiltTree) -> tuple[bool, ...]:
        return built.is_checked, not built.staleness, built.version == str(package.version)

    return max(filter(None, [first, second]), key=rank, default=None)


def _places_to_look(
    cell: Cell, matrix: Matrix, wheelhouse: Wheelhouse
) -> Iterator[tuple[Cell, Path]]:
    """Yield the directories of the cells that are built as this one is, and then their bundles'."""
    alike = [cell]
    for other in matrix.select([]):
        if other.id != cell.id and _stands_for(other, cell):
            alike.append(other)
    for each in alike:
        yield each, wheelhouse.directory(each.id).path
    for each in alike:
        yield each, wheelhouse.directory(each.bundle_keys["id"]).path


def _stands_for(other: Cell, cell: Cell) -> bool:
    """Say whether a cell differs from another only in versions, targets or the architecture."""

    def essentials(each: Cell) -> tuple[object, ...]:
        written = each.written
        settings = (written.cmake, written.env, written.config_settings, written.before_build)
        return each.os, each.backend, each.lt, each.axes, each.project_key, settings

    return essentials(other) == essentials(cell)


def _read_cell_directory(
    directory: Path, cell: Cell, recipe: DistroRecipe, inputs: str
) -> BuiltTree | None:
    """Read a cell's artifact, if it has one. Raise _UnusableBuildError if that is of no use."""
    try:
        artifact = Wheelhouse(directory.parent).directory(directory.name).artifact()
        if not artifact:
            return None
        if artifact.kind is ArtifactKind.BUNDLE and cell.id not in artifact.record.members:
            return None
        return _with_staleness(
            _read_artifact(artifact, cell, recipe, inputs), recipe.package, inputs
        )
    except InputError as error:
        raise _UnusableBuildError(f"it cannot be read ({error})") from None


def _read_artifact(artifact: Artifact, cell: Cell, recipe: DistroRecipe, inputs: str) -> BuiltTree:
    package = recipe.package
    if not artifact.is_intact:
        raise _UnusableBuildError("its file has changed after it was built")
    if artifact.is_wheel != package.has_python:
        built = "a Python package" if package.has_python else "the CMake project"
        raise _UnusableBuildError(f"the recipe builds {built}, and that is no build of it")

    label = _label_of(artifact)
    changed = fingerprints.changed_files(artifact.record.source_files, package.directory)
    is_same_source = changed == []
    if not is_same_source and not _is_same_project(label.name, package, cell):
        raise _UnusableBuildError(f"it is of {label.name}, and not of {package.name}")
    if is_same_source or label.version in (_NO_VERSION, _public(package.info.version)):
        version = str(package.version)
    else:
        version = label.version

    if artifact.is_wheel:
        tree = reading.tree_of_wheel(artifact, cell, label.version)
    else:
        tree = _tree_of_archive(artifact, cell, package, version)
    return BuiltTree(
        tree=tree,
        origin="wheel" if artifact.is_wheel else "archive",
        version=version,
        inputs=inputs,
        doubt=_doubt_about(artifact, cell, recipe, changed or []),
    )


@dataclass(frozen=True)
class _ArtifactLabel:
    """What an artifact's file name says that it is a build of."""

    name: str
    version: str


def _label_of(artifact: Artifact) -> _ArtifactLabel:
    file_name = artifact.path.name
    if artifact.is_wheel:
        name, _, rest = file_name.partition("-")
        return _ArtifactLabel(name, _public(rest.partition("-")[0]))
    match = _ARCHIVE_NAME.fullmatch(file_name)
    if not match:
        raise _UnusableBuildError("its file's name does not say what it is")
    return _ArtifactLabel(match["name"], _public(match["version"]))


def _public(version: str) -> str:
    """Spell a version without its local part, as the package's own is spelt."""
    try:
        return Version(version).public
    except InvalidVersion:
        return re.sub(r"[^A-Za-z0-9.]", "", version)


def _is_same_project(name: str, package: Package, cell: Cell) -> bool:
    names = [package.name, package.info.name, cell.settings.name or ""]
    return canonicalize_name(name) in {canonicalize_name(each) for each in names}


def _tree_of_archive(artifact: Artifact, cell: Cell, package: Package, version: str) -> InstallTree:
    declared = read_cmake_declarations(package.directory)
    tree = reading.tree_of_archive(artifact.path, cell, version, declared)
    if "BUILD_SHARED_LIBS" in cell.settings.cmake:
        return tree
    # Fedora and Gentoo turn that on, and then a library of no stated kind is another file.
    static = {path.name for path in tree.of("static-library")}
    shared = {path.name for path in tree.of("library-link", "private-library")}
    for name in sorted(declared.libraries_of_no_kind):
        if f"lib{name}.a" in static and f"lib{name}.so" not in shared:
            raise _UnusableBuildError(
                f"lib{name}.a is static only for want of BUILD_SHARED_LIBS, which distros turn on. "
                "Set that under [project.cmake]"
            )
    return tree


def _doubt_about(
    artifact: Artifact, cell: Cell, recipe: DistroRecipe, changed: Sequence[str]
) -> str:
    """Give a reason why the recipe may install other files than a build of the same version."""
    package = recipe.package
    if package.shape == "cmake-and-python":
        return ""  # The files are named by the matrix's keys.
    if any(map(fingerprints.is_build_file, changed)):
        return "it comes from a build with other build files"
    recorded = artifact.record.provenance
    if recorded and artifact.kind is not ArtifactKind.BUNDLE:
        expected = wheel_provenance(cell, SourceFiles({}, {}), toolchain=None).settings
        for key in _SETTINGS_THAT_CHANGE_FILES:
            if recorded.settings.get(key) != expected.get(key):
                return "it comes from a build with other settings"
    if recipe.patches:
        return "it comes from a build without the recipe's patches"
    if package.table.cmake or package.table.env:
        return "it comes from a build without [recipe.cmake] and [recipe.env]"
    return ""
