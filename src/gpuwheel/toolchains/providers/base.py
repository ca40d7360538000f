"""What a toolchain provider must answer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from gpuwheel import backends
from gpuwheel.backends.base.toolkit import ToolkitRelease, ToolkitSetup
from gpuwheel.core.platforms import Arch
from gpuwheel.matrix.cell import Cell
from gpuwheel.runners.images import ImageFacts, ImageStore
from gpuwheel.toolchains.model import (
    TOOLCHAIN_PATH,
    WINDOWS_PLATFORM,
    ImageSkeleton,
    SectionRequest,
    ToolchainRequest,
    ToolchainTraits,
    ToolchainTree,
)


@dataclass(frozen=True, kw_only=True)
class CompilerOrder:
    """What a provider is asked to supply compilers for."""

    cell: Cell
    argument: str
    """What follows the colon in the cell's `toolchain`."""
    platform: str
    """conda's name for the platform on which the compilers will run."""
    cross_arch: Arch | None = None
    """The processor that they must build for, if that is another."""
    libraries: tuple[str, ...]
    """The toolkit's libraries that the project needs, by their names in the matrix."""
    with_torch: bool
    """Whether the project builds against PyTorch."""

    @property
    def on_windows_host(self) -> bool:
        return self.platform == WINDOWS_PLATFORM

    @property
    def toolkit(self) -> ToolkitSetup:
        """What the cell's back end knows about its toolkit."""
        return backends.get(self.cell.backend).toolkit


@dataclass(frozen=True, kw_only=True)
class CompilerPackages:
    """What a provider adds to a toolchain's request. gpuwheel resolves and installs all of it."""

    specs: tuple[str, ...] = ()
    """Packages of conda-forge."""
    release: ToolkitRelease | None = None
    """A release of the toolkit whose exact component versions bind conda's solver."""
    requirements: tuple[str, ...] = ()
    """Python packages."""
    sections: tuple[SectionRequest, ...] = ()
    """Anything else, which the provider resolves and installs by its own means."""
    target_wheels: tuple[str, ...] = ()
    """For a cross build, the vendor's wheels that have the toolkit's libraries for the target."""


class ToolchainProvider(ABC):
    """A source of compilers.

    Only `name` and `packages` are required. The other methods follow a toolchain's life in order,
    and their defaults add nothing to what every toolchain has. Those with "windows" in their names
    are for a Windows host, and the rest for a Linux host.
    """

    name: ClassVar[str]
    """The name of its module, which is also its value for `toolchain` in a matrix."""
    traits: ClassVar[ToolchainTraits] = ToolchainTraits()
    pins_type: ClassVar[Any] = None
    """The type of its own section in a lock entry, if it has one. pydantic checks it on reading."""

    def why_cannot_serve(self, cell: Cell) -> str | None:
        """Explain, in sentences with a remedy, why no host could build the cell with this provider.

        This must look at nothing but the cell, so that the answer is the same on every machine.
        """
        return None

    def why_locking_would_fail(self, cell: Cell, request: ToolchainRequest) -> str | None:
        """Explain, in sentences with a remedy, what the provider's archive is known to lack.

        An archive changes, so this only makes `plan` warn of a cell that is not locked yet. Locking
        still asks the archive itself. This must look at nothing but its arguments.
        """
        return None

    def why_building_would_fail(self, cell: Cell, request: ToolchainRequest) -> str | None:
        """Explain, in sentences with a remedy, why the toolchain will not suit the cell.

        This too only makes `plan` warn. The build still asks the compilers themselves.
        """
        return None

    def why_cannot_cross_build(self, cell: Cell, libraries: Sequence[str]) -> str | None:
        """Explain, in a sentence, why only an Arm host can build an Arm cell with these libraries.

        This too must look at nothing but the cell.
        """
        return f"The toolchain `{self.name}` cannot cross-build."

    def host_lacks(self, cell: Cell) -> str | None:
        """Name what this machine lacks for the cell, in words that complete "It needs ..."."""
        return None

    @abstractmethod
    def packages(self, order: CompilerOrder) -> CompilerPackages:
        """Say what must be locked and installed. This too must not look at the machine."""

    def lock_terms(self) -> tuple[str, ...]:
        """Return the lines by which the lock tells this kind from others with the same packages."""
        return (f"compilers: {self.name}",)

    def arrange(self, tree: ToolchainTree) -> None:  # noqa: B027
        """Lay out the installed packages as projects expect to find them."""

    def toolkit_programs(self, tree: ToolchainTree) -> Path | None:
        """Return a directory of the toolkit to put on PATH before the build tools."""
        return None

    def usual_layout(self, tree: ToolchainTree) -> dict[str, str]:
        """Map paths under the toolkit's `usual_home` to its files, as a build sees them."""
        if not tree.request.traits.has_trampoline:
            return {}
        names = sorted(path.name for path in tree.on_disk(tree.toolkit_home).iterdir())
        return {name: str(tree.toolkit_home / name) for name in names}

    def search_path(self, tree: ToolchainTree) -> list[str]:
        """Return the directories to put on PATH after the toolchain's Python and build tools."""
        return []

    def variables(self, tree: ToolchainTree) -> dict[str, str]:
        """Return the variables by which a build finds the compilers and the toolkit."""
        return {}

    def link_flags(self, tree: ToolchainTree) -> list[str]:
        """Return the options, in gcc's spelling, that every link with the host compiler needs."""
        return []

    def locked_compiler(self, tree: ToolchainTree) -> str | None:
        """Name the host compiler for build records, as in "gcc 14.3.0", if the lock tells."""
        return None

    def locked_glibc(self, tree: ToolchainTree) -> str | None:
        """Give the version of glibc that it compiles against, if the lock tells."""
        return None

    def windows_toolkit_home(self, tree: ToolchainTree) -> Path | None:
        """Return the toolkit's directory on a Windows host, for a cell that has a toolkit."""
        return None

    def fetch_image(self, tree: ToolchainTree, images: ImageStore) -> ImageFacts | None:
        """Get somebody else's image to build in. With None, gpuwheel makes one from `skeleton`."""
        return None

    def skeleton(self, tree: ToolchainTree) -> ImageSkeleton:
        """Describe the image to make: by default the locked glibc, and links to conda's tools."""
        tools = f"{TOOLCHAIN_PATH}/conda"
        return ImageSkeleton(
            description=(
                f"The image holds glibc {tree.request.host_glibc} from the locked sysroot, "
                "and links into the toolchain,\n"
                f"which is mounted read-only at {TOOLCHAIN_PATH}. "
                "No registry is involved, and whatever\n"
                "runs or loads in it is proven to need no newer glibc."
            ),
            links={
                "bin": f"{tools}/bin",
                "usr/bin": f"{tools}/bin",
                "lib": "/lib64",
                "usr/lib": "/lib64",
                "usr/lib64": "/lib64",
                "lib64/libgcc_s.so.1": f"{tools}/lib/libgcc_s.so.1",  # sccache needs it.
                # A program from PyPI, such as its CMake, counts on these as on glibc.
                "lib64/libstdc++.so.6": f"{tools}/lib/libstdc++.so.6",
                "lib64/libz.so.1": f"{tools}/lib/libz.so.1",
            },
            lib64=tree.on_disk(tree.prefix / tree.host_triple / "sysroot/lib64"),
        )

    def container_mounts(self, tree: ToolchainTree) -> dict[str, Path]:
        """Return what a container needs mounted besides the toolchain, by its inner path."""
        return {}

    def debian_suite(self, argument: str) -> str | None:
        """Name the Debian suite that the compilers are from, which recipes then build on too."""
        return None
