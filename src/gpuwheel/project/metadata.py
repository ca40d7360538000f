"""Find what a project needs in order to be built, without running its build back end."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuwheel.project.pyproject import Pyproject, read_pyproject

# PEP 517 front ends assume this of a project that lists no build requirements.
_DEFAULT_BUILD_REQUIRES = ["setuptools>=40.8.0"]
# These take a version from git: setuptools-scm, hatch-vcs, versioneer and their like.
_GIT_VERSION_PLUGIN = re.compile(
    r"[-_](scm|vcs|git.versioning|dynamic.versioning)|version(eer|ingit)", re.IGNORECASE
)


@dataclass(frozen=True)
class BuildMetadata:
    """What a project declares about its build."""

    build_requires: tuple[Requirement, ...]
    requires_python: SpecifierSet
    version_from_git: bool = False
    """Whether the project takes its version from git, so that its build needs the history."""


WITHOUT_PYTHON = BuildMetadata(tuple(map(Requirement, _DEFAULT_BUILD_REQUIRES)), SpecifierSet())
"""What is assumed of a project that has no pyproject.toml, or whose own is not for its build."""


def read_metadata(directory: Path) -> BuildMetadata:
    """Read the build requirements of the project in this directory."""
    return build_metadata(read_pyproject(directory))


def build_metadata(pyproject: Pyproject) -> BuildMetadata:
    """Collect the build requirements from a pyproject.toml and the setup.py beside it."""
    setup_path = pyproject.path.with_name("setup.py")
    # It is searched as bytes, since its coding line may name any encoding that ASCII is part of.
    setup_py = setup_path.read_bytes() if setup_path.exists() else b""

    with pyproject.reporting_bad_values():
        requires = list(pyproject.table("build-system").get("requires", _DEFAULT_BUILD_REQUIRES))

        # These two back ends ask for setuptools-scm only once they run, when it is too late to
        # download it.
        version_provider = pyproject.table("tool", "scikit-build", "metadata").get("version")
        if "setuptools_scm" in str(version_provider):
            requires.append("setuptools-scm")
        if b"use_scm_version" in setup_py:
            requires.append("setuptools-scm")

        has_git_plugin = any(_GIT_VERSION_PLUGIN.search(text) for text in requires)
        return BuildMetadata(
            build_requires=tuple(Requirement(text) for text in requires),
            requires_python=SpecifierSet(pyproject.table("project").get("requires-python", "")),
            version_from_git=has_git_plugin or b"versioneer" in setup_py,
        )
