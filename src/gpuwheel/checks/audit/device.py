"""Audit rules: whether the device code is what was asked for, and serves the promised GPUs."""

from collections.abc import Iterator
from dataclasses import replace

from gpuwheel import backends
from gpuwheel.backends.base.targets import Target, chips_of, sort_targets
from gpuwheel.binaries.facts import Library
from gpuwheel.checks import coverage, kernel_sources, operations
from gpuwheel.checks.artifact_support import ArtifactSupport
from gpuwheel.checks.audit import kernels
from gpuwheel.checks.audit.context import AuditContext
from gpuwheel.checks.coverage import GpuCoverage
from gpuwheel.checks.gaps import Gap, gaps_of
from gpuwheel.checks.toolkit_detection import labelled_toolkit
from gpuwheel.core.findings import Finding, has_errors
from gpuwheel.core.text import comma_list, first_few


def no_device_code(context: AuditContext) -> Iterator[Finding]:
    """Report an artifact that is meant for a GPU and has no code for one."""
    if _has_device_code(context) or not _is_meant_for_gpu(context):
        return
    if context.gpus and all(overall.wrong_host for overall in context.support_by_gpu):
        return  # That is the cause which `gpu_uncovered` gives.
    excuse = _why_no_code_is_needed(context)
    if not excuse:
        yield Finding(
            "error",
            "no-device-code",
            "The artifact is meant for a GPU, and holds no device code. "
            "Check that the build passes the targets to the compiler.",
        )
    elif not context.gpus:  # With GPUs, `not_judged` says this of each.
        message = f"The artifact holds no device code. It may need none, since {excuse}."
        yield Finding("warning", "no-device-code", message)


def _has_device_code(context: AuditContext) -> bool:
    """Say whether there is device code. A vendor's counts only if the project has no library."""
    if context.project_gpu_libraries or context.contents.kernel_files:
        return True
    return bool(context.gpu_libraries) and not context.contents.project_libraries


def _why_no_code_is_needed(context: AuditContext) -> str:
    """Say why the lack of device code may be no fault. A label or a cell excuses less."""
    if context.cell:
        return "" if context.cell.settings.device_code else "the matrix says `device-code = false`"
    contents = context.contents
    labelled = labelled_toolkit(contents)
    if labelled:
        compiles = kernel_sources.compiles_at_run_time(contents, labelled.backend)
        return compiles or kernel_sources.calls_vendor_kernels(contents, labelled.backend)
    if context.gpu_libraries:
        return "it bundles a vendor's library"
    return max((overall.cannot_tell for overall in context.support_by_gpu), default="")


def _is_meant_for_gpu(context: AuditContext) -> bool:
    if context.gpus:
        return True
    promise = context.cell or labelled_toolkit(context.contents)
    return promise is not None and backends.get(promise.backend).has_gpu


def targets_differ(context: AuditContext) -> Iterator[Finding]:
    """Compare the targets that the project's libraries hold with those that the cell asks for."""
    cell = context.cell
    libraries = context.project_gpu_libraries
    if not cell or not libraries or not backends.get(cell.backend).has_gpu:
        return
    holders = _first_holder_of_each_target(libraries)
    held = sort_targets(holders)

    # NVIDIA's device runtime, if it is linked in, has other PTX than the project's objects. So PTX
    # in any one relocatable object shows that the target reached the compiler.
    compiled = set(held)
    for library in libraries:
        for module in library.code.relocatable:
            compiled.update(target for target in module.targets if target.needs_jit)
    missing = [target for target in cell.targets if target not in compiled]
    if missing and not any(library.code.unknown for library in libraries):
        message = (
            f"The build dropped {comma_list(missing)}. It holds {comma_list(held) or 'none'}. "
            "If the project sets its own targets, pass the cell's by its variable, or set "
            "`force-targets = true` under [project]."
        )
        yield Finding("error", "target-missing", message)

    def unrequested(targets: list[Target]) -> str:
        paths = comma_list(dict.fromkeys(holders[target] for target in targets))
        return f"{paths} holds {comma_list(targets)}, which the matrix does not ask for."

    # Extra machine code shows that another list of targets was used. Extra PTX costs only bytes.
    extra = [target for target in held if target not in cell.targets]
    extra_machine_code = [target for target in extra if not target.needs_jit]
    extra_jit_code = [target for target in extra if target.needs_jit]
    if extra_machine_code:
        yield Finding("error", "target-unrequested", unrequested(extra_machine_code))
    if extra_jit_code:
        yield Finding("warning", "target-unrequested", unrequested(extra_jit_code))


