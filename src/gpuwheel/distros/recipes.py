"""The steps of `gpuwheel recipe`: gather all that a recipe is rendered from, and write it.

`templating` renders it, and `writing` deals with the recipe's directory.
"""

import contextlib
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core import registry
from gpuwheel.core.cache import cache_dir, scratch_directory
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.distros.base import Distro, DistroRecipe
from gpuwheel.distros.file_lists.gathering import tree_files, with_known_trees
from gpuwheel.distros.file_lists.reporting import tree_findings
from gpuwheel.distros.merge.state import state_directory
from gpuwheel.distros.package import Package
from gpuwheel.distros.source_findings import source_findings
from gpuwheel.distros.sources import source
from gpuwheel.distros.sources.source import SourceArchive
from gpuwheel.distros.switches import default_cells
from gpuwheel.distros.system_packages import system_packages
from gpuwheel.distros.templating import render_recipe
from gpuwheel.distros.updates.updating import OnConflict
from gpuwheel.distros.updates.writing import WrittenRecipe, write_recipe
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.snapshot import take_snapshot
from gpuwheel.smoke.carried import standalone_files
from gpuwheel.wheelhouse.provenance import read_source

logger = logging.getLogger(__name__)

# The directories of the scratch space that hold the project's files, and those of its release.
_COPY = "files"
_RELEASE = "release"
_PLAIN_PATCH_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)


def recipe_cells(matrix: Matrix, only: list[str]) -> tuple[Cell, ...]:
    """Return the recipes' cells that match `only`, or else one for each setting of the switches."""
    offered = [
        cell
        for cell in matrix.select(only)
        if cell.os == "linux" and matrix.recipe.cells.matches(cell.keys)
    ]
    if not offered:
        tip = "Recipes are for Linux. Check the matrix's cells, and `cells` under [recipe]."
        raise InputError("no Linux cell is left for a recipe", tip=tip, where=Location(matrix.path))
    return tuple(offered if only else default_cells(offered))


@contextlib.contextmanager
def prepare_recipe(
    matrix: Matrix,
    distro: Distro,
    destination: Path,
    *,
    release: Path | None,
    wheelhouse: Path,
    distro_files: Path | None = None,
    reads_builds: bool = True,
) -> Iterator[DistroRecipe]:
    """Gather all that a recipe is rendered from. The copy of the project lasts for the block.

    The project is what the `release` archive holds if one is given, and otherwise the matrix's.
    Without `reads_builds` the wheelhouse is not read, so that every checkout gives the same recipe.
    """
    cells = recipe_cells(matrix, [])
    logger.debug("the recipe's defaults come from %s", comma_list(cell.id for cell in cells))
    _refuse_unknown_backends(matrix, distro, cells)
    with scratch_directory() as scratch, contextlib.ExitStack() as naming:
        if release is None:
            _refuse_wider_copy(matrix, cells)
            project = matrix.source_dir(cells[0])
            naming.enter_context(source.naming_originals(scratch / _COPY, project))
            package, archive = _from_project(matrix, cells, destination, wheelhouse, scratch)
        else:
            package, archive = _from_release(matrix, cells, release, scratch)
        if package.release:
            shown = release or Path(archive.file_name)
            naming.enter_context(
                source.naming_originals(scratch / _RELEASE, shown, is_archive=True)
            )
        package.refuse_missing_facts(needs_maintainer=distro.needs_maintainer)
        if archive.suffix in distro.unreadable_suffixes:
            archive = source.repacked(archive, scratch)
        recipe = DistroRecipe(
            distro=distro,
            package=package,
            archive=archive,
            patches=_find_patches(matrix),
            smoke_runner=standalone_files() if package.tests else {},
            destination=destination,
            distro_files=distro_files,
        )
        state = state_directory(distro.name, destination, package.name)
        builds = wheelhouse if reads_builds else None
        yield with_known_trees(recipe, matrix, wheelhouse=builds, state=state)


def update_recipe(recipe: DistroRecipe, on_conflict: OnConflict) -> WrittenRecipe:
    """Render a recipe, and merge it into its directory together with its install trees."""
    files = render_recipe(recipe)
    return write_recipe(recipe, files, on_conflict=on_conflict, state=tree_files(recipe))


def describe_limits(recipe: DistroRecipe) -> list[Finding]:
    """Report what a recipe had to guess or could not know, and what its distro lacks."""
    package = recipe.package
    return [
        *source_findings(package),
        *tree_findings(package),
        *system_packages(package, recipe.distro.name).findings(),
        *recipe.distro.findings(recipe),
    ]


