"""Resolve and download the wheels that a kit carries beside the one under test."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.backends import pytorch
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.matrix.torch_axis import IndexedTorch, Nightly, is_version_of
from gpuwheel.smoke.machines import large_packages
from gpuwheel.smoke.payload.environment import read_wheel_metadata
from gpuwheel.smoke.payload.machine import Machine, package_matches
from gpuwheel.smoke.resolutions import Resolutions
from gpuwheel.smoke.under_test import WheelUnderTest
from gpuwheel.toolchains import nightlies, pypi
from gpuwheel.toolchains.load_pins import is_tied_to_pytorch
from gpuwheel.toolchains.request import index_with

logger = logging.getLogger(__name__)

LeaveOut = Callable[[Requirement], bool]
"""Tells whether the test machine is taken to have a requirement, so that it need not travel."""

# The payload needs the first two. pytest needs the others on Python 3.10, and with them a kit runs
# there too, whichever Python it was packed for.
_ALWAYS_CARRIED = ("pip", "packaging", "exceptiongroup", "tomli")
# The platforms of test machines as the resolver names them, less the CPU architecture.
_RESOLVER_PLATFORMS = {"linux": "manylinux_2_28", "windows": "pc-windows-msvc"}


def leave_out_nothing(requirement: Requirement) -> bool:
    """Carry every requirement. This suits a kit for a machine that has only Python."""
    return False


def leave_out_large(requirement: Requirement) -> bool:
    """Count on the test machine for every large package. This suits a kit for an unknown one."""
    return package_matches(requirement.name, large_packages())


def leave_out_installed(versions: Mapping[str, str]) -> LeaveOut:
    """Count on the test machine for the packages that it has reported, in a fitting version."""

    def is_installed(requirement: Requirement) -> bool:
        version = versions.get(canonicalize_name(requirement.name))
        return version is not None and requirement.specifier.contains(version, prereleases=True)

    return is_installed


def leave_out_at(machine: Machine, under_test: WheelUnderTest) -> LeaveOut:
    """Count on a test machine for those of its packages that this run can use."""
    if under_test.needs_own_image:
        return leave_out_large
    if machine.other_python_for(under_test.job):
        return leave_out_nothing  # What it has reported belongs to another Python.
    versions = dict(machine.large_packages)
    if under_test.torch and not is_version_of(under_test.torch, versions.get("torch")):
        versions.pop("torch", None)
    return leave_out_installed(versions)


def download_requirements(
    under_test: WheelUnderTest, pythons: Iterable[str], leave_out: LeaveOut
) -> list[Path]:
    """Return wheels of all that the wheel, its tests and the payload require on these Pythons."""
    cell = under_test.cell
    dependencies = read_wheel_metadata(under_test.wheel).get("requires_dist", [])
    wanted = list(_ALWAYS_CARRIED)
    for text in [*dependencies, *under_test.test_requirements]:
        if leave_out(Requirement(text)):
            logger.debug("%s: leaving %s to the test machine", cell.id, text)
        else:
            wanted.append(text)

    torch = under_test.torch or cell.torch or under_test.own_nightly
    python = under_test.pair.python or cell.python
    indexes = pypi.Indexes(cell.settings.index, index_with(torch, cell, python))
    # Even where PyTorch stays behind, its version decides those of torchvision and the like.
    needs_torch = any(is_tied_to_pytorch(Requirement(text)) for text in wanted)
    if torch and needs_torch and (under_test.torch or cell.nightly):
        wanted.append(_requirement_for(torch, indexes))
    platform = f"{cell.arch}-{_RESOLVER_PLATFORMS[cell.os]}"
    resolutions = Resolutions(
        requirements=tuple(wanted),
        platform=platform,
        indexes=indexes,
        # A large package can come back as a dependency of a small one.
        is_needed=lambda file_name: not leave_out(Requirement(pypi.pin_of(file_name))),
    )
    try:
        files = {wheel.name: wheel for each in pythons for wheel in resolutions.wheels_for(each)}
    except GpuwheelError:
        if isinstance(torch, Nightly) and needs_torch:
            nightlies.requirement_for(torch, indexes)  # This says so if it has left its index.
        raise
    return list(files.values())


def _requirement_for(torch: IndexedTorch, indexes: pypi.Indexes) -> str:
    if isinstance(torch, Nightly):
        return f"torch=={torch}" if torch.release else nightlies.requirement_for(torch, indexes)
    return pytorch.exact_requirement(torch)
