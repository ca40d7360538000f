"""Apply the rules of loading to an artifact."""

from collections.abc import Callable, Iterable, Iterator

from gpuwheel.binaries.facts import DISTRO_FORMATS
from gpuwheel.checks.loading.model import LoaderModel
from gpuwheel.checks.loading.rules import (
    libraries,
    machine,
    modules,
    python_abi,
    pytorch,
    symbols,
    tensorflow,
    vendors,
)
from gpuwheel.core.findings import Finding

LoadingRule = Callable[[LoaderModel], Iterable[Finding]]

FILE_RULES: tuple[LoadingRule, ...] = (
    machine.stack_executable,
    machine.static_tls_too_large,
    machine.segment_misaligned,
    machine.cpu_level_too_high,
    vendors.driver_function_too_new,
    pytorch.string_abi_wrong,
)
"""The rules that hold whoever installs the artifact's dependencies."""

DEPENDENCY_RULES: tuple[LoadingRule, ...] = (
    libraries.library_missing,
    libraries.library_misplaced,
    libraries.pytorch_undeclared,
    symbols.version_missing,
    symbols.symbol_missing,
    vendors.requirement_too_loose,
    vendors.vendor_library_partial,
    modules.module_missing,
    python_abi.module_for_other_python,
    python_abi.symbol_not_in_python,
    python_abi.init_function_missing,
    python_abi.outside_stable_abi,
    pytorch.requirement_spans_releases,
    pytorch.stable_function_too_new,
    tensorflow.requirement_spans_releases,
    pytorch.cxx_runtime_exported,
    libraries.library_from_system,
    libraries.library_excluded,
    libraries.vendor_wheel_unreachable,
    libraries.library_of_requirement,
    vendors.driver_linked,
)
"""The rules that judge what an artifact depends on."""


def check_loading(model: LoaderModel) -> Iterator[Finding]:
    """Report whatever would keep the artifact's libraries from loading."""
    rules = FILE_RULES
    # A distro's package gets its dependencies from the distro's own tools.
    if model.contents.kind not in DISTRO_FORMATS:
        rules += DEPENDENCY_RULES
    for rule in rules:
        yield from rule(model)
