"""Parse the CMake language into commands, and nest those that open and close a block."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""
      (?P<comment> \#\[(?P<fence>=*)\[.*?\](?P=fence)\] | \#[^\n]* )
    | \[(?P<equals>=*)\[\n?(?P<bracket>.*?)\](?P=equals)\]
    | "(?P<quoted>(?:[^"\\]|\\.)*+)"
    | (?P<parenthesis>[()])
    | (?P<unquoted>(?:[^\s()\#"\\]|\\.)(?:[^\s()\#"\\]|\\.|"[^"\n()]*+")*+)
    """,
    re.VERBOSE | re.DOTALL,
)
_BLOCKS = ("if", "foreach", "while", "function", "macro")


@dataclass(frozen=True)
class CmakeArgument:
    """One argument as it is written, without its quotes or brackets."""

    text: str
    is_quoted: bool = False
    is_literal: bool = False
    """Whether it is in brackets, where nothing is expanded."""


@dataclass
class CmakeCommand:
    """One command. Its name is in lower case."""

    name: str
    arguments: list[CmakeArgument]
    line: int
    body: list["CmakeCommand"] = field(default_factory=list)
    """The commands up to its end, if it opens a block."""
    otherwise: list["CmakeCommand"] = field(default_factory=list)
    """The `else` part of an `if`. An `elseif` is another `if` in here."""


def parse_cmake(text: str) -> list[CmakeCommand]:
    """Parse a file. What CMake would refuse is skipped, and an open block ends with the file."""
    top: list[CmakeCommand] = []
    # Each open block, with the list that takes the next command.
    open_blocks: list[tuple[CmakeCommand, list[CmakeCommand]]] = []
    for command in _commands(text):
        innermost, siblings = open_blocks[-1] if open_blocks else (None, top)
        if innermost and command.name == f"end{innermost.name}":
            open_blocks.pop()
        elif innermost and command.name == "else":
            open_blocks[-1] = (innermost, innermost.otherwise)
        elif innermost and command.name == "elseif":
            command.name = "if"
            innermost.otherwise.append(command)
            open_blocks[-1] = (command, command.body)
        else:
            siblings.append(command)
            if command.name in _BLOCKS:
                open_blocks.append((command, command.body))
    return top


def _commands(text: str) -> Iterator[CmakeCommand]:
    command = CmakeCommand("", [], 1)
    depth = 0
    line = 1
    counted_to = 0
    for token in _TOKEN.finditer(text):
        if token["comment"]:
            continue
        if depth == 0:
            if token["unquoted"]:
                line += text.count("\n", counted_to, token.start())
                counted_to = token.start()
                command = CmakeCommand(token["unquoted"].lower(), [], line)
            elif token["parenthesis"] == "(":
                depth = 1
            continue

        if token["parenthesis"]:
            depth += 1 if token["parenthesis"] == "(" else -1
        if depth == 0:
            yield command
            command = CmakeCommand("", [], line)
        elif token["bracket"] is not None:
            command.arguments.append(CmakeArgument(token["bracket"], True, is_literal=True))
        elif token["quoted"] is not None:
            command.arguments.append(CmakeArgument(token["quoted"], is_quoted=True))
        else:
            command.arguments.append(CmakeArgument(token[0]))
