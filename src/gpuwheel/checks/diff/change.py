"""One difference between two releases, and the findings that losses make."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gpuwheel.core.errors import Location
from gpuwheel.core.findings import Code, Finding, Severity
from gpuwheel.core.text import first_few

ChangeKind = Literal["artifact", "gpu", "op", "kernel", "floor", "file", "requirement"]
"""What changed. A floor is a minimum version: of the driver, glibc, Python or a requirement."""

_FINDING_CODES: dict[ChangeKind, Code] = {
    "artifact": "artifact-missing",
    "gpu": "gpu-lost",
    "op": "op-lost",
    "kernel": "kernel-lost",
    "floor": "floor-raised",
    "file": "file-lost",
    "requirement": "requirement-lost",
}


@dataclass(frozen=True, kw_only=True)
class Change:
    """One thing that was lost or gained. The JSON of `diff` has these fields as they are."""

    kind: ChangeKind
    lost: bool
    name: str
    old: str
    new: str
    minor: bool = False
    """Sound releases often have such a loss, so it is only a warning."""
    gpus: tuple[str, ...] = ()
    """For a kernel, the processors on which it changed. The JSON leaves this out if it is empty."""

    @classmethod
    def of_presence(
        cls,
        kind: ChangeKind,
        name: str,
        *,
        lost: bool,
        present: str = "present",
        minor: bool = False,
    ) -> "Change":
        """Describe something that one side has and the other lacks."""
        if lost:
            return cls(kind=kind, lost=True, name=name, old=present, new="missing", minor=minor)
        return cls(kind=kind, lost=False, name=name, old="missing", new=present)


def findings_of(changes: Iterable[Change], where: Location | None) -> list[Finding]:
    """Make a finding for each loss. Files tend to go by the hundred, and are reported together."""
    findings = []
    files_by_severity: dict[Severity, list[str]] = {}
    gone_kernels = []
    for change in changes:
        if not change.lost:
            continue
        if change.kind == "kernel" and change.minor:
            gone_kernels.append(change.name)
            continue
        severity: Severity = "warning" if change.minor else "error"
        if change.kind == "file":
            files_by_severity.setdefault(severity, []).append(change.name)
            continue
        message = f"{change.name}: {change.old} before, now {change.new}."
        gpus = (change.name,) if change.kind == "gpu" else change.gpus
        code = _FINDING_CODES[change.kind]
        findings.append(Finding(severity, code, message, where=where, gpus=gpus))

    if gone_kernels:
        message = (
            f"The new artifact has no kernel called {first_few(gone_kernels)}. That can be the "
            "result of renaming or replacing kernels."
        )
        findings.append(Finding("warning", _FINDING_CODES["kernel"], message, where=where))
    for severity, paths in sorted(files_by_severity.items()):
        message = f"The new artifact lacks {first_few(paths)}."
        if severity == "warning":
            message += " That can be the result of moving or replacing code."
        findings.append(Finding(severity, _FINDING_CODES["file"], message, where=where))
    return findings
