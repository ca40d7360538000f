"""Make a wheel of a test requirement that has only its source, since a kit installs only wheels."""

import email
import logging
import platform
import sys
from pathlib import Path

from gpuwheel.binaries.artifact import read_artifact
from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import remove_tree
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.toolchains import pypi
from gpuwheel.toolchains.runtime import bare_python
from gpuwheel.wheelhouse import packing

logger = logging.getLogger(__name__)

_GLIBC = "2.28"
_OLDEST_GLIBC_MINOR = 17
# What an installer adds to a package, and its wheel does not have.
_ADDED_FILES = ("bin", "Scripts", ".lock")
_ADDED_METADATA = ("INSTALLER", "REQUESTED", "direct_url.json", "uv_build.json", "uv_cache.json")


def build_wheel(
    requirement: str, directory: Path, *, python: str, target: str, indexes: pypi.Indexes
) -> Path:
    """Build a wheel into a directory, for a Python and for a platform as the resolver names it.

    Compiled code is built with this host's compilers, and so only for this host's kind of machine.
    """
    logger.debug("building a wheel of %s for Python %s", requirement, python)
    can_compile = sys.platform == "linux" and target.startswith(f"{platform.machine()}-manylinux")
    with scratch_directory() as scratch:
        tree = scratch / "tree"
        pypi.install_from_source(requirement, Path(sys.executable), tree, indexes)
        name = _wheel_name(tree)
        if name.platform != "any":
            if not can_compile:
                raise GpuwheelError(
                    f"{requirement} has no wheel, and cannot be compiled here for {target}",
                    tip="Make the kit on a machine of that kind, or publish a wheel on an `index`.",
                )
            if python != f"{sys.version_info.major}.{sys.version_info.minor}":
                remove_tree(tree)
                pypi.install_from_source(requirement, _interpreter(python), tree, indexes)
        return _pack(tree, directory)


def _interpreter(python: str) -> Path:
    toolchain = bare_python(
        python, _GLIBC, "aarch64" if platform.machine() == "aarch64" else "x86_64"
    )
    toolchain.install(None, logger.debug)
    return toolchain.base_python


def _wheel_name(tree: Path) -> WheelName:
    (dist_info,) = tree.glob("*.dist-info")
    tags = email.message_from_bytes((dist_info / "WHEEL").read_bytes()).get_all("Tag", [])
    # Of py2-none-any and py3-none-any, the later one is needed.
    return WheelName.parse(f"{dist_info.stem}-{max(tags).strip()}.whl")


def _pack(tree: Path, directory: Path) -> Path:
    """Pack installed files as a wheel. One with compiled code is tagged by the glibc it needs."""
    (dist_info,) = tree.glob("*.dist-info")
    added = [tree / name for name in _ADDED_FILES] + [dist_info / name for name in _ADDED_METADATA]
    for path in added:
        remove_tree(path)

    name = _wheel_name(tree)
    file_name = str(name)
    if name.platform != "any":
        glibc = read_artifact(tree).glibc
        minor = max(glibc.minor if glibc else 0, _OLDEST_GLIBC_MINOR)
        tag = f"manylinux_2_{minor}_{platform.machine()}"
        file_name = packing.retag(tree, file_name, platform=tag)
    body = tree.with_name(file_name)
    packing.pack_body(tree, body)
    packing.seal(body, None, directory / file_name)
    return directory / file_name
