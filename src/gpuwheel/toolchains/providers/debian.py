"""`toolchain = "debian:<suite>"`: Debian's gcc and toolkit, mounted as a build's /usr."""

from pathlib import Path

from gpuwheel import backends
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.toolchains import debian
from gpuwheel.toolchains.model import (
    TOOLCHAIN_PATH,
    ImageSkeleton,
    ToolchainRequest,
    ToolchainTraits,
    ToolchainTree,
)
from gpuwheel.toolchains.providers.base import (
    CompilerOrder,
    CompilerPackages,
    ToolchainProvider,
)

_BASE_PACKAGES = ("bash", "coreutils", "dash", "g++", "perl")
_SUITES = ("bullseye", "bookworm", "trixie", "forky", "sid", "experimental")
_SUITES_BY_ALIAS = {
    "oldoldstable": "bullseye",
    "oldstable": "bookworm",
    "stable": "trixie",
    "testing": "forky",
    "unstable": "sid",
}


class DebianProvider(ToolchainProvider):
    """The provider that unpacks Debian's packages, which work only where they are /usr."""

    name = "debian"
    traits = ToolchainTraits(has_own_system=True)
    pins_type = debian.DebianPins

    def why_cannot_serve(self, cell: Cell) -> str | None:
        return backends.get(cell.backend).toolkit.why_not_from_debian()

    def why_locking_would_fail(self, cell: Cell, request: ToolchainRequest) -> str | None:
        (wanted,) = request.sections
        assert isinstance(wanted, debian.DebianPackages)
        suite = _SUITES_BY_ALIAS.get(wanted.suite, wanted.suite)
        if suite not in _SUITES:
            return (
                f"Debian has no suite {suite}, as far as gpuwheel knows. "
                f"Use one of: {comma_list(_SUITES)}."
            )
        if not cell.toolkit:
            return None
        toolkit = backends.get(cell.backend).toolkit
        return toolkit.why_not_from_suite(cell.toolkit, suite, cell.arch, wanted.names)

    def packages(self, order: CompilerOrder) -> CompilerPackages:
        toolkit = order.toolkit.debian_packages(order.libraries, with_lt=order.cell.lt != "off")
        needed_release = None
        if order.cell.version:
            title = backends.get(order.cell.backend).title
            runtime = order.toolkit.debian_runtime
            needed_release = debian.NeededRelease(title, order.cell.version, runtime)
        wanted = debian.DebianPackages(
            order.argument,
            (*_BASE_PACKAGES, *toolkit),
            toolkit_patterns=order.toolkit.debian_patterns,
            needed_release=needed_release,
        )
        return CompilerPackages(sections=(wanted,))

    def usual_layout(self, tree: ToolchainTree) -> dict[str, str]:
        return tree.toolkit.debian_layout(debian.unpacked_usr(tree.root))

    def search_path(self, tree: ToolchainTree) -> list[str]:
        return ["/usr/bin"]

    def variables(self, tree: ToolchainTree) -> dict[str, str]:
        installed = debian.versions(tree.locked.sections[self.name])
        compilers = {"CC": "/usr/bin/gcc", "CXX": "/usr/bin/g++"}
        return compilers | tree.toolkit.debian_variables(installed)

    def skeleton(self, tree: ToolchainTree) -> ImageSkeleton:
        (wanted,) = tree.request.sections
        assert isinstance(wanted, debian.DebianPackages)
        return ImageSkeleton(
            description=(
                f"The image is a skeleton. Debian {wanted.suite}'s locked packages "
                "are mounted read-only at /usr,\n"
                f"and Python and the build tools at {TOOLCHAIN_PATH}. No registry is involved."
            ),
            links={name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")},
        )

    def container_mounts(self, tree: ToolchainTree) -> dict[str, Path]:
        return {"/usr": debian.unpacked_usr(tree.root)}

    def debian_suite(self, argument: str) -> str:
        return argument


PROVIDER = DebianProvider()
