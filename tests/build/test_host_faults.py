"""A full disk, an engine that dies, a compiler killed for memory, and bad downloads."""

import contextlib
import hashlib
import http.server
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import threading
import uuid
from pathlib import Path

import psutil
import pytest

from daemons import succeeds
from gpuwheel.core.process import running
from helpers import (
    CPU,
    PROJECTS,
    TWO_CELLS,
    append_to,
    containers,
    copy_project,
    own_cache,
    replace_in,
    run,
    run_gpuwheel,
    sleepers,
    start_gpuwheel,
    wait_for,
    wheelhouse_state,
)

toolchain, engine = pytest.mark.toolchain, pytest.mark.engine
FIRST, SECOND = f"{CPU}-n1", f"{CPU}-n2"


def of_second(setting):
    return f"{TWO_CELLS}[[override]]\nmatch = {{ n = 2 }}\n{setting}"


@contextlib.contextmanager
def small_disk(folder, size):
    folder.mkdir()
    run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder)
    try:
        yield lambda size: run("mount", "-o", f"remount,size={size}", folder)
    finally:
        run("umount", "--lazy", folder)


@engine
@pytest.mark.parametrize(
    ("full", "script"),
    [
        ("wheelhouse", "head -c 3M /dev/urandom > data.py"),
        ("wheelhouse", "yes | head -c 3M"),
        ("cache", "head -c 3M /dev/urandom > data.py"),
    ],
    ids=["wheel", "log", "cache"],
)
def test_full_disk(build, write_matrix, tiny, tmp_path, monkeypatch, full, script):
    replace_in(tiny / "setup.py", "ext_modules", "py_modules=['data'], ext_modules")
    (tiny / "data.py").touch()
    write_matrix(of_second(f"before-build = '{script}'"), tiny)
    options = ("--out", house := tmp_path / "wheelhouse", "--jobs=1")
    with small_disk(tmp_path / full, "2m") as resize:
        cache = own_cache(tmp_path / "cache", "toolchains", "conda", "locks")
        monkeypatch.setenv("GPUWHEEL_CACHE", str(cache))
        result = build(*options)
        assert (result.status, result.cells[FIRST]["status"]) == (1, "built")
        assert "No space left on device" in result.cells[SECOND]["reason"]
        assert [path.parent.name for path in house.glob("**/*.whl")] == [FIRST]
        resize("100m")
        result = build(*options)
        assert (result.status, result.cells[FIRST]["status"]) == (0, "cached")
        assert not [name for name in wheelhouse_state(house) if "partial" in name]


@contextlib.contextmanager
def own_dockerd(state):
    (state / "daemon.json").write_text("{}")
    for stale in ("pid", "exec/containerd/containerd.pid"):
        (state / stale).unlink(missing_ok=True)
    options = [f"--config-file={state}/daemon.json", f"--host={os.environ['DOCKER_HOST']}"]
    options += [f"--pidfile={state}/pid", f"--data-root={state}/data", f"--exec-root={state}/exec"]
    options += ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
    with running(["dockerd", *options]) as daemon:
        wait_for(lambda: succeeds("docker", "version"), 60)
        yield daemon


@engine
def test_engine_that_dies(write_matrix, tiny, monkeypatch, request):
    state = Path(tempfile.mkdtemp())  # Short, for its sockets.
    unmount = f'grep -o " {state}/[^ ]*" /proc/mounts | sort -r | xargs -r umount; rm -r {state}'
    request.addfinalizer(lambda: run("sh", "-c", unmount))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{state}/socket")
    monkeypatch.setenv("NAP", mark := f"603.{os.getpid()}")
    write_matrix(of_second("pass-env = 'NAP'\nbefore-build = 'sleep $NAP'"), tiny)
    command = ("build", "--engine=docker", "--json", "--no-sdist", "--jobs=1")
    with own_dockerd(state) as daemon, start_gpuwheel(*command, stdout=subprocess.PIPE) as build:
        wait_for(lambda: sleepers(mark))
        daemon.kill()
        first, second = json.load(build.stdout)["cells"]
    with own_dockerd(state):
        left = containers("docker")
        monkeypatch.setenv("NAP", "0")
        result = run_gpuwheel(*command)
        assert (bool(left), containers("docker"), sleepers(mark)) == (True, [], [])
    assert (build.returncode, first["status"], second["status"]) == (1, "built", "failed")
    assert second["reason"].startswith("docker cannot start a container")
    assert [cell["status"] for cell in result.cells.values()] == ["cached", "built"]


