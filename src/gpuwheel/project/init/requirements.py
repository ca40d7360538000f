"""Find what a project declares that it needs, and what its build needs besides."""

import configparser
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuwheel.core.package_data import load_table
from gpuwheel.matrix.values import as_list
from gpuwheel.project.init.libraries import is_toolkit_library
from gpuwheel.project.init.remarks import Remarks
from gpuwheel.project.init.tracing.trace import Trace, is_file, read_script
from gpuwheel.project.pyproject import Pyproject

_ON_LINUX = {
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "os_name": "posix",
    "python_version": "3.12",
    "extra": "",
}
# Every toolchain of a project that uses these has them.
_ALWAYS_THERE = {"setuptools", "distutils", "torch"}


@dataclass(frozen=True, kw_only=True)
class DeclaredNeeds:
    """The requirements that a project states for Linux."""

    name: str
    """The project's own name, if pyproject.toml has it."""
    to_build: list[Requirement]
    to_run: list[Requirement]
    python: SpecifierSet

    def bounds_on(self, name: str) -> SpecifierSet:
        bounds = SpecifierSet()
        for requirement in [*self.to_build, *self.to_run]:
            if canonicalize_name(requirement.name) == name:
                bounds &= requirement.specifier
        return bounds

    def builds_with(self, name: str) -> bool:
        return canonicalize_name(name) in {canonicalize_name(each.name) for each in self.to_build}


def declared_needs(pyproject: Pyproject, trace: Trace) -> DeclaredNeeds:
    """Read pyproject.toml, setup.cfg and the arguments of `setup()`."""
    setup_cfg = configparser.ConfigParser(interpolation=None)
    path = pyproject.path.with_name("setup.cfg")
    if is_file(path):
        with suppress(configparser.Error):
            setup_cfg.read_string(read_script(path, trace))

    def stated(key: str, keyword: str) -> list[str]:
        return [
            *map(str, as_list(pyproject.table("project").get(key, []))),
            *trace.setup_arguments.get(keyword, []),
            *setup_cfg.get("options", keyword, fallback="").splitlines(),
        ]

    python = SpecifierSet()
    for text in stated("requires-python", "python_requires"):
        with suppress(InvalidSpecifier):
            python &= text
    return DeclaredNeeds(
        name=str(pyproject.table("project").get("name", "")),
        to_build=_for_linux(as_list(pyproject.table("build-system").get("requires", []))),
        to_run=_for_linux(stated("dependencies", "install_requires")),
        python=python,
    )


def _for_linux(texts: Iterable[object]) -> list[Requirement]:
    requirements = []
    for text in texts:
        with suppress(InvalidRequirement, ValueError):
            requirement = Requirement(str(text).partition(" #")[0].strip())
            if not requirement.marker or requirement.marker.evaluate(_ON_LINUX):
                requirements.append(requirement)
    return requirements


def missing_build_requires(
    traces: Sequence[Trace], declared: DeclaredNeeds, remarks: Remarks
) -> list[str]:
    """List the Python packages that the build uses, and that pyproject.toml does not declare."""
    names = load_table(__package__, "names")
    to_run = {canonicalize_name(each.name): each for each in declared.to_run if not each.url}
    needs: list[str] = []
    for trace in traces:
        asked = _for_linux(trace.setup_arguments.get("setup_requires", []))
        needs += [str(requirement) for requirement in asked if not requirement.url]
        on_pypi = names["packages"]["pypi"]
        needs += [on_pypi[name.lower()] for name in trace.packages if name.lower() in on_pypi]
        for module, (where, is_needed) in trace.imports.items():
            if module in names["modules"]:
                needs.append(names["modules"][module])
            elif module in _ALWAYS_THERE or not is_needed or declared.builds_with(module):
                continue
            elif canonicalize_name(module) in to_run:
                needs.append(str(to_run[canonicalize_name(module)]))
            else:
                remarks.unknown(
                    f"The build imports `{module}`. Unless a build requirement brings it, add its "
                    "package to `build-requires`.",
                    where,
                )

    by_name: dict[str, str] = {}
    for text in needs:
        requirement = Requirement(text)
        is_covered = declared.builds_with(requirement.name) and not requirement.specifier
        # The `torch` axis provides PyTorch.
        if not is_covered and requirement.name != "torch":
            by_name.setdefault(canonicalize_name(requirement.name), text)
    return [by_name[name] for name in sorted(by_name)]


def conda_packages(traces: Sequence[Trace], declared: DeclaredNeeds, remarks: Remarks) -> list[str]:
    """List the conda-forge packages that supply what CMake or meson must find, and Rust."""
    table = load_table(__package__, "names")["packages"]
    packages = set()
    if declared.builds_with("maturin") or declared.builds_with("setuptools-rust"):
        packages.add("rust")
    for trace in traces:
        if "setuptools_rust" in trace.imports:
            packages.add("rust")
        for name, (where, is_certain) in trace.packages.items():
            key = name.lower()
            is_supplied = key in table["present"] or key in table["pypi"] or is_toolkit_library(key)
            if is_supplied or declared.builds_with(name):
                continue
            if key in table["conda"]:
                packages.add(table["conda"][key])
                remarks.guessed(
                    f"The build needs {name}, which is taken from conda-forge's "
                    f"`{table['conda'][key]}`.",
                    where,
                )
            elif is_certain:
                remarks.unknown(
                    f"The build needs {name}. Add the conda-forge package that has it to "
                    "`conda` under [project].",
                    where,
                )
    return sorted(packages)
