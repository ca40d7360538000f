"""The lock: what it holds, when it is stale, and what follows from it."""

import re
import tomllib
from dataclasses import replace

import pytest
from local_index import LocalIndex

from gpuwheel.toolchains.lockfile import read_lock, write_lock
from helpers import CPU, CU128, CU130, ROOT, WINDOWS, copy_ltgemm, replace_in

toolchain = pytest.mark.toolchain


@pytest.fixture
def ltgemm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy_ltgemm(tmp_path)


def entries(matrix):
    return tomllib.loads(matrix.with_suffix(".lock").read_text())["toolchain"]


def test_lock_holds_no_url():
    assert not re.search(r"://|\.org|\.com", (ROOT / "matrix/release.lock").read_text())


@pytest.mark.parametrize(
    ("file", "old", "new", "says"),
    [
        ("kernels/pyproject.toml", '>=0.11"', '>=0.11", "cython"', "now needs 'pypi: cython'"),
        ("matrix/release.toml", "[project]", "[project]\nlibraries = 'fft'", "libcufft-dev"),
        ("matrix/release.toml", "[defaults]", "[defaults]\ncompiler = 'gcc 13'", "gcc 13"),
        ("matrix/release.toml", '"13.0"', '"13.0.1"', "13.0.1"),
    ],
)
def test_stale_lock_says_what_changed_and_how_to_refresh(
    gpuwheel, ltgemm, tmp_path, file, old, new, says
):
    replace_in(tmp_path / file, old, new)
    result = gpuwheel("build", "--only", CU130, "--json")
    assert result.status == 1
    assert says in result.message("lock-stale")
    assert "gpuwheel lock -m matrix/release.toml" in result.err
    assert not (tmp_path / "wheelhouse").exists()


def test_ci_adds_nothing_to_the_lock(gpuwheel, write_matrix, tiny, monkeypatch):
    write_matrix("[[build]]\ncpu = true", tiny)
    monkeypatch.setenv("CI", "true")
    assert f"no toolchain for {CPU}" in gpuwheel("build").err
    assert not (tiny / "gpuwheel.lock").exists()


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("schema = 1", "schema = 2", "Upgrade"),
        ("schema = 1", "<<<<<<< HEAD", "damaged"),
        ("conda-forge/noarch/", "../../", "damaged: the line for '../../"),
        ("trixie/pool/", "trixie/../", "under `debian` is not valid in toolchain number 5"),
        ("schema = 1", "scheme = 1", "damaged: `schema` is missing"),
        ('platform = "linux-64"', "platform = 64", "`platform` is not valid in toolchain number 1"),
    ],
)
def test_unreadable_lock_is_left_as_it_is(gpuwheel, ltgemm, old, new, says):
    replace_in(ltgemm.with_suffix(".lock"), old, new)
    result = gpuwheel("lock")
    assert result.status == 2
    assert says in " ".join(result.err.split())
    assert new in ltgemm.with_suffix(".lock").read_text()


def test_empty_lock_is_called_empty(gpuwheel, ltgemm):
    ltgemm.with_suffix(".lock").write_text("")
    result = gpuwheel("lock", "--json")
    assert result.status == 2
    assert "the lock is damaged: it is empty" in result.message("input-invalid")


def test_lock_is_written_as_it_was_read(tmp_path):
    committed = ROOT / "matrix/release.lock"
    write_lock(tmp_path / "copy.lock", read_lock(committed))
    assert (tmp_path / "copy.lock").read_text() == committed.read_text()


def test_current_pins_stay_and_unused_ones_go(gpuwheel, ltgemm):
    before = entries(ltgemm)
    assert gpuwheel("lock", "--only", CU130).status == 0
    assert entries(ltgemm) == before
    replace_in(ltgemm, '["12.8", "13.0"]', '"13.0"')
    assert gpuwheel("lock").status == 0
    assert entries(ltgemm) == [entry for entry in before if entry["name"] != "cuda12.8"]


