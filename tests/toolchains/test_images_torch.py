"""Build, load and test with the Python and the PyTorch that an image has."""

import json
import os
import subprocess
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.matrix.load import load_matrix
from gpuwheel.smoke.pythons import conda_python
from gpuwheel.toolchains import images_torch
from gpuwheel.toolchains.cells import lock_toolchains
from helpers import append_to, commit_all, member, replace_in

VERSION = "2.9.0a0+145a3a7.nv25.10"
BLOCK = '[[build]]\npython = "3.12"\ntorch = "image"\ntoolchain = "image:localhost/pytorch:25.10"\n'
# All that gpuwheel asks of a PyTorch. `helper` is a package that it needs and does not declare.
PACKAGES = {
    "torch/__init__.py": (
        "import helper\nclass _C: _GLIBCXX_USE_CXX11_ABI = True\nclass version: cuda = hip = None\n"
    ),
    "helper/__init__.py": "",
    # The image has an older copy of the project itself, which must not take the wheel's place.
    "tiny/__init__.py": "raise SystemExit('this is the old copy')",
}


@pytest.mark.parametrize(
    ("probed", "message"),
    [
        ({"torch_error": "ModuleNotFoundError('torch')"}, "cannot import PyTorch"),
        ({"python": "3.10.12"}, "has Python 3.10, and"),
        ({"free_threaded": "t"}, "has Python 3.12t, and"),
        ({"torch_toolkit": "cuda 12.9"}, "built for CUDA 12.9, and the cell is for CUDA 13.0"),
        ({"torch_toolkit": "cpu"}, "built for the CPU, and"),
    ],
)
def test_image_that_does_not_suit_the_cell_is_refused(cells, probed, message):
    (cell,) = cells(BLOCK + 'cuda = "13.0"\ntargets = "9.0"').values()
    suitable = {"executable": "python3", "python": "3.12.3", "torch_toolkit": "cuda 13.1"}
    images_torch.check_image(cell, "3.12", suitable)
    with pytest.raises(GpuwheelError, match=message):
        images_torch.check_image(cell, "3.12", suitable | probed)


def test_launcher_starts_the_python_on_the_images_path(tmp_path):
    programs = tmp_path / "a 'toolchain'/venv/bin"
    for path in (programs / "python", tmp_path / "image/python3"):
        path.parent.mkdir(parents=True)
        path.write_text(f'#!/bin/sh\necho "{path.name}|$PYTHONPATH|$1"\n')
        path.chmod(0o755)
    home = programs.parent.parent
    tree = SimpleNamespace(
        home=home,
        python=programs / "python",
        on_disk=Path,
        program=programs.joinpath,
        request=SimpleNamespace(python="3.12"),
    )
    images_torch.install_launcher(tree)

    def start(**variables):
        env = {"PATH": os.defpath, "PYTHONPATH": "hook", **variables}
        return subprocess.run([tree.python, "a b"], env=env, capture_output=True, text=True)

    assert start().stdout == "python|hook|a b\n"
    in_image = start(GPUWHEEL_IMAGE_PATH=str(tmp_path / "image"))
    assert in_image.stdout == f"python3|hook:{home}/venv/lib/python3.12/site-packages|a b\n"
    assert "none on its PATH" in start(GPUWHEEL_IMAGE_PATH=str(tmp_path)).stderr


def import_image(root, debian):
    """Make an image of Debian's compilers, conda-forge's Python and the stand-in of PyTorch."""
    site = root / "site"
    for name, text in PACKAGES.items():
        package = name.partition("/")[0]
        (site / package).mkdir(parents=True)
        (site / name).write_text(text)
        dist_info = site / f"{package}-{VERSION}.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Name: {package}\nVersion: {VERSION}\n")
        (dist_info / "RECORD").write_text(f"{name},,\n{dist_info.name}/METADATA,,\n")
    (root / "tmp").mkdir()
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")

    python = conda_python("3.12", "x86_64", print)
    changes = ["-c", "ENV PATH=/opt/python3/bin:/usr/bin", "-c", 'ENTRYPOINT ["/bin/false"]']
    command = ["docker", "import", *changes, "-", "localhost/pytorch:25.10"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE) as importing,
        tarfile.open(fileobj=importing.stdin, mode="w|") as archive,
    ):
        archive.add(debian.root / "debian/usr", "usr")
        archive.add(python.on_disk(python.prefix), "opt/python3")
        for path in site.iterdir():
            archive.add(path, f"opt/python3/lib/python3.12/site-packages/{path.name}")
        for name in ("tmp", "bin", "lib", "lib64"):
            archive.add(root / name, name)


@pytest.mark.engine
@pytest.mark.slow
def test_from_the_build_to_the_gate(gpuwheel, tiny, write_matrix, tmp_path_factory):
    matrix = load_matrix(write_matrix('[[build]]\ncpu = true\ntoolchain = "debian:trixie"', tiny))
    (debian,) = lock_toolchains(matrix, matrix.cells, upgrade=False).toolchains.values()
    debian.install(None, print)
    import_image(tmp_path_factory.mktemp("root"), debian)

    append_to(tiny / "setup.py", "import sys, torch\nassert sys.prefix == '/opt/python3'\n")
    append_to(tiny / "smoke/test_tiny.py", "import torch\n")
    write_matrix(f'[project]\nsmoke = "smoke"\n{BLOCK}cpu = true\n', tiny)
    assert gpuwheel("lock").status == 0
    assert "torch-2" not in (tiny / "gpuwheel.lock").read_text()
    commit_all(tiny)

    build = gpuwheel("build", "--engine=docker", "--locked", "--no-sdist", "--json")
    assert build.status == 0, build.text
    (cell,) = build.cells.values()
    assert f"Requires-Dist: torch=={VERSION}\n".encode() in member(cell["wheel"], "METADATA")
    record = json.loads(Path(cell["wheel"]).with_name("build.json").read_text())
    assert (record["toolchain"]["torch"], record["toolchain"]["torch_cxx11_abi"]) == (
        VERSION,
        "true",
    )
    assert (record["load"]["status"], record["load"]["requirements"]) == (
        "loaded",
        {"torch": VERSION},
    )

    (result,) = gpuwheel("smoke", "--json").results.values()
    assert result["status"] == "passed", result
    assert result["packages"]["torch"].startswith(VERSION)
    assert gpuwheel("gate").status == 0

    replace_in(tiny / "gpuwheel.toml", '"3.12"', '"3.11"')
    assert gpuwheel("lock").status == 0
    refused = gpuwheel("build", "--engine=docker", "--no-sdist", "--json")
    assert 'Set `python = "3.12"`' in refused.message("build-failed")
