"""Find the preprocessor directives of a C or C++ file, and split them into tokens.

Regular expressions do all the work on whole files, since a loop over characters would be too slow.
A *splice* is a backslash at the end of a line, which joins that line to the next.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

Tokens = tuple[str, ...]

_SPLICE = "\\\n"
# Literals are matched too, so that the // in "http://" does not start a comment.
_COMMENT_OR_LITERAL = re.compile(
    r"""(?=[/"'])(?:                                                # Skip other characters fast.
        (?P<comment>//(?:[^\n\\]+|\\\n?)*+|/\*(?s:.*?)(?:\*/|\Z))
      | (?P<raw_string>(?<=R)"(?P<delimiter>[^\s()\\]{0,16})\((?s:.*?)\)(?P=delimiter)")
      | "(?:[^"\\\n]+|\\(?s:.))*+"                                  # A string.
      | '(?:[^'\\\n]|\\.[0-9a-fA-F]*)'                              # A character.
    )""",
    re.VERBOSE,
)
_DIRECTIVE_LINE = re.compile(
    r"""^(?<!\\\n)                          # A line that does not continue the one before,
        (?:[ \t\f\v]|\\\n)*+\#              # whose first visible character is the hash sign,
        (?P<text>(?:[^\n\\]+|\\\n?)*+)      # with the lines that are spliced to it.
    """,
    re.MULTILINE | re.VERBOSE,
)
_PUNCTUATION = re.compile(r"[(){};]")
_NAME_AND_REST = re.compile(r"\s*([a-z_]+)(.*)")
_TOKEN = re.compile(
    r"""[LuU8]{0,2}'(?:[^'\\]|\\.)+'            # A character.
      | "(?:[^"\\]|\\.)*"                       # A string.
      | [A-Za-z_$][\w$]*                        # A name.
      | \.?\d(?:[eEpP][+-]|[\w.]|'\w)*          # A number.
      | <<|>>|<=|>=|==|!=|&&|\|\||\#\#|\.\.\.   # An operator of several characters.
      | \S
    """,
    re.VERBOSE,
)
_OPERATOR_WORDS = {"and": "&&", "or": "||", "not": "!", "not_eq": "!="}
# People write no space after an opening bracket or a negation, or before a call's brackets.
_UNUSUAL_SPACE = re.compile(r"(?<=[(!~]) | (?=[),])|(?<=\w) (?=\()")


@dataclass(frozen=True, slots=True)
class Directive:
    """A line such as `#ifdef FOO`, whose name is "ifdef" and whose text is "FOO"."""

    line: int
    name: str
    text: str


def strip_comments(text: str) -> str:
    """Replace each comment by a space, and keep every line at its number.

    A line break inside a comment or a raw string becomes a splice, so that it neither ends a
    directive nor lets the next line start one.
    """

    def replace(match: re.Match[str]) -> str:
        if match["comment"]:
            return " " + _SPLICE * match[0].count("\n")
        if match["raw_string"]:
            return match[0].replace("\n", _SPLICE)
        return match[0]

    return _COMMENT_OR_LITERAL.sub(replace, text)


def find_directives(code: str) -> Iterator[Directive]:
    """Yield the directives of text that has been through `strip_comments`."""
    line = 1
    counted_to = 0
    for match in _DIRECTIVE_LINE.finditer(code):
        start = match.start("text")
        line += code.count("\n", counted_to, start)
        counted_to = start
        parts = _NAME_AND_REST.match(match["text"].replace(_SPLICE, ""))
        if parts:
            yield Directive(line, parts[1], parts[2].strip())


def plain_lines(code: str) -> list[str]:
    """Return the lines of text that has been through `strip_comments`, without its directives.

    Literals lose their brackets and semicolons, so that those which remain can simply be counted.
    """

    def only_line_breaks(match: re.Match[str]) -> str:
        return "\n" * match[0].count("\n")

    def defused(match: re.Match[str]) -> str:
        if match["raw_string"]:
            return '"()"' + only_line_breaks(match)
        return _PUNCTUATION.sub(" ", match[0].replace(_SPLICE, "")) + only_line_breaks(match)

    code = _DIRECTIVE_LINE.sub(only_line_breaks, code)
    return _COMMENT_OR_LITERAL.sub(defused, code).replace(_SPLICE, "\n").split("\n")


def tokenize(text: str) -> Tokens:
    """Split a condition or a macro's body into tokens. C++'s `and` becomes `&&`, and so on."""
    return tuple(_OPERATOR_WORDS.get(token, token) for token in _TOKEN.findall(text))


def is_name(token: str) -> bool:
    """Say whether a token is an identifier. Compilers allow a dollar sign in one."""
    return token.replace("$", "_").isidentifier()


def spell(tokens: Tokens) -> str:
    """Join tokens as people write them, as in `!defined(FOO) && BAR > 1`."""
    return _UNUSUAL_SPACE.sub("", " ".join(tokens))
