import os
import shutil
import signal
import textwrap

import pytest
from hypothesis import settings

from gpuwheel.cli import main
from gpuwheel.matrix.load import load_matrix
from helpers import (
    PROJECTS,
    SHARED_CACHE_PARTS,
    Result,
    commit_all,
    conda_tools,
    copy_ltgemm,
    copy_project,
    own_cache,
    run_gpuwheel,
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores interrupts, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Put every test that needs ltgemm's whole release among the long tests."""
    for item in items:
        if "release" in item.fixturenames:
            item.add_marker(pytest.mark.long)


@pytest.fixture(autouse=True, scope="session")
def _not_in_ci():
    """CI changes defaults. Tests that mean it set it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CI", raising=False)
        yield


@pytest.fixture(autouse=True, scope="session")
def _no_snapshot_archive():
    """Keep every test away from Debian's real snapshot archive. Its own tests use a stand-in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUWHEEL_DEBIAN_SNAPSHOT", "off")
        yield


@pytest.fixture(autouse=True, scope="session")
def _no_pytorch_index(tmp_path_factory):
    """Keep every test away from PyTorch's real index. One that needs it starts a stand-in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUWHEEL_PYTORCH_INDEX", tmp_path_factory.mktemp("no-index").as_uri())
        yield


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Keep every test out of the developer's own cache.

    Only toolchains and downloads outlive the run, in a directory that is the tests' alone.
    """
    cache = own_cache(tmp_path_factory.mktemp("cache"), *SHARED_CACHE_PARTS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUWHEEL_CACHE", str(cache))
        yield


@pytest.fixture(autouse=True, scope="session")
def _with_only_python(tmp_path_factory, _private_cache):
    """Where the machine lacks these, they come from conda-forge."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (name for name in ("git", "openssl", "zstd") if not shutil.which(name)):
            (folder := tmp_path_factory.mktemp(name)).joinpath(name).symlink_to(
                conda_tools(name) / name
            )
            patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture
def gpuwheel(capsys):
    """Run the command line in this process."""

    def run(*args):
        capsys.readouterr()
        status = main([str(arg) for arg in args])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def write_matrix(tmp_path):
    def write(body, folder=tmp_path):
        path = folder / "gpuwheel.toml"
        path.write_text("schema = 1\n" + textwrap.dedent(body).lstrip("\n"), encoding="utf-8")
        return path

    return write


@pytest.fixture
def plan(gpuwheel, write_matrix):
    return lambda body, *args: gpuwheel("plan", "--json", "-m", write_matrix(body), *args)


@pytest.fixture
def cells(write_matrix):
    return lambda body: {cell.id: cell for cell in load_matrix(write_matrix(body)).cells}


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A setuptools project that compiles in a moment, as the current folder."""
    monkeypatch.chdir(copy_project(PROJECTS / "tiny", tmp_path / "tiny"))
    return tmp_path / "tiny"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """ltgemm's CPU and CUDA cells for Linux, really built. Tests that add to it work on a copy."""
    folder = tmp_path_factory.mktemp("release")
    copy_ltgemm(folder)
    commit_all(folder)
    result = run_gpuwheel(
        "build", "--engine=local", "--locked", "--only=linux-x86_64-c*", cwd=folder
    )
    assert result.status == 0, result.text
    return folder
