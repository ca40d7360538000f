"""Compare a tag with the version that the project declares, before anything is built."""

import logging
import re

from packaging.version import InvalidVersion, Version

from gpuwheel.core.findings import Finding
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.pyproject import read_pyproject
from gpuwheel.release.ci.runs import built_by
from gpuwheel.release.publishing.tags import ReleaseTag, check_tag

logger = logging.getLogger(__name__)

# setuptools adds to the declared version if one of its files sets these.
_ADDS_TO_VERSION = re.compile(rb"tag[_-](build|date)")
_SETUPTOOLS_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


def check_declared_version(matrix: Matrix, tag: str) -> list[Finding]:
    """Report a tag that publishing is sure to refuse.

    If only a build can tell some wheel's version, this reports nothing, and publishing decides.
    """
    if not matrix.ci.publish:
        return []
    versions = set()
    for each in built_by(matrix, "release"):
        if not isinstance(each, Cell) and not each.settings.name:
            continue  # The gate holds such an external to the project's version.
        version = _declared_version(matrix, each) if isinstance(each, Cell) else None
        if version is None:
            logger.debug("the tag is checked later, since only a build tells %s's version", each.id)
            return []
        versions.add(version)
    return matrix.waive(check_tag(ReleaseTag.parse(tag), versions))


def _declared_version(matrix: Matrix, cell: Cell) -> Version | None:
    """Return the version in pyproject.toml, unless the cell's build may give another."""
    if cell.settings.before_build or matrix.builds_archive(cell):
        return None
    directory = matrix.source_dir(cell)
    paths = [directory / name for name in _SETUPTOOLS_FILES]
    if any(_ADDS_TO_VERSION.search(path.read_bytes()) for path in paths if path.is_file()):
        return None
    declared = read_pyproject(directory).table("project").get("version", "")
    try:
        return Version(Version(str(declared)).public)
    except InvalidVersion:
        return None
