"""Which Python and which toolkit go with each release of PyTorch.

The facts are in pytorch.toml and pytorch_pins.toml. A back end that has no column in the former has
no build of PyTorch.
"""

import functools
import re
from dataclasses import dataclass
from typing import Any

from packaging.version import Version as PackageVersion

from gpuwheel import backends
from gpuwheel.core.package_data import load_table
from gpuwheel.core.platforms import Arch, Os
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version

LIBRARY_STEMS = ("torch", "torch_*", "c10", "c10_*", "shm", "caffe2_nvrtc")
"""Patterns for the libraries that an extension links, and finds in its user's own PyTorch."""
LIBRARY_DIRECTORY = "torch/lib"
"""Where those libraries are, relative to site-packages."""
TOOLKIT_LIBRARIES = ("blas", "rand", "solver", "sparse")
"""The toolkit libraries whose headers PyTorch's own headers include."""
CPU_INDEX = "cpu"
"""The name of PyTorch's own index of its builds without a GPU."""
NIGHTLY_DIRECTORY = "nightly/"
"""What the names of the indexes of its nightlies start with."""

# How PyTorch's own package indexes are named, by back end.
_INDEX_NAMES = {"cuda": "cu{version.major}{version.minor}", "rocm": "rocm{version}"}
# A name in one of PyTorch's namespaces, as Linux compilers and MSVC mangle it.
_CXX_SYMBOL = re.compile(
    r"_Z(?:T[VISHW]|GV)?Z?N[KRO]*(?:3c10|2at|5torch|6caffe2)|\?\??[^(]*?@(?:c10|at|torch|caffe2)@@"
)
# From the release notes of PyTorch 2.6 and 2.7.
_MIXED_ABI_RELEASE = Version("2.6")
_MIXED_RELEASE_NEW_ABI_BUILDS = ("cu126", "rocm6.2")


@dataclass(frozen=True, kw_only=True)
class PlatformWheels:
    """The wheels of one release of PyTorch for one operating system and CPU architecture."""

    toolkits: dict[str, list[Version]]
    """The toolkit versions that it is built with, by back end, oldest first."""
    pypi_cuda: Version | None
    """The CUDA version of the wheel on PyPI. None means that this is the CPU build."""
    missing_pythons: tuple[str, ...]
    """The Pythons within the release's range that have no wheel here."""


@dataclass(frozen=True, kw_only=True)
class PytorchRelease:
    """One minor release of PyTorch, and what its wheels are built for."""

    version: Version
    oldest_python: Version
    newest_python: Version
    platforms: dict[tuple[Os, Arch], PlatformWheels]
    pypi_cuda: Version
    """The CUDA version of its wheel on PyPI for Linux on x86_64."""
    pythons_not_on_pypi: tuple[str, ...]
    oldest_cxx: int
    """The oldest C++ standard that its headers accept, as in 17."""
    setuptools: str
    """The versions of setuptools that it allows, as in "<82"."""
    firm: bool
    """False if the list of the builds on PyTorch's own index is second-hand."""

    @property
    def toolkits(self) -> dict[str, list[Version]]:
        """The builds for Linux on x86_64, which include those of every other platform."""
        return self.platforms["linux", "x86_64"].toolkits

    def builds(self, backend: str, os: Os, arch: Arch) -> list[Version]:
        """Return the toolkit versions of the builds for a platform, oldest first."""
        wheels = self.platforms.get((os, arch))
        return wheels.toolkits.get(backend, []) if wheels else []

    def nearest_build(
        self, backend: str, toolkit: Version, os: Os = "linux", arch: Arch = "x86_64"
    ) -> Version | None:
        """Return the toolkit version of the build that suits an extension best.

        An extension needs a PyTorch of the same major toolkit version, and nothing closer. Where
        the list of builds is second-hand, a toolkit that is newer than all of them may have one.
        """
        builds = self.builds(backend, os, arch)
        if builds and not self.firm and toolkit.release > builds[-1].release:
            return toolkit.release
        same_major = [build for build in builds if build.major == toolkit.major]
        return min(same_major, key=lambda build: abs(build.minor - toolkit.minor), default=None)

    def conflict(
        self,
        os: Os,
        backend: str,
        toolkit: Version | None,
        python: str | None,
        arch: Arch = "x86_64",
    ) -> str | None:
        """Explain why this release has no wheel for the combination, if it has none."""
        built_for = f"PyTorch {self.version} is built for"
        title = backends.get(backend).title
        if python and not self._supports_python(python):
            return f"{built_for} Python {self.oldest_python} to {self.newest_python}, not {python}"
        wheels = self.platforms.get((os, arch))
        if wheels and python in wheels.missing_pythons:
            where = platform_title(os, arch)
            return f"PyTorch {self.version} has no wheel for Python {python} on {where}"
        if toolkit is None or self.nearest_build(backend, toolkit, os, arch):
            return None
        if backend not in self.toolkits:
            return f"PyTorch {self.version} is not built for {title}"
        builds = self.builds(backend, os, arch)
        if not builds:
            where = "Linux" if os != "linux" else platform_title("linux", "x86_64")
            return f"{built_for} {title} only on {where}"
        offered = comma_list(builds)
        if builds != self.toolkits[backend]:
            offered += f" on {platform_title(os, arch)}"
        return f"{built_for} {title} {offered}, not {toolkit.major}.x"

    def _supports_python(self, python: str) -> bool:
        return self.oldest_python <= Version(python.removesuffix("t")) <= self.newest_python


