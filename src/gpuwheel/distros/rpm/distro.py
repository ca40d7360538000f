"""Write an RPM spec, and build it with rpmbuild."""

import re
import shutil
from importlib import resources
from pathlib import Path

from packaging.version import Version

from gpuwheel.core.findings import Finding
from gpuwheel.distros.base import (
    Distro,
    DistroRecipe,
    FillTemplate,
    ImageLayer,
    PackageBuild,
    RecipeFiles,
)
from gpuwheel.distros.rpm import real_files, rpmbuild, spelling
from gpuwheel.distros.rpm.conditions import BACKEND_CONDITIONS
from gpuwheel.distros.rpm.findings import spec_findings
from gpuwheel.distros.rpm.spec import SpecParts, is_from_pypi, source_package_name
from gpuwheel.matrix.cell import Cell

_SOURCE_OR_DEBUG_PACKAGE = re.compile(r"\.src\.rpm$|-(debuginfo|debugsource)-")


class RpmDistro(Distro):
    """A spec for Fedora, whose switches are `--with` and `--without` options."""

    name = "rpm"
    backends = ("rocm", "cuda", "cpu")
    filters = spelling.FILTERS
    where_to_get_files = real_files.WHERE_TO_GET_FILES

    def spell_version(self, version: Version) -> str:
        return spelling.spell_version(version)

    def archive_name(self, recipe: DistroRecipe) -> str:
        package = recipe.package
        if is_from_pypi(package):
            name = f"{package.upstream.pypi_file_name}-{package.upstream_version}"
            return name + recipe.archive.suffix
        return super().archive_name(recipe)

    def render(self, recipe: DistroRecipe, fill: FillTemplate) -> RecipeFiles:
        name = source_package_name(recipe.package)
        spec = fill(
            "spec",
            name=name,
            spec=SpecParts(recipe),
            macros=BACKEND_CONDITIONS,
            runner_modules=list(recipe.smoke_runner)[1:],  # The first file is the script.
        )
        return {f"{name}.spec": spec, **recipe.patch_files(), **recipe.smoke_runner_files()}

    def findings(self, recipe: DistroRecipe) -> list[Finding]:
        return spec_findings(recipe)

    def default_image(self, cell: Cell) -> str:
        return "docker.io/library/fedora:latest"

    def image_layers(self, build: PackageBuild) -> list[ImageLayer]:
        return rpmbuild.image_layers(build)

    def add_stand_ins(self, work: Path) -> None:
        _copy_own_directory("stand_ins", work / "macros/redhat")
        _copy_own_directory("on_debian", work / "on_debian")

    def add_real_files(self, directory: Path, work: Path) -> None:
        real_files.copy_real_macros(directory, work / "macros")
        _copy_own_directory("on_debian", work / "on_debian")

    def build_script(self, build: PackageBuild) -> str:
        return rpmbuild.build_script(build)

    def install_script(self, build: PackageBuild) -> str:
        return rpmbuild.install_script(build)

    def is_installable(self, path: Path) -> bool:
        return path.suffix == ".rpm" and not _SOURCE_OR_DEBUG_PACKAGE.search(path.name)


def _copy_own_directory(name: str, target: Path) -> None:
    shutil.copytree(str(resources.files(__package__) / name), target)


DISTRO = RpmDistro()
