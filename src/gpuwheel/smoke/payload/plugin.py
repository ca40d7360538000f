"""The pytest plugin of smoke tests.

It gives tests the marker `gpuwheel_op` and the `gpuwheel_*` fixtures, and records what was
collected, how each test ended, which routes its calls took and which files ran.
"""

import contextlib
import ctypes
import functools
import json
import os
import re
import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING or __package__:
    from . import devices, origins, skips, verdict
else:  # A distro recipe carries these modules as loose files.
    import gpuwheel_smoke_devices as devices
    import gpuwheel_smoke_origins as origins
    import gpuwheel_smoke_skips as skips
    import gpuwheel_smoke_verdict as verdict

# NVIDIA's and AMD's libraries. libcurl and libcups only look like them.
_GPU_LIBRARY = re.compile(r"lib(cu(?!rl|ps)|nv|hip|roc|amd|hsa).*\.so.*")
# The type of cublasLtLoggerCallback_t, and the bit of the log mask that traces API calls.
_LT_LOGGER = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p)
_LT_API_TRACE = 16
# The attribute that marks a report as recorded. pytest-xdist carries it to the main process.
_RECORDED = "gpuwheel_recorded"


@functools.cache
def _job() -> verdict.PluginJob:
    """Return the job. It is read once, so a test that changes the environment cannot affect it."""
    return verdict.PluginJob(**json.loads(os.environ[verdict.JOB_VARIABLE]))


def _record(event: verdict.PluginEvent) -> None:
    verdict.append_event(Path(_job().events), event)


@pytest.fixture(scope="session")
def gpuwheel_cell() -> SimpleNamespace:
    """The cell whose wheel is installed: id, os, backend, version, lt, targets, ops and so on."""
    return SimpleNamespace(**_job().cell)


@pytest.fixture(scope="session")
def gpuwheel_device() -> devices.Device:
    """The device under test: name, arch, is_gpu, sm and driver. No other GPU is visible."""
    return devices.Device(**_job().device)


