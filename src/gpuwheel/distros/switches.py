"""Turn a matrix's cells into the switches of one recipe.

A matrix has many cells, but a distro wants one recipe with a few switches: the back end, and for
ROCm whether to use hipBLASLt. The distro also chooses the GPU targets. So the project's CMake and
environment settings are rendered with a target symbol, such as `gpu_list`, in the place of each
list of targets, and each distro's templates turn that symbol into a macro or a variable.
"""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpuwheel import backends
from gpuwheel.backends.dialects import Dialects
from gpuwheel.core import registry
from gpuwheel.core.errors import InputError
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.recipe_table import Recipe
from gpuwheel.matrix.templates import Renderer

logger = logging.getLogger(__name__)

SYMBOL_MARK = "\0"
"""Stands on both sides of a target symbol's name within a value. No matrix can hold it."""
SYMBOL_PATTERN = re.compile(rf"{SYMBOL_MARK}(?P<name>\w+){SYMBOL_MARK}")

SettingTable = Literal["cmake", "env"]

# What a bare {{ targets }} gives: the compilers' own names, such as sm_80.
_COMPILER_NAMES = "names"
_LT_MODES_WORST_FIRST = ("off", "link", "on")


@dataclass(frozen=True)
class BuildSetting:
    """One CMake definition or environment variable of the build."""

    table: SettingTable
    name: str
    value: str
    """It may hold target symbols, so it must go through one of a distro's quoting filters."""


@dataclass(frozen=True, kw_only=True)
class OfferedBackend:
    """One back end that a recipe offers, with the settings that build it."""

    cell: Cell
    """The cell whose targets are the defaults."""
    settings: list[BuildSetting]
    """The settings that apply with and without hipBLASLt."""
    with_lt: list[BuildSetting]
    without_lt: list[BuildSetting]
    """The further settings for each side of the hipBLASLt switch, if there is one."""
    symbol_dialects: dict[str, str]
    """The target symbols that the settings use, and the dialect in which each is spelt."""

    @property
    def backend(self) -> str:
        """The back end's name."""
        return self.cell.backend

    @property
    def has_switch(self) -> bool:
        """Whether hipBLASLt is a switch, which it is only if it changes some setting."""
        return bool(self.with_lt or self.without_lt)

    @property
    def symbols(self) -> dict[str, str]:
        """The default value of each target symbol."""
        return self.symbols_for(self.cell)

    def symbols_for(self, cell: Cell) -> dict[str, str]:
        """Return the value of each target symbol that builds for a cell's targets."""
        return {
            symbol: _spell_targets(cell, dialect)
            for symbol, dialect in self.symbol_dialects.items()
        }


def default_cells(cells: Iterable[Cell]) -> list[Cell]:
    """Choose one cell for each setting of the switches, with the recipe's default first."""
    alternatives: dict[tuple[str, bool], list[Cell]] = {}
    for cell in cells:
        alternatives.setdefault((cell.backend, _turns_hipblaslt_off(cell)), []).append(cell)
    # Of equally good cells, the last in the matrix is taken.
    chosen = [max(reversed(group), key=_preference) for group in alternatives.values()]
    return sorted(chosen, key=_position_in_recipe)


def offered_backends(
    cells: Sequence[Cell], table: Recipe, *, uses_pytorch: bool
) -> dict[str, OfferedBackend]:
    """Work out the settings of each back end among the `default_cells`, in their order."""
    offered = {}
    for backend in dict.fromkeys(cell.backend for cell in cells):
        its_cells = [cell for cell in cells if cell.backend == backend]
        offered[backend] = _offer_backend(its_cells, table, uses_pytorch=uses_pytorch)
    return offered


def _turns_hipblaslt_off(cell: Cell) -> bool:
    return cell.backend == "rocm" and cell.lt == "off"


def _preference(cell: Cell) -> tuple[object, ...]:
    """Rank a cell: x86_64 counts most, then a newer toolkit, then loading Lt on demand."""
    return cell.arch == "x86_64", cell.version or (), _LT_MODES_WORST_FIRST.index(cell.lt)


def _position_in_recipe(cell: Cell) -> tuple[object, ...]:
    """Put ROCm first, since it is the toolkit that distros ship themselves, and the CPU last."""
    return (
        cell.backend != "rocm",
        not backends.get(cell.backend).has_gpu,
        registry.BACKENDS.index(cell.backend),
        _turns_hipblaslt_off(cell),
    )


