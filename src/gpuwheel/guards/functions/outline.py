"""Find the functions that a source file defines, and where their bodies lie.

This goes by braces, and leaves only the bodies to the parser. Outside function bodies, GPU code is
full of macros that stand for attributes, for namespaces and for whole heads of functions. One of
those can make a grammar lose the rest of the file, whereas the braces stay sound.
"""

import bisect
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpuwheel.guards.lexing import plain_lines
from gpuwheel.guards.sources import Branch, Conditional, SourceFile
from gpuwheel.guards.walk import Walk

_LONGEST_HEAD = 4000
_BRACE = re.compile(r"[{}]")
_BRACE_OR_SEMICOLON = re.compile(r"[{};]")
_BRACKET = re.compile(r"[()]")
_NAMESPACE = re.compile(r'\bnamespace\b([\w\s:]*)(?:\(\d+\)\s*)?$|\bextern\s*"[^"]*"\s*$')
_CLASS = re.compile(r"\b(?:class|struct|union|enum)\b")
_CLASS_NAME = re.compile(r"(\w+(?:<.*>)?)\s*(?:final\s*)?$", re.DOTALL)
_ENDS_AS_FUNCTION = re.compile(r"\(\d+\)\s*(?:(?:const|noexcept|override|final|try)\b\s*|&\s*)*$")
_SINGLE_COLON = re.compile(r"(?<!:):(?!:)")
_ACCESS = re.compile(r"\b(?:public|protected|private)\s*:(?!:)")
_AFTER_PARAMETERS = re.compile(r"(?<=\))(?:\s|const\b|noexcept\b)*(?:->|:(?!:))")
_ASSIGNMENT = re.compile(r"(?<![=!<>+\-*/%&|^])(?<!operator)(?<!operator )=(?!=)")
_INNERMOST_ANGLES = re.compile(r"(?<!operator)(?<!operator<)<[^<>]*>")
_ANGLES = r"<(?:[^<>()]++|<(?:[^<>()]++|<[^<>()]*+>)*+>)*+>"  # Up to three deep.
_NAME_AND_GROUP = re.compile(
    rf"(?P<name>(?<![\w:])(?:\w++(?:{_ANGLES})?\s*::\s*)*"
    rf"(?:operator\b\s*(?:\(\d+\)|[^(]+?)|~?\w++)(?:\s*{_ANGLES})?)\s*\((?P<group>\d+)\)"
)
_NOT_A_FUNCTION = re.compile(
    r"__(attribute|launch_bounds|cluster_dims|maxnreg|align|block_size|asm)__|__declspec|_Pragma"
    r"|alignas|decltype|noexcept|throw|requires|sizeof|static_assert"
)
_TYPE_WORDS = {"int", "long", "short", "char", "float", "double", "bool", "signed", "unsigned"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Function:
    """One definition of a function."""

    source: SourceFile
    name: str
    """Its name as the definition has it, or MACRO(argument) where a macro makes its head."""
    scope: tuple[str, ...]
    """The namespaces and classes around it."""
    is_in_class: bool
    head: str
    """Its attributes and its return type, and its name."""
    parameter_list: str
    line: int
    """The line of its name."""
    body_start: tuple[int, int]
    """The line and the column of the opening brace."""
    body_end: tuple[int, int]
    """The line of the closing brace, and the column after it."""
    branch: Branch | None
    """The innermost branch that holds all of it."""

    @functools.cached_property
    def short_name(self) -> str:
        """Its name without scopes and template arguments, as a call may have it."""
        return without_angles(self.name).rpartition("::")[2].strip()

    @functools.cached_property
    def qualified_name(self) -> str:
        """Its name with all its scopes, and with no template arguments but its own."""
        scopes, _, own_name = (
            self.name.rpartition("::") if self.name[-1] != ">" else ("", "", self.name)
        )
        parts = [*self.scope, scopes]
        return "::".join(
            [*(without_angles(part) for part in parts if part), "".join(own_name.split())]
        )

    @property
    def shown_name(self) -> str:
        """Its name as messages give it, which for a method includes its class."""
        return f"{self.scope[-1]}::{self.name}" if self.is_in_class else self.name

    @property
    def is_constructor_or_destructor(self) -> bool:
        *scopes, own_name = without_angles(self.qualified_name).split("::")
        return own_name.removeprefix("~") in scopes[-1:]

    @functools.cached_property
    def parameter_types(self) -> tuple[str, ...]:
        return tuple(_type_of(parameter) for parameter in split_arguments(self.parameter_list))

    @functools.cached_property
    def conditionals(self) -> list[Conditional]:
        """The conditionals that begin in its body."""
        every = self.source.conditionals
        first = bisect.bisect(every, self.body_start[0], key=lambda each: each[0].line)
        last = bisect.bisect(every, self.body_end[0], key=lambda each: each[0].line)
        return every[first:last]

    def holds(self, line: int) -> bool:
        return self.body_start[0] <= line <= self.body_end[0]


@dataclass(frozen=True)
class Outline:
    """A file's code, without comments and directives, and its functions in order."""

    lines: list[str]
    functions: list[Function]

    def function_at(self, line: int) -> Function | None:
        index = bisect.bisect(self.functions, line, key=lambda function: function.body_start[0])
        return (
            self.functions[index - 1] if index and self.functions[index - 1].holds(line) else None
        )

    def text_of(self, branch: Branch) -> str:
        return "\n".join(self.lines[branch.line : branch.end - 1])


@dataclass(frozen=True)
class _Scope:
    name: str
    is_class: bool


def outline_of(source: SourceFile, walk: Walk) -> Outline:
    lines = plain_lines(source.code)
    return Outline(lines, list(_functions_in(_balanced(lines, source, walk), source)))


def blank(lines: list[str], first: int, end: int) -> None:
    """Empty the lines from the index `first` up to `end`, as far as they exist."""
    first = max(first, 0)
    end = min(end, len(lines))
    lines[first:end] = [""] * (end - first)


def without_angles(text: str) -> str:
    """Remove template parameters and arguments."""
    count = 1
    while count:
        text, count = _INNERMOST_ANGLES.subn("", text)
    return text


def split_arguments(text: str) -> list[str]:
    """Split a list at the commas that are outside all brackets and literals."""
    parts = [""]
    depth = 0
    for token in re.findall(r'"(?:[^"\\]|\\.)*"|->|<<|[<>]=|\s[<>]\s|.', text, re.DOTALL):
        if token in ("(", "[", "{", "<"):
            depth += 1
        elif token in (")", "]", "}", ">"):
            depth -= 1
        if token == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip() not in ("", "void")]


