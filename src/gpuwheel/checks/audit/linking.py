"""Audit rules: what the libraries link, what is bundled with them, and where they search."""

import re
from collections.abc import Iterator

from gpuwheel import backends
from gpuwheel.backends import compatibility
from gpuwheel.backends.base.backend import Backend
from gpuwheel.backends.base.libraries import KernelFileLibrary
from gpuwheel.backends.base.targets import Gpu, chips_of
from gpuwheel.binaries.facts import Library
from gpuwheel.checks.audit.context import AuditContext
from gpuwheel.checks.loading.run import FILE_RULES, check_loading
from gpuwheel.checks.toolkit_detection import (
    ToolkitId,
    detected_toolkit,
    toolkit_of_needed_library,
    wheel_label,
)
from gpuwheel.core.findings import Finding, Severity
from gpuwheel.core.library_names import LibraryName
from gpuwheel.core.text import comma_list, first_few

_WITH_UNREAD_REQUIREMENTS = ("conda", "archive")
_RELATIVE_TO_ORIGIN = re.compile(r"\$\{?ORIGIN\b")


def loading(context: AuditContext) -> Iterator[Finding]:
    """Report whatever would keep a library from loading."""
    # An archive of gpuwheel's own is meant to need only the system, the driver and the toolkit.
    if context.contents.kind not in _WITH_UNREAD_REQUIREMENTS or context.contents.stamp:
        yield from check_loading(context.loader)
        return
    for rule in FILE_RULES:
        yield from rule(context.loader)
    paths = [library.path for library in context.contents.host_libraries if library.needed]
    if paths:
        message = (
            f"The dependencies of {first_few(paths)} were not judged, since gpuwheel does not "
            "know what is installed beside a conda package or a tar archive."
        )
        yield Finding("warning", "not-judged", message)


def toolkit_mismatch(context: AuditContext) -> Iterator[Finding]:
    """Report libraries that were built with another toolkit than their cell or their label says."""
    loose_files = [library for library in context.gpu_libraries if not library.is_host_library]
    faults_by_cause: dict[tuple[Severity, ToolkitId], list[tuple[str, str]]] = {}
    for library in [*context.contents.project_libraries, *loose_files]:
        promised = context.toolkit_promised_for(library)
        if promised:
            for severity, fault in _compare_toolkits(library, promised):
                faults_by_cause.setdefault((severity, promised), []).append((library.path, fault))

    for (severity, promised), faults in faults_by_cause.items():
        path, fault = faults[0]
        message = f"{path} is labelled for {promised}, but {fault}."
        others = [other for other, _ in faults[1:]]
        if others:
            message += f" The label does not fit {first_few(others)} either."
        yield Finding(severity, "toolkit-mismatch", message)


def _compare_toolkits(library: Library, promised: ToolkitId) -> Iterator[tuple[Severity, str]]:
    """Take another vendor or major version for an error, and another minor one for a warning."""
    toolkits_by_sign: dict[str, ToolkitId] = {}
    for needed in library.needed:
        linked = toolkit_of_needed_library(needed)
        if linked:
            toolkits_by_sign[f"links {needed}"] = linked
    detected = detected_toolkit(library)
    if detected and library.code.backends:
        toolkits_by_sign["holds device code"] = detected

    contradictions = []
    other_minors = []
    for sign, toolkit in toolkits_by_sign.items():
        if toolkit.differs_from(promised.major_only()):
            contradictions.append(f"{sign} of {toolkit}")
        elif toolkit.differs_from(promised):
            other_minors.append(toolkit)

    if contradictions:
        yield "error", first_few(contradictions)
    elif other_minors:
        yield "warning", f"was compiled by {other_minors[0]}"


def lt_linked_when_off(context: AuditContext) -> Iterator[Finding]:
    """Report a library that links an Lt library although its cell or its label turns Lt off."""
    if context.cell:
        is_off = context.cell.lt == "off"
    else:
        is_off = "nolt" in wheel_label(context.contents).split(".")
    if not is_off:
        return
    lt_stems = {stem for backend in backends.for_gpus() for stem in backend.libraries.lt_stems}
    paths_by_name: dict[str, list[str]] = {}
    for library in context.contents.project_libraries:
        for name in library.needed:
            if LibraryName.of(name).stem in lt_stems:
                paths_by_name.setdefault(name, []).append(library.path)
    for name, paths in paths_by_name.items():
        verb = "links" if len(paths) == 1 else "link"
        yield Finding(
            "error", "lt-linked-when-off", f"Lt is off, but {first_few(paths)} {verb} {name}."
        )


