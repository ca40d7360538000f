"""Warn of guards that test a toolkit's macro where it does not exist: not yet, or no longer."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuwheel import backends
from gpuwheel.backends.base.macros import RemovedMacro
from gpuwheel.core.errors import Location
from gpuwheel.core.findings import Finding
from gpuwheel.guards import headers
from gpuwheel.guards.passes import names_a_target
from gpuwheel.guards.results import GuardResults
from gpuwheel.guards.sources import Branch, MacroChange, SourceFile
from gpuwheel.guards.states import Mask
from gpuwheel.guards.tree import SourceTree
from gpuwheel.guards.walk import BranchOutcome
from gpuwheel.matrix.cell import Cell


def check_version_macros(results: GuardResults, sources: Iterable[SourceFile]) -> Iterator[Finding]:
    """Warn of each test of a macro such as CUDA_VERSION that comes before its header."""
    for branch, outcome in _outcomes_in(results, sources):
        for (name, header), passes in _tested_without_header(outcome).items():
            message = (
                f"{name} is tested where no header that defines it can have been included, so it "
                f"counts as undefined. Include <{header}> first."
            )
            where = Location(branch.path, branch.line)
            for cell, _ in results.cells_of(passes):
                yield Finding("warning", "macro-not-visible", message, cell.id, where)


def check_removed_macros(
    results: GuardResults, sources: Iterable[SourceFile], tree: SourceTree
) -> Iterator[Finding]:
    """Warn of the first guard in each file that tests a macro which the toolkit has dropped."""
    for source in sources:
        reported = set()
        for branch, outcome in _outcomes_in(results, [source]):
            for name, passes in _removed_macros_tested(outcome, tree).items():
                for cell, _ in results.cells_of(passes):
                    message = _describe_removal(branch, name, cell)
                    if message and (cell.id, name) not in reported:
                        reported.add((cell.id, name))
                        where = Location(branch.path, branch.line)
                        yield Finding("warning", "macro-removed", message, cell.id, where)


@functools.cache
def _removed_names() -> frozenset[str]:
    return frozenset(name for backend in backends.every() for name in backend.macros.removed_macros)


def _removed_macros_tested(outcome: BranchOutcome, tree: SourceTree) -> dict[str, Mask]:
    """Return the passes that tested a removed macro which nothing has put back, by its name."""
    passes: dict[str, Mask] = defaultdict(int)
    for answers, testing in outcome.tested.items():
        for name in sorted(_removed_names().intersection(answers.macros_read)):
            for macro, mask in answers.macros_read[name].parts:
                is_open = macro.status == "unknown" and tree.build_may_define(name)
                if macro.status != "defined" and not is_open:
                    passes[name] |= mask & testing
    return passes


def _describe_removal(branch: Branch, name: str, cell: Cell) -> str | None:
    backend = backends.get(cell.backend)
    macro = backend.macros.removed_macros.get(name)
    if macro is None or cell.version is None or cell.version < macro.since:
        return None
    if _allows_for_removal(branch, name, macro):
        return None
    return (
        f"`{branch.directive}` tests {name}, which {backend.title} {macro.since} and later do not "
        f"define, so it counts as 0. {macro.advice}"
    )


def _allows_for_removal(branch: Branch, name: str, macro: RemovedMacro) -> bool:
    """Say whether a conditional supplies a removed macro, or tests a version or another macro."""
    if any(isinstance(node, MacroChange) and node.name == name for node in branch.body):
        return True
    around = [each for enclosing in branch.with_ancestors() for each in enclosing.with_earlier()]
    if any(token in headers.version_macros() for each in around for token in each.condition or ()):
        return True
    tested = {token for each in branch.conditional for token in each.condition or ()} - {name}
    if macro.successor:
        return macro.successor in tested
    return any(names_a_target(token) for token in tested)


def _outcomes_in(
    results: GuardResults, sources: Iterable[SourceFile]
) -> Iterator[tuple[Branch, BranchOutcome]]:
    for source in sources:
        for branch in source.branches:
            if branch in results.walk.outcomes:
                yield branch, results.walk.outcomes[branch]


def _tested_without_header(outcome: BranchOutcome) -> dict[tuple[str, str], Mask]:
    """Return the passes that tested a version macro too early, by that macro and its header."""
    passes: dict[tuple[str, str], Mask] = defaultdict(int)
    for answers, testing in outcome.tested.items():
        for name, state in answers.macros_read.items():
            for macro, mask in state.parts:
                if macro.missing_header:
                    passes[name, macro.missing_header] |= mask & testing
    return passes
