"""Check that code serves the GPUs that it is promised to.

`plan` applies these rules to the targets that a cell asks for, and `audit` applies them to the
images that were really built, so the two report the same fault in the same words.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuwheel import backends
from gpuwheel.backends import compatibility
from gpuwheel.backends.base.targets import Gpu, ImageChoice, Target, chips_of
from gpuwheel.backends.ranges import TargetRange, meets
from gpuwheel.core.findings import Finding, severity_of
from gpuwheel.core.platforms import Os
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version

if TYPE_CHECKING:  # The matrix imports pydantic, which `inspect` and a plain `audit` do without.
    from gpuwheel.matrix.cell import Operation


@dataclass(frozen=True)
class GpuCoverage:
    """Which image one GPU loads, and which driver it needs for that."""

    gpu: Gpu
    choice: ImageChoice
    minimum_driver: Version | None


def coverage_of(
    gpu: Gpu, targets: Iterable[Target], toolkit: Version | None, os: Os
) -> GpuCoverage:
    """Work out how a GPU would be served by code that this toolkit compiled for these targets."""
    choice = compatibility.choose_image(gpu.chip, targets)
    minimum_driver = None
    if toolkit and choice.image:
        model = backends.get(gpu.backend).targets
        minimum_driver = model.minimum_driver(toolkit, os, jit=choice.image.needs_jit)
    return GpuCoverage(gpu, choice, minimum_driver)


def gpu_uncovered(gpu: Gpu, reason: str, *, firm: bool, subject: str = "Nothing runs") -> Finding:
    """Make the finding for a promised GPU that is not served. `subject` starts its sentence."""
    message = f"{subject} on {gpu}: {reason}. Add the target {gpu.chip}."
    return Finding(severity_of(firm=firm), "gpu-uncovered", message, gpus=chips_of([gpu]))


def driver_too_old(coverages: Iterable[GpuCoverage], promised: Version | None) -> Iterator[Finding]:
    """Report the GPUs that need a newer driver than the promised one, grouped by their cause."""
    if promised is None:
        return
    gpus_by_cause: dict[tuple[Version, bool, str], list[Gpu]] = {}
    for coverage in coverages:
        minimum = coverage.minimum_driver
        if minimum and not promised.reaches(minimum):
            cause = (minimum, coverage.choice.how == "jit", coverage.gpu.backend)
            gpus_by_cause.setdefault(cause, []).append(coverage.gpu)

    for (minimum, is_jit, backend), gpus in gpus_by_cause.items():
        if is_jit:
            code = backends.get(backend).libraries.jit_code_name
            remedy = "Add machine code"
        else:
            code = "machine code"
            remedy = "Use an older toolkit"
        yield Finding(
            "error",
            "driver-too-old",
            f"Driver {promised} is promised, but this toolkit's {code} needs {minimum} on "
            f"{comma_list(gpus)}. {remedy}, or promise {minimum}.",
            gpus=chips_of(gpus),
        )


def op_unavailable(op: "Operation", coverages: Iterable[GpuCoverage]) -> Iterator[Finding]:
    """Report the GPUs on which an operation lacks the instructions that it requires.

    What counts is the image that the GPU loads, and not the GPU: old PTX stays old on a new GPU.
    """
    if not op.requires:
        return
    shortfalls = []
    lacking = []
    ranges = [each for each in op.requires if isinstance(each, TargetRange)]
    is_too_new = False
    for coverage in coverages:
        image = coverage.choice.image
        if image is None or coverage.gpu not in op.gpus:
            continue
        if not any(meets(image, requirement) for requirement in op.requires):
            is_too_new = is_too_new or any(each.ends_before(image) for each in ranges)
            shortfalls.append(f"{coverage.gpu} loads {image}")
            lacking.append(coverage.gpu)
    if shortfalls:
        required = dict.fromkeys(
            str(each if isinstance(each, TargetRange) else each.machine_code())
            for each in op.requires
        )
        remedy = "Give the operation code for it" if is_too_new else "Add a newer target"
        yield Finding(
            "error",
            "op-unavailable",
            f"{op.name} needs code compiled for {' or '.join(required)}, but "
            f"{comma_list(shortfalls)}. "
            f"{remedy}, or list the GPU under the operation's `except`.",
            gpus=chips_of(lacking),
        )
