"""Follow each source file through its conditionals and #includes, in every pass at once.

Two masks go along with the walk. `surely` has the passes that are certain to reach the current
line. `perhaps` has those that reach it only if some undecided condition turns out their way. The
two never overlap, and a pass that is in neither does not reach the line.

A large project would take millions of steps here, so each kind of step is cached, and so is the
effect of a whole header (see `journal`). Measure any change with benchmarks/guards_speed.py.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel import backends
from gpuwheel.guards import headers
from gpuwheel.guards.commands import FileSettings
from gpuwheel.guards.conditions import Answers, Condition
from gpuwheel.guards.defines import CellDefines
from gpuwheel.guards.files import language_of, suffix_of
from gpuwheel.guards.journal import HeaderEffect, Journal
from gpuwheel.guards.lexing import Tokens
from gpuwheel.guards.macros import UNDECIDED, UNKNOWN, Macro, macro_after
from gpuwheel.guards.passes import CompilerPass, passes_of
from gpuwheel.guards.sources import Branch, Conditional, Include, MacroChange, Node, SourceFile
from gpuwheel.guards.states import MacroState, MacroStates, Mask, bits_of
from gpuwheel.guards.tree import SourceTree
from gpuwheel.matrix.cell import Cell

# A header may include itself, to define something once for each type, say.
_MOST_VISITS_AT_ONCE = 3
# Headers that include each other in a circle with no guard could take a lifetime to follow.
_MOST_VISITS_PER_SOURCE = 50_000
_MOST_EFFECTS_PER_HEADER = 16


@dataclass(slots=True)
class BranchOutcome:
    """The passes in which a branch was on, undecided or off.

    A branch of a header can be in several of these masks for the same pass, since each source file
    that includes the header may have other macros.
    """

    on: Mask = 0
    undecided: Mask = 0
    off: Mask = 0
    """The passes that reached its conditional and did not take it."""
    passed_over: Mask = 0
    """The passes that may have taken neither this branch nor an earlier one."""
    tested: dict[Answers, Mask] = field(default_factory=dict)
    """Each set of answers that its condition had, with the passes that tested it then."""


@dataclass(frozen=True)
class Walk:
    """What following a project's sources found."""

    states: MacroStates
    outcomes: dict[Branch, BranchOutcome]
    """The outcome of each branch whose conditional some pass reached."""
    compiled: dict[SourceFile, Mask]
    """The passes that surely or perhaps read each file."""
    unfinished: dict[Path, str]
    """The source files that could not be followed to their end, each with the reason."""
    optional: set[SourceFile]
    """The source files that the builds of some cells leave out."""
    recorded: Mask
    """The passes of those cells whose builds have shown which files they compile."""

    def may_take(self, branch: Branch) -> Mask:
        """Return the passes that surely or perhaps compile a branch."""
        outcome = self.outcomes.get(branch)
        return outcome.on | outcome.undecided if outcome else 0

    def may_compile(self, source: SourceFile, branch: Branch | None) -> Mask:
        """Return the passes that may compile what stands in a branch of a file, or outside all."""
        return self.may_take(branch) if branch else self.compiled[source]

    def differs(self, branch: Branch) -> bool:
        """Say whether some pass may take a branch, and another is certain to go past it."""
        taking = self.may_take(branch)
        return bool(taking and self.outcomes[branch].off & ~taking)


class _TooManyVisitsError(Exception):
    """One source file includes headers more often than any real one does."""


