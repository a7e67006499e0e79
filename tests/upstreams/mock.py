"""An upstream that misbehaves on request. It runs in the test's process, so a test sees all that reaches it."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.support.streams import HANDSHAKE, MODERN

TOOL = {"name": "act", "inputSchema": {"type": "object"}}
DONE = {"content": [{"type": "text", "text": "done"}]}
_CAPABILITIES = {"tools": {}, "prompts": {}, "resources": {}, "completions": {}}


class Request(BaseHTTPRequestHandler):
    """Each reply ends its connection, so one that stays open is one that the gateway has kept."""

    def do_POST(self):
        self.message = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        self.method = self.message.get("method", "answer" if self.message else self.command)
        self.server.heard.append(self)
        self.server.open.add(self)
        try:
            with suppress(OSError):
                self.server.acts.get(self.method, lambda request: request.raw(b"", 202))(self)
        finally:
            self.server.open.remove(self)

    do_GET = do_DELETE = do_POST  # noqa: N815

    def raw(self, body, status=200, **headers):
        self.send_response_only(status)
        for name, value in ({"content_type": "application/json"} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def result(self, result, **headers):
        self.raw(json.dumps({"jsonrpc": "2.0", "id": self.message["id"], "result": result}).encode(), **headers)

    def error(self, code, text, status=200, **rest):
        error = {"code": code, "message": text, **rest}
        self.raw(json.dumps({"jsonrpc": "2.0", "id": self.message["id"], "error": error}).encode(), status)

    def stream(self, start=b"", **headers):
        self.raw(start, content_type="text/event-stream", **headers)
        return self

    def event(self, **message):
        self.wfile.write(b"data: %b\n\n" % json.dumps({"jsonrpc": "2.0", **message}).encode())
        return self

    def finish_with(self, result):
        self.event(id=self.message["id"], result=result)

    def repeat(self, chunk):
        while True:
            self.wfile.write(chunk)

    def hang(self):
        """Until the gateway closes the connection."""
        self.connection.recv(1)


class Mock(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, era):
        super().__init__(("127.0.0.1", 0), Request)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.heard, self.open, sessions = [], set(), count()
        about = {"protocolVersion": HANDSHAKE, "supportedVersions": [MODERN], "capabilities": _CAPABILITIES}
        self.acts = {
            "server/discover": lambda it: it.result(about) if era == MODERN else it.raw(b"", 400),
            "initialize": lambda it: it.result(about, mcp_session_id=f"s{next(sessions)}"),
            "GET": lambda it: it.raw(b"", 405),
            "tools/list": lambda it: it.result({"tools": [TOOL]}),
            "prompts/list": lambda it: it.result({"prompts": [{"name": "say"}]}),
            "resources/list": lambda it: it.result({"resources": []}),
            "resources/templates/list": lambda it: it.error(-32601, "No such method", 404 if era == MODERN else 200),
            "tools/call": lambda it: it.result(DONE),
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.hang_up()
        self.server_close()

    def hang_up(self):
        for request in list(self.open):
            with suppress(OSError):
                request.connection.shutdown(socket.SHUT_RDWR)

    def got(self, method):
        return [request for request in self.heard if request.method == method]
