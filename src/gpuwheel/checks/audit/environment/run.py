"""Audit each package of an installed environment that has compiled code."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuwheel.backends.base.targets import Gpu
from gpuwheel.binaries.facts import ArtifactContents
from gpuwheel.checks.artifact_support import gpu_libraries
from gpuwheel.checks.audit import amd_libraries, device, drivers, kernels, linking, unjudged
from gpuwheel.checks.audit.context import AuditContext
from gpuwheel.checks.audit.environment import clashes, loading, remedies
from gpuwheel.checks.audit.environment.installation import InstalledEnvironment
from gpuwheel.checks.audit.environment.installed_kernel_files import (
    surroundings_of,
    with_others_kernel_files,
)
from gpuwheel.checks.audit.environment.installed_model import InstalledModel
from gpuwheel.checks.audit.environment.layout import EnvironmentLayout
from gpuwheel.checks.audit.environment.packages import InstalledPackage, with_installed_kernels
from gpuwheel.checks.loading.rules import libraries, machine, python_abi, vendors
from gpuwheel.checks.loading.suppliers import TORCH
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding, has_errors
from gpuwheel.core.text import comma_list, first_few
from gpuwheel.core.versions import Version

EnvironmentRule = Callable[[InstalledModel], Iterable[Finding]]

_INSTALLATION_RULES: tuple[EnvironmentRule, ...] = (
    clashes.files_overwritten,
    loading.files_damaged,
    loading.library_missing,
    loading.symbol_missing,
    clashes.soname_shared,
)
"""The rules whose findings say which install mends the fault."""

_WHEEL_RULES: tuple[EnvironmentRule, ...] = (
    libraries.library_misplaced,
    machine.stack_executable,
    machine.static_tls_too_large,
    machine.segment_misaligned,
    machine.cpu_level_too_high,
    python_abi.module_for_other_python,
    python_abi.symbol_not_in_python,
    python_abi.init_function_missing,
    vendors.driver_function_too_new,
    vendors.vendor_library_partial,
)
"""The faults of a wheel itself. Their warnings are for its maintainer, and so are left out."""

_GPU_RULES = (
    device.gpu_uncovered,
    drivers.driver_too_old,
    kernels.kernels_lost,
    unjudged.format_unknown,
)
"""The rules for a package that has device code."""

_KERNEL_FILE_RULES = (
    amd_libraries.lt_hard_link,
    amd_libraries.blas_hard_link,
    linking.kernel_data_missing,
)
"""The rules for the vendor's libraries that a package loads, whether it has device code or not."""


@dataclass(frozen=True)
class AuditedPackage:
    contents: ArtifactContents
    findings: list[Finding]
    is_for_gpu: bool = False


def audit_environment(
    layout: EnvironmentLayout,
    gpus: Sequence[Gpu],
    driver: Version | None,
    *,
    judge_kernels: bool = False,
) -> list[AuditedPackage]:
    """Judge the packages, and return those that fail first. Pure Python ones are left out."""
    installation = InstalledEnvironment(layout)
    models = [
        InstalledModel(package, installation, driver)
        for package in installation.packages
        if package.contents.libraries or package.damaged or not package.is_listed
    ]
    if not models:
        raise InputError(
            "no package in the environment has a compiled library, so there is nothing to audit",
            where=Location(layout.site_packages),
        )

    load_findings = {model: list(_load_findings(model)) for model in models}
    broken = [model.package for model in models if has_errors(load_findings[model])]
    gpu_findings = {model: _gpu_findings(model, gpus, driver, judge_kernels) for model in models}
    followers = _vendor_packages_that_fail_alike(gpu_findings)

    audited = []
    for model in models:
        findings = load_findings[model]
        if not has_errors(findings):
            findings = [*_broken_dependencies(model, broken), *findings]
        if model in followers and not findings:
            continue
        findings += gpu_findings[model]
        required = [other.package.name for other, leader in followers.items() if leader is model]
        if required:
            message = f"The same goes for {first_few(required)}, which another build will replace."
            findings.append(Finding("note", "gpu-uncovered", message))
        located = [_about(model.package, finding) for finding in findings]
        audited.append(AuditedPackage(model.contents, located, bool(gpu_libraries(model.contents))))

    audited.sort(key=lambda each: (not has_errors(each.findings), not each.is_for_gpu))
    if (gpus or driver) and not any(each.is_for_gpu or each.findings for each in audited):
        message = "No package has device code, so nothing was judged against the GPU or driver."
        where = Location(layout.site_packages)
        audited[0].findings.append(Finding("warning", "not-judged", message, where=where))
    return audited


