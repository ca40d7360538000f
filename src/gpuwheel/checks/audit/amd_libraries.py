"""The audit rules for AMD's hipBLASLt and rocBLAS.

Each can abort the process on a GPU for which it has no kernel files. `checks.kernel_files` works
out which build of them a library will load.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuwheel.backends.base.targets import Gpu
from gpuwheel.backends.rocm import hipblaslt, rocblas
from gpuwheel.backends.rocm.kernel_supply import HIPBLASLT, ROCBLAS
from gpuwheel.checks.audit.context import AuditContext
from gpuwheel.checks.kernel_files import KernelLibraryLink
from gpuwheel.core.findings import Finding, Severity
from gpuwheel.core.text import comma_list, first_few

logger = logging.getLogger(__name__)


def lt_hard_link(context: AuditContext) -> Iterator[Finding]:
    """Report the GPUs on which a library would load a hipBLASLt that has no kernels for them."""
    found = []
    for link in context.kernel_files.links:
        if link.known == HIPBLASLT:
            path = link.library.path
            findings = hipblaslt.lt_hard_link(path, _gpus_that_load(context, link), link.supply)
            found += [(path, finding) for finding in findings]
    return _once_for_each_cause(found)


def blas_hard_link(context: AuditContext) -> Iterator[Finding]:
    """Report the GPUs on which a library would load a rocBLAS that has no kernels for them."""
    found = []
    for link in context.kernel_files.links:
        if link.known == ROCBLAS:
            path = link.library.path
            gpus = _gpus_that_load(context, link)
            findings = rocblas.blas_hard_link(path, gpus, link.supply, link.through)
            found += [(path, finding) for finding in findings]
    return _once_for_each_cause(found)


def lt_loaded_by_blas(context: AuditContext) -> Iterator[Finding]:
    """Say where a library that links only rocBLAS gets hipBLASLt too, as AMD's rocBLAS links that.

    rocBLAS does not call it on a GPU that it lacks, so this is no error.
    """
    links = context.kernel_files.links
    with_own_link = {link.library.path for link in links if link.known == HIPBLASLT}
    links = [link for link in links if link.loads_lt and link.library.path not in with_own_link]
    if not links:
        return
    fact = (
        "AMD's rocBLAS links hipBLASLt, which is therefore loaded with "
        f"{first_few([link.library.path for link in links])}"
    )
    if context.cell and context.cell.lt == "off":
        yield Finding("warning", "lt-linked-when-off", f"Lt is off, but {fact}.")
        return
    lacking: dict[Gpu, None] = {}
    for link in links:
        supply = context.kernel_files.supply(HIPBLASLT, link.library)
        for gpus in supply.lacking(_gpus_that_load(context, link)).values():
            lacking.update(dict.fromkeys(gpus))
    if lacking:
        message = f"{fact}. rocBLAS must work without its kernels on {comma_list(lacking)}."
        yield Finding("note", "lt-fallback", message)


def _gpus_that_load(context: AuditContext, link: KernelLibraryLink) -> list[Gpu]:
    """Return the GPUs on which this library would be loaded."""
    library = link.library
    logger.debug("%s loads %s", library.path, link.supply.title)
    # A library with no device code of its own is loaded wherever the others run.
    expected = context.expected_gpus([library] if library.code else context.gpu_libraries)
    return [gpu for gpu in expected if not context.gpus or link.is_loaded_on(gpu)]


def _once_for_each_cause(found: Iterable[tuple[str, Finding]]) -> Iterator[Finding]:
    """Join the findings of libraries, given by their paths, that fail on the same GPUs."""
    by_cause: dict[tuple[Severity, tuple[str, ...]], list[tuple[str, Finding]]] = {}
    for path, finding in found:
        by_cause.setdefault((finding.severity, finding.gpus), []).append((path, finding))
    for (_, finding), *others in by_cause.values():
        if others:
            paths = first_few([path for path, _ in others])
            yield replace(finding, message=f"{finding.message} The same holds for {paths}.")
        else:
            yield finding
