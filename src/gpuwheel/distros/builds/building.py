"""The steps of `gpuwheel recipe --build`: build, audit, smoke-test and gate a recipe's packages."""

import contextlib
import logging
import platform
import time
from collections import defaultdict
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
from gpuwheel.core.findings import Finding, has_errors
from gpuwheel.core.masking import mask_secrets
from gpuwheel.core.process import CommandError, Log
from gpuwheel.core.progress import Progress
from gpuwheel.distros.base import DistroRecipe, PackageBuild, RecipeFiles, mounts_toolkit
from gpuwheel.distros.builds.container import BuildOutput, build_in_container
from gpuwheel.distros.builds.systems import BaseImage, ImageUnavailableError, choose_base_image
from gpuwheel.distros.builds.trial import try_packages
from gpuwheel.distros.file_lists.gathering import needs_first_pass, with_tree_of_packages
from gpuwheel.distros.recipes import describe_limits, update_recipe
from gpuwheel.distros.templating import render_recipe
from gpuwheel.distros.updates.updating import OnConflict, plan_update
from gpuwheel.distros.updates.writing import WrittenRecipe, files_to_build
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
from gpuwheel.wheelhouse.records import ArtifactKind, LoadStatus, RecordedLoad, Stamp

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PackagingJob:
    """A recipe that has been written and is to be built, and where its results go."""

    matrix: Matrix
    recipe: DistroRecipe
    written: WrittenRecipe
    on_conflict: OnConflict
    wheelhouse: Wheelhouse
    """The distro's own directory within the wheelhouse."""
    progress: Progress


@dataclass(frozen=True, kw_only=True)
class PackagingResult:
    """What became of a job."""

    paths: list[Path]
    """The recipe's files, as the job leaves them."""
    cells: list[CellResult]
    findings: list[Finding]
    """Those of the recipe, of the builds, of the audits and of the smoke tests."""
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class _FinishedBuild:
    """One run of the distro's tool, whose packages are still in scratch space."""

    build: PackageBuild
    base: BaseImage
    toolkit: Toolchain | None
    work: Path
    output: BuildOutput

    @property
    def installable(self) -> list[Path]:
        """The packages that users install."""
        paths = [
            path for path in self.output.files if self.build.recipe.distro.is_installable(path)
        ]
        if not paths:
            raise GpuwheelError("the build made no package to install")
        return paths


def build_packages(job: PackagingJob, cells: tuple[Cell, ...], engine: str) -> PackagingResult:
    """Build and audit each cell's packages, smoke-test those that pass, and ask the gate.

    Where no packages have shown yet what the project installs, a first pass finds that out, and the
    recipe is written again before the packages that count are built.
    """
    with connect(engine) as runner, contextlib.ExitStack() as scratch_space:
        builder = _CellBuilder(job, runner, scratch_space)
        recipe = job.recipe
        for cell in cells:
            if needs_first_pass(recipe, cell):
                recipe = builder.learn_install_tree(recipe, cell)

        has_learnt = recipe is not job.recipe
        rewritten = update_recipe(recipe, job.on_conflict) if has_learnt else job.written
        results = []
        if not has_errors(rewritten.findings):
            files = files_to_build(recipe, rewritten)
            results = [builder.build_and_admit(recipe, files, cell) for cell in cells]

    findings = list(dict.fromkeys([*job.written.findings, *rewritten.findings]))
    findings += describe_limits(recipe)
    findings += [finding for result in results for finding in result.findings]
    built = [result.cell for result in results if result.wheel]
    if built:
        findings += _smoke_test(job, built, runner.name)
    with open_checkout(job.matrix, job.wheelhouse.path.parent) as checkout:
        verdict = judge(checkout, cells, job.wheelhouse)
    paths = rewritten.paths or job.written.paths
    return PackagingResult(paths=paths, cells=results, findings=findings, verdict=verdict)


