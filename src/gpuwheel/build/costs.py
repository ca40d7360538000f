"""Remember what each of a cell's compiles costs in time and memory, from one build to the next.

The figures lie in the compile cache's store, so they reach whoever shares that. They decide only
how work is divided, and never what is built, so a record that is lost or wrong costs only time.
"""

import logging
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from gpuwheel.build.context import CellBuild
from gpuwheel.core import memo
from gpuwheel.core.files import digest_of
from gpuwheel.project.pyproject import read_pyproject

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CompileCost:
    """What one compile took, the last time that it really ran."""

    source: str
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    """This leaves out the time for which it waited for a core."""
    peak_bytes: Annotated[int, Field(ge=0)]
    """The most memory that all its processes held together, or 0 if that was not measured."""


def recorded_costs(build: CellBuild) -> dict[str, CompileCost]:
    """Return the costs of the cell's last whole, successful build, by the names of its compiles.

    Neither a shard, nor a failed build, nor another cell changes them, so all the shards of a cell
    see the same times.
    """
    return _load(build, _key(build, "costs"))


def _key(build: CellBuild, kind: str) -> str:
    """Name a record by what stays the same through edits, and from one machine to another."""
    directory = build.matrix.project_dir(build.cell)
    project = read_pyproject(directory).table("project").get("name") or directory.resolve().name
    return digest_of(["compile costs", kind, str(project), build.cell.id])


def _load(build: CellBuild, key: str) -> dict[str, CompileCost]:
    store = build.options.object_store
    text = store.get(key) if store else memo.get(key)
    if not text:
        return {}
    try:
        return TypeAdapter(dict[str, CompileCost]).validate_json(text)
    except ValidationError:
        logger.debug("%s: ignoring a damaged record of its compiles' costs", build.name)
        return {}
