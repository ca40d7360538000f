"""Fill the report's templates."""

import os
import re
from pathlib import Path
from typing import assert_never

from gpuwheel.core.templating import template
from gpuwheel.core.text import comma_list, counted, first_few, human_size
from gpuwheel.release.gate import CellState, Verdict
from gpuwheel.release.gate.versions import runs_by_version
from gpuwheel.release.report.tables import make_tables
from gpuwheel.wheelhouse.records import LoadStatus, RecordedLoad

_LOG_TAIL_BYTES = 30_000
_MARKDOWN_SYNTAX = re.compile(
    r"""
    [\\`*\[\]<>|&~$\#@]
    | (?<![^\W_])_ | _(?![^\W_])  # An underscore inside a word starts no emphasis.
    """,
    re.VERBOSE,
)


def as_html(verdict: Verdict) -> str:
    """Return a page with every cell's results, findings and logs. It needs no other file."""
    return _render("report.html", verdict)


def as_markdown(verdict: Verdict) -> str:
    """Return a summary that suits release notes or a CI job's page."""
    return _render("report.md", verdict, finalize=_escape_markdown)


def _render(name: str, verdict: Verdict, **jinja_options: object) -> str:
    filters = {
        "size": human_size,
        "log_tail": _log_tail,
        "left_out_tests": _left_out_tests,
        "load_summary": _load_summary,
        "runs_by_version": runs_by_version,
    }
    page = template(__package__, name, filters, lstrip_blocks=True, **jinja_options)
    commits = {artifact.record.source.commit for artifact in verdict.artifacts}
    commits |= {each.artifact.record.source.commit for each in verdict.externals if each.artifact}
    return page.render(
        verdict=verdict,
        tables=make_tables(verdict),
        title=_title(verdict),
        commits=sorted(commit for commit in commits if commit),
    )


def _title(verdict: Verdict) -> str:
    """Name the release after its first artifact, as in "ltgemm 0.1.0"."""
    paths = [artifact.path for artifact in verdict.artifacts]
    paths += [wheel.path for wheel in verdict.external_wheels]
    if not paths:
        return "No artifacts"
    # The artifact may be a distro's package, so its name cannot be parsed as a wheel's.
    words = re.split("[-+]", paths[0].name)
    return " ".join(words[:2])


def _log_tail(path: Path) -> str:
    """Return the end of a log, starting at a whole line, or nothing if there is no log."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _LOG_TAIL_BYTES))
        text = file.read().decode(errors="replace")
    if size <= _LOG_TAIL_BYTES:
        return text
    _cut_line, _, whole_lines = text.partition("\n")
    return f"…\n{whole_lines}"


def _left_out_tests(state: CellState) -> list[str]:
    """Name the tests that a cell's passing runs skipped, xfailed or deselected, by their cause."""
    names_by_cause: dict[str, dict[str, None]] = {}
    for run in state.current_runs:
        if run.status != "passed":
            continue
        for case in run.tests_not_passed:
            cause = f"{case.outcome} on {run.place}"
            if case.message:
                cause += f" ({case.message})"
            names_by_cause.setdefault(cause, {})[case.name] = None
    return [f"{cause}: {first_few(list(names))}" for cause, names in names_by_cause.items()]


def _load_summary(load: RecordedLoad | None) -> str:
    """Say whether the build loaded an artifact's libraries, and on what."""
    if not load:
        return "not loaded: its build record has no account of a load"
    match load.status:
        case LoadStatus.NOT_LOADED:
            return f"not loaded: {load.reason}"
        case LoadStatus.FAILED:
            return f"failed: {load.reason}"
        case LoadStatus.LOADED | LoadStatus.SIMULATED:
            used = [f"glibc {load.glibc}", f"Python {load.python}"]
            used += [f"{name} {version}" for name, version in load.requirements.items()]
            libraries = counted(len(load.libraries), "library", "libraries")
            if load.status is LoadStatus.SIMULATED:
                return f"simulated: {libraries} loaded under {load.emulator}: {comma_list(used)}"
            return f"{libraries} loaded: {comma_list(used)}"
        case _:
            assert_never(load.status)


def _escape_markdown(value: object) -> str:
    """Write a value on one line, so that it is shown as plain text even inside a table."""
    one_line = " ".join(str(value).split())
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line)
