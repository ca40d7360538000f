"""Ebuilds of small projects, really built by Portage with the stand-ins for Gentoo's eclasses."""

import zipfile
from pathlib import Path

import pytest
from ebuild_projects import (
    CPU_ONLY,
    ENGINE,
    OWN_LIBRARY,
    pyproject,
    write_matrix,
    write_tarball,
)

from gpuwheel.binaries.artifact import members_of
from helpers import CPU, replace_in

SMOKE_TEST = """
import os, subprocess

def test_engine():
    subprocess.run(["engine-cli"], check=True)
    assert os.path.exists(os.environ["GPUWHEEL_PREFIX"] + "/lib/libengine.so.3")
"""


@pytest.fixture
def build(gpuwheel, tmp_path, monkeypatch):
    """Give a function that builds a tarball's ebuild for the CPU, and returns the result."""
    monkeypatch.chdir(tmp_path)

    def start(tarball):
        options = ["--build", "--engine=docker", "--json", "--dest=mine"]
        return gpuwheel("recipe", "ebuild", "--source", tarball, *options)

    return start


def image_of(result):
    assert result.status == 0, result.text
    return Path(result.cells[CPU]["wheel"])


@pytest.mark.engine
def test_revision_in_an_overlay_called_gentoo_is_built_with_its_links(gpuwheel, build, tmp_path):
    tarball = write_tarball(tmp_path, "engine-1.0", ENGINE | {"smoke/test_it.py": SMOKE_TEST})
    write_matrix(tmp_path, f"[project]\nsmoke = 'smoke'\n{CPU_ONLY}", "category = 'my-own'")
    for name, text in ("profiles/repo_name", "gentoo"), ("metadata/layout.conf", "masters = x"):
        Path("mine", name).parent.mkdir(parents=True)
        Path("mine", name).write_text(f"{text}\n")
    assert gpuwheel("recipe", "ebuild", "--source", tarball, "--dest=mine").status == 0
    ebuild = Path("mine/my-own/engine/engine-1.0-r1.ebuild")
    ebuild.with_name("engine-1.0.ebuild").rename(ebuild)

    image = image_of(build(tarball))

    assert image.name == "engine-1.0-r1.image.zip"
    links = {member.name: member.link_target for member in members_of(image)}
    assert links["usr/lib64/libengine.so.3"] == "libengine.so.3.1.0"
    assert 'SLOT="0/3"' in ebuild.read_text()
    assert "CPU: passed" in image.with_name("build.log").read_text().partition("Test phase")[2]


@pytest.mark.engine
def test_list_reaches_cmake_whole_and_the_stand_in_cuts_it_as_gentoo_does(build, tmp_path):
    def installed_list():
        with zipfile.ZipFile(image_of(build(tarball))) as image:
            (name,) = (name for name in image.namelist() if name.endswith("targets.txt"))
            return image.read(name)

    tarball = write_tarball(tmp_path, "own-1.0", OWN_LIBRARY)
    write_matrix(tmp_path, f"[project]\ncmake.OWN_TARGETS = 'a;b;c'\n{CPU_ONLY}")
    assert installed_list() == b"a;b;c"
    replace_in(
        Path("mine/dev-python/own/own-1.0.ebuild"),
        'export CMAKE_ARGS+=" -DOWN_TARGETS=a;b;c"',
        "DISTUTILS_ARGS+=( '-DOWN_TARGETS=a;b;c' )",
    )
    assert installed_list() == b"a"


@pytest.mark.engine
def test_back_end_of_the_projects_own_is_called_and_a_known_name_for_it_is_refused(build, tmp_path):
    files = OWN_LIBRARY | {
        "pyproject.toml": pyproject("own", "scikit_build_core.build.__init__"),
    }
    tarball = write_tarball(tmp_path, "own-1.0", files)
    write_matrix(tmp_path, CPU_ONLY)
    log = image_of(build(tarball)).with_name("build.log")
    replace_in(Path("mine/dev-python/own/own-1.0.ebuild"), "=standalone", "=scikit-build-core")
    assert "build-failed" in build(tarball).codes("error")
    assert "DISTUTILS_USE_PEP517 means scikit_build_core.build, and" in log.read_text()
