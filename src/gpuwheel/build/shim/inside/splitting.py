"""Turn a call that compiles several sources, or compiles and links, into single compiles.

Only a compile of one source can be cached, or be given to a shard.
"""

from __future__ import annotations

import os
import re

from gpuwheel.build.compilers.inside.commands import (
    DEVICE_DEBUG_FLAG,
    CompilerCommand,
    is_clang,
    takes_next_word,
    without_outputs,
)

_LINK_INPUT = re.compile(r"[^-].*\.(o|obj|a|lib|so(\.\d+)*)")
_LINK_FLAG = re.compile(r"-Wl,.*|-Xlinker=.*|--linker-options=.*|--?(shared|lib|link)")
_LINK_FLAGS_WITH_VALUE = ("-Xlinker", "--linker-options")
_LANGUAGE_FLAG = re.compile(r"(-x|--x=)=?(.+)")
# With these, the compiler names further files after the final output, or needs all sources at once.
_TIES_THE_STEPS = re.compile(
    r"--?(save-temps|keep|odir|output-directory|coverage)|-M[MDF]|--generate-\w*-?dep|-gsplit-dwarf"
    r"|-f(whole-program|profile|test-coverage|dump-|stack-usage)|(-x)?c(\+\+)?-header"
)


class SplitCall:
    """The arguments of the calls that together do the work of one."""

    def __init__(self, compiles: list[list[str]], link: list[str] | None) -> None:
        self.compiles = compiles
        self.link = link


def can_split(command: CompilerCommand) -> bool:
    """Say whether a call compiles more than `makes_one_file` allows, in a way that can be split."""
    if not command.sources or command.is_question:
        return False
    if any(_TIES_THE_STEPS.match(word) for word in command.arguments):
        return False
    # nvcc's device link would put the objects' temporary names into the result.
    if command.links and any(DEVICE_DEBUG_FLAG.match(word) for word in command.arguments):
        return False
    if len(set(command.sources)) < len(command.sources):
        return False

    languages = [index for index, word in enumerate(command.arguments) if re.match("--?x", word)]
    if languages:
        # A language applies to the inputs after it, so it is simple only if that is all of them.
        comes_first = languages[0] < command.arguments.index(command.sources[0])
        has_objects = any(_LINK_INPUT.fullmatch(word) for word in command.inputs)
        if len(languages) > 1 or not comes_first or has_objects:
            return False
    if command.makes_objects:
        return len(command.sources) > 1 and not command.named_output
    return command.links or "-lib" in command.options or "--lib" in command.options


def split_call(compiler: str, command: CompilerCommand, directory: str) -> SplitCall:
    """Split a call for which `can_split` holds. Objects for the link go in `directory`."""
    if command.makes_objects:
        flags = [word for word in command.arguments if word not in command.sources]
        return SplitCall([[*flags, source] for source in command.sources], None)

    # clang warns of flags that are for the other step, and -Werror would make that an error.
    quiet = ["-Qunused-arguments"] if is_clang(compiler) else []
    flags = [*quiet, *_compile_flags(command)]
    objects = {}
    for index, source in enumerate(command.sources):
        stem = os.path.splitext(os.path.basename(source))[0]
        objects[source] = os.path.join(directory, f"{index}-{stem}.o")
    compiles = [[*flags, "-c", source, "-o", objects[source]] for source in command.sources]
    link = [objects.get(word, word) for word in _without_language(command)]
    return SplitCall(compiles, [*quiet, *link])


def _compile_flags(command: CompilerCommand) -> list[str]:
    flags = []
    remaining = iter(without_outputs(command.arguments))
    for word in remaining:
        if word in _LINK_FLAGS_WITH_VALUE:
            next(remaining, None)
        elif takes_next_word(word):
            flags += [word, next(remaining, "")]
        elif not (
            word in command.sources or _LINK_FLAG.fullmatch(word) or _LINK_INPUT.fullmatch(word)
        ):
            flags.append(word)
    return flags


def _without_language(command: CompilerCommand) -> list[str]:
    """Drop -x, under which the link would take the objects for sources."""
    kept = []
    remaining = iter(command.arguments)
    for word in remaining:
        if word in ("-x", "--x"):
            next(remaining, None)
        elif takes_next_word(word):
            kept += [word, next(remaining, "")]
        elif not _LANGUAGE_FLAG.fullmatch(word):
            kept.append(word)
    return kept
