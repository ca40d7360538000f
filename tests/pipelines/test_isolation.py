"""What keeps a pipeline's jobs from this machine must really do so."""

import socket
import subprocess

import pytest
from pipelines.isolation import confined, only_loopback

pytestmark = pytest.mark.system


def test_a_job_writes_only_to_its_own_directory(tmp_path):
    own, other = tmp_path / "own", tmp_path / "other"
    own.mkdir()
    other.mkdir()
    (other / "kept").touch()
    script = f"touch {own}/made; rm -rf {other}"
    done = subprocess.run(confined(["sh", "-c", script], [own]), capture_output=True, text=True)
    assert "Read-only" in done.stderr
    assert ((own / "made").exists(), (other / "kept").exists()) == (True, True)


def test_there_is_only_a_loopback_of_its_own_until_the_block_ends():
    with socket.create_server(("127.0.0.1", 0)) as outside:
        with only_loopback(), pytest.raises(ConnectionRefusedError):
            socket.create_connection(outside.getsockname())
        socket.create_connection(outside.getsockname()).close()
