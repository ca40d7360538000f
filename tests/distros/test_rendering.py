"""What `gpuwheel recipe` writes for each of the three distros, and what it refuses."""

import http.server
import json
import tarfile
import threading
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gpuwheel import distros
from helpers import ROOT, replace_in, run

KINDS = ("rpm", "ebuild", "deb")
SUMMARY = "100% $(touch x) `id` \"a\" 'b' ${c} %{name} <&> \\"
HOSTILE = SUMMARY + "\n\n%files\n\n%if 0\n\n# no comment\n\n. end\\"
SPEC = "recipes/rpm/ltgemm.spec"
EBUILD = "recipes/ebuild/sci-libs/ltgemm/ltgemm-0.1.0.ebuild"


def rpmspec(*args):
    stand_ins = ROOT / "src/gpuwheel/distros/rpm/stand_ins/macros"
    return run(
        "rpmspec", f"--load={stand_ins}", *args, SPEC, env={"PATH": "/usr/bin", "LANG": "C.UTF-8"}
    )


def words(text):
    return text.replace("\N{NO-BREAK SPACE}", "").split()


@pytest.mark.parametrize("kind", KINDS)
def test_check_sees_a_change_to_the_matrix(gpuwheel, ltgemm, kind):
    assert gpuwheel("recipe", kind, "--check").status == 1
    assert gpuwheel("recipe", kind).status == gpuwheel("recipe", kind, "--check").status == 0
    replace_in(ltgemm, "10.0;12.0", "10.0;10.3;12.0")
    assert gpuwheel("recipe", kind, "--check", "--json").codes("error") == {"file-outdated"}


@pytest.mark.system
@pytest.mark.parametrize(
    ("switches", "builds_with", "recommends", "defines"),
    [
        ([], "hipblaslt-devel", "libhipblaslt.so", "-DLTGEMM_LT=on"),
        (["--without=hipblaslt"], "hipblas-devel", "", "-DLTGEMM_LT=off"),
        (
            ["--without=distro_gpus"],
            "rocm-rpm-macros",
            "libhipblaslt.so",
            '-DLTGEMM_TARGETS="gfx906;gfx908;gfx90a;gfx942;gfx950;gfx1030;gfx1100;gfx1201"',
        ),
        (
            ["--with=cuda", "-Dcuda_archs 89"],
            "cuda-toolkit",
            "libcublasLt.so",
            '-DLTGEMM_TARGETS="89"',
        ),
        (["--without=rocm"], "cmake", "", "-DLTGEMM_BACKEND=cpu"),
    ],
)
def test_specs_switches(gpuwheel, ltgemm, switches, builds_with, recommends, defines):
    gpuwheel("recipe", "rpm")
    needed = rpmspec(*switches, "-q", "--buildrequires").split()
    assert (builds_with in needed, "hipblaslt-devel" in needed) == (True, "hip" in recommends)
    assert rpmspec(*switches, "-q", "--qf=[%{recommends}]").partition("(")[0] == recommends
    assert defines in rpmspec(*switches, "--parse").split()


@pytest.mark.parametrize("kind", ["rpm", "ebuild", "deb"])
@pytest.mark.parametrize(
    ("env", "cmake", "expected"),
    [
        ("CXX = 'hipcc'", "", True),
        ("", "set(CMAKE_CXX_COMPILER ${ROCM_PATH}/bin/hipcc)", True),
        ("", "message(STATUS not-hipcc)", False),
    ],
)
def test_hipcc_is_told_the_targets(gpuwheel, write_recipe_matrix, kind, env, cmake, expected):
    Path("CMakeLists.txt").write_text(f"{cmake}\nproject(one VERSION 1.0)\n")
    write_recipe_matrix(f"[project.env]\n{env}\n[[build]]\nrocm = '6.4'\ntargets = 'gfx90a'")
    files = gpuwheel("recipe", kind, "--json").json["files"]
    assert any(b"HCC_AMDGPU_TARGET" in Path(name).read_bytes() for name in files) == expected


@pytest.mark.parametrize(
    ("env", "helpers"),
    [("", ["rocm_use_clang"]), ("CXX = 'hipcc'", ["rocm_use_hipcc"]), ("CXX = 'g++-14'", [])],
)
def test_ebuild_keeps_the_matrixs_compiler(gpuwheel, write_recipe_matrix, env, helpers):
    Path("CMakeLists.txt").write_text("project(one VERSION 1.0)\n")
    write_recipe_matrix(f"[project.env]\n{env}\n[[build]]\nrocm = '6.4'\ntargets = 'gfx90a'")
    ebuild = Path(gpuwheel("recipe", "ebuild", "--json").json["files"][0])
    assert [word for word in ebuild.read_text().split() if "rocm_use_" in word] == helpers


@pytest.mark.system
def test_description_stays_text(gpuwheel, ltgemm, tmp_path):
    replace_in(
        ltgemm,
        "[recipe]",
        f"[recipe]\nsummary = {json.dumps(SUMMARY)}\ndescription = {json.dumps(HOSTILE)}",
    )
    assert [gpuwheel("recipe", kind).status for kind in KINDS] == [0, 0, 0]

    assert words(rpmspec("-q", "--srpm", "--qf=%{summary} %{description}")) == words(
        f"{SUMMARY} {HOSTILE}"
    )
    assert run("bash", "-c", f'inherit() {{ :; }}; . {EBUILD}; printf %s "$DESCRIPTION"') == SUMMARY
    metadata = ElementTree.parse(Path(EBUILD).with_name("metadata.xml"))
    assert words(metadata.find("longdescription").text) == words(HOSTILE)
    control = run("dpkg-gencontrol", "-plibltgemm0", "-O", "-P.", cwd="recipes/deb").partition(
        "Description:"
    )[2]
    assert [w for w in words(control) if w != "."][:-6] == [
        w for w in words(f"{SUMMARY} (library) {HOSTILE}") if w != "."
    ]
    assert not list(tmp_path.rglob("x"))


