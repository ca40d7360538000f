"""What is particular to a distro when its recipe is written over an earlier one.

A distro's package may hold `updating.py`, with a subclass of `UpdateRules` as `RULES`. Without one,
every file is merged under its own name. All names here are paths within the destination.
"""

import os
import re
import time
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from gpuwheel.core.findings import Finding
from gpuwheel.distros.base import DistroRecipe, RecipeFiles
from gpuwheel.distros.merge.state import RecipeBase


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """Where a rendered file goes, and what it continues."""

    target: str
    """The name under which it is written."""
    source: str
    """The file whose hand edits it takes over, if that exists."""
    base: str
    """The name of the source in the base, if it is there."""
    is_certain: bool = True
    """False if the source may be another's work. It must then resemble the base's file."""


class UpdateRules:
    """How one distro's files are carried from one run to the next."""

    def __init__(self, recipe: DistroRecipe) -> None:
        self.recipe = recipe

    def lineage(self, name: str, base: RecipeBase) -> Lineage:
        """Find what a rendered file continues."""
        return Lineage(target=name, source=name, base=name)

    def is_main(self, name: str) -> bool:
        """Say whether a file is one of those that name the patches and the smoke runner."""
        return False

    def is_essential(self, name: str) -> bool:
        """Say whether a file is written again after it was deleted, since a recipe needs it."""
        return True

    def is_descriptive(self, name: str) -> bool:
        """Say whether a hand-written file may stand in the place of this one, with no conflict."""
        return False

    def is_list(self, name: str) -> bool:
        """Say whether a file is a list with one item a line, to which both sides may add."""
        return False

    def stays(self, name: str) -> bool:
        """Say whether a file that is no longer rendered stays, as another version's ebuild does."""
        return False

    def add_to_history(self, name: str, rendered: bytes, existing: bytes) -> bytes | None:
        """Add this version to a file that lists every version. Return None for any other file."""
        return None

    def with_dates_of(self, content: bytes, model: bytes) -> bytes:
        """Give a file the dates of `model`, such as a copyright's year, so that none conflicts."""
        return content

    def stated_version(self, name: str, content: bytes) -> str | None:
        """Return the version that a file states, if it is one that must state the recipe's."""
        return None

    def after_merge(self, name: str, *, before: bytes, merged: bytes, rendered: bytes) -> bytes:
        """Bring up to date what the packager keeps by hand in a merged file."""
        return merged

    def finished(self, files: RecipeFiles, removed: list[str]) -> RecipeFiles:
        """Return the merged files, after any change that depends on all of them."""
        return files

    def findings(self) -> list[Finding]:
        """Report what else in the destination the packager should look at."""
        return []

    def nearby_files(self) -> list[str]:
        """List the existing files that a build of the recipe may read."""
        return self.files_under(".")

    def is_built(self, name: str) -> bool:
        """Say whether one of the `nearby_files` that gpuwheel did not write goes into a build."""
        return True

    def is_own_archive(self, file_name: str) -> bool:
        """Say whether a file is an archive or a built package of any version of the project."""
        name = "[-_.]".join(self.recipe.package.name.split("-"))
        pattern = rf"(python3?-)?{name}-v?[0-9].*\.(rpm|tar\.\w+|tgz|zip|saved)"
        is_any_version = re.fullmatch(pattern, file_name, re.IGNORECASE) is not None
        return is_any_version or file_name == self.recipe.archive_name

    def files_under(self, directory: str, pattern: str = "**/*") -> list[str]:
        """List the files in a directory of the destination, without hidden ones."""
        destination = self.recipe.destination
        names = []
        for path in sorted((destination / directory).glob(pattern)):
            name = path.relative_to(destination)
            if path.is_file() and not any(part.startswith(".") for part in name.parts):
                names.append(name.as_posix())
        return names

    def path(self, name: str) -> Path:
        """Return the path of a file of the destination."""
        return self.recipe.destination / name


def update_rules(recipe: DistroRecipe) -> UpdateRules:
    """Return the rules of a recipe's distro."""
    module = f"gpuwheel.distros.{recipe.distro.name}.updating"
    rules: type[UpdateRules] = import_module(module).RULES if find_spec(module) else UpdateRules
    return rules(recipe)


def changelog_time() -> float:
    """Return the time of a new changelog entry: SOURCE_DATE_EPOCH if it is set, or the present."""
    given = os.environ.get("SOURCE_DATE_EPOCH", "")
    return int(given) if given.isdecimal() else time.time()