@toolchain
@pytest.mark.long
def test_killed_compiler_is_tried_again_while_its_build_goes_on(write_matrix, tmp_path):
    project = copy_project(PROJECTS / "duo", tmp_path / "duo")
    os.mkfifo(header := tmp_path / "waits.h")
    append_to(project / "duo.c", f'#include "{header}"')
    write_matrix("[[build]]\ncpu = true\n[project]\nbefore-build = 'echo jobs=$MAX_JOBS'", project)
    command = ("build", "--engine=local", "--json", "--no-sdist", "--jobs=4")
    with start_gpuwheel(*command, cwd=project, stdout=subprocess.PIPE) as build:
        # The compile cache first runs the preprocessor, and compiles even if that fails.
        for is_the_compile in (False, True):
            with header.open("w"):  # It opens once the compiler does.
                children = psutil.Process(build.pid).children(recursive=True)
                (compiler,) = (child for child in children if child.name() == "cc1")
                header.unlink()
                if is_the_compile:
                    header.touch()
                else:
                    os.mkfifo(header)
                compiler.kill()
        result = json.load(build.stdout)
    assert (build.returncode, [f["code"] for f in result["findings"]]) == (0, ["out-of-memory"])
    log = (project / result["cells"][0]["log"]).read_text()
    assert ("\njobs=4\n" in log, "compiled again alone" in log) == (True, True)
    assert "Killed" not in log


@contextlib.contextmanager
def memory_limit(size):
    """A control group below this process's own. Yields the file by which a process joins it."""
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    tree, limit = ("memory", "memory.limit_in_bytes") if "memory" in groups else ("", "memory.max")
    # Version 2 gives no controller to a group whose parent has processes.
    own = Path("/sys/fs/cgroup", tree, groups[tree].lstrip("/") if tree else "")
    (group := own / f"gpuwheel-{uuid.uuid4().hex}").mkdir()
    try:
        (group / limit).write_text(str(size))
        yield group / "cgroup.procs"
    finally:
        wait_for(lambda: not (group / "cgroup.procs").read_text(), 20)
        group.rmdir()


@engine
def test_compiler_that_the_kernel_kills_for_memory(build, write_matrix, tiny):
    append_to(tiny / "tiny.c", '#ifdef GREEDY\n#include "/dev/zero"\n#endif')
    write_matrix(of_second("env = { CFLAGS = '-DGREEDY' }"), tiny)
    assert build("--only", FIRST).status == 0
    with memory_limit(600 * 2**20) as members:
        join = ["sh", "-c", f'echo $$ > {members}; exec "$@"', "-"]
        result = run_gpuwheel("build", "--engine=local", "--json", before=join)
    assert [cell["status"] for cell in result.cells.values()] == ["cached", "failed"]
    assert "ran out of memory, even on its own: tiny.c" in result.cells[SECOND]["reason"]


# gcc runs this in front of cc1. The first time, three of them hold memory until one is killed.
GREEDY_WRAPPER = """
import os, pathlib, sys, time
if sys.argv[1].endswith("cc1") and "-E" not in sys.argv:
    started = pathlib.Path(__file__).with_name("started")
    is_first_time = len(os.listdir(started)) < 3
    (started / str(os.getpid())).touch()
    while len(os.listdir(started)) < 3:
        time.sleep(0.05)
    data = b"x" * 300_000_000
    while is_first_time and all(os.path.exists(f"/proc/{pid}") for pid in os.listdir(started)):
        time.sleep(0.05)
os.execvp(sys.argv[1], sys.argv[1:])
"""


