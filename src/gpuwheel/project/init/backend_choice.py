"""Find the back ends that a project builds for, and what each one's cells must set."""

from dataclasses import dataclass, field, replace

from gpuwheel import backends
from gpuwheel.core.errors import Location
from gpuwheel.project.init import versions
from gpuwheel.project.init.remarks import Remarks
from gpuwheel.project.init.routes import PROBES, TargetRoute
from gpuwheel.project.init.sources import SourceFacts
from gpuwheel.project.init.switches import Switch, find_fixed_settings, find_switches
from gpuwheel.project.init.targets import (
    TargetChoice,
)
from gpuwheel.project.init.tracing.build import Tracer
from gpuwheel.project.init.tracing.trace import Scenario, Trace
from gpuwheel.project.init.versions import InitOptions, VersionPair


@dataclass(kw_only=True)
class BackendSurvey:
    """How the project is built for one back end."""

    scenario: Scenario
    """One of its cells, with every input that the matrix sets other than the targets."""
    trace: Trace
    """The trace of that cell."""
    route: TargetRoute = field(default_factory=TargetRoute)
    cells: dict[VersionPair, TargetChoice] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    toolchain: str = ""
    """The `toolchain` of its cells, if that is not the default."""
    is_offered_only: bool = False
    """Whether its cells are written as a comment."""


def find_backends(
    tracer: Tracer, first: Scenario, options: InitOptions, remarks: Remarks
) -> dict[str, BackendSurvey]:
    """Find each back end's switches, and keep the back ends that then seem to build.

    CUDA is always kept here, since the sources may yet show what the build files did not.
    """
    rocm = max(options.rocm, default=versions.DEFAULT_ROCM)
    scenarios = {
        "cuda": first,
        "rocm": replace(first, backend="rocm", toolkit=rocm, targets=PROBES["rocm"]),
        "cpu": replace(first, backend="cpu", targets=()),
    }
    switches: dict[str, list[Switch]] = {"cuda": _switches_of(tracer, first), "cpu": []}
    cuda_off = {switch.key: switch.off for switch in switches["cuda"] if switch.on}
    switches["rocm"] = _switches_of(tracer, scenarios["rocm"].given(cuda_off))

    with_cuda = first.given({switch.key: switch.on for switch in switches["cuda"]})
    fixed = find_fixed_settings(tracer, with_cuda, remarks)
    found: dict[str, BackendSurvey] = {}
    for name, scenario in scenarios.items():
        values = dict(fixed)
        for switch in [*switches["cuda"], *switches["rocm"]]:
            # A variable that only ever turns the GPU off is for the CPU's cell alone.
            if switch.on or (name == "cpu" and switch in switches["cuda"]):
                values[switch.key] = switch.off
        values |= {switch.key: switch.on for switch in switches[name]}
        scenario = scenario.given(values)
        found[name] = BackendSurvey(scenario=scenario, trace=tracer.trace(scenario))

    if not options.rocm and not _builds_for_rocm(found["rocm"].trace, bool(switches["rocm"])):
        del found["rocm"]
    if not _builds_for_cpu(found["cpu"].trace, found["cuda"].trace):
        del found["cpu"]

    for name, each in found.items():
        for switch in switches[name]:
            if switch.on and (name == "cuda" or not each.trace.uses_torch):
                title = backends.get(name).title
                remarks.guessed(
                    f"{switch.key.name}={switch.on} is taken to turn {title} on.", switch.where
                )
    return found


def _builds_for_rocm(trace: Trace, has_switch: bool) -> bool:
    signs = trace.signs_of("rocm")
    is_meant = has_switch or trace.uses_torch or any(signs.values())
    needs_cuda = any(trace.signs_of("cuda").values())
    return bool(signs) and is_meant and not needs_cuda


def _builds_for_cpu(on_cpu: Trace, on_cuda: Trace) -> bool:
    """Say whether the project builds something without a toolkit that is not its GPU build."""
    if any(any(signs.values()) for signs in on_cpu.gpu_signs.values()):
        return False
    if not on_cuda.signs_of("cuda"):
        return True
    is_other_build = len(on_cpu.signs_of("cuda")) < len(on_cuda.signs_of("cuda"))
    gets_through = on_cpu.compiles and on_cpu.stops.keys() <= on_cuda.stops.keys()
    return is_other_build and gets_through and "opencl" not in on_cpu.linked


def _switches_of(tracer: Tracer, scenario: Scenario) -> list[Switch]:
    """Prefer the project's own way to build without a GPU to relying on one that is pretended."""
    without_gpu = find_switches(tracer, replace(scenario, sees_gpu=False))
    if any(switch.on for switch in without_gpu):
        return without_gpu
    return find_switches(tracer, scenario)


def drop_unproven_cuda(
    found: dict[str, BackendSurvey], sources: SourceFacts, options: InitOptions, remarks: Remarks
) -> None:
    """Keep the CUDA cells only if the build uses CUDA, may do so unseen, or the user asks."""
    trace = found["cuda"].trace
    is_opaque = trace.compiles or bool(trace.unread)
    if trace.signs_of("cuda") and is_opaque:
        return
    has_cuda_source = sources.device_file and sources.device_file.suffix == ".cu"
    if is_opaque and has_cuda_source and "rocm" not in found:
        remarks.unknown(
            "The project has CUDA sources, but nothing was found that compiles them. If an option "
            "turns CUDA on, set it under [project.cmake] or [project.env].",
            Location(sources.device_file or trace.project),
        )
        found.pop("cpu", None)
    elif not options.cuda:
        if sources.device_file and not is_opaque:
            remarks.guessed(
                "The build compiles nothing, so the matrix has no GPU cell. The GPU sources are "
                "taken to be compiled at run time.",
                Location(sources.device_file),
            )
        only = found.pop("cuda")
        if not found:
            found["cpu"] = only
