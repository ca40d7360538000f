"""Targets, GPUs, and which code runs on which GPU.

A *target* is what device code is compiled for, such as sm_90 or gfx942. An *image* is the code
that a file holds for one target, and is named by that target. A GPU's processor is written as a
target too.
"""

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from gpuwheel.core import registry
from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Os
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version

Dialect = Literal["cmake", "torch", "torch_unchecked", "gencode", "numbers", "gfx"]
"""A way in which some build system spells a list of targets. See `backends.dialects`."""


class Target(abc.ABC):
    """Something that device code is compiled for. Subclasses are frozen dataclasses."""

    backend: ClassVar[str]
    """The name of the back end that compiles for it."""

    @abc.abstractmethod
    def __str__(self) -> str:
        """Spell the target as the vendor's compiler does."""

    @property
    def needs_jit(self) -> bool:
        """Whether this is intermediate code, such as PTX, which the driver compiles on loading."""
        return False

    @property
    def chip_name(self) -> str:
        """The processor as its driver reports it: gfx90a for gfx90a:xnack+."""
        return str(self.without_features())

    def machine_code(self) -> Self:
        """Return the target of the machine code that comes from the same compiler pass."""
        return self

    def without_features(self) -> Self:
        """Return the target without the optional hardware modes that it states."""
        return self

    def chips(self) -> Sequence["Target"]:
        """Return the processors that the target is named after."""
        return [self]

    def sort_key(self) -> tuple[int, str]:
        """Return a key that sorts one back end's targets from the oldest to the newest."""
        return (len(str(self)), str(self))


def sort_targets(targets: Iterable[Target]) -> tuple[Target, ...]:
    """Return each target once, by back end and then from the oldest to the newest."""

    def key(target: Target) -> tuple[int, tuple[int, str]]:
        return (registry.BACKENDS.index(target.backend), target.sort_key())

    return tuple(sorted(set(targets), key=key))


@dataclass(frozen=True)
class Gpu:
    """A processor, with the product name by which the user knows it, if they gave one."""

    chip: Target
    product: str = ""

    def __str__(self) -> str:
        return f"{self.product} ({self.chip})" if self.product else str(self.chip)

    @property
    def backend(self) -> str:
        return self.chip.backend


def chips_of(gpus: Iterable[Gpu]) -> tuple[str, ...]:
    """Name each of these GPUs' processors once, as a finding does for waivers to match."""
    return tuple(dict.fromkeys(str(gpu.chip) for gpu in gpus))


@dataclass(frozen=True)
class ImageChoice:
    """The image that a GPU would load out of several."""

    image: Target | None
    """None if the GPU can load none of them."""
    firm: bool = True
    """False if the answer rests on a second-hand fact, and so must not fail a build."""

    @property
    def how(self) -> Literal["native", "jit", "none"]:
        if self.image is None:
            return "none"
        return "jit" if self.image.needs_jit else "native"


@dataclass(frozen=True, kw_only=True)
class KernelSources:
    """The signs that a package gets its kernels otherwise than from device code of its own."""

    compilers: tuple[str, ...] = ()
    """Patterns, in lower case, for the file names of compilers and of their device libraries."""
    compiler_texts: tuple[str, ...] = ()
    """What a library's data holds if it opens a compiler by name."""
    runtime_texts: tuple[str, ...] = ()
    """What it holds if it opens the driver or the runtime by name."""
    source_suffixes: tuple[str, ...] = ()
    """How the names of source files for kernels end."""
    packages: tuple[str, ...] = ()
    """Patterns for the names of the Python packages that compile or bring kernels."""
    frameworks: tuple[str, ...] = ()
    """The same for frameworks. A compiled extension of one needs device code of its own."""
    runtimes: tuple[str, ...] = ()
    """Patterns for the stems of the libraries that launch the kernels of others."""
    profilers: tuple[str, ...] = ()
    """Patterns for the stems of the libraries whose device code only instruments others' code."""


@dataclass(frozen=True, kw_only=True)
class RuntimeNeed:
    """What the format of some device code asks of the vendor's runtime."""

    format: str
    """The format, as in "code object version 6"."""
    first: Version | None
    """The first release that loads it, or None if no release does."""
    certain_from: Version | None = None
    """An earlier release, if it is known only second-hand that those from this one on fail."""
    remedy: str


