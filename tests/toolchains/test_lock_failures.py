"""`lock` with toolchains that cannot be resolved, and with cells that two kinds of host build."""

import sys
from dataclasses import replace

import pytest

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.matrix.load import load_matrix
from gpuwheel.toolchains import conda, load_pins, pypi, sizes
from gpuwheel.toolchains import request as request_module
from gpuwheel.toolchains.cells import requests_for
from gpuwheel.toolchains.debian import DebianPackages
from gpuwheel.toolchains.lockfile import read_lock, write_lock
from gpuwheel.toolchains.model import LoadPins
from gpuwheel.toolchains.toolchain import Toolchain
from helpers import CPU, CU128, CU130, WINDOWS, replace_in

LINUX = '[[build]]\ncpu = true\n[[build]]\ncuda = ["12.8", "13.0"]\ntargets = "8.0"\n'
CROSS = '[project]\ncross = true\n[[build]]\nos = "windows"\ncuda = "13.0"\ntargets = "8.0"\n'


class Archives:
    """Takes the place of conda-forge, PyPI and Debian. Each new `release` has other files."""

    def __init__(self):
        self.release = 1
        self.errors = {}

    def resolve(self, request):
        for key in (request.name, request.platform):
            if key in self.errors:
                raise self.errors[key]
        names = ("python", "clang", "gxx_linux-64")
        return {f"conda-forge/noarch/{name}-{self.release}-0.conda": "0" * 64 for name in names}


@pytest.fixture
def archives(monkeypatch):
    archives = Archives()
    monkeypatch.setattr(conda, "resolve", archives.resolve)
    monkeypatch.setattr(pypi, "resolve", lambda *_, **__: [])
    monkeypatch.setattr(DebianPackages, "resolve", lambda *_: {})
    monkeypatch.setattr(sizes, "measure", lambda *_: {})
    monkeypatch.setattr(load_pins, "pin", lambda asked: LoadPins(request=tuple(asked.load.terms())))
    monkeypatch.setattr(Toolchain, "describe", lambda _: {"kind": "conda", "python": "3.12"})
    return archives


def releases(project):
    """Return the release that each cell is locked at, by the cell's id and the host's platform."""
    return {
        (cell_id, entry.platform): int(entry.conda_versions()["python"])
        for entry in read_lock(project / "gpuwheel.lock")
        for cell_id in entry.cells
    }