def kernel_data_missing(context: AuditContext) -> Iterator[Finding]:
    """Report a bundled library, such as rocBLAS, whose kernel files were left behind."""
    if context.contents.kind == "file":
        return
    for backend in backends.for_gpus():
        for known in backend.libraries.kernel_file_libraries:
            bundled = _find_by_stem(context.contents.host_libraries, known.stem)
            if bundled:
                yield from _check_kernel_files(context, backend, known, bundled)


def _find_by_stem(libraries: list[Library], stem: str) -> Library | None:
    for library in libraries:
        if LibraryName.of(library.soname or library.name).stem == stem:
            return library
    return None


def _check_kernel_files(
    context: AuditContext, backend: Backend, known: KernelFileLibrary, bundled: Library
) -> Iterator[Finding]:
    file_targets = context.contents.kernel_files.get(known.stem, ())
    fixable = []
    never_supported = []
    for gpu in context.expected_gpus(context.project_gpu_libraries):
        if gpu.backend != backend.name or compatibility.choose_image(gpu.chip, file_targets).image:
            continue
        if backend.libraries.never_has_kernels(known, gpu.chip):
            never_supported.append(gpu)
        else:
            fixable.append(gpu)

    def finding(severity: Severity, what_is_missing: str, gpus: list[Gpu]) -> Finding:
        message = f"{bundled.path} is bundled without {what_is_missing}"
        return Finding(severity, "kernel-data-missing", message, gpus=chips_of(gpus))

    if fixable:
        yield finding(
            "error",
            f"its kernel files for {comma_list(fixable)}. Add them under {known.directory}.",
            fixable,
        )
    if never_supported:
        yield finding(
            "warning",
            f"kernel files for {comma_list(never_supported)}. "
            f"No {known.title} has any, so avoid it there.",
            never_supported,
        )
    # A distro may put the files into another package, but a wheel has to bring them along.
    if not (fixable or never_supported or file_targets) and context.contents.kind == "wheel":
        yield finding("warning", f"any kernel file in {known.directory}.", [])


def driver_bundled(context: AuditContext) -> Iterator[Finding]:
    """Report a copy of the GPU driver's own libraries, which repair tools tend to pull in."""
    if context.contents.kind == "file":
        return
    for backend in backends.for_gpus():
        paths = []
        for library in context.contents.host_libraries:
            names = [library.name, library.soname or ""]
            if any(backend.libraries.is_driver_library(name) for name in names):
                paths.append(library.path)
        if paths:
            yield Finding(
                "error",
                "driver-bundled",
                f"{first_few(paths)}: a part of the {backend.vendor} driver works only with the "
                "kernel module of its own version. Exclude it when repairing.",
            )


def runpath_leak(context: AuditContext) -> Iterator[Finding]:
    """Report RPATH and RUNPATH entries that name directories of the machine that built them."""
    with_stubs: dict[str, list[str]] = {}
    with_fixed: dict[str, list[str]] = {}
    for library in context.contents.host_libraries:
        for entry in library.runpaths:
            if _is_stubs_directory(entry):
                with_stubs.setdefault(library.path, []).append(entry)
            elif not _RELATIVE_TO_ORIGIN.match(entry):
                with_fixed.setdefault(library.path, []).append(entry or "the current directory")

    if with_stubs:
        message = f"{_describe_entries(with_stubs)}, whose stubs hide the real libraries."
        yield Finding("error", "runpath-leak", message)
    if with_fixed:
        # Other projects' wheels often carry such entries harmlessly, so those get only a warning.
        is_ours = bool(context.cell or context.contents.stamp)
        message = f"{_describe_entries(with_fixed)}. Make it relative to $ORIGIN."
        yield Finding("error" if is_ours else "warning", "runpath-leak", message)


def _describe_entries(entries_by_path: dict[str, list[str]]) -> str:
    entries = dict.fromkeys(entry for listed in entries_by_path.values() for entry in listed)
    paths = first_few(list(entries_by_path))
    return f"The RPATH or RUNPATH of {paths} has {first_few(list(entries))}"


def _is_stubs_directory(entry: str) -> bool:
    return "stubs" in entry.split("/")