def platform_title(os: Os, arch: Arch) -> str:
    """Name a platform in a message, as in "Linux aarch64"."""
    return f"{os.title()} {arch}"


@functools.cache
def releases() -> dict[Version, PytorchRelease]:
    """Return every release in the table, by its version."""
    known = {}
    for name, row in load_table("gpuwheel.backends", "pytorch").items():
        oldest_python, newest_python = row["python"]
        known[Version(name)] = PytorchRelease(
            version=Version(name),
            oldest_python=Version(oldest_python),
            newest_python=Version(newest_python),
            platforms=_platforms_of(row),
            pypi_cuda=Version(row["pypi"]),
            pythons_not_on_pypi=tuple(row.get("not-on-pypi", ())),
            oldest_cxx=row.get("cxx", 17),
            setuptools=row.get("setuptools", ""),
            firm=not row.get("weak", False),
        )
    return known


def _platforms_of(row: dict[str, Any]) -> dict[tuple[Os, Arch], PlatformWheels]:
    def builds(key: str) -> list[Version]:
        return [Version(version) for version in row.get(key, row["cuda"])]

    missing = row.get("no-wheels", {})
    pypi_cuda = Version(row["pypi"])
    return {
        ("linux", "x86_64"): PlatformWheels(
            toolkits={"cuda": builds("cuda"), "rocm": builds("rocm")},
            pypi_cuda=pypi_cuda,
            missing_pythons=tuple(missing.get("linux", ())),
        ),
        ("linux", "aarch64"): PlatformWheels(
            toolkits={"cuda": builds("aarch64")},
            pypi_cuda=pypi_cuda if row.get("pypi-aarch64") else None,
            missing_pythons=tuple(missing.get("aarch64", ())),
        ),
        ("windows", "x86_64"): PlatformWheels(
            toolkits={"cuda": builds("windows")},
            pypi_cuda=None,
            missing_pythons=tuple(missing.get("windows", ())),
        ),
    }


def release_of(version: Version | None) -> PytorchRelease | None:
    """Return the table's entry for a version of PyTorch, if it has one."""
    return releases().get(version.release) if version else None


def requirement(version: Version) -> str:
    """Require this minor release of PyTorch, since its C++ interface changes with each one."""
    return f"torch=={version.release}.*"


def exact_requirement(version: Version) -> str:
    """Require the version as a matrix names it, with its patch version if it has one."""
    return f"torch=={version}" if len(version) > 2 else requirement(version)


def is_cxx_symbol(name: str) -> bool:
    """Say whether a symbol is of PyTorch's C++ interface, and not of its stable C interface."""
    return bool(_CXX_SYMBOL.match(name))


