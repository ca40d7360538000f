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
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources

from packaging.requirements import Requirement

from gpuwheel.distros.sources.requirements import DistroDependency, dependencies_of

# These entries of `libraries` have no package of their own.
_LIBRARIES_IN_THE_RUNTIME = (
    *("runtime", "rtc", "jitlink"),
    *("cuxxfilt", "nvml", "opencl", "profiler", "sanitizer"),
)
_STATES_VERSION = re.compile(r"[<>=|\s]|^~")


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
        """Return the packages for the Python requirements that apply to a current Python."""
        dependencies = self.python_dependencies(requirements)
        needed = [each.package for each in dependencies if each.applies_to_typical_python]
        return list(dict.fromkeys(needed))

    def python_dependencies(self, requirements: Iterable[Requirement]) -> list[DistroDependency]:
        """Return the packages for the Python requirements, with their bounds and their Pythons.

        A row that states a version of its own, or a choice of packages, gets no bounds.
        """
        rule = self("python:{name}")
        found = []
        for dependency in dependencies_of(requirements):
            by_rule = [pattern.format(name=dependency.project) for pattern in rule]
            for package in self(f"python:{dependency.project}", by_rule):
                bounds = [] if _STATES_VERSION.search(package) else dependency.bounds
                found.append(replace(dependency, package=package, bounds=bounds))
        return found


@functools.cache
def _read_table(distro: str) -> dict[str, list[str]]:
    path = resources.files(f"gpuwheel.distros.{distro}") / "names.toml"
    return tomllib.loads(path.read_text("utf-8"))
