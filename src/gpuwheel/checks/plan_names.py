"""Foresee the cells whose wheels would have one file name, of which a release can hold only one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import Finding
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.declared_wheel import DeclaredWheel, read_declared_wheel
from gpuwheel.project.metadata import BuildMetadata, read_metadata
from gpuwheel.toolchains.request import debian_suite_of, request_for, why_no_toolchain

# Variables by which projects commonly let their builds be named.
_NAMING_VARIABLE = re.compile(
    r"(PACKAGE|PKG|PROJECT|DIST|WHEEL)_?NAME|(LOCAL|BUILD|PRETEND|PACKAGE|WHEEL)_VERSION"
    r"|(NAME|VERSION)_(SUFFIX|LABEL)",
    re.IGNORECASE,
)
_STABLE_ABI_TAG = re.compile(r"cp3([0-9]+)")


@dataclass(frozen=True, kw_only=True)
class _ForeseenName:
    """A value that is equal for two cells whose files would have one name."""

    distribution: str | Path
    """The normalised name or, where only the build can tell it, the project's directory."""
    version: str
    label: str
    python: str
    platform: str
    is_archive: bool
    own_naming: tuple[object, ...]
    """The settings by which the project's build may be told to name the file itself."""
    is_certain: bool = field(compare=False)


@dataclass(frozen=True)
class _ProjectFacts:
    directory: Path
    declared: DeclaredWheel
    metadata: BuildMetadata
    builds_archive: bool


def check_file_names(matrix: Matrix, cells: Sequence[Cell]) -> Iterator[Finding]:
    """Warn of each of these cells that shares its file name with any other cell of the matrix."""
    names = _foresee_names(matrix)
    selected = {cell.id for cell in cells}
    if matrix.bundle:
        yield from _check_bundles(matrix, names, selected)
        return
    for other, cell in _pairs_with_one_name(matrix.cells, names, selected):
        message = _describe_clash(other.id, names[other.id], names[cell.id], other, cell)
        yield Finding("warning", "wheel-name-shared", message, cell.id, cell.where)


def _check_bundles(
    matrix: Matrix, names: dict[str, _ForeseenName], selected: set[str]
) -> Iterator[Finding]:
    """Check the bundles, which alone are released. The cells of one must agree on the name."""
    first_members: dict[str, Cell] = {}
    selected_first_members = set()
    for cell in matrix.cells:
        if cell.id not in names:
            continue
        first = first_members.setdefault(cell.bundle_keys["id"], cell)
        if cell.id not in selected:
            continue
        selected_first_members.add(first.id)
        mine, theirs = names[cell.id], names[first.id]
        is_renamed = bool(cell.settings.name or first.settings.name)
        if mine.is_archive:
            message = "A bundle joins wheels, and this cell gives an archive. Remove [bundle]."
            yield Finding("warning", "bundle-conflict", message, cell.id, cell.where)
        elif mine.label != theirs.label or (
            is_renamed and mine.distribution != theirs.distribution
        ):
            message = (
                f"It has another `name` or `label` than {first.id}, so their wheels cannot be "
                "joined. Give every cell of a bundle the same."
            )
            yield Finding("warning", "bundle-conflict", message, cell.id, cell.where)

    members = list(first_members.values())
    for other, cell in _pairs_with_one_name(members, names, selected_first_members):
        other_id = other.bundle_keys["id"]
        message = _describe_clash(other_id, names[other.id], names[cell.id], other, cell)
        yield Finding("warning", "wheel-name-shared", message, cell.bundle_keys["id"], cell.where)