@dataclass(frozen=True)
class PytorchPins:
    """The versions of the vendor's wheels that one Linux build of PyTorch insists on."""

    versions: dict[str, PackageVersion]
    """The newest version that it admits, by the wheel's name. A wheel may be absent as unknown."""
    firm: bool
    """False if they were not read from the build's own metadata, and so must not fail a build."""


def pins_of(version: Version, backend: str, toolkit: Version) -> PytorchPins | None:
    """Return what the build of this PyTorch for exactly this toolkit release pins, if known."""
    table = load_table("gpuwheel.backends", "pytorch_pins")
    label = backends.get(backend).label(toolkit)
    row = table["builds"].get(f"{version.release}+{label}")
    release = release_of(version)
    if row is None or release is None:
        return None
    written = {**table["toolkits"][row["toolkit"]], **row.get("others", {})}
    versions = {name: PackageVersion(text) for name, text in written.items()}
    return PytorchPins(versions, firm=release.pypi_cuda == toolkit.release)


def uses_cxx11_abi(
    version: Version, os: Os, arch: Arch, backend: str, toolkit: Version | None
) -> bool | None:
    """Say whether a build of PyTorch has libstdc++'s new std::string, std::__cxx11::basic_string.

    The result is None where the question does not arise, as on Windows, or has no known answer.
    PyTorch changed over during 2.6, whose builds differ: there `toolkit` is the build's own.
    """
    if os != "linux":
        return None
    if version.release != _MIXED_ABI_RELEASE:
        if version.release < _MIXED_ABI_RELEASE and arch != "x86_64":
            return None
        return version.release > _MIXED_ABI_RELEASE
    if arch != "x86_64":
        return True
    return backends.get(backend).label(toolkit) in _MIXED_RELEASE_NEW_ABI_BUILDS


def build_for(version: Version, os: Os, arch: Arch, backend: str, toolkit: Version) -> Version:
    """Return the toolkit version of the build of PyTorch that a cell is built against.

    That is the cell's own if PyTorch has such a build. Failing that, it is PyPI's if that has the
    same major version, since most users have that one, and otherwise the nearest.
    """
    release = release_of(version)
    if release is None:
        return toolkit
    nearest = release.nearest_build(backend, toolkit, os, arch) or toolkit
    pypi_cuda = _pypi_cuda(release, os, arch)
    is_exact = nearest.release == toolkit.release
    if not is_exact and backend == "cuda" and pypi_cuda and pypi_cuda.major == toolkit.major:
        return pypi_cuda
    return nearest


def index_for(
    version: Version,
    os: Os,
    arch: Arch,
    backend: str,
    toolkit: Version | None,
    python: str | None = None,
) -> str:
    """Name PyTorch's own index that has this build, as in "cu128". Return "" if PyPI's serves."""
    if toolkit is None:
        wanted = CPU_INDEX
    elif backend in _INDEX_NAMES:
        build = build_for(version, os, arch, backend, toolkit)
        wanted = _INDEX_NAMES[backend].format(version=build)
    else:
        return ""
    return "" if wanted == _index_of_pypis_build(version, os, arch, python) else wanted


def nightly_index_for(backend: str, toolkit: Version | None) -> str:
    """Name the index of PyTorch's nightlies for exactly this toolkit, as in "nightly/cu130"."""
    if toolkit is None:
        return NIGHTLY_DIRECTORY + CPU_INDEX
    return NIGHTLY_DIRECTORY + _INDEX_NAMES.get(backend, backend).format(version=toolkit.release)


def _index_of_pypis_build(version: Version, os: Os, arch: Arch, python: str | None) -> str | None:
    """Name the index whose build is also the one on PyPI, if that is known."""
    release = release_of(version)
    if release is None:
        return CPU_INDEX if os == "windows" else None
    if python in release.pythons_not_on_pypi:
        return None
    pypi_cuda = _pypi_cuda(release, os, arch)
    return _INDEX_NAMES["cuda"].format(version=pypi_cuda) if pypi_cuda else CPU_INDEX


def _pypi_cuda(release: PytorchRelease, os: Os, arch: Arch) -> Version | None:
    wheels = release.platforms.get((os, arch))
    return wheels.pypi_cuda if wheels else None
