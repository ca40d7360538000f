"""Decide which macros a project's build gives each file, in each cell.

The sources of that knowledge are these, from the best down:

1. `[project.defines]` in the matrix, which `passes` applies.
2. The cell's own record of compiler calls.
3. The build files, as far as they can be followed without running them.
4. The record of the nearest cell that has one.
5. What builds for the cell's back end usually define.

The last three give *assumptions*. An assumption can lead to a warning, but never to an error.
"""

import functools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuwheel import backends
from gpuwheel.guards.build_files import BuildFiles, TracedBuild, files_left_out, macros_of_the_build
from gpuwheel.guards.commands import FileSettings, in_common, read_record
from gpuwheel.guards.macros import DEFINED, UNDEFINED, Macro, assumed, defined_as, macro_with_value
from gpuwheel.guards.records import CellRecord
from gpuwheel.guards.tree import SourceTree
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix

logger = logging.getLogger(__name__)

# A macro with such a name is not borrowed from a cell that differs in that respect.
_NAMES_BY_KEY = {
    "os": r"^_|LINUX|UNIX|POSIX|WIN(32|64|DOWS)|MSVC|GNU|PTHREAD",
    "arch": r"X86|AMD64|ARM|AARCH|AVX|SSE|NEON|SVE",
    "backend": r"^_|CU|HIP|ROC|GPU|CPU|NV|AMD",
    "version": r"VERSION|_VER\b|MAJOR|MINOR",
    "lt": r"BLAS_?LT|(^|_)LT(_|$)",
}
_CHOOSES_CLANG = re.compile(r"CXX(_COMPILER)?\b(?!_).{0,60}(hipcc|clang)")


@dataclass(frozen=True, kw_only=True)
class CellDefines:
    """What the build of one cell tells the compiler."""

    by_file: Mapping[str, FileSettings] = field(default_factory=dict)
    otherwise: FileSettings = field(default_factory=FileSettings)
    """The settings of any other file."""
    left_out: frozenset[str] = frozenset()
    """The files that the build does not compile by themselves."""
    is_recorded: bool = False
    lender: Cell | None = None
    """The cell from whose record this one borrows."""

    def of(self, path: str) -> FileSettings | None:
        """Return a file's settings, or None if the cell does not compile it."""
        if path in self.left_out:
            return None
        return self.by_file.get(path, self.otherwise)


def recorded_defines(
    tree: SourceTree, cells: Sequence[Cell], records: Mapping[str, CellRecord]
) -> dict[str, CellDefines]:
    """Return what is known for certain of each cell, which is nothing without a record."""
    defines = {cell.id: CellDefines() for cell in cells}
    recorded = {}
    for cell in cells:
        record = records.get(cell.id)
        if record and not record.outdated_by:
            recorded[cell.id] = read_record(record, tree)
    if not recorded:
        return defines

    of_the_build = macros_of_the_build(tree)
    for files in recorded.values():
        for settings in files.settings.values():
            of_the_build.update(settings.macros)
    # Compilers and toolkits define the names that start with an underscore too.
    absent = {name: UNDEFINED for name in of_the_build if not name.startswith("_")}

    root = tree.files.root.as_posix()
    cells_by_id = {cell.id: cell for cell in cells}
    for cell_id, files in recorded.items():
        if not files.settings:
            continue  # The build went round the shim.
        translated = _translated_macros(cells_by_id[cell_id], tree)
        by_file = {
            path: replace(settings, macros={**absent, **translated, **settings.macros})
            for path, settings in files.settings.items()
        }
        left_out: set[str] = set()
        if files.is_whole:
            left_out = {
                f"{root}/{name}" for name in records[cell_id].project_files
            } - by_file.keys()
        defines[cell_id] = CellDefines(
            by_file=_sharing_equal_settings(by_file),
            otherwise=FileSettings(in_common(list(by_file.values())).macros),
            left_out=frozenset(left_out),
            is_recorded=True,
        )
    return defines


def with_assumptions(
    matrix: Matrix, tree: SourceTree, cells: Sequence[Cell], recorded: Mapping[str, CellDefines]
) -> dict[str, CellDefines]:
    """Fill in the cells that have no record of their own."""
    defines = dict(recorded)
    lenders = [cell for cell in cells if recorded[cell.id].is_recorded]
    if len(lenders) == len(cells):
        return defines

    build_files = BuildFiles(matrix)
    traces = {cell.id: build_files.trace(cell) for cell in cells}
    distinct_traces = set(traces.values())
    left_out_of = functools.cache(lambda trace: files_left_out(tree, trace, distinct_traces))
    for cell in cells:
        if recorded[cell.id].is_recorded:
            continue
        trace = traces[cell.id]
        usual = _usual_macros(cell, tree, trace)
        traced = _traced_macros(trace, distinct_traces)
        left_out = left_out_of(trace)
        logger.debug("The build of %s seems not to compile %s", cell.id, sorted(left_out))
        lender = min(lenders, key=lambda other: distance(cell, other), default=None)
        if lender is None:
            defines[cell.id] = CellDefines(
                otherwise=FileSettings(usual | traced), left_out=left_out
            )
            continue

        loan = _Loan(cell, lender, trace, traces[lender.id], usual, traced)
        lent = recorded[lender.id]
        borrowed = {settings: loan.borrow(settings) for settings in set(lent.by_file.values())}
        if cell.backend == lender.backend and trace.is_whole and trace.sources:
            left_out |= {path for path in lent.left_out if not trace.may_compile(path)}
        defines[cell.id] = CellDefines(
            by_file={path: borrowed[settings] for path, settings in lent.by_file.items()},
            otherwise=loan.borrow(lent.otherwise),
            left_out=left_out,
            lender=lender,
        )
    return defines


