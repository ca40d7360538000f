"""Choose the targets of a cell: today's common GPUs, as far as the project can build them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpuwheel.backends.base.targets import Target, sort_targets
from gpuwheel.backends.cuda.tables import target_lifespans
from gpuwheel.backends.cuda.targets import Sm, only_sms
from gpuwheel.backends.parsing import parse_targets
from gpuwheel.backends.rocm.hipblaslt import lt_gap
from gpuwheel.backends.rocm.targets import only_gfx
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version
from gpuwheel.project.init.remarks import Remarks
from gpuwheel.project.init.routes import PROBES, TargetRoute
from gpuwheel.project.init.tracing.build import Tracer
from gpuwheel.project.init.tracing.flags import NamedTargets
from gpuwheel.project.init.tracing.trace import Scenario

COMMON_CUDA_TARGETS = parse_targets("7.5;8.0;8.6;8.9;9.0;10.0;12.0")
_COMMON_ROCM_TARGETS = parse_targets("gfx90a;gfx942;gfx1100;gfx1201")
_HIPBLASLT_TARGETS = parse_targets("gfx90a;gfx942")
# A project whose own list starts at one of these is taken to need that generation's instructions.
_GENERATIONS = (100, 90, 80)


@dataclass(frozen=True)
class TargetChoice:
    """The targets of one toolkit's cells."""

    targets: tuple[Target, ...]
    is_forced: bool = False
    """Whether they must replace those that the project names."""


def choose_cuda_targets(
    tracer: Tracer, scenario: Scenario, route: TargetRoute, remarks: Remarks
) -> TargetChoice:
    unaided = tracer.trace(replace(scenario, targets=COMMON_CUDA_TARGETS))
    own = unaided.targets
    wanted = _compilable(COMMON_CUDA_TARGETS, scenario.toolkit)
    has_own_kernels = any(sm.suffix for sm in only_sms(own.targets))
    # PyTorch gives the cell's targets to each extension that names none.
    is_partial = has_own_kernels and len(unaided.torch_extensions) > 1 and Sm(80) not in own.targets
    if not (is_partial or own.is_computed or own.is_garbled):
        wanted = _from_own_generation(wanted, own)

    if route.is_obeyed:
        choice = _as_obeyed(tracer, scenario, route, wanted)
    elif has_own_kernels:
        kept = _compilable(own.targets, scenario.toolkit)
        targets = sort_targets([*kept, *(wanted if is_partial or not kept else [])])
        choice = TargetChoice(targets, is_forced=len(kept) < len(own.targets))
        remarks.guessed(
            "The project has kernels for particular GPUs and names their targets itself, so "
            "`targets` follows it.",
            own.where,
        )
    else:
        choice = TargetChoice(_with_ptx(wanted), is_forced=True)

    if choice.is_forced:
        _remark_on_forcing(own, remarks)
    machine_code = {sm.number for sm in only_sms(choice.targets) if not sm.ptx}
    left_out = [
        sm
        for sm in _compilable(COMMON_CUDA_TARGETS, scenario.toolkit)
        if not any(number // 10 == sm.major and number <= sm.number for number in machine_code)
    ]
    if left_out:
        remarks.guessed(
            f"The project does not seem to build for {comma_list(left_out)}, so `targets` has no "
            "machine code for that.",
            own.where,
        )
    return choice


def _as_obeyed(
    tracer: Tracer, scenario: Scenario, route: TargetRoute, wanted: list[Sm]
) -> TargetChoice:
    """Return what the project makes of the targets: it may refuse, drop, rename or add some."""
    usual_stops = tracer.trace(route.applied(scenario, PROBES["cuda"])).stops.keys()

    def is_accepted(targets: tuple[Target, ...]) -> bool:
        trace = tracer.trace(route.applied(scenario, targets))
        return trace.stops.keys() <= usual_stops and not trace.targets.is_garbled

    if not is_accepted(tuple(wanted)):
        wanted = [sm for sm in wanted if is_accepted((sm,))] or wanted
    given = _with_ptx(wanted)
    if not is_accepted(given):
        given = tuple(wanted)

    made = tracer.trace(route.applied(scenario, given)).targets
    kept = _compilable(made.targets, scenario.toolkit)
    if not kept:
        return TargetChoice(given)
    return TargetChoice(sort_targets(kept), is_forced=len(kept) < len(made.targets))


def respelt(
    tracer: Tracer, scenario: Scenario, route: TargetRoute, choice: TargetChoice
) -> TargetRoute:
    """Leave out of the spelling whatever the project adds itself, and cannot read."""
    if route.spelling is None or route.spelling.dialect not in ("numbers", "torch"):
        return route
    usual_stops = tracer.trace(route.applied(scenario, PROBES["cuda"])).stops.keys()
    no_ptx = route.spelling.replacing("+PTX", "")
    for spelling in (
        route.spelling,
        route.spelling.replacing("a", ""),
        no_ptx,
        no_ptx.replacing("a", ""),
    ):
        candidate = replace(route, spelling=spelling)
        trace = tracer.trace(candidate.applied(scenario, choice.targets))
        is_whole = trace.targets.targets >= set(choice.targets) and not trace.targets.is_garbled
        if is_whole and trace.stops.keys() <= usual_stops:
            return candidate
    return route


def _remark_on_forcing(own: NamedTargets, remarks: Remarks) -> None:
    remarks.guessed(
        "The project picks its own targets, and no variable was found that changes them. "
        "`force-targets` replaces them by the cell's.",
        own.where,
    )


def _from_own_generation(wanted: list[Sm], own: NamedTargets) -> list[Sm]:
    oldest = min((sm.number for sm in only_sms(own.targets)), default=0)
    floor = next((number for number in _GENERATIONS if oldest >= number), 0)
    # A lone plain target is more likely the GPU that its author has.
    if len({sm.arch for sm in only_sms(own.targets)}) == 1:
        floor = min(floor, _GENERATIONS[-1])
    return [sm for sm in wanted if sm.number >= floor] or wanted


def _with_ptx(targets: list[Sm]) -> tuple[Target, ...]:
    """Add PTX of the newest target, for the GPUs to come."""
    return (*targets, *(newest.as_ptx() for newest in targets[-1:]))


def _compilable(targets: Iterable[Target], toolkit: Version) -> list[Sm]:
    kept = []
    for sm in only_sms(sort_targets(targets)):
        lifespan = target_lifespans().get(sm.arch)
        if lifespan and lifespan.first <= toolkit.release <= (lifespan.last or toolkit.release):
            kept.append(sm)
    return kept


def choose_rocm_targets(tracer: Tracer, scenario: Scenario, route: TargetRoute) -> TargetChoice:
    """Keep the project's own processors, or else those of the common ones that it accepts.

    If the project links hipBLASLt, only the processors that it has kernels for can be promised.
    """
    unaided = tracer.trace(replace(scenario, targets=_COMMON_ROCM_TARGETS))
    usual_stops = tracer.trace(route.applied(scenario, PROBES["rocm"])).stops.keys()
    accepted = [
        target
        for target in only_gfx(unaided.targets.targets or _COMMON_ROCM_TARGETS)
        if tracer.trace(route.applied(scenario, (target,))).stops.keys() <= usual_stops
    ]
    if "hipblaslt" in unaided.linked:
        accepted = [gfx for gfx in accepted if not lt_gap(gfx.processor, scenario.toolkit, "linux")]
    return TargetChoice(sort_targets(accepted or _HIPBLASLT_TARGETS), not route.is_obeyed)
