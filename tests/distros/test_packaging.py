"""The steps of `recipe --build` around the container, whose packages are made by hand here."""

import contextlib
import json
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwheel.core.process import CommandError
from gpuwheel.distros.builds import building, images
from gpuwheel.distros.builds.container import BuildOutput
from gpuwheel.distros.ebuild.distro import EbuildDistro
from gpuwheel.wheelhouse.build_systems import LACKING_KEY, SYSTEM_KEY
from handmade import library, offload_bundle
from helpers import CPU, append_to, replace_in

CMAKE = """
project(one VERSION 1.0 LANGUAGES C)
add_library(one SHARED one.c)
install(TARGETS one)
"""
LIBRARY = {"usr/lib64/libone.so.1": library(soname="libone.so.1", exports=["one"])}
WAIVER = '[[waive]]\ncode = "evidence-missing"\nreason = "Nothing here can run"\n'


@pytest.fixture
def machine(monkeypatch, write_recipe_matrix):
    """Stand in for an engine with no registry, and make a CMake project in the directory."""
    machine = SimpleNamespace(packages=[LIBRARY], facts={}, builds=[])

    def refuse(reference, _environment):
        raise CommandError("docker pull failed:\nno such host")

    def build_by_hand(build, *, base, work, **_options):
        machine.builds.append(build)
        paths = [work / f"package{number}.zip" for number in range(len(machine.packages))]
        for path, files in zip(paths, machine.packages, strict=True):
            with zipfile.ZipFile(path, "w") as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
        facts = {"system": base.description, SYSTEM_KEY: build.system, **machine.facts}
        return BuildOutput(paths, facts, container=None)

    runner = SimpleNamespace(name="none", images=SimpleNamespace(fetch=refuse))
    monkeypatch.setattr(building, "connect", lambda _engine: contextlib.nullcontext(runner))
    monkeypatch.setattr(images, "bootstrap_debian", lambda *_args: "debian")
    monkeypatch.setattr(building, "build_in_container", build_by_hand)
    monkeypatch.setattr(building, "try_packages", lambda *_args, **_options: (None, []))
    monkeypatch.setattr(building, "_smoke_test", lambda *_args: [])
    monkeypatch.setattr(EbuildDistro, "is_installable", lambda _self, _path: True)
    monkeypatch.setattr("gpuwheel.distros.rpm.distro.RpmDistro.is_installable", lambda *_: True)

    Path("one").mkdir()
    Path("one/CMakeLists.txt").write_text(CMAKE)
    Path("one/one.c").write_text("int one(void) { return 1; }\n")
    machine.matrix = write_recipe_matrix(
        f"[project]\npath = 'one'\n[[build]]\ncpu = true\n{WAIVER}"
    )
    return machine


@pytest.mark.parametrize("kind", ["rpm", "ebuild"])
def test_nothing_is_imitated_unasked(gpuwheel, machine, kind):
    replace_in(machine.matrix, f'[recipe.{kind}]\nimage = ""', "")
    result = gpuwheel("recipe", kind, "--build", "--json")
    assert result.status == 1
    assert machine.builds == []
    message = result.message("image-unavailable")
    for words in ("no such host", "--distro-files", 'image = ""', "simulated"):
        assert words in message


def test_imitation_is_called_simulated_by_every_command(gpuwheel, machine):
    result = gpuwheel("recipe", "ebuild", "--build", "--json")
    assert result.status == 0, result.text
    assert result.cells[CPU]["status"] == "simulated"
    assert "build-simulated" in result.codes()
    gate = gpuwheel("gate", "--packages=ebuild")
    assert "Only simulated" in gate.text
    assert "passes" not in gate.text

    # gpuwheel 0.1.0 said so only in the description of the system.
    path = Path("wheelhouse/ebuild", CPU, "build.json")
    record = json.loads(path.read_text())
    del record["toolchain"][SYSTEM_KEY]
    path.write_text(json.dumps(record))
    assert gpuwheel("gate", "--packages=ebuild", "--json").cells[CPU]["status"] == "simulated"


def test_real_files_need_no_image_and_are_not_called_the_distro(gpuwheel, machine):
    replace_in(machine.matrix, '[recipe.rpm]\nimage = ""', "")
    missing = gpuwheel("recipe", "rpm", "--build", "--distro-files=fedora")
    assert missing.status == 2
    assert "no such directory" in missing.text

    Path("fedora").mkdir()
    result = gpuwheel("recipe", "rpm", "--build", "--distro-files=fedora", "--json")
    assert result.cells[CPU]["status"] == "built"
    assert "Debian's libraries" in result.message("built-on-debian")
    assert "build-simulated" not in result.codes()


def test_file_lists_are_learnt_once_and_hand_edits_are_built(gpuwheel, machine):
    machine.packages = [LIBRARY | {"usr/bin/one-tool": b"#!/bin/sh\n"}]
    spec = Path("recipes/rpm/one.spec")
    assert "recipe-provisional" in gpuwheel("recipe", "rpm", "--json").codes()
    replace_in(spec, "%prep\n", "%prep\necho by hand\n")

    result = gpuwheel("recipe", "rpm", "--build", "--json")
    assert "recipe-provisional" not in result.codes()
    specs = [build.files["one.spec"].decode() for build in machine.builds]
    assert ["%{_bindir}/one-tool" in text for text in specs] == [False, True]
    assert all("echo by hand" in text for text in specs)
    assert specs[1] == spec.read_text()

    assert gpuwheel("recipe", "rpm", "--check").status == 0
    gpuwheel("recipe", "rpm", "--build")
    assert len(machine.builds) == 3


def test_every_package_of_a_build_is_audited(gpuwheel, machine):
    append_to(machine.matrix, "[ops.two]\nsymbol = 'two'\n")
    large = {"usr/lib64/libone.so.1": library(soname="libone.so.1", text="x" * 9000)}
    machine.packages = [large, {"usr/lib64/libtwo.so.1": library(exports=["two"])}]
    assert gpuwheel("recipe", "rpm", "--build").status == 0
    assert gpuwheel("gate", "--packages=rpm").status == 0

    machine.packages[1] = {"usr/lib64/libtwo.so.1": library(exports=["two"], runpath="/work/b")}
    assert "runpath-leak" in gpuwheel("recipe", "rpm", "--build", "--json").codes()


def test_only_the_targets_that_a_distro_lacks_are_excused(gpuwheel, machine):
    replace_in(machine.matrix, "cpu = true", 'rocm = "6.4"\ntargets = "gfx906;gfx950;gfx1100"')
    machine.facts = {LACKING_KEY: "gfx950"}

    def build(*processors):
        code = offload_bundle(processors)
        machine.packages = [{"usr/lib64/libone.so.1": library(soname="libone.so.1", hip_code=code)}]
        return gpuwheel("recipe", "ebuild", "--build", "--json")

    result = build("gfx906", "gfx1100")
    assert result.status == 0, result.text
    assert "no code for gfx950" in result.text
    assert "target-missing" not in gpuwheel("gate", "--packages=ebuild", "--json").codes()
    assert "gfx906" in build("gfx1100").message("target-missing")
