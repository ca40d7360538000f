"""Say what a project is: its name, version, licence and origin."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.core.errors import InputError
from gpuwheel.distros.licenses import License
from gpuwheel.distros.spelling import one_line
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.recipe_table import Recipe
from gpuwheel.project.about import ProjectInfo, read_project_info

_PACKAGE_NAME = re.compile(r"[a-z0-9][a-z0-9-]+")
_PLAIN_PATH = re.compile(r"\.?\w[\w./+-]*", re.ASCII)
_PLAIN_URL = re.compile(r"https?://[\w./:~%+@=&?#-]+", re.ASCII)
_VERSION_PLACEHOLDER = re.compile(r"\{\{\s*version\s*\}\}")


@dataclass(frozen=True)
class PackageIdentity:
    """What a project says of itself. `package.Package` adds what it builds and installs.

    A value under [recipe] wins over what the project declares. Each is checked when it is read, so
    a project is only asked for what its recipe uses.
    """

    table: Recipe
    """The matrix's [recipe] table."""
    directory: Path
    """A copy of the project's files, as the source archive has them."""
    cells: Sequence[Cell]
    """One cell for each setting of the recipe's switches. The first is the default."""

    @functools.cached_property
    def info(self) -> ProjectInfo:
        """What the project declares in pyproject.toml or PKG-INFO."""
        return read_project_info(self.directory)

    @property
    def default_cell(self) -> Cell:
        """The cell that the recipe builds when no switch is set."""
        return self.cells[0]

    @functools.cached_property
    def name(self) -> str:
        """The project's name, in a form that every distro accepts."""
        name = canonicalize_name(_required("name", self.table.name or self.info.name))
        if not _PACKAGE_NAME.fullmatch(name):
            tip = "Set `name` under [recipe] to two or more letters, digits and hyphens."
            raise InputError(f"'{name}' cannot name a package", tip=tip)
        return name

    @functools.cached_property
    def version(self) -> Version:
        """The project's version, without any local part such as +cu130."""
        try:
            version = Version(_required("version", self.table.version or self.info.version))
        except InvalidVersion as error:
            raise InputError(str(error), tip="Set `version` under [recipe].") from None
        return Version(version.public)

    @property
    def summary(self) -> str:
        """One line about the project, with no full stop."""
        summary = _required("summary", self.table.summary or self.info.summary)
        return one_line(summary).removesuffix(".")

    @property
    def description(self) -> str:
        """One or more paragraphs about the project."""
        return self.table.description or self.info.description or f"{self.summary}."

    @property
    def license(self) -> License:
        """The project's licence."""
        return License.parse(_required("license", self.table.license or self.info.license))

    @property
    def homepage(self) -> str:
        """The URL of the project's home page, or an empty string."""
        return _checked_url("homepage", self.table.homepage or self.info.homepage)

    @property
    def source_url(self) -> str:
        """The URL of this version's release archive, or an empty string."""
        url = _VERSION_PLACEHOLDER.sub(str(self.version), self.table.source)
        return _checked_url("source", url)

    @property
    def maintainer(self) -> str:
        """The packager as `Name <address>`, or an empty string."""
        return one_line(self.table.maintainer)

    @property
    def license_files(self) -> list[str]:
        """The paths of the files that hold the licence's text."""
        return checked_paths(self.info.license_files)

    @property
    def documents(self) -> list[str]:
        """The names of the README files."""
        readmes = sorted(self.directory.glob("README*"))
        return checked_paths([path.name for path in readmes if path.is_file()])


def _required(key: str, value: str) -> str:
    if not value:
        raise InputError(f"the project states no {key}", tip=f"Set `{key}` under [recipe].")
    return value


def _checked_url(key: str, url: str) -> str:
    """Refuse a URL with a character that some recipe would have to quote."""
    if url and not _PLAIN_URL.fullmatch(url):
        tip = f"Set `{key}` under [recipe] to an http or https URL with no special characters."
        raise InputError(f"'{url}' is not a plain URL", tip=tip)
    return url


def checked_paths(paths: Sequence[str]) -> list[str]:
    """Refuse paths that need quoting, since the distros' file lists share no way to quote."""
    unusual = [path for path in paths if not _PLAIN_PATH.fullmatch(path)]
    if unusual:
        tip = "Use only letters, digits and . / + - _ in its name."
        raise InputError(f"a recipe cannot name the file '{unusual[0]}'", tip=tip)
    return list(paths)
