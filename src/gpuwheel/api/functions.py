"""The functions of the public API. Each does the work of the command with the same name.

Each function imports its own machinery when it is called. So `import gpuwheel` is quick, `inspect`
does not wait for pydantic, and `plan` does not wait for the readers of binaries.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from gpuwheel.api.results import AuditResult, Inspection, PlanResult
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.versions import Version


def inspect(
    path: str | os.PathLike[str], *, gpus: str | Iterable[str] = (), kernels: bool = False
) -> Inspection:
    """Read what an artifact holds, without running or loading any of it.

    Args:
        path: A wheel, an RPM, a deb, a single library or file of device code, or a directory. A
            directory that holds one wheel, RPM or deb stands for that package. One that holds
            none, such as an installed package's, is read as a whole.
        gpus: The GPUs for which to work out `runs_on` and `drivers`. Write each as for `--gpu`:
            "H100", "sm_90", "9.0" or "gfx942".
        kernels: Whether to judge each kernel too, for `gpus` or else for the artifact's own.

    Raises:
        InputError: The artifact is missing or corrupt, a GPU is unknown, or the directory holds
            several packages.
    """
    from gpuwheel.api.inspections import inspection_of
    from gpuwheel.backends.parsing import parse_gpus
    from gpuwheel.binaries.artifact import find_artifacts, read_artifact

    parsed_gpus = parse_gpus(";".join(_as_list(gpus)))
    artifacts = find_artifacts(Path(path))
    if len(artifacts) > 1:
        raise InputError(
            f"the directory holds {len(artifacts)} packages, and an inspection describes one",
            tip=f"Inspect each in turn, starting with {artifacts[0]}.",
            where=Location(Path(path)),
        )
    contents = read_artifact(artifacts[0], kernels=kernels)
    return inspection_of(contents, parsed_gpus, kernels=kernels)


def audit(
    path: str | os.PathLike[str],
    *,
    matrix: str | os.PathLike[str] | None = None,
    cell: str | None = None,
    gpus: str | Iterable[str] = (),
    driver: str | None = None,
    kernels: bool = False,
) -> AuditResult:
    """Check that an artifact keeps its promises. A fault is a finding, and not an exception.

    Args:
        path: Anything that `inspect` takes, or a wheelhouse or an installed environment, whose
            packages are all audited.
        matrix: The matrix whose cells and waivers apply. With neither this nor `cell`, only the
            rules that need no cell are applied. In a bundle, each cell's libraries are held to
            that cell.
        cell: The id of the cell to hold the artifact to. The default is the cell that the artifact
            records. Without `matrix`, it is looked up in the default matrix, as for `plan`.
        gpus: GPUs that it must run on, in addition to the cell's.
        driver: The oldest driver version that it must load on, such as "535", in place of the
            cell's.
        kernels: Whether to judge each kernel too, for the promised GPUs or else for the
            artifact's own.

    Raises:
        InputError: The artifact or the matrix cannot be read, an argument is invalid, the cell
            cannot be determined, or the directory holds nothing to audit.
    """
    from gpuwheel.api.inspections import inspection_of
    from gpuwheel.backends.parsing import parse_gpus
    from gpuwheel.checks.audit.run import AuditRequest, SkippedFile, audit_paths
    from gpuwheel.checks.verdict import Verdict, worst_verdict

    request = AuditRequest(
        paths=[Path(path)],
        gpus=parse_gpus(";".join(_as_list(gpus))),
        driver=None if driver is None else Version(driver.strip()),
        matrix_path=None if matrix is None else Path(matrix),
        cell_id=cell,
        kernels=kernels,
    )
    findings: list[Finding] = []
    inspections = []
    skipped = []
    verdicts: list[Verdict] = []
    for outcome in audit_paths(request):
        if isinstance(outcome, SkippedFile):
            findings.append(outcome.finding)
            skipped.append(outcome.path)
        else:
            findings += outcome.findings
            verdicts.append(outcome.verdict)
            inspections.append(inspection_of(outcome.contents, outcome.gpus, kernels=kernels))
    return AuditResult(
        findings=tuple(findings),
        inspections=tuple(inspections),
        skipped=tuple(skipped),
        verdict=worst_verdict(verdicts),
    )


def plan(
    matrix: str | os.PathLike[str] | None = None, *, only: str | Iterable[str] = ()
) -> PlanResult:
    """Expand a matrix into its cells and check them, without building or downloading anything.

    Args:
        matrix: The matrix file. The default is the one that the command line would find in the
            current directory.
        only: Glob patterns, such as "linux-*-cu*". If any is given, only the cells whose id
            matches one of them are planned.

    Raises:
        InputError: The matrix cannot be read or is invalid, or a pattern matches no cell.
    """
    from gpuwheel.api.plans import plan_with_runners, planned_cell_of, planned_external_of
    from gpuwheel.checks.external.plan import plan_externals
    from gpuwheel.matrix.load import load_matrix

    loaded = load_matrix(None if matrix is None else Path(matrix))
    cells, externals = loaded.select_with_externals(_as_list(only))
    matrix_plan = plan_with_runners(loaded, cells)
    return PlanResult(
        cells=tuple(planned_cell_of(cell_plan) for cell_plan in matrix_plan.cells),
        findings=(*matrix_plan.findings, *plan_externals(loaded, externals)),
        externals=tuple(planned_external_of(external) for external in externals),
    )


def _as_list(one_or_several: str | Iterable[str]) -> list[str]:
    return [one_or_several] if isinstance(one_or_several, str) else list(one_or_several)
