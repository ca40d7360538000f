"""The result of one job on one device, and its JSON form, which is the evidence."""

import platform
import sysconfig
import time
import uuid
from dataclasses import asdict, dataclass
from typing import Any

from .devices import Device
from .job import SmokeJob
from .verdict import CaseSummary, OperationVerdict, SmokeVerdict

EVIDENCE_SCHEMA = 1
RESULT_PREFIX = "gpuwheel-result: "
"""What marks a line of a kit's output as a result, when the agent runs the kit."""

_DEVICE_FIELDS = ("name", "arch", "driver", "simulated")


@dataclass(frozen=True, kw_only=True)
class SmokeResult:
    """How one artifact's tests went on one device."""

    cell: str
    file: str
    sha256: str
    content_digest: str | None = None
    installed_digest: str | None = None
    device: Device | None
    """None if the machine had no device that could run the job."""
    modes: list[str]
    time: str
    python: str
    free_threaded: bool = False
    combination: str = ""
    """The versions that the job asked for, in words. `python` and `packages` say what ran."""
    verdict: SmokeVerdict
    tests_digest: str | None = None
    host: str = ""
    run_id: str = ""
    """A random name, which tells apart two runs that went exactly alike."""
    packages: dict[str, str] | None = None
    """The version of each package in the tests' environment. None if pytest never started."""
    log: str | None = None

    @classmethod
    def of(
        cls,
        job: SmokeJob,
        device: Device | None,
        python: str,
        verdict: SmokeVerdict,
        *,
        packages: dict[str, str] | None = None,
        log: str | None = None,
        host: str | None = None,
    ) -> "SmokeResult":
        """Return the result of a job that has just ended, by default on this host."""
        return cls(
            cell=job.cell.id,
            file=job.file,
            sha256=job.sha256,
            content_digest=job.content_digest,
            installed_digest=job.installed_digest,
            device=device,
            modes=sorted(job.modes),
            time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            python=python,
            # With another host's name, this is not the Python that ran the job.
            free_threaded=host is None and bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
            combination=job.combination,
            verdict=verdict,
            tests_digest=job.tests_digest,
            host=platform.node() if host is None else host,
            run_id=uuid.uuid4().hex,
            packages=packages,
            log=log,
        )

    def as_json(self) -> dict[str, Any]:
        """Return the result as evidence files hold it."""
        device = None
        if self.device:
            device = {name: getattr(self.device, name) for name in _DEVICE_FIELDS}
        fields: dict[str, Any] = {
            "schema": EVIDENCE_SCHEMA,
            "cell": self.cell,
            "file": self.file,
            "sha256": self.sha256,
            "content_digest": self.content_digest,
            "installed_digest": self.installed_digest,
            "device": device,
            "modes": self.modes,
            "time": self.time,
            "python": self.python,
            "tests_digest": self.tests_digest,
            "host": self.host,
            "run_id": self.run_id,
        }
        if self.free_threaded:
            fields["free_threaded"] = True
        if self.combination:
            fields["combination"] = self.combination
        if self.packages is None:
            fields |= {"status": self.verdict.status, "reason": self.verdict.reason}
        else:
            fields |= {"packages": self.packages, **asdict(self.verdict)}
        if self.log is not None:
            fields["log"] = self.log
        return fields

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "SmokeResult":
        """Read a result from its evidence, ignoring any field that a later release has added."""
        device = None
        if fields["device"]:
            device = Device(**{name: fields["device"][name] for name in _DEVICE_FIELDS})
        verdict = SmokeVerdict(
            status=fields["status"],
            reason=fields["reason"],
            libraries=fields.get("libraries", []),
            tests=fields.get("tests", {}),
            cases=[
                CaseSummary(case["name"], case["outcome"], case["seconds"], case["message"])
                for case in fields.get("cases", [])
            ],
            ops={
                name: OperationVerdict(operation["status"], operation["routes"])
                for name, operation in fields.get("ops", {}).items()
            },
            deselected=fields.get("deselected", []),
            caveats=fields.get("caveats", []),
        )
        return cls(
            cell=fields["cell"],
            file=fields["file"],
            sha256=fields["sha256"],
            content_digest=fields.get("content_digest"),
            installed_digest=fields.get("installed_digest"),
            device=device,
            modes=fields["modes"],
            time=fields["time"],
            python=fields["python"],
            free_threaded=fields.get("free_threaded", False),
            combination=fields.get("combination", ""),
            verdict=verdict,
            tests_digest=fields.get("tests_digest"),
            host=fields.get("host", ""),
            run_id=fields.get("run_id", ""),
            packages=fields.get("packages"),
            log=fields.get("log"),
        )
