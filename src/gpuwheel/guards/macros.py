"""What is known of one macro, in one pass, at one point of a source file."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, assert_never

from gpuwheel.backends.base.macros import MacroValue, Presence
from gpuwheel.guards.arithmetic import Interval
from gpuwheel.guards.lexing import Tokens, tokenize
from gpuwheel.guards.sources import Branch, MacroChange


@dataclass(frozen=True, eq=False)
class Macro:
    """A macro's definition, or its lack of one.

    Macros compare by identity. Passes that have the same object are evaluated together, so the
    functions of this module return the same object for the same value.
    """

    status: Literal["defined", "undefined", "unknown"]
    body: Tokens | Interval | None = None
    """What it expands to, or the bounds of that. It is None if neither is known."""
    parameters: Tokens | None = None
    """The parameters of a function-like macro."""
    missing_header: str | None = None
    """For a toolkit's version macro that is undefined, the header that would define it."""
    origin: Branch | None = None
    """The branch that defines it, or that would have defined it had it not been off."""
    assumption: str | None = None
    """If this is only what the build is thought to do, where that comes from."""


UNKNOWN = Macro("unknown")
"""A macro that nothing has mentioned so far."""
UNDECIDED = Macro("unknown")
"""A macro that was changed by code that may or may not be compiled."""
UNDEFINED = Macro("undefined")
DEFINED = Macro("defined")
"""A macro that is defined, with a value that is not known."""

Lookup = Callable[[str], Macro]
"""A function that gives the macro of a name, in one pass."""


@functools.cache
def defined_as(text: str) -> Macro:
    """Return the macro that `-DNAME=text` makes."""
    return Macro("defined", tokenize(text))


@functools.cache
def macro_with_value(value: MacroValue) -> Macro:
    """Return the macro for a value that a compiler or a toolkit's header gives it."""
    match value:
        case Presence.UNDEFINED:
            return UNDEFINED
        case Presence.DEFINED:
            return DEFINED
        case Presence.UNKNOWN:
            return UNKNOWN
        case range():
            return Macro("defined", Interval(value[0], value[-1]))
        case int():
            return defined_as(str(value))
        case _:
            assert_never(value)


@functools.cache
def assumed(macro: Macro, assumption: str) -> Macro:
    """Return the same macro as something that is thought to be so, and was not seen."""
    return macro if macro.status == "unknown" else replace(macro, assumption=assumption)


@functools.cache
def awaiting_header(header: str) -> Macro:
    """Return a version macro that is undefined because this header has not been included."""
    return Macro("undefined", missing_header=header)


def macro_after(change: MacroChange) -> Macro:
    """Return what a directive makes of its macro. The caller caches this, for each directive."""
    match change.kind:
        case "define":
            parameters = None
            if change.parameters is not None:
                parameters = tuple(token for token in tokenize(change.parameters) if token != ",")
            return Macro("defined", tokenize(change.body), parameters, origin=change.branch)
        case "undef":
            return UNDEFINED
        case "pop":
            return UNDECIDED  # What `#pragma push_macro` saved is not followed.
        case "configure":
            return UNDECIDED
        case _:
            assert_never(change.kind)
