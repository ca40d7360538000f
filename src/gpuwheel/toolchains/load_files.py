"""Fetch what the load of a built wheel needs: its requirements at their floors, and a glibc.

Each package is unpacked into the cache once, and is shared by all the cells that need it.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.core import memo
from gpuwheel.core.cache import cache_dir, mark_used
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of, file_lock, remove_tree
from gpuwheel.toolchains import conda, pypi
from gpuwheel.toolchains.load_pins import resolve_at_floors
from gpuwheel.toolchains.model import LoadPins, ToolchainTree, split_conda_file

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResolvedPackage:
    """One version of a Python package, with the wheels that can serve it."""

    name: str
    version: str
    files: dict[str, str]
    """The SHA-256 of each wheel, by file name."""
    is_locked: bool


def resolve_floors(
    requirements: Iterable[Requirement], toolchain: ToolchainTree
) -> dict[str, ResolvedPackage]:
    """Choose the oldest version of each requirement, and what that needs, by normalized name.

    The lock holds no URL, so the index is asked once, and its answer is held against the lock.
    """
    request = replace(toolchain.request, torch_index=toolchain.locked.torch_index)
    pins = toolchain.locked.load or LoadPins()
    by_text = {str(requirement): requirement for requirement in requirements}
    texts = tuple(sorted(by_text))
    if request.nightly:
        # A nightly has no floor but itself, and its files are among the toolchain's.
        pins = replace(pins, pypi=pins.pypi | toolchain.locked.pypi)
        texts += (f"torch=={toolchain.locked.torch_version}",)
    constraints: tuple[str, ...] = ()
    if not toolchain.locked.lacks_for_loading(request):
        constraints = _newest_pinned(pins, leave_out=by_text.values())

    target = [request.python, request.pypi_platform, request.indexes, request.torch_index]
    memo_key = ["floors", texts, constraints, target]
    files = memo.get(memo_key)
    if files is None:
        files = {file.name: file.sha256 for file in resolve_at_floors(texts, request, constraints)}
        memo.put(memo_key, files)

    files_by_release: dict[tuple[str, Version], dict[str, str]] = {}
    for file_name, sha256 in files.items():
        if pins.pypi.get(file_name, sha256) != sha256:
            memo.put(memo_key, None)
            raise GpuwheelError(f"the index gives {file_name} another SHA-256 than the lock does")
        files_by_release.setdefault(pypi.release_of(file_name), {})[file_name] = sha256

    packages = {}
    for (name, version), wheels in files_by_release.items():
        locked = {file_name: wheels[file_name] for file_name in wheels if file_name in pins.pypi}
        is_locked = bool(locked) and locked.keys().isdisjoint(toolchain.locked.unlocked)
        packages[name] = ResolvedPackage(name, str(version), locked or wheels, is_locked)
    return packages


def unpacked_package(package: ResolvedPackage, toolchain: ToolchainTree) -> Path:
    """Return a prefix in the cache that holds this one package, fetching it if need be."""
    request = toolchain.request
    indexes = pypi.Indexes(request.indexes, toolchain.locked.torch_index)

    def unpack(prefix: Path) -> None:
        pypi.unpack(prefix, package.files, request.python, request.pypi_platform, indexes)

    return _made_once(cache_dir("pypi") / digest_of(["unpacked", package.files]), unpack)


def glibc_directory(glibc: str, toolchain: ToolchainTree) -> Path:
    """Return the directory on this machine's disk with the loader and libraries of a glibc."""
    if glibc == toolchain.request.glibc:
        return toolchain.on_disk(toolchain.sysroot / "lib64")
    platform = toolchain.request.target_platform
    pins = toolchain.locked.load or LoadPins()
    files = {file: sha for file, sha in pins.conda.items() if split_conda_file(file)[1] == glibc}
    if not files:
        memo_key = ["sysroot", platform, glibc]
        spec = conda.sysroot_spec(platform, glibc)
        files = memo.get(memo_key) or conda.newest_files([spec], platform)
        memo.put(memo_key, files)

    def install(prefix: Path) -> None:
        # Toolchains share their downloads, so only one is fetched at a time.
        with file_lock(cache_dir("locks") / "installing"):
            conda.install_files(files, platform, prefix)

    prefix = _made_once(cache_dir("toolchains") / digest_of(files)[:16], install)
    return prefix / toolchain.triple / "sysroot/lib64"


def _newest_pinned(pins: LoadPins, leave_out: Iterable[Requirement]) -> tuple[str, ...]:
    """Write the constraints that keep a requirement's own requirements at their locked versions."""
    newest: dict[str, Version] = {}
    for file_name in pins.pypi:
        name, version = pypi.release_of(file_name)
        newest[name] = max(version, newest.get(name, version))
    for requirement in leave_out:
        newest.pop(canonicalize_name(requirement.name), None)
    return tuple(f"{name}<={version.public}" for name, version in sorted(newest.items()))


def _made_once(directory: Path, fill: Callable[[Path], None]) -> Path:
    """Return a prefix within a directory of the cache, which `fill` makes unless it is there."""
    prefix = directory / "prefix"
    if not (directory / "complete").exists():
        with file_lock(directory.with_suffix(".lock")):
            if not (directory / "complete").exists():
                logger.debug("fetching what a load needs into %s", directory)
                remove_tree(directory)
                prefix.mkdir(parents=True)
                fill(prefix)
                (directory / "complete").touch()
    mark_used(directory)
    return prefix
