"""Turn a matrix's cells into the switches of one recipe.

A matrix has many cells, but a distro wants one recipe with a few switches: the back end, and for
ROCm whether to use hipBLASLt. The distro also chooses the GPU targets. So the project's CMake and
environment settings are rendered with a target symbol, such as `gpu_list`, in the place of each
list of targets, and each distro's templates turn that symbol into a macro or a variable.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gpuwheel import backends
from gpuwheel.backends.base.rules import LtMode
from gpuwheel.backends.dialects import Dialects
from gpuwheel.core import registry
from gpuwheel.core.errors import InputError
from gpuwheel.core.versions import Version
from gpuwheel.distros.sources.implied_settings import ImpliedSettings, implied_settings
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.recipe_table import Recipe
from gpuwheel.matrix.templates import Renderer

logger = logging.getLogger(__name__)

SYMBOL_MARK = "\0"
"""Stands on both sides of a target symbol's name within a value. No matrix can hold it."""
SYMBOL_PATTERN = re.compile(rf"{SYMBOL_MARK}(?P<name>\w+){SYMBOL_MARK}")

SettingTable = Literal["cmake", "env", "config"]

# What a bare {{ targets }} gives: the compilers' own names, such as sm_80.
_COMPILER_NAMES = "names"
_PLAIN_TARGETS = re.compile(r"[\w;,.+=: -]+", re.ASCII)
# A distro's tools choose where the back end builds.
_BUILD_DIRECTORY_SETTINGS = ("build-dir", "builddir", "skbuild.build-dir")
_LT_MODES_WORST_FIRST = ("off", "link", "on")


@dataclass(frozen=True)
class BuildSetting:
    """One CMake definition, environment variable or setting of the Python build back end."""

    table: SettingTable
    name: str
    value: str
    """It may hold target symbols, so it must go through one of a distro's quoting filters."""
    has_fixed_targets: bool = False
    """Whether it holds the targets as text, in a spelling that a recipe's variable cannot have."""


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
    own_symbols: dict[str, BuildSetting] = field(default_factory=dict)
    """The symbols that stand for a whole setting which reworks the targets, with its template."""
    uses_hipblaslt: bool = False
    """Whether it builds with hipBLASLt, at least while the switch is on."""

    @property
    def lt(self) -> LtMode:
        """How the build uses the vendor's Lt library, while the switch is on."""
        return "off" if self.backend == "rocm" and not self.uses_hipblaslt else self.cell.lt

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
        values = {
            symbol: _spell_targets(cell, dialect)
            for symbol, dialect in self.symbol_dialects.items()
        }
        for symbol, written in self.own_symbols.items():
            values[symbol] = _render(written, _renderer(cell))
        return values


def default_cells(cells: Iterable[Cell]) -> list[Cell]:
    """Choose one cell for each setting of the switches, with the recipe's default first."""
    alternatives: dict[tuple[str, bool], list[Cell]] = {}
    for cell in cells:
        alternatives.setdefault((cell.backend, _turns_hipblaslt_off(cell)), []).append(cell)
    # Of equally good cells, the last in the matrix is taken.
    chosen = [max(reversed(group), key=_preference) for group in alternatives.values()]
    return sorted(chosen, key=_position_in_recipe)


def offered_backends(
    cells: Sequence[Cell],
    table: Recipe,
    *,
    uses_pytorch: bool,
    uses_cmake: bool = True,
    uses_hipblaslt: bool = True,
    directory: Path | None = None,
) -> dict[str, OfferedBackend]:
    """Work out the settings of each back end among the `default_cells`, in their order.

    `directory` holds the project's files, which show which of a build's variables it reads.
    """
    offered = {}
    for backend in dict.fromkeys(cell.backend for cell in cells):
        its_cells = [cell for cell in cells if cell.backend == backend]
        implied = implied_settings(
            its_cells[0], directory, uses_pytorch=uses_pytorch, uses_cmake=uses_cmake
        )
        offered[backend] = _offer_backend(its_cells, table, implied, uses_hipblaslt=uses_hipblaslt)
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


def _offer_backend(
    cells: Sequence[Cell], table: Recipe, implied: ImpliedSettings, *, uses_hipblaslt: bool
) -> OfferedBackend:
    """Render one back end's settings, and set apart those that depend on hipBLASLt."""
    cell = cells[0]
    uses_hipblaslt = uses_hipblaslt and cell.backend == "rocm" and cell.lt != "off"
    targets = _SymbolicTargets(cell)
    lt_on = _render_settings(cell, targets, table, implied)
    lt_off = lt_on
    if uses_hipblaslt:
        # The last cell is the one without hipBLASLt, if the matrix has such a cell.
        off_cell = replace(cells[-1], lt="off")
        lt_off = _render_settings(off_cell, _SymbolicTargets(off_cell), table, implied)

    used = {name for setting in lt_on for name in SYMBOL_PATTERN.findall(setting.value)}
    offered = OfferedBackend(
        cell=cell,
        settings=[setting for setting in lt_on if setting in lt_off],
        with_lt=[setting for setting in lt_on if setting not in lt_off],
        without_lt=[setting for setting in lt_off if setting not in lt_on],
        symbol_dialects={
            name: dialect for name, dialect in targets._symbol_dialects.items() if name in used
        },
        own_symbols=targets._own_symbols,
        uses_hipblaslt=uses_hipblaslt,
    )
    logger.debug("offering %s; hipBLASLt is a switch: %s", cell.backend, offered.has_switch)
    return offered


