"""The toolchains of a cell that more than one kind of host can build.

A Windows cell that allows a cross build has one toolchain for Linux and another for Windows. A
Linux host locks both, so that `--locked` holds on a Windows runner that has never locked anything.
A cell for Linux on Arm has two as well, between which `arm_hosts` chooses.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpuwheel import backends
from gpuwheel.matrix.cell import Cell
from gpuwheel.project.metadata import BuildMetadata
from gpuwheel.toolchains import arm_hosts
from gpuwheel.toolchains.model import LockedToolchain, ToolchainRequest
from gpuwheel.toolchains.request import can_cross_build_for_arm, request_for


def request_here(
    cell: Cell, project: BuildMetadata, lock: Sequence[LockedToolchain]
) -> ToolchainRequest:
    """Return what a cell needs on this host."""
    if can_cross_build_for_arm(cell):
        return arm_hosts.requests_by_preference(cell, project, lock)[0]
    request = request_for(cell, project)
    if request.either_host and request.on_windows_host:
        return _request_on_windows(cell, project, lock)
    return request


def request_elsewhere(
    cell: Cell, project: BuildMetadata, lock: Sequence[LockedToolchain]
) -> ToolchainRequest | None:
    """Return what a cell needs on the other kind of host, if this host can lock that."""
    if can_cross_build_for_arm(cell):
        return arm_hosts.requests_by_preference(cell, project, lock)[1]
    if request_for(cell, project).windows_cross:
        return _request_on_windows(cell, project, lock)
    return None


def _request_on_windows(
    cell: Cell, project: BuildMetadata, lock: Sequence[LockedToolchain]
) -> ToolchainRequest:
    """Return what a Windows host needs for a cell that Linux can cross-build.

    The vendor's wheels are preferred, since a mirror of conda-forge often lacks the toolkit for
    Windows. A cell that is already locked with conda-forge's toolkit keeps that.
    """
    native = replace(cell, settings=cell.settings.model_copy(update={"cross": False}))
    request = request_for(native, project)
    is_locked = any(cell.id in entry.cells and entry.answers(request) for entry in lock)
    wheels = _toolkit_wheels(cell)
    if wheels and not is_locked:
        request = request_for(replace(native, toolchain=f"pip:{' '.join(wheels)}"), project)
    return replace(request, either_host=True)


def _toolkit_wheels(cell: Cell) -> list[str]:
    """List the wheels that can stand for the cell's toolkit, unless the matrix names its source.

    They lack most import libraries. So does a cross build, so only a cell that asks to link the Lt
    library would miss them.
    """
    if cell.toolchain or not cell.toolkit or cell.torch_choice or cell.lt == "link":
        return []
    return backends.get(cell.backend).toolkit.windows_wheels(cell.toolkit, cell.build_libraries)
