"""Recognise the stubs that a cell is meant to have, which are no loss to warn of."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuwheel import backends
from gpuwheel.guards.defines import distance
from gpuwheel.guards.functions import conventions
from gpuwheel.guards.functions.judge import FunctionJudge
from gpuwheel.guards.functions.outline import Function
from gpuwheel.guards.lexing import tokenize
from gpuwheel.guards.passes import device_macros_in, names_a_target, tests_only_the_platform
from gpuwheel.guards.results import Term
from gpuwheel.guards.states import Mask
from gpuwheel.matrix.cell import Cell

_GPU_WORD = re.compile(r"<<<|(?i:cuda|cublas|cudnn|gpu|rocm|nccl)|\bhip[A-Z_b]|\bcu[A-Z]")
_LT_WORD = re.compile(r"(?i:blas_?lt|(?<![a-z])lt(?![a-z]))|Lt(?![a-z])")
_ARCHITECTURE = re.compile(
    r"(?<![a-z])(?i:sm|gfx|cdna|rdna)_?\d+[a-z]?(?![a-z])|(?<=[a-z])Sm\d+"
    r"|(?i:volta|turing|ampere|hopper|blackwell)"
)
_TILE_SIZE = re.compile(r"_(?:[mnkx]?\d+)+(?![a-z])")


def mentions_gpus(function: Function, guarded_code: str) -> bool:
    """Say whether a function's guarded code, or its file, looks as if it works with GPUs."""
    path = function.source.path
    return path.suffix in (".cu", ".cuh", ".hip") or bool(
        _GPU_WORD.search(f"{path.name} {guarded_code}")
    )


def is_meant_to_lack(
    cell: Cell, works_in: Cell, function: Function, terms: Sequence[Term], guarded_code: str
) -> bool:
    """Say whether a function is for debugging, or for a GPU or for Lt that the cell has not."""
    text = " ".join([function.name, guarded_code, *(term.text for term in terms)])
    if any("DEBUG" in term.text for term in terms):
        return True
    if all(_names_only_another_vendors_target(term, cell) for term in terms):
        return True
    if not backends.get(cell.backend).has_gpu:
        is_for_platform = all(tests_only_the_platform(term.text) for term in terms)
        return mentions_gpus(function, text) or not (
            is_for_platform or works_in.backend == cell.backend
        )
    if cell.lt == "off" and works_in.lt != "off":
        but_for_lt = replace(cell, lt=works_in.lt)
        differs_only_in_lt = distance(but_for_lt, works_in) == distance(cell, cell)
        return differs_only_in_lt or bool(_LT_WORD.search(text))
    return False


def _names_only_another_vendors_target(term: Term, cell: Cell) -> bool:
    names_one = any(names_a_target(token) for token in tokenize(term.text))
    return names_one and not device_macros_in(term.text, cell.backend)


def may_do_nothing(function: Function, cell: Cell, working_cells: Iterable[Cell]) -> bool:
    """Say whether doing nothing is a complete implementation, since there is nothing to do."""
    if function.is_constructor_or_destructor or conventions.is_housekeeping(function.name):
        return True
    # Code that only Windows has is there to make Windows behave like the rest.
    return cell.os != "windows" and all(other.os == "windows" for other in working_cells)


def family_of(function: Function) -> str | None:
    """Return what a function's name has in common with its siblings for other architectures.

    Of a kernel such as attention_64x64_sm80, a library has one for each architecture, and chooses
    at run time. This returns None if the name has no architecture in it.
    """
    name, count = _ARCHITECTURE.subn("", function.shown_name)
    return re.sub("_+", "_", _TILE_SIZE.sub("", name)).strip("_") if count else None


def passes_relying_on(judge: FunctionJudge, helper: Function) -> Mask:
    """Return the passes in which a device function's stub could be reached.

    A wrapper of one instruction is a stub wherever the instruction is lacking. That is no loss
    where its callers are guarded too, or where one of its overloads has the instruction.
    """
    if family_of(helper):
        return 0  # Its name says what it is for.
    index = judge.index
    if not helper.short_name.isidentifier():
        return index.walk.states.all_passes  # The calls of an operator cannot be searched for.

    calling = 0
    for source, line in index.lines_with(helper.short_name):
        caller = index.outline(source).function_at(line)
        if caller and (caller.short_name != helper.short_name or line != caller.line):
            calling |= index.walk.may_compile(source, source.branch_at(line))
    for overload in index.outline(helper.source).functions:
        if overload.short_name == helper.short_name:
            calling &= ~sum(mask for verdict, mask in judge.verdicts(overload) if verdict.may_work)
    return calling
