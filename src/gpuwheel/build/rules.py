"""The checks that a run makes before and after it builds, beyond those of `plan` and the audit."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.requirements import Requirement

from gpuwheel.build.compile_cache.stores import ObjectStore
from gpuwheel.build.results import CellResult
from gpuwheel.checks.old_name import check_old_name
from gpuwheel.checks.plan_toolchains import check_pytorch_can_spell_targets
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import first_few
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.declared_wheel import read_declared_wheel
from gpuwheel.project.history import empty_submodules
from gpuwheel.project.metadata import read_metadata
from gpuwheel.toolchains.free_threading import check_locked_wheels
from gpuwheel.toolchains.locking import Lock
from gpuwheel.toolchains.model import ToolchainRequest, names_torch


def check_lock(lock: Lock, requests: Mapping[str, ToolchainRequest]) -> Iterator[Finding]:
    """Warn of each cell whose entry in the lock is current, yet cannot be installed."""
    for cell_id, request in requests.items():
        if locked := lock.find(request):
            yield from check_locked_wheels(cell_id, locked, request)


def check_projects(matrix: Matrix, cells: Iterable[Cell]) -> Iterator[Finding]:
    """Check each cell against its project's files and its repository."""
    # Asking git is slow, and most cells share one project.
    empty_submodules_of = functools.cache(empty_submodules)
    for cell in cells:
        project = matrix.project_dir(cell)
        declared_requirements = read_metadata(project).build_requires
        if empty := empty_submodules_of(matrix.source_root(cell)):
            message = (
                f"Nothing is checked out in {first_few(empty)}. Run `git submodule update --init`."
            )
            yield Finding("warning", "submodule-empty", message, cell.id)
        if matrix.bundle and matrix.builds_archive(cell):
            message = "A bundle joins wheels, and this cell gives an archive. Remove [bundle]."
            yield Finding("error", "bundle-conflict", message, cell.id)
        if _builds_with_pytorch(cell, declared_requirements):
            yield from check_pytorch_can_spell_targets(cell, "error")


def _builds_with_pytorch(cell: Cell, declared_requirements: Iterable[Requirement]) -> bool:
    added_requirements = [Requirement(text) for text in cell.settings.build_requires]
    return bool(cell.torch_choice) or names_torch([*declared_requirements, *added_requirements])


def check_wheel_names(results: Iterable[CellResult]) -> Iterator[Finding]:
    """Report wheels that share a name, or that suit one Python though the matrix names none."""
    first_cell_by_name: dict[str, Cell] = {}
    for result in results:
        if not result.wheel:
            continue
        cell = result.cell
        name = result.wheel.name
        first = first_cell_by_name.setdefault(name, cell)
        if first is not cell:
            message = f"{first.id} also gave {name}, and an index can hold only one of the two."
            yield Finding("warning", "wheel-name-shared", message, cell.id)

        abi = WheelName.parse(name).abi if name.endswith(".whl") else ""
        if not cell.python and abi.startswith("cp3"):
            python = f"3.{abi.removeprefix('cp3')}"
            message = f"The wheel installs only on Python {python}. List more under `python`."
            yield Finding("note", "python-tied", message, cell.id)


def check_renamed_wheels(matrix: Matrix, results: Iterable[CellResult]) -> Iterator[Finding]:
    """Warn of code that needs the old name. That may be why a wheel has failed its load."""
    for result in results:
        wheel = result.wheel or result.rejected
        if result.cell.settings.name and wheel and wheel.suffix == ".whl":
            declared = read_declared_wheel(matrix.project_dir(result.cell))
            yield from check_old_name(wheel, result.cell.id, declared.name)


def check_anything_was_buildable(results: Sequence[CellResult]) -> Iterator[Finding]:
    """Warn of a run that succeeds only because this host had to skip every cell."""
    if all(result.status == "not-buildable" for result in results):
        yield Finding("warning", "not-buildable", "This host built no cell.")


def check_shared_cache(store: ObjectStore) -> Iterator[Finding]:
    """Warn if the run had to give up on the compile cache that machines share."""
    if not store.shared:
        return
    for action, cause in store.shared.problems.items():
        message = f"Cannot {action} the shared compile cache: {cause}"
        yield Finding("warning", "cache-unreachable", message)
