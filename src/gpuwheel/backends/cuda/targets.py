"""NVIDIA's targets: how they are written, and which GPU runs which code.

SASS (machine code) for compute capability X.y runs on X.z where z is at least y. PTX runs on the
same or any later GPU, once the driver has compiled it. The suffix "a" restricts code to exactly one
GPU, and "f" to that GPU and the later ones of its family.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, cast

from gpuwheel.backends.base.targets import (
    Dialect,
    Gpu,
    ImageChoice,
    KernelSources,
    Target,
    TargetModel,
    UnspellableError,
    sort_targets,
)
from gpuwheel.backends.cuda import tables
from gpuwheel.core.package_data import load_table
from gpuwheel.core.platforms import Os
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version

Suffix = Literal["", "a", "f"]

# As in sm_90a, compute_90 or sm_86+PTX.
_NVCC_SPELLING = re.compile(
    r"(?P<kind>sm|compute)[_-]?(?P<number>[1-9][0-9]{1,2})(?P<suffix>[af]?)(?P<ptx>\+ptx)?"
)
# As in 8.6 or 9.0a+PTX.
_TORCH_SPELLING = re.compile(r"(?P<number>[1-9][0-9]?\.[0-9])(?P<suffix>[af]?)(?P<ptx>\+ptx)?")
# As in 86-real, 86-virtual, or 86 for both.
_CMAKE_SPELLING = re.compile(
    r"(?P<number>[1-9][0-9]{1,2})(?P<suffix>[af]?)(?:-(?P<kind>real|virtual)|\+ptx)?"
)
# As in fmha_sm80, GemmSm90 or "needs sm_90a".
_SM_IN_A_NAME = re.compile(
    r"(?:(?<![A-Za-z])(?i:sm)|Sm)_?(1[0-2][0-9]|[3-9][0-9])(?:[afx](?![a-z]))?"
)
# A smaller number is more likely a toolkit's version than a target.
_OLDEST_SM = 20
# PyTorch's extension builder has no name for this chip's old number.
_NUMBER_UNKNOWN_TO_TORCH = 101
# A label may name a release that is newer than the tables, but not by more than this.
_FUTURE_MAJORS = 2
_LARGEST_MINOR = 15


@dataclass(frozen=True)
class Sm(Target):
    """An NVIDIA target: SASS such as sm_90a, or PTX such as compute_90.

    A GPU's processor is a plain one, with no suffix and no PTX.
    """

    backend: ClassVar[str] = "cuda"

    number: int
    """The compute capability without its dot: 86 for 8.6."""
    suffix: Suffix = ""
    ptx: bool = False

    def __str__(self) -> str:
        return f"compute_{self.arch}" if self.ptx else f"sm_{self.arch}"

    @property
    def arch(self) -> str:
        """The number with its suffix, as in "90a"."""
        return f"{self.number}{self.suffix}"

    @property
    def major(self) -> int:
        return self.number // 10

    @property
    def needs_jit(self) -> bool:
        return self.ptx

    @property
    def is_tegra(self) -> bool:
        """Whether it is the GPU of a Tegra system, such as a Jetson."""
        return self.number in tables.toolkit_table()["chips"]["tegra"]

    def as_ptx(self, ptx: bool = True) -> Self:
        return replace(self, ptx=ptx)

    def machine_code(self) -> Self:
        return replace(self, ptx=False)

    def chips(self) -> Sequence[Target]:
        return [Sm(self.number)]

    def sort_key(self) -> tuple[int, str]:
        return (self.number, f"{self.suffix or ' '}{self.ptx}")

    def renumbered(self) -> Self | None:
        """Return the same chip as other CUDA releases number it, as sm_110 is for sm_101."""
        for old, new in tables.toolkit_table()["chips"]["renamed"].items():
            if self.number == int(old):
                return replace(self, number=new)
            if self.number == new:
                return replace(self, number=int(old))
        return None


def only_sms(targets: Iterable[Target]) -> list[Sm]:
    """Return NVIDIA's targets among these."""
    return [target for target in targets if isinstance(target, Sm)]


