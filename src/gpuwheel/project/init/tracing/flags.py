"""Find the targets and the macros that a build would hand to its compiler."""

import re
from dataclasses import dataclass, field

from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.parsing import parse_targets
from gpuwheel.core.errors import InputError, Location

UNKNOWN_TEXT = "\ue000"
"""The character that stands for a part of a text that could not be worked out."""

_NVCC_CODE = re.compile(
    r"""(?:\bcode=|-code[= ])\\?["'\[]*((?:(?:sm|compute)_[^\s,;"'\]\\]*,?)+)"""
)
_NVCC_ARCH = re.compile(
    r"""(?<![\w-])(?:-arch|--gpu-architecture|--cuda-gpu-arch)[= ]([^\s;"']+)"""
)
_AMD_ARCH = re.compile(r"""--(?:offload-arch|amdgpu-target)=([^\s"']+)""")
_DEFINE_OPTION = re.compile(r"""(?<![^\s;:"'])[-/]D ?([^\s;>"']+)""")
_OPTION_FOR_VALUE = re.compile(r"[=_]-gencode")
_AMBIENT_WORDS = {"native", "all", "all-major", "auto", "common"}
_UNFILLED_TEMPLATE = re.compile(r"[{%$@]|_$")


def definitions_in(flags: str) -> list[str]:
    """Return what the -D options among some flags define, as in "NAME" or "NAME=1"."""
    return _DEFINE_OPTION.findall(flags)


@dataclass
class NamedTargets:
    """The targets in all the flags of one build."""

    targets: set[Target] = field(default_factory=set)
    is_computed: bool = False
    """Whether some depend on the machine that builds, or on something else that is unknown."""
    is_garbled: bool = False
    """Whether some are no targets, as happens to a list in a spelling that was not expected."""
    where: Location | None = None
    """The first place that names any."""

    def read_flags(self, text: str, where: Location) -> None:
        """Take the targets from any flags of nvcc or hipcc in a text."""
        if "arch" not in text and "code" not in text and "amdgpu" not in text:
            return
        self.is_garbled |= bool(_OPTION_FOR_VALUE.search(text))
        for codes in _NVCC_CODE.findall(text):
            for word in codes.strip(",").split(","):
                if not _UNFILLED_TEMPLATE.search(word):
                    self._add(word, where, form=r"(sm|compute)_[0-9]+[af]?")
        for word in _NVCC_ARCH.findall(text):
            is_for_nvcc = word.startswith(("sm_", "compute_", UNKNOWN_TEXT, *_AMBIENT_WORDS))
            if is_for_nvcc and not _UNFILLED_TEMPLATE.search(word):
                self._add(word, where, form=r"(sm|compute)_[0-9]+[af]?")
        for words in _AMD_ARCH.findall(text):
            for word in words.split(";--")[0].split(","):
                if not _UNFILLED_TEMPLATE.search(word):
                    self._add(word, where, form=r"gfx[\w:+-]+")

    def read_cmake_list(self, text: str, where: Location) -> None:
        """Take the targets from a value of CUDA_ARCHITECTURES or HIP_ARCHITECTURES."""
        for word in text.split(";"):
            if word.upper() not in ("", "OFF", "FALSE", "NO", "0"):
                self._add(word, where, form=r"[0-9]+[af]?(-real|-virtual)?|gfx[\w:+-]+")

    def read_torch_list(self, text: str, where: Location) -> None:
        """Take the targets from a value of TORCH_CUDA_ARCH_LIST."""
        for word in text.replace(";", " ").split():
            self._add(word, where, form=r"[0-9]+\.[0-9]a?(\+PTX)?|[A-Z][a-z]+")

    def _add(self, word: str, where: Location, *, form: str) -> None:
        self.where = self.where or where
        if UNKNOWN_TEXT in word or word.lower() in _AMBIENT_WORDS:
            self.is_computed = True
        elif not re.fullmatch(form, word):
            self.is_garbled = True
        else:
            try:
                self.targets.update(parse_targets(word))
            except InputError:
                self.is_garbled = True