def _pairs_with_one_name(
    cells: Sequence[Cell], names: dict[str, _ForeseenName], selected: set[str]
) -> Iterator[tuple[Cell, Cell]]:
    """Yield each selected cell that shares its name, after a cell that it shares it with."""
    groups: defaultdict[_ForeseenName, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.id in names:
            groups[names[cell.id]].append(cell)
    for first, *others in groups.values():
        selected_others = [cell for cell in others if cell.id in selected]
        for cell in selected_others:
            yield first, cell
        if others and not selected_others and first.id in selected:
            yield others[0], first


def _describe_clash(
    other_id: str, other_name: _ForeseenName, name: _ForeseenName, other: Cell, cell: Cell
) -> str:
    message = f"Its file would have the same name as that of {other_id}"
    if not (name.is_certain and other_name.is_certain):
        message += ", unless the project's build tells them apart"
    if cell.label == other.label and cell.python != other.python:
        serves = "Nothing in the name tells one Python from another"
        return f"{message}. {serves}, so list only one under `python`."
    return f"{message}. A release holds only one, so give each its own `label` or `name`."


def _foresee_names(matrix: Matrix) -> dict[str, _ForeseenName]:
    """Return the name of each cell that can be built, by its id. `plan` reports the others."""
    projects: dict[object, _ProjectFacts] = {}
    names = {}
    for cell in matrix.cells:
        if why_no_toolchain(cell):
            continue
        try:
            if cell.project_key not in projects:
                directory = matrix.source_dir(cell)
                projects[cell.project_key] = _ProjectFacts(
                    directory,
                    read_declared_wheel(directory),
                    read_metadata(directory),
                    matrix.builds_archive(cell),
                )
            names[cell.id] = _foresee_name(cell, projects[cell.project_key])
        except InputError:
            continue
    return names


def _foresee_name(cell: Cell, project: _ProjectFacts) -> _ForeseenName:
    settings = cell.settings
    declared = DeclaredWheel() if project.builds_archive else project.declared
    distribution = settings.name or declared.name
    is_stated = bool(distribution and declared.version)

    own_naming: list[object] = [settings.before_build]
    if not is_stated:
        variables = sorted((settings.env | settings.cmake).items())
        own_naming += [item for item in variables if _NAMING_VARIABLE.search(item[0])]
    name = _ForeseenName(
        distribution=canonicalize_name(distribution) if distribution else project.directory,
        version=declared.version,
        label=str(Version(f"0+{settings.label}").local) if settings.label else "",
        python="",
        platform=f"{cell.os}_{cell.arch}",
        is_archive=project.builds_archive,
        own_naming=tuple(own_naming),
        is_certain=is_stated and not settings.before_build,
    )
    if project.builds_archive:
        return name

    python = cell.python or request_for(cell, project.metadata).python
    tag, is_tag_certain = _python_tag(cell, declared, python)
    return replace(
        name,
        python=tag,
        platform=_platform_tag(cell),
        is_certain=name.is_certain and is_tag_certain,
    )


def _python_tag(cell: Cell, declared: DeclaredWheel, python: str) -> tuple[str, bool]:
    """Return what stands for the wheel's Python and ABI tags, and whether that is certain."""
    settings = cell.settings
    if settings.tag:
        return "py3", True
    in_matrix = settings.env.get("SKBUILD_WHEEL_PY_API", "")
    for key in ("wheel.py-api", "skbuild.wheel.py-api"):
        in_matrix = in_matrix or "".join(settings.config_settings.get(key, ()))
    tag = in_matrix or declared.python_tag
    is_certain = bool(in_matrix) or declared.is_tag_certain

    stable_abi = _STABLE_ABI_TAG.fullmatch(tag)
    if stable_abi:
        # A free-threaded or an older Python gets a wheel of its own.
        has_it = not python.endswith("t") and int(python.partition(".")[2]) >= int(stable_abi[1])
        return (f"{tag}-abi3", is_certain) if has_it else (python, True)
    return (tag, is_certain) if tag.startswith("py") else (python, True)


def _platform_tag(cell: Cell) -> str:
    """Return what stands for the platform tag, which Debian's glibc decides unless it is named."""
    if cell.os != "linux":
        return f"{cell.os}_{cell.arch}"
    is_named = "platform" in cell.settings.model_fields_set
    suite = None if is_named else debian_suite_of(cell)
    return f"{suite or cell.settings.platform}_{cell.arch}"
