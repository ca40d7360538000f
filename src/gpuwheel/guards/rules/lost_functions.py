"""Find the functions that do real work in one cell, and in another are only stubs.

This needs nothing from the matrix but its cells. A function's stub may be a branch within its body,
a second definition under the opposite condition or in a file that only some cells compile, or a
macro that has two definitions.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from gpuwheel.guards.defines import distance
from gpuwheel.guards.functions import conventions
from gpuwheel.guards.functions.behaviour import Behaviour
from gpuwheel.guards.functions.judge import FunctionJudge, FunctionVerdict, how_it_is_lost
from gpuwheel.guards.functions.outline import Function
from gpuwheel.guards.passes import mentions_device_macro
from gpuwheel.guards.results import GuardResults, Term, tests_the_target
from gpuwheel.guards.rules import intended
from gpuwheel.guards.rules.losses import LostFunction
from gpuwheel.guards.sources import SourceFile
from gpuwheel.guards.states import Mask, bits_of, lowest_bit

# These two only save the time of parsing what is too long to be a stub.
_LONGEST_STUB = 30
_LARGEST_FILE_OF_STUBS = 30_000
_MAY_FAIL = re.compile(
    r"(?i)throw|abort|trap|exit|fatal|error|return.*err|unsupp|not_?impl|\(\s*(false|0)\b"
)


def find_lost_functions(
    judge: FunctionJudge,
    sources: Iterable[SourceFile],
    passes: Mask,
    ignored: Mapping[Function, Mask],
) -> list[LostFunction]:
    """Return what these passes lose of the functions in these files, the gravest first."""
    varying_macros = _macros_that_may_fail(judge)
    candidates = [each for source in sources for each in _candidates(judge, source, varying_macros)]
    served = _passes_served_by_family(judge, candidates)
    lost: list[LostFunction] = []
    for function in candidates:
        wanted = passes & ~ignored.get(function, 0)
        wanted &= ~served.get(intended.family_of(function) or "", 0)
        lost += _with_fewest_causes(list(_losses_of(judge, function, wanted)))
    return sorted(lost, key=lambda loss: loss.rank)


def _passes_served_by_family(judge: FunctionJudge, functions: list[Function]) -> dict[str, Mask]:
    """Return the device passes in which some member of each family works."""
    served: dict[str, Mask] = defaultdict(int)
    for function in functions:
        if family := intended.family_of(function):
            for verdict, mask in judge.verdicts(function):
                if verdict.may_work:
                    served[family] |= mask & judge.results.device_passes
    return served


def _with_fewest_causes(losses: list[LostFunction]) -> Iterator[LostFunction]:
    """Let a cell that has two causes join the finding of a like cell that has only one of them."""
    for loss in losses:
        alike = [
            other.terms
            for other in losses
            if other.cell.backend == loss.cell.backend
            and other.cell.os == loss.cell.os
            and other.targets == loss.targets
            and set(other.terms) <= set(loss.terms)
        ]
        yield replace(loss, terms=min(alike, key=len))


def _macros_that_may_fail(judge: FunctionJudge) -> list[str]:
    """Return the macros that some passes define as a failure, and others do not."""
    walk = judge.results.walk
    names = []
    for name, definitions in judge.index.macros.items():
        if len(definitions) < 2 or conventions.kind_of_call(name) != "other":
            continue
        varying = [each for _, each in definitions if each.branch and walk.differs(each.branch)]
        if any(_MAY_FAIL.search(change.body) for change in varying):
            names.append(name)
    return names


def _candidates(judge: FunctionJudge, source: SourceFile, macros: list[str]) -> Iterator[Function]:
    """Yield the functions of a file that are not the same in every pass."""
    walk = judge.results.walk
    differing = {branch for branch in source.branches if walk.differs(branch)}
    # The work may also be in a branch that is undecided in some passes and off in the others.
    differing.update(each for branch in list(differing) for each in branch.conditional)
    macros_used = [name for name in macros if name in source.code]
    may_be_file_of_stubs = source in walk.optional and len(source.code) < _LARGEST_FILE_OF_STUBS
    # A kernel may lack its work in every pass.
    differing.update(
        each
        for each in source.branches
        if each in walk.outcomes and mentions_device_macro(each.directive)
    )
    if not (differing or macros_used or may_be_file_of_stubs):
        return

    outline = judge.index.outline(source)
    for function in outline.functions:
        body = outline.lines[function.body_start[0] - 1 : function.body_end[0]]
        around = function.branch.with_ancestors() if function.branch else ()
        has_guard = any(conditional[0] in differing for conditional in function.conditionals)
        may_be_stub = len(body) < _LONGEST_STUB and not differing.isdisjoint(around)
        if may_be_file_of_stubs and len(body) < _LONGEST_STUB:
            may_be_stub |= bool(_MAY_FAIL.search("".join(body)))
        uses_macro = any(name in line for name in macros_used for line in body)
        if has_guard or may_be_stub or uses_macro:
            yield function


def _losses_of(judge: FunctionJudge, function: Function, wanted: Mask) -> Iterator[LostFunction]:
    results = judge.results
    verdicts = judge.verdicts(function)
    stubs = [(verdict, mask & wanted) for verdict, mask in verdicts if not verdict.may_work]
    if not any(stubbed for _, stubbed in stubs):
        return
    everywhere = list(verdicts)
    for alternative in judge.alternatives_to(function):
        everywhere += judge.verdicts(alternative)
    behaviours = [each for verdict, _ in everywhere for each in verdict.behaviours]

    reported = set()
    for stub, stubbed in stubs:
        outcome = how_it_is_lost(function, stub, behaviours)
        is_its_job = outcome != "only throws" and conventions.handles_errors(function.short_name)
        if outcome is None or is_its_job:
            continue
        working = 0
        for verdict, mask in everywhere:
            if any(_is_more_than(each, stub, function) for each in verdict.behaviours):
                working |= mask

        comparisons = list(_comparable_passes(results, stubbed, working))
        if not working and _is_kernel_for_other_targets(judge, function, stubbed):
            for cell, passes in results.cells_of(stubbed):
                comparisons.append((passes & results.used_by(cell.gpus, cell), 0))
        for passes, peers in comparisons:
            loss = _loss_in(judge, function, stub, outcome, passes, peers)
            if loss and (loss.cell.id, loss.terms) not in reported:
                reported.add((loss.cell.id, loss.terms))
                yield loss


def _is_kernel_for_other_targets(judge: FunctionJudge, function: Function, stubbed: Mask) -> bool:
    """Recognise a kernel whose work no pass compiles, for want of a target.

    Its bytes cannot show that, since they have no real kernel to compare with.
    """
    if judge.index.side_of(function) != "kernel" or intended.family_of(function):
        return False
    return judge.skips_work(function, lowest_bit(stubbed))


def _comparable_passes(
    results: GuardResults, stubbed: Mask, working: Mask
) -> Iterator[tuple[Mask, Mask]]:
    """Yield a cell's passes that have only the stub, with the working passes of their kind."""
    device = results.device_passes
    for cell, passes in results.cells_of(stubbed):
        on_device = passes & results.used_by(cell.gpus, cell) & ~working
        if on_device and working & device:
            yield on_device, working & device

        peers = working & ~device
        if not passes & ~device & ~results.header_passes:
            # Nothing includes this header, so it may well be for another back end alone.
            peers = sum(
                mask for other, mask in results.cells_of(peers) if other.backend == cell.backend
            )
        # It is no loss if another of the cell's own files has the real thing.
        if passes & ~device and peers and not peers & results.cell_masks[cell.id]:
            yield passes & ~device, peers