class CudaTargetModel(TargetModel):
    """NVIDIA's spellings, and the driver's rules for choosing an image."""

    example_targets = '"8.0;9.0+PTX"'
    example_spellings = ("8.6", "8.6+PTX", "sm_86", "compute_86", "86-real", "Ampere")
    example_chip = "sm_89"
    brand_words = ("nvidia", "geforce", "tesla", "quadro")
    architecture_words = (
        rf"{_SM_IN_A_NAME.pattern}|(?<![a-z])(?i:maxwell|pascal|volta|turing|ampere|hopper"
        r"|blackwell)(?![a-z])"
    )
    kernel_sources = KernelSources(
        compilers=(
            *("libnvrtc*", "nvrtc*.dll", "libnvjitlink*", "nvjitlink*.dll", "libnvvm*"),
            *("nvvm*.dll", "ptxas", "ptxas.exe", "*libdevice*.bc", "*.ptx"),
        ),
        compiler_texts=("libnvrtc", "nvrtc64_"),
        runtime_texts=("libcuda.so", "nvcuda.dll"),
        source_suffixes=(".cu", ".cuh"),
        packages=(
            *("*triton*", "numba*", "llvmlite", "cupy*", "pycuda", "cuda-*", "nvidia-*"),
            *("warp-lang", "taichi", "drjit", "tilelang"),
        ),
        frameworks=("torch", "jax*", "tensorflow*"),
        runtimes=("cuda", "nvcuda", "cudart", "nvidia-ml", "nvml", "torch_cuda", "c10_cuda"),
        profilers=("cupti*", "checkpoint", "nvperf*", "pcsamplingutil", "sanitizer-public"),
    )

    def parse(self, word: str) -> tuple[Target, ...]:
        families: dict[str, str] = tables.toolkit_table()["families"]
        members = families.get(word, word).lower().split(";")
        return tuple(target for member in members for target in _parse_sm(member))

    def spell(self, targets: Sequence[Target], dialect: Dialect) -> str:
        sms = only_sms(targets)
        match dialect:
            case "cmake":
                return _join(_spell_for_cmake(sm, sms) for sm in sms)
            case "torch":
                _check_torch_can_spell(sms)
                return self.spell(sms, "torch_unchecked")
            case "torch_unchecked":
                return _join(_spell_for_torch(sm, sms) for sm in sms)
            case "gencode":
                # Not -arch=sm_90a, which would quietly add plain PTX.
                return " ".join(f"-gencode=arch=compute_{sm.arch},code={sm}" for sm in sms)
            case "numbers":
                return _join(sm.arch for sm in sms)
            case _:
                return ""

    def products(self) -> Mapping[str, Sequence[str]]:
        names: dict[str, list[str]] = _product_table()["names"]
        return names

    def known_chips(self) -> Sequence[Target]:
        numbers = sorted(int(arch) for arch in tables.target_lifespans() if arch.isdigit())
        return [Sm(number) for number in numbers]

    def is_mainstream(self, chip: Target) -> bool:
        """Leave out Tegra parts, and GPUs that the newest CUDA has dropped."""
        sm = cast(Sm, chip)
        lifespan = tables.target_lifespans().get(sm.arch)
        return lifespan is None or not (sm.is_tegra or lifespan.last)

    def chips_to_consider(self, images: Sequence[Target]) -> Sequence[Target]:
        """Consider every GPU, since both SASS and PTX carry forward."""
        return self.known_chips() if images else []

    def choose_image(self, chip: Target, images: Sequence[Target]) -> ImageChoice:
        """Choose as the driver does: the closest SASS, or else the newest PTX that fits."""
        gpu = cast(Sm, chip)
        loadable = [image for image in only_sms(images) if _runs_on(image, gpu)]
        trusted = [image for image in loadable if not _crosses_tegra(image, gpu)]
        best = max(trusted, key=_preference, default=None)
        return ImageChoice(best, firm=len(trusted) == len(loadable))

    def why_nothing_runs(self, chip: Target, images: Sequence[Target]) -> str:
        gpu = cast(Sm, chip)
        sms = only_sms(images)
        if not self.choose_image(gpu, sms).firm:
            return "Tegra parts are reported not to share machine code with other GPUs"
        if all(image.number > gpu.number for image in sms):
            return f"the oldest code is {sort_targets(sms)[0]}"
        restricted_ptx = [sm for sm in sms if sm.ptx and sm.suffix and sm.number < gpu.number]
        if restricted_ptx:
            listed = comma_list(restricted_ptx)
            return f"{listed} does not carry forward to it, as PTX without a suffix would"
        return (
            "no machine code of its major version fits it, and there is no PTX that it can compile"
        )

    def satisfies(self, image: Target, minimum: Target) -> bool:
        compiled = cast(Sm, image)
        needed = cast(Sm, minimum)
        if needed.suffix == "a":
            return compiled.arch == needed.arch
        if needed.suffix == "f":
            return bool(compiled.suffix) and _runs_on(needed, Sm(compiled.number))
        return compiled.number >= needed.number

    def chip_named_in(self, text: str) -> Target | None:
        numbers = [int(number) for number in _SM_IN_A_NAME.findall(text)]
        return Sm(max(numbers)) if numbers else None

    def mending_targets(
        self, chip: Target, image: Target | None, real_on: Sequence[Target]
    ) -> Sequence[Target]:
        gpu = cast(Sm, chip)
        loaded = cast(Sm | None, image)
        general = [sm for sm in only_sms(real_on) if not sm.suffix]
        is_stale = loaded is None or loaded.number < gpu.number
        if general:
            oldest = min(sm.number for sm in general)
            # A kernel that has no image here may well need nothing new.
            would_work = loaded is None or loaded.number < oldest <= gpu.number
            return [gpu] if is_stale and would_work else []

        # It is real only with some GPU's own instructions, or else for no target at all.
        if real_on and all(sm.major != gpu.major for sm in only_sms(real_on)):
            return []
        if loaded and loaded.suffix == "a":
            return []
        specific = [Sm(gpu.number, "a"), Sm(gpu.number, "f")]
        known = [sm for sm in specific if sm.arch in tables.target_lifespans() and sm != loaded]
        return known or ([gpu] if is_stale and not real_on else [])

    def minimum_driver(self, toolkit: Version, os: Os, *, jit: bool) -> Version | None:
        return tables.minimum_driver(toolkit, os, jit=jit)

    def first_driver(self, chip: Target) -> Version | None:
        series = _product_table()["first-driver"].get(chip.chip_name)
        return Version(series) if series else None

    def last_driver(self, chip: Target) -> Version | None:
        series = _product_table()["last-driver"].get(chip.chip_name)
        return Version(series) if series else None

    def host_processor(self, gpu: Gpu) -> str | None:
        is_jetson = bool(gpu.product) and cast(Sm, gpu.chip).is_tegra
        return "aarch64" if is_jetson or gpu.product in _product_table()["with-arm-host"] else None

    def is_plausible_toolkit(self, version: Version) -> bool:
        last_major = max(tables.releases()).major + _FUTURE_MAJORS
        return version.major <= last_major and version.minor <= _LARGEST_MINOR