def test_cell_that_either_host_can_build_needs_a_toolchain_for_this_one(gpuwheel, ltgemm):
    lock = ltgemm.with_suffix(".lock")
    cross = next(e for e in read_lock(lock) if WINDOWS in e.cells and e.platform == "linux-64")
    write_lock(lock, [entry for entry in read_lock(lock) if entry != cross])
    assert f"no toolchain for {WINDOWS} on linux-64" in gpuwheel("lock", "--check").err


def test_containerfiles_follow_the_lock(gpuwheel, ltgemm, tmp_path):
    assert gpuwheel("containerfiles", "--check", "--json").codes() == {"file-outdated"}
    assert gpuwheel("containerfiles").status == gpuwheel("containerfiles", "--check").status == 0
    (tmp_path / "docker/own.Containerfile").write_text("FROM scratch\n")
    replace_in(ltgemm, '["12.8", "13.0"]', '"13.0"')
    assert gpuwheel("containerfiles", "--check").status == 1
    gpuwheel("containerfiles")
    assert {path.stem for path in (tmp_path / "docker").iterdir()} >= {CPU, CU130, "own"}
    assert not (tmp_path / f"docker/{CU128}.Containerfile").exists()


@toolchain
def test_patch_version_and_compiler_bind_the_solve(gpuwheel, write_matrix, tiny):
    write_matrix('[[build]]\ncuda = "12.8.1"\ncompiler = "gcc 13"\ntargets = "9.0"', tiny)
    (cell,) = gpuwheel("lock", "--json").cells.values()
    assert cell["toolchain"]["nvcc"] == "12.8.93"
    assert cell["toolchain"]["compiler"].startswith("gcc 13.")
    replace_in(tiny / "gpuwheel.toml", "12.8.1", "12.8.9")
    assert "conda-forge has no CUDA 12.8.9" in gpuwheel("lock").err


@toolchain
def test_toolchain_that_does_not_exist_fails_with_the_solvers_reason(gpuwheel, write_matrix, tiny):
    write_matrix('[[build]]\ncuda = "99.0"\ntargets = "12.0"', tiny)
    result = gpuwheel("lock")
    assert result.status == 1
    assert "cuda-" in result.err


def test_entry_without_pins_for_loading_is_current_and_can_be_completed(
    gpuwheel, ltgemm, tmp_path, monkeypatch
):
    index = LocalIndex(tmp_path, monkeypatch)
    for version in ("1.23", "1.24", "2.0"):
        index.add("numpy", version)
    lock = ltgemm.with_suffix(".lock")
    write_lock(lock, [replace(entry, load=None) for entry in read_lock(lock)])

    def run(*options):
        result = gpuwheel("lock", "--only", CPU, "--json", *options)
        assert result.status == 0
        (entry,) = (entry for entry in entries(ltgemm) if CPU in entry["cells"])
        wheels = list(entry.get("load", {}).get("pypi", ()))
        return result.codes(), wheels, result.cells[CPU]["toolchain"]["digest"]

    digest = run("--check")[2]
    assert run("--check") == run() == ({"lock-incomplete"}, [], digest)
    assert run("--complete") == (set(), ["numpy-1.24-py3-none-any.whl"], digest)

    replace_in(tmp_path / "kernels/pyproject.toml", "numpy>=1.24", "numpy>=2")
    assert run("--check")[0] == {"lock-incomplete"}
    assert run() == (set(), ["numpy-2.0-py3-none-any.whl"], digest)


def test_committed_lock_lacks_nothing_but_an_arm_hosts_toolchain(gpuwheel, ltgemm):
    result = gpuwheel("lock", "--check", "--json")
    assert result.cells[WINDOWS]["other_host"]["platform"] == "win-64"
    # That one can be locked only through a mirror that has CUDA for Arm.
    others = [each for each in result.findings() if "a linux-aarch64 host" not in each["message"]]
    assert others == []


def test_dependency_that_is_a_url_stays_out_of_the_lock(gpuwheel, ltgemm, tmp_path):
    private = '"numpy>=1.24", "private @ https://127.0.0.1/private-1-py3-none-any.whl"'
    replace_in(tmp_path / "kernels/pyproject.toml", '"numpy>=1.24"', private)
    assert gpuwheel("lock", "--only", CPU, "--json").codes() == set()
    assert "private" not in ltgemm.with_suffix(".lock").read_text()
