"""`conatus mcp`, as a client sees it over standard input and output."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from doors.cases import Case
from doors.checks import Wrong, require
from doors.world import World

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench-doors", "version": "1"}}


class Session:
    def __init__(self, server: subprocess.Popen[str]) -> None:
        if not (server.stdin and server.stdout):
            raise Wrong("the server has no pipes")
        self.input = server.stdin
        self.output = server.stdout
        self.requests = 0

    def send(self, **message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0"} | message), file=self.input, flush=True)

    def ask(self, method: str, parameters: object) -> Any:
        self.requests += 1
        self.send(id=self.requests, method=method, params=parameters)
        for message in map(json.loads, self.output):
            if message.get("id") == self.requests:
                require("result" in message, message)
                return message["result"]
        raise Wrong("the server has ended")


@contextmanager
def connected(world: World) -> Iterator[tuple[Session, list[Any]]]:
    """Gives the tools too."""
    with world.process("mcp", "--tool", "program", "--tool", "spare_*", "--agent", "ops") as server:
        session = Session(server)
        session.ask("initialize", HELLO)
        session.send(method="notifications/initialized")
        yield session, session.ask("tools/list", {})["tools"]


def start(world: World) -> None:
    with world.timed(), connected(world) as (_, tools):
        require(len(tools) == world.several + 2, tools)


def call(world: World, tool: str, parameter: str) -> None:
    message = world.message()
    with connected(world) as (session, _), world.timed():
        result = session.ask("tools/call", {"name": tool, "arguments": {parameter: message}})
    require(not result.get("isError") and message in result["content"][0]["text"], result)


CASES = [
    Case("mcp", "Start, list the tools, stop", "input", start),
    Case("mcp", "Call a program", "input", lambda world: call(world, "program", "text")),
    Case("mcp", "Ask an agent", "input", lambda world: call(world, "ask_ops", "request")),
]
