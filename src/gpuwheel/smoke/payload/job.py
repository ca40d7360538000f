"""What a kit is asked to do. gpuwheel builds these values, and a kit carries them as JSON."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

MANIFEST_FILE = "manifest.json"

JIT = "jit"
"""The mode in which the driver has to compile the wheel's PTX."""
SANITIZER = "sanitizer"
"""The mode in which the tests run under compute-sanitizer."""


class UnfitError(Exception):
    """This machine cannot run the job. The result is "not-run", with this message as its reason."""


@dataclass(frozen=True, kw_only=True)
class CellFacts:
    """The cell that a wheel was built for. Users' tests see the fields on `gpuwheel_cell`."""

    id: str
    label: str
    os: str
    arch: str
    backend: str
    version: str | None
    """The version of the toolkit that really built the wheel."""
    lt: str
    targets: list[str]
    python: str | None
    axes: dict[str, str]
    ops: list[str]
    """The operations that the matrix promises for the cell."""


@dataclass(frozen=True, kw_only=True)
class SmokeJob:
    """One wheel to test, with everything that the test machine must know about it.

    Paths are relative to the root of the kit, unless their description says otherwise.
    """

    cell: CellFacts
    file: str
    """The name of the artifact that the evidence is for: a wheel, an archive or a package."""
    sha256: str
    """That artifact's SHA-256 or, for a distro's set of packages, one over all of theirs."""
    content_digest: str | None = None
    """This and the next go from the artifact's build record into the evidence."""
    installed_digest: str | None = None

    # Where to test.
    needs_gpu: bool
    operations_by_arch: dict[str, list[str]]
    """Each GPU architecture that the wheel has code for, with the operations to test on it."""
    only_arch: str | None
    """The one GPU architecture that the job is meant for, if it is limited to one."""
    modes: list[str]
    """The optional ways of testing that were asked for: JIT, SANITIZER, both or neither."""
    supported_modes: list[str]
    """The modes that the cell's back end has."""

    # Which versions to test with, if `test-python` or `test-torch` names any.
    python: str | None = None
    """The Python that must run the job, as in "3.13" or "3.14t"."""
    torch_pattern: str | None = None
    """A regular expression for the versions of PyTorch that will do."""
    combination: str = ""
    """Both in words, as in "Python 3.13 and PyTorch 2.10"."""

    # What to install.
    wheel: str
    """The artifact itself or, if that is no wheel, a wheel that holds it or its contents."""
    wheel_sha256: str
    requires: list[str]
    """What the tests require, beyond the wheel's own requirements."""
    packages: list[str] = field(default_factory=list)
    """The wheels that the kit offers for all of those requirements."""
    optional_packages: list[str]
    """Globs for the requirements that may be absent, as a system toolkit can replace them."""
    machine_specific_packages: list[str] = field(default_factory=list)
    """Globs for the packages of which the test machine's own copy comes before the kit's."""
    in_own_image: bool = False
    """Whether the wheel was built for this machine's packages, which then all come first."""
    library_directory: str | None
    """Where a distro's shared libraries are installed, relative to site-packages."""
    archive: str | None = None
    """Where the wheel installs an archive that is the real artifact, relative to site-packages."""
    vendor_directories: list[str] = field(default_factory=list)
    """Where the vendor's wheels have the libraries for that archive, relative to site-packages."""

    # What to run.
    tests: str
    """The directory of the test files, in which pytest starts."""
    tests_digest: str
    """What names the tests, by their content, in the evidence."""
    test_paths: list[str]
    """The files and directories that `smoke` names, relative to `tests`."""
    source_packages: list[str]
    """The directories in `tests` that are Python packages in the project's sources."""
    pytest_settings: str | None
    """The file in `tests` that holds the project's settings for pytest."""
    python_files: list[str]
    """The globs by which those settings tell a test file."""
    pytest_arguments: list[str]
    env: dict[str, str]
    secret_variables: list[str]
    """The variables whose values no result may show. A kit holds only their names."""
    declared_operations: list[str]
    """The operations that any cell of the matrix promises."""
    bundle_libraries: list[str]
    """If the wheel is a bundle, the file names of all of its libraries."""
    cell_libraries: list[str]
    """Those of a bundle's libraries that are this cell's. The tests must load each of them."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "SmokeJob":
        """Rebuild a job from its JSON object."""
        return cls(**{**fields, "cell": CellFacts(**fields["cell"])})


@dataclass(frozen=True, kw_only=True)
class KitManifest:
    """The table of contents of a kit."""

    schema: int = 1
    timeout: int
    """The default limit, in seconds, for one wheel's tests on one device."""
    jobs: list[SmokeJob]
    pip: str
    """The path of pip's wheel. pip runs straight from it, so the machine needs no pip."""
    packaging: str
    """The path of packaging's wheel, which the kit's __main__.py puts on sys.path."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "KitManifest":
        """Rebuild a manifest from its JSON object."""
        jobs = [SmokeJob.from_json(job) for job in fields["jobs"]]
        return cls(**{**fields, "jobs": jobs})

    def text(self) -> str:
        """Return the contents of the manifest's file."""
        return json.dumps(asdict(self), indent=2)
