"""A toolchain's three forms as data: requested, locked, and laid out in the cache."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import StringConstraints

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.backends.base.toolkit import ToolkitRelease, ToolkitSetup
from gpuwheel.core.cache import cache_dir, shell_safe_path
from gpuwheel.core.files import digest_of
from gpuwheel.core.platforms import Arch
from gpuwheel.core.versions import Version
from gpuwheel.matrix.torch_axis import Nightly

# conda's names for the platforms that a toolchain can run on.
LINUX_PLATFORMS: dict[Arch, str] = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
WINDOWS_PLATFORM = "win-64"

CROSS_HOST_GLIBC = "2.28"
"""The glibc that a cross build's own tools run on, whichever one the target has."""

TOOLCHAIN_PATH = "/opt/toolchain"
"""Where a build with fixed paths sees its toolchain."""

SYSROOT_MINORS = (17, 28, 34, 39)
"""conda-forge has sysroots for glibc 2.17, 2.28 and so on."""

ANY_MSVC = range(1910, 2000)
"""The values of _MSC_VER of every toolset since Visual Studio 2017."""

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
CondaFile = Annotated[
    str, StringConstraints(pattern=r"^[\w-]+/[\w-]+/[\w.+-]+-[\w.+!]+-[\w.+]+\.(conda|tar\.bz2)$")
]
PypiFile = Annotated[str, StringConstraints(pattern=r"^\w[\w.+!-]+\.(whl|tar\.gz|zip)$")]

# Raise this whenever installing the same lock entry would make a different tree.
_LAYOUT_VERSION = 3
_TORCH_INDEX_TERM = "torch: "


@dataclass(frozen=True, kw_only=True)
class ToolchainTraits:
    """What the rest of gpuwheel must know about a kind of toolchain, in place of its name.

    The defaults suit a provider that installs locked compilers into the toolchain's directory.
    """

    pinned: bool = True
    """Whether the lock pins the compilers. If not, nothing that they build may be cached."""
    has_own_system: bool = False
    """Whether the compilers are part of a Linux system, which takes the place of the host's.

    That takes a container or the sandbox.
    """
    needs_container: bool = False
    """Whether that system is an image, which the sandbox cannot stand in for."""
    needs_this_host: bool = False
    """Whether the compilers are the host's, so that a container would hide them."""
    must_be_probed: bool = True
    """Whether only running the compilers tells which version of the toolkit they are."""
    earns_platform_tag: bool = True
    """Whether a wheel gets the lowest manylinux tag that its symbols allow, unless one is named.

    That suits a toolchain whose runtime libraries are somebody else's choice.
    """
    lendable: bool = False
    """Whether the toolkit is one self-contained directory, which a distro's image can mount."""
    has_trampoline: bool = False
    """Whether the toolkit's compiler is a trampoline, so that every way to it leads to the shim."""
    has_bare_runtime: bool = False
    """Whether its wheels are tested with only Python and glibc, and not in the build's image."""
    has_containerfile: bool = True
    """Whether gpuwheel makes its image, so that `containerfiles` has something to write."""
    cross_builds_for_windows: bool = False
    """Whether it can build a Windows cell on a Linux host."""


class SectionRequest(ABC):
    """Something to pin besides conda's and PyPI's files, in a lock section of its own.

    A subclass is a frozen dataclass, since equal requests share a toolchain. Its "pins" are the
    section's value, of the type that `lock_sections` gives.
    """

    section: ClassVar[str]
    """The section's key in the lock entry, which is its provider's name if it has one."""

    @abstractmethod
    def terms(self) -> list[str]:
        """Say what is asked for. The lock keeps these lines, and is stale when they change."""

    @abstractmethod
    def resolve(self, arch: Arch) -> Any:
        """Return the pins of the newest that is on offer."""

    @abstractmethod
    def install(self, pins: Any, root: Path) -> None:
        """Put what is pinned under the toolchain's directory."""

    @abstractmethod
    def facts(self, pins: Any, toolkit: ToolkitSetup) -> dict[str, str]:
        """Return what a build record should say about these pins."""

    def sizes(self, pins: Any) -> dict[str, int]:
        """Ask how many bytes each pinned file has, and return that by the file's name."""
        return {}

    def files_not_in_cache(self, pins: Any) -> list[str]:
        """Name the files that `install` would have to download."""
        return []


