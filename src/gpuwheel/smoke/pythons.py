"""Get, on this machine, a Python of a version that `test-python` names."""

import logging
import platform
import sys
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.platforms import Arch
from gpuwheel.core.process import CommandError, Log, capture
from gpuwheel.toolchains.runtime import bare_python
from gpuwheel.toolchains.toolchain import Toolchain

logger = logging.getLogger(__name__)

_GLIBC = "2.28"


def conda_python(version: str, arch: Arch, log: Log) -> Toolchain:
    """Install a Python for Linux from conda-forge, unless the cache has it."""
    toolchain = bare_python(version, _GLIBC, arch)
    toolchain.install(None, log)
    return toolchain


def python_here(version: str, arch: Arch, log: Log) -> Path:
    """Return conda-forge's Python on Linux or, failing that, one that this machine has."""
    problem = f"gpuwheel installs none on {platform.system()}"
    if sys.platform == "linux":
        try:
            toolchain = conda_python(version, arch, log)
        except GpuwheelError as error:
            problem = f"it cannot be had from conda-forge: {error}"
        else:
            return toolchain.on_disk(toolchain.base_python)

    from uv import find_uv_bin  # It knows where each system keeps its Pythons.

    options = ["--system", "--no-project", "--no-config", "--no-python-downloads", "--offline"]
    try:
        return Path(capture([find_uv_bin(), "python", "find", *options, version]).strip())
    except CommandError as error:
        logger.debug("uv finds no Python %s: %s", version, error)
        message = f"this machine has no Python {version}, and {problem}"
        raise GpuwheelError(message, tip="Install it, and put it on PATH.") from None
