"""A project with the command of either release, its host, and a Restate server."""

import json
import os
import re
import signal
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .support import ROOT, eventually, run, scratch

TOKEN = "a-token-for-these-tests-alone"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# The namespace is the tests' own, so fixed ports are free. Restate's data names them.
RIG_PORT = 20_000
WORKER = ["--restate", f"http://127.0.0.1:{RIG_PORT + 3}", "--restate-listen", f"127.0.0.1:{RIG_PORT + 1}"]


class Project:
    def __init__(self, command: Path, folder: Path, **variables: str) -> None:
        self.command = command
        self.folder = folder
        self.variables = {"PATH": os.environ["PATH"], "USER": "oncall", "CONATUS_TOKEN": TOKEN} | variables
        self.url = ""

    def run(self, *arguments: str | Path) -> str:
        return run(self.command, *arguments, folder=self.folder, variables=self.variables)

    def json(self, *arguments: str) -> Any:
        return json.loads(self.run(*arguments, "--json"))

    def lines(self, name: str) -> list[str]:
        file = self.folder / name
        return file.read_text().splitlines() if file.exists() else []

    def events(self, conversation: str, kind: str) -> list[Any]:
        events = self.request(f"/api/conversations/{conversation}?redact=false")["events"]
        return [event for event in events if event["kind"] == kind]

    def answers(self, conversation: str) -> list[str]:
        """What the model has said in a conversation of the running host, apart from its calls."""
        replies = [event["message"] for event in self.events(conversation, "model_response_received")]
        texts = ["".join(part.get("text", "") for part in reply["parts"]) for reply in replies]
        return [text for text in texts if text]

    def items(self, route: str) -> list[Any]:
        page = self.request(f"/api/{route}")
        assert page["next"] is None, page
        return list(page["items"])

    def request(self, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Any:
        """Asks the running host. With a body, it is a POST."""
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"} | (headers or {})
        data = None if body is None else json.dumps(body).encode()
        with DIRECT.open(urllib.request.Request(self.url + path, data, headers), timeout=60) as response:
            return json.loads(response.read() or "null")

    @contextmanager
    def host(self, *options: str, rig: Path | None = None) -> Iterator[None]:
        """Runs a host until the block ends, and then kills it. With a `rig`, it is registered there."""
        log = scratch() / "log"
        command = [str(self.command), "run", "--listen", "127.0.0.1:0", *options]
        with log.open("w") as output:
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.variables, stdout=output, stderr=output, start_new_session=True
            )

        def address() -> str | None:
            assert process.poll() is None, "the host has ended"
            found = re.search(r"Dashboard: (\S+)/#token=", log.read_text())
            return found[1] if found else None

        try:
            if rig:
                use_rig("register", rig)
            self.url = eventually("the host to start", address)
            yield
        except Exception as error:
            error.add_note(f"The host's log:\n{log.read_text()}")
            raise
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def use_rig(action: str, folder: Path) -> str:
    port = [] if action == "kill" else [str(RIG_PORT)]
    return run(ROOT / "scripts/cluster-rig", action, folder, *port, folder=ROOT).strip()


@contextmanager
def restate(folder: Path) -> Iterator[list[str]]:
    """Runs Restate on the data in `folder`, and gives the options that make a host its worker."""
    folder.mkdir(exist_ok=True)
    try:
        yield [*WORKER, "--restate-key", use_rig("up", folder)]
    finally:
        use_rig("kill", folder)