@dataclass(frozen=True)
class LoadRequest:
    """What loading a cell's wheel may need besides its toolchain.

    The wheel's floors follow from its bytes, so before the build every possible one is asked for.
    """

    requirement_sets: frozenset[tuple[str, ...]] = frozenset()
    """Python requirements. Those of one set are resolved together."""
    libraries: frozenset[str] = frozenset()
    """The toolkit's libraries, by their names in a matrix, whose wheels it may require."""
    glibcs: frozenset[str] = frozenset()
    """The versions of glibc, other than the toolchain's, that the wheel's tag may call for."""

    def __or__(self, other: "LoadRequest") -> "LoadRequest":
        return LoadRequest(
            self.requirement_sets | other.requirement_sets,
            self.libraries | other.libraries,
            self.glibcs | other.glibcs,
        )

    def terms(self) -> list[str]:
        """Return the request as a lock holds it."""
        terms = [f"glibc: {glibc}" for glibc in sorted(self.glibcs)]
        terms += [f"floors: {library}" for library in sorted(self.libraries)]
        terms += [f"pypi: {' & '.join(texts)}" for texts in sorted(self.requirement_sets)]
        return terms


@dataclass(frozen=True, kw_only=True)
class LoadPins:
    """The files that answer a `LoadRequest`. A load takes only those that its wheel needs."""

    request: tuple[str, ...] = ()
    conda: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each sysroot, by "channel/subdirectory/file name"."""
    pypi: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each wheel, by file name. A package may be here in several versions."""

    def __or__(self, other: "LoadPins") -> "LoadPins":
        return LoadPins(
            request=tuple(sorted({*self.request, *other.request})),
            conda=self.conda | other.conda,
            pypi=dict(sorted((self.pypi | other.pypi).items())),
        )


@dataclass(frozen=True, kw_only=True)
class ToolchainRequest:
    """What a cell needs of a toolchain, before any version is chosen.

    Two cells with equal requests share one toolchain.
    """

    name: str = field(compare=False)
    """A name for people, as in "cuda13.0"."""
    kind: str
    """The name of the provider that supplies the compilers."""
    traits: ToolchainTraits
    backend: str = "cpu"
    toolkit_version: Version | None = field(default=None, compare=False)
    platform: str
    """conda's name for the platform on which the toolchain runs."""
    glibc: str
    python: str

    specs: tuple[str, ...]
    """The packages of conda-forge."""
    release: ToolkitRelease | None = None
    """A release of the toolkit whose exact component versions bind conda's solver."""
    requirements: tuple[str, ...]
    """The Python packages."""
    indexes: tuple[str, ...] = ()
    torch_index: str = ""
    """The name of PyTorch's own index that PyTorch comes from, as in "cu128"."""
    nightly: Nightly | None = None
    """The nightly of PyTorch that it has, if it has one."""
    uses_images_torch: bool = False
    """Whether PyTorch and the Python that runs the build are the image's, and not installed."""
    sections: tuple[SectionRequest, ...] = ()
    kind_terms: tuple[str, ...] = ()
    """The lines by which the lock tells this kind from others with the same packages."""

    windows_cross: bool = False
    """Whether it builds for Windows on a Linux host."""
    cross_arch: Arch | None = None
    """The processor that it builds for, if that is not the one that it runs on."""
    either_host: bool = field(default=False, compare=False)
    """Whether two kinds of host can build the cell, each with a toolchain of its own."""
    msvc: range = field(default=ANY_MSVC, compare=False)
    """The values of _MSC_VER that will do. The toolset is the host's, so no lock holds it."""
    load: LoadRequest = field(default=LoadRequest(), compare=False)
    """What loading the wheel needs. It reaches no wheel's bytes, so it makes no lock stale."""

    @property
    def on_windows_host(self) -> bool:
        return self.platform == WINDOWS_PLATFORM

    @property
    def arch(self) -> Arch:
        """The processor on which the toolchain runs."""
        return "aarch64" if self.platform == LINUX_PLATFORMS["aarch64"] else "x86_64"

    @property
    def host_glibc(self) -> str:
        """The glibc on which the toolchain runs."""
        return CROSS_HOST_GLIBC if self.cross_arch else self.glibc

    @property
    def target_arch(self) -> Arch:
        """The processor that it builds for."""
        return self.cross_arch or self.arch

    @property
    def target_platform(self) -> str:
        """conda's name for the platform of the sysroot, and of the Python that runs the build."""
        return LINUX_PLATFORMS[self.cross_arch] if self.cross_arch else self.platform

    @property
    def pypi_platform(self) -> str:
        """uv's name for the platform of the Python that runs the build."""
        if self.on_windows_host:
            return f"{self.arch}-pc-windows-msvc"
        return manylinux_platform(self.target_arch, self.glibc)

    @property
    def has_torch(self) -> bool:
        return names_torch(Requirement(text) for text in self.requirements)

    def terms(self) -> list[str]:
        """Return the request as a lock holds it. An index's URL stays out: it may be private."""
        terms = [f"conda: {spec}" for spec in self.specs]
        if self.release:
            terms.append(f"{self.backend} release: {self.release.version}")
        terms += [f"pypi: {requirement}" for requirement in self.requirements]
        if self.torch_index:
            terms.append(f"{_TORCH_INDEX_TERM}{self.torch_index}")
        if self.nightly:
            terms.append(f"pytorch: {self.nightly} of {self.torch_index}")
        if self.uses_images_torch:
            terms.append("pytorch: the image's")
        for section in self.sections:
            terms += section.terms()
        terms += self.kind_terms
        if self.indexes:
            terms.append(f"indexes: {digest_of(self.indexes)[:12]}")
        return terms