def walk_sources(
    tree: SourceTree, cells: Iterable[Cell], defines: Mapping[str, CellDefines]
) -> Walk:
    """Preprocess a project's own sources, for every pass of every cell."""
    passes: list[CompilerPass] = []
    for cell in cells:
        passes += passes_of(cell)
    preprocessor = _Preprocessor(tree, MacroStates(passes), defines)

    unfinished = {}
    # Headers come last, because one is taken on its own only if nothing has included it.
    for path in sorted(tree.files.own_sources, key=lambda path: language_of(path) == "header"):
        source = tree.read(path)
        if language_of(path) == "header" and source in preprocessor.compiled:
            continue
        try:
            preprocessor.run(source, path)
        except RecursionError:
            unfinished[source.path] = "its conditionals or includes are nested too deeply"
        except _TooManyVisitsError:
            unfinished[source.path] = "its headers include each other without end"

    left_out = set().union(*(each.left_out for each in defines.values()))
    sources = [path for path in tree.files.own_sources if language_of(path) != "header"]
    states = preprocessor.states
    return Walk(
        states=states,
        outcomes=dict(preprocessor.outcomes),
        compiled=dict(preprocessor.compiled),
        unfinished=unfinished,
        optional={tree.read(path) for path in sources if path in left_out},
        recorded=states.mask_where(lambda each: defines[each.cell.id].is_recorded),
    )


def _compiles(compiler_pass: CompilerPass, suffix: str, settings: FileSettings | None) -> bool:
    """Say whether a pass is run on a source file with this suffix and these settings."""
    if settings is None:
        return False
    if settings.language:
        return compiler_pass.language == settings.language
    if compiler_pass.language != language_of(f"file{suffix}"):
        return False
    if compiler_pass.language == "gpu":
        return suffix in backends.get(compiler_pass.cell.backend).macros.device_suffixes
    return True


@dataclass(frozen=True)
class _Start:
    """How the preprocessing of a source file begins."""

    passes: Mask
    macros: dict[str, MacroState]
    """The macros that the build defines, or leaves undefined."""
    forced_includes: dict[str, Mask]


