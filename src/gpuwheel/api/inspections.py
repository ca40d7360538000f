"""Turn what the readers found into the public `Inspection`, which holds only plain values.

`inspect --json` and `audit --json` are made from the same result, so they cannot disagree with it.
"""

from collections.abc import Iterable, Sequence

from gpuwheel.api.results import DetectedToolkit, InspectedLibrary, Inspection
from gpuwheel.backends.base.targets import Gpu
from gpuwheel.binaries.facts import ArtifactContents, Library
from gpuwheel.checks.artifact_support import ArtifactSupport, artifact_support, gpu_libraries
from gpuwheel.checks.library_support import is_for_vendor_of, library_support, minimum_runtime
from gpuwheel.checks.toolkit_detection import detected_toolkit


def inspection_of(
    contents: ArtifactContents, gpus: Sequence[Gpu], *, kernels: bool = False
) -> Inspection:
    """Describe an artifact, and how it runs on each of these GPUs.

    With `kernels`, describe those too, if the artifact was read with them.
    """
    kernel_report = None
    if kernels and contents.has_read_kernels:
        from gpuwheel.api.kernel_reports import kernel_report_of  # A plain `inspect` is quicker.

        kernel_report = kernel_report_of(contents, gpus)
    with_code = gpu_libraries(contents)
    supports = {str(gpu.chip): artifact_support(contents, with_code, gpu) for gpu in gpus}
    return Inspection(
        path=contents.path,
        kind=contents.kind,
        sha256=contents.sha256,
        size=contents.size,
        glibc=_text(contents.glibc),
        stamp=contents.stamp,
        kernel_files={name: _texts(targets) for name, targets in contents.kernel_files.items()},
        runs_on={chip: support.runs for chip, support in supports.items()},
        drivers={chip: _text(support.minimum_driver) for chip, support in supports.items()},
        libraries=tuple(
            _inspected_library(library, supports.values()) for library in contents.libraries
        ),
        unread=tuple(file.path for file in contents.unread),
        kernels=kernel_report,
        aborts_on={
            chip: "certain" if support.aborts else "possible"
            for chip, support in supports.items()
            if support.missing_kernels
        },
    )


def _inspected_library(library: Library, overalls: Iterable[ArtifactSupport]) -> InspectedLibrary:
    runs_on: dict[str, str] = {}
    drivers = {}
    why: dict[str, str] = {}
    for overall in overalls:
        gpu = overall.gpu
        chip = str(gpu.chip)
        for missing in overall.missing_kernels:
            if library.path in missing.paths:
                why.setdefault(chip, missing.reason)
        if not is_for_vendor_of(library, gpu):
            continue
        support = library_support(library, gpu)
        runs_on[chip] = support.runs
        drivers[chip] = _text(support.minimum_driver)
        if not support.runs_fully:
            why[chip] = support.explain_failure()

    code = library.code
    return InspectedLibrary(
        path=library.path,
        format=library.format,
        machine=library.machine,
        size=library.size,
        toolkit=_toolkit_of(library),
        soname=library.soname,
        needed=library.needed,
        delayed=library.delayed,
        runpaths=library.runpaths,
        symbol_versions=dict(library.symbol_versions),
        glibc=_text(library.glibc),
        targets=_texts(code.targets),
        relinkable=_texts(code.relinkable),
        bytes_per_target={str(target): size for target, size in code.bytes_per_target().items()},
        modules=len(code.needed_modules),
        unknown=code.unknown,
        runs_on=runs_on,
        drivers=drivers,
        why=why,
        runtime=_text(minimum_runtime(library)),
    )


def _toolkit_of(library: Library) -> DetectedToolkit | None:
    toolkit = detected_toolkit(library)
    if toolkit is None:
        return None
    return DetectedToolkit(backend=toolkit.backend, version=_text(toolkit.version))


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _texts(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(str(value) for value in values)
