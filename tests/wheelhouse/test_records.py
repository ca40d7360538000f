"""Reading build records, including those that gpuwheel 0.1.0 wrote."""

import json

import pytest

from gpuwheel.core.errors import InputError
from gpuwheel.wheelhouse.records import ArtifactKind, BuildRecord

HASH = "0" * 64
OF_0_1_0 = {
    "schema": 1,
    "gpuwheel": "0.1.0",
    "cell": {"id": "linux-x86_64-cpu"},
    "toolchain": {},
    "source": {"commit": None, "dirty": False, "digest": HASH},
    "file": "demo-1.0-py3-none-any.whl",
    "sha256": HASH,
    "size": 1,
    "engine": "local",
}


@pytest.fixture
def read(tmp_path):
    def read(**changes):
        path = tmp_path / "build.json"
        path.write_text(json.dumps(OF_0_1_0 | changes))
        return BuildRecord.read(path, "build record")

    return read


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({}, ArtifactKind.WHEEL),
        ({"members": {"a": {"sha256": HASH, "libraries": []}}}, ArtifactKind.BUNDLE),
        ({"file": "demo-1.0-image.zip"}, ArtifactKind.DISTRO_PACKAGE),
        ({"file": "demo-1.0-1.x86_64.rpm"}, ArtifactKind.DISTRO_PACKAGE),
        ({"file": "libdemo0_1.0-1_amd64.deb"}, ArtifactKind.DISTRO_PACKAGE),
    ],
)
def test_record_of_0_1_0_is_given_a_kind(read, changes, kind):
    assert read(**changes).kind is kind


def test_record_of_0_1_0_is_told_which_parts_users_install(read):
    installed = ["python3-demo-1.0-1.noarch.rpm", "libdemo-dev_1.0-1_amd64.deb"]
    others = [
        "demo-1.0-1.src.rpm",
        "demo-debuginfo-1.0-1.x86_64.rpm",
        "demo-debugsource-1.0-1.x86_64.rpm",
        "libdemo0-dbgsym_1.0-1_amd64.deb",
        "demo_1.0-1.dsc",
    ]
    record = read(file="demo-1.0-1.x86_64.rpm", parts=dict.fromkeys(others + installed, HASH))
    assert record.installed_parts == installed


def test_what_a_record_states_is_never_inferred(read):
    record = read(kind="archive", parts={"other.rpm": HASH})
    assert (record.kind, record.installed_parts) == (ArtifactKind.ARCHIVE, [])


def test_field_of_a_later_release_is_kept(read):
    assert read(novelty=1).as_json()["novelty"] == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"schema": 2}, "has schema 2"),
        ({"file": "../elsewhere.whl"}, "file: String should match"),
        ({"file": None}, "file: Input should be"),
        ({"parts": 3}, "parts: Input should be"),
        ({"kind": "snap"}, "kind: Input should be"),
        ({"kind": "archive", "installed_parts": ["unhashed.rpm"]}, "not among the parts"),
    ],
)
def test_bad_record_is_an_input_error(read, changes, words):
    with pytest.raises(InputError, match=words):
        read(**changes)
