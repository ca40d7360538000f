"""Which Python and which toolkit go with each release of PyTorch.

The facts are in pytorch.toml and pytorch_pins.toml. A back end that has no column in the former has
no build of PyTorch.
"""

import functools
import re
from dataclasses import dataclass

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
class PytorchRelease:
    """One minor release of PyTorch, and what its wheels are built for."""

    version: Version
    oldest_python: Version
    newest_python: Version
    toolkits: dict[str, list[Version]]
    """The toolkit versions that it is built with, by back end."""
    pypi_cuda: Version
    """The CUDA version of its Linux wheel on PyPI."""
    oldest_cxx: int
    """The oldest C++ standard that its headers accept, as in 17."""
    setuptools: str
    """The versions of setuptools that it allows, as in "<82"."""

    def nearest_build(self, backend: str, toolkit: Version) -> Version | None:
        """Return the toolkit version of the build that suits an extension best.

        An extension needs a PyTorch of the same major toolkit version, and nothing closer.
        """
        builds = self.toolkits.get(backend, [])
        same_major = [build for build in builds if build.major == toolkit.major]
        return min(same_major, key=lambda build: abs(build.minor - toolkit.minor), default=None)

    def conflict(
        self, os: Os, backend: str, toolkit: Version | None, python: str | None
    ) -> str | None:
        """Explain why this release has no wheel for the combination, if it has none."""
        built_for = f"PyTorch {self.version} is built for"
        title = backends.get(backend).title
        if python and not self._supports_python(python):
            return f"{built_for} Python {self.oldest_python} to {self.newest_python}, not {python}"
        if backend == "rocm" and os == "windows":
            return f"{built_for} ROCm only on Linux"
        if toolkit and backend not in self.toolkits:
            return f"PyTorch {self.version} is not built for {title}"
        if toolkit and not self.nearest_build(backend, toolkit):
            offered = comma_list(self.toolkits[backend])
            return f"{built_for} {title} {offered}, not {toolkit.major}.x"
        return None

    def _supports_python(self, python: str) -> bool:
        return self.oldest_python <= Version(python.removesuffix("t")) <= self.newest_python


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
            toolkits={
                "cuda": [Version(version) for version in row["cuda"]],
                "rocm": [Version(row["rocm"])],
            },
            pypi_cuda=Version(row["pypi"]),
            oldest_cxx=row.get("cxx", 17),
            setuptools=row.get("setuptools", ""),
        )
    return known


def release_of(version: Version | None) -> PytorchRelease | None:
    """Return the table's entry for a version of PyTorch, if it has one."""
    return releases().get(version.release) if version else None


def requirement(version: Version) -> str:
    """Require this minor release of PyTorch, since its C++ interface changes with each one."""
    return f"torch=={version.release}.*"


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
    nearest = release.nearest_build(backend, toolkit) or toolkit
    is_exact = nearest.release == toolkit.release
    if not is_exact and _is_on_pypi(os, arch, backend) and release.pypi_cuda.major == toolkit.major:
        return release.pypi_cuda
    return nearest


def index_for(version: Version, os: Os, arch: Arch, backend: str, toolkit: Version | None) -> str:
    """Name PyTorch's own index that has this build, as in "cu128". Return "" if PyPI's serves."""
    if toolkit is None or backend not in _INDEX_NAMES:
        return ""
    build = build_for(version, os, arch, backend, toolkit)
    release = release_of(version)
    if release and _is_on_pypi(os, arch, backend) and build == release.pypi_cuda:
        return ""
    return _INDEX_NAMES[backend].format(version=build)


def _is_on_pypi(os: Os, arch: Arch, backend: str) -> bool:
    return (os, arch, backend) == ("linux", "x86_64", "cuda")
