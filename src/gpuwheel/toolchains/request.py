"""Work out what a cell needs of a toolchain, before any version is chosen."""

import platform as this_machine
import sys
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import Requirement

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Arch
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.schema import Settings
from gpuwheel.matrix.torch_axis import IndexedTorch, Nightly
from gpuwheel.project.metadata import WITHOUT_PYTHON, BuildMetadata
from gpuwheel.toolchains import conda, providers, windows_cross, windows_host
from gpuwheel.toolchains.linux_cross.packages import CrossPackages
from gpuwheel.toolchains.model import (
    ANY_MSVC,
    CROSS_HOST_GLIBC,
    LINUX_PLATFORMS,
    SYSROOT_MINORS,
    WINDOWS_PLATFORM,
    ToolchainRequest,
    names_torch,
)
from gpuwheel.toolchains.providers.base import CompilerOrder, ToolchainProvider

# A build on Linux has none of the host's directories on its PATH, so these are all its programs.
_LINUX_BUILD_TOOLS = (
    "auditwheel",
    "bash",
    "cmake",
    "coreutils",
    "diffutils",
    "findutils",
    "gawk",
    "git",
    "grep",
    "gzip",
    "make",
    "ninja",
    "patch",
    "patchelf",
    "pkg-config",
    "sed",
    "tar",
    "which",
)
# For a wheel that is tied to no version of Python, in order of preference.
_DEFAULT_PYTHONS = ("3.12", "3.13", "3.14", "3.11", "3.10", "3.9")


class ToolchainChoice(NamedTuple):
    """A cell's `toolchain`, split at the colon."""

    kind: str
    argument: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.argument}" if self.argument else self.kind

    @property
    def provider(self) -> ToolchainProvider:
        return providers.get(self.kind)


def toolchain_of(cell: Cell) -> ToolchainChoice:
    """Return the toolchain that a cell names, or else its back end's default."""
    toolkit = backends.get(cell.backend).toolkit
    text = cell.toolchain or toolkit.default_toolchain(cell.os, cell.toolkit)
    kind, _, argument = text.partition(":")
    return ToolchainChoice(kind, argument)


def debian_suite_of(cell: Cell) -> str | None:
    """Return the Debian suite that a cell's compilers come from, if they are Debian's."""
    choice = toolchain_of(cell)
    return choice.provider.debian_suite(choice.argument)


def why_no_toolchain(cell: Cell) -> str | None:
    """Explain, in whole sentences, why gpuwheel has no toolchain for a cell on any host.

    This looks at nothing but the cell.
    """
    provider = toolchain_of(cell).provider
    if cell.os == "windows" and cell.arch != "x86_64":
        return "gpuwheel has no toolchain for Windows on Arm."
    if cell.os == "windows" and provider.traits.has_own_system:
        usable = [other.name for other in providers.every() if not other.traits.has_own_system]
        return (
            f"The toolchain `{provider.name}` is for Linux and cannot build for Windows. "
            f"Use one of: {', '.join(usable)}."
        )
    refusal = provider.why_cannot_serve(cell)
    if refusal:
        return refusal
    if cell.torch_conflict:
        return f"It needs a PyTorch that does not exist: {cell.torch_conflict}."
    return None


def needs_windows_host(cell: Cell) -> bool:
    """Say whether a cell is built on a Windows host, and not cross-built on Linux.

    When gpuwheel runs on Windows, that is so even for a cell that allows a cross build.
    """
    return cell.os == "windows" and (sys.platform == "win32" or not _can_cross_build(cell))


def _can_cross_build(cell: Cell) -> bool:
    if cell.os != "windows" or not cell.settings.cross:
        return False
    return toolchain_of(cell).provider.traits.cross_builds_for_windows


def why_no_arm_cross_build(cell: Cell) -> str | None:
    """Explain, in a sentence, why an x86_64 host cannot build a cell for Linux on Arm."""
    return toolchain_of(cell).provider.why_cannot_cross_build(cell, cell.build_libraries)


def can_cross_build_for_arm(cell: Cell) -> bool:
    """Say whether a cell is for Linux on Arm, and an x86_64 host can build it too."""
    return (cell.os, cell.arch) == ("linux", "aarch64") and not why_no_arm_cross_build(cell)


def accepted_msvc(cell: Cell) -> range:
    """Return the values of _MSC_VER that suit a cell: the one that it names, or its toolkit's."""
    if cell.compiler and cell.compiler.msc_ver:
        return range(cell.compiler.msc_ver, cell.compiler.msc_ver + 1)
    if cell.version:
        return backends.get(cell.backend).toolkit.accepted_msvc(cell.version) or ANY_MSVC
    return ANY_MSVC


