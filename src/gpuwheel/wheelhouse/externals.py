"""What admission and the gate both need to know of the wheels that were built elsewhere.

All the wheels of one external share one record, in which the first is `file` and the rest are
`parts`. So they enter and leave the wheelhouse together, and the loss of any one shows. They carry
no stamp, since their bytes are never changed.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from gpuwheel.core.errors import InputError
from gpuwheel.core.files import digest_of
from gpuwheel.core.findings import Finding
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.externals import External
from gpuwheel.matrix.load import Matrix
from gpuwheel.project.repository import git_fields, repository_root
from gpuwheel.wheelhouse.provenance import SourceFiles
from gpuwheel.wheelhouse.records import BuildRecord, Provenance, RecordModel

# The keys that reach the wheels or their test. The others only say what is expected of them.
_RECORDED_KEYS = ("files", "command", "build_requires", "env", "os", "test", "test_requires")
_DIGEST_LENGTH = 32


class WheelTest(RecordModel):
    """What came of an external's own `test` on one of its wheels. It is no GPU evidence."""

    status: Literal["passed", "failed", "not-run"]
    host: str
    """The system and processor that admitted the wheel, as in "macos arm64"."""
    python: str | None = None
    reason: str = ""
    """What failed, or why the test did not run."""

    @property
    def summary(self) -> str:
        if self.status == "not-run":
            return f"not tested: {self.reason}"
        return f"its own test {self.status} on {self.host}, Python {self.python}"


class _Tests(RecordModel):
    """The field that an external's record has beyond those of every build record."""

    tests: dict[str, WheelTest] = {}


def tests_of(record: BuildRecord) -> dict[str, WheelTest]:
    """Return the result of `test` for each wheel, by its file name."""
    try:
        return _Tests.model_validate(record.model_extra or {}).tests
    except ValueError:
        raise InputError(f"the build record of {record.file} has unreadable tests") from None


def with_tests(record: BuildRecord, tests: Mapping[str, WheelTest]) -> BuildRecord:
    """Return a record with these results."""
    stored = {name: test.model_dump(mode="json") for name, test in tests.items()}
    return BuildRecord.model_validate(record.as_json() | {"tests": stored})


def findings_of_tests(tests: Mapping[str, WheelTest], subject: str) -> Iterator[Finding]:
    """Report each wheel whose test failed or did not run."""
    for name, test in tests.items():
        if test.status == "failed":
            message = f"{name} failed its test on {test.host}, Python {test.python}: {test.reason}"
            yield Finding("error", "smoke-failed", message, subject)
        elif test.status == "not-run":
            message = f"{name} was not tested: {test.reason}."
            yield Finding("warning", "smoke-not-run", message, subject)


def project_cell(matrix: Matrix) -> Cell:
    """Return the cell whose project the externals are taken to be of."""
    return matrix.cells[0]


def source_of(external: External, source: SourceFiles, root: Path) -> SourceFiles:
    """Return those of the project's files that an external's wheels are held to.

    A wheel that git does not track is never source. Without a `command` no other untracked file
    is either, since it may be left over from the user's own build, and absent where the gate runs.
    """
    wheels = {name for name in source.files if name.endswith(".whl")}
    if repository_root(root) is None:
        return source.without(wheels)
    names = git_fields(root, "ls-files", "-z", "--others", "--exclude-standard")
    untracked = {name.rstrip("/") for name in names}
    return source.without(untracked & wheels if external.settings.command else untracked)


def external_provenance(external: External, source: SourceFiles) -> Provenance:
    """Name all that gpuwheel knows to make an external's wheels. It locks no toolchain for them."""
    settings = {key.replace("_", "-"): getattr(external.settings, key) for key in _RECORDED_KEYS}
    settings |= {
        "label": external.label,
        "python": external.python,
        "torch": str(external.torch),
        "axes": dict(external.axes),
    }
    return Provenance(
        source=source.digest,
        # Only digests are recorded, since a setting may hold a private URL.
        settings={name: digest_of(settings[name])[:_DIGEST_LENGTH] for name in sorted(settings)},
        toolchain=None,
        git=dict(source.git),
    )


def audit_wheels(paths: Sequence[Path], subject: str) -> list[Finding]:
    """Audit each wheel of an external. Every finding names the wheel that it is about."""
    # A build that admits nothing need not load the readers.
    from gpuwheel.checks.audit.run import audit_external

    findings = [finding for path in paths for finding in audit_external(path, subject)[1]]
    return list(dict.fromkeys(findings))
