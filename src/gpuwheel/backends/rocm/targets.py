"""AMD's targets: how they are written, and which GPU runs which code.

Code runs only on the processor that it was compiled for, or on the members of a generic target. A
target may also state the modes xnack and sramecc, and one that is left out matches either setting.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

from gpuwheel.backends.base.targets import (
    Dialect,
    ImageChoice,
    KernelSources,
    RuntimeNeed,
    Target,
    TargetModel,
)
from gpuwheel.backends.rocm import tables
from gpuwheel.core.errors import InputError, did_you_mean
from gpuwheel.core.package_data import load_table
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version

SPIRV = "amdgcnspirv"
"""The processor name of AMD's SPIR-V, which the runtime compiles for any GPU, as with PTX."""

_FEATURES = ("xnack", "sramecc")
# As in gfx90a:sramecc-:xnack+ or gfx10-3-generic.
_TARGET_ID = re.compile(
    r"(?P<processor>gfx[0-9]{2,3}[0-9a-f]|gfx[0-9]{1,2}(?:-[0-9])?-generic)"
    r"(?P<features>(?::[a-z]+[+-])*)"
)


@dataclass(frozen=True)
class Gfx(Target):
    """An AMD target or processor. A feature that is None was not stated."""

    backend: ClassVar[str] = "rocm"

    processor: str
    sramecc: bool | None = None
    xnack: bool | None = None

    def __str__(self) -> str:
        text = self.processor
        for name, is_on in self.features.items():
            text += f":{name}+" if is_on else f":{name}-"
        return text

    @property
    def features(self) -> dict[str, bool]:
        """The features that are stated, in the order in which AMD writes them."""
        both = {"sramecc": self.sramecc, "xnack": self.xnack}
        return {name: is_on for name, is_on in both.items() if is_on is not None}

    @property
    def is_generic(self) -> bool:
        return self.processor.endswith("-generic")

    @property
    def needs_jit(self) -> bool:
        return self.processor == SPIRV

    @property
    def chip_name(self) -> str:
        return self.processor

    def without_features(self) -> Self:
        return replace(self, sramecc=None, xnack=None)

    def chips(self) -> Sequence[Target]:
        """Return the processor itself, each member of a generic target, or none for SPIR-V."""
        if self.needs_jit:
            return []
        members = tables.generic_targets().get(self.processor, [self.processor])
        return [replace(self, processor=member) for member in members]

    def sort_key(self) -> tuple[int, str]:
        return (len(self.processor), str(self))


def only_gfx(targets: Iterable[Target]) -> list[Gfx]:
    """Return AMD's targets among these."""
    return [target for target in targets if isinstance(target, Gfx)]


def parse_gfx(word: str) -> Gfx | None:
    """Read one of AMD's target IDs. Return None if the word does not look like one."""
    match = _TARGET_ID.fullmatch(word)
    if not match:
        return None
    features: dict[str, bool] = {}
    for name, sign in re.findall(r":([a-z]+)([+-])", match["features"]):
        if name not in _FEATURES:
            tip = did_you_mean(name, _FEATURES)
            raise InputError(f"'{word}' has the unknown feature '{name}'", tip=tip)
        is_on = sign == "+"
        if features.get(name, is_on) != is_on:
            raise InputError(f"'{word}' turns {name} both on and off")
        features[name] = is_on
    return Gfx(match["processor"], features.get("sramecc"), features.get("xnack"))


class RocmTargetModel(TargetModel):
    """AMD's spelling, and the HIP runtime's rules for choosing a code object."""

    example_targets = '["gfx90a", "gfx1100"]'
    example_spellings = ("gfx90a:xnack+",)
    example_chip = "gfx1100"
    brand_words = ("amd", "radeon", "instinct")
    architecture_words = (
        r"(?:(?<![A-Za-z])(?i:gfx)|Gfx)_?[0-9]{1,4}[0-9a-fx]?"
        r"|(?<![A-Za-z])(?i:[cr]dna[0-9]?|mi[123][0-9]{2}x?)(?![a-z])"
    )
    kernel_sources = KernelSources(
        compilers=("libhiprtc*", "hiprtc*.dll", "libamd_comgr*", "amd_comgr*.dll", "ocml.bc"),
        compiler_texts=("libhiprtc", "hiprtc0"),
        runtime_texts=("libamdhip64",),
        source_suffixes=(".hip",),
        packages=("*triton*", "cupy*", "rocm*", "hip-python*", "taichi"),
        frameworks=("torch", "jax*", "tensorflow*"),
        runtimes=("amdhip*", "hsa-runtime*", "amd_smi", "rocm_smi*", "torch_hip", "c10_hip"),
    )

    def parse(self, word: str) -> tuple[Target, ...]:
        gfx = parse_gfx(word)
        return (gfx,) if gfx else ()

    def spell(self, targets: Sequence[Target], dialect: Dialect) -> str:
        """Write the plain list, which is what every build system takes for AMD's targets."""
        return super().spell(targets, "cmake" if dialect == "gfx" else dialect)

    def products(self) -> Mapping[str, Sequence[str]]:
        return load_table("gpuwheel.backends.rocm", "products")

    def known_chips(self) -> Sequence[Target]:
        return [Gfx(processor) for processor in tables.known_processors()]

    def chips_to_consider(self, images: Sequence[Target]) -> Sequence[Target]:
        """Consider every GPU if there is SPIR-V. Other code runs only where its name says."""
        return self.known_chips() if any(image.needs_jit for image in images) else []

    def choose_image(self, chip: Target, images: Sequence[Target]) -> ImageChoice:
        gpu = cast(Gfx, chip)
        loadable = [image for image in only_gfx(images) if _runs_on(image, gpu)]
        return ImageChoice(max(loadable, key=_preference, default=None))

    def why_nothing_runs(self, chip: Target, images: Sequence[Target]) -> str:
        listed = comma_list(images)
        return f"AMD code runs only on its own processor and mode, and this is for {listed}"

    def runtime_needs(self, code_object: int | None, compression: int | None) -> list[RuntimeNeed]:
        table = tables.release_table()
        needs = []
        if str(code_object) in table["code-objects"]:
            row = table["code-objects"][str(code_object)]
            remedy = "Compile with -mcode-object-version=5"
            needs.append(_runtime_need(f"code object version {code_object}", row, remedy))
        if str(compression) in table["compressed-bundles"]:
            row = table["compressed-bundles"][str(compression)]
            described = f"a compressed offload bundle (CCOB) of version {compression}"
            needs.append(_runtime_need(described, row, "Compile without --offload-compress"))
        return needs


def _runtime_need(described: str, row: Mapping[str, str], remedy: str) -> RuntimeNeed:
    return RuntimeNeed(
        format=described,
        first=Version(row["first"]) if "first" in row else None,
        certain_from=Version(row["certain-from"]) if "certain-from" in row else None,
        remedy=remedy,
    )


def _runs_on(image: Gfx, gpu: Gfx) -> bool:
    if image.needs_jit:
        return True
    if gpu.processor not in tables.generic_targets().get(image.processor, [image.processor]):
        return False
    # xnack is off unless the user turns it on, whereas ECC differs from card to card.
    xnack_fits = image.xnack in (None, bool(gpu.xnack))
    sramecc_fits = gpu.sramecc is None or image.sramecc in (None, gpu.sramecc)
    return xnack_fits and sramecc_fits


def _preference(image: Gfx) -> tuple[bool, bool, int]:
    """Rank machine code before SPIR-V, and specific code before general code."""
    return (not image.needs_jit, not image.is_generic, len(image.features))