class _CellBuilder:
    """Builds a job's cells. A failure becomes a cell's result, and the others are still built."""

    def __init__(
        self, job: PackagingJob, runner: ContainerRunner, scratch_space: contextlib.ExitStack
    ) -> None:
        self._job = job
        self._runner = runner
        self._scratch_space = scratch_space
        self._first_passes: dict[str, _FinishedBuild | CellResult] = {}
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def learn_install_tree(self, recipe: DistroRecipe, cell: Cell) -> DistroRecipe:
        """Build a cell, and return the recipe with what its packages hold, if it has any."""
        self._job.progress.step(cell.id, f"learning what it installs ({self._runner.name})")
        # File lists that the matrix states are built as they are. Any others may be wrong.
        trial = recipe
        if not recipe.package.table.library:
            trial = replace(recipe, package=recipe.package.provisional())
        with self._working_on(cell) as directory:
            try:
                with _cell_log(directory.log, cell, self._job.progress) as log:
                    finished = self._build(trial, _with_hand_edits(trial), cell, log)
                recipe = with_tree_of_packages(recipe, cell, finished.installable)
            except GpuwheelError as error:
                self._first_passes[cell.id] = _record_failure(cell, directory, error)
            else:
                self._first_passes[cell.id] = finished
        return recipe

    def build_and_admit(self, recipe: DistroRecipe, files: RecipeFiles, cell: Cell) -> CellResult:
        """Take one cell from its image to the wheelhouse, unless its first pass has failed."""
        first_pass = self._first_passes.get(cell.id)
        if isinstance(first_pass, CellResult):
            result = first_pass
        else:
            with self._working_on(cell) as directory:
                try:
                    result = self._finish(recipe, files, cell, first_pass, directory)
                except GpuwheelError as error:
                    result = _record_failure(cell, directory, error)
        self._job.progress.done(cell.id, result.status)
        return replace(result, seconds=self._seconds[cell.id])

    @contextlib.contextmanager
    def _working_on(self, cell: Cell) -> Iterator[CellDirectory]:
        """Lock a cell's directory for the block, and count the block's time as the cell's."""
        directory = self._job.wheelhouse.directory(cell.id)
        start = time.monotonic()
        with directory.lock():
            yield directory
        self._seconds[cell.id] += time.monotonic() - start

    def _finish(
        self,
        recipe: DistroRecipe,
        files: RecipeFiles,
        cell: Cell,
        first_pass: _FinishedBuild | None,
        directory: CellDirectory,
    ) -> CellResult:
        progress = self._job.progress
        if first_pass and first_pass.build.files == files:
            logger.debug("%s: the first pass has built this very recipe", cell.id)
            with _cell_log(directory.log, cell, progress, mode="a") as log:
                return self._admit(first_pass, directory, log)
        progress.step(cell.id, f"building ({self._runner.name})")
        with _cell_log(directory.log, cell, progress) as log:
            return self._admit(self._build(recipe, files, cell, log), directory, log)

    def _build(
        self, recipe: DistroRecipe, files: RecipeFiles, cell: Cell, log: Log
    ) -> _FinishedBuild:
        if cell.arch != platform.machine():
            message = f"a distro's package is never cross-built, and this is no {cell.arch} host"
            raise GpuwheelError(message)
        base = choose_base_image(recipe, cell, self._runner, log)
        cuda = _install_toolkit(self._job.matrix, cell, log) if mounts_toolkit(cell) else None
        build = PackageBuild(recipe=recipe, files=files, cell=cell, system=base.system)
        work = self._scratch_space.enter_context(scratch_directory())
        output = build_in_container(
            build, base=base, cuda=cuda, runner=self._runner, work=work, log=log
        )
        return _FinishedBuild(build=build, base=base, toolkit=cuda, work=work, output=output)

    def _admit(self, finished: _FinishedBuild, directory: CellDirectory, log: Log) -> CellResult:
        """Audit a build's packages, install and start them, and put them into the wheelhouse."""
        job = self._job
        cell = finished.build.cell
        base = finished.base

        def load(
            contents: ArtifactContents, _audit_findings: Sequence[Finding]
        ) -> tuple[RecordedLoad, list[Finding]]:
            job.progress.step(cell.id, "installing")
            return try_packages(
                finished.build,
                contents,
                container=finished.output.container,
                runner=self._runner,
                work=finished.work,
                log=log,
            )

        admission = admit(_candidate(job, finished), job.matrix, directory, load)
        findings = report_foreign_system(admission.record, cell.id)
        if base.pull_problem:
            message = f"Built on {base.description}, since {base.pull_problem}"
            findings.append(Finding("warning", "image-unavailable", message, cell.id))
        result = CellResult(
            cell,
            "simulated" if base.system is BuildSystem.IMITATION else "built",
            log=directory.log,
            findings=(*findings, *admission.findings),
            load=admission.record.load,
        )
        if admission.accepted:
            return replace(result, wheel=admission.path)
        has_started = not result.load or result.load.status is not LoadStatus.FAILED
        reason = "it failed the audit" if has_started else "it does not start once it is installed"
        return replace(result, status="failed", reason=reason, rejected=admission.path)


def _with_hand_edits(recipe: DistroRecipe) -> RecipeFiles:
    """Render a recipe, with those of the packager's edits that fit it, and write nothing."""
    plan = plan_update(recipe, render_recipe(recipe), "replace")
    return files_to_build(recipe, WrittenRecipe(paths=[], files=plan.files, findings=[]))


def _record_failure(cell: Cell, directory: CellDirectory, error: GpuwheelError) -> CellResult:
    """Turn the error that ended a cell's build into its result."""
    if isinstance(error, ImageUnavailableError):
        finding = Finding("error", "image-unavailable", error.advice, cell.id)
        return CellResult(cell, "not-buildable", reason=str(error), findings=(finding,))
    return record_failed_build(cell, directory, _explain_failure(error, directory.log))


@contextlib.contextmanager
def _cell_log(path: Path, cell: Cell, progress: Progress, mode: str = "w") -> Iterator[Log]:
    """Give a function that writes a line, without its secrets, to the log and to the terminal."""
    with path.open(mode, encoding="utf-8", buffering=1) as file:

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


def _candidate(job: PackagingJob, finished: _FinishedBuild) -> Candidate:
    """Describe a build's files for admission.

    The package with the most bytes of libraries gives its name to the set. All that users
    install are audited together.
    """
    distro = job.recipe.distro
    archive = job.recipe.archive
    cell = finished.build.cell
    output = finished.output
    toolkit = finished.toolkit
    installable = finished.installable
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
