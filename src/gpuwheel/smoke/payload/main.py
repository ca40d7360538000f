"""The command line of a kit, as in `python3 kit.pyz --jit`."""

import _thread
import argparse
import io
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from .devices import carried_finders, why_cpu_is_emulated
from .job import JIT, SANITIZER, KitManifest
from .junit import write_junit
from .machine import Machine
from .results import EVIDENCE_SCHEMA, RESULT_PREFIX, SmokeResult
from .runner import JobRunner

_INTERRUPTED = 130
_SHOWN_LOG_CHARACTERS = 4000


def main(kit: Path, manifest_json: dict[str, Any]) -> int:
    """Run the kit that is unpacked in the directory `kit`, and return the exit status."""
    manifest = KitManifest.from_json(manifest_json)
    args = _parse_arguments(manifest)
    _require_subprocesses()
    # Both signals raise KeyboardInterrupt, so that pytest is killed and the scratch files go. A
    # shell's background job would otherwise ignore the first.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A log may hold characters that this terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    results = _run_jobs(kit, manifest, args)
    try:
        if args.stream:
            return _stream_to_agent(results)
        return _record(results, args.evidence, args.junit)
    except KeyboardInterrupt:
        return _INTERRUPTED


def add_mode_options(parser: argparse.ArgumentParser) -> None:
    """Add --jit and --sanitize, which `gpuwheel smoke` has too. They collect in `modes`."""
    parser.add_argument(
        "--jit",
        dest="modes",
        action="append_const",
        const=JIT,
        default=[],
        help="run the wheel by its PTX instead of its SASS, as future NVIDIA GPUs will",
    )
    parser.add_argument(
        "--sanitize",
        dest="modes",
        action="append_const",
        const=SANITIZER,
        default=[],
        help="run the tests under NVIDIA's compute-sanitizer, and fail on any memory error",
    )


def _parse_arguments(manifest: KitManifest) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Smoke-test this kit's wheels on this machine.")
    parser.add_argument(
        "--evidence",
        type=Path,
        default=Path("evidence.json"),
        metavar="FILE",
        help="the file to write the results to (default: %(default)s)",
    )
    parser.add_argument(
        "--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML"
    )
    parser.add_argument(
        "--only",
        action="append",
        metavar="GLOB",
        help="test only the cells whose ID matches; repeatable",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=manifest.timeout,
        metavar="SECONDS",
        help="the time limit for one wheel's tests on one device (default: %(default)s)",
    )
    add_mode_options(parser)
    parser.add_argument("--stream", action="store_true", help=argparse.SUPPRESS)  # For the agent.
    parser.add_argument("--job", type=int, help=argparse.SUPPRESS)  # For another Python.
    return parser.parse_args()


def _require_subprocesses() -> None:
    """Exit if this Python runs under an emulator through which it cannot start another."""
    why_emulated = why_cpu_is_emulated()
    if not why_emulated:
        return
    try:
        subprocess.run([sys.executable, "-V"], capture_output=True)
    except OSError as error:
        sys.exit(
            f"Not run: {why_emulated}, and this Python cannot start itself ({error.strerror}). "
            "Register the emulator with binfmt_misc, or run the kit on real hardware."
        )


def _run_jobs(kit: Path, manifest: KitManifest, args: argparse.Namespace) -> Iterator[SmokeResult]:
    """Run the jobs that the command line selects, and yield each result as soon as it is known."""
    gpu_backends = [job.cell.backend for job in manifest.jobs if job.needs_gpu]
    machine = Machine.here(gpu_backends, carried_finders())
    runner = JobRunner(kit=kit, pip_wheel=kit / manifest.pip, machine=machine, timeout=args.timeout)
    globs = args.only or ["*"]
    if args.job is not None:
        # This Python was taken for the job's version. If it is not, it must not look further.
        runner = replace(runner, machine=replace(machine, pythons_on_path={}))
    for number, job in enumerate(manifest.jobs):
        if args.job in (None, number) and any(fnmatchcase(job.cell.id, glob) for glob in globs):
            modes = sorted({*job.modes, *args.modes})
            yield from runner.run(replace(job, modes=modes), number)


def _stream_to_agent(results: Iterable[SmokeResult]) -> int:
    """Write each result to stdout as a line of JSON. The agent closes stdin to end the tests."""
    # A read that waits on the standard handle itself would stall every DLL that Windows loads.
    agent_pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def interrupt_when_closed() -> None:
        os.read(agent_pipe, 1)
        _thread.interrupt_main()

    threading.Thread(target=interrupt_when_closed, daemon=True).start()
    for result in results:
        sys.stdout.write(f"\n{RESULT_PREFIX}{json.dumps(result.as_json())}\n")
        sys.stdout.flush()
    return 0


def _record(results: Iterable[SmokeResult], evidence: Path, junit: Path | None) -> int:
    """Show and save the results, and return 0 if something ran and all of that passed.

    The files are written first with no result, to replace those of an earlier run, and then after
    each result, so that an interrupted run keeps what it had.
    """
    finished: list[SmokeResult] = []
    _save(finished, evidence, junit)
    for result in results:
        finished.append(result)
        _save(finished, evidence, junit)
        _show(result)
    sys.stdout.write(f"Take {evidence} back with: gpuwheel smoke --import FILE\n")
    statuses = {result.verdict.status for result in finished} - {"not-run"}
    return 0 if statuses and statuses <= {"passed", "simulated"} else 1


def _save(results: list[SmokeResult], evidence: Path, junit: Path | None) -> None:
    document = {"schema": EVIDENCE_SCHEMA, "results": [result.as_json() for result in results]}
    evidence.parent.mkdir(parents=True, exist_ok=True)
    evidence.write_text(json.dumps(document, indent=2) + "\n", "utf-8")
    if junit:
        write_junit(junit, results)


def _show(result: SmokeResult) -> None:
    """Print one line for a result, after the end of the log if the run went wrong."""
    verdict = result.verdict
    if verdict.status in ("failed", "not-run") and result.log is not None:
        sys.stdout.write(result.log[-_SHOWN_LOG_CHARACTERS:] + "\n")
    device = f" on {result.device.name}" if result.device else ""
    versions = f" with {result.combination}" if result.combination else ""
    sys.stdout.write(f"{result.cell}{device}{versions}: {verdict.status}: {verdict.reason}\n")
    for caveat in verdict.caveats:
        sys.stdout.write(f"  {caveat}\n")
    sys.stdout.flush()
