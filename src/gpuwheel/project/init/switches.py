"""Find the inputs that turn a back end on, and those that keep a build self-contained.

A name only makes an input a candidate. It is kept if setting it changes the trace as it should.
"""

import itertools
import re
from dataclasses import dataclass

from gpuwheel.core.errors import Location
from gpuwheel.project.init.remarks import Remarks
from gpuwheel.project.init.tracing.build import Tracer
from gpuwheel.project.init.tracing.trace import BuildInput, InputUse, Scenario, Trace, read_script

# The words for each back end, the most telling first.
_WORDS = {
    "cuda": ("cuda", "nvidia", "nvcc", "gpu", "cublas", "cpu"),
    "rocm": ("hip", "rocm", "amd", "hipblas", "gpu"),
}
_HARMLESS_ENDINGS = {"backend", "build", "enable", "enabled", "ext", "extension", "extensions"}
_HARMLESS_ENDINGS |= {"kernels", "on", "only", "ops", "support", "off", "disable", "disabled"}
_OF_SOMETHING_ELSE = re.compile(
    r"(?i)(^|_)(tests?|examples?|bench\w*|debug|static|shared|system|home|path|root|dir|version"
    r"|arch\w*|flags|found|compiler|stub|visible)(_|$)|^CMAKE_"
)
_NEGATION = re.compile(r"(?i)(^|_)(no|skip|disabled?|without|off|cpu)(_|$)")
_FORCES_BUILD = re.compile(
    r"(?i)FORCE\w*_(BUILD|COMPILE)$|FROM_SOURCE|(NO|SKIP)_(PREBUILT|DOWNLOAD)"
)
_OF_EXTRAS = re.compile(r"(?i)(^|_)(tests?|testing|examples?|samples?|bench\w*|docs?|demos?)(_|$)")
_BUILDS_SHARED = re.compile(r"(?i)BUILD_SHARED(_LIBS?)?$|^[a-z0-9]+_SHARED(_LIBS?)?$")
_ONLY_SHARED = {"cudnn", "nccl"}
_OPPOSITES = {"1": "0", "true": "false", "on": "off", "yes": "no", "y": "n", "enabled": "disabled"}
_MOST_CANDIDATES = 12


@dataclass(frozen=True)
class Switch:
    """An input that decides whether the build is for a back end."""

    key: BuildInput
    on: str
    """Its value in that back end's cells. Empty leaves it unset."""
    off: str
    where: Location


def find_switches(tracer: Tracer, scenario: Scenario) -> list[Switch]:
    """Find the input that turns the scenario's back end on, or the two that do so together."""
    baseline = tracer.trace(scenario)
    candidates = _candidates(baseline, scenario.backend)
    found = []
    for switch, is_plain in candidates:
        if baseline.signs_of(scenario.backend) and not is_plain:
            continue
        with_on = tracer.trace(scenario.given({switch.key: switch.on}))
        with_off = tracer.trace(scenario.given({switch.key: switch.off}))
        if not _builds_more(with_on, with_off, scenario.backend):
            continue
        is_default = not _builds_more(with_on, baseline, scenario.backend)
        if is_default and _is_set_by_package(switch, baseline):
            continue
        found.append(_without_defaults(switch, is_default=is_default))
        if not is_default:
            return found[-1:]
    if baseline.signs_of(scenario.backend):
        return found[:1]

    # The second of two may be declared only once the first is on.
    for first, _ in candidates[:3]:
        with_first = scenario.given({first.key: first.on})
        for second, _ in _candidates(tracer.trace(with_first), scenario.backend)[:4]:
            with_both = tracer.trace(with_first.given({second.key: second.on}))
            if _builds_more(with_both, baseline, scenario.backend):
                return [_without_defaults(each, is_default=False) for each in (first, second)]
    return []


def _is_set_by_package(switch: Switch, baseline: Trace) -> bool:
    """Say whether an option is on against its own default, as in a package for GPUs alone."""
    use = baseline.inputs[switch.key]
    return use.is_declared and (use.default or "").lower() == switch.off.lower()


def _builds_more(first: Trace, second: Trace, backend: str) -> bool:
    def weight(trace: Trace) -> tuple[int, int]:
        signs = trace.signs_of(backend)
        return len(signs), sum(signs.values())

    return weight(first) > weight(second)


def _without_defaults(switch: Switch, *, is_default: bool) -> Switch:
    """Leave an environment variable unset where that has the same effect."""
    if switch.key.channel != "env":
        return switch
    if is_default:
        return Switch(switch.key, "", switch.off, switch.where)
    return Switch(switch.key, switch.on, "", switch.where)