def request_for(cell: Cell, project: BuildMetadata, host: Arch | None = None) -> ToolchainRequest:
    """Put together what a cell needs: its provider's compilers, Python, and the build tools.

    `host` is the processor of the machine that builds an Arm cell, if both kinds can. By default it
    is this machine's.
    """
    if cell.settings.artifact == "archive":
        project = WITHOUT_PYTHON
    choice = toolchain_of(cell)
    on_windows_host = needs_windows_host(cell)
    is_windows_cross = cell.os == "windows" and not on_windows_host
    if not can_cross_build_for_arm(cell):
        host = cell.arch
    elif not host:
        host = "aarch64" if this_machine.machine() == "aarch64" else "x86_64"
    cross_arch = None if host == cell.arch else cell.arch
    platform = WINDOWS_PLATFORM if on_windows_host else LINUX_PLATFORMS[host]
    glibc = _sysroot_glibc(cell)
    python = _python_version(cell, project)

    requirements = _project_requirements(cell, project)
    with_torch = names_torch(requirements)
    libraries = set(cell.build_libraries)
    if with_torch:
        libraries.update(pytorch.TOOLKIT_LIBRARIES)
    order = CompilerOrder(
        cell=cell,
        argument=choice.argument,
        platform=platform,
        cross_arch=cross_arch,
        libraries=tuple(sorted(libraries)),
        with_torch=with_torch,
    )
    compilers = choice.provider.packages(order)
    requirements += [Requirement(text) for text in compilers.requirements]

    specs = [*compilers.specs, *cell.settings.conda]
    sections = list(compilers.sections)
    traits = choice.provider.traits
    if is_windows_cross:
        specs += windows_cross.CONDA_SPECS
        sections.append(windows_cross.WINE_HEADERS)
    if on_windows_host:
        specs += conda.python_specs(python)
        requirements += [Requirement(text) for text in windows_host.BUILD_TOOLS]
        # A Windows host has no container or sandbox that could hide its compilers.
        traits = replace(traits, needs_this_host=False)
    else:
        specs.append(conda.sysroot_spec(LINUX_PLATFORMS[cell.arch], glibc))
        specs += conda.python_specs(python)
        specs += _LINUX_BUILD_TOOLS
    if cross_arch:
        specs.append(conda.sysroot_spec(platform, CROSS_HOST_GLIBC))
        for_target = CrossPackages(
            target=cross_arch,
            glibc=glibc,
            python=python,
            project_specs=tuple(cell.settings.conda),
            toolkit_wheels=compilers.target_wheels,
        )
        sections.append(for_target)
    _refuse_urls(requirements)

    name = f"{cell.backend}{cell.toolkit or ''}"
    if cell.os == "windows":
        name += "-windows"
    elif cross_arch:
        name += f"-{cross_arch}"
    return ToolchainRequest(
        name=name,
        kind=choice.kind,
        traits=traits,
        backend=cell.backend,
        toolkit_version=cell.version,
        platform=platform,
        glibc=glibc,
        python=python,
        specs=tuple(specs),
        release=compilers.release,
        requirements=tuple(sorted({"build", "pip", *map(str, requirements)})),
        indexes=cell.settings.index,
        torch_index=torch_index_of(cell),
        nightly=cell.nightly,
        uses_images_torch=cell.uses_images_torch,
        sections=tuple(sections),
        kind_terms=choice.provider.lock_terms(),
        windows_cross=is_windows_cross,
        cross_arch=cross_arch,
        either_host=_can_cross_build(cell) or can_cross_build_for_arm(cell),
        msvc=accepted_msvc(cell),
    )


def manylinux_of(cell: Cell) -> str:
    """Return the manylinux policy that a cell is built for, as in "manylinux_2_28".

    A wheel with the plain tag "linux" is built and repaired by the default policy.
    """
    if cell.settings.platform == "linux":
        return str(Settings.model_fields["platform"].default)
    return cell.settings.platform


def torch_index_of(cell: Cell) -> str:
    """Name PyTorch's own index that a cell needs, if any.

    An `index` in the matrix replaces it only by having a PyTorch, which locking finds out.
    """
    return index_with(cell.torch or cell.nightly, cell, cell.python)


def index_with(torch: IndexedTorch | None, cell: Cell, python: str | None) -> str:
    """Name PyTorch's own index that has this version for a cell's platform and toolkit, if any."""
    if torch is None:
        return ""
    if isinstance(torch, Nightly):
        return pytorch.nightly_index_for(cell.backend, cell.version)
    return pytorch.index_for(torch, cell.os, cell.arch, cell.backend, cell.version, python)


def _sysroot_glibc(cell: Cell) -> str:
    """Choose the newest glibc that conda-forge has a sysroot for and the cell's policy allows."""
    allowed_minor = int(manylinux_of(cell).rpartition("_")[2])
    usable = [minor for minor in SYSROOT_MINORS if minor <= allowed_minor]
    return f"2.{max(usable, default=SYSROOT_MINORS[0])}"


def _python_version(cell: Cell, project: BuildMetadata) -> str:
    """Choose the cell's own Python, or else the first default that the project allows."""
    for python in [cell.python] if cell.python else _DEFAULT_PYTHONS:
        series = python.removesuffix("t")
        # A bound may lie within a series, as ">=3.9.2" does, so both of its ends are tried.
        if f"{series}.0" in project.requires_python or f"{series}.99" in project.requires_python:
            return python
    raise InputError(
        f"the project requires Python {project.requires_python}, "
        f"which rules out {cell.python or 'every default'} for {cell.id}",
        tip="Set `python` in the [[build]] block.",
        where=cell.where,
    )


def _project_requirements(cell: Cell, project: BuildMetadata) -> list[Requirement]:
    """List the build requirements of pyproject.toml and the matrix, and the cell's PyTorch."""
    texts = list(cell.settings.build_requires)
    if cell.torch:
        texts += [pytorch.exact_requirement(cell.torch), "numpy"]
    elif cell.nightly:
        texts += ["torch", "numpy"]
    elif cell.uses_images_torch:
        texts.append("torch")  # Another NumPy could hide the one that this PyTorch is built for.
    return [*project.build_requires, *(Requirement(text) for text in texts)]


def _refuse_urls(requirements: list[Requirement]) -> None:
    """Refuse a requirement that is a URL, since the lock holds none."""
    by_url = [requirement for requirement in requirements if requirement.url]
    if by_url:
        raise InputError(
            f"the build requirement '{by_url[0]}' cannot be locked",
            tip="Publish it on an index, or install it with `setup` under [project].",
        )
