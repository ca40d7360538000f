"""Choose the toolkits, PyTorch and Python, within the project's own pins and checks."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from gpuwheel.backends import pytorch
from gpuwheel.core.errors import Location
from gpuwheel.core.versions import Version
from gpuwheel.project.init.remarks import Remarks, quoted
from gpuwheel.project.init.requirements import DeclaredNeeds

DEFAULT_CUDA = (Version("12.8"), Version("13.0"))
DEFAULT_ROCM = Version("6.4")
_OTHER_CUDA = (Version("12.9"), Version("13.2"), Version("12.6"), Version("12.4"))
_PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9")
_MOST_MAJOR_VERSIONS = 200
# As in nvidia-nccl-cu12 and cupy-cuda12x.
_NAMES_CUDA_MAJOR = re.compile(r"(?i)[-_]cu(?:da)?(1[1-9])x?$")


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """The versions that the user asked for. Where a list is empty, `init` chooses."""

    cuda: Sequence[Version]
    rocm: Sequence[Version]
    torch: Sequence[Version]
    rocm_toolchain: str | None = ""
    """The `toolchain` with which this machine can lock a ROCm cell: "" for the default, or None."""


@dataclass(frozen=True)
class VersionPair:
    """A toolkit, and the PyTorch versions to build with it, if any."""

    toolkit: Version
    torch: tuple[Version, ...] = ()


StopFinder = Callable[[VersionPair], dict[Location, str]]
"""A function that gives the errors at which a build with these versions would end."""


def allows(bounds: SpecifierSet, series: object) -> bool:
    """Say whether any release of a series, such as 2.9, lies within the bounds."""
    return any(f"{series}.{patch}" in bounds for patch in [*range(10), 99])


def torch_releases(declared: DeclaredNeeds) -> list[pytorch.PytorchRelease]:
    """Return the releases of PyTorch that the project allows, the newest first."""
    releases = sorted(
        pytorch.releases().values(), key=lambda release: release.version, reverse=True
    )
    return [
        release
        for release in releases
        if allows(declared.bounds_on("torch"), release.version)
        and _overlap(declared.bounds_on("setuptools"), release.setuptools)
        and any(not release.conflict("linux", "cpu", None, each) for each in _pythons(declared))
    ]


def _overlap(bounds: SpecifierSet, other: str) -> bool:
    """Say whether a version lies within both bounds. Those that they name are worth trying."""
    both = bounds & other
    candidates = [bound.version.removesuffix(".*") for bound in both]
    candidates += [f"{major}.0.1" for major in range(_MOST_MAJOR_VERSIONS)]
    return any(candidate in both for candidate in candidates)


def torch_for(
    backend: str, toolkit: Version, releases: Sequence[pytorch.PytorchRelease]
) -> tuple[Version, ...]:
    """Choose the newest PyTorch whose usual build suits a toolkit best."""

    def suitability(release: pytorch.PytorchRelease) -> tuple[bool, ...]:
        usual = release.pypi_cuda if backend == "cuda" else release.toolkits[backend][-1]
        return (
            usual.release == toolkit.release,
            usual.major == toolkit.major,
            release.nearest_build(backend, toolkit) is not None,
        )

    return (max(releases, key=suitability).version,) if releases else ()


def choose_cuda(
    declared: DeclaredNeeds,
    releases: Sequence[pytorch.PytorchRelease],
    stops_of: StopFinder,
    remarks: Remarks,
) -> list[VersionPair]:
    """Choose the toolkits. An extension of PyTorch gets that of one of these releases on PyPI."""
    if releases:
        pairs = [VersionPair(release.pypi_cuda, (release.version,)) for release in releases]
        count = 1
    else:
        pairs = [VersionPair(toolkit) for toolkit in (*DEFAULT_CUDA, *_OTHER_CUDA)]
        count = len(DEFAULT_CUDA)

    names = [declared.name, *(each.name for each in [*declared.to_build, *declared.to_run])]
    pins = {int(match[1]): match.string for match in map(_NAMES_CUDA_MAJOR.search, names) if match}
    if len(pins) == 1:
        ((major, name),) = pins.items()
        pinned = [pair for pair in pairs if pair.toolkit.major == major]
        if pinned:
            pairs = pinned
            count = 1
            remarks.guessed(f"The name {name} is taken to tie the project to CUDA {major}.")
        else:
            remarks.unknown(
                f"The name {name} is for CUDA {major}, but PyPI has no PyTorch for that which the "
                "project allows. Change the name, or set `cuda` and use PyTorch's own index."
            )

    stops = {pair: stops_of(pair) for pair in pairs[:count]}
    if not any(stops.values()):
        return pairs[:count]
    stops |= {pair: stops_of(pair) for pair in pairs[count:]}
    fewest = min(len(found) for found in stops.values())
    usable = [pair for pair in pairs if len(stops[pair]) == fewest]
    for pair in pairs[:count]:
        for where, message in stops[pair].items():
            if where not in stops[usable[0]]:
                refused = f"CUDA {pair.toolkit}" + "".join(f" with PyTorch {v}" for v in pair.torch)
                remarks.guessed(f"The project seems to refuse {refused}: {quoted(message)}.", where)
    return [pair for pair in pairs[:count] if pair in usable] or usable[:1]


def choose_pythons(
    declared: DeclaredNeeds, wanted: Sequence[str], torch: Sequence[Version]
) -> list[str]:
    """Keep the wanted Pythons that the project and some PyTorch allow, or else choose one."""
    releases = [release for release in map(pytorch.release_of, torch) if release]
    usable = [
        python
        for python in _pythons(declared)
        if not releases or any(not each.conflict("linux", "cpu", None, python) for each in releases)
    ]
    return [python for python in wanted if python in usable] or usable[:1] or list(_PYTHONS[:1])


def _pythons(declared: DeclaredNeeds) -> list[str]:
    return [python for python in _PYTHONS if allows(declared.python, python)]
