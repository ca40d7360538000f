"""The real side of a history: a git repository on disk, and gpuwheel's command line.

Only the toolchain and the compile are left out. A smoke run enters as a kit's would, by `--import`.
"""

import contextlib
import functools
import hashlib
import io
import json
import shutil
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpuwheel.build import finishing, steps
from gpuwheel.build.loading import step
from gpuwheel.build.loading.run import LoadOutcome
from gpuwheel.build.local import LocalEngine
from gpuwheel.cli import dispatch, main
from gpuwheel.core import process
from gpuwheel.matrix.load import load_matrix
from gpuwheel.project.smoke_tests import SmokeFileReader
from gpuwheel.release.gate.checkout import Checkout
from gpuwheel.toolchains import locking
from gpuwheel.toolchains.model import LoadPins, LockedToolchain
from gpuwheel.toolchains.toolchain import Toolchain
from gpuwheel.wheelhouse.records import LoadStatus, RecordedLoad
from handmade import fatbin, library
from helpers import Result, git, without_shim

from .specification import CUDA, NAMED_PYTHONS

_TAG = "py3-none-manylinux_2_28_x86_64"
# Each exported commit keeps a few files open.
_MOST_EXPORTS = 100
_ARCHS = {"CPU": "x86_64", "A100": "sm_80", "H100": "sm_90"}
# The lock is resolved once with these hashes in it, and an edit replaces one of them.
_FIRST_PINS = {"cpu": "a" * 64, "cuda13.0": "b" * 64}
_MATRIX = """\
schema = 1

[project]
path = "{path}"
git = {git}
smoke = "smoke"
smoke-args = ["--maxfail={checkout.smoke_args}"]
env = {{ CFLAGS = "-O{checkout.env}" }}

[[build]]
cpu = true

[[build]]
cuda = "13.0"
targets = "8.0;9.0"
gpus = ["A100", "H100"]
test-on = "all"
test-python = {pythons}

[[override]]
match = {{ backend = "cuda" }}
cmake = {{ TILES = "{checkout.cuda_cmake}" }}
"""


def gpuwheel(*args):
    """Run the command line in this process. Hypothesis cannot use a test's own `capsys`."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([*map(str, args), "--json"])
    return Result(status, out.getvalue(), err.getvalue())


def sha256_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass
class Repository:
    """A git repository with the project `demo`, its matrix and its lock."""

    root: Path
    versioned_by_git: bool
    """Such a project fills the repository. The other lies beside its matrix, in a directory."""
    first_lock: str = ""

    @property
    def matrix(self):
        return self.root / "gpuwheel.toml"

    @property
    def project(self):
        return self.root if self.versioned_by_git else self.root / "demo"

    def create(self, checkout):
        """Write the first checkout and have gpuwheel lock it."""
        self.root.mkdir()
        git(self.root, "init", "-q", "--template=")
        self.write(checkout)
        self.matrix.with_suffix(".lock").unlink()
        result = gpuwheel("lock", "-m", self.matrix)
        assert result.status == 0, result.text
        self.first_lock = self.matrix.with_suffix(".lock").read_text()
        self.write(checkout)

    def write(self, checkout, *, hidden=False):
        """Make the working tree this checkout, and with `hidden` tell git to overlook the edit."""
        for path, text in self._files(checkout).items():
            if path.exists() and path.read_text() == text:
                continue
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
            if hidden:
                git(self.root, "update-index", "--assume-unchanged", path)

    def _files(self, checkout):
        matrix = _MATRIX.format(
            path=self.project.relative_to(self.root),
            git=json.dumps(self.versioned_by_git),
            checkout=checkout,
            pythons=json.dumps(NAMED_PYTHONS if checkout.test_python else []),
        )
        for waiver in sorted(checkout.waivers):
            matrix += f'\n[[waive]]\ncode = "{waiver.code}"\nmatch.id = "{waiver.cell}"\n'
            if waiver.gpu:
                matrix += f'match.gpu = "{waiver.gpu}"\n'
            matrix += 'reason = "We have looked into it"\n'
        lock = self.first_lock.replace(_FIRST_PINS["cpu"], f"{checkout.cpu_lock:a>64}")
        lock = lock.replace(_FIRST_PINS["cuda13.0"], f"{checkout.cuda_lock:b>64}")
        pyproject = f'[project]\nname = "demo"\nversion = "1.{checkout.version}"\n'
        return {
            self.matrix: matrix,
            self.matrix.with_suffix(".lock"): lock,
            self.root / "NOTES.md": f"Draft {checkout.notes}\n",
            self.project / "pyproject.toml": pyproject,
            self.project / "demo.c": f"int answer = {checkout.source};\n",
            self.project / "smoke/test_demo.py": f"def test_{checkout.test_file}(): pass\n",
        }

    def commit(self, *, unhide):
        """Commit every edit, first making git look at the hidden ones, and return the hash."""
        if unhide:
            git(self.root, "read-tree", "--empty")
        git(self.root, "add", "-A")
        git(self.root, "-c", "maintenance.auto=0", "commit", "-q", "--allow-empty", "-m", "Change")
        return git(self.root, "rev-parse", "HEAD")

    def smoke(self, runs, wheelhouse):
        """Import what a kit, packed from the working tree, would bring back from these runs."""
        cells = {cell.id: cell for cell in load_matrix(self.matrix).cells}
        reader = SmokeFileReader()
        results = [
            {
                "cell": run.cell,
                "file": run.record.file,
                "sha256": run.record.sha256,
                "status": "passed" if run.passed else "failed",
                "reason": f"run {run.number}",
                "device": {"name": run.device, "arch": _ARCHS[run.device], "driver": "580"},
                "host": wheelhouse.name,
                "time": f"2026-01-01T00:{run.number // 60:02}:{run.number % 60:02}Z",
                "python": f"{run.python}.1",
                "tests_digest": reader.tests_digest(cells[run.cell], self.project),
            }
            for run in runs
        ]
        kit_results = self.root.with_name("evidence.json")
        kit_results.write_text(json.dumps({"schema": 1, "results": results}))
        return gpuwheel("smoke", "-m", self.matrix, "--out", wheelhouse, "--import", kit_results)


def copy_over(source, destination):
    """Merge two wheelhouses as `cp -r` or a CI service's download of artifacts does."""
    shutil.copytree(source, destination, dirs_exist_ok=True, copy_function=shutil.copyfile)


