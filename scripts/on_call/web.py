"""Small HTTP servers and a client."""

import json
import socket
import sys
import threading
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypeVar

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
T = TypeVar("T")


@dataclass
class Request:
    path: str
    headers: Message
    body: Any


# A status, and text or JSON.
Response = tuple[int, object]


def serve(respond: Callable[[Request], Response], port: int = 0) -> str:
    """Serves in the background until this process ends, and gives the address."""

    class Handler(BaseHTTPRequestHandler):
        # Connections stay open, as those of real services do, so a client that leaks them shows it.
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            try:
                super().handle()
            except ConnectionError:
                pass  # The client was killed.

        def do_GET(self) -> None:
            length = int(self.headers.get("content-length", 0))
            sent = self.rfile.read(length)
            if len(sent) < length:
                raise ConnectionError
            status, answer = respond(Request(self.path, self.headers, json.loads(sent or "null")))
            body = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
            self.send_response(status)
            self.send_header("content-type", "text/plain" if isinstance(answer, str) else "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def call(url: str, body: object = None, token: str = "") -> Any:
    """A GET, or with a body a POST. It raises an OSError for a failed connection and for a status from 400 up."""
    headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {token}"} if token else {})
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(urllib.request.Request(url, data, headers), timeout=60) as response:
        return json.load(response)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def until(what: str, look: Callable[[], T | None], seconds: float = 90) -> T:
    """Waits until `look` gives something true."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if found := look():
                return found
        except OSError:
            pass
        time.sleep(0.2)
    sys.exit(f"gave up after {seconds} s of waiting until {what}")
