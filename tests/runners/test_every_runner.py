"""What every runner must do alike, and what those with fixed paths and containers must do too."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from gpuwheel.core.process import CommandError, TimedOutError
from gpuwheel.runners import sandbox
from gpuwheel.runners.base import DirectoryCopy, Mount, RunRequest
from gpuwheel.runners.container import connect
from gpuwheel.runners.engines import ENGINE_NAMES
from gpuwheel.runners.host import HostRunner
from helpers import CPU, containers, sleepers, toolchain

IN_CONTAINERS = [pytest.param(name, marks=pytest.mark.engine) for name in ENGINE_NAMES]
WITH_FIXED_PATHS = ["sandbox", *IN_CONTAINERS]
every_runner = pytest.mark.parametrize("runner", ["host", *WITH_FIXED_PATHS], indirect=True)
with_fixed_paths = pytest.mark.parametrize("runner", WITH_FIXED_PATHS, indirect=True)
in_containers = pytest.mark.parametrize("runner", IN_CONTAINERS, indirect=True)


@pytest.fixture
def runner(request):
    if request.param == "host":
        yield HostRunner()
    elif request.param == "sandbox":
        if not sandbox.works():
            pytest.skip("this host forbids user namespaces")
        yield sandbox.SandboxRunner()
    else:
        with connect(request.param) as connected:
            yield connected
        assert containers(request.param) == []


@pytest.fixture
def shell(runner):
    """Make the request that runs a script. A container has the CPU toolchain's image."""
    if runner.is_container:
        base = toolchain(CPU).run_request(runner, print)
    else:
        base = RunRequest(variables={"PATH": os.defpath})

    def request(script, variables=None, mounts=(), **fields):
        return replace(
            base,
            command=["/bin/sh", "-ec", script],
            variables=base.variables | (variables or {}),
            mounts=(*base.mounts, *mounts),
            **fields,
        )

    return request


@every_runner
def test_capture_returns_stdout_alone(runner, shell):
    assert runner.capture(shell("pwd; echo noise >&2", directory="/etc")) == "/etc\n"


def test_sandbox_puts_links_in_the_place_of_the_hosts_files():
    if not sandbox.works():
        pytest.skip("this host forbids user namespaces")
    request = RunRequest(
        command=["/bin/sh", "-ec", "readlink /etc /made/up; ls /etc/"],
        variables={"PATH": os.defpath},
        links={"/etc": "made", "/made/up": "nowhere"},
    )
    assert sandbox.SandboxRunner().capture(request).split() == ["made", "nowhere", "up"]


@every_runner
def test_stream_logs_both_outputs_and_raises_on_failure(runner, shell):
    lines = []
    with pytest.raises(CommandError, match="exit status 3"):
        runner.stream(shell("echo out; echo err >&2; exit 3"), lines.append)
    assert {"out", "err"} <= set(lines)


@every_runner
def test_only_the_requests_variables_arrive(runner, shell, monkeypatch):
    monkeypatch.setenv("AMBIENT", "leaked")
    text = "$ORIGIN `id` \"a\" 'b'\nsecond line"
    request = shell('printf %s "$TEXT|$KEY|$AMBIENT"', {"TEXT": text}, secrets={"KEY": "sesame"})
    assert runner.capture(request) == f"{text}|sesame|"


@every_runner
def test_opened_command_reads_stdin_and_shows_no_secret(runner, shell):
    request = shell('read -r word; echo "$word $KEY"', secrets={"KEY": "sesame"})
    with runner.open(request) as line:
        answer = subprocess.check_output(
            line.command, env=line.env, cwd=line.cwd, input="open\n", text=True
        )
    assert answer == "open sesame\n"
    assert "sesame" not in repr(line) + repr(replace(request, command=()))


@every_runner
def test_directories_are_copied_in_and_out(runner, shell, tmp_path):
    (tmp_path / "given").mkdir()
    (tmp_path / "given/note").write_text("hello")
    inner = "/work" if runner.fixed_paths else f"{tmp_path}/work"
    request = shell(
        f"cd {inner}; mkdir out; mv note out/",
        copy_in=(DirectoryCopy(tmp_path / "given", inner),),
        copy_out=(DirectoryCopy(tmp_path / "fetched", f"{inner}/out"),),
    )
    runner.stream(request, print)
    assert (tmp_path / "fetched/note").read_text() == "hello"
    assert (tmp_path / "given/note").exists()


@every_runner
def test_timeout_leaves_nothing_running(runner, shell):
    mark = f"602.{os.getpid()}"
    with pytest.raises(TimedOutError):
        runner.stream(shell(f"sleep {mark}", timeout=2 if runner.is_container else 0.3), print)
    assert sleepers(mark) == []


@with_fixed_paths
def test_mounts_are_read_only_unless_writable(runner, shell, tmp_path):
    (tmp_path / "note").write_text("hello")
    mounts = (Mount(tmp_path, "/opt/kept"), Mount(tmp_path, "/opt/open", writable=True))
    script = "cp /opt/kept/note /opt/open/copy; touch /opt/kept/new || echo refused"
    assert runner.capture(shell(script, mounts=mounts)) == "refused\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "note"]


@with_fixed_paths
def test_hidden_path_is_not_seen(runner, shell, tmp_path):
    (tmp_path / "marker").touch()
    request = shell(f"test -e {tmp_path}/marker || echo absent", hidden=(f"{tmp_path}/marker",))
    assert runner.capture(request) == "absent\n"


def test_host_refuses_a_mount_that_it_cannot_give(tmp_path):
    with pytest.raises(ValueError, match="cannot show"):
        HostRunner().capture(RunRequest(command=["true"], mounts=(Mount(tmp_path, "/project"),)))


@in_containers
def test_engine_is_tried_out_without_a_toolchain(runner, caplog):
    caplog.set_level("DEBUG", "gpuwheel.runners")
    runner.check_can_start()
    assert f"{runner.name} can start a container" in caplog.text


@pytest.mark.engine
def test_trial_fails_where_the_daemon_cannot_see_the_cache(tmp_path):
    # Only this process sees the new file system, as in a CI job that has the host's socket.
    trial = "from gpuwheel.runners.container import connect\n"
    trial += "with connect('docker') as runner: runner.check_can_start()"
    script = 'mount -t tmpfs none "$GPUWHEEL_CACHE" && exec "$@"'
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", sys.executable, "-c", trial],
        env=os.environ | {"GPUWHEEL_CACHE": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "EngineError: docker cannot start a container" in done.stderr


@in_containers
def test_committed_layer_keeps_what_the_command_left(runner, shell):
    tag = f"localhost/gpuwheel:test-layer-{os.getpid()}"
    assert runner.images.find(tag) is None
    runner.commit(shell("echo kept >/etc/note"), tag, print)
    layer = runner.images.fetch(tag)
    assert runner.capture(shell("cat /etc/note", image=layer.id)) == "kept\n"


@pytest.mark.parametrize("runner", ["sandbox"], indirect=True)
def test_the_sandbox_works_with_a_python_that_needs_a_library_path(
    runner, shell, tmp_path, monkeypatch
):
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\n[ "$LD_LIBRARY_PATH" = /for/python ] && exec {sys.executable} "$@"'
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setenv("LD_LIBRARY_PATH", "/for/python")
    script = "env | grep LIBRARY_PATH || true"
    assert runner.capture(shell(script)).strip() == ""
    own = shell(script, {"LD_LIBRARY_PATH": "/its/own"})
    assert runner.capture(own).strip() == "LD_LIBRARY_PATH=/its/own"
