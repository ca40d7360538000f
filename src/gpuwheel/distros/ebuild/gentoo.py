"""Say what Gentoo offers, from a real repository where there is one and else from gentoo.toml."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

from gpuwheel.core.package_data import load_table
from gpuwheel.distros.base import DistroRecipe

logger = logging.getLogger(__name__)

_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
_ALL_PYTHONS = re.compile(r"^_PYTHON_ALL_IMPLS=\((?P<words>[^)]*)\)", re.MULTILINE)
# The free-threaded Pythons end in a "t", and are left out.
_PYTHON_WORD = re.compile(r"python3_(?:(?P<one>\d+)|\{(?P<first>\d+)\.\.(?P<last>\d+)\})")
_ROCM_CASES = re.compile(r"case \"?\$\{ROCM_VERSION\}\"? in(?P<cases>.*?)\besac\b", re.DOTALL)


def facts() -> dict[str, Any]:
    """Return the contents of gentoo.toml."""
    return load_table(__package__, "gentoo")


def pythons(recipe: DistroRecipe) -> list[str]:
    """List the versions of Python that Gentoo builds packages for, with the oldest first."""
    masked = {
        line.strip()
        for text in _real_texts(recipe, "profiles/base/use.mask")
        for line in text.splitlines()
    }
    for eclass in _real_texts(recipe, "eclass/python-utils-r1.eclass"):
        listed = _ALL_PYTHONS.search(eclass)
        minors: set[int] = set()
        for word in listed["words"].split() if listed else []:
            match = _PYTHON_WORD.fullmatch(word)
            if match:
                first = int(match["one"] or match["first"])
                minors.update(range(first, int(match["last"] or first) + 1))
        usable = [f"3.{n}" for n in minors if f"python_targets_python3_{n}" not in masked]
        if usable:
            return sorted(usable, key=Version)
        logger.debug("python-utils-r1.eclass lists its Pythons in no form that is known here")
    return list(facts()["pythons"])


def amdgpu_targets(recipe: DistroRecipe) -> dict[str, list[str]]:
    """Return rocm.eclass's targets by glob. The first glob that ROCM_VERSION matches applies."""
    for eclass in _real_texts(recipe, "eclass/rocm.eclass"):
        statement = _ROCM_CASES.search(eclass)
        by_glob: dict[str, list[str]] = {}
        for case in statement["cases"].split(";;") if statement else []:
            globs, _, body = case.partition(")")
            targets = re.findall(r"\bgfx[0-9a-z-]+", body)
            for glob in globs.strip().split("|") if targets else []:
                by_glob.setdefault(glob, targets)
        if by_glob:
            return by_glob
        logger.debug("rocm.eclass lists its targets in no form that is known here")
    return {glob: text.split() for glob, text in facts()["amdgpu-targets"].items()}


def is_main_repository(directory: Path) -> bool:
    """Say whether a directory is Gentoo's own repository, as opposed to an overlay."""
    name = directory / "profiles/repo_name"
    return name.is_file() and name.read_bytes().strip() == b"gentoo"


def repositories(recipe: DistroRecipe) -> list[Path]:
    """List the overlay, and then Gentoo's real files if the user has named them."""
    return [path for path in (recipe.destination, recipe.distro_files) if path]


def _real_texts(recipe: DistroRecipe, name: str) -> Iterator[str]:
    """Yield a file without its comments, from the overlay and then from Gentoo's real files."""
    for directory in repositories(recipe):
        if (directory / name).is_file():
            logger.debug("reading %s", directory / name)
            yield _COMMENT.sub("", (directory / name).read_text("utf-8", errors="replace"))
