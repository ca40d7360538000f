"""A release with PyTorch, served on loopback beside stand-ins of PyPI and PyTorch's index.

Real pip and uv install from them into fresh environments. Each wheel's module says which it is.
"""

import contextlib
import functools
import html
import http.server
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import venv
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from pytorch_stand_in import IndexServer, serving, wheel
from uv import find_uv_bin

import handmade
from gpuwheel.cli import main
from gpuwheel.wheelhouse import packing
from handmade import HandmadeRelease
from helpers import in_browser

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PYTHON_TAG = f"cp{PYTHON.replace('.', '')}"
NIGHTLY = "2.15.0.dev20260915"

MATRIX = f"""
schema = 1
[index]
url = "{{index_url}}"
pytorch-url = "{{pytorch_url}}"
[defaults]
python = "{PYTHON}"
[[build]]
cuda = "12.8"
targets = "7.0;9.0"
torch = "2.9"
[[build]]
cuda = "13.0"
targets = "9.0;12.0"
torch = ["2.9", "2.11", "nightly-20260915"]
[[build]]
rocm = "6.4"
targets = "gfx942"
torch = "2.9"
[[build]]
cpu = true
torch = "2.9"
"""
# The PyTorch that each wheel was built against. One with no local version is PyPI's.
TORCH_OF = {
    "cu128.torch2.9": "2.9.1",
    "cu130.torch2.9": "2.9.1+cu130",
    "cu130.torch2.11": "2.11.0",
    "cu130.torchnightly20260915": f"{NIGHTLY}+cu130",
    "rocm6.4.torch2.9": "2.9.1+rocm6.4",
    "cpu.torch2.9": "2.9.1+cpu",
}


def build(house, cell, *, requires=(), torch=None, files=None):
    """Admit a hand-made wheel that has requirements, and that records its PyTorch."""
    plain_write_wheel = handmade.write_wheel

    def write_wheel(directory, members, stamp, **options):
        name = cell.settings.name.replace("-", "_") or options["name"]
        plain = plain_write_wheel(directory, members, stamp, **options | {"name": name})
        with tempfile.TemporaryDirectory() as scratch:
            tree = Path(scratch, "tree")
            packing.unpack(plain, tree)
            body = Path(
                scratch, packing.set_version(tree, plain.name, options["version"], requires)
            )
            next(tree.glob("*.dist-info/gpuwheel.json")).unlink()
            packing.pack_body(tree, body)
            plain.unlink()
            packing.seal(body, stamp.text(), plain)
        return plain

    code = (
        {"hip_code": handmade.offload_bundle(list(map(str, cell.targets)))}
        if cell.keys["rocm"]
        else {}
    )
    toolchain = {"kind": "conda", "python": "3.12.1"} | ({"torch": torch} if torch else {})
    members = {f"{house.name}/__init__.py": f"ORIGIN = {cell.label!r}\n".encode()}
    with mock.patch.object(handmade, "write_wheel", write_wheel):
        admission = house.build(
            cell.id,
            library=handmade.library_for(cell, **code),
            files=members | (files or {}),
            toolchain=toolchain,
        )
    assert [each.message for each in admission.findings if each.severity == "error"] == []


def start_release(directory, matrix):
    """Make a project called demo with this matrix, and an empty wheelhouse."""
    (directory / "project").mkdir()
    (directory / "project/pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1.0"\n')
    (directory / "project/gpuwheel.toml").write_text(matrix)
    return HandmadeRelease(directory / "project/gpuwheel.toml", out=directory / "wheelhouse")


def index_arguments(house, directory):
    return [
        *("index", "--no-gate", "--json", f"--matrix={house.matrix_path}", f"--out={house.out}"),
        *(f"--dest={directory / 'index'}", f"--selector-dest={directory / 'dist'}"),
    ]


@contextlib.contextmanager
def serving_directory(directory, handler=http.server.SimpleHTTPRequestHandler):
    """Serve files as a static host does, and give the URL."""

    class Quiet(handler):
        def log_message(self, *arguments):
            pass

    for_directory = functools.partial(Quiet, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), for_directory) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@dataclass
class ServedRelease:
    directory: Path
    house: HandmadeRelease
    url: str
    pypi: IndexServer
    pytorch: IndexServer

    @property
    def selector(self):
        return self.directory / "dist/demo-1.0.tar.gz"


@contextlib.contextmanager
def served_release(directory):
    """Publish `MATRIX`'s wheels, with the selector on PyPI and with what tempts an installer."""
    with (
        serving_directory(directory / "index") as url,
        serving("/simple", 404) as pypi,
        serving("/whl", 403) as pytorch,
    ):
        _publish_pytorch(pypi, pytorch)
        house = start_release(directory, MATRIX.format(index_url=url, pytorch_url=pytorch.url))
        for cell in house.cells.values():
            torch = TORCH_OF[cell.label]
            pin = f"torch=={NIGHTLY}" if cell.nightly else f"torch=={cell.torch}.*"
            build(house, cell, requires=[pin, "numpy>=2"], torch=torch)
        assert main(index_arguments(house, directory)) == 0
        release = ServedRelease(directory, house, url, pypi, pytorch)
        pypi.add((release.selector.name, release.selector.read_bytes()))
        yield release


