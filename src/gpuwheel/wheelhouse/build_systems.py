"""Tell on which kind of system a distro's package was built, and what that leaves unchecked."""

from enum import StrEnum

from gpuwheel.core.findings import Finding
from gpuwheel.wheelhouse.records import Stamp

SYSTEM_KEY = "system_kind"
"""The key of a record's `toolchain` that holds the `BuildSystem`."""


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


def build_system_of(stamp: Stamp) -> BuildSystem:
    """Return the kind of system that built an artifact. A wheel's is always its own."""
    for system in BuildSystem:
        if stamp.toolchain.get(SYSTEM_KEY) == system:
            return system
    # gpuwheel 0.1.0 said so only in words.
    if "stand-ins" in stamp.toolchain.get("system", ""):
        return BuildSystem.IMITATION
    return BuildSystem.OWN
