"""Findings: what every stage reports about a matrix or an artifact.

A finding's code is a promise to users, who match on it and waive by it. A code is never renamed or
removed, and each one is described in the manual's list of findings.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from gpuwheel.core.errors import ErrorCode, GpuwheelError, Location

Severity = Literal["error", "warning", "note"]
"""Only an error makes a command exit with status 1."""


Code = Literal[
    # init
    "init-guessed",
    "init-unknown",
    # plan
    "target-unsupported",
    "target-conflict",
    "compiler-unsupported",
    "gpu-uncovered",
    "driver-too-old",
    "op-unavailable",
    "lt-hard-link",
    "lt-fallback",
    "blas-hard-link",
    "blas-fallback",
    "toolkit-unknown",
    "torch-unsupported",
    "torch-build-absent",
    "matcher-unused",
    "glibc-unsupported",
    "requirement-conflict",
    "lock-missing",
    # guards
    "op-compiled-out",
    "guard-undecided",
    "macro-not-visible",
    "function-lost",
    "device-macro-in-host",
    "macro-removed",
    "stub-not-found",
    "guards-incomplete",
    "defines-assumed",
    # build
    "build-failed",
    "not-buildable",
    "engine-unusable",
    "sdist-failed",
    "wheel-name-shared",
    "old-name-used",
    "python-tied",
    "submodule-empty",
    "bundle-conflict",
    "file-outdated",
    "out-of-memory",
    "shard-incomplete",
    "slurm-job-lost",
    "not-sharded",
    "cache-unreachable",
    "lock-wrong-wheels",
    "lock-incomplete",
    "torch-build-wrong",
    "load-failed",
    "not-loaded",
    "load-simulated",
    "targets-ignored",
    "targets-supplied",
    # recipe
    "image-unavailable",
    "build-simulated",
    "built-on-debian",
    "distro-lacks",
    "recipe-guessed",
    "recipe-unknown",
    "recipe-conflict",
    "recipe-kept",
    "recipe-replaced",
    "recipe-downgraded",
    "recipe-provisional",
    "file-list-unchecked",
    "file-misplaced",
    # audit
    "no-device-code",
    "target-missing",
    "target-unrequested",
    "toolkit-mismatch",
    "lt-linked-when-off",
    "kernel-data-missing",
    "code-object-stripped",
    "driver-bundled",
    "runpath-leak",
    "platform-tag-wrong",
    "size-limit",
    "format-unknown",
    "file-skipped",
    "not-judged",
    "runtime-too-old",
    # audit: kernels
    "kernel-missing",
    "kernel-empty",
    "kernel-traps",
    # audit: loading
    "library-missing",
    "library-from-system",
    "symbol-missing",
    "module-missing",
    "driver-linked",
    "stack-executable",
    "static-tls-too-large",
    "segment-misaligned",
    "cpu-level-too-high",
    "python-abi-wrong",
    "framework-abi-wrong",
    "cxx-runtime-exported",
    "requirement-too-loose",
    "vendor-library-partial",
    # audit: an installed environment
    "requirement-unmet",
    "package-clash",
    # audit: wheels built elsewhere
    "wheel-invalid",
    "wheel-unexpected",
    "wheel-shadowed",
    # diff
    "gpu-lost",
    "op-lost",
    "kernel-lost",
    "floor-raised",
    "file-lost",
    "requirement-lost",
    # smoke and gate
    "artifact-missing",
    "evidence-missing",
    "evidence-stale",
    "evidence-unverified",
    "evidence-damaged",
    "evidence-reused",
    "smoke-failed",
    "smoke-degraded",
    "smoke-not-run",
    "smoke-withdrawn",
    "source-mismatch",
    "source-unverified",
    # ci and index
    "runner-missing",
    "install-unportable",
    "ci-limit",
    "ci-setup",
    "shard-lost",
    "tag-mismatch",
    "index-not-live",
    "file-published",
    "variant-skipped",
    "pytorch-mirror-published",
]
CODES: tuple[Code, ...] = get_args(Code)
"""Every code that a finding can have, other than those of an error that ends a command."""

UNWAIVABLE_CODES: tuple[Code, ...] = ("evidence-damaged",)
"""The codes of a damaged or unknown file. A matrix that waives one of them is refused."""

GPU_CODES: tuple[Code, ...] = (
    "gpu-uncovered",
    "driver-too-old",
    "op-unavailable",
    "lt-hard-link",
    "blas-hard-link",
    "kernel-data-missing",
    "op-compiled-out",
    "kernel-missing",
    "kernel-empty",
    "kernel-traps",
    "gpu-lost",
    "kernel-lost",
    "evidence-missing",
    "evidence-stale",
    "smoke-failed",
    "smoke-degraded",
)
"""The codes whose findings say which GPUs they are about, so that a waiver may name a GPU."""

WHOLE_RUN_CODES: tuple[Code, ...] = (
    "matcher-unused",
    "engine-unusable",
    "sdist-failed",
    "file-outdated",
    "recipe-guessed",
    "recipe-unknown",
    "recipe-conflict",
    "recipe-kept",
    "recipe-replaced",
    "recipe-downgraded",
    "recipe-provisional",
    "file-list-unchecked",
    "file-misplaced",
    "cache-unreachable",
    "lock-missing",
    "install-unportable",
    "ci-limit",
    "tag-mismatch",
    "index-not-live",
)
"""The codes whose findings are never about one cell, so that no `match` can select them."""


@dataclass(frozen=True)
class Finding:
    """One thing that gpuwheel has to say, such as that a promised GPU has no code."""

    severity: Severity
    code: Code | ErrorCode
    message: str
    """Whole sentences that give the fault and, where there is one, its remedy."""
    cell: str | None = None
    """The id of the cell that it is about."""
    where: Location | None = None
    waived: str | None = None
    """The reason that the matrix gives for accepting it. A waived finding is a note."""
    gpus: tuple[str, ...] = ()
    """The processors that it is about, as in sm_90. Waivers by GPU must cover all of them."""
    waivable: bool = True
    """False if it is about a damaged or unknown file, which no waiver excuses."""

    @classmethod
    def of(cls, error: GpuwheelError) -> "Finding":
        """Turn the error that ended a command into a finding, for the command's JSON."""
        return cls("error", error.code, error.advice, where=error.where)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Finding":
        """Read a finding that `as_json` wrote."""
        where = Location(Path(data["path"]), data.get("line")) if "path" in data else None
        return cls(
            severity=data["severity"],
            code=data["code"],
            message=data["message"],
            cell=data.get("cell"),
            where=where,
            waived=data.get("waived"),
            gpus=tuple(data.get("gpus", ())),
        )

    def as_json(self) -> dict[str, object]:
        """Return the finding as `--json` shows it. A field with no value is left out."""
        fields: dict[str, object] = {
            "severity": self.severity,
            "code": self.code,
            "message": self.message,
        }
        if self.cell is not None:
            fields["cell"] = self.cell
        if self.waived is not None:
            fields["waived"] = self.waived
        if self.gpus:
            fields["gpus"] = list(self.gpus)
        if self.where:
            fields.update(self.where.as_json())
        return fields


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def severity_of(*, firm: bool) -> Severity:
    """Choose an error for a firm fact, and a warning for one that is known only second-hand."""
    return "error" if firm else "warning"
