"""Find out everything that can be known of a matrix's cells before they are built.

The rules here hold for every back end. What one vendor's toolkit accepts is in that back end's
`rules` part.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpuwheel import backends
from gpuwheel.backends import compatibility, pytorch
from gpuwheel.backends.base.backend import Backend
from gpuwheel.backends.base.rules import KernelLibraryUse, target_unsupported
from gpuwheel.backends.base.targets import chips_of
from gpuwheel.checks import coverage
from gpuwheel.checks.coverage import GpuCoverage
from gpuwheel.checks.cpu_flags import check_cpu_flags
from gpuwheel.checks.plan_names import check_file_names
from gpuwheel.checks.plan_toolchains import check_toolchains
from gpuwheel.checks.torch_pins import check_beside_torch
from gpuwheel.checks.torch_versions import check_planned_versions
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.toolchains.request import debian_suite_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CellPlan:
    """A cell, and how its targets will serve each GPU that it promises."""

    cell: Cell
    coverages: tuple[GpuCoverage, ...]


@dataclass(frozen=True)
class MatrixPlan:
    cells: list[CellPlan]
    findings: list[Finding]
    """Those about the matrix as a whole and about these cells, after waivers."""


def plan_matrix(matrix: Matrix, cells: Iterable[Cell], *, for_build: bool = False) -> MatrixPlan:
    """Check some or all of a matrix's cells, without compiling or downloading anything.

    With `for_build` the cells are about to be built. That makes one warning an error, and leaves
    it to the build to report on their toolchains and file names.
    """
    cells = list(cells)
    cell_plans = []
    findings = list(matrix.findings)
    for cell in cells:
        coverages = tuple(
            coverage.coverage_of(gpu, cell.targets, cell.version, cell.os) for gpu in cell.gpus
        )
        cell_plans.append(CellPlan(cell, coverages))
        cpu_findings = check_cpu_flags(cell, is_building=for_build)
        for finding in [*_check_cell(cell, coverages), *cpu_findings]:
            findings.append(replace(finding, cell=cell.id, where=cell.where))
    if not for_build:
        findings += foresee_build(matrix, cells)
    logger.debug(
        "Planned %d of the %d cells of %s", len(cell_plans), len(matrix.cells), matrix.path
    )
    return MatrixPlan(cell_plans, matrix.waive(findings))


def foresee_build(matrix: Matrix, cells: Sequence[Cell]) -> list[Finding]:
    """Return warnings and notes for what `lock`, `build` or `gate` would meet, before waivers."""
    return [*check_toolchains(matrix, cells), *check_file_names(matrix, cells)]


def _check_cell(cell: Cell, coverages: tuple[GpuCoverage, ...]) -> Iterator[Finding]:
    """Apply every rule to one cell: first whether it can be compiled, then where it will run."""
    backend = backends.get(cell.backend)
    yield from _check_toolkit_is_tabled(cell, backend)
    yield from _check_torch(cell)
    yield from _check_torch_build(cell, backend)
    yield from _check_torch_pins(cell, backend)
    yield from check_planned_versions(cell)
    yield from _check_targets(cell, backend)
    yield from _check_compiler(cell, backend)
    yield from _check_glibc(cell, backend)

    for gpu_coverage in coverages:
        if gpu_coverage.choice.image is None:
            gpu = gpu_coverage.gpu
            reason = compatibility.why_nothing_runs(gpu.chip, cell.targets)
            yield coverage.gpu_uncovered(gpu, reason, firm=gpu_coverage.choice.firm)
    yield from _check_test_gpus(cell)
    yield from coverage.driver_too_old(coverages, cell.driver)
    for op in cell.ops:
        yield from coverage.op_unavailable(op, coverages)
    use = KernelLibraryUse(
        lt=cell.lt,
        gpus=cell.gpus,
        toolkit=cell.toolkit,
        os=cell.os,
        is_debians=debian_suite_of(cell) is not None,
        available_libraries=cell.build_libraries,
        listed_libraries=cell.listed_libraries,
    )
    yield from backend.rules.kernel_library_findings(use)


def _check_toolkit_is_tabled(cell: Cell, backend: Backend) -> Iterator[Finding]:
    tabled_versions = backend.rules.tabled_versions()
    if cell.version is None or tabled_versions is None:
        return
    oldest, newest = tabled_versions
    if not oldest <= cell.version <= newest:
        yield Finding(
            "warning",
            "toolkit-unknown",
            f"{backend.title} {cell.version} is outside gpuwheel's tables ({oldest} to {newest}), "
            "so only the build will show whether it accepts these targets and this compiler.",
        )


def _check_torch(cell: Cell) -> Iterator[Finding]:
    if cell.torch_conflict:
        yield Finding("error", "torch-unsupported", f"{cell.torch_conflict}.")
    elif cell.torch and not pytorch.release_of(cell.torch):
        yield Finding(
            "warning",
            "toolkit-unknown",
            f"PyTorch {cell.torch} is outside gpuwheel's tables, so it will be taken from "
            "PyTorch's own index for exactly this toolkit version.",
        )


def _check_torch_build(cell: Cell, backend: Backend) -> Iterator[Finding]:
    """Say so if PyTorch has no build for the cell's toolkit, and which one takes its place."""
    release = pytorch.release_of(cell.torch)
    if not (release and cell.version) or cell.torch_conflict:
        return
    builds = release.builds(cell.backend, cell.os, cell.arch)
    used = pytorch.build_for(release.version, cell.os, cell.arch, cell.backend, cell.version)
    if used.release == cell.version:
        index = pytorch.index_for(release.version, cell.os, cell.arch, cell.backend, cell.version)
        if index and not release.firm:
            message = (
                f"gpuwheel knows the builds of PyTorch {release.version} only second-hand, so only "
                f"locking will show whether it has one for {backend.title} {cell.version}."
            )
            yield Finding("note" if used in builds else "warning", "torch-build-absent", message)
        return

    nearest = release.nearest_build(cell.backend, cell.version, cell.os, cell.arch)
    abis = {
        pytorch.uses_cxx11_abi(release.version, cell.os, cell.arch, cell.backend, build)
        for build in (used, nearest or used)
    }
    if len(abis) > 1:
        message = (
            f"PyTorch {release.version} has no build for {backend.title} {cell.version}. The wheel "
            f"is built against its {backend.label(used)} build, and will not load with its "
            f"{backend.label(nearest)} build, which has another C++ string ABI. Use "
            f"{backend.title} {used} or {nearest}."
        )
        yield Finding("warning", "torch-build-wrong", message)
    else:
        message = (
            f"PyTorch {release.version} has no build for {backend.title} {cell.version} on "
            f"{pytorch.platform_title(cell.os, cell.arch)}, so the wheel is built against its "
            f"{backend.label(used)} build. It has builds for {backend.title} {comma_list(builds)}."
        )
        yield Finding("warning", "torch-build-absent", message)


