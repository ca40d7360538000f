"""Which builds a recipe takes its files from, and what it says when it has none to trust."""

import io
import shutil
import stat
import tarfile
import zipfile
from pathlib import Path

import pytest

from gpuwheel import distros
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import sha256_of
from gpuwheel.distros.file_lists import gathering
from gpuwheel.distros.file_lists.reporting import tree_findings
from gpuwheel.distros.merge.state import state_directory
from gpuwheel.distros.recipes import prepare_recipe
from gpuwheel.distros.system_packages import system_packages
from gpuwheel.matrix.load import load_matrix
from gpuwheel.project.snapshot import take_snapshot
from gpuwheel.wheelhouse.provenance import read_source, wheel_provenance
from gpuwheel.wheelhouse.records import BuildRecord
from handmade import foreign_wheel, library, stamp_for
from helpers import CPU, CU130, ROCM, replace_in

CPU_CELL = "[[build]]\ncpu = true\n"
ROCM_CELL = '[[build]]\nrocm = "6.4"\ntargets = "gfx942"\n'
CUDA_CELL = '[[build]]\ncuda = "13.0"\ntargets = "9.0"\n'
CMAKE = {"CMakeLists.txt": "project(demo VERSION 1.2.3)\nadd_library(demo a.c)\n"}
PYPROJECT = '[project]\nname = "demo"\nversion = "1.2.3"\n'
LINK = None
INSTALLED = {
    "bin/demo-cli": b"#!/bin/sh\n",
    "include/demo.h": b"",
    "lib/libdemo.so": LINK,
    "lib/libdemo.so.1": LINK,
    "lib/libdemo.so.1.2.3": library(soname="libdemo.so.1", needed=["libgomp.so.1"]),
}


def write_tar(path, files, top=""):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(top + name)
            if content is LINK:
                entry.type = tarfile.SYMTYPE
            entry.size = len(content or b"")
            tar.addfile(entry, io.BytesIO(content or b""))
    return path


class Packager:
    """A project, its matrix and its wheelhouse, in the current directory."""

    def __init__(self, write_recipe_matrix):
        self._write_matrix = write_recipe_matrix

    def start(self, files, body=CPU_CELL, project="", **keys):
        for name, text in files.items():
            Path("project", name).parent.mkdir(parents=True, exist_ok=True)
            Path("project", name).write_text(text)
        self.path = self._write_matrix(f'[project]\npath = "project"\n{project}\n{body}', **keys)

    def add_archive(self, files=INSTALLED, cell=CPU, top="demo-1.2.3"):
        directory = Path("wheelhouse", cell)
        directory.mkdir(parents=True, exist_ok=True)
        path = directory / f"{top}+cpu-linux_x86_64.tar.gz"
        self._record(write_tar(path, {"gpuwheel.json": b"{}"} | files, f"{top}/"), cell, "archive")
        return path

    def add_wheel(self, files, cell=CPU, name="demo-1.2.3+cpu", metadata="", into=None, **record):
        directory = Path("wheelhouse", into or cell)
        path = foreign_wheel(directory, f"{name}-py3-none-any", files, metadata=metadata)
        self._record(path, cell, "bundle" if into else "wheel", **record)

    def _record(self, path, cell_id, kind, **changes):
        (cell,) = load_matrix(self.path).select([cell_id])
        project = Path("project").resolve()
        shutil.rmtree("copy", ignore_errors=True)
        snapshot = take_snapshot(project, Path("copy").resolve(), [])
        source = read_source(snapshot, project, self.path, Path("wheelhouse"), history={})
        stamp = stamp_for(cell, provenance=wheel_provenance(cell, source, None))
        fields = {"file": path.name, "sha256": sha256_of(path), "size": 1, "engine": "local"}
        fields |= {"kind": kind, "source_files": source.files}
        BuildRecord(**stamp.as_json() | fields | changes).write(path.with_name("build.json"))

    def recipe(self):
        matrix = load_matrix(self.path)
        rpm = distros.get("rpm")
        return prepare_recipe(matrix, rpm, Path("out"), release=None, wheelhouse=Path("wheelhouse"))

    def store(self, recipe):
        state = state_directory("rpm", Path("out"), "demo")
        state.mkdir(parents=True, exist_ok=True)
        for name, content in gathering.tree_files(recipe).items():
            (state / name).write_bytes(content)


