"""Smoke tests that need a package which has no wheel."""

import shutil
import sys
import tarfile

import pytest

from helpers import CPU, PROJECTS, append_to, commit_all, run, run_gpuwheel

pytestmark = [pytest.mark.toolchain, pytest.mark.long]


def make_source(directory, name, setup_arguments):
    (directory / name).mkdir(parents=True)
    setup = f"setup(name='{name}', version='1.0', {setup_arguments})"
    (directory / name / "setup.py").write_text(f"from setuptools import *\n{setup}\n")
    (directory / name / f"{name}.py").write_text("ANSWER = 42\n")
    return directory / name


def test_kit_carries_wheels_of_an_sdist_a_repository_and_compiled_code(
    tiny, tmp_path, write_matrix, gpuwheel
):
    index = tmp_path / "index/on-index"
    index.mkdir(parents=True)
    source = make_source(tmp_path / "sources", "on_index", "py_modules=['on_index']")
    with tarfile.open(index / "on_index-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(source, "on_index-1.0")
    (index / "index.html").write_text('<a href="on_index-1.0.tar.gz">on_index-1.0.tar.gz</a>')

    needs = "py_modules=['in_git'], install_requires=['on-index']"
    repository = make_source(tmp_path / "sources", "in_git", needs)
    commit_all(repository)
    compiled = make_source(tmp_path / "sources", "fast", "ext_modules=[Extension('fast', ['f.c'])]")
    shutil.copyfile(PROJECTS / "tiny/tiny.c", compiled / "f.c")
    (compiled / "f.c").write_text((compiled / "f.c").read_text().replace("tiny", "fast"))

    requires = [f"in-git @ git+{repository.as_uri()}", f"fast @ {compiled.as_uri()}"]
    settings = f"smoke = 'smoke'\nsmoke-requires = {requires}\nindex = '{index.parent.as_uri()}'"
    write_matrix(f"[[build]]\ncpu = true\n[project]\n{settings}\n", tiny)
    test = "def test_all():\n    import fast, in_git, on_index\n    assert on_index.ANSWER == 42"
    append_to(tiny / "smoke/test_tiny.py", test)
    assert gpuwheel("build", "--engine=local", "--no-sdist").status == 0

    result = run_gpuwheel("smoke", "--json")
    assert result.results[CPU]["status"] == "passed", result.text
    assert gpuwheel("smoke", "--kit", tmp_path / "kit.pyz").status == 0
    carried = run(sys.executable, "-m", "zipfile", "-l", tmp_path / "kit.pyz")
    assert "on_index-1.0-py3-none-any.whl" in carried
    assert "-manylinux_2_" in next(line for line in carried.splitlines() if "fast-1.0" in line)
