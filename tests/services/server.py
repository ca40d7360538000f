"""An HTTP server on loopback that routes requests to methods, and fails on command."""

import json
import re
import threading
import traceback
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit


@dataclass
class Request:
    method: str
    path: str
    """As it was sent, with its percent signs."""
    query: dict[str, str]
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body or b"{}")


@dataclass
class Reply:
    status: int = 200
    body: object = b""
    """Bytes, or a value to send as JSON."""
    headers: dict[str, str] = field(default_factory=dict)
    reason: str | None = None


class Refusal(Exception):
    """Ends a request with a reply, from any depth."""

    def __init__(self, status, message, **fields):
        self.reply = Reply(status, {"message": message, **fields})


@dataclass
class Fault:
    how: Literal["error", "drop", "lost-reply"] | Reply
    first: int
    matching: str
    times: int | None


def route(method, pattern):
    """Mark a method as the handler of a path. The pattern's groups become its arguments."""

    def mark(function):
        function.route = (method, re.compile(pattern))
        return function

    return mark


class StandIn:
    """A service that runs for the length of a `with` block, and handles one request at a time."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)
        self.requests = []
        """The method and the path of every request so far."""
        self.after_request = lambda request: None
        """Called before each reply is sent, so that a test can play somebody else's part."""
        self._faults = []
        self._crashes = []
        self._lock = threading.RLock()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self._server.handle_error = lambda *_: None  # A client may hang up at any time.
        scheme = self.secure(self._server)
        self.url = f"{scheme}://127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,))
        self._thread.start()
        return self

    def __exit__(self, *_exception):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        assert not self._crashes, self._crashes[0]

    def secure(self, server):
        """Let a subclass wrap the socket in TLS. Return the URL's scheme."""
        return "http"

    def fail(self, how="error", *, at=0, matching="", times=1):
        """Make requests fail, once `at` further ones have been served.

        "error" answers 502 and "drop" hangs up, both before the work is done. "lost-reply" does
        the work and then hangs up. A `Reply` is sent as it is. `matching` is searched for in
        "METHOD /path?query". With `times=None` the failures go on until `heal`.
        """
        self._faults.append(Fault(how, len(self.requests) + at, matching, times))

    def heal(self):
        self._faults.clear()

    def left_by_error(self, request):
        """Let a subclass keep what its service keeps of a request that failed with 502."""

    def page_of(self, request, items, *, default, most=100):
        """Reply with one page of a list, and a Link header for the next."""
        size = min(int(request.query.get("per_page", default)), most)
        number = int(request.query.get("page", 1))
        headers = {}
        if number * size < len(items):
            query = urlencode(request.query | {"page": number + 1})
            headers["Link"] = f'<{self.url}{request.path}?{query}>; rel="next"'
        return Reply(200, items[(number - 1) * size : number * size], headers)

    def serve(self, request):
        """Return the reply, or None to hang up."""
        with self._lock:
            how = self._fault_for(request)
            self.requests.append((request.method, unquote(request.path)))
            if isinstance(how, Reply):
                return how
            if how == "drop":
                return None
            if how == "error":
                self.left_by_error(request)
                return Reply(502, b"Bad Gateway")
            try:
                reply = self._dispatch(request)
                self.after_request(request)
            except Refusal as refusal:
                reply = refusal.reply
            except Exception:
                self._crashes.append(traceback.format_exc())
                reply = Reply(400, b"The stand-in crashed.")
            return None if how == "lost-reply" else reply

    def _fault_for(self, request):
        line = f"{request.method} {request.path}?{urlencode(request.query)}"
        for fault in self._faults:
            is_due = fault.times != 0 and len(self.requests) >= fault.first
            if is_due and re.search(fault.matching, line):
                if fault.times:
                    fault.times -= 1
                return fault.how
        return None

    def _dispatch(self, request):
        wanted = "GET" if request.method == "HEAD" else request.method
        for name, function in vars(type(self)).items():
            method, pattern = getattr(function, "route", (None, None))
            match = pattern.fullmatch(request.path) if method in (wanted, "*") else None
            if match:
                return getattr(self, name)(request, *map(unquote, match.groups()))
        raise Refusal(404, "Not Found")


def static_file(files, path):
    """Reply as a Pages site does, from its files by their paths."""
    if not path or path.endswith("/"):
        path += "index.html"
    if path not in files:
        return Reply(404, b"<h1>404</h1>", {"Content-Type": "text/html"})
    types = {"html": "text/html", "json": "application/json", "js": "text/javascript"}
    kind = types.get(path.rpartition(".")[2], "application/octet-stream")
    return Reply(200, files[path], {"Content-Type": kind})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        request = Request(self.command, url.path, query, self.headers, self._read_body())
        reply = self.server.stand_in.serve(request)
        self.close_connection = True
        if reply is None:
            return
        body = reply.body
        headers = {"Connection": "close", **reply.headers}
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            headers["Content-Type"] = "application/json"
        self.send_response(reply.status, reply.reason)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *_args):
        pass
