"""Work out what a built wheel must require, from what its files really use."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version as PackageVersion

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.backends.base.build import VendorWheel
from gpuwheel.binaries.artifact import read_artifact
from gpuwheel.binaries.facts import Library
from gpuwheel.checks import library_use
from gpuwheel.core.versions import Version
from gpuwheel.matrix.cell import Cell

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class WheelNeeds:
    """What a wheel needs of other packages."""

    requirements: list[str]
    """What to add to its metadata, unless the project requires the same package itself."""
    floors: list[str]
    """What to add in any case, since the wheel does not load with less."""
    library_directories: list[str]
    """Where the vendor's libraries are installed, relative to site-packages."""


def needs_of(tree: Path, cell: Cell, built_with_torch: Version | str | None) -> WheelNeeds:
    """Read an unpacked wheel. The matrix's `requires` replaces the vendor's wheels."""
    libraries = read_artifact(tree).host_libraries
    vendor_wheels = _vendor_wheels(tree, libraries, cell)
    # An image that has PyTorch has the toolkit too, and a second copy could clash with that.
    if cell.settings.requires is None and not cell.uses_images_torch:
        requirements = [wheel.requirement for wheel in vendor_wheels if not wheel.has_floor]
        floors = [wheel.requirement for wheel in vendor_wheels if wheel.has_floor]
    else:
        requirements = list(cell.settings.requires or ())
        floors = []

    built_with = built_with_torch or cell.torch
    if built_with:
        requirements += _pytorch_requirements(cell, PackageVersion(str(built_with)), libraries)

    directories = [path for wheel in vendor_wheels for path in wheel.library_directories]
    return WheelNeeds(requirements=requirements, floors=floors, library_directories=directories)


def _pytorch_requirements(
    cell: Cell, built_with: PackageVersion, libraries: Sequence[Library]
) -> list[str]:
    """Require every PyTorch that the wheel can work with, and no other."""
    release = Version(f"{built_with.major}.{built_with.minor}")
    uses_cxx_interface = _uses_pytorchs_cxx_interface(libraries)
    if not (cell.torch_choice or uses_cxx_interface):
        return []
    if cell.test_torch and not uses_cxx_interface:
        return [f"torch>={cell.oldest_tested_torch or built_with.public}"]
    if cell.uses_images_torch:
        return [f"torch=={built_with}"]  # Its local version is what tells one image from the next.
    if cell.nightly:
        return [f"torch=={built_with.public}"]
    return [pytorch.requirement(cell.torch or release)]


def _vendor_wheels(tree: Path, libraries: Sequence[Library], cell: Cell) -> list[VendorWheel]:
    """Ask the back end for the wheels of the libraries that are linked, opened or listed."""
    if not cell.version:
        return []
    wheels = backends.get(cell.backend).build.vendor_wheels(
        cell.version,
        named=cell.listed_libraries,
        linked=library_use.linked_libraries(libraries),
        opened=sorted(library_use.opened_libraries(tree, libraries, cell.os)),
        os=cell.os,
    )
    logger.debug("%s uses %s", cell.id, [wheel.requirement for wheel in wheels])
    return wheels


def _uses_pytorchs_cxx_interface(libraries: Sequence[Library]) -> bool:
    imports = (symbol for library in libraries for symbol in library.imports)
    return any(pytorch.is_cxx_symbol(symbol.name) for symbol in imports if not symbol.is_weak)