def _publish_pytorch(pypi, pytorch):
    pypi.add(wheel("numpy", "2.3.0", origin="pypi"))
    pytorch.add(wheel("numpy", "1.26.3", origin="old copy"))
    # PyPI has a later patch than the other builds have, which pip would take for the newest.
    for version, origin in [("2.9.1", "cu128"), ("2.9.2", "cu128 later"), ("2.11.0", "cu130")]:
        pypi.add(wheel("torch", version, origin=origin))
    for name in ("cpu", "cu128", "cu130"):
        pytorch.add(wheel("torch", f"2.9.1+{name}", origin=name), name)
    needs = ["pytorch-triton-rocm==3.5.0"]
    pytorch.add(wheel("torch", "2.9.1+rocm6.4", requires=needs, origin="rocm6.4"), "rocm6.4")
    pytorch.add(wheel("pytorch-triton-rocm", "3.5.0"), "rocm6.4")
    needs = ["triton==3.7.0a1+git1234567"]
    pytorch.add(
        wheel("torch", f"{NIGHTLY}+cu130", requires=needs, origin="nightly"), "nightly/cu130"
    )
    pytorch.add(wheel("torch", "2.15.0.dev20260916+cu130", origin="next day"), "nightly/cu130")
    pytorch.add(wheel("triton", "3.7.0a1+git1234567"), "nightly/cu130")
    pypi.add(wheel("triton", "3.6.0"))


class UserEnvironment:
    """A fresh, active virtual environment, whose `pip` and `uv` know only the given PyPI."""

    def __init__(self, directory, pypi_url, *, cache=None):
        self.directory = directory
        self.prefix = directory / "venv"
        venv.create(self.prefix, symlinks=True)
        python = self.prefix / "bin/python"
        # Giving each environment a pip of its own would take seconds.
        runner = Path(importlib.util.find_spec("pip").origin).with_name("__pip-runner__.py")
        launcher = self.prefix / "bin/pip"
        launcher.write_text(f'#!/bin/sh\nexec "{python}" "{runner}" "$@"\n')
        launcher.chmod(0o755)
        (self.prefix / "bin/uv").symlink_to(find_uv_bin())
        cache = cache or directory / "cache"
        self.variables = {
            "PATH": f"{self.prefix / 'bin'}{os.pathsep}{os.defpath}",
            "HOME": str(directory),
            "VIRTUAL_ENV": str(self.prefix),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": pypi_url,
            "PIP_CACHE_DIR": str(cache / "pip"),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_NO_CONFIG": "1",
            "UV_DEFAULT_INDEX": pypi_url,
            "UV_CACHE_DIR": str(cache / "uv"),
            "UV_PYTHON_DOWNLOADS": "never",
            # The machine that runs the tests may have a GPU.
            "CUDA_VISIBLE_DEVICES": "",
        }

    def attempt(self, line, **variables):
        """Run a shell command, and return its status and its output with no line breaks."""
        done = subprocess.run(
            line,
            shell=True,
            cwd=self.directory,
            env=self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return done.returncode, " ".join(done.stdout.split())

    def run(self, line, **variables):
        status, output = self.attempt(line, **variables)
        assert status == 0, output
        return output

    def origins(self, *names):
        """Return what each installed module says of itself."""
        site = self.prefix / f"lib/python{PYTHON}/site-packages"
        texts = [(site / name / "__init__.py").read_text() for name in names]
        return tuple(text.split("'")[1] for text in texts)


def page_answers(url, queries, directory):
    """Open the page with each query, and return the (tag, text) of each part of its answer.

    One Chromium serves for all, through a page of frames that lies beside the index's own.
    """
    frames = "".join(
        f'<iframe src="index.html?{html.escape(query)}"></iframe>' for query in queries
    )
    script = """onload = () => report.textContent = JSON.stringify(Array.from(frames,
        frame => [...frame.document.getElementById("answer").children]
            .map(part => [part.localName, part.textContent])))"""
    return run_in_browser(url, directory, f"{frames}<script>{script}</script>")


def run_in_browser(url, directory, body):
    """Serve a page beside the index's, and return the JSON that it puts into `report`."""
    (directory / "index/test.html").write_text(f'<!DOCTYPE html><pre id="report"></pre>{body}')
    dom = in_browser(f"{url}/test.html", directory / "profile")
    return json.loads(html.unescape(re.search('<pre id="report">(.*?)</pre>', dom)[1]))
