"""Arguments, counters, the result line and the driver of the turn, durable and stress workloads."""

import asyncio
import itertools
import json
import sys
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

Value = TypeVar("Value", int, float, str)
# From a prompt to the final text.
Turn = Callable[[str], Awaitable[str]]
# Wall and CPU seconds.
Spent = tuple[float, float]

WORKLOAD = sys.argv[1]
PARAMS = dict(a.split("=", 1) for a in sys.argv[2:])


def arg(key: str, default: Value) -> Value:
    return type(default)(PARAMS.get(key, default))


SYSTEM = "You add numbers with the add tool."
BASE_URL = f"http://127.0.0.1:{arg('port', 0)}/v1"
STREAM = arg("stream", 0) == 1
MAX_STEPS = 25
# (is from the user, 500 bytes of text)
HISTORY = [(i % 2 == 0, f"{i:04} " + ("lorem ipsum " * 42)[:495]) for i in range(arg("history", 0))]

tool_runs = 0
turn_numbers = itertools.count(100)


def proc(file: str, field: str) -> int:
    with open(f"/proc/self/{file}") as f:
        return next(int(line.split()[1]) for line in f if line.startswith(field))


def memory(field: str) -> int:
    return proc("status", field) * 1024


class Span:
    def __init__(self) -> None:
        self.wall, self.cpu = time.perf_counter(), time.process_time()

    def stop(self) -> Spent:
        return time.perf_counter() - self.wall, time.process_time() - self.cpu


def emit(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def report(peer: str, ops: int, spent: Spent, latency: list[float], **extra: float) -> None:
    wall, cpu = spent
    latency = sorted(latency)
    p50, p99 = (round(latency[len(latency) * p // 100] * 1e6, 1) if latency else None for p in (50, 99))
    emit(
        peer=peer,
        workload=WORKLOAD,
        params=PARAMS,
        ops=ops,
        ops_per_s=round(ops / wall, 2),
        cpu_us_per_op=round(cpu * 1e6 / ops, 2),
        p50_us=p50,
        p99_us=p99,
        peak_rss_bytes=memory("VmHWM"),
        **extra,
    )


async def add(a: int, b: int) -> int:
    """Add two integers."""
    global tool_runs
    tool_runs += 1
    if WORKLOAD in ("stress", "crash"):
        emit(tool=[a, b])
    if b < 0:
        raise RuntimeError("tool failed")
    return a + b


async def checked(turn: Turn, prior: int) -> float:
    """Runs one turn, checks its answer and returns its duration."""
    start, began = next(turn_numbers), time.perf_counter()
    text = await turn(f"start={start}")
    if text != f"The answer is {start + 6} after {prior + 7} messages.":
        raise AssertionError(f"wrong answer for start={start}: {text!r}")
    return time.perf_counter() - began


async def drive(turn: Turn, workers: int, seconds: float) -> list[float]:
    """`workers` closed loops, each of which runs at least one turn and starts none after `seconds`."""
    latency, end = [], time.perf_counter() + seconds

    async def worker() -> None:
        latency.append(await checked(turn, len(HISTORY)))
        while time.perf_counter() < end:
            latency.append(await checked(turn, len(HISTORY)))

    await asyncio.gather(*(worker() for _ in range(workers)))
    return latency


async def measure(turn: Turn) -> tuple[int, Spent, list[float]]:
    workers = arg("concurrency", 1)
    if arg("warmup", 0.0):
        await drive(turn, workers, arg("warmup", 0.0))
    before, span = tool_runs, Span()
    latency = await drive(turn, workers, arg("seconds", 0.0))
    spent = span.stop()
    assert tool_runs - before == 3 * len(latency)
    return len(latency), spent, latency


async def run(peer: str, turn: Turn) -> None:
    if WORKLOAD != "stress":
        return report(peer, *await measure(turn))
    try:
        emit(answer=await turn("start=100"))
    except Exception as e:  # noqa: BLE001 - whatever reaches the caller is the result.
        emit(error=f"{type(e).__name__}: {e}"[:300])
