"""What tests of several stages share."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
import zipfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import psutil

from gpuwheel.core.cache import cache_dir
from gpuwheel.core.files import digest_of, file_lock, sha256_of
from gpuwheel.matrix.load import load_matrix
from gpuwheel.toolchains import conda
from gpuwheel.toolchains.cells import read_toolchains

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests/cases"
PROJECTS = ROOT / "tests/projects"
WINDOWS, ROCM = "windows-x86_64-cu130", "linux-x86_64-rocm6.4"
CPU, CU128, CU130 = (f"linux-x86_64-{label}" for label in ("cpu", "cu128", "cu130"))
TWO_CELLS = "[[build]]\ncpu = true\naxes = { n = [1, 2] }\n"
# Toolchains and downloads are too large to fetch for each run, so the tests keep them here.
TEST_CACHE = Path(
    os.environ.get("GPUWHEEL_TEST_CACHE") or platformdirs.user_cache_dir("gpuwheel-tests")
).resolve()
SHARED_CACHE_PARTS = (
    *("conda", "debian", "pypi", "runtimes", "test-tools", "test-wheels", "toolchains", "wine"),
    "locks",  # They guard the parts above.
)


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        return self.out + self.err

    def findings(self, severity=None):
        return [f for f in self.json["findings"] if severity in (None, f["severity"])]

    def codes(self, severity=None):
        return {finding["code"] for finding in self.findings(severity)}

    def message(self, code):
        return "\n".join(f["message"] for f in self.findings() if f["code"] == code)

    @property
    def results(self):
        return {each["cell"]: each for each in self.json["results"]}

    @property
    def cells(self):
        return {cell["id"]: cell for cell in self.json["cells"]}


def git(folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return run("git", *identity, *args, cwd=folder).strip()


def commit_all(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_gpuwheel(*args, before=(), python=sys.executable, **options):
    """In a process of its own, for fixtures that outlive a test and for changed environments."""
    command = [*before, python, "-m", "gpuwheel", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return Result(done.returncode, done.stdout, done.stderr)


@contextlib.contextmanager
def start_gpuwheel(*args, stdout=subprocess.DEVNULL, **options):
    """In a process group of its own, as a shell would start it."""
    command = [sys.executable, "-m", "gpuwheel", *map(str, args)]
    with subprocess.Popen(command, stdout=stdout, process_group=0, **options) as process:
        try:
            yield process
        except BaseException:
            process.terminate()
            raise


def own_cache(folder, *shared):
    """Make an empty cache in which only these parts are shared with other tests and runs."""
    folder.mkdir(exist_ok=True)
    for name in shared:
        (TEST_CACHE / name).mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(TEST_CACHE / name)
    return folder


def wheelhouse_state(folder):
    """The hash of each file. Logs are told apart only by name, as they hold times."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(p.relative_to(folder)): p.suffix != ".log" and sha256_of(p) for p in files}


def containers(engine):
    listing = [engine, "ps", "-aq", "--filter=label=gpuwheel.job"]
    return [] if engine == "local" else run(*listing).split()


def copy_project(source, folder):
    """With a file of its own, so that no earlier run's build is found in the cache."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "nonce").write_text(uuid.uuid4().hex)
    return folder


def copy_ltgemm(folder):
    """ltgemm with its matrix and lock. Returns the matrix."""
    copy_project(ROOT / "kernels", folder / "kernels")
    return shutil.copytree(ROOT / "matrix", folder / "matrix") / "release.toml"


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def append_to(path, text):
    path.write_text(f"{path.read_text()}\n{text}\n")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


def sleepers(mark):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", mark]]


def member(wheel, suffix):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(suffix))
        return archive.read(name)


@functools.cache
def toolchain(cell_id):
    """One of ltgemm's own, installed."""
    matrix = load_matrix(ROOT / "matrix/release.toml")
    found = read_toolchains(matrix, matrix.select([cell_id])).toolchains[cell_id]
    found.install(None, print)
    return found


def conda_tools(*specs):
    """The folder of these programs, installed from conda-forge."""
    prefix = cache_dir("test-tools") / digest_of(specs)[:16]
    with file_lock(prefix.with_suffix(".lock")):
        if not (prefix / "complete").exists():
            conda.install_newest(specs, "linux-64", prefix)
            (prefix / "complete").touch()
    return prefix / "bin"


def in_browser(url, profile):
    """The page as Chromium has it once its scripts have run."""
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--allow-file-access-from-files", "--dump-dom"]
    flags += [f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    return run("chromium", *flags, url, timeout=120)


def tool(name, *args, cell_id=CU130, **options):
    """Run a program of a real toolchain."""
    variables = toolchain(cell_id).variables()
    return run(name, *args, env=variables, **options)


def without_shim(workspace, cell, run_python):
    """With no toolchain there is no compiler to stand in front of, and so no call to record."""
    workspace.call_record.touch()
    return workspace