def _first_holder_of_each_target(libraries: list[Library]) -> dict[Target, str]:
    """Map each target that has real code to the path of the first library that holds it."""
    holders: dict[Target, str] = {}
    for library in libraries:
        targets = [target for module in library.code.needed_modules for target in module.targets]
        for target in (*targets, *library.code.relinkable):
            holders.setdefault(target, library.path)
    return holders


def gpu_uncovered(context: AuditContext) -> Iterator[Finding]:
    """Report what a promised GPU needs and cannot load, once for each cause."""
    # An artifact with no device code at all is reported once, by `no_device_code`.
    if not context.gpus or has_errors(no_device_code(context)):
        return
    for overall in context.support_by_gpu:
        for gap in gaps_of(overall):
            finding = _gap_finding(gap, overall, is_named=overall.gpu in context.named_gpus)
            lacking = kernels.lacking_in(context, overall.gpu, gap.paths)
            if lacking:
                finding = replace(finding, message=f"{finding.message} It lacks {lacking}.")
            yield finding


def _gap_finding(gap: Gap, overall: ArtifactSupport, *, is_named: bool) -> Finding:
    """Make an error of a gap, or a warning that does not claim a failure."""
    gpu = overall.gpu
    paths = first_few(gap.paths)
    is_one = len(gap.paths) == 1
    if overall.wrong_host:
        message = f"Nothing runs on {gpu}: {gap.reason}."
        return Finding("error", "gpu-uncovered", message, gpus=chips_of([gpu]))
    if gap.is_optional:
        message = (
            f"Some kernels of {paths} seem meant for other GPUs than {gpu}: {gap.reason}. "
            "Whether they are ever called there was not judged."
        )
        return Finding("warning", "gpu-uncovered", message, gpus=chips_of([gpu]))

    firm = gap.firm or is_named
    if not gap.paths:
        subject = "Nothing runs"
    elif not firm:
        subject = f"{paths} may fail"
    elif gap.is_total:
        subject = f"{paths} {'does' if is_one else 'do'} not run"
    else:
        subject = f"{paths} {'runs' if is_one else 'run'} only in part"
    return coverage.gpu_uncovered(gpu, gap.reason, firm=firm, subject=subject)


def operations_missing(context: AuditContext) -> Iterator[Finding]:
    """Report the cell's operations that are compiled out, or compiled for too old a target."""
    if not context.cell:
        return
    for op in context.cell.ops:
        # A kernel need not be exported. Whether it works is for `kernels.operations_dead`.
        symbol = None if kernels.is_kernel(context, op.symbol) else op.symbol
        for reason in operations.why_missing(context.contents, symbol, op.stub):
            yield Finding("error", "op-compiled-out", f"{op.name} is compiled out: {reason}.")
        coverages = (
            GpuCoverage(overall.gpu, overall.newest_image, minimum_driver=None)
            for overall in context.support_by_gpu
        )
        yield from coverage.op_unavailable(op, coverages)


def code_object_stripped(context: AuditContext) -> Iterator[Finding]:
    """Report AMD code objects that `strip` has broken."""
    stripped = [library.path for library in context.contents.libraries if library.stripped]
    if stripped:
        yield Finding(
            "error",
            "code-object-stripped",
            f"{first_few(stripped)}: the symbol or string table is gone, so the runtime "
            "cannot load it. Exempt code objects from stripping.",
        )
