"""Which processors one build of rocBLAS or hipBLASLt has kernel files for.

Both libraries keep their kernels in files beside them, and abort the process on a GPU for which
they find none. Where those files can be seen, they give the answer. Otherwise releases.toml does.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from gpuwheel.backends.base.libraries import KernelFileLibrary
from gpuwheel.backends.base.targets import Gpu
from gpuwheel.backends.rocm import tables
from gpuwheel.backends.rocm.targets import Gfx
from gpuwheel.core.platforms import Os
from gpuwheel.core.versions import Version

HIPBLASLT = KernelFileLibrary("hipblaslt", "hipBLASLt", "hipblaslt/library/")
ROCBLAS = KernelFileLibrary("rocblas", "rocBLAS", "rocblas/library/")


@dataclass(frozen=True)
class KernelGap:
    """The fact that a library has no kernels for some processor."""

    firm: bool
    """False if that is known only second-hand, or holds only for some releases."""

    @property
    def verb(self) -> str:
        return "has no" if self.firm else "is not known to have"


@dataclass(frozen=True)
class KernelSupply:
    """One build of a library, or all those that a user may have."""

    title: str
    """Its name in messages, as in "the rocBLAS of ROCm 6.4"."""
    gap_on: Callable[[str], KernelGap | None]
    """Tells whether it lacks a processor."""

    def lacking(self, gpus: Iterable[Gpu]) -> dict[KernelGap, list[Gpu]]:
        """Group the AMD GPUs that it has no kernels for, with those first of which that is firm."""
        groups: dict[KernelGap, list[Gpu]] = {}
        for gpu in gpus:
            gap = self.gap_on(gpu.chip.processor) if isinstance(gpu.chip, Gfx) else None
            if gap:
                groups.setdefault(gap, []).append(gpu)
        return dict(sorted(groups.items(), key=lambda group: not group[0].firm))

    def second_hand(self) -> "KernelSupply":
        """Return the same, for a case in which another build may take this one's place."""
        return KernelSupply(self.title, lambda name: self.gap_on(name) and KernelGap(firm=False))


def from_files(title: str, targets: Collection[str], *, is_debians: bool = False) -> KernelSupply:
    """Describe a build by the targets that its kernel files are named for."""
    processors = set(targets)
    for generic, members in tables.generic_targets().items():
        if generic in targets:
            processors.update(members)
    relatives = set()
    if is_debians:
        for processor, others in tables.release_table()["debian-relatives"].items():
            if processor in processors:
                relatives.update(others)

    def gap_on(processor: str) -> KernelGap | None:
        return None if processor in processors else KernelGap(firm=processor not in relatives)

    return KernelSupply(title, gap_on)


def from_debian(library: KernelFileLibrary, release: Version) -> KernelSupply | None:
    """Describe Debian's build beside this release of HIP, if it is in the table.

    The answer is second-hand, since Debian may change the processors with any upload.
    """
    processors = tables.release_table()["debian"].get(str(release.release), {}).get(library.stem)
    if processors is None:
        return None
    title = f"Debian's {library.title} for ROCm {release.release}"
    return from_files(title, processors).second_hand()


def tabled_gap(library: KernelFileLibrary, processor: str, release: Version) -> KernelGap | None:
    """Return the gap if AMD's build of a library for this release lacks the processor."""
    # Each row of the table changes the one before it.
    supported: set[str] = set()
    last_row_is_firm = False
    for row in tables.release_table()[library.stem]["releases"]:
        if Version(row["first"]) <= release:
            supported.update(row.get("adds", ()))
            supported.difference_update(row.get("drops", ()))
            last_row_is_firm = not row.get("weak", False)
    if processor in supported:
        return None
    _, newest_tabled = tables.tabled_versions()
    return KernelGap(firm=last_row_is_firm and release.release <= newest_tabled)


def rocblas_from_amd(version: Version | None, os: Os) -> KernelSupply:
    """Describe AMD's rocBLAS of one release.

    With only a major version, it stands for all the releases that start so, and with no
    version for every release. A gap is then firm only if each of them has it.
    """
    releases = [version] if version and len(version) > 1 else _rocblas_releases(version)

    def gap_on(processor: str) -> KernelGap | None:
        gaps = [tabled_gap(ROCBLAS, processor, release) for release in releases]
        if not any(gaps):
            return None
        # The table is for Linux. The HIP SDK has a list of its own.
        return KernelGap(firm=os == "linux" and all(gap and gap.firm for gap in gaps))

    if version is None:
        return KernelSupply("rocBLAS", gap_on)
    suffix = "" if len(version) > 1 else ".x"
    return KernelSupply(f"the rocBLAS of ROCm {version}{suffix}", gap_on)


def _rocblas_releases(major: Version | None) -> Sequence[Version]:
    """Return the first release of each of the table's rows that a major version can have."""
    firsts = [Version(row["first"]) for row in tables.release_table()["rocblas"]["releases"]]
    if major is None:
        return firsts
    return [major.release, *(first for first in firsts if first.major == major.major)]


def has_a_package_for_each_gpu(version: Version | None) -> bool:
    """Say whether AMD ships this release's kernel files apart for each GPU or family of GPUs."""
    first = Version(tables.release_table()["packaged-by-gpu-from"])
    return version is not None and version.release >= first


def amds_rocblas_links_lt(version: Version | None, os: Os) -> bool:
    """Say whether AMD's rocBLAS of this release is known to link hipBLASLt."""
    first = Version(tables.release_table()["rocblas"]["links-hipblaslt-from"])
    return os == "linux" and version is not None and version.release >= first
