"""The audit of wheels that were built elsewhere, on hand-made ones."""

import contextlib
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.binaries.mach_o import read_mach_o
from gpuwheel.binaries.region import FileRegion
from gpuwheel.checks.audit.run import audit_external
from gpuwheel.core.errors import CorruptError
from handmade import foreign_wheel, library, mach_o, universal

MODULE = "demo/_c.cpython-312-darwin.so"
ARM = "cp312-cp312-macosx_11_0_arm64"
BOTH = "cp312-cp312-macosx_10_13_universal2"
PURE = "py3-none-any"
INTEL = mach_o("x86_64", macos=(10, 13))


def faults(wheel):
    findings = audit_external(wheel, "x")[1]
    return [finding for finding in findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("tag", "files"),
    [
        (PURE, {"demo.py": b""}),
        (PURE, {"demo/launcher": mach_o(kind=2)}),
        (ARM, {MODULE: mach_o(needed=["@rpath/libtorch.dylib"])}),
        (ARM, {MODULE: mach_o(macos=(11, 3))}),
        (BOTH, {MODULE: universal(INTEL, mach_o())}),
        ("cp310-abi3-macosx_11_0_arm64", {"demo/_c.abi3.so": mach_o()}),
        ("py3-none-musllinux_1_2_x86_64", {"demo/libdemo.so": library()}),
    ],
)
def test_a_sound_wheel_has_only_a_note_of_what_was_not_judged(tmp_path, tag, files):
    (note,) = audit_external(foreign_wheel(tmp_path, f"demo-1.0-{tag}", files), "x")[1]
    assert (note.severity, note.code) == ("note", "not-judged")


@pytest.mark.parametrize(
    ("tag", "files", "expected", "words"),
    [
        (PURE, {MODULE: mach_o()}, "error platform-tag-wrong", "for macOS"),
        (PURE, {"libc.so": library()}, "error platform-tag-wrong", "for Linux"),
        (PURE, {"c.so": library(), "c.dylib": mach_o()}, "warning platform-tag-wrong", "any"),
        (ARM, {"demo.py": b""}, "warning platform-tag-wrong", "holds no binary"),
        (ARM, {MODULE: INTEL}, "error platform-tag-wrong", "no arm64 code"),
        (BOTH, {MODULE: mach_o()}, "error platform-tag-wrong", "no x86_64 code"),
        (ARM, {MODULE: mach_o(), "tool": INTEL}, "warning platform-tag-wrong", "in tool"),
        (ARM, {"demo/libc.so": library()}, "error platform-tag-wrong", "linux x86_64"),
        (ARM, {MODULE: mach_o(macos=(14, 0))}, "warning platform-tag-wrong", "macOS 14.0"),
        ("py3-none-win_amd64", {"c.dylib": mach_o()}, "error platform-tag-wrong", "for macOS"),
        ("cp313-cp313-macosx_11_0_arm64", {MODULE: mach_o()}, "error python-abi-wrong", "cp312"),
        ("cp312-abi3-macosx_11_0_arm64", {MODULE: mach_o()}, "error python-abi-wrong", "cp312"),
        ("py3-none-macosx_11_0_arm64", {MODULE: mach_o()}, "error python-abi-wrong", "cp312"),
        (ARM, {MODULE: mach_o(needed=["/opt/libomp.dylib"])}, "error library-missing", "delocate"),
        (ARM, {MODULE: mach_o()[:40]}, "error wheel-invalid", "cut short"),
    ],
)
def test_tags_are_compared_with_the_binaries(tmp_path, tag, files, expected, words):
    wheel = foreign_wheel(tmp_path, f"demo-1.0-{tag}", files)
    (finding,) = faults(wheel)
    assert f"{finding.severity} {finding.code}" == expected
    assert words in finding.message
    assert wheel.name in finding.message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"after_record": {"demo.py": b"other"}}, "another hash for demo.py"),
        ({"after_record": {"extra.py": b""}}, "no usable hash of extra.py"),
        ({"after_record": {"demo.py": None}}, "lacks demo.py"),
        ({"after_record": {"demo-1.0.dist-info/RECORD": None}}, "lacks RECORD"),
        ({"after_record": {"demo-1.0.dist-info/RECORD": b"\xff"}}, "cannot be read"),
        ({"after_record": {"x-1.dist-info/METADATA": b""}}, "2 .dist-info directories"),
        ({"metadata": "Requires-Dist: torch >= two\n"}, "cannot be parsed"),
    ],
)
def test_an_invalid_wheel_cannot_be_waived(tmp_path, options, words):
    (finding,) = faults(foreign_wheel(tmp_path, f"demo-1.0-{PURE}", {"demo.py": b""}, **options))
    assert (finding.code, finding.waivable) == ("wheel-invalid", False)
    assert words in finding.message


@pytest.mark.parametrize(
    ("name", "code"),
    [
        (f"demo-1.0+cpu-{PURE}.whl", "wheel-invalid"),
        (f"other-1.0-{PURE}.whl", "wheel-invalid"),
        ("demo.whl", "wheel-invalid"),
        ("demo-1.0-cp312-none-any.whl", "platform-tag-wrong"),
    ],
)
def test_a_renamed_wheel_is_noticed(tmp_path, name, code):
    wheel = foreign_wheel(tmp_path, f"demo-1.0-{PURE}", {"demo.py": b""})
    assert [finding.code for finding in faults(wheel.rename(tmp_path / name))] == [code]


VERSIONS = st.tuples(st.integers(10, 40), st.integers(0, 20))
NAMES = st.lists(st.text("/@abc._", min_size=1, max_size=20), max_size=3)


@given(VERSIONS, NAMES, st.booleans())
def test_mach_o_headers_are_read_back(version, needed, is_universal):
    data = mach_o(macos=version, needed=needed)
    if is_universal:
        data = universal(INTEL, data)
    last = read_mach_o(FileRegion.whole(io.BytesIO(data)))[-1]
    assert (last.processor, last.oldest_macos, last.needed) == ("arm64", version, tuple(needed))


@given(st.dictionaries(st.integers(0, 200), st.integers(0, 255), max_size=6), st.integers(0, 300))
def test_a_damaged_mach_o_file_is_read_or_called_corrupt(damage, length):
    data = bytearray(universal(INTEL, mach_o()))
    for offset, value in damage.items():
        data[offset] = value
    with contextlib.suppress(CorruptError):
        assert len(read_mach_o(FileRegion.whole(io.BytesIO(data[:length])))) <= 15
