"""What an ebuild says, as bash reads it, against what Gentoo's reviewers ask for."""

import json
import re
import shlex
import time
from xml.etree import ElementTree

import pytest
from ebuild_projects import (
    CPU_ONLY,
    ENGINE,
    EXTENSION,
    OWN_LIBRARY,
    pyproject,
    render_ebuild,
    rocm_and_cpu,
)

from gpuwheel.core.errors import InputError
from gpuwheel.distros.ebuild import gentoo
from gpuwheel.distros.ebuild.spelling import package_of
from gpuwheel.distros.trees.model import InstalledPath, InstallTree

THREE = "gfx90a gfx1030 gfx1100"
PASSES_TARGETS = "[project]\nlibraries = ['blas']\ncmake.OWN_TARGETS = '{{ targets.gfx }}'\n"
NEAR_MATCH = "scikit_build_core.setuptools.build_meta"
# It stands for `python -m gpep517 get-backend`, in a directory with a pyproject.toml.
GET_BACKEND = """
EPYTHON=backend_of; backend_of() { sed -n 's/^build-backend = "\\(.*\\)"/\\1/p' pyproject.toml; }
_distutils_backend
"""


def with_pyproject(*args, **options):
    return OWN_LIBRARY | {"pyproject.toml": pyproject("own", *args, **options)}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    matrix = PASSES_TARGETS + rocm_and_cpu()
    return render_ebuild(tmp_path_factory.mktemp("own"), "own-1.0", OWN_LIBRARY, matrix)


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    matrix = "[project]\nbuild-requires = ['einops>=0.7']\n[defaults]\ntorch = '2.9'\n"
    matrix += rocm_and_cpu() + "[[build]]\ncuda = '13.0'\ntargets = '8.0;9.0'\n"
    files = EXTENSION | {"tests/__init__.py": ""}
    return render_ebuild(tmp_path_factory.mktemp("ext"), "pytorch_ext-1.0", files, matrix)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    library = InstalledPath("lib", "libengine.so.3", "library", soname="libengine.so.3")
    cpu = InstallTree(paths=(library,), linked=("libcurl.so", "libgomp.so", "libodd.so"))
    rocm = cpu | InstallTree(linked=("libomp.so", "librocfft.so"), opened=("librccl.so.1",))
    bundled = {"third_party/z/LICENSE": "SPDX-License-Identifier: Zlib\n", "third_party/z/z.c": ""}
    directory = tmp_path_factory.mktemp("engine")
    trees = {"cpu": cpu, "rocm": rocm}
    return render_ebuild(directory, "engine-1.0", ENGINE | bundled, rocm_and_cpu(), trees=trees)


# Targets.


def test_scikit_build_core_gets_all_three_targets(own):
    exported = own.exported(USE="rocm", AMDGPU_TARGETS=THREE)
    assert "-DOWN_TARGETS=gfx90a;gfx1030;gfx1100" in shlex.split(exported["CMAKE_ARGS"])
    assert "DISTUTILS_ARGS" not in own.text


def test_stand_in_splits_targets_that_go_through_distutils_args(own):
    faulty = own.planted(
        'export CMAKE_ARGS+=" -DOWN_TARGETS=${gpu_list}"',
        'DISTUTILS_ARGS+=( -DOWN_TARGETS="${gpu_list}" )',
    )
    script = "distutils-r1_src_configure() { :; }; src_configure; _distutils_config_settings"
    settings = json.loads(faulty.bash(script, USE="rocm", AMDGPU_TARGETS=THREE))
    assert settings["cmake.args"].split(";") == ["-DOWN_TARGETS=gfx90a", "gfx1030", "gfx1100"]


