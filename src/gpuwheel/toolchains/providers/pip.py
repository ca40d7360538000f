"""`toolchain = "pip:<requirements>"`: the toolkit from its vendor's wheels, with conda's gcc."""

import os
from pathlib import Path

from packaging.requirements import Requirement

from gpuwheel import backends
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.values import parse_requirement
from gpuwheel.toolchains.model import ToolchainRequest, ToolchainTraits, ToolchainTree
from gpuwheel.toolchains.providers.base import CompilerOrder, CompilerPackages
from gpuwheel.toolchains.providers.conda import CondaHostCompilers


class PipProvider(CondaHostCompilers):
    """The provider that installs a toolkit beside the project's build requirements."""

    name = "pip"
    traits = ToolchainTraits(lendable=True)

    def why_locking_would_fail(self, cell: Cell, request: ToolchainRequest) -> str | None:
        problem = super().why_locking_would_fail(cell, request)
        if problem or request.indexes:
            return problem
        return backends.get(cell.backend).toolkit.why_not_on_pypi(_named_wheels(cell))

    def why_building_would_fail(self, cell: Cell, request: ToolchainRequest) -> str | None:
        wheels = _named_wheels(cell)
        if not (cell.toolkit and wheels):
            return None
        return backends.get(cell.backend).toolkit.why_not_from_wheels(cell.toolkit, wheels)

    def packages(self, order: CompilerOrder) -> CompilerPackages:
        return CompilerPackages(
            specs=tuple(self.host_compiler_specs(order)),
            requirements=tuple(str(parse_requirement(text)) for text in order.argument.split()),
        )

    def arrange(self, tree: ToolchainTree) -> None:
        """Link the toolkit into the toolchain's root, and add the links that wheels cannot hold."""
        if not tree.request.toolkit_version:
            return
        home = tree.toolkit.home_in_wheels(tree.on_disk(tree.python))
        (tree.root / tree.request.backend).symlink_to(os.path.relpath(home, tree.root))
        links = {home / "lib64": "lib"}
        for library in home.glob("lib/*.so.*"):
            # A linker looks for libcudart.so, and the wheel has only libcudart.so.13.
            unversioned = library.name.partition(".so")[0] + ".so"
            links[library.with_name(unversioned)] = library.name
        for link, target in links.items():
            if not link.exists():
                link.symlink_to(target)

        gcc_version = tree.locked.conda_versions()[f"gxx_{tree.request.platform}"]
        gcc_directory = tree.prefix / "lib/gcc" / tree.triple / gcc_version
        tree.toolkit.use_host_compiler(home, tree.sysroot, gcc_directory)

    def windows_toolkit_home(self, tree: ToolchainTree) -> Path:
        return tree.toolkit.home_in_wheels(tree.python)


def _named_wheels(cell: Cell) -> list[Requirement]:
    """Return the requirements that follow the colon in the cell's `toolchain`."""
    return [parse_requirement(text) for text in (cell.toolchain or "").partition(":")[2].split()]


PROVIDER = PipProvider()
