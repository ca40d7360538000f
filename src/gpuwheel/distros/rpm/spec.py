"""Work out the parts of a spec that take more than a template can say plainly."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.package import Package
from gpuwheel.distros.rpm.conditions import SwitchSetting, any_of, switch_settings, under_conditions
from gpuwheel.distros.rpm.dependencies import SpecDependencies, tag
from gpuwheel.distros.rpm.file_lists import Subpackage, file_lines, has_compiled_python
from gpuwheel.distros.rpm.habits import BuildHabits
from gpuwheel.distros.rpm.spelling import rpm_path, rpm_text
from gpuwheel.distros.sources.bundled import BundledCode
from gpuwheel.distros.sources.versions import VersionedText
from gpuwheel.distros.switches import OfferedBackend
from gpuwheel.distros.trees.model import InstallTree
from gpuwheel.project.pyproject import read_pyproject

_SETUPTOOLS_LICENSE_NAME = re.compile(r"(LICEN[CS]E|COPYING)[^/]*")
_HIP_COMPILER = re.compile(r"(hipcc|clang\+\+)$")
_COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".hip")


def source_package_name(package: Package) -> str:
    """Name the spec. Fedora puts python- before the name of a project that is Python alone."""
    if package.runs_cmake:
        return package.name
    return f"python-{package.name.removeprefix('python-')}"


@dataclass(frozen=True)
class SpecParts:
    """The computed parts of one spec. Its template sees this as `spec`.

    A part that differs between the back ends is returned as whole lines, with their conditions.
    """

    recipe: DistroRecipe

    @property
    def _package(self) -> Package:
        return self.recipe.package

    @functools.cached_property
    def needs(self) -> SpecDependencies:
        return SpecDependencies(self.recipe)

    @functools.cached_property
    def _settings(self) -> list[SwitchSetting]:
        return switch_settings(self._package)

    def _for_each(self, texts_of: Callable[[SwitchSetting], Sequence[str]]) -> str:
        return under_conditions(self._settings, [texts_of(each) for each in self._settings])

    def _for_each_known(self, texts_of: Callable[[InstallTree], Sequence[str]]) -> str:
        """Do the same for the settings whose files are known. Nothing holds for the others."""
        return self._for_each(lambda each: [] if each.tree is None else texts_of(each.tree))

    @property
    def known_condition(self) -> str:
        """The condition for the builds whose files are known, or "" if those are all or none."""
        known = [setting for setting in self._settings if setting.tree is not None]
        return any_of(self._settings, known) if known else ""

    @property
    def unknown_condition(self) -> str:
        """The condition for the other builds, or "" if those are all or none."""
        unknown = [setting for setting in self._settings if setting.tree is None]
        return any_of(self._settings, unknown) if unknown else ""

    # The source.

    @property
    def has_own_version_macro(self) -> bool:
        """Whether upstream writes the version in another way than rpm does."""
        package = self._package
        texts = [package.source_pattern, package.top_pattern, *package.version_env.values()]
        is_used = package.upstream.from_pypi or any(text.has_version for text in texts)
        return is_used and package.upstream_version != self.recipe.version

    def spelt(self, text: VersionedText) -> str:
        """Write a text with macros for the version and the commit."""
        version = "%{upstream_version}" if self.has_own_version_macro else "%{version}"
        return text.spell(version=version, commit="%{commit}", escape=rpm_text)

    @property
    def url(self) -> str:
        return rpm_text(self._package.homepage or self._package.upstream.repository_url)

    @property
    def source(self) -> str:
        """The value of Source0, which must end in the name that the archive is stored under."""
        package = self._package
        suffix = self.recipe.archive.suffix
        if is_from_pypi(package):
            words = ["pypi_source", package.upstream.pypi_file_name]
            if self.has_own_version_macro or suffix != ".tar.gz":
                words.append("%{upstream_version}" if self.has_own_version_macro else "%{version}")
            if suffix != ".tar.gz":
                words.append(suffix.removeprefix("."))
            return f"%{{{' '.join(words)}}}"

        file_name = f"{package.name}-%{{version}}{suffix}"
        url = self.spelt(package.source_pattern)
        if self.url and url.startswith(f"{self.url}/"):
            url = "%{url}" + url.removeprefix(self.url)
        if not url or url.endswith(f"/{file_name}"):
            return url or file_name
        return f"{url}#/{file_name}"

    # Licences and bundled code.

    @property
    def bundled(self) -> list[BundledCode]:
        """The third-party code that may be in the packages."""
        return [code for code in self._package.bundled if not code.is_auxiliary]

    @property
    def bundled_provides(self) -> list[str]:
        lines = []
        for code in self.bundled:
            name = re.sub(r"[^\w.+-]", "-", code.name, flags=re.ASCII)
            is_plain = re.fullmatch(r"[0-9][\w.]*", code.version, re.ASCII)
            version = f" = {code.version}" if is_plain else ""
            lines.append(tag("Provides", f"bundled({name}){version}"))
        return list(dict.fromkeys(lines))

    @property
    def wheel_lists_license(self) -> bool:
        """Whether the wheel's metadata is sure to name the licence's files."""
        package = self._package
        if package.runs_cmake or not package.license_files:
            return False
        pyproject = read_pyproject(package.directory)
        if isinstance(pyproject.table("project").get("license-files"), list):
            return True
        is_found = all(map(_SETUPTOOLS_LICENSE_NAME.fullmatch, package.license_files))
        return is_found and pyproject.build_backend.startswith("setuptools")

    @functools.cached_property
    def license_copies(self) -> dict[str, str]:
        """A name of its own for each licence file to install, by its path in the source.

        %license puts them all into one directory, where one LICENSE would replace another.
        """
        paths = [] if self.wheel_lists_license else list(self._package.license_files)
        for code in self.bundled:
            paths += [path for path in code.license_files if re.fullmatch(r"\w[\w./+-]*", path)]
        names = [PurePosixPath(path).name for path in dict.fromkeys(paths)]
        copies = {}
        for path in paths:
            is_unique = names.count(PurePosixPath(path).name) == 1
            copies[path] = path if is_unique else path.replace("/", "-")
        return copies

    # Building.

    def compiles_cxx_as_hip(self, offered: OfferedBackend) -> bool:
        """Say whether the matrix makes ROCm's compiler the C++ compiler."""
        names = ("CXX", "CMAKE_CXX_COMPILER")
        values = [setting.value for setting in offered.settings if setting.name in names]
        return any(_HIP_COMPILER.search(value) for value in values)

    @property
    def has_config_settings(self) -> bool:
        offered = self._package.backends.values()
        settings = [
            s for each in offered for s in (*each.settings, *each.with_lt, *each.without_lt)
        ]
        return self._package.has_python and any(each.table == "config" for each in settings)

    @functools.cached_property
    def habits(self) -> BuildHabits:
        settings = [each.settings for each in self._package.backends.values()]
        return BuildHabits.of(self._package.directory, str(settings))

    @property
    def skips_run_paths(self) -> bool:
        """Whether CMake may install with no run path, since no library lies in a private place."""
        trees = self._package.trees
        if not self._package.runs_cmake or trees.is_provisional:
            return False
        return not trees.everything.of("private-library", "plugin")

    @property
    def trims_run_paths(self) -> bool:
        """Whether the spec must take out those of the run paths that Fedora refuses."""
        return self.habits.sets_run_paths and not self.skips_run_paths

    @property
    def owns_document_directory(self) -> bool:
        """Whether the documents go beside those that CMake installs, in the place of %doc."""
        return self._package.runs_cmake and self.habits.installs_documents

    @property
    def without_debug_package(self) -> str:
        """The lines for the builds that install no program or shared library."""

        def lines(tree: InstallTree) -> list[str]:
            has_code = has_compiled_python(tree) or tree.of("library", "private-library", "plugin")
            if has_code or (self._package.runs_cmake and tree.of("program")):
                return []
            return ["# No shared library or program is compiled.", "%global debug_package %{nil}"]

        return self._for_each_known(lines)

    # Installing and checking.

    @functools.cached_property
    def opened_libraries(self) -> str:
        return self._for_each(self.needs.opened_libraries)

    @property
    def save_files(self) -> str:
        """The call of %pyproject_save_files."""
        package = self._package
        flag = "-l" if self.wheel_lists_license else "-L"

        def lines(setting: SwitchSetting) -> list[str]:
            if setting.tree is not None:
                words = list(package.table.modules or setting.tree.modules or package.modules)
            else:
                words = list(package.table.modules or ["'*'"])
                if not package.runs_cmake:
                    words.append("+auto")
            return [f"%pyproject_save_files {flag} {' '.join(words)}"]

        return self._for_each(lines)

    @property
    def import_check(self) -> str:
        """The calls that import the top-level modules, and the compiled ones below them.

        Other submodules often need a GPU, or an optional package, as soon as they are imported.
        """

        def lines(setting: SwitchSetting) -> list[str]:
            tree = setting.tree or InstallTree()
            excluded = [name for name in tree.non_modules if "." not in name]
            modules = self._package.modules
            if setting.tree is None and not any(name.startswith("lib") for name in modules):
                excluded = ["lib*"]
            calls = ["%pyproject_check_import -t" + "".join(f" -e '{n}'" for n in excluded)]
            compiled = [name for name in tree.extension_modules if _is_plain_submodule(name)]
            # PyTorch refuses an operator that two libraries register, as those of two devices may.
            if compiled and not self._package.uses_pytorch:
                calls.append(f"%py3_check_import {' '.join(compiled)}")
            return calls

        return self._for_each(lines)

    @property
    def library_check(self) -> str:
        """The calls of the spec's shell function that finds a library, and all that it links."""

        def lines(setting: SwitchSetting) -> list[str]:
            if setting.tree is None:
                return []
            site = "%{buildroot}%{python3_sitearch}"
            paths = [rpm_path(site, glob) for glob in setting.tree.python_libraries]
            for soname in setting.tree.sonames:
                paths.append(rpm_path("%{buildroot}%{_libdir}", soname))
            return [f"check_library {path}" for path in paths]

        return self._for_each(lines)

    @property
    def unknown_library_check(self) -> str:
        """The check that a GPU build, whose files are not known, has compiled anything at all."""
        files = self._package.directory.rglob("*")
        if self._package.runs_cmake or not any(path.suffix in _COMPILED_SUFFIXES for path in files):
            return ""
        check = (
            "# The import would pass without a library that is loaded later.\n"
            "find %{buildroot}%{_prefix}/lib*/python3* -name '*.so*' | grep ."
        )

        def lines(setting: SwitchSetting) -> list[str]:
            return [check] if setting.tree is None and setting.offered.cell.targets else []

        return self._for_each(lines)

    def files(self, subpackage: Subpackage) -> str:
        """Return a subpackage's lines of %files."""
        return self._for_each_known(lambda tree: self._file_lines(tree, subpackage))

    def _file_lines(self, tree: InstallTree, subpackage: Subpackage) -> list[str]:
        lines = file_lines(self._package, tree, subpackage)
        if not self.owns_document_directory:
            return lines
        own_directory = re.compile(rf"%{{_datadir}}/doc/{self._package.name}(/|$)")
        return [line for line in lines if not own_directory.search(line)]

    def files_if_known(self, subpackage: Subpackage) -> str:
        """Return the same, for a place that `known_condition` guards already."""
        known = [setting for setting in self._settings if setting.tree is not None]
        texts = [self._file_lines(each.tree or InstallTree(), subpackage) for each in known]
        return under_conditions(known, texts)

    @property
    def python_is_noarch(self) -> bool:
        """Whether the Python package beside a CMake project is the same on every architecture."""
        package = self._package
        return package.runs_cmake and not has_compiled_python(package.trees.everything)


def is_from_pypi(package: Package) -> bool:
    """Say whether Source0 is %pypi_source. A URL that the matrix gives comes first."""
    return package.upstream.from_pypi and not package.source_pattern


def _is_plain_submodule(name: str) -> bool:
    return "." in name and all(part.isidentifier() for part in name.split("."))
