"""Decide which kernels are dead on a GPU, and which families that leaves with no working member."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, assert_never

from gpuwheel import backends
from gpuwheel.backends.base.control_flow import KernelBody
from gpuwheel.backends.base.targets import Gpu, Target, sort_targets
from gpuwheel.checks.kernels.families import lasting_symbol, mentions_architecture
from gpuwheel.checks.kernels.loaded import LoadedKernel, LoadedLibrary, ModuleKernel

KernelFault = Literal["missing", "empty", "traps", "traps-in-loop", "prints"]
"""How a kernel is dead on a GPU. All but the first are states of `control_flow.KernelState`."""

# A stub's message, as opposed to that of a kernel which is there to print or to check its input.
_STUB_WORDS = re.compile(
    r"(?i)compute capabilit|(?<![a-z/])arch(itecture)?(?![a-z/])|no device code"
    r"|not (implemented|compiled)|\b(this|newer|another) gpu"
)
# These would do for a kernel that checks its input, but not for one that can only print.
_COMPLAINT_WORDS = re.compile(
    r"(?i)not (available|supported)|un(available|supported)|requires|needs"
)
_DELIBERATE_TRAP = re.compile(r"(?i)(?<![a-z])(trap|abort|crash|panic|assert|fail)(?![a-z])")
_PATH_OR_SIGNATURE = re.compile(r"\S*\.(cu|cuh|h|hpp|hip|cpp|cc|inl)|void .*\)", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class KernelLoss:
    """The kernels of one family that are dead on one GPU, which has no other in their place."""

    path: str
    """The library that holds them."""
    gpu: Gpu
    name: str
    """The name of the first of them."""
    symbols: tuple[str, ...]
    fault: KernelFault
    """How most of them are dead. The other fields describe those."""
    image: Target | None
    """The image that the GPU loads of their module, if it can load any."""
    real_on: tuple[Target, ...]
    message: str
    """What they print or assert."""
    mending_targets: tuple[Target, ...]
    """Any one of these would probably give the GPU working code."""


def fault_of(loaded: LoadedKernel, *, is_promised: bool = False) -> KernelFault | None:
    """Say how a kernel is dead on a GPU, or return None if it does there what it is meant to.

    A kernel that the matrix promises cannot be meant to be empty, or only to trap.
    """
    kernel = loaded.kernel
    body = loaded.body
    if body is None:
        return "missing" if is_promised or _working_targets(kernel) else None
    if body.state == "real":
        return None
    if is_promised and body.state in ("empty", "traps"):
        return body.state

    # SASS and PTX of one compiler pass do the same, even if only one of them could be followed.
    assert loaded.image  # A body comes from an image.
    own_pass = loaded.image.machine_code()
    is_real_elsewhere = any(target.machine_code() != own_pass for target in kernel.real_on)
    if not is_real_elsewhere and not _is_stub(kernel, body, loaded.image):
        return None
    return "traps" if body.state == "checks" else body.state


def _working_targets(kernel: ModuleKernel) -> Sequence[Target]:
    """Return the targets where a kernel is real or, if it is only meant to check or print, does."""
    return kernel.real_on or [
        target
        for target, body in kernel.bodies.items()
        if body.state in ("checks", "prints") and not _is_stub(kernel, body, target)
    ]


def _is_stub(kernel: ModuleKernel, body: KernelBody, image: Target) -> bool:
    """Say whether code is plainly a stub, with no other target's code to compare it with."""
    match body.state:
        case "real":
            return False
        case "empty":
            # Libraries have empty kernels on purpose, but do not name them after an architecture.
            return _lacks_own_target(kernel, image)
        case "traps":
            is_deliberate = not body.messages and _DELIBERATE_TRAP.search(kernel.name.shown)
            return not is_deliberate
        case "traps-in-loop" | "checks" | "prints":
            message = _message_of(body)
            if body.state == "prints" and _COMPLAINT_WORDS.search(message):
                return True
            return bool(_STUB_WORDS.search(message)) or mentions_architecture(message)
        case _:
            assert_never(body.state)


