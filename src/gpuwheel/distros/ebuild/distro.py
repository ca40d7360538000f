"""Write one package of an overlay, and build its ebuild with Portage."""

import email.utils
import re
import shutil
import time
from difflib import SequenceMatcher
from importlib import resources
from pathlib import Path

from packaging.version import Version

from gpuwheel.backends.base.targets import Target
from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, one_line
from gpuwheel.distros.base import (
    Distro,
    DistroRecipe,
    FillTemplate,
    ImageLayer,
    PackageBuild,
    RecipeFiles,
)
from gpuwheel.distros.ebuild import (
    gentoo,
    manifest,
    origin,
    phases,
    portage,
    python_build,
    real_files,
    spelling,
    targets,
)
from gpuwheel.distros.ebuild.dependencies import Dependencies
from gpuwheel.distros.package import Package
from gpuwheel.matrix.cell import Cell

_ENDS_LIKE_A_VERSION = re.compile(r".*-[0-9]+[a-z]?(-r[0-9]+)?")
_COPYRIGHT = re.compile(rb"# Copyright (?:[0-9]{4}-)?(?P<year>[0-9]{4}) ")


class EbuildDistro(Distro):
    """An ebuild for Gentoo, whose switches are USE flags."""

    name = "ebuild"
    backends = ("rocm", "cuda", "cpu")
    filters = spelling.FILTERS
    archive_directory = "distfiles"
    where_to_get_files = real_files.WHERE_TO_GET

    def spell_version(self, version: Version) -> str:
        return spelling.spell_version(version)

    def archive_name(self, recipe: DistroRecipe) -> str:
        return origin.distfile_name(recipe)

    def render(self, recipe: DistroRecipe, fill: FillTemplate) -> RecipeFiles:
        package = recipe.package
        if _ENDS_LIKE_A_VERSION.fullmatch(package.name):
            message = f"Gentoo would take the end of the name '{package.name}' for a version"
            raise InputError(message, tip="Set `name` under [recipe], without the last hyphen.")
        directory = spelling.atom_of(package)
        metadata = fill(
            "metadata.xml",
            maintainer=email.utils.parseaddr(package.maintainer),
            has_long_description=_has_long_description(package),
            is_main_repository=gentoo.is_main_repository(recipe.destination),
        )
        files = {
            f"{directory}/{package.name}-{recipe.version}.ebuild": _render_ebuild(recipe, fill),
            f"{directory}/metadata.xml": metadata,
        }
        rules = manifest.read_rules(recipe.destination)
        if rules.is_used:
            files[f"{directory}/Manifest"] = manifest.archive_line(recipe, rules)
        files |= recipe.patch_files(f"{directory}/files/")
        return files | recipe.smoke_runner_files(f"{directory}/files/")

    def shared_files(self, recipe: DistroRecipe) -> RecipeFiles:
        return {
            "metadata/layout.conf": b"masters = gentoo\nthin-manifests = true\n",
            "profiles/repo_name": f"{recipe.package.name}\n".encode(),
        }

    def findings(self, recipe: DistroRecipe) -> list[Finding]:
        dependencies = _dependencies_of(recipe)
        return [
            *targets.target_findings(recipe),
            *dependencies.findings(),
            *_lost_config_settings(recipe, dependencies.python),
            *_unknown_licenses(recipe),
        ]

    def unbuildable_targets(self, recipe: DistroRecipe, cell: Cell) -> list[Target]:
        return targets.unbuildable_targets(recipe, cell)

    def default_image(self, cell: Cell) -> str:
        return "docker.io/gentoo/stage3:latest"

    def image_layers(self, build: PackageBuild) -> list[ImageLayer]:
        if build.is_foreign:
            return portage.layers_on_debian(build)
        return portage.layers_on_gentoo(build)

    def add_stand_ins(self, work: Path) -> None:
        shutil.copytree(str(resources.files(__package__) / "stand_ins/gentoo"), work / "gentoo")
        portage.prepare_debian(work, Path("profiles/default"))

    def add_real_files(self, directory: Path, work: Path) -> None:
        portage.prepare_debian(work, real_files.copy_repository(directory, work / "gentoo"))

    def build_script(self, build: PackageBuild) -> str:
        return portage.build_script(build)

    def install_script(self, build: PackageBuild) -> str:
        return portage.INSTALL_SCRIPT

    def is_installable(self, path: Path) -> bool:
        # The build stops before Portage would merge the files, and zips them.
        return path.suffix == ".zip"