def _balanced(lines: list[str], source: SourceFile, walk: Walk) -> list[str]:
    """Where several branches each leave a bracket open, keep only the first that a pass takes."""
    lines = list(lines)
    for conditional in reversed(source.conditionals):
        has_opened = False
        for branch in conditional:
            text = "".join(lines[branch.line : branch.end])
            if text.count("{") == text.count("}") and text.count("(") == text.count(")"):
                continue
            if has_opened or not walk.may_take(branch):
                blank(lines, branch.line, branch.end)
            else:
                has_opened = True
    return lines


def _functions_in(lines: list[str], source: SourceFile) -> Iterator[Function]:
    text = "\n".join(lines)
    line_starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]

    def position_of(offset: int) -> tuple[int, int]:
        line = bisect.bisect(line_starts, offset)
        return line, offset - line_starts[line - 1]

    scopes: list[_Scope] = []
    head_start = 0
    offset = 0
    while mark := _BRACE_OR_SEMICOLON.search(text, offset):
        offset = mark.end()
        if mark[0] != "{":
            if mark[0] == "}":
                del scopes[-1:]
            head_start = offset
            continue

        head_start = max(head_start, mark.start() - _LONGEST_HEAD)
        head, groups = _collapse_brackets(text[head_start : mark.start()])
        scope = _scope_opened_by(head) if groups is not None else None
        if scope is not None:
            scopes.append(scope)
            head_start = offset
            continue

        offset = _end_of_block(text, offset)
        if groups is None or _opens_initializer(head):
            continue  # The head goes on after these braces.
        if found := _parse_head(head, groups):
            name, before_name, parameters = found
            first_word = re.split(r"\W", name.lstrip("~"))[0]
            name_offset = text.find(first_word, head_start, mark.start())
            start = position_of(mark.start())
            end = position_of(offset)
            yield Function(
                source=source,
                name=name,
                scope=tuple(scope.name for scope in scopes if scope.name),
                is_in_class=bool(scopes and scopes[-1].is_class and scopes[-1].name),
                head=before_name,
                parameter_list=parameters,
                line=position_of(max(name_offset, head_start))[0],
                body_start=start,
                body_end=end,
                branch=_branch_around(source, start[0], end[0]),
            )
        head_start = offset


