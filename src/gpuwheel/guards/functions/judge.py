"""Say what a function does in each pass, and which terms make one pass differ from another."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuwheel.guards.functions import conventions
from gpuwheel.guards.functions.behaviour import Behaviour, Failure, behaviour_of
from gpuwheel.guards.functions.index import ProjectIndex
from gpuwheel.guards.functions.outline import Function, blank, split_arguments
from gpuwheel.guards.functions.syntax import Call, parse_body, runs_only_sometimes, text_of
from gpuwheel.guards.functions.variants import PassGroup, bodies_of, in_groups
from gpuwheel.guards.results import GuardResults, Term
from gpuwheel.guards.sources import Branch, MacroChange
from gpuwheel.guards.states import Mask

_DEEPEST_CALL = 3
_MOST_OVERLOADS = 8
_LONGEST_MACRO = 1500
_EMPTY_VALUE = re.compile(
    r"|(std::[\w:<>, ]*|[\w:]*)[({](0[\w.]*(, ?0[\w.]*)*)?[)}]|0[.fuUlL0]*|\"\"|[\w:]*nullopt|NAN"
)
_WEAK_ERROR = re.compile(r"-\d+|nullptr|NULL")


@dataclass(frozen=True)
class FunctionVerdict:
    """What a function may come to in a group of passes."""

    behaviours: tuple[Behaviour, ...]
    """There are several if one of its conditionals is undecided."""
    is_whole: bool
    """Whether those are all that it may come to."""
    branches_used: tuple[Branch, ...]
    """The branches that hold the macros and the failing functions that it uses."""

    @property
    def may_work(self) -> bool:
        return not self.is_whole or any(each.kind == "works" for each in self.behaviours)


class FunctionJudge:
    """The judge of one project's functions."""

    def __init__(self, results: GuardResults) -> None:
        self.results = results
        self.index = ProjectIndex(results.walk)
        self.verdicts = functools.cache(self._verdicts)
        self._choice_of_file = functools.cache(
            lambda function: Term.for_choice_of_file(function.source.path, function.line)
        )

    def passes_running(self, function: Function) -> Mask:
        """Return the passes that may compile a function into code that runs.

        Every pass reads it, but the host pass drops a kernel, and a device pass a host function.
        """
        results = self.results
        compiling = results.walk.may_compile(function.source, function.branch)
        match self.index.side_of(function):
            case "kernel" | "device":
                return compiling & (results.device_passes | results.header_passes)
            case "host":
                return compiling & ~results.device_passes
            case _:
                return compiling

    def _verdicts(
        self, function: Function, *, is_thorough: bool = False
    ) -> list[tuple[FunctionVerdict, Mask]]:
        """Return each verdict on a function, with the passes in which it holds.

        With `is_thorough`, every variant is judged, and any call of a function that only fails is
        a failure. Without, that goes only for a call that passes nothing but a message.
        """

        def judge(group: PassGroup) -> FunctionVerdict:
            return _Inquiry(self.index, group, is_thorough).verdict_on(function)

        return list(in_groups(self.passes_running(function), judge))

    def is_fallback(self, function: Function, line: int, group: PassGroup) -> bool:
        """Say whether a line is only a way out at run time, in a branch that does real work."""
        inquiry = _Inquiry(self.index, group, is_thorough=False, open_functions=[function])
        bodies, _ = bodies_of(function, self.index.outline(function.source), self.index.walk, group)
        first_line = function.body_start[0]
        branch = function.source.branch_at(line)
        for body in bodies:
            if branch and function.holds(branch.line):
                rows = body.split("\n")[: branch.end - first_line]
                blank(rows, 0, branch.line - first_line + 1)
                body = "{" + "\n".join(rows) + "\n}"
            block = parse_body(body)
            behaviour = behaviour_of(body, function.parameter_list, inquiry)
            if block is None or behaviour.kind != "works":
                return False
            if not behaviour.can_return_early and not runs_only_sometimes(block, line - first_line):
                return False
        return True

    def skips_work(self, function: Function, bit: Mask) -> bool:
        """Say whether a pass goes past any branch of a function that would do real work."""
        inquiry = _Inquiry(self.index, PassGroup(bit), is_thorough=False, open_functions=[function])
        outline = self.index.outline(function.source)
        branches = [branch for conditional in function.conditionals for branch in conditional]
        skipped = [branch for branch in branches if not self.index.walk.may_take(branch) & bit]
        bodies = ["{" + outline.text_of(branch) + "\n}" for branch in skipped]
        return any(behaviour_of(body, "", inquiry).kind == "works" for body in bodies)

    def alternatives_to(self, function: Function) -> list[Function]:
        """Return the other definitions of the same function."""
        if function.branch is None and function.source not in self.index.walk.optional:
            return []
        others = self.index.outline(function.source).functions
        if not re.search(r"\bstatic\b", function.head):
            named = self.index.functions_named(function.short_name, most_files=_MOST_OVERLOADS)
            others = named or others
        return self._alternatives_among(others, function)

    def _alternatives_among(self, others: list[Function], function: Function) -> list[Function]:
        # A template's specialisations count, since they may be where its work is.
        overloads = [
            other
            for other in others
            if other is not function
            and other.qualified_name == function.qualified_name
            and len(other.parameter_types) == len(function.parameter_types)
        ]
        same = [other for other in overloads if other.parameter_types == function.parameter_types]
        # A stub may have other types, where the real ones come from a header that it lacks.
        passes = self.passes_running(function)
        return same or [other for other in overloads if not self.passes_running(other) & passes]

    def why_it_differs(
        self, function: Function, verdict: FunctionVerdict, bit: Mask, other: Mask | None
    ) -> list[Term]:
        """Return the terms that keep one pass from the work that the pass `other` may do.

        With no other pass, they are the terms that lead it to its stub.
        """
        walk = self.results.walk
        for branch in self._suspects(function, verdict, bit):
            conditional = branch.conditional
            missed = [each for each in conditional if not walk.may_take(each) & bit]
            if other is not None:
                missed = [each for each in missed if walk.may_take(each) & other]
            # The longest of the branches that it misses is the likeliest to hold the work.
            for each in sorted(missed, key=lambda each: each.line - each.end):
                if terms := self.results.terms_of_conditional(each, bit):
                    return terms
            # A stub may also be a branch with no alternative, in front of the work.
            outcome = walk.outcomes[branch]
            is_certain_to_take = walk.may_take(branch) & bit and not outcome.passed_over & bit
            other_may_not = other is None or (outcome.off | outcome.passed_over) & other
            if is_certain_to_take and other_may_not and not missed:
                return self.results.terms_of_conditional(branch, bit)

        is_chosen_by_build = function.source in walk.optional or walk.recorded & bit
        if is_chosen_by_build and all(each.kind != "idles" for each in verdict.behaviours):
            return [self._choice_of_file(function)]
        return []

    def _suspects(self, function: Function, verdict: FunctionVerdict, bit: Mask) -> list[Branch]:
        """List the branches whose conditionals may have chosen a stub, the likeliest first."""
        suspects: list[Branch] = []
        for behaviour in verdict.behaviours:
            if behaviour.row is not None:
                around = function.source.branch_at(function.body_start[0] + behaviour.row)
                enclosing = around.with_ancestors() if around else ()
                suspects += reversed([each for each in enclosing if function.holds(each.line)])
        by_size = sorted(function.conditionals, key=lambda each: each[0].line - each[-1].end)
        suspects += [conditional[0] for conditional in by_size]
        fails = any(behaviour.kind != "idles" for behaviour in verdict.behaviours)
        for branch in filter(None, [function.branch, *(verdict.branches_used if fails else ())]):
            suspects += branch.with_ancestors()
        outcomes = self.results.walk.outcomes
        reached = []
        for branch in dict.fromkeys(suspects):
            outcome = outcomes.get(branch)
            if outcome and (outcome.on | outcome.undecided | outcome.off) & bit:
                reached.append(branch)
        return reached