def request_on_windows(matrix_path):
    matrix = load_matrix(matrix_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(request_module, "sys", type(sys)("sys"))
        request_module.sys.platform = "win32"
        (request,) = requests_for(matrix, matrix.cells).values()
    return request


def test_each_failure_is_reported_and_the_rest_is_locked(gpuwheel, write_matrix, tiny, archives):
    write_matrix(LINUX, tiny)
    archives.errors = {"cpu": GpuwheelError("no gcc"), "cuda12.8": OSError(28, "No space left")}
    result = gpuwheel("lock", "--json")
    assert result.status == 1
    causes = {finding["cell"]: finding["message"] for finding in result.findings("error")}
    assert (len(causes), causes[CPU]) == (2, "no gcc")
    assert "No space left" in causes[CU128]
    assert "no gcc" in result.err
    assert "is current" not in result.text
    assert list(result.cells) == [CU130]
    assert releases(tiny) == {(CU130, "linux-64"): 1}


def test_no_lock_is_made_if_nothing_resolves(gpuwheel, write_matrix, tiny, archives):
    write_matrix(LINUX, tiny)
    archives.errors = {"linux-64": GpuwheelError("no network")}
    result = gpuwheel("lock")
    assert (result.status, result.err.count("no network")) == (1, 1)
    assert not (tiny / "gpuwheel.lock").exists()


def test_failed_upgrade_keeps_the_old_entry(gpuwheel, write_matrix, tiny, archives):
    write_matrix(LINUX, tiny)
    assert gpuwheel("lock").status == 0
    archives.release = 2
    archives.errors = {"cuda12.8": GpuwheelError("no nvcc")}
    assert gpuwheel("lock", "--upgrade").status == 1
    assert {cell: n for (cell, _), n in releases(tiny).items()} == {CPU: 2, CU128: 1, CU130: 2}
    assert gpuwheel("lock", "--check").status == 0


@pytest.mark.parametrize("cells_that_change", ["n = 1", "cpu = true"])
def test_stale_entry_that_cannot_be_replaced_stays_stale(
    gpuwheel, write_matrix, tiny, archives, cells_that_change
):
    matrix = "[[build]]\ncpu = true\naxes = { n = [1, 2] }\n"
    write_matrix(matrix, tiny)
    assert gpuwheel("lock").status == 0
    before = (tiny / "gpuwheel.lock").read_text()
    write_matrix(f"{matrix}[[override]]\nmatch = {{ {cells_that_change} }}\nconda = 'rust'", tiny)
    archives.errors = {"cpu": GpuwheelError("no rust")}
    assert gpuwheel("lock").status == 1
    assert (tiny / "gpuwheel.lock").read_text() == before
    assert "now needs 'conda: rust'" in gpuwheel("lock", "--check").err


@pytest.mark.parametrize(
    ("old", "new", "term"),
    [
        ("13.0", "13.0", "pypi: cuda-toolkit[cccl,crt,cublas,cudart,nvcc,nvvm]==13.0.*"),
        ("13.0", "13.0.1", "pypi: cuda-toolkit[cccl,crt,cublas,cudart,nvcc,nvvm]==13.0.1.*"),
        ("13.0", "13.0.48", "pypi: nvidia-cuda-nvcc==13.0.48"),
        ("13.0", "12.8", "conda: cuda-nvcc 12.8.*"),
        ("targets", "toolchain = 'conda'\ntargets", "conda: cuda-nvcc 13.0.*"),
        ("targets", "cublaslt = 'link'\ntargets", "conda: libcublas-dev"),
        ("cross", "libraries = 'cudnn'\ncross", "conda: cudnn"),
    ],
)
def test_linux_locks_what_a_windows_host_asks_for(
    gpuwheel, write_matrix, tiny, archives, old, new, term
):
    matrix = write_matrix(CROSS.replace(old, new), tiny)
    result = gpuwheel("lock", "--json")
    assert (result.status, result.codes()) == (0, set())
    assert [cell["other_host"]["platform"] for cell in result.cells.values()] == ["win-64"]
    cross, native = read_lock(tiny / "gpuwheel.lock")
    assert (cross.platform, native.platform) == ("linux-64", "win-64")
    assert native.answers(request_on_windows(matrix))
    assert term in native.request


def test_windows_entry_with_condas_toolkit_stays_current(gpuwheel, write_matrix, tiny, archives):
    write_matrix(CROSS + "toolchain = 'conda'", tiny)
    assert gpuwheel("lock").status == 0
    before = read_lock(tiny / "gpuwheel.lock")
    matrix = write_matrix(CROSS, tiny)
    assert gpuwheel("lock", "--json").codes() == set()
    assert read_lock(tiny / "gpuwheel.lock") == before
    assert before[1].answers(request_on_windows(matrix))


def test_lock_without_the_windows_entry_is_current(gpuwheel, write_matrix, tiny, archives):
    write_matrix(CROSS, tiny)
    gpuwheel("lock")
    cross, _ = read_lock(tiny / "gpuwheel.lock")
    archives.release = 2
    # A plain `lock` leaves a lock of 0.1.0 as it is, and adds to any other.
    for entry, options in ((replace(cross, load=None), ["--complete"]), (cross, [])):
        write_lock(tiny / "gpuwheel.lock", [entry])
        result = gpuwheel("lock", "--check", "--json")
        assert (result.status, "win-64" in result.message("lock-incomplete")) == (0, True)
        assert gpuwheel("lock", "--json", *options).codes() == set()
        assert releases(tiny) == {(WINDOWS, "linux-64"): 1, (WINDOWS, "win-64"): 2}


def test_mirror_without_windows_packages(gpuwheel, write_matrix, tiny, archives):
    matrix = write_matrix(CROSS, tiny)
    unreachable = {"win-64": GpuwheelError("no python")}
    archives.errors = unreachable
    result = gpuwheel("lock", "--json")
    assert (result.status, len(result.findings("warning"))) == (0, 1)
    assert "no python" in result.message("lock-incomplete")
    assert "win-64 host: no python" in gpuwheel("lock", "--complete", "--json").message("failed")

    archives.errors = {}
    assert gpuwheel("lock").status == 0
    archives.errors = unreachable
    archives.release = 2
    replace_in(matrix, "cross", "conda = 'rust'\ncross")
    assert gpuwheel("lock").status == 1
    assert releases(tiny) == {(WINDOWS, "linux-64"): 2, (WINDOWS, "win-64"): 1}

    archives.errors = {}
    assert gpuwheel("lock").status == 0
    assert [len(entry.cells) for entry in read_lock(tiny / "gpuwheel.lock")] == [1, 1]
    assert set(releases(tiny).values()) == {2}
