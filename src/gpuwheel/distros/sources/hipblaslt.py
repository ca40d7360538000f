"""Tell whether a project asks for hipBLASLt, which is large and which few projects use."""

import re
from collections.abc import Iterable
from dataclasses import replace

from gpuwheel.backends.dialects import Dialects
from gpuwheel.distros.sources.project_copy import ProjectCopy
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.recipe_table import Recipe
from gpuwheel.matrix.templates import Renderer

_LT_OPERATION = re.compile(r"(?i)blaslt|(^|_)lt(_|$)")
_USE_IN_SOURCES = re.compile(
    r"""(?im)^\s*(\#\s*include\s*[<"]hipblaslt|find_package\s*\(\s*hipblaslt\b)"""
)


def asks_for_hipblaslt(cells: Iterable[Cell], table: Recipe, tree: ProjectCopy) -> bool:
    """Say whether the matrix or the sources ask for it. The default of `hipblaslt` does not."""
    with_lt = [cell for cell in cells if cell.backend == "rocm" and cell.lt != "off"]
    if not with_lt:
        return False
    if any(_matrix_asks(cell, table) for cell in with_lt):
        return True
    files = [name for name in [*tree.code, *tree.cmake_files] if not tree.is_auxiliary(name)]
    return any(_USE_IN_SOURCES.search(tree.start_of(name, 64_000)) for name in files)


def _matrix_asks(cell: Cell, table: Recipe) -> bool:
    if cell.states_lt:
        return True
    if any(_LT_OPERATION.search(f"{op.name}_{op.symbol}") for op in cell.ops):
        return True
    return _settings(cell, table) != _settings(replace(cell, lt="off"), table)


def _settings(cell: Cell, table: Recipe) -> list[str]:
    """Render the settings that reach the compiler. The cell's id and label do not count."""
    written = cell.written
    templates = [*(written.cmake | table.cmake).values(), *(written.env | table.env).values()]
    templates += written.defines.values()
    templates += [value for values in written.config_settings.values() for value in values]
    renderer = Renderer(cell, Dialects(cell.targets), [name for name, _ in cell.axes])
    return [re.sub(r"[.-]nolt", "", renderer.text(template, "recipe")) for template in templates]
