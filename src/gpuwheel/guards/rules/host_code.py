"""Warn of host code that depends on the target, which only device code can.

A compiler reads a GPU file once for each target, and once more for the host. That last time, macros
such as __CUDA_ARCH__ and __GFX9__ are undefined, whichever GPU the program will run on.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpuwheel.core.errors import Location
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, first_few
from gpuwheel.guards.files import language_of
from gpuwheel.guards.functions.judge import FunctionJudge
from gpuwheel.guards.functions.outline import Function
from gpuwheel.guards.lexing import spell, tokenize
from gpuwheel.guards.passes import device_macros_in, mentions_device_macro, names_a_target
from gpuwheel.guards.results import GuardResults, Term
from gpuwheel.guards.sources import Branch, Conditional, SourceFile
from gpuwheel.guards.states import Mask, bits_of
from gpuwheel.matrix.cell import Cell

_HOLDS_DEVICE_CODE = re.compile(r"__device__|\b[A-Z_]*(LAMBDA|DEVICE)\b\s*[({]")
_NUMBER = r"\(?\s*(\d\w*)\s*\)?"
_DECLARES_CONSTANT = re.compile(r"\bconst(?:expr)?\b[\w:\s]*?\b(\w+)\s*=")
_CONSTANT = re.compile(rf"{_DECLARES_CONSTANT.pattern}\s*{_NUMBER}\s*;")
_RETURNS_NUMBER = re.compile(rf"\s*return\s+{_NUMBER}\s*;\s*")
_ALWAYS_FAILS = re.compile(r"^\s*\w+\s*\(\s*(false|0)\b")
_ADVICE = "Ask the device for its properties at run time."


def check_host_conditions(judge: FunctionJudge, sources: Iterable[SourceFile]) -> Iterator[Finding]:
    """Warn of each conditional that tests the target in a host function, or around one."""
    results = judge.results
    for source in sources:
        for conditional in source.conditionals:
            if not _reads_device_macro(results, conditional):
                continue
            for cell, bit in _host_passes_at(results, conditional[0]):
                if message := _describe_host_condition(judge, source, conditional, cell, bit):
                    where = Location(source.path, conditional[0].line)
                    yield Finding("warning", "device-macro-in-host", message, cell.id, where)


def _reads_device_macro(results: GuardResults, conditional: Conditional) -> bool:
    """Say whether a conditional reads a device macro, or a macro that is defined under one."""
    for branch in conditional:
        outcome = results.walk.outcomes.get(branch)
        for answers in outcome.tested if outcome else ():
            for name, state in answers.macros_read.items():
                origins = [macro.origin for macro, _ in state.parts if macro.origin]
                guards = [each for origin in origins for each in origin.with_ancestors()]
                directives = [each.directive for guard in guards for each in guard.with_earlier()]
                if mentions_device_macro(" ".join([name, *directives])):
                    return True
    return False


def _host_passes_at(results: GuardResults, branch: Branch) -> Iterator[tuple[Cell, Mask]]:
    """Yield one host pass of each GPU cell that reaches a conditional."""
    outcome = results.walk.outcomes[branch]
    reaching = (outcome.on | outcome.undecided | outcome.off) & ~results.device_passes
    for cell, passes in results.cells_of(reaching & ~results.header_passes):
        if cell.targets:
            # A cell's last host pass is that of its GPU language.
            yield cell, max(bits_of(passes))


def _describe_host_condition(
    judge: FunctionJudge, source: SourceFile, conditional: Conditional, cell: Cell, bit: Mask
) -> str | None:
    results = judge.results
    outline = judge.index.outline(source)
    with_code = [branch for branch in conditional if outline.text_of(branch).strip()]
    has_host_branch = any(results.walk.may_take(branch) & bit for branch in with_code)
    never_has_device_pass = not results.walk.compiled[source] & results.device_passes
    is_host_file = never_has_device_pass and language_of(source.path.name) in ("c", "c++")

    for branch in conditional if is_host_file else with_code:
        terms = results.terms_of_conditional(branch, bit)
        macros = _deciding_device_macros(terms, cell)
        if not macros:
            continue
        is_taken = bool(results.walk.may_take(branch) & bit)
        asks_which_target = _asks_which_target([branch, *(term.branch for term in terms)], cell)
        if is_taken:
            # `!defined(__CUDA_ARCH__) || ...` says that it means to let the host in.
            is_wrong = asks_which_target and not any("defined" in term.text for term in terms)
        else:
            # `#ifdef __CUDA_ARCH__` with an #else is how one text serves both sides.
            only_refuses = _ALWAYS_FAILS.search(outline.text_of(branch))
            is_wrong = asks_which_target or not (has_host_branch or only_refuses)
        if not is_wrong:
            continue

        inside = outline.function_at(branch.line)
        functions = [inside] if inside else _functions_within(outline.functions, branch)
        if inside is None and (not asks_which_target or is_taken):
            functions = []
        names = [f"`{each.shown_name}`" for each in functions if _is_host_code(judge, each)]
        if names or (is_host_file and asks_which_target and not functions):
            subject = f"The host code of {first_few(names)}" if names else "This host file"
            effect = "always" if is_taken else "never"
            return (
                f"{subject} depends on {comma_list(macros)}, which only device code has. "
                f"So the host {effect} takes `{branch.directive}`, whatever the GPU. {_ADVICE}"
            )
    return None


def _deciding_device_macros(terms: Sequence[Term], cell: Cell) -> list[str]:
    """Return the device macros that decide a branch, unless another term would decide it anyway."""
    direct = [term for term in terms if term.branch.conditional is terms[0].branch.conditional]
    if len(direct) == len(terms) and not all(mentions_device_macro(term.text) for term in direct):
        return []
    # A macro that is defined under `!defined(__CUDA_ARCH__) || ...` is meant to be on for the host.
    if any(term.holds and term.text.startswith("!defined") for term in terms[len(direct) :]):
        return []
    macros = [name for term in terms for name in device_macros_in(term.text, cell.backend)]
    return list(dict.fromkeys(macros))


def _asks_which_target(branches: Iterable[Branch], cell: Cell) -> bool:
    """Tell a test of the target from one of whether this is device code at all."""
    for branch in branches:
        for tested in branch.with_earlier():
            text = spell(tested.condition or ())
            if any(names_a_target(name) for name in device_macros_in(text, cell.backend)):
                return True
            compared = re.findall(r"(\w+)\)? [<>=!]=? \(?(\w+)", text)
            if any(
                device_macros_in(" ".join(pair), cell.backend) and "0" not in pair
                for pair in compared
            ):
                return True
    return False


def _functions_within(functions: list[Function], branch: Branch) -> list[Function]:
    return [function for function in functions if branch.line < function.line < branch.end]


def _is_host_code(judge: FunctionJudge, function: Function) -> bool:
    lines = judge.index.outline(function.source).lines
    body = "\n".join(lines[function.body_start[0] - 1 : function.body_end[0]])
    return judge.index.side_of(function) == "host" and not _HOLDS_DEVICE_CODE.search(body)


@dataclass(frozen=True)
class _Value:
    """A number that a macro, a constant or a constexpr function has in one branch."""

    text: str
    source: SourceFile
    branch: Branch | None


def check_target_constants(
    judge: FunctionJudge, sources: Collection[SourceFile]
) -> Iterator[Finding]:
    """Warn where host code uses a number that differs by target, such as a wavefront's size."""
    results = judge.results
    for name, values in _target_constants(judge).items():
        names: list[str] = []
        for cell, passes in results.cells_of(results.walk.states.all_passes):
            host_passes = passes & ~results.device_passes & ~results.header_passes
            difference = _difference_from_host(results, values, cell, host_passes)
            if difference is None:
                continue
            names = names or _with_derived_names(judge, name)
            users = [
                user for each in names for user in _host_users(judge, each, sources, host_passes)
            ]
            if users:
                description, first = difference
                message = (
                    f"`{name}` is {description}, which lacks the macros of `{first.directive}`. "
                    f"The host uses it in {first_few(list(dict.fromkeys(users)))}. {_ADVICE}"
                )
                where = Location(first.path, first.line)
                yield Finding("warning", "device-macro-in-host", message, cell.id, where)


