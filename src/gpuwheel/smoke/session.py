"""Test one wheel at one place.

This is gpuwheel's end of the exchange that `payload/agent.py` describes.
"""

import json
import logging
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import ValidationError

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import Log
from gpuwheel.smoke import carried
from gpuwheel.smoke.conversation import Conversation, start_conversation
from gpuwheel.smoke.kit import Kit
from gpuwheel.smoke.machines import large_packages
from gpuwheel.smoke.payload.agent import MACHINE_PREFIX
from gpuwheel.smoke.payload.job import UnfitError
from gpuwheel.smoke.payload.machine import Machine
from gpuwheel.smoke.payload.masking import SecretMask, secrets_in_environment
from gpuwheel.smoke.payload.results import RESULT_PREFIX, SmokeResult
from gpuwheel.smoke.payload.verdict import SmokeVerdict
from gpuwheel.smoke.places.base import SETUP_SECONDS, Place
from gpuwheel.smoke.requirements import leave_out_at
from gpuwheel.smoke.under_test import WheelUnderTest
from gpuwheel.wheelhouse.evidence_records import Evidence

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
_LOG_TAIL_LINES = 100


class SmokeSession:
    """One wheel's tests at one place, from starting a Python there to reading the last result."""

    def __init__(self, under_test: WheelUnderTest, place: Place, timeout: int, log: Log) -> None:
        self._under_test = under_test
        self._place = place
        self._timeout = timeout
        self._log = log
        self._mask = SecretMask(secrets_in_environment(under_test.secret_variables))
        # The lines that are no part of the exchange, such as ssh's errors. They explain a failure.
        self._other_output: list[str] = []

    def run(self) -> list[Evidence]:
        """Return the evidence for each device, or a single "not-run" if no device is suitable.

        This raises GpuwheelError only if the tests never started. After that, a hang or a lost
        connection is a failed result.
        """
        try:
            with (
                self._place.open(self._under_test) as python,
                start_conversation(python) as conversation,
            ):
                machine = self._start_agent(conversation)
                return self._run_kit(conversation, machine)
        except UnfitError as error:
            job = self._under_test.job
            logger.debug("%s cannot run at %s: %s", job.cell.id, self._place.name, error)
            verdict = SmokeVerdict("not-run", str(error))
            return [_as_evidence(SmokeResult.of(job, None, "", verdict, host=""))]

    def _start_agent(self, conversation: Conversation) -> Machine:
        """Send the agent and the payload, and return the agent's description of its machine."""
        job = self._under_test.job
        gpu_backends = [job.cell.backend] if job.needs_gpu else []
        source = carried.AGENT.read_text("utf-8")
        source += f"\nsys.exit(serve({gpu_backends!r}, {large_packages()!r}))\n"
        # The Python there runs AGENT_LOADER, which expects the source as one string literal.
        conversation.send([ascii(source).encode() + b"\n"])
        conversation.send(_frame_files(carried.payload_files()))

        # There is no deadline, because a job may wait in a queue for days.
        description = next(self._messages(conversation, MACHINE_PREFIX, None), None)
        if description is None:
            raise GpuwheelError(
                f"{self._place.name} did not start the tests: {self._last_output()}"
            )
        logger.debug("the machine at %s is %s", self._place.name, description)
        return Machine.from_json(json.loads(description))

    def _run_kit(self, conversation: Conversation, machine: Machine) -> list[Evidence]:
        """Send a kit with only what the machine lacks, and collect its results."""
        job = self._under_test.job
        devices = machine.devices_for(job)
        leave_out = leave_out_at(machine, self._under_test)
        kit = Kit(self._timeout)
        kit.add(self._under_test, [job.python or machine.python_series], leave_out)
        conversation.send(_frame_files(kit.contents()))

        deadline = time.monotonic() + SETUP_SECONDS + self._timeout * len(devices)
        results = []
        for text in self._messages(conversation, RESULT_PREFIX, deadline):
            try:
                results.append(Evidence.model_validate_json(text))
            except ValidationError:
                self._other_output.append("a result was cut short")
        # A result with no device says that the job as a whole could not run.
        if any(result.device is None for result in results):
            return results

        # The kit tests the devices in this order, so those at the end have gone unanswered.
        cause = "it stopped answering" if time.monotonic() > deadline else self._last_output()
        lost = SmokeVerdict("failed", f"the run at {self._place.name} was lost: {cause}")
        log = "\n".join(self._other_output[-_LOG_TAIL_LINES:])
        python = machine.python
        if job.python and machine.other_python_for(job):
            python = job.python.removesuffix("t")
        for device in devices[len(results) :]:
            result = SmokeResult.of(job, device, python, lost, log=log, host=machine.host)
            results.append(_as_evidence(result))
        return results

    def _messages(
        self, conversation: Conversation, prefix: str, deadline: float | None
    ) -> Iterator[str]:
        """Yield the rest of each line that starts with the prefix, and log the other lines."""
        for line in conversation.lines(deadline):
            if line.startswith(prefix):
                yield line.removeprefix(prefix)
            elif line:
                masked = self._mask.apply(line)
                self._other_output.append(masked)
                self._log(masked)

    def _last_output(self) -> str:
        return " ".join(self._other_output[-2:]) or "it ended without any output"


def _as_evidence(result: SmokeResult) -> Evidence:
    return Evidence.model_validate(result.as_json())


def _frame_files(files: Mapping[str, Path | bytes]) -> Iterator[bytes]:
    """Yield files as the agent reads them: each a header line and its bytes, then an empty line."""
    for name, source in files.items():
        size = source.stat().st_size if isinstance(source, Path) else len(source)
        yield json.dumps([name, size]).encode() + b"\n"
        if isinstance(source, Path):
            with source.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
        else:
            yield source
    yield b"\n"
