"""Say what a project is: its name, version, licence and origin."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.core.errors import InputError
from gpuwheel.core.text import one_line
from gpuwheel.distros.sources import hipblaslt, upstream
from gpuwheel.distros.sources.bundled import BundledCode, find_bundled
from gpuwheel.distros.sources.copyrights import Copyright, copyrights_in
from gpuwheel.distros.sources.license_texts import license_of_header
from gpuwheel.distros.sources.licenses import License
from gpuwheel.distros.sources.project_copy import ProjectCopy
from gpuwheel.distros.sources.project_license import ChosenLicense, choose_license
from gpuwheel.distros.sources.release_version import ChosenVersion, choose_version, name_of_release
from gpuwheel.distros.sources.requirements import PYTHONS
from gpuwheel.distros.sources.shape import shape_of
from gpuwheel.distros.sources.source import SourceArchive
from gpuwheel.distros.sources.upstream import VERSION_PLACEHOLDER, Upstream
from gpuwheel.distros.sources.versions import (
    VERSION_SYMBOL,
    VersionedText,
    is_commit,
    parse_version,
)
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.recipe_table import Recipe
from gpuwheel.project.about import ProjectInfo, read_project_info
from gpuwheel.project.metadata import read_metadata
from gpuwheel.project.readme import readme_files, summary_of

_PACKAGE_NAME = re.compile(r"[a-z0-9][a-z0-9-]+")
_PLAIN_PATH = re.compile(r"\.?\w[\w./+-]*", re.ASCII)
_PLAIN_URL = re.compile(r"https?://[\w./:~%+@=&?#-]+", re.ASCII)
# The variable from which each plug-in takes a version when there is no git repository.
_VERSION_VARIABLES = {
    "setuptools-scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "hatch-vcs": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "flit-scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "pdm-backend": "PDM_BUILD_SCM_VERSION",
    "poetry-dynamic-versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "uv-dynamic-versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
}


@dataclass(frozen=True)
class PackageIdentity:
    """What a project says of itself. `package.Package` adds what it builds and installs.

    A value under [recipe] wins over what the project declares, except that a release cannot be
    given another version than its own.
    """

    table: Recipe
    """The matrix's [recipe] table."""
    directory: Path
    """A copy of the project's files, as the source archive has them."""
    cells: Sequence[Cell]
    """One cell for each setting of the recipe's switches. The first is the default."""
    release: SourceArchive | None = field(default=None, kw_only=True)
    """The archive that `directory` came from, unless the files are those beside the matrix."""

    @functools.cached_property
    def info(self) -> ProjectInfo:
        """What the project declares in its metadata and its build files."""
        has_cmake = (self.directory / "CMakeLists.txt").exists()
        is_cmake = has_cmake and shape_of(self.directory, self.table, self.cells) == "cmake"
        return read_project_info(self.directory, with_build_files=True, ignore_python=is_cmake)

    @functools.cached_property
    def sources(self) -> ProjectCopy:
        """The files of `directory`."""
        return ProjectCopy(self.directory)

    @property
    def default_cell(self) -> Cell:
        """The cell that the recipe builds when no switch is set."""
        return self.cells[0]

    def refuse_missing_facts(self, *, needs_maintainer: bool) -> None:
        """Raise one InputError for all that a recipe needs, and that is missing or wrong."""
        errors: dict[str, InputError] = {}
        for fact in ("name", "version", "summary", "license", "homepage", "source_url"):
            try:
                getattr(self, fact)
            except InputError as error:
                if error.where:
                    raise  # A file is damaged, and the rest follows from that.
                errors.setdefault(str(error), error)
        if needs_maintainer and not self.maintainer:
            message = "this distro's package must name its maintainer"
            tip = 'Set `maintainer` under [recipe], as in "Ada Lovelace <ada@example.org>".'
            errors[message] = InputError(message, tip=tip)
        if len(errors) == 1:
            raise next(iter(errors.values()))
        if errors:
            lines = "".join(f"\n  - {error.advice}" for error in errors.values())
            raise InputError(f"{len(errors)} facts of the recipe are missing or wrong:{lines}")

    # Its name and its version.

    @functools.cached_property
    def upstream_name(self) -> str:
        """The project's name as it spells it, such as whisper.cpp."""
        if self.release is None or (self.info.is_python and self.info.name):
            return self.info.name or self.table.name
        named = name_of_release(self.release, self.info).project
        if not named or not self.info.name:
            return named or self.info.name or self.table.name
        # CMake's project() often has the name of a library, or a word such as "main". On the other
        # hand, an archive's name may go on with a part of the tag, as hipBLAS-rocm-6.0 does.
        is_release_name = self.release.top != named
        is_unrelated = not canonicalize_name(named).startswith(canonicalize_name(self.info.name))
        if (is_release_name and is_unrelated) or _is_name_of_repository(named, self):
            return named
        return self.info.name

    @functools.cached_property
    def name(self) -> str:
        """The project's name, in a form that every distro accepts."""
        written = _required("name", self.table.name or self.upstream_name)
        name = canonicalize_name(written.replace("++", "pp").replace(" ", "-"))
        if not _PACKAGE_NAME.fullmatch(name):
            tip = "Set `name` under [recipe] to two or more letters, digits and hyphens."
            raise InputError(f"'{name}' cannot name a package", tip=tip)
        return name

    @functools.cached_property
    def chosen_version(self) -> ChosenVersion:
        return choose_version(self.table.version, self.info, self.release)

    @property
    def version(self) -> Version:
        """The version in Python's form, which each distro can spell. A tag b4938 gives 4938."""
        return self.chosen_version.upstream.version

    @property
    def upstream_version(self) -> str:
        """The text for which the version's symbol stands in a `VersionedText`."""
        is_packed_here = self.release is None and not self.table.source
        return str(self.version) if is_packed_here else self.chosen_version.upstream.text

    @property
    def commit(self) -> str:
        """The commit of an archive that is a snapshot and no release, or an empty string."""
        return self.chosen_version.commit

    @functools.cached_property
    def version_env(self) -> dict[str, VersionedText]:
        """The variables that give the version to a Python build that would ask git for it."""
        is_static = self.info.version_source == "pyproject.toml"
        if self.info.is_sdist or is_static or not self.info.is_python:
            return {}
        requires = [*read_metadata(self.directory).build_requires, *self.info.setup_requires]
        names = [canonicalize_name(requirement.name) for requirement in requires]
        value = VersionedText(self.version.public)
        if not self.commit and self.upstream_version == self.version.public:
            value = VersionedText(VERSION_SYMBOL, self.upstream_version)
        return {_VERSION_VARIABLES[name]: value for name in names if name in _VERSION_VARIABLES}

    # What it is for.

    @property
    def summary(self) -> str:
        """One line about the project, with no full stop."""
        summary = self.table.summary or self.info.summary or summary_of(self.info.description)
        return one_line(_required("summary", summary)).removesuffix(".")

    @property
    def description(self) -> str:
        """One or more paragraphs about the project."""
        return self.table.description or self.info.description or f"{self.summary}."

    @property
    def maintainer(self) -> str:
        """The packager as `Name <address>`, or an empty string."""
        return one_line(self.table.maintainer)

    @property
    def documents(self) -> list[str]:
        """The names of the README files."""
        return _plain_paths(sorted(path.name for path in readme_files(self.directory)))

    @property
    def pythons(self) -> list[str]:
        """The versions of Python that the project allows, of those that some distro has."""
        return [python for python in PYTHONS if f"{python}.99" in self.info.requires_python]

    @functools.cached_property
    def asks_for_hipblaslt(self) -> bool:
        """Whether the matrix or the sources ask for hipBLASLt."""
        return hipblaslt.asks_for_hipblaslt(self.cells, self.table, self.sources)

    @property
    def uses_hipblaslt(self) -> bool:
        """Whether the recipe has any word of hipBLASLt."""
        return self.asks_for_hipblaslt

    # Whose it is.

    @functools.cached_property
    def chosen_license(self) -> ChosenLicense:
        return choose_license(self.table.license, self.info, self.sources)

    @property
    def license(self) -> License:
        """The project's own licence."""
        return self.chosen_license.license

    @property
    def license_with_bundled(self) -> License:
        """The licences of all that may be built. `license` under [recipe] is taken for that."""
        if self.table.license:
            return self.license
        built = [each.license for each in self.bundled if each.license and not each.is_auxiliary]
        stated = [License(name) for name in self.other_licenses_to_build]
        return License.all_of([self.license, *built, *stated])

    @property
    def other_licenses_to_build(self) -> dict[str, list[str]]:
        """The part of `other_licenses` that may reach the packages."""

        def may_be_built(name: str) -> bool:
            is_tool = name.endswith(".py") and not self.info.is_python
            return not is_tool and not self.sources.is_auxiliary(name)

        built = {
            spdx: list(filter(may_be_built, names)) for spdx, names in self.other_licenses.items()
        }
        return {spdx: names for spdx, names in built.items() if names}

    @property
    def license_files(self) -> list[str]:
        """The paths of the files that hold the licence's text."""
        return _plain_paths(self.info.license_files)

    @property
    def license_text(self) -> str:
        """The text of the main licence file, or an empty string."""
        names = sorted(self.info.license_files, key=lambda name: ("NOTICE" in name, len(name)))
        return self.sources.text_of(names[0]) if names else ""

    @functools.cached_property
    def bundled(self) -> list[BundledCode]:
        """The copies of other projects among the sources."""
        return find_bundled(self.sources, [self.upstream_name, self.info.name, self.table.name])

    @functools.cached_property
    def copyrights(self) -> list[Copyright]:
        """The holders that the licence files and the sources under that licence name."""
        names = [name for name in self.info.license_files if not self._is_bundled(name)]
        texts = [self.sources.text_of(name) for name in names]
        foreign = {name for names in self.other_licenses.values() for name in names}
        texts += [header for name, header in self._own_headers.items() if name not in foreign]
        return copyrights_in(texts)

    @functools.cached_property
    def other_licenses(self) -> dict[str, list[str]]:
        """The project's own files whose notices name another licence, by its SPDX expression."""
        files: dict[str, list[str]] = {}
        for name, header in self._own_headers.items():
            stated = license_of_header(header)
            if stated and not set(stated.names()) <= set(self.license.names()):
                files.setdefault(stated.spdx, []).append(name)
        return files

    # Where it comes from.

    @property
    def homepage(self) -> str:
        """The URL of the project's home page, or an empty string."""
        if self.table.homepage:
            return _checked_url("homepage", self.table.homepage)
        if _PLAIN_URL.fullmatch(self.info.homepage):
            return self.info.homepage
        return self.upstream.repository_url

    @functools.cached_property
    def upstream(self) -> Upstream:
        """Where the project is published."""
        found = Upstream()
        if self.release and self.info.is_sdist:
            found = Upstream(
                pypi=self.info.name,
                from_pypi=not self.table.source or upstream.is_pypi_url(self.table.source),
                pypi_file_name=name_of_release(self.release, self.info).project,
            )
        names = [self.upstream_name, self.table.name]
        urls = [self.table.source, self.table.homepage, *self.info.urls]
        if self.release:
            names.insert(0, name_of_release(self.release, self.info).project)
        repository = upstream.find_repository(urls, names, self.sources)
        if repository is None:
            return found
        found = replace(found, forge=repository.forge, repository=repository.path)
        version = self.chosen_version.upstream
        known = upstream.find_tag_prefix(
            repository, version, self.release, self.table.source, self.sources
        )
        prefix = "v" if known is None else known
        tag = VersionedText("" if self.commit else prefix + VERSION_SYMBOL, version.text)
        return replace(found, tag=tag, tag_prefix=prefix, is_tag_assumed=known is None)

    @property
    def download_url(self) -> str:
        """`source` under [recipe] with its version filled in. No other URL is ever downloaded."""
        url = self._typed_source()
        if VERSION_PLACEHOLDER.search(url):
            url = VERSION_PLACEHOLDER.sub(self.upstream_version, url)
        return _checked_url("source", url)

    @functools.cached_property
    def source_pattern(self) -> VersionedText:
        """The URL of the release archive, as typed or as its forge has it. It may be empty."""
        if self.table.source:
            _checked_url("source", VERSION_PLACEHOLDER.sub("0", self.table.source))
            version = self.chosen_version.upstream
            project = self.info.name or self.name
            return upstream.typed_source(self._typed_source(), version, self.commit, project)
        if self.release is None or self.info.is_sdist:
            return VersionedText()
        return upstream.derived_source(self.upstream, self.release, self.commit)

    @property
    def source_url(self) -> str:
        """The URL of this version's release archive, or an empty string."""
        return str(self.source_pattern)

    @property
    def packed_directory(self) -> str:
        """The name of the directory in an archive that is packed from the project's files."""
        try:
            return f"{self.name}-{self.version}"
        except InputError:
            self.refuse_missing_facts(needs_maintainer=False)
            raise

    @property
    def top_pattern(self) -> VersionedText:
        """The directory that the source archive unpacks into."""
        top = self.release.top if self.release else self.packed_directory
        return VersionedText.find(top, self.upstream_version, self.commit)

    @property
    def file_pattern(self) -> VersionedText:
        """The name of the source archive's file where it is published."""
        if self.source_pattern:
            return replace(self.source_pattern, pattern=self.source_pattern.pattern.split("/")[-1])
        suffix = self.release.suffix if self.release else ".tar.xz"
        return replace(self.top_pattern, pattern=self.top_pattern.pattern + suffix)

    def _typed_source(self) -> str:
        if not VERSION_PLACEHOLDER.search(self.table.source):
            return self.table.source
        if is_commit(self.table.version):
            return VERSION_PLACEHOLDER.sub(self.table.version, self.table.source)
        if self.commit:
            raise InputError(
                "`source` under [recipe] has {{ version }}, but the archive is a snapshot",
                tip=f"Write its commit, {self.commit}, into the URL.",
            )
        prefix = self.chosen_version.upstream.prefix
        stated = parse_version(self.table.version)
        if prefix == "v" and not (stated and stated.prefix):
            prefix = ""  # Whoever writes the URL adds the v where it is needed.
        return upstream.with_tag_prefix(self.table.source, prefix)

    def _is_bundled(self, path: str) -> bool:
        return any(each.holds(path) for each in self.bundled)

    @functools.cached_property
    def _own_headers(self) -> dict[str, str]:
        names = [name for name in self.sources.code if not self._is_bundled(name)]
        return {name: self.sources.start_of(name) for name in names}


def _is_name_of_repository(name: str, package: PackageIdentity) -> bool:
    urls = [package.table.source, package.table.homepage, *package.info.urls]
    repository = upstream.find_repository(urls, [name], package.sources)
    return repository is not None and repository.name.lower() == name.lower()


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


def _plain_paths(paths: Sequence[str]) -> list[str]:
    """Leave out the paths that need quoting. A packager cannot rename the files of a release."""
    return [path for path in paths if _PLAIN_PATH.fullmatch(path)]


def checked_paths(paths: Sequence[str]) -> list[str]:
    """Refuse paths that need quoting, since the distros' file lists share no way to quote."""
    unusual = [path for path in paths if not _PLAIN_PATH.fullmatch(path)]
    if unusual:
        tip = "Use only letters, digits and . / + - _ in its name."
        raise InputError(f"a recipe cannot name the file '{unusual[0]}'", tip=tip)
    return list(paths)
