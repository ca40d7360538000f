"""The tables and keys of a matrix file. The larger tables have a `*_table` module each.

The docstrings of the classes and their fields go into the JSON schema, where editors show them to
whoever writes a matrix. Notes for those who work on gpuwheel belong in comments.
"""

from typing import TYPE_CHECKING, Any

from pydantic import Field, create_model

from gpuwheel import backends
from gpuwheel.backends.base.backend import Backend
from gpuwheel.backends.base.rules import LtMode
from gpuwheel.core.versions import Version
from gpuwheel.matrix import values
from gpuwheel.matrix.ci_table import CiTable
from gpuwheel.matrix.external_table import ExternalTable
from gpuwheel.matrix.index_table import IndexTable
from gpuwheel.matrix.matchers import EVERY_CELL, Match, Matcher, Matches
from gpuwheel.matrix.publishing_table import PublishingTable
from gpuwheel.matrix.recipe_table import Recipe
from gpuwheel.matrix.table import MatrixTable

SCHEMA_VERSION = 1
DEFAULT_LABEL = "{{ label }}"


class Download(MatrixTable):
    """A file that the build would download. gpuwheel fetches it beforehand, and checks its hash."""

    url: values.DownloadUrl
    """Where the file is. A build that asks for this URL is given the file."""
    sha256: values.Sha256
    """The file's SHA-256."""
    into: values.InnerPath | None = None
    """A place in the project's copy to put it. An archive is unpacked there."""


class ProjectTable(MatrixTable):
    """What to build, how to build it, and how to test the result."""

    libraries: values.Libraries = ("blas",)
    """The toolkit libraries to build against: blas, sparse, fft, rand, solver, rtc, jitlink,
    cub, cudnn, nccl, nvtx, cupti, cufile, npp, nvjpeg, nvfatbin, profiler, nvml, opencl, cuxxfilt,
    sanitizer, or "all" for the whole toolkit. The wheel requires those that you name here."""
    conda: values.Texts = ()
    """Further packages of conda-forge, as in "rust". They are locked with the toolchain."""
    build_requires: values.Texts = ()
    """Python build requirements to add to those in pyproject.toml."""
    index: values.Texts = ()
    """The URLs of package indexes to search before the user's default index."""
    setup: values.Texts = ()
    """Shell commands to run once, with network access, when the toolchain is installed."""
    before_build: values.Texts = ()
    """Shell commands to run in the project's copy before each build. They have no network under
    Docker or Podman, and should not rely on it elsewhere."""
    timeout: values.Seconds | None = None
    """The longest that one cell's build may take, as in "45m"."""
    memory_per_job: values.Bytes | None = None
    """The memory that one compiler process needs, as in "4 GiB". It limits the number of parallel
    jobs."""
    shards: values.Count = 1
    """How many jobs share the compiles of one cell, in a generated pipeline or on Slurm."""
    cross: values.Switch = False
    """Whether Windows cells may be cross-compiled on Linux. The project must use CMake, have plain
    C as its host code, and make a py3-none wheel."""
    git: values.Switch | None = None
    """Whether the build sees the git history. By default it does if the project takes its version
    from git."""
    cmake: values.CmakeVariables = {}
    """CMake cache variables, which the build gets in CMAKE_ARGS."""
    env: values.EnvVariables = {}
    """Environment variables for the build."""
    config_settings: values.ConfigSettings = {}
    """Settings for the build back end, as `python -m build -C` takes them."""
    force_targets: values.Switch = False
    """Whether to replace the targets that the project gives its device compiler by the cell's."""
    device_code: values.Switch = True
    """Set this to false if the project has no device code, because it only calls the vendor's
    libraries or compiles its kernels at run time."""
    downloads: dict[values.DownloadName, Download] = {}
    """The files that the build would download, each under a name of your choice. CMake's
    FetchContent gets the archive that has its dependency's name."""
    pass_env: values.VariableNames = ()
    """Variables to pass from your environment to the build. Their values are hidden in logs."""
    defines: values.Defines = {}
    """The macros that the project's build defines, so that `gpuwheel guards` knows them."""
    smoke: values.InnerPaths = ()
    """The pytest files or directories that test an installed wheel, relative to the project."""
    smoke_requires: values.Texts = ()
    """Python requirements of the smoke tests."""
    smoke_env: values.EnvVariables = {}
    """Environment variables for the smoke tests."""
    smoke_args: values.Texts = ()
    """Extra arguments for pytest."""
    smoke_checks: values.SmokeChecks = ()
    """Ready-made smoke tests to run. "torch" tests torch._int_mm and a GEMM through cuBLASLt or
    hipBLASLt."""
    smoke_toolchain: values.Switch = False
    """Whether the smoke tests need the compilers, as for a library that compiles at run time."""
    path: values.Text | None = None
    """The project's directory, relative to this file. By default it is the nearest one, at or above
    this file, that has a pyproject.toml or setup.py, or else a CMakeLists.txt."""
    source_root: values.Text | None = None
    """The directory to copy for a build, relative to this file, if the project uses files above its
    own directory."""
    artifact: values.ArtifactForm | None = None
    """What to build: a "wheel", or an "archive" of what CMake installs. The default is a wheel if
    the project has a pyproject.toml or setup.py."""