def how_it_is_lost(
    function: Function, verdict: FunctionVerdict, working: Iterable[Behaviour]
) -> str | None:
    """Say what a function does in place of its work, as in "only throws", if it is certainly lost.

    `working` is what it comes to where it works, which tells a stub's constant from an answer.
    """
    if verdict.may_work:
        return None
    real_results = {behaviour.returned for behaviour in working if behaviour.kind == "works"}
    phrases = [_describe(function, each, real_results) for each in verdict.behaviours]
    return None if None in phrases else phrases[0]


def _describe(function: Function, behaviour: Behaviour, real_results: set[str]) -> str | None:
    match behaviour.kind:
        case "throws":
            return "only throws"
        case "aborts":
            return "only aborts"
        case "errs":
            return "only returns an error"

    # In `if (n) { #if ... #else throw ...; #endif }`, all that is left of the work is to throw.
    failure = behaviour.possible_failure
    if failure and failure.row is not None:
        branch = function.source.branch_at(function.body_start[0] + failure.row)
        if branch and function.holds(branch.line):
            return _describe(function, failure, real_results)

    returned = behaviour.returned
    if conventions.asks_a_question(function.short_name):
        return None
    claims_success = returned != "true" and conventions.is_success_value(returned)
    if returned in real_results or not returned or claims_success:
        return "does nothing"
    reports_status = any(conventions.is_success_value(result) for result in real_results)
    if returned in ("false", "FALSE"):
        return "only returns false"
    if _WEAK_ERROR.fullmatch(returned) or (reports_status and not returned.islower()):
        return "only returns an error"
    # Any other constant or argument is a simple answer, such as a warp's size.
    return "does nothing" if _EMPTY_VALUE.fullmatch(returned) else None


