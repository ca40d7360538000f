"""Say whether a toolchain can run on this machine with no container engine."""

from gpuwheel.runners import sandbox
from gpuwheel.runners.engines import ANY_ENGINE
from gpuwheel.toolchains.model import ToolchainTraits


def lacks_without_engine(traits: ToolchainTraits) -> str | None:
    """Name what such a toolchain would need then, in words that complete "It needs ..."."""
    if traits.needs_container:
        return ANY_ENGINE
    if traits.has_own_system and not sandbox.works():
        return f"user namespaces, which are turned off here, or else {ANY_ENGINE}"
    return None
