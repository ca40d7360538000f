"""Write a rendered recipe into its directory, or check that it is there."""

import logging
import shutil
from pathlib import Path

import pathspec

from gpuwheel.core.errors import Location
from gpuwheel.core.files import atomic_write, read_text, write_text
from gpuwheel.core.findings import Finding
from gpuwheel.distros.base import DistroRecipe, RecipeFiles

logger = logging.getLogger(__name__)


def write_recipe(recipe: DistroRecipe, files: RecipeFiles) -> list[Path]:
    """Write the recipe and its source archive, and return their paths.

    The archive is there for the distro's tools, and a .gitignore keeps it out of commits.
    """
    destination = recipe.destination
    write_files(destination, files)
    archive = destination / recipe.distro.archive_directory / recipe.archive_name
    with atomic_write(archive) as scratch:
        shutil.copyfile(recipe.archive.path, scratch)
    if not (destination / ".gitignore").exists():
        write_text(destination / ".gitignore", "*.tar.*\n")
    return [*(destination / name for name in files), archive]


def check_recipe(recipe: DistroRecipe, files: RecipeFiles) -> list[Finding]:
    """Report each file of the recipe that is missing, or differs from what would be written.

    The source archive is not checked. The smoke runner's files may be absent if the recipe's
    .gitignore names them, so that a repository can leave these copies of gpuwheel's own files
    uncommitted.
    """
    gitignore = recipe.destination / ".gitignore"
    patterns = read_text(gitignore).splitlines() if gitignore.exists() else []
    ignored = pathspec.GitIgnoreSpec.from_lines(patterns)

    message = f"This file does not match the project. Run `gpuwheel recipe {recipe.distro.name}`."
    findings = []
    for name, content in files.items():
        path = recipe.destination / name
        if path.name in recipe.smoke_runner and ignored.match_file(name) and not path.exists():
            logger.debug("%s may be absent, since %s names it", name, gitignore)
        elif not path.is_file() or path.read_bytes() != content:
            findings.append(Finding("error", "file-outdated", message, where=Location(path)))
    return findings


def write_files(directory: Path, files: RecipeFiles) -> None:
    """Write a recipe's files, making those that start with #! executable."""
    for name, content in files.items():
        with atomic_write(directory / name) as scratch:
            scratch.write_bytes(content)
            scratch.chmod(0o755 if content.startswith(b"#!") else 0o644)