@pytest.fixture
def gpuwheel_route(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Record the route that a call took. Any but the promised one makes the run degraded."""
    recorded = set()

    def record(used: str, *, promised: str | None = None, reason: str = "") -> None:
        route = verdict.RouteEvent(request.node.nodeid, used, promised, str(reason or ""))
        if route not in recorded:
            recorded.add(route)
            _record(route)

    return record


@pytest.fixture(scope="session")
def gpuwheel_lt_calls() -> Callable[[str], contextlib.AbstractContextManager[list[str]]]:
    """Given the CUDA version, a block that lists the cuBLASLt functions that are called in it."""
    return _trace_cublaslt


@contextlib.contextmanager
def _trace_cublaslt(cuda_version: str) -> Iterator[list[str]]:
    """Yield a list that gains the name of each cuBLASLt function that is called in the block.

    The names come from cuBLASLt's own trace, so they do not rest on the word of the library under
    test. The process must have loaded cuBLASLt already.
    """
    major = cuda_version.partition(".")[0]
    name = f"cublasLt64_{major}" if sys.platform == "win32" else f"libcublasLt.so.{major}"
    cublaslt = ctypes.CDLL(name)
    calls: list[str] = []
    # The callback is freed with this variable, so the variable must outlive the trace.
    callback = _LT_LOGGER(lambda level, function, message: calls.append(function.decode()))
    cublaslt.cublasLtLoggerSetCallback(callback)
    cublaslt.cublasLtLoggerSetMask(_LT_API_TRACE)
    try:
        yield calls
    finally:
        cublaslt.cublasLtLoggerSetMask(0)
        cublaslt.cublasLtLoggerSetCallback(None)


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """Begin to record. This is the first hook, and runs before any conftest.py is imported."""
    path = _job().installation
    installation = origins.Installation.read(Path(path)) if path else origins.Installation()
    watcher = origins.OriginWatcher(installation)
    watcher.start()
    pluginmanager.register(_Recorder(watcher), "gpuwheel-recorder")


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker, and offer the cell and the device to hooks, which have no fixtures."""
    config.addinivalue_line("markers", "gpuwheel_op(name): the promised operation that this tests")
    vars(config)["gpuwheel_cell"] = SimpleNamespace(**_job().cell)
    vars(config)["gpuwheel_device"] = devices.Device(**_job().device)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Skip the tests of operations that the matrix promises only for other cells or GPUs."""
    for item in items:
        for name in _promised_elsewhere(item):
            item.add_marker(pytest.mark.skip(f"{name} is not promised here"))


class _Recorder:
    """The hooks that write the events of one process."""

    def __init__(self, watcher: origins.OriginWatcher) -> None:
        self._watcher = watcher
        self._collected: set[str] = set()
        self._test_files: set[str] = set()

    def pytest_sessionstart(self) -> None:
        _record(verdict.StartEvent())

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.add(item.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Record a file or a directory that is skipped as a whole, or cannot be collected."""
        if isinstance(collector, pytest.Module):
            self._test_files.add(os.path.realpath(collector.path))
        report = yield
        if report.skipped:
            call = getattr(report, "call", None)
            self._fail_if_own_module_is_the_cause(report, collector, call and call.excinfo)
        if not report.passed:
            _record_report(report)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Record the tests that must have an outcome. Any other that was found is deselected."""
        selected = {item.nodeid: _operations_of(item) for item in session.items}
        _record(verdict.CollectionEvent(selected, sorted(self._collected - selected.keys())))
        module = self._failed_import_behind(skips.IGNORING, "", session)
        if module:
            _record(verdict.FaultEvent(f"tests were left out, because {_unimportable(module)}"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Record a failure at once, before a plugin can run the test again or hide the report."""
        report = yield
        if report.skipped and not _promised_elsewhere(item):
            self._fail_if_own_module_is_the_cause(report, item, call.excinfo)
        if report.failed:
            _record_report(report)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Record any other outcome. A set-up, tear-down or subtest that passes is none."""
        is_whole_test = report.when == "call" and not _is_subtest(report)
        if report.failed or report.skipped or (report.passed and is_whole_test):
            _record_report(report)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Record that the session was cut short, as by `pytest.exit` with any exit status."""
        _record(verdict.FaultEvent(f"pytest was stopped ({excinfo.exconly()})"))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        _record(verdict.FaultEvent(f"pytest broke down ({excinfo.exconly()})"))

    def pytest_sessionfinish(self) -> None:
        """Record that pytest ran to its end, and which files the tests used."""
        for stray in self._watcher.strays():
            _record(verdict.FaultEvent(f"{stray}, which is not one of the installed files"))
        # The main process of pytest-xdist starts the others, and collects nothing itself.
        started_process = self._watcher.started_process and bool(self._collected)
        # This may start a process too, which is not the tests' doing.
        device = devices.Device(**_job().device)
        why_simulated = devices.why_tests_were_simulated(device, devices.carried_finders())
        finish = verdict.FinishEvent(
            libraries=_loaded_libraries(),
            used_installed_file=self._watcher.used_any_file(),
            loaded_installed_library=self._watcher.loaded_any_library(),
            started_process=started_process,
            why_simulated=why_simulated,
        )
        _record(finish)

    def _fail_if_own_module_is_the_cause(
        self,
        report: pytest.TestReport | pytest.CollectReport,
        node: pytest.Item | pytest.Collector,
        excinfo: pytest.ExceptionInfo[BaseException] | None,
    ) -> None:
        """Turn a skip or an xfail into a failure if a module of the project's does not import."""
        is_xfail = hasattr(report, "wasxfail")
        reason = _message_of(report)
        module = self._own_module_in(excinfo.value if excinfo else None, is_xfail)
        module = module or self._failed_import_behind(skips.SKIPPING, reason, node)
        if module:
            report.outcome = "failed"
            report.longrepr = f"skipped, because {_unimportable(module)}: {reason}"
            vars(report).pop("wasxfail", None)

    def _own_module_in(self, error: BaseException | None, is_xfail: bool) -> str | None:
        """Return the project's module or library that an exception, or its cause, is about."""
        failed = {attempt.module for attempt in self._watcher.failed_imports()}
        for cause in skips.causes_of(error):
            module = skips.unimportable_module(cause)
            # An xfail may well be waiting for a function that a sound module does not have yet.
            if module and self._watcher.installation.owns(module):
                if module in failed or not is_xfail:
                    return module
            elif isinstance(cause, OSError) and self._watcher.library_named_in(str(cause)):
                return self._watcher.library_named_in(str(cause))
        return None

    def _failed_import_behind(
        self, action: re.Pattern[str], reason: str, node: pytest.Item | pytest.Collector
    ) -> str | None:
        """Return the project's module whose failure to import made the tests take an action."""
        attempts = self._watcher.failed_imports()
        if not attempts:
            return None
        own_file = os.path.realpath(node.path)
        other_tests = self._test_files - {own_file}
        files = ({own_file} | _modules_below(node.config.rootpath)) - other_tests
        for attempt in attempts:
            if attempt.file in other_tests:
                continue
            if skips.import_decides(attempt.file, attempt.line, files, action, reason):
                return attempt.module
        return None


def _record_report(report: pytest.TestReport | pytest.CollectReport) -> None:
    """Record a report's outcome, unless that has been done."""
    if getattr(report, _RECORDED, None) == report.outcome:
        return
    setattr(report, _RECORDED, report.outcome)
    outcome: str = report.outcome
    if hasattr(report, "wasxfail") and not report.failed:
        outcome = "xpassed" if report.passed else "xfailed"
    test = report.nodeid or "."
    if _is_subtest(report) and not report.failed:
        # The rest of the test goes on, and has an outcome of its own.
        test = f"{test} {report.head_line}"
    seconds = round(getattr(report, "duration", 0), 3)
    _record(verdict.CaseEvent(test, outcome, seconds, _message_of(report)))


def _is_subtest(report: pytest.TestReport | pytest.CollectReport) -> bool:
    return hasattr(report, "context")


def _message_of(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Return why a test failed, was skipped or was expected to fail."""
    if hasattr(report, "wasxfail") and not report.failed:
        return str(report.wasxfail)
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return str(crash.message)
    # The text of an error in collection is a traceback, which marks the error's own lines.
    errors = re.findall(r"^E +(.*)", report.longreprtext, re.MULTILINE)
    return "\n".join(errors) or report.longreprtext


def _unimportable(module: str) -> str:
    return f"the wheel's own {module} does not import"


def _modules_below(directory: Path) -> set[str]:
    """Return the files of the imported modules in a directory, such as conftest.py and helpers."""
    files = set()
    for module in list(sys.modules.values()):
        # Any other kind of module may be a lazy one, which a look at it would load.
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(file, str) and file.startswith(f"{directory}{os.sep}"):
            files.add(os.path.realpath(file))
    return files


def _promised_elsewhere(item: pytest.Item) -> list[str]:
    """Return those of a test's operations that the matrix promises, but not here."""
    elsewhere = set(_job().declared) - set(_job().cell["ops"])
    return [name for name in _operations_of(item) if name in elsewhere]


def _operations_of(item: pytest.Item) -> list[str]:
    """Return the operations that a test's `gpuwheel_op` markers name."""
    return [name for mark in item.iter_markers("gpuwheel_op") for name in mark.args]


def _loaded_libraries() -> list[str]:
    """Return the file names of the vendors' and the bundle's libraries that are loaded."""
    bundled = _job().bundled
    loaded = {file.name for file in origins.mapped_files()}
    if sys.platform == "win32":
        loaded.update(name for name in bundled if ctypes.windll.kernel32.GetModuleHandleW(name))
    return sorted(name for name in loaded if name in bundled or _GPU_LIBRARY.fullmatch(name))
