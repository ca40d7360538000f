"""Remember which wheels meet a kit's requirements, so that a later run needs no network.

The project's lock does not pin these, since they make no artifact. The cache holds both the answer
and the files.
"""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core import memo
from gpuwheel.core.cache import cache_root, mark_used, scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.smoke import source_packages
from gpuwheel.toolchains import downloads, pypi

logger = logging.getLogger(__name__)

# After this long the index is asked again, so that the tests meet the versions that users get.
_FRESH_SECONDS = 24 * 60 * 60


@dataclass(frozen=True)
class _Resolution:
    """One answer of the index."""

    time: float
    files: dict[str, str]
    """Each wheel's SHA-256, by its name."""

    @property
    def suits_any_python(self) -> bool:
        """Whether every package has a wheel with no compiled code."""
        pure = {pypi.pin_of(name) for name in self.files if name.endswith("-none-any.whl")}
        return pure == {pypi.pin_of(name) for name in self.files}


@dataclass(frozen=True, kw_only=True)
class Resolutions:
    """The wheels that meet some requirements on one platform, for each version of Python."""

    requirements: tuple[str, ...]
    platform: str
    indexes: pypi.Indexes
    is_needed: Callable[[str], bool]
    """Tells by its file name whether a wheel is to be downloaded."""

    def wheels_for(self, python: str) -> list[Path]:
        """Return the wheels in the cache. If the index cannot be asked, its last answer serves."""
        known = self._recall()
        if python in known and time.time() - known[python].time < _FRESH_SECONDS:
            wheels = self._cached_wheels(known[python])
            if wheels:
                logger.debug("reusing today's resolution of the tests' requirements for %s", python)
                return wheels
        try:
            return self._resolve(python)
        except GpuwheelError as error:
            usable = [known[python]] if python in known else []
            usable += [resolution for resolution in known.values() if resolution.suits_any_python]
            for resolution in usable:
                wheels = self._cached_wheels(resolution)
                if wheels:
                    logger.debug("reusing an earlier resolution for %s: %s", python, error)
                    return wheels
            raise

    def _resolve(self, python: str) -> list[Path]:
        """Ask the index, download the wheels, and remember which they are."""
        with scratch_directory() as scratch:
            try:
                files = self._wheel_files(self.requirements, python)
            except GpuwheelError as error:
                logger.debug("looking for packages that have only their source, since %s", error)
                files = self._files_with_built_wheels(python, scratch)
            needed = [file for file in files if self.is_needed(file.name)]
            wheels = [downloads.download(file, self.indexes.with_logins) for file in needed]
        # A URL may hold a login, so none is stored.
        resolution = _Resolution(time.time(), {file.name: file.sha256 for file in files})
        known = self._recall() | {python: resolution}
        memo.put(self._key, {version: asdict(answer) for version, answer in known.items()})
        return wheels

    def _wheel_files(self, requirements: Iterable[str], python: str) -> list[downloads.File]:
        return pypi.resolve(
            requirements,
            python=python,
            platform=self.platform,
            indexes=self.indexes,
            wheels_only=True,
        )

    def _files_with_built_wheels(self, python: str, directory: Path) -> list[downloads.File]:
        """Build a wheel of each package that has none, and list those with all the others."""
        requirements = list(self.requirements)
        sources = pypi.source_only(
            requirements, python=python, platform=self.platform, indexes=self.indexes
        )
        built = []
        for name, source in sources.items():
            wheel = source_packages.build_wheel(
                source, directory, python=python, target=self.platform, indexes=self.indexes
            )
            built.append(f"{name} @ {wheel.as_uri()}")

        # The built wheel takes the place of a source's URL. The extras that it names still count.
        remaining = [Requirement(text) for text in requirements]
        for requirement in remaining:
            if canonicalize_name(requirement.name) in sources:
                requirement.url = None
        return self._wheel_files([*map(str, remaining), *built], python)

    def _cached_wheels(self, resolution: _Resolution) -> list[Path] | None:
        """Return the needed wheels of a resolution, or None if the cache lacks any."""
        wheels = []
        for name, sha256 in resolution.files.items():
            if not self.is_needed(name):
                continue
            wheel = cache_root().resolve() / "pypi" / sha256 / name
            if not wheel.is_file():
                return None
            mark_used(wheel.parent)
            wheels.append(wheel)
        return wheels

    def _recall(self) -> dict[str, _Resolution]:
        stored = memo.get(self._key) or {}
        return {python: _Resolution(**fields) for python, fields in stored.items()}

    @property
    def _key(self) -> object:
        return ["smoke requirements", self.requirements, self.platform, asdict(self.indexes)]