@engine
def test_compiles_that_fit_into_memory_only_in_turns(write_matrix, tmp_path, monkeypatch):
    monkeypatch.chdir(project := copy_project(PROJECTS / "duo", tmp_path / "duo"))
    (tmp_path / "started").mkdir()
    (wrapper := tmp_path / "greedy.py").write_text(GREEDY_WRAPPER)
    for name in "abc":
        (project / f"{name}.c").write_text(f"int {name};")
    flags = f"-wrapper {sys.executable},{wrapper}"
    append_to(
        project / "CMakeLists.txt",
        "target_sources(duo PRIVATE a.c b.c c.c)\n"
        f'set_source_files_properties(a.c b.c c.c PROPERTIES COMPILE_FLAGS "{flags}")',
    )
    write_matrix("[[build]]\ncpu = true\n[project]\ntimeout = 300", project)
    command = ("build", "--engine=local", "--json", "--no-sdist", "--no-cache", "--jobs=4")
    with memory_limit(850 * 2**20) as members:
        join = ["sh", "-c", f'echo $$ > {members}; exec "$@"', "-"]
        first, second = (run_gpuwheel(*command, before=join) for _ in range(2))
    assert (first.status, first.codes("warning")) == (0, {"out-of-memory"}), first.text
    assert "tried again with fewer beside it" in first.message("out-of-memory")
    assert 300e6 < first.cells[CPU]["peak_bytes"] < 400e6
    assert (second.status, second.codes("warning")) == (0, set())
    assert "2 jobs, since its compiles have taken" in second.err


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(self.server.promised))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


def conda_package(name, text):
    index = {"name": name, "version": "1", "build": "0", "build_number": 0, "depends": []}
    files = {"info/index.json": json.dumps(index), "info/files": "extra\n", "extra": text}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:bz2") as archive:
        for path, content in files.items():
            (entry := tarfile.TarInfo(path)).size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    return packed.getvalue()


@pytest.mark.long
@toolchain
def test_download_cut_short_or_with_the_wrong_hash(build, write_matrix, tiny, tmp_path):
    matrix = write_matrix("[[build]]\ncpu = true", tiny)
    assert build("--no-sdist").status == 0
    name, lock = f"extra{uuid.uuid4().hex}", matrix.with_suffix(".lock")
    good, other = conda_package(name, "as locked"), conda_package(name, "tampered with")
    pin = f'"conda-forge/noarch/{name}-1-0.tar.bz2" = "{hashlib.sha256(good).hexdigest()}"'
    replace_in(lock, "[toolchain.conda]\n", f"[toolchain.conda]\n{pin}\n")
    append_to(matrix, "[project]\nbefore-build = 'cat $GPUWHEEL_TOOLCHAIN/extra'")
    cache = own_cache(tmp_path / "cache", "conda")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        env = os.environ | {"GPUWHEEL_CACHE": str(cache), "CONDA_CHANNEL_ALIAS": address}

        def with_download(body, promised):
            server.body, server.promised = body, promised
            command = ("build", "--engine=local", "--no-sdist", "--json", "--out=../out")
            return run_gpuwheel(*command, env=env).cells[CPU]

        for body, promised in [(good[:100], len(good)), (other, len(other))]:
            cell = with_download(body, promised)
            assert (cell["status"], name in cell["reason"]) == ("failed", True)
        pins = lock.read_text()
        lock.write_text(re.sub(r'(?m)^("build-.*= ")\w+', rf"\g<1>{'0' * 64}", pins))
        assert "ash mismatch" in with_download(good, len(good))["reason"]
        assert not [*tmp_path.glob("out/**/*.whl"), *cache.glob("toolchains/*/complete")]

        lock.write_text(pins)
        cell = with_download(good, len(good))
        server.shutdown()
    assert (cell["status"], "as locked" in (tiny / cell["log"]).read_text()) == ("built", True)
