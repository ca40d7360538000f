"""Write a debian/ directory, and build it with dpkg-buildpackage."""

import email.utils
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from packaging.version import Version

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.files import digest_of
from gpuwheel.core.findings import Finding
from gpuwheel.distros.base import (
    Distro,
    DistroRecipe,
    FillTemplate,
    ImageLayer,
    PackageBuild,
    RecipeFiles,
    mounts_toolkit,
)
from gpuwheel.distros.deb import build_habits, spelling, upstream
from gpuwheel.distros.deb.apt import apt_install, apt_layers, debian_suite
from gpuwheel.distros.deb.binary_packages import BinaryPackages
from gpuwheel.distros.deb.copyright_file import CopyrightFile
from gpuwheel.distros.deb.findings import recipe_findings
from gpuwheel.distros.deb.profiles import Profiles
from gpuwheel.distros.deb.relations import Relations
from gpuwheel.distros.merge.rules import changelog_time
from gpuwheel.distros.package import Package
from gpuwheel.matrix.cell import Cell

_TOOLS = ["debhelper", "dh-python", "pybuild-plugin-pyproject"]
_BUILD_RELATIONS = re.compile(rb"(?im)^Build-(?:Depends|Conflicts)\S*:.*(?:\n[ \t#].*)*")


class DebDistro(Distro):
    """A debian/ directory, whose switches are build profiles.

    Its templates also see `profiles`, `binaries`, `relations` and `copyright_file`, which are
    described in the modules of those names.
    """

    name = "deb"
    backends = ("rocm", "cuda", "cpu")
    filters = spelling.FILTERS
    is_native_to_debian = True
    needs_maintainer = True
    unreadable_suffixes = (".zip", ".tar.zst")

    def spell_version(self, version: Version) -> str:
        return spelling.spell_version(version)

    def archive_name(self, recipe: DistroRecipe) -> str:
        return f"{recipe.package.name}_{recipe.version}.orig{recipe.archive.suffix}"

    def render(self, recipe: DistroRecipe, fill: FillTemplate) -> RecipeFiles:
        package = recipe.package
        _, email_address = email.utils.parseaddr(package.maintainer)
        if "@" not in email_address:
            tip = 'Set it under [recipe], as in maintainer = "Name <address>".'
            raise InputError("a Debian package must name its maintainer", tip=tip)

        profiles = Profiles(recipe)
        binaries = BinaryPackages(package, profiles)
        relations = Relations(recipe, profiles)
        variables = {
            "profiles": profiles,
            "binaries": binaries,
            "relations": relations,
            "library_packages": spelling.library_packages(package.sonames),
            "flags_for_hipcc": build_habits.flags_for_hipcc(package),
            "may_leave_run_paths": build_habits.may_leave_run_paths(package),
            "smoke_asks_for_build": bool(package.tests) and len(profiles.builds) > 1,
        }
        files = {
            "control": fill("control", **variables),
            "rules": fill("rules", **variables),
            "copyright": _copyright(package, profiles, fill),
            "changelog": _changelog(recipe).encode(),
            "source/format": b"3.0 (quilt)\n",
            "watch": upstream.watch_file(package).encode(),
            "upstream/metadata": upstream.upstream_metadata(package).encode(),
            "py3dist-overrides": _one_a_line(relations.named_by_hand),
            "clean": _one_a_line(build_habits.left_in_the_sources(package)),
            **_file_lists(package, binaries),
            "patches/series": _one_a_line(patch.name for patch in recipe.patches),
            "tests/control": fill("tests-control", **variables),
        }
        if package.tests:
            files["tests/smoke"] = fill("tests-smoke", **variables)
        if not package.has_python:
            files["tests/resolve-libraries"] = fill("tests-resolve-libraries")
        files = {name: content for name, content in files.items() if content}
        files |= recipe.patch_files("patches/") | recipe.smoke_runner_files("tests/")
        return {f"debian/{name}": content for name, content in files.items()}

    def findings(self, recipe: DistroRecipe) -> list[Finding]:
        return list(recipe_findings(recipe))

    def default_image(self, cell: Cell) -> str:
        return f"docker.io/library/debian:{debian_suite(cell)}"

    def image_layers(self, build: PackageBuild) -> list[ImageLayer]:
        """Install the layers that all distros share, and then whatever debian/control adds."""
        profiles = Profiles(build.recipe)
        if build.cell.backend == "rocm" and profiles.lacks_rocm_pytorch:
            raise GpuwheelError(
                "Debian has no PyTorch for ROCm to build this extension against",
                tip="Build a CPU cell. If your image has such a PyTorch, name its packages as "
                "`names.pytorch-rocm` under [recipe.deb].",
            )
        layers = apt_layers(build, _TOOLS)
        if build.recipe.table.requires:
            # The packages are installed in this image too, with no network.
            layers.append(ImageLayer(apt_install(build.recipe.table.requires)))
        if mounts_toolkit(build.cell):
            # `apt-get build-dep` would install Debian's own toolkit beside the mounted one.
            others = Relations(build.recipe, profiles).unconditional_build_depends
            return [*layers, ImageLayer(apt_install(others))]

        command = ["apt-get", "-qy", "build-dep", "--no-install-recommends", "/work/recipe"]
        command += _profiles_option(build)
        relations = _BUILD_RELATIONS.findall(build.files["debian/control"])
        script = f"apt-get -q update; {shlex.join(command)}; apt-get clean"
        key = digest_of([field.decode(errors="replace") for field in relations])
        return [*layers, ImageLayer(script, reads_work_directory=True, cache_key=key)]

    def build_script(self, build: PackageBuild) -> str:
        command = ["env"]
        command += [f"{name.upper()}={value}" for name, value in build.target_symbols.items()]
        command += ["dpkg-buildpackage", "--no-sign", *_profiles_option(build)]
        if mounts_toolkit(build.cell):
            # dpkg's database does not know the mounted toolkit.
            command.append("--no-check-builddeps")
        # dpkg-buildpackage reads the archive from the tree's parent, and leaves its results there.
        # The packager may have given the source package another name or version.
        return f"""
        mkdir out/tree; cd out/tree
        tar -xf /work/source/* --strip-components=1 --no-same-owner
        rm -rf debian; cp -r /work/recipe/debian .
        version=$(dpkg-parsechangelog -SVersion); version=${{version#*:}}
        orig=$(dpkg-parsechangelog -SSource)_${{version%-*}}.orig{build.recipe.archive.suffix}
        cp /work/source/* "../$orig"
        {shlex.join(command)}
        cd ..; rm -rf tree
        """

    def install_script(self, build: PackageBuild) -> str:
        """Install with apt, which refuses a package whose dependencies the image lacks."""
        return """
        packages=$(find /work/out -name '*.deb' ! -name '*-dbgsym_*')
        DEBIAN_FRONTEND=noninteractive apt-get -qy install --no-install-recommends $packages
        """

    def is_installable(self, path: Path) -> bool:
        return path.suffix == ".deb" and "-dbgsym_" not in path.name


