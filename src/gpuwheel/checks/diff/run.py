"""Pair the artifacts of two releases, and compare each pair."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.backends.ranges import parse_requirements
from gpuwheel.binaries.artifact import find_artifacts, read_artifact, read_stamp
from gpuwheel.checks.diff.change import Change, findings_of
from gpuwheel.checks.diff.changes import OperationSigns, find_changes
from gpuwheel.checks.kernels.findings import KernelJudgement
from gpuwheel.checks.wheel_identity import read_wheel_name
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.wheel_names import WheelName

if TYPE_CHECKING:  # The matrix imports pydantic, which a plain `diff` does without.
    from gpuwheel.matrix.cell import Cell
    from gpuwheel.matrix.load import Matrix

logger = logging.getLogger(__name__)

# setuptools-scm puts a commit (g1a2b3c4) and a date (d20250101) into the local version.
_COMMIT_OR_DATE = re.compile(r"(^|\.)[gd][0-9a-f]{7,40}\b")
_LINUX_TAG_PREFIX = re.compile(r"^(many)?linux(_[0-9]+_[0-9]+|[0-9]+)?")
_RPM_VERSION = re.compile(r"-[^-]+-[^-]+(?=\.\w+\.rpm$)")  # name-VERSION-RELEASE.arch.rpm
_DEB_VERSION = re.compile(r"_[^_]+(?=_\w+\.deb$)")  # name_VERSION_arch.deb


@dataclass(frozen=True, kw_only=True)
class ArtifactComparison:
    """What changed in one artifact. `old` or `new` is None if that release lacks it."""

    name: str
    old: Path | None
    new: Path | None
    changes: list[Change]
    unreadable: tuple[str, ...] = ()
    """The libraries with device code that could not be compared."""
    unjudged: tuple[Finding, ...] = ()
    """What names the kernels that could not be compared."""

    def findings(self) -> list[Finding]:
        """Return the findings of the losses, and a warning for each library that was not read."""
        path = self.new or self.old
        where = Location(path) if path else None
        findings = findings_of(self.changes, where)
        for library in self.unreadable:
            message = f"{library} holds device code in an unknown format, which was not compared."
            findings.append(Finding("warning", "format-unknown", message, where=where))
        return findings + [replace(finding, where=where) for finding in self.unjudged]


def diff_releases(
    old: Path, new: Path, ops: Mapping[str, OperationSigns], *, kernels: bool = False
) -> list[ArtifactComparison]:
    """Compare two artifacts, or two wheelhouses.

    `ops` are looked for in addition to the operations that the artifacts themselves record. With
    `kernels`, what each GPU gets of each kernel is compared too.
    """
    old_paths = find_artifacts(old)
    new_paths = find_artifacts(new)
    if len(old_paths) == len(new_paths) == 1:
        return [_compare(new_paths[0].name, old_paths[0], new_paths[0], ops, kernels)]

    old_by_name = _by_lasting_name(old_paths)
    new_by_name = _by_lasting_name(new_paths)
    comparisons = []
    for name in sorted(old_by_name | new_by_name):
        old_path = old_by_name.get(name)
        new_path = new_by_name.get(name)
        logger.debug("Paired %s with %s as '%s'", old_path, new_path, name)
        if old_path and new_path:
            comparisons.append(_compare(name, old_path, new_path, ops, kernels))
        else:
            change = Change.of_presence("artifact", name, lost=new_path is None)
            comparisons.append(
                ArtifactComparison(name=name, old=old_path, new=new_path, changes=[change])
            )
    return comparisons


def findings_under(matrix: "Matrix", comparison: ArtifactComparison) -> list[Finding]:
    """Return a comparison's findings, each for the artifact's cell, with the waivers applied."""
    path = comparison.new or comparison.old
    cell_id = _cell_id_of(path, matrix) if path else None
    return matrix.waive(replace(finding, cell=cell_id) for finding in comparison.findings())


def _cell_id_of(path: Path, matrix: "Matrix") -> str | None:
    """Name an artifact's cell by its stamp or by its directory, or take the matrix's only cell."""
    stamp = read_stamp(path)
    if stamp and stamp["cell"].get("id"):
        return str(stamp["cell"]["id"])
    ids = [cell.id for cell in matrix.cells]
    directory_name = path.absolute().parent.name
    if directory_name in ids:
        return directory_name
    return ids[0] if len(ids) == 1 else None


def operations_of_cells(cells: Iterable["Cell"]) -> dict[str, OperationSigns]:
    """Return the operations that any of these cells has, with the requirements of all of them."""
    signs: dict[str, OperationSigns] = {}
    for cell in cells:
        for op in cell.ops:
            earlier_requires = signs[op.name].requires if op.name in signs else ()
            requires = tuple(dict.fromkeys([*earlier_requires, *op.requires]))
            signs[op.name] = OperationSigns(op.symbol, op.stub, requires)
    return signs


def _compare(
    name: str, old: Path, new: Path, given_ops: Mapping[str, OperationSigns], kernels: bool
) -> ArtifactComparison:
    ops = {**_recorded_operations(old), **_recorded_operations(new), **given_ops}
    stubs = [op.stub for op in ops.values() if op.stub]
    old_contents = read_artifact(old, stubs, kernels=kernels)
    new_contents = read_artifact(new, stubs, kernels=kernels)
    libraries = old_contents.libraries + new_contents.libraries
    unjudged: list[Finding] = []
    for contents in (old_contents, new_contents) if kernels else ():
        judgement = KernelJudgement(contents, gpus=())
        unjudged += [*judgement.unread_findings(), *judgement.vendor_findings()]
    return ArtifactComparison(
        name=name,
        unjudged=tuple(dict.fromkeys(unjudged)),
        old=old,
        new=new,
        changes=find_changes(old_contents, new_contents, ops),
        unreadable=tuple(sorted({library.path for library in libraries if library.code.unknown})),
    )


def _recorded_operations(path: Path) -> dict[str, OperationSigns]:
    """Return the operations in a wheel's stamp, which may hold anything at all."""
    stamp = read_stamp(path) or {}
    signs = {}
    try:
        for name, op in stamp.get("operations", {}).items():
            signs[name] = OperationSigns(
                symbol=None if op["symbol"] is None else str(op["symbol"]),
                stub=None if op["stub"] is None else str(op["stub"]),
                requires=parse_requirements(";".join(op["requires"])),
            )
    except (AttributeError, KeyError, TypeError):
        message = "the operations that it records are corrupt"
        raise InputError(message, where=Location(path)) from None
    return signs


