"""What a recipe's destination holds, and whose each file is. All names are paths within it."""

import contextlib
import logging
import re
from collections.abc import Container
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pathspec

from gpuwheel.core.errors import InputError, Location
from gpuwheel.distros.base import DistroRecipe, RecipeFiles
from gpuwheel.distros.merge.merging import resembles, split_lines
from gpuwheel.distros.merge.rules import Lineage, UpdateRules
from gpuwheel.distros.merge.state import BaseFile, base_path, read_base, read_other_bases
from gpuwheel.distros.v0_1.recognizing import reconstruct_base
from gpuwheel.smoke.carried import STANDALONE_RUNNER

logger = logging.getLogger(__name__)


def is_runner(name: str) -> bool:
    """Say whether a file is part of the smoke runner."""
    return PurePosixPath(name).name.startswith(STANDALONE_RUNNER.removesuffix(".py"))


def read_if_present(path: Path) -> bytes | None:
    """Read a file of the destination, or return None if nothing has its name."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        if not path.is_symlink():
            return None
        problem = "it is a symbolic link that leads nowhere"
    except OSError as error:
        problem = str(error.strerror)
    message = f"the recipe needs this file, which cannot be read: {problem}"
    raise InputError(message, tip="Move it away, or choose another --dest.", where=Location(path))


class Destination:
    """A recipe's directory as one package finds it, before anything is written."""

    def __init__(self, recipe: DistroRecipe, rules: UpdateRules) -> None:
        self._recipe = recipe
        self._rules = rules
        self.base_path = base_path(recipe.distro.name, recipe.destination, recipe.package.name)
        self.stored_base = read_base(self.base_path)
        self.has_stored_base = self.stored_base.version is not None
        self.base = self.stored_base if self.has_stored_base else reconstruct_base(recipe)
        """The stored base, or else what 0.1.0 would have stored."""
        self.other_bases = read_other_bases(self.base_path)
        """The bases of the other packages here, by their names."""

    def read(self, name: str) -> bytes | None:
        """Read a file, or return None if there is none."""
        return read_if_present(self._rules.path(name))

    def is_ignored(self, name: str) -> bool:
        """Say whether the destination's own .gitignore names a file."""
        readable = []
        for line in split_lines(self.read(".gitignore") or b""):
            # git passes over a pattern that it cannot read.
            with contextlib.suppress(ValueError):
                pathspec.GitIgnoreSpec.from_lines([line])
                readable.append(line)
        return pathspec.GitIgnoreSpec.from_lines(readable).match_file(name)

    def is_cleared(self) -> bool:
        """Say whether every file of the recipe was deleted, which asks for a fresh start."""
        names = [file.renamed_to or name for name, file in self.base.files.items()]
        names += filter(self._rules.is_main, self._rules.nearby_files())
        return not any(self._rules.path(name).exists() for name in names)

    def other_owner(self, name: str) -> str | None:
        """Name another package here whose recipe has this file."""
        for package, base in self.other_bases.items():
            if any(name == (file.renamed_to or each) for each, file in base.files.items()):
                return package
        return None

    def follow_rename(self, lineage: Lineage, taken: Container[str]) -> Lineage:
        """Look for a missing file under the name that the packager has given it."""
        base = self.base.files.get(lineage.base)
        if base is None or self._rules.path(lineage.source).exists():
            return lineage
        if base.renamed_to and self._rules.path(base.renamed_to).exists():
            return replace(lineage, target=base.renamed_to, source=base.renamed_to)

        missing = PurePosixPath(lineage.source)
        for name in self._rules.files_under(str(missing.parent), f"*{missing.suffix}"):
            if name in taken or name in self.base.files:
                continue
            if self.other_owner(name) or self._rules.stays(name):
                continue
            if self._is_renamed(self.read(name) or b"", base):
                logger.debug("%s was renamed to %s", missing, name)
                return replace(lineage, target=name, source=name)
        return lineage

    def files_naming(self, name: str, files: RecipeFiles) -> list[str]:
        """List the main files among these that name a patch or the runner, outside comments."""
        # A recipe may spell the package's name and version at the start by a macro.
        prefix = rf"^{re.escape(self._recipe.package.name)}(-[0-9][^-]*)?(?=-)"
        word = re.sub(prefix, "", PurePosixPath(name).name)
        start = "" if word.startswith("-") else r"(?<![\w.-])"
        pattern = re.compile(rf"{start}{re.escape(word)}(?![\w.-])")
        naming = []
        for main in filter(self._rules.is_main, files):
            code = [line for line in split_lines(files[main]) if not line.lstrip().startswith("#")]
            if any(map(pattern.search, code)):
                naming.append(main)
        return naming

    def _is_renamed(self, content: bytes, base: BaseFile) -> bool:
        """Tell a renamed file from another package's, which came from the same template."""
        if base.content is None or not resembles(content, base.content):
            return base.matches(content)
        package = re.escape(self._recipe.package.name)
        word = re.compile(rf"(?<![\w.]){package}(?![\w.]|-(?!test\b|%))")
        lines = split_lines(content)
        naming_the_package = [line for line in split_lines(base.content) if word.search(line)]
        kept = [line for line in naming_the_package if line in lines]
        return 2 * len(kept) >= len(naming_the_package)
