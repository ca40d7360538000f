"""Turn the judgement of an artifact's kernels into the public `KernelReport`."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwheel.api.results import InspectedKernel, KernelReport, LostKernels
from gpuwheel.backends.base.targets import Gpu
from gpuwheel.binaries.facts import ArtifactContents
from gpuwheel.checks.kernels.findings import KernelJudgement
from gpuwheel.checks.kernels.losses import KernelLoss
from gpuwheel.core.errors import Location


def kernel_report_of(contents: ArtifactContents, gpus: Sequence[Gpu]) -> KernelReport:
    """Describe each kernel, and what each GPU gets of them."""
    judgement = KernelJudgement(contents, gpus)
    index = judgement.index
    kernels = []
    for library in index.libraries:
        for kernel in index.kernels_of(library):
            inspected = InspectedKernel(
                library=library.path,
                symbol=kernel.symbol,
                name=kernel.name.shown,
                states={str(target): body.state for target, body in kernel.bodies.items()},
            )
            kernels.append(inspected)
    return KernelReport(
        counts={str(gpu.chip): judgement.counts_on(gpu) for gpu in judgement.gpus},
        lost=tuple(map(_lost_kernels, judgement.losses)),
        findings=tuple(
            replace(each, where=Location(contents.path)) for each in judgement.findings()
        ),
        kernels=tuple(kernels),
    )


def _lost_kernels(loss: KernelLoss) -> LostKernels:
    return LostKernels(
        library=loss.path,
        gpu=str(loss.gpu.chip),
        name=loss.name,
        state=loss.fault,
        image=str(loss.image) if loss.image else None,
        real_on=tuple(map(str, loss.real_on)),
        mended_by=tuple(map(str, loss.mending_targets)),
        message=loss.message,
        symbols=loss.symbols,
    )
