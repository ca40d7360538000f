"""Say whether what decides a project's install tree is the same as it was for some build."""

import re
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.core.files import digest_of, sha256_of
from gpuwheel.distros.base import DistroRecipe
from gpuwheel.matrix.cell import Cell

_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|.+\.cmake|pyproject\.toml|setup\.py|MANIFEST\.in|meson\.build|hatch_build\.py"
)
_DIGEST_LENGTH = 16


def inputs_digest(recipe: DistroRecipe, cell: Cell) -> str:
    """Digest the build files, the patches and the settings, leaving out targets and toolkits."""
    package = recipe.package
    table = package.table
    directory = package.directory
    inputs = {
        "files": {name: sha256_of(directory / name) for name in build_files(directory)},
        # CMake often installs this directory, whatever is in it.
        "headers": sorted(path.name for path in directory.glob("include/*")),
        "patches": [sha256_of(patch) for patch in recipe.patches],
        "shape": package.shape,
        "cmake": {**cell.written.cmake, **table.cmake},
        "env": {**cell.written.env, **table.env},
        "config-settings": cell.written.config_settings,
        "before-build": cell.written.before_build,
        "python-env": table.python_env,
        "lt": cell.lt,
        "axes": dict(cell.axes),
    }
    return digest_of({key: value for key, value in inputs.items() if value})[:_DIGEST_LENGTH]


def is_build_file(name: str) -> bool:
    return bool(_BUILD_FILE.fullmatch(name.rpartition("/")[2]))


def build_files(directory: Path) -> list[str]:
    """List the files of a project that say what it installs."""
    paths = [path for path in directory.rglob("*") if is_build_file(path.name) and path.is_file()]
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def changed_files(built_from: Mapping[str, str], directory: Path) -> list[str] | None:
    """List the files that differ from those of a build record, or return None if it cannot tell.

    A file that only one side has does not count, since a release archive and a checkout never
    hold quite the same.
    """
    in_both = [
        name
        for name in built_from
        if (directory / name).is_file() and not (directory / name).is_symlink()
    ]
    if not any(map(is_build_file, in_both)):
        return None
    return [
        name
        for name in in_both
        if not sha256_of(directory / name).startswith(built_from[name].removesuffix("+x"))
    ]
