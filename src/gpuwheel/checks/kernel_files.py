"""Work out which rocBLAS and which hipBLASLt an artifact's libraries will load.

`inspect`, `audit` and the audit of an environment all answer from here, so that they agree. The
kernel files themselves are believed before any table: first those beside the artifact or among the
installed packages, and then those that the stamp records of the toolchain.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gpuwheel.backends import pytorch
from gpuwheel.backends.base.libraries import KernelFileLibrary
from gpuwheel.backends.base.targets import Gpu
from gpuwheel.backends.rocm import hipblaslt, kernel_supply, packages, rocblas, tables
from gpuwheel.backends.rocm.kernel_supply import HIPBLASLT, ROCBLAS, KernelSupply
from gpuwheel.backends.rocm.libraries import kernel_files_fact
from gpuwheel.binaries.facts import DISTRO_FORMATS, ArtifactContents, Library
from gpuwheel.checks.library_support import library_support
from gpuwheel.checks.toolkit_detection import (
    claimed_toolkit,
    detected_toolkit,
    labelled_toolkit,
    toolkit_in_name,
)
from gpuwheel.core.library_names import LibraryName
from gpuwheel.core.text import first_few
from gpuwheel.core.versions import Version

_BACKEND = "rocm"


@dataclass(frozen=True, kw_only=True)
class KernelSurroundings:
    """What is known of an artifact's ROCm besides what the artifact holds."""

    release: Version | None = None
    """The release that its cell names."""
    is_debians: bool = False
    """Whether its cell's toolchain is Debian's."""
    installed: Mapping[str, KernelSupply] = field(default_factory=dict)
    """The libraries that it would load from other installed packages, by stem."""


@dataclass(frozen=True, kw_only=True)
class KernelLibraryLink:
    """One of the project's libraries, and the rocBLAS or hipBLASLt that is loaded with it."""

    library: Library
    known: KernelFileLibrary
    through: str
    """The vendor's library that links it in turn, or "" if the project's does so itself."""
    supply: KernelSupply
    loads_lt: bool = False
    """Whether this is a rocBLAS that is known to link hipBLASLt."""

    def is_loaded_on(self, gpu: Gpu) -> bool:
        """Say whether the library is for this GPU. One with no device code is for all of them."""
        return not self.library.code.targets or bool(library_support(self.library, gpu).loaded)


@dataclass(frozen=True)
class MissingKernels:
    """Why an artifact may abort on a GPU for which it has device code."""

    paths: tuple[str, ...]
    reason: str
    """The cause, as a clause."""
    firm: bool

    def __str__(self) -> str:
        return f"{first_few(self.paths)}: {self.reason}"


