"""The steps of `gpuwheel recipe --build`: build, audit, smoke-test and gate a recipe's packages."""

import contextlib
import logging
import platform
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel._version import __version__
from gpuwheel.binaries.artifact import read_artifact
from gpuwheel.binaries.facts import ArtifactContents
from gpuwheel.build.diagnosis import diagnose
from gpuwheel.build.results import CellResult, record_failed_build
from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.findings import Finding
from gpuwheel.core.masking import mask_secrets
from gpuwheel.core.process import CommandError, Log
from gpuwheel.core.progress import Progress
from gpuwheel.distros.base import DistroRecipe, PackageBuild, RecipeFiles, mounts_toolkit
from gpuwheel.distros.container import BuildOutput, build_in_container
from gpuwheel.distros.systems import ImageUnavailableError, choose_base_image
from gpuwheel.distros.trial import try_packages
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.gate import Verdict, judge, open_checkout
from gpuwheel.runners.container import ContainerRunner, connect
from gpuwheel.smoke.run import DEFAULT_TIMEOUT, Smoke
from gpuwheel.toolchains import probe
from gpuwheel.toolchains.cells import requests_for
from gpuwheel.toolchains.locking import Lock
from gpuwheel.toolchains.toolchain import Toolchain
from gpuwheel.wheelhouse.admission import Candidate, admit
from gpuwheel.wheelhouse.build_systems import BuildSystem, report_foreign_system
from gpuwheel.wheelhouse.directories import CellDirectory, Wheelhouse
from gpuwheel.wheelhouse.provenance import package_provenance
from gpuwheel.wheelhouse.records import ArtifactKind, RecordedLoad, Stamp

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PackagingJob:
    """A rendered recipe to build, and where its results go."""

    matrix: Matrix
    recipe: DistroRecipe
    files: RecipeFiles
    wheelhouse: Wheelhouse
    """The distro's own directory within the wheelhouse."""
    progress: Progress


@dataclass(frozen=True)
class PackagingResult:
    """What became of a job."""

    cells: list[CellResult]
    findings: list[Finding]
    """Those of the builds, of the audits and of the smoke tests."""
    verdict: Verdict


def build_packages(job: PackagingJob, cells: tuple[Cell, ...], engine: str) -> PackagingResult:
    """Build and audit each cell's packages, smoke-test those that pass, and ask the gate."""
    with connect(engine) as runner:
        results = [_build_cell(job, cell, runner) for cell in cells]
    findings = [finding for result in results for finding in result.findings]
    built = [result.cell for result in results if result.wheel]
    if built:
        findings += _smoke_test(job, built, runner.name)
    with open_checkout(job.matrix, job.wheelhouse.path.parent) as checkout:
        verdict = judge(checkout, cells, job.wheelhouse)
    return PackagingResult(results, findings, verdict)


def _build_cell(job: PackagingJob, cell: Cell, runner: ContainerRunner) -> CellResult:
    """Build one cell. A failure becomes its result, so that the other cells are still built."""
    directory = job.wheelhouse.directory(cell.id)
    start = time.monotonic()
    job.progress.step(cell.id, f"building ({runner.name})")
    with directory.lock():
        try:
            result = _build_and_admit(job, cell, runner, directory)
        except ImageUnavailableError as error:
            finding = Finding("error", "image-unavailable", error.advice, cell.id)
            result = CellResult(cell, "not-buildable", reason=str(error), findings=(finding,))
        except GpuwheelError as error:
            result = record_failed_build(cell, directory, _explain_failure(error, directory.log))
    job.progress.done(cell.id, result.status)
    return replace(result, seconds=time.monotonic() - start)


