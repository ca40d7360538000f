"""Run the chosen command, and turn whatever it raises into a message and an exit status."""

import argparse
import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib import import_module

from gpuwheel._version import __version__
from gpuwheel.cli import annotations
from gpuwheel.cli.debug import debug_logging
from gpuwheel.cli.output import Output
from gpuwheel.core.errors import GpuwheelError

logger = logging.getLogger(__name__)

# Each command is the module of that name in this package, with the functions `add_arguments` and
# `run`. Only the chosen one is imported, which keeps every command's start-up short.
_COMMANDS = {
    "init": "write a first matrix for an existing project",
    "doctor": "say what this host can build and test, and how to get the rest",
    "plan": "list the cells and what is wrong with them; needs no network",
    "guards": "show which code each cell compiles out, and by which term",
    "lock": "pin every toolchain in a lock beside the matrix",
    "build": "build, repair and audit each cell's wheel",
    "shell": "open a shell in the environment in which a cell is built",
    "bundle": "join the cells' wheels into one for each platform",
    "inspect": "tell what a wheel, library or package holds, and where it runs",
    "audit": "judge wheels, libraries or packages, with or without a matrix",
    "diff": "list the GPUs, operations and floors lost or gained; a loss exits 1",
    "smoke": "test the installed wheels on their GPUs: here, in a container, by ssh or by Slurm",
    "gate": "say whether the wheelhouse may be released",
    "report": "write a page and a Markdown table of the whole matrix",
    "index": "add the wheelhouse to a static package index",
    "ci": "write a release pipeline for GitHub or GitLab",
    "recipe": "write an RPM spec, an ebuild or debian/, and build it",
    "cache": "show or prune the cache of toolchains, objects and wheels",
    "containerfiles": "write the Containerfile of each build image",
    "schema": "print the matrix's JSON schema, for editors",
}
_INTERRUPTED = 130
_DEBUG_HELP = "log each program that is run and each decision, and show tracebacks"


def main(argv: Sequence[str] | None = None) -> int:
    """Run `gpuwheel` with these arguments, and return its exit status."""
    argv = sys.argv[1:] if argv is None else list(argv)
    command_name = next((word for word in argv if word in _COMMANDS), None)
    try:
        args = _make_parser(command_name).parse_args(argv)
    except SystemExit as stop:  # argparse has printed the help, the version or an error.
        return int(stop.code or 0)

    output = Output(json=args.json, debug=args.debug)
    with debug_logging(enabled=args.debug), _sigterm_as_interrupt():
        logger.debug("gpuwheel %s on Python %s (%s)", __version__, sys.version, sys.platform)
        return _run_command(args, output)


def _run_command(args: argparse.Namespace, output: Output) -> int:
    try:
        # This comes first, so that a bad setting does not spoil the end of an hour's build.
        output.annotate = annotations.from_environment()
        status: int = args.run(args, output)
    except GpuwheelError as error:
        logger.debug("the command failed", exc_info=True)
        return output.fail(error)
    except BrokenPipeError:
        # The reader has gone, as in `gpuwheel plan | head`. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        logger.debug("the command failed", exc_info=True)
        file_name = f"{error.filename}: " if error.filename else ""
        return output.fail(GpuwheelError(f"{file_name}{error.strerror or error}"))
    except KeyboardInterrupt:
        logger.debug("the command was interrupted", exc_info=True)
        output.fail(GpuwheelError("interrupted"))
        return _INTERRUPTED
    return status


@contextlib.contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C during the block, and then restore the caller's handler.

    CI services cancel a job with SIGTERM, and containers and compilers must end with it.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    # A handler that was not installed from Python reads as None, and could not be restored.
    if not is_main_thread or signal.getsignal(signal.SIGTERM) is None:
        yield
        return
    callers_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, callers_handler)


def _make_parser(chosen: str | None) -> argparse.ArgumentParser:
    """Make a parser that lists every command, and knows the arguments of the chosen one."""
    parser = argparse.ArgumentParser(
        prog="gpuwheel", description="Build, audit and smoke-test GPU wheels from one matrix."
    )
    parser.add_argument("--version", action="version", version=f"gpuwheel {__version__}")
    parser.add_argument("--debug", action="store_true", help=_DEBUG_HELP)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name != chosen:
            continue
        module = import_module(f"gpuwheel.cli.{name}")
        module.add_arguments(command)
        command.add_argument(
            "--json",
            action="store_true",
            help="print one JSON document on stdout, and everything else on stderr",
        )
        # With no default of its own, this leaves a --debug before the command's name in force.
        command.add_argument(
            "--debug", action="store_true", default=argparse.SUPPRESS, help=_DEBUG_HELP
        )
        command.set_defaults(run=module.run)
    return parser
