"""Say where a Debian recipe gives less than the matrix asks."""

from collections.abc import Iterator

from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.deb import archive, upstream
from gpuwheel.distros.deb.copyright_file import CopyrightFile
from gpuwheel.distros.deb.profiles import Profiles
from gpuwheel.distros.deb.relations import Relations


def recipe_findings(recipe: DistroRecipe) -> Iterator[Finding]:
    profiles = Profiles(recipe)
    if "rocm" in recipe.package.backends:
        yield from _targets(recipe)
        yield from _pytorch(recipe, profiles)
        unpackaged = Relations(recipe, profiles).opened("rocm").unpackaged
        if unpackaged:
            message = (
                f"The ROCm build opens {comma_list(unpackaged)}, which Debian is not known to "
                "have. Name any package for it in `requires` under [recipe.deb]."
            )
            yield Finding("warning", "distro-lacks", message)
    yield from _files_for_the_packager(recipe)


def _targets(recipe: DistroRecipe) -> Iterator[Finding]:
    """Compare the matrix's AMD targets with the list for which Debian builds, rocBLAS included."""
    package = recipe.package
    cells = [cell for cell in package.cells if cell.backend == "rocm"]
    wanted = list(dict.fromkeys(target.chip_name for cell in cells for target in cell.targets))
    debians = archive.gpu_targets("sid")
    lacking = [name for name in wanted if name not in debians]
    if not lacking:
        return
    message = (
        f"Debian sid does not build for {comma_list(lacking)}, so by default this recipe does not "
        f"either: it takes `rocm-target-arch`'s list, which is {' '.join(debians)}."
    )
    if "blas" in package.toolkit_libraries("rocm"):
        message += " Debian's rocBLAS has kernels only for those."
    coming = [name for name in lacking if name in archive.gpu_targets("experimental")]
    if coming:
        message += f" Debian experimental has {comma_list(coming)}."
    message += " GPU_LIST sets other targets."
    yield Finding("warning", "distro-lacks", message, gpus=tuple(lacking))


def _pytorch(recipe: DistroRecipe, profiles: Profiles) -> Iterator[Finding]:
    package = recipe.package
    if profiles.lacks_rocm_pytorch:
        if profiles.default == "cpu":
            outcome = f"builds for the CPU unless the profile {profiles.named('rocm')} is set"
        else:
            outcome = "cannot be built there. A `cpu = true` cell gives it a build that can"
        message = (
            f"Debian has no PyTorch for ROCm, so this recipe {outcome}. If you have one, name its "
            "packages as `names.pytorch-rocm` under [recipe.deb]."
        )
        yield Finding("warning", "distro-lacks", message)
    elif package.needs_pytorch and not package.uses_pytorch:
        message = (
            "Debian has no PyTorch for ROCm. The package is built for AMD GPUs, but whatever it "
            "does through Debian's python3-torch runs on the CPU."
        )
        yield Finding("note", "distro-lacks", message)


def _files_for_the_packager(recipe: DistroRecipe) -> Iterator[Finding]:
    package = recipe.package
    lacking = [each.name for each in CopyrightFile(package).licenses if not each.text]
    if lacking:
        message = (
            f"The archive has no text of {comma_list(lacking)} that gpuwheel could find. "
            "Add it to debian/copyright."
        )
        yield Finding("warning", "recipe-unknown", message)
    if not upstream.watch_file(package):
        message = (
            "There is no debian/watch, since nothing says where releases appear. "
            "Set `source` or `homepage` under [recipe]."
        )
        yield Finding("note", "recipe-unknown", message)
