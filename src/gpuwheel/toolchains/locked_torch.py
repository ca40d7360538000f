"""Tell which build of PyTorch a lock holds, and whether it is the one that a cell's label names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import parse_wheel_filename
from packaging.version import Version as PackageVersion

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.core.findings import Finding, Severity
from gpuwheel.core.versions import Version
from gpuwheel.matrix.cell import Cell
from gpuwheel.toolchains.model import LockedToolchain
from gpuwheel.toolchains.pytorch_index import BASE_VARIABLE

_LOCAL_VERSION = re.compile(r"cpu\b|cu(?P<cuda>\d\d)(?P<minor>\d+)|rocm(?P<rocm>\d+\.\d+)")
_CUDA_RUNTIME_WHEEL = re.compile(r"nvidia-cuda-runtime(-cu\d+)?")
_PYPIS_CPU_WHEEL = re.compile(r"torch-[\d.]+-.*-(win_amd64|manylinux\w+_aarch64)\.whl")


@dataclass(frozen=True)
class LockedTorch:
    """The PyTorch that a toolchain has."""

    version: Version
    backend: str | None = None
    """The back end that it was built for. It is None if nothing tells, as for a private build."""
    toolkit: Version | None = None


def locked_torch(locked: LockedToolchain) -> LockedTorch | None:
    """Describe a toolchain's PyTorch, if it has one.

    PyTorch's own indexes put the toolkit into the local version. PyPI allows none, so there the
    CUDA runtime that came with the wheel tells, and a wheel that brought none is for the CPU.
    """
    versions: dict[str, PackageVersion] = {}
    for file_name in locked.pypi:
        if file_name.endswith(".whl"):
            package, package_version, _, _ = parse_wheel_filename(file_name)
            versions[package] = package_version
    if "torch" not in versions:
        return None

    version = _minor_release(versions["torch"])
    label = _LOCAL_VERSION.match(versions["torch"].local or "")
    if label and label["cuda"]:
        return LockedTorch(version, "cuda", Version(f"{label['cuda']}.{label['minor']}"))
    if label and label["rocm"]:
        return LockedTorch(version, "rocm", Version(label["rocm"]))
    if label:
        return LockedTorch(version, "cpu")
    for name, runtime in versions.items():
        if _CUDA_RUNTIME_WHEEL.fullmatch(name):
            return LockedTorch(version, "cuda", _minor_release(runtime))
    if any(_PYPIS_CPU_WHEEL.fullmatch(file_name) for file_name in locked.pypi):
        return LockedTorch(version, "cpu")
    return LockedTorch(version)


def _minor_release(version: PackageVersion) -> Version:
    return Version(f"{version.major}.{version.minor}")


def check_torch_build(cell: Cell, locked: LockedToolchain) -> Iterator[Finding]:
    """Report a locked PyTorch that is not the build which the wheel's users will have.

    That is an error if a wheel that is built against the one cannot work with the other.
    """
    found = locked_torch(locked)
    if cell.nightly and found and found.backend:
        yield from _check_nightly(cell, found.backend, found.toolkit)
    if not cell.torch or found is None or found.backend is None:
        return
    if not cell.version:
        if found.toolkit:
            message = (
                f"The cell is for PyTorch {cell.torch.release}'s CPU build, but the lock has its "
                f"{backends.get(found.backend).label(found.toolkit)} build. Run `gpuwheel lock "
                f"--upgrade` where PyTorch's index is in reach, or {BASE_VARIABLE} names a mirror."
            )
            yield Finding("warning", "torch-build-wrong", message, cell.id, cell.where)
        return
    wanted = pytorch.build_for(cell.torch, cell.os, cell.arch, cell.backend, cell.version).release
    if found.backend == cell.backend and found.toolkit in (wanted, cell.version):
        return

    found_abi = pytorch.uses_cxx11_abi(cell.torch, cell.os, cell.arch, found.backend, found.toolkit)
    wanted_abi = pytorch.uses_cxx11_abi(cell.torch, cell.os, cell.arch, cell.backend, wanted)
    severity: Severity = "error"
    if found.backend != cell.backend or not found.toolkit or found.toolkit.major != wanted.major:
        difference = "That one is for another toolkit"
    elif found_abi != wanted_abi:
        difference = "The two differ in their C++ string ABI, so the wheel would not load"
    elif wanted == cell.version:
        severity = "warning"
        difference = "The two have the same C++ ABI, but pin different libraries"
    else:
        return  # The label names no build, and this one serves as well as any.

    wanted_label = backends.get(cell.backend).label(wanted)
    remedy = "Run `gpuwheel lock --upgrade`."
    if cell.settings.index:
        remedy = (
            f"Run `gpuwheel lock --upgrade`. If `index` has a PyTorch of its own, it must have the "
            f"{wanted_label} build."
        )
    message = (
        f"The cell is for PyTorch {cell.torch.release}'s {wanted_label} build, but the lock has "
        f"its {backends.get(found.backend).label(found.toolkit)} build. {difference}. {remedy}"
    )
    yield Finding(severity, "torch-build-wrong", message, cell.id, cell.where)


def _check_nightly(cell: Cell, backend: str, toolkit: Version | None) -> Iterator[Finding]:
    """Report a nightly for another toolkit, which only the matrix's own `index` can have given."""
    if (backend, toolkit) == (cell.backend, cell.version):
        return
    is_usable = not cell.version or (
        backend == cell.backend and toolkit is not None and toolkit.major == cell.version.major
    )
    message = (
        f"The cell is for PyTorch's {backends.get(cell.backend).label(cell.version)} nightly, but "
        f"`index` has given its {backends.get(backend).label(toolkit)} build."
    )
    severity: Severity = "warning" if is_usable else "error"
    yield Finding(severity, "torch-build-wrong", message, cell.id, cell.where)
