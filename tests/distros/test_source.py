"""Unpacking a release's archive."""

import io
import tarfile

import pytest

from gpuwheel.core.errors import InputError
from gpuwheel.distros.sources.source import unpack_release


def write_archive(path, names, links=()):
    with tarfile.open(path, "w:gz") as tar:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type = tarfile.SYMTYPE
            link.linkname = target
            tar.addfile(link)
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = 4
            member.mode = 0o4000
            tar.addfile(member, io.BytesIO(b"text"))
    return path


def test_only_the_contents_of_regular_files_are_extracted(tmp_path):
    path = write_archive(tmp_path / "a.tar.gz", ["./a-1/docs/x"], links=[("a-1/docs", "../..")])

    archive = unpack_release(path, tmp_path / "out")

    assert (archive.top, archive.suffix) == ("a-1", ".tar.gz")
    extracted = tmp_path / "out/a-1/docs/x"
    assert not extracted.parent.is_symlink()
    assert extracted.read_text() == "text"
    assert extracted.stat().st_mode & 0o4600 == 0o600


@pytest.mark.parametrize(
    "names", [[], ["x"], ["a/x", "b/x"], ["a/../../x"], ["{tmp_path}/x"], ["a b/x"]], ids=str
)
def test_archive_must_hold_one_plain_directory(tmp_path, names):
    names = [name.format(tmp_path=tmp_path) for name in names]
    path = write_archive(tmp_path / "a.tar.gz", names)
    with pytest.raises(InputError, match="not all in one directory"):
        unpack_release(path, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("name", "message"), [("a.tar.gz", "cannot read"), ("a.zip", "is not a")])
def test_other_files_are_refused(tmp_path, name, message):
    (tmp_path / name).write_text("no archive")
    with pytest.raises(InputError, match=message):
        unpack_release(tmp_path / name, tmp_path / "out")
