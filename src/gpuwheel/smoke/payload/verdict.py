"""Judge one run of pytest by what gpuwheel's plugin recorded in it.

Whoever starts pytest passes the plugin a `PluginJob`. The plugin appends events to a file: what
was collected, how each test ended, and how the session did. `read_events` and `judge` turn that
file into a `SmokeVerdict`. Going through a file means that a crash loses no earlier test's result.

A run passes on what the events show. pytest's exit status can fail it, and never passes it.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

JOB_VARIABLE = "GPUWHEEL_SMOKE_JOB"
"""The environment variable that holds the `PluginJob`, as JSON."""

SmokeStatus = Literal["passed", "degraded", "failed", "simulated", "not-run"]

# pytest's exit status when all went well, and when it found no test.
_CLEAN_EXITS = (0, 5)
# One test may record several outcomes, by its phases, subtests and reruns. The last here counts.
_OUTCOMES = ("not-run", "passed", "xpassed", "skipped", "xfailed", "failed")
_PASSING = ("passed", "xpassed")
_LONGEST_CASE_MESSAGE = 500
_LONGEST_REASON_MESSAGE = 200


@dataclass(frozen=True, kw_only=True)
class PluginJob:
    """What the plugin is told about the run."""

    cell: dict[str, Any]
    """The attributes of the fixture `gpuwheel_cell`."""
    device: dict[str, Any]
    """The fields of the fixture `gpuwheel_device`."""
    events: str
    """The path of the file to append events to."""
    declared: Sequence[str] = ()
    """The operations that any cell of the matrix promises."""
    bundled: Sequence[str] = ()
    """The file names of a bundle's libraries, to be reported if they are loaded."""
    installation: str | None = None
    """The path of the file that describes the installed files. See `origins.Installation`."""

    def as_variables(self) -> dict[str, str]:
        """Return the environment variables that pass this job to the plugin."""
        return {JOB_VARIABLE: json.dumps(asdict(self))}


@dataclass(frozen=True)
class StartEvent:
    """A process has begun its session. With pytest-xdist there are several."""


@dataclass(frozen=True)
class CollectionEvent:
    """A process has collected the tests. Tests are named by pytest's node IDs."""

    selected: dict[str, list[str]]
    """The tests that are to run, each with the operations that it is marked with."""
    deselected: list[str]


@dataclass(frozen=True)
class CaseEvent:
    """A test, or a file that could not be collected, has an outcome."""

    test: str
    outcome: str
    """One of "passed", "failed", "skipped", "xfailed" and "xpassed"."""
    seconds: float = 0
    message: str = ""


@dataclass(frozen=True)
class RouteEvent:
    """A test has said by which route, such as "lt" or "gemmex", a library carried out a call."""

    test: str
    used: str
    promised: str | None = None
    reason: str = ""
    """Why the library did not take the promised route."""


@dataclass(frozen=True)
class FaultEvent:
    """Something that is no single test's doing has spoilt the run."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class FinishEvent:
    """A process has reached the end of its session."""

    libraries: list[str] = field(default_factory=list)
    """The GPU libraries that the process had loaded by then."""
    used_installed_file: bool = False
    loaded_installed_library: bool = False
    started_process: bool = False
    """Whether the tests started another process, in which the plugin sees nothing."""
    why_simulated: str = ""
    """What stood in for the GPU in this process, although the machine has a real one."""


PluginEvent = StartEvent | CollectionEvent | CaseEvent | RouteEvent | FaultEvent | FinishEvent
_EVENT_CLASSES = {event_class.__name__: event_class for event_class in get_args(PluginEvent)}


@dataclass(frozen=True)
class CaseSummary:
    """One test, as evidence lists it."""

    name: str
    outcome: str
    seconds: float
    message: str


@dataclass(frozen=True)
class OperationVerdict:
    """How the tests of one promised operation went."""

    status: SmokeStatus
    routes: list[str]


@dataclass(frozen=True)
class SmokeVerdict:
    """How a run went. The fields have the names that they have in evidence files."""

    status: SmokeStatus
    reason: str
    libraries: list[str] = field(default_factory=list)
    tests: dict[str, int] = field(default_factory=dict)
    """The number of tests with each outcome."""
    cases: list[CaseSummary] = field(default_factory=list)
    ops: dict[str, OperationVerdict] = field(default_factory=dict)
    deselected: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    """What a run that did not fail could still not show, in whole sentences."""


def append_event(path: Path, event: PluginEvent) -> None:
    """Add an event to the file as one line of JSON.

    That takes a single write, so that the lines of several processes do not mix.
    """
    line = json.dumps([type(event).__name__, asdict(event)]) + "\n"
    with path.open("ab", buffering=0) as file:
        file.write(line.encode())


def read_events(path: Path) -> list[PluginEvent]:
    """Read the plugin's events, leaving out a last line that a crash has cut short."""
    events: list[PluginEvent] = []
    for line in path.read_text("utf-8", errors="replace").split("\n")[:-1]:
        try:
            class_name, fields = json.loads(line)
        except ValueError:
            events.append(FaultEvent("a part of the record of the tests was lost"))
        else:
            events.append(_EVENT_CLASSES[class_name](**fields))
    return events