def manylinux_platform(arch: Arch, glibc: str) -> str:
    """Return uv's name for Linux with this processor and glibc."""
    return f"{arch}-manylinux_{glibc.replace('.', '_')}"


def names_torch(requirements: Iterable[Requirement]) -> bool:
    """Say whether PyTorch is among the requirements."""
    return any(canonicalize_name(requirement.name) == "torch" for requirement in requirements)


@dataclass(frozen=True, kw_only=True)
class LockedToolchain:
    """One entry of the lock: every file of a toolchain, by name and SHA-256."""

    name: str
    platform: str
    cells: tuple[str, ...]
    """The cells that it was locked for, by which a stale entry is told from a missing one."""
    request: tuple[str, ...]
    """The terms of the request that it answers."""
    conda: dict[str, str]
    """The SHA-256 of each conda package, by "channel/subdirectory/file name"."""
    pypi: dict[str, str]
    """The SHA-256 of each wheel or sdist, by file name."""
    sections: dict[str, Any] = field(default_factory=dict)
    """The providers' own pins, by provider, in registry order. Empty sections are left out."""
    load: LoadPins | None = None
    """The pins for loading the wheel, which are no part of `digest`. 0.1.0 wrote none."""
    megabytes: dict[str, float] = field(default_factory=dict, compare=False)
    """The size of its files, as `sizes` writes them. That is no part of `digest` either."""
    unlocked: tuple[str, ...] = ()
    """The files of `pypi` that a build has added for the newest nightly. No lock holds them."""

    def answers(self, request: ToolchainRequest) -> bool:
        """Say whether this entry was resolved for that request.

        Where PyTorch comes from follows from gpuwheel's table, which grows. An entry for the same
        toolkit that took it from elsewhere is still current, and `locked_torch` says whether its
        PyTorch will do.
        """
        if self.platform != request.platform:
            return False
        differences = set(self.request).symmetric_difference(request.terms())
        if not differences:
            return True
        if not all(term.startswith(_TORCH_INDEX_TERM) for term in differences):
            return False
        # Where the lock pins no compiler, only the name tells one toolkit from another.
        return request.traits.pinned or self.name == request.name

    @property
    def torch_index(self) -> str:
        """The name of PyTorch's own index that its PyTorch came from, if it came from one."""
        terms = [term for term in self.request if term.startswith(_TORCH_INDEX_TERM)]
        name = terms[0].removeprefix(_TORCH_INDEX_TERM) if terms else ""
        has_cpu_build = any(re.match(r"torch-[^-]+\+cpu", file_name) for file_name in self.pypi)
        if name == pytorch.CPU_INDEX and not has_cpu_build:
            return ""  # That index was out of reach, and PyPI's build took the place of its own.
        return name

    def lacks_for_loading(self, request: ToolchainRequest) -> list[str]:
        """Return the terms of the request's `load` for which nothing has been pinned."""
        pinned = self.load.request if self.load else ()
        return [term for term in request.load.terms() if term not in pinned]

    @functools.cached_property
    def digest(self) -> str:
        """A digest of all that is pinned for the build."""
        pinned = {name: sha256 for name, sha256 in self.pypi.items() if name not in self.unlocked}
        return digest_of([self.conda, pinned, *self.sections.values()])

    @property
    def torch_version(self) -> str | None:
        """The whole version of its PyTorch, as in "2.9.1+cu130", if it has one."""
        wheels = [name for name in self.pypi if name.startswith("torch-") and name.endswith(".whl")]
        return wheels[0].split("-")[1] if wheels else None

    def conda_versions(self) -> dict[str, str]:
        """Return the version of each conda package, by its name."""
        return {name: version for name, version, _ in map(split_conda_file, self.conda)}


