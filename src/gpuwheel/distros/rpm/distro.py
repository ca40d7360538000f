"""Write an RPM spec, and build it with rpmbuild."""

import re
import shlex
from pathlib import Path

from packaging.version import Version

from gpuwheel.distros.base import (
    Distro,
    DistroRecipe,
    FillTemplate,
    ImageLayer,
    PackageBuild,
    RecipeFiles,
    mounts_toolkit,
)
from gpuwheel.distros.deb.apt import apt_layers
from gpuwheel.distros.rpm import spelling
from gpuwheel.matrix.cell import Cell

_TOOLS_ON_FEDORA = [
    "rpm-build",
    "rpmautospec",
    "python3-devel",
    "python3-pip",
    "pyproject-rpm-macros",
]
_TOOLS_ON_DEBIAN = ["rpm", "python3-build", "file", "cpio", "elfutils"]
# These put every package straight into out/, with no directory for each architecture.
_OUTPUT_MACROS = {
    "_topdir": "/work/top",
    "_rpmdir": "/work/out",
    "_srcrpmdir": "/work/out",
    "_build_name_fmt": "%%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm",
}
_SOURCE_OR_DEBUG_PACKAGE = re.compile(r"\.src\.rpm$|-(debuginfo|debugsource)-")


class RpmDistro(Distro):
    """A spec for Fedora, whose switches are `--with` and `--without` options."""

    name = "rpm"
    backends = ("rocm", "cuda", "cpu")
    filters = spelling.FILTERS

    def spell_version(self, version: Version) -> str:
        return spelling.spell_version(version)

    def render(self, recipe: DistroRecipe, fill: FillTemplate) -> RecipeFiles:
        package = recipe.package
        # Fedora names the source package of a Python project with no library python-<name>.
        name = package.name if package.sonames else f"python-{package.name}"
        runner_modules = list(recipe.smoke_runner)[1:]  # The first file is the script.
        return {
            f"{name}.spec": fill("spec", name=name, runner_modules=runner_modules),
            **recipe.patch_files(),
            **recipe.smoke_runner_files(),
        }

    def default_image(self, cell: Cell) -> str:
        return "docker.io/library/fedora:latest"

    def image_layers(self, build: PackageBuild) -> list[ImageLayer]:
        if build.is_foreign:
            return apt_layers(build, _TOOLS_ON_DEBIAN)
        groups = [_TOOLS_ON_FEDORA, *build.dependency_groups(self.name)]
        return [ImageLayer(f"dnf install -y {shlex.join(group)}") for group in groups]

    def build_script(self, build: PackageBuild) -> str:
        rpmbuild = _rpmbuild_command(build)
        commands = []
        if build.is_foreign:
            commands.append("cp stand_ins/macros ~/.rpmmacros")
        # Build from the source package, as mock does, which shows that it is complete.
        commands += [
            "cp source/* recipe/",
            f"{rpmbuild} --define='_sourcedir /work/recipe' -bs recipe/*.spec",
            f"{rpmbuild} --rebuild out/*.src.rpm",
        ]
        return "\n".join(commands)

    def is_installable(self, path: Path) -> bool:
        return path.suffix == ".rpm" and not _SOURCE_OR_DEBUG_PACKAGE.search(path.name)


def _rpmbuild_command(build: PackageBuild) -> str:
    """Return the shell words that start rpmbuild with the cell's switches and targets."""
    backend = build.cell.backend
    offered = build.recipe.package.backends
    switches: dict[str, bool] = {
        name: name == backend for name in ("rocm", "cuda") if name in offered
    }
    switches["hipblaslt"] = build.uses_hipblaslt

    words = ["rpmbuild"]
    for name, is_on in switches.items():
        words.append(f"--with={name}" if is_on else f"--without={name}")
    for name, value in build.target_symbols.items():
        words.append(f'--define={name} "{value}"')
    for name, value in _OUTPUT_MACROS.items():
        words.append(f"--define={name} {value}")
    # rpm's database knows neither Debian's packages nor the mounted CUDA toolkit.
    if build.is_foreign or mounts_toolkit(build.cell):
        words.append("--nodeps")

    command = shlex.join(words)
    if backend == "cuda":
        command += ' --define="cuda_home $CUDA_PATH"'
    return command


DISTRO = RpmDistro()
