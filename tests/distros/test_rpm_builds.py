"""Specs really built, and faults planted in them, which the imitations must catch as Fedora does.

Set GPUWHEEL_TEST_FEDORA to a directory of Fedora's macros to run the same cases with those.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from rpm_projects import ENGINE, LAZY, LAZY_MATRIX, LAZY_TREE, ROCM_AND_CPU, render_spec

from gpuwheel.distros.base import PackageBuild
from gpuwheel.distros.builds import images
from gpuwheel.runners.container import connect
from gpuwheel.wheelhouse.build_systems import BuildSystem
from helpers import run

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def rpmbuild(tmp_path_factory):
    """Give a function that builds a spec in one lasting container, and returns all that is printed.

    The container has no ROCm. These projects only record the targets that they are given.
    """
    work = tmp_path_factory.mktemp("work")
    spec = render_spec(tmp_path_factory.mktemp("lazy"), "lazy", LAZY, LAZY_MATRIX)
    distro = spec.recipe.distro
    if real := os.environ.get("GPUWHEEL_TEST_FEDORA"):
        distro.add_real_files(Path(real), work)
    else:
        distro.add_stand_ins(work)
    cell = spec.recipe.package.backends["cpu"].cell
    build = PackageBuild(
        recipe=spec.recipe, files={"a.spec": b"chrpath"}, cell=cell, system=BuildSystem.IMITATION
    )
    with connect("docker") as runner:
        image = images.bootstrap_debian(runner, "trixie", print)
        for layer in distro.image_layers(build):
            image = images.add_layer(runner, image, layer, work, print)

    options = ["--detach", "--rm", "--network=none", f"--volume={work}:/work:ro"]
    container = run("docker", "run", *options, image, "sleep", "900").strip()

    def start(spec, *args, then="", variables=""):
        shutil.rmtree(work / "recipe", ignore_errors=True)
        shutil.copytree(spec.path.parent, work / "recipe")
        script = f"""
        exec 2>&1; rm -rf ~/rpmbuild
        {variables} rpmbuild -bb --nodeps -D '_sourcedir /work/recipe' {shlex.join(args)} \
            /work/recipe/*.spec || {{ echo THE BUILD FAILED; exit; }}
        cd ~/rpmbuild/RPMS/*; echo THE BUILD PASSED
        {then}
        """
        return run("docker", "exec", container, "bash", "-ec", script)

    try:
        run("docker", "exec", container, "bash", "-e", "/work/on_debian/setup.sh")
        yield start
    finally:
        run("docker", "rm", "--force", container)


@pytest.fixture
def lazy(tmp_path):
    trees = {"rocm": LAZY_TREE, "cpu": LAZY_TREE}
    return render_spec(tmp_path, "lazy", LAZY, LAZY_MATRIX, trees=trees)


def plant(spec, pattern, replacement):
    text, count = re.subn(pattern, replacement, spec.text, flags=re.MULTILINE)
    assert count
    spec.path.write_text(text)


def after_passing(printed):
    assert "THE BUILD PASSED" in printed, printed
    return printed.rpartition("THE BUILD PASSED")[2]


def test_python_package_with_a_library_and_no_earlier_build(rpmbuild, tmp_path):
    spec = render_spec(tmp_path, "lazy", LAZY, LAZY_MATRIX)
    then = """
    rpm -qp --provides python3-lazy-1*; rpm -qpl ./*debugsource*
    rpm -i --nodeps python3-lazy-1*; python3 -c 'import lazy; print("twice:", lazy.twice(21))'
    rpm -e python3-lazy
    """
    printed = rpmbuild(spec, "-Dgpu_list gfx908;gfx942;gfx1201", then=then)
    assert set(re.findall("setup.py sees (.*)", printed)) == {"rocm gfx908;gfx942;gfx1201"}
    result = after_passing(printed)
    assert "twice: 42" in result
    assert "kernels.c" in result  # setup.py's own stripping was undone.
    assert "libkernels" not in result


def test_import_check_of_every_module_takes_the_library_for_one(rpmbuild, lazy):
    plant(lazy, r"^%pyproject_check_import .*", "%pyproject_check_import")
    printed = rpmbuild(lazy)
    assert "PyInit_libkernels" in printed
    assert "THE BUILD FAILED" in printed


def test_library_that_is_missing_fails_the_check(rpmbuild, lazy):
    printed = rpmbuild(lazy, variables="NO_LIBRARY=1")
    assert re.search(r"ldd: .*libkernels.*No such file", printed)
    assert "THE BUILD FAILED" in printed


def test_setup_py_runs_for_the_build_requirements(rpmbuild, lazy):
    plant(lazy, r"(?s)^%generate_buildrequires.*?^(?=%pyproject_b)", "%generate_buildrequires\n")
    printed = rpmbuild(lazy)
    assert "KeyError: 'FLAVOUR'" in printed
    assert "Executing(%build)" not in printed


@pytest.mark.slow
def test_stripped_library_leaves_no_debug_sources(rpmbuild, lazy):
    plant(lazy, r"^sed -i .* setup.py\n", "")
    printed = rpmbuild(lazy)
    assert re.search("Empty %files file .*debugsourcefiles", printed)
    assert "THE BUILD FAILED" in printed


def test_cmake_project_with_no_earlier_build(rpmbuild, tmp_path):
    spec = render_spec(tmp_path, "engine", ENGINE, ROCM_AND_CPU)
    then = """
    rpm -qp --list --provides engine-1*
    rpm2cpio engine-1* | cpio -id; chrpath usr/bin/engine-cli
    """
    files = after_passing(rpmbuild(spec, "--without=rocm", then=then)).split()
    assert "RUNPATH=/usr/lib64/engine" in files
    assert "libengine.so.1()(64bit)" in files
    assert "libengine-cpu.so()(64bit)" not in files
    assert {
        "/usr/bin/engine-cli",
        "/usr/lib64/engine/libengine-cpu.so",
        "/usr/share/doc/engine/LICENSE",
        "/usr/share/licenses/engine/third_party-ring-2.1-LICENSE",
        "/usr/share/man/man1/engine-cli.1.gz",
    } <= set(files)


@pytest.mark.slow
def test_standard_run_path_is_refused(rpmbuild, tmp_path):
    spec = render_spec(tmp_path, "engine", ENGINE, ROCM_AND_CPU)
    plant(spec, r"^    if .* chrpath .*", "")
    printed = rpmbuild(spec, "--without=rocm")
    assert re.search(r"ERROR +0001: file '/usr/bin/engine-cli' contains a standard", printed)
    assert "THE BUILD FAILED" in printed
