"""Say what loading a cell's wheel may need, and pin that in the lock.

None of it is installed with the toolchain. `load_files` fetches the part that a built wheel needs.
"""

import contextlib
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.findings import Finding
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import is_python_project
from gpuwheel.project.pyproject import read_pyproject
from gpuwheel.toolchains import conda, pypi, pytorch_index
from gpuwheel.toolchains.downloads import File
from gpuwheel.toolchains.model import (
    SYSROOT_MINORS,
    LoadPins,
    LoadRequest,
    LockedToolchain,
    ToolchainRequest,
)
from gpuwheel.toolchains.request import manylinux_of

logger = logging.getLogger(__name__)

_RESOLVERS_AT_ONCE = 4


def request_for_loading(cell: Cell, request: ToolchainRequest, project: Path) -> LoadRequest:
    """Work out what the load of a cell's wheel may need, whatever the wheel turns out to link."""
    if cell.os != "linux":
        return LoadRequest()
    if cell.settings.artifact == "archive" or not is_python_project(project):
        return LoadRequest()  # An archive requires nothing, and is loaded with its toolchain.
    stated = [*_declared_dependencies(project), *(cell.settings.requires or ())]
    if cell.torch:
        stated.append(pytorch.requirement(cell.oldest_tested_torch or cell.torch))
    lockable = _lockable(stated)
    if cell.nightly or cell.uses_images_torch:
        # The wheel is loaded with the very PyTorch that it was built against.
        lockable = tuple(text for text in lockable if not is_tied_to_pytorch(Requirement(text)))
    libraries = []
    # `requires` replaces the vendor's wheels, and PyTorch pins their versions.
    if cell.version and cell.settings.requires is None and not cell.torch_choice:
        libraries = ["runtime", *cell.build_libraries]
    return LoadRequest(
        requirement_sets=frozenset({lockable} - {()}),
        libraries=frozenset(libraries),
        glibcs=_other_glibcs(cell, request),
    )


def is_tied_to_pytorch(requirement: Requirement) -> bool:
    """Say whether a requirement is PyTorch, or a package that is built anew with each PyTorch."""
    return pytorch_index.is_built_with_pytorch(canonicalize_name(requirement.name))


def sysroot_glibc_for(minor: int) -> str | None:
    """Return the oldest glibc with a sysroot that is not older than 2.`minor`, if there is one."""
    return next((f"2.{known}" for known in SYSROOT_MINORS if known >= minor), None)


def pin(request: ToolchainRequest) -> LoadPins:
    """Pin the files for a request's `load`. This needs the network, unless it asks for nothing."""
    wanted = request.load
    sysroots = {}
    if wanted.glibcs:
        specs = [
            conda.sysroot_spec(request.target_platform, glibc) for glibc in sorted(wanted.glibcs)
        ]
        sysroots = conda.newest_files(specs, request.target_platform)

    def resolve(requirements: tuple[str, ...]) -> list[File]:
        try:
            return resolve_at_floors(requirements, request)
        except GpuwheelError as error:
            # A wheel may well require what only its users' index has. If its load needs that, the
            # build says so.
            logger.debug("pinning nothing for %s: %s", requirements, error)
            return []

    requirement_sets = list(wanted.requirement_sets)
    if wanted.libraries and request.toolkit_version:
        support = backends.get(request.backend).build
        floors = support.possible_requirements(request.toolkit_version, wanted.libraries)
        requirement_sets += [(requirement,) for requirement in floors]
    wheels: dict[str, str] = {}
    with ThreadPoolExecutor(_RESOLVERS_AT_ONCE) as pool:
        for files in pool.map(resolve, requirement_sets):
            wheels.update((file.name, file.sha256) for file in files)
    if request.nightly or request.uses_images_torch:
        wheels = {
            name: sha256
            for name, sha256 in wheels.items()
            if not pytorch_index.comes_with_pytorch(pypi.release_of(name)[0])
        }
    return LoadPins(
        request=tuple(wanted.terms()), conda=sysroots, pypi=dict(sorted(wheels.items()))
    )


def resolve_at_floors(
    requirements: tuple[str, ...], request: ToolchainRequest, constraints: tuple[str, ...] = ()
) -> list[File]:
    """List the wheels of the requirements' oldest versions for a toolchain's Python."""
    return pypi.resolve(
        requirements,
        python=request.python,
        platform=request.pypi_platform,
        indexes=pypi.Indexes(request.indexes, request.torch_index),
        wheels_only=True,
        with_pytorchs_sdists=True,
        at_floors=True,
        constraints=constraints,
    )


def check_complete(
    cell_id: str, locked: LockedToolchain, request: ToolchainRequest
) -> list[Finding]:
    """Warn if the lock is current for the build, but does not pin what the load may need."""
    if not locked.lacks_for_loading(request):
        return []
    message = (
        "The lock does not pin what loading the wheel may need. Run `gpuwheel lock --complete`."
    )
    return [Finding("warning", "lock-incomplete", message, cell_id)]


def _declared_dependencies(project: Path) -> list[str]:
    """Return the dependencies in pyproject.toml. Those that a setup.py states cannot be known."""
    declared = read_pyproject(project).table("project").get("dependencies")
    return [str(text) for text in declared] if isinstance(declared, list) else []


def _lockable(texts: list[str]) -> tuple[str, ...]:
    """Normalize requirements, leaving out those that are URLs, since the lock holds none."""
    lockable = set()
    for text in texts:
        with contextlib.suppress(InvalidRequirement):  # The build back end reports that.
            requirement = Requirement(text)
            if not requirement.url:
                lockable.add(str(requirement))
    return tuple(sorted(lockable))


def _other_glibcs(cell: Cell, request: ToolchainRequest) -> frozenset[str]:
    """Return the versions of glibc that the wheel's tag may call for, but for the toolchain's."""
    if cell.settings.platform == "linux":
        return frozenset()
    is_named = "platform" in cell.settings.model_fields_set
    if not is_named and (request.traits.earns_platform_tag or request.has_torch):
        minors = list(SYSROOT_MINORS)
    else:
        minors = [int(manylinux_of(cell).rpartition("_")[2])]
    glibcs = [sysroot_glibc_for(minor) for minor in minors]
    return frozenset(glibc for glibc in glibcs if glibc and glibc != request.glibc)
