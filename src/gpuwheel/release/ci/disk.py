"""Estimate how much disk the build of a cell takes on a runner that starts with an empty cache.

The estimate rests on the matrix and the project's pyproject.toml alone, so that every machine
writes the same pipeline. It cannot know the size of the project's own objects.
"""

from packaging.requirements import Requirement

from gpuwheel.backends import pytorch
from gpuwheel.core.errors import InputError
from gpuwheel.core.package_data import load_table
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.metadata import read_metadata
from gpuwheel.toolchains.model import names_torch
from gpuwheel.toolchains.request import toolchain_of

GIGABYTE = 1_000_000_000


def disk_needed(matrix: Matrix, cell: Cell) -> int:
    """Return the bytes that a cell's toolchain, its build and the load of its wheel take."""
    table = load_table(__package__, "disk")
    choice = toolchain_of(cell)
    gigabytes: float = table["tools"] + table["build"]
    if cell.keys["torch"] == "image":
        return int((gigabytes + table["pytorch-images"].get(cell.backend, 0)) * GIGABYTE)

    gigabytes += table["compilers"].get(cell.backend, {}).get(choice.kind, 0)
    sizes = table["libraries"].get(cell.backend, {})
    libraries = set(cell.build_libraries)
    if _builds_with_pytorch(matrix, cell):
        # The wheel is loaded with PyTorch's own copies of the libraries.
        libraries.update(pytorch.TOOLKIT_LIBRARIES)
        gigabytes += table["pytorch"].get(cell.backend, 0)
    else:
        # The wheel is loaded with the vendor's wheels of them.
        gigabytes += sum(sizes.get(name, 0) for name in sorted(libraries))
    traits = choice.provider.traits
    if traits.pinned and not traits.has_own_system:
        gigabytes += sum(sizes.get(name, 0) for name in sorted(libraries))
    return int(gigabytes * GIGABYTE)


def _builds_with_pytorch(matrix: Matrix, cell: Cell) -> bool:
    if cell.keys["torch"] or names_torch(map(Requirement, cell.settings.build_requires)):
        return True
    try:
        return names_torch(read_metadata(matrix.source_dir(cell)).build_requires)
    except InputError:
        return False  # `plan` reports a project that cannot be read.
