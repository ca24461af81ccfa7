"""Checking results, and waiting for them."""

import time
from collections.abc import Callable

# The seconds that any one thing may take.
PATIENCE = 1800


class Wrong(Exception):
    """A result is not what it should be."""


def require(holds: object, result: object) -> None:
    if not holds:
        raise Wrong(f"a wrong result: {str(result)[:800]}")


def until(holds: Callable[[], object], pause: float = 0.001, patience: float = 120) -> None:
    deadline = time.monotonic() + patience
    while not holds():
        if time.monotonic() > deadline:
            raise Wrong(f"no result came within {patience} seconds")
        time.sleep(pause)
