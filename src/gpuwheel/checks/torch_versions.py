"""The rules for PyTorch's nightlies, and for the versions under `test-torch` and `test-python`."""

from collections.abc import Iterator

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version
from gpuwheel.matrix.cell import UNTESTABLE_PYTHON, Cell


def check_planned_versions(cell: Cell) -> Iterator[Finding]:
    """Report what is known, before the build, of versions that are no plain release."""
    yield from _check_nightly_is_likely(cell)
    yield from _check_tested_versions_exist(cell)
    yield from _check_free_threading(cell)
    yield from _check_pythons_can_run_tests(cell)


def _check_nightly_is_likely(cell: Cell) -> Iterator[Finding]:
    """Compare an undated nightly with the newest release in the table. Only its index can tell."""
    if not cell.nightly or cell.nightly.date:
        return
    newest = pytorch.releases()[max(pytorch.releases())]
    doubt = cell.why_no_torch_wheel(newest.version, cell.python)
    builds = [build.release for build in newest.builds(cell.backend, cell.os, cell.arch)]
    if not doubt and cell.version and cell.version not in builds and cell.version < builds[-1]:
        title = backends.get(cell.backend).title
        doubt = f"PyTorch {newest.version} is built for {title} {comma_list(builds)}"
    if doubt:
        message = f"PyTorch may have no nightly for this cell, as only its index can show: {doubt}."
        yield Finding("warning", "torch-build-absent", message)


def _check_tested_versions_exist(cell: Cell) -> Iterator[Finding]:
    """Report a named version that is in no combination, since it could never have a pass."""
    if cell.torch_conflict:
        return
    pairs = cell.tested_pairs
    for torch in cell.tested_torches:
        if all(pair.torch != torch for pair in pairs):
            python = next(iter(cell.tested_pythons), cell.python)
            reason = cell.why_no_torch_wheel(torch, python)
            message = f"`test-torch` names {torch}, on which the wheel cannot be tested: {reason}."
            yield Finding("error", "torch-unsupported", message)
        elif isinstance(torch, Version) and torch != cell.torch and not pytorch.release_of(torch):
            message = f"`test-torch` names {torch}, which is outside gpuwheel's tables."
            yield Finding("warning", "toolkit-unknown", message)
    for python in cell.tested_pythons:
        if all(pair.python != python for pair in pairs):
            reason = cell.why_no_torch_wheel(next(iter(cell.tested_torches), cell.torch), python)
            message = f"`test-python` names {python}, which none of the PyTorches has: {reason}."
            yield Finding("error", "torch-unsupported", message)


def _check_pythons_can_run_tests(cell: Cell) -> Iterator[Finding]:
    if cell.test_python and UNTESTABLE_PYTHON in (cell.python, *cell.test_python):
        message = (
            f"Smoke tests cannot run on Python {UNTESTABLE_PYTHON}, so the wheel is not tested "
            "there, and the gate asks for no pass on it."
        )
        is_named = UNTESTABLE_PYTHON in cell.test_python
        yield Finding("warning" if is_named else "note", "smoke-not-run", message)


def _check_free_threading(cell: Cell) -> Iterator[Finding]:
    """Report a free-threaded wheel that is to be tested on another Python."""
    is_tied = cell.python and cell.python.endswith("t") and not cell.settings.tag
    if is_tied and len(cell.tested_pythons) > 1:
        message = (
            f"An extension for the free-threaded Python {cell.python} cannot be abi3, so it is "
            "likely to install on no other. Give it a [[build]] block without `test-python`."
        )
        yield Finding("warning", "python-abi-wrong", message)
