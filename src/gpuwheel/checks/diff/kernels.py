"""Compare what each GPU gets of two artifacts' kernels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuwheel.backends.base.targets import Gpu, chips_of
from gpuwheel.checks.diff.change import Change
from gpuwheel.checks.kernels.families import lasting_symbol, mentions_architecture
from gpuwheel.checks.kernels.loaded import KernelIndex, LoadedKernel
from gpuwheel.checks.kernels.losses import WorkingFamilies, fault_of
from gpuwheel.core.text import comma_list

_REAL = "real"
_GONE = "gone"


class _KernelsOnGpu:
    """The kernels that one GPU gets of one artifact, from whichever libraries."""

    def __init__(self, index: KernelIndex, gpu: Gpu) -> None:
        libraries = [library for library in index.loaded_on(gpu) if library.is_preferred]
        images = [image for library in libraries for image in library.images]
        self.is_comparable = bool(images) and not any(
            image.kernels and image.kernels.unreadable for image in images
        )
        self.kernels = [loaded for library in libraries for loaded in library.kernels]
        self.working = WorkingFamilies(self.kernels)
        self.real = [loaded.kernel for loaded in self.kernels if loaded.is_real]
        self.real_symbols = {lasting_symbol(kernel.symbol) for kernel in self.real}
        self.real_families = {kernel.name.family for kernel in self.real}


class _Death(NamedTuple):
    name: str
    state: str


def kernel_changes(old: KernelIndex, new: KernelIndex, gpus: Sequence[Gpu]) -> Iterator[Change]:
    """Report the kernels that worked on a GPU and no longer do, and the other way round.

    A GPU on which one of the artifacts does not run at all is left to the comparison of GPUs.
    """
    lost: dict[_Death, list[Gpu]] = {}
    gained: dict[_Death, list[Gpu]] = {}
    for gpu in gpus:
        before = _KernelsOnGpu(old, gpu)
        now = _KernelsOnGpu(new, gpu)
        if before.is_comparable and now.is_comparable:
            for death in _deaths(before, now):
                lost.setdefault(death, []).append(gpu)
            for death in _deaths(now, before):
                if death.state != _GONE:  # A new kernel is no news.
                    gained.setdefault(death, []).append(gpu)

    for (name, state), affected in sorted(lost.items(), key=lambda item: item[0]):
        yield Change(
            kind="kernel",
            lost=True,
            name=name if state == _GONE else f"{name} on {comma_list(affected)}",
            old=_REAL,
            new=state,
            minor=state == _GONE,  # Kernels are often renamed, or replaced by others.
            gpus=chips_of(affected),
        )
    for (name, state), affected in sorted(gained.items(), key=lambda item: item[0]):
        yield Change(
            kind="kernel",
            lost=False,
            name=f"{name} on {comma_list(affected)}",
            old=state,
            new=_REAL,
            gpus=chips_of(affected),
        )


def _deaths(before: _KernelsOnGpu, now: _KernelsOnGpu) -> set[_Death]:
    """Name the kernels that are real `before` and not `now`."""
    deaths = set()
    for loaded in now.kernels:
        if not loaded.is_real and _has_died(loaded, before, now):
            fault = fault_of(loaded, is_promised=True)
            state = fault or (
                "prints" if loaded.body and loaded.body.state == "prints" else "traps"
            )
            deaths.add(_Death(loaded.kernel.name.shown, state))

    families = {loaded.kernel.name.family for loaded in now.kernels}
    for kernel in before.real:
        if kernel.name.family not in families and not now.working.stand_in_for(kernel):
            deaths.add(_Death(kernel.name.shown, _GONE))
    return deaths


def _has_died(loaded: LoadedKernel, before: _KernelsOnGpu, now: _KernelsOnGpu) -> bool:
    kernel = loaded.kernel
    if not now.working.stand_in_for(kernel):
        return kernel.name.family in before.real_families
    # Its family still works, which excuses only a member that was meant for other GPUs.
    symbol = lasting_symbol(kernel.symbol)
    was_real = symbol in before.real_symbols and symbol not in now.real_symbols
    return was_real and not kernel.name.is_for_some_gpus and not mentions_architecture(symbol)