class KernelFiles:
    """The answers for one artifact."""

    def __init__(
        self, contents: ArtifactContents, surroundings: KernelSurroundings | None = None
    ) -> None:
        self._contents = contents
        self._surroundings = surroundings or KernelSurroundings()
        toolchain = (contents.stamp or {}).get("toolchain")
        self._facts = toolchain if isinstance(toolchain, dict) else {}

    def bundled(self, known: KernelFileLibrary) -> Library | None:
        """Return the artifact's own copy of a library, if it has one."""
        for library in self._contents.host_libraries:
            if LibraryName.of(library.soname or library.name).stem == known.stem:
                return library
        return None

    @functools.cached_property
    def links(self) -> list[KernelLibraryLink]:
        """The links of the project's libraries. A bundled rocBLAS has a rule of its own."""
        links = []
        has_rocblas = self.bundled(ROCBLAS) is not None
        for library in self._contents.project_libraries:
            # A delay-load import of hipBLASLt waits for first use, which is the remedy.
            if any(_stem(name) == HIPBLASLT.stem for name in _loaded_at_once(library)):
                supply = self.supply(HIPBLASLT, library)
                links.append(
                    KernelLibraryLink(library=library, known=HIPBLASLT, through="", supply=supply)
                )
            rocblas_link = None if has_rocblas else self._rocblas_link(library)
            if rocblas_link:
                links.append(rocblas_link)
        return links

    def missing_on(self, gpu: Gpu) -> list[MissingKernels]:
        """List the causes for which the artifact may abort on a GPU, the firm ones first."""
        paths_by_cause: dict[tuple[bool, str], list[str]] = {}
        for link in self.links:
            for gap in link.supply.lacking([gpu]) if link.is_loaded_on(gpu) else ():
                reason = f"it loads {link.supply.title}, which {gap.verb} kernel files for it"
                paths_by_cause.setdefault((gap.firm, reason), []).append(link.library.path)
        for library, firm in self._bundled_without_files(gpu):
            reason = "it is bundled without kernel files for it"
            paths_by_cause.setdefault((firm, reason), []).append(library.path)
        missing = [
            MissingKernels(tuple(paths), f"{reason}, and aborts without them", firm)
            for (firm, reason), paths in paths_by_cause.items()
        ]
        return sorted(missing, key=lambda each: not each.firm)

    def supply(self, known: KernelFileLibrary, library: Library) -> KernelSupply:
        """Describe the build of rocBLAS or hipBLASLt that one of the project's libraries gets."""
        outside = self._surroundings.installed.get(known.stem)
        outside = outside or self._toolchains(known, library) or self._tabled(known, library)
        # A project may bring kernel files of its own, and point the library to them.
        own = self._own_files(known)
        return KernelSupply(outside.title, lambda name: own.gap_on(name) and outside.gap_on(name))

    def _own_files(self, known: KernelFileLibrary) -> KernelSupply:
        targets = self._contents.kernel_files.get(known.stem, ())
        return kernel_supply.from_files(known.title, [str(target) for target in targets])

    def _bundled_without_files(self, gpu: Gpu) -> Iterator[tuple[Library, bool]]:
        """Yield each bundled library that lacks the GPU, and whether that is the packager's fault.

        Every rocBLAS of AMD's brings hipBLASLt along, also to the GPUs that it never has files for.
        """
        for known in (HIPBLASLT, ROCBLAS) if self._contents.kind != "file" else ():
            library = self.bundled(known)
            if library and self._own_files(known).lacking([gpu]):
                is_never_served = known == HIPBLASLT and hipblaslt.lt_gap(
                    gpu.chip.chip_name, None, "linux"
                )
                yield library, not is_never_served

    def _rocblas_link(self, library: Library) -> KernelLibraryLink | None:
        users = packages.rocblas_users()
        at_once = _loaded_at_once(library)
        certain = [name for name in at_once if _stem(name) == ROCBLAS.stem]
        certain += [name for name in at_once if _stem(name) in users["always"]]
        any_user = (ROCBLAS.stem, *users["always"], *users["sometimes"])
        names = certain or [name for name in library.needed if _stem(name) in any_user]
        if not names:
            return None

        supply = self.supply(ROCBLAS, library)
        is_amds = not self._is_debians and self._contents.kind not in DISTRO_FORMATS
        version = self._version_for(library)
        return KernelLibraryLink(
            library=library,
            known=ROCBLAS,
            through="" if _stem(names[0]) == ROCBLAS.stem else names[0],
            supply=supply if certain else supply.second_hand(),
            loads_lt=is_amds and kernel_supply.amds_rocblas_links_lt(version, library.os),
        )

    def _toolchains(self, known: KernelFileLibrary, library: Library) -> KernelSupply | None:
        """Describe the toolchain's build by its files, unless PyTorch's takes its place."""
        recorded = self._facts.get(kernel_files_fact(known))
        if not isinstance(recorded, str) or _links_pytorch(library):
            return None
        title = f"the toolchain's {known.title}"
        is_patched = self._is_debians and known == ROCBLAS
        supply = kernel_supply.from_files(title, recorded.split(), is_debians=is_patched)
        version = self._version_for(library)
        if self._is_debians or not kernel_supply.has_a_package_for_each_gpu(version):
            return supply
        # The toolchain may have been given only some of them, and each user installs their own.
        tabled = self._tabled(known, library)
        return KernelSupply(tabled.title, lambda name: supply.gap_on(name) and tabled.gap_on(name))

    def _tabled(self, known: KernelFileLibrary, library: Library) -> KernelSupply:
        version = self._version_for(library)
        is_debians = self._is_debians and not _links_pytorch(library)
        if known == ROCBLAS:
            supply = rocblas.tabled_supply(version, library.os, is_debians=is_debians)
            # A distro and PyTorch choose the processors of their own builds.
            is_anothers = self._contents.kind in DISTRO_FORMATS or _links_pytorch(library)
            return supply.second_hand() if is_anothers else supply

        release = version if version and len(version) > 1 else None
        if not (is_debians and release and kernel_supply.from_debian(known, release)):
            # Debian's hipBLASLt is of another release than its HIP, and the stamp says which.
            release = _release_in(self._facts.get("libhipblaslt-dev")) or release
            is_debians = False
        return hipblaslt.tabled_supply(release, library.os, is_debians=is_debians)

    @property
    def _is_debians(self) -> bool:
        return self._surroundings.is_debians or "debian" in self._facts

    def _version_for(self, library: Library) -> Version | None:
        """Return as much of the ROCm version that built a library as is known."""
        stamped = _release_in(self._facts.get("rocm")) or _release_in(self._facts.get("hip"))
        versions = [self._surroundings.release, stamped]
        claimed = claimed_toolkit(self._contents, library)
        # A project that is called x-rocm60 or x-rocm-7-0 keeps that name for all of 6.x or 7.x.
        if claimed and claimed.version and claimed.version.minor == 0:
            is_labelled = labelled_toolkit(self._contents) or toolkit_in_name(library.name)
            claimed = claimed if is_labelled else claimed.major_only()
        for toolkit in (claimed, detected_toolkit(library)):
            if toolkit and toolkit.backend == _BACKEND:
                versions.append(toolkit.version)
        return next(filter(None, versions), None)


def _stem(file_name: str) -> str:
    return LibraryName.of(file_name).stem


def _loaded_at_once(library: Library) -> list[str]:
    return [name for name in library.needed if name not in library.delayed]


def _links_pytorch(library: Library) -> bool:
    """Say whether a library runs beside PyTorch, which brings its own ROCm libraries."""
    return any(tables.matches_any(_stem(name), pytorch.LIBRARY_STEMS) for name in library.needed)


def _release_in(fact: object) -> Version | None:
    match = re.match(r"[0-9]{1,9}\.[0-9]{1,9}", fact) if isinstance(fact, str) else None
    return Version(match[0]) if match else None
