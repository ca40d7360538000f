"""Say what the compiler calls of a build show about its targets."""

import posixpath
from collections.abc import Callable, Iterator, Sequence

from gpuwheel import backends
from gpuwheel.backends.parsing import parse_targets
from gpuwheel.build.shim.calls import CompilerCall
from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, counted
from gpuwheel.matrix.cell import Cell


class FirstWarning:
    """Warns of the first call that ignores the cell's targets, and of no later one."""

    def __init__(self, cell: Cell, warn: Callable[[Finding], None]) -> None:
        self._cell = cell
        self._warn = warn
        self._has_warned = False

    def __call__(self, call: CompilerCall) -> None:
        if not self._has_warned and _ignores_targets(call, self._cell):
            self._has_warned = True
            self._warn(_report_ignored(self._cell, call, subject=_source_of(call)))


def check_calls(cell: Cell, calls: Sequence[CompilerCall]) -> Iterator[Finding]:
    """Sum up the calls that ignored the cell's targets, and those whose targets the shim set."""
    compiles = [call for call in calls if call.action and call.sources]
    ignoring = [call for call in calls if _ignores_targets(call, cell)]
    if ignoring:
        subject = _source_of(ignoring[0])
        alike = [call for call in ignoring[1:] if set(call.named) == set(ignoring[0].named)]
        others = sum(len(call.sources) for call in alike)
        if others:
            subject += f" and {counted(others, 'more file')}"
        yield _report_ignored(cell, ignoring[0], subject)

    reasons = {"supplied": "named no target", "replaced": "named other targets"}
    for action, reason in reasons.items():
        changed = [call for call in compiles if call.action == action]
        if changed:
            message = (
                f"{len(changed)} of {counted(len(compiles), 'device compile')} {reason} and got "
                f"the cell's, first that of {_source_of(changed[0])}."
            )
            yield Finding("note", "targets-supplied", message, cell.id)


def why_no_device_code(cell: Cell, calls: Sequence[CompilerCall]) -> str:
    """Explain, in whole sentences with a remedy, why a GPU cell's artifact has no device code."""
    backend = backends.get(cell.backend)
    compiles = [call for call in calls if call.action and call.sources]
    if compiles:
        return (
            f"The build compiled device code, first {_source_of(compiles[0])}, but did not install "
            "it. Check what the project packages, and that the linker keeps that code."
        )
    return (
        f"The build never gave {backend.toolkit.compiler_name} any device code to compile. Turn on "
        f"the project's {backend.title} switch under [project.cmake], [project.env] or "
        "[project.config-settings]. If it rightly has no kernels of its own, set "
        "`device-code = false` under [project]."
    )


def _ignores_targets(call: CompilerCall, cell: Cell) -> bool:
    """Say whether a call lacks any of the cell's targets, or has machine code beyond them."""
    if call.action != "differ":
        return False
    try:
        named = set(parse_targets(";".join(call.named)))
    except InputError:
        return True  # It is a word such as "native".
    extra = named - set(cell.targets)
    return bool(set(cell.targets) - named) or any(not target.needs_jit for target in extra)


def _report_ignored(cell: Cell, call: CompilerCall, subject: str) -> Finding:
    message = (
        f"The project builds {subject} for {comma_list(call.named)}, but the cell asks for "
        f"{comma_list(cell.targets)}. Pass the targets by the project's own variable, set "
        "`force-targets = true` under [project] to replace its options, or change `targets` if "
        "its kernels need those that it names."
    )
    return Finding("warning", "targets-ignored", message, cell.id)


def _source_of(call: CompilerCall) -> str:
    if not call.sources:
        return "its device link"
    return posixpath.basename(call.sources[0].replace("\\", "/"))
