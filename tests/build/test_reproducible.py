"""The same source and lock give the same bytes."""

import os
import shutil
from pathlib import Path

import pytest
from uv import find_uv_bin

from gpuwheel.core.files import sha256_of
from gpuwheel.toolchains.network import uv_environment
from helpers import PROJECTS, ROOT, append_to, copy_project, own_cache, run, run_gpuwheel

AWKWARD = "José's ワーク space"
CUDA = '[[build]]\ncuda = "13.0"\ntargets = "8.0;9.0+PTX"'
# nvcc puts a hash of the file's path into these names, and the other two name it and the time.
TELLTALE = """
namespace { __global__ void hidden(const char **out) { *out = __FILE__; } }
const char *telltale(const char **out) { hidden<<<1, 1>>>(out); return __DATE__ " " __TIME__; }
"""


def hashes(project, *options, out="wheelhouse", **how):
    result = run_gpuwheel("build", f"--out={out}", "--json", *options, cwd=project, **how)
    assert result.status == 0, result.text
    assert {cell["status"] for cell in result.cells.values()} == {"built"}
    files = [*(project / out).glob("*/*.whl"), *(project / out).glob("*/*.tar.gz")]
    assert len(files) == 2
    return {path.name: sha256_of(path) for path in files}


def elsewhere(project, folder):
    """As another checkout has it, with other dates and modes."""
    shutil.copytree(project, folder, ignore=shutil.ignore_patterns("wheelhouse"))
    for path in folder.rglob("*"):
        path.chmod(path.stat().st_mode | 0o020)
        os.utime(path, (2**30, 2**30))
    return folder


@pytest.fixture
def saxpy(tmp_path, write_matrix):
    project = copy_project(PROJECTS / "saxpy", tmp_path / "saxpy")
    append_to(project / "src/saxpy.cu", TELLTALE)
    append_to(project / "src/module.cpp", "const char *when() { return __TIME__; }")
    write_matrix(CUDA, project)
    return project


@pytest.mark.toolchain
@pytest.mark.long
def test_debug_information_holds_no_path_of_the_checkout(tiny, write_matrix, tmp_path):
    write_matrix("[[build]]\ncpu = true\n[project.env]\nCFLAGS = '-g'", tiny)
    first = hashes(tiny, "--engine=local")
    assert hashes(elsewhere(tiny, tmp_path / AWKWARD), "--engine=local", "--no-cache") == first


@pytest.mark.long
@pytest.mark.toolchain
def test_from_another_directory_with_the_cache_off(saxpy, tmp_path):
    first = hashes(saxpy, "--engine=local")
    options = ("--engine=local", "--no-cache", "--jobs=1")
    how = {"umask": 0o077, "env": os.environ | {"TZ": "Asia/Tokyo", "LANG": "C"}}
    assert hashes(elsewhere(saxpy, tmp_path / AWKWARD), *options, out=AWKWARD, **how) == first


@pytest.mark.engine
def test_across_engines_caches_and_with_no_sccache(saxpy, tmp_path):
    first = hashes(saxpy, "--engine=docker", "--no-cache")
    env = os.environ | {"GPUWHEEL_CACHE": str(own_cache(tmp_path / AWKWARD, "conda"))}
    assert hashes(saxpy, "--engine=podman", env=env) == first
    assert hashes(saxpy, "--engine=local", "--compile-cache=off", env=env) == first


@pytest.mark.engine
def test_for_a_user_who_is_not_root(tiny, write_matrix, tmp_path_factory, request):
    write_matrix("[[build]]\ncpu = true\n[project.env]\nCFLAGS = '-g'", tiny)
    first = hashes(tiny, "--engine=docker")

    # pytest's own folders are closed to other users.
    home = Path(run("mktemp", "-d", f"/tmp/{AWKWARD}.XXXXXX").strip())
    request.addfinalizer(lambda: shutil.rmtree(home))
    run(find_uv_bin(), "venv", "--python=/usr/bin/python3", home / "tool")
    install = ["pip", "install", "--link-mode=copy", "--python", home / "tool", ROOT]
    run(find_uv_bin(), *install, env=uv_environment())
    project = elsewhere(tiny, home / "project")
    run("chown", "-hR", "65534:65534", home)
    env = {k: v for k, v in uv_environment().items() if not k.startswith(("XDG_", "GPUWHEEL_"))}
    how = {"user": 65534, "group": 65534, "extra_groups": [], "env": env | {"HOME": str(home)}}
    assert hashes(project, "--engine=local", python=home / "tool/bin/python", **how) == first


@pytest.mark.long
@pytest.mark.toolchain
def test_with_no_sandbox_where_the_cache_stays(tiny, write_matrix, tmp_path):
    write_matrix("[[build]]\ncpu = true\n[project.env]\nCFLAGS = '-g'", tiny)
    cache = own_cache(tmp_path / f"{AWKWARD} cache", "conda")
    how = {"env": os.environ | {"GPUWHEEL_SANDBOX": "off", "GPUWHEEL_CACHE": str(cache)}}
    first = hashes(tiny, "--engine=local", **how)
    assert (
        hashes(elsewhere(tiny, tmp_path / AWKWARD), "--engine=local", "--no-cache", **how) == first
    )
