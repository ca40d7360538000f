"""Decide which of a release's wheels fit a machine, or say why none does.

The index's front page does the same in templates/choice.js.jinja. A test holds the two to the same
answers, so change them together.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

ANY_PLATFORM = "any"
"""The platform of a pure Python wheel."""

_SYSTEM_LIBRARIES = {"linux": "glibc", "musllinux": "musl", "macos": "macOS"}


class SelectionError(Exception):
    """No wheel can be installed. The message says why, in whole sentences."""


class OtherTorchError(SelectionError):
    """The wheels that fit the machine are all for another release of PyTorch."""


@dataclass(frozen=True)
class TorchOption:
    """The PyTorch that goes with a wheel."""

    release: str
    """The minor release, as in "2.9", or "nightly" or "image"."""
    version: str
    """The whole version, if it is known."""
    build: str
    """The name of the build, as in "cu130", if it is known."""
    requirement: str
    indexes: list[str]
    """The indexes that have it. There are none if PyPI has it, or if only `image` has."""
    image: str
    tested: bool
    and_later: bool
    """Whether the wheel admits later releases too."""


@dataclass(frozen=True)
class InstallOption:
    """One wheel on one platform, with one PyTorch if it needs any."""

    label: str
    folder: str
    project: str
    version: str
    file: str
    url: str
    """Where the file is, relative to the top of the index."""
    sha256: str
    platform: str
    """The system and the processor, as in "linux-x86_64"."""
    oldest_system: str
    """The oldest glibc, musl or macOS that it runs on, if its tag names one."""
    pythons: list[str]
    toolkit: str
    """The version of its GPU toolkit. It is empty for a wheel that uses no GPU."""
    drivers: dict[str, str]
    """Each GPU architecture that it runs on, with the minimum driver version if there is one."""
    jit: list[str]
    """Those architectures for which the driver must first compile its code."""
    torch: TorchOption | None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> InstallOption:
        torch = TorchOption(**data["torch"]) if data["torch"] else None
        return cls(**{**data, "torch": torch})


@dataclass(frozen=True)
class UserMachine:
    """What is known of the machine to install on. An empty text stands for any value."""

    platform: str
    system: str
    """The version of its glibc, musl or macOS."""
    python: str
    chips: Sequence[str]
    """The architectures of its GPUs, as in sm_90. There are none if no GPU is to be used."""
    gpu_name: str
    driver: str
    torch: str
    """The release of PyTorch that is wanted, as in "2.9", or "nightly" or "image"."""


def choose(options: Sequence[InstallOption], machine: UserMachine) -> list[InstallOption]:
    """Return the options that fit, best first, or raise SelectionError.

    The options come ranked. A wheel that cannot use the machine's GPU never fits.
    """
    with_gpu_code = [each for each in options if each.toolkit and each.platform == machine.platform]
    if machine.chips and with_gpu_code:
        # A refusal is then about these, and is not masked by a wheel that runs anywhere.
        options = with_gpu_code
    fitting = for_gpus(for_python(for_platform(options, machine), machine), machine)
    fitting = for_torch(fitting, machine)
    return sorted(fitting, key=lambda option: any(chip in option.jit for chip in machine.chips))


def for_platform(options: Sequence[InstallOption], machine: UserMachine) -> list[InstallOption]:
    here = [option for option in options if option.platform in (machine.platform, ANY_PLATFORM)]
    if not here:
        others = _listed(sorted(option.platform for option in options))
        raise SelectionError(f"There is no wheel for {machine.platform}, only for {others}.")
    loadable = [option for option in here if reaches(machine.system, option.oldest_system)]
    if not loadable:
        library = _SYSTEM_LIBRARIES.get(machine.platform.partition("-")[0], "system")
        oldest = min((option.oldest_system for option in here), key=numbers_in)
        raise SelectionError(f"This {library} is too old. The wheels need {oldest} or later.")
    return loadable


def for_python(options: Sequence[InstallOption], machine: UserMachine) -> list[InstallOption]:
    fitting = [option for option in options if machine.python in option.pythons]
    if not fitting:
        pythons = [python for option in options for python in option.pythons]
        others = _listed(sorted(sorted(pythons), key=numbers_in))
        raise SelectionError(f"There is no wheel for Python {machine.python}, only for {others}.")
    return fitting


def for_gpus(options: Sequence[InstallOption], machine: UserMachine) -> list[InstallOption]:
    where = f"on {machine.platform} with Python {machine.python}"
    if not machine.chips:
        plain = [option for option in options if not option.toolkit]
        if not plain:
            raise SelectionError(f"No wheel has code for a CPU alone {where}.")
        return plain

    serving = [option for option in options if set(machine.chips) <= set(option.drivers)]
    if not serving:
        raise SelectionError(f"No wheel has code for {machine.gpu_name} {where}.")
    usable = [option for option in serving if reaches(machine.driver, _floor(option, machine))]
    if not usable:
        oldest = min((_floor(option, machine) for option in serving), key=numbers_in)
        raise SelectionError(f"This driver is too old. {machine.gpu_name} needs {oldest} or later.")
    return usable


def for_torch(options: Sequence[InstallOption], machine: UserMachine) -> list[InstallOption]:
    if not machine.torch:
        # A nightly or an image's PyTorch is only for those who ask, unless there is nothing else.
        released = [each for each in options if not each.torch or each.torch.release[0].isdigit()]
        return released or list(options)
    fitting = [each for each in options if not each.torch or _admits(each.torch, machine.torch)]
    if not fitting:
        others = _listed(option.torch.release for option in options if option.torch)
        raise OtherTorchError(
            f"No wheel for PyTorch {machine.torch} fits this GPU, driver and Python. "
            f"There is one for PyTorch {others}."
        )
    return fitting


def command_for(option: InstallOption, index_url: str, installer: str = "pip") -> str:
    """Return the line that installs an option, with its PyTorch, from the index at this URL."""
    indexes = []
    if "+" in option.version:
        requirements = [f"{option.project}=={option.version}"]
        indexes.append(f"{index_url}/{option.folder}/")
    else:
        # With no local version, a pin would match another index's wheel, or another build.
        url = urljoin(f"{index_url}/", option.url)
        requirements = [f"{option.project} @ {url}#sha256={option.sha256}"]

    flags = []
    if option.torch and not option.torch.image:
        requirements.append(option.torch.requirement)
        indexes += option.torch.indexes
        if option.torch.indexes and installer == "uv":
            # Otherwise uv takes NumPy and much else from PyTorch's index, whose copies are old.
            flags = ["--index-strategy unsafe-best-match"]
    words = ["uv pip install" if installer == "uv" else "pip install"]
    words += [f'"{requirement}"' for requirement in requirements]
    words += [f"--extra-index-url {url}" for url in indexes]
    return " ".join(words + flags)


def numbers_in(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version)]


def reaches(version: str, floor: str) -> bool:
    """Say whether a version is at least `floor`. A series such as 570 stands for its newest."""
    have = numbers_in(version)
    need = numbers_in(floor)
    shared = min(len(have), len(need))
    return have[:shared] >= need[:shared]


def _floor(option: InstallOption, machine: UserMachine) -> str:
    return max((option.drivers[chip] for chip in machine.chips), key=numbers_in)


def _admits(torch: TorchOption, release: str) -> bool:
    if torch.and_later and numbers_in(release) > numbers_in(torch.release):
        return True
    return torch.release == release


def _listed(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))
