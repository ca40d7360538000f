"""An ebuild among others: its overlay's Manifest rules, and Gentoo's real files."""

import hashlib
import stat
import zipfile
from pathlib import Path

import pytest
from ebuild_projects import CPU_ONLY, ENGINE, write_matrix, write_tarball

from gpuwheel.binaries.artifact import members_of
from gpuwheel.core.errors import InputError
from gpuwheel.distros.ebuild.real_files import copy_repository
from helpers import append_to

PACKAGE = Path("mine/sci-libs/engine")
PROFILE = "profiles/default/linux/amd64/23.0"
ECLASSES = ("cmake", "cuda", "distutils-r1", "pypi", "python-any-r1", "rocm", "unpacker")


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


@pytest.fixture
def write_into_overlay(gpuwheel, tmp_path, monkeypatch):
    """Give a function that writes a version's recipe into the overlay `mine`."""
    monkeypatch.chdir(tmp_path)
    write_matrix(tmp_path, CPU_ONLY)

    def write(version, *options):
        cmake = ENGINE["CMakeLists.txt"].replace("VERSION 1.0 ", f"VERSION {version} ")
        tarball = tmp_path / f"engine-{version}.tar.gz"
        if not tarball.exists():
            write_tarball(tmp_path, f"engine-{version}", ENGINE | {"CMakeLists.txt": cmake})
        return gpuwheel("recipe", "ebuild", "--dest=mine", "--source", tarball, *options)

    return write


def test_thick_manifest_has_the_overlays_hashes_of_the_files_as_merged(write_into_overlay):
    shared = {
        "metadata/layout.conf": "masters = gentoo\nmanifest-hashes = SHA256 SHA512 # ours\n",
        "profiles/repo_name": "mine\n",
    }
    write_files(Path("mine"), shared)
    assert write_into_overlay("1.0").status == 0
    append_to(PACKAGE / "engine-1.0.ebuild", "# My own line.\n")
    write_files(PACKAGE, {"files/mine.patch": "a patch\n"})
    assert write_into_overlay("1.1").status == 0

    assert "# My own line." in (PACKAGE / "engine-1.1.ebuild").read_text()
    assert {name: Path("mine", name).read_text() for name in shared} == shared
    listed = [
        ("AUX mine.patch", PACKAGE / "files/mine.patch"),
        ("DIST engine-1.0.tar.gz", Path("engine-1.0.tar.gz")),
        ("DIST engine-1.1.tar.gz", Path("engine-1.1.tar.gz")),
        ("EBUILD engine-1.0.ebuild", PACKAGE / "engine-1.0.ebuild"),
        ("EBUILD engine-1.1.ebuild", PACKAGE / "engine-1.1.ebuild"),
        ("MISC metadata.xml", PACKAGE / "metadata.xml"),
    ]
    expected = []
    for entry, path in listed:
        content = path.read_bytes()
        sha256, sha512 = hashlib.sha256(content).hexdigest(), hashlib.sha512(content).hexdigest()
        expected.append(f"{entry} {len(content)} SHA256 {sha256} SHA512 {sha512}")
    assert (PACKAGE / "Manifest").read_text().splitlines() == expected
    assert write_into_overlay("1.1", "--check").status == 0


def test_hash_that_cannot_be_computed_is_named_and_nothing_is_written(write_into_overlay):
    write_files(Path("mine"), {"metadata/layout.conf": "manifest-hashes = SHA512 WHIRLPOOL\n"})
    result = write_into_overlay("1.0")
    assert (result.status, "WHIRLPOOL" in result.err) == (2, True)
    assert not PACKAGE.exists()


def test_maintainer_is_proxied_in_gentoos_own_repository(write_into_overlay):
    matrix = Path("gpuwheel.toml")
    matrix.write_text(matrix.read_text().replace("gentoo.org", "example.org"))
    write_files(Path("mine"), {"profiles/repo_name": "gentoo\n"})
    result = write_into_overlay("1.0", "--json")
    assert "proxy-maint@gentoo.org" in (PACKAGE / "metadata.xml").read_text()
    assert "LICENSE names MIT, for which" in result.message("recipe-unknown")


@pytest.fixture
def tree(tmp_path):
    """Write the outline of Gentoo's repository, and give its path."""
    files = {f"eclass/{name}.eclass": "" for name in (*ECLASSES, "flags")}
    files |= {
        "eclass/rocm.eclass": "# inherit nothing\ninherit flags\n",
        "profiles/categories": "sci-libs\n",
        "profiles/base/make.defaults": "",
        "profiles/arch/arm64/make.defaults": "",
        "profiles/default/linux/amd64/9.0/parent": "",
        f"{PROFILE}/parent": "# The base.\n../../../../base\n",
        f"{PROFILE}/desktop/parent": "..\n",
        "sci-libs/other/other-1.ebuild": "",
    }
    write_files(tmp_path / "gentoo", files)
    return tmp_path / "gentoo"


def test_only_the_eclasses_and_the_newest_profile_are_copied(tree, tmp_path):
    copy = tmp_path / "copy"
    assert copy_repository(tree, copy) == Path(PROFILE)
    names = {path.relative_to(copy).as_posix() for path in copy.rglob("*") if path.is_file()}
    assert names - {f"eclass/{name}.eclass" for name in ECLASSES} == {
        "eclass/flags.eclass",
        "metadata/layout.conf",
        "profiles/base/make.defaults",
        "profiles/categories",
        f"{PROFILE}/parent",
        "profiles/repo_name",
    }


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("eclass/cuda.eclass", None, "it lacks eclass/cuda.eclass"),
        ("eclass/flags.eclass", None, "it lacks eclass/flags.eclass"),
        (f"{PROFILE}/parent", "../gone\n", "it lacks profiles/default/linux/amd64/gone"),
        (f"{PROFILE}/parent", ".\n", "has a parent that is itself"),
        (f"{PROFILE}/parent", "../../../../../..\n", "or is no profile"),
    ],
)
def test_incomplete_repository_is_refused_by_name(tree, tmp_path, name, text, complaint):
    (tree / name).unlink()
    if text:
        (tree / name).write_text(text)
    with pytest.raises(InputError, match=complaint) as refusal:
        copy_repository(tree, tmp_path / "copy")
    assert "git clone" in refusal.value.advice


@pytest.mark.parametrize(("name", "target"), [("a-1.image.zip", "liba.so.1"), ("a.whl", "")])
def test_image_has_links_and_a_wheel_has_none(tmp_path, name, target):
    link = zipfile.ZipInfo("usr/lib64/liba.so")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr(link, "liba.so.1")
    (member,) = members_of(tmp_path / name)
    assert (member.link_target, member.open is None) == (target, bool(target))
