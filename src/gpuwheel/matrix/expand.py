"""Expand a validated matrix file into its cells."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuwheel.backends.base.targets import Gpu, Target, sort_targets
from gpuwheel.backends.compatibility import gpus_named_by
from gpuwheel.backends.dialects import Dialects
from gpuwheel.core.errors import InputError, did_you_mean
from gpuwheel.core.findings import GPU_CODES, UNWAIVABLE_CODES, WHOLE_RUN_CODES, Finding
from gpuwheel.matrix.blocks import BuildBlock, make_block
from gpuwheel.matrix.cell import Cell, Operation, Point
from gpuwheel.matrix.document import Document, KeyPath, describe_key
from gpuwheel.matrix.externals import BLOCK_KEY, every_external
from gpuwheel.matrix.matchers import CELL_KEYS, GPU_KEY, Matcher
from gpuwheel.matrix.schema import MatrixFile, OperationTable, OverrideTable, Settings, WheelTable
from gpuwheel.matrix.templates import Renderer, TemplateError

logger = logging.getLogger(__name__)

MAX_CELLS = 10_000
_POINT_FIELDS = [field.name for field in dataclasses.fields(Point)]


@dataclass(frozen=True)
class ExpandedMatrix:
    """The cells of a matrix, and the warnings and notes about the file as a whole."""

    cells: tuple[Cell, ...]
    findings: tuple[Finding, ...]


def expand(document: Document, file: MatrixFile) -> ExpandedMatrix:
    """Make every cell of a matrix, in the order of its blocks."""
    blocks = [
        make_block(document, index, table, file.defaults) for index, table in enumerate(file.build)
    ]
    _check_size(blocks)
    custom_axes = sorted({axis for block in blocks for axis in block.table.axes})
    _check_matcher_keys(document, file, custom_axes)
    _check_waivers(document, file)

    cell_maker = _CellMaker(document, file, custom_axes)
    cells = []
    blocks_by_cell_id: dict[str, BuildBlock] = {}
    for block in blocks:
        for point in block.points_to_build():
            if _is_excluded(point, file):
                continue
            if point.id in blocks_by_cell_id:
                raise _duplicate_id_error(point, blocks_by_cell_id[point.id], block)
            blocks_by_cell_id[point.id] = block
            cells.append(cell_maker.make(block, point))
    if not cells:
        raise InputError("every cell is excluded", where=document.locate("exclude", 0))

    findings = (*_unused_matchers(document, file, blocks), *_left_out_for_pytorch(blocks))
    return ExpandedMatrix(tuple(cells), findings)


def _check_size(blocks: list[BuildBlock]) -> None:
    """Refuse a matrix that would take too long to expand, before trying to."""
    size = sum(block.size for block in blocks)
    if size > MAX_CELLS:
        raise InputError(
            f"the matrix spans {size:,} cells, and the limit is {MAX_CELLS:,}",
            tip="Every list is an axis and multiplies the cells; exclusions apply afterwards.",
            where=max(blocks, key=lambda block: block.size).where,
        )


def _is_excluded(point: Point, file: MatrixFile) -> bool:
    for matcher in file.exclude:
        if matcher.matches(point.keys):
            logger.debug("Excluding %s, which matches %s", point.id, matcher.text)
            return True
    return False


def _duplicate_id_error(point: Point, first: BuildBlock, second: BuildBlock) -> InputError:
    if first is second:
        message = f"{first.name} makes the cell {point.id} twice"
        tip = "A patch version stays out of a cell's id, so list each release once."
    else:
        message = f"{first.name} (line {first.where.line}) and {second.name} both make {point.id}"
        tip = "Merge them, or tell them apart with `axes`."
    return InputError(message, tip=tip, where=second.where)


class _CellMaker:
    """Turn points into cells, by applying the overrides and rendering the templates."""

    def __init__(self, document: Document, file: MatrixFile, custom_axes: list[str]) -> None:
        self._document = document
        self._file = file
        self._custom_axes = custom_axes
        self._base_settings = _base_settings(file)

    def make(self, block: BuildBlock, point: Point) -> Cell:
        overrides = {
            index: override
            for index, override in enumerate(self._file.override)
            if override.match.matches(point.keys)
        }
        targets = block.table.targets
        settings = self._base_settings
        for index, override in overrides.items():
            logger.debug("Applying [[override]] %d to %s", index + 1, point.id)
            settings = _apply_override(settings, override)
            if block.backend.has_gpu:
                targets = sort_targets(targets + override.add_targets)

        renderer = Renderer(point, Dialects(targets), self._custom_axes)
        try:
            rendered = renderer.settings(settings)
        except TemplateError as error:
            error.where = self._document.locate(*_table_that_sets(error.key, overrides), *error.key)
            raise

        gpus = block.table.gpus or _default_gpus(targets, point.backend)
        return Cell(
            **{name: getattr(point, name) for name in _POINT_FIELDS},
            where=block.where,
            targets=targets,
            gpus=gpus,
            test_on=block.table.test_on,
            test_python=block.table.test_python,
            test_torch=block.table.test_torch,
            ops=_promised_operations(self._file.ops, point, gpus),
            settings=rendered,
            written=settings,
            unspellable=renderer.unspellable,
            states_lt=block.backend.lt_key in block.table.model_fields_set,
        )


def _base_settings(file: MatrixFile) -> Settings:
    """Return the settings that every cell has before its overrides."""
    stated = file.project.stated() | file.wheel.stated()
    if file.bundle:
        # One wheel serves every toolkit, so by default it neither names nor requires one.
        stated.setdefault("label", "")
        stated.setdefault("requires", ())
        stated["smoke_env"] = file.bundle.env | file.project.smoke_env
    return Settings.empty().model_copy(update=stated)


def _apply_override(settings: Settings, override: OverrideTable) -> Settings:
    """Merge the override's tables key by key, and let its other values replace the old ones."""
    changes = {}
    for name, value in override.stated().items():
        if name not in Settings.model_fields:
            continue  # `match` and `add-targets` are not settings.
        if isinstance(value, dict):
            changes[name] = getattr(settings, name) | value
        else:
            changes[name] = value
    return settings.model_copy(update=changes)


