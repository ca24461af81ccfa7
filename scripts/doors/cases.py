"""What a case is, and how it is measured."""

import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any, Literal

from doors.checks import Wrong
from doors.world import World

Line = dict[str, Any]
Run = Callable[[World], None]
# What the work itself grows with. With "nothing", only the store around it is larger.
Growth = Literal["nothing", "input", "waiting", "store"]

RUNS = 7
# A case is not run again once it has taken this many seconds.
ENOUGH = 0.7


@dataclass(frozen=True)
class Case:
    """`run` prepares its input, does the work inside `world.timed()`, and checks the result."""

    door: str
    name: str
    grows_with: Growth
    run: Run
    stores: tuple[str, ...] = ("sqlite", "postgres")
    is_possible: Callable[[], bool] = lambda: True


def measure(case: Case, world: World) -> Line:
    line: Line = {"door": case.door, "case": case.name, "grows_with": case.grows_with}
    world.samples.clear()
    # The host may have closed connections that were idle.
    world.api.close()
    world.text.begin(f"{case.door} {case.name}")
    began = time.monotonic()
    try:
        while len(world.samples) < RUNS and time.monotonic() - began < ENOUGH:
            case.run(world)
    except (Wrong, OSError, HTTPException, subprocess.SubprocessError, LookupError, ValueError) as error:
        return line | {"failed": f"{type(error).__name__}: {error}"[:1000]}
    waited, cpu = zip(*world.samples, strict=True)
    return line | {
        "runs": len(waited),
        "ms": round(statistics.median(waited), 3),
        "first_ms": round(waited[0], 3),
        "cpu_ms": round(statistics.median(cpu), 3),
    }