@pytest.fixture
def packager(write_recipe_matrix):
    return Packager(write_recipe_matrix)


def names(tree, *roles):
    return [path.name for path in (tree.of(*roles) if roles else tree.paths)]


def said(recipe):
    return "\n".join(f"{each.code}: {each.message}" for each in tree_findings(recipe.package))


def test_with_no_build_a_cmake_project_is_provisional_and_says_how_to_learn_more(packager):
    packager.start(CMAKE)
    with packager.recipe() as recipe:
        assert (recipe.package.shape, recipe.package.sonames) == ("cmake", ())
        assert recipe.package.trees.is_provisional
        assert "No build for cpu" in recipe.package.trees.caveats[0]
        assert said(recipe).startswith("recipe-provisional: ")
        assert "--build" in said(recipe)
        assert gathering.tree_files(recipe) == {}


def test_an_archive_gives_the_files_and_a_clean_checkout_has_the_same(packager):
    packager.start(CMAKE)
    packager.add_archive(INSTALLED | {"lib/libgomp.so.1": library(soname="libgomp.so.1")})
    with packager.recipe() as built:
        trees = built.package.trees
        assert (built.package.sonames, built.package.headers) == (("libdemo.so.1",), ["demo.h"])
        assert names(trees["cpu"]) == [
            "demo-cli",
            "demo.h",
            "libdemo.so",
            "libdemo.so.1",
            "libdemo.so.1.*",
        ]
        assert trees["cpu"].linked == ("libgomp.so",)
        assert (said(built), trees.caveats) == ("", [])
        packager.store(built)

    shutil.rmtree("wheelhouse")
    with packager.recipe() as clean:
        assert clean.package.trees == trees
        assert gathering.tree_files(clean) == gathering.tree_files(built)
        assert said(clean) == ""


def test_a_wheel_is_read_without_what_was_added_to_it(packager):
    setup = "from setuptools import setup\nsetup(name='demo', version='1.2.3', **computed())\n"
    packager.start(
        {"setup.py": setup}, f'[wheel]\nname = "demo-cu13"\nrequires = ["mine"]\n{CUDA_CELL}'
    )
    needed = ["libgomp-a34b3233.so.1.0.0", "libcusparse.so.12"]
    files = {
        "other/__init__.py": b"load('libcublasLt.so.13')\n",
        "other/libother_cuda130.so": library(needed=needed),
        "demo_cu13.libs/libgomp-a34b3233.so.1.0.0": library(needed=["libz.so.1"]),
        "demo_cu13-1.2.3.dist-info/entry_points.txt": b"[console_scripts]\nRun-It = other:main\n",
        "demo_cu13-1.2.3.data/data/share/man/man1/run.1": b"",
    }
    requires = ["numpy>=2", "nvidia-cublas>=13", "mine", 'pytest; extra == "test"']
    metadata = "".join(f"Requires-Dist: {text}\n" for text in requires)
    packager.add_wheel(files, CU130, "demo_cu13-1.2.3", metadata)
    with packager.recipe() as recipe:
        package = recipe.package
        tree = package.trees["cuda"]
        assert names(tree) == ["Run-It", "man1/run.1*", "other"]
        assert (package.modules, package.sonames) == (["other"], ())
        assert [str(each) for each in package.dependencies] == ["numpy>=2"]
        assert (tree.linked, tree.opened) == (
            ("libcusparse.so", "libgomp.so"),
            ("libcublasLt.so.13",),
        )
        assert package.toolkit_libraries("cuda") == ["blas", "sparse"]


