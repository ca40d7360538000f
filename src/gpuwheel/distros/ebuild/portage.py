"""The scripts that install Portage, configure it for one cell, and build an ebuild with it."""

import shlex
import shutil
from importlib import resources
from pathlib import Path, PurePosixPath

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of
from gpuwheel.distros.base import ImageLayer, PackageBuild, mounts_toolkit
from gpuwheel.distros.deb.apt import apt_layers
from gpuwheel.distros.ebuild import phases, python_build, spelling
from gpuwheel.distros.names import PackageNames

_TOOLS_ON_DEBIAN = ["file", "pax-utils", "python3-installer", "unzip", "zip"]
_TOOLS_ON_GENTOO = "app-arch/unzip app-arch/zip dev-python/pytest dev-util/ccache"
# The recipe is copied into an overlay of the build's own, so that the name and the layout.conf of
# the packager's do not matter.
_OVERLAY_NAME = "gpuwheel-build"
_OVERLAY = f"/var/db/repos/{_OVERLAY_NAME}"
# Gentoo's package of the CUDA toolkit has this program, from which cuda.eclass learns which
# versions of gcc nvcc accepts. A mounted toolkit lacks it.
_CUDA_CONFIG = r"""
printf '#!/bin/sh\ngcc -dumpfullversion | cut -d. -f1,2\n' > /usr/local/bin/cuda-config
chmod +x /usr/local/bin/cuda-config
"""

INSTALL_SCRIPT = "unzip -qo /work/out/*.image.zip -d /; ldconfig\n"
"""Puts a build's files where Portage would merge them."""


def prepare_debian(work: Path, profile: Path) -> None:
    """Add what Portage on Debian needs beside `work`/gentoo, in which `profile` lies."""
    # Writing a recipe downloads nothing, and need not pay for importing an HTTP client.
    from gpuwheel.toolchains import downloads, pypi

    (work / "wheels").mkdir()
    names = ["portage", "gpep517"]
    for wheel in pypi.resolve(names, python="3.13", platform="linux", indexes=pypi.Indexes()):
        shutil.copy(downloads.download(wheel), work / "wheels")
    (work / "make.profile").mkdir()
    (work / "make.profile/parent").write_text(f"/work/gentoo/{profile.as_posix()}\n")


def layers_on_debian(build: PackageBuild) -> list[ImageLayer]:
    """Return the layers that install Debian's packages for the build, and then Portage."""
    script = (resources.files(__package__) / "on_debian.sh").read_text("utf-8")
    package = build.recipe.package
    tools = list(_TOOLS_ON_DEBIAN)
    if package.uses_pytorch:
        # Gentoo's PyTorch comes with its headers, and Debian's does not.
        names = PackageNames("deb", package.table.for_distro("deb").names)
        if build.cell.backend == "rocm" and "pytorch-rocm" not in names.overrides:
            raise GpuwheelError(
                "Debian has no PyTorch for ROCm to build this extension against",
                tip="Build in Gentoo's own image, or choose another back end with `--only`.",
            )
        tools += names(f"pytorch-{build.cell.backend}")
    return [*apt_layers(build, tools), ImageLayer(script, reads_work_directory=True)]


def layers_on_gentoo(build: PackageBuild) -> list[ImageLayer]:
    """Return the layers that fetch Gentoo's repository and emerge the ebuild's dependencies."""
    cell = build.cell
    ebuild = _ebuild_of(build)
    atom = f"={ebuild.parts[0]}/{ebuild.stem}::{_OVERLAY_NAME}"
    # The CUDA toolkit is mounted, so Portage is told that it is there.
    provided = f"dev-util/nvidia-cuda-toolkit-{cell.version}" if mounts_toolkit(cell) else ""
    script = f"""
    {_configure_portage(build)}
    mkdir -p /etc/portage/profile; echo {provided} > /etc/portage/profile/package.provided
    emerge --onlydeps --getbinpkg --autounmask-continue {shlex.quote(atom)}
    """
    # Portage reads the dependencies from the ebuild, so a change to that makes the layer anew.
    key = digest_of(build.files[str(ebuild)].decode(errors="replace"))
    tools = f"emerge-webrsync; emerge --noreplace --getbinpkg {_TOOLS_ON_GENTOO}"
    return [ImageLayer(tools), ImageLayer(script, reads_work_directory=True, cache_key=key)]


def build_script(build: PackageBuild) -> str:
    """Return the script that runs the ebuild up to `install`, and zips the files it installed."""
    ebuild = _ebuild_of(build)
    command = ["env"]
    for symbol, value in build.target_symbols.items():
        command.append(f"{spelling.target_variable(symbol)}={value}")
    command += ["ebuild", f"{_OVERLAY}/{ebuild}", "clean", "install"]

    script = _use_repository_in_work() if build.is_foreign else ""
    script += _configure_portage(build)
    if mounts_toolkit(build.cell):
        script += _CUDA_CONFIG
    if _runs_tests(build):
        script += 'FEATURES+=" test"\n'
    script += f"""
    if [ -d recipe/distfiles ]; then cp recipe/distfiles/* source; fi  # The packager's own.
    # Portage turns ccache off unless this feature is on.
    if [ -n "$CCACHE_DIR" ]; then FEATURES+=" ccache"; fi
    mkdir tmp; export PORTAGE_TMPDIR=/work/tmp DISTDIR=/work/source MAKEOPTS=-j$(nproc)
    {shlex.join(command)}
    cd {shlex.quote(f"tmp/portage/{ebuild.parts[0]}/{ebuild.stem}/image")}
    zip -qr --symlinks {shlex.quote(f"/work/out/{ebuild.stem}.image.zip")} .
    """
    return script