def _table_that_sets(key: tuple[str, ...], overrides: Mapping[int, OverrideTable]) -> KeyPath:
    """Find the table that gave a cell a setting such as ("label",) or ("env", "CC")."""
    setting, *variables = key
    for index, override in reversed(list(overrides.items())):
        stated = override.stated()
        if setting in stated and all(variable in stated[setting] for variable in variables):
            return ("override", index)
    return ("wheel",) if setting in WheelTable.model_fields else ("project",)


def _default_gpus(targets: tuple[Target, ...], backend: str) -> tuple[Gpu, ...]:
    """Return the GPUs that the targets are named after."""
    gpus = []
    for target in targets:
        if target.backend == backend:  # `plan` reports a target of another back end.
            gpus += gpus_named_by(target)
    return tuple(dict.fromkeys(gpus))


def _promised_operations(
    tables: Mapping[str, OperationTable], point: Point, gpus: tuple[Gpu, ...]
) -> tuple[Operation, ...]:
    """Return the operations that a cell promises, each with the GPUs that are not excepted."""
    operations = []
    for name, table in tables.items():
        if _is_excepted(table, point.keys):
            continue
        promised_gpus = gpus
        if table.except_:
            promised_gpus = tuple(
                gpu
                for gpu in gpus
                if not _is_excepted(table, point.keys | {GPU_KEY: str(gpu.chip)})
            )
        if gpus and not promised_gpus:
            continue
        operation = Operation(
            name=name,
            symbol=table.symbol,
            stub=table.stub,
            requires=tuple(each for each in table.requires if each.backend == point.backend),
            gpus=promised_gpus,
        )
        operations.append(operation)
    return tuple(operations)


def _is_excepted(operation: OperationTable, keys: Mapping[str, str]) -> bool:
    return any(matcher.matches(keys) for matcher in operation.except_)


