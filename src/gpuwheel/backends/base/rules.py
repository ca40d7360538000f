"""What can be said of a cell from a back end's tables, before anything is compiled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwheel.backends.base.targets import Gpu, Target
from gpuwheel.core.compilers import Compiler
from gpuwheel.core.findings import Finding, severity_of
from gpuwheel.core.platforms import Os
from gpuwheel.core.versions import Version

LtMode = Literal["on", "off", "link"]
"""How a cell uses the vendor's Lt library: loaded where the GPU has it, never, or linked."""


@dataclass(frozen=True, kw_only=True)
class KernelLibraryUse:
    """What a cell says of its use of the vendor's libraries that have kernels, as BLAS has."""

    lt: LtMode
    gpus: Sequence[Gpu]
    toolkit: Version | None
    os: Os
    is_debians: bool
    """Whether the libraries are Debian's builds, and not the vendor's own."""
    available_libraries: Sequence[str]
    """The `libraries` that the build is given, by default too."""
    listed_libraries: Sequence[str]
    """Those that the matrix names."""


class PlanRules:
    """The rules that `plan` applies to a back end's cells. By default, everything is accepted.

    Every target that these methods are given belongs to this back end. The caller adds the cell
    and its place in the matrix to each finding.
    """

    def check_version(self, version: Version) -> None:
        """Raise InputError if it is known that the toolkit never had this version."""

    def tabled_versions(self) -> tuple[Version, Version] | None:
        """Return the oldest and the newest toolkit that the tables cover, if there are tables."""
        return None

    def unsupported_targets(self, targets: Sequence[Target], toolkit: Version) -> Iterable[Finding]:
        """Report the targets that this toolkit release cannot compile."""
        return ()

    def conflicting_targets(self, targets: Sequence[Target]) -> Iterable[Finding]:
        """Report targets that the compiler refuses to put into one file."""
        return ()

    def compiler_problem(self, compiler: Compiler, toolkit: Version) -> str | None:
        """Return a sentence that says why this toolkit release refuses the host compiler."""
        return None

    def glibc_problem(self, glibc: Version, toolkit: Version) -> str | None:
        """Return sentences that say why this toolkit release does not compile with that glibc."""
        return None

    def kernel_library_findings(self, use: KernelLibraryUse) -> Iterable[Finding]:
        """Report the promised GPUs for which one of the vendor's libraries has no kernels."""
        return ()


def target_unsupported(message: str, *, firm: bool = True) -> Finding:
    """Make the finding for a target that cannot be compiled."""
    return Finding(severity_of(firm=firm), "target-unsupported", message)
