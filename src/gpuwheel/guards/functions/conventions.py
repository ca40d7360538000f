"""Say what a name customarily means, where its definition is not at hand.

The macros by which projects check, fail and log come from headers that are never read, such as
PyTorch's and glog's. Their names are regular enough to go by.
"""

import functools
import re
from typing import Literal

CallKind = Literal["nothing", "check", "assertion", "abort", "throw", "report", "scope", "other"]
"""A "check" throws if its condition is false, and an "assertion" aborts. A "scope" only runs the
lambda that it is given, as PyTorch's AT_DISPATCH macros do."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ABORTS = re.compile(
    r"_*(builtin_|amdgcn_|builtin_amdgcn_s_)?"
    r"(abort|exit|Exit|quick_exit|terminate|trap|debugtrap|debugbreak|brkpt|unreachable|assert_?fail)"
)
_FAILS = {"throw", "throws", "raise", "unimplemented", "unsupported", "nyi", "notimplemented"}
_IS_FATAL = {"fatal", "panic", "abort", "die", "unreachable", "trap"}
_CHECKS = {
    "check",
    "checks",
    "dcheck",
    "icheck",
    "enforce",
    "require",
    "verify",
    "expect",
    "ensure",
}
_ONLY_SOMETIMES = {
    "if",
    "on",
    "unless",
    "maybe",
    "is",
    "has",
    "get",
    "test",
    "last",
    "or",
    "handle",
}
_NOT_A_PLAIN_CHECK = {"if", "on", "false", "eq", "ne", "lt", "le", "gt", "ge", "static"}
_PRINTS = {"printf", "fprintf", "vfprintf", "snprintf", "puts", "fputs", "perror", "fflush"}
_REPORTS = {
    *("log", "vlog", "dlog", "logger", "warn", "warning", "debug", "info", "trace", "report"),
    *("print", "cerr", "cout", "clog", *_PRINTS),
}
_ERRORS = {"err", "error", "errno", "fail", "failed", "failure"}
_MATH = re.compile(r"_*h?2?log(2|10|1p)?f?")
# What these return is only a description of the arguments, or empty memory.
_PREPARES = re.compile(
    r"(new_)?(empty|zeros)(_like|_strided)?|\w*alloc\w*|numel|data|options|contiguous|min|max|get"
    r"|move|forward|defined|equals|what|int|long|float|double|size_t|c_str|str|to_string|string|format|count|length|begin|end|value"
)
_LAST_WORDS_OF_GETTERS = {
    *("size", "sizes", "stride", "strides", "dim", "dims", "shape", "ptr", "type", "dtype", "cast"),
    *("stream", "guard", "lock", "handle", "properties", "device", "name"),
    *("stringstream", "ostringstream"),
}
_ERROR_VALUE = re.compile(
    r"(?i:err(or)?(?![a-z])|error|fail|not_?(impl|supp|avail|compiled|built|found|enabled)"
    r"|unsupported|unimpl|unavailable|invalid|mismatch)|^-?E(NO[A-Z]+|OPNOTSUPP|INVAL)$"
)
# As in ERR_X, Status::Error, kError, cudaErrorX and ncclInvalidUsage, but not in lastError.
_NAME_OF_CONSTANT = re.compile(r"^-?[A-Z]|::|^k[A-Z]|_[A-Z]{2}|Error[A-Z]|Invalid|Not[A-Z]|_not_")
_SUCCESS_VALUE = re.compile(r"(?i)success|no_?err|(^|[^a-z])k?ok\b|err(or)?_?(none|ok)")
_QUESTION_WORDS = {
    *("is", "has", "have", "can", "use", "uses", "should", "may", "needs", "prefer", "check"),
    *("supports", "support", "supported", "available", "enabled", "allowed", "compiled", "built"),
    *("compatible", "valid", "exists"),
}
_HOUSEKEEPING_WORDS = {
    *("init", "initialize", "initialise", "startup", "setup", "register", "library", "module"),
    *("finalize", "shutdown", "cleanup", "teardown", "destroy", "free", "release", "clear"),
    *("sync", "syncwarp", "fence", "barrier", "wait", "commit", "prefetch", "pause", "yield"),
    *("debug", "log", "trace", "assert", "check"),
}


@functools.cache
def words_of(name: str) -> tuple[str, ...]:
    """Split a name at its underscores and its capitals, into words in lower case."""
    return tuple(word.lower() for word in _WORD.findall(name))


@functools.cache
def kind_of_call(name: str) -> CallKind:
    ordered = words_of(name)
    words = set(ordered)
    if words & {"unused", "pragma", "noop"} or name in ("ignore", "ignore_unused", "IGNORE"):
        return "nothing"
    if _ABORTS.fullmatch(name):
        return "abort"
    if "assert" in words or name.endswith("assert"):
        return "assertion"
    if words & _CHECKS and not words & {"and", "call"}:
        return "check"
    if name.isupper() and words & {"dispatch", "switch"}:
        return "scope"
    if words & _ONLY_SOMETIMES:
        return "check" if words & (_FAILS | _IS_FATAL | _ERRORS) else "other"
    if words & _IS_FATAL:
        return "abort"
    if words & _REPORTS and not _MATH.fullmatch(name):
        return "report"
    if words & _FAILS or re.search(r"not_(yet_)?(implemented|supported)", "_".join(ordered)):
        return "throw"
    if words & _ERRORS:
        # AT_ERROR throws, whereas set_error and PyErr_SetString leave that to the caller.
        return "throw" if name.isupper() and "set" not in words else "report"
    return "other"


def is_standard(name: str) -> bool:
    """Say whether a name is that of the C library's or a compiler's way to print or to abort."""
    return bool(_ABORTS.fullmatch(name)) or name in _PRINTS


def wants_truth(check_name: str) -> bool:
    """Tell a check of a condition from one such as THROW_IF or CHECK_EQ, which `false` may pass."""
    return _NOT_A_PLAIN_CHECK.isdisjoint(words_of(check_name))


def only_prepares(name: str) -> bool:
    """Say whether calling this, to initialise a variable, computes nothing that a user is after."""
    is_getter = not _LAST_WORDS_OF_GETTERS.isdisjoint(words_of(name)[-1:])
    return is_getter or bool(_PREPARES.fullmatch(name))


def is_error_value(text: str) -> bool:
    """Say whether a returned expression names an error, as cudaErrorNotSupported does."""
    named = re.match(r"-?[\w:]+", text)
    if not named or _SUCCESS_VALUE.search(text.partition('"')[0]):
        return False
    is_constant = bool(_NAME_OF_CONSTANT.search(named[0])) or "(" in text
    return is_constant and bool(_ERROR_VALUE.search(named[0])) and "GetLast" not in text


def is_success_value(text: str) -> bool:
    return text in ("0", "true") or bool(_SUCCESS_VALUE.search(text))


def asks_a_question(function_name: str) -> bool:
    """Say whether a function only tells if something can be done, so that "no" is an answer."""
    return not _QUESTION_WORDS.isdisjoint(words_of(function_name))


def handles_errors(function_name: str) -> bool:
    """Say whether a function is there to fetch, raise or check for errors."""
    return not (_ERRORS | _CHECKS | _FAILS | {"assert"}).isdisjoint(words_of(function_name))


def is_housekeeping(function_name: str) -> bool:
    """Say whether a function only sets up, cleans up or gives a hint, as some platforms need."""
    return not _HOUSEKEEPING_WORDS.isdisjoint(words_of(function_name))
