"""Find how a cell's targets can reach a project's compiler."""

import re
from dataclasses import dataclass, replace
from enum import IntEnum

from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.parsing import parse_targets
from gpuwheel.project.init.remarks import Remarks
from gpuwheel.project.init.spellings import SPELLINGS, TargetSpelling
from gpuwheel.project.init.tracing.build import Tracer
from gpuwheel.project.init.tracing.trace import BuildInput, Scenario, Trace

# Nearly every project can build these, and hardly any has just these as its own list.
PROBES = {"cuda": parse_targets("8.0;9.0"), "rocm": parse_targets("gfx90a;gfx942")}

_NAMES_TARGETS = re.compile(
    r"(?i)(^|_)(\w*arch(s|es|itectures?|list)?|sms?|\w+_ccs?|ccs|caps?|capabilit(y|ies)"
    r"|compute|gencodes?|generate_code|targets?|gfx)(_|$)"
)
_NAMES_FLAGS = re.compile(r"(?i)arch|code|flags")
_OF_OTHER_BACKEND = {"cuda": r"(?i)hip|rocm|amd|gfx|osx|cpu", "rocm": r"(?i)cuda|nvcc|osx|cpu"}
_MOST_CANDIDATES = 8


class _Fit(IntEnum):
    """How the GPUs that a build compiles for compare with those that it was given."""

    MISSES_SOME = 0
    ADDS_OTHERS = 1
    EXACT = 2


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
    leaves_it_to_torch = names_none and bool(baseline.torch_extensions) and not baseline.stops
    if leaves_it_to_torch or _fit(baseline, probe) == _Fit.EXACT:
        return TargetRoute()

    adds_others = _fit(baseline, probe) == _Fit.ADDS_OTHERS and _follows(tracer, scenario, baseline)
    best = TargetRoute(is_obeyed=names_none or adds_others)
    best_fit = _Fit.ADDS_OTHERS if adds_others else _Fit.MISSES_SOME
    for key in _candidates(baseline, scenario):
        for spelling in SPELLINGS[scenario.backend]:
            # Flags show up in the trace wherever they are put, so they prove little.
            if spelling.dialect == "gencode" and not _NAMES_FLAGS.search(key.name):
                continue
            route = TargetRoute(key=key, spelling=spelling)
            trace = tracer.trace(route.applied(scenario, probe))
            has_effect = trace.targets.targets != named.targets
            is_accepted = trace.stops.keys() <= baseline.stops.keys()
            fit = _fit(trace, probe)
            if has_effect and is_accepted and fit > best_fit:
                best = route
                best_fit = fit
        if best_fit == _Fit.EXACT:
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


def _fit(trace: Trace, probe: tuple[Target, ...]) -> _Fit:
    named = trace.targets
    chips = {chip for target in named.targets if not target.needs_jit for chip in target.chips()}
    if named.is_garbled or not chips >= set(probe):
        return _Fit.MISSES_SOME
    return _Fit.EXACT if chips == set(probe) else _Fit.ADDS_OTHERS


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
