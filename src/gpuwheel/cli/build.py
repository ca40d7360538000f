"""`gpuwheel build`: build the cells of a matrix into the wheelhouse."""

import os
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gpuwheel.build.budget import Budget, host_budget
from gpuwheel.build.compile_cache.stores import open_object_store
from gpuwheel.build.context import BuildOptions
from gpuwheel.build.costs import read_costs
from gpuwheel.build.engines import ENGINE_CHOICES
from gpuwheel.build.externals import ExternalOptions, ExternalResult, build_externals
from gpuwheel.build.results import CellResult, ShardFigures
from gpuwheel.build.run import BuildReport, build_matrix
from gpuwheel.build.shard_numbers import Shard
from gpuwheel.build.shards.refusals import why_run_cannot_shard
from gpuwheel.build.slurm_options import BUILD_PLACES, SlurmOptions, read_slurm_options
from gpuwheel.cli import options
from gpuwheel.cli.output import Output, shown
from gpuwheel.cli.progress import showing_progress
from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, counted
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import load_matrix
from gpuwheel.runners.engines import ANY_ENGINE
from gpuwheel.wheelhouse.directories import Wheelhouse


def add_arguments(parser: ArgumentParser) -> None:
    options.add_matrix(parser)
    options.add_wheelhouse(parser)
    add_engine(parser)
    parser.add_argument(
        "--on",
        default="local",
        metavar="WHERE",
        help=f"where to compile: {comma_list(BUILD_PLACES)}; on Slurm, --jobs and --memory are "
        "each job's, and the engine `auto` is local (default: local)",
    )
    parser.add_argument(
        "--no-cache", action="store_true", help="compile everything, even if nothing has changed"
    )
    parser.add_argument(
        "--no-guards", action="store_true", help="do not run `gpuwheel guards` before building"
    )
    parser.add_argument(
        "--locked",
        action=BooleanOptionalAction,
        default=options.in_ci(),
        help="fail if the lock lacks a toolchain, rather than add it (the default in CI)",
    )
    parser.add_argument(
        "--keep",
        action="store_true",
        help="keep the source and build trees of a cell that fails, for `gpuwheel shell`",
    )
    parser.add_argument("--no-sdist", action="store_true", help="do not build a source archive")
    parser.add_argument(
        "--compile-cache",
        default=os.environ.get("GPUWHEEL_COMPILE_CACHE"),
        metavar="WHERE",
        help="where to keep compiled objects: a directory, a URL such as s3://bucket, or `off` "
        "(default: $GPUWHEEL_COMPILE_CACHE, or else gpuwheel's own cache)",
    )
    sharding = parser.add_mutually_exclusive_group()
    sharding.add_argument(
        "--shards",
        type=options.count,
        metavar="N",
        help="with --on slurm, divide each cell among N jobs (default: the matrix's `shards`)",
    )
    sharding.add_argument(
        "--shard",
        type=_shard,
        metavar="I/N",
        help="compile only the I-th of N shares of each cell into the compile cache, and make no "
        "wheel; a plain `build` then finds the objects there",
    )
    parser.add_argument(
        "--shard-times",
        type=Path,
        metavar="FILE",
        help="balance the shares by the times in this compile-costs.log (default: by those in the "
        "compile cache)",
    )
    parser.add_argument(
        "-j",
        "--jobs",
        type=options.count,
        metavar="N",
        help="how many compilers may run at once, over all cells (default: the number of cores)",
    )
    parser.add_argument(
        "--memory",
        type=options.size,
        metavar="SIZE",
        help="how much memory all compiles may use together, counted by their recorded peaks or "
        "the matrix's `memory-per-job` (default: the memory that is free)",
    )
    parser.add_argument(
        "--timeout",
        type=int,
        metavar="SECONDS",
        help="the longest that one cell's build may take; a shorter `timeout` in the matrix wins",
    )
    options.add_verbose(parser)


def _shard(text: str) -> Shard:
    try:
        return Shard.parse(text)
    except InputError as error:
        raise ArgumentTypeError(error.advice) from None


def add_engine(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        choices=ENGINE_CHOICES,
        default="auto",
        help=f"where builds run (default: auto, which is {ANY_ENGINE} if one works, else local)",
    )


