import contextlib
import http.server
import threading

import pytest


@pytest.fixture
def serve():
    """Give a function that serves a handler class on loopback, and returns the server's URL."""
    with contextlib.ExitStack() as cleanup:

        def start(handler):
            quiet = type("Quiet", (handler,), {"log_message": lambda *args: None})
            server = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), quiet))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            cleanup.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}"

        yield start


@pytest.fixture
def no_waiting(monkeypatch):
    """Try a download again at once."""
    monkeypatch.setattr("urllib3.util.retry.Retry.get_backoff_time", lambda self: 0)
