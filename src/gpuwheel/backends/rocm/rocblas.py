"""Which GPUs rocBLAS works on, and which libraries bring it with them.

rocBLAS aborts the process at its first matrix product on a GPU for which it has no kernel files.
"""

from collections.abc import Iterable, Iterator

from gpuwheel.backends.base.rules import KernelLibraryUse
from gpuwheel.backends.base.targets import Gpu, chips_of
from gpuwheel.backends.rocm import kernel_supply, packages
from gpuwheel.backends.rocm.kernel_supply import ROCBLAS, KernelSupply
from gpuwheel.core.findings import Finding, severity_of
from gpuwheel.core.platforms import Os
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version

_REMEDY = (
    "Open it at run time only where it has those files, or do not promise such a GPU. If your "
    "users' rocBLAS has them, waive this."
)


def tabled_supply(version: Version | None, os: Os, *, is_debians: bool = False) -> KernelSupply:
    """Describe the rocBLAS of a release from the tables. `version` may be only a major one."""
    amds = kernel_supply.rocblas_from_amd(version, os)
    if not is_debians:
        return amds
    debians = kernel_supply.from_debian(ROCBLAS, version) if version else None
    return debians or amds.second_hand()


def blas_hard_link(
    subject: str, gpus: Iterable[Gpu], supply: KernelSupply, through: str = ""
) -> Iterator[Finding]:
    """Report the GPUs on which `subject` may abort. It links rocBLAS, perhaps `through` another."""
    linked = f"{through} and so {supply.title}" if through else supply.title
    for gap, lacking in supply.lacking(gpus).items():
        yield Finding(
            severity_of(firm=gap.firm),
            "blas-hard-link",
            f"{subject} links {linked}, which {gap.verb} kernel files for {comma_list(lacking)}. "
            f"Without them it aborts the process. {_REMEDY}",
            gpus=chips_of(lacking),
        )


def plan_findings(use: KernelLibraryUse) -> Iterator[Finding]:
    """Say where a cell's rocBLAS has no kernel files.

    Only the built wheel shows whether it links the library, so `plan` gives no error. It warns if
    the matrix names a library that needs rocBLAS, and notes the gap if that is only the default.
    """
    needing = set(packages.rocblas_users()["matrix-names"])
    supply = tabled_supply(use.toolkit, use.os, is_debians=use.is_debians)
    lacking = [gpu for gpu in use.gpus if supply.lacking([gpu])]
    if not lacking or needing.isdisjoint(use.available_libraries):
        return
    verb = next(reversed(supply.lacking(lacking))).verb
    title = supply.title[0].upper() + supply.title[1:]
    fact = f"{title} {verb} kernel files for {comma_list(lacking)}, and aborts without them."
    named = sorted(needing.intersection(use.listed_libraries))
    if named:
        message = f"{fact} `libraries` has {comma_list(named)}, which brings it. {_REMEDY}"
        yield Finding("warning", "blas-hard-link", message, gpus=chips_of(lacking))
    else:
        yield Finding("note", "blas-fallback", f"{fact} The wheel must not link it.")
