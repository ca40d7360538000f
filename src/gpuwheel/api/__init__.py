"""The public Python API. Users reach these names as `gpuwheel.inspect` and so on.

The functions print nothing. They return the frozen dataclasses of `results`, and raise
`GpuwheelError` where the command line would print an error.
"""

from gpuwheel.api.functions import audit, inspect, plan
from gpuwheel.api.results import (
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
)

__all__ = [
    "AuditResult",
    "DetectedToolkit",
    "InspectedKernel",
    "InspectedLibrary",
    "Inspection",
    "KernelReport",
    "LostKernels",
    "PlanResult",
    "PlannedCell",
    "PlannedExternal",
    "PlannedGpu",
    "audit",
    "inspect",
    "plan",
]