class _SymbolicTargets:
    """Stands for `targets` in the matrix's templates, and gives a symbol for each dialect.

    Every public attribute is taken for a dialect, so its own members have private names.
    """

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._symbol_dialects: dict[str, str] = {}
        self._own_symbols: dict[str, BuildSetting] = {}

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

    def _own_symbol(self, written: BuildSetting, value: str) -> str:
        """Give a setting that reworks the targets a symbol for its whole value."""
        name = re.sub(
            r"\W", "_", f"{self._cell.backend}_for_{written.name}".lower(), flags=re.ASCII
        )
        if " " in value:
            name += "_words"  # `spelling.cmake_args` quotes a symbol with this ending.
        self._own_symbols[name] = written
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
    cell: Cell, targets: _SymbolicTargets, table: Recipe, implied: ImpliedSettings
) -> list[BuildSetting]:
    """Render a cell's settings with symbols for its targets, leaving out those that are empty.

    Each is also rendered with the real targets. If the two disagree, the template computes
    something from the targets, which a symbol cannot stand for.
    """
    with_symbols = _renderer(cell, targets)
    settings = []
    for written in _templates(cell, table, implied):
        expected = _render(written, _renderer(cell))
        setting = replace(written, value=_render(written, with_symbols))
        if targets._expand(setting.value) != expected:
            # Distros have lists of AMD's targets, which a packager expects the recipe to follow.
            if cell.backend == "rocm":
                raise _refusal(setting, "reworks the targets, which a distro chooses")
            setting = replace(written, value=expected, has_fixed_targets=True)
            if _PLAIN_TARGETS.fullmatch(expected):
                setting = replace(written, value=targets._own_symbol(written, expected))
        if _holds_toolkit_version(written, cell):
            raise _refusal(setting, "holds the toolkit's version, which a distro chooses")
        if "\n" in setting.value or "\r" in setting.value:
            raise _refusal(setting, "has a line break, which a recipe cannot hold")
        if setting.value:
            settings.append(setting)
    return settings


def _renderer(cell: Cell, targets: object = None) -> Renderer:
    axes = [name for name, _ in cell.axes]
    return Renderer(cell, Dialects(cell.targets) if targets is None else targets, axes)


def _render(written: BuildSetting, renderer: Renderer) -> str:
    table = "config_settings" if written.table == "config" else written.table
    return renderer.text(written.value, table, written.name)


def _templates(cell: Cell, table: Recipe, implied: ImpliedSettings) -> list[BuildSetting]:
    """List a cell's settings as they are written. The matrix's win over the implied ones."""
    env = {**implied.env, **cell.written.env, **table.env}
    cmake = {**implied.cmake, **cell.written.cmake, **table.cmake}
    templates = [BuildSetting("env", name, value) for name, value in env.items()]
    templates += [BuildSetting("cmake", name, value) for name, value in cmake.items()]
    for name, values in cell.written.config_settings.items():
        if name not in _BUILD_DIRECTORY_SETTINGS:
            templates += [BuildSetting("config", name, value) for value in values]
    return templates


def _holds_toolkit_version(written: BuildSetting, cell: Cell) -> bool:
    """Say whether a template gives the cell's version, in a form such as 12.8, 12_8 or 128.

    The same digits may be there by chance, as ROCm 6.4's are in x86_64. Those stay as they are when
    the version is another.
    """
    if not cell.version:
        return False
    major, minor = cell.version[:2]
    value = _render(written, _renderer(cell))
    if not re.search(rf"(?<![0-9.]){major}[._]?{minor}(?![0-9])", value):
        return False
    other = replace(cell, toolkit=Version(f"{major}.{minor + 1}"))
    return value != _render(written, _renderer(other))


def _refusal(setting: BuildSetting, problem: str) -> InputError:
    if setting.table == "config":
        tip = "Pass it under [project.cmake] or [project.env], which [recipe] can override."
        return InputError(f"config-settings.{setting.name} {problem}", tip=tip)
    tip = f'Give it another value under [recipe.{setting.table}], or "" for none.'
    return InputError(f"{setting.table}.{setting.name} {problem}", tip=tip)
