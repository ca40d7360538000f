"""Find out what this machine is: its platform, its Python and its GPUs."""

from __future__ import annotations

import importlib
import platform
import re
import sys
import sysconfig
from dataclasses import replace

from .choice import SelectionError, UserMachine, numbers_in
from .release import SelectorRelease, UserChoices, gpu_key, variable

NO_GPU = "none"
"""The value of the setting `gpu` that asks for a wheel that uses none."""

_PROCESSORS = {"amd64": "x86_64", "arm64": "aarch64", "win32": "x86"}
_OLDEST_PYTHON_OF_FINDERS = (3, 10)


class NoGpuFoundError(Exception):
    """No GPU was found or forced. The message gives each vendor's reason."""


def without_gpus(release: SelectorRelease) -> UserMachine:
    """Describe this machine's platform and Python."""
    if sys.implementation.name != "cpython":
        raise SelectionError(f"Wheels are picked only for CPython, not {sys.implementation.name}.")
    minor = min(sys.version_info.minor, numbers_in(release.pythons[-1])[1])
    suffix = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    system, version = _system()
    return UserMachine(
        platform=f"{system}-{_processor()}",
        system=version,
        python=f"3.{minor}{suffix}",
        chips=[],
        gpu_name="",
        driver="",
        torch="",
    )


def with_gpus(machine: UserMachine, release: SelectorRelease, forced: UserChoices) -> UserMachine:
    """Add the GPUs that are forced or else found, and their driver, or raise NoGpuFoundError."""
    if forced.gpu.lower() in (NO_GPU, "cpu"):
        return machine
    if forced.gpu:
        names = [name.strip() for name in re.split(r"[,;]", forced.gpu) if name.strip()]
        chips = [_chip_named(name, release) for name in names or [forced.gpu]]
        driver = forced.driver or _driver_for(chips, release)
        return replace(machine, chips=chips, gpu_name=" and ".join(names), driver=driver)

    found = _find_gpus(release)
    described = dict.fromkeys(f"{gpu['name']} ({gpu['arch']})" for gpu in found)
    return replace(
        machine,
        chips=sorted({gpu["arch"] for gpu in found}),
        gpu_name=" and ".join(described),
        driver=forced.driver or _driver_version(found[0]["driver"], release),
    )


def _system() -> tuple[str, str]:
    """Name the system as the options do, with the version of its C library or of macOS."""
    name = platform.system().lower()
    if name == "darwin":
        version = platform.mac_ver()[0]
        # A Python that was built for macOS 10 is told 10.16 by every later one.
        return "macos", "" if version.startswith("10.16") else version
    if name != "linux":
        return name, ""
    library, version = platform.libc_ver()
    return ("linux", version) if library == "glibc" else ("musllinux", "")


def _processor() -> str:
    """Name the processor that this Python is built for, which under emulation is not the host's."""
    name = platform.machine().lower()
    if platform.system() == "Windows":
        name = sysconfig.get_platform().rpartition("-")[2]
    elif sys.maxsize < 2**32:
        name = {"x86_64": "i686", "aarch64": "armv7l"}.get(name, name)
    return _PROCESSORS.get(name, name)


def _chip_named(name: str, release: SelectorRelease) -> str:
    chip = release.chips_by_name.get(gpu_key(name, release.brand_words))
    if chip is None:
        raise SelectionError(
            f"{variable('gpu')} names '{name}', which this release does not know. "
            f"Write it like H100, sm_90, 9.0 or gfx942, or {NO_GPU}."
        )
    return chip


def _find_gpus(release: SelectorRelease) -> list[dict[str, str]]:
    """Return the GPUs of the first vendor that has any here.

    A second vendor's is seldom more than the processor's own graphics.
    """
    if sys.version_info[:2] < _OLDEST_PYTHON_OF_FINDERS:
        raise SelectionError(f"Finding the GPU takes Python 3.10. Name it in {variable('gpu')}.")
    reasons = []
    for name in release.finders:
        finder = importlib.import_module(f".{name}", __package__)
        try:
            found: list[dict[str, str]] = finder.find_gpus()
        except (RuntimeError, OSError) as reason:
            reasons.append(str(reason))
        else:
            return found
    raise NoGpuFoundError("; ".join(reasons))


def _driver_for(chips: list[str], release: SelectorRelease) -> str:
    """Return this machine's driver version, if it really has one of the GPUs that are forced."""
    try:
        found = _find_gpus(release)
    except (NoGpuFoundError, SelectionError):
        return ""
    drivers = [gpu["driver"] for gpu in found if gpu["arch"] in chips]
    return _driver_version(drivers[0], release) if drivers else ""


def _driver_version(reported: str, release: SelectorRelease) -> str:
    """Read a finder's word on the driver, such as "580.65.06" or "for CUDA 12".

    The second is all that a driver without its management library tells. It then counts as the
    oldest that runs the machine code of that toolkit.
    """
    series = re.fullmatch(r"for \w+ ([0-9]+)", reported)
    if not series:
        return reported if reported[:1].isdigit() else ""
    floors = ["0"]
    for option in release.options:
        if option.toolkit and numbers_in(option.toolkit)[0] <= int(series[1]):
            floors += [floor for chip, floor in option.drivers.items() if chip not in option.jit]
    return max(floors, key=numbers_in)