class WheelTable(MatrixTable):
    """How the wheel is named, and what it requires."""

    name: values.Text = ""
    """The distribution's name, as in "mylib-cu12". It is a template. By default, and where it comes
    out empty, the wheel keeps the project's own name."""
    label: values.Text = DEFAULT_LABEL
    """The local version, which follows the + in the wheel's version. Leave it empty for none, as
    PyPI demands."""
    requires: values.Texts | None = None
    """Requirements to add to the wheel. By default these are NVIDIA's wheels of the libraries
    that it links or opens, and of those under `libraries`."""
    exclude: values.LibraryPatterns = ()
    """Further libraries never to copy into the wheel, as glob patterns for their file names, such
    as "libmpi.so*". The GPU vendors' libraries and PyTorch's never are."""
    platform: values.PlatformTag = "manylinux_2_28"
    """The platform tag of a Linux wheel. "linux" builds the same wheel, with the plain tag."""
    tag: values.PythonTag | None = None
    """Set this to "py3-none" if the wheel has no Python extension, yet its build tags it for one
    version of Python."""
    max_size: values.Bytes | None = None
    """The largest that the wheel may be, as in "100 MB"."""


class Settings(ProjectTable, WheelTable):
    """Everything that [project], [wheel] and the overrides say for one cell."""


class _CommonBuildKeys(MatrixTable):
    """The keys of [[build]] and [defaults] that are not named after a back end."""

    os: values.OsAxis = ("linux",)
    """The operating systems to build for. The default is linux."""
    arch: values.ArchAxis = ("x86_64",)
    """The processor architectures to build for. The default is x86_64."""
    targets: values.Targets = ()
    """The GPU architectures to compile for, as in "8.0;9.0+PTX", "86-real", "sm_90a" or
    "gfx90a"."""
    gpus: values.Gpus = ()
    """The GPUs that users are promised, named by target or by product. By default they are the GPUs
    that the targets are named after."""
    test_on: values.TestOn = "any"
    """The GPUs on which the smoke tests must pass before a release: "any" of the promised ones,
    "all" of them, or a list."""
    driver: values.VersionAxis = ()
    """The minimum NVIDIA driver version that users are promised."""
    compiler: values.CompilerAxis = ()
    """The host compiler, as in "gcc 13" or "msvc 14.44". By default it is the newest that the
    toolkit accepts."""
    python: values.PythonAxis = ()
    """The Python versions to build for. Set this only if the wheel is tied to one."""
    torch: values.TorchAxis = ()
    """The PyTorch versions to build against: a release, "nightly", "nightly-20260915", or "image"
    for the one in the toolchain's image. Set this only if the wheel is tied to one."""
    test_python: values.Pythons = ()
    """Further Python versions on which each wheel, which must be abi3 or py3, is smoke-tested."""
    test_torch: values.IndexedTorches = ()
    """Further PyTorch versions on which each wheel, which must keep to PyTorch's stable ABI, is
    smoke-tested. The wheel then requires the oldest named version or any later one."""
    axes: values.CustomAxes = {}
    """Axes of the project's own, whose values its templates can use."""
    toolchain: values.ToolchainAxis = Field(
        default=(), description=f"Where the compilers come from: {values.describe_toolchains()}."
    )

    def names_backend(self, backend: Backend) -> bool:
        """Say whether the table has this back end's key, as in `cuda = "12.8"` or `cpu = true`."""
        return bool(getattr(self, backend.name))

    def toolkit_versions(self, backend: Backend) -> tuple[Version, ...]:
        return getattr(self, backend.name) if backend.has_gpu else ()

    def lt_modes(self, backend: Backend) -> tuple[LtMode, ...]:
        """Return the values of the back end's Lt key. Without an Lt library, Lt is off."""
        return getattr(self, backend.lt_key) if backend.lt_key else ("off",)


def _backend_fields() -> dict[str, Any]:
    """Define the keys that each registered back end adds: its name, and its Lt key."""
    fields: dict[str, Any] = {}
    for backend in backends.every():
        if backend.has_gpu:
            description = (
                f'The {backend.title} versions to build with, as in "{backend.example_version}". '
                "A patch version pins the toolchain, and stays out of the cell's id."
            )
            versions = Field(default=(), description=description)
            fields[backend.name] = (values.toolkit_axis(backend), versions)
        else:
            description = f"Whether to build for {backend.title}, without a GPU toolkit."
            fields[backend.name] = (values.Switch, Field(default=False, description=description))

        if backend.lt_key:
            description = (
                f'How {backend.title} cells use this library: "on" loads it on the GPUs that it '
                'supports, "off" never uses it, and "link" links it. The default is "on".'
            )
            modes = Field(default=("on",), description=description)
            fields[backend.lt_key] = (values.LtAxis, modes)
    return fields