def test_target_of_the_next_rocm_raises_the_version_and_one_of_none_is_a_warning(tmp_path):
    matrix = rocm_and_cpu("gfx942:xnack+;gfx950;gfx1152")
    ebuild = render_ebuild(tmp_path, "engine-1.0", ENGINE, matrix)
    asked = {"AMDGPU_TARGETS": "gfx942 gfx950 gfx1152"}
    assert ebuild.bash("get_amdgpu_flags", **asked) == "gfx942;gfx950;"
    assert "ROCm 7.0 or later, and not 6.4" in ebuild.messages("recipe-guessed")
    assert "offers gfx950 only" in ebuild.messages("recipe-guessed")
    assert "does not offer gfx1152 with" in ebuild.messages("distro-lacks")
    assert "builds gfx942:xnack+ as code for any" in ebuild.messages("distro-lacks")

    faulty = ebuild.planted("ROCM_VERSION=7.0", "ROCM_VERSION=6.4")
    assert faulty.bash("get_amdgpu_flags", **asked) == "gfx942;"
    assert "does not know" in ebuild.planted("=7.0", "=8.0").try_bash("").stderr


@pytest.mark.parametrize("glob", gentoo.facts()["amdgpu-targets"])
def test_stand_in_offers_the_targets_that_the_recipe_counts_on(own, glob):
    ebuild = own.planted("ROCM_VERSION=6.4", f"ROCM_VERSION={glob.replace('*', '9')}")
    offered = re.findall(r"gfx\w+", ebuild["ROCM_REQUIRED_USE"])
    assert sorted(offered) == sorted(gentoo.facts()["amdgpu-targets"][glob].split())


