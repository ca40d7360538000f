"""Recipes really built, and held to each distro's own linter."""

import json
import re
import shutil
import socket
import tarfile
from pathlib import Path

import pytest

from gpuwheel.binaries.artifact import read_artifact
from gpuwheel.distros.base import ImageLayer
from gpuwheel.distros.builds.images import add_layer, bootstrap_debian
from gpuwheel.distros.deb.apt import apt_install
from gpuwheel.runners.container import connect
from helpers import CPU, CU130, PROJECTS, ROCM, ROOT, append_to, replace_in, run

KINDS = ("rpm", "ebuild", "deb")
DISTROS = ROOT / "src/gpuwheel/distros"
# Debian's rpmlint lacks Fedora's configuration, which turns off all but the last. That one asks for
# a SysV hash table, which the linkers of both distros leave out.
NOT_ERRORS_ON_FEDORA = """
library-without-ldconfig-postin library-without-ldconfig-postun no-group-tag no-packager-tag
no-signature non-versioned-file-in-library-package missing-hash-section
""".split()  # noqa: SIM905
PREFIX_TEST = """
import ctypes, os, pytest

@pytest.mark.gpuwheel_op("one")
def test_one():
    assert ctypes.CDLL(os.environ["GPUWHEEL_PREFIX"] + "/lib/libone.so.2").one() == 1
"""
PATCH = """--- a/tiny.c
+++ b/tiny.c
@@ -1,2 +1,3 @@
 #include <Python.h>
+const char patched[] = "by the packager";

"""


@pytest.fixture
def debian_with(tmp_path):
    """Give a function that makes an image of a Debian suite on which a script has run."""
    with connect("docker") as runner:

        def make(suite, layer, work=tmp_path):
            return add_layer(runner, bootstrap_debian(runner, suite, print), layer, work, print)

        yield make


@pytest.fixture
def build(gpuwheel):
    """Give a function that builds a recipe, and returns each cell's package and the result."""

    def start(kind, *args):
        result = gpuwheel("recipe", kind, "--build", "--engine=docker", "--json", *args)
        assert result.status == 0, result.text
        packages = {cell_id: Path(cell["wheel"]) for cell_id, cell in result.cells.items()}
        return packages, result

    return start


def holds_text(package, text):
    return any(library.texts for library in read_artifact(package, [text]).libraries)


def inside(image, directory, script):
    """Run a script in a container that starts in `directory`, and return its output."""
    mount = f"--volume={directory.absolute()}:/packages:ro"
    return run(
        "docker", "run", "--rm", "--network=none", mount, "-w/packages", image, "sh", "-ec", script
    )


def errors_of_linter(debian_with, kind, package):
    """Run the distro's linter on the files of the build that made `package`, but rpm's own."""
    suite = re.search(r"Debian (\w+)", (package.parent / "build.json").read_text())[1]
    packages, command, sign_of_life = {
        "rpm": (
            ["rpmlint", "rpm"],
            "rpmlint $(ls *.rpm | grep -v debug)",
            "packages and 0 specfiles checked",
        ),
        "deb": (["lintian"], "lintian *.changes", "running with root privileges"),
    }[kind]
    image = debian_with(suite, ImageLayer(apt_install(packages)))
    shutil.copy(DISTROS / "rpm/stand_ins/macros", package.parent)
    printed = inside(image, package.parent, f"cp macros ~/.rpmmacros; {command} 2>&1 || true")
    assert sign_of_life in printed
    errors = (re.search(r"(?:^|: )E: (\S+).*", line) for line in printed.splitlines())
    return [error[0] for error in errors if error and error[1] not in NOT_ERRORS_ON_FEDORA]


@pytest.mark.engine
@pytest.mark.parametrize("kind", KINDS)
def test_cpu_package_is_built_audited_tested_and_gated(gpuwheel, build, ltgemm, debian_with, kind):
    packages, result = build(kind, "--only", CPU)
    assert result.json["gate"]["passed"], result.json["gate"]
    if kind != "ebuild":
        assert errors_of_linter(debian_with, kind, packages[CPU]) == []
        next(packages[CPU].parent.glob("python3-*")).write_bytes(b"another")
        gate = gpuwheel("gate", "--packages", kind, "--only", CPU, "--json")
        assert gate.codes() == {"artifact-missing"}


@pytest.mark.engine
@pytest.mark.parametrize(
    "kind", ["rpm", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("ebuild", "deb"))]
)
def test_setuptools_project_from_its_tarball_with_a_patch(
    build, write_recipe_matrix, tmp_path, kind
):
    with tarfile.open(tmp_path / "tiny.tar.gz", "w:gz") as archive:
        archive.add(PROJECTS / "tiny", "tiny-0.3")
    (tmp_path / "own.patch").write_text(PATCH)
    write_recipe_matrix(
        "[[build]]\ncpu = true\n[project]\nsmoke = 'smoke'\n[ops.twice]",
        name='"tiny"',
        version='"0.3"',
        patches='"own.patch"',
    )
    packages, result = build(kind, "--source=tiny.tar.gz")
    assert result.json["gate"]["passed"], result.json["gate"]
    assert holds_text(packages[CPU], "by the packager")


