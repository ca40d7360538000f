"""Parse a source file into a tree of conditional branches, #includes and #defines.

Nothing is evaluated here, so a file is parsed once however often it is included. The nodes compare
by identity, which makes them cheap keys for the caches of `walk`.
"""

import bisect
import codecs
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpuwheel.guards.files import TEMPLATE_SUFFIXES
from gpuwheel.guards.lexing import Directive, Tokens, find_directives, strip_comments, tokenize

_OPENING_DIRECTIVES = ("if", "ifdef", "ifndef")
_ALTERNATIVE_DIRECTIVES = ("elif", "elifdef", "elifndef", "else")
_DEFINITION = re.compile(r"(?P<name>[A-Za-z_$][\w$]*)(?:\((?P<parameters>[^)]*)\))?(?P<body>.*)")
_HEADER_NAME = re.compile(r'"(?P<quoted>[^"]+)"|<(?P<bracketed>[^>]+)>')
_POP_MACRO = re.compile(r'pop_macro\s*\(\s*"(?P<name>\w+)')
_END_OF_FILE = 2**31 - 1


@dataclass(eq=False, slots=True)
class Include:
    """An #include or #include_next."""

    name: str
    """The header's name. It is empty if a macro gives it, and for #include_next."""
    quoted: bool


@dataclass(eq=False, slots=True)
class MacroChange:
    """A #define, an #undef, a `#pragma pop_macro`, or a line that the build will fill in."""

    kind: Literal["define", "undef", "pop", "configure"]
    name: str
    branch: "Branch | None"
    """The innermost branch that it stands in."""
    body: str = ""
    parameters: str | None = None
    """The text between the brackets of a function-like macro."""


@dataclass(eq=False, slots=True)
class Branch:
    """The lines from an #if, #elif or #else to the next directive of the same conditional."""

    path: Path
    line: int
    directive: str
    """Its first line as messages show it, such as "#ifdef FOO"."""
    condition: Tokens | None
    """Its condition, with #ifdef rewritten to use `defined`. It is None for #else."""
    conditional: "Conditional" = field(repr=False)
    """All the branches from its #if to its #endif, itself among them."""
    parent: "Branch | None"
    end: int = _END_OF_FILE
    """The line of the directive that ends it."""
    body: "list[Node]" = field(default_factory=list)

    def with_ancestors(self) -> "Iterator[Branch]":
        """Yield this branch, and then each branch around it, from the inside out."""
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent

    def with_earlier(self) -> "list[Branch]":
        """Return the branches whose conditions decide whether this one is taken, in order."""
        return self.conditional[: self.conditional.index(self) + 1]


Conditional = list[Branch]
"""Everything from an #if to its #endif."""
Node = Include | MacroChange | Conditional


@dataclass(eq=False)
class SourceFile:
    """A parsed source file or header."""

    path: Path
    code: str
    """Its text without comments."""
    body: list[Node] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    """All its branches at any depth, in the order of their lines."""
    include_once: bool = False
    """Whether it has an include guard or `#pragma once`. An include guard is not a branch."""
    changes: list[MacroChange] = field(default_factory=list)
    """All its #defines and their like, at any depth."""
    conditionals: list[Conditional] = field(default_factory=list)
    """All its conditionals at any depth, in the order of their first lines."""

    @functools.cached_property
    def directory(self) -> str:
        return self.path.parent.as_posix()

    def branch_at(self, line: int) -> Branch | None:
        """Return the innermost branch that holds a line, or None if it is outside every #if."""
        before = bisect.bisect_left(self.branches, line, key=lambda branch: branch.line)
        branch = self.branches[before - 1] if before else None
        while branch and line >= branch.end:
            branch = branch.parent
        return branch