@pytest.mark.parametrize("name", ["pytest.ini", ".pytest.ini"])
def test_rpms_tests_are_installed_with_pytests_settings(gpuwheel, ltgemm, name):
    Path("kernels", name).write_text("[pytest]\nfilterwarnings = error\n")
    assert gpuwheel("recipe", "rpm").status == 0
    assert f"cp -pr --parents smoke {name} " in Path(SPEC).read_text()


def test_project_overrides_blocks_and_names(gpuwheel, ltgemm):
    own = """[recipe.rpm]
    names = { hipblaslt = "my-lt-devel", "python:pytest" = [] }
    blocks = { check = "{{ super() }}echo {{ p.name }}", release = "Release: 7" }"""
    replace_in(ltgemm, "[recipe.rpm]", own)
    assert gpuwheel("recipe", "rpm").status == 0
    spec = Path(SPEC).read_text()
    assert all(text in spec for text in ("--cpu\necho ltgemm\n", "Release: 7\n", " my-lt-devel\n"))
    assert "pytest" not in spec
    replace_in(ltgemm, "release =", "relase =")
    assert "Did you mean 'release'?" in gpuwheel("recipe", "rpm").err


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("{{ targets.cmake }}", "{{ targets.cmake | replace(';', ',') }}", "reworks the targets"),
        ("{{ backend }}", "{{ label }}", "holds the toolkit's version"),
        ("[recipe]", "[recipe]\nlicense = 'Mine'", "SPDX"),
        ("[recipe]", "[recipe]\nversion = 'one'", "Invalid version"),
        ("[recipe]", "[recipe]\nsource = 'https://a.invalid/$(id).tar.gz'", "not a plain URL"),
        ("[recipe]", "[recipe]\npatches = 'absent.patch'", "patch is missing"),
        ("[recipe]", "[recipe]\ncells = { os = 'windows' }", "no Linux cell"),
        ("libltgemm.so.0", "ltgemm", "soname"),
        ("maintainer =", "# ", "must name its maintainer"),
    ],
)
def test_what_a_recipe_cannot_hold_is_refused(gpuwheel, ltgemm, old, new, says):
    replace_in(ltgemm, old, new)
    result = gpuwheel("recipe", "deb")
    assert (result.status, says in result.err) == (2, True), result.text
    assert not Path("recipes").exists()


@pytest.mark.parametrize(
    ("kind", "installable", "others"),
    [
        (
            "rpm",
            "a-1-1.x86_64.rpm python3-a-1-1.noarch.rpm",
            "a-1-1.src.rpm a-debuginfo-1-1.x86_64.rpm a-debugsource-1-1.x86_64.rpm",
        ),
        ("deb", "liba0_1-1_amd64.deb", "liba0-dbgsym_1-1_amd64.deb a_1-1.dsc a_1-1_amd64.changes"),
        ("ebuild", "a-1.image.zip", ""),
    ],
)
def test_which_files_of_a_build_are_installed(kind, installable, others):
    names = f"{installable} {others}".split()
    distro = distros.get(kind)
    assert [name for name in names if distro.is_installable(Path(name))] == installable.split()


def test_new_version_keeps_the_packagers_history(gpuwheel, ltgemm):
    for kind in ("ebuild", "deb"):
        gpuwheel("recipe", kind)
    changelog = Path("recipes/deb/debian/changelog")
    replace_in(changelog, "Initial packaging", "My own words")
    replace_in(Path("kernels/pyproject.toml"), '"0.1.0"', '"0.2rc1"')
    for kind in ("ebuild", "deb"):
        gpuwheel("recipe", kind)
    assert changelog.read_text().startswith("ltgemm (0.2~rc1-1) ")
    assert "My own words" in changelog.read_text()
    listed = [
        line.split()[1] for line in Path(EBUILD).with_name("Manifest").read_text().splitlines()
    ]
    assert listed == ["ltgemm-0.1.0.tar.xz", "ltgemm-0.2_rc1.tar.xz"]


def test_recipes_inside_the_project_stay_out_of_its_archive(
    gpuwheel, write_recipe_matrix, tmp_path
):
    (tmp_path / "setup.py").touch()
    write_recipe_matrix("[[build]]\ncpu = true", name='"tiny"', version='"1"')
    assert [gpuwheel("recipe", kind).status for kind in KINDS] == [0, 0, 0]
    assert gpuwheel("recipe", "ebuild", "--check").status == 0


def test_published_release_is_what_the_manifest_hashes(gpuwheel, ltgemm, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_CACHE", str(tmp_path / "cache"))
    release = tmp_path / "v0.1.0.tar.gz"
    with tarfile.open(release, "w:gz") as archive:
        archive.add("kernels", "ltgemm-main")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        replace_in(ltgemm, "[recipe]", f"[recipe]\nsource = '{url}/v{{{{ version }}}}.tar.gz'")
        assert gpuwheel("recipe", "ebuild").status == 0
        server.shutdown()
    ebuild = Path(EBUILD).read_text()
    assert (
        f'SRC_URI="{url}/v${{PV}}.tar.gz -> ${{P}}.tar.gz"\nS="${{WORKDIR}}/ltgemm-main"' in ebuild
    )
    assert run("sha512sum", release).split()[0] in Path(EBUILD).with_name("Manifest").read_text()