def _by_lasting_name(paths: Iterable[Path]) -> dict[str, Path]:
    by_name: dict[str, Path] = {}
    for path in paths:
        name = _lasting_name(path)
        if name in by_name:
            raise InputError(
                f"{by_name[name]} and {path} are two releases of one artifact",
                tip="Keep one release in each directory, or name two files.",
            )
        by_name[name] = path
    return by_name


def _lasting_name(path: Path) -> str:
    """Return an artifact's name without whatever changes from one release to the next."""
    if path.suffix == ".rpm":
        return _RPM_VERSION.sub("", path.name)
    if path.suffix == ".deb":
        return _DEB_VERSION.sub("", path.name)
    wheel_name = read_wheel_name(path.name)
    if wheel_name.platform:
        return _lasting_wheel_name(path, wheel_name)
    return path.name


def _lasting_wheel_name(path: Path, name: WheelName) -> str:
    """Name a wheel by its project, label, ABI and platform, as in "demo cu128 linux_x86_64"."""
    local_version = name.version.partition("+")[2]
    label = _COMMIT_OR_DATE.sub("", local_version).strip(".")
    if not label:
        # Wheels with no label are told apart by the cells that built them.
        stamp = read_stamp(path)
        label = str(stamp["cell"].get("label", "")) if stamp else ""
    abi = name.abi if name.abi.startswith("cp") else ""
    platform = _LINUX_TAG_PREFIX.sub("linux", name.platform.split(".")[0])
    words = [name.distribution.lower(), label, abi, platform, name.variant]
    return " ".join(word for word in words if word)
