"""Look up a distro's package names for what a project depends on.

Each distro has a `names.toml`, and a project can replace any row under [recipe.<distro>.names].
The keys are:

- `tools`, `cmake` and `hipblaslt`;
- `<backend>` and `<backend>-<library>`, for the packages to build with;
- the same with `-runtime` after them, for the packages to run with;
- `python:<name>`, for a Python package.

A row with `{library}` or `{name}` in its key is the rule for all that have no row of their own.
"""

import functools
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# These entries of `libraries` have no package of their own.
_LIBRARIES_IN_THE_RUNTIME = (
    *("runtime", "rtc", "jitlink"),
    *("cuxxfilt", "nvml", "opencl", "profiler", "sanitizer"),
)
# Markers are evaluated for a typical distro, so that a recipe is the same on every machine.
_MARKER_ENVIRONMENT = {
    "extra": "",
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_system": "Linux",
    "python_full_version": "3.13.0",
    "python_version": "3.13",
    "sys_platform": "linux",
}


@dataclass(frozen=True)
class PackageNames:
    """One distro's table of names, with a project's replacements. Templates see it as `names`."""

    distro: str
    overrides: Mapping[str, Sequence[str]]

    @property
    def kind(self) -> str:
        """The name for `distro` that blocks written for gpuwheel 0.1.0 use."""
        return self.distro

    @property
    def own(self) -> Mapping[str, Sequence[str]]:
        """The name for `overrides` that blocks written for gpuwheel 0.1.0 use."""
        return self.overrides

    def __call__(self, key: str, default: Iterable[str] = ()) -> list[str]:
        """Return the packages in the row `key`, or `default` if there is no such row."""
        if key in self.overrides:
            return list(self.overrides[key])
        return list(_read_table(self.distro).get(key, default))

    def toolkit(self, backend: str, libraries: Iterable[str], suffix: str = "") -> list[str]:
        """Return the packages of a back end's toolkit and of these libraries.

        They are those to build with, or those to run with if `suffix` is "-runtime".
        """
        packages = self(backend + suffix)
        rule = self(f"{backend}-{{library}}{suffix}")
        for library in libraries:
            if library in _LIBRARIES_IN_THE_RUNTIME:
                continue
            by_rule = [pattern.format(library=library, LIBRARY=library.upper()) for pattern in rule]
            packages += self(f"{backend}-{library}{suffix}", by_rule)
        return packages

    def python(self, requirements: Iterable[Requirement]) -> list[str]:
        """Return the packages for those of the Python requirements that apply on Linux.

        Version bounds are dropped, because the distro chooses the versions.
        """
        names = [
            canonicalize_name(requirement.name)
            for requirement in requirements
            if not requirement.marker or requirement.marker.evaluate(_MARKER_ENVIRONMENT)
        ]
        rule = self("python:{name}")
        packages = []
        for name in dict.fromkeys(names):
            by_rule = [pattern.format(name=name) for pattern in rule]
            packages += self(f"python:{name}", by_rule)
        return packages


@functools.cache
def _read_table(distro: str) -> dict[str, list[str]]:
    path = resources.files(f"gpuwheel.distros.{distro}") / "names.toml"
    return tomllib.loads(path.read_text("utf-8"))
