"""Admission of each kind of artifact, on hand-made files."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwheel.core.files import sha256_of
from gpuwheel.core.findings import Finding
from gpuwheel.wheelhouse.admission import Candidate, admit
from gpuwheel.wheelhouse.records import ArtifactKind, LoadStatus, RecordedLoad
from handmade import HandmadeRelease, fatbin, library, library_for, stamp_for, write_wheel
from helpers import CU130, append_to

MATRIX = """
[[build]]
cuda = "13.0"
targets = "8.0;9.0"
[ops.twice]
symbol = "twice"
stub = "twice is not compiled"
"""
BUNDLE = "linux-x86_64-bundle"


@pytest.fixture
def house(write_matrix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return HandmadeRelease(write_matrix(MATRIX))


@pytest.fixture
def cell(house):
    return house.cells[CU130]


@pytest.fixture
def submit(house, cell):
    """Admit a file into the directory of that name."""

    def submit(kind, path, directory_name=CU130, load=None, **changes):
        candidate = Candidate(kind=kind, path=path, cell=cell, stamp=stamp_for(cell), engine="test")
        directory = house.wheelhouse.directory(directory_name)
        with directory.lock():
            return admit(replace(candidate, **changes), house.matrix, directory, load)

    return submit


def write_package(name, content):
    """Write a zip that installs one library. The audit goes by the bytes, whatever the name."""
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("usr/lib64/libdemo.so", content)
    return Path(name)


def write_file(name):
    Path(name).write_text(name)
    return Path(name)


def names_in(directory):
    return sorted(path.name for path in directory.iterdir() if not path.name.startswith("."))


def codes(admission):
    return {finding.code for finding in admission.findings}


def test_wheel_is_accepted_with_its_record(house):
    admission = house.build(CU130)
    assert (admission.accepted, admission.findings) == (True, [])
    artifact = house.wheelhouse.directory(CU130).artifact()
    assert (artifact.path, artifact.record) == (admission.path, admission.record)
    assert (artifact.kind, artifact.is_intact) == (ArtifactKind.WHEEL, True)
    assert (artifact.is_distro_package, artifact.packages) == (False, [admission.path])


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"device_code": b""}, "no-device-code"),
        ({"device_code": fatbin(["sm_80"])}, "target-missing"),
        ({"device_code": fatbin(["sm_80", "sm_90"], "12.8")}, "toolkit-mismatch"),
        ({"needed": ["libcudart.so.12"]}, "toolkit-mismatch"),
        ({"exports": []}, "op-compiled-out"),
        ({"text": "twice is not compiled"}, "op-compiled-out"),
        ({"runpath": "/home/me/build"}, "runpath-leak"),
        ({"arch": "aarch64"}, "platform-tag-wrong"),
    ],
)
def test_planted_fault_is_rejected_and_the_good_wheel_set_aside(house, cell, fault, code):
    good = house.build(CU130).path
    admission = house.build(CU130, library=library_for(cell, **fault))
    assert not admission.accepted
    assert code in codes(admission)
    assert {finding.where.path for finding in admission.findings} == {admission.path}

    directory = house.wheelhouse.directory(CU130)
    assert (directory.artifact(), directory.rejection()) == (None, admission.record)
    assert names_in(directory.path) == ["build.log", "rejected", "superseded"]
    assert names_in(directory.rejected_path) == ["build.json", good.name]
    assert names_in(directory.superseded_path) == ["build.json", good.name]

    house.build(CU130)
    assert names_in(directory.path) == ["build.json", "build.log", good.name]


def test_waived_fault_is_accepted_and_recorded_without_a_path(house, cell):
    append_to(house.matrix_path, '[[waive]]\ncode = "runpath-leak"\nreason = "On purpose"')
    house.reload()
    admission = house.build(CU130, library=library_for(cell, runpath="/opt/lib"))
    assert admission.accepted
    (recorded,) = json.loads(admission.path.with_name("build.json").read_text())["findings"]
    assert (recorded["severity"], recorded["waived"]) == ("note", "On purpose")
    assert "path" not in recorded


def test_bundle_is_judged_only_by_the_rules_of_the_whole_file(submit, cell):
    def admit_bundle(content):
        wheel = write_wheel(Path(), {"demo/libdemo.so": content}, stamp_for(cell))
        return submit(ArtifactKind.BUNDLE, wheel, BUNDLE)

    # With no device code and no operation, this would fail as the cell's own wheel.
    assert admit_bundle(library()).findings == []
    leaky = admit_bundle(library(runpath="/home/me/build"))
    assert not leaky.accepted
    assert [(f.code, f.cell) for f in leaky.findings] == [("runpath-leak", BUNDLE)]


def test_distros_build_is_held_to_the_toolkit_that_built_it(submit, cell):
    kind = ArtifactKind.DISTRO_PACKAGE
    content = library_for(cell, device_code=fatbin(cell.targets, "12.8"))
    refused = submit(kind, write_package("demo.zip", content))
    assert (refused.accepted, codes(refused)) == (False, {"toolkit-mismatch"})

    stamp = stamp_for(cell).model_copy(update={"cell": cell.summary() | {"version": "12.8"}})
    admission = submit(kind, write_package("demo.zip", content), stamp=stamp)
    assert (admission.findings, admission.record.kind) == ([], kind)


def test_a_tarball_among_the_parts_condemns_no_other_compressed_file(house, submit, cell):
    directory = house.wheelhouse.directory(CU130).path
    directory.mkdir(parents=True, exist_ok=True)
    for name in ("build.log.gz", "demo_0.orig.tar.gz"):
        (directory / name).write_text("From earlier")
    package = write_package("demo_1.deb.zip", library_for(cell))
    submit(ArtifactKind.DISTRO_PACKAGE, package, parts=[write_file("demo_1.orig.tar.gz")])
    assert {path.name for path in directory.glob("*.gz")} == {"build.log.gz", "demo_1.orig.tar.gz"}


def test_new_distros_files_are_recorded_and_cleared(house, submit, cell):
    def admit_version(version, source_suffix):
        bindings = write_package(f"py-demo-{version}.apk", library_for(cell))
        return submit(
            ArtifactKind.DISTRO_PACKAGE,
            write_package(f"demo-{version}.apk", library_for(cell)),
            parts=[bindings, write_file(f"demo-{version}.{source_suffix}")],
            installed_parts=[bindings],
        )

    directory = house.wheelhouse.directory(CU130)
    admit_version(1, "src")
    (directory.path / "notes.txt").write_text("The user's own")
    (directory.path / "demo-0.apk").write_text("Left by a run that was killed")
    admit_version(2, "source")
    ours = ["build.json", "demo-2.apk", "demo-2.source"]
    assert names_in(directory.path) == [*ours, "notes.txt", "py-demo-2.apk"]
    artifact = directory.artifact()
    assert [path.name for path in artifact.packages] == ["demo-2.apk", "py-demo-2.apk"]
    assert (artifact.is_distro_package, artifact.is_intact) == (True, True)

    append_to(directory.path / "demo-2.source", "changed")
    assert not directory.artifact().is_intact
    directory.supersede()
    assert names_in(directory.path) == ["notes.txt", "superseded"]


def test_sdist_replaces_only_its_own_projects(house, submit):
    for name in ("demo-1.0.tar.gz", "demo-extra-1.0.tar.gz", "demo-2.0.tar.gz"):
        # A cell has one project, so the other project's sdist comes from another cell.
        stamp = stamp_for(house.cells[CU130])
        if "extra" in name:
            stamp = stamp.model_copy(update={"cell": {"id": "another"}})
        admission = submit(ArtifactKind.SDIST, write_file(name), "sdist", stamp=stamp)
        assert admission.accepted
    assert [path.name for path in house.wheelhouse.sdists()] == [
        "demo-2.0.tar.gz",
        "demo-extra-1.0.tar.gz",
    ]
    record = json.loads((house.out / "sdist/demo.build.json").read_text())
    assert (record["kind"], record["file"]) == ("sdist", "demo-2.0.tar.gz")
    # The original is the build cache's, and must still be there.
    assert record["sha256"] == sha256_of(admission.path) == sha256_of(Path("demo-2.0.tar.gz"))


def test_only_an_intact_artifact_with_the_expected_record_is_reused(house):
    admission = house.build(CU130)
    expected = admission.record.as_json()
    directory = house.wheelhouse.directory(CU130)
    assert directory.reuse_if_unchanged(expected).path == admission.path
    assert directory.reuse_if_unchanged(expected | {"engine": "other"}) is None
    admission.path.write_bytes(b"damaged")
    assert directory.reuse_if_unchanged(expected) is None
    directory.record_path.write_text("{")
    assert directory.reuse_if_unchanged(expected) is None
    assert house.build(CU130).accepted


@pytest.mark.parametrize("status", LoadStatus)
def test_load_is_recorded_and_only_its_failure_rejects_the_wheel(house, submit, cell, status):
    account = RecordedLoad(status=status, glibc="2.28", requirements={"numpy": "2.0"})
    has_failed = status is LoadStatus.FAILED
    findings = [Finding("error", "load-failed", "No such symbol.", CU130)] if has_failed else []
    wheel = write_wheel(Path(), {"demo/libdemo.so": library_for(cell)}, stamp_for(cell))

    admission = submit(ArtifactKind.WHEEL, wheel, load=lambda *audited: (account, findings))
    assert admission.accepted != has_failed
    directory = house.wheelhouse.directory(CU130)
    assert (directory.rejection() or directory.artifact().record).load == account


def test_failed_load_needs_its_waiver_at_the_gate_too(gpuwheel, house, submit, cell):
    matrix = house.matrix_path.read_text()
    append_to(house.matrix_path, '[[waive]]\ncode = "load-failed"\nreason = "For now"')
    house.reload()
    failure = Finding("error", "load-failed", "No such symbol.", CU130)
    outcome = (RecordedLoad(status=LoadStatus.FAILED), [failure])
    wheel = write_wheel(Path(), {"demo/libdemo.so": library_for(cell)}, stamp_for(cell))
    assert submit(ArtifactKind.WHEEL, wheel, load=lambda *audited: outcome).accepted

    gate = ["gate", "-m", house.matrix_path, "--json"]
    assert "load-failed" in gpuwheel(*gate).codes("note")
    house.matrix_path.write_text(matrix)
    assert "load-failed" in gpuwheel(*gate).codes("error")


def test_wheel_that_fails_its_audit_is_not_loaded(submit, cell):
    content = library_for(cell, device_code=b"")
    wheel = write_wheel(Path(), {"demo/libdemo.so": content}, stamp_for(cell))
    admission = submit(ArtifactKind.WHEEL, wheel, load=pytest.fail)
    assert (admission.accepted, admission.record.load) == (False, None)
