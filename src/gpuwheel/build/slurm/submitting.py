"""Submit one job, pass on its progress, and wait for its outcome."""

import contextlib
import logging
import re
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, assert_never

from gpuwheel.build.slurm import messages
from gpuwheel.build.slurm.messages import JobOrder, JobOutcome
from gpuwheel.build.slurm.resources import JobRequest
from gpuwheel.build.slurm.sharing import SHARING_TIP
from gpuwheel.core import cancelling
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.masking import mask_secrets
from gpuwheel.core.process import Child, decode_line, running
from gpuwheel.core.progress import Progress
from gpuwheel.core.text import counted, human_size
from gpuwheel.runners.slurm.jobs import SlurmJob, slurm_job

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 10
_LAST_LINES = 3
_UNSETTLED_STATES = ("RUNNING", "COMPLETING")
# Where only the step was ended, the job's state is just FAILED, and the cause is in the output.
_STATES_BY_MESSAGE = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "Out Of Memory|oom[-_]kill|exceeded memory limit": "OUT_OF_MEMORY",
}
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
    "OUT_OF_MEMORY": "was killed for memory",
}
_TIPS = {
    "TIMEOUT": "Give it longer with --timeout, or use --shards. The compile cache has what it did.",
    "OUT_OF_MEMORY": "Give it more with --memory.",
}


class JobLostError(GpuwheelError):
    """A job ended without an outcome."""

    def __init__(self, message: str, *, state: str, tip: str = "") -> None:
        super().__init__(message, tip=tip)
        self.state = state
        """The state in which Slurm left it, such as "TIMEOUT". It is empty if there was no job."""


@dataclass
class _JobOutput:
    """What has been heard of a job so far."""

    subject: str
    progress: Progress
    secrets: list[str] = field(repr=False)
    title: str = ""
    """As in "Slurm job 12 on node3", once it has started."""
    outcome: JobOutcome | None = None
    other_lines: deque[str] = field(default_factory=lambda: deque(maxlen=50))
    """The last of what Slurm has said, or a Python that failed."""

    def read(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                self._take(decode_line(line))

    def _take(self, line: str) -> None:
        message = messages.read_message(line)
        if not message:
            line = mask_secrets(line, self.secrets)
            logger.debug("%s: %s", self.subject, line)
            self.other_lines.append(line)
            self.progress.line(line, self.subject)
            return
        kind, text = message
        match kind:
            case "started":
                self.title = text
                self.progress.step(self.subject, f"started as {text}")
            case "step":
                self.progress.step(self.subject, text)
            case "line":
                self.progress.line(text, self.subject)
            case "warn":
                self.progress.warn(self.subject, text)
            case "refused":
                self.outcome = JobOutcome(GpuwheelError(text, tip=SHARING_TIP))
            case "outcome":
                self.outcome = messages.unpack(text)
            case _:
                assert_never(kind)


def run_job(
    order: JobOrder, request: JobRequest, env: Mapping[str, str], subject: str, progress: Progress
) -> JobOutcome:
    """Run an order as a job, or raise JobLostError. However this ends, the job is gone.

    `subject` is what the progress display calls the job.
    """
    text = f"{messages.code_digest()}\n{messages.pack(order)}\n"
    output = _JobOutput(subject, progress, secrets=order.secrets)
    progress.step(subject, f"waiting for Slurm ({_describe(request)})")
    with slurm_job(subject.replace(" ", "-").replace("/", "-of-"), env) as job:
        options = request.srun_options() | {"export": "ALL", "chdir": order.working_directory}
        # With -P, no file of the project can stand in for one of gpuwheel's imports.
        python = [sys.executable, "-P", "-m", "gpuwheel.build.slurm.node"]
        command = job.srun_command(options, [*request.hardware.args, *python])
        with running(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as srun:
            _converse(srun, text, output)
        if output.outcome:
            return output.outcome
        raise _explain_loss(job, output)


def _describe(request: JobRequest) -> str:
    parts = [counted(request.cores, "core")]
    if request.memory:
        parts.append(human_size(request.memory))
    if request.minutes:
        parts.append(counted(request.minutes, "minute"))
    return ", ".join(parts)


def _converse(srun: Child, text: str, output: _JobOutput) -> None:
    """Send the order's text, and listen until `srun` ends or this thread is cancelled."""
    stop = threading.Event()
    # srun reads nothing while its job waits in the queue, so the writing needs a thread too.
    writer = threading.Thread(target=_write, args=(srun.stdin, text, stop), daemon=True)
    reader = threading.Thread(target=output.read, args=(srun.stdout,), daemon=True)
    writer.start()
    reader.start()
    try:
        while srun.poll() is None:
            cancelling.raise_if_cancelled()
            time.sleep(cancelling.POLL_SECONDS)
    finally:
        stop.set()
        if output.title:
            # Slurm would kill the job outright, which could then not end its containers.
            with contextlib.suppress(subprocess.TimeoutExpired):
                srun.wait(_GRACE_SECONDS)
    reader.join(_GRACE_SECONDS)


def _write(stream: IO[bytes], text: str, stop: threading.Event) -> None:
    """Write the order, and keep the job's input open until it is to stop."""
    with contextlib.suppress(OSError), stream:
        stream.write(text.encode())
        stream.flush()
        stop.wait()


def _explain_loss(job: SlurmJob, output: _JobOutput) -> JobLostError:
    """Say why a job has ended without an outcome."""
    said = "\n".join(output.other_lines)
    states = [state for pattern, state in _STATES_BY_MESSAGE.items() if re.search(pattern, said)]
    state = states[0] if states else _final_state(job)
    title = output.title or "its Slurm job"
    if state in _ENDINGS:
        return JobLostError(f"{title} {_ENDINGS[state]}", state=state, tip=_TIPS.get(state, ""))

    lines = [line.strip() for line in output.other_lines if line.strip()]
    last_words = "; ".join(lines[-_LAST_LINES:]) or "it printed nothing"
    if output.title:
        return JobLostError(f"{title} ended early: {last_words}", state=state)
    if state and "Unable to allocate" not in said:
        message = f"the node could not start gpuwheel with {sys.executable}: {last_words}"
        return JobLostError(message, state=state, tip=SHARING_TIP)
    return JobLostError(f"Slurm did not take the job: {last_words}", state=state)


def _final_state(job: SlurmJob) -> str:
    """Return a job's state, waiting a little for Slurm to finish with the job."""
    deadline = time.monotonic() + _GRACE_SECONDS
    state = job.state()
    while state in _UNSETTLED_STATES and time.monotonic() < deadline:
        cancelling.raise_if_cancelled()
        time.sleep(0.5)
        state = job.state()
    return state
