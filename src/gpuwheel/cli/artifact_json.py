"""Describe an artifact for the JSON of `inspect` and `audit`.

The JSON has the fields of the public API's `Inspection`, under the same names and in their order.
"""

from collections.abc import Sequence
from typing import Any

from gpuwheel.api.inspections import inspection_of
from gpuwheel.api.results import KernelReport
from gpuwheel.backends.base.targets import Gpu
from gpuwheel.binaries.facts import ArtifactContents


def describe(
    contents: ArtifactContents, gpus: Sequence[Gpu], *, exports: bool = False, kernels: bool = False
) -> dict[str, object]:
    """Describe an artifact and how it runs on these GPUs, with `exports` for each library too."""
    inspection = inspection_of(contents, gpus, kernels=kernels)
    libraries = []
    for inspected, library in zip(inspection.libraries, contents.libraries, strict=True):
        described = _fields_of(inspected)
        if inspected.toolkit:
            described["toolkit"] = _fields_of(inspected.toolkit)
        if exports:
            described["exports"] = sorted(library.exports)
        libraries.append(described)
    document = _fields_of(inspection) | {"path": str(inspection.path), "libraries": libraries}
    if inspection.kernels:
        document["kernels"] = describe_kernels(inspection.kernels)
    return document


def describe_kernels(report: KernelReport) -> dict[str, object]:
    """Describe an artifact's kernels. Their findings belong among the command's."""
    return {
        "counts": report.counts,
        "lost": [_fields_of(lost) for lost in report.lost],
        "kernels": [_fields_of(kernel) for kernel in report.kernels],
    }


def _fields_of(result: object) -> dict[str, Any]:
    """Return a dataclass's fields. Unlike `dataclasses.asdict`, this does not copy every value."""
    return dict(vars(result))
