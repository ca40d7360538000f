"""Find a matrix file and load it, as the `Matrix` that every command works from."""

import functools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from gpuwheel.backends.parsing import parse_gpus
from gpuwheel.core.errors import InputError, Location, did_you_mean
from gpuwheel.core.files import digest_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import counted
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.ci_table import CiTable
from gpuwheel.matrix.document import Document
from gpuwheel.matrix.expand import expand
from gpuwheel.matrix.externals import BLOCK_KEY, External, expand_externals
from gpuwheel.matrix.index_table import IndexTable
from gpuwheel.matrix.matchers import GPU_KEY
from gpuwheel.matrix.publishing_table import PublishingTable
from gpuwheel.matrix.recipe_table import Recipe
from gpuwheel.matrix.schema import BundleTable, Hardware, Waiver
from gpuwheel.matrix.validation import validate

logger = logging.getLogger(__name__)

DEFAULT_PATHS = (Path("matrix/release.toml"), Path("gpuwheel.toml"))
"""Where a matrix is looked for, in this order, unless one is named."""

_MOST_IDS_SUGGESTED = 200


@dataclass(frozen=True)
class Matrix:
    """A matrix file, read and expanded."""

    path: Path
    digest: str
    """A digest of everything that the file says. Comments and layout do not change it."""
    cells: tuple[Cell, ...]
    waivers: tuple[Waiver, ...]
    hardware: tuple[tuple[str, Hardware], ...]
    """The [hardware] tables, each with the name of its processor, as in sm_90 or cpu."""
    recipe: Recipe
    bundle: BundleTable | None
    ci: CiTable
    has_ci_table: bool
    """Whether the file has [ci], which may be empty."""
    index: IndexTable
    publishing: PublishingTable
    findings: tuple[Finding, ...]
    """Warnings and notes about the file as a whole. No waiver has been applied to them."""
    externals: tuple[External, ...] = ()
    """The jobs of the [[external]] blocks, which give the wheels that gpuwheel does not build."""

    @property
    def lock_path(self) -> Path:
        return self.path.with_suffix(".lock")

    def select(self, patterns: Sequence[str]) -> tuple[Cell, ...]:
        """Return the cells whose id matches any glob pattern, or all if there are no patterns."""
        for pattern in patterns:
            cells, externals = self.select_with_externals([pattern])
            if not cells:
                raise InputError(
                    f"'{pattern}' matches no cell, but only the external {externals[0].id}",
                    tip="`plan`, `build`, `audit`, `gate`, `report` and `index` take externals.",
                )
        return self.select_with_externals(patterns)[0]

    def select_with_externals(
        self, patterns: Sequence[str]
    ) -> tuple[tuple[Cell, ...], tuple[External, ...]]:
        """Return the cells and the externals that match any pattern, or all if there are none.

        An external also goes by the id of its block. One of the two results may be empty.
        """
        if not patterns:
            return self.cells, self.externals
        names = [(cell.id, cell.id) for cell in self.cells]
        for external in self.externals:
            names += [(external.id, external.id), (external.keys[BLOCK_KEY], external.id)]
        selected: set[str] = set()
        for pattern in patterns:
            matching = [found for name, found in names if fnmatchcase(name, pattern.lower())]
            if not matching:
                known = dict.fromkeys(name for name, _ in names[:_MOST_IDS_SUGGESTED])
                raise InputError(f"'{pattern}' matches no cell", tip=did_you_mean(pattern, known))
            selected.update(matching)
        return (
            tuple(cell for cell in self.cells if cell.id in selected),
            tuple(external for external in self.externals if external.id in selected),
        )

    def waive(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return the findings, with each waived one turned into a note that carries the reason.

        This is the only place where waivers are applied. Applying them twice changes nothing.
        """
        return [self._apply_waivers(finding) for finding in findings]

    def _apply_waivers(self, finding: Finding) -> Finding:
        waivers = [waiver for waiver in self.waivers if waiver.code == finding.code]
        if not waivers or not finding.waivable:
            return finding

        # A finding about no cell has no keys, so only a waiver with no `match` covers it. A cell
        # that the matrix no longer has, as `diff` may meet, can still be named by its id.
        cell_id = finding.cell or ""
        keys = self._keys_by_id.get(cell_id, {"id": cell_id})
        reasons = []
        # Each GPU of the finding needs a waiver. A waiver that names no GPU covers them all.
        for gpu in finding.gpus or ("",):
            covering = [each for each in waivers if each.match.matches(keys | {GPU_KEY: gpu})]
            if not covering:
                return finding
            reasons.append(covering[0].reason)
        reason = "; ".join(dict.fromkeys(reasons))
        logger.debug("Waiving %s in %s: %s", finding.code, finding.cell or "the matrix", reason)
        return replace(finding, severity="note", waived=reason)

    @functools.cached_property
    def _keys_by_id(self) -> dict[str, dict[str, str]]:
        """The keys of everything that a finding can be about: each cell, bundle and external."""
        keys_by_id = {external.id: dict(external.keys) for external in self.externals}
        for cell in self.cells:
            for keys in (cell.keys, cell.bundle_keys):
                keys_by_id[keys["id"]] = keys
        return keys_by_id

    def hardware_for(self, cell: Cell) -> list[tuple[str, Hardware]]:
        """Return the entries of `hardware` on which this cell may run."""
        return [
            (processor, hardware)
            for processor, hardware in self.hardware
            if hardware.match.matches(cell.keys)
        ]

    def source_dir(self, cell: Cell) -> Path:
        """Return the directory of the cell's sources, which need not be a Python project."""
        matrix_directory = self.path.resolve().parent
        if cell.settings.path is not None:
            directory = (matrix_directory / cell.settings.path.replace("\\", "/")).resolve()
            if not directory.is_dir():
                raise self._no_project_error(f"project.path: {directory} is not a directory")
            return directory

        kinds_of_project = [is_python_project, is_cmake_project]
        if cell.settings.artifact == "archive":
            kinds_of_project = [is_cmake_project]
        for is_project in kinds_of_project:
            for directory in (matrix_directory, *matrix_directory.parents):
                if is_project(directory):
                    return directory
        return matrix_directory

    def source_root(self, cell: Cell) -> Path:
        """Return the directory that is copied for a build: the project's, or one above it."""
        project = self.source_dir(cell)
        if cell.settings.source_root is None:
            return project
        root = (self.path.resolve().parent / cell.settings.source_root.replace("\\", "/")).resolve()
        if not project.is_relative_to(root):
            raise InputError(
                f"project.source-root: {root} does not contain the project, which is in {project}",
                tip="Write it relative to the matrix, as `path` is.",
                where=Location(self.path),
            )
        return root

    def builds_archive(self, cell: Cell) -> bool:
        """Say whether the cell gives an archive of CMake's install tree, in place of a wheel."""
        if cell.settings.artifact:
            return cell.settings.artifact == "archive"
        directory = self.source_dir(cell)
        return is_cmake_project(directory) and not is_python_project(directory)

    def project_dir(self, cell: Cell) -> Path:
        """Return the directory of the cell's sources, which must be a project that can be built."""
        directory = self.source_dir(cell)
        match cell.settings.artifact:
            case "archive":
                is_project = is_cmake_project(directory)
                problem = f"{directory} holds no CMakeLists.txt"
            case "wheel":
                is_project = is_python_project(directory)
                problem = f"{directory} holds no pyproject.toml or setup.py"
            case _:
                is_project = is_python_project(directory) or is_cmake_project(directory)
                problem = f"{directory} holds no pyproject.toml or setup.py, and no CMakeLists.txt"
        if is_project:
            return directory
        if not cell.settings.path:
            problem += ", nor does any directory above it"
        raise self._no_project_error(problem)

    def _no_project_error(self, problem: str) -> InputError:
        tip = "Set `path` under [project], relative to the matrix."
        return InputError(problem, tip=tip, where=Location(self.path))


def is_python_project(directory: Path) -> bool:
    return (directory / "pyproject.toml").is_file() or (directory / "setup.py").is_file()


def is_cmake_project(directory: Path) -> bool:
    return (directory / "CMakeLists.txt").is_file()


def find_matrix(directory: Path = Path()) -> Path | None:
    """Return the matrix that commands use when they run in this directory without -m."""
    for name in DEFAULT_PATHS:
        if (directory / name).is_file():
            return directory / name
    return None


def load_matrix(path: Path | None) -> Matrix:
    """Read, validate and expand a matrix. With no path, look in the current directory.

    Raise InputError, with the line, for the first mistake in the file.
    """
    path = path or find_matrix()
    if path is None:
        raise InputError(
            f"there is no {' or '.join(map(str, DEFAULT_PATHS))} here",
            tip="Write one with `gpuwheel init`, or name it with -m.",
        )
    document = Document.read(path)
    file = validate(document)
    hardware = tuple(
        (_processor_name(name, document), table) for name, table in file.hardware.items()
    )
    expanded = expand(document, file)
    logger.debug("Read the matrix %s, which has %s", path, counted(len(expanded.cells), "cell"))
    taken_ids = {name for cell in expanded.cells for name in (cell.id, cell.bundle_keys["id"])}
    return Matrix(
        path=path,
        digest=digest_of(repr(document.data)),
        cells=expanded.cells,
        waivers=tuple(file.waive),
        hardware=hardware,
        recipe=file.recipe,
        bundle=file.bundle,
        ci=file.ci,
        has_ci_table="ci" in file.model_fields_set,
        index=file.index,
        publishing=file.publishing,
        findings=expanded.findings,
        externals=expand_externals(document, file.external, file.exclude, taken_ids),
    )


def _processor_name(name: str, document: Document) -> str:
    """Return the processor that a [hardware.<name>] table is about: sm_90 for H100."""
    if name.strip().lower() == "cpu":
        return "cpu"
    where = document.locate("hardware", name)
    try:
        gpus = parse_gpus(name)
    except InputError as error:
        error.where = where
        raise
    if len(gpus) != 1:
        tip = "Name it like H100, sm_90 or gfx942."
        raise InputError(f"'{name}' is not one GPU", tip=tip, where=where)
    return gpus[0].chip.chip_name