class UnspellableError(InputError):
    """A dialect has no way to ask for one of the targets."""


class TargetModel:
    """How a back end's targets are written, and what runs where.

    Every target that these methods are given belongs to this back end. By default, code runs only
    on the processor that it was compiled for.
    """

    example_targets: ClassVar[str] = ""
    """A value for the matrix's `targets` key, as TOML, to show in messages."""
    example_spellings: ClassVar[tuple[str, ...]] = ()
    """One example of each way to write a target, to show in messages."""
    example_chip: ClassVar[str] = ""
    brand_words: ClassVar[tuple[str, ...]] = ()
    """Words, in lower case, that people may or may not put before a product's name."""
    kernel_sources: ClassVar[KernelSources] = KernelSources()
    architecture_words: ClassVar[str] = ""
    """A regular expression for how the names and the messages of kernels name an architecture."""

    def parse(self, word: str) -> tuple[Target, ...]:
        """Read one word in lower case. Return nothing if it is not written as this back end's.

        One word may stand for several targets, as "8.6+PTX" does.
        """
        return ()

    def spell(self, targets: Sequence[Target], dialect: Dialect) -> str:
        """Write the targets for a build system, or return "" if the dialect does not apply."""
        if dialect in ("cmake", "torch", "torch_unchecked"):
            return ";".join(str(target) for target in targets)
        return ""

    def products(self) -> Mapping[str, Sequence[str]]:
        """Return the names under which each processor is sold, by the processor's name."""
        return {}

    def known_chips(self) -> Sequence[Target]:
        """Return every processor that gpuwheel's tables know."""
        return []

    def is_mainstream(self, chip: Target) -> bool:
        """Say whether a processor is worth listing even for a file with no code named after it."""
        return True

    def chips_to_consider(self, images: Sequence[Target]) -> Sequence[Target]:
        """Return the processors that might run these images, beyond those they are named after."""
        return []

    def choose_image(self, chip: Target, images: Sequence[Target]) -> ImageChoice:
        """Return the image that the driver would load on this processor."""
        return ImageChoice(chip if chip in images else None)

    def why_nothing_runs(self, chip: Target, images: Sequence[Target]) -> str:
        """Explain, as a clause, why the processor can load none of these images."""
        return f"code runs only on its own processor, and this is for {comma_list(images)}"

    def satisfies(self, image: Target, minimum: Target) -> bool:
        """Say whether code compiled for `image` may use the instructions of `minimum`."""
        return image.chip_name == minimum.chip_name

    def chip_named_in(self, text: str) -> Target | None:
        """Return the newest processor that a kernel's symbol names, as gemm<Sm90> does."""
        return None

    def mending_targets(
        self, chip: Target, image: Target | None, real_on: Sequence[Target]
    ) -> Sequence[Target]:
        """Return the targets of which any would probably mend a kernel that is dead on a processor.

        The processor loads `image`, if anything, and the kernel is real for the targets `real_on`.
        """
        return [chip] if image is None or image.chip_name != chip.chip_name else []

    def minimum_driver(self, toolkit: Version, os: Os, *, jit: bool) -> Version | None:
        """Return the oldest driver that runs this toolkit's code, if drivers are versioned so.

        With `jit`, the driver must also be able to compile the toolkit's intermediate code.
        """
        return None

    def first_driver(self, chip: Target) -> Version | None:
        """Return the oldest driver that knows this processor, whatever code it is given."""
        return None

    def last_driver(self, chip: Target) -> Version | None:
        """Return the last series of drivers for this processor, if later ones have dropped it."""
        return None

    def host_processor(self, gpu: Gpu) -> str | None:
        """Return the host processor, such as "aarch64", of a product that comes with its own."""
        return None

    def is_plausible_toolkit(self, version: Version) -> bool:
        """Say whether a number in a name can be a release of the toolkit, now or soon."""
        return True

    def runtime_needs(self, code_object: int | None, compression: int | None) -> list[RuntimeNeed]:
        """List what these versions of a code object and of a compressed bundle need."""
        return []
