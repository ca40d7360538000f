"""Compare two artifacts by what matters to their users: GPUs, operations, files and versions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpuwheel import backends
from gpuwheel.backends.base.targets import Gpu, Target
from gpuwheel.backends.ranges import CodeRequirement, meets
from gpuwheel.binaries.facts import ArtifactContents
from gpuwheel.checks import operations
from gpuwheel.checks.artifact_support import (
    ArtifactSupport,
    artifact_support,
    gpu_libraries,
    gpus_to_consider,
)
from gpuwheel.checks.diff.change import Change
from gpuwheel.checks.diff.files import file_changes
from gpuwheel.checks.diff.kernels import kernel_changes
from gpuwheel.checks.diff.requirements import requirement_changes
from gpuwheel.checks.kernels.loaded import KernelIndex
from gpuwheel.checks.library_support import rank_of
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version

_MANGLED_PREFIXES = ("_", "?")


@dataclass(frozen=True)
class OperationSigns:
    """How an operation shows in an artifact's bytes. See `checks.operations`."""

    symbol: str | None
    stub: str | None
    requires: tuple[CodeRequirement, ...]
    """It works only in code that meets one of these."""


class _SupportPair(NamedTuple):
    """How the old and the new artifact run on the same GPU."""

    old: ArtifactSupport
    new: ArtifactSupport


def find_changes(
    old: ArtifactContents, new: ArtifactContents, ops: Mapping[str, OperationSigns]
) -> list[Change]:
    """Compare two artifacts. Both must have been searched for the operations' stubs."""
    old_libraries = gpu_libraries(old)
    new_libraries = gpu_libraries(new)
    pairs = []
    for gpu in gpus_to_consider(old_libraries + new_libraries):
        old_support = artifact_support(old, old_libraries, gpu)
        new_support = artifact_support(new, new_libraries, gpu)
        pairs.append(_SupportPair(old_support, new_support))

    changes = list(_gpu_changes(pairs))
    for name, op in ops.items():
        changes += _operation_changes(name, op, old, new, pairs)
    if old.has_read_kernels and new.has_read_kernels:
        changes += kernel_changes(KernelIndex(old), KernelIndex(new), _common_gpus(pairs))
    changes += _export_changes(old, new, ignored={op.symbol for op in ops.values() if op.symbol})
    changes += _driver_changes(pairs)
    changes += _minimum_version_change("glibc", old.glibc, new.glibc)
    changes += requirement_changes(old.distribution, new.distribution)
    changes += file_changes(old, new)
    return changes


def _common_gpus(pairs: list[_SupportPair]) -> list[Gpu]:
    """Return the GPUs that are still sold, or that some loaded code is named after."""
    gpus = []
    for old, new in pairs:
        supports = (*old.libraries, *new.libraries)
        named = {
            chip for each in supports for image in each.loaded for chip in image.target.chips()
        }
        if old.gpu.chip in named or backends.get(old.gpu.backend).targets.is_mainstream(
            old.gpu.chip
        ):
            gpus.append(old.gpu)
    return gpus


def _gpu_changes(pairs: list[_SupportPair]) -> Iterator[Change]:
    for old, new in pairs:
        if old.runs != new.runs and "unknown" not in (old.runs, new.runs):
            is_worse = rank_of(new.runs) > rank_of(old.runs)
            yield Change(kind="gpu", lost=is_worse, name=str(old.gpu), old=old.runs, new=new.runs)


def _operation_changes(
    name: str,
    op: OperationSigns,
    old: ArtifactContents,
    new: ArtifactContents,
    pairs: list[_SupportPair],
) -> Iterator[Change]:
    """Report an operation that came or went as a whole, or else on some GPUs."""
    old_state = _operation_state(name, op, old)
    new_state = _operation_state(name, op, new)
    was_present = old_state == "present"
    is_present = new_state == "present"
    if was_present != is_present:
        yield Change(kind="op", lost=was_present, name=name, old=old_state, new=new_state)
    if not (was_present and is_present):
        return

    lost_on = []
    gained_on = []
    for pair in pairs:
        old_image = pair.old.newest_image.image
        new_image = pair.new.newest_image.image
        if old_image is None or new_image is None:
            continue  # A GPU that is lost or gained altogether is listed as such.
        worked = _works_in(op, old_image)
        works = _works_in(op, new_image)
        if worked and not works:
            lost_on.append(pair.old.gpu)
        elif works and not worked:
            gained_on.append(pair.old.gpu)
    if lost_on:
        yield Change.of_presence("op", f"{name} on {comma_list(lost_on)}", lost=True)
    if gained_on:
        yield Change.of_presence("op", f"{name} on {comma_list(gained_on)}", lost=False)


def _operation_state(name: str, op: OperationSigns, contents: ArtifactContents) -> str:
    """Return "present", or words that say why the artifact lacks the operation."""
    reasons = operations.why_missing(contents, op.symbol, op.stub)
    if reasons:
        return f"missing ({reasons[0]})"
    # With no symbol to look for, the artifact's own promise is all that there is to go by.
    promised = contents.stamp["cell"].get("ops") if contents.stamp else None
    if not op.symbol and isinstance(promised, list) and name not in promised:
        return "not promised"
    return "present"


def _works_in(op: OperationSigns, image: Target) -> bool:
    """Say whether an image meets what the operation requires of its vendor's code, if anything."""
    requirements = [each for each in op.requires if each.backend == image.backend]
    return not requirements or any(meets(image, each) for each in requirements)


def _export_changes(
    old: ArtifactContents, new: ArtifactContents, ignored: set[str]
) -> Iterator[Change]:
    """Report C functions that came or went. One that only moved to another library is no change."""
    for name in sorted(_entry_points(old) - _all_exports(new) - ignored):
        yield Change.of_presence("op", name, lost=True, present="exported")
    for name in sorted(_entry_points(new) - _all_exports(old) - ignored):
        yield Change.of_presence("op", name, lost=False, present="exported")


def _entry_points(contents: ArtifactContents) -> set[str]:
    """Return the C names that the project's GPU libraries export, or all its libraries if none is.

    C++ names are left out, because they change with every template.
    """
    own_libraries = contents.project_libraries
    names: set[str] = set()
    for library in [library for library in own_libraries if library.code] or own_libraries:
        names.update(name for name in library.exports if not name.startswith(_MANGLED_PREFIXES))
    return names


def _all_exports(contents: ArtifactContents) -> set[str]:
    return {name for library in contents.host_libraries for name in library.exports}


def _driver_changes(pairs: list[_SupportPair]) -> Iterator[Change]:
    """Report each change of the minimum driver version once, with all the GPUs that it affects."""
    gpus_by_change: dict[tuple[Version, Version], list[Gpu]] = {}
    for old, new in pairs:
        if old.minimum_driver and new.minimum_driver:
            gpus_by_change.setdefault((old.minimum_driver, new.minimum_driver), []).append(old.gpu)
    for (before, after), gpus in gpus_by_change.items():
        yield from _minimum_version_change(f"driver on {comma_list(gpus)}", before, after)


def _minimum_version_change(
    name: str, old: Version | None, new: Version | None
) -> Iterator[Change]:
    if old and new and old != new:
        yield Change(kind="floor", lost=new > old, name=name, old=str(old), new=str(new))
