"""Audit rules: whether each kernel works on the promised GPUs.

A dead kernel is a warning, since the bytes cannot show that anything launches it. It is an error
where the matrix promises it as an operation.
"""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from gpuwheel.backends.base.targets import Gpu, chips_of
from gpuwheel.checks.audit.context import AuditContext
from gpuwheel.checks.gaps import gaps_of
from gpuwheel.checks.kernels.findings import (
    KernelJudgement,
    describe_losses,
    list_kernels,
    loss_findings,
)
from gpuwheel.checks.kernels.loaded import LoadedKernel, LoadedLibrary, ModuleKernel
from gpuwheel.checks.kernels.losses import KernelFault, KernelLoss, fault_of, loss_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, first_few

if TYPE_CHECKING:  # The matrix imports pydantic, which an audit with no matrix does without.
    from gpuwheel.matrix.cell import Operation


def kernels_lost(context: AuditContext) -> Iterator[Finding]:
    """Report the families of kernels that a GPU lacks, unless another rule names them."""
    judgement = context.kernels
    if judgement is None:
        return
    if not context.judges_kernels:
        if context.cell and context.cell.ops:  # The kernels were read for the operations' sake.
            yield from judgement.unread_findings()
        return

    in_gaps: set[tuple[Gpu, str]] = set()
    for overall in context.support_by_gpu if context.gpus else ():
        in_gaps.update((overall.gpu, path) for gap in gaps_of(overall) for path in gap.paths)
    in_operations: set[tuple[Gpu, str]] = set()
    for op in context.cell.ops if context.cell else ():
        for loss in _losses_of_operation(judgement, op):
            in_operations.update((loss.gpu, symbol) for symbol in loss.symbols)

    yield from loss_findings(
        loss
        for loss in judgement.losses
        if not (loss.image is None and (loss.gpu, loss.path) in in_gaps)
        and not all((loss.gpu, symbol) in in_operations for symbol in loss.symbols)
    )
    yield from judgement.unread_findings()
    yield from judgement.vendor_findings()


def lacking_in(context: AuditContext, gpu: Gpu, paths: Collection[str]) -> str:
    """Name the kernels in those modules of some libraries that a GPU cannot load."""
    if context.kernels is None or not context.judges_kernels:
        return ""
    losses = []
    for library in context.kernels.loaded:
        if library.gpu != gpu or library.library.path not in paths:
            continue
        by_name: dict[str, list[tuple[LoadedKernel, KernelFault]]] = {}
        for loaded in library.kernels:
            if loaded.image is None and fault_of(loaded):
                by_name.setdefault(loaded.kernel.name.shown, []).append((loaded, "missing"))
        losses += [loss_of(library, dead) for _, dead in sorted(by_name.items())]
    return list_kernels(losses)


def is_kernel(context: AuditContext, symbol: str | None) -> bool:
    """Say whether an operation's `symbol` names a kernel."""
    if context.kernels is None or not symbol:
        return False
    index = context.kernels.index
    kernels = (kernel for library in index.libraries for kernel in index.kernels_of(library))
    return any(_is_named(kernel, symbol) for kernel in kernels)


def operations_dead(context: AuditContext) -> Iterator[Finding]:
    """Report the operations whose stub a promised GPU loads, or whose kernel is dead there."""
    if context.kernels is None or context.cell is None:
        return
    for op in context.cell.ops:
        losses = _losses_of_operation(context.kernels, op)
        by_fault: dict[KernelFault, list[KernelLoss]] = {}
        for loss in losses:
            by_fault.setdefault(loss.fault, []).append(loss)
        for alike in by_fault.values():
            message = f"{op.name} is compiled out: {describe_losses(alike)}"
            gpus = chips_of(loss.gpu for loss in alike)
            yield Finding("error", "op-compiled-out", message, gpus=gpus)
        yield from _stub_findings(context.kernels, op, {loss.gpu for loss in losses})


def _stub_findings(
    judgement: KernelJudgement, op: "Operation", reported: Collection[Gpu]
) -> Iterator[Finding]:
    """Report a stub's text in device code where no dead kernel has been found to print it."""
    gpus = []
    places = []
    for library in _libraries_for(judgement, op):
        for image in library.images:
            if image.kernels and op.stub in image.kernels.texts and library.gpu not in reported:
                gpus.append(library.gpu)
                places.append(f"the {image.target} code of {library.library.path}")
    if gpus:
        yield Finding(
            "error",
            "op-compiled-out",
            f"{op.name} is compiled out on {comma_list(dict.fromkeys(gpus))}: the stub's text, "
            f"{op.stub!r}, is in {first_few(list(dict.fromkeys(places)))}. Add the target that it "
            "needs, or list the GPU under the operation's `except`.",
            gpus=chips_of(gpus),
        )


def _libraries_for(judgement: KernelJudgement, op: "Operation") -> list[LoadedLibrary]:
    """Return what each GPU loads on which an operation is promised. With no GPUs, that is all."""
    return [
        library
        for library in judgement.loaded
        if library.is_preferred and (not op.gpus or library.gpu in op.gpus)
    ]


def _losses_of_operation(judgement: KernelJudgement, op: "Operation") -> list[KernelLoss]:
    """List the dead kernels that an operation names, or that print its stub's text."""
    losses = []
    for library in _libraries_for(judgement, op):
        named = [
            each for each in library.kernels if op.symbol and _is_named(each.kernel, op.symbol)
        ]
        suspects = [] if any(loaded.is_real for loaded in named) else named
        for loaded in library.kernels if op.stub else ():
            messages = loaded.body.messages if loaded.body else ()
            if any(op.stub and op.stub in text for text in messages) and loaded not in suspects:
                suspects.append(loaded)

        dead: list[tuple[LoadedKernel, KernelFault]] = []
        for loaded in suspects:
            fault = fault_of(loaded, is_promised=True)
            if fault:
                dead.append((loaded, fault))
        if dead:
            losses.append(loss_of(library, dead))
    return losses


def _is_named(kernel: ModuleKernel, symbol: str) -> bool:
    """Say whether `symbol` is a kernel's symbol, or its name with any of its namespaces."""
    name = kernel.name.shown.partition("<")[0]
    return symbol in (kernel.symbol, name) or name.endswith(f"::{symbol}")
