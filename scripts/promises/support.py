"""The folders that `scripts/test-promises` prepares, and running programs in them."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
WORK = Path(os.environ["PROMISES_DIR"])
# The source of 0.1.0, and the data that it wrote.
RELEASE = WORK / "release"
WRITTEN = WORK / "written"
PATIENCE = 120

T = TypeVar("T")


def scratch(copy_of: Path | None = None) -> Path:
    """A new folder, which is removed when the script ends."""
    folder = Path(tempfile.mkdtemp(dir=WORK))
    if copy_of:
        shutil.copytree(copy_of, folder, dirs_exist_ok=True)
    return folder


def run(*command: str | Path, folder: Path, variables: dict[str, str] | None = None, status: int = 0) -> str:
    """The standard output of a command that must end with `status`."""
    ran = subprocess.run(
        command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if ran.returncode != status:
        name = " ".join(map(str, command))[:200]
        raise AssertionError(f"`{name}` ended with {ran.returncode} and not {status}:\n{ran.stdout}\n{ran.stderr}")
    return ran.stdout


def eventually(what: str, look: Callable[[], T | None]) -> T:
    """The first value of `look` that is not empty."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {PATIENCE} seconds for {what}")
        time.sleep(0.1)
    return found


def blocks(page: str, language: str) -> list[str]:
    """The code blocks of a page of 0.1.0."""
    parts = (RELEASE / page).read_text().split(f"```{language}\n")
    return [part.split("```")[0] for part in parts[1:]]
