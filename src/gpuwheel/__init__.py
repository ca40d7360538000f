"""Build, audit and smoke-test GPU wheels from one declarative matrix.

    import gpuwheel

    for library in gpuwheel.inspect("some.whl", gpus="H100").libraries:
        print(library.path, library.targets, library.runs_on)

The names exported here are public, and so are `gpuwheel.cli.main` and `gpuwheel.nox.add_sessions`.
They keep working in every later release. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gpuwheel._version import __version__
from gpuwheel.core.errors import GpuwheelError, InputError, Location
from gpuwheel.core.findings import Finding

if TYPE_CHECKING:
    from gpuwheel.api import (
        AuditResult,
        DetectedToolkit,
        InspectedKernel,
        InspectedLibrary,
        Inspection,
        KernelReport,
        LostKernels,
        PlannedCell,
        PlannedExternal,
        PlannedGpu,
        PlanResult,
        audit,
        inspect,
        plan,
    )

__all__ = [
    "AuditResult",
    "DetectedToolkit",
    "Finding",
    "GpuwheelError",
    "InputError",
    "InspectedKernel",
    "InspectedLibrary",
    "Inspection",
    "KernelReport",
    "Location",
    "LostKernels",
    "PlanResult",
    "PlannedCell",
    "PlannedExternal",
    "PlannedGpu",
    "__version__",
    "audit",
    "inspect",
    "plan",
]


if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        """Import the API on its first use, so that no command's start-up waits for it."""
        if name in __all__:
            return getattr(import_module("gpuwheel.api"), name)
        raise AttributeError(f"module 'gpuwheel' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