def _candidates(trace: Trace, backend: str) -> list[tuple[Switch, bool]]:
    """List the possible switches, the likeliest first, each with whether its name is plain."""
    words = _WORDS.get(backend, (backend,))
    ranked = []
    for key, use in trace.inputs.items():
        if _OF_SOMETHING_ELSE.search(key.name):
            continue
        parts = re.split(r"[_-]", key.name.lower())
        named = [word for word in words if word in parts]
        choices = {choice.lower(): choice for choice in [use.default or "", *use.choices]}
        chosen = [word for word in words if word in choices and word != "cpu"]
        if chosen:
            others = [choices[word] for word in ("cpu", "none", "off") if word in choices]
            switch = Switch(key, choices[chosen[0]], [*others, ""][0], use.where)
            word = chosen[0]
            is_plain = True
        elif named:
            on, off = _truth_words(key, use)
            if _NEGATION.search(key.name):
                on, off = off, on
            switch = Switch(key, on, off, use.where)
            word = named[0]
            is_plain = set(parts[parts.index(word) + 1 :]) <= _HARMLESS_ENDINGS and word != "cublas"
        else:
            continue
        rank = (not is_plain, words.index(word), not use.is_declared, len(parts), key.name)
        ranked.append((rank, switch, is_plain))
    ranked.sort(key=lambda entry: entry[0])
    return [(switch, is_plain) for _, switch, is_plain in ranked[:_MOST_CANDIDATES]]


def _truth_words(key: BuildInput, use: InputUse) -> tuple[str, str]:
    """Return the words for true and false, as the build files write them for this input."""
    if key.channel == "cmake":
        return "ON", "OFF"
    for word, (true, false) in itertools.product(
        [*use.choices, use.default or ""], _OPPOSITES.items()
    ):
        if word.lower() in (true, false):
            in_same_case = str.upper if word.isupper() else str.title if word.istitle() else str
            return in_same_case(true), in_same_case(false)
    return "1", "0"


def find_fixed_settings(
    tracer: Tracer, scenario: Scenario, remarks: Remarks
) -> dict[BuildInput, str]:
    """Find what every cell sets, so that it compiles here and runs elsewhere."""
    settings: dict[BuildInput, str] = {}
    baseline = tracer.trace(scenario)
    for key, use in baseline.inputs.items():
        on, off = _truth_words(key, use)
        if _FORCES_BUILD.search(key.name) and key.channel == "env":
            settings[key] = on
            reason = "so that the project compiles, and downloads no prebuilt wheel"
        elif use.is_declared and key.name.upper().endswith("_NATIVE"):
            settings[key] = off
            reason = "so that the result does not depend on the processor that built it"
        elif tracer.is_archive and use.default == off and _BUILDS_SHARED.search(key.name):
            settings[key] = on
            reason = "so that the archive has a library that can be loaded and tested"
        elif (
            use.is_declared
            and _OF_EXTRAS.search(key.name)
            and _needs_less(tracer, scenario, baseline, key, off)
        ):
            settings[key] = off
            reason = "which spares the build a download or a package"
        else:
            continue
        remarks.guessed(f"{key.name} is set to {settings[key]}, {reason}.", use.where)
    return settings | _shared_linking(baseline, remarks)


def _shared_linking(trace: Trace, remarks: Remarks) -> dict[BuildInput, str]:
    """Set the CMake options that choose the shared cuDNN or NCCL, since no static one is offered.

    Such an option often stands only in the project's module for finding the library.
    """
    settings = {}
    for library in sorted(_ONLY_SHARED.intersection(trace.linked)):
        modules = trace.project.rglob("Find*.cmake")
        paths = {
            *trace.scripts,
            *(path for path in modules if path.stem.lower() == f"find{library}"),
        }
        for path in sorted(paths):
            text = read_script(path, Trace(trace.project))
            for name in re.findall(r"(?i)\b(?:if|option)\s*\(\s*(?:NOT\s+)?(\w+)", text):
                words = set(name.lower().split("_"))
                key = BuildInput("cmake", name)
                if (
                    library in words
                    and words & {"shared", "dynamic", "static"}
                    and key not in settings
                ):
                    settings[key] = "OFF" if "static" in words else "ON"
                    reason = f"since the toolchain has {library} only as a shared library"
                    remarks.guessed(f"{name} is set to {settings[key]}, {reason}.", Location(path))
    return settings


def _needs_less(
    tracer: Tracer, scenario: Scenario, baseline: Trace, key: BuildInput, off: str
) -> bool:
    if not baseline.downloads and not baseline.packages:
        return False
    if (baseline.inputs[key].default or "").lower() in ("", *_OPPOSITES.values()):
        return False
    trace = tracer.trace(scenario.given({key: off}))
    return len(trace.downloads) + len(trace.packages) < len(baseline.downloads) + len(
        baseline.packages
    )