def _is_more_than(behaviour: Behaviour, stub: FunctionVerdict, function: Function) -> bool:
    """Say whether a behaviour is the real thing, beside a stub."""
    if behaviour.kind == "works":
        return True
    # To get to the end of any statement at all is more than to fail.
    stub_fails = all(each.kind != "idles" for each in stub.behaviours)
    name = function.short_name
    is_only_a_gate = conventions.asks_a_question(name) or conventions.handles_errors(name)
    return (
        stub_fails and behaviour.kind == "idles" and not behaviour.is_empty and not is_only_a_gate
    )


def _loss_in(
    judge: FunctionJudge,
    function: Function,
    stub: FunctionVerdict,
    outcome: str,
    passes: Mask,
    working: Mask,
) -> LostFunction | None:
    """Describe the loss in some passes of one cell, unless it is what the cell is meant to lack."""
    results = judge.results
    is_device_code = bool(passes & results.device_passes)
    is_helper = is_device_code and judge.index.side_of(function) != "kernel"
    if is_helper:
        passes &= intended.passes_relying_on(judge, function)
    if not passes:
        return None
    cell = results.passes[lowest_bit(passes)].cell
    working_cells = list(results.cells_of(working))
    nearest = min(working_cells, key=lambda each: distance(cell, each[0]), default=None)
    works_in, working_there = nearest or (None, None)
    terms: list[Term] = []
    for bit in bits_of(passes):
        found = judge.why_it_differs(function, stub, bit, working_there)
        if working_there:
            terms += results.without_shared_terms(found, lowest_bit(working_there))
        elif tests_the_target(found):
            terms += found
    if not terms or any(term.holds is None for term in terms):
        return None  # It is one stub or another, and neither's guard is known to be the cause.
    if tests_the_target(terms) and not is_device_code:
        return None  # Host code fails every test of the target, in every cell.

    code = _guarded_code(judge, function, terms[0])
    if intended.is_meant_to_lack(cell, works_in or cell, function, terms, code):
        return None
    is_idle = outcome in ("does nothing", "only returns false")
    if is_idle and (is_helper or not is_device_code):
        gives_constant = is_helper and "constexpr" in function.head
        if gives_constant or intended.may_do_nothing(
            function, cell, (other for other, _ in working_cells)
        ):
            return None

    return LostFunction(
        function=function,
        cell=cell,
        targets=results.targets_of(list(bits_of(passes))) if tests_the_target(terms) else (),
        outcome="only aborts" if is_device_code and outcome == "only throws" else outcome,
        terms=tuple(dict.fromkeys(terms)),
        works_in=works_in,
        rank=(
            is_helper,
            is_idle and not is_device_code,
            not intended.mentions_gpus(function, f"{function.source.path.parent.name} {code}"),
            works_in is not None and works_in.backend != cell.backend,
            is_device_code,
        ),
    )


def _guarded_code(judge: FunctionJudge, function: Function, term: Term) -> str:
    """Return the text of the conditional that a term is in, and else that of the function too."""
    lines = judge.index.outline(function.source).lines
    first = term.branch.conditional[0]
    guarded = []
    if first.path == function.source.path:
        guarded = lines[first.line : term.branch.conditional[-1].end]
    if not guarded or not function.holds(first.line):
        guarded += lines[function.line - 1 : function.body_end[0]]
    return "\n".join(guarded)
