"""Decide the condition of a CMake `if`. The answer is None where it cannot be known."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from gpuwheel.project.init.tracing.cmake_syntax import CmakeArgument
from gpuwheel.project.init.tracing.cmake_text import compile_pattern, split_list
from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT

_TRUE_WORDS = {"1", "ON", "YES", "TRUE", "Y"}
_FALSE_WORDS = {"", "0", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND"}
_UNARY = {"DEFINED", "EXISTS", "IS_DIRECTORY", "IS_ABSOLUTE", "COMMAND", "TARGET", "POLICY", "TEST"}
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "EQUAL": operator.eq,
    "LESS": operator.lt,
    "GREATER": operator.gt,
    "LESS_EQUAL": operator.le,
    "GREATER_EQUAL": operator.ge,
}
_BINARY = {"MATCHES", "IN_LIST", "IS_NEWER_THAN", "PATH_EQUAL"} | {
    prefix + name for name in _ORDERINGS for prefix in ("", "STR", "VERSION_")
}


class CmakeState(Protocol):
    """What a condition can ask about."""

    def variable(self, name: str) -> str | None:
        """Return a variable's value, or None if it is not defined."""

    def holds(self, test: str, operand: str) -> bool | None:
        """Answer a test of one operand, such as EXISTS."""

    def note_comparison(self, name: str, value: str) -> None:
        """Learn that a variable is compared with a value."""

    def note_match(self, match: re.Match[str]) -> None:
        """Keep the groups of a regular expression that matched."""


def is_true(value: str) -> bool | None:
    """Say whether CMake takes a variable with this value for true."""
    if UNKNOWN_TEXT in value:
        return None
    return value.upper() not in _FALSE_WORDS and not value.endswith("-NOTFOUND")


class CmakeCondition:
    """The expanded arguments of one `if`, which `decide` uses up."""

    def __init__(self, words: Sequence[CmakeArgument], state: CmakeState) -> None:
        self._words = list(words)
        self._state = state

    def decide(self) -> bool | None:
        # CMake gives AND and OR the same precedence.
        result = self._negation()
        while self._next_is({"AND", "OR"}):
            deciding = self._take().text == "OR"
            both = (result, self._negation())
            if deciding in both:
                result = deciding
            elif None in both:
                result = None
            else:
                result = not deciding
        return result

    def _negation(self) -> bool | None:
        if self._next_is({"NOT"}):
            self._take()
            result = self._negation()
            return None if result is None else not result
        if self._next_is({"("}):
            self._take()
            result = self.decide()
            self._take()
            return result
        if self._next_is(_UNARY) and len(self._words) > 1:
            return self._state.holds(self._take().text, self._take().text)

        left = self._take()
        if self._next_is(_BINARY):
            return self._compare(left, self._take().text, self._take())
        if left.text.upper() in _TRUE_WORDS or re.fullmatch(r"[1-9][0-9]*", left.text):
            return True
        if UNKNOWN_TEXT in left.text:
            return None
        if left.is_quoted or not is_true(left.text):
            return False
        return is_true(self._state.variable(left.text) or "")

    def _compare(self, left: CmakeArgument, test: str, right: CmakeArgument) -> bool | None:
        first = self._value(left)
        second = right.text if test == "MATCHES" else self._value(right)
        if test in ("STREQUAL", "MATCHES"):
            self._state.note_comparison(left.text, second)
        if UNKNOWN_TEXT in first + second:
            return None
        if test == "IN_LIST":
            return first in split_list(second)
        if test == "MATCHES":
            pattern = compile_pattern(second)
            match = pattern.search(first) if pattern else None
            if match:
                self._state.note_match(match)
            return bool(match) if pattern else None
        if test.startswith("VERSION_"):
            ordering = _ORDERINGS[test.removeprefix("VERSION_")]
            return ordering(version_key(first), version_key(second))
        if test.startswith("STR"):
            return _ORDERINGS[test.removeprefix("STR")](first, second)
        if test not in _ORDERINGS:
            return None
        numbers = [re.match(r"-?[0-9]+(\.[0-9]+)?", text) for text in (first, second)]
        if numbers[0] and numbers[1]:
            return _ORDERINGS[test](float(numbers[0][0]), float(numbers[1][0]))
        return False

    def _value(self, word: CmakeArgument) -> str:
        value = None if word.is_quoted else self._state.variable(word.text)
        return word.text if value is None else value

    def _next_is(self, keywords: set[str]) -> bool:
        return (
            bool(self._words) and not self._words[0].is_quoted and self._words[0].text in keywords
        )

    def _take(self) -> CmakeArgument:
        return self._words.pop(0) if self._words else CmakeArgument("", is_quoted=True)


def version_key(text: str) -> list[int]:
    """Return a version's first four numbers, to compare it by."""
    numbers = [int(number) for number in re.findall(r"[0-9]{1,9}", text.partition("...")[0])]
    return [*numbers, 0, 0, 0, 0][:4]