def test_the_default_of_libraries_lasts_until_a_build_shows_no_use_of_it(packager):
    packager.start(CMAKE, ROCM_CELL)
    with packager.recipe() as recipe:
        assert recipe.package.toolkit_libraries("rocm") == ["blas"]
    packager.add_archive(cell=ROCM)
    with packager.recipe() as recipe:
        assert recipe.package.toolkit_libraries("rocm") == []


def test_a_bundle_gives_each_cell_only_its_own_libraries(packager):
    packager.start({"pyproject.toml": PYPROJECT}, CPU_CELL + CUDA_CELL)
    libraries = {CPU: "demo/libcpu.so", CU130: "demo/libgpu.so"}
    files = {"demo/__init__.py": b""} | dict.fromkeys(libraries.values(), library())
    members = {cell: {"sha256": "0" * 64, "libraries": [name]} for cell, name in libraries.items()}
    packager.add_wheel(files, into="linux-x86_64-bundle", members=members)
    with packager.recipe() as recipe:
        own = recipe.package.trees.own
        assert own["cpu"].python_libraries == ("demo/libcpu.so",)
        assert own["cuda"].python_libraries == ("demo/libgpu.so",)
        assert recipe.package.trees.common.modules == ("demo",)


def test_files_may_differ_by_back_end_and_by_the_hipblaslt_switch(packager):
    cells = f'{ROCM_CELL}hipblaslt = ["on", "off"]\n{CUDA_CELL}{CPU_CELL}'
    packager.start(CMAKE, cells, 'cmake = { LT = "{{ lt }}" }')
    hip = {"lib/libdemo-hip.so": library(needed=["libhipsparse.so.1"])}
    packager.add_archive()
    packager.add_archive(INSTALLED | hip | {"bin/tune": b""}, ROCM)
    with packager.recipe() as recipe:
        assert "for rocm-nolt is a guess, since only the other side" in said(recipe)

    packager.add_archive(INSTALLED | hip, f"{ROCM}-nolt")
    with packager.recipe() as recipe:
        trees = recipe.package.trees
        assert trees.common == trees["cpu"] - trees.own["cpu"]
        assert names(trees.own["rocm"]) == ["libdemo-hip.so"]
        assert (names(trees.with_lt), names(trees.without_lt)) == (["tune"], [])
        assert trees.unbuilt == ("cuda",)
        assert "sparse" in recipe.package.toolkit_libraries("rocm")
        assert said(recipe).startswith("recipe-provisional: No build for cuda has")


def test_a_version_bump_keeps_the_lists_and_calls_them_a_guess(packager):
    packager.start(CMAKE)
    packager.add_archive(INSTALLED | {"lib/libabi.so.1.2": library(soname="libabi.so.1.2")})
    with packager.recipe() as old:
        before = names(old.package.trees["cpu"])
        packager.store(old)

    replace_in(Path("project/CMakeLists.txt"), "1.2.3", "1.3.0")
    for stale in ("out", "wheelhouse"):
        Path(stale).rename("aside")
        with packager.recipe() as new:
            assert names(new.package.trees["cpu"]) == before
            assert new.package.sonames == ("libabi.so.1.3", "libdemo.so.1")
            assert "file-list-unchecked: The list of files for cpu is a guess" in said(new)
            assert "version 1.2.3" in new.package.trees.caveats[0]
        Path("aside").rename(stale)

    packager.add_archive({"bin/new": b""}, top="demo-1.3.0")
    with packager.recipe() as rebuilt:
        assert (names(rebuilt.package.trees["cpu"]), said(rebuilt)) == (["new"], "")


@pytest.mark.parametrize(
    ("file", "old", "new", "doubt"),
    [
        ("project/CMakeLists.txt", "a.c", "b.c", "other build files"),
        ("gpuwheel.toml", "[project]\n", "[project]\ncmake = { TOOLS = true }\n", "other settings"),
        ("gpuwheel.toml", "[recipe]\n", "[recipe]\ncmake = { TOOLS = true }\n", "[recipe.cmake]"),
    ],
)
def test_a_build_of_something_slightly_different_is_a_guess(packager, file, old, new, doubt):
    packager.start(CMAKE)
    packager.add_archive()
    replace_in(Path(file), old, new)
    with packager.recipe() as recipe:
        assert doubt in said(recipe)
        caveats = recipe.package.trees.caveats
        packager.store(recipe)
    shutil.rmtree("wheelhouse")
    with packager.recipe() as clean:
        assert clean.package.trees.caveats == caveats != []