@dataclass
class _Inquiry:
    """The judging of one function in one group of passes, which looks up what the body uses."""

    index: ProjectIndex
    group: PassGroup
    is_thorough: bool
    open_functions: list[Function] = field(default_factory=list)
    branches_used: list[Branch] = field(default_factory=list)

    def verdict_on(self, function: Function) -> FunctionVerdict:
        outline = self.index.outline(function.source)
        bodies, are_all = bodies_of(function, outline, self.index.walk, self.group)
        self.open_functions.append(function)
        behaviours: list[Behaviour] = []
        for body in bodies:
            behaviours.append(behaviour_of(body, function.parameter_list, self))
            if behaviours[-1].kind == "works" and not self.is_thorough:
                break  # Nothing is said of a function that may work.
        self.open_functions.pop()
        return FunctionVerdict(tuple(dict.fromkeys(behaviours)), are_all, tuple(self.branches_used))

    def expansion_of(self, call: Call) -> str | None:
        walk = self.index.walk
        definitions = self.index.macros.get(call.name, [])
        here = [each for each in definitions if each[0] is self.open_functions[-1].source]
        if not here and call.name.islower():
            return None  # A macro such as `free` in another file is probably not the one meant.
        changes = [
            change
            for source, change in here or definitions
            if self.group.is_in(walk.may_compile(source, change.branch))
        ]
        if len({change.body for change in changes}) != 1 or len(changes[0].body) > _LONGEST_MACRO:
            return None
        self.branches_used += [change.branch for change in changes[:1] if change.branch]
        return _substituted(changes[0], call)

    def failure_of(self, call: Call) -> Failure | None:
        is_too_deep = len(self.open_functions) > _DEEPEST_CALL
        if call.is_method or is_too_deep or not call.name.isidentifier():
            return None
        if not (call.only_gives_a_message or self.is_thorough):
            return None

        walk = self.index.walk
        named = self.index.functions_named(call.name, most_files=_MOST_OVERLOADS)
        if len(named) > _MOST_OVERLOADS or any(each in self.open_functions for each in named):
            return None
        failure: Failure | None = None
        causes: list[Branch] = []
        for function in named:
            if not self.group.is_in(walk.may_compile(function.source, function.branch)):
                continue
            verdict = self.verdict_on(function)
            for behaviour in verdict.behaviours:
                if behaviour.kind == "works" or behaviour.kind == "idles" or not verdict.is_whole:
                    return None
                failure = behaviour.kind
            causes += [conditional[0] for conditional in function.conditionals]
            causes += [function.branch] if function.branch else []
        self.branches_used += causes
        return failure


def _substituted(macro: MacroChange, call: Call) -> str:
    """Put a call's arguments into a macro's body, well enough to tell what it does."""
    arguments = [text_of(argument) for argument in call.arguments]
    if macro.parameters is None:
        return f"{macro.body}({', '.join(arguments)})" if arguments else macro.body
    parameters = split_arguments(macro.parameters)
    by_name = dict(zip(parameters, arguments, strict=False))
    by_name["__VA_ARGS__"] = ", ".join(arguments[len(parameters) - 1 :]) or '""'
    body = re.sub(r"(?<!#)#(?!#)\s*\w+", '""', macro.body)
    body = re.sub(r"\w+", lambda word: by_name.get(word[0], word[0]), body)
    return re.sub(r"\s*##\s*", "", body)
