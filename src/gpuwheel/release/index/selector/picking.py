"""Pick the one wheel to install, together with the PyTorch that it is to get.

A package from PyPI cannot send its installer to another index, nor require a file by its URL. So a
wheel is picked only if its PyTorch is installed already, or is one that the installer will find.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from . import choice, installer
from .choice import InstallOption, SelectionError, TorchOption, UserMachine
from .installer import InstalledTorch
from .machine import NO_GPU, NoGpuFoundError, with_gpus, without_gpus
from .release import SelectorRelease, UserChoices, variable

_TORCH_SETTING = re.compile(r"nightly|image|[0-9]+\.[0-9]+(\.[0-9][0-9a-z.]*(\+[0-9a-z.]+)?)?")


@dataclass(frozen=True)
class Pick:
    """A wheel, and the requirement to add to it, if any, so that it gets the right PyTorch."""

    option: InstallOption
    torch_requirement: str


def pick(release: SelectorRelease, forced: UserChoices) -> Pick:
    """Pick the wheel for this machine, or raise SelectionError."""
    machine = without_gpus(release)
    options = choice.for_python(choice.for_platform(release.options, machine), machine)
    wanted, torch = _users_torch(forced) if any(each.torch for each in options) else ("", None)
    torches = [option.torch for option in options if option.torch]
    has_own_wheel = any(each.release == wanted for each in torches)
    if torch and not has_own_wheel and any(each.and_later for each in torches):
        # A wheel for the stable ABI also serves a nightly of a later release.
        wanted = torch.minor_release
    machine = replace(machine, torch=wanted)
    try:
        fitting = _fitting(options, machine, release, forced)
    except choice.OtherTorchError as error:
        if torch and not forced.torch:
            raise SelectionError(f"You have PyTorch {torch.version}. {error}") from None
        raise

    for option in fitting:
        if option.torch is None:
            return Pick(option, "")
        requirement = _requirement_for(option, option.torch, torch, bool(forced.label))
        if requirement is not None:
            return Pick(option, requirement)
    raise SelectionError(_why_no_torch(fitting[0], torch, release))


def _users_torch(forced: UserChoices) -> tuple[str, InstalledTorch | None]:
    """Return the release of PyTorch that is wanted, and the very one if the user has it."""
    if forced.torch and not _TORCH_SETTING.fullmatch(forced.torch):
        raise SelectionError(
            f"{variable('torch')} is '{forced.torch}'. Write it like 2.9, or like 2.9.1+cu130."
        )
    wanted = forced.torch or installer.coming_torch()
    installed = installer.installed_torch()
    if installed:
        public_version = installed.version.partition("+")[0]
        if wanted in ("", installed.release, public_version, installed.version):
            return installed.release, installed
    if wanted.count(".") < 2:
        return wanted, None
    named = InstalledTorch(wanted, wanted.partition("+")[2])
    return named.release, named


def _fitting(
    options: Sequence[InstallOption],
    machine: UserMachine,
    release: SelectorRelease,
    forced: UserChoices,
) -> list[InstallOption]:
    """Return those of this platform's and Python's options that the GPU allows, best first."""
    if forced.label:
        return choice.for_torch(_labelled(options, forced.label), machine)
    if not any(option.toolkit for option in release.options):
        return choice.choose(options, machine)
    # uv caches a build by its -C options, and not by its variables.
    setting = "-C gpu" if installer.is_uv() else variable("gpu")
    try:
        machine = with_gpus(machine, release, forced)
    except NoGpuFoundError as reasons:
        has_only_plain = not any(option.toolkit for option in options)
        if has_only_plain or (release.cpu_fallback and not all(each.toolkit for each in options)):
            return choice.choose(options, machine)
        if len({option.file for option in options}) == 1:
            return choice.for_torch(options, machine)
        raise SelectionError(
            f"No GPU was found ({reasons}). Name the one that this will run on, as in "
            f"{setting}=H100, or ask for a wheel that uses none with {setting}={NO_GPU}."
        ) from None

    try:
        return choice.choose(release.options, machine)
    except choice.OtherTorchError:
        raise
    except SelectionError as error:
        if not machine.chips or all(option.toolkit for option in options):
            raise
        raise SelectionError(f"{error} {setting}={NO_GPU} gets a wheel that uses no GPU.") from None


def _labelled(options: Sequence[InstallOption], label: str) -> list[InstallOption]:
    """Return the options of a label, or of all that begin with it, as cu130.torch2.9 does."""
    exact = [option for option in options if label in (option.label, option.folder)]
    fitting = exact or [option for option in options if option.label.startswith(f"{label}.")]
    if not fitting:
        labels = ", ".join(sorted({option.label for option in options}))
        raise SelectionError(
            f"{variable('label')} is '{label}', but the wheels for this system and Python are "
            f"{labels}."
        )
    return fitting


def _requirement_for(
    option: InstallOption, needed: TorchOption, torch: InstalledTorch | None, is_forced: bool
) -> str | None:
    """Return the pin that gives a wheel its PyTorch, or None if that cannot be had."""
    # Code for the CPU alone works with every build of its release.
    takes_any_build = not option.toolkit
    if torch:
        is_release = needed.release[0].isdigit()
        public_version = torch.version.partition("+")[0]
        if not is_release and public_version != needed.version.partition("+")[0]:
            return None
        # One that does not say which build it is has most likely come from PyPI.
        is_same_build = needed.build in ("", torch.build) or not (torch.build or needed.indexes)
        if is_forced or not needed.tested:
            # The user insists, or the wheel has met no build at all. Its toolkit's series will do.
            is_same_build = is_same_build or _series_of(torch.build) == _series_of(needed.build)
        if not (takes_any_build or is_same_build):
            return None
        return f"torch{'==' if '+' in torch.version else '==='}{torch.version}"
    if needed.image:
        return None
    if not needed.indexes or any(map(installer.searches, needed.indexes)):
        return needed.requirement
    if takes_any_build and needed.release[0].isdigit():
        return f"torch=={needed.release}.*"
    return None


def _series_of(build: str) -> str:
    """Shorten a build's name to its toolkit's major version: cu128 to cu12, rocm6.4 to rocm6."""
    return re.sub(r"^([a-z]+[0-9]{1,2}).*", r"\1", build)


def _why_no_torch(
    best: InstallOption, torch: InstalledTorch | None, release: SelectorRelease
) -> str:
    needed = best.torch
    assert needed is not None
    name = f"PyTorch {needed.version or f'{needed.release} for {needed.build}'}"
    if needed.image:
        return f"The wheel that fits is for {name}, which only the image {needed.image} has."
    if torch:
        has = torch.version
        if torch.build and "+" not in has:
            has += f" for {torch.build}"
        problem = f"The wheel that fits is for {name}, but you have PyTorch {has}."
    else:
        problem = f"The wheel that fits is for {name}, which PyPI does not have."
    if "+" not in best.version:
        # That command links to the file, and only the index knows where it is served.
        return problem
    command = choice.command_for(best, release.index_url, "uv" if installer.is_uv() else "pip")
    return f"{problem} This installs both:\n\n    {command}"
