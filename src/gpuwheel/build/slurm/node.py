"""The program of a job: read an order from the input, compile it, and print the outcome."""

import contextlib
import os
import platform
import signal
import sys
import threading
from dataclasses import replace

from gpuwheel.build import rules
from gpuwheel.build.budget import host_budget
from gpuwheel.build.cell import CompiledCell, compile_into_cache
from gpuwheel.build.compile_cache.stores import open_object_store
from gpuwheel.build.context import CellBuild
from gpuwheel.build.engines import open_engine
from gpuwheel.build.results import CellResult
from gpuwheel.build.scheduling import Retry
from gpuwheel.build.shards.run import attempt_shard
from gpuwheel.build.side_by_side import compile_side_by_side
from gpuwheel.build.slurm import messages
from gpuwheel.build.slurm.messages import JobOrder, JobOutcome, MessageKind
from gpuwheel.build.slurm.resources import granted_budget
from gpuwheel.build.slurm.sharing import check_shared
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.text import first_few
from gpuwheel.runners import sandbox

_INTERRUPTED = 130
_LONGEST_LINE = 500


class _ProgressMessages:
    """Sends a job's progress to the submitting machine, which says when the job is done."""

    def __init__(self) -> None:
        self._one_writer = threading.Lock()

    def send(self, kind: MessageKind, text: str) -> None:
        # If nobody listens any more, the end of the input will stop the job.
        with self._one_writer, contextlib.suppress(OSError):
            sys.stdout.write(messages.message_line(kind, text))
            sys.stdout.flush()

    def announce(self, text: str) -> None:
        self.send("step", text)

    def step(self, subject: str, doing: str) -> None:
        self.send("step", doing)

    def line(self, text: str, subject: str = "") -> None:
        self.send("line", text[:_LONGEST_LINE])

    def warn(self, subject: str, text: str) -> None:
        self.send("warn", text)

    def done(self, subject: str, outcome: str) -> None:
        pass


def main() -> int:
    """Run one job, and return its exit status. A job that is stopped gives no outcome."""
    progress = _ProgressMessages()
    node = os.environ.get("SLURMD_NODENAME") or platform.node()
    digest = sys.stdin.buffer.readline().decode().strip()
    packed_order = sys.stdin.buffer.readline()
    if not packed_order.endswith(b"\n"):
        return _INTERRUPTED
    progress.send("started", f"Slurm job {os.environ.get('SLURM_JOB_ID', '')} on {node}")
    if digest != messages.code_digest():
        progress.send("refused", f"the node {node} has another gpuwheel than began this run")
        return 1

    try:
        _interrupt_when_stopped()
        outcome = _carry_out(messages.unpack(packed_order), node, progress)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (GpuwheelError, OSError) as error:
        outcome = JobOutcome(error)
    progress.send("outcome", messages.pack(outcome))
    return 1 if outcome.has_failed else 0


def _interrupt_when_stopped() -> None:
    """Raise KeyboardInterrupt, once, when Slurm ends the job or the input closes."""
    stopping = threading.Event()

    def interrupt(*_: object) -> None:
        if not stopping.is_set():
            stopping.set()
            raise KeyboardInterrupt

    def watch_input() -> None:
        with contextlib.suppress(OSError):
            os.read(sys.stdin.fileno(), 1)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    threading.Thread(target=watch_input, daemon=True).start()


def _carry_out(order: JobOrder, node: str, progress: _ProgressMessages) -> JobOutcome:
    """Check that this node can build what the submitting machine would, and compile it."""
    os.environ.update(order.variables)
    check_shared(order.shared_paths, order.held_lock, node)
    os.chdir(order.working_directory)

    budget = granted_budget(os.environ, host_budget())
    if order.most_jobs:
        budget = replace(budget, cores=min(budget.cores, order.most_jobs))
    store = open_object_store(order.compile_cache)
    with open_engine(order.engine) as engine:
        build = CellBuild(
            cell=order.cell,
            matrix=order.matrix,
            options=replace(order.options, object_store=store, budget=budget),
            toolchain=order.toolchain,
            source=order.source,
            engine=engine,
            directory=order.directory,
            progress=progress,
            name=order.cell.id,
        )
        _check_sandbox(build, node)
        _check_inputs(build, order, node)

        def attempt(
            build: CellBuild, jobs: int, retry: Retry | None
        ) -> CompiledCell | CellResult | Retry:
            if build.options.shard:
                return attempt_shard(build, jobs, retry)
            return compile_into_cache(build, jobs, order.entry)

        results = compile_side_by_side({build.name: build}, budget, lambda _: None, attempt)

    if not store:
        return JobOutcome(results[build.name])
    store.trim()
    return JobOutcome(results[build.name], tuple(rules.check_shared_cache(store)))


def _check_sandbox(build: CellBuild, node: str) -> None:
    """Raise if the toolchain was installed for the sandbox, and this node cannot make one."""
    if build.toolchain.fixed_paths and not build.engine.is_container and not sandbox.works():
        raise GpuwheelError(
            f"the node {node} allows no user namespaces, and the submitting machine does",
            tip="Set GPUWHEEL_SANDBOX=off, or name a container engine of the nodes with --engine.",
        )


def _check_inputs(build: CellBuild, order: JobOrder, node: str) -> None:
    """Raise if the build would have other inputs here than those that its product is kept under.

    A file of the host may be another on the node, or have been edited while the job waited.
    """
    here = messages.input_digests(build)
    differing = [name for name in here if here[name] != order.input_digests.get(name)]
    if differing:
        # An input that is too large to watch never looks the same twice, and is never reused.
        again = messages.input_digests(replace(build))
        differing = [name for name in differing if again[name] == here[name]]
    if differing:
        raise GpuwheelError(
            f"on the node {node}, {first_few(differing)} is not as it was when this run began",
            tip="Run this again. If that does not help, the node has a copy of its own, or its "
            "Python has another version of zlib.",
        )


if __name__ == "__main__":
    sys.exit(main())
