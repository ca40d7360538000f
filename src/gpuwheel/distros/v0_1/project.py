"""A project as 0.1.0 read it, under the names that its templates use."""

import email
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.core.files import read_text
from gpuwheel.core.text import one_line
from gpuwheel.distros import compatibility
from gpuwheel.distros.sources.licenses import License
from gpuwheel.distros.v0_1.variants import read_variants
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.recipe_table import Recipe
from gpuwheel.project.metadata import read_metadata

_LICENSE_FILES = ("LICEN[CS]E*", "COPYING*", "NOTICE*")
_LONGEST_DESCRIPTION = 800


def read_project(
    folder: Path, table: Recipe, cells: Sequence[Cell], version: Version, source: str
) -> SimpleNamespace:
    """Return what the templates call `p`, for a given version and URL of the source."""
    about = _read_about(folder)
    settings = cells[0].settings
    name = canonicalize_name(table.name or about.name)
    summary = one_line(table.summary or about.summary).removesuffix(".")

    build_requires: list[Requirement] = []
    if about.is_python:
        build_requires += read_metadata(folder).build_requires
        build_requires += map(Requirement, settings.build_requires)
    uses_pytorch = any(canonicalize_name(each.name) == "torch" for each in build_requires)

    python_env = table.python_env
    if python_env is None and about.backend == "scikit_build_core":
        python_env = {
            "SKBUILD_CMAKE_BUILD_TYPE": "RelWithDebInfo",
            "SKBUILD_INSTALL_STRIP": "false",
        }
        if table.library:
            python_env = {"SKBUILD_WHEEL_CMAKE": "false"}

    tests = [Path(each) for each in settings.smoke if (folder / each).exists()]
    tests += [parent / "conftest.py" for test in tests for parent in test.parents]
    headers = sorted(path.name for path in folder.glob("include/*"))
    return SimpleNamespace(
        about=about,
        build_requires=build_requires,
        cells=cells,
        description=table.description or about.description or f"{summary}.",
        documents=[path.name for path in _readmes(folder)],
        folder=folder,
        has_python=about.is_python,
        headers=headers if table.headers is None else list(table.headers),
        homepage=table.homepage or about.homepage,
        license=compatibility.with_old_spellings(License.parse(table.license or about.license)),
        license_files=about.license_files,
        maintainer=one_line(table.maintainer),
        modules=list(table.modules or [(about.name or name).replace("-", "_")]),
        name=name,
        python_env=python_env or {},
        recipe=table,
        sonames=table.library,
        source_url=re.sub(r"\{\{\s*version\s*\}\}", str(version), source),
        summary=summary,
        test_requires=[Requirement(text) for text in ["pytest", *settings.smoke_requires]],
        tests=[path.as_posix() for path in dict.fromkeys(tests) if (folder / path).exists()],
        uses_cmake=(folder / "CMakeLists.txt").exists(),
        variants=read_variants(cells, table, uses_pytorch=uses_pytorch),
        version=version,
    )


def _read_about(folder: Path) -> SimpleNamespace:
    path = folder / "pyproject.toml"
    data = tomllib.loads(read_text(path)) if path.exists() else {}
    project = _read_pkg_info(folder / "PKG-INFO") | data.get("project", {})
    system = data.get("build-system", {})
    urls = {re.sub(r"\W", "", name).lower(): url for name, url in project.get("urls", {}).items()}
    patterns = project.get("license-files") or _LICENSE_FILES
    licenses = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    return SimpleNamespace(
        authors=[each["name"] for each in project.get("authors", []) if "name" in each],
        backend=re.split(r"[.:]", system.get("build-backend", "setuptools"))[0],
        dependencies=[Requirement(text) for text in project.get("dependencies", [])],
        description=_opening(folder),
        homepage=urls.get("homepage") or urls.get("repository") or urls.get("source", ""),
        is_python=bool(system or project or (folder / "setup.py").exists()),
        license=_stated_license(project),
        license_files=sorted(path.relative_to(folder).as_posix() for path in licenses),
        name=project.get("name", ""),
        requires_python=SpecifierSet(project.get("requires-python", "")),
        summary=project.get("description", ""),
        version=str(project.get("version", "")),
    )


def _read_pkg_info(path: Path) -> dict[str, Any]:
    """Return an sdist's metadata, under the keys of pyproject.toml."""
    info = email.message_from_string(read_text(path) if path.exists() else "")
    found = {
        "name": info["Name"],
        "version": info["Version"],
        "description": info["Summary"],
        "license": info["License-Expression"] or (info["License"] and {"text": info["License"]}),
        "urls": info["Home-page"] and {"homepage": info["Home-page"]},
        "classifiers": info.get_all("Classifier"),
        "dependencies": info.get_all("Requires-Dist"),
        "requires-python": info["Requires-Python"],
    }
    return {key: value for key, value in found.items() if value}


def _stated_license(project: dict[str, Any]) -> str:
    stated = project.get("license", {})
    if isinstance(stated, str):
        return stated
    text: str = stated.get("text", "")
    if text and "\n" not in text.strip():
        return text
    classifiers = [each for each in project.get("classifiers", []) if each.startswith("License")]
    return str(classifiers[0].rpartition(":: ")[2]) if classifiers else ""


def _readmes(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("README*")) if path.is_file()]


def _opening(folder: Path) -> str:
    """Return the README's first paragraph of plain prose."""
    readmes = _readmes(folder)
    text = readmes[0].read_text("utf-8", errors="replace") if readmes else ""
    for paragraph in re.split(r"\n\s*\n", re.sub(r"(?s)```.*?```", "", text))[:8]:
        prose = re.fullmatch(r"\w[^<>\[\]|=]{20,}\.", paragraph.strip())
        if prose and len(prose[0]) < _LONGEST_DESCRIPTION:
            return prose[0]
    return ""
