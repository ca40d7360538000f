"""Choose the matrix's `libraries`, from what a build includes and links."""

from gpuwheel import backends
from gpuwheel.project.init.sources import SourceFacts
from gpuwheel.project.init.tracing.trace import Trace


def used_libraries(backend: str, trace: Trace, sources: SourceFacts) -> list[str]:
    """List the libraries in use. An optional one counts only where the build is sure to use it."""
    used = []
    for name, signs in backends.get(backend).toolkit.library_signs().items():
        uses = [
            is_certain
            for library, is_certain in trace.linked.items()
            if signs.is_linked_as(library)
        ]
        uses += [
            is_certain
            for header, (_, is_certain) in sources.headers.items()
            if signs.has_header(header)
        ]
        if any(uses) or (uses and not signs.optional):
            used.append(name)
    return used


def is_toolkit_library(package: str) -> bool:
    """Say whether `libraries` supplies a package that CMake or meson looks for."""
    return any(
        signs.is_linked_as(package)
        for backend in backends.every()
        for signs in backend.toolkit.library_signs().values()
    )
