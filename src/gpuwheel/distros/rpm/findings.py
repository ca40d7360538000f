"""Report where a spec gives less than the matrix asks for."""

from collections.abc import Iterator

from gpuwheel.core.findings import Finding
from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.package import Package
from gpuwheel.distros.rpm.real_files import default_gpus

FEDORA_GPUS = (
    *("gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950"),
    *("gfx1010", "gfx1012", "gfx1030", "gfx1031", "gfx1035"),
    *("gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"),
    *("gfx1200", "gfx1201"),
)
"""The processors of %rocm_gpu_list_default in Fedora 43, whose rocm-rpm-macros is 6.4.2."""


def spec_findings(recipe: DistroRecipe) -> list[Finding]:
    """Return the warnings about a spec."""
    return [*_targets_outside_list(recipe), *_lacking_pytorch(recipe.package)]


def _targets_outside_list(recipe: DistroRecipe) -> Iterator[Finding]:
    """Compare the matrix with the list in the real macros, or else with the one known here."""
    listed = default_gpus(recipe.distro_files) if recipe.distro_files else []
    release = "Fedora" if listed else "Fedora 43"
    cells = [cell for cell in recipe.package.cells if cell.backend == "rocm"]
    for target in dict.fromkeys(target for cell in cells for target in cell.targets):
        if target.chip_name not in (listed or FEDORA_GPUS):
            message = (
                f"{release} does not build its ROCm libraries for {target}, so the spec leaves it "
                "out too. `rpmbuild --without distro_gpus` builds for the matrix's targets."
            )
            yield Finding("warning", "distro-lacks", message)


def _lacking_pytorch(package: Package) -> Iterator[Finding]:
    if package.needs_pytorch and "cuda" in package.backends:
        message = (
            "Fedora's PyTorch is built for ROCm and the CPU. The spec's CUDA build needs another: "
            'name its package as "python:torch" under [recipe.rpm.names].'
        )
        if "python:torch" not in package.table.for_distro("rpm").names:
            yield Finding("warning", "distro-lacks", message)
