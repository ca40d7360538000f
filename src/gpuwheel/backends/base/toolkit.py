"""How the toolkit is obtained, and how a build finds it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.platforms import Arch, Os
from gpuwheel.core.versions import Version

if TYPE_CHECKING:  # It is slow to import, and `inspect` has no use for it.
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet


@dataclass(frozen=True, kw_only=True)
class ToolkitRelease:
    """One exact release of a toolkit whose components have version numbers of their own."""

    title: str
    """The toolkit's name in messages."""
    version: str
    manifests: tuple[str, ...]
    """The conda packages whose dependencies, at that version, list the release's components."""


@dataclass(frozen=True, kw_only=True)
class LibrarySigns:
    """The names by which a project uses one of the toolkit's libraries."""

    headers: str = "(?!)"
    """A regular expression for an included file."""
    links: str = "(?!)"
    """One for a linked library or a CMake package, in lower case and without "lib"."""
    optional: bool = False
    """Whether code commonly uses it only if an option asks for that."""

    def has_header(self, name: str) -> bool:
        return bool(re.fullmatch(self.headers, name))

    def is_linked_as(self, name: str) -> bool:
        return bool(re.fullmatch(self.links, name.lower().partition("_static")[0]))


class ToolkitSetup:
    """What the toolchain providers need to know about one vendor's toolkit.

    The methods are grouped by the provider that asks. The defaults describe a back end that needs
    nothing beyond a host compiler, so a subclass overrides only the groups that it can serve.
    """

    # For any provider.

    compiler_name = ""
    """The program that compiles device code, as in "nvcc"."""
    home_variables: tuple[str, ...] = ()
    """The variables by which builds look for the toolkit's root, the most usual one first."""
    compiler_variables: tuple[str, ...] = ()
    """The variables that name a compiler, besides CC and CXX."""
    program_directories: tuple[str, ...] = ("bin",)
    """The directories under the toolkit's root that may hold compilers."""
    usual_home = ""
    """Where the vendor's installer puts the toolkit on Linux, if builds take that for granted."""
    probe_script = ""
    """Python code that prints a line "name: version" for each of `probed_versions`.

    It runs where the build would, after the start of the script in `gpuwheel.toolchains.probe`.
    """
    probed_versions: tuple[str, ...] = ()
    """The facts that give the toolkit's version, most telling first. Each name is one vendor's."""

    def default_toolchain(self, os: Os, toolkit_version: Version | None) -> str:
        """Return the `toolchain` of a cell that names none, as a matrix would write it."""
        return "conda"

    def why_no_default_toolchain(self, os: Os, arch: Arch, version: Version) -> str | None:
        """Explain, in sentences with a remedy, why such a cell must name its toolchain."""
        return None

    def newest_host_compilers(self, version: Version) -> dict[str, int]:
        """Return the newest major version of "gcc" and of "clang" that the toolkit accepts."""
        return {}

    def variables(self, home: Path, programs: Path, host_compiler: str) -> dict[str, str]:
        """Return the variables by which a build on Linux finds a toolkit that gpuwheel installed.

        `home` has the vendor's layout, and `programs` is the directory that holds the compiler.
        """
        return {}

    def library_signs(self) -> dict[str, LibrarySigns]:
        """Say how a project shows that it needs each entry of `libraries`."""
        return {}

    # For the toolchain "conda".

    def static_conda_package(self, library: str) -> str | None:
        """Name the package with the static form of an entry of `libraries`, if there is one."""
        return None

    def why_not_from_conda(self, version: Version | None) -> str | None:
        """Explain, in sentences with a remedy, why conda-forge cannot supply this toolkit."""
        return None

    def why_not_with_libraries(
        self, version: Version, libraries: Sequence[str], *, on_windows_host: bool
    ) -> str | None:
        """Explain, in sentences with a remedy, that this toolkit lacks one of the `libraries`."""
        return None

    def why_not_with_glibc(self, version: Version, specs: Sequence[str], glibc: str) -> str | None:
        """Explain, in sentences with a remedy, that one of the packages needs a newer glibc."""
        return None

    def conda_specs(
        self, version: Version, libraries: Sequence[str], *, on_windows_host: bool
    ) -> list[str]:
        """List the packages of the toolkit, with the libraries that a matrix names."""
        return []

    def conda_release(self, version: Version) -> ToolkitRelease | None:
        """Return the release whose components must be matched exactly, if the version names one."""
        return None

    def conda_layout(self, arch: Arch) -> dict[str, str]:
        """Map each directory of the vendor's layout, except bin, to its place in conda's prefix."""
        return {}

    def conda_guests(self, arch: Arch) -> dict[str, str]:
        """Map patterns for files that projects look for in the toolkit to their directory there.

        They are of libraries that conda-forge keeps apart. All paths are in conda's prefix.
        """
        return {}

    def owns_conda_package(self, name: str) -> bool:
        """Say whether a conda package is part of the toolkit, so that its programs are too."""
        return False

    def conda_compiler_links(self, arch: Arch) -> list[str]:
        """List the links in conda's prefix by which build systems also reach the compiler."""
        return []

    def conda_facts(self, versions: Mapping[str, str]) -> dict[str, str]:
        """Pick what a build record should say from the versions of the locked conda packages."""
        return {}

    # For the toolchain "conda", when it builds for another processor.

    driver_stubs: Mapping[str, int] = {}
    """What every function of each stub of a driver library returns, by the stub's file name."""

    def why_not_cross(
        self, version: Version, libraries: Sequence[str], conda_specs: Sequence[str]
    ) -> str | None:
        """Explain, in a sentence, why the target's part of the toolkit cannot be had."""
        return "This toolkit cannot cross-build."

    def cross_wheels(self, version: Version, libraries: Sequence[str]) -> dict[str, str]:
        """Require the vendor's wheel of each library that differs by processor, by its name."""
        return {}

    def cross_links(self, host: Arch, target: Arch) -> dict[str, str]:
        """Map what the target shares with the host to its place. Both are in conda's prefix."""
        return {}

    # For the toolchain "debian".

    debian_patterns: tuple[str, ...] = ()
    """Patterns for the names of all the toolkit's packages."""
    debian_runtime = ""
    """The package whose version is that of the toolkit as a whole."""

    def why_not_from_debian(self) -> str | None:
        """Explain, in sentences with a remedy, why Debian cannot supply this toolkit."""
        return None

    def why_not_from_suite(
        self, version: Version, suite: str, arch: Arch, packages: Sequence[str]
    ) -> str | None:
        """Explain, in sentences with a remedy, that a suite lacks this version or a package."""
        return None

    def debian_packages(self, libraries: Sequence[str], *, with_lt: bool) -> list[str]:
        """List the packages of the toolkit, with the libraries that a matrix names."""
        return []

    def debian_variables(self, installed: Collection[str]) -> dict[str, str]:
        """Return the variables that a build needs, given the names of the installed packages."""
        return {}

    def debian_layout(self, usr: Path) -> dict[str, str]:
        """Map paths under `usual_home` to Debian's files, given where its /usr is on disk."""
        return {}

    def records_debian_package(self, name: str) -> bool:
        """Say whether a build record should give this package's version."""
        return False

    # For the toolchains "pip", "image" and "system".

    image_search_path: tuple[str, ...] = ()
    """Directories of the vendor's images that belong on PATH."""
    system_variables: tuple[str, ...] = ()
    """The variables by which a user says which of the host's toolkits is meant."""

    def why_not_on_pypi(self, requirements: Sequence["Requirement"]) -> str | None:
        """Explain, in sentences with a remedy, that only the vendor's index has these wheels."""
        return None

    def why_not_from_wheels(
        self, version: Version, requirements: Sequence["Requirement"]
    ) -> str | None:
        """Explain, in sentences with a remedy, that these wheels lack this version's compiler."""
        return None

    def why_not_from_image(self, version: Version, reference: str) -> str | None:
        """Explain, in sentences with a remedy, that an image's name tells of another toolkit."""
        return None

    def home_in_wheels(self, python: Path) -> Path:
        """Find the toolkit that the vendor's wheels have installed in this Python's environment."""
        compiler = self.compiler_name + python.suffix
        environment = python.parents[1]
        matches = sorted(environment.glob(f"**/site-packages/**/bin/{compiler}"))
        if not matches:
            raise GpuwheelError(f"the toolchain's wheels hold no {compiler}")
        return matches[0].parents[1].resolve()

    def use_host_compiler(self, home: Path, sysroot: Path, gcc_directory: Path) -> None:
        """Make the compiler in the vendor's wheels take its C and C++ libraries from conda's gcc.

        `home` is on this machine's disk, and the other two are as a build sees them.
        """

    # For a Windows host.

    windows_installer = "the toolkit"
    """What the vendor calls the product that installs the toolkit."""

    def accepted_msvc(self, version: Version) -> range | None:
        """Return the values of _MSC_VER that the toolkit accepts, or None if any will do."""
        return None

    def windows_install_places(self, version: Version) -> list[str | Path | None]:
        """List where the installer may have put this version, the likeliest place first."""
        return []

    def windows_variables(self, home: Path, msvc_variables: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to set over those of Visual Studio's developer prompt."""
        return {}

    def windows_torch_variables(self, home: Path, variables: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to set over all those, for a build against PyTorch."""
        return {}

    def windows_wheels(self, version: Version, libraries: Sequence[str]) -> list[str]:
        """List requirements for the vendor's wheels with the compiler and the libraries' headers.

        The list is empty unless there are wheels for Windows of all of that.
        """
        return []

    def windows_compiler(self, toolset: str) -> str:
        """Name the compiler for a build record, given the MSVC toolset that is used."""
        return toolset


def admits_release(specifier: "SpecifierSet", release: Version) -> bool:
    """Say whether a requirement's bounds admit any patch version of a release, such as 13.0."""
    named = [clause.version.removesuffix(".*") for clause in specifier]
    candidates = [f"{release}.0", f"{release}.9999"]
    candidates += [text for text in named if text.startswith(f"{release}.")]
    return any(specifier.contains(text, prereleases=True) for text in candidates)
