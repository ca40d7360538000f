"""What every audit rule is given: an artifact, and what is promised of it."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuwheel.backends.base.targets import Gpu
from gpuwheel.binaries.facts import ArtifactContents, Library
from gpuwheel.checks.artifact_support import (
    ArtifactSupport,
    artifact_support,
    gpu_libraries,
    gpus_named_by_targets,
    targets_of,
)
from gpuwheel.checks.kernel_files import KernelFiles, KernelSurroundings
from gpuwheel.checks.kernels.findings import KernelJudgement
from gpuwheel.checks.loading.model import LoaderModel
from gpuwheel.checks.toolkit_detection import ToolkitId, claimed_toolkit
from gpuwheel.core.versions import Version

if TYPE_CHECKING:  # The matrix imports pydantic, which an audit with no matrix does without.
    from gpuwheel.matrix.cell import Cell


@dataclass(frozen=True, kw_only=True)
class AuditContext:
    """An artifact and its promises, with the answers that several rules need."""

    contents: ArtifactContents
    cell: "Cell | None"
    gpus: tuple[Gpu, ...]
    """The GPUs that the cell or the command line promises."""
    driver: Version | None
    """The promised minimum driver version."""
    named_gpus: tuple[Gpu, ...] = ()
    """Those of `gpus` that the user asked about. The audit fails if it does not run on one."""
    is_driver_named: bool = False
    """Whether the user asked about `driver`, which is otherwise the cell's."""
    judges_kernels: bool = False
    """Whether every kernel is to be judged, and not only those that an operation names."""
    installed_kernel_files: KernelSurroundings | None = None
    """What an environment's other packages supply, if the artifact is installed in one."""

    @functools.cached_property
    def kernel_files(self) -> KernelFiles:
        """Which rocBLAS and hipBLASLt the artifact's libraries would load."""
        if not self.cell:
            return KernelFiles(self.contents, self.installed_kernel_files)
        from gpuwheel.toolchains.request import debian_suite_of  # It too imports pydantic.

        is_debians = debian_suite_of(self.cell) is not None
        surroundings = KernelSurroundings(release=self.cell.toolkit, is_debians=is_debians)
        return KernelFiles(self.contents, surroundings)

    @functools.cached_property
    def kernels(self) -> KernelJudgement | None:
        """What the GPUs get of the kernels, if those were read."""
        if not self.contents.has_read_kernels:
            return None
        return KernelJudgement(self.contents, self.gpus, self.driver)

    @functools.cached_property
    def loader(self) -> LoaderModel:
        """How the artifact's libraries would load."""
        return LoaderModel(self.contents, cell=self.cell, driver=self.driver)

    @functools.cached_property
    def gpu_libraries(self) -> list[Library]:
        """The libraries that have device code, including a vendor's that are bundled."""
        return gpu_libraries(self.contents)

    @property
    def project_gpu_libraries(self) -> list[Library]:
        """The libraries that have device code and that the project built itself."""
        return [library for library in self.gpu_libraries if not library.is_vendor_library]

    @functools.cached_property
    def support_by_gpu(self) -> list[ArtifactSupport]:
        """How the artifact runs on each GPU that it is expected to run on."""
        gpus = self.expected_gpus(self.gpu_libraries)
        return [
            artifact_support(self.contents, self.gpu_libraries, gpu, self.driver) for gpu in gpus
        ]

    def expected_gpus(self, libraries: Iterable[Library]) -> list[Gpu]:
        """Return the promised GPUs or, with no promise, those that these libraries target."""
        return list(self.gpus) or gpus_named_by_targets(targets_of(libraries))

    def toolkit_promised_for(self, library: Library) -> ToolkitId | None:
        """Return the cell's toolkit or, with no cell, the one that the file names claim."""
        if self.cell:
            return ToolkitId(self.cell.backend, self.cell.version)
        return claimed_toolkit(self.contents, library)
