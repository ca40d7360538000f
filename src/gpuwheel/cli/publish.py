"""`gpuwheel ci --publish`: publish the tag that a pipeline's job runs for."""

from argparse import ArgumentParser, Namespace

from gpuwheel.cli import gate
from gpuwheel.cli.output import Output
from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import has_errors
from gpuwheel.core.text import counted
from gpuwheel.matrix.load import load_matrix
from gpuwheel.release.ci.runs import release_patterns

_PLACES = {"release": "The release", "index": "The index", "pypi": "PyPI"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--publish",
        choices=_PLACES,
        help="for the pipeline's own use: run the gate, and publish the job's tag to this place",
    )


def run(args: Namespace, output: Output) -> int:
    """Run the gate on the job's commit, publish, and print what was added."""
    # This loads requests, which writing a pipeline does not need.
    from gpuwheel.release.publishing.run import RUNNING_JOBS, publish_to

    if args.check or args.dest:
        raise InputError("--publish goes with neither --check nor --dest")
    job = RUNNING_JOBS[args.service]()
    matrix = load_matrix(args.matrix)
    selection = Namespace(
        matrix=args.matrix,
        out=args.out,
        only=args.only or release_patterns(matrix),
        packages=None,
        commit=job.commit,
    )
    _wheelhouse, verdict = gate.judge_selection(selection, publishing=True, service=args.service)
    if not verdict.passed:
        output.findings(verdict.findings)
        output.say(f"\n{verdict.summary} Nothing was published.")
        return output.conclude(verdict.findings, published=[], url=None)

    output.say(verdict.summary)
    publication = publish_to(args.publish, job, matrix, verdict, output.say)
    if not has_errors(publication.findings):
        new = "" if args.publish == "pypi" else "new "
        files = counted(len(publication.added), f"{new}file")
        where = f": {publication.url}" if publication.url else "."
        output.say(f"{_PLACES[args.publish]} has {files} of {job.tag}{where}")
    return output.finish(publication.findings, published=publication.added, url=publication.url)