def _dependencies_of(recipe: DistroRecipe) -> Dependencies:
    package = recipe.package
    python = python_build.plan_python_build(recipe) if package.has_python else None
    return Dependencies(recipe, python, has_test_flag=phases.has_test_flag(recipe))


def _render_ebuild(recipe: DistroRecipe, fill: FillTemplate) -> bytes:
    package = recipe.package
    dependencies = _dependencies_of(recipe)
    python = dependencies.python
    pythons = python.pythons if python else gentoo.pythons(recipe)
    rocm = package.backends.get("rocm")
    return fill(
        "ebuild",
        year=_copyright_year(recipe),
        origin=origin.origin_of(recipe),
        license=spelling.spell_license(package.license_with_bundled),
        subslot=phases.subslot(package),
        rocm_version=targets.choose_release(recipe, rocm.cell).version if rocm else "",
        dependencies=dependencies,
        python_build=python,
        pythons=pythons,
        python_compat=python_build.python_compat(pythons),
        backend=python.backend if python else "standalone",
        config_json=python_build.config_json,
        version_env={
            name: text.spell(version=origin.upstream_version(recipe), escape=spelling.bash_text)
            for name, text in package.version_env.items()
        },
        shared_settings=[*phases.shared_settings(package), *phases.run_path_settings(package)],
        has_code_objects=phases.may_install_code_objects(package),
        has_ctest_tests=phases.has_ctest_tests(package),
    )


def _has_long_description(package: Package) -> bool:
    """Say whether the description adds enough to the summary, by the measure of pkgcheck."""
    if package.table.description:
        return True
    text = one_line(package.description)
    return len(text) >= 100 and SequenceMatcher(None, package.summary, text).ratio() <= 0.75


def _copyright_year(recipe: DistroRecipe) -> int:
    """Return this year, unless this version's ebuild has one. A new year does not outdate that."""
    package = recipe.package
    directory = recipe.destination / spelling.atom_of(package)
    stem = f"{package.name}-{recipe.version}"
    ebuilds = [*directory.glob(f"{stem}.ebuild"), *directory.glob(f"{stem}-r[0-9]*.ebuild")]
    headers = [_COPYRIGHT.match(path.read_bytes()) for path in ebuilds if path.is_file()]
    return max((int(header["year"]) for header in headers if header), default=time.gmtime().tm_year)


def _lost_config_settings(
    recipe: DistroRecipe, python: python_build.PythonBuild | None
) -> list[Finding]:
    """Report the config settings that the eclass cannot pass to a back end that has no name."""
    names = {setting.name for setting in python_build.config_settings(recipe.package)}
    names.discard("--build-option")
    if not python or python.backend == "standalone" or not names:
        return []
    message = (
        f"The ebuild does not pass the config setting {comma_list(sorted(names))}, since "
        "distutils-r1.eclass can do that only for a project whose pyproject.toml names its "
        "`build-backend`."
    )
    return [Finding("warning", "recipe-unknown", message)]


def _unknown_licenses(recipe: DistroRecipe) -> list[Finding]:
    """Report the licences whose texts a real repository lacks, if there is one to look in."""
    repositories = gentoo.repositories(recipe)
    if not any(gentoo.is_main_repository(path) for path in repositories):
        return []
    words = spelling.spell_license(recipe.package.license_with_bundled).split()
    unknown = [
        name
        for name in dict.fromkeys(words)
        if name not in ("||", "(", ")")
        and not any((path / "licenses" / name).exists() for path in repositories)
    ]
    if not unknown:
        return []
    message = (
        f"LICENSE names {comma_list(unknown)}, for which the repository has no text. Add that to "
        "the overlay's licenses/, or put Gentoo's name for it into the ebuild."
    )
    return [Finding("warning", "recipe-unknown", message)]


DISTRO = EbuildDistro()
