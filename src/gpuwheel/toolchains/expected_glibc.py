"""Foresee whether a cell's toolchain has a recent glibc, without fetching the toolchain."""

import platform
import re

from gpuwheel.core.versions import Version
from gpuwheel.matrix.cell import Cell
from gpuwheel.toolchains.request import toolchain_of

# The glibc that the distros' recent releases have at least, by how an image's name spells them.
# Only those from 2.41 on are here, since no toolkit has trouble with an older one.
_GLIBC_OF_DISTRO = {
    r"trixie|debian[-:]?13|ubuntu[-:]?25\.?04|plucky|fedora[-:]?42": "2.41",
    (
        r"forky|\bsid\b|debian[-:]?(14|testing|unstable|experimental)|archlinux|tumbleweed|rawhide"
        r"|ubuntu[-:]?(25\.?10|2[6-9]\.?(04|10))|questing|resolute|fedora[-:]?(4[3-9]|[5-9][0-9])"
    ): "2.42",
}


def expected_glibc(cell: Cell) -> Version | None:
    """Return the glibc that the cell's toolchain has at least, if its name or this host tells.

    A toolchain that gpuwheel puts together has a sysroot, which is never that recent.
    """
    if cell.os != "linux":
        return None
    choice = toolchain_of(cell)
    traits = choice.provider.traits
    if traits.needs_this_host:
        library, version = platform.libc_ver()
        return Version(version) if library == "glibc" else None
    if not traits.has_own_system:
        return None
    for pattern, glibc in _GLIBC_OF_DISTRO.items():
        if re.search(pattern, str(choice), re.IGNORECASE):
            return Version(glibc)
    return None
