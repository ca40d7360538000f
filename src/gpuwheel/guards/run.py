"""Choose the files to evaluate for each cell, evaluate them, and collect the findings."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import counted
from gpuwheel.guards.results import GuardedRegion, GuardResults
from gpuwheel.guards.rules import check_guards
from gpuwheel.guards.tree import SourceTree, language_of
from gpuwheel.guards.walk import walk_sources
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.listing import list_project

logger = logging.getLogger(__name__)

_VENDORED_DIRECTORIES = {
    "third_party",
    "third-party",
    "thirdparty",
    "3rdparty",
    "extern",
    "external",
    "vendor",
}


@dataclass(frozen=True)
class GuardReport:
    """What `guards` found for some cells."""

    findings: list[Finding]
    """The findings, with the matrix's waivers applied."""
    results: list[GuardResults]
    """The details for each project. There are several if overrides give cells different paths."""

    @property
    def file_count(self) -> int:
        """The number of source files and headers that were read."""
        paths: set[Path] = set()
        for results in self.results:
            paths.update(source.path for source in results.walk.compiled)
        return len(paths)

    def regions(self) -> list[GuardedRegion]:
        """Return the regions that differ between cells or targets or are undecided, by line."""
        regions: list[GuardedRegion] = []
        for results in self.results:
            regions += results.regions()
        return sorted(regions, key=lambda region: (region.branch.path, region.branch.line))


def guard(matrix: Matrix, cells: Iterable[Cell], paths: Sequence[Path] = ()) -> GuardReport:
    """Evaluate the preprocessor conditions of the cells' sources.

    With `paths`, only those files and directories are evaluated, and the rest of the project only
    supplies the headers that they include.
    """
    for path in paths:
        if not path.exists():
            raise InputError("there is no such file or directory", where=Location(path))

    cells_by_project: dict[Path, list[Cell]] = defaultdict(list)
    for cell in cells:
        cells_by_project[matrix.source_root(cell)].append(cell)

    findings = []
    all_results = []
    for project, project_cells in cells_by_project.items():
        results = _evaluate_project(project, project_cells, paths)
        distinct_findings = dict.fromkeys(check_guards(results, project_cells))
        findings += matrix.waive(distinct_findings)
        all_results.append(results)
    return GuardReport(findings, all_results)


def _evaluate_project(project: Path, cells: list[Cell], paths: Sequence[Path]) -> GuardResults:
    roots = {path.resolve() for path in paths} or {project}
    all_files: list[Path] = []
    sources: set[Path] = set()
    for root in roots | {project}:
        files = _files_under(root)
        all_files += files
        if root in roots:
            sources.update(_own_sources(root, files))

    logger.debug(
        "Evaluating the guards of %s of %s for %s",
        counted(len(sources), "file"),
        project,
        counted(len(cells), "cell"),
    )
    return GuardResults(walk_sources(SourceTree(all_files), sources, cells))


def _files_under(root: Path) -> list[Path]:
    """Return a directory's files that are not ignored, or the one file that `root` is."""
    if not root.is_dir():
        return [root]
    paths = [root / name for name in list_project(root).files]
    return [path for path in paths if path.is_file()]


def _own_sources(root: Path, files: list[Path]) -> list[Path]:
    """Return the source files that are neither vendored nor in a submodule.

    Other people's code is evaluated only as far as the project's own includes it.
    """
    sources = {file: file.relative_to(root) for file in files if language_of(file.suffix)}
    directories: set[Path] = set()
    for relative in sources.values():
        directories.update(parent for parent in relative.parents if parent.name)

    skipped = set()
    for directory in sorted(directories):
        if directory.name.lower() in _VENDORED_DIRECTORIES or (root / directory / ".git").exists():
            logger.debug("Reading %s only as far as the project includes it", root / directory)
            skipped.add(directory)
    return [file for file, relative in sources.items() if skipped.isdisjoint(relative.parents)]
