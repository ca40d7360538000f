"""Read as much of a C++ symbol's name as the loader's rules need.

Linux compilers follow the Itanium C++ ABI, in which c10::Error::what() is _ZNK3c105Error4whatEv.
MSVC puts the innermost name first, as in ?what@Error@c10@@UEBAPEBDXZ.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

# These come before the name itself: the mark of a vtable, type information, a thunk or a local
# static, then N for a nested name, and then a method's qualifiers.
_ITANIUM_START = re.compile(r"_Z(?:T[VTISHW]|Thn?[0-9]+_|Tv[0-9n_]+?_(?=N)|GV|Z)*P?K?N?[VKRO]*L?")
_STD_ABBREVIATION = re.compile(r"S[tabsiod]")
_LENGTH = re.compile(r"[0-9]{1,4}")
# In a substitution, a template parameter, a literal or an array size, digits are no length.
_TOKEN = re.compile(r"[ST][0-9A-Z]*_|L[a-z]n?[0-9]+E|A[0-9]+_|[CD][0-9]|S[a-z]|[0-9]{1,4}|.")
_MSVC_NAME = re.compile(r"\?(?:\?_?[0-9A-Z])?(?P<names>[^?@]+(?:@[^?@]+)*)@@")
_C_PREFIX = re.compile(r"_*(?:[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z]))")


class Identifier(NamedTuple):
    """A name from the source, as it occurs in an Itanium symbol."""

    name: str
    is_scope: bool
    """Whether another name follows at once, as one does after a namespace."""
    is_template: bool


def is_cxx(symbol: str) -> bool:
    return symbol.startswith(("_Z", "?"))


def qualified_name(symbol: str) -> list[str]:
    """Return the start of a C++ symbol's name, as in ["c10", "Error", "what"].

    It ends early at a template's arguments, a constructor or an operator, and is empty for a
    symbol that has no name, such as `operator new`.
    """
    msvc = _MSVC_NAME.match(symbol)
    if msvc:
        return msvc["names"].split("@")[::-1]
    start = _ITANIUM_START.match(symbol)
    if not start:
        return []
    names: list[str] = []
    position = start.end()
    if _STD_ABBREVIATION.match(symbol, position):
        names.append("std")
        position += 2
    is_nested = "N" in start[0]
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[0])
        names.append(symbol[length.end() : position])
        if not is_nested:
            break
        if symbol.startswith("L", position):  # The next name is that of a static function.
            position += 1
    return names


def prefix_of(symbol: str) -> str:
    """Return the outermost name of a C++ symbol, or the first word of a C symbol."""
    if is_cxx(symbol):
        return "".join(qualified_name(symbol)[:1])
    match = _C_PREFIX.match(symbol)
    return match[0] if match else symbol


def readable(symbol: str) -> str:
    """Name a symbol for a message: as the loader prints it, and with its C++ name if it has one."""
    names = qualified_name(symbol)
    return f"{symbol} ({'::'.join(names)})" if names else symbol


def uses_old_string(symbol: str) -> bool:
    """Say whether a symbol's type has the std::string of _GLIBCXX_USE_CXX11_ABI=0."""
    return symbol.startswith("_Z") and "Ss" in _tokens(symbol)


def uses_new_string(symbol: str) -> bool:
    """Say whether a symbol's type has the std::string of _GLIBCXX_USE_CXX11_ABI=1."""
    return "St7__cxx11" in symbol or "B5cxx11" in symbol


def identifiers(symbol: str) -> Iterator[Identifier]:
    """Yield the names in an Itanium symbol, including those in its arguments."""
    position = 0
    while token := _TOKEN.match(symbol, position):
        position = token.end()
        if token[0].isdecimal():
            position += int(token[0])
            following = symbol[position : position + 1]
            yield Identifier(symbol[token.end() : position], following.isdigit(), following == "I")


def _tokens(symbol: str) -> Iterator[str]:
    """Yield the codes of an Itanium name, and skip the identifiers, which may hold any letters."""
    position = 0
    while token := _TOKEN.match(symbol, position):
        position = token.end()
        if token[0].isdigit():
            position += int(token[0])
        else:
            yield token[0]
