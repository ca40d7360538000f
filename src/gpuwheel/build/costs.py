"""Remember what each of a cell's compiles costs in time and memory, from one build to the next.

The figures lie in the compile cache's store, so they reach whoever shares that. They decide only
how work is divided, and never what is built, so a record that is lost or wrong costs only time.
A cell has three records:

    costs     of its last whole, successful build
    needs     the memory that its compiles have needed in the failed builds since then
    family    the costs of whichever cell was built last, of those that differ only in their Python
"""

import contextlib
import functools
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from gpuwheel.build.compile_cache.stores import ObjectStore
from gpuwheel.build.context import CellBuild
from gpuwheel.build.workspace import Workspace
from gpuwheel.core import memo
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import digest_of, read_text, write_text
from gpuwheel.core.masking import mask_secrets
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.pyproject import read_pyproject

logger = logging.getLogger(__name__)

COSTS_FILE = "compile-costs.log"
"""Where people can read the costs, in the cell's directory of the wheelhouse."""

_RecordKind = Literal["costs", "needs", "family"]


@dataclass(frozen=True, kw_only=True)
class CompileCost:
    """What one compile took, the last time that it really ran."""

    source: str
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    """This leaves out the time for which it waited for a core."""
    peak_bytes: Annotated[int, Field(ge=0, lt=2**62)]
    """The most memory that all its processes held together, or 0 if that was not measured."""


def recorded_costs(build: CellBuild) -> dict[str, CompileCost]:
    """Return the costs of the cell's last whole, successful build, by the names of its compiles.

    Neither a shard, nor a failed build, nor another cell changes them, so all the shards of a cell
    see the same times.
    """
    return _load(build, "costs")


def costs_in_store(matrix: Matrix, cell: Cell, store: ObjectStore | None) -> dict[str, CompileCost]:
    """Return what `recorded_costs` would, for a cell that is not about to be built."""
    return _fetch(store, _key(matrix, cell, "costs"))


def likely_costs(build: CellBuild) -> dict[str, CompileCost]:
    """Return the best that is known of the memory which the cell's compiles need."""
    costs = recorded_costs(build) or _load(build, "family")
    return costs | _load(build, "needs")


def record_costs(build: CellBuild, workspace: Workspace) -> dict[str, CompileCost]:
    """Keep and return the costs of a whole build that has just compiled without a failure."""
    costs = _costs_of_build(workspace)
    show_costs(build, costs)
    # A build that has reused everything writes nothing, so its store may be read-only.
    if costs and _as_text(costs) != _as_text(recorded_costs(build)):
        _save(build, "costs", costs)
        _save(build, "family", costs)
    if costs and _load(build, "needs"):
        _save(build, "needs", {})
    return costs


def record_needs(build: CellBuild, workspace: Workspace, needs: Mapping[str, int]) -> None:
    """Keep what a failed build has shown of its compiles' memory, by their names."""
    secrets = workspace.secrets.values()
    learnt = {
        mask_secrets(name, secrets): CompileCost(source="", seconds=0, peak_bytes=need)
        for name, need in needs.items()
    }
    _save(build, "needs", _load(build, "needs") | learnt)


def show_costs(build: CellBuild, costs: Mapping[str, CompileCost]) -> None:
    """Put costs into the cell's directory of the wheelhouse, whose lock the caller must hold."""
    write_costs(build.directory.path / COSTS_FILE, costs)


def write_costs(path: Path, costs: Mapping[str, CompileCost]) -> None:
    """Write costs as one JSON object a line, with the longest compile first."""
    write_text(path, _as_text(costs))


def read_costs(path: Path) -> dict[str, CompileCost]:
    """Read a file that `write_costs` has written, or raise `InputError`."""
    costs: dict[str, CompileCost] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            costs |= _parse(line)
        except ValueError:
            message = "this is not the cost of a compile"
            tip = "Each line needs `name`, `source`, `seconds` and `peak_bytes`, as a JSON object."
            raise InputError(message, tip=tip, where=Location(path, number)) from None
    return costs


def _costs_of_build(workspace: Workspace) -> dict[str, CompileCost]:
    """Read the shim's record of compiles. Probes are left out, since their names are random."""
    costs = {}
    secrets = workspace.secrets.values()
    with contextlib.suppress(FileNotFoundError), workspace.compile_record.open("rb") as file:
        for line in file:
            # A full disk can cut a line short.
            with contextlib.suppress(ValueError):
                if json.loads(line)["probe"]:
                    continue
                ((name, cost),) = _parse(line).items()
                masked = replace(cost, source=mask_secrets(cost.source, secrets))
                costs[mask_secrets(name, secrets)] = masked
    return costs


def _as_text(costs: Mapping[str, CompileCost]) -> str:
    lines = []
    for name in sorted(costs, key=lambda name: (-round(costs[name].seconds, 3), name)):
        cost = costs[name]
        figures = {"seconds": round(cost.seconds, 3), "peak_bytes": cost.peak_bytes}
        lines.append(json.dumps({**figures, "source": cost.source, "name": name}) + "\n")
    return "".join(lines)


def _parse(text: str | bytes) -> dict[str, CompileCost]:
    """Read any number of lines of costs, or raise ValueError."""
    costs = {}
    for line in text.splitlines():
        if not line.strip():
            continue
        fields = json.loads(line)
        cost = _cost_reader().validate_python(fields)
        if not isinstance(fields.get("name"), str):
            raise ValueError("a cost needs a name")
        costs[fields["name"]] = cost
    return costs


@functools.cache
def _cost_reader() -> TypeAdapter[CompileCost]:
    return TypeAdapter(CompileCost)


def _key(matrix: Matrix, cell: Cell, kind: _RecordKind) -> str:
    """Name a record by what stays the same through edits, and from one machine to another."""
    directory = matrix.project_dir(cell)
    project = read_pyproject(directory).table("project").get("name") or directory.resolve().name
    subject: object = cell.id
    if kind == "family":
        subject = {key: value for key, value in cell.keys.items() if key not in ("id", "python")}
    return digest_of(["compile costs", kind, str(project), subject])


def _load(build: CellBuild, kind: _RecordKind) -> dict[str, CompileCost]:
    return _fetch(build.options.object_store, _key(build.matrix, build.cell, kind))


def _fetch(store: ObjectStore | None, key: str) -> dict[str, CompileCost]:
    text = store.load(key, newest=True) if store else memo.get(key)
    try:
        return _parse(text or "")
    except ValueError:
        logger.debug("ignoring the damaged record of costs %s", key)
        return {}


def _save(build: CellBuild, kind: _RecordKind, costs: Mapping[str, CompileCost]) -> None:
    """Write a record to the store or, if the compile cache is off, to this machine's cache."""
    key = _key(build.matrix, build.cell, kind)
    store = build.options.object_store
    if store:
        store.save(key, _as_text(costs).encode())
    else:
        memo.put(key, _as_text(costs))