def _copyright(package: Package, profiles: Profiles, fill: FillTemplate) -> bytes:
    texts = [package.sources.text_of(name) for name in package.license_files]
    return fill(
        "copyright",
        copyright_file=CopyrightFile(package),
        needs_cuda=profiles.default == "cuda",
        license=spelling.spell_license(package.license),
        common_license_files=spelling.common_license_files(package.license),
        license_text="\n".join(texts),
    )


def _changelog(recipe: DistroRecipe) -> str:
    """Return the changelog's first entry. `updating` adds it to a changelog that exists."""
    package = recipe.package
    epoch = f"{package.version.epoch}:" if package.version.epoch else ""
    date = email.utils.formatdate(changelog_time()).replace("-0000", "+0000")
    return (
        f"{package.name} ({epoch}{recipe.version}-1) UNRELEASED; urgency=medium\n"
        "\n"
        "  * Initial packaging.\n"
        "\n"
        f" -- {package.maintainer}  {date}\n"
    )


def _file_lists(package: Package, binaries: BinaryPackages) -> RecipeFiles:
    """Return the files that tell debhelper what goes into each package."""
    files = {f"{each.name}.install": _one_a_line(each.common_globs) for each in binaries.all}
    if package.runs_cmake and package.trees:
        # A tree does not show the documents that debhelper installs in its own way.
        files["not-installed"] = _one_a_line(["usr/share/doc/*", "usr/share/licenses/*"])
    readme = next(iter(package.documents), None)
    readers = [binaries.of_kind(kind) for kind in ("main", "python", "dev")]
    reader = next((found[0] for found in readers if found), None)
    if readme and reader:
        files[f"{reader.name}.docs"] = _one_a_line([readme])
    return files


def _one_a_line(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _profiles_option(build: PackageBuild) -> list[str]:
    """Return the option of apt and dpkg that turns the recipe's default into the cell, if any."""
    profiles = Profiles(build.recipe)
    backend = build.cell.backend
    switches = []
    if backend != profiles.default:
        switches.append(backend)
    if backend == "rocm" and profiles.has_hipblaslt_switch and not build.uses_hipblaslt:
        switches.append("nohipblaslt")
    if not switches:
        return []
    return [f"--build-profiles={','.join(map(profiles.named, switches))}"]


DISTRO = DebDistro()
