"""A client of the host, and the server that stands for the outside world. Both stay on loopback."""

import json
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from doors.checks import require

TOKEN = "a-token-for-the-benchmark-alone"
HEADERS = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}
AT_ONCE = 64


class Client:
    """It keeps its connections open, as a real client does."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.links = [HTTPConnection(address, timeout=120) for _ in range(AT_ONCE)]

    def close(self) -> None:
        """The next request connects anew."""
        for link in self.links:
            link.close()

    def fetch(self, method: str, path: str, body: bytes | None = None, **headers: str) -> bytes:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.links[0].request(method, path, body, HEADERS | named)
        return succeeded(self.links[0]).read()

    def get(self, path: str) -> Any:
        return json.loads(self.fetch("GET", path))

    def post(self, path: str, body: object) -> Any:
        return json.loads(self.fetch("POST", path, encode(body)))

    def post_all(self, requests: list[tuple[str, object]]) -> list[Any]:
        """Has 64 under way at a time."""
        answers: list[Any] = []
        for start in range(0, len(requests), AT_ONCE):
            wave = list(zip(self.links, requests[start : start + AT_ONCE], strict=False))
            for link, (path, body) in wave:
                link.request("POST", path, encode(body), HEADERS)
            answers += [json.load(succeeded(link)) for link, _ in wave]
        return answers

    @contextmanager
    def stream(self, path: str, body: object = None) -> Iterator[Iterator[str]]:
        """Gives the data of each frame."""
        with closing(HTTPConnection(self.address, timeout=120)) as link:
            headers = HEADERS | {"accept": "text/event-stream"}
            link.request("POST" if body else "GET", path, encode(body) if body else None, headers)
            with succeeded(link) as response:
                yield frames(response)


def frames(response: HTTPResponse) -> Iterator[str]:
    # The host keeps an idle stream alive, so the socket would never time out.
    deadline = time.monotonic() + 120
    for line in response:
        require(time.monotonic() < deadline, "the stream did not come to what was awaited")
        if line.startswith(b"data:"):
            yield line.removeprefix(b"data:").decode().strip()


def encode(body: object) -> bytes:
    return json.dumps(body, ensure_ascii=False).encode()


def succeeded(link: HTTPConnection) -> HTTPResponse:
    response = link.getresponse()
    is_success = response.status < 300
    require(is_success, "" if is_success else f"status {response.status}: {response.read()!r}")
    return response


class Outside(ThreadingHTTPServer):
    """It serves `page` to the HTTP tool, and takes notices."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.page = b""
        self.notices: queue.Queue[Any] = queue.Queue()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: Outside
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.answer(self.server.page)

    def do_POST(self) -> None:
        self.server.notices.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.answer(b"")

    def answer(self, body: bytes) -> None:
        self.send_response_only(200)
        self.send_header("content-type", "text/plain; charset=utf-8")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
