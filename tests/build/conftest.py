"""Fixtures for the tests of `gpuwheel build`.

Tests that are marked `toolchain` compile for real. Those of a run's logic use `fake_compiler`,
which leaves out only the toolchain, the compile itself and the load.
"""

import io
import tarfile
import zipfile
from dataclasses import dataclass, field, replace

import pytest

from gpuwheel.build import steps
from gpuwheel.build.loading import step
from gpuwheel.build.loading.run import LoadOutcome
from gpuwheel.build.local import LocalEngine
from gpuwheel.core.process import CommandError
from gpuwheel.toolchains import locking
from gpuwheel.toolchains.lockfile import read_lock
from gpuwheel.toolchains.model import LoadPins
from gpuwheel.toolchains.toolchain import Toolchain
from gpuwheel.wheelhouse.records import LoadStatus, RecordedLoad
from handmade import fatbin, library
from helpers import ROOT, own_cache, without_shim

TAG = "py3-none-manylinux_2_28_x86_64"


@pytest.fixture
def build(gpuwheel):
    """Run `gpuwheel build` with the local engine, in this process."""
    return lambda *args: gpuwheel("build", "--engine=local", "--json", *args)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache that shares only toolchains and downloads with other tests."""
    directory = own_cache(tmp_path / "cache", "toolchains", "conda", "debian", "locks")
    monkeypatch.setenv("GPUWHEEL_CACHE", str(directory))
    return directory


@dataclass
class FakeCompiler:
    """Builds the project `tiny` in no time, into a library that holds its source and CFLAGS."""

    builds: list[tuple[str, int]] = field(default_factory=list)
    """The cell and the number of jobs of each attempt to build a wheel."""
    errors: list[str] = field(default_factory=list)
    """What the next attempts are to print before they fail."""
    device_code: tuple[str, ...] = ()
    loads: int = 0

    def build_wheel(self, workspace, repair_command):
        variables = {**workspace.variables, **workspace.secrets}
        self.builds.append((variables["GPUWHEEL_CELL"], int(variables["MAX_JOBS"])))
        if self.errors:
            workspace.log(self.errors.pop(0))
            raise CommandError("the build failed")

        text = (workspace.project / "tiny.c").read_text() + variables.get("CFLAGS", "")
        device_code = fatbin(self.device_code) if self.device_code else b""
        files = {
            "tiny/libtiny.so": library(text=text, device_code=device_code),
            "tiny-0.3.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 0.3\n",
            "tiny-0.3.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {TAG}\n",
            "tiny-0.3.dist-info/RECORD": "",
        }
        workspace.output.mkdir()
        with zipfile.ZipFile(workspace.output / f"tiny-0.3-{TAG}.whl", "w") as wheel:
            for name, content in files.items():
                wheel.writestr(name, content)

    def load_wheel(self, build, contents):
        """Stand in for the load, since no loader would take a hand-made library."""
        self.loads += 1
        return LoadOutcome(RecordedLoad(status=LoadStatus.LOADED))

    def build_sdist(self, workspace):
        workspace.output.mkdir()
        with tarfile.open(workspace.output / "tiny-0.3.tar.gz", "w:gz") as archive:
            archive.addfile(tarfile.TarInfo("tiny-0.3/PKG-INFO"), io.BytesIO())


@pytest.fixture
def fake_compiler(monkeypatch):
    """Have the local engine build with a FakeCompiler, and lock and install nothing."""
    compiler = FakeCompiler()
    monkeypatch.setattr(LocalEngine, "build_wheel", compiler.build_wheel)
    monkeypatch.setattr(LocalEngine, "build_sdist", compiler.build_sdist)
    monkeypatch.setattr(Toolchain, "install", lambda *args: None)
    monkeypatch.setattr(steps, "with_shim", without_shim)
    monkeypatch.setattr(step, "load_wheel", compiler.load_wheel)

    pins = next(e for e in read_lock(ROOT / "matrix/release.lock") if e.name == "cuda13.0")

    def resolve(request, cells):
        load = LoadPins(request=tuple(request.load.terms()))
        return replace(pins, cells=tuple(cells), request=tuple(request.terms()), load=load)

    monkeypatch.setattr(locking, "resolve", resolve)
    return compiler
