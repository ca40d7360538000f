"""Each back end's build settings as 0.1.0 worked them out, with symbols for the targets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace

from gpuwheel.backends.dialects import Dialects
from gpuwheel.distros.switches import SYMBOL_MARK
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.recipe_table import Recipe
from gpuwheel.matrix.templates import Renderer

_TARGET_VARIABLES = {
    "cuda": {"CUDAARCHS": "{{ targets.cmake }}"},
    "rocm": {"GPU_TARGETS": "{{ targets.gfx }}"},
}
_PYTORCH_TARGET_VARIABLES = {
    "cuda": {"TORCH_CUDA_ARCH_LIST": "{{ targets.torch }}"},
    "rocm": {"PYTORCH_ROCM_ARCH": "{{ targets.gfx }}"},
}


def read_variants(
    cells: Sequence[Cell], table: Recipe, *, uses_pytorch: bool
) -> dict[str, SimpleNamespace]:
    """Return what the templates call `p.variants`."""
    variants = {}
    for backend in dict.fromkeys(cell.backend for cell in cells):
        its_cells = [cell for cell in cells if cell.backend == backend]
        env = dict(_TARGET_VARIABLES.get(backend, {}))
        if uses_pytorch:
            env |= _PYTORCH_TARGET_VARIABLES.get(backend, {})
        on, symbols = _settings(its_cells[0], table, env)
        off = on
        if backend == "rocm":
            off, _ = _settings(replace(its_cells[-1], lt="off"), table, env)
        with_lt = [setting for setting in on if setting not in off]
        without_lt = [setting for setting in off if setting not in on]
        variants[backend] = SimpleNamespace(
            backend=backend,
            cell=its_cells[0],
            has_switch=bool(with_lt or without_lt),
            settings=[setting for setting in on if setting in off],
            symbols=symbols,
            with_lt=with_lt,
            without_lt=without_lt,
        )
    return variants


def _settings(
    cell: Cell, table: Recipe, env: Mapping[str, str]
) -> tuple[list[SimpleNamespace], dict[str, str]]:
    """Return a cell's settings, and the value of each symbol that they use."""
    symbols: dict[str, str] = {}
    renderer = Renderer(cell, _TargetSymbols(cell, symbols), [name for name, _ in cell.axes])
    tables = {
        "env": {**env, **cell.written.env, **table.env},
        "cmake": {**cell.written.cmake, **table.cmake},
    }
    settings = []
    for table_name, templates in tables.items():
        for name, template in templates.items():
            value = renderer.text(template, table_name, name)
            if value:
                settings.append(SimpleNamespace(table=table_name, name=name, value=value))
    return settings, symbols


class _TargetSymbols:
    """Stands for `targets` in the matrix's templates, and notes each symbol that it gives out."""

    def __init__(self, cell: Cell, symbols: dict[str, str]) -> None:
        self._cell = cell
        self._symbols = symbols

    def __getattr__(self, dialect: str) -> str:
        return self._symbol(dialect, getattr(Dialects(self._cell.targets), dialect))

    def __str__(self) -> str:
        return self._symbol("names", str(Dialects(self._cell.targets)))

    def _symbol(self, dialect: str, value: str) -> str:
        if not value:
            return ""
        name = "cuda_archs" if dialect == "cmake" else f"cuda_{dialect}"
        if self._cell.backend == "rocm":
            name = "gpu_list"
        self._symbols[name] = value
        return f"{SYMBOL_MARK}{name}{SYMBOL_MARK}"