def test_real_eclasses_decide_the_targets_and_the_pythons(tmp_path):
    real = {
        "eclass/rocm.eclass": "case ${ROCM_VERSION} in\n5.*|6.*) # gfx950\n a=( gfx1152 )\n;;\n"
        "*) die;;\nesac\n",
        "eclass/python-utils-r1.eclass": "_PYTHON_ALL_IMPLS=(\npython3_14t python3_{13..16}\n)\n",
        "profiles/base/use.mask": "# Too new.\npython_targets_python3_16\n",
    }
    for name, text in real.items():
        (tmp_path / "gentoo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "gentoo" / name).write_text(text)
    matrix = rocm_and_cpu("gfx950;gfx1152")
    ebuild = render_ebuild(tmp_path, "own-1.0", OWN_LIBRARY, matrix, real=tmp_path / "gentoo")
    assert ebuild["PYTHON_COMPAT"] == "python3_13 python3_14 python3_15"
    assert "does not offer gfx950 with ROCM_VERSION=6.4" in ebuild.messages("distro-lacks")

    overlays_own = tmp_path / "overlay/eclass/python-utils-r1.eclass"
    overlays_own.parent.mkdir()
    overlays_own.write_text("_PYTHON_ALL_IMPLS=( python3_12 python3_14 )\n")
    ebuild = render_ebuild(tmp_path, "own-1.0", OWN_LIBRARY, real=tmp_path / "gentoo")
    assert ebuild["PYTHON_COMPAT"] == "python3_12 python3_14"


# The Python build.


def test_back_end_that_is_only_near_a_known_one_is_standalone(own, tmp_path):
    assert own["DISTUTILS_USE_PEP517"] == "scikit-build-core"
    assert own.bash(GET_BACKEND) == "scikit_build_core.build\n"

    ebuild = render_ebuild(tmp_path, "own-1.0", with_pyproject(NEAR_MATCH))
    assert ebuild.bash(GET_BACKEND) == f"{NEAR_MATCH}\n"
    assert "dev-python/scikit-build-core[" in ebuild["BDEPEND"]
    faulty = ebuild.planted("=standalone", "=scikit-build-core")
    assert f"pyproject.toml has {NEAR_MATCH}" in faulty.try_bash(GET_BACKEND).stderr


@pytest.mark.parametrize(
    ("files", "more", "definition"),
    [
        (with_pyproject(NEAR_MATCH), "", "CMAKE_SKIP_BUILD_RPATH"),
        (with_pyproject(NEAR_MATCH), "set(CMAKE_BUILD_RPATH $ORIGIN)", None),
        (OWN_LIBRARY, "", None),
        (ENGINE, "set(CMAKE_INSTALL_RPATH /opt/rocm/lib)", "CMAKE_SKIP_INSTALL_RPATH"),
    ],
)
def test_builders_paths_stay_out_of_the_runpath(tmp_path, files, more, definition):
    changed = files | {"CMakeLists.txt": files["CMakeLists.txt"] + more}
    text = render_ebuild(tmp_path, "own-1.0", changed).text
    assert re.findall(r"-D(\w+RPATH)=ON", text) == ([definition] if definition else [])


def test_config_settings_reach_the_back_end_whole(tmp_path):
    settings = """config-settings = { "cmake.define.T" = "{{ targets.gfx }}", note = "$a 'b'" }"""
    matrix = f"[project]\n{settings}\n{rocm_and_cpu()}"
    ebuild = render_ebuild(tmp_path, "own-1.0", OWN_LIBRARY, matrix)
    script = "distutils-r1_src_configure() { :; }; src_configure; _distutils_config_settings"
    passed = json.loads(ebuild.bash(script, USE="rocm", AMDGPU_TARGETS=THREE))
    assert passed == {"cmake.define.T": "gfx90a;gfx1030;gfx1100", "note": "$a 'b'"}


def test_extension_names_pytorch_for_one_python_and_with_its_own_flags(extension):
    one_python = extension["PYTHON_SINGLE_USEDEP"]
    assert one_python.startswith("python_single_target_python3_12(-)?,")
    assert f"sci-ml/pytorch[{one_python},cuda(-)?,rocm(-)?]" in extension["RDEPEND"].split()
    assert f"sci-ml/pytorch[{extension['ROCM_USEDEP']}]" in extension["RDEPEND"].split()
    assert f"sci-ml/pytorch[{one_python}]" in extension["BDEPEND"].split()
    assert ">=dev-python/einops-0.7[python_targets_python3_13(-)]" in extension["BDEPEND"].split()
    assert "%" not in extension["DEPEND"] + extension["BDEPEND"]


def test_extension_has_its_target_variables_before_setup_py_runs(extension):
    rocm = extension.exported(USE="rocm", AMDGPU_TARGETS=THREE)
    assert (rocm["PYTORCH_ROCM_ARCH"], rocm["FORCE_CUDA"]) == ("gfx90a;gfx1030;gfx1100", "1")
    assert "CXX" not in rocm, "PyTorch's own compiler must build the host's code"
    cuda = {"USE": "cuda", "CUDAHOSTCXX": "g++"}
    assert extension.exported(**cuda)["TORCH_CUDA_ARCH_LIST"] == "8.0;9.0"
    assert extension.exported(**cuda, TORCH_CUDA_ARCH_LIST="8.6")["TORCH_CUDA_ARCH_LIST"] == "8.6"
    assert "FORCE_CUDA" not in extension.exported()


def test_tests_that_setup_py_takes_for_a_package_are_not_installed(extension, tmp_path):
    script = """
    distutils-r1_python_compile() {
        mkdir -p "$BUILD_DIR/install$(python_get_sitedir)"/{ext,tests}
    }
    %s; distutils-r1_python_install
    """
    places = {"BUILD_DIR": str(tmp_path), "D": str(tmp_path / "image"), "EPYTHON": "python3"}
    refused = extension.try_bash(script % "distutils-r1_python_compile", **places)
    assert "tests does not belong" in refused.stderr
    extension.bash(script % "python_compile", **places)
    assert [path.name for path in tmp_path.glob("image/usr/lib/*/site-packages/*")] == ["ext"]


def test_bounds_markers_and_pythons_come_from_the_project(tmp_path):
    more = """requires-python = ">=3.13"
        dependencies = ["numpy>=1.26,<3,!=2.1", "old<=4; python_version < '3.14'",
            "older; python_version < '3.12'", "windows; os_name == 'nt'"]"""
    ebuild = render_ebuild(tmp_path, "own-1.0", with_pyproject(more=more))
    assert ebuild["PYTHON_COMPAT"] == "python3_13 python3_14"
    usedep = ebuild["PYTHON_USEDEP"]
    assert ebuild["RDEPEND"] == (
        f">=dev-python/numpy-1.26[{usedep}] <dev-python/numpy-3[{usedep}] !~dev-python/numpy-2.1 "
        "python_targets_python3_13? ( <=dev-python/old-4-r9999[python_targets_python3_13(-)] )"
    )
    with pytest.raises(InputError, match=r"requires Python <3\.11, and Gentoo has 3\.12"):
        render_ebuild(tmp_path, "own-1.0", with_pyproject(more='requires-python = "<3.11"'))


@pytest.mark.parametrize(
    ("atom", "package"),
    [
        (">=sci-libs/hipBLAS-${ROCM_VERSION}:=[a]", "sci-libs/hipBLAS"),
        ("~dev-python/py3-x-1.0_rc1-r2", "dev-python/py3-x"),
        ("media-libs/libsdl2:0=", "media-libs/libsdl2"),
        ("|| ( a/b c/d )", ""),
    ],
)
def test_package_of_an_atom(atom, package):
    assert package_of(atom) == package


# Dependencies and metadata.


def test_rocm_is_bounded_and_its_kernels_are_for_the_users_targets(own):
    assert own["RDEPEND"] == (
        "rocm? ( >=dev-util/hip-6.4:= >=sci-libs/hipBLAS-6.4:= "
        f">=sci-libs/rocBLAS-6.4:=[{own['ROCM_USEDEP']}] )"
    )


def test_project_that_does_not_use_hipblaslt_gets_no_word_of_it(own, engine):
    for ebuild in (own, engine):
        for path in ebuild.path.parent.iterdir():
            assert "blaslt" not in path.read_text().lower()


def test_install_tree_gives_dependencies_and_the_subslot(own, engine):
    assert engine["SLOT"] == "0/3"
    always, _, with_rocm = engine["RDEPEND"].partition(" rocm? ")
    assert always == "net-misc/curl"
    packages = {package_of(atom) for atom in with_rocm.split()}
    assert packages >= {"dev-libs/rccl", "llvm-runtimes/openmp", "sci-libs/rocFFT"}
    assert "links libodd, and" in engine.messages("recipe-unknown")
    assert "# No build" not in engine.text
    assert "# No build for rocm or cpu" in own.text


def test_dependency_that_a_whole_repository_lacks_is_a_warning(tmp_path):
    for name in ("dev-lang/python", "dev-python/numpy"):
        (tmp_path / "gentoo" / name).mkdir(parents=True)
    (tmp_path / "overlay/dev-python/mine").mkdir(parents=True)
    files = with_pyproject(more='dependencies = ["numpy>=2", "mine", "rare<3"]')
    ebuild = render_ebuild(tmp_path, "own-1.0", files, real=tmp_path / "gentoo")
    assert "depends on dev-python/rare, which" in ebuild.messages("distro-lacks")


def test_licence_covers_bundled_code(engine):
    assert engine["LICENSE"] == "MIT ZLIB"


def test_source_follows_the_version_and_upstream_has_an_id(extension):
    archive = "https://github.com/example/pytorch_ext/archive/refs/tags/v2.5.tar.gz"
    bumped = extension.bash('echo $SRC_URI "$S"', PV="2.5", P="ext-2.5")
    assert bumped == f"{archive} -> ext-2.5.gh.tar.gz /workdir/pytorch_ext-2.5\n"
    assert "DIST ext-1.0.gh.tar.gz " in extension.path.with_name("Manifest").read_text()
    remote = ElementTree.parse(extension.path.with_name("metadata.xml")).find("*/remote-id")
    assert (remote.get("type"), remote.text) == ("github", "example/pytorch_ext")


def test_version_that_gentoo_spells_otherwise_is_derived(tmp_path):
    source = "source = 'https://example.org/engine-{{ version }}.tar.gz'"
    cmake = ENGINE["CMakeLists.txt"].replace("VERSION 1.0 ", "")
    files = ENGINE | {"CMakeLists.txt": cmake}
    ebuild = render_ebuild(tmp_path, "engine-1.0rc1", files, recipe=source)
    assert ebuild.path.name == "engine-1.0_rc1.ebuild"
    bumped = ebuild.bash('echo $SRC_URI "$S"', PV="1.0_rc2", P="engine-1.0_rc2").split()
    assert bumped[0] == "https://example.org/engine-1.0rc2.tar.gz"
    assert bumped[-1] == "/workdir/engine-1.0rc2"


@pytest.mark.parametrize(
    ("name", "version", "top"),
    [
        ("Own-Lib", "1.0rc1", "own_lib-1.0rc1"),
        ("Own-Lib", "1.0", "Own-Lib-1.0"),
        ("own", "1.0.dev3", "own-1.0.dev3"),
    ],
)
def test_sdist_comes_through_the_pypi_eclass(tmp_path, name, version, top):
    info = (
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nSummary: Small\nLicense: MIT\n"
    )
    ebuild = render_ebuild(tmp_path, top, {"PKG-INFO": info, "setup.py": ""})
    assert ebuild["SRC_URI"].endswith(f"/{top}.tar.gz")
    assert ebuild["S"] == f"/workdir/{top}"
    assert f"DIST {top}.tar.gz " in ebuild.path.with_name("Manifest").read_text()
    assert 'type="pypi"' in ebuild.path.with_name("metadata.xml").read_text()


def test_header_keeps_its_year_until_the_next_version(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "gmtime", lambda *_: time.struct_time((2030, *[1] * 8)))
    first = render_ebuild(tmp_path, "engine-1.0", ENGINE).text
    assert first.startswith("# Copyright 1999-2030 Gentoo Authors\n# Distributed under")
    monkeypatch.setattr(time, "gmtime", lambda *_: time.struct_time((2031, *[1] * 8)))
    assert render_ebuild(tmp_path, "engine-1.0", ENGINE).text == first
    assert "1999-2031" in render_ebuild(tmp_path, "engine-1.1", ENGINE).text


def test_name_that_ends_like_a_version_is_refused(tmp_path):
    with pytest.raises(InputError, match="end of the name 'engine-2'"):
        render_ebuild(tmp_path, "engine-1.0", ENGINE, recipe="name = 'engine-2'")


# Tests.


def test_without_smoke_tests_nothing_demands_a_gpu_and_the_modules_are_imported(own, engine):
    assert "check_amdgpu" not in own.text + engine.text
    assert "src_test" not in engine.text
    assert "test" not in engine["IUSE"]
    elsewhere = {"T": str(own.path.parent)}
    own.bash("python_test", **elsewhere, PYTHONPATH=str(own.sources))
    assert "Import failed" in own.try_bash("python_test", **elsewhere).stderr


@pytest.mark.parametrize("on_cpu", [False, True])
def test_smoke_tests_demand_a_gpu_unless_they_pass_on_the_cpu(tmp_path, on_cpu):
    files = OWN_LIBRARY | {"smoke/test_own.py": "def test_own():\n    pass\n"}
    matrix = f"[project]\nsmoke = 'smoke'\n{rocm_and_cpu()}"
    recipe = f"check-on-cpu = {str(on_cpu).lower()}"
    ebuild = render_ebuild(tmp_path, "own-1.0", files, matrix, recipe=recipe)
    assert ("check_amdgpu" in ebuild.text) != on_cpu
    words = ebuild.bash("python_test", USE="rocm", EPYTHON="echo").split()
    assert words[1:6] == ["/gpuwheel_smoke.py", "--backend", "rocm", "--lt", "off"]
    assert words[-1] == "smoke"


def test_plain_project_defines_no_phase_of_its_own(tmp_path):
    assert "() {" not in render_ebuild(tmp_path, "engine-1.0", ENGINE, CPU_ONLY).text