def judge(
    events: Sequence[PluginEvent],
    exit_status: int | None,
    ops: Iterable[str],
    *,
    simulated: bool,
    why_simulated: str = "",
) -> SmokeVerdict:
    """Decide how a run went, as a whole and for each of the promised operations `ops`.

    `exit_status` is pytest's, or None if pytest had to be stopped. `simulated` says that there was
    no hardware behind the device, and `why_simulated` what there was instead.
    """
    selected: dict[str, list[str]] = {}
    deselected: set[str] = set()
    libraries: set[str] = set()
    for event in events:
        if isinstance(event, CollectionEvent):
            selected |= event.selected
            deselected.update(event.deselected)
        elif isinstance(event, FinishEvent):
            libraries.update(event.libraries)
    cases = _summarize_cases(selected, events)
    routes = [event for event in events if isinstance(event, RouteEvent)]
    counts = Counter(case.outcome for case in cases)
    counts.update("deselected" for _test in deselected)

    status, reason = _judge_cases(cases, routes, simulated)
    fault = _fault_of_session(events, exit_status, cases)
    if fault and status != "failed":
        status, reason = "failed", fault
    elif status != "failed" and describe_omissions(counts):
        reason += f" ({describe_omissions(counts)})"
    if status == "simulated" and why_simulated:
        reason += f": {why_simulated}"

    operations = {}
    for name in ops:
        marked = {test for test, test_ops in selected.items() if name in test_ops}
        operations[name] = _judge_operation(marked, cases, routes, simulated)
    return SmokeVerdict(
        status=status,
        reason=reason,
        libraries=sorted(libraries),
        tests=dict(counts),
        cases=cases,
        ops=operations,
        deselected=sorted(deselected),
    )


def simulation_seen_in(events: Sequence[PluginEvent]) -> str:
    """Say what stood in for the GPU in any of pytest's processes, or give "" if nothing did."""
    for event in events:
        if isinstance(event, FinishEvent) and event.why_simulated:
            return event.why_simulated
    return ""


def describe_omissions(counts: dict[str, int]) -> str:
    """Count the tests that neither failed nor plainly passed, as in "2 skipped, 1 deselected"."""
    outcomes = ("skipped", "xfailed", "xpassed", "deselected")
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in outcomes if counts.get(outcome))


def _summarize_cases(selected: Iterable[str], events: Sequence[PluginEvent]) -> list[CaseSummary]:
    """Give each test its one outcome, which is "not-run" if it was collected and recorded none."""
    cases = {test: CaseSummary(test, "not-run", 0, "") for test in selected}
    for event in events:
        if not isinstance(event, CaseEvent):
            continue
        known = cases.get(event.test)
        if not known or _OUTCOMES.index(event.outcome) > _OUTCOMES.index(known.outcome):
            message = event.message[:_LONGEST_CASE_MESSAGE]
            cases[event.test] = CaseSummary(event.test, event.outcome, event.seconds, message)
    return list(cases.values())


def _fault_of_session(
    events: Sequence[PluginEvent], exit_status: int | None, cases: list[CaseSummary]
) -> str | None:
    """Say what is wrong with the session as a whole, if anything is."""
    unfinished = [case.name for case in cases if case.outcome == "not-run"]
    progress = f"after {_count_tests(len(cases) - len(unfinished))}"
    if unfinished:
        progress += f" of {len(cases)}; the first with no outcome is {unfinished[0]}"

    if exit_status is None:
        return f"pytest hung, {progress}"
    for event in events:
        if isinstance(event, FaultEvent):
            return f"{event.reason}, {progress}" if unfinished else event.reason
    kinds = Counter(type(event) for event in events)
    every_process_finished = 0 < kinds[StartEvent] == kinds[FinishEvent]
    # With --collect-only nothing ran at all, which shows no fault of the wheel's.
    stopped_halfway = unfinished and kinds[CaseEvent] > 0
    if exit_status not in _CLEAN_EXITS or not every_process_finished or stopped_halfway:
        return f"pytest ended early, with exit status {exit_status}, {progress}"
    return None


def _judge_operation(
    marked: set[str], cases: list[CaseSummary], routes: list[RouteEvent], simulated: bool
) -> OperationVerdict:
    """Judge an operation by the tests that are marked with it."""
    own_cases = [case for case in cases if case.name in marked]
    own_routes = [route for route in routes if route.test in marked]
    status, _ = _judge_cases(own_cases, own_routes, simulated)
    return OperationVerdict(status, sorted({route.used for route in own_routes}))


def _judge_cases(
    cases: list[CaseSummary], routes: list[RouteEvent], simulated: bool
) -> tuple[SmokeStatus, str]:
    """Return the status that these tests earn, and the reason for it."""
    failed = [case for case in cases if case.outcome == "failed"]
    if failed:
        first = failed[0]
        message = " ".join(first.message.split())[:_LONGEST_REASON_MESSAGE]
        return "failed", f"{len(failed)} of {len(cases)} failed, first {first.name}: {message}"

    # A route counts whatever became of the test that recorded it.
    for route in routes:
        if route.promised not in (None, route.used):
            explanation = f" ({route.reason})" if route.reason else ""
            return "degraded", f"ran by {route.used}, not {route.promised}{explanation}"

    outcomes = {case.outcome for case in cases}
    if not outcomes:
        return "not-run", "there was no test"
    if "not-run" in outcomes:
        return "not-run", "pytest collected tests, and did not run them"
    if outcomes == {"skipped"}:
        return "not-run", "every test was skipped"
    if outcomes.isdisjoint(_PASSING):
        return "not-run", "every test was skipped or expected to fail"

    passed = _count_tests(sum(case.outcome in _PASSING for case in cases))
    if simulated:
        return "simulated", f"{passed} passed, but not on hardware"
    return "passed", passed


def _count_tests(number: int) -> str:
    return "1 test" if number == 1 else f"{number} tests"
