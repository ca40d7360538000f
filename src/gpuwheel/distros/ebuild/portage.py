"""The scripts that install Portage, configure it for one cell, and build an ebuild with it."""

import shlex
import shutil
from pathlib import Path

from gpuwheel.core.files import digest_of
from gpuwheel.distros.base import ImageLayer, PackageBuild
from gpuwheel.distros.deb.apt import apt_layers
from gpuwheel.distros.ebuild import spelling

_TOOLS_ON_DEBIAN = ["pax-utils", "python3-build", "python3-installer", "file"]
_INSTALL_PORTAGE_ON_DEBIAN = """
python3 -m venv --system-site-packages --without-pip /opt/portage
/opt/portage/bin/python -m installer /work/portage/*.whl
ln -s /usr/bin/tar /usr/local/bin/gtar
"""


def download_portage(directory: Path) -> None:
    """Put Portage's wheel into `directory`, since Debian has no package of it."""
    # Writing a recipe downloads nothing, and need not pay for importing an HTTP client.
    from gpuwheel.toolchains import downloads, pypi

    directory.mkdir()
    for wheel in pypi.resolve(["portage"], python="3.13", platform="linux", indexes=pypi.Indexes()):
        shutil.copy(downloads.download(wheel), directory)


def layers_on_debian(build: PackageBuild) -> list[ImageLayer]:
    """Return the layers that install Debian's packages for the build, and then Portage."""
    portage = ImageLayer(_INSTALL_PORTAGE_ON_DEBIAN, reads_work_directory=True)
    return [*apt_layers(build, _TOOLS_ON_DEBIAN), portage]


def layers_on_gentoo(build: PackageBuild) -> list[ImageLayer]:
    """Return the layers that fetch Gentoo's repository and emerge the ebuild's dependencies."""
    cell = build.cell
    atom = spelling.atom_of(build.recipe.package)
    # The CUDA toolkit is mounted, so Portage is told that it is there.
    provided = f"dev-util/nvidia-cuda-toolkit-{cell.version}" if cell.backend == "cuda" else ""
    script = f"""
    {_configure_portage(build)}
    mkdir -p /etc/portage/profile; echo {provided} > /etc/portage/profile/package.provided
    emerge --onlydeps --getbinpkg --autounmask-continue {atom} dev-python/pytest
    """
    # Portage reads the dependencies from the ebuild, so a change to that makes the layer anew.
    ebuilds = [text.decode() for name, text in build.files.items() if name.endswith(".ebuild")]
    dependencies = ImageLayer(script, reads_work_directory=True, cache_key=digest_of(ebuilds))
    return [ImageLayer("emerge-webrsync"), dependencies]


def build_script(build: PackageBuild) -> str:
    """Return the script that runs the ebuild up to `install`, and zips the files it installed."""
    package = build.recipe.package
    category = spelling.category_of(package)
    name = f"{package.name}-{build.recipe.version}"

    command = ["env"]
    for symbol, value in build.target_symbols.items():
        command.append(f"{spelling.target_variable(symbol)}={value}")
    command += ["ebuild", f"recipe/{spelling.atom_of(package)}/{name}.ebuild", "clean", "install"]

    script = _configure_portage(build)
    if build.is_foreign:
        script += _use_stand_in_repository(category)
    # A zip file would hold a link as a second copy of its library, so links are deleted.
    script += f"""
    mkdir tmp; export PORTAGE_TMPDIR=/work/tmp DISTDIR=/work/source
    {shlex.join(command)}
    cd tmp/portage/{category}/{name}/image
    find . -type l -delete; python3 -m zipfile -c /work/out/{name}.image.zip *
    """
    return script


def _configure_portage(build: PackageBuild) -> str:
    """Return the commands that add the recipe as a repository, and set the cell's USE flags."""
    cell = build.cell
    name = build.recipe.package.name
    atom = spelling.atom_of(build.recipe.package)
    flags = {
        "cuda": cell.backend == "cuda",
        "rocm": cell.backend == "rocm",
        "hipblaslt": build.uses_hipblaslt,
    }
    use = " ".join(flag if is_on else f"-{flag}" for flag, is_on in flags.items())
    amd_gpus = ""
    if cell.backend == "rocm":
        amd_gpus = " ".join(target.chip_name for target in cell.targets)
    # Portage's own sandboxes need privileges that a container lacks.
    return f"""
    mkdir -p /etc/portage/repos.conf /etc/portage/package.use
    printf '[{name}]\\nlocation = /work/recipe\\n' > /etc/portage/repos.conf/{name}.conf
    echo '{atom} {use} AMDGPU_TARGETS: -* {amd_gpus}' > /etc/portage/package.use/{name}
    export ACCEPT_KEYWORDS='~amd64' AMDGPU_TARGETS='{amd_gpus}'
    export FEATURES='-sandbox -usersandbox -userpriv -ipc-sandbox -network-sandbox -pid-sandbox'
    """


def _use_stand_in_repository(category: str) -> str:
    """Return the commands that make Portage on Debian take stand_ins/gentoo for Gentoo's own."""
    return f"""
    cp stand_ins/repos.conf /etc/portage/repos.conf/gentoo.conf
    ln -s /opt/portage/share /share
    ln -s /work/stand_ins/gentoo/profiles/default /etc/portage/make.profile
    echo {category} > stand_ins/gentoo/profiles/categories
    export PATH=$PATH:/opt/portage/bin PORTAGE_OVERRIDE_EPREFIX=
    export PORTAGE_USERNAME=root PORTAGE_GRPNAME=root
    """