def _check_torch_pins(cell: Cell, backend: Backend) -> Iterator[Finding]:
    """Check what is known already of the wheel's requirements. The audit checks the rest."""
    if cell.torch and cell.version:
        uses = backend.build.foreseen_uses(cell.version, cell.listed_libraries)
        yield from check_beside_torch(cell, cell.torch, cell.settings.requires or (), uses)


def _check_glibc(cell: Cell, backend: Backend) -> Iterator[Finding]:
    if not (cell.toolchain and cell.version):
        return
    # The toolchains are slow to import, and most cells name none.
    from gpuwheel.toolchains.expected_glibc import expected_glibc

    glibc = expected_glibc(cell)
    problem = backend.rules.glibc_problem(glibc, cell.version) if glibc else None
    if problem:
        yield Finding("warning", "glibc-unsupported", problem)


def _check_targets(cell: Cell, backend: Backend) -> Iterator[Finding]:
    if cell.unspellable:
        yield target_unsupported(cell.unspellable)
    if cell.version is None:
        return
    own_targets = []
    for target in cell.targets:
        if target.backend == backend.name:
            own_targets.append(target)
        else:
            yield target_unsupported(f"{target} is not a {backend.title} target.")
    yield from backend.rules.unsupported_targets(own_targets, cell.version)
    yield from backend.rules.conflicting_targets(own_targets)


def _check_compiler(cell: Cell, backend: Backend) -> Iterator[Finding]:
    compiler = cell.compiler
    if compiler is None:
        return
    problem = None
    if compiler.family == "msvc" and cell.os != "windows":
        problem = f"{compiler} does not build for Linux. Use gcc or clang."
    elif compiler.family == "gcc" and cell.os == "windows" and backend.has_gpu:
        problem = f"{backend.title} does not work with {compiler} on Windows. Use msvc."
    elif cell.version:
        problem = backend.rules.compiler_problem(compiler, cell.version)
    if problem:
        yield Finding("error", "compiler-unsupported", problem)


def _check_test_gpus(cell: Cell) -> Iterator[Finding]:
    """Report GPUs under `test-on` on which nothing runs. Promised ones are reported as such."""
    if isinstance(cell.test_on, str):  # A keyword, and not a list of GPUs.
        return
    unserved = []
    for gpu in cell.test_on:
        if gpu not in cell.gpus and not compatibility.choose_image(gpu.chip, cell.targets).image:
            unserved.append(gpu)
    if unserved:
        message = f"`test-on` asks for {comma_list(unserved)}, where none of the targets runs."
        yield Finding("error", "gpu-uncovered", message, gpus=chips_of(unserved))
