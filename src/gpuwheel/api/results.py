"""What `gpuwheel.inspect`, `gpuwheel.audit` and `gpuwheel.plan` return.

These classes are public. Their fields keep their names and meanings from release to release,
although new fields may be added. Wherever the `--json` output has the same fact, it has the same
name. Versions and targets are strings, such as "12.8" and "sm_90a".

Several fields say how code *runs* on a GPU, in one of these words:

    "native"    all of it has machine code for the GPU
    "jit"       all of it runs, once the driver has compiled some of it from PTX or SPIR-V
    "partial"   some of it runs and some does not
    "none"      none of it runs
    "unknown"   the answer depends on device code in a format that gpuwheel cannot read, or on
                kernels that are not in the artifact, such as those that it compiles at run time

Mappings by GPU have one entry for each GPU that was asked about. Their keys are processors, so the
answer for "H100" is under "sm_90".
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuwheel.core.findings import Finding, has_errors


@dataclass(frozen=True, kw_only=True)
class DetectedToolkit:
    """The toolkit that built a library, as far as the library's bytes show."""

    backend: str
    """The back end's name, such as "cuda" or "rocm"."""
    version: str | None
    """This may be only a major version, and is None if even that is not known."""


@dataclass(frozen=True, kw_only=True)
class InspectedLibrary:
    """One binary in an artifact: a library, a program, or a loose file of device code."""

    path: str
    """Its path within the artifact, with forward slashes."""
    format: str
    """One of "elf", "pe", "fatbin", "bundle" (clang's offload bundle), "static" and "unknown"."""
    machine: str | None
    """The host processor, such as "x86_64". It is None for a loose file of device code."""
    size: int
    """Its size in bytes, uncompressed."""
    toolkit: DetectedToolkit | None
    """None if nothing in it points to a GPU toolkit."""
    soname: str | None
    """Its DT_SONAME, if it is an ELF library that has one."""
    needed: tuple[str, ...]
    """The file names of the libraries that it links, including those in `delayed`."""
    delayed: tuple[str, ...]
    """The DLLs that Windows loads only when one of their functions is first called."""
    runpaths: tuple[str, ...]
    """The directories of its RUNPATH or, if it has none, of its RPATH."""
    symbol_versions: Mapping[str, tuple[str, ...]]
    """The symbol versions that it needs, such as "GLIBC_2.28", by the library that defines them."""
    glibc: str | None
    """The oldest glibc that can load it."""
    targets: tuple[str, ...]
    """What its device code is compiled for, such as "sm_80", "compute_90" or "gfx942"."""
    relinkable: tuple[str, ...]
    """The PTX that all of its relocatable objects hold, from which a driver can link it again."""
    bytes_per_target: Mapping[str, int]
    """How many of its bytes each target's device code takes."""
    modules: int
    """How many modules of device code it has. A driver loads each of them separately."""
    unknown: tuple[str, ...]
    """Descriptions of any device code in it that could not be read."""
    runs_on: Mapping[str, str]
    """How it runs on each GPU. GPUs of a vendor for which it has no code are left out."""
    drivers: Mapping[str, str | None]
    """The minimum driver version on each GPU of `runs_on`, where one is known."""
    why: Mapping[str, str]
    """For each GPU on which it does not run in full, the reason. The wording may change."""
    runtime: str | None = None
    """The oldest ROCm runtime that loads its device code, if its format rules any out."""


@dataclass(frozen=True, kw_only=True)
class InspectedKernel:
    """One kernel of one module."""

    library: str
    """The path of the library that holds it."""
    symbol: str
    """Its mangled name."""
    name: str
    """Its name in the source, with `<...>` for any template arguments."""
    states: Mapping[str, str]
    """What its code does, for each target that has it: "real", "empty", "traps", "traps-in-loop",
    "checks" or "prints"."""


@dataclass(frozen=True, kw_only=True)
class LostKernels:
    """The kernels of one family that are dead on one GPU, which has no other in their place."""

    library: str
    """The path of the library that holds them."""
    gpu: str
    """The processor, such as "sm_90"."""
    name: str
    """The name of the first of them."""
    state: str
    """One of "missing", "empty", "traps", "traps-in-loop" and "prints"."""
    image: str | None
    """The target whose code the GPU loads. It is None if their module has none for that GPU."""
    real_on: tuple[str, ...]
    """The targets for which they are real."""
    mended_by: tuple[str, ...]
    """Compiling for any one of these targets would probably mend them."""
    message: str
    """What they print or assert, if anything."""
    symbols: tuple[str, ...]
    """Their mangled names."""


