"""Unpacking Debian's packages, on hand-made ones."""

import io
import os
import stat
import tarfile

import pytest

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.matrix.load import load_matrix
from gpuwheel.toolchains import debian
from gpuwheel.toolchains.cells import requests_for


def entry(name, kind=tarfile.REGTYPE, mode=0o644, target=""):
    info = tarfile.TarInfo(name)
    info.type = kind
    info.mode = mode
    info.linkname = target
    info.uid = 1234
    return info


def write_package(path, entries):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for info in entries:
            archive.addfile(info, io.BytesIO())
    content = b"!<arch>\n"
    for name, member in {"debian-binary": b"2.0\n", "data.tar": data.getvalue()}.items():
        content += f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(member):<10}`\n".encode() + member
    path.write_bytes(content)
    return path


def test_package_becomes_plain_files_of_this_user(tmp_path):
    entries = [
        entry("./usr/bin/tool", mode=0o4711),
        entry("./usr/bin/same", tarfile.LNKTYPE, mode=0o4711, target="./usr/bin/tool"),
        entry("./usr/bin/alias", tarfile.SYMTYPE, target="/usr/bin/tool"),
        entry("./etc/private", mode=0o600),
        entry("./run/pipe", tarfile.FIFOTYPE),
    ]
    tree = tmp_path / "tree"
    debian.unpack(write_package(tmp_path / "a.deb", entries), tree)
    tool = (tree / "usr/bin/tool").stat()
    assert (stat.S_IMODE(tool.st_mode), tool.st_uid) == (0o755, os.getuid())
    assert stat.S_IMODE((tree / "etc/private").stat().st_mode) == 0o644
    assert (tree / "usr/bin/same").samefile(tree / "usr/bin/tool")
    assert str((tree / "usr/bin/alias").readlink()) == "/usr/bin/tool"
    assert not (tree / "run/pipe").exists()


@pytest.mark.parametrize(
    "entries",
    [
        [entry("../outside/file")],
        [entry("link", tarfile.SYMTYPE, target="../outside"), entry("link/file")],
        [entry("copy", tarfile.LNKTYPE, target="../a.deb")],
    ],
    ids=["by its name", "through a symbolic link", "by a hard link"],
)
def test_entry_that_leads_out_is_refused(tmp_path, entries):
    (tmp_path / "outside").mkdir()
    with pytest.raises(GpuwheelError, match="leads out of its package"):
        debian.unpack(write_package(tmp_path / "a.deb", entries), tmp_path / "tree")
    assert list((tmp_path / "outside").iterdir()) == []


@pytest.mark.parametrize(("version", "is_refused"), [("6.4.3-5", False), ("7.2.4-1~exp2", True)])
def test_suite_with_another_release_is_not_locked(
    version, is_refused, write_matrix, tmp_path, monkeypatch
):
    (tmp_path / "setup.py").touch()
    block = '[[build]]\nrocm = "6.4"\ntargets = "gfx90a"\ntoolchain = "debian:sid"'
    matrix = load_matrix(write_matrix(block))
    (request,) = requests_for(matrix, matrix.cells).values()
    (wanted,) = request.sections
    name = f"libamdhip64-dev_{version}_amd64.deb"
    listing = f"'http://mirror.invalid/pool/main/r/rocm-hipamd/{name}' {name} 1 SHA256:00"
    monkeypatch.setenv("GPUWHEEL_DEBIAN_MIRROR", "http://mirror.invalid")
    monkeypatch.setattr(debian, "capture", lambda *args, **options: listing)
    if is_refused:
        with pytest.raises(GpuwheelError, match=r"debian:sid has ROCm 7\.2, not 6\.4"):
            wanted.resolve("x86_64")
    else:
        assert wanted.resolve("x86_64") == {f"sid/pool/main/r/rocm-hipamd/{name}": "00"}