@pytest.mark.engine
def test_image_that_cannot_be_pulled_and_a_build_that_fails(gpuwheel, write_recipe_matrix):
    shutil.copytree(PROJECTS / "tiny", "tiny")
    matrix = write_recipe_matrix(
        "[project]\npath = 'tiny'\n[[build]]\ncpu = true", name='"tiny"', version='"0.3"'
    )
    options = ("--build", "--engine=docker", "--only", CPU, "--json")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        absent = f'image = "127.0.0.1:{refusing.getsockname()[1]}/distro"'
        replace_in(matrix, '[recipe.rpm]\nimage = ""', f"[recipe.rpm]\n{absent}")
        replace_in(matrix, '[recipe.deb]\nimage = ""', f"[recipe.deb]\n{absent}")
        refused = gpuwheel("recipe", "rpm", *options)
        assert refused.status == 1
        assert "--distro-files" in refused.message("image-unavailable")
        assert not list(Path("wheelhouse/rpm", CPU).glob("*.rpm"))

        # A Debian that gpuwheel makes is no imitation of Debian.
        append_to(Path("tiny/tiny.c"), "#error planted")
        assert "error: #error planted" in gpuwheel("recipe", "deb", *options).message(
            "build-failed"
        )


def opens_hipblaslt(package):
    return holds_text(package, "libhipblaslt.so")


@pytest.mark.slow
def test_rpms_against_real_rocm_and_cuda(build, ltgemm, debian_with):
    cells = (ROCM, f"{ROCM}-nolt", CU130)
    packages, _ = build("rpm", *(f"--only={cell}" for cell in cells))
    image = json.loads((packages[CU130].parent / "build.json").read_text())["toolchain"]["image"]

    def query(cell, what):
        return inside(
            image, packages[cell].parent, f"rpm -qp --{what} {packages[cell].name}"
        ).split()

    recommended = [["libhipblaslt.so.1()(64bit)"], [], ["libcublasLt.so.13()(64bit)"]]
    assert [query(cell, "recommends") for cell in cells] == recommended
    assert [opens_hipblaslt(packages[cell]) for cell in cells] == [True, False, False]
    assert ["libhipblas.so." in str(query(cell, "requires")) for cell in cells] == [1, 1, 0]
    of_cuda = [name for name in query(CU130, "requires") if "libcu" in name]
    assert of_cuda == ["libcublas.so.13()(64bit)"]
    assert [errors_of_linter(debian_with, "rpm", packages[cell]) for cell in cells] == [[], [], []]


@pytest.mark.slow
def test_debs_against_real_rocm_install_and_import(build, ltgemm, debian_with):
    packages, _ = build("deb", "--only", ROCM, "--only", f"{ROCM}-nolt")
    for cell, package in packages.items():
        assert errors_of_linter(debian_with, "deb", package) == []
        recommends = run("dpkg-deb", "--field", package, "Recommends")
        assert ("libhipblaslt" in recommends) == opens_hipblaslt(package) == (cell == ROCM)
        debs = "/work/libltgemm0_*.deb /work/python3-*.deb"
        install = f"apt-get -q update; apt-get -qy install --no-install-recommends {debs}"
        layer = ImageLayer(install, reads_work_directory=True, cache_key=str(package.absolute()))
        image = debian_with("sid", layer, package.parent.absolute())
        script = "import ltgemm; print(ltgemm.capabilities()['why_no_device'])"
        assert "hipGetDeviceCount" in inside(image, package.parent, f'python3 -c "{script}"')


@pytest.mark.slow
def test_ebuild_against_real_rocm_with_hipblaslt_on_and_off(build, ltgemm):
    packages, _ = build("ebuild", "--only", ROCM, "--only", f"{ROCM}-nolt")
    assert list(map(opens_hipblaslt, packages.values())) == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_cuda_extension_of_scikit_build_core(build, write_recipe_matrix, tmp_path, kind):
    shutil.copytree(PROJECTS / "saxpy", tmp_path / "saxpy")
    write_recipe_matrix(
        '[project]\npath = "saxpy"\ncmake = { CMAKE_SKIP_RPATH = true }\n'
        '[[build]]\ncuda = "13.0"\ntargets = "8.0;9.0a"'
    )
    packages, _ = build(kind)
    (library,) = read_artifact(packages[CU130]).libraries
    assert list(map(str, library.code.targets)) == ["sm_80", "sm_90a"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_cmake_project_with_no_python(build, write_recipe_matrix, tmp_path, kind):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/one.h").write_text("int one(void);\n")
    (tmp_path / "one.c").write_text("int one(void) { return 1; }\n")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(one C)\ninclude(GNUInstallDirs)\n"
        "add_library(one SHARED one.c)\nset_target_properties(one PROPERTIES SOVERSION 2)\n"
        "install(TARGETS one)\ninstall(FILES include/one.h TYPE INCLUDE)\n"
    )
    (tmp_path / "smoke").mkdir()
    (tmp_path / "smoke/test_one.py").write_text(PREFIX_TEST)
    write_recipe_matrix(
        "[project]\nsmoke = 'smoke'\n[[build]]\ncpu = true\n[ops.one]\nsymbol = 'one'",
        name='"one"',
        version='"1.0rc1"',
        library='"libone.so.2"',
    )
    packages, result = build(kind)
    assert read_artifact(packages[CPU]).libraries[0].soname == "libone.so.2"
    assert result.json["gate"]["passed"], result.json["gate"]