@dataclass(frozen=True, kw_only=True)
class KernelReport:
    """What an artifact's kernels do, on the GPUs that were asked about or else on its own."""

    counts: Mapping[str, Mapping[str, int]]
    """For each GPU, how many kernels are "real", "idle", or in each state of `LostKernels`."""
    lost: tuple[LostKernels, ...]
    """The families of which a GPU has no working member."""
    findings: tuple[Finding, ...]
    """Those losses in words, and what was not judged. No waiver has been applied."""
    kernels: tuple[InspectedKernel, ...]
    """Every kernel of the project's own libraries."""


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What one artifact holds."""

    path: Path
    """The artifact that was read."""
    kind: str
    """One of "wheel", "rpm", "deb", "image" (a zip of what an ebuild installs), "conda",
    "archive" (tar), "folder" and "file" (a binary)."""
    sha256: str | None
    """The file's SHA-256 in hexadecimal. It is None for a directory."""
    size: int
    """The file's size in bytes, or the total size of a directory's files."""
    glibc: str | None
    """The oldest glibc that can load all of its libraries."""
    stamp: Mapping[str, Any] | None
    """The JSON in which gpuwheel recorded how it built the wheel. It is None for anything else."""
    kernel_files: Mapping[str, tuple[str, ...]]
    """For each library that keeps its kernels in files, such as "rocblas", those files' targets."""
    runs_on: Mapping[str, str]
    """How it runs on each GPU. Of several builds of one library, only the best counts."""
    drivers: Mapping[str, str | None]
    """The minimum driver version on each GPU, where one is known."""
    libraries: tuple[InspectedLibrary, ...]
    """Every binary in it, with or without device code, in order of path."""
    unread: tuple[str, ...] = ()
    """The static libraries, archives and Mach-O files in it, whose content was not looked at."""
    kernels: KernelReport | None = None
    """It is None unless the kernels were asked for."""
    aborts_on: Mapping[str, str] = field(default_factory=dict)
    """The GPUs for which a rocBLAS or hipBLASLt that it loads has no kernel files.

    Each has "certain" or "possible". `runs_on` is about the artifact's own device code.
    """


@dataclass(frozen=True, kw_only=True)
class AuditResult:
    """The outcome of auditing one artifact, or all the artifacts in a wheelhouse."""

    findings: tuple[Finding, ...]
    """What the rules found. A finding that the matrix waives is a note."""
    inspections: tuple[Inspection, ...]
    """What each audited artifact holds, and how it runs on the promised GPUs."""
    skipped: tuple[Path, ...]
    """The other archives in the directory, such as an sdist. Each has a note in `findings`."""
    verdict: str = "passed"
    """One of "passed", "failed" and "incomplete", which means that something was not judged."""

    @property
    def passed(self) -> bool:
        """Whether no finding is an error."""
        return not has_errors(self.findings)


@dataclass(frozen=True, kw_only=True)
class PlannedGpu:
    """How a cell's targets will serve one GPU that the cell promises."""

    gpu: str
    """The processor, such as "sm_90"."""
    product: str | None
    """The product, such as "H100", if the matrix names the GPU that way."""
    runs: str
    """One of "native", "jit" and "none"."""
    image: str | None
    """The target whose code the GPU will load."""
    driver: str | None
    """The minimum driver version, where one is known."""


@dataclass(frozen=True, kw_only=True)
class PlannedCell:
    """One build that a matrix asks for."""

    id: str
    """Its name, such as "linux-x86_64-cu128"."""
    label: str
    """The part of its id that a wheel's tags cannot express, such as "cu128"."""
    os: str
    """The operating system that it builds for: "linux" or "windows"."""
    arch: str
    """The processor that it builds for, such as "x86_64"."""
    backend: str
    """The back end's name, such as "cuda", "rocm" or "cpu"."""
    version: str | None
    """The toolkit's major and minor version. It is None for the CPU."""
    lt: str
    """How it uses cuBLASLt or hipBLASLt: "on", "off" or "link"."""
    targets: tuple[str, ...]
    """What its device code will be compiled for."""
    python: str | None
    """The Python version that it builds for, if the matrix names one."""
    axes: Mapping[str, str]
    """Its value on each axis that the matrix defines for itself."""
    ops: tuple[str, ...]
    """The names of the operations that it promises."""
    gpus: tuple[PlannedGpu, ...]
    """The GPUs that it promises."""


@dataclass(frozen=True, kw_only=True)
class PlannedExternal:
    """One job of an [[external]] block, which gives wheels that gpuwheel does not build."""

    id: str
    """Its name, such as "macos-torch2.9-cp312"."""
    external: str
    """The id of its block, such as "macos"."""
    label: str
    """The local version that its wheels must have. It is empty if they must have none."""
    folder: str
    """The directory of the index that lists its wheels."""
    os: str | None
    """The system on which its command must run. It is None if any will do."""
    python: str | None
    torch: str | None
    axes: dict[str, str]
    files: tuple[str, ...]
    """The glob patterns that find its wheels."""
    tags: tuple[str, ...]
    """The glob patterns for the tags that are expected, each of which must match a wheel."""


@dataclass(frozen=True, kw_only=True)
class PlanResult:
    """The cells of a matrix, and what is known to be wrong with them before they are built."""

    cells: tuple[PlannedCell, ...]
    """The selected cells, in the matrix's order."""
    findings: tuple[Finding, ...]
    """What the rules found. A finding that the matrix waives is a note."""
    externals: tuple[PlannedExternal, ...] = ()
    """The selected externals, in the matrix's order."""

    @property
    def passed(self) -> bool:
        """Whether no finding is an error."""
        return not has_errors(self.findings)
