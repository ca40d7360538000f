"""List the ways to install a release, best first, for the front page and the selector.

All that needs gpuwheel's tables or a packaging library is settled here. What is left for those two
is to strike out the options that do not fit a machine.
"""

import functools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast
from urllib.parse import quote, urlsplit

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version as PackageVersion

from gpuwheel.backends import pytorch
from gpuwheel.core.platforms import Arch, Os
from gpuwheel.core.versions import Version
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.matrix.index_table import IndexTable
from gpuwheel.release.index import torch_builds
from gpuwheel.release.index.catalogue import PublishedFile, TorchBuild, WheelCompatibility
from gpuwheel.release.index.selector.choice import ANY_PLATFORM, InstallOption, TorchOption
from gpuwheel.toolchains import pytorch_index
from gpuwheel.toolchains.index_pages import without_login

_OLDEST_PYTHON_MINOR = 9
_FIRST_FREE_THREADED_MINOR = 13
_VERSIONED_PLATFORM = re.compile(r"(manylinux|musllinux|macosx)_(\d+)_(\d+)_(.+)")
_SYSTEMS = {"manylinux": "linux", "musllinux": "musllinux", "macosx": "macos", "win": "windows"}
_OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
_PROCESSORS = {"amd64": ["x86_64"], "arm64": ["aarch64"], "universal2": ["aarch64", "x86_64"]}
_RELATIONS = ("admitted", "tested", "built")


def pytorch_url(table: IndexTable) -> str:
    """Return the URL under which users are told to look for PyTorch's indexes."""
    if table.pytorch_url:
        return table.pytorch_url
    return _public(pytorch_index.base_url())


def uses_builders_mirror(table: IndexTable) -> bool:
    """Say whether `pytorch_url` is a mirror meant for builds, which users may not reach."""
    return not table.pytorch_url and bool(os.environ.get(pytorch_index.BASE_VARIABLE))


def family_of(file: PublishedFile) -> str:
    """Return the name by which users know a wheel's project."""
    return file.family or file.project


def releases_of(files: Sequence[PublishedFile]) -> dict[tuple[str, str], list[PublishedFile]]:
    """Group wheels by their project's name and their public version, leaving out the variants."""
    releases: dict[tuple[str, str], list[PublishedFile]] = {}
    for file in files:
        if not file.variant:
            key = (family_of(file), PackageVersion(file.version).public)
            releases.setdefault(key, []).append(file)
    return releases


def known_pythons(files: Sequence[PublishedFile]) -> list[str]:
    """List the Pythons to tell apart, oldest first. The last version stands for all later ones."""
    minors = [release.newest_python.minor for release in pytorch.releases().values()]
    for file in files:
        minors += map(int, re.findall(r"cp3(\d+)", WheelName.parse(file.name).python))
    pythons = []
    for minor in range(_OLDEST_PYTHON_MINOR, max(minors) + 2):
        pythons.append(f"3.{minor}")
        if minor >= _FIRST_FREE_THREADED_MINOR:
            pythons.append(f"3.{minor}t")
    return pythons


def install_options(files: Sequence[PublishedFile], table: IndexTable) -> list[InstallOption]:
    """List the options of one release: each wheel with each cell, platform and PyTorch."""
    pythons = known_pythons(files)
    ranked = []
    for file in sorted(files, key=lambda file: (file.position, file.name, file.folder)):
        name = WheelName.parse(file.name)
        its_pythons = [each for each in pythons if _runs_on(name.tags, file.requires_python, each)]
        offers: Sequence[WheelCompatibility | None] = file.offers or [None]
        for offer in offers:
            builds: Sequence[TorchBuild | None] = torch_builds.builds_of(file, offer) or [None]
            for platform, oldest_system in platforms_of(name).items():
                option = _plain_option(file, offer, platform, oldest_system, its_pythons)
                for build in builds:
                    whole = _with_torch(option, offer, build, table) if build else option
                    ranked.append((_rank(whole, offer, build), whole))
    ranked.sort(key=lambda pair: pair[0], reverse=True)
    return [option for _rank_of_option, option in ranked]


def _rank(
    option: InstallOption, offer: WheelCompatibility | None, build: TorchBuild | None
) -> tuple[object, ...]:
    """Return a key that is greater for the option to prefer, where several fit."""
    release = PackageVersion("0")
    if build and build.release[0].isdigit():
        release = PackageVersion(build.release)
    return (
        option.platform != ANY_PLATFORM,
        offer is not None,
        build is None or build.relation != "admitted",
        release,
        _RELATIONS.index(build.relation) if build else 0,
        # A further word in the label, such as nolt, marks a wheel for special needs.
        -_further_words(offer) if offer else 0,
        PackageVersion(option.toolkit or "0"),
        PackageVersion(build.version if build and build.version else "0"),
        PackageVersion(option.oldest_system or "0"),
    )