def _vendor_packages_that_fail_alike(
    findings: Mapping[InstalledModel, list[Finding]],
) -> dict[InstalledModel, InstalledModel]:
    """Map each vendor's package that fails on the GPU to a project that requires it and does too.

    Users choose the project's build, and that chooses a dozen of the vendor's packages.
    """
    failing = [model for model in findings if has_errors(findings[model])]
    followers: dict[InstalledModel, InstalledModel] = {}
    for leader in failing:
        if not _is_of_vendor(leader):
            required = {need.name for need in leader.installation.needs_of(leader.package)}
            for model in failing:
                if _is_of_vendor(model) and model.package.name in required:
                    followers.setdefault(model, leader)
    return followers


def _is_of_vendor(model: InstalledModel) -> bool:
    with_code = [library for library in model.libraries if library.code]
    return any(library.is_vendor_library for library in with_code) and all(
        library.is_vendor_library or not model.is_essential(library) for library in with_code
    )


def _load_findings(model: InstalledModel) -> Iterator[Finding]:
    if not model.package.is_listed:
        message = "Its files were not read, since it is an editable install or has no RECORD."
        yield Finding("warning", "not-judged", message)
    for rule in _WHEEL_RULES:
        for finding in rule(model):
            if finding.severity == "error":
                message = f"{finding.message} That is for its maintainers, so try another release."
                yield replace(finding, message=message)

    findings = [finding for rule in _INSTALLATION_RULES for finding in rule(model)]
    # The last two rules name likely causes. They add nothing once a cause has been shown.
    remedies_given = " ".join(finding.message for finding in findings)
    findings += loading.requirement_unmet(model, remedies_given)
    if not any(TORCH in each.message for each in findings if each.severity == "error"):
        findings += clashes.toolkit_differs_from_pytorch(model)
    yield from findings


def _broken_dependencies(
    model: InstalledModel, broken: Sequence[InstalledPackage]
) -> Iterator[Finding]:
    """Fail a package that loads a library of one that is broken, and refer to that one."""
    if not broken:
        return
    loaded = {library.path for library in model.libraries if model.is_essential(library)}
    for link in model.links:
        if link.found and link.found.path not in loaded and model.is_essential(link.library):
            group = model.group_of(link.found)
            loaded.add(link.found.path)
            loaded.update(further.found.path for further in group.links if further.found)
    causes = [
        package
        for package in broken
        if any(library.path in loaded for library in package.contents.libraries)
        or not loaded.isdisjoint(package.damaged)
    ]
    if causes:
        message = f"It loads a library of {comma_list(causes)}, which must be mended first."
        yield Finding("error", "load-failed", message)


def _gpu_findings(
    model: InstalledModel, gpus: Sequence[Gpu], driver: Version | None, judge_kernels: bool
) -> list[Finding]:
    """Apply the rules for device code, if the user asks about a GPU, a driver or kernels."""
    if not (gpus or driver or judge_kernels) or not model.libraries:
        return []
    unusable = {library.path for library in model.unusable_builds}
    usable = tuple(each for each in model.contents.libraries if each.path not in unusable)
    contents = replace(model.contents, libraries=usable, stamp=model.package.stamp)
    contents = with_others_kernel_files(model, contents)
    context = AuditContext(
        contents=with_installed_kernels(contents) if judge_kernels else contents,
        judges_kernels=judge_kernels,
        cell=None,
        gpus=tuple(gpus),
        driver=driver,
        named_gpus=tuple(gpus),
        is_driver_named=driver is not None,
        installed_kernel_files=surroundings_of(model),
    )
    if context.gpu_libraries:
        findings = [finding for rule in _GPU_RULES for finding in rule(context)]
    elif model.package.name == TORCH and gpus:
        findings = [Finding("error", "no-device-code", "This is a build for the CPU.")]
    elif not any(library.is_vendor_library for library in model.libraries):
        findings = list(unjudged.gpus_unjudged(context))
    else:
        findings = []  # A vendor's host library serves whichever code the other packages have.
    if gpus or context.gpu_libraries:
        findings += [finding for rule in _KERNEL_FILE_RULES for finding in rule(context)]
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors:
        os = model.libraries[0].os
        remedy = remedies.other_build(model.package, context.gpus, context.driver, os)
        last = errors[-1]
        findings[findings.index(last)] = replace(last, message=f"{last.message} {remedy}")
    return findings


def _about(package: InstalledPackage, finding: Finding) -> Finding:
    message = f"{package}: {finding.message}"
    return replace(finding, message=message, where=Location(package.contents.path))