def _difference_from_host(
    results: GuardResults, values: list[_Value], cell: Cell, host_passes: Mask
) -> tuple[str, Branch] | None:
    """Say how a number differs between the host and one of a cell's targets, and by which #if."""
    # A pass over a .cpp file may leave the device macros open, since hipcc may be given that too.
    by_pass = [_values_in(results, values, bit) for bit in bits_of(host_passes)]
    on_host = [each[0] for each in by_pass if len({value.text for value in each}) == 1]
    if not on_host:
        return None
    for bit in bits_of(results.used_by(cell.gpus, cell)):
        on_device = _values_in(results, values, bit)
        if not on_device or on_host[0].text in {value.text for value in on_device}:
            continue
        branch = on_device[0].branch or on_host[0].branch
        if branch and _asks_which_target(branch.with_ancestors(), cell):
            target = results.passes[bit].target
            description = f"{on_device[0].text} for {target} but {on_host[0].text} in host code"
            tests = [each for each in branch.conditional if mentions_device_macro(each.directive)]
            return description, (tests or branch.conditional)[0]
    return None


def _target_constants(judge: FunctionJudge) -> dict[str, list[_Value]]:
    """Return the names that get a number in a conditional which tests a device macro."""
    walk = judge.results.walk
    values: dict[str, list[_Value]] = defaultdict(list)
    for source in walk.compiled:
        for conditional in source.conditionals:
            if not any(mentions_device_macro(branch.directive) for branch in conditional):
                continue
            for branch in conditional:
                for name, text in _numbers_in(judge, source, branch):
                    values[name].append(_Value(text, source, branch))
    # A macro may have a default outside the conditional.
    for name in values.keys() & judge.index.macros.keys():
        known = {value.branch for value in values[name]}
        for source, change in judge.index.macros[name]:
            if change.branch not in known:
                values[name].append(_Value(change.body.strip(), source, change.branch))
    return {name: each for name, each in values.items() if len(each) > 1}