class _Preprocessor:
    """A preprocessor for many passes, which records the branches that each one takes."""

    def __init__(
        self, tree: SourceTree, states: MacroStates, defines: Mapping[str, CellDefines]
    ) -> None:
        self.states = states
        self.outcomes: dict[Branch, BranchOutcome] = defaultdict(BranchOutcome)
        self.compiled: dict[SourceFile, Mask] = defaultdict(int)
        self._tree = tree
        self._defines = defines
        self._effects: dict[tuple[SourceFile, Mask, Mask], list[HeaderEffect]] = defaultdict(list)

        # These start afresh for each source file.
        self._journal = Journal({})
        self._open_files: list[SourceFile] = []
        self._visits = 0

        # These functions depend only on their arguments, so their caches serve every source file.
        self._resolve = functools.cache(tree.resolve)
        self._macro_after = functools.cache(macro_after)
        self._condition = functools.cache(self._new_condition)
        self._cached_start = functools.cache(self._start)
        self._cached_state_if_skipped = functools.cache(self._state_if_skipped)
        self._cached_state_after_header = functools.cache(self._state_after_header)

    def run(self, source: SourceFile, path: str) -> None:
        """Preprocess one translation unit."""
        settings = tuple(defines.of(path) for defines in self._defines.values())
        start = self._cached_start(suffix_of(path), settings)
        self._journal = Journal(start.macros)
        self._open_files = []
        self._visits = 0
        for name, passes in start.forced_includes.items():
            self._follow([Include(name, quoted=True)], source, surely=passes, perhaps=0)
        self._enter_file(source, surely=start.passes, perhaps=0)

    def _start(self, suffix: str, settings: tuple[FileSettings | None, ...]) -> _Start:
        """Apply the settings that each cell has for a file."""
        by_cell = dict(zip(self._defines, settings, strict=True))
        passes = 0
        given: dict[str, dict[Macro, Mask]] = defaultdict(lambda: defaultdict(int))
        forced_includes: dict[str, Mask] = defaultdict(int)
        for bit, compiler_pass in self.states.passes.items():
            of_cell = by_cell[compiler_pass.cell.id]
            if of_cell and _compiles(compiler_pass, suffix, of_cell):
                passes |= bit
                for name in of_cell.forced_includes:
                    forced_includes[name] |= bit
                for name, macro in of_cell.macros.items():
                    if compiler_pass.accepts(name, macro):
                        given[name][macro] |= bit

        macros = {}
        for name, masks in given.items():
            state = self.states.initial(name)
            for macro, mask in masks.items():
                state = self.states.assigned(state, macro, mask, 0)
            macros[name] = state
        return _Start(passes, macros, forced_includes)

    def _new_condition(self, tokens: Tokens) -> Condition:
        return Condition(tokens, self.states)

    def _state_of(self, name: str) -> MacroState:
        return self._journal.macro(name) or self.states.initial(name)

    def _enter_file(self, source: SourceFile, surely: Mask, perhaps: Mask) -> None:
        journal = self._journal
        if source.include_once:
            surely_read, perhaps_read = journal.note_inclusion(source, surely, perhaps)
            unread = ~(surely_read | perhaps_read)
            # A pass that may have read the file already only perhaps reads it now.
            perhaps = (perhaps & unread) | (surely & perhaps_read & ~surely_read)
            surely &= unread
        if not (surely or perhaps):
            return

        # Most files meet a header with the macros that an earlier file met it with.
        effects = self._effects[source, surely, perhaps]
        for effect in effects:
            if journal.repeat(effect):
                return

        if self._open_files.count(source) >= _MOST_VISITS_AT_ONCE:
            self._give_up_on(source, surely | perhaps)
            return
        self._visits += 1
        if self._visits > _MOST_VISITS_PER_SOURCE:
            raise _TooManyVisitsError

        self.compiled[source] |= surely | perhaps
        self._open_files.append(source)
        journal.enter_header()
        self._follow(source.body, source, surely, perhaps)
        effects.insert(0, journal.leave_header())
        del effects[_MOST_EFFECTS_PER_HEADER:]
        self._open_files.pop()

    def _give_up_on(self, source: SourceFile, passes: Mask) -> None:
        """Take whatever a header might yet do for undecided, in place of following it again."""
        for branch in source.branches:
            self.outcomes[branch].undecided |= passes
            if branch.condition is not None:
                self.outcomes[branch].passed_over |= passes
        for change in source.changes:
            state = self._state_of(change.name)
            macro = self._macro_after(change)
            self._journal.set_macro(change.name, self.states.assigned(state, macro, 0, passes))

    def _follow(self, body: list[Node], source: SourceFile, surely: Mask, perhaps: Mask) -> None:
        """Obey the directives of a file or of a branch, in order."""
        for node in body:
            if isinstance(node, Include):
                header = self._resolve(node, source)
                if header:
                    self._enter_file(header, surely, perhaps)
                else:
                    self._include_outside_header(node.name, surely, perhaps)
            elif isinstance(node, MacroChange):
                self._change_macro(node, surely, perhaps)
            else:
                self._follow_conditional(node, source, surely, perhaps)

    def _change_macro(self, change: MacroChange, surely: Mask, perhaps: Mask) -> None:
        name = change.name
        if change.kind == "configure":
            # [project.defines] is how a user says what the build fills in.
            not_stated = self.states.mask_where(lambda each: name not in each.cell.settings.defines)
            surely &= not_stated
            perhaps &= not_stated
        state = self.states.assigned(
            self._state_of(name), self._macro_after(change), surely, perhaps
        )
        self._journal.set_macro(name, state)

    def _follow_conditional(
        self, conditional: Conditional, source: SourceFile, surely: Mask, perhaps: Mask
    ) -> None:
        """Share the passes out among the branches, and follow each branch with its share."""
        # All the conditions are tested before any body is followed. A pass that is only perhaps in
        # one branch would otherwise test the next condition with that branch's macros.
        reached = surely | perhaps
        shares = []
        for branch in conditional:
            outcome = self.outcomes[branch]
            testing = surely | perhaps
            if branch.condition is not None and testing:
                answers = self._condition(branch.condition).answers(self._journal.macro)
                outcome.tested[answers] = outcome.tested.get(answers, 0) | testing
                true = answers.true
                undecided = answers.undecided
            else:
                true = testing  # An #else takes every pass that is left.
                undecided = 0

            surely_on = surely & true
            perhaps_on = (perhaps & true) | (testing & undecided)
            off = reached & ~(surely_on | perhaps_on)
            outcome.on |= surely_on
            outcome.undecided |= perhaps_on
            outcome.off |= off
            if branch.body:
                shares.append((branch.body, surely_on, perhaps_on, off))

            # A pass goes on to the next branch if the condition is false, and perhaps if undecided.
            perhaps = (perhaps | (surely & undecided)) & ~true
            surely &= ~(true | undecided)
            outcome.passed_over |= surely | perhaps

        for body, _, _, off in shares:
            if off:
                self._skip(body, off)
        for body, surely_on, perhaps_on, _ in shares:
            if surely_on or perhaps_on:
                self._follow(body, source, surely_on, perhaps_on)

    def _skip(self, body: list[Node], off: Mask) -> None:
        """Learn what can be learnt from the #defines that some passes do not reach."""
        for node in body:
            if isinstance(node, MacroChange):
                state = self._state_of(node.name)
                self._journal.set_macro(node.name, self._cached_state_if_skipped(node, state, off))
            elif isinstance(node, list):
                for branch in node:
                    self._skip(branch.body, off)

    def _state_if_skipped(self, change: MacroChange, state: MacroState, off: Mask) -> MacroState:
        """Return a macro's state after a #define of it that is off in some passes.

        A macro that the project defines under a condition, such as HAVE_FOO, is taken to be the
        project's own. Where the condition is off, it is then undefined rather than unknown.
        """
        if change.kind in ("undef", "configure") or self._may_be_defined_elsewhere(change):
            return state
        still_unknown = sum(mask for macro, mask in state.parts if macro is UNKNOWN)
        undefined = Macro("undefined", origin=change.branch)
        return self.states.assigned(state, undefined, off & still_unknown, 0)

    def _may_be_defined_elsewhere(self, change: MacroChange) -> bool:
        """Say whether the compiler or the build may define a macro that the project defines."""
        name = change.name
        if name.startswith("_") or name == "NDEBUG" or name in self._tree.words_in_build_files:
            return True
        if any(macro is not UNKNOWN for macro, _ in self.states.initial(name).parts):
            return True

        # A #define under a test of the same macro, as in #ifndef, only gives it a default.
        if change.branch:
            for enclosing in change.branch.with_ancestors():
                if any(name in (branch.condition or ()) for branch in enclosing.with_earlier()):
                    return True
        return False

    def _include_outside_header(self, header: str, surely: Mask, perhaps: Mask) -> None:
        """Apply what is known of a header that cannot be read: the version macros it defines."""
        including = surely | perhaps
        for name, effect in headers.effects_of(header).items():
            defining = surely if effect == "defines" else 0
            state = self._state_of(name)
            state = self._cached_state_after_header(name, state, defining, including)
            self._journal.set_macro(name, state)

    def _state_after_header(
        self, name: str, state: MacroState, defining: Mask, including: Mask
    ) -> MacroState:
        """Return a version macro's state after an #include that defines it, or that may.

        `including` has all the passes that may obey the #include, and `defining` has those of them
        in which it is certain to define the macro.
        """
        parts = []
        for macro, mask in state.parts:
            affected = 0 if macro.status == "defined" else mask & including
            parts.append((macro, mask & ~affected))
            for bit in bits_of(affected):
                from_header = self.states.passes[bit].version_macro(name)
                if from_header is None:
                    parts.append((macro, bit))  # The macro belongs to another back end's toolkit.
                else:
                    parts.append((from_header if bit & defining else UNDECIDED, bit))
        return self.states.from_parts(parts)
