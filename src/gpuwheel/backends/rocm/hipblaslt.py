"""Which GPUs hipBLASLt works on.

hipBLASLt has kernels for only a few processors, and can abort the process on the others. A library
that links it outright therefore breaks on most AMD cards. Both `plan` and `audit` report that.
"""

import functools
from collections.abc import Iterable, Iterator

from gpuwheel.backends.base.targets import Gpu, chips_of
from gpuwheel.backends.rocm import kernel_supply, tables
from gpuwheel.backends.rocm.kernel_supply import HIPBLASLT, KernelGap, KernelSupply
from gpuwheel.core.findings import Finding, severity_of
from gpuwheel.core.platforms import Os
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version


@functools.cache
def lt_gap(processor: str, release: Version | None, os: Os) -> KernelGap | None:
    """Return the gap if this ROCm release's hipBLASLt lacks the processor.

    With no release, only a processor that every release lacks has a gap.
    """
    facts = tables.release_table()["hipblaslt"]
    if tables.matches_any(processor, facts["never"]):
        return KernelGap(firm=True)
    if release is None:
        return None
    if os == "windows" and not release.reaches(Version(facts["first-on-windows"])):
        return KernelGap(firm=False)
    return kernel_supply.tabled_gap(HIPBLASLT, processor, release)


def tabled_supply(release: Version | None, os: Os, *, is_debians: bool = False) -> KernelSupply:
    """Describe the hipBLASLt of a release from the tables."""
    debians = kernel_supply.from_debian(HIPBLASLT, release) if is_debians and release else None
    if debians:
        return KernelSupply(
            debians.title,
            lambda processor: lt_gap(processor, None, os) or debians.gap_on(processor),
        )
    title = f"the hipBLASLt of ROCm {release}" if release else "hipBLASLt"
    return KernelSupply(title, lambda processor: lt_gap(processor, release, os))


def lt_hard_link(subject: str, gpus: Iterable[Gpu], supply: KernelSupply) -> Iterator[Finding]:
    """Report the GPUs on which `subject`, which links hipBLASLt, may abort."""
    for gap, lacking in supply.lacking(gpus).items():
        yield Finding(
            severity_of(firm=gap.firm),
            "lt-hard-link",
            f"{subject} links {supply.title}, which {gap.verb} kernels for {comma_list(lacking)} "
            "and can abort the process there. Load it on demand, or build without it.",
            gpus=chips_of(lacking),
        )


def lt_fallback(gpus: Iterable[Gpu], supply: KernelSupply) -> Iterator[Finding]:
    """Note the GPUs on which a library that loads hipBLASLt on demand must do without it."""
    lacking = [gpu for gpu in gpus if supply.lacking([gpu])]
    if lacking:
        message = (
            f"{comma_list(lacking)} must work without {supply.title}, which has no kernels there."
        )
        yield Finding("note", "lt-fallback", message)