def _numbers_in(
    judge: FunctionJudge, source: SourceFile, branch: Branch
) -> Iterator[tuple[str, str]]:
    for change in source.changes:
        is_constant = change.branch is branch and change.kind == "define" and not change.parameters
        if is_constant and (number := re.fullmatch(_NUMBER, change.body.strip())):
            yield change.name, number[1]
    if branch.end - branch.line > 20 or any(isinstance(node, list) for node in branch.body):
        return
    outline = judge.index.outline(source)
    function = outline.function_at(branch.line)
    text = outline.text_of(branch)
    if function is None and "{" not in text:
        yield from _CONSTANT.findall(text)
    elif function and judge.index.side_of(function) == "both":
        number = _RETURNS_NUMBER.fullmatch(text)
        if number:
            yield function.short_name, number[1]


def _values_in(results: GuardResults, values: list[_Value], passes: Mask) -> list[_Value]:
    return [
        value for value in values if results.walk.may_compile(value.source, value.branch) & passes
    ]


def _with_derived_names(judge: FunctionJudge, name: str) -> list[str]:
    """Return a name, and the macros and constants that are computed from it."""
    names = [name]
    for other, definitions in judge.index.macros.items():
        changes = [change for _, change in definitions if not change.parameters]
        if changes and all(name in each.body and name in tokenize(each.body) for each in changes):
            names.append(other)
    for source, line in judge.index.lines_with(name):
        outline = judge.index.outline(source)
        constant = _DECLARES_CONSTANT.search(outline.lines[line - 1])
        if constant and constant[1] != name and not outline.function_at(line):
            names.append(constant[1])
    return names


def _host_users(
    judge: FunctionJudge, name: str, sources: Collection[SourceFile], passes: Mask
) -> Iterator[str]:
    """Yield the host functions of these files in which these passes compile a use of a name."""
    for source, line in judge.index.lines_with(name):
        outline = judge.index.outline(source)
        function = outline.function_at(line)
        is_compiled = judge.results.walk.may_compile(source, source.branch_at(line)) & passes
        is_use = is_compiled and "static_assert" not in outline.lines[line - 1]
        if function and is_use and source in sources and _is_host_code(judge, function):
            yield f"`{function.shown_name}`"