def _lacks_own_target(kernel: ModuleKernel, image: Target) -> bool:
    """Say whether a kernel is named after its image's GPU, but was built without its extras."""
    model = backends.get(image.backend).targets
    chips = image.chips()
    if len(chips) != 1 or model.chip_named_in(lasting_symbol(kernel.symbol)) != chips[0]:
        return False
    return bool(model.mending_targets(chips[0], image, ()))


def _message_of(body: KernelBody) -> str:
    """Return the first text of a kernel that is not an assertion's file or function."""
    texts = [text.strip() for text in body.messages]
    return next((text for text in texts if not _PATH_OR_SIGNATURE.fullmatch(text)), "")


class WorkingFamilies:
    """The families of which a GPU has a working member."""

    def __init__(self, kernels: Iterable[LoadedKernel]) -> None:
        working = [loaded.kernel for loaded in kernels if loaded.is_real]
        self._families = {kernel.name.family for kernel in working}
        self._families_of_modules = {
            (kernel.module_number, kernel.name.family) for kernel in working
        }
        self._variant_families = {
            kernel.name.family for kernel in working if kernel.name.is_for_some_gpus
        }
        self._wider_families = {kernel.name.wider_family for kernel in working}

    def stand_in_for(self, kernel: ModuleKernel) -> bool:
        if kernel.name.is_for_some_gpus and kernel.name.wider_family in self._wider_families:
            return True
        return kernel.name.family in self._families

    def stand_in_for_stub(self, kernel: ModuleKernel) -> bool:
        """Do as `stand_in_for` does, for a kernel whose module has code for the GPU.

        A plain function of the same name in another source file is then another kernel, which is
        static or an overload.
        """
        name = kernel.name
        if name.is_template or name.is_for_some_gpus or name.family in self._variant_families:
            return self.stand_in_for(kernel)
        return (kernel.module_number, name.family) in self._families_of_modules


def losses_of(library: LoadedLibrary) -> list[KernelLoss]:
    """List the families of a library that have dead members on a GPU, and no working one."""
    working = WorkingFamilies(library.kernels)
    dead_by_family: dict[str, list[tuple[LoadedKernel, KernelFault]]] = {}
    for loaded in library.kernels:
        fault = fault_of(loaded)
        if fault is None:
            continue
        stand_in_for = working.stand_in_for_stub if loaded.image else working.stand_in_for
        if stand_in_for(loaded.kernel) and not _is_chosen_and_fails(loaded, library.gpu):
            continue
        name = loaded.kernel.name
        family = name.wider_family if name.is_for_some_gpus else name.family
        dead_by_family.setdefault(family, []).append((loaded, fault))
    return [loss_of(library, dead) for _, dead in sorted(dead_by_family.items())]


def _is_chosen_and_fails(loaded: LoadedKernel, gpu: Gpu) -> bool:
    """Say whether a family's member for this very GPU complains that it needs another target.

    A library chooses that member, whichever others would work.
    """
    if loaded.image is None or loaded.body is None or loaded.body.state == "empty":
        return False
    return gpu.chip in loaded.image.chips() and _lacks_own_target(loaded.kernel, loaded.image)


def loss_of(library: LoadedLibrary, dead: list[tuple[LoadedKernel, KernelFault]]) -> KernelLoss:
    """Describe some dead kernels, each with its fault, as one loss."""
    dead = sorted(dead, key=lambda pair: pair[0].kernel.symbol)
    ((fault, _),) = Counter(fault for _, fault in dead).most_common(1)
    typical = [loaded for loaded, own_fault in dead if own_fault == fault]
    first = typical[0]
    real_on = sort_targets(
        target for loaded in typical for target in _working_targets(loaded.kernel)
    )
    message = _message_of(first.body) if first.body else ""

    chip = library.gpu.chip
    model = backends.get(chip.backend).targets
    mending_targets = tuple(model.mending_targets(chip, first.image, real_on))
    named_chip = model.chip_named_in(lasting_symbol(first.kernel.symbol))
    if not real_on and named_chip and named_chip != chip:
        mending_targets = ()  # It was written for another GPU.
    return KernelLoss(
        path=library.library.path,
        gpu=library.gpu,
        name=first.kernel.name.shown,
        symbols=tuple(dict.fromkeys(loaded.kernel.symbol for loaded, _ in dead)),
        fault=fault,
        image=first.image,
        real_on=real_on,
        message=message,
        mending_targets=mending_targets,
    )
