"""Ranges of NVIDIA's compute capabilities, and what an operation requires of its device code."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from gpuwheel.backends import compatibility
from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.cuda.targets import Sm
from gpuwheel.backends.parsing import parse_targets
from gpuwheel.core.errors import InputError

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
}
_BOUND = re.compile(r"\s*(?P<sign>[<>]=?)\s*sm_?(?P<number>[0-9]{1,4})\s*")
_RANGE = re.compile(r"[<>]=?\s*[^\s,;<>]*(?:\s*,?\s*[<>]=?\s*[^\s,;<>]*)*")
_BEYOND_EVERY_GPU = 10_000


@dataclass(frozen=True)
class TargetRange:
    """The compute capabilities within some bounds, as in ">=sm_75,<sm_90"."""

    backend: ClassVar[str] = Sm.backend

    bounds: tuple[tuple[str, int], ...]
    """Each is a sign and a compute capability without its dot."""

    @classmethod
    def parse(cls, text: str) -> "TargetRange":
        """Read bounds that are separated by commas, and that must all hold."""
        bounds = []
        for clause in text.lower().split(","):
            match = _BOUND.fullmatch(clause)
            if not match:
                tip = 'Write it like "<sm_80" or ">=sm_75,<sm_90". AMD\'s processors have no order.'
                raise InputError(f"'{text}' is not a range of GPUs", tip=tip)
            bounds.append((match["sign"], int(match["number"])))
        parsed = cls(tuple(bounds))
        if not any(parsed.includes(Sm(number)) for number in range(_BEYOND_EVERY_GPU)):
            raise InputError(f"the range '{text}' holds no GPU")
        return parsed

    def __str__(self) -> str:
        return ",".join(f"{sign}sm_{number}" for sign, number in self.bounds)

    def includes(self, target: Target) -> bool:
        """Say whether a GPU, or the SASS or PTX of a target, is in the range."""
        if not isinstance(target, Sm):
            return False
        return all(_COMPARISONS[sign](target.number, number) for sign, number in self.bounds)

    def includes_name(self, name: str) -> bool:
        """Say whether a text, which may be anything, names a processor in the range."""
        match = re.fullmatch(r"sm_([0-9]{1,4})", name)
        return match is not None and self.includes(Sm(int(match[1])))

    def ends_before(self, target: Target) -> bool:
        """Say whether a target is too new for the range."""
        upper = TargetRange(tuple(bound for bound in self.bounds if bound[0].startswith("<")))
        return target.backend == self.backend and not upper.includes(target)


CodeRequirement = Target | TargetRange
"""A target stands for itself and, with NVIDIA, for all that may use its instructions."""


def is_range(text: str) -> bool:
    """Say whether a text is meant for a range, and not for a list of GPUs."""
    return text.lstrip().startswith(("<", ">"))


def parse_requirements(text: str) -> tuple[CodeRequirement, ...]:
    """Read a list of targets and ranges, of which device code must meet any one."""
    ranges = [TargetRange.parse(found) for found in _RANGE.findall(text)]
    return (*parse_targets(_RANGE.sub(";", text)), *ranges)


def meets(image: Target, requirement: CodeRequirement) -> bool:
    """Say whether code that was compiled for `image` meets a requirement."""
    if isinstance(requirement, TargetRange):
        return requirement.includes(image)
    return compatibility.satisfies(image, requirement)
