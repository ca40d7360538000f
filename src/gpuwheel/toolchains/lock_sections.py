"""The sections that an entry of the lock may have, besides conda's and PyPI's files."""

from typing import Any

from gpuwheel.core import registry
from gpuwheel.toolchains import providers
from gpuwheel.toolchains.linux_cross.packages import CrossPackages, CrossPins


def names() -> list[str]:
    """List the sections in the order that an entry keeps them in, on which its digest depends."""
    return [*registry.TOOLCHAINS, CrossPackages.section]


def pins_type(name: str) -> Any:
    """Return the type that a section is checked against on reading."""
    return CrossPins if name == CrossPackages.section else providers.get(name).pins_type
