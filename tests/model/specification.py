"""What may be released, said without any of gpuwheel's code.

The project has two cells and an sdist. `may_release` and `files_to_stage` are the rules, and the
rest is the state that they read. `test_histories.py` holds the real gate to them.
"""

from dataclasses import dataclass, field

CPU, CUDA, SDIST = "linux-x86_64-cpu", "linux-x86_64-cu130", "sdist"
DEVICES = {CPU: ("CPU",), CUDA: ("A100", "H100")}
"""Each cell must pass its smoke tests on every one of its devices."""
NAMED_PYTHONS = ("3.13", "3.14")
"""If the CUDA cell has `test-python`, it must also pass with each of these, on any device."""


@dataclass(frozen=True, order=True)
class Waiver:
    code: str
    cell: str
    gpu: str = ""


@dataclass(frozen=True)
class Checkout:
    """The content of a commit or of the working tree. Each number stands for one text."""

    version: int = 0
    source: int = 0
    test_file: int = 0
    smoke_args: int = 0
    env: int = 0
    cuda_cmake: int = 0
    test_python: int = 0
    cpu_lock: int = 0
    cuda_lock: int = 0
    notes: int = 0
    waivers: frozenset[Waiver] = frozenset()
    git_state: tuple[int, bool] | None = None
    """The commit's number and whether it is tagged, if the project takes its version from git."""
    is_committed: bool = True
    """Whether a commit has the same `copied` files. Only those of a working tree can lack one."""

    @property
    def copied(self):
        """The files that a build gets."""
        if self.git_state:
            # Such a project fills its repository, so the matrix and the notes are among them.
            settings = (self.smoke_args, self.env, self.cuda_cmake, self.test_python, self.waivers)
            return (self.version, self.source, self.test_file, self.notes, settings)
        return (self.version, self.source, self.test_file)

    @property
    def tests(self):
        return (self.test_file, self.smoke_args)

    def inputs(self, artifact):
        """Return all that would make an artifact now. Nothing else can spoil one."""
        if artifact == CUDA:
            return (self.copied, self.git_state, self.env, self.cuda_cmake, self.cuda_lock)
        # The sdist is made with the first cell's settings and toolchain.
        return (self.copied, self.git_state, self.env, self.cpu_lock)

    @property
    def installed(self):
        """All that reaches the files which a wheel installs. Its version, for one, does not."""
        return (self.source, self.env)


@dataclass(frozen=True)
class Record:
    """What a build made, and from what."""

    file: str
    sha256: str
    version: int
    inputs: tuple
    installed: tuple


@dataclass(frozen=True, order=True)
class Run:
    """One run of some tests on some bytes. No two runs have the same number."""

    number: int
    cell: str
    device: str
    record: Record = field(compare=False)
    tests: tuple
    passed: bool
    python: str

    def counts_for(self, record):
        """A pass holds for any build from the same inputs, whatever commit it is stamped with.

        A failure stands until the installed files change, whichever tests it came from.
        """
        if self.passed:
            return self.record.inputs == record.inputs
        return self.record.installed == record.installed


@dataclass
class Wheelhouse:
    records: dict[str, Record] = field(default_factory=dict)
    files: dict[tuple[str, str], str] = field(default_factory=dict)
    """The SHA-256 of each file as it is now, by its directory and name."""
    runs: set[Run] = field(default_factory=set)
    withdrawn: set[Run] = field(default_factory=set)
    unreadable: set[Run] = field(default_factory=set)
    """The runs whose files are damaged."""

    @property
    def standing_runs(self):
        return self.runs - self.withdrawn - self.unreadable

    def add_build(self, artifact, record):
        """A build replaces the record and every file of its directory, and keeps the evidence."""
        self.files = {key: sha256 for key, sha256 in self.files.items() if key[0] != artifact}
        self.files[artifact, record.file] = record.sha256
        self.records[artifact] = record

    def copy_from(self, other):
        """Copying replaces records and files of the same name. Evidence only grows."""
        self.records |= other.records
        self.files |= other.files
        self.runs |= other.runs
        self.withdrawn |= other.withdrawn
        self.unreadable = (self.unreadable - other.runs) | other.unreadable

    def present(self, artifact):
        """Return an artifact's record, if the file that it names is there."""
        record = self.records.get(artifact)
        return record if record and (artifact, record.file) in self.files else None

    def is_damaged(self, artifact):
        record = self.present(artifact)
        return bool(record) and self.files[artifact, record.file] != record.sha256


def is_current(record, checkout, artifact):
    """Say whether this checkout would build that file, from source that is in a commit."""
    return record.inputs == checkout.inputs(artifact) and checkout.is_committed


def faults(wheelhouse, checkout, cell):
    """Yield each fault of a cell that a waiver can excuse, as its code and its device, if any."""
    record = wheelhouse.present(cell)
    if not record:
        yield "artifact-missing", None
        return
    if not is_current(record, checkout, cell):
        yield "source-mismatch", None

    for device in DEVICES[cell]:
        runs = [run for run in wheelhouse.standing_runs if run.device == device]
        counted = [run for run in runs if run.counts_for(record)]
        if not all(run.passed for run in counted):
            yield "smoke-failed", device
        if not any(run.tests == checkout.tests for run in counted):
            has_ever_passed = any(run.passed for run in runs)
            yield "evidence-stale" if has_ever_passed else "evidence-missing", device

    if cell == CUDA and checkout.test_python:
        runs = [run for run in wheelhouse.standing_runs if run.cell == cell and run.passed]
        proofs = [run for run in runs if run.counts_for(record) and run.tests == checkout.tests]
        if not {run.python for run in proofs}.issuperset(NAMED_PYTHONS):
            for device in DEVICES[cell]:
                yield "evidence-missing", device


def may_release(wheelhouse, checkout, artifact):
    """Say whether a cell, or the sdist, lets this checkout be released."""
    if wheelhouse.is_damaged(artifact):
        return False
    record = wheelhouse.present(artifact)
    unreadable = [run.record.installed for run in wheelhouse.unreadable if run.cell == artifact]
    if record and record.installed in unreadable:
        return False  # That run may have been a failure.
    if artifact == SDIST:
        if not record:
            return True
        # Waivers can let older wheels through, but not beside the sdist of another version.
        wheels = [wheelhouse.present(cell) for cell in DEVICES if not wheelhouse.is_damaged(cell)]
        versions = {wheel.version for wheel in wheels if wheel}
        return is_current(record, checkout, SDIST) and (not versions or record.version in versions)
    return all(
        {Waiver(code, artifact), Waiver(code, artifact, device)} & checkout.waivers
        for code, device in faults(wheelhouse, checkout, artifact)
    )


def files_to_stage(wheelhouse):
    """Return the SHA-256 of each file of a release that has passed, by name."""
    records = [wheelhouse.present(artifact) for artifact in (CPU, CUDA, SDIST)]
    return {record.file: record.sha256 for record in records if record}