def find_distro_files(matrix: Matrix, distro: Distro, given: Path | None) -> Path | None:
    """Return the directory of the distro's real files that the command line or the matrix names."""
    in_matrix = matrix.recipe.for_distro(distro.name).distro_files
    if not given and not in_matrix:
        return None
    if distro.is_native_to_debian:
        message = f"a {distro.name} recipe is built on Debian itself, and needs no distro's files"
        raise InputError(message, tip="Leave out `--distro-files` and `distro-files`.")
    directory = given or matrix.path.parent / Path(in_matrix).expanduser()
    if not directory.is_dir():
        tip = distro.where_to_get_files
        raise InputError("there is no such directory", tip=tip, where=Location(directory))
    return directory


def _refuse_unknown_backends(matrix: Matrix, distro: Distro, cells: Sequence[Cell]) -> None:
    """Raise if a cell has a back end that the distro's templates cannot build."""
    unknown = [cell for cell in cells if cell.backend not in distro.backends]
    if unknown:
        cell = unknown[0]
        known = comma_list(f'"{backend}"' for backend in distro.backends)
        raise InputError(
            f"the {distro.name} recipe cannot build {cell.id}: it has no {cell.backend} back end",
            tip=f"Leave such cells out, with `cells = {{ backend = [{known}] }}` under [recipe].",
            where=Location(matrix.path),
        )


def _refuse_wider_copy(matrix: Matrix, cells: Sequence[Cell]) -> None:
    """Raise if the project needs files above its directory, which its archive would not hold."""
    for cell in cells:
        if matrix.source_root(cell) != matrix.source_dir(cell):
            raise InputError(
                "a recipe builds at the top of its source archive, and `source-root` lies above "
                "the project",
                tip="Use a matrix whose `path` is a project that needs nothing above it.",
                where=Location(matrix.path),
            )


def _from_project(
    matrix: Matrix, cells: Sequence[Cell], destination: Path, wheelhouse: Path, scratch: Path
) -> tuple[Package, SourceArchive]:
    """Use the project's published release if [recipe] has its URL, and else pack its files."""
    copy = scratch / _COPY
    project = matrix.source_dir(cells[0])
    recipes = [path.resolve() for path in _recipe_directories(destination)]
    snapshot = take_snapshot(project, copy, [wheelhouse, matrix.lock_path, cache_dir(), *recipes])
    package = Package(matrix.recipe, copy, cells)
    if package.download_url:
        download = source.download_release(package.download_url)
        file_name = package.download_url.rpartition("/")[2]
        return _from_release(matrix, cells, download, scratch, file_name)
    logger.debug("[recipe] names no `source`, so the archive is packed from the project's files")
    archive = source.pack_snapshot(snapshot, package.packed_directory, scratch)
    files = read_source(snapshot, project, matrix.path, wheelhouse, history={})
    left_out = [path.relative_to(project).as_posix() for path in recipes if project in path.parents]
    return package, replace(archive, files=files, left_out=tuple(left_out))


def _from_release(
    matrix: Matrix, cells: Sequence[Cell], release: Path, scratch: Path, file_name: str = ""
) -> tuple[Package, SourceArchive]:
    logger.debug("the project is what %s holds", release)
    archive = source.unpack_release(release, scratch / _RELEASE, file_name)
    directory = scratch / _RELEASE / archive.top
    source.refuse_subdirectory(cells, archive, directory)
    return Package(matrix.recipe, directory, cells, release=archive), archive


def _recipe_directories(destination: Path) -> list[Path]:
    """List this recipe's directory, and those of the other distros beside it.

    A recipe can hold its archive's hash, so the archive must not hold any recipe.
    """
    directories = [destination]
    if destination.name:
        directories += [destination.with_name(name) for name in registry.DISTROS]
    return directories


def _find_patches(matrix: Matrix) -> list[Path]:
    """Return the paths of the patches, which a recipe will name side by side and unquoted."""
    patches: list[Path] = []
    for name in matrix.recipe.patches:
        path = matrix.path.parent / name
        if not path.is_file():
            tip = "The paths in `patches` are relative to the matrix."
            raise InputError("this patch is missing", tip=tip, where=Location(path))
        if not _PLAIN_PATCH_NAME.fullmatch(path.name):
            tip = "Use only letters, digits and . + - _ in its name."
            raise InputError("a recipe cannot name this patch", tip=tip, where=Location(path))
        if any(patch.name == path.name for patch in patches):
            message = f"two patches are named {path.name}"
            raise InputError(message, tip="Rename one of them.", where=Location(matrix.path))
        patches.append(path)
    return patches
