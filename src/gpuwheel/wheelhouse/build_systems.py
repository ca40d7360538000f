"""Tell on which kind of system a distro's package was built, and what that leaves unchecked."""

from dataclasses import replace
from enum import StrEnum

from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.wheelhouse.records import Stamp

SYSTEM_KEY = "system_kind"
"""The key of a record's `toolchain` that holds the `BuildSystem`."""
LACKING_KEY = "unbuildable_targets"
"""The key there that names the cell's processors for which the distro builds nothing."""


class BuildSystem(StrEnum):
    """The kind of system on which a recipe is built."""

    OWN = "own"
    """The distro's own system."""
    REAL_FILES = "real-files"
    """Debian, with the distro's real macros or eclasses from a directory that the user names."""
    IMITATION = "imitation"
    """Debian, with gpuwheel's imitations of them. The result is called simulated."""


def report_foreign_system(stamp: Stamp, cell_id: str) -> list[Finding]:
    """Say what a package does not show, if it was not built on its distro's own system."""
    system = build_system_of(stamp)
    where = stamp.toolchain.get("system")
    if system is BuildSystem.IMITATION:
        message = (
            f"The build was simulated, on {where}. It does not show that the distro builds the "
            "recipe. Use the distro's image or `--distro-files` for that."
        )
        return [Finding("warning", "build-simulated", message, cell_id)]
    if system is BuildSystem.REAL_FILES:
        message = (
            f"It was built on {where}. The distro's names for dependencies were not checked, and "
            "the packages are linked against Debian's libraries, so do not hand them to users."
        )
        return [Finding("warning", "built-on-debian", message, cell_id)]
    return []


def without_unbuildable(cell: Cell, stamp: Stamp) -> tuple[Cell, list[Finding]]:
    """Return a cell less the processors that its distro cannot build, and a warning of those."""
    lacking = stamp.toolchain.get(LACKING_KEY, "").split()
    targets = tuple(target for target in cell.targets if target.chip_name not in lacking)
    # With no target left there would be nothing to hold the packages to.
    if not lacking or not targets:
        return cell, []
    gpus = tuple(gpu for gpu in cell.gpus if gpu.chip.chip_name not in lacking)
    message = f"It has no code for {comma_list(lacking)}, which the distro cannot build."
    warning = Finding("warning", "distro-lacks", message, cell.id)
    return replace(cell, targets=targets, gpus=gpus), [warning]


def build_system_of(stamp: Stamp) -> BuildSystem:
    """Return the kind of system that built an artifact. A wheel's is always its own."""
    for system in BuildSystem:
        if stamp.toolchain.get(SYSTEM_KEY) == system:
            return system
    # gpuwheel 0.1.0 said so only in words.
    if "stand-ins" in stamp.toolchain.get("system", ""):
        return BuildSystem.IMITATION
    return BuildSystem.OWN
