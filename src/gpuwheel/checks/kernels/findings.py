"""Judge an artifact's kernels for some GPUs, and put the losses into words, each cause once."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuwheel.backends.base.targets import Gpu, Target, chips_of, sort_targets
from gpuwheel.binaries.facts import ArtifactContents
from gpuwheel.checks.kernels.loaded import KernelIndex, LoadedLibrary
from gpuwheel.checks.kernels.losses import KernelFault, KernelLoss, fault_of, losses_of
from gpuwheel.core.findings import Code, Finding
from gpuwheel.core.text import comma_list, first_few
from gpuwheel.core.versions import Version

_MOST_KERNELS_NAMED = 12
_LONGEST_NAME = 120
_LONGEST_QUOTE = 160


class _Wording(NamedTuple):
    code: Code
    of_one: str
    of_several: str


_WORDINGS: dict[KernelFault, _Wording] = {
    "missing": _Wording("kernel-missing", "is missing", "are missing"),
    "empty": _Wording("kernel-empty", "is empty", "are empty"),
    "traps": _Wording("kernel-traps", "only traps", "only trap"),
    "traps-in-loop": _Wording("kernel-traps", "traps in its main loop", "trap in their main loops"),
    "prints": _Wording("kernel-traps", "only prints a message", "only print a message"),
}


class KernelJudgement:
    """What each of some GPUs gets of an artifact's kernels."""

    def __init__(
        self, contents: ArtifactContents, gpus: Sequence[Gpu], driver: Version | None = None
    ) -> None:
        """With no `gpus`, those are judged that the artifact's own targets are named after."""
        self.index = KernelIndex(contents, driver)
        self.gpus = list(gpus) or self.index.own_gpus()

    @functools.cached_property
    def loaded(self) -> list[LoadedLibrary]:
        return [library for gpu in self.gpus for library in self.index.loaded_on(gpu)]

    @functools.cached_property
    def losses(self) -> list[KernelLoss]:
        return [loss for library in self.loaded for loss in losses_of(library)]

    def counts_on(self, gpu: Gpu) -> dict[str, int]:
        """Count a GPU's kernels as "real", by their fault, or as "idle".

        An idle kernel stores no result for any target, and seems to be meant not to.
        """
        counts = Counter({"real": 0})
        for library in self.loaded:
            if library.gpu == gpu and library.is_preferred:
                for loaded in library.kernels:
                    counts["real" if loaded.is_real else fault_of(loaded) or "idle"] += 1
        return dict(counts)

    def findings(self) -> list[Finding]:
        """Return a warning for each cause of losses, and name what was not judged."""
        return [*loss_findings(self.losses), *self.unread_findings(), *self.vendor_findings()]

    def unread_findings(self) -> Iterator[Finding]:
        """Name the code that these GPUs load, and whose kernels were not judged."""
        by_cause: dict[tuple[Target, str], list[str]] = {}
        for library in self.loaded:
            for image in library.images:
                if image.kernels and image.kernels.unreadable:
                    cause = (image.target, image.kernels.unreadable)
                    by_cause.setdefault(cause, []).append(library.library.path)
        for (target, reason), paths in by_cause.items():
            listed = first_few(list(dict.fromkeys(paths)))
            message = f"Kernels for {target} in {listed} were not judged: {reason}."
            yield Finding("warning", "not-judged", message)

    def vendor_findings(self) -> Iterator[Finding]:
        if self.index.vendor_paths:
            listed = first_few(self.index.vendor_paths)
            message = f"A vendor's own kernels are not judged: {listed}."
            yield Finding("note", "not-judged", message)


def loss_findings(losses: Iterable[KernelLoss]) -> Iterator[Finding]:
    """Make one finding of the families that are lost in the same way on the same GPUs."""
    by_family: dict[tuple[str, KernelFault, bool], list[KernelLoss]] = {}
    for loss in losses:
        by_family.setdefault((loss.name, loss.fault, bool(loss.mending_targets)), []).append(loss)

    by_cause: dict[tuple[object, ...], list[KernelLoss]] = {}
    for (_, fault, can_be_mended), family in by_family.items():
        gpus = frozenset(loss.gpu for loss in family)
        paths = frozenset(loss.path for loss in family)
        real_on = frozenset(target for loss in family for target in loss.real_on)
        # Where whole modules are missing, their lists of targets are the one cause.
        details = () if all(loss.image is None for loss in family) else (paths, real_on)
        by_cause.setdefault((fault, can_be_mended, gpus, details), []).extend(family)

    for cause in sorted(by_cause.values(), key=_rank):
        code = _WORDINGS[cause[0].fault].code
        chips = chips_of(loss.gpu for loss in cause)
        yield Finding("warning", code, describe_losses(cause), gpus=chips)


def _rank(cause: Sequence[KernelLoss]) -> tuple[bool, bool]:
    """Put first what the table of GPUs cannot show, and of that, what a further target mends."""
    return cause[0].image is None, not cause[0].mending_targets


def describe_losses(losses: Sequence[KernelLoss]) -> str:
    """Say which kernels are lost in one way on which GPUs, where they are real, and what to do."""
    first = losses[0]
    wording = _WORDINGS[first.fault]
    gpus = list(dict.fromkeys(loss.gpu for loss in losses))
    paths = list(dict.fromkeys(loss.path for loss in losses))
    is_one = all(loss.name == first.name for loss in losses)

    sentences = [
        f"{list_kernels(losses)} in {first_few(paths)} "
        f"{wording.of_one if is_one else wording.of_several} on {comma_list(gpus)}."
    ]
    borrowed = [loss for loss in losses if loss.image and loss.gpu.chip not in loss.image.chips()]
    if borrowed and first.mending_targets:
        loads = dict.fromkeys(f"{loss.gpu.chip} loads {loss.image}" for loss in borrowed)
        sentences.append(f"There, {comma_list(loads)}.")
    if first.message:
        quote = _shortened(" ".join(first.message.split()), _LONGEST_QUOTE)
        sentences.append(f'{"It" if is_one else "The first"} says "{quote.rstrip(".")}".')

    real_on = sort_targets(target for loss in losses for target in loss.real_on)
    sentences.append(f"There is real code for {comma_list(real_on) or 'no target of this build'}.")
    sentences.append(_remedy(losses))
    return " ".join(sentences)


def _remedy(losses: Sequence[KernelLoss]) -> str:
    first = losses[0]
    if not first.mending_targets:
        return "Add a fallback, or make sure that nothing is launched there."
    choices = dict.fromkeys(" or ".join(map(str, loss.mending_targets)) for loss in losses)
    targets = comma_list(choices)
    if first.fault == "missing":
        return f"If the source is meant to run there, compile it for {targets} too."
    if not first.real_on:
        return f"If the source needs a GPU's own instructions, compile it for {targets}."
    return f"Add the target {targets}."


def list_kernels(losses: Iterable[KernelLoss]) -> str:
    """Name the lost families, each with the number of its kernels if it has several."""
    counts: dict[str, int] = {}
    for loss in losses:
        counts[loss.name] = max(len(loss.symbols), counts.get(loss.name, 0))
    names = []
    for name, count in list(counts.items())[:_MOST_KERNELS_NAMED]:
        shown = _shortened(name, _LONGEST_NAME)
        names.append(f"{shown} ({count} kernels)" if count > 1 else shown)
    hidden = len(counts) - len(names)
    return f"{comma_list(names)} and {hidden} more" if hidden else comma_list(names)


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
