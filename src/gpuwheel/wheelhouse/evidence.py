"""What the result of one smoke run means. `smoke` and the gate must agree on this."""

from collections.abc import Iterator

from gpuwheel.core.findings import Finding, Severity
from gpuwheel.wheelhouse.evidence_records import Evidence


def check_result(result: Evidence, *, expected: bool) -> Iterator[Finding]:
    """Report what is wrong with a run, or missing from it.

    `expected` says that the artifact was sent to a machine that should have been able to run it.
    It is then an error, rather than a note, that the tests did not run.
    """
    result = reconciled(result)
    place = f"On {result.place}" if result.device else "Not run"
    if result.combination and not result.device:
        place += f" with {result.combination}"
    message = f"{place}: {result.reason}"
    gpus = (result.device.arch,) if result.device and result.device.arch else ()
    if result.status == "failed":
        yield Finding("error", "smoke-failed", message, result.cell, gpus=gpus)
    elif result.status == "degraded":
        yield Finding("error", "smoke-degraded", message, result.cell, gpus=gpus)
    elif result.status == "not-run":
        severity: Severity = "error" if expected else "note"
        yield Finding(severity, "smoke-not-run", message, result.cell)
    else:
        untested = [name for name, op in result.ops.items() if op.status == "not-run"]
        if untested:
            message = f"{place}: no passing test is marked gpuwheel_op for {', '.join(untested)}."
            yield Finding("warning", "evidence-missing", message, result.cell, gpus=gpus)
        yield from report_caveats(result)


def report_caveats(run: Evidence) -> Iterator[Finding]:
    """Warn of each thing that a run says it could not show."""
    for caveat in run.caveats:
        yield Finding("warning", "evidence-unverified", f"On {run.place}: {caveat}", run.cell)


def reconciled(run: Evidence) -> Evidence:
    """Return the run with the worst status that it states anywhere.

    A result may come from another machine or another release, so its status is not taken on trust.
    """
    is_simulated = run.device is not None and run.device.simulated
    if is_simulated:
        run = _without_passed_operations(run)
    counted_outcomes = {outcome for outcome, count in run.tests.items() if count}
    outcomes = counted_outcomes | {case.outcome for case in run.cases}
    operation_statuses = {operation.status for operation in run.ops.values()}
    has_details = bool(run.tests or run.cases)

    if run.status != "failed" and {"failed", "error"} & (outcomes | operation_statuses):
        status, contradiction = "failed", "one of its tests failed"
    elif not is_failure(run) and "degraded" in operation_statuses:
        status, contradiction = "degraded", "one of its operations is degraded"
    elif run.status == "passed" and has_details and not {"passed", "xpassed"} & outcomes:
        status, contradiction = "not-run", "none of its tests passed"
    elif run.status == "passed" and "not-run" in outcomes:
        status, contradiction = "not-run", "one of its tests has no outcome"
    elif run.status == "passed" and is_simulated:
        status, contradiction = "simulated", "its device was not hardware"
    else:
        return run
    reason = f"it is recorded as '{run.status}', but {contradiction}"
    return run.model_copy(update={"status": status, "reason": reason})


def _without_passed_operations(run: Evidence) -> Evidence:
    """Return a run on a simulated device with each operation that it calls passed as simulated."""
    ops = dict(run.ops)
    for name, operation in run.ops.items():
        if operation.status == "passed":
            ops[name] = operation.model_copy(update={"status": "simulated"})
    return run.model_copy(update={"ops": ops})


def is_failure(run: Evidence) -> bool:
    """Say whether a run counts against its artifact until it is withdrawn."""
    return run.status in ("failed", "degraded")


def ran_on_hardware(run: Evidence) -> bool:
    """Say whether a run was on a real device, and not on a simulated one or on none."""
    return run.device is not None and not run.device.simulated


def ran_natively(run: Evidence) -> bool:
    """Say whether a run executed, on a real device, the machine code that users will execute.

    A run with JIT compilation forced executes what the driver compiled from the PTX instead.
    """
    return ran_on_hardware(run) and "jit" not in run.modes


def is_proof(run: Evidence) -> bool:
    """Say whether a run shows that its artifact works on its device."""
    return run.status == "passed" and ran_natively(run)
