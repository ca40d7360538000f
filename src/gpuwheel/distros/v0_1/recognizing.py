"""Work out the base that 0.1.0 would have stored for the recipe in a destination."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from jinja2 import TemplateError
from packaging.version import Version

from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.distros.base import DistroRecipe, RecipeFiles
from gpuwheel.distros.merge.merging import resembles
from gpuwheel.distros.merge.state import BaseFile, RecipeBase
from gpuwheel.distros.sources.source import unpack_release
from gpuwheel.distros.v0_1.project import read_project
from gpuwheel.distros.v0_1.rendering import RUNNER, render

logger = logging.getLogger(__name__)

# The smoke runner was one file, and the same for every project.
_RUNNER_SHA256 = "d270f52e5531f6c82e771ecbd631e6032d082cca919288b60b0670a300ffc93f"
# By distro: where the runner lay, and where the archive, less its suffix.
_RUNNERS = {"rpm": RUNNER, "ebuild": f"*/{{name}}/files/{RUNNER}", "deb": f"debian/tests/{RUNNER}"}
_ARCHIVES = {
    "rpm": "{name}-{version}",
    "ebuild": "distfiles/{name}-{version}",
    "deb": "{name}_{version}.orig",
}
# The distros' marks in a version, as PEP 440 has them. It reads _alpha, _beta and _rc by itself.
_VERSION_MARKS = {
    "~~dev": ".dev",
    "~": "",
    "^post": ".post",
    "+post": ".post",
    "_alpha_alpha": ".dev",
    "_pre": ".dev",
    "_p": ".post",
}
# What reading a project raises where 0.1.0 refused it, or failed on it.
_ERRORS_OF_BAD_PROJECTS = (AttributeError, NotImplementedError, OSError, TypeError, ValueError)


def reconstruct_base(recipe: DistroRecipe) -> RecipeBase:
    """Return what 0.1.0 renders for each version that the destination states.

    A file that equals its entry here is certainly unedited. One that differs may be too, if the
    matrix has changed since, but that cannot be known.
    """
    files: dict[str, BaseFile] = {}
    if recipe.distro.name not in _ARCHIVES:
        return RecipeBase()
    attempts = [
        (epoch, version, archive)
        for epoch, version in _stated_versions(recipe)
        for archive in [*_old_archives(recipe, version), None]
    ]
    for epoch, version, archive in attempts:
        try:
            rendered = _render_version(recipe, epoch, version, archive)
        except (GpuwheelError, TemplateError, *_ERRORS_OF_BAD_PROJECTS) as error:
            logger.debug("0.1.0 cannot have written the recipe of %s: %r", version, error)
            continue
        for name, existing in _descendants(recipe.destination, rendered).items():
            file = BaseFile.of(rendered[name])
            if name not in files or file.matches(existing):
                files[name] = file
    runner = _RUNNERS[recipe.distro.name].format(name=recipe.package.name)
    for path in recipe.destination.glob(runner):
        files[path.relative_to(recipe.destination).as_posix()] = BaseFile(sha256=_RUNNER_SHA256)
    return RecipeBase(files=files)


def _descendants(destination: Path, rendered: RecipeFiles) -> RecipeFiles:
    """Read the files that came from these, edited or not.

    A hand-written recipe may have a short file exactly as 0.1.0 wrote it, so that proves nothing.
    """
    files = {}
    for name, content in rendered.items():
        path = destination / name
        if path.is_file() and resembles(path.read_bytes(), content):
            files[name] = path.read_bytes()
    is_ours = any(name.endswith((".spec", ".ebuild", "/rules", "debian/control")) for name in files)
    return files if is_ours else {}


def _stated_versions(recipe: DistroRecipe) -> Iterator[tuple[str, str]]:
    """Yield the epoch and the version, in the distro's spelling, of each recipe that is there."""
    name = recipe.package.name
    destination = recipe.destination
    if recipe.distro.name == "ebuild":
        for path in sorted(destination.glob(f"*/{name}/{name}-*.ebuild")):
            yield "", re.sub(r"-r[0-9]+$", "", path.stem.removeprefix(f"{name}-"))
        return
    places = {
        f"{name}.spec": r"(?m)^(?:Epoch: +([0-9]+)\s+)?Version: +(\S+)",
        f"python-{name}.spec": r"(?m)^(?:Epoch: +([0-9]+)\s+)?Version: +(\S+)",
        "debian/changelog": r"\S+ \((?:([0-9]+):)?([^()\s]+)-[^()-]+\)",
    }
    for file_name, pattern in places.items():
        path = destination / file_name
        match = re.search(pattern, path.read_text("latin-1")) if path.is_file() else None
        if match:
            yield match[1] or "", match[2]


def _archive_stem(recipe: DistroRecipe, version: str) -> str:
    return _ARCHIVES[recipe.distro.name].format(name=recipe.package.name, version=version)


def _old_archives(recipe: DistroRecipe, version: str) -> list[Path]:
    """Find the archive that 0.1.0 left. It was not committed, so it may be absent or stale."""
    stem = _archive_stem(recipe, version)
    paths = [recipe.destination / f"{stem}.tar.{end}" for end in ("gz", "xz", "bz2")]
    return [path for path in paths if path.is_file()]


def _render_version(
    recipe: DistroRecipe, epoch: str, version: str, archive: Path | None
) -> RecipeFiles:
    """Render a version from its own archive, or else from today's project."""
    text = version
    for mark, replacement in _VERSION_MARKS.items():
        text = text.replace(mark, replacement)
    old_version = Version(f"{epoch or 0}!{text}")
    package = recipe.package

    def as_it_was(today: str) -> str:
        return today.replace(str(package.version), str(old_version))

    with scratch_directory() as scratch:
        if archive:
            top = unpack_release(archive, scratch).top
            folder = scratch / top
        else:
            archive = Path(_archive_stem(recipe, version) + recipe.archive.suffix)
            top = as_it_was(recipe.archive.top)
            folder = package.directory
        source = as_it_was(package.table.source)
        project = read_project(folder, package.table, package.cells, old_version, source)
        return render(recipe, project, version=version, archive_name=archive.name, top=top)
