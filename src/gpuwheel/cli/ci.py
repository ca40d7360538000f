"""`gpuwheel ci`: write a CI service's release pipeline from the matrix, and serve its jobs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from gpuwheel.cli import options, publish
from gpuwheel.cli.output import Output, shown
from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import has_errors
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.load import load_matrix
from gpuwheel.release.ci.choosing import check_fingerprint, choose_jobs, tag_being_released
from gpuwheel.release.ci.pipeline import sync_pipeline
from gpuwheel.release.ci.rendering import Pipeline
from gpuwheel.release.ci.services import SERVICES
from gpuwheel.release.publishing.declared_version import check_declared_version
from gpuwheel.wheelhouse.directories import Wheelhouse


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("service", choices=SERVICES, help="the CI service to write a pipeline for")
    options.add_matrix(parser)
    parser.add_argument(
        "--dest",
        type=Path,
        metavar="DIR",
        help="the directory to write the pipeline in (default: where the service looks for it)",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing, and fail if the pipeline does not match the matrix",
    )
    parser.add_argument(
        "--jobs",
        choices=["build", "smoke"],
        help="for the pipeline's own use: choose the jobs of the run that is under way",
    )
    parser.add_argument(
        "--written-from",
        metavar="ID",
        help="for the pipeline's own use: fail if the matrix has changed it since it got this id",
    )
    parser.add_argument(
        "--shard-step",
        choices=["times", "start", "pack", "merge"],
        help="for the pipeline's own use: carry a cell's times and objects from job to job, "
        "through the directory --dest",
    )
    parser.add_argument("--shard", metavar="I/N", help="with --shard-step: the job's shard")
    parser.add_argument(
        "--compile-cache",
        metavar="DIR",
        help="with --shard-step: the job's own compile cache, unless the pipeline has a shared one",
    )
    publish.add_arguments(parser)
    options.add_wheelhouse(parser)


def run(args: Namespace, output: Output) -> int:
    """Write or check the pipeline, and print its path."""
    if args.shard_step:
        from gpuwheel.cli import shard_steps  # It loads the builder, which is slow.

        return shard_steps.run(args, output)
    if args.shard or args.compile_cache:
        raise InputError("--shard and --compile-cache go only with --shard-step")
    if args.publish:
        return publish.run(args, output)
    if args.jobs or args.written_from:
        return _serve_running_pipeline(args, output)
    if args.only:
        tip = "Leave --only out. Name a subset in the matrix, as under [ci.pull-request]."
        raise InputError("a pipeline is written for the whole matrix", tip=tip)
    matrix = load_matrix(args.matrix)
    path, findings = sync_pipeline(matrix, args.service, args.dest, check=args.check)
    output.say(shown(path))
    return output.finish(matrix.waive(findings), files=[str(path)])


def _serve_running_pipeline(args: Namespace, output: Output) -> int:
    """Check the pipeline and its tag, and choose its jobs, as far as the options ask."""
    if args.check or args.dest:
        raise InputError("--jobs and --written-from go with neither --check nor --dest")
    pipeline = Pipeline(load_matrix(args.matrix), args.service)
    findings = []
    if args.written_from:
        findings = pipeline.matrix.waive(check_fingerprint(pipeline, args.written_from))
        if not findings:
            output.say("The pipeline matches the matrix.")
        tag = tag_being_released(pipeline, args.only)
        if tag:
            findings += check_declared_version(pipeline.matrix, tag)
    if not args.jobs or has_errors(findings):
        return output.finish(findings, files=[], jobs=[])

    choice = choose_jobs(pipeline, args.jobs, args.only, Wheelhouse(args.out))
    if choice.jobs:
        rows = [[job.name, comma_list(job.runner) or "any"] for job in choice.jobs]
        output.table(["Job", "Runner"], rows)
    output.say(choice.summary)
    jobs = [{"name": job.name, "cell": job.cell_id, "runner": job.runner} for job in choice.jobs]
    return output.finish(findings, files=[str(path) for path in choice.files], jobs=jobs)