def read_source(path: Path) -> SourceFile:
    """Parse a file. Nothing in it is an error, since reporting errors is the compiler's job."""
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return parse_source(path, data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace"))


def parse_source(path: Path, text: str) -> SourceFile:
    source = SourceFile(path, strip_comments(text.replace("\r\n", "\n")))

    directives = list(find_directives(source.code))
    if _has_include_guard(directives):
        source.include_once = True
        directives = directives[1:-1]
    builder = _TreeBuilder(source)
    for directive in directives:
        builder.add(directive)
    return source


def _has_include_guard(directives: list[Directive]) -> bool:
    """Say whether `#ifndef X`, `#define X` and `#endif` enclose all the other directives."""
    if len(directives) < 3:
        return False
    first, second, last = directives[0], directives[1], directives[-1]
    if first.name not in _OPENING_DIRECTIVES or second.name != "define" or last.name != "endif":
        return False

    name, _, value = second.text.partition(" ")
    condition = [token for token in _condition_of(first) or () if token not in ("(", ")")]
    if condition != ["!", "defined", name]:
        return False
    if value and len(directives) == 3:
        return False  # This is a default value, which the build may override.

    # The first #if must have no other branch, and must not end before the last #endif.
    depth = 0
    for directive in directives[1:-1]:
        if directive.name in _OPENING_DIRECTIVES:
            depth += 1
        elif depth == 0 and directive.name in ("endif", *_ALTERNATIVE_DIRECTIVES):
            return False
        elif directive.name == "endif":
            depth -= 1
    return True


def _condition_of(directive: Directive) -> Tokens | None:
    if directive.name == "else":
        return None
    tokens = tokenize(directive.text)
    if directive.name in ("ifdef", "elifdef"):
        return ("defined", "(", *tokens[:1], ")")
    if directive.name in ("ifndef", "elifndef"):
        return ("!", "defined", "(", *tokens[:1], ")")
    return tokens


class _TreeBuilder:
    """Add directives to a file's tree one by one. An #endif too many or too few is ignored."""

    def __init__(self, source: SourceFile) -> None:
        self._source = source
        self._open_conditionals: list[Conditional] = []
        self._is_template = source.path.name.endswith(TEMPLATE_SUFFIXES)

    def add(self, directive: Directive) -> None:
        name = directive.name
        current = self._open_conditionals[-1][-1] if self._open_conditionals else None
        body = current.body if current else self._source.body

        if name in _OPENING_DIRECTIVES:
            conditional: Conditional = []
            self._add_branch(directive, conditional, parent=current)
            body.append(conditional)
            self._source.conditionals.append(conditional)
            self._open_conditionals.append(conditional)
        elif name in _ALTERNATIVE_DIRECTIVES and current:
            current.end = directive.line
            self._add_branch(directive, current.conditional, current.parent)
        elif name == "endif" and current:
            current.end = directive.line
            self._open_conditionals.pop()
        elif name in ("include", "include_next"):
            body.append(_parse_include(directive))
        elif name == "pragma" and directive.text == "once":
            self._source.include_once = True
        else:
            change = _parse_placeholder(directive, current) if self._is_template else None
            change = change or _parse_macro_change(directive, current)
            if change:
                body.append(change)
                self._source.changes.append(change)

    def _add_branch(
        self, directive: Directive, conditional: Conditional, parent: Branch | None
    ) -> None:
        branch = Branch(
            path=self._source.path,
            line=directive.line,
            directive=" ".join(f"#{directive.name} {directive.text}".split()),
            condition=_condition_of(directive),
            conditional=conditional,
            parent=parent,
        )
        conditional.append(branch)
        self._source.branches.append(branch)


def _parse_include(directive: Directive) -> Include:
    match = _HEADER_NAME.match(directive.text)
    if not match or directive.name == "include_next":
        return Include("", quoted=False)
    return Include(match["quoted"] or match["bracketed"], quoted=bool(match["quoted"]))


def _parse_placeholder(directive: Directive, branch: Branch | None) -> MacroChange | None:
    """Recognise a line of a template that CMake, Meson or Autoconf rewrites."""
    is_filled_in = directive.name == "define" and re.search(r"@\w+@|\$\{", directive.text)
    if is_filled_in or directive.name in ("cmakedefine", "mesondefine", "undef"):
        match = _DEFINITION.match(directive.text.removeprefix("01").lstrip())  # #cmakedefine01
        if match:
            return MacroChange("configure", match["name"], branch)
    return None


def _parse_macro_change(directive: Directive, branch: Branch | None) -> MacroChange | None:
    if directive.name == "define" and (match := _DEFINITION.match(directive.text)):
        return MacroChange("define", match["name"], branch, match["body"], match["parameters"])
    if directive.name == "undef" and (match := _DEFINITION.match(directive.text)):
        return MacroChange("undef", match["name"], branch)
    if directive.name == "pragma" and (match := _POP_MACRO.match(directive.text)):
        return MacroChange("pop", match["name"], branch)
    return None
