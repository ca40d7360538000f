"""Debian packages of a small CMake project, really built, installed and held to lintian."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from gpuwheel.binaries.artifact import read_artifact
from gpuwheel.distros.base import ImageLayer
from gpuwheel.distros.builds.images import add_layer, bootstrap_debian
from gpuwheel.distros.deb import archive
from gpuwheel.distros.deb.apt import apt_install
from gpuwheel.runners.container import connect
from helpers import CPU, CU130, ROCM, ROOT, run

PROJECT = {
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.22)
project(small VERSION 1.0 LANGUAGES C)
include(GNUInstallDirs)
set(CMAKE_INSTALL_RPATH "/opt/rocm/lib;$ORIGIN/small")
add_library(small SHARED small.c)
set_target_properties(small PROPERTIES VERSION 1.0.0 SOVERSION 1)
add_library(plain MODULE small.c)
add_executable(small-cli main.c)
target_link_libraries(small-cli small)
install(TARGETS small small-cli)
install(TARGETS plain DESTINATION ${CMAKE_INSTALL_LIBDIR}/small)
install(FILES small.h TYPE INCLUDE)
install(FILES table.txt DESTINATION ${CMAKE_INSTALL_DATADIR}/small)
install(FILES README.md TYPE DOC)
install(FILES small-cli.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
if(LANGUAGE)
  enable_language(${LANGUAGE})
  add_library(gpu MODULE gpu.cu)
  set_source_files_properties(gpu.cu PROPERTIES LANGUAGE ${LANGUAGE})
  install(TARGETS gpu DESTINATION ${CMAKE_INSTALL_LIBDIR}/small)
endif()
""",
    "small.h": "int small(void);\n",
    "small.c": '#include <stdio.h>\nint small(void) { return puts("small") < 0; }\n',
    "main.c": '#include "small.h"\nint main(void) { return small(); }\n',
    "gpu.cu": """\
#ifdef __HIP__
#include <hip/hip_runtime.h>
extern "C" const char opened[] = "libhipblas.so";
#endif
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
extern "C" void launch(float *x) { twice<<<1, 1>>>(x); }
""",
    "small-cli.1": ".TH SMALL-CLI 1\n.SH NAME\nsmall-cli \\- print a name\n",
    "table.txt": "1 2 3\n",
    "README.md": "# small\n\nThis project prints its name, and doubles numbers on a GPU.\n",
}
MATRIX = """\
[project]
path = "small"
cmake = { LANGUAGE = "{{ 'HIP' if rocm else 'CUDA' if cuda else '' }}" }
[[build]]
rocm = "6.4"
toolchain = "debian:sid"
targets = "gfx90a;gfx1030;gfx1100"
[[build]]
cuda = "13.0"
targets = "8.0"
[[build]]
cpu = true
"""


@pytest.fixture
def build(gpuwheel, write_recipe_matrix):
    """Give a function that builds one cell of the project, and returns its directory."""
    Path("small").mkdir()
    for name, text in PROJECT.items():
        Path("small", name).write_text(text)
    write_recipe_matrix(MATRIX, maintainer='"Ada Packager <ada@example.org>"')

    def start(cell):
        result = gpuwheel("recipe", "deb", "--build", "--engine=docker", "--json", "--only", cell)
        assert result.status == 0, result.text
        return Path(result.cells[cell]["wheel"]).parent.absolute()

    return start


def debian_image(suite, script):
    with connect("docker") as runner:
        base = bootstrap_debian(runner, suite, print)
        return add_layer(runner, base, ImageLayer(script), Path.cwd(), print)


def inside(image, directory, script):
    """Run a script in a container with no network, which has the packages in /packages."""
    mount = f"--volume={directory}:/packages:ro"
    return run("docker", "run", "--rm", "--network=none", mount, image, "sh", "-ec", script)


def build_image(directory):
    return json.loads((directory / "build.json").read_text())["toolchain"]["image"]


def lintian_errors(suite, directory):
    image = debian_image(suite, apt_install(["lintian"]))
    printed = inside(image, directory, "lintian /packages/*.changes 2>&1 || true")
    assert "running with root privileges" in printed
    return re.findall(r"(?m)^E: .*", printed)


def packages_in(directory):
    paths = [path for path in directory.glob("*.deb") if "-dbgsym_" not in path.name]
    return {path.name.partition("_")[0]: path for path in paths}


def field(package, name):
    return run("dpkg-deb", "--field", package, name).strip()


@pytest.mark.engine
def test_cmake_project_is_split_installed_and_tested(build):
    directory = build(CPU)
    packages = packages_in(directory)
    assert set(packages) == {"libsmall1", "libsmall-dev", "small", "small-plugins", "small-data"}
    assert "libsmall1" in field(packages["small"], "Depends")
    assert not field(packages["small-plugins"], "X-ROCm-GPU-Architecture")
    (library,) = read_artifact(packages["libsmall1"]).libraries
    assert list(library.runpaths) == ["$ORIGIN/small"]
    assert lintian_errors("trixie", directory) == []

    script = """
    dpkg -i /packages/*.deb >/dev/null; tar -xf /packages/*.debian.tar.xz
    small-cli; debian/tests/resolve-libraries
    rm /usr/lib/*/libsmall.so.1*; debian/tests/resolve-libraries 2>&1 || echo failed
    """
    printed = inside(build_image(directory), directory, script)
    assert printed.startswith("small\n")
    assert printed.endswith("/usr/bin/small-cli cannot be loaded.\nfailed\n")


@pytest.mark.slow
def test_three_targets_give_three_and_the_default_is_debians_list(build):
    build(CPU)
    directory = build(ROCM)
    plugins = packages_in(directory)["small-plugins"]
    (library,) = [each for each in read_artifact(plugins).libraries if each.code.targets]
    assert set(map(str, library.code.targets)) == {"gfx90a", "gfx1030", "gfx1100"}
    assert field(plugins, "X-ROCm-GPU-Architecture") == "gfx90a gfx1030 gfx1100"
    assert re.search(r"libhipblas[0-9]", field(plugins, "Depends"))
    assert "hip" not in field(packages_in(directory)["libsmall1"], "Depends")
    assert lintian_errors("sid", directory) == []

    # A build machine has only the source package. It builds twice, to show that `clean` cleans.
    script = """
    cd /tmp; dpkg-source -x /packages/*.dsc tree >&2; cd tree
    dpkg-buildpackage --no-sign >&2; dpkg-buildpackage --no-sign -S >&2
    dpkg-deb --field ../small-plugins_*.deb X-ROCm-GPU-Architecture
    """
    assert inside(build_image(directory), directory, script).split() == archive.gpu_targets("sid")


@pytest.mark.slow
def test_cuda_profile(build):
    packages = packages_in(build(CU130))
    libraries = read_artifact(packages["small-plugins"]).libraries
    assert [str(target) for each in libraries for target in each.code.targets] == ["sm_80"]


@pytest.mark.slow
def test_names_are_in_sid():
    table = tomllib.loads((ROOT / "src/gpuwheel/distros/deb/names.toml").read_text())
    # The image has only main, and Debian has no PyTorch for ROCm yet.
    elsewhere = re.compile(r".*\{|.*cuda|.*nvidia|pytorch-rocm")
    names = {name for key, row in table.items() if not elsewhere.match(key) for name in row}
    names.update(archive.rocm_links().values())
    image = debian_image("sid", "apt-get -q update")
    assert names - set(inside(image, Path.cwd(), "apt-cache pkgnames").split()) == set()
