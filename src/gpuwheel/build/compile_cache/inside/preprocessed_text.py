"""Read from a preprocessed text which files it came from, and whether it may read others."""

from __future__ import annotations

import os
import re
from pathlib import Path

from gpuwheel.build.compile_cache.inside.observing import UnseenInputError

LINE_MARKER = re.compile(rb'^# \d+ "(.*)"( [12])?[ 34]*$', re.MULTILINE)
PRAGMA = re.compile(rb"#pragma (.*)")
ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]+|[0-7]{1,3}|.)")
GAP_BETWEEN_STRINGS = re.compile(rb'"\s*(?:u8|[uUL])?(?:R"\w*\(|")')
END_OF_RAW_STRING = re.compile(rb'\)\w*"')
# The first two read a file, and an assembler macro could spell either of them.
ASSEMBLER_DIRECTIVE = re.compile(
    rb"\.(?<![\w)\]]\.)(?:incbin|include|macro|irpc?)\b(?!\s*[=(])", re.IGNORECASE
)
# C++26 lets a constant expression compute the text.
COMPUTED_ASSEMBLY = re.compile(rb"asm(?:__)?(?:\s+_*(?:volatile|inline|goto)_*)*\s*\(\s*\(")


def included_files(text: bytes) -> dict[Path, bool]:
    """Return the headers of a preprocessed text, and for each whether any code comes from it."""
    has_code: dict[bytes, bool] = {}
    open_files: list[bytes] = []
    pieces = LINE_MARKER.split(text)
    if len(pieces) == 1:
        raise UnseenInputError("the preprocessor did not say which files it read")
    for index in range(1, len(pieces), 3):
        name, flag, code = pieces[index : index + 3]
        # A marker without a flag may come from #line, and then names no file that was read.
        if flag == b" 1":
            open_files.append(name)
            has_code.setdefault(name, False)
        elif flag == b" 2" and open_files:
            open_files.pop()
        if open_files and code.strip():
            has_code[open_files[-1]] = True
    return {
        Path(os.fsdecode(ESCAPE.sub(unescape, name))): value
        for name, value in has_code.items()
        if not name.startswith(b"<")
    }


def words_of_pragmas(text: bytes) -> set[bytes]:
    """Return the names in a text's pragmas, apart from those in their strings."""
    pragmas = b"\n".join(set(PRAGMA.findall(text)))
    return set(re.findall(rb"\w+", re.sub(rb'"[^"\n]*"', b" ", pragmas)))


def unescape(match: re.Match[bytes]) -> bytes:
    """Return the character of a C escape sequence. Any kind of white space will do for another."""
    code = match[1]
    if code.startswith(b"x") and len(code) > 1:
        return bytes([int(code[1:], 16) % 256])
    if code[:1] in b"01234567":
        return bytes([int(code, 8) % 256])
    return b" " if code.isalpha() else code


def assembler_may_read_files(text: bytes) -> bool:
    """Search preprocessed text for a directive, however its string was put together."""
    code = ESCAPE.sub(unescape, LINE_MARKER.sub(b"", text))
    joined = GAP_BETWEEN_STRINGS.sub(b"", END_OF_RAW_STRING.sub(b'"', code))
    if ASSEMBLER_DIRECTIVE.search(code) or ASSEMBLER_DIRECTIVE.search(joined):
        return True
    return COMPUTED_ASSEMBLY.search(code) is not None