@pytest.mark.parametrize(
    "reason",
    ["it is of other", "has changed", "cannot be read", "BUILD_SHARED_LIBS", "no build of it"],
)
def test_a_build_of_something_else_is_not_used(packager, reason):
    packager.start(CMAKE)
    match reason:
        case "it is of other":
            packager.add_archive(top="other-1.2.3")
            replace_in(Path("project/CMakeLists.txt"), "a.c", "b.c")
        case "has changed":
            packager.add_archive().write_bytes(b"")
        case "cannot be read":
            packager.add_archive().with_name("build.json").write_text("{")
        case "BUILD_SHARED_LIBS":
            packager.add_archive({"lib/libdemo.a": b"!<arch>\n"})
        case "no build of it":
            packager.add_wheel({"demo.py": b""})
    with packager.recipe() as recipe:
        assert recipe.package.trees.is_provisional
        assert reason in said(recipe)


def test_typed_keys_win_and_a_build_that_disagrees_is_reported(packager):
    packager.start(CMAKE, library='"libdemo.so.1"', headers='["demo.h", "gone.h"]')
    with packager.recipe() as recipe:
        assert not recipe.package.trees.is_provisional
        assert recipe.package.provisional().trees.is_provisional
        assert "comes from the keys" in said(recipe)

    packager.add_archive(INSTALLED | {"lib/libpart.so.0": library(soname="libpart.so.0")})
    with packager.recipe() as recipe:
        tree = recipe.package.trees["cpu"]
        assert tree.sonames == ("libdemo.so.1",)
        assert names(tree, "private-library", "program") == ["libpart.so.0", "demo-cli"]
        assert names(tree, "header") == ["demo.h", "gone.h"]
        assert "`library` lacks libpart.so.0" in said(recipe)
        assert "`headers` names gone.h" in said(recipe)


def root_of(libdir, site_packages, documents):
    """What a distro's packages of one build hold."""
    files = {
        f"usr/{name}".replace("/lib/", f"/{libdir}/"): data for name, data in INSTALLED.items()
    }
    return files | {
        f"usr/{site_packages}/demo/__init__.py": b"",
        f"usr/{site_packages}/demo/__pycache__/__init__.pyc": b"",
        f"usr/{site_packages}/demo-1.2.3.dist-info/METADATA": b"Requires-Dist: numpy\n",
        "usr/lib/.build-id/ab/cd": LINK,
        "usr/bin/demo-test": b"",
        "usr/share/demo-test/test_it.py": b"",
        f"usr/share/doc/{documents}/README.md.gz": b"",
        f"usr/share/licenses/{documents}/LICENSE": b"",
    }


