"""Rust, through the workloads of `conatus-bench`, each of which checks its own result."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from doors.cases import Case, Growth, Line, Run
from doors.checks import PATIENCE, require
from doors.world import ROOT, Programs, World, new_database

STEADY = ["concurrency=64", "warmup=0.5", "seconds=3"]
ROUNDS = 3


def bench(programs: Programs, *words: str) -> Line:
    done = subprocess.run([programs.bench, *words], capture_output=True, text=True, timeout=PATIENCE, check=False)
    require(done.returncode == 0, done.stderr[-500:])
    return dict(json.loads(done.stdout.splitlines()[-1]))


@contextmanager
def mock() -> Iterator[str]:
    """The model that the peers are measured on. It gives the argument that names its port."""
    with subprocess.Popen([ROOT / "peers/run", "mock", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            line = server.stdout.readline() if server.stdout else ""
            require(line.startswith("listening on"), line)
            yield f"port={int(line.rsplit(':', 1)[1])}"
        finally:
            server.terminate()


def workload(*commands: str, figure: str = "") -> Run:
    """Runs the commands in one folder. The time is a figure of the last, or else that of one operation."""

    def run(world: World) -> None:
        with tempfile.TemporaryDirectory() as folder, mock() as port:
            names = {"dir": f"dir={folder}", "port": port, "history": world.history, "turns": world.turns}
            names["several"] = world.several
            lines = [bench(world.programs, *(word.format_map(names) for word in each.split())) for each in commands]
        line = lines[-1]
        world.samples.append((line[figure] if figure else 1e3 / line["ops_per_s"], line["cpu_us_per_op"] / 1e3))

    return run


def rust(name: str, grows_with: Growth, run: Run) -> Case:
    return Case("rust", name, grows_with, run, stores=("sqlite",))


FILL = "fill {dir} conversations={history}"
START = "startup {dir} conversations={history}"
PAST_CALLS = "past-calls {dir} calls={history}"
SEARCH = "search {dir} turns={history} searches=20"
CASES = [
    rust("A turn of 3 calls, no store", "input", workload("turn {port} seconds=0.5 history={several}")),
    rust("The same, streamed", "input", workload("turn {port} seconds=0.5 history={several} stream=1")),
    rust("The same, durable", "nothing", workload(FILL, "durable {port} {dir} seconds=0.5")),
    rust("The same, through a host", "nothing", workload(FILL, "hosted {port} {dir} seconds=0.5")),
    rust("The same, in one conversation", "input", workload("thread {port} {dir} turns={turns}")),
    rust("A start, to its first answer", "nothing", workload(FILL, START, START, figure="first_answer_ms")),
    rust("A turn that recalls, p95", "nothing", workload(SEARCH, figure="recall_p95_ms")),
    rust("A backtest, for each call", "nothing", workload(PAST_CALLS, "backtest {dir}")),
]


def rates(programs: Programs, scratch: Path, stores: list[str]) -> Iterator[Line]:
    """The durable turn at 64 at once: in the library, and from a webhook through `conatus run`. They alternate."""
    runs: dict[str, list[Line]] = {name: [] for name in ["library", *stores]}
    with mock() as port:
        for _ in range(ROUNDS):
            for name, lines in runs.items():
                words = ["durable"] if name == "library" else ["served", f"conatus={programs.conatus}"]
                words += [f"database={new_database()}"] if name == "postgres" else []
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    lines.append(bench(programs, *words, port, f"dir={folder}", *STEADY))

    def median(name: str, figure: str) -> float:
        return float(statistics.median(line[figure] for line in runs[name]))

    for name, lines in runs.items():
        is_served = name != "library"
        line: Line = {
            "part": "rate",
            "door": "webhook" if is_served else "rust",
            "store": name if is_served else "sqlite",
            "turns_per_s": round(median(name, "ops_per_s")),
            "of_library": round(median(name, "ops_per_s") / median("library", "ops_per_s"), 2),
            "cpu_us_a_turn": round(median(name, "host_cpu_us_per_op" if is_served else "cpu_us_per_op")),
            "runs": [round(line["ops_per_s"]) for line in lines],
        }
        yield line | ({"sender_cpu_us_a_turn": round(median(name, "cpu_us_per_op"))} if is_served else {})