def run(args: Namespace, output: Output) -> int:
    """Build the selected cells, print the findings and a table, and return the exit status."""
    if args.shard_times and not args.shard:
        raise InputError("--shard-times is only for a shard", tip="Add --shard I/N.")
    if args.shard and args.keep:
        tip = "Its trees hold placeholders. Build the cell whole to look into a failure."
        raise InputError("a shard keeps no trees", tip=tip)
    slurm = read_slurm_options(
        args.on,
        shards=args.shards,
        cores=args.jobs,
        memory=args.memory,
        compile_cache=args.compile_cache,
    )
    matrix = load_matrix(args.matrix)
    selected, externals = matrix.select_with_externals(args.only)
    if args.shard:
        if not selected:
            raise InputError("wheels that are built elsewhere have no compiles for a shard")
        externals = ()
    cells = tuple(_with_timeout(cell, args.timeout) for cell in selected)
    wheelhouse = Wheelhouse(args.out)
    external_options = ExternalOptions(
        were_named=bool(args.only), use_cache=not args.no_cache, timeout=args.timeout
    )
    report = BuildReport(engine="local", cells=[], sdists=[], bundles=[], findings=[])
    with showing_progress(output, verbose=args.verbose) as progress:
        # Externals go first, so that wheels which lie in the project are not taken for its source.
        admitted = build_externals(matrix, externals, wheelhouse, external_options, progress)
        if cells:
            report = build_matrix(matrix, cells, wheelhouse, _build_options(args, slurm), progress)
    findings = report.findings + [finding for result in admitted for finding in result.findings]
    if os.environ.get("GITLAB_CI") and not args.shard:
        # GitLab refuses a job's artifacts before the gate can say why.
        from gpuwheel.release.publishing.limits import check_job_artifacts  # It is slow to load.

        ids = [cell.id for cell in cells] + [external.id for external in externals]
        directories = [wheelhouse.directory(name).path for name in ids]
        findings += matrix.waive(check_job_artifacts(directories, matrix))

    output.findings([finding for finding in findings if not _is_in_the_table(finding)])
    output.say()
    show_results(output, report.cells, report.sdists, report.bundles, admitted)
    return output.conclude(
        findings,
        engine=report.engine,
        cells=[describe(result) for result in report.cells],
        sdists=[str(path) for path in report.sdists],
        bundles=[str(path) for path in report.bundles],
        externals=[_describe_external(result) for result in admitted],
    )


def _build_options(args: Namespace, slurm: SlurmOptions | None) -> BuildOptions:
    host = host_budget()
    store = open_object_store(args.compile_cache)
    if args.shard and (reason := why_run_cannot_shard(store)):
        raise InputError(f"cannot build shard {args.shard}", tip=reason)
    shard_times = None
    if args.shard_times:
        shard_times = {name: cost.seconds for name, cost in read_costs(args.shard_times).items()}
    return BuildOptions(
        # That a container engine answers on this machine says nothing of Slurm's nodes.
        engine="local" if slurm and args.engine == "auto" else args.engine,
        use_cache=not args.no_cache,
        locked=args.locked,
        guards=not args.no_guards,
        cells_were_named=bool(args.only),
        sdist=not args.no_sdist,
        keep=args.keep,
        object_store=store,
        budget=Budget(cores=args.jobs or host.cores, memory=args.memory or host.memory),
        shard=args.shard,
        shard_times=shard_times,
        slurm=slurm,
    )


def _with_timeout(cell: Cell, timeout: int | None) -> Cell:
    """Give a cell the command line's timeout, unless its own is shorter."""
    if not timeout:
        return cell
    shorter = min(timeout, cell.settings.timeout or timeout)
    return replace(cell, settings=cell.settings.model_copy(update={"timeout": shorter}))


def _is_in_the_table(finding: Finding) -> bool:
    """Tell whether a cell's row of the table already says what this finding says."""
    if finding.waived:
        return False  # The table has no place for the waiver's reason.
    return bool(finding.cell) and finding.code in ("build-failed", "not-buildable")


def show_results(
    output: Output,
    results: Iterable[CellResult],
    sdists: Iterable[Path] = (),
    bundles: Iterable[Path] = (),
    externals: Iterable[ExternalResult] = (),
) -> None:
    """Print the table of what was built. A cell's details take one row each."""
    rows = []
    for result in results:
        leading_columns = [result.cell.id, result.status, f"{result.seconds:.0f} s"]
        for line in _detail_lines(result):
            rows.append([*leading_columns, line])
            leading_columns = ["", "", ""]
    for admitted in externals:
        leading_columns = [admitted.external.id, admitted.status, f"{admitted.seconds:.0f} s"]
        for line in _external_lines(admitted):
            rows.append([*leading_columns, line])
            leading_columns = ["", "", ""]
    rows += [[path.parent.name, "", "", shown(path)] for path in bundles]
    rows += [["sdist", "", "", shown(path)] for path in sdists]
    output.table(["Cell", "Status", "Time", "Result"], rows)