def distance(cell: Cell, other: Cell) -> tuple[int, ...]:
    """Return a key by which the cells that are built most like this one sort first."""
    versions = [
        0 if each is None else 100 * each.major + each.minor
        for each in (cell.version, other.version)
    ]
    return (
        cell.backend != other.backend,
        cell.os != other.os,
        cell.lt != other.lt,
        cell.axes != other.axes,
        abs(versions[0] - versions[1]),
        cell.arch != other.arch,
        cell.torch_choice != other.torch_choice,
    )


@dataclass(frozen=True)
class _Loan:
    """One cell's use of another's record."""

    cell: Cell
    lender: Cell
    trace: TracedBuild
    lenders_trace: TracedBuild
    usual: dict[str, Macro]
    traced: dict[str, Macro]

    def borrow(self, settings: FileSettings) -> FileSettings:
        macros = self.usual | self.traced
        for name, macro in settings.macros.items():
            if self._carries_over(name):
                macros[name] = assumed(macro, f"as in {self.lender.id}")
        if self.cell.backend != self.lender.backend:
            return FileSettings(macros)
        return replace(settings, macros=macros)

    def _carries_over(self, name: str) -> bool:
        """Say whether nothing suggests that the two cells differ in a macro."""
        traced = self.trace.macros.get(name)
        if traced != self.lenders_trace.macros.get(name):
            return False
        # What could not be followed in the build files may be a test of an axis or of the version.
        if self.cell.axes != self.lender.axes and not (traced and traced.is_certain):
            return False
        if self.cell.version != self.lender.version and traced and not traced.is_certain:
            return False
        return not any(
            self.cell.keys[key] != self.lender.keys[key] and re.search(pattern, name)
            for key, pattern in _NAMES_BY_KEY.items()
        )


def _traced_macros(trace: TracedBuild, others: Iterable[TracedBuild]) -> dict[str, Macro]:
    """Return the macros that the build files define, and those that they define only elsewhere."""
    macros = {}
    for other in others:
        if trace.is_comparable_with(other):
            for name, traced in other.macros.items():
                if traced.is_certain and not name.startswith("_"):
                    macros[name] = assumed(UNDEFINED, "going by the build files")
    for name, traced in trace.macros.items():
        macros.pop(name, None)
        if traced.is_certain:
            macro = DEFINED if traced.value is None else defined_as(traced.value)
            macros[name] = assumed(macro, f"going by {traced.where.path.name}:{traced.where.line}")
    return macros


def _usual_macros(cell: Cell, tree: SourceTree, trace: TracedBuild) -> dict[str, Macro]:
    """Return the macros that say by custom which back end and compiler a build has."""
    macros = {}
    for backend in backends.every():
        for name in backend.macros.customary_macros:
            is_used = name.startswith("_") or trace.uses_torch or name in tree.words_in_build_files
            if is_used:
                macro = defined_as("1") if backend.name == cell.backend else UNDEFINED
                macros[name] = assumed(macro, "as is usual")

    macros |= _translated_macros(cell, tree)

    # This counts only where the cell leaves the compiler of host files open.
    settings = [
        f"{name}={value}" for name, value in {**cell.settings.env, **cell.settings.cmake}.items()
    ]
    if _CHOOSES_CLANG.search("\n".join(settings)):
        macros["__clang__"] = assumed(defined_as("1"), "going by the matrix")
    elif not _CHOOSES_CLANG.search(tree.text_of_build_files):
        macros["__clang__"] = assumed(UNDEFINED, "if host files go to gcc")
    return macros


def _translated_macros(cell: Cell, tree: SourceTree) -> dict[str, Macro]:
    """Return what CUDA's macros come to where the build translates the sources, as hipify does."""
    if cell.version is None or not re.search(r"(?i)hipify|torch", tree.text_of_build_files):
        return {}
    values = backends.get(cell.backend).macros.translated_macros(cell.version)
    return {
        name: assumed(macro_with_value(value), "after hipify") for name, value in values.items()
    }


def _sharing_equal_settings(by_file: dict[str, FileSettings]) -> dict[str, FileSettings]:
    """Make equal settings one object, since the walk prepares each object once."""
    shared: dict[object, FileSettings] = {}
    for path, settings in by_file.items():
        key = (frozenset(settings.macros.items()), settings.language, settings.forced_includes)
        by_file[path] = shared.setdefault(key, settings)
    return by_file
