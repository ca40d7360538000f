"""Find PyTorch's nightlies on their index, and add the newest to a locked toolchain.

A nightly leaves the index after about two months. A dated one is locked as a release is. For an
undated one, the lock pins all but PyTorch and what only PyTorch needs, and each build adds those.
"""

import logging
from collections.abc import Iterable
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.matrix.torch_axis import Nightly, nightly_of
from gpuwheel.toolchains import pypi, pytorch_index
from gpuwheel.toolchains.downloads import File
from gpuwheel.toolchains.model import LockedToolchain, ToolchainRequest

logger = logging.getLogger(__name__)


def requirement_for(nightly: Nightly, indexes: pypi.Indexes) -> str:
    """Return a requirement that only this nightly meets, or raise if its index does not have it."""
    if not nightly.date:
        return "torch"  # The excerpt of a nightly index has nothing but nightlies.
    offered = _nightlies_on(indexes)
    matching = [each for each in offered if nightly.includes(each)]
    if matching:
        return f"torch=={matching[-1]}"
    message = f"PyTorch's index {indexes.torch} does not have {nightly}"
    if offered:
        message += f". Its nightlies run from {offered[0]} to {offered[-1]}"
    tip = "A nightly stays there for about 60 days. Name one that it has, or build again."
    raise GpuwheelError(message, tip=tip)


def _nightlies_on(indexes: pypi.Indexes) -> list[Nightly]:
    """List the nightlies that an index has for any Python and platform, oldest first."""
    files = pytorch_index.bind(indexes.urls, indexes.torch, ["torch"]).torch_files
    versions = sorted({pypi.release_of(name)[1] for name in files if name.endswith(".whl")})
    return list(filter(None, (nightly_of(str(version)) for version in versions)))


def files_to_lock(request: ToolchainRequest) -> list[File]:
    """Resolve the Python packages that the lock pins for a nightly."""
    assert request.nightly
    if request.nightly.date:
        wanted = requirement_for(request.nightly, _indexes_of(request))
        return _resolve(request, [*request.requirements, wanted])
    files = _resolve(request, [*request.requirements, _newest_nightly(request)])
    # Their versions come from the whole resolution, so that they go with today's nightly.
    independent = {_name_of(file) for file in files_without_pytorch(request)}
    return [file for file in files if _name_of(file) in independent]


def files_without_pytorch(request: ToolchainRequest) -> list[File]:
    """Resolve the build requirements, less PyTorch and the packages that are tied to its build."""
    requirements = [text for text in request.requirements if not _is_built_with_pytorch(text)]
    files = _resolve(request, requirements)
    if all(_name_of(file) != "torch" for file in files):
        return files
    # Another requirement has brought it back.
    return [file for file in files if not pytorch_index.comes_with_pytorch(_name_of(file))]


def with_newest_nightly(request: ToolchainRequest, locked: LockedToolchain) -> LockedToolchain:
    """Add the newest nightly to a lock's entry, in memory. This always asks the index."""
    pin = _newest_nightly(request)
    logger.debug("the newest nightly for %s is %s", locked.name, pin)
    locked_pins = sorted({pypi.pin_of(name) for name in locked.pypi})
    try:
        files = _resolve(request, [*request.requirements, pin], locked_pins)
    except GpuwheelError as error:
        raise GpuwheelError(
            f"the newest nightly, {pin}, does not go with what the lock pins: {error}",
            tip="Run `gpuwheel lock --upgrade` and commit the lock.",
        ) from None

    added = {file.name: file.sha256 for file in files if pypi.pin_of(file.name) not in locked_pins}
    return replace(locked, pypi=locked.pypi | added, unlocked=tuple(sorted(added)))


def _newest_nightly(request: ToolchainRequest) -> str:
    """Return a pin of the newest nightly for the request's Python and platform.

    Given the other requirements too, the resolver would go back to an older one that suits them.
    """
    files = _resolve(request, filter(_is_built_with_pytorch, request.requirements))
    return next(pypi.pin_of(file.name) for file in files if _name_of(file) == "torch")


def _is_built_with_pytorch(requirement: str) -> bool:
    return pytorch_index.is_built_with_pytorch(canonicalize_name(Requirement(requirement).name))


def _resolve(
    request: ToolchainRequest, requirements: Iterable[str], constraints: Iterable[str] = ()
) -> list[File]:
    return pypi.resolve(
        requirements,
        python=request.python,
        platform=request.pypi_platform,
        indexes=_indexes_of(request),
        constraints=list(constraints),
    )


def _indexes_of(request: ToolchainRequest) -> pypi.Indexes:
    return pypi.Indexes(request.indexes, request.torch_index)


def _name_of(file: File) -> str:
    return pypi.release_of(file.name)[0]
