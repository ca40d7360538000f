"""Translate meson's language into a Python syntax tree, which it differs from only in spelling."""

import ast
import keyword
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

_TOKEN = re.compile(
    r"""\#[^\n]* | \\\n | f?'''.*?''' | f?'(?:[^'\\\n]|\\.)*+' | \w+ | [=!<>+]= | \n | \S""",
    re.VERBOSE | re.DOTALL,
)
_WORDS = {"true": "True", "false": "False"}
_SHARED_KEYWORDS = {"and", "or", "not", "in", "break", "continue"}


def parse_meson(text: str) -> list[ast.stmt]:
    """Parse a file. A statement that cannot be translated is skipped, or its value is unknown."""
    top: list[ast.stmt] = []
    # Each open block, with the list that takes the next statement.
    open_blocks: list[tuple[ast.If | ast.For, list[ast.stmt]]] = []
    for line, tokens in _statements(text):
        innermost, siblings = open_blocks[-1] if open_blocks else (None, top)
        block: ast.If | ast.For
        if tokens[0] in ("endif", "endforeach"):
            del open_blocks[-1:]
        elif tokens[0] == "else" and innermost:
            open_blocks[-1] = (innermost, innermost.orelse)
        elif tokens[0] == "elif" and innermost:
            block = ast.If(_expression(tokens[1:]), [], [], lineno=line)
            innermost.orelse.append(block)
            open_blocks[-1] = (block, block.body)
        elif tokens[0] == "if":
            block = ast.If(_expression(tokens[1:]), [], [], lineno=line)
            siblings.append(block)
            open_blocks.append((block, block.body))
        elif tokens[0] == "foreach" and ":" in tokens:
            colon = tokens.index(":")
            names = _expression(tokens[1:colon])
            block = ast.For(names, _expression(tokens[colon + 1 :]), [], [], lineno=line)
            siblings.append(block)
            open_blocks.append((block, block.body))
        else:
            siblings.append(_simple_statement(tokens, line))
    return top


def _statements(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the tokens of each statement, with the number of its first line."""
    tokens: list[str] = []
    depth = 0
    line = first_line = 1
    for token in _TOKEN.findall(text + "\n"):
        if token == "\n" and depth <= 0 and tokens:
            yield first_line, tokens
            tokens = []
            depth = 0
        elif token[0] not in "#\\\n":
            if not tokens:
                first_line = line
            tokens.append(token)
            depth += (token in "([{") - (token in ")]}")
        line += token.count("\n")


def _simple_statement(tokens: list[str], line: int) -> ast.stmt:
    match tokens:
        case ["break"]:
            return ast.Break(lineno=line)
        case ["continue"]:
            return ast.Continue(lineno=line)
        case [name, "=", *value]:
            return ast.Assign([_expression([name])], _expression(value), lineno=line)
        case [name, "+=", *value]:
            # Meson's lists never change in place, and take a single item too.
            added = ast.Call(ast.Name("+="), [_expression([name]), _expression(value)], [])
            return ast.Assign([_expression([name])], added, lineno=line)
    return ast.Expr(_expression(tokens), lineno=line)


def _expression(tokens: list[str]) -> ast.expr:
    words = []
    brackets: list[str] = []
    for index, token in enumerate(tokens):
        if token == "?" and not brackets and ":" in tokens[index:]:
            colon = tokens.index(":", index)
            chosen = _expression(tokens[index + 1 : colon])
            return ast.IfExp(_expression(tokens[:index]), chosen, _expression(tokens[colon + 1 :]))
        if token in ("(", "[", "{"):
            brackets.append(token)
        elif token in (")", "]", "}"):
            del brackets[-1:]

        if token == ":" and brackets[-1:] == ["("]:
            token = "="
        elif token.startswith("f'"):
            token = re.sub(r"@(\w+)@", r"{\1}", token)
        elif keyword.iskeyword(token) and token not in _SHARED_KEYWORDS:
            token += "_"
        words.append(_WORDS.get(token, token))
    with suppress(SyntaxError, ValueError, MemoryError), warnings.catch_warnings(action="ignore"):
        return ast.parse(" ".join(words), mode="eval").body
    return ast.Name("unknown")