def _all_matchers(file: MatrixFile) -> Iterator[tuple[KeyPath, Matcher]]:
    """Yield the file's matchers, each with its place in the file."""
    for index, matcher in enumerate(file.exclude):
        yield ("exclude", index), matcher
    for index, override in enumerate(file.override):
        yield ("override", index, "match"), override.match
    for index, waiver in enumerate(file.waive):
        yield ("waive", index, "match"), waiver.match
    yield from file.ci.matchers()
    if "cells" in file.recipe.model_fields_set:
        yield ("recipe", "cells"), file.recipe.cells
    if file.bundle:
        for index, prebuilt in enumerate(file.bundle.prebuilt):
            yield ("bundle", "prebuilt", index, "match"), prebuilt.match
    for name, hardware in file.hardware.items():
        if "match" in hardware.model_fields_set:
            yield ("hardware", name, "match"), hardware.match
    for name, operation in file.ops.items():
        for matcher in operation.except_:
            yield ("ops", name, "except"), matcher


def _check_matcher_keys(document: Document, file: MatrixFile, custom_axes: list[str]) -> None:
    """Refuse a matcher's key that is neither built in nor one of the project's axes."""
    for place, matcher in _all_matchers(file):
        known = {*CELL_KEYS, *custom_axes}
        for table in file.external:
            known.update([BLOCK_KEY, *table.axes])
        if place[0] in ("ops", "waive"):
            known.add(GPU_KEY)
        unknown = matcher.predicates.keys() - known
        if unknown:
            key = min(unknown)
            raise InputError(
                f"{describe_key(place)}: unknown key '{key}'",
                tip=did_you_mean(key, known),
                where=document.locate(*place, key),
            )


def _check_waivers(document: Document, file: MatrixFile) -> None:
    """Refuse a waiver that no command could honour."""
    for index, waiver in enumerate(file.waive):
        if waiver.code in UNWAIVABLE_CODES:
            raise InputError(
                f"{waiver.code} cannot be waived",
                tip="No waiver admits a damaged or unknown file. Follow the finding's remedy.",
                where=document.locate("waive", index, "code"),
            )
        if GPU_KEY in waiver.match.predicates and waiver.code not in GPU_CODES:
            raise InputError(
                f"{waiver.code} cannot be waived for one GPU",
                tip=f"Remove `gpu`. It works only for {', '.join(GPU_CODES)}.",
                where=document.locate("waive", index, "match"),
            )


def _unused_matchers(
    document: Document, file: MatrixFile, blocks: list[BuildBlock]
) -> Iterator[Finding]:
    """Warn of each matcher that selects nothing, which is most often a typing mistake."""
    externals = list(every_external(document, file.external))
    for place, matcher in _all_matchers(file):
        takes_externals = place[0] in ("exclude", "waive", "ci")
        if takes_externals and any(matcher.matches(each.keys) for each in externals):
            continue
        of_cells = matcher.without(GPU_KEY)
        if not any(of_cells.matches(keys) for keys in _everything_to_match(file, blocks)):
            message = f"{describe_key(place)} ({matcher.text}) matches no cell."
            yield Finding("warning", "matcher-unused", message, where=document.locate(*place))

    for index, waiver in enumerate(file.waive):
        if waiver.code in WHOLE_RUN_CODES and waiver.match.predicates:
            message = (
                f"{waiver.code} is never about one cell, so a waiver with `match` "
                f"({waiver.match.text}) does not cover it. Remove `match`."
            )
            where = document.locate("waive", index, "match")
            yield Finding("warning", "matcher-unused", message, where=where)


def _everything_to_match(file: MatrixFile, blocks: list[BuildBlock]) -> Iterator[dict[str, str]]:
    """Yield the keys of every point, including the excluded ones, and those of the bundles."""
    for block in blocks:
        for point in block.all_points:
            yield point.keys
            if file.bundle:
                yield point.bundle_keys


def _left_out_for_pytorch(blocks: list[BuildBlock]) -> Iterator[Finding]:
    """Note each reason for which some points of a block were left out."""
    for block in blocks:
        if not block.table.torch:
            continue
        conflicts = [point.torch_conflict for point in block.all_points]
        if all(conflicts):
            continue  # None was left out: they all stay, for `plan` to report as errors.
        for conflict in dict.fromkeys(conflicts):
            if conflict:
                message = f"{conflict}, so those cells are left out."
                yield Finding("note", "torch-unsupported", message, where=block.where)
