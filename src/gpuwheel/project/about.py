"""Collect what a project says of itself, for the recipes of distro packages.

The facts come from the [project] table of pyproject.toml. In an unpacked sdist, PKG-INFO supplies
what that table lacks, such as a dynamic version or everything that a setup.py states. Failing both,
`build_files` reads them from setup.py, setup.cfg or CMakeLists.txt.
"""

import glob
import re
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from pyproject_metadata import StandardMetadata
from pyproject_metadata.errors import ConfigurationError, ConfigurationWarning

from gpuwheel.core.errors import InputError, Location
from gpuwheel.project.pyproject import Pyproject, read_pyproject
from gpuwheel.project.readme import opening_paragraph

# pyproject-metadata is given only these keys. It holds the others to rules that are for the build
# back end to enforce, and that a recipe does not depend on: that the README and every licence file
# exist, that no licence classifier accompanies an SPDX expression, that URL labels are short, and
# that an author has no unknown keys.
_VALIDATED_KEYS = ("description", "classifiers", "dependencies", "requires-python")

VERSION_FILE = "its version file"
"""The `version_source` of a version that was found in a likely place, which nothing points to."""

LICENSE_FILE_NAME = re.compile(
    r"(?i)(\w+[-_])?((un)?licen[cs]es?|copying[23]?|copyright|notices?)([-_.][\w.+-]*)?"
)
"""The names of the files that hold a licence's text or its notices."""
_NOT_TEXT_SUFFIXES = (".py", ".sh", ".c", ".cpp", ".h", ".cmake", ".in", ".json", ".toml", ".yml")
_HOMEPAGE_LABELS = ("homepage", "home", "repository", "source", "sourcecode", "github")
# What old versions of setuptools write into PKG-INFO for a field that is not set.
_UNSET = "UNKNOWN"


@dataclass(frozen=True, kw_only=True)
class ProjectInfo:
    """A project's description of itself. Whatever it does not state is empty."""

    name: str
    version: str
    """The version as the project spells it."""
    summary: str
    description: str
    """The README's first paragraph of plain prose."""
    license: str
    """An SPDX expression or, failing that, the name of a licence."""
    license_files: list[str]
    """The licence files that exist, relative to the project."""
    homepage: str
    authors: list[str]
    dependencies: list[Requirement]
    requires_python: SpecifierSet
    is_python: bool
    """Whether it builds a Python package, as opposed to only a C library."""
    backend: str
    """The top-level module of its build back end, such as scikit_build_core."""
    version_source: str = "pyproject.toml"
    """The name of the file that gives the version."""
    license_classifiers: list[str] = field(default_factory=list)
    """The last part of each of its licence classifiers, such as "BSD License"."""
    license_terms: str = ""
    """The licence's text, if the metadata holds that in the place of a name."""
    urls: list[str] = field(default_factory=list)
    """All the URLs that it states, its home page first."""
    setup_requires: list[Requirement] = field(default_factory=list)
    """The build requirements that are stated to setuptools, and not in pyproject.toml."""
    is_sdist: bool = False


def read_project_info(
    directory: Path, *, with_build_files: bool = False, ignore_python: bool = False
) -> ProjectInfo:
    """Describe the project, or the unpacked sdist, in this directory.

    With `with_build_files`, what it does not declare is taken from its build scripts. With
    `ignore_python`, it is a CMake project, and any Python package in it is only for its tools.
    """
    pyproject = read_pyproject(directory)
    if ignore_python:
        pyproject = replace(pyproject, data={})
    with pyproject.reporting_bad_values():
        sources = {
            "pyproject.toml": pyproject.table("project"),
            "PKG-INFO": {} if ignore_python else _read_pkg_info(directory),
        }
        has_build_script = (
            bool(pyproject.table("build-system")) or (directory / "setup.py").exists()
        )
        is_python = not ignore_python and (any(sources.values()) or has_build_script)
        if with_build_files:
            sources |= _read_build_files(pyproject, sources, is_python=is_python)
        project = _merged(sources)

        metadata = _parse_standard_keys(project)
        stated_license = project.get("license", {})
        license_table = {} if isinstance(stated_license, str) else stated_license
        classifiers = _license_classifiers(metadata.classifiers)
        urls = project.get("urls", {})
        homepage = _choose_homepage(urls)
        return ProjectInfo(
            name=project.get("name", "").strip(),
            version=str(project.get("version", "")),
            summary=metadata.description or "",
            description=opening_paragraph(directory),
            license=_license_name(stated_license, classifiers),
            license_files=_find_license_files(directory, project, license_table.get("file")),
            homepage=homepage,
            authors=[author["name"] for author in project.get("authors", []) if "name" in author],
            dependencies=metadata.dependencies,
            requires_python=metadata.requires_python or SpecifierSet(),
            is_python=is_python,
            backend=re.split(r"[.:]", pyproject.build_backend)[0],
            version_source=next((name for name in sources if "version" in sources[name]), ""),
            license_classifiers=classifiers,
            license_terms=license_table.get("text", ""),
            urls=[url.strip() for url in [homepage, *urls.values()] if url],
            setup_requires=[Requirement(text) for text in project.get("setup-requires", [])],
            is_sdist=bool(sources["PKG-INFO"]),
        )


def is_license_file(name: str) -> bool:
    return bool(LICENSE_FILE_NAME.fullmatch(name)) and not name.endswith(_NOT_TEXT_SUFFIXES)