def _offer_backend(cells: Sequence[Cell], table: Recipe, *, uses_pytorch: bool) -> OfferedBackend:
    """Render one back end's settings, and set apart those that depend on hipBLASLt."""
    cell = cells[0]
    target_variables = _target_variables(cell.backend, uses_pytorch=uses_pytorch)
    targets = _SymbolicTargets(cell)
    lt_on = _render_settings(cell, targets, table, target_variables)
    lt_off = lt_on
    if cell.backend == "rocm":
        # The last cell is the one without hipBLASLt, if the matrix has such a cell.
        off_cell = replace(cells[-1], lt="off")
        lt_off = _render_settings(off_cell, _SymbolicTargets(off_cell), table, target_variables)

    offered = OfferedBackend(
        cell=cell,
        settings=[setting for setting in lt_on if setting in lt_off],
        with_lt=[setting for setting in lt_on if setting not in lt_off],
        without_lt=[setting for setting in lt_off if setting not in lt_on],
        symbol_dialects=targets._symbol_dialects,
    )
    logger.debug("offering %s; hipBLASLt is a switch: %s", cell.backend, offered.has_switch)
    return offered


def _target_variables(backend: str, *, uses_pytorch: bool) -> dict[str, str]:
    """Return templates for the variables from which build systems read the targets."""
    support = backends.get(backend).build
    dialects = dict(support.target_variables)
    if uses_pytorch:
        dialects.update(support.pytorch_target_variables)
    return {name: f"{{{{ targets.{dialect} }}}}" for name, dialect in dialects.items()}


class _SymbolicTargets:
    """Stands for `targets` in the matrix's templates, and gives a symbol for each dialect.

    Every public attribute is taken for a dialect, so its own members have private names.
    """

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._symbol_dialects: dict[str, str] = {}

    def __getattr__(self, dialect: str) -> str:
        return self._symbol(dialect)

    def __str__(self) -> str:
        return self._symbol(_COMPILER_NAMES)

    def _symbol(self, dialect: str) -> str:
        if not _spell_targets(self._cell, dialect):
            return ""  # The dialect is another back end's.
        name = _symbol_name(self._cell.backend, dialect)
        self._symbol_dialects[name] = dialect
        return f"{SYMBOL_MARK}{name}{SYMBOL_MARK}"

    def _expand(self, value: str) -> str:
        """Put the cell's real targets in the place of the symbols that were given out."""
        for name, dialect in self._symbol_dialects.items():
            symbol = f"{SYMBOL_MARK}{name}{SYMBOL_MARK}"
            value = value.replace(symbol, _spell_targets(self._cell, dialect))
        return value


def _symbol_name(backend: str, dialect: str) -> str:
    """Name the symbol for a back end's targets in one dialect. Packagers set it by that name."""
    if backend == "rocm":
        return "gpu_list"  # AMD's targets are spelt alike in every dialect. The name is Fedora's.
    if dialect == "cmake":
        return f"{backend}_archs"
    return f"{backend}_{dialect}"


def _spell_targets(cell: Cell, dialect: str) -> str:
    targets = Dialects(cell.targets)
    return str(targets if dialect == _COMPILER_NAMES else getattr(targets, dialect))


def _render_settings(
    cell: Cell, targets: _SymbolicTargets, table: Recipe, target_variables: Mapping[str, str]
) -> list[BuildSetting]:
    """Render a cell's settings with symbols for its targets, leaving out those that are empty.

    Each is also rendered with the real targets. If the two disagree, the template computes
    something from the targets, which a symbol cannot stand for.
    """
    axes = [name for name, _ in cell.axes]
    with_real_targets = Renderer(cell, Dialects(cell.targets), axes)
    with_symbols = Renderer(cell, targets, axes)
    templates: dict[SettingTable, Mapping[str, str]] = {
        "env": {**target_variables, **cell.written.env, **table.env},
        "cmake": {**cell.written.cmake, **table.cmake},
    }

    settings = []
    for table_name, entries in templates.items():
        for name, template in entries.items():
            expected = with_real_targets.text(template, table_name, name)
            value = with_symbols.text(template, table_name, name)
            setting = BuildSetting(table_name, name, value)
            if targets._expand(value) != expected:
                raise _refusal(setting, "reworks the targets, which a distro chooses")
            if "{" in template and _mentions_toolkit_version(value, cell):
                raise _refusal(setting, "holds the toolkit's version, which a distro chooses")
            if "\n" in value or "\r" in value:
                raise _refusal(setting, "has a line break, which a recipe cannot hold")
            if value:
                settings.append(setting)
    return settings


def _mentions_toolkit_version(value: str, cell: Cell) -> bool:
    """Say whether a value holds the cell's version in a form such as 12.8, 12_8 or 128."""
    if not cell.version:
        return False
    major, minor = cell.version[:2]
    return bool(re.search(rf"(?<![0-9.]){major}[._]?{minor}(?![0-9])", value))


def _refusal(setting: BuildSetting, problem: str) -> InputError:
    tip = f'Give it another value under [recipe.{setting.table}], or "" for none.'
    return InputError(f"{setting.table}.{setting.name} {problem}", tip=tip)