def test_every_distros_packages_give_one_tree_which_outranks_the_wheelhouses(packager):
    packager.start(CMAKE | {"test_it.py": ""}, project='smoke = "test_it.py"')
    packager.add_archive({"bin/only-upstream": b""})
    fedora = root_of("lib64", "lib64/python3.14/site-packages", "demo")
    debian = root_of("lib/x86_64-linux-gnu", "lib/python3/dist-packages", "libdemo1")
    with zipfile.ZipFile("demo-1.2.3.image.zip", "w") as image:
        for name, data in root_of("lib64", "lib/python3.13/site-packages", "demo-1.2.3").items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFLNK if data is LINK else stat.S_IFREG) << 16
            image.writestr(entry, data or b"")
    builds = [
        write_tar(Path("demo-1.2.3-1.x86_64.rpm"), fedora),
        write_tar(Path("libdemo1_1.2.3-1_amd64.deb"), debian),
        Path("demo-1.2.3.image.zip"),
    ]
    with packager.recipe() as recipe:
        cell = recipe.package.default_cell
        assert gathering.needs_first_pass(recipe, cell)
        read = [gathering.with_tree_of_packages(recipe, cell, [path]) for path in builds]
        assert [gathering.tree_files(each) for each in read] == [gathering.tree_files(read[0])] * 3
        tree = read[0].package.trees["cpu"]
        assert names(tree) == [
            "demo-cli",
            "demo.h",
            "libdemo.so",
            "libdemo.so.1",
            "libdemo.so.1.*",
            "demo",
        ]
        assert tree.requirements == ("numpy",)
        packager.store(read[0])

        empty = write_tar(Path("demo-1.2.3-1.x86_64.rpm"), {"usr/share/doc/demo/README": b""})
        with pytest.raises(InputError, match="installs no file"):
            gathering.with_tree_of_packages(recipe, cell, [empty])

    with packager.recipe() as again:
        assert again.package.trees["cpu"] == tree
        assert not gathering.needs_first_pass(again, cell)
    replace_in(packager.path, "[project]\n", "[project]\ncmake = { TOOLS = true }\n")
    with packager.recipe() as changed:
        assert gathering.needs_first_pass(changed, cell)


@pytest.mark.parametrize(
    ("destination", "place"), [("lib", "fixed-lib"), ("${CMAKE_INSTALL_LIBDIR}", "lib")]
)
def test_a_project_that_spells_out_lib_is_known_to_ignore_the_distros_directory(
    packager, destination, place
):
    install = f"install(TARGETS demo LIBRARY DESTINATION {destination})\n"
    packager.start({"CMakeLists.txt": CMAKE["CMakeLists.txt"] + install})
    packager.add_archive()
    with packager.recipe() as recipe:
        assert {path.place for path in recipe.package.trees["cpu"].of("library")} == {place}
        assert ("ignores CMAKE_INSTALL_LIBDIR" in said(recipe)) == (place == "fixed-lib")


def test_files_that_a_reviewer_would_object_to_are_reported(packager):
    packager.start(CMAKE)
    packager.add_archive({"bin/libplug.so": library(), "lib/libx.so": library(soname="libx.so")})
    with packager.recipe() as recipe:
        assert "file-misplaced: The project installs /usr/bin/libplug.so." in said(recipe)
        assert "lib/libx.so. A library there needs a soname with a version" in said(recipe)


# With no build.

SCRIPTS = '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'
SCIKIT = '[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"\n'


@pytest.mark.parametrize(
    ("pyproject", "project", "keys", "shape"),
    [
        ("[tool.ruff]\n", "", {}, "cmake"),
        (SCRIPTS + PYPROJECT, "", {}, "cmake"),
        (SCRIPTS + PYPROJECT, 'before-build = "cmake -B b"', {}, "python"),
        (SCRIPTS + PYPROJECT, 'artifact = "wheel"', {}, "python"),
        (SCIKIT + PYPROJECT, "", {}, "python"),
        (SCIKIT + PYPROJECT, 'artifact = "archive"', {}, "cmake"),
        (SCIKIT + PYPROJECT, "", {"library": '"libdemo.so.1"'}, "cmake-and-python"),
    ],
)
def test_the_shape(packager, pyproject, project, keys, shape):
    packager.start(CMAKE | {"pyproject.toml": pyproject}, project=project, **keys)
    with packager.recipe() as recipe:
        assert recipe.package.shape == shape
        is_guessed = pyproject.startswith(SCRIPTS) and not project
        assert ("recipe-guessed" in said(recipe)) == is_guessed


