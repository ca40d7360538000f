"""Write an overlay that holds one ebuild, and build it with Portage."""

import email.utils
from pathlib import Path

from packaging.version import Version

from gpuwheel.core.files import read_text
from gpuwheel.distros.base import (
    Distro,
    DistroRecipe,
    FillTemplate,
    ImageLayer,
    PackageBuild,
    RecipeFiles,
)
from gpuwheel.distros.ebuild import portage, spelling
from gpuwheel.distros.package import Package
from gpuwheel.matrix.cell import Cell

_GENTOO_PYTHONS = ("3.12", "3.13", "3.14")
# The value of DISTUTILS_USE_PEP517, by the top-level module of the Python build back end.
_PEP517_BACKENDS = {
    "flit_core": "flit-core",
    "hatchling": "hatchling",
    "maturin": "maturin",
    "mesonpy": "meson-python",
    "scikit_build_core": "scikit-build-core",
    "setuptools": "setuptools",
}


class EbuildDistro(Distro):
    """An ebuild for Gentoo, whose switches are USE flags."""

    name = "ebuild"
    backends = ("rocm", "cuda", "cpu")
    filters = spelling.FILTERS
    archive_directory = "distfiles"
    # The build stops before Portage would merge the files, and zips them.

    def spell_version(self, version: Version) -> str:
        return spelling.spell_version(version)

    def render(self, recipe: DistroRecipe, fill: FillTemplate) -> RecipeFiles:
        package = recipe.package
        directory = spelling.atom_of(package)
        ebuild = fill(
            "ebuild",
            pythons=_supported_pythons(package),
            backend=_PEP517_BACKENDS.get(package.info.backend, "standalone"),
            license=spelling.spell_license(package.license),
        )
        metadata = fill("metadata.xml", maintainer=email.utils.parseaddr(package.maintainer))
        return {
            f"{directory}/{package.name}-{recipe.version}.ebuild": ebuild,
            f"{directory}/metadata.xml": metadata,
            f"{directory}/Manifest": _manifest(recipe, recipe.destination / directory / "Manifest"),
            "metadata/layout.conf": b"masters = gentoo\nthin-manifests = true\n",
            "profiles/repo_name": f"{package.name}\n".encode(),
            **recipe.patch_files(f"{directory}/files/"),
            **recipe.smoke_runner_files(f"{directory}/files/"),
        }

    def default_image(self, cell: Cell) -> str:
        return "docker.io/gentoo/stage3:latest"

    def image_layers(self, build: PackageBuild) -> list[ImageLayer]:
        if build.is_foreign:
            return portage.layers_on_debian(build)
        return portage.layers_on_gentoo(build)

    def add_stand_ins(self, work: Path) -> None:
        super().add_stand_ins(work)
        portage.download_portage(work / "portage")

    def build_script(self, build: PackageBuild) -> str:
        return portage.build_script(build)

    def is_installable(self, path: Path) -> bool:
        return path.suffix == ".zip"


def _supported_pythons(package: Package) -> list[str]:
    """List those of Gentoo's Pythons whose latest patch release the project accepts."""
    return [python for python in _GENTOO_PYTHONS if f"{python}.99" in package.info.requires_python]


def _manifest(recipe: DistroRecipe, earlier: Path) -> bytes:
    """Return the Manifest, with the size and hashes of this version's archive.

    The ebuilds of other versions stay in the overlay, so their lines in `earlier` are kept.
    """
    start = f"DIST {recipe.archive_name} "
    earlier_lines = read_text(earlier).splitlines() if earlier.exists() else []
    lines = [line for line in earlier_lines if not line.startswith(start)]

    archive = recipe.archive
    hashes = f"BLAKE2B {archive.digest('blake2b')} SHA512 {archive.digest('sha512')}"
    lines.append(f"{start}{archive.path.stat().st_size} {hashes}")
    return "".join(f"{line}\n" for line in sorted(lines)).encode()


DISTRO = EbuildDistro()