# A type checker cannot follow fields that are made at run time, so it sees only the fixed ones.
if TYPE_CHECKING:
    BuildTable = _CommonBuildKeys
else:
    BuildTable = create_model(
        "BuildTable",
        __base__=_CommonBuildKeys,
        __doc__="A block of cells. Each list is an axis, except targets, gpus and the test-* keys.",
        **_backend_fields(),
    )


class OverrideTable(Settings):
    """Different settings for some cells. Tables are merged, and other values are replaced."""

    match: Match
    """The cells to change."""
    add_targets: values.Targets = ()
    """Targets to compile in addition to those of the [[build]] block."""


class Waiver(MatrixTable):
    """Accept a finding, so that it fails nothing. It is still shown, with the reason."""

    code: values.FindingCode
    """The code of the finding."""
    match: Match = EVERY_CELL
    """The cells in which the finding is accepted, and with `gpu` the GPUs. By default, all."""
    reason: values.WaiverReason
    """Why the finding is acceptable."""


class OperationTable(MatrixTable):
    """An operation that every cell promises to have."""

    symbol: values.Text | None = None
    """A symbol that must be compiled in and exported, or a kernel that must work."""
    stub: values.Text | None = None
    """Text that appears only in the branch that is compiled when the operation is left out, such
    as its error message."""
    requires: values.CodeRequirements = ()
    """The oldest NVIDIA target, and the AMD processors, whose device code has the operation. For
    one that newer targets lack, give a range such as ">=sm_75,<sm_90"."""
    except_: Matches = Field(default=(), alias="except")
    """The cells that do not promise the operation. Add `gpu` to exempt only some of their GPUs."""


class Hardware(MatrixTable):
    """Where a Slurm cluster or a CI service has one kind of GPU, or "cpu" for none."""

    match: Match = Matcher.parse({"os": "linux", "arch": "x86_64"})
    """The cells that can run there. By default they are those for Linux on x86_64."""
    runner: values.Texts = ()
    """The labels of a CI runner that has this hardware."""
    partition: values.Text = ""
    """The Slurm partition that has this hardware."""
    constraint: values.Text = ""
    """The Slurm constraint that selects this hardware."""
    gres: values.Text | None = None
    """The generic resources to ask Slurm for. The default is "gpu:1", except for "cpu". Leave it
    empty for none."""
    args: values.Texts = ()
    """Extra arguments for srun, such as "--account=lab"."""
    python: values.Text = "python3"
    """The command that starts Python 3.10 or later on the node."""


class PrebuiltTable(MatrixTable):
    """Libraries that were built by something other than gpuwheel, to put into the bundle."""

    files: values.Texts
    """Glob patterns for the files, relative to this file."""
    into: values.InnerPath
    """The directory of the wheel that the files go into."""
    match: Match = EVERY_CELL
    """The bundles that carry the files, selected by os and arch. By default all of them do."""


class BundleTable(MatrixTable):
    """Release one wheel for each platform, which carries the libraries of all its cells."""

    collect: values.InnerPaths
    """Glob patterns for the files of a cell's wheel that differ between cells, as in
    "pkg/libpkg_*"."""
    env: values.EnvVariables = {}
    """Environment variables that make the package load one cell's library, for that cell's smoke
    tests."""
    prebuilt: list[PrebuiltTable] = []


class MatrixFile(MatrixTable):
    """A gpuwheel matrix: the systems, GPUs and operations that a project promises."""

    schema_: int = Field(alias="schema", ge=1, le=SCHEMA_VERSION)
    """The version of this file format."""
    project: ProjectTable = ProjectTable.empty()
    wheel: WheelTable = WheelTable.empty()
    defaults: BuildTable = BuildTable.empty()
    """Values for every [[build]] block that does not set them itself."""
    build: list[BuildTable] = Field(min_length=1)
    external: list[ExternalTable] = []
    exclude: list[Match] = []
    """Cells to leave out."""
    override: list[OverrideTable] = []
    waive: list[Waiver] = []
    ops: dict[str, OperationTable] = {}
    hardware: dict[str, Hardware] = {}
    recipe: Recipe = Recipe.empty()
    bundle: BundleTable | None = None
    ci: CiTable = CiTable.empty()
    index: IndexTable = IndexTable.empty()
    publishing: PublishingTable = PublishingTable.empty()
