"""Describe the regions that differ between cells, for people and as JSON."""

from collections import defaultdict

from gpuwheel.core.text import comma_list
from gpuwheel.guards.results import GuardedRegion, RegionInCell


def reasons_of(region: GuardedRegion) -> dict[str, list[str]]:
    """Return the ids of the cells in which a region is not simply on, by the reason."""
    cell_ids_by_reason: dict[str, list[str]] = defaultdict(list)
    for cell_id, in_cell in region.cells().items():
        if in_cell.status != "on":
            status = f"off for {comma_list(in_cell.off_for)}" if in_cell.off_for else in_cell.status
            distinct_terms = dict.fromkeys(str(term) for term in in_cell.terms())
            cell_ids_by_reason[f"{status}: {'; '.join(distinct_terms)}"].append(cell_id)
    return cell_ids_by_reason


def region_json(region: GuardedRegion) -> dict[str, object]:
    branch = region.branch
    return {
        "path": str(branch.path),
        "line": branch.line,
        "end": branch.end,
        "directive": branch.directive,
        "cells": {cell_id: _cell_json(in_cell) for cell_id, in_cell in region.cells().items()},
    }


def _cell_json(in_cell: RegionInCell) -> dict[str, object]:
    return {
        "state": in_cell.status,
        "off_for": [str(target) for target in in_cell.off_for],
        "terms": [term.as_json() for term in in_cell.terms()],
    }