def _read_build_files(
    pyproject: Pyproject, declared: dict[str, dict[str, Any]], *, is_python: bool
) -> dict[str, dict[str, Any]]:
    """Return the facts of each kind of build file, by its name, the most reliable first."""
    # The readers of scripts take long to import, and most commands need none.
    from gpuwheel.project import build_files

    directory = pyproject.path.parent
    cmake = build_files.read_cmake_project(directory)
    if is_python:
        sources = {
            "the module that pyproject.toml names": build_files.read_dynamic_keys(pyproject),
            "Poetry's table": build_files.read_poetry(pyproject),
            "setup.py": build_files.read_setup_py(directory),
            "setup.cfg": build_files.read_setup_cfg(directory),
        }
        # The CMake project within a Python package has a name and a version of its own.
        sources["CMakeLists.txt"] = {key: cmake[key] for key in ("description",) if key in cmake}
    else:
        sources = {"CMakeLists.txt": cmake}
    name = _merged(declared | sources).get("name", "") if is_python else ""
    version = build_files.find_version_in_files(directory, name)
    return sources | {VERSION_FILE: {"version": version} if version else {}}


def _merged(sources: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Take each key from the first source that has it."""
    project: dict[str, Any] = {}
    for facts in sources.values():
        project = facts | project
    return project


def _read_pkg_info(directory: Path) -> dict[str, Any]:
    """Return an sdist's core metadata in the form of a [project] table."""
    path = directory / "PKG-INFO"
    if not path.exists():
        return {}
    fields, _unparsed = parse_email(path.read_bytes())
    project: dict[str, Any] = {
        "name": fields.get("name"),
        "version": fields.get("version"),
        "description": fields.get("summary"),
        "classifiers": fields.get("classifiers"),
        "dependencies": fields.get("requires_dist"),
        "requires-python": fields.get("requires_python"),
    }
    if fields.get("author", _UNSET) != _UNSET:
        project["authors"] = [{"name": fields["author"]}]
    if fields.get("license_expression"):
        project["license"] = fields["license_expression"]
    elif fields.get("license", _UNSET) not in ("", _UNSET):
        project["license"] = {"text": fields["license"]}
    urls = {"homepage": fields.get("home_page"), **fields.get("project_urls", {})}
    project["urls"] = {label: url for label, url in urls.items() if url and url != _UNSET}
    project = {key: value for key, value in project.items() if value and value != _UNSET}
    try:
        _parse_standard_keys(project)
    except ValueError as error:
        raise InputError(f"cannot read the project: {error}", where=Location(path)) from None
    return project


def _parse_standard_keys(project: dict[str, Any]) -> StandardMetadata:
    """Parse and check the keys that need it, and raise ValueError for a bad one."""
    table = {key: project[key] for key in _VALIDATED_KEYS if key in project}
    # The library demands a name and a version, but a project may leave both to [recipe].
    table["name"] = "unnamed"
    table["dynamic"] = ["version"]
    with warnings.catch_warnings(action="ignore", category=ConfigurationWarning):
        try:
            return StandardMetadata.from_pyproject({"project": table})
        except ConfigurationError as error:
            raise ValueError(error) from None


def _license_classifiers(classifiers: list[str]) -> list[str]:
    names = [each.rpartition(":: ")[2] for each in classifiers if each.startswith("License ::")]
    return [name for name in names if name != "OSI Approved"]


def _license_name(stated: str | dict[str, str], classifiers: list[str]) -> str:
    """Name the licence, from the `license` key or else from a classifier."""
    if isinstance(stated, str):
        return stated
    text = stated.get("text", "").strip()
    # Several lines are the terms of the licence, not its name.
    if text and "\n" not in text:
        return text
    return classifiers[0] if classifiers else ""


def _find_license_files(directory: Path, project: dict[str, Any], named: str | None) -> list[str]:
    """Return the files that the project names or, if there are none, those with the usual names."""
    patterns = project.get("license-files") or []
    if isinstance(patterns, dict):
        # A draft of the standard had this form, and hatchling still takes it.
        patterns = [*patterns.get("paths", []), *patterns.get("globs", [])]
    elif isinstance(patterns, str):
        patterns = [patterns]
    paths = {path for pattern in patterns for path in _matching_files(directory, pattern)}
    if not paths:
        paths = {path for path in directory.glob("*") if is_license_file(path.name)}
        paths.update(directory.glob("LICENSES/*"))
    paths.update(_matching_files(directory, named or ""))
    return sorted(path.relative_to(directory).as_posix() for path in paths if path.is_file())


def _matching_files(directory: Path, pattern: str) -> list[Path]:
    """Match a pattern within the project. As in .gitignore, a leading slash means its top."""
    parts = [part for part in re.split(r"[/\\]", pattern) if part not in ("", ".")]
    if not parts or ".." in parts:
        return []
    names = glob.glob("/".join(parts), root_dir=directory, recursive=True)  # noqa: PTH207
    return [directory / name for name in names if (directory / name).is_file()]


def _choose_homepage(urls: dict[str, str]) -> str:
    by_label = {re.sub(r"\W", "", label).lower(): url for label, url in urls.items()}
    for label in _HOMEPAGE_LABELS:
        if by_label.get(label):
            return by_label[label].strip()
    return ""
