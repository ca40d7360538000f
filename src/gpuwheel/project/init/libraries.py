"""Choose the matrix's `libraries`, from what a build includes and links."""

import re
from typing import Any

from gpuwheel.core.package_data import load_table
from gpuwheel.project.init.sources import SourceFacts
from gpuwheel.project.init.tracing.trace import Trace


def used_libraries(backend: str, trace: Trace, sources: SourceFacts) -> list[str]:
    used = []
    for name, row in _libraries_of(backend).items():
        uses = [
            is_certain
            for library, is_certain in trace.linked.items()
            if re.fullmatch(row.get("links", "(?!)"), library)
        ]
        uses += [
            is_certain
            for header, (_, is_certain) in sources.headers.items()
            if re.fullmatch(row.get("headers", "(?!)"), header)
        ]
        if any(uses) or (uses and not row.get("optional")):
            used.append(name)
    return used


def is_toolkit_library(package: str) -> bool:
    """Say whether `libraries` supplies a package that CMake or meson looks for."""
    rows = [row for backend in ("cuda", "rocm") for row in _libraries_of(backend).values()]
    return any(re.fullmatch(row.get("links", "(?!)"), package.lower()) for row in rows)


def _libraries_of(backend: str) -> dict[str, Any]:
    rows: dict[str, Any] = load_table(__package__, "names")["libraries"].get(backend, {})
    return rows
