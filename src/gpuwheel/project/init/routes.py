"""Find how a cell's targets can reach a project's compiler."""

import re
from dataclasses import dataclass, replace

from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.parsing import parse_targets
from gpuwheel.project.init.remarks import Remarks
from gpuwheel.project.init.spellings import SPELLINGS, TargetSpelling
from gpuwheel.project.init.tracing.build import Tracer
from gpuwheel.project.init.tracing.trace import BuildInput, Scenario, Trace

# Nearly every project can build these, and hardly any has just these as its own list.
PROBES = {"cuda": parse_targets("8.0;9.0"), "rocm": parse_targets("gfx90a;gfx942")}

_NAMES_TARGETS = re.compile(
    r"(?i)(^|_)(\w*arch(s|es|itectures?|list)?|sms?|\w+_ccs?|ccs|caps?|capabilit(y|ies)|compute|gencodes?"
    r"|generate_code|targets?|gfx)(_|$)"
)
_NAMES_FLAGS = re.compile(r"(?i)arch|code|flags")
_OF_OTHER_BACKEND = {"cuda": r"(?i)hip|rocm|amd|gfx|osx|cpu", "rocm": r"(?i)cuda|nvcc|osx|cpu"}
_MOST_CANDIDATES = 8


@dataclass(frozen=True, kw_only=True)
class TargetRoute:
    """How the targets get to the compiler. With no input, the usual variables carry them."""

    key: BuildInput | None = None
    spelling: TargetSpelling | None = None
    is_obeyed: bool = True
    """False if the project names targets of its own, whatever it is given."""

    def applied(self, scenario: Scenario, targets: tuple[Target, ...]) -> Scenario:
        """Return the scenario with these targets, passed this way."""
        scenario = replace(scenario, targets=targets)
        if self.key and self.spelling:
            return scenario.given({self.key: self.spelling.spell(targets)})
        return scenario


def find_route(tracer: Tracer, scenario: Scenario, remarks: Remarks) -> TargetRoute:
    """Try the usual variables, and then each input that may take targets in each spelling."""
    probe = PROBES[scenario.backend]
    baseline = tracer.trace(replace(scenario, targets=probe))
    named = baseline.targets
    names_none = not (named.targets or named.is_computed or named.is_garbled)
    leaves_it_to_torch = names_none and bool(baseline.torch_extensions)
    if leaves_it_to_torch or _fit(baseline, probe) == 2:
        return TargetRoute()

    best = TargetRoute(
        is_obeyed=names_none or (_fit(baseline, probe) > 0 and _follows(tracer, scenario, baseline))
    )
    best_fit = 1 if best.is_obeyed and not names_none else 0
    for key in _candidates(baseline, scenario):
        for spelling in SPELLINGS[scenario.backend]:
            # Flags show up in the trace wherever they are put, so they prove little.
            if spelling.dialect == "gencode" and not _NAMES_FLAGS.search(key.name):
                continue
            route = TargetRoute(key=key, spelling=spelling)
            trace = tracer.trace(route.applied(scenario, probe))
            has_effect = trace.targets.targets != named.targets
            fit = _fit(trace, probe) if trace.stops.keys() <= baseline.stops.keys() else 0
            if has_effect and fit > best_fit:
                best = route
                best_fit = fit
        if best_fit == 2:
            break
    if best.key and best.spelling and not best.key.name.startswith("CMAKE_"):
        example = best.spelling.spell(probe)
        remarks.guessed(
            f"{best.key.name} is taken to carry the targets, as in {example}.",
            baseline.inputs[best.key].where,
        )
    return best


def _follows(tracer: Tracer, scenario: Scenario, baseline: Trace) -> bool:
    """Tell a build that adds to its targets from one whose own list happens to hold them."""
    fewer = PROBES[scenario.backend][1:]
    return (
        tracer.trace(replace(scenario, targets=fewer)).targets.targets != baseline.targets.targets
    )


def _fit(trace: Trace, probe: tuple[Target, ...]) -> int:
    """Return 2 if the build is for just the probe's GPUs, 1 if for others too, and else 0."""
    named = trace.targets
    chips = {chip for target in named.targets if not target.needs_jit for chip in target.chips()}
    if named.is_garbled or not chips >= set(probe):
        return 0
    return 2 if chips == set(probe) else 1


def _candidates(trace: Trace, scenario: Scenario) -> list[BuildInput]:
    of_other_backend = _OF_OTHER_BACKEND[scenario.backend]
    keys = [
        key
        for key in trace.inputs
        if _NAMES_TARGETS.search(key.name)
        and not re.search(of_other_backend, key.name)
        and key not in scenario.values
    ]

    def unlikeliness(key: BuildInput) -> tuple[bool, ...]:
        return (
            not re.fullmatch(r"CMAKE_(CUDA|HIP)_ARCHITECTURES", key.name),
            not re.search(r"(?i)cuda|gpu|nvcc|hip|rocm|gfx|comput|gencode|sm", key.name),
            not trace.inputs[key].is_declared,
        )

    return sorted(keys, key=unlikeliness)[:_MOST_CANDIDATES]
