"""Choose ROCM_VERSION, which decides both the oldest ROCm and the targets that an ebuild offers."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpuwheel.backends.base.targets import Target
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.ebuild import gentoo
from gpuwheel.matrix.cell import Cell


@dataclass(frozen=True)
class RocmRelease:
    """A value of ROCM_VERSION, with the targets that rocm.eclass then offers."""

    version: str
    targets: list[str]


def choose_release(recipe: DistroRecipe, cell: Cell) -> RocmRelease:
    """Take the cell's version, or the next major one if only that offers some of its targets."""
    assert cell.version  # Only a cell for the CPU has none.
    by_glob = gentoo.amdgpu_targets(recipe)
    major, minor = cell.version[:2]

    def known(versions: list[str]) -> list[RocmRelease]:
        releases = []
        for version in versions:
            globs = [glob for glob in by_glob if fnmatchcase(version, glob)]
            if globs:
                releases.append(RocmRelease(version, by_glob[globs[0]]))
        return releases

    wanted = {target.chip_name for target in cell.targets}
    candidates = known([f"{major}.{minor}", f"{major + 1}.0"])
    if candidates:
        # Of two that offer as much, max takes the first.
        return max(candidates, key=lambda release: len(wanted.intersection(release.targets)))
    # The eclass dies on a version that it has never heard of.
    older = known([f"{number}.0" for number in range(major - 1, 0, -1)])
    return older[0] if older else RocmRelease(f"{major}.{minor}", [])


def unbuildable_targets(recipe: DistroRecipe, cell: Cell) -> list[Target]:
    """List the targets of a cell that the ebuild does not build as they are written."""
    if cell.backend != "rocm":
        return []
    offered = choose_release(recipe, recipe.package.backends["rocm"].cell).targets
    return [target for target in cell.targets if str(target) not in offered]


def target_findings(recipe: DistroRecipe) -> list[Finding]:
    """Report each way in which the ebuild's AMD targets differ from those of the matrix."""
    offered = recipe.package.backends.get("rocm")
    if not offered:
        return []
    default = offered.cell
    release = choose_release(recipe, default)
    findings = []

    def warn(message: str, gpus: list[str]) -> None:
        findings.append(Finding("warning", "distro-lacks", message, default.id, gpus=tuple(gpus)))

    cells = [cell for cell in recipe.package.cells if cell.backend == "rocm"]
    targets = list(dict.fromkeys(target for cell in cells for target in cell.targets))
    chips = list(dict.fromkeys(target.chip_name for target in targets))
    lacking = [chip for chip in chips if chip not in release.targets]
    if lacking:
        warn(
            f"Gentoo's rocm.eclass does not offer {comma_list(lacking)} with "
            f"ROCM_VERSION={release.version}, so the ebuild cannot build for that. If a newer "
            "eclass does, name its repository with `distro-files` under [recipe.ebuild].",
            lacking,
        )

    with_features = [each for each in targets if str(each) != each.chip_name]
    with_features = [each for each in with_features if each.chip_name not in lacking]
    if with_features:
        warn(
            f"AMDGPU_TARGETS has no features, so the ebuild builds "
            f"{comma_list(map(str, with_features))} as code for any setting of them.",
            list(dict.fromkeys(target.chip_name for target in with_features)),
        )

    assert default.version
    if int(release.version.partition(".")[0]) != default.version[0]:
        findings.append(_other_version(recipe, default, release))
    return findings


def _other_version(recipe: DistroRecipe, cell: Cell, release: RocmRelease) -> Finding:
    """Explain why ROCM_VERSION is not the version in the matrix."""
    by_glob = gentoo.amdgpu_targets(recipe)
    own = [targets for glob, targets in by_glob.items() if fnmatchcase(str(cell.version), glob)]
    if own:
        chips = dict.fromkeys(target.chip_name for target in cell.targets)
        gained = [chip for chip in chips if chip in release.targets and chip not in own[0]]
        reason = f"offers {comma_list(gained)} only from then on"
    else:
        reason = f"is not known to accept {cell.version}"
    message = (
        f"The ebuild asks for ROCm {release.version} or later, and not {cell.version}, since "
        f"Gentoo's rocm.eclass {reason}."
    )
    return Finding("warning", "recipe-guessed", message)
