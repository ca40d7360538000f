"""Find the devices to test on, and make one of them the only one that a process sees.

This module knows no GPU vendor. Each back end has a finder, a Python file that travels beside this
one and that is loaded by the back end's name.
"""

import contextlib
import functools
import importlib.util
import platform
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, cast

_FINDER_PREFIX = "gpuwheel_smoke_find_"

Finders = Mapping[str, Path]
"""The finder file of each back end, by the back end's name."""


@dataclass(frozen=True)
class Device:
    """A GPU or the CPU. Users' tests receive one as the fixture `gpuwheel_device`."""

    name: str
    arch: str
    """A GPU's architecture, as in "sm_90" and "gfx942", or the CPU's, as in "x86_64"."""
    driver: str | None = None
    selector: str = ""
    """What identifies this GPU in the vendor's *_VISIBLE_DEVICES variable."""
    simulated: bool = False
    """Whether an emulator, a translator or a stand-in answered in place of such hardware."""
    backend: str = ""
    """The back end whose finder listed this GPU. It is empty for the CPU."""
    why_simulated: str = ""
    """What stands in for the hardware, as in "AMD's emulator rocjitsu is loaded"."""

    @property
    def is_gpu(self) -> bool:
        """Whether this is a GPU rather than the CPU."""
        return bool(self.backend)

    @property
    def sm(self) -> int:
        """An NVIDIA GPU's compute capability, as in 90. It is 0 for any other device."""
        return int(self.arch.removeprefix("sm_")) if self.arch.startswith("sm_") else 0

    def simulated_because(self, reason: str) -> "Device":
        """Return this device as a simulated one if there is a reason. An earlier one stands."""
        if self.simulated or not reason:
            return self
        return replace(self, simulated=True, why_simulated=reason)


class Finder(Protocol):
    """The functions that a back end's finder file defines. The last is optional."""

    def find_gpus(self) -> list[dict[str, Any]]:
        """Describe each granted GPU, or raise RuntimeError with the reason why there is none.

        A description has the fields of `Device`, other than `backend`.
        """

    def visibility_variables(self, selector: str | None) -> dict[str, str]:
        """Return the variables under which a process sees only that GPU, or for None, no GPU."""

    def why_simulated(self) -> str:
        """Say what stood in for the GPU in this process, which has run tests, if anything did."""


@dataclass(frozen=True)
class GpuSearch:
    """The GPUs that one back end found on this machine."""

    gpus: list[Device]
    why_none: str = ""
    """Why there is no GPU. It is empty if there is one."""


def finder_file_name(backend: str) -> str:
    """Return the name under which a back end's finder travels."""
    return f"{_FINDER_PREFIX}{backend}.py"


def carried_finders() -> Finders:
    """Return the finders that have travelled here with this file, in a kit or a distro recipe."""
    paths = sorted(Path(__file__).absolute().parent.glob(finder_file_name("*")))
    return {path.stem.removeprefix(_FINDER_PREFIX): path for path in paths}


def search_for_gpus(backend: str, finders: Finders) -> GpuSearch:
    """Ask a back end's finder for this machine's GPUs."""
    if backend not in finders:
        return GpuSearch([], f"the back end '{backend}' has no way to find GPUs")
    try:
        descriptions = _load_finder(backend, finders[backend]).find_gpus()
    except RuntimeError as error:
        return GpuSearch([], str(error))
    emulator = why_cpu_is_emulated()
    gpus = [Device(**fields, backend=backend) for fields in descriptions]
    return GpuSearch([gpu.simulated_because(emulator) for gpu in gpus])


def why_cpu_is_emulated() -> str:
    """Name the emulator that runs this Python, such as qemu-user, or give "" if there is none.

    An emulator answers for uname and /proc/self/exe itself, and leaves these files to the kernel.
    """
    with contextlib.suppress(OSError):
        program = Path("/proc/thread-self/exe").readlink()
        if program != Path("/proc/self/exe").readlink():
            return f"the CPU is emulated by {program.name}"
    with contextlib.suppress(OSError):
        real_arch = Path("/proc/sys/kernel/arch").read_text().strip()
        if real_arch != platform.machine():
            return f"the CPU is emulated on {real_arch}"
    return ""


def why_tests_were_simulated(device: Device, finders: Finders) -> str:
    """Say what stood in for a GPU in this process, which has run tests on it, or give "".

    The tests' own settings and code can bring in an emulator that the search for GPUs never saw.
    """
    if device.simulated or device.backend not in finders:
        return ""
    finder = _load_finder(device.backend, finders[device.backend])
    return finder.why_simulated() if hasattr(finder, "why_simulated") else ""


def one_of_each_kind(gpus: Iterable[Device]) -> list[Device]:
    """Keep the first GPU of each product, since a second would show nothing new."""
    by_kind: dict[tuple[str, str, bool], Device] = {}
    for gpu in gpus:
        # HIP calls several architectures "AMD Radeon Graphics".
        by_kind.setdefault((gpu.name, gpu.arch, gpu.simulated), gpu)
    return list(by_kind.values())


def visibility_variables(device: Device, finders: Finders) -> dict[str, str]:
    """Return the variables under which a process sees only this GPU or, for the CPU, no GPU."""
    if device.is_gpu:
        finder = _load_finder(device.backend, finders[device.backend])
        return finder.visibility_variables(device.selector)
    variables: dict[str, str] = {}
    for backend, path in finders.items():
        variables |= _load_finder(backend, path).visibility_variables(None)
    return variables


@functools.cache
def _load_finder(backend: str, path: Path) -> Finder:
    """Import a finder by its path, because it belongs to no package on the test machine."""
    spec = importlib.util.spec_from_file_location(_FINDER_PREFIX + backend, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return cast(Finder, module)