def _ebuild_of(build: PackageBuild) -> PurePosixPath:
    """Return the path of the ebuild, to which the packager may have given a revision."""
    (name,) = (name for name in build.files if name.endswith(".ebuild"))
    return PurePosixPath(name)


def _runs_tests(build: PackageBuild) -> bool:
    """Say whether src_test should pass here, with no GPU and no network."""
    package = build.recipe.package
    needs_no_gpu = build.cell.backend == "cpu" or package.table.check_on_cpu
    if not needs_no_gpu or not phases.has_test_flag(build.recipe):
        return False
    if package.tests:
        return True
    # A guess at the modules must not stop the build that corrects it. CTest may need anything.
    knows_modules = bool(package.table.modules or package.trees.everything.modules)
    return knows_modules and not phases.has_ctest_tests(package)


def _configure_portage(build: PackageBuild) -> str:
    """Return the commands that add the recipe as a repository, and set the cell's USE flags."""
    cell = build.cell
    directory = _ebuild_of(build).parent
    manifest = f"{_OVERLAY}/{directory}/Manifest"
    flags = {
        "cuda": cell.backend == "cuda",
        "rocm": cell.backend == "rocm",
        "hipblaslt": build.uses_hipblaslt,
        "test": _runs_tests(build),
    }
    use = " ".join(flag if is_on else f"-{flag}" for flag, is_on in flags.items())
    amd_gpus = ""
    if cell.backend == "rocm":
        amd_gpus = " ".join(dict.fromkeys(target.chip_name for target in cell.targets))
    # Portage's own sandboxes need privileges that a container lacks.
    features = "-sandbox -usersandbox -userpriv -ipc-sandbox -network-sandbox -pid-sandbox"
    return rf"""
    rm -rf {_OVERLAY}; mkdir -p {_OVERLAY}/metadata {_OVERLAY}/profiles
    cp -R /work/recipe/. {_OVERLAY}
    echo {_OVERLAY_NAME} > {_OVERLAY}/profiles/repo_name
    echo {shlex.quote(str(directory.parent))} > {_OVERLAY}/profiles/categories
    printf %s {shlex.quote(_layout(build))} > {_OVERLAY}/metadata/layout.conf
    printf %s {shlex.quote(_distfile_lines(build))} > {shlex.quote(manifest)}
    mkdir -p /etc/portage/repos.conf /etc/portage/package.use
    printf '[{_OVERLAY_NAME}]\nlocation = {_OVERLAY}\n' > /etc/portage/repos.conf/gpuwheel.conf
    echo {shlex.quote(f"{directory} {use}")} > /etc/portage/package.use/gpuwheel
    export ACCEPT_KEYWORDS='~amd64' AMDGPU_TARGETS='{amd_gpus}' FEATURES='{features}'
    export BINPKG_COMPRESS=gzip  # Portage warns at length of a default that it cannot run.
    {_choose_python(build)}
    """


def _distfile_lines(build: PackageBuild) -> str:
    """Return a thin Manifest: the packager's own lines for the archives, and no others."""
    manifest = build.files.get(str(_ebuild_of(build).with_name("Manifest")), b"")
    lines = manifest.decode(errors="replace").splitlines()
    return "".join(f"{line}\n" for line in lines if line.startswith("DIST "))


def _layout(build: PackageBuild) -> str:
    """Return a layout.conf under which Portage checks the archive by the hashes that it has."""
    layout = "masters = gentoo\nthin-manifests = true\n"
    for line in _distfile_lines(build).splitlines():
        _, name, *rest = line.split()
        if name == build.recipe.archive_name:
            hashes = " ".join(rest[1::2])
            return f"{layout}manifest-hashes = {hashes}\nmanifest-required-hashes = {hashes}\n"
    return f"{layout}use-manifests = false\n"


def _choose_python(build: PackageBuild) -> str:
    """Return the commands that select the system's Python, or on Gentoo another if need be."""
    script = """python=$(python3 -c 'import sys; print("python%d_%d" % sys.version_info[:2])')\n"""
    if not build.recipe.package.has_python:
        # python-any-r1.eclass would look for Python among Portage's packages, and find none.
        return f"{script}export PYTHON_COMPAT_OVERRIDE=$python\n" if build.is_foreign else ""
    if not build.is_foreign:
        supported = python_build.supported_pythons(build.recipe)
        names = [f"python{version.replace('.', '_')}" for version in supported]
        script += f"case $python in {'|'.join(names)}) ;; *) python={names[-1]} ;; esac\n"
    # This adds to the profile's PYTHON_TARGETS, so that the system's own packages keep theirs.
    every_package = "*/* python_targets_$python PYTHON_SINGLE_TARGET: -* $python"
    this_package = f"{_ebuild_of(build).parent} PYTHON_TARGETS: -* $python"
    lines = f'"{every_package}" "{this_package}"'
    return f"{script}printf '%s\\n' {lines} >> /etc/portage/package.use/gpuwheel\n"


def _use_repository_in_work() -> str:
    """Return the commands that make Portage on Debian take /work/gentoo for Gentoo's repository."""
    return r"""
    mkdir -p /etc/portage/repos.conf; cp -R make.profile /etc/portage
    printf '[DEFAULT]\nmain-repo = gentoo\n[gentoo]\nlocation = /work/gentoo\n' \
        > /etc/portage/repos.conf/gentoo.conf
    export PATH=$PATH:/opt/portage/bin PORTAGE_OVERRIDE_EPREFIX=
    export PORTAGE_USERNAME=root PORTAGE_GRPNAME=root
    """
