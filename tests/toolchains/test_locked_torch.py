"""The PyTorch that is locked must be the build that the cell's label names."""

import functools
import hashlib
import http.server
import threading
import zipfile
from dataclasses import replace

import pytest

from gpuwheel.matrix.load import load_matrix
from gpuwheel.project.metadata import read_metadata
from gpuwheel.toolchains import pypi
from gpuwheel.toolchains.locked_torch import check_torch_build
from gpuwheel.toolchains.lockfile import read_lock, write_lock
from gpuwheel.toolchains.model import LockedToolchain
from gpuwheel.toolchains.request import request_for
from helpers import ROOT

TAGS = "cp312-cp312-manylinux_2_28_x86_64.whl"
FROM_PYPI = [f"torch-2.6.0-{TAGS}", "nvidia_cuda_runtime_cu12-12.4.127-py3-none-any.whl"]


def matrix_text(cuda, torch):
    return f"[[build]]\ncuda = '{cuda}'\ntorch = '{torch}'\ntargets = '9.0'\n"


def locked_with(file_names):
    files = dict.fromkeys(file_names, "0" * 64)
    return LockedToolchain(
        name="cuda", platform="linux-64", cells=(), request=(), conda={}, pypi=files
    )


@pytest.mark.parametrize(
    ("cuda", "torch", "files", "expected"),
    [
        ("12.6", "2.6", FROM_PYPI, ["error"]),
        ("12.4", "2.6", FROM_PYPI, []),
        ("12.6", "2.6", [f"torch-2.6.0+cu126-{TAGS}"], []),
        ("12.6", "2.6", [f"torch-2.6.0+cpu-{TAGS}"], ["error"]),
        ("12.6", "2.6", [f"torch-2.6.0+private-{TAGS}"], []),
        ("12.6", "2.9", [f"torch-2.9.0+cu128-{TAGS}"], ["warning"]),
        ("12.4", "2.9", [f"torch-2.9.0+cu126-{TAGS}"], []),
        ("13.0", "2.9", [f"torch-2.9.0+cu128-{TAGS}"], ["error"]),
    ],
)
def test_locked_build_against_the_label(cells, cuda, torch, files, expected):
    (cell,) = cells(matrix_text(cuda, torch)).values()
    assert [one.severity for one in check_torch_build(cell, locked_with(files))] == expected


def test_lock_that_has_pypis_build_stays_current_and_builds_nothing(gpuwheel, write_matrix, tiny):
    matrix = load_matrix(write_matrix(matrix_text("12.6", "2.6"), tiny))
    (cell,) = matrix.cells
    request = request_for(cell, read_metadata(tiny))
    terms = tuple(term for term in request.terms() if term != "torch: cu126")
    released = read_lock(ROOT / "matrix/release.lock")
    compiler = next(entry.conda for entry in released if entry.name == "cuda12.8")
    entry = replace(locked_with(FROM_PYPI), cells=(cell.id,), request=terms, conda=compiler)
    write_lock(matrix.lock_path, [entry])
    assert (request.torch_index, entry.torch_index) == ("cu126", "")

    assert gpuwheel("lock", "--check").status == 0
    result = gpuwheel("build", "--json", "--locked", "--engine=local", "--no-sdist")
    assert result.cells[cell.id]["reason"].startswith("torch-build-wrong")
    assert "C++ string ABI" in result.message("torch-build-wrong")


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def index_url(tmp_path, monkeypatch):
    handler = functools.partial(QuietHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        yield url
        server.shutdown()


@pytest.mark.parametrize(("label", "expected"), [("cu124", ["error"]), ("cu126", [])])
def test_build_that_the_matrixs_own_index_serves(cells, tmp_path, index_url, label, expected):
    name = f"torch-2.6.0+{label}"
    wheel = tmp_path / f"{name}-{TAGS}"
    with zipfile.ZipFile(wheel, "w") as archive:
        metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: 2.6.0+{label}\n"
        archive.writestr(f"{name}.dist-info/METADATA", metadata)
    link = f"/{wheel.name}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}"
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/index.html").write_text(f'<a href="{link}">{wheel.name}</a>')

    (cell,) = cells(f"{matrix_text('12.6', '2.6')}[project]\nindex = '{index_url}'").values()
    request = request_for(cell, read_metadata(tmp_path))
    indexes = pypi.Indexes(request.indexes, request.torch_index)
    files = pypi.resolve(
        ["torch==2.6.*"], python="3.12", platform=request.pypi_platform, indexes=indexes
    )
    findings = check_torch_build(cell, locked_with(file.name for file in files))
    assert [finding.severity for finding in findings] == expected