def _detail_lines(result: CellResult) -> list[str]:
    """Return a cell's wheel or the reason that it has none, and then whatever explains that."""
    lines = [shown(result.wheel)] if result.wheel else (result.reason or "").splitlines()
    if result.share:
        lines += _share_lines(result.share)
    if result.remedy:
        lines.append(result.remedy)
    if result.rebuild_reason:
        line = result.rebuild_reason
        steps = result.compiled + result.cache_hits
        if steps:
            line += f"; compiled {result.compiled} of {counted(steps, 'step')}"
        lines.append(line)
    if result.rejected:
        noun = "wheel" if result.rejected.suffix == ".whl" else "file"
        lines.append(f"{noun}: {shown(result.rejected)}")
    if result.log and not result.wheel:
        lines.append(f"log: {shown(result.log)}")
    if result.back_end_logs:
        lines.append(f"the build system's logs: {shown(result.back_end_logs)}")
    if result.kept:
        lines.append(f"kept: {shown(result.kept)}")
        lines.append(f"To look inside, run `gpuwheel shell {result.cell.id}`.")
    return lines


def _share_lines(share: ShardFigures) -> list[str]:
    whole = counted(share.all_compiles, "compile")
    lines = [f"shard {share.shard}: {share.compiles} of {whole}; no wheel is made"]
    if share.expected_seconds is None:
        return [*lines, "divided by estimates, since no times are recorded"]
    basis = "recorded times"
    if share.timed_compiles < share.all_compiles:
        basis = f"the recorded times of {share.timed_compiles}, and estimates"
    return [*lines, f"divided by {basis}: {share.expected_seconds:.0f} s expected on one core"]


def describe(result: CellResult) -> dict[str, object]:
    """Return a cell's entry in the JSON output. Users' scripts rely on these field names."""
    return {
        "id": result.cell.id,
        "status": result.status,
        "wheel": str(result.wheel) if result.wheel else None,
        "rejected": str(result.rejected) if result.rejected else None,
        "reason": result.reason,
        "remedy": result.remedy,
        "back_end_logs": str(result.back_end_logs) if result.back_end_logs else None,
        "kept": str(result.kept) if result.kept else None,
        "log": str(result.log) if result.log else None,
        "seconds": round(result.seconds, 1),
        "why": result.rebuild_reason,
        "compiled": result.compiled,
        "reused": result.cache_hits,
        "peak_bytes": result.peak_bytes,
        "load": result.load.model_dump(mode="json") if result.load else None,
        "shard": _describe_share(result.share) if result.share else None,
    }


def _describe_share(share: ShardFigures) -> dict[str, object]:
    expected = share.expected_seconds
    return {
        "number": share.shard.number,
        "count": share.shard.count,
        "compiles": share.compiles,
        "all_compiles": share.all_compiles,
        "timed_compiles": share.timed_compiles,
        "expected_seconds": None if expected is None else round(expected, 1),
        "complete": share.is_complete,
    }


def _external_lines(result: ExternalResult) -> list[str]:
    """Return an external's wheels, each with what is known of it, or why there are none."""
    lines = (result.reason or "").splitlines()
    for path in result.wheels:
        test = result.tests.get(path.name)
        lines.append(f"{shown(path)} ({test.summary if test else 'not tested'})")
    lines += [f"wheel: {shown(path)}" for path in result.rejected]
    if result.log:
        lines.append(f"log: {shown(result.log)}")
    return lines


def _describe_external(result: ExternalResult) -> dict[str, object]:
    """Return an external's entry in the JSON output. Users' scripts rely on these field names."""
    return {
        "id": result.external.id,
        "status": result.status,
        "wheels": [str(path) for path in result.wheels],
        "rejected": [str(path) for path in result.rejected],
        "tests": {name: test.model_dump(mode="json") for name, test in result.tests.items()},
        "reason": result.reason,
        "log": str(result.log) if result.log else None,
        "seconds": round(result.seconds, 1),
    }
