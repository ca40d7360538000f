"""`toolchain = "conda"`: the toolkit, the host compiler and a glibc sysroot, from conda-forge."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpuwheel import backends
from gpuwheel.backends.base.toolkit import ToolkitSetup
from gpuwheel.matrix.cell import Cell
from gpuwheel.toolchains.model import (
    LINUX_PLATFORMS,
    ToolchainRequest,
    ToolchainTraits,
    ToolchainTree,
)
from gpuwheel.toolchains.providers.base import CompilerOrder, CompilerPackages, ToolchainProvider
from gpuwheel.toolchains.trampolines import write_trampoline

# An extension shares PyTorch's C++ runtime, which is the user's. A newer gcc needs a newer one.
_GCC_FOR_TORCH = 11
# The major versions that conda-forge has. Its older gcc lacks the packages `gcc` and `gxx`.
_KNOWN_MAJORS = {"gcc": range(8, 17), "clang": range(9, 23)}
# In a cross build, these packages would compile for the host.
_COMPILERS_FOR_THE_HOST = re.compile(
    r"rust|go(-(no)?cgo)?|gfortran|flang|bazel|compilers|\w+-compiler"
)


class CondaHostCompilers(ToolchainProvider):
    """The base of providers whose gcc or clang is conda-forge's, wherever the toolkit is from."""

    def why_locking_would_fail(self, cell: Cell, request: ToolchainRequest) -> str | None:
        compiler = cell.compiler
        if request.on_windows_host or not (compiler and compiler.version):
            return None
        majors = _KNOWN_MAJORS.get(compiler.family)
        if not majors or compiler.version.major in majors:
            return None
        return (
            f"conda-forge has no {compiler}, as far as gpuwheel knows. Name a `compiler` from "
            f"{compiler.family} {majors[0]} to {majors[-1]}."
        )

    def host_compiler_specs(self, order: CompilerOrder) -> list[str]:
        """Ask for the compiler that the cell names, or else the newest that its toolkit accepts."""
        if order.on_windows_host:
            return []  # The compiler there is Visual Studio's.
        cell = order.cell
        bounds = {}
        if cell.version:
            for family, newest in order.toolkit.newest_host_compilers(cell.version).items():
                bounds[family] = f" <{newest + 1}"
        if order.with_torch:
            bounds["gcc"] = f" {_GCC_FOR_TORCH}.*"
        if cell.compiler and cell.compiler.version:
            bounds[cell.compiler.family] = f" {cell.compiler.version}.*"

        # gcc is needed in any case, since clang takes its C++ library from it.
        target = LINUX_PLATFORMS[order.cross_arch] if order.cross_arch else order.platform
        gcc_bound = bounds.get("gcc", "")
        if order.cross_arch:
            # The host's gcc is for the programs that a project builds only to run them.
            specs = [f"gxx_{target}{gcc_bound}", f"gxx_{order.platform}{gcc_bound}"]
        else:
            specs = ["binutils", *(name + gcc_bound for name in (f"gxx_{target}", "gcc", "gxx"))]
        if cell.compiler and cell.compiler.family == "clang":
            specs.append(f"clangxx_{target}{bounds.get('clang', '')}")
        return specs

    def toolkit_programs(self, tree: ToolchainTree) -> Path | None:
        return tree.toolkit_home / "bin" if tree.request.toolkit_version else None

    def variables(self, tree: ToolchainTree) -> dict[str, str]:
        """Name the host compiler and the toolkit.

        conda's own activation scripts are not used. They add flags that projects don't expect, such
        as -march and absolute RPATHs.
        """
        cc, cxx = ("clang", "clang++") if self._has_clang(tree) else ("gcc", "g++")
        variables = {
            "CC": str(tree.prefix / f"bin/{tree.triple}-{cc}"),
            "CXX": str(tree.prefix / f"bin/{tree.triple}-{cxx}"),
        }
        if link_flags := self.link_flags(tree):
            variables["LDFLAGS"] = " ".join(link_flags)
        home = tree.toolkit_home
        return variables | tree.toolkit.variables(home, home / "bin", variables["CXX"])

    def link_flags(self, tree: ToolchainTree) -> list[str]:
        """Link in gcc's runtime libraries, since a new gcc's are newer than manylinux allows."""
        if tree.request.has_torch or tree.request.windows_cross:
            return []
        return [f"-L{tree.home}/static", "-static-libgcc", "-Wl,--exclude-libs,libstdc++.a"]

    def locked_compiler(self, tree: ToolchainTree) -> str:
        family, package = ("clang", "clangxx") if self._has_clang(tree) else ("gcc", "gxx")
        version = tree.locked.conda_versions()[f"{package}_{tree.request.target_platform}"]
        return f"{family} {version}"

    def locked_glibc(self, tree: ToolchainTree) -> str:
        return tree.request.glibc

    def _has_clang(self, tree: ToolchainTree) -> bool:
        return f"clangxx_{tree.request.target_platform}" in tree.locked.conda_versions()


