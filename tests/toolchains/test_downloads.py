"""Downloads over connections that break, and what a failure says."""

import hashlib
import http.server
import random
import socket

import pytest

from gpuwheel.toolchains import downloads

pytestmark = pytest.mark.usefixtures("no_waiting")

CONTENT = random.Random(0).randbytes(500_000)


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_CACHE", str(tmp_path))


def file_at(url):
    return downloads.File("a.whl", hashlib.sha256(CONTENT).hexdigest(), f"{url}/a.whl")


def breaking_handler(limits, starts, *, knows_ranges):
    """Make a server that hangs up after each of these numbers of bytes, and then works."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            wanted = self.headers.get("Range") if knows_ranges else None
            start = int(wanted.removeprefix("bytes=").removesuffix("-")) if wanted else 0
            starts.append(start)
            self.send_response(206 if wanted else 200)
            self.send_header("Content-Length", str(len(CONTENT) - start))
            self.end_headers()
            self.wfile.write(CONTENT[start:][: limits.pop(0) if limits else None])

    return Handler


@pytest.mark.parametrize("knows_ranges", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_broken_transfer_is_taken_up_again(serve, knows_ranges, seed):
    choose = random.Random(seed)
    limits = [choose.randrange(70_000, 120_000), *choose.sample(range(120_000), 3)]
    starts = []
    url = serve(breaking_handler(limits, starts, knows_ranges=knows_ranges))
    assert downloads.download(file_at(url)).read_bytes() == CONTENT
    assert len(starts) == 5
    assert (starts[-1] > 0) == knows_ranges


def test_transfer_that_always_breaks_is_given_up(serve):
    url = serve(breaking_handler([10] * 100, [], knows_ranges=True))
    with pytest.raises(downloads.DownloadError, match="the transfer broke off 5 times"):
        downloads.download(file_at(url))


def test_failure_names_the_cause_and_not_the_login():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://user:sesame@127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(downloads.DownloadError) as raised:
            downloads.download(file_at(url))
    assert "cannot reach 127.0.0.1" in str(raised.value)
    assert "Connection refused" in str(raised.value)
    assert "sesame" not in str(raised.value)
    assert not raised.value.is_absent