def test_ordinary_libraries_that_the_build_needs_get_the_distros_names(packager):
    script = """
find_package(Threads REQUIRED)
find_package(CURL REQUIRED)
find_package(Obscure REQUIRED)
find_package(PNG)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PACK REQUIRED IMPORTED_TARGET libzstd>=1.4)
option(WITH_TBB "" OFF)
if(WITH_TBB)
  find_package(TBB REQUIRED)
endif()
"""
    packager.start(
        {"CMakeLists.txt": CMAKE["CMakeLists.txt"] + script}, project='conda = ["fmt>=10"]'
    )
    packager.add_archive({"lib/libx.so": library(needed=["libz.so.1", "libgomp.so.1"])})
    replace_in(
        packager.path, "[recipe.deb]\n", '[recipe.deb]\nnames = { "system:obscure" = "mine" }\n'
    )
    with packager.recipe() as recipe:
        fedora = system_packages(recipe.package, "rpm")
        assert fedora.libraries == ["fmt-devel", "libcurl-devel", "libzstd-devel", "zlib-devel"]
        assert fedora.programs == ["pkgconf-pkg-config"]
        assert "The build needs Obscure, for which" in fedora.findings()[0].message
        debian = system_packages(recipe.package, "deb")
        assert "mine" in debian.to_build
        assert debian.findings() == []


def test_libraries_linked_by_name_and_amds_cmake_modules_are_build_dependencies(packager):
    text = """
project(demo VERSION 1.2.3)
find_package(ROCM 0.8 REQUIRED)
link_libraries(numa pthread fmt own)
add_executable(demo a.c)
"""
    packager.start({"CMakeLists.txt": text, "third_party/fmt/format.h": ""}, ROCM_CELL)
    with packager.recipe() as recipe:
        debian = system_packages(recipe.package, "deb")
        assert (debian.to_build, debian.unknown) == (["rocm-cmake", "libnuma-dev"], [])


def test_a_setup_script_alone_shows_pytorch_and_what_else_the_build_needs(packager):
    setup = """
import numpy
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
extension = CUDAExtension("fast_ops._C", ["ops.cu"])
setup(name="demo", version="1.0", install_requires=["scipy"], ext_modules=[extension])
"""
    files = {"setup.py": setup, "ops.cu": "#include <cufft.h>\n#include <cub/cub.cuh>\n"}
    files |= {"fast_ops/__init__.py": "", "tests/__init__.py": ""}
    packager.start(CMAKE | files, ROCM_CELL)
    with packager.recipe() as recipe:
        package = recipe.package
        assert (package.shape, package.uses_pytorch, package.uses_cmake) == ("python", True, False)
        assert {each.name for each in package.build_requires} == {"setuptools", "numpy", "torch"}
        assert [each.name for each in package.dependencies] == ["scipy", "torch"]
        assert "PYTORCH_ROCM_ARCH" in [each.name for each in package.backends["rocm"].settings]
        assert package.toolkit_libraries("rocm") == [
            "blas",
            "cub",
            "fft",
            "rand",
            "solver",
            "sparse",
        ]
        assert "The modules are taken to be fast_ops." in said(recipe)


@pytest.mark.parametrize(
    ("more", "needs"),
    [('dependencies = ["torch>=2"]', True), ('optional-dependencies.ml = ["torch"]', False)],
)
def test_needing_pytorch_to_run_is_not_building_against_it(packager, more, needs):
    packager.start({"pyproject.toml": f"{PYPROJECT}{more}\n"})
    with packager.recipe() as recipe:
        assert (recipe.package.uses_pytorch, recipe.package.needs_pytorch) == (False, needs)


@pytest.mark.parametrize(
    ("more", "files", "modules"),
    [
        ("", ["src/Demo/__init__.py", "helpers/__init__.py"], ["Demo"]),
        ("", ["demo.py"], ["demo"]),
        ("", ["python/kit/__init__.py", "examples/__init__.py"], ["kit"]),
        ('[tool.scikit-build]\nwheel.packages = ["py/one", "py/two"]', [], ["one", "two"]),
        ('[tool.setuptools]\npackages = ["one", "one.sub"]', [], ["one"]),
        ('[tool.setuptools.packages.find]\nwhere = ["src"]', ["src/kit/__init__.py"], ["kit"]),
        ("", [], ["demo"]),
    ],
)
def test_modules_are_guessed_from_the_source_tree(packager, more, files, modules):
    packager.start({"pyproject.toml": PYPROJECT + more} | dict.fromkeys(files, ""))
    with packager.recipe() as recipe:
        assert recipe.package.modules == modules