def _product_table() -> dict[str, Any]:
    return load_table("gpuwheel.backends.cuda", "products")


def _parse_sm(word: str) -> list[Sm]:
    """Read one word of nvcc's, PyTorch's or CMake's dialect into SASS, PTX or both."""
    if match := _NVCC_SPELLING.fullmatch(word):
        has_sass = match["kind"] == "sm"
        has_ptx = match["kind"] == "compute" or bool(match["ptx"])
    elif match := _TORCH_SPELLING.fullmatch(word):
        has_sass = True
        has_ptx = bool(match["ptx"])
    elif match := _CMAKE_SPELLING.fullmatch(word):
        has_sass = match["kind"] != "virtual"
        has_ptx = match["kind"] != "real"
    else:
        return []

    sass = Sm(int(match["number"].replace(".", "")), cast(Suffix, match["suffix"]))
    if sass.number < _OLDEST_SM:
        return []
    targets = []
    if has_sass:
        targets.append(sass)
    if has_ptx:
        targets.append(sass.as_ptx())
    return targets


def _join(words: Iterable[str]) -> str:
    """Join with semicolons, once each, since one word may cover both SASS and PTX."""
    return ";".join(dict.fromkeys(words))


def _spell_for_cmake(sm: Sm, all_sms: Sequence[Sm]) -> str:
    if sm.machine_code() in all_sms and sm.as_ptx() in all_sms:
        return sm.arch
    return f"{sm.arch}-virtual" if sm.ptx else f"{sm.arch}-real"


def _spell_for_torch(sm: Sm, all_sms: Sequence[Sm]) -> str:
    if sm.machine_code() not in all_sms:
        return str(sm)  # PyTorch has no word for PTX alone, and will refuse this one.
    ptx = "+PTX" if sm.as_ptx() in all_sms else ""
    return f"{sm.major}.{sm.number % 10}{sm.suffix}{ptx}"


def _check_torch_can_spell(sms: Sequence[Sm]) -> None:
    unspellable = []
    for sm in sms:
        is_ptx_alone = sm.machine_code() not in sms
        if is_ptx_alone or sm.suffix == "f" or sm.number == _NUMBER_UNKNOWN_TO_TORCH:
            unspellable.append(sm)
    if unspellable:
        raise UnspellableError(
            f"PyTorch's dialect cannot spell {comma_list(unspellable)}",
            tip="It has no PTX without machine code, no 'f' suffix and no 10.1.",
        )


def _is_same_chip(image: Sm, gpu: Sm) -> bool:
    if image.number == gpu.number:
        return True
    renumbered = image.renumbered()
    return renumbered is not None and renumbered.number == gpu.number


def _runs_on(image: Sm, gpu: Sm) -> bool:
    """Apply NVIDIA's documented rules of compatibility."""
    if _is_same_chip(image, gpu):
        return True
    if image.suffix == "a" or image.number > gpu.number:
        return False
    if image.suffix == "f":
        return image.major == gpu.major and not (image.is_tegra or gpu.is_tegra)
    return image.ptx or image.major == gpu.major


def _crosses_tegra(image: Sm, gpu: Sm) -> bool:
    """Say whether SASS would have to pass between a Tegra part and another GPU.

    It is reported, but not documented, that this does not work.
    """
    involves_tegra = image.is_tegra or gpu.is_tegra
    return involves_tegra and not image.ptx and not _is_same_chip(image, gpu)


def _preference(image: Sm) -> tuple[bool, int, bool, str]:
    """Rank images as the driver does: SASS first, then the newest, then the most specific."""
    return (not image.ptx, image.number, image.suffix == "a", image.suffix)
