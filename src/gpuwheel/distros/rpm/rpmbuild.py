"""The scripts that install a spec's dependencies, run rpmbuild and install its packages."""

import shlex

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of
from gpuwheel.distros.base import ImageLayer, PackageBuild, mounts_toolkit
from gpuwheel.distros.deb.apt import apt_install, apt_layers
from gpuwheel.distros.names import PackageNames

# The first two stand for the packages that every one of Fedora's build roots has.
_TOOLS_ON_FEDORA = ["rpm-build", "redhat-rpm-config", "dnf5-plugins", "python3", "ccache"]
_TOOLS_ON_DEBIAN = [
    *("rpm", "cpio", "file", "unzip", "zstd"),
    *("dwz", "elfutils", "gdb-minimal"),  # These extract the debug information.
    *("python3-packaging", "python3-pip"),
    "pkgconf",  # Without it, a package provides no pkgconfig(...).
]
# These put every package straight into out/, with no directory for each architecture.
_OUTPUT_MACROS = {
    "_topdir": "/work/top",
    "_rpmdir": "/work/out",
    "_srcrpmdir": "/work/out",
    "_build_name_fmt": "%%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm",
}
_SET_UP_DEBIAN = "bash -e /work/on_debian/setup.sh"

# rpmbuild ends with status 11 while %generate_buildrequires names something that is not installed,
# and leaves a package that lists it. Each round can reveal more, so mock repeats it as this does.
_INSTALL_BUILD_REQUIREMENTS = """\
top=$(mktemp -d)
cp -r {work}/recipe/. {work}/source/. "$top"
cd "$top"
rpmbuild() {{ command rpmbuild {options} -D "_topdir $top" -D "_sourcedir $top" "$@"; }}
rpmbuild -bs ./*.spec
dnf -y builddep SRPMS/*.src.rpm
for round in 1 2 3 4 5 6 7 8 9 10; do
  status=0
  rpmbuild -br ./*.spec || status=$?
  [ "$status" = 11 ] || break
  dnf -y builddep SRPMS/*.buildreqs.nosrc.rpm
done
cd /
rm -rf "$top"
exit "$status"
"""


def image_layers(build: PackageBuild) -> list[ImageLayer]:
    """Return the steps that install rpmbuild and all that the spec needs."""
    if build.is_foreign:
        return _layers_on_debian(build)
    # The large groups get layers that other projects share. The spec itself names the rest, so
    # that the build fails here, as it would in Fedora, for a requirement that it leaves out.
    *shared_groups, _ = build.dependency_groups("rpm")
    layers = [
        ImageLayer(f"dnf install -y {shlex.join(group)}")
        for group in [_TOOLS_ON_FEDORA, *shared_groups]
        if group
    ]
    files = {name: content.decode(errors="replace") for name, content in build.files.items()}
    own_layer = ImageLayer(
        build_requirements_script(_switches(build)),
        reads_work_directory=True,
        cache_key=digest_of([files, build.recipe.archive_name]),
    )
    return [*layers, own_layer]


def _layers_on_debian(build: PackageBuild) -> list[ImageLayer]:
    """Return the layers that all specs share, and then one for what only some need."""
    further = []
    if any(b"chrpath" in content for content in build.files.values()):
        further.append("chrpath")
    package = build.recipe.package
    if package.uses_pytorch:
        overrides = package.table.for_distro("deb").names
        if build.cell.backend == "rocm" and not {"pytorch-rocm", "python:torch"} & set(overrides):
            raise GpuwheelError(
                "Debian has no PyTorch for ROCm to build this extension against",
                tip="Build in Fedora's image, which has one, or build a CPU cell.",
            )
        # Fedora's PyTorch comes with its headers, and Debian's does not.
        further += PackageNames("deb", overrides)(f"pytorch-{build.cell.backend}")
    layers = apt_layers(build, _TOOLS_ON_DEBIAN)
    return [*layers, ImageLayer(apt_install(further))] if further else layers


def build_requirements_script(options: list[str], work: str = "/work") -> str:
    """Return the script that has dnf install a spec's static and generated build requirements."""
    return _INSTALL_BUILD_REQUIREMENTS.format(options=shlex.join(options), work=shlex.quote(work))


def build_script(build: PackageBuild) -> str:
    """Return the script that builds the source package, and then the others from that.

    mock builds them in the same way, which shows that the source package is complete.
    """
    words = ["rpmbuild", *_switches(build)]
    words += [f"--define={name} {value}" for name, value in _OUTPUT_MACROS.items()]
    commands = []
    if build.is_foreign:
        commands.append(_SET_UP_DEBIAN)
        words.append("--nodeps")  # rpm's database does not know Debian's packages.
    rpmbuild = shlex.join(words)
    if mounts_toolkit(build.cell):
        rpmbuild += ' --define="cuda_home $CUDA_PATH"'
    commands += [
        "cp source/* recipe/",
        f"{rpmbuild} --define='_sourcedir /work/recipe' -bs recipe/*.spec",
        f"{rpmbuild} --rebuild out/*.src.rpm",
    ]
    return "\n".join(commands)


def install_script(build: PackageBuild) -> str:
    """Return the script that installs the packages, without the tests and the debug information."""
    left_out = ["*.src.rpm", "*-debuginfo-*", "*-debugsource-*"]
    if build.recipe.package.tests:
        left_out.append(f"{build.recipe.package.name}-test-[0-9]*")
    find = ["find", "out", "-name", "*.rpm"]
    for pattern in left_out:
        find += ["!", "-name", pattern]

    commands = []
    install = ["rpm", "--install", "--nosignature"]
    if build.is_foreign:
        commands.append(_SET_UP_DEBIAN)
    # rpm's database knows neither Debian's packages nor the mounted CUDA toolkit.
    if build.is_foreign or mounts_toolkit(build.cell):
        install.append("--nodeps")
    commands += [shlex.join([*find, "-exec", *install, "{}", "+"]), "ldconfig"]
    return "\n".join(commands)


def _switches(build: PackageBuild) -> list[str]:
    """Return rpmbuild's options for the cell's back end and targets."""
    package = build.recipe.package
    switches: dict[str, bool] = {
        name: name == build.cell.backend for name in ("rocm", "cuda") if name in package.backends
    }
    if build.cell.backend == "rocm":
        switches["distro_gpus"] = False  # The cell names the targets.
    if package.uses_hipblaslt:
        switches["hipblaslt"] = build.uses_hipblaslt
    options = [
        f"--with={name}" if is_on else f"--without={name}" for name, is_on in switches.items()
    ]
    options += [f'--define={name} "{value}"' for name, value in build.target_symbols.items()]
    if mounts_toolkit(build.cell):
        # With this defined, the spec asks for no RPM of the toolkit.
        options.append("--define=cuda_home /usr/local/cuda")
    return options