class CondaProvider(CondaHostCompilers):
    """The provider whose toolkit comes out of the same solve as the rest of the toolchain."""

    name = "conda"
    traits = ToolchainTraits(
        must_be_probed=False,
        earns_platform_tag=False,
        lendable=True,
        has_trampoline=True,
        has_bare_runtime=True,
        cross_builds_for_windows=True,
    )

    def why_cannot_serve(self, cell: Cell) -> str | None:
        return backends.get(cell.backend).toolkit.why_not_from_conda(cell.toolkit)

    def why_locking_would_fail(self, cell: Cell, request: ToolchainRequest) -> str | None:
        problem = super().why_locking_would_fail(cell, request)
        if problem or not cell.toolkit:
            return problem
        toolkit = backends.get(cell.backend).toolkit
        problem = toolkit.why_not_with_libraries(
            cell.toolkit, cell.build_libraries, on_windows_host=request.on_windows_host
        )
        if problem or request.on_windows_host:
            return problem
        return toolkit.why_not_with_glibc(cell.toolkit, request.specs, request.host_glibc)

    def why_cannot_cross_build(self, cell: Cell, libraries: Sequence[str]) -> str | None:
        packages = [re.split(r"[^\w.-]", spec)[0] for spec in cell.settings.conda]
        compilers = [name for name in packages if _COMPILERS_FOR_THE_HOST.fullmatch(name)]
        if compilers:
            return f"A cross build has only gcc and clang, and `conda` names {compilers[0]}."
        if not cell.toolkit:
            return None
        return backends.get(cell.backend).toolkit.why_not_cross(cell.toolkit, libraries, packages)

    def packages(self, order: CompilerOrder) -> CompilerPackages:
        version = order.cell.toolkit
        compilers = self.host_compiler_specs(order)
        if not version:
            return CompilerPackages(specs=tuple(compilers))
        toolkit = order.toolkit
        libraries = order.libraries
        wheels = {}
        if order.cross_arch:
            # Mirrors of conda-forge often lack the toolkit for Arm, and PyPI has its libraries.
            wheels = toolkit.cross_wheels(version, libraries)
            libraries = tuple(name for name in libraries if name not in wheels)
        specs = toolkit.conda_specs(version, libraries, on_windows_host=order.on_windows_host)
        return CompilerPackages(
            specs=(*specs, *compilers),
            release=toolkit.conda_release(version),
            target_wheels=tuple(wheels.values()),
        )

    def lock_terms(self) -> tuple[str, ...]:
        return ()  # An entry that names no kind is conda's.

    def arrange(self, tree: ToolchainTree) -> None:
        """Give the toolkit its vendor's layout by links, since conda spreads it over its prefix.

        The compiler there is a file and its directory is real. So a project that goes two levels up
        from the compiler finds the toolkit, whether or not it resolves links first.
        """
        toolkit = tree.toolkit
        links = toolkit.conda_layout(tree.request.target_arch)
        if not links:
            return
        prefix = tree.on_disk(tree.prefix)
        home = tree.on_disk(tree.toolkit_home)
        links |= {path: path for path in _toolkit_programs(prefix, toolkit)}
        for name, path_in_prefix in links.items():
            link = home / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(prefix / path_in_prefix, link.parent))

        for pattern, directory in toolkit.conda_guests(tree.request.target_arch).items():
            for path in prefix.glob(pattern):
                link = prefix / directory / path.name
                if not link.exists():
                    link.symlink_to(os.path.relpath(path, link.parent))

        compiler = f"bin/{toolkit.compiler_name}"
        other_ways = [
            prefix / path for path in toolkit.conda_compiler_links(tree.request.target_arch)
        ]
        for path in (home / compiler, *other_ways):
            if path.parent.is_dir():
                write_trampoline(path, tree.prefix / compiler)

    def windows_toolkit_home(self, tree: ToolchainTree) -> Path:
        return tree.prefix / "Library"


def _toolkit_programs(prefix: Path, toolkit: ToolkitSetup) -> set[str]:
    """Return what the toolkit's packages have put into bin/, by conda's own records."""
    programs = set()
    for record in prefix.glob("conda-meta/*.json"):
        if toolkit.owns_conda_package(record.name):
            for file in json.loads(record.read_bytes())["files"]:
                directory, _, name = file.partition("/")
                if directory == "bin":
                    programs.add(f"bin/{name.partition('/')[0]}")
    return programs


PROVIDER = CondaProvider()