def use_fake_toolchain(monkeypatch):
    """Have `lock` and `build` download nothing, install nothing and compile in no time."""
    monkeypatch.setattr(locking, "resolve", _resolve)
    monkeypatch.setattr(Toolchain, "install", lambda *args: None)
    monkeypatch.setattr(steps, "with_shim", without_shim)
    monkeypatch.setattr(finishing, "set_rpaths", lambda *args: None)
    monkeypatch.setattr(LocalEngine, "build_wheel", _build_wheel)
    monkeypatch.setattr(LocalEngine, "build_sdist", _build_sdist)
    loaded = LoadOutcome(RecordedLoad(status=LoadStatus.LOADED))
    monkeypatch.setattr(step, "load_wheel", lambda *args: loaded)


def skip_overheads(monkeypatch):
    """Leave out work that decides nothing, and that each command would repeat."""
    monkeypatch.setattr(dispatch, "_make_parser", functools.cache(dispatch._make_parser))
    monkeypatch.setattr(process, "_watchdog", functools.partial(process._watchdog, enabled=False))


@contextlib.contextmanager
def exporting_each_commit_once():
    """Let later gates reuse what one has read of a commit, which is much of their time.

    A commit never changes, though its tags do. The working tree is still read by every gate.
    """
    real_check_out = Checkout._check_out
    exports = {}

    def check_out(working_tree, repository, commit):
        tags = repository.glob(".git/refs/tags/*")
        key = (commit, frozenset((tag.name, tag.read_text()) for tag in tags))
        if key not in exports:
            if len(exports) == _MOST_EXPORTS:
                exports.clear()
                cleanup.close()
            owner = Checkout(working_tree.matrix, working_tree._out, cleanup)
            exports[key] = real_check_out(owner, repository, commit)
        return exports[key]

    with contextlib.ExitStack() as cleanup, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkout, "_check_out", check_out)
        yield


def _resolve(request, cells):
    names = ("cuda-nvcc-13.0.88", "gxx_linux-64-14.3.0", "python-3.12.1")
    return LockedToolchain(
        name=request.name,
        platform=request.platform,
        cells=tuple(cells),
        request=tuple(request.terms()),
        conda={f"conda-forge/linux-64/{name}-0.conda": _FIRST_PINS[request.name] for name in names},
        pypi={},
        sections={},
        load=LoadPins(request=tuple(request.load.terms())),
    )


def _name_and_version(workspace):
    version = (workspace.project / "pyproject.toml").read_text().split('"')[-2]
    return f"demo-{version}", f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n"


def _build_wheel(_engine, workspace, _repair_command):
    stem, metadata = _name_and_version(workspace)
    text = (workspace.project / "demo.c").read_text() + workspace.variables["CFLAGS"]
    is_cuda = workspace.variables["GPUWHEEL_CELL"] == CUDA
    device_code = fatbin(["sm_80", "sm_90"]) if is_cuda else b""
    workspace.output.mkdir()
    with zipfile.ZipFile(workspace.output / f"{stem}-{_TAG}.whl", "w") as wheel:
        wheel.writestr("demo/libdemo.so", library(text=text, device_code=device_code))
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {_TAG}\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")


def _build_sdist(_engine, workspace):
    stem, metadata = _name_and_version(workspace)
    (workspace.project / "PKG-INFO").write_text(metadata)
    workspace.output.mkdir()
    with tarfile.open(workspace.output / f"{stem}.tar.gz", "w:gz") as archive:
        for name in ("PKG-INFO", "pyproject.toml", "demo.c"):
            archive.add(workspace.project / name, f"{stem}/{name}")
