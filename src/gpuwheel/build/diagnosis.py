"""Write a build's log, and find the cause of a failure in it."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.build.compilers.inside import memory
from gpuwheel.build.shim.calls import read_calls
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.masking import mask_secrets
from gpuwheel.core.process import CommandError, Log, TimedOutError


class BuildStoppedError(GpuwheelError):
    """A command of the build failed. The message is the cause that its log gives."""


class OutOfMemoryError(GpuwheelError):
    """A compiler was killed, or could not allocate memory."""


@dataclass(frozen=True)
class _Symptom:
    """A kind of line that explains a failure."""

    pattern: str
    following_lines: int = 0
    """How many further lines belong to the message."""


_OUT_OF_MEMORY = rf"{memory.OUT_OF_MEMORY}|{memory.GAVE_UP}|^FAILED: \[code=137\]"
# The first symptom that appears anywhere in the log wins, because the later ones are what
# wrappers say about the earlier ones.
_SYMPTOMS = (
    # The machine, and the compile cache.
    _Symptom(r"No space left on device|Disk quota exceeded"),
    _Symptom(memory.GAVE_UP),
    _Symptom(rf"{_OUT_OF_MEMORY}|died due to signal"),
    _Symptom(r"^\s*sccache: error"),
    # A compiler, about a line of source.
    _Symptom(r"^\S.*(\([\d,]+\)|:\d+|line>): (fatal |catastrophic )?error\b"),
    # The CUDA tools, whose output CMake indents, the linker and the compiler driver.
    _Symptom(r"^\s*(nvcc|ptxas|nvlink|fatbinary)\b.*\b(fatal|error) *:"),
    _Symptom(
        r"undefined reference to|\bld(\.\w+)?: (cannot|error)|(cc|\+\+|cc1\w*): (fatal )?error"
    ),
    # CMake, Meson, the build front end, the repair tool, and Microsoft's linker and shell.
    _Symptom(r"^CMake Error", following_lines=2),
    _Symptom(r"meson(\.build|\.options|_options\.txt):\d+:\d+: ERROR: "),
    _Symptom(r"^ERROR (Missing|Unmet) dependencies", following_lines=3),
    _Symptom(r"auditwheel.*error:|\bLNK[0-9]{4}: |is not recognized as an internal"),
    # A Python exception, or a shell script.
    _Symptom(
        r"^(?!subprocess\.)[\w.]*(Error|Exception|PackageNotFound\w*): |: (command )?not found$"
    ),
    # The distros' packaging tools, patch and pytest.
    _Symptom(
        r"^E: |^(dh_\w+|dpkg-\w+): error|^ \* ERROR: |Hunk #\d+ FAILED|^FAILED ", following_lines=1
    ),
    # Anything else that calls itself an error.
    _Symptom(r"^\s*(meson-python: )?(error|ERROR)\b|pure Python wheel"),
    _Symptom(r"^cibuildwheel: error:"),
)
# The directory of the project's copy, whether it is mounted at /project or lies in the cache.
_PROJECT_COPY = re.compile(r"(?<!\S)(/\S*?/work/[^/\s]+)?/project/")
_LONGEST_CAUSE = 400


def diagnose(lines: Sequence[str], fallback: str, probes: Collection[str] = ()) -> str:
    """Return the message in a log that best explains a failure, or `fallback` if none does.

    `probes` are the sources with which the build only tried the compiler out. Such a trial may fail
    by design, so its errors count only if nothing else has failed.
    """
    # Lines that start with "+ " echo a command, which may well contain the word "error".
    output = [line for line in lines if line.strip() and not line.lstrip().startswith("+ ")]
    starts = tuple(f"{source}{mark}" for source in probes for mark in ":(")
    if any(line.startswith(starts) for line in output):
        fallback = diagnose(output, fallback)
        output = [line for line in output if not line.startswith(starts)]
    for symptom in _SYMPTOMS:
        pattern = re.compile(symptom.pattern)
        for index, line in enumerate(output):
            if pattern.search(line):
                return _as_cause(output[index : index + symptom.following_lines + 1])
    return fallback


def _as_cause(lines: Sequence[str]) -> str:
    """Join a message into one short line, with its paths relative to the user's project."""
    cause = " ".join(" ".join(lines).split())
    if memory.GAVE_UP in cause:
        cause = cause.rpartition("gpuwheel: ")[2]
    if cause.startswith("sccache: error"):
        cause += ". `--compile-cache off` builds without it"
    return _PROJECT_COPY.sub("", cause)[:_LONGEST_CAUSE]


@contextlib.contextmanager
def build_log(
    path: Path, *, calls: Path, on_line: Log, secrets: Collection[str], timeout: int | None
) -> Iterator[Log]:
    """Yield a function that writes a line to a new log file and to `on_line`, masking secrets.

    A failure within the block is raised again with its cause as its message: the compiler's error
    rather than the exit status of the tool that ran it. `timeout` and `calls`, the record of
    compiler calls, are only for that message.
    """
    with path.open("wb", buffering=0) as file:

        def log(line: str) -> None:
            line = mask_secrets(line, secrets)
            file.write(f"{line}\n".encode(errors="replace"))
            on_line(line)

        try:
            yield log
        except (GpuwheelError, OSError) as error:
            error_type, cause = _explain(error, path, calls, timeout)
            # The log's own disk may be the one that is full.
            with contextlib.suppress(OSError):
                log(f"gpuwheel: {cause}")
            raise error_type(mask_secrets(cause, secrets)) from None


def _explain(
    error: GpuwheelError | OSError, log_path: Path, calls: Path, timeout: int | None
) -> tuple[type[GpuwheelError], str]:
    """Return the type of error to raise in place of this one, and its message."""
    if isinstance(error, TimedOutError):
        return GpuwheelError, f"stopped at the timeout of {timeout} s"
    # A command's error has no output of its own when that went to the log.
    if isinstance(error, CommandError) and not error.output:
        lines = log_path.read_text("utf-8", errors="replace").splitlines()
        probes = [source for call in read_calls(calls) if call.probe for source in call.sources]
        cause = diagnose(lines, fallback=str(error), probes=probes)
        if any(re.search(_OUT_OF_MEMORY, line) for line in lines):
            return OutOfMemoryError, cause
        return BuildStoppedError, cause
    if isinstance(error, BuildStoppedError):
        return BuildStoppedError, str(error)
    if isinstance(error, GpuwheelError):
        return GpuwheelError, error.advice
    return GpuwheelError, str(error)