def split_conda_file(file: str) -> tuple[str, str, str]:
    """Split the path of a conda package into its name, version and build string."""
    stem = re.sub(r".*/|\.conda$|\.tar\.bz2$", "", file)
    name, version, build = stem.rsplit("-", 2)
    return name, version, build


@dataclass(frozen=True)
class ToolchainTree:
    """Where a locked toolchain lies in the cache, and where its parts lie within it.

    `root` and `wheels` are paths on this machine's disk. Every other path is as the toolchain's own
    programs see it, and `on_disk` translates it. The tree holds:

        conda/      Python and the build tools
        venv/       the project's build requirements
        <backend>/  the toolkit in its vendor's layout, if the provider can give that

    A cross toolchain has more, which `linux_cross` describes.
    """

    request: ToolchainRequest
    locked: LockedToolchain
    setup: tuple[str, ...] = ()
    """The project's `setup` commands, which run once after the installation."""
    setup_files: str = ""
    """A digest of the project's files and the passed variables that those commands name."""
    setup_variables: tuple[str, ...] = ()
    """The names of the user's variables that those commands get."""
    fixed_paths: bool = False
    """Whether it is made to run at TOOLCHAIN_PATH, and so holds no path of this machine."""

    @property
    def key(self) -> str:
        """A digest of all that decides the tree's contents."""
        parts: list[object] = [_LAYOUT_VERSION, self.locked.digest, self.setup]
        if self.setup_files:
            parts.append(self.setup_files)
        if self.fixed_paths:
            parts.append(True)
        if self.locked.unlocked:
            parts.append({name: self.locked.pypi[name] for name in self.locked.unlocked})
        if self.request.uses_images_torch:
            parts.append("with the image's Python")
        return digest_of(parts)

    @property
    def root(self) -> Path:
        """The toolchain's directory on this machine's disk."""
        return cache_dir("toolchains") / self.key[:16]

    @property
    def home(self) -> Path:
        """The toolchain's directory as its programs see it."""
        return Path(TOOLCHAIN_PATH) if self.fixed_paths else shell_safe_path(self.root)

    def on_disk(self, path: Path) -> Path:
        """Translate a path under `home` into the one under `root`."""
        return self.root / path.relative_to(self.home)

    @property
    def prefix(self) -> Path:
        """The conda environment."""
        return self.home / "conda"

    @property
    def toolkit_home(self) -> Path:
        """The toolkit in its vendor's layout, if the provider can give that."""
        return self.home / self.request.backend

    @property
    def triple(self) -> str:
        """The target triple of conda-forge's compilers for Linux."""
        return f"{self.request.target_arch}-conda-linux-gnu"

    @property
    def sysroot(self) -> Path:
        return self.prefix / self.triple / "sysroot"

    @property
    def host_triple(self) -> str:
        """The triple of the processor that the toolchain runs on."""
        return f"{self.request.arch}-conda-linux-gnu"

    @property
    def target_prefix(self) -> Path:
        """The conda environment with the Python and the libraries that a build links."""
        return self.home / "target" if self.request.cross_arch else self.prefix

    @property
    def base_python(self) -> Path:
        """conda's own Python, which has none of the project's build requirements."""
        return self.prefix / ("python.exe" if self.request.on_windows_host else "bin/python")

    @property
    def python(self) -> Path:
        """The Python of the environment that holds the project's build requirements."""
        return self.program("python")

    def program(self, name: str) -> Path:
        """Return the path of a program that one of the build requirements installs."""
        if self.request.on_windows_host:
            return self.home / f"venv/Scripts/{name}.exe"
        return self.home / f"venv/bin/{name}"

    @property
    def manylinux_python_home(self) -> str:
        """Where cibuildwheel looks for this version of Python in a manylinux image."""
        abi = f"cp{self.request.python.replace('.', '')}"
        return f"/opt/python/{abi.removesuffix('t')}-{abi}"

    @property
    def wheels(self) -> Path:
        """On a Windows host, the directory that holds the locked Python packages as files."""
        return self.root / "wheels"

    @property
    def toolkit(self) -> ToolkitSetup:
        """What the cell's back end knows about its toolkit."""
        return backends.get(self.request.backend).toolkit


@dataclass(frozen=True, kw_only=True)
class ImageSkeleton:
    """What the image that gpuwheel makes for a toolchain holds. The rest is mounted."""

    description: str
    """The comment at the top of its Containerfile."""
    links: dict[str, str]
    """The target of each symbolic link, by its path relative to the root."""
    lib64: Path | None = None
    """A directory of this machine to copy in as /lib64."""
