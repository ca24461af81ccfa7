"""One project of one size on one store: its host, what its store holds, and the clock for its cases."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from doors import project
from doors.checks import PATIENCE, require, until
from doors.inputs import NEEDLE, Text, mark
from doors.network import TOKEN, Client, Outside

ROOT = Path(__file__).resolve().parents[2]
GITHUB_SECRET = "a secret for the benchmark alone"
# What a stored turn does, with its share of all.
PAST = {"": 65, "!add 17 25 ": 30, "!remember ": 2, "!consult ": 2, "!restart web ": 1}
EVENTS_AT_ONCE = 2048


@dataclass(frozen=True)
class Programs:
    conatus: Path
    bench: Path


def new_database() -> str:
    return f"{os.environ['CONATUS_TEST_DATABASE']}?sslmode=disable&schema={mark()}"


class World:
    def __init__(self, programs: Programs, folder: Path, store: str, size: int, history: int, seed: int) -> None:
        self.programs = programs
        self.folder = folder
        self.store = store
        self.size = size
        self.history = history
        self.text = Text(seed)
        # The words of a message, the turns of the long conversation, and how many there are of each
        # kind of waiting work, of spare tools and of evaluations.
        self.length = 30 * size
        self.turns = 3 * size
        self.several = 2 * size
        self.long = mark()
        self.environment = {"PATH": os.environ["PATH"], "CONATUS_TOKEN": TOKEN, "GITHUB_SECRET": GITHUB_SECRET}
        if store == "postgres":
            self.environment["CONATUS_DATABASE_URL"] = new_database()
        # Each run's milliseconds of waiting and of CPU.
        self.samples: list[tuple[float, float]] = []
        # The processes of Conatus that run now. Those that have ended count as children.
        self.running: list[subprocess.Popen[str]] = []
        # What lasts as long as the host.
        self.resources = ExitStack()
        self.api = Client("127.0.0.1:0")
        folder.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def timed(self) -> Iterator[None]:
        cpu = self.cpu_seconds()
        began = time.perf_counter()
        yield
        waited = time.perf_counter() - began
        self.samples.append((waited * 1e3, (self.cpu_seconds() - cpu) * 1e3))

    def cpu_seconds(self) -> float:
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        # This is the number that clock_getcpuclockid gives on Linux.
        clocks = [(~process.pid << 3) | 2 for process in self.running]
        return ended.ru_utime + ended.ru_stime + sum(map(time.clock_gettime, clocks))

    def message(self) -> str:
        return f"{mark()} {self.text.words(self.length)}"

    def conatus(self, *words: str, status: int = 0) -> Any:
        """Runs a command to its end, and gives its JSON if it was asked for that, or else its text."""
        done = subprocess.run(
            [self.programs.conatus, *words],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        require(done.returncode == status, f"status {done.returncode}: {done.stderr[-500:]} {done.stdout[:300]}")
        return json.loads(done.stdout) if "--json" in words else done.stdout

    @contextmanager
    def process(self, *words: str, **variables: str) -> Iterator[subprocess.Popen[str]]:
        """A command that goes on until it is told to stop."""
        with (
            open(self.folder / f"{words[0]}.log", "w") as log,
            subprocess.Popen(
                [self.programs.conatus, *words],
                cwd=self.folder,
                env=self.environment | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            ) as process,
        ):
            self.running.append(process)
            try:
                yield process
            finally:
                self.running.remove(process)
                process.terminate()

    def start(self, **variables: str) -> None:
        host = self.resources.enter_context(self.process("run", "--listen", "127.0.0.1:0", **variables))
        line = host.stdout.readline() if host.stdout else ""
        require(line.startswith("Dashboard: "), line or (self.folder / "run.log").read_text())
        self.api = Client(line.split("/")[2])
        self.resources.callback(self.api.close)

    def stop(self) -> None:
        self.resources.close()

    @contextmanager
    def filled(self) -> Iterator[None]:
        """Has a host run on a store with the history, the long conversation and the waiting work."""
        with Outside() as self.outside:
            try:
                self.fill_history()
                project.write(self.folder, self.programs.conatus, self.outside.url, self.several, notifies=True)
                self.start()
                self.add_present()
                yield
            finally:
                self.stop()
                self.outside.shutdown()

    def fill_history(self) -> None:
        """The turns come through a webhook, so the store has all the rows that a real one would."""
        note = self.folder / "filled"
        wanted = f"{self.history} turns from the seed {self.text.seed}"
        if note.exists() and note.read_text() == wanted:
            return
        if any(self.folder.iterdir()):
            sys.exit(f"{self.folder} is neither empty nor a store of {wanted}")
        project.write(self.folder, self.programs.conatus, self.outside.url, 0, notifies=False)
        self.start(CONATUS_LOG="warn")
        self.text.begin("history")
        self.send_events("alert", [f"The {NEEDLE} has landed."])
        for start in range(1, self.history, EVENTS_AT_ONCE):
            count = min(EVENTS_AT_ONCE, self.history - start)
            kinds = self.text.random.choices(list(PAST), list(PAST.values()), k=count)
            self.send_events("alert", [kind + self.text.usual() for kind in kinds])
            waiting = self.api.get("/api/approvals?limit=1000")["items"]
            self.api.post_all([(f"/api/approvals/{one['id']}", {"decision": "approve"}) for one in waiting])
        until(lambda: self.api.get("/api/status")["agents"]["ops"]["answered"] == self.history, pause=0.02)
        self.stop()
        note.write_text(wanted)

    def add_present(self) -> None:
        self.text.begin("present")
        for _ in range(self.turns):
            self.turn(self.text.usual(), self.long)
        self.send_events("stuck", [f"!add 1 2 {self.text.usual()}" for _ in range(self.several)])
        for kind in "!restart web", "!later", "!remember":
            self.event = self.send_events("alert", [f"{kind} {self.text.usual()}" for _ in range(self.several)])[0]
        short = self.turn(self.text.usual())["conversation"]
        self.short_export = self.api.get(f"/api/conversations/{short}?redact=false")
        self.long_export = self.api.get(f"/api/conversations/{self.long}?redact=false")

    def send_events(self, kind: str, texts: list[str]) -> list[str]:
        """Gives their ids, once each has had its turn or waits for a person."""

        def is_settled() -> bool:
            accounts = self.api.get("/api/status")["agents"].values()
            return all(account["waiting"].keys() <= {"person"} for account in accounts)

        receipts = self.api.post_all([("/hooks/events", {"type": kind, "text": text}) for text in texts])
        until(is_settled, pause=0.02, patience=PATIENCE)
        return [receipt["id"] for receipt in receipts]

    def turn(self, message: str, conversation: str = "") -> Any:
        body = {"agent": "ops", "message": message}
        return self.api.post(f"/api/conversations/{conversation or mark()}/turns", body)
