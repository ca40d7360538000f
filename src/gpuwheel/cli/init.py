"""`gpuwheel init`: write a first matrix for a project."""

import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from gpuwheel.checks.plan import plan_matrix
from gpuwheel.cli.output import Output, shown
from gpuwheel.core.versions import Version
from gpuwheel.matrix.load import load_matrix
from gpuwheel.project.init.run import write_first_matrix
from gpuwheel.project.init.versions import InitOptions
from gpuwheel.runners.engines import ENGINE_NAMES
from gpuwheel.toolchains import debian_archive

_VERSION_OPTIONS = {"--cuda": "CUDA", "--rocm": "ROCm", "--torch": "PyTorch"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "project",
        type=Path,
        nargs="?",
        default=Path(),
        help="the project's directory (default: the current directory)",
    )
    parser.add_argument(
        "-m",
        "--matrix",
        type=Path,
        metavar="FILE",
        help="the file to write (default: the project's matrix/release.toml if it has one, "
        "else its gpuwheel.toml)",
    )
    for option, product in _VERSION_OPTIONS.items():
        parser.add_argument(
            option,
            action="append",
            default=[],
            metavar="V",
            help=f"a {product} version to build for; may be repeated",
        )
    parser.add_argument("--force", action="store_true", help="replace an existing matrix")


def run(args: Namespace, output: Output) -> int:
    options = InitOptions(
        cuda=[Version(text) for text in args.cuda],
        rocm=[Version(text) for text in args.rocm],
        torch=[Version(text) for text in args.torch],
        rocm_toolchain=_lockable_rocm_toolchain(),
    )
    written = write_first_matrix(args.project, args.matrix, options, force=args.force)
    path = written.path

    matrix = load_matrix(path)
    cell_ids = [cell.id for cell in matrix.cells]
    output.say(f"Wrote {shown(path)}, with these cells:")
    for cell_id in cell_ids:
        output.say(f"  {cell_id}")
    planned = plan_matrix(matrix, matrix.cells).findings
    # The first build writes the lock.
    findings = [*written.findings, *(each for each in planned if each.code != "lock-missing")]
    output.findings(findings, wrap=True)
    output.say("Read it, then run `gpuwheel doctor` and `gpuwheel build`.")
    return output.conclude(findings, matrix=str(path), cells=cell_ids)


def _lockable_rocm_toolchain() -> str | None:
    """Choose a source of ROCm that this machine can lock, as `InitOptions` takes it."""
    if sys.platform == "linux" and not debian_archive.lacks_mirror():
        return "debian:sid"
    return "" if any(shutil.which(engine) for engine in ENGINE_NAMES) else None