def _further_words(offer: WheelCompatibility) -> int:
    # The dot in a version, as in rocm6.4 or torch2.9, begins no word.
    return len(re.findall(r"\.[a-z]", offer.label))


def _plain_option(
    file: PublishedFile,
    offer: WheelCompatibility | None,
    platform: str,
    oldest_system: str,
    pythons: list[str],
) -> InstallOption:
    gpus = offer.gpus if offer else {}
    base_url = file.base_url or f"{file.folder}/{file.project}/"
    return InstallOption(
        label=offer.label if offer else file.folder,
        folder=file.folder,
        project=file.project,
        version=file.version,
        file=file.name,
        url=f"{base_url}{quote(file.name)}",
        sha256=file.sha256,
        platform=platform,
        oldest_system=oldest_system,
        pythons=pythons,
        toolkit=(offer and offer.toolkit) or "",
        drivers={chip: gpu.driver or "" for chip, gpu in gpus.items()},
        jit=[chip for chip, gpu in gpus.items() if gpu.how == "jit"],
        torch=None,
    )


def _with_torch(
    option: InstallOption, offer: WheelCompatibility | None, build: TorchBuild, table: IndexTable
) -> InstallOption:
    """Add a PyTorch to an option, and drop the Pythons that this PyTorch has no wheel for."""
    indexes = [_public(url) for url in build.indexes]
    if build.source == "pytorch":
        channel = "/nightly" if build.release == torch_builds.NIGHTLY else ""
        indexes = [f"{pytorch_url(table)}{channel}/{build.build}"]
    torch = TorchOption(
        release=build.release,
        version=build.version or "",
        build=build.build,
        requirement=_torch_requirement(build),
        indexes=indexes,
        image=build.image,
        tested=build.relation != "admitted",
        and_later=build.and_later,
    )
    pythons = option.pythons
    release = pytorch.release_of(Version(build.release)) if build.release[0].isdigit() else None
    if offer and release:
        os_name, arch = cast(Os, offer.os), cast(Arch, offer.arch)
        pythons = [
            python
            for python in pythons
            if not release.conflict(os_name, offer.backend, None, python, arch)
        ]
    return replace(option, torch=torch, pythons=pythons)


def _torch_requirement(build: TorchBuild) -> str:
    """Pin PyTorch so that no other build of it will do, even one that is installed already."""
    if build.version is None:
        return f"torch=={build.release}.*" if build.release[0].isdigit() else "torch"
    # ==2.9.1 would also match 2.9.1+cpu.
    operator = "==" if "+" in build.version else "==="
    return f"torch{operator}{build.version}"


@functools.cache
def _runs_on(wheel_tags: frozenset[tags.Tag], requires_python: str | None, python: str) -> bool:
    """Say whether a wheel can be installed on a CPython such as "3.12" or "3.14t"."""
    minor = int(python.removesuffix("t").partition(".")[2])
    try:
        if not SpecifierSet(requires_python or "").contains(f"3.{minor}.99"):
            return False
    except InvalidSpecifier:
        pass  # Installers ignore it too.
    abi = f"cp{python.replace('.', '')}"
    supported = [
        *tags.cpython_tags((3, minor), [abi], ["any"]),
        *tags.compatible_tags((3, minor), f"cp3{minor}", ["any"]),
    ]
    pairs = {(tag.interpreter, tag.abi) for tag in supported}
    return any((tag.interpreter, tag.abi) in pairs for tag in wheel_tags)


def platforms_of(name: WheelName) -> dict[str, str]:
    """Return a wheel's platforms, as in linux-x86_64, each with its oldest libc or macOS."""
    platforms: dict[str, str] = {}
    for tag in name.platforms:
        if tag == "any":
            return {ANY_PLATFORM: ""}
        system, _, processor = tag.partition("_")
        oldest = ""
        if versioned := _VERSIONED_PLATFORM.fullmatch(tag):
            system, major, minor, processor = versioned.groups()
            oldest = f"{major}.{minor}"
        elif system in _OLD_MANYLINUX:
            oldest = _OLD_MANYLINUX[system]
            system = "manylinux"
        elif tag == "win32":
            system, processor = "win", "x86"
        for each in _PROCESSORS.get(processor, [processor]):
            platform = f"{_SYSTEMS.get(system, system)}-{each}"
            both = [oldest, platforms.get(platform, oldest)]
            platforms[platform] = min(both, key=lambda text: PackageVersion(text or "0"))
    return platforms


def _public(url: str) -> str:
    """Remove the parts of a URL in which a secret is usually given."""
    return urlsplit(without_login(url))._replace(query="", fragment="").geturl().rstrip("/")
