"""The JSON files that hold the results of smoke tests.

Other releases of gpuwheel read and write these files too. A field may be added, but none may be
renamed or removed without a new schema number.
"""

from typing import Annotated, Literal

from pydantic import StringConstraints, model_validator

from gpuwheel.core.files import digest_of
from gpuwheel.wheelhouse.records import RecordModel, Sha256, StoredFile

Status = Literal["passed", "degraded", "failed", "simulated", "not-run"]


class ContentNamedFile(StoredFile):
    """A file of an evidence directory, which is named after a digest of its contents."""

    @model_validator(mode="before")
    @classmethod
    def _make_encodable(cls, data: object) -> object:
        return _escape_surrogates(data)

    @property
    def digest(self) -> str:
        """A hash of the contents.

        Empty fields are left out, so that a file keeps its digest when a release adds a field.
        """
        return digest_of({name: value for name, value in self.as_json().items() if value})


def _escape_surrogates(value: object) -> object:
    """Spell out what Python makes of an undecodable file name, which UTF-8 cannot hold."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, list):
        return [_escape_surrogates(item) for item in value]
    if isinstance(value, dict):
        return {_escape_surrogates(key): _escape_surrogates(item) for key, item in value.items()}
    return value


class RecordedDevice(RecordModel):
    """The GPU or CPU on which smoke tests ran."""

    name: str
    arch: str
    """The GPU's architecture, as in sm_90 or gfx942, or the CPU's."""
    driver: str | None
    simulated: bool = False


class RecordedTestCase(RecordModel):
    """The outcome of one smoke test."""

    name: str
    outcome: str
    """One of "passed", "failed", "skipped", "xfailed", "xpassed" and "not-run"."""
    seconds: float
    message: str


class OpResult(RecordModel):
    """The outcome of the smoke tests that are marked as testing one operation."""

    status: Status
    routes: list[str]
    """The implementations that the operation was seen to use."""


class Evidence(ContentNamedFile):
    """The result of one run of one artifact's smoke tests on one device."""

    cell: str
    file: str
    sha256: Sha256
    """The identity of the artifact that was tested. See `identity_of`."""
    status: Status
    reason: str
    device: RecordedDevice | None
    time: str
    python: str
    modes: list[str] = []
    """The special modes of the run: "jit", "sanitizer" or both."""
    libraries: list[str] = []
    """The file names of the artifact's libraries that the run loaded."""
    packages: dict[str, str] = {}
    ops: dict[str, OpResult] = {}
    tests: dict[str, int] = {}
    """The number of tests with each outcome."""
    cases: list[RecordedTestCase] = []
    log: str = ""
    deselected: list[str] = []
    """The node IDs of the tests that pytest collected and was told to leave out."""
    tests_digest: str | None = None
    """A hash of the tests that ran, and of their settings. gpuwheel 0.1.0 recorded none."""
    caveats: list[str] = []
    """Sentences that say what the run could not show, although it may have passed."""
    host: str = ""
    """The name of the machine on which the tests ran."""
    run_id: str = ""
    """A random value, which tells apart two runs that agree in all else."""
    content_digest: Sha256 | None = None
    """That of the artifact's build record, as is the next. gpuwheel 0.1.0 recorded neither."""
    installed_digest: Sha256 | None = None
    free_threaded: bool = False
    """Whether `python` is a free-threaded build."""
    combination: str = ""
    """The versions from `test-python` and `test-torch` that the run was asked to use, in words."""

    @property
    def python_series(self) -> str:
        """The Python that ran, as a matrix names it: "3.13" or "3.14t"."""
        series = ".".join(self.python.split(".")[:2])
        return f"{series}t" if self.free_threaded else series

    @property
    def torch(self) -> str | None:
        """The whole version of the PyTorch that the tests had, if they had one."""
        return self.packages.get("torch", "").partition(" ")[0] or None

    @property
    def versions(self) -> str:
        """What really ran, as in "Python 3.13.1 and PyTorch 2.10.0+cu130"."""
        python = f"Python {self.python}{'t' if self.free_threaded else ''}"
        return f"{python} and PyTorch {self.torch}" if self.torch else python

    @property
    def place(self) -> str:
        """The device, modes and named versions for a message, as in "NVIDIA H100 (jit)"."""
        device_name = self.device.name if self.device else "no device"
        # Any other status would read as if it came from the hardware of that name.
        if self.device and self.device.simulated and self.status != "simulated":
            device_name = f"a simulated {device_name}"
        if self.modes:
            device_name += f" ({', '.join(self.modes)})"
        if self.combination:
            return f"{device_name} with {self.versions if self.packages else self.combination}"
        return device_name

    @property
    def place_and_host(self) -> str:
        """The place, with the machine if that is known, as in "NVIDIA H100 at node7"."""
        return f"{self.place} at {self.host}" if self.host else self.place

    @property
    def test_counts(self) -> str:
        """How many tests had each outcome, as in "12 passed, 2 skipped, 1 deselected"."""
        counts = {"deselected": len(self.deselected)} | self.tests
        in_order = sorted(counts, key=lambda outcome: outcome != "passed")
        return ", ".join(f"{counts[outcome]} {outcome}" for outcome in in_order if counts[outcome])

    @property
    def tests_not_passed(self) -> list[RecordedTestCase]:
        """Each test that had another outcome than a pass, including the deselected ones."""
        cases = [case for case in self.cases if case.outcome != "passed"]
        for name in self.deselected:
            cases.append(RecordedTestCase(name=name, outcome="deselected", seconds=0, message=""))
        return cases


class Withdrawal(ContentNamedFile):
    """A person's decision that one failed run does not count against its artifact."""

    withdraws: Sha256
    """The `digest` of the run or, for a damaged file, a hash of its name and bytes."""
    subject: str
    """The run in words, so that the withdrawal can be shown where the run's file is missing."""
    sha256: Sha256 | None
    """The identity of the artifact that was tested. It is None for a damaged file."""
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    time: str
    installed_digest: Sha256 | None = None
    """That of the run, so that the withdrawal is shown wherever the failure would have counted."""


class KitResults(StoredFile):
    """The evidence that a smoke kit brings back from the machine on which it ran."""

    results: list[Evidence]