def _build_and_admit(
    job: PackagingJob, cell: Cell, runner: ContainerRunner, directory: CellDirectory
) -> CellResult:
    """Take one cell from its image to the wheelhouse. The caller must hold the directory's lock."""
    with _cell_log(directory.log, cell, job.progress) as log, scratch_directory() as work:
        if cell.arch != platform.machine():
            message = f"a distro's package is never cross-built, and this is no {cell.arch} host"
            raise GpuwheelError(message)
        cuda = _install_toolkit(job.matrix, cell, log) if mounts_toolkit(cell) else None
        base = choose_base_image(job.recipe, cell, runner, log)
        build = PackageBuild(recipe=job.recipe, files=job.files, cell=cell, system=base.system)
        output = build_in_container(build, base=base, cuda=cuda, runner=runner, work=work, log=log)

        def load(
            contents: ArtifactContents, _audit_findings: Sequence[Finding]
        ) -> tuple[RecordedLoad, list[Finding]]:
            job.progress.step(cell.id, "installing")
            return try_packages(
                build, contents, container=output.container, runner=runner, work=work, log=log
            )

        admission = admit(_candidate(job, cell, output, cuda), job.matrix, directory, load)

    findings = [*report_foreign_system(admission.record, cell.id), *admission.findings]
    if base.pull_problem:
        message = f"Built on {base.description}, since {base.pull_problem}"
        findings.insert(0, Finding("warning", "image-unavailable", message, cell.id))
    result = CellResult(
        cell,
        "simulated" if base.system is BuildSystem.IMITATION else "built",
        log=directory.log,
        findings=tuple(findings),
        load=admission.record.load,
    )
    if admission.accepted:
        return replace(result, wheel=admission.path)
    return replace(result, status="failed", reason="it failed the audit", rejected=admission.path)


@contextlib.contextmanager
def _cell_log(path: Path, cell: Cell, progress: Progress) -> Iterator[Log]:
    """Give a function that writes a line, without its secrets, to the log and to the terminal."""
    with path.open("w", encoding="utf-8", buffering=1) as file:

        def log(line: str) -> None:
            masked = mask_secrets(line)
            file.write(f"{masked}\n")
            progress.line(masked, cell.id)

        yield log


def _install_toolkit(matrix: Matrix, cell: Cell, log: Log) -> Toolchain:
    """Install a CUDA cell's toolchain, which must be one that can be mounted into any image."""
    request = requests_for(matrix, [cell]).get(cell.id)
    if not request or not request.traits.lendable:
        raise GpuwheelError(
            "a CUDA package is built with the cell's own toolkit, and this one cannot be mounted",
            tip="Give the cell a conda or pip toolchain.",
        )
    toolchain = Toolchain(request, Lock(matrix).get(cell.id, request))
    toolchain.install(None, log)
    return toolchain


def _candidate(
    job: PackagingJob, cell: Cell, output: BuildOutput, toolkit: Toolchain | None
) -> Candidate:
    """Describe a build's files for admission.

    The package with the most bytes of libraries gives its name to the set. All that users
    install are audited together.
    """
    distro = job.recipe.distro
    archive = job.recipe.archive
    installable = [path for path in output.files if distro.is_installable(path)]
    if not installable:
        raise GpuwheelError("the build made no package to install")
    main = max(installable, key=_size_of_libraries)
    logger.debug("%s: %s is the main package", cell.id, main.name)
    # The distro chose the toolkit, so its version takes the place of the cell's.
    version = probe.version_of(output.facts)
    stamp = Stamp(
        gpuwheel=__version__,
        cell=cell.summary() | {"version": str(version) if version else None},
        toolchain=output.facts,
        source=archive.origin,
        provenance=package_provenance(
            cell,
            archive.files,
            toolkit.locked.digest if toolkit else None,
            matrix=job.matrix,
            distro=distro.name,
            left_out=archive.left_out,
        ),
    )
    return Candidate(
        kind=ArtifactKind.DISTRO_PACKAGE,
        path=main,
        cell=cell,
        stamp=stamp,
        engine=distro.name,
        source_files=archive.files.files if archive.files else {},
        parts=[path for path in output.files if path != main],
        installed_parts=[path for path in installable if path != main],
    )


def _size_of_libraries(package: Path) -> int:
    return sum(library.size for library in read_artifact(package).libraries)


def _explain_failure(error: GpuwheelError, log: Path) -> GpuwheelError:
    """Look in the log for the cause, if the error says only that a program failed."""
    reason = error.advice
    if isinstance(error, CommandError) and not error.output:
        reason = diagnose(log.read_text("utf-8").splitlines(), reason)
    return GpuwheelError(reason)


def _smoke_test(job: PackagingJob, cells: Sequence[Cell], engine: str) -> list[Finding]:
    """Run the smoke tests of these cells' packages, in the images that built them."""
    smoke = Smoke(
        matrix=job.matrix,
        only=[cell.id for cell in cells],
        wheelhouse=job.wheelhouse,
        timeout=DEFAULT_TIMEOUT,
        modes=(),
        progress=job.progress,
        project=job.recipe.package.directory,
    )
    # A finding of no cell says that this machine has no GPU, which the gate reports already.
    return [finding for finding in smoke.run([engine], None).findings if finding.cell]
