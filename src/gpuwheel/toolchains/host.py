"""Say whether this machine can build a cell."""

import platform
import sys

from gpuwheel import backends
from gpuwheel.core.versions import Version
from gpuwheel.matrix.cell import Cell
from gpuwheel.toolchains import msvc
from gpuwheel.toolchains.model import ToolchainRequest
from gpuwheel.toolchains.request import (
    accepted_msvc,
    can_cross_build_for_arm,
    needs_windows_host,
    toolchain_of,
    why_no_arm_cross_build,
    why_no_toolchain,
)

_OLDEST_GLIBC = Version("2.28")


def why_not_buildable(cell: Cell) -> str | None:
    """Explain, in whole sentences, why this machine cannot build a cell.

    Whether a container engine answers is not asked here. See `isolation.lacks_without_engine`.
    """
    impossible = why_no_toolchain(cell)
    if impossible:
        return impossible
    lacking = _windows_host_lacks(cell) if needs_windows_host(cell) else _linux_host_lacks(cell)
    return f"It needs {lacking}." if lacking else None


def why_not_installable(request: ToolchainRequest) -> str | None:
    """Explain, in whole sentences, that a request is the other kind of Linux host's, if it is."""
    is_for_arm = request.target_arch == "aarch64"
    if not (is_for_arm and request.either_host) or request.arch == platform.machine():
        return None
    return (
        f"The lock has its toolchain only for a Linux {request.arch} host; this is "
        f"{_this_machine()}. Run `gpuwheel lock --complete`."
    )


def _windows_host_lacks(cell: Cell) -> str | None:
    if (platform.system(), platform.machine()) == ("Windows", "AMD64"):
        return toolchain_of(cell).provider.host_lacks(cell) or msvc.lacks(accepted_msvc(cell))
    lacking = f"a Windows x86_64 host with MSVC; this is {_this_machine()}"
    # A cross build takes its toolkit from conda-forge.
    if not backends.get(cell.backend).toolkit.why_not_from_conda(cell.toolkit):
        lacking += ". A DLL in plain C can set `cross = true`"
    return lacking


def _linux_host_lacks(cell: Cell) -> str | None:
    hosts = [cell.arch, "x86_64"] if can_cross_build_for_arm(cell) else [cell.arch]
    if sys.platform != "linux" or platform.machine() not in hosts:
        lacking = f"a Linux {' or '.join(hosts)} host; this is {_this_machine()}"
        if hosts == ["aarch64"]:
            lacking += f". {why_no_arm_cross_build(cell)}".removesuffix(".")
        return lacking
    # Even with containers, the toolchain's own programs run on the host while it is installed.
    library, version = platform.libc_ver()
    if library != "glibc" or Version(version) < _OLDEST_GLIBC:
        return f"a host with glibc {_OLDEST_GLIBC} or later"
    return toolchain_of(cell).provider.host_lacks(cell)


def _this_machine() -> str:
    return f"{platform.system()} {platform.machine()}"
