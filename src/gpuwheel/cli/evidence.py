"""Show the smoke runs that the gate has read, as a table and as JSON."""

from gpuwheel.cli.output import Output
from gpuwheel.release.gate import CellState, Verdict

_HEADINGS = ("Cell", "Run", "On", "Tests", "Counted")


def show_runs(output: Output, verdict: Verdict) -> None:
    """Print every run, unless the gate's own table has said all that there is to say of them."""
    states = [cell.state for cell in verdict.cells]
    if all(_is_plain(state) for state in states):
        return
    rows = []
    for state in states:
        for run in state.evidence.runs:
            result = run.result
            why_not = state.why_not_decisive(run)
            counted = f"no: {why_not}" if why_not else "yes"
            tests = result.test_counts or "-"
            rows.append([state.cell.id, result.status, result.place_and_host, tests, counted])
    output.say()
    output.table(_HEADINGS, rows)


def _is_plain(state: CellState) -> bool:
    """Say whether each run is a pass that counts, and in which every test passed."""
    for run in state.evidence.runs:
        result = run.result
        if result.status != "passed" or result.tests_not_passed or state.why_not_counted(run):
            return False
        if any(count for outcome, count in result.tests.items() if outcome != "passed"):
            return False
    return True


def describe_runs(state: CellState) -> list[dict[str, object]]:
    """Describe every run of a cell for the JSON document, oldest first."""
    return [
        {
            "path": str(run.path),
            "status": run.result.status,
            "place": run.result.place,
            "host": run.result.host or None,
            "time": run.result.time,
            "sha256": run.result.sha256,
            "tests": run.result.tests,
            "not_counted": state.why_not_decisive(run),
            "withdrawn": [withdrawal.reason for withdrawal in state.evidence.withdrawals_of(run)],
        }
        for run in state.evidence.runs
    ]