def _collapse_brackets(head: str) -> tuple[str, list[str] | None]:
    """Replace each outermost pair of round brackets by its number, as in "void f(0)".

    The second result has what each pair held. It is None if one is still open.
    """
    groups: list[str] = []
    pieces = []
    depth = 0
    start = 0
    for bracket in _BRACKET.finditer(head):
        if bracket[0] == "(":
            depth += 1
            if depth == 1:
                pieces.append(head[start : bracket.start()])
                start = bracket.end()
        elif depth:
            depth -= 1
            if depth == 0:
                pieces.append(f"({len(groups)})")
                groups.append(head[start : bracket.start()])
                start = bracket.end()
    collapsed = _ACCESS.sub(" ", "".join([*pieces, head[start:]]))
    return collapsed, None if depth else groups


def _scope_opened_by(head: str) -> _Scope | None:
    """Return the namespace or the class that a head opens. Its name may be empty."""
    if namespace := _NAMESPACE.search(head):
        return _Scope("".join((namespace[1] or "").split()), is_class=False)
    plain = without_angles(head)
    is_function = _ENDS_AS_FUNCTION.search(plain) or _AFTER_PARAMETERS.search(plain)
    if not _CLASS.search(plain) or is_function or _ASSIGNMENT.search(plain):
        return None
    declared = _SINGLE_COLON.split(_CLASS.split(head)[-1])[0]
    name = _CLASS_NAME.search(declared)
    return _Scope("".join(name[1].split()) if name else "", is_class=True)


def _opens_initializer(head: str) -> bool:
    """Recognise the braces of a member in a constructor's list, as in `A() : size{1}`."""
    after = _AFTER_PARAMETERS.search(head)
    return bool(after and after[0].endswith(":") and re.search(r"[\w>]\s*$", head))


def _parse_head(head: str, groups: list[str]) -> tuple[str, str, str] | None:
    """Return a function's name, its head up to that name, and its parameters."""
    head = _AFTER_PARAMETERS.split(head)[0]
    if _ASSIGNMENT.search(without_angles(head)):
        return None
    candidates = [
        match
        for match in _NAME_AND_GROUP.finditer(head)
        if not _NOT_A_FUNCTION.fullmatch(match["name"])
    ]
    plain = [match for match in candidates if not match["name"].isupper()]
    if not candidates:
        return None

    match = (plain or candidates)[-1]
    name = re.sub(r"\(\d+\)", "()", " ".join(match["name"].split())).replace(":: ", "::")
    parameters = groups[int(match["group"])]
    has_return_type = re.search(r"[a-z][\w*&]*[*&\s]+$", head[: match.start()])
    if not plain and not has_return_type and parameters.strip():
        name += f"({' '.join(parameters.partition(',')[0].split())})"
    return name, head[: match.end("name")], parameters


def _end_of_block(text: str, offset: int) -> int:
    """Return the offset after the brace that closes the block which is open at `offset`."""
    depth = 1
    for brace in _BRACE.finditer(text, offset):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return len(text)


def _branch_around(source: SourceFile, first_line: int, last_line: int) -> Branch | None:
    branch = source.branch_at(first_line)
    while branch and branch.end < last_line:
        branch = branch.parent
    return branch


def _type_of(parameter: str) -> str:
    """Drop a parameter's name and default, which a stub often leaves out."""
    declared = re.sub(r"\[\[.*?\]\]|\b(const|__restrict(__)?)\b", " ", parameter.partition("=")[0])
    tokens = re.findall(r"[\w:]+|\S", declared)
    if len(tokens) > 1 and tokens[-1].isidentifier() and tokens[-1] not in _TYPE_WORDS:
        tokens.pop()
    return "".join(tokens)
