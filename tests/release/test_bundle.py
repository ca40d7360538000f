"""Releasing bundles, from hand-made wheels. test_real_bundle.py smoke-tests a built one."""

import shutil
import zipfile
from pathlib import Path

import pytest

from handmade import HandmadeRelease, library
from helpers import append_to, replace_in

A, B = (f"linux-x86_64-cpu-flavour{letter}" for letter in "ab")
MATRIX = """
[[build]]
cpu = true
axes = { flavour = ["a", "b"] }
[bundle]
collect = "duo/libduo_*"
"""


@pytest.fixture
def duo(gpuwheel, write_matrix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    duo = HandmadeRelease(write_matrix(MATRIX), name="duo")
    duo.build(A)
    duo.build(B)
    assert gpuwheel("bundle").status == 0
    return duo


def bundle():
    (wheel,) = Path("wheelhouse/linux-x86_64-bundle").glob("*.whl")
    return wheel


def test_each_library_needs_evidence_from_the_bundle_itself(gpuwheel, duo):
    duo.add_evidence(A)
    duo.add_evidence(B, sha256=duo.wheelhouse.directory(B).artifact().sha256)
    refused = gpuwheel("gate", "--stage=dist", "--json")
    assert [(f["code"], f["cell"]) for f in refused.findings()] == [("evidence-stale", B)]
    assert not Path("dist").exists()

    duo.add_evidence(B)
    assert gpuwheel("gate", "--stage=dist").status == 0
    assert Path("dist", bundle().name).read_bytes() == bundle().read_bytes()
    Path("wheelhouse/dist").mkdir()
    Path("wheelhouse/dist/stray.whl").touch()
    assert "stray.whl would be published too" in gpuwheel("gate", "--stage=wheelhouse/dist").err


def test_bundle_is_published_once_and_is_no_variant(gpuwheel, duo):
    result = gpuwheel("index", "--no-gate", "--variants", "--json")
    assert result.json["files"] == [f"bundle/duo/{bundle().name}"]
    assert result.codes("note") == {"variant-skipped"}


def test_bundle_that_has_changed_counts_for_no_cell(gpuwheel, duo):
    with zipfile.ZipFile(bundle(), "a") as archive:
        archive.writestr("duo/added.py", "")
    assert gpuwheel("gate", "--json").codes() == {"artifact-missing"}


def test_cell_rebuilt_since_the_bundle_was_made(gpuwheel, duo):
    duo.build(B, files={"duo/added.py": b""})
    assert "Run `gpuwheel bundle`" in gpuwheel("gate", "--json").message("artifact-missing")


def test_prebuilt_library_needs_evidence_or_a_waiver(gpuwheel, duo):
    Path("libduo_xpu.so").write_bytes(library())
    duo.build(A)
    duo.build(B)
    append_to(duo.matrix_path, "[[bundle.prebuilt]]\nfiles = 'libduo_x*'\ninto = 'duo'")
    assert gpuwheel("bundle").status == 0
    duo.add_evidence(A)
    duo.add_evidence(B, libraries=["libduo_xpu.so"])
    assert gpuwheel("gate").status == 0

    shutil.rmtree(duo.out / B / "evidence")
    duo.add_evidence(B)
    assert "prebuilt duo/libduo_xpu.so" in gpuwheel("gate", "--json").message("evidence-missing")
    waiver = "[[waive]]\ncode = 'evidence-missing'\nmatch = { label = 'bundle' }\nreason = 'No XPU'"
    append_to(duo.matrix_path, waiver)
    assert gpuwheel("gate").status == 0
    assert gpuwheel("plan", "--json").codes() == {"lock-missing"}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("duo/libduo_*", "duo/other*", "matches no file"),
        ("duo/libduo_*", "duo/__init__.py", "libduo_cpu_flavourb.so, which `collect` leaves out"),
        ('"duo/libduo_*"', '["duo/libduo_*", "*/gpuwheel.json"]', "each have their own"),
        (
            "[bundle]",
            "[bundle]\nprebuilt = [{ files = 'absent', into = 'duo' }]",
            "no prebuilt file",
        ),
    ],
)
def test_bundle_that_cannot_be_made_leaves_none(gpuwheel, duo, old, new, words):
    replace_in(duo.matrix_path, old, new)
    assert words in gpuwheel("bundle", "--json").message("bundle-conflict")
    assert gpuwheel("gate", "--json").codes() == {"artifact-missing"}
